"""A run's store, as anyone may read it."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Literal

from dsom.errors import DsomError
from dsom.store import heartbeat, journal, lease, snapshot
from dsom.store.files import TEMPORARY, Files, concurrently
from dsom.store.heartbeat import CANCELS, Status
from dsom.store.journal import CONTROL, JOBS, Checkpoint, Manifest, Superseded
from dsom.store.location import open_files, resolve
from dsom.store.root import FORMAT_VERSION, VERSION_ATTRIBUTE, Root, read_result
from dsom.store.snapshot import METADATA, Damaged, Json, Snapshot, Tree
from dsom.store.staged import STAGED, Staged
from dsom.store.writer import Writer


class AlreadyFinished(DsomError):
    """The run is finished, so only an overwrite may write to it."""


class RunStore:
    """A run at a local path or an s3:// URL. Making one touches nothing."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = resolve(location)

    def __repr__(self) -> str:
        return f"RunStore({self.location!r})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return RunStore, (self.location,)  # Without the connection, which holds credentials.

    @cached_property
    def _files(self) -> Files:
        return open_files(self.location)

    def exists(self) -> bool:
        """True for a run, False where one may be created; anything else is an error."""
        return self._find() is not None

    def record(self) -> Json:
        """The record that the run was created with."""
        job = self._load(
            lambda run: snapshot.read_index(self._files, run.job_path, run.job_checksum)
        )
        return job.attributes["about"]

    def inputs(self) -> Tree:
        """The arrays that the run was created with."""
        return _decode(
            self._load(lambda run: snapshot.read(self._files, run.job_path, run.job_checksum))
        )

    def status(self) -> Status:
        manifest = self._manifest()
        while True:
            status = heartbeat.status(self._files, manifest)
            if status.state not in ("interrupted", "cancelled", "failed"):
                return status
            # A holder also falls silent by finishing, or by giving way to a successor.
            seen, manifest = manifest, self._manifest()
            if manifest.number == seen.number:
                return status

    def checkpoints(self) -> list[Checkpoint]:
        """The committed checkpoints, oldest first. A finished run's last is its result."""
        return list(self._manifest().checkpoints)

    def read(self, checkpoint: Checkpoint | str | None = None) -> Tree | None:
        """A verified tree: by default the result, else the newest sound checkpoint, else None."""
        if checkpoint is None:
            found = self._newest()
            return _decode(found) if found else None
        name = checkpoint if isinstance(checkpoint, str) else checkpoint.name
        return _decode(self._load(lambda run: self._named(run, name)))

    def repair(self) -> bool:
        """Mend either copy of a finished run's result from the other.

        It takes no lease, and is safe beside readers, other repairs and an overwrite. It writes
        nothing to a sound run or an unfinished one. Earlier checkpoints have no second copy.

        Returns
        -------
        bool
            Whether anything was mended.

        Raises
        ------
        Damaged
            If some part of the result is damaged in both copies.

        Examples
        --------
        >>> RunStore("run.zarr").repair()  # doctest: +SKIP
        False
        """
        if not (manifest := self._manifest()).finished:
            return False
        try:
            return Root(self._files, self._version() or FORMAT_VERSION).repair(manifest)
        except DsomError:
            if self._manifest().number == manifest.number:
                raise
        return False  # An overwrite has swept the result away meanwhile.

    def staged(self, name: str) -> Staged:
        return Staged(self.location, f"{STAGED}/{self._manifest().job}/{name}")

    def refuse_if_held(self) -> None:
        """Say now what `acquire` would say after the data had been read."""
        if not (manifest := self._manifest()).finished:
            lease.refuse_if_held(self._files, manifest)

    def request_cancel(self) -> None:
        """Ask the present holder, and its successors in the same job, to stop."""
        manifest = self._manifest()
        if not manifest.finished:
            self._files.put(f"{CANCELS}/{manifest.chain}", b"")

    def promise_restart(self, token: str) -> None:
        """Tell those who wait that this job is still looked after, should its holder be silent."""
        if (manifest := self._manifest()).token == token:
            heartbeat.promise_restart(self._files, manifest)

    def acquire(
        self,
        record: Json | None = None,
        inputs: Tree | None = None,
        *,
        state: Literal["queued", "running"] = "running",
        overwrite: bool = False,
        renew: bool = False,
        token: str | None = None,
    ) -> Writer:
        """Become the run's only writer, creating the run if there is none.

        `record` and `inputs` are stored only where the run is created or overwritten.
        `renew` overwrites only a run that has no checkpoint to lose.
        `token` names a detached job, whose other processes take the lease by `succeed`.
        """
        if overwrite and record is None:
            raise ValueError("an overwrite needs the new run's record")
        while True:
            previous = self._manifest() if record is None else self._find()
            job = None
            if previous is None or overwrite or (renew and not previous.checkpoints):
                from dsom.store.codec import encode

                job = encode(inputs or {}, {"about": record})
            elif previous.finished:
                raise AlreadyFinished(
                    f"{self.location} is finished: choose another store, or use --overwrite"
                )
            if previous and not previous.finished:
                lease.refuse_if_held(self._files, previous)
            if writer := lease.claim(
                self._files, previous, job, state=state, token=token, succeeds=False
            ):
                return writer

    def succeed(self, token: str, state: Literal["queued", "running"] = "running") -> Writer | None:
        """Take the lease at once from another process of the same job, live or not.

        None if this would put a running job back in the queue. A job that has ended, or has been
        replaced by another, stays so: that raises `Superseded`.
        """
        while True:
            previous = self._manifest()
            now = heartbeat.status(self._files, previous).state
            if previous.token != token or now in ("finished", "cancelled", "failed"):
                raise Superseded(f"{self.location} has no more work for this job")
            if (state, now) == ("queued", "running"):
                return None
            if writer := lease.claim(
                self._files, previous, None, state=state, token=token, succeeds=True
            ):
                return writer

    def _find(self) -> Manifest | None:
        # Listed first, so that whatever a racing creator adds later comes with a manifest.
        # macOS puts a "._" file beside each file on an exFAT or network drive.
        names = {name for name in self._files.names() if not name.startswith((TEMPORARY, "._"))}
        version = self._version() if METADATA in names else None
        if version and version > FORMAT_VERSION:
            raise DsomError(
                f"{self.location} has format version {version}, and this dsom reads version "
                f"{FORMAT_VERSION}: upgrade dsom"
            )
        if CONTROL in names and (manifest := journal.latest(self._files)):
            return manifest
        if not names and self._files.is_file():
            found = "a file"
        elif names <= ({METADATA, CONTROL, JOBS} if version else set()) | {".DS_Store"}:
            return None
        elif version:
            raise Damaged(
                f"{self.location} has lost its {CONTROL} folder: "
                "restore the run from a copy, or choose another store"
            )
        elif names & {METADATA, ".zgroup", ".zarray"}:
            found = "some other Zarr store"
        else:
            found = "a folder with other files in it"
        raise DsomError(
            f"{self.location} is {found}, not a dsom run: "
            "give the path of a run, or a new path to start one"
        )

    def _version(self) -> int | None:
        with suppress(ValueError, KeyError, TypeError):
            root = json.loads(self._files.get(METADATA) or b"")
            return int(root["attributes"][VERSION_ATTRIBUTE])
        return None

    def _manifest(self) -> Manifest:
        if manifest := self._find():
            return manifest
        raise DsomError(f"there is no dsom run at {self.location}: check the path")

    def _load[Result](self, load: Callable[[Manifest], Result]) -> Result:
        """Load what the manifest refers to. It is damaged only if no writer has moved on."""
        manifest = self._manifest()
        while True:
            try:
                return load(manifest)
            except Damaged:
                seen, manifest = manifest, self._manifest()
                if manifest.number == seen.number:
                    raise

    def _newest(self) -> Snapshot | None:
        # The manifest is read anew each time: what is missing may only have been thinned out.
        damaged: set[str] = set()
        while not (manifest := self._manifest()).finished:
            untried = [one.name for one in manifest.checkpoints if one.name not in damaged]
            if not untried:
                return None
            with suppress(Damaged):
                return self._named(manifest, untried[-1])
            damaged.add(untried[-1])
        # No stepping back here: an earlier checkpoint must never pass for the result.
        try:
            return self._named(manifest, manifest.checkpoints[-1].name)
        except Damaged:
            if self._manifest().number == manifest.number:
                raise
        return self._newest()

    def _named(self, manifest: Manifest, name: str) -> Snapshot:
        checkpoint = next((one for one in manifest.checkpoints if one.name == name), None)
        if checkpoint is None:
            raise DsomError(
                f"{self.location} has no checkpoint {name}; it may have been thinned out: "
                "list the checkpoints again"
            )
        if manifest.finished and checkpoint is manifest.checkpoints[-1]:
            return read_result(self._files, manifest)
        return snapshot.read(self._files, checkpoint.path, checkpoint.checksum)


def list_runs(folder: str | os.PathLike[str]) -> list[RunStore]:
    """The runs directly in a folder or under a prefix, by name. Some may be unreadable."""
    files = open_files(resolve(folder))

    def run_at(name: str) -> RunStore | None:
        with suppress(DsomError):  # Someone else's folder, say, which we may not read.
            if files.names(f"{name}/{journal.MANIFESTS}"):
                return RunStore(f"{files.location}/{name}")
        return None

    return [run for run in concurrently(run_at, files.names()) if run]


def _decode(found: Snapshot) -> Tree:
    from dsom.store.codec import decode  # xarray takes most of a second to import.

    return decode(found)
