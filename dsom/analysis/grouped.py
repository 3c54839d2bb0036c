"""Counts, moments and medians by group and bin: one pass, whose results merge across blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np
import pandas as pd

from dsom.analysis.bins import Bins
from dsom.analysis.medians import Sketch, quantiles_to_keep
from dsom.analysis.moments import UnitMoments
from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.io.rows import Block
from dsom.parallel.partitions import FAN_IN, Partitions

MOST_COUNTS = 10**8  # groups times bins times columns


@dataclass(frozen=True, eq=False)
class Summary:
    """Of consecutive blocks. It has an entry for each combination that occurs in them."""

    keys: pd.DataFrame  # each entry's value of every grouping, and last its bin; numbered columns
    counts: np.ndarray
    moments: UnitMoments
    sketch: Sketch
    files: list[str]  # the first and the last, which other blocks may continue


@dataclass(frozen=True, eq=False)
class Grouping:
    bins: Bins
    by: Sequence[str]  # columns of each block's extras
    values: Callable[[Block], np.ndarray] | None = None  # (rows, n_columns)
    n_columns: int = 0
    by_file: bool = False  # whether "file" is in `by`, and each file's rows are consecutive
    medians: bool = True  # A sketch holds its values' zeros, so sparse ones have none.

    def summarise(self, blocks: Partitions) -> Summary:
        return blocks.map("summarise", self._of_block).reduce(self._join, FAN_IN)

    def columns(self, block: Block) -> list[pd.Series]:
        """Each row's value of every grouping, and last its bin."""
        columns = [] if block.extras is None else [block.extras[name] for name in self.by]
        return [*columns, pd.Series(self.bins.of_block(block))]

    def places(
        self, keys: pd.DataFrame, files: Sequence[str]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each grouping's values in order, and each entry's place in a flat result, or -1.

        A category or a file that has no rows keeps its place, so that no other's shifts.
        """
        *groupings, bins = (keys[column] for column in keys)
        factors = [
            _factorize(column, files if name == "file" else ())
            for name, column in zip(self.by, groupings, strict=True)
        ]
        place = np.zeros(len(keys), int)
        for codes, groups in factors:
            place = place * len(groups) + codes
        flat = np.where(bins < 0, -1, place * self.bins.size + bins)
        return [np.asarray(groups) for _, groups in factors], flat

    def check_size(self, keys: pd.DataFrame) -> None:
        groups = math.prod(_count_groups(keys[i]) for i in range(len(self.by)))
        if self.by and groups * self.bins.size * max(self.n_columns, 1) > MOST_COUNTS:
            raise InvalidValue(
                f"grouping by {listing(self.by)} gives {groups:,} or more groups, too many for "
                f"{self.bins.size:,} {self.bins.noun}s; use coarser groups, or give numbers to "
                "unit_statistics as values"
            )

    def _of_block(self, block: Block) -> Summary:
        keys, entries = distinct(self.columns(block))
        self.check_size(keys)
        values = self.values(block) if self.values else np.empty((len(block), 0))
        weights, counted = block.sample_weight, entries >= 0
        if weights is not None:
            counted &= weights > 0
        if not counted.all():
            entries, values = entries[counted], values[counted]
            weights = None if weights is None else weights[counted]
        sketch = _NO_SKETCH
        if self.values and self.medians:
            values = np.ascontiguousarray(values)
            spread = None if weights is None else np.broadcast_to(weights[:, None], values.shape)
            sketch = Sketch(entries, values, spread)
        files = []
        if self.by_file and block.extras is not None and len(block):
            files = list(block.extras["file"].iloc[[0, -1]])
        counts = np.bincount(entries, weights, len(keys))
        moments = UnitMoments.of(values, entries, weights, len(keys))
        return self._thinned(Summary(keys, counts, moments, sketch, files))

    def _join(self, *parts: Summary) -> Summary:
        parts = tuple(part for part in parts if len(part.keys) or part.files) or parts[:1]
        every = stacked([p.keys for p in parts if len(p.keys)] or [parts[0].keys])
        keys, entries = distinct([every[column] for column in every])
        self.check_size(keys)
        places = np.split(entries, list(accumulate(len(part.keys) for part in parts))[:-1])
        counts = np.zeros(len(keys), parts[0].counts.dtype)
        sketches = []
        for part, at in zip(parts, places, strict=True):
            counts[at] += part.counts
            sketches.append(replace(part.sketch, groups=at[part.sketch.groups]))
        moments = UnitMoments.join([part.moments for part in parts], places, len(keys))
        files = [file for part in parts for file in part.files]
        joined = Summary(keys, counts, moments, Sketch.join(sketches), files[:1] + files[-1:])
        return self._thinned(joined)

    def _thinned(self, summary: Summary) -> Summary:
        """A file that has been read to its end keeps only its medians, so many cost little."""
        if not (self.values and self.medians):
            return summary
        finished = np.zeros(len(summary.keys), bool)
        if self.by_file:
            finished = ~summary.keys[self.by.index("file")].isin(summary.files).to_numpy()
        keep = quantiles_to_keep(self.bins.size * self.n_columns)
        return replace(summary, sketch=summary.sketch.thinned(keep, finished))


_NO_SKETCH = Sketch(np.empty(0, int), np.empty((0, 0)), None)


def _is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _count_groups(column: pd.Series) -> int:
    return len(column.cat.categories) if _is_categorical(column) else column.nunique()


def _factorize(column: pd.Series, expected: Sequence[str]) -> tuple[np.ndarray, pd.Index]:
    if _is_categorical(column):
        return column.cat.codes.to_numpy(), column.cat.categories
    if not expected:
        return pd.factorize(column, sort=True)
    groups = pd.Index(sorted({*column, *expected}))
    return groups.get_indexer(column), groups


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One below another. Categories that differ between them are united, and then sorted."""
    whole = pd.concat(tables, ignore_index=True)
    for name in whole:
        declared = [each[name].cat.categories for each in tables if _is_categorical(each[name])]
        if declared and not _is_categorical(whole[name]):
            groups = reduce(pd.Index.union, declared, pd.Index(whole[name].dropna().unique()))
            whole[name] = pd.Categorical(whole[name], groups)
    return whole


def distinct(columns: list[pd.Series]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows of some columns, and each row's place among them, or -1 if it has a gap."""
    places, whole = np.zeros(len(columns[0]), int), np.ones(len(columns[0]), bool)
    for column in columns:
        codes, kinds = pd.factorize(column)
        whole &= codes >= 0
        places = pd.factorize(places * (len(kinds) + 1) + codes + 1)[0]
    rows = np.flatnonzero(whole)
    places[rows], kinds = pd.factorize(places[rows])
    places[~whole] = -1
    examples = np.empty(len(kinds), int)
    examples[places[rows]] = rows
    keys = {i: column.iloc[examples].reset_index(drop=True) for i, column in enumerate(columns)}
    return pd.DataFrame(keys), places
