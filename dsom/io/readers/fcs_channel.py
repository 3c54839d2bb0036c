"""How one channel of an FCS file stores its values, and how they are scaled."""

import math

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.readers.fcs_text import EXPORT, Text

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_NUMBERS = {
    ("F", "32"): "f4",
    ("D", "64"): "f8",
    ("I", "8"): "u1",
    ("I", "16"): "u2",
    ("I", "24"): "u4",
    ("I", "32"): "u4",
}


class Channel:
    """The channel that the keywords $Pn... describe. They count from 1."""

    def __init__(self, text: Text, n: int) -> None:
        self.detector, self.marker = text[f"$P{n}N"], text.get(f"$P{n}S")
        order = text["$BYTEORD"].replace(" ", "")
        if order not in _BYTE_ORDERS:
            raise InvalidValue(f"dsom cannot read its byte order, {order[:40]}. {EXPORT}")
        kind = (text.get(f"$P{n}DATATYPE") or text["$DATATYPE"]).upper()
        if kind == "A":
            raise InvalidValue(f"dsom cannot read values that are stored as text. {EXPORT}")
        if (kind, bits := text[f"$P{n}B"].lstrip("0")) not in _NUMBERS:
            what = "integers" if kind == "I" else f"numbers of type {kind[:40]!r}"
            raise InvalidValue(f"dsom cannot read its {bits[:40]}-bit {what}. {EXPORT}")
        self.size = int(bits) // 8  # in bytes
        self._big_endian = _BYTE_ORDERS[order] == ">"
        self.dtype = np.dtype(_BYTE_ORDERS[order] + _NUMBERS[kind, bits])

        self._decades, self._at_zero, self._range = 0.0, 0.0, 0.0
        if kind == "I":  # The standard has floats linear, whatever $PnE says.
            self._decades, self._at_zero = text.numbers(f"$P{n}E", 2, "0,0")
            [self._range] = text.numbers(f"$P{n}R", 1)
            if self._decades and not self._range:
                raise text.unusable(f"$P{n}R")
        self._gain, self._step = 1.0, None
        if self.detector.lower() == "time":  # Instruments give time a gain, which means nothing.
            [self._step] = text.numbers("$TIMESTEP", 1, "1")
        elif not self._decades:  # Only a linear amplifier has a gain.
            self._gain = text.numbers(f"$P{n}G", 1, "1")[0] or 1.0

    @property
    def is_scaled(self) -> bool:
        return self._decades > 0 or self._gain != 1 or self._step is not None

    @property
    def float_type(self) -> np.dtype:
        """The narrowest float that holds the values exactly."""
        narrow = self.size <= (4 if self.dtype.kind == "f" else 3) and not self.is_scaled
        return np.dtype(np.float32 if narrow else np.float64)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """The number in each row of `size` bytes."""
        if self.size < self.dtype.itemsize:
            stored = np.pad(stored, [(0, 0), (1, 0) if self._big_endian else (0, 1)])
        numbers = np.ascontiguousarray(stored).view(self.dtype)[:, 0]
        if not self._range:
            return numbers
        # Bits above the power of two that covers the range, $PnR, are not data.
        bits = (math.ceil(self._range) - 1).bit_length()
        return numbers & (2 ** min(bits, 8 * self.size) - 1)

    def scale(self, numbers: np.ndarray) -> np.ndarray:
        """Stored numbers, as doubles, on the linear scale. Runs fingerprint their every bit."""
        if self._decades:  # The standard says to read a log scale that starts at 0 as one from 1.
            numbers = 10 ** (self._decades * numbers / self._range) * (self._at_zero or 1.0)
        return numbers / self._gain if self._step is None else numbers * self._step
