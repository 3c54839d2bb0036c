"""Put one value a row in the rows' order, by the labels that both sides have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue
from dsom.io.readers.columns import INDEX
from dsom.io.rows import Rows, Samples
from dsom.io.source import is_instance


def index_of(data: Any) -> pd.Index | None:
    """The labels of a table's rows, or of a Series' or a 1-D DataArray's values."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.index
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        return data.index.compute()
    if is_instance(data, "anndata", "AnnData"):
        return data.obs_names
    if is_instance(data, "xarray", "DataArray") and data.ndim == 1:
        return data.indexes.get(data.dims[0])
    return None


def key_names(labels: pd.Index | None, columns: Mapping[str, Any]) -> tuple[str, ...]:
    """The columns that hold the rows' own labels: those the index is named for, or a stored index.

    `columns` gives each column's type, or the reason why it is no feature.
    """
    if labels is None:
        return ()
    if all(name is not None and str(name) in columns for name in labels.names):
        return tuple(map(str, labels.names))
    stored = tuple(
        name
        for name, kind in columns.items()
        if (isinstance(kind, str) and kind == INDEX) or name.startswith("__index_level_")
    )
    return stored if len(stored) == labels.nlevels else ()


def carried_index(rows: Rows, names: Sequence[str]) -> pd.Index:
    """Some carried columns as an index. It takes a pass over the data."""
    extras = rows.partitions().map("labels", attrgetter("extras")).compute()
    index = pd.concat(extras).set_index(list(names)).index
    return index.rename(None) if names[0] == "__index_level_0__" and not names[1:] else index


def along_index(values: Any, wanted: pd.Index | None, what: str) -> np.ndarray:
    """The values in the order of a table's index; in their own if either has no labels."""
    array = np.asanyarray(pd.Series(values) if isinstance(values, list | tuple) else values)
    found = index_of(values)
    if wanted is None or found is None or not _comparable(wanted, found):
        return array
    positions = _positions(wanted, found, what)
    if len(found) != len(wanted):
        raise InvalidValue(
            f"{what} has {len(found):,} labels, and the data {len(wanted):,} rows; select the "
            "rows' own with .loc"
        )
    if not (wanted.is_unique or wanted.equals(found)):
        raise InvalidValue(
            f"the data's index repeats labels, and {what} has another index, so it could go by "
            "label or by position; give it the data's index, or pass .to_numpy() for position"
        )
    return array[positions]


def along_samples(values: Any, samples: Samples, what: str) -> np.ndarray:
    """The values in the order of a field's samples. A DataArray is spread over other dimensions."""
    indexes = samples.coords.indexes
    if name := _shared_coordinate(values, samples):
        own = values.index if isinstance(values, pd.Series) else pd.Index(values[name].values)
        return np.asarray(values)[_positions(pd.Index(samples.coords[name].values), own, what)]
    if not is_instance(values, "xarray", "DataArray"):
        found = index_of(values)
        if found is not None and len(samples.dims) > 1 and set(found.names) <= set(samples.dims):
            return along_samples(values.to_xarray(), samples, what)
        wanted = indexes.get(samples.dims[0]) if len(samples.dims) == 1 else None
        array = along_index(values, None, what)
        if wanted is not None and found is not None and _comparable(wanted, found):
            return array[_positions(wanted, found, what)]
        return array.ravel() if array.shape == samples.shape else array
    if values.ndim == len(samples.dims) == 1 and values.dims != samples.dims:
        own = values.to_series() if values.dims[0] in values.indexes else values.values
        return along_samples(own, samples, what)
    sizes = dict(zip(samples.dims, samples.shape, strict=True))
    for dim in values.dims:
        if dim in indexes and dim in values.indexes:
            values = values.isel({dim: _positions(indexes[dim], values.indexes[dim], what)})
    if not values.sizes.items() <= sizes.items():
        raise InvalidValue(
            f"{what} has dimensions {dict(values.sizes)}, but the samples have {sizes}; "
            "rename or select them to match"
        )
    return values.variable.set_dims(sizes).values.ravel()


def _shared_coordinate(values: Any, samples: Samples) -> str | None:
    """A coordinate that labels both sides where their indexes do not, as `time` along `obs`."""
    if len(samples.dims) != 1 or getattr(values, "ndim", None) != 1:
        return None
    index = index_of(values)
    if is_instance(values, "xarray", "DataArray"):
        names = [name for name, coord in values.coords.items() if coord.dims]
    else:
        names = [values.index.name] if isinstance(values, pd.Series) else []
    indexed = samples.coords.indexes.get(samples.dims[0])
    if indexed is not None and (indexed.nlevels > 1 or getattr(index, "name", "") == indexed.name):
        return None
    # Of several, the one that tells most samples apart.
    shared = [name for name in names if name in samples.coords and samples.coords[name].dims]
    return max(shared, key=lambda name: len(set(samples.coords[name].values)), default=None)


def _comparable(a: pd.Index, b: pd.Index) -> bool:
    """pandas numbers whatever has no labels, and those numbers say nothing about dates or names."""
    return not any(
        one.name is None and other.dtype.kind not in "iu" and one.equals(pd.RangeIndex(len(one)))
        for one, other in ((a, b), (b, a))
    )


def _positions(wanted: pd.Index, found: pd.Index, what: str) -> np.ndarray:
    """Where each row's label is among the values' labels."""
    if wanted.dtype.kind == found.dtype.kind == "f" and wanted.dtype != found.dtype:
        wanted, found = wanted.astype(np.float32), found.astype(np.float32)
    if wanted.equals(found):
        return np.arange(len(found))
    remedy = "or pass .to_numpy() to match by position"
    if not found.is_unique:
        raise InvalidValue(
            f"{what} has other labels than the data's rows, or another order, and some are "
            f"repeated; give it the rows' own index, {remedy}"
        )
    same_depth = wanted.nlevels == found.nlevels
    positions = found.get_indexer(wanted) if same_depth else np.full(len(wanted), -1)
    if (positions < 0).any():
        raise InvalidValue(
            f"{what} is matched to the rows by its index or coordinate, which lacks "
            f"{wanted[positions.argmin()]}; give it the rows' labels, {remedy}"
        )
    return positions
