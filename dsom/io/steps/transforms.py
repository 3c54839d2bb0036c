"""Transforms of single values, such as cytometry's arcsinh."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dsom.errors import InvalidValue, require
from dsom.io.layout import Layout, listing
from dsom.io.readers.request import Request
from dsom.io.rows import Block, Rows
from dsom.io.steps.carried import carried_numbers
from dsom.kernels.values import row_hashes
from dsom.spec import not_for_sparse

REST = "*"  # in a mapping, every feature that is not named


@dataclass(frozen=True)
class Transform:
    name: str
    function: Callable[[np.ndarray], np.ndarray]
    bound: float | None = None  # it is defined only above this

    def __call__(self, values: np.ndarray, place: Callable[[int, int], str]) -> np.ndarray:
        """A transformed copy of `values`, (n, k). `place` names a row and column for a message."""
        if self.bound is not None and (outside := values <= self.bound).any():
            row, column = np.unravel_index(outside.argmax(), outside.shape)
            where = place(int(row), int(column))
            raise InvalidValue(
                f"{self.name} needs values above {self.bound:g}, but {where} "
                f"is {values[row, column]:g}. Use arcsinh, which takes any value, or declare "
                "that one with --missing (missing= in dsom.Source)"
            )
        return self.function(values)


def parse(text: str) -> Transform | None:
    """The transform that an option names; None for "none"."""
    name, _, parameter = text.partition(":")
    if name == "arcsinh":
        try:
            cofactor = float(parameter)
        except ValueError:
            cofactor = math.nan
        if not 0 < cofactor < math.inf:
            raise InvalidValue(
                f"{text!r} needs a positive cofactor, such as arcsinh:5 for mass cytometry or "
                "arcsinh:150 for flow cytometry"
            )
        return Transform(text, partial(_arcsinh, cofactor))
    if text == "logicle":
        require("flowutils.transforms", "cytometry")
        return Transform(text, _logicle)
    if text in ("log10", "log1p"):
        return Transform(text, getattr(np, text), 0 if text == "log10" else -1)
    if text != "none":
        raise InvalidValue(
            f"there is no transform {text!r}; use arcsinh:COFACTOR, logicle, log10, log1p or none"
        )
    return None


def by_feature(
    layout: Layout, option: str | Mapping[str, str], left_out: Container[str], request: Request
) -> dict[str, np.ndarray]:
    """Each transform in use, with the positions of the features that it applies to."""
    named = {REST: option} if isinstance(option, str) else option
    texts = [text for text in dict.fromkeys(named.values()) if parse(text)]
    codes = {text: code for code, text in enumerate(texts)}
    chosen = np.full(layout.n_features, codes.get(named.get(REST, "none"), -1))
    spans = _spans(layout) if named.keys() - {REST} else {}
    for name, text in named.items():
        if name in spans:
            chosen[spans[name]] = codes.get(text, -1)
        elif name != REST and name not in left_out and "transform" in request.given:
            raise InvalidValue(
                f"transform names {name!r}, but the features are {listing([*spans])}"
            )
    return {text: at for text, code in codes.items() if len(at := np.flatnonzero(chosen == code))}


def apply(
    rows: Rows, chosen: dict[str, np.ndarray], option: str | Mapping[str, str], request: Request
) -> Rows:
    """Transform the features. A carried column follows if it is a feature, or is named."""
    labels = rows.layout.labels or ()
    by_name = {labels[i]: text for text, at in chosen.items() for i in at if labels}
    by_name |= {} if isinstance(option, str) else option
    carried = {name: by_name[name] for name in request.carry if by_name.get(name, "none") != "none"}
    if not (chosen or carried):
        return rows
    for text in (text for text in chosen if rows.sparse and text in ("log10", "logicle")):
        raise not_for_sparse(f"transform={text!r}", ", which unlike log1p and arcsinh changes 0")
    step = partial(_transformed, rows.layout, chosen, carried, request.missing)
    return rows.map_blocks("transform", step)


def _spans(layout: Layout) -> dict[str, int | slice]:
    """The features that each name stands for: a column, a position or a whole variable."""
    on_a_grid = sum(len(each.dims) for each in layout.fields) > 1
    names = layout.labels or (() if on_a_grid else map(str, range(layout.n_features)))
    return {**layout.variables, **{name: i for i, name in enumerate(names)}}


def _transformed(
    layout: Layout,
    chosen: dict[str, np.ndarray],
    carried: dict[str, str],
    missing: tuple[float, ...],
    block: Block,
) -> Block:
    def of(text: str, values: np.ndarray, describe: Callable[[int], str]) -> np.ndarray:
        transform = parse(text)
        assert transform is not None
        return transform(values, lambda row, j: f"{describe(j)} in {block.name_row(row)}")

    values, extras = block.values, block.extras
    for text, at in chosen.items():
        if block.sparse:
            values = _of_stored(text, layout, at, replace(block, values=values))
        elif len(at) == layout.n_features:
            values = of(text, values, layout.describe)
        else:
            values = values.copy(order="K") if values is block.values else values
            values[:, at] = of(text, values[:, at], partial(_describe, layout, at))
    for name, text in carried.items():
        assert extras is not None
        column = carried_numbers(block, name, missing)
        column = of(text, column, partial(_describe_carried, name))
        extras = extras.assign(**{name: column[:, 0]})
    hashes = row_hashes(block.values) if chosen else None
    return replace(block, values=values, extras=extras, hashes=hashes)


def _of_stored(text: str, layout: Layout, features: np.ndarray, block: Block) -> Any:
    """A transform that keeps 0 as it is needs only the values that a sparse block stores."""
    transform, values = parse(text), block.values.copy()
    assert transform is not None
    entries = np.flatnonzero(np.isin(values.indices, features, kind="table"))

    def place(i: int, _: int) -> str:
        row = int(np.searchsorted(values.indptr, entries[i], "right")) - 1
        return f"{layout.describe(int(values.indices[entries[i]]))} in {block.name_row(row)}"

    values.data[entries] = transform(values.data[entries, None], place)[:, 0]
    return values


def _describe(layout: Layout, positions: np.ndarray, j: int) -> str:
    return layout.describe(int(positions[j]))


def _describe_carried(name: str, j: int) -> str:
    return f"column {name!r}"


def _arcsinh(cofactor: float, values: np.ndarray) -> np.ndarray:
    scaled = values / cofactor
    return np.arcsinh(scaled, out=scaled)


def _logicle(values: np.ndarray) -> np.ndarray:
    """With FlowUtils' defaults: T = 262144, M = 4.5, W = 0.5 and A = 0."""
    logicle = require("flowutils.transforms", "cytometry").logicle
    result, finite = values.copy(order="K"), np.isfinite(values)
    if finite.any():
        result[finite] = logicle(values[finite], None)
    return result
