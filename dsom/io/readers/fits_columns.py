"""From a FITS column's stored numbers to its values.

astropy does this only for a table of its own, and building one for each range of rows costs more
than reading them.
"""

from typing import Any

import numpy as np

_ASTROPY_FILL = 999_999


def is_plain(column: Any) -> bool:
    """Not packed bits, nor arrays of any length, which are kept after the rows."""
    return not {"P", "Q", "X"} & set(column.format)


def nulls(column: Any, stored: np.ndarray) -> Any:
    """Where a value is undefined, or False. TNULL stands for a number as stored, before scaling."""
    if column.format.endswith("L"):
        return stored == 0
    if column.ascii:
        return np.isin(np.strings.strip(stored), [b"", str(column.null or "").strip().encode()])
    if stored.dtype.kind not in "iu" or column.null is None:
        return False
    # For unsigned integers astropy writes the value after TZERO. That shows if it is astropy's
    # default, or too large to be stored.
    null, half = int(column.null), 2 ** (8 * stored.itemsize - 1)
    if _is_unsigned(column, stored) and (null >= half or null == _ASTROPY_FILL % (2 * half)):
        null -= half
    return stored == null


def _is_unsigned(column: Any, stored: np.ndarray) -> bool:
    """FITS has no unsigned integers, and an offset of half the range stands for them."""
    half = 2 ** (8 * stored.itemsize - 1)
    return column.bscale in (None, 1) and stored.dtype.kind == "i" and column.bzero == half


def decoded(column: Any, stored: np.ndarray) -> np.ndarray:
    """The values after TSCAL and TZERO, masked where they are undefined."""
    if not is_plain(column):
        return np.full(len(stored), None)
    values, undefined = stored, nulls(column, stored)
    if column.format.endswith("L"):
        values = stored == ord("T")
    elif column.ascii and not column.format.startswith("A"):
        text = np.where(
            undefined, b"0", np.strings.replace(stored, b"D", b"E") if len(stored) else stored
        )
        values = text.astype(int if column.format.startswith("I") else float)
    scale, zero = column.bscale or 1, column.bzero or 0
    if _is_unsigned(column, values):
        values = values.astype(f"u{values.itemsize}") ^ int(zero)  # The offset flips the top bit.
    elif (scale, zero) != (1, 0) and values.dtype.kind in "iuf":
        values = values.astype(float) * scale + zero
    return np.ma.array(values, mask=undefined) if np.any(undefined) else values
