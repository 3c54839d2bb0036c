"""The errors that a user can cause. Each message names the cause and the remedy."""

import importlib
from types import ModuleType


class DsomError(Exception):
    """Something the user can put right; the command line shows it without a traceback."""


class InvalidValue(DsomError, ValueError):
    """A setting or the data has a wrong value."""


class Cancelled(DsomError):
    """The run was asked to stop, and did."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DsomError(
            f"this needs {module}, which is not installed: "
            f'run `pip install ".[{extra}]"` in a clone of dsom'
        ) from error
