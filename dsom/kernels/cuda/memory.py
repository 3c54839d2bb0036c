"""The card's memory: what may stay there, how much a call may borrow, and copies to and fro."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

DEVICE = "cuda"  # the first that this process can see, which is how dask-cuda assigns them
_KEPT_SHARE = 0.5  # of the memory that other processes leave; searches need the rest
_SCRATCH_WORDS = 2**28  # of 4 bytes, for one batch of rows

# PyTorch has no read-only tensors, and warns of it. Nothing here writes to what it uploads.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def has_room(nbytes: int) -> bool:
    """Whether this much more may stay on the card."""
    ours = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return torch.cuda.memory_allocated() + nbytes <= _KEPT_SHARE * ours


def batches(n_rows: int, words_per_row: int) -> Iterator[slice]:
    """Even runs of rows whose scratch space is bounded. They follow from the sizes alone."""
    count = -(-n_rows * words_per_row // _SCRATCH_WORDS)
    step = 16 * -(-n_rows // (16 * max(count, 1)))  # kernels are compiled for aligned addresses
    return (slice(start, start + step) for start in range(0, n_rows, max(step, 1)))


def pinned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Host memory that the card reads directly. PyTorch reuses it once it is dropped."""
    return torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), pin_memory=True).numpy()


def on_host(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array))


def upload(array: np.ndarray) -> Tensor:
    return on_host(array).to(DEVICE)


def download(*tensors: Tensor) -> list[np.ndarray]:
    copies = [tensor.contiguous().to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream().synchronize()
    return [copy.numpy() for copy in copies]
