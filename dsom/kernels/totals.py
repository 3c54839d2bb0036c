"""Sums over the rows that each unit wins. Every dense search adds them up in the same way."""

from typing import Any, NamedTuple

import numpy as np

from dsom.kernels.compiler import inlined, kernel
from dsom.kernels.simd import (
    DOUBLES,
    Lanes,
    doubles,
    fma,
    load,
    store,
    where,
    widen,
)
from dsom.kernels.threads import VALUE_COST, portions, share
from dsom.kernels.tiles import padded, zeros
from dsom.kernels.values import read_only


class WinnerSums(NamedTuple):
    """Sums, with sample weights, over the rows that each unit wins. They add across chunks."""

    hits: np.ndarray  # (M,) float64, exact for counts below 2^53
    distances: np.ndarray  # (M,)
    squares: np.ndarray  # (M,): of distances
    values: Any  # (M, features), sparse if the rows are; or (M, 0) when not asked for
    counts: np.ndarray  # (M, features): the hits that have each feature; (M, 0) if all do


def no_winners(n_units: int, n_values: int = 0, n_counts: int = 0) -> WinnerSums:
    """Zeros to add to, with `values` and `counts` padded to whole vectors."""
    hits, distances, squares = np.zeros((3, n_units))
    values, counts = (zeros((n_units, padded(n))) for n in (n_values, n_counts))
    return WinnerSums(hits, distances, squares, values, counts)


def unpadded(sums: WinnerSums, n_features: int) -> WinnerSums:
    return sums._replace(values=sums.values[:, :n_features], counts=sums.counts[:, :n_features])


def add_rows(
    rows: np.ndarray,
    sample_weight: np.ndarray,
    gappy: bool,
    winners: np.ndarray,
    squared: np.ndarray,
    sums: WinnerSums,
) -> None:
    """Threads share the units, and each unit gets its rows in order, so the bytes are fixed."""
    given = read_only(rows), read_only(sample_weight), gappy, winners, squared, sums
    # Every thread looks through all the winners, which only wide rows repay.
    cost = len(rows) * max(sums.values.shape[1] - 16, 0) * VALUE_COST / len(sums.hits)
    share(lambda units: _add_rows(*given, units.start, units.stop), portions(len(sums.hits), cost))


@kernel
def _add_rows(
    rows: np.ndarray,
    sample_weight: np.ndarray,
    gappy: bool,
    winners: np.ndarray,
    squared: np.ndarray,
    sums: WinnerSums,
    first_unit: int,
    past_unit: int,
) -> None:
    for row in range(len(winners)):
        if first_unit <= winners[row] < past_unit:
            add_row(rows, sample_weight, gappy, row, np.uint64(winners[row]), squared[row], sums)


@inlined
def add_row(
    rows: np.ndarray,
    sample_weight: np.ndarray,
    gappy: bool,
    row: int,
    unit: int,
    squared: float,
    sums: WinnerSums,
) -> None:
    """Only `gappy` rows add counts."""
    values, counts, n_features = sums.values, sums.counts, rows.shape[1]
    weight, whole = weight_of(sample_weight, row), n_features - n_features % DOUBLES
    sums.hits[unit] += weight
    sums.distances[unit] += weight * np.sqrt(squared)
    sums.squares[unit] += weight * squared
    if gappy and counts.shape[1]:
        for k in range(0, n_features, DOUBLES):
            x = widen(rows, (row, k), n_features - k)
            _add(values, unit, k, where(x == x, x, 0), weight)
            _add(counts, unit, k, where(x == x, doubles(1), 0), weight)
    elif values.shape[1]:
        for k in range(0, whole, DOUBLES):
            _add(values, unit, k, widen(rows, (row, k), DOUBLES), weight)
        if whole < n_features:
            _add(values, unit, whole, widen(rows, (row, whole), n_features - whole), weight)


@inlined
def _add(sums: np.ndarray, unit: int, k: int, x: Lanes, weight: float) -> None:
    store(sums, (unit, k), fma(x, weight, load(sums, (unit, k))))


@inlined
def weight_of(sample_weight: np.ndarray, row: int) -> float:
    return sample_weight[np.uint64(row)] if len(sample_weight) else 1.0
