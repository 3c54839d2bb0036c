"""Whether a device can be used in this process."""

from functools import cache

from dsom.errors import DsomError, InvalidValue, require

DEVICES = ("cpu", "cuda")


def check_name(device: object) -> None:
    if device not in DEVICES:
        raise InvalidValue(f"device must be 'cpu' or 'cuda', not {device!r}")


def check_device(device: str) -> None:
    if why := refusal(device):
        raise DsomError(why)


@cache
def refusal(device: str) -> str | None:
    """Why not, or None. It is text, so that a worker can send it."""
    if device == "cpu":
        return None
    try:
        cuda = require("torch", "cuda").cuda
        require("triton", "cuda")
    except DsomError as error:
        return f"device='cuda': {error}"
    if cuda.is_available() and cuda.get_device_capability() >= (8, 0):
        return None
    return (
        "device='cuda' needs an NVIDIA GPU, Ampere or newer, and PyTorch finds none; "
        "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'"
    )
