"""Where a chunk lives."""

from dsom.errors import InvalidValue
from dsom.kernels.chunk import Chunk


def chunk_class(device: str) -> type[Chunk]:
    """The class of prepared chunks on `device`."""
    if device != "cpu":
        raise InvalidValue(f"device must be 'cpu', not {device!r}")
    return Chunk
