"""A map as a summary of its rows: where each unit's rows lie, and how many they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dsom.analysis.bands import to_all_units
from dsom.map import Map

MOST_LINKED = 4096  # units: the table of their pairs takes 134 MB


@dataclass(frozen=True, eq=False)
class Units:
    """The units that win rows, in working units."""

    means: np.ndarray  # (linked, features)
    rows: np.ndarray | None  # (linked,): None if the map has no hits
    scatter: float  # the rows' mean squared distance to their winners, or 0 if it is not known
    linked: np.ndarray  # (linked,): their numbers in the map
    nearest: np.ndarray  # (all units,): each one's nearest among them, by its place in `linked`

    @classmethod
    def of(cls, map: Map) -> Units:
        means = _means(map)
        linked = np.arange(len(means)) if map.hits is None else np.flatnonzero(map.hits)
        if len(linked) > MOST_LINKED:
            linked = np.sort(np.random.default_rng(0).choice(linked, MOST_LINKED, replace=False))
        nearest = to_all_units(lambda _, squared: squared.argmin(axis=1), means, means[linked])
        nearest[linked] = np.arange(len(linked))  # even where two are equal
        rows = None if map.hits is None else _as_rows(np.bincount(nearest, map.hits.ravel()))
        scatter = map.figures.get("distortion", 0) / map.scaler.length_scale**2
        return cls(means[linked], rows, scatter, linked, nearest)


def _means(map: Map) -> np.ndarray:
    """The mean of each unit's own rows, if the map has it, and else its weights.

    The neighbourhood draws weights into the gaps between clusters, where they link up wrongly.
    """
    if map.sums is None or map.hits is None:
        return map.points
    counts = map.hits.reshape(-1, 1) if map.counts is None else map.counts
    return np.divide(map.sums, counts, out=map.points.copy(), where=counts > 0)


def _as_rows(hits: np.ndarray) -> np.ndarray:
    """Sample weights that are not copies give no number of rows, so the lightest unit has one."""
    if not (hits % 1).any():
        return hits
    return hits / min(max(hits.min(), np.median(hits) / 100), 1)
