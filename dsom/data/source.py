"""How an input is read."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Source:
    """An input, with the options that say how to read it. A map keeps them for later input.

    Parameters
    ----------
    data
        An array, a table, an xarray object, a Dask collection, or a path, glob or URL.
    columns
        The columns to train on. By default, every numeric column.
    exclude
        Columns to leave out.
    label
        A column that names each row's class. It stays out of training.
    variable
        The variable, or variables, to take from a Dataset, a NetCDF file or a Zarr group.
    missing
        A value, or values, that stand for "not measured".
    header
        Whether a CSV file's first row holds the column names.
    """

    data: Any
    _: KW_ONLY
    columns: str | Sequence[str] | None = None
    exclude: str | Sequence[str] | None = None
    label: str | None = None
    variable: str | Sequence[str] | None = None
    missing: float | Sequence[float] | None = None
    header: bool | None = None
