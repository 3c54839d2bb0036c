"""Open an input so that its blocks carry further columns, given by name or by their values."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsom.analysis.bins import unused
from dsom.errors import InvalidValue
from dsom.io.alignment import aligned
from dsom.io.readers import open_rows
from dsom.io.rows import Block, Rows
from dsom.io.source import without_credentials
from dsom.map import Map
from dsom.parallel.partitions import Partitions

_MOST_NAMES = 8  # in a list of groupings; a longer list of text is a label for each row


class Carrying(NamedTuple):
    rows: Rows
    blocks: Partitions
    names: list[str]  # each column's, in the blocks' extras


def carrying(map: Map, X: Any, columns: Sequence[Any], sample_weight: Any = None) -> Carrying:
    named = [column for column in columns if isinstance(column, str)]
    rows = open_rows(X, layout=map.layout, sample_weight=sample_weight, carry=named)
    blocks, names = rows.partitions(), []
    given: dict[str, Any] = {}
    for column in columns:
        if not isinstance(name := column, str):
            name = unused(name_of(column), [*named, *given])
            given[name] = aligned(column, rows, repr(name_of(column)))
            if isinstance(dtype := getattr(column, "dtype", None), pd.CategoricalDtype):
                given[name] = pd.Categorical(given[name], dtype=dtype)
        names.append(name)
    if given:
        ends = [0, *accumulate(rows.lengths or blocks.map("count-rows", len).compute())]
        for name, values in given.items():
            if len(values) != ends[-1]:
                raise InvalidValue(
                    f"{name!r} has {len(values):,} values; give one value per row ({ends[-1]:,})"
                )
        table = pd.DataFrame(given)
        parts = [table.iloc[a:b].reset_index(drop=True) for a, b in pairwise(ends)]
        blocks = blocks.map("attach", _attach, parts)
    return Carrying(rows, blocks, names)


def name_of(column: Any) -> str:
    name = column if isinstance(column, str) else getattr(column, "name", None)
    return "value" if name is None else str(name)


def groupings(map: Map, X: Any, by: Any) -> list[Any]:
    """`by` as a list of columns. A list may be that already, or one label for each row."""
    if not isinstance(by, list | tuple):
        return [] if by is None else [by]
    if len(by) > _MOST_NAMES:
        return [by]
    if any(np.ndim(each) for each in by):
        return list(by)
    if not all(isinstance(each, str) for each in by) or len(set(by)) < len(by):
        return [by]
    rows = open_rows(X, layout=map.layout)
    known = own_names(rows) | {"file"}
    are_names = all({name, name.partition(".")[0]} & known for name in by)
    return list(by) if are_names or rows.n_rows != len(by) else [by]


def own_names(rows: Rows) -> set[Any]:
    """The columns and the samples' coordinates that an input has."""
    coords = rows.samples.coords if rows.samples else ()
    return {*rows.left_out, *(rows.layout.labels or ()), *coords}


def file_groups(rows: Rows) -> list[str]:
    """What "file" may be, even for a file that has no rows.

    A field's files may lie side by side, each with a variable, so only its rows can tell.
    """
    if rows.samples or "file" in own_names(rows):
        return []
    names = [without_credentials(path) for path in rows.paths]
    folders = {name[:i] for name in names for i, char in enumerate(name) if char in "/\\"}
    return [name for name in names if name.rstrip("/") not in folders and not glob.has_magic(name)]


def _attach(block: Block, columns: pd.DataFrame) -> Block:
    return replace(block, extras=columns if block.extras is None else block.extras.join(columns))
