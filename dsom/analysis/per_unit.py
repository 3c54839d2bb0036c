"""What the rows that each unit wins have in other columns: numbers, labels, seasons, files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from dsom.analysis.as_map import HasMap
from dsom.analysis.bins import Bins
from dsom.analysis.carrying import carrying, groupings, name_of
from dsom.analysis.clusters import Clusters
from dsom.analysis.composites import composites, has_grid
from dsom.analysis.tabulation import features_of, own_features, tabulation
from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.io.readers import open_rows
from dsom.io.readers.values import as_values
from dsom.io.rows import Block
from dsom.io.source import as_source
from dsom.map import Map

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from dsom.types import Column, Data


def unit_statistics(
    map: HasMap | Clusters,
    X: Data,
    values: Column | Sequence[str] | pd.DataFrame | None = None,
    sample_weight: Column | None = None,
    *,
    by: Column | Sequence[Column] | None = None,
) -> xr.Dataset:
    """Summarise some values over the rows that each unit, or each cluster, wins.

    It takes one pass, and holds no more than about a thousand values for each median. Missing
    values, declared ones too, are left out.

    Parameters
    ----------
    map : Map, fitted estimator, run, or the result of `clusters`
    X : array, table, xarray object, Dask collection, path or Source
    values : str, list of str, array, DataFrame or DataArray, optional
        A column's name, or one number for each row. Several names, or a DataFrame, add the
        dimension `column`. A field on any grid gives composites on that grid. Whatever is
        labelled is matched to the rows by its labels. By default, the map's own features, in the
        data's units.
    sample_weight : str or array of shape (rows,), optional
    by : optional
        Groups, as for `unit_counts`. By default there are none.

    Returns
    -------
    xarray.Dataset
        `count`, `mean`, `std` and `median`, over any groups, then `row` and `col` or `cluster`,
        then the values' own dimensions. `std` divides by the count, and is NaN for one row.
        Sparse features have no `median`.

    Notes
    -----
    A median is exact for a composite, and of up to 1,024 rows. Of more, it lies between their 49th
    and 51st percentiles, for input of up to 1,296 blocks (about 40 GB), and each sixfold growth
    adds 0.2 either way. Where units times columns exceed 32,768, the exact range shrinks and the
    margin grows in proportion, by at most 16 times. The median of a lazy field is lazy.

    Examples
    --------
    >>> dsom.measures.unit_statistics(som, X, X.sum(axis=1))["median"].dims
    ('row', 'col')
    >>> found = dsom.measures.clusters(som, n_clusters=3)
    >>> dict(dsom.measures.unit_statistics(found, X, by=X[:, 0] > 0.5).sizes)
    {'value': 2, 'cluster': 3, 'column': 3}
    """
    bins = Bins.of(map)
    layout, by = bins.map.layout, groupings(bins.map, X, by)
    if isinstance(values, xr.Dataset):
        raise InvalidValue(f"values is a Dataset; give one of its variables: {[*values]}")
    if isinstance(values, xr.DataArray) and has_grid(values, open_rows(X, layout=layout)):
        return composites(bins, carrying(bins.map, X, by, sample_weight), by, values)
    columns, like = _columns(values, layout)
    opened = carrying(bins.map, X, [*by, *columns], sample_weight)
    declared = tuple(float(each) for each in _options(bins.map, X).get("missing", ()))
    missing = [declared if isinstance(column, str) else () for column in columns]
    read = partial(_numbers, opened.names[len(by) :], missing) if columns else own_features
    return tabulation(bins, opened, by, read, like)[1]


def unit_counts(
    map: HasMap | Clusters,
    X: Data,
    by: Column | Sequence[Column] | None = None,
    sample_weight: Column | None = None,
) -> xr.DataArray:
    """Count the rows of each group that each unit, or each cluster, wins.

    Parameters
    ----------
    map : Map, fitted estimator, run, or the result of `clusters`
    X : array, table, xarray object, Dask collection, path or Source
    by : str, array, or a list of those, optional
        A column, a coordinate such as "time.season", "file", or one label for each row. Rows that
        have no value in it are left out. By default, the `Source`'s label, if it has one. A
        Categorical keeps its order, and a category or a file that has no rows gets zeros.
    sample_weight : str or array of shape (rows,), optional

    Returns
    -------
    xarray.DataArray
        Over each grouping, then `row` and `col`, or `cluster`.

    Examples
    --------
    >>> dsom.measures.unit_counts(som, X, by=X[:, 0] > 0.5).shape
    (2, 4, 5)
    """
    bins = Bins.of(map)
    by = groupings(bins.map, X, _options(bins.map, X).get("label") if by is None else by)
    return tabulation(bins, carrying(bins.map, X, by, sample_weight), by)[0]


def majority_labels(
    map: HasMap | Clusters, X: Data, by: Column | None = None, sample_weight: Column | None = None
) -> np.ndarray:
    """Give each unit, or each cluster, the commonest label among the rows that it wins.

    Parameters
    ----------
    map, X, by, sample_weight
        As for `unit_counts`, with one grouping.

    Returns
    -------
    ndarray of objects, of shape (rows, cols) or (clusters,)
        The least label in a tie, and None where there is none.

    Examples
    --------
    >>> kinds = np.where(X[:, 0] > 0.5, "high", "low")
    >>> sorted(set(dsom.measures.majority_labels(som, X, kinds).flat) - {None})
    ['high', 'low']
    """
    return commonest(unit_counts(map, X, by, sample_weight))


def purity(
    map: HasMap | Clusters,
    labels: ArrayLike,
    X: Data,
    by: Column | None = None,
    sample_weight: Column | None = None,
) -> float:
    """Find the share of rows whose label is the one that their winner has.

    Parameters
    ----------
    labels : array of shape (rows, cols) or (clusters,)
        As `majority_labels` gives them.
    map, X, by, sample_weight
        As for `unit_counts`, with one grouping.

    Returns
    -------
    float

    Examples
    --------
    >>> kinds = np.where(X[:, 0] > 0.5, "high", "low")
    >>> labels = dsom.measures.majority_labels(som, X[:100], kinds[:100])
    >>> dsom.measures.purity(som, labels, X[100:], kinds[100:]) > 0.5
    True
    """
    counts = unit_counts(map, X, by, sample_weight)
    groups, per_bin = _groups(counts), counts.sum(counts.dims[:1])
    if isinstance(labels, xr.DataArray) and dict(labels.sizes) == dict(per_bin.sizes):
        order = {dim: np.arange(per_bin.sizes[dim]) for dim in labels.indexes}
        labels = labels.reindex(order).transpose(*per_bin.dims)
    if np.shape(labels) != per_bin.shape:
        raise InvalidValue(f"labels have shape {np.shape(labels)}, not {per_bin.shape}")
    agree = np.equal.outer(groups, np.asarray(labels, object))
    return float(counts.values[agree].sum() / counts.values.sum())


def commonest(counts: xr.DataArray) -> np.ndarray:
    labels = _groups(counts)[counts.values.argmax(axis=0)]
    labels[~counts.values.any(axis=0)] = None
    return labels


def _groups(counts: xr.DataArray) -> np.ndarray:
    if counts.ndim != (2 if counts.dims[-1] == "cluster" else 3):
        raise InvalidValue("say what to group by: one column's name, or one label for each row")
    if not counts.values.any():
        raise InvalidValue(f"no row has both a winner and a value of {counts.dims[0]!r}")
    return counts.indexes[counts.dims[0]].to_numpy(object)


def _options(map: Map, X: Any) -> dict[str, Any]:
    return map.layout.options | as_source(X).options


def _columns(values: Any, layout: Layout) -> tuple[list[Any], xr.DataArray]:
    """The columns to carry, and an array with the dimensions and labels of one row of values."""
    if values is None:
        return [], features_of(layout)
    if isinstance(values, pd.DataFrame):
        columns = [column for _, column in values.items()]
    elif isinstance(values, list | tuple) and values and all(isinstance(v, str) for v in values):
        columns = list(values)
    else:
        return [values], xr.DataArray(0, {"column": name_of(values)})
    return columns, xr.DataArray(np.zeros(len(columns)), {"column": [*map(name_of, columns)]})


def _numbers(names: list[str], missing: list[tuple[float, ...]], block: Block) -> np.ndarray:
    assert block.extras is not None
    values = np.empty((len(block), len(names)))
    for j, name in enumerate(names):
        column = block.extras[name].infer_objects()
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = pd.Series(np.asarray(column))
        if not pd.api.types.is_numeric_dtype(column) and column.notna().any():
            raise InvalidValue(f"{name!r} is not numeric; unit_counts groups rows by such a column")
        exact = np.dtype(np.float32 if str(column.dtype).lower().startswith("float32") else float)
        values[:, j : j + 1] = as_values(
            column.to_numpy(exact, na_value=np.nan)[:, None], exact, missing[j]
        )
        if np.isinf(values[:, j]).any():
            raise InvalidValue(f"{name!r} holds infinity; correct it, or declare it missing")
    return values
