"""To the card and back. Both ways go through pinned memory, which is several times the faster."""

import numpy as np
import torch
from torch import Tensor

CARD = "cuda"  # the first one that this process can see
_SPARE = 6e9  # bytes that are left for searches, or a third of a small card


def pinned(array: np.ndarray) -> Tensor:
    """A copy that the card can fetch by itself. Threads can make these side by side."""
    kind = torch.from_numpy(np.empty(0, array.dtype)).dtype
    copy = torch.empty(array.shape, dtype=kind, pin_memory=True)
    np.copyto(copy.numpy(), array)
    return copy


def upload(array: np.ndarray) -> Tensor:
    return pinned(array).to(CARD, non_blocking=True)


def download(tensor: Tensor) -> np.ndarray:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor).numpy()


def has_room(nbytes: int) -> bool:
    free, total = torch.cuda.mem_get_info()
    free += torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return nbytes <= free - min(_SPARE, total / 3)
