"""Statistics of a second field, over the samples of each unit."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from dsom.analysis.bins import Bins
from dsom.analysis.carrying import Carrying, file_groups
from dsom.analysis.grouped import Grouping, distinct, stacked
from dsom.analysis.medians import Sketch
from dsom.analysis.moments import UnitMoments
from dsom.analysis.tabulation import labelled
from dsom.errors import InvalidValue
from dsom.io.alignment import aligned
from dsom.io.rows import Block, Rows
from dsom.parallel.partitions import FAN_IN, Partitions
from dsom.preprocessing.apply import placing_infinity

_CHUNK_BYTES = 2**25


def has_grid(field: xr.DataArray, rows: Rows) -> bool:
    return field.ndim > len(_sample_dims(field, rows))


def composites(bins: Bins, opened: Carrying, by: Sequence[Any], field: xr.DataArray) -> xr.Dataset:
    """One pass finds each row's place in the result, and another reads the field."""
    if field.dtype.kind not in "biuf":
        raise InvalidValue(f"the field holds {field.dtype}, not numbers; convert it first")
    dims = _sample_dims(field, opened.rows)
    field = field.transpose(*dims, ...)
    frame = field.isel(dict.fromkeys(field.dims[len(dims) :], 0), drop=True)
    numbered = frame.copy(data=np.arange(frame.size).reshape(frame.shape))
    samples = aligned(numbered, opened.rows, "the field")

    like = field.isel(dict.fromkeys(dims, 0), drop=True)
    grouping = Grouping(bins, opened.names, n_columns=like.size)
    with placing_infinity(opened.rows):
        found = opened.blocks.map("winners", partial(_keys_and_weights, grouping)).compute()
    table = stacked(found)
    if len(table) != len(samples):
        raise InvalidValue(
            f"the field has {len(samples):,} samples, and the data {len(table):,} rows; give both "
            "the same times"
        )
    weights = table.pop("weight").to_numpy() if "weight" in table else None
    keys, entries = distinct([table[column] for column in table])
    grouping.check_size(keys)
    groups, places = grouping.places(keys, file_groups(opened.rows))
    n_places = math.prod(map(len, groups)) * bins.size
    figures = _figures(field, len(dims), samples, np.append(places, -1)[entries], weights, n_places)
    return labelled(figures, bins, by, groups, like)


def _sample_dims(field: xr.DataArray, rows: Rows) -> list[Any]:
    """The field's dimensions that run along the rows. The others are its grid."""
    shared = [dim for dim in rows.samples.dims if dim in field.dims] if rows.samples else []
    return shared or (["time"] if "time" in field.dims else list(field.dims[:1]))


def _keys_and_weights(grouping: Grouping, block: Block) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(grouping.columns(block))))
    return table if block.sample_weight is None else table.assign(weight=block.sample_weight)


def _figures(
    field: xr.DataArray,
    n_sample_dims: int,
    samples: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray | None,
    n_places: int,
) -> dict[str, Any]:
    """Each as (places, cells), where row i is the field's `samples[i]` and counts in `places[i]`.

    A median needs all of a cell's samples at once, unlike the moments. So that of a lazy field
    stays lazy, and costs nothing unless it is used.
    """
    counted = np.flatnonzero((places >= 0) & (True if weights is None else weights > 0))
    if not len(counted):
        raise InvalidValue("there is nothing to average: no row has a winner and some weight")
    counted = counted[np.argsort(samples[counted], kind="stable")]  # to read the field in order
    places, weights = places[counted], None if weights is None else weights[counted]

    cells = math.prod(field.shape[n_sample_dims:])
    step = max(_CHUNK_BYTES // (8 * math.prod(field.shape[1:])), 1)
    slabs = field.variable.chunk(dict.fromkeys(field.dims, -1) | {field.dims[0]: step})
    flat = slabs.data.reshape(-1, cells)[samples[counted]]
    flat = flat.astype(np.result_type(flat.dtype, np.float32))

    cuts = np.cumsum(flat.chunks[0])[:-1]
    own_weights: Any = [None] * (len(cuts) + 1) if weights is None else np.split(weights, cuts)
    parts = Partitions.of_tasks(list(flat.to_delayed().ravel()))
    parts = parts.map("composite", partial(_moments, n_places), np.split(places, cuts), own_weights)
    moments = parts.reduce(lambda first, *others: sum(others, first), FAN_IN)

    columns = flat.rechunk((-1, "auto"), block_size_limit=_CHUNK_BYTES)
    medians = da.map_blocks(
        partial(_medians, places, weights, n_places),
        columns,
        chunks=((n_places,), columns.chunks[1]),
        meta=np.empty((0, 0)),
    )
    return moments.figures | {"median": medians if field.chunks else medians.compute()}


def _moments(n_places: int, values: np.ndarray, places: np.ndarray, weights: Any) -> UnitMoments:
    if np.isinf(values).any():
        raise InvalidValue("the field holds infinity; correct it, or mask it with .where")
    return UnitMoments.of(values, places, weights, n_places)


def _medians(places: np.ndarray, weights: Any, n_places: int, values: np.ndarray) -> np.ndarray:
    spread = None if weights is None else np.broadcast_to(weights[:, None], values.shape)
    return Sketch(places, values, spread).medians(n_places)
