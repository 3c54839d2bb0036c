"""The few operations that a run needs from a folder or a bucket, each atomic for one key."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from dsom.errors import DsomError

TEMPORARY = ".dsom-"


class InUse(DsomError):
    """A file cannot be replaced while another program has it open, as on Windows."""


def concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    with ThreadPoolExecutor(8, thread_name_prefix="dsom-io") as pool:
        return list(pool.map(function, items))


class Files(ABC):
    """Bytes under keys. A key holds its old bytes or its new ones, never a part."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.failed_at = -math.inf  # When an outage last failed a request, by `time.monotonic`.

    @property
    def longest_outage(self) -> float:
        """The seconds for which a failing request is tried again."""
        return 0.0

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes, *, durable: bool = True) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write durably unless the key exists, and return whether the key now holds `data`.

        The stored bytes decide, not the reply: a request whose reply was lost is sent again, by
        us or by NFS, and then collides with itself.
        """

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
