"""What plain xarray sees: the root's consolidated metadata, and a copy of the result.

Both are derived from a manifest. dsom itself relies on neither.
"""

from contextlib import suppress

from dsom.store import journal, snapshot
from dsom.store.files import TEMPORARY, Files, concurrently
from dsom.store.journal import CHECKPOINTS, CONTROL, JOBS, Manifest
from dsom.store.snapshot import METADATA, Damaged, Json, Snapshot, group, is_group, to_json

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "dsom_format"
RESERVED = frozenset({CONTROL, CHECKPOINTS, JOBS})


def metadata(nodes: dict[str, Json]) -> bytes:
    return to_json(group({VERSION_ATTRIBUTE: FORMAT_VERSION}, nodes))


class Root:
    def __init__(self, files: Files) -> None:
        self._files = files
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

    def _catch_up(self, shown: int) -> None:
        while (latest := journal.latest(self._files)) and latest.number != shown:
            shown = latest.number
            with suppress(Damaged):  # Overwritten meanwhile, so there is a later manifest.
                self._write(latest, None)

    def _write(self, manifest: Manifest, result: Snapshot | None) -> None:
        nodes = self._snapshot_nodes(manifest)
        if manifest.publishes:
            last = manifest.checkpoints[-1]
            result = result or snapshot.read(self._files, last.path, last.checksum)
            concurrently(lambda item: self._publish(manifest, *item), result.contents().items())
            nodes |= result.nodes
        listing, strays = metadata(nodes), self._strays(manifest, nodes)
        if journal.is_latest(self._files, manifest):
            self._files.put(METADATA, listing)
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
