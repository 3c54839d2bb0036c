"""A tree as the files of a Zarr v3 hierarchy, written once and verified whenever it is read.

The hierarchy's top `zarr.json` is its index: it has every node's metadata and every chunk's
checksum, so one checksum of the index vouches for the whole.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsom.errors import DsomError
from dsom.store.files import Files, concurrently

if TYPE_CHECKING:
    import xarray as xr

Tree = dict[str, "xr.Dataset"]
Json = dict[str, Any]

METADATA = "zarr.json"


class Damaged(DsomError):
    """Stored bytes are missing, or are not those that were written."""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def to_json(value: Any) -> bytes:
    def from_numpy(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise TypeError(f"{item!r} cannot be stored as JSON")
        return item.tolist()

    return json.dumps(value, default=from_numpy, separators=(",", ":")).encode()


def group(attributes: Json, nodes: dict[str, Json] | None = None) -> Json:
    """A group's metadata; given `nodes`, readers see those and never list the folder."""
    metadata: Json = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if nodes is not None:
        # Zarr nests these in one pass, which needs siblings side by side.
        paths = sorted(nodes, key=lambda path: (path.count("/"), path.split("/")))
        listed = {
            path: group(nodes[path]["attributes"], {}) if is_group(nodes[path]) else nodes[path]
            for path in paths
        }
        metadata["consolidated_metadata"] = {
            "kind": "inline",
            "must_understand": False,
            "metadata": listed,
        }
    return metadata


def is_group(node: Json) -> bool:
    return node["node_type"] == "group"


@dataclass(frozen=True)
class Snapshot:
    attributes: Json
    nodes: dict[str, Json]
    chunks: dict[str, bytes]

    def contents(self) -> dict[str, bytes]:
        """Every file but the index."""
        return self.chunks | {
            f"{path}/{METADATA}": to_json(group(node["attributes"]) if is_group(node) else node)
            for path, node in self.nodes.items()
        }

    def write(self, files: Files, path: str) -> str:
        """Write durably under a path that is not in use, and return the index's checksum."""
        checksums = {key: checksum(data) for key, data in self.chunks.items()}
        index = to_json(group(self.attributes | {"sha256": checksums}, self.nodes))
        files.put_all({f"{path}/{key}": data for key, data in self.contents().items()})
        files.put(f"{path}/{METADATA}", index)
        return checksum(index)


def read_index(files: Files, path: str, expected: str) -> Snapshot:
    """A snapshot without its chunks."""
    index = json.loads(_verified(files, f"{path}/{METADATA}", expected))
    return Snapshot(index["attributes"], index["consolidated_metadata"]["metadata"], {})


def read(files: Files, path: str, expected: str, *, published: bool = False) -> Snapshot:
    """A whole snapshot; with `published`, from the copies of its chunks at the run's root."""
    index = read_index(files, path, expected)
    checksums = index.attributes["sha256"]
    prefix = "" if published else f"{path}/"
    chunks = concurrently(lambda key: _verified(files, prefix + key, checksums[key]), checksums)
    return Snapshot(index.attributes, index.nodes, dict(zip(checksums, chunks, strict=True)))


def _verified(files: Files, key: str, expected: str) -> bytes:
    data = files.get(key)
    if data is None or checksum(data) != expected:
        raise Damaged(
            f"{files.location}/{key} is {'missing' if data is None else 'corrupt'}: "
            "restore it from a copy, or train again with --overwrite"
        )
    return data
