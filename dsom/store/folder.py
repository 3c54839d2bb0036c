"""A run's files on a local, network or mounted file system."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from dsom.errors import DsomError
from dsom.store.files import TEMPORARY, Files, InUse, concurrently

IN_USE_PATIENCE = 5.0  # seconds to wait for another program to close a file

_UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
_NO_HARD_LINKS = _UNSUPPORTED | {errno.EPERM, errno.EACCES, errno.EXDEV, errno.EMLINK}


class Folder(Files):
    def get(self, key: str) -> bytes | None:
        read = Path(self.location, key).read_bytes
        with self._trying("read"), suppress(FileNotFoundError, NotADirectoryError):
            # Windows also refuses to open a file in the instant that it is replaced.
            return _once_closed(read) if os.name == "nt" else read()
        return None

    def put(self, key: str, data: bytes, *, durable: bool = True) -> None:
        with self._trying("write to"):
            self._write(key, data, _replace, durable=durable)
            if durable:
                self._sync_folders([key])

    def put_all(self, items: Mapping[str, bytes]) -> None:
        with self._trying("write to"):
            concurrently(lambda key: self._write(key, items[key], _replace), items)
            self._sync_folders(items)

    def create(self, key: str, data: bytes) -> bool:
        with self._trying("write to"):
            if not (self._write(key, data, _link) or self.get(key) == data):
                return False
            self._sync_folders([key])
        return True

    def names(self, prefix: str = "") -> list[str]:
        with self._trying("read"), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(Path(self.location, prefix)))
        return []

    def remove(self, key: str) -> None:
        # What a reader on Windows has open stays, and so does what a stale writer is adding.
        # No manifest in force refers to either.
        path = Path(self.location, key)
        with self._trying("write to"), suppress(FileNotFoundError, PermissionError):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    def is_file(self) -> bool:
        return os.path.isfile(self.location)

    def _write[Result](
        self, key: str, data: bytes, install: Callable[[Path, Path], Result], durable: bool = True
    ) -> Result:
        """Write a temporary file whole, and have `install` give it the key's name."""
        path = Path(self.location, key)
        os.makedirs(path.parent, exist_ok=True)
        temporary = path.with_name(TEMPORARY + secrets.token_hex(8))
        try:
            with open(temporary, "wb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            return install(temporary, path)
        finally:
            with suppress(FileNotFoundError, PermissionError):
                os.unlink(temporary)

    def _sync_folders(self, keys: Iterable[str]) -> None:
        """A file survives a power cut only if the folders that name it do."""
        if os.name != "posix":
            return
        folders = {""} | {key[:at] for key in keys for at, char in enumerate(key) if char == "/"}
        for folder in folders:
            descriptor = os.open(os.path.join(self.location, folder), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:  # Some mounted drives cannot sync a folder.
                    raise
            finally:
                os.close(descriptor)

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DsomError(
                f"cannot {action} {self.location}: {error.strerror or error}; "
                "check the path, its permissions and the free space, or choose another store"
            ) from None


def _once_closed[Result](operation: Callable[[], Result]) -> Result:
    """Repeat an operation that Windows refuses while another program has the file open."""
    deadline = time.monotonic() + IN_USE_PATIENCE
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return operation()
        time.sleep(0.02)
    return operation()


def _replace(temporary: Path, path: Path) -> None:
    try:
        _once_closed(lambda: os.replace(temporary, path))
    except PermissionError as error:
        raise InUse(
            f"cannot replace {path}: {error.strerror}; "
            "close any program that has it open, and check its permissions"
        ) from None


def _link(temporary: Path, path: Path) -> bool:
    """Give a file a name unless the name is taken. False leaves open whose file has the name."""
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno in _NO_HARD_LINKS:
            _move_through_gate(temporary, path)
        elif error.errno != errno.EEXIST and not path.exists():
            raise
        return False
    return True


def _move_through_gate(temporary: Path, path: Path) -> None:
    """Create `path` exclusively with renames alone.

    A folder cannot be renamed onto one that holds a file. So each rival puts its file in a folder
    and renames that to the same gate, where only one file can be at a time. A file leaves the
    gate for `path` if that is free, and is deleted if not. Any rival may take that step, so one
    that is killed in the gate blocks nobody.
    """
    gate = path.with_name(f"{TEMPORARY}{path.name}.gate")
    carrier = temporary.with_name(f"{temporary.name}.carrier")
    carrier.mkdir()
    try:
        os.rename(temporary, carrier / temporary.name)
        while not path.exists():
            try:
                os.rename(carrier, gate)
            except OSError:
                if not (gate.exists() or path.exists()):
                    raise
            with suppress(FileNotFoundError):  # A rival has taken the step.
                for waiting in gate.iterdir():
                    if waiting.name.startswith(TEMPORARY) and not path.exists():
                        os.replace(waiting, path)
                    else:
                        waiting.unlink()
            with suppress(OSError):  # A rival has entered it, or removed it.
                gate.rmdir()
    finally:
        shutil.rmtree(carrier, ignore_errors=True)
