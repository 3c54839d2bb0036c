"""How long a classic NetCDF file must be. The library reads zeros past the end of a shorter one."""

import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from dsom.errors import InvalidValue
from dsom.io.readers.blocks import CUT_SHORT

_ITEM_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)  # by the number of a type


def refuse_if_cut_short(path: str, root: Any) -> None:
    """`root` is the file as netCDF4 has opened it. HDF5 checks the newer formats itself."""
    if not root.data_model.startswith("NETCDF3"):
        return
    with open(path, "rb") as file:
        starts = _starts(file)
    fixed, in_records, n_records = [], [], 0
    for start, variable in zip(starts, root.variables.values(), strict=True):
        if variable.ndim and variable.get_dims()[0].isunlimited():
            n_records, *shape = variable.shape
            in_records.append((start, math.prod(shape) * variable.dtype.itemsize))
        else:
            fixed.append(start + math.prod(variable.shape) * variable.dtype.itemsize)
    # A record's variables are padded to four bytes, unless there is only one.
    record = sum(size + -size % 4 * (len(in_records) > 1) for _, size in in_records)
    last = [start + (n_records - 1) * record + size for start, size in in_records if n_records]
    if os.path.getsize(path) < max(fixed + last, default=0):
        raise InvalidValue(CUT_SHORT)


def _starts(file: BinaryIO) -> list[int]:
    """Where each variable's values begin, which only the header says."""
    version = file.read(4)[3]

    def number(size: int = 8 if version == 5 else 4) -> int:
        if len(stored := file.read(size)) < size:
            raise InvalidValue(CUT_SHORT)
        return int.from_bytes(stored)

    def skip_values(item_bytes: int) -> None:
        size = number() * item_bytes
        file.seek(size + -size % 4, os.SEEK_CUR)

    def named_entries() -> Iterator[None]:
        number(4)  # the kind of list
        for _ in range(number()):
            skip_values(1)  # its name
            yield

    def skip_attributes() -> None:
        for _ in named_entries():
            skip_values(_ITEM_BYTES[number(4)])

    number()  # of records
    for _ in named_entries():
        number()  # a dimension's length
    skip_attributes()
    starts = []
    for _ in named_entries():
        skip_values(8 if version == 5 else 4)  # its dimensions
        skip_attributes()
        number(4), number()  # its type and size
        starts.append(number(4 if version == 1 else 8))
    return starts
