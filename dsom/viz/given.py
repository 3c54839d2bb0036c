"""The data that a report is given, as layers: its hits, and its commonest or mean labels."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dsom.analysis.carrying import carrying
from dsom.analysis.measures import dataloads
from dsom.analysis.per_unit import commonest, unit_counts, unit_statistics
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.io.source import as_source
from dsom.map import Map
from dsom.viz import layers
from dsom.viz.features import evenly, transformed

_HITS = "Hits of the data given"
_MOST_KINDS = 24  # of a label with fractions, such as a dose; with more it is a quantity
_MOST_ROWS, _MOST_VALUES = 50_000, 2**24  # in the sample


class Given:
    """The latest map is measured on all rows. Earlier maps share one sample, since a pass for
    each of them would take as long as training did."""

    def __init__(self, latest: Map, data: Any, weight_column: str | None = None) -> None:
        self._latest, self._data, self._weight = latest, data, weight_column
        self._options = latest.layout.options | as_source(data).options
        label = self._options.get("label")
        self._hits = dataloads(latest, data, weight_column)
        self._label = label if label in open_rows(data, layout=latest.layout).passthrough else None
        self._counts, self._means = None, None
        if self._label is None:
            return
        if _is_continuous(self._sample_labels):
            found = unit_statistics(latest, data, self._label, weight_column)
            self._means = found["mean"].values.ravel()
        elif (counts := unit_counts(latest, data, self._label, weight_column)).any():
            self._counts = counts

    def views(self, map: Map) -> dict[str, layers.Layer]:
        hits, counts, note = self._hits, self._counts, ""
        means = self._means
        if map is not self._latest:
            sample = self._sample
            winners = map.winners(sample)
            won = winners >= 0
            weights = np.ones(len(sample)) if self._weight is None else sample.sample_weight
            assert weights is not None
            hits = np.bincount(winners[won], weights[won], map.lattice.size)
            if won.sum() < self._n_rows:
                note = f"Of a sample of {won.sum():,} of the rows given."
            if means is not None:
                values = self._sample_labels.to_numpy(float, na_value=np.nan)
                known = won & np.isfinite(values)
                total, mass = (
                    np.bincount(winners[known], each[known], map.lattice.size)
                    for each in (weights * values, weights)
                )
                means = total / np.where(mass > 0, mass, np.nan)
            if counts is not None and sample.extras is not None:
                kinds = counts.indexes[counts.dims[0]].get_indexer(sample.extras[self._label])
                table, known = np.zeros((len(counts), map.lattice.size)), won & (kinds >= 0)
                np.add.at(table, (kinds[known], winners[known]), weights[known])
                counts = counts.copy(data=table.reshape(counts.shape))
        if self._weight is not None:
            note = f"{note} Weighted by {self._weight!r}.".strip()
        views = {_HITS: layers.counts(hits, note)}
        if counts is not None and self._counts is not None:
            labels = commonest(counts) if counts.any() else np.full(map.shape, None)
            # The latest map's labels come first, so that they keep their colours on the slider.
            names = dict.fromkeys([*_distinct(commonest(self._counts)), *_distinct(labels)])
            views[f"Commonest {self._label}"] = layers.categories(labels, [*names], note)
        if means is not None:
            named = self._options.get("transform")  # A label is transformed only by its name.
            how = named.get(self._label, "none") if isinstance(named, dict) else "none"
            views[f"Mean {transformed(str(self._label), how)}"] = layers.numbers(means) | {
                "note": note
            }
        return views

    @cached_property
    def _n_rows(self) -> int:
        """Those that have a winner. A sum of weights does not tell."""
        hits = self._hits if self._weight is None else dataloads(self._latest, self._data)
        return int(hits.sum())

    @cached_property
    def _sample(self) -> Block:
        columns = [self._label] if self._label else []
        blocks = carrying(self._latest, self._data, columns, self._weight).blocks
        wanted = min(_MOST_ROWS, _MOST_VALUES // self._latest.layout.n_features)
        some = partial(_some_rows, wanted / max(self._n_rows, 1))
        return Block.concatenate(*blocks.map("some-rows", some).compute())

    @property
    def _sample_labels(self) -> pd.Series:
        assert self._sample.extras is not None
        labels = self._sample.extras[self._label].infer_objects()
        if not pd.api.types.is_float_dtype(labels):
            return labels
        declared = np.array(self._options.get("missing", ()), float)
        return labels.mask(labels.isin([*declared, *declared.astype(np.float32)]))


def _is_continuous(labels: pd.Series) -> bool:
    """Whole numbers are codes, even where a gap has made them floats."""
    if not pd.api.types.is_float_dtype(labels):
        return False
    values = labels.dropna().to_numpy(float)
    if not np.isfinite(values).all() or not (values % 1).any():
        return False
    return len(np.unique(values)) > min(_MOST_KINDS, len(values) // 2)


def _some_rows(share: float, block: Block) -> Block:
    rows = evenly(len(block), int(np.ceil(share * len(block))))
    return replace(
        block.take(rows), extras=None if block.extras is None else block.extras.iloc[rows]
    )


def _distinct(labels: np.ndarray) -> list[Any]:
    return list(pd.factorize(labels.ravel(), sort=True)[1])
