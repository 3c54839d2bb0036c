"""What plain xarray sees: the root's consolidated metadata, and a copy of the result.

Both are derived from a manifest. dsom reads the copy only where the last checkpoint is damaged.
"""

import json
import logging
from contextlib import suppress

from dsom.store import journal, snapshot
from dsom.store.files import TEMPORARY, Files, InUse, concurrently
from dsom.store.journal import CHECKPOINTS, CONTROL, JOBS, Manifest
from dsom.store.snapshot import METADATA, Damaged, Json, Snapshot, group, is_group, to_zarr_json

FORMAT_VERSION = 3
VERSION_ATTRIBUTE = "dsom_format"
RESERVED = frozenset({CONTROL, CHECKPOINTS, JOBS})
CONTAINERS = {f"{name}/{METADATA}": to_zarr_json(group({})) for name in (JOBS, CHECKPOINTS)}

log = logging.getLogger(__name__)


def metadata(nodes: dict[str, Json], version: int = FORMAT_VERSION) -> bytes:
    """The root's `zarr.json`, which lists `nodes`."""
    return to_zarr_json(group({VERSION_ATTRIBUTE: version}, nodes))


def read_result(files: Files, manifest: Manifest) -> Snapshot:
    """A published result, each chunk from the last checkpoint or else from the root."""
    index = snapshot.parse_index(_result_index(files, manifest))
    return snapshot.with_chunks(files, index, [f"{manifest.checkpoints[-1].path}/", ""])


def _result_index(files: Files, manifest: Manifest) -> bytes:
    if manifest.result_index:
        return manifest.result_index.encode()
    last = manifest.checkpoints[-1]
    return snapshot.verified(files, [f"{last.path}/{METADATA}"], last.checksum)


def _differing(files: Files, wanted: dict[str, bytes]) -> dict[str, bytes]:
    """Those of the wanted files that the store lacks, or has with other contents."""

    def differs(key: str) -> bool:
        stored = files.get(key)
        if stored and stored != wanted[key] and key.endswith(METADATA):
            with suppress(ValueError):
                stored = to_zarr_json(json.loads(stored))  # Format 1 wrote NaN bare.
        return stored != wanted[key]

    found = zip(wanted, concurrently(differs, wanted), strict=True)
    return {key: wanted[key] for key, is_different in found if is_different}


class Root:
    def __init__(self, files: Files, version: int = FORMAT_VERSION) -> None:
        self._files = files
        self._version = version
        self._indexes: dict[str, Snapshot] = {}

    def show(self, manifest: Manifest, result: Snapshot | None = None) -> None:
        """Make the root match the manifest.

        These are the only keys that two writers share. One that was superseded in the middle of
        writing them puts back what the latest manifest calls for.
        """
        try:
            self._write(manifest, result)
        finally:
            if not journal.is_latest(self._files, manifest):
                self._catch_up(manifest.number)

    def repair(self, manifest: Manifest) -> bool:
        """Mend both copies of a finished run's result, and return whether either needed it."""
        files, path = self._files, manifest.checkpoints[-1].path
        result = read_result(files, manifest)
        contents = result.contents()
        # These names belong to this result alone, so writing them can harm no later run.
        checkpoint = {f"{path}/{key}": data for key, data in contents.items()}
        checkpoint[f"{path}/{METADATA}"] = _result_index(files, manifest)
        if mended := _differing(files, checkpoint | CONTAINERS):
            files.put_all(mended)
        listing = metadata(self._snapshot_nodes(manifest) | result.nodes, self._version)
        if root_is_damaged := bool(_differing(files, contents | {METADATA: listing})):
            self.show(manifest, result)
        return root_is_damaged or bool(mended)

    def _catch_up(self, shown: int) -> None:
        while (latest := journal.latest(self._files)) and latest.number != shown:
            shown, self._version = latest.number, FORMAT_VERSION
            with suppress(Damaged):  # Overwritten meanwhile, so there is a later manifest.
                self._write(latest, None)

    def _write(self, manifest: Manifest, result: Snapshot | None) -> None:
        nodes = self._snapshot_nodes(manifest)
        if manifest.publishes:
            result = result or read_result(self._files, manifest)
            concurrently(lambda item: self._publish(manifest, *item), result.contents().items())
            nodes |= result.nodes
        listing, strays = metadata(nodes, self._version), self._strays(manifest, nodes)
        if journal.is_latest(self._files, manifest):
            try:
                self._files.put(METADATA, listing)
            except InUse as error:
                log.warning("%s. The run is safe, and a commit or a resume updates it.", error)
            for path in strays:
                self._files.remove(path)

    def _publish(self, manifest: Manifest, key: str, data: bytes) -> None:
        """Created exclusively, so that a write that lands late cannot replace a later result."""
        if not self._files.create(key, data) and journal.is_latest(self._files, manifest):
            self._files.put(key, data)

    def _snapshot_nodes(self, manifest: Manifest) -> dict[str, Json]:
        checksums = {checkpoint.path: checkpoint.checksum for checkpoint in manifest.checkpoints}
        checksums[manifest.job_path] = manifest.job_checksum
        known, self._indexes = self._indexes, {}
        nodes = {JOBS: group({}), CHECKPOINTS: group({})}
        for path, checksum in checksums.items():
            with suppress(Damaged):
                index = known.get(path) or snapshot.read_index(self._files, path, checksum)
                self._indexes[path] = index
                # The record or the summary; the rest is for dsom's own reader.
                nodes[path] = group(index.attributes["about"])
                nodes |= {f"{path}/{inner}": node for inner, node in index.nodes.items()}
        return nodes

    def _strays(self, manifest: Manifest, nodes: dict[str, Json]) -> list[str]:
        """What is left of an earlier result."""
        if not manifest.root_groups:
            return []
        found = [name for name in self._files.names() if name in manifest.root_groups]
        for path, node in nodes.items():
            if is_group(node) and path.partition("/")[0] in manifest.root_groups:
                found += [f"{path}/{name}" for name in self._files.names(path) if name != METADATA]
        return [path for path in found if path not in nodes and f"/{TEMPORARY}" not in path]
