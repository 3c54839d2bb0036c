"""Fill each row's missing values, and give the input back in its own form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.expectation import Expectation
from dsom.errors import DsomError, require
from dsom.io.layout import Layout
from dsom.io.readers import open_rows
from dsom.io.readers.request import Request
from dsom.io.rows import Block, Rows, Samples
from dsom.io.source import Source, as_source
from dsom.io.steps.categories import without_categories
from dsom.io.steps.transforms import by_feature
from dsom.map import Map
from dsom.preprocessing.apply import apply
from dsom.preprocessing.feature_weights import category_features
from dsom.spec import not_for_sparse

if TYPE_CHECKING:
    from dsom.types import Data, PerRow, Table

_Guess = Callable[[Block], np.ndarray]  # a value for every feature of every row


def impute(map: HasMap, X: Data) -> Table | PerRow | xr.Dataset:
    """Replace each missing value, declared ones too, by what the map expects of it.

    That is a blend of the units that fit the row's other values, and for a category, the
    commonest among them. A map from `Map.from_weights` knows nothing of the rows' spread, and
    gives the winner's weight. A row with no value stays missing, as does a feature that training
    never saw.

    Parameters
    ----------
    map : Map, fitted estimator or run
        Not a cosine map.
    X : array, table, xarray object, Dask collection, path or Source

    Returns
    -------
    like X
        Before any `transform`, so that the map reads it as it read `X`. A pandas or Dask table
        keeps its index and other columns, and an xarray object the order of its dimensions.
        Of other input the features come back, labelled where they have names, and
        lazy if `X` is.

    Examples
    --------
    >>> dsom.measures.impute(dsom.Map.from_weights([[[0, 1], [10, 5]]]), [[9, np.nan]])
    array([[9., 5.]])
    """
    map, source = as_map(map), as_source(X)
    if map.scaler.metric.keeps_origin:
        raise DsomError("a cosine map holds directions, not values; impute with a Euclidean map")
    rows, data = open_rows(source, layout=map.layout), source.data
    if rows.sparse:
        raise not_for_sparse("missing values", ", so it has nothing to impute")
    guess: _Guess = partial(_of_winners, map)
    if map.density is not None:
        guess = Expectation.of(map).of_block
    fill_table = partial(_filled_table, map, guess, replace(source, data=None))
    if isinstance(data, pd.DataFrame):
        return fill_table(data)
    if hasattr(data, "map_partitions") and data.ndim == 2:
        meta = fill_table(data._meta_nonempty).iloc[:0]
        return data.map_partitions(lambda part: fill_table(part) if len(part) else meta, meta=meta)

    layout = map.layout
    blocks = apply(rows, "impute", partial(_filled, map, guess, _transforms(map, rows)))
    values = replace(rows, samples=None).wrap(blocks, np.float64, "imputed", layout.n_features)
    if rows.samples:
        return _ordered_like(data, _labelled(values, layout, rows.samples), layout)
    is_table = layout.kind == "table" and (source.locations or hasattr(data, "__arrow_c_stream__"))
    return pd.DataFrame(values, columns=layout.names) if is_table else values


def _of_winners(map: Map, block: Block) -> np.ndarray:
    return map.weights.reshape(map.lattice.size, -1)[map.winners(block)]


def _filled(map: Map, guess: _Guess, transforms: dict[str, np.ndarray], block: Block) -> np.ndarray:
    values = block.values.astype(float)
    absent = np.isnan(values)[:, map.scaler.kept]
    if len(rows := np.flatnonzero(absent.any(axis=1) & ~absent.all(axis=1))):
        guessed = guess(block.take(rows))
        for one_hot in category_features(map.layout).values():
            commonest = guessed[:, one_hot].argmax(axis=1)
            guessed[:, one_hot] = commonest[:, None] == np.arange(len(one_hot))
        values[rows] = np.where(np.isnan(values[rows]), guessed, values[rows])
    for text, features in transforms.items():
        values[:, features] = _undone(text, values[:, features])
    return values


def _transforms(map: Map, rows: Rows) -> dict[str, np.ndarray]:
    """Each transform that the rows were read with, and the features that it changed."""
    request = Request(rows.source.options, map.layout, None, ())
    option = request.options.get("transform", "none")
    return by_feature(without_categories(map.layout), option, rows.left_out, request)


def _undone(transform: str, values: np.ndarray) -> np.ndarray:
    match transform.split(":"):
        case ["arcsinh", cofactor]:
            return np.sinh(values) * float(cofactor)
        case ["log10"]:
            return 10**values
        case ["log1p"]:
            return np.expm1(values)
        case ["logicle"]:
            inverse, known = (
                require("flowutils.transforms", "cytometry").logicle_inverse,
                values == values,
            )
            values[known] = inverse(values[known], None) if known.any() else []
            return values
    raise DsomError(
        f"impute cannot undo {transform}; transform the data yourself, and train on that"
    )


def _filled_table(map: Map, guess: _Guess, how: Source, table: pd.DataFrame) -> pd.DataFrame:
    rows = open_rows(replace(how, data=table), layout=map.layout)
    blocks, transforms = rows.resident or [], _transforms(map, rows)
    values = np.concatenate([_filled(map, guess, transforms, block) for block in blocks])
    gaps = np.concatenate([np.isnan(block.values) for block in blocks])
    columns = {str(column): column for column in table.columns}
    names = map.layout.labels or [name for name in columns if name not in rows.left_out]
    filled = table.copy()
    for name, column, gap in zip(names, values.T, gaps.T, strict=True):
        if name in columns:  # and not a level of the index, or a category
            given = table[columns[name]]
            column[~gap] = given[~gap].to_numpy(float)  # which undoing a transform would round
            filled[columns[name]] = pd.array(
                column, given.dtype if given.dtype.kind == "f" else float
            )
    declared = (map.layout.options | how.options).get("missing", ())
    for name, features in category_features(map.layout).items():
        if name in columns:
            known, given = map.layout.options["categories"][name], table[columns[name]]
            one_hot, is_known = values[:, features], ~gaps[:, features[0]]
            codes = np.where(np.isnan(one_hot[:, 0]), -1, one_hot.argmax(axis=1))
            filled[columns[name]] = _filled_categories(given, known, codes, is_known, declared)
    return filled


def _filled_categories(
    given: pd.Series, known: Sequence[str], codes: np.ndarray, is_known: np.ndarray, declared: Any
) -> Any:
    """`codes` has each row's place in `known`. A category that training never saw is kept."""
    filled, dtype = given.to_numpy(object, copy=True), given.dtype
    others = pd.Series(filled[rows := np.flatnonzero(~is_known & (codes >= 0))], dtype=object)
    texts = others.astype(str).str.strip()
    is_gap = others.isna() | (texts == "") | pd.to_numeric(texts, errors="coerce").isin(declared)
    rows = rows[is_gap.to_numpy(bool)]
    # The map holds categories as text. The column's own values show what type each should have.
    usual = (False, True) if dtype.kind == "b" else ()
    own = {str(value): value for value in getattr(dtype, "categories", usual)}
    spelled = np.array([own.get(text, text) for text in known], object)
    seen, first = np.unique(codes[is_known], return_index=True)
    spelled[seen] = filled[is_known][first]
    filled[rows] = spelled[codes[rows]]
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in pd.unique(filled[rows]) if value not in dtype.categories]
        dtype = given.cat.add_categories(new).dtype if new else dtype
    column = pd.Series(filled, given.index, object)
    with suppress(TypeError, ValueError):  # A column of nothing but NaN cannot take text.
        column = column.astype(dtype)
    return column


