"""Figures by group and bin, as labelled arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from dsom.analysis.bins import Bins, unused
from dsom.analysis.carrying import Carrying, file_groups, name_of, own_names
from dsom.analysis.grouped import Grouping
from dsom.io.layout import Layout, plain_attrs
from dsom.io.rows import Block
from dsom.preprocessing.apply import placing_infinity

_FIGURES = "count", "mean", "std", "median"


def own_features(block: Block) -> np.ndarray:
    return block.values


def tabulation(
    bins: Bins,
    opened: Carrying,
    by: Sequence[Any],
    values: Callable[[Block], np.ndarray] | None = None,
    like: xr.DataArray | None = None,
) -> tuple[xr.DataArray, xr.Dataset]:
    """The counts of rows, and the figures of any `values`, of which one row is shaped `like`."""
    names, paths = opened.names[: len(by)], opened.rows.paths
    by_file = "file" in [each for each in by if isinstance(each, str)]
    by_file &= "file" not in own_names(opened.rows) and len(set(paths)) == len(paths)
    medians = not (opened.rows.sparse and values is own_features)
    grouping = Grouping(bins, names, values, 0 if like is None else like.size, by_file, medians)
    with placing_infinity(opened.rows):
        found = grouping.summarise(opened.blocks)
    groups, places = grouping.places(found.keys, file_groups(opened.rows) if by_file else ())

    def placed(per_entry: np.ndarray, empty: float) -> np.ndarray:
        size = math.prod(map(len, groups)) * bins.size
        full = np.full((size, *per_entry.shape[1:]), empty, per_entry.dtype)
        full[places[places >= 0]] = per_entry[places >= 0]
        return full

    counts = labelled({"count": placed(found.counts, 0)}, bins, by, groups, xr.DataArray())["count"]
    if like is None:
        return counts, xr.Dataset()
    figures = found.moments.figures
    if medians:
        figures["median"] = found.sketch.medians(len(places))
    figures = {key: placed(each, 0 if key == "count" else np.nan) for key, each in figures.items()}
    return counts, labelled(figures, bins, by, groups, like)


def labelled(
    figures: Mapping[str, Any],
    bins: Bins,
    by: Sequence[Any],
    groups: Sequence[np.ndarray],
    like: xr.DataArray,
) -> xr.Dataset:
    """Flat figures over the groups, then the bins, then the dimensions of `like`."""
    taken, own = [*bins.dims, *_FIGURES], {*map(str, like.dims), *map(str, like.coords)}
    like = like.rename({name: unused(name, {*taken, *own}) for name in own.intersection(taken)})
    coords: dict[str, Any] = {}
    for column, values in zip(by, groups, strict=True):
        name = name_of(column).removeprefix("time.")
        coords[unused(name, [*taken, *like.dims, *like.coords, *coords])] = values
    dims = *coords, *bins.dims, *like.dims
    shape = *map(len, groups), *bins.shape, *like.shape
    variables = {
        key: (dims, each.reshape(shape), {} if key == "count" else plain_attrs(like.attrs))
        for key, each in figures.items()
    }
    return xr.Dataset(variables, coords | bins.coords).assign_coords(like.coords)


def features_of(layout: Layout) -> xr.DataArray:
    """An array with the dimensions and labels of one row: a field's grid, or else `column`."""
    if layout.grid is not None and len(layout.fields) == 1 and (field := layout.fields[0]).dims:
        return xr.DataArray(
            np.zeros(field.shape), layout.grid.coords, field.dims, attrs=field.attrs
        )
    return xr.DataArray(np.zeros(layout.n_features), {"column": feature_names(layout)})


def feature_names(layout: Layout) -> list[Any]:
    positions = range(layout.n_features)
    return list(layout.labels or (map(layout.describe, positions) if layout.fields else positions))
