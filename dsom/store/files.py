"""The few operations that a run needs from a folder or a bucket, each atomic for one key."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from dsom.errors import DsomError, InvalidValue, require
from dsom.store.secrets import redact

TEMPORARY = ".dsom-"

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location, which means the same to every process."""
    text = os.fspath(location).removeprefix("file://")
    scheme, is_url, rest = text.partition("://")
    if not text:
        raise InvalidValue("the store's location is empty: give a path or an s3:// URL")
    if not is_url:
        return os.path.abspath(os.path.expanduser(text))
    if scheme != "s3":
        raise InvalidValue(f"a run cannot be stored at a {scheme}:// URL: give a path or s3://")
    if "?" in rest or set(rest.partition("/")[0]) & set(":@"):
        raise InvalidValue(
            "a store's URL must be plain s3://bucket/prefix: "
            "give credentials and options in the AWS_* environment variables"
        )
    return f"s3://{rest.rstrip('/')}"


def open_files(location: str) -> "Files":
    return Bucket(location) if location.startswith("s3://") else Folder(location)


def concurrently(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(8, thread_name_prefix="dsom-io") as pool:
        return list(pool.map(function, items))


class Files(ABC):
    """Bytes under keys. A key holds its old bytes or its new ones, never a part."""

    failures: tuple[type[Exception], ...] = (OSError,)
    remedy: str

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes, *, durable: bool = True) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write durably unless the key exists. Of several racing callers, one gets True."""

    @abstractmethod
    def names(self, prefix: str = "") -> list[str]:
        """The files and folders directly under a prefix, sorted."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Delete a file, or a folder with all that it holds, if there is one."""

    @abstractmethod
    def is_file(self) -> bool:
        """Whether the location itself names a file."""

    def put_all(self, items: Mapping[str, bytes]) -> None:
        concurrently(lambda key: self.put(key, items[key]), items)

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except self.failures as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n\n")[0]
            # Not chained: a server's reply may quote the credentials.
            raise DsomError(
                f"cannot {action} {self.location}: {redact(cause)}; {self.remedy}"
            ) from None


class Folder(Files):
    remedy = "check the path, its permissions and the free space, or choose another store"

    def get(self, key: str) -> bytes | None:
        with self._trying("read"), suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.location, key).read_bytes()
        return None

    def put(self, key: str, data: bytes, *, durable: bool = True) -> None:
        with self._trying("write to"):
            self._write(key, data, durable=durable)
            if durable:
                self._sync_folders([key])

    def put_all(self, items: Mapping[str, bytes]) -> None:
        with self._trying("write to"):
            concurrently(lambda key: self._write(key, items[key]), items)
            self._sync_folders(items)

    def create(self, key: str, data: bytes) -> bool:
        with self._trying("write to"):
            try:
                self._write(key, data, exclusive=True)
            except FileExistsError:
                return False
            self._sync_folders([key])
        return True

    def names(self, prefix: str = "") -> list[str]:
        with self._trying("read"), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(Path(self.location, prefix)))
        return []

    def remove(self, key: str) -> None:
        path = Path(self.location, key)
        with self._trying("write to"), suppress(FileNotFoundError):
            if path.is_dir():
                # A stale writer may be adding to it; the next sweep takes what is left.
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    def is_file(self) -> bool:
        return os.path.isfile(self.location)

    def _write(
        self, key: str, data: bytes, *, durable: bool = True, exclusive: bool = False
    ) -> None:
        path = os.path.join(self.location, key)
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        temporary = os.path.join(folder, TEMPORARY + secrets.token_hex(8))
        try:
            with open(temporary, "wb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            # A link fails if the name is taken, on NFS too, and never shows half a file.
            (os.link if exclusive else os.replace)(temporary, path)
        finally:
            with suppress(FileNotFoundError):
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
            finally:
                os.close(descriptor)


class Bucket(Files):
    """S3 through obstore, whose conditional put is exclusive where fsspec's is not."""

    remedy = "check the bucket's name, its permissions and the AWS_* environment variables"

    def __init__(self, location: str) -> None:
        super().__init__(location)
        obstore = require("obstore", "s3")
        self._taken = obstore.exceptions.AlreadyExistsError
        self.failures = (OSError, ValueError, obstore.exceptions.BaseError)
        bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = prefix
        plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:")
        with self._trying("open"):
            self._bucket = obstore.store.S3Store(
                bucket, client_options={"allow_http": True} if plain else None
            )

    def get(self, key: str) -> bytes | None:
        with self._trying("read"), suppress(FileNotFoundError):
            return bytes(self._bucket.get(self._path(key)).bytes())
        return None

    def put(self, key: str, data: bytes, *, durable: bool = True) -> None:
        with self._trying("write to"):
            self._bucket.put(self._path(key), data)

    def create(self, key: str, data: bytes) -> bool:
        with self._trying("write to"), suppress(self._taken):
            self._bucket.put(self._path(key), data, mode="create")
            return True
        # A request whose reply was lost is sent again, and then collides with itself.
        return self.get(key) == data

    def names(self, prefix: str = "") -> list[str]:
        path = self._path(prefix)
        with self._trying("read"):
            found = self._bucket.list_with_delimiter(path)
        paths = {*found["common_prefixes"], *(item["path"] for item in found["objects"])}
        return sorted(child.rpartition("/")[2] for child in paths - {path})

    def remove(self, key: str) -> None:
        path = self._path(key)
        with self._trying("write to"):
            inside = [item["path"] for item in self._bucket.list(path).collect()]
            self._bucket.delete(inside or path)

    def is_file(self) -> bool:
        with self._trying("read"), suppress(FileNotFoundError):
            return bool(self._prefix and self._bucket.head(self._prefix))
        return False

    def _path(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")