def _ordered_like(data: Any, found: Any, layout: Layout) -> Any:
    """With the input's order of dimensions, and of the points along each."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        return found
    for dim in layout.grid.indexes if layout.grid is not None else ():
        if dim in data.dims and dim in data.indexes:
            places = xr.DataArray(np.arange(data.sizes[dim]), {dim: data[dim].values})
            if (np.diff(positions := layout.align(places, "X").values) < 0).any():
                found = found.isel({dim: np.argsort(positions)})

    def transposed(field: xr.DataArray) -> xr.DataArray:
        given = data if isinstance(data, xr.DataArray) else data.get(field.name, field)
        dims = dict.fromkeys(dim if dim in field.dims else "feature" for dim in given.dims)
        return field.transpose(*dims, ..., missing_dims="ignore")

    if isinstance(found, xr.DataArray):
        return transposed(found)
    return found.assign({name: transposed(field) for name, field in found.items()})


def _labelled(values: Any, layout: Layout, samples: Samples) -> xr.DataArray | xr.Dataset:
    if layout.grid is None:
        named = samples.label(values, "imputed")
        named = named.rename({named.dims[-1]: "feature"})
        return named.assign_coords(feature=list(layout.names)) if layout.names else named
    fields = xr.Dataset(coords=layout.grid.coords).assign_coords(samples.coords)
    for field, span in zip(layout.fields, layout.variables.values(), strict=True):
        cells = values[:, span].reshape(samples.shape + field.shape)
        fields[field.name] = samples.dims + field.dims, cells, field.attrs
    return fields if len(layout.fields) > 1 else fields[layout.fields[0].name]
