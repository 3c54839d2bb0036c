"""A given number of clusters of units, by average linkage or by Ward's."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dsom.analysis.bands import to_all_units
from dsom.analysis.graph import graph_of
from dsom.analysis.units import Units
from dsom.kernels.blas import on_one_thread

_ENOUGH = 100  # rows, from which a cluster that stands apart counts in full
_NEIGHBOURS = 8  # units that a unit's place is averaged with

# From one cluster's distances to all, its size and all sizes, to the cost of each merge.
_Cost = Callable[[np.ndarray, float, np.ndarray], np.ndarray]


def average(units: Units, count: int) -> np.ndarray:
    """(linked,): labels by the mean distance between two clusters, less if one has few rows.

    Plain average linkage spends its clusters on stray units, and in many dimensions on any unit
    whose mean is noisy. So the distance shrinks by the root of the share that the smaller cluster
    has of the rows that it needs: `_ENOUGH`, or more where the two overlap. From there on size has
    no say, so a rare population is not traded for half of a common one, as it is by Ward.
    """
    squared = _squared_distances(_steadied(units))
    table = np.sqrt(squared, out=squared)
    if units.rows is None:
        return _cut(table, np.ones(len(table)), count, lambda apart, *_: apart)
    total = units.rows.sum()

    def cost(apart: np.ndarray, size: float, sizes: np.ndarray) -> np.ndarray:
        # Up to twice `_ENOUGH` within reach of stray rows, and up to all rows where they mingle.
        near, overlap = (_overlap(apart**2, units.scatter * wider) for wider in (12, 1))
        needed = np.maximum(_ENOUGH * (1 + near), total * overlap)
        return apart * np.sqrt(np.minimum(np.minimum(size, sizes) / needed, 1))

    return _cut(table, units.rows, count, cost)


def ward(units: Units, count: int) -> np.ndarray:
    """(linked,): labels by the least rise in the rows' squares about their cluster's mean."""

    def cost(squared: np.ndarray, size: float, sizes: np.ndarray) -> np.ndarray:
        return squared * (size * sizes / (size + sizes))

    sizes = np.ones(len(units.means)) if units.rows is None else units.rows
    return _cut(_squared_distances(units.means), sizes, count, cost, centroids=True)


def _overlap(squared: np.ndarray, scatter: float) -> np.ndarray:
    """1 for two places that coincide, and 0.05 once they are as far apart as a row and its unit."""
    return np.exp(-np.minimum(3 * squared / scatter, 50)) if scatter else np.zeros_like(squared)


def _steadied(units: Units) -> np.ndarray:
    """Each mean, averaged with the nearest ones as far as their rows overlap.

    In few dimensions they hardly do. In many, this takes out the noise that is a unit's own.
    """
    means, near = units.means, min(_NEIGHBOURS + 1, len(units.means))
    if not units.scatter:
        return means

    def nearest(_: slice, squared: np.ndarray) -> np.ndarray:
        found = np.argpartition(squared, near - 1)[:, :near]
        return np.stack([found, np.take_along_axis(squared, found, 1)], axis=1)

    found, squared = to_all_units(nearest, means, means).swapaxes(0, 1)
    shares = _overlap(squared, units.scatter)
    shares /= shares.sum(axis=1, keepdims=True)
    parts = shares.ravel(), found.astype(int).ravel(), near * np.arange(len(means) + 1)
    return sparse.csr_array(parts, shape=(len(means), len(means))) @ means


def _squared_distances(points: np.ndarray) -> np.ndarray:
    """Symmetric to the last bit, or a chain of nearest neighbours could run in a circle."""
    table = on_one_thread(partial(np.matmul, points), points.T)
    norms = table.diagonal().copy()
    for i, row in enumerate(table):
        row[i:] = np.maximum(norms[i] + norms[i:] - 2 * row[i:], 0)
        row[:i] = table[:i, i]
    return table


def _cut(
    table: np.ndarray, sizes: np.ndarray, count: int, cost: _Cost, centroids: bool = False
) -> np.ndarray:
    """Labels from 0, after the cheapest merges. `table` is used up.

    It holds mean distances, or with `centroids` the squared distances between means. No merge makes
    another cheaper, so any two clusters that are each other's nearest may merge at once, and a
    chain of nearest neighbours finds them all in quadratic time.
    """
    n, sizes = len(table), sizes.astype(float)
    np.fill_diagonal(table, np.inf)
    merges: list[tuple[float, int, int]] = []
    chain = [0]
    while len(merges) < n - 1:
        b = chain[-1]
        costs = cost(table[b], sizes[b], sizes)
        if len(chain) == 1 or costs.min() < costs[chain[-2]]:
            chain.append(int(costs.argmin()))
            continue
        a = chain[-2]
        chain = chain[:-2] or [a]
        merges.append((costs[a], a, b))
        share = sizes[b] / (sizes[a] + sizes[b])
        merged = sizes[a] / (sizes[a] + sizes[b]) * table[a] + share * table[b]
        if centroids:
            merged -= share * (1 - share) * table[a, b]
        table[a] = table[:, a] = merged
        table[:, b] = np.inf
        sizes[a] += sizes[b]
    cheapest = sorted(merges, key=lambda merge: merge[0])[: n - count]
    ends = np.array([merge[1:] for merge in cheapest], int).reshape(-1, 2).T
    return connected_components(graph_of(n, ends[0], ends[1], np.ones(n - count)))[1]
