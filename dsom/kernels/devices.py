"""Where a chunk lives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsom.errors import DsomError, InvalidValue, require
from dsom.kernels.chunk import Chunk

# Each call to a GPU has a fixed cost, so it gets blocks joined into chunks of about this size.
CUDA_CHUNK_BYTES = 2**29


def chunk_class(device: str) -> type[Chunk]:
    """The class of prepared chunks on `device`, if this process can use that."""
    if device == "cpu":
        return Chunk
    if device != "cuda":
        raise InvalidValue(f"device must be 'cpu' or 'cuda', not {device!r}")
    cuda = require("torch", "cuda").cuda
    if not cuda.is_available() or cuda.get_device_capability() < (8, 0):
        raise DsomError(
            "device='cuda' needs an NVIDIA GPU (Ampere or newer) wherever the work runs, and "
            "PyTorch finds none there; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or use device='cpu'"
        )
    require("triton", "cuda")
    return require("dsom.kernels.cuda.chunk", "cuda").CudaChunk


def check_device(device: str, client: Any) -> None:
    """Refuse a device that the work would not find: on a `distributed.Client`'s workers, if there
    is one, since the client itself needs no GPU."""
    if client is None or device != "cuda":
        chunk_class(device)
    elif refusals := {at: why for at, why in client.run(_refusal, device).items() if why}:
        raise DsomError("worker {}: {}".format(*min(refusals.items())))


def _refusal(device: str) -> str | None:
    try:
        chunk_class(device)
    except DsomError as error:
        return str(error)
    return None


def allocator(device: str) -> Callable[..., np.ndarray]:
    """Like `numpy.empty`, for the host memory from which `device` takes rows fastest."""
    return getattr(chunk_class(device), "empty", np.empty)


def join_on_gpu(*chunks: Any) -> Chunk:
    return chunks[0].join(*chunks[1:]) if len(chunks) > 1 else chunks[0]
