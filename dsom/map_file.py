"""A saved map: its groups as a Zarr v3 hierarchy in one zip file."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from dsom.errors import DsomError, InvalidValue
from dsom.io.formats import format_of
from dsom.store import codec
from dsom.store.files import Files
from dsom.store.location import open_files, resolve
from dsom.store.snapshot import METADATA, Damaged, Snapshot, Tree, checksum, parse_index
from dsom.version import __version__

FORMAT_VERSION = 2
VERSION_ATTRIBUTE = "dsom_map_format_version"
# Beside the formats that dsom reads, these too promise something that a saved map is not.
_OTHER_SUFFIXES = (
    *(".cod", ".json", ".xml", ".html", ".xls", ".mat", ".rds", ".feather", ".arrow", ".onnx"),
    *(".pkl", ".pickle", ".joblib", ".png", ".pdf", ".svg", ".tif", ".tiff", ".tar", ".gz"),
)


def is_file(path: str | os.PathLike[str]) -> bool:
    """Whether a path or URL names a file, as a saved map is and a run's store is not."""
    return open_files(resolve(path)).is_file()


def write(groups: Tree, path: str | os.PathLike[str]) -> None:
    """Write whole or not at all. The same map always gives the same bytes."""
    location = resolve(path)
    if os.path.isdir(location):
        raise InvalidValue(f"{location} is a folder; name a file for the map, such as map.zip")
    if not location.lower().endswith(".zip") and (
        format_of(location) or location.lower().endswith(_OTHER_SUFFIXES)
    ):
        raise InvalidValue(
            f"a saved map is a zip file, which the suffix of {location} would hide; end the name "
            "in .zip. For the weights alone, write those of Map.weights or Map.to_xarray()"
        )
    attributes = {VERSION_ATTRIBUTE: FORMAT_VERSION, "dsom_version": __version__}
    snapshot = codec.encode(groups, attributes)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for key, data in ({METADATA: snapshot.index()} | snapshot.contents()).items():
            entry = zipfile.ZipInfo(key)  # which has a fixed date
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)
    folder, name = _folder_and_name(location)
    folder.put(name, buffer.getvalue())


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Tree]:
    """A file's groups, verified. What the block finds lacking in them is damage too."""
    location = resolve(path)
    if not is_file(location):
        found = "is a folder" if os.path.isdir(location) else "does not exist"
        raise InvalidValue(
            f"{location} {found}; give a file that Map.save or `dsom export` wrote, "
            "or open a run's store with dsom.open_run"
        )
    folder, name = _folder_and_name(location)
    content = folder.get(name) or b""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            groups = codec.decode(_snapshot(archive, location))
        yield groups
    except (DsomError, MemoryError):
        raise
    except Exception as error:  # zipfile alone has six kinds, by which byte is wrong
        raise Damaged(
            f"{location} is damaged, or is not a saved map ({error}); "
            "restore it from a copy, or save the map again"
        ) from error


def _snapshot(archive: zipfile.ZipFile, location: str) -> Snapshot:
    top = archive.read(METADATA)  # The zip's own checksum vouches for it, and it for the rest.
    if (version := json.loads(top)["attributes"][VERSION_ATTRIBUTE]) > FORMAT_VERSION:
        raise DsomError(
            f"{location} has format version {version}, and this dsom reads up to "
            f"{FORMAT_VERSION}; upgrade dsom"
        )
    index = parse_index(top)
    chunks = {key: archive.read(key) for key in index.attributes["sha256"]}
    for key, data in chunks.items():
        if checksum(data) != index.attributes["sha256"][key]:
            raise ValueError(f"{key} has changed")
    return Snapshot(index.attributes, index.nodes, chunks)


def _folder_and_name(location: str) -> tuple[Files, str]:
    folder, name = os.path.split(location)
    return open_files(folder), name
