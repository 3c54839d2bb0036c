"""Give each value its standard error, from other columns or from an array."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue
from dsom.io.layout import Layout, listing
from dsom.io.readers.labels import along_index, index_of
from dsom.io.readers.request import Request
from dsom.io.rows import Block, Rows
from dsom.io.source import Source, is_instance
from dsom.io.steps.carried import Reader, carried_numbers, keeping_extras


def columns(source: Source, request: Request) -> dict[str, str]:
    """The columns that hold errors, each with what it is for."""
    option = request.options.get("errors", {})
    if isinstance(source.errors, str | bool):
        raise InvalidValue(
            "errors must map each feature to the column of its errors, or be an array shaped "
            f"like the data, not {source.errors!r}"
        )
    if option is True and not source.has_error_array:
        raise InvalidValue(
            "the map was trained with an array of errors, so this input needs its own: "
            "give dsom.Source(X, errors=...), or errors={} to go without"
        )
    if option is True:
        return {}
    if both := [column for column in option.values() if column in option]:
        raise InvalidValue(f"errors names {listing(both)} both as a feature and as errors")
    return {column: f"the errors of {feature}" for feature, column in option.items()}


def attach(
    rows: Rows, read: Reader, source: Source, request: Request, transformed: Mapping[str, Any]
) -> Rows:
    """Rows whose blocks have `errors`. `transformed` lists each transform's features."""
    layout = rows.layout
    for name, features in transformed.items():
        raise InvalidValue(
            f"{layout.describe(int(features[0]))} has errors, which are in the units of its values "
            f"as read, so it cannot have the transform {name}. Transform both beforehand"
        )
    if source.has_error_array:
        errors = _cut_alike(_open_array(read, source, layout, request), rows)
        return rows.map_blocks("errors", partial(_from_block, layout), errors)
    option = request.options["errors"]
    features = layout.labels or [str(j) for j in range(layout.n_features)]
    if unknown := [name for name in option if name not in features and name not in rows.left_out]:
        raise InvalidValue(f"errors names {listing(unknown)}; the features are {listing(features)}")
    if lacking := [name for name in features if name not in option]:
        raise InvalidValue(
            f"every feature needs its errors, and {listing(lacking)} has none. Add it to --errors, "
            "or leave it out with --exclude (errors= and exclude= in dsom.Source)"
        )
    names = [option[name] for name in features]
    step = partial(_from_columns, layout, names, request.missing, request.carry)
    return rows.map_blocks("errors", step)


def _open_array(read: Reader, source: Source, layout: Layout, request: Request) -> Rows:
    """The errors, with the data's labels if they have none, so that both are read in one order."""
    data, errors = source.data, source.errors
    if isinstance(errors, pd.DataFrame):
        places = pd.Series(np.arange(len(errors)), errors.index)
        errors = errors.iloc[along_index(places, index_of(data), "errors")]
        if {*map(str, errors)}.isdisjoint(layout.labels or ()):
            errors = errors.to_numpy()  # such as table[["g_err", "r_err"]]: columns go by position
    labelled = hasattr(errors, "columns") or hasattr(errors, "dims")
    alike = isinstance(shape := getattr(data, "shape", None), tuple) and not labelled
    if alike and is_instance(data, "xarray", "DataArray") and np.shape(errors) == shape:
        errors = data.copy(data=errors)
    elif alike and is_instance(data, "pandas", "DataFrame") and np.shape(errors) == shape:
        errors = type(data)(np.asarray(errors), columns=data.columns)
    elif alike and is_instance(data, "pandas", "DataFrame") and "columns" not in request.given:
        features = [*(layout.labels or ())]
        if [name for name in map(str, data) if name in features] != features:
            raise InvalidValue(
                "the data has the features in another order than the map, so errors could follow "
                f"either; give them as a DataFrame with the columns {listing(features)}"
            )
    shared = {"missing", "sample_dims", *(["columns"] if layout.kind == "array" else [])}
    given = {name: request.given[name] for name in shared & request.given.keys()}
    try:
        return read(errors, Request(given, layout, None, ()))
    except InvalidValue as error:
        raise InvalidValue(f"errors must be shaped like the data; as it is, {error}") from None


def _cut_alike(errors: Rows, rows: Rows) -> Rows:
    """The errors in blocks as long as those of `rows`."""
    if rows.lengths and errors.lengths == rows.lengths:
        return errors
    lengths = rows.lengths or rows.partitions().map("count-rows", len).compute()
    whole = Block.concatenate(*errors.partitions().compute())
    if len(whole) != sum(lengths):
        raise InvalidValue(f"errors has {len(whole):,} rows, but the data has {sum(lengths):,}")
    parts = [whole.part(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
    return replace(errors, make_blocks=None, make_resident=lambda: parts)


def _from_block(layout: Layout, block: Block, errors: Block) -> Block:
    return _with_errors(layout, block, errors.values)


def _from_columns(
    layout: Layout,
    names: list[str],
    missing: tuple[float, ...],
    carry: tuple[str, ...],
    block: Block,
) -> Block:
    errors = np.hstack([carried_numbers(block, name, missing) for name in names])
    return _with_errors(layout, keeping_extras(block, carry), errors)


def _with_errors(layout: Layout, block: Block, errors: np.ndarray) -> Block:
    """A value whose error is missing or infinite says nothing, so it becomes missing."""
    values = block.values
    unknown = np.isnan(values) | ~(errors < np.inf)
    if unknown.any():
        values, errors = np.where(unknown, np.nan, values), np.where(unknown, np.inf, errors)
    if (wrong := errors <= 0).any():
        row, feature = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
        raise InvalidValue(
            f"errors must be above 0, but that of {layout.describe(feature)} in "
            f"{block.name_row(row)} is {errors[row, feature]:g}. Put a floor under them, or "
            "declare that value with --missing (missing= in dsom.Source)"
        )
    return replace(block, values=values, errors=errors)
