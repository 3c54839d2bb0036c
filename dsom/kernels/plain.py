"""The plain search: a matrix product scores every unit, and the best are measured in float64.

It finds the tuned search's winners with next to nothing to compile or arrange. So it serves small
jobs, and the questions that the tuned one cannot answer: more than two units, or all of them.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dsom.kernels.codebook import Codebook
from dsom.kernels.compiler import inlined, kernel
from dsom.kernels.search import first_bits
from dsom.kernels.simd import (
    LANES,
    Lanes,
    bits,
    floats,
    fma,
    load,
    lowest_bit,
    minimum,
    smallest,
    store,
    where,
)
from dsom.kernels.threads import portions, runs, share
from dsom.kernels.tiles import aligned, padded
from dsom.kernels.totals import WinnerSums, add_rows, no_winners, unpadded
from dsom.kernels.values import least, read_only

_SMALL, _SCORE_COST = 4e8, 128  # multiply-adds in a pass; what a score costs beside its product
_PAIRS = 2**17  # of a row and a unit, held at once, so that they stay in the cache
_HANDS = 64  # that the units are dealt into, to bound a row's k-th score without sorting them all


def is_small(n_rows: int, n_features: int, n_units: int) -> bool:
    """Whether a plain pass takes so few milliseconds that the tuned search is not worth a wait."""
    return n_rows * n_units * (n_features + _SCORE_COST) <= _SMALL


@dataclass(frozen=True)
class PlainChunk:
    """Rows in working units, as they came. It answers what a `Chunk` does, but for kMER's sums."""

    rows: np.ndarray  # (n, features): float32 for the tuned search's winners, or float64
    sample_weight: np.ndarray | None
    complete: bool  # the rows are known to hold no NaN
    precision: np.ndarray | None = None  # as for `Chunk.prepare`

    def __sizeof__(self) -> int:
        return self.rows.nbytes * (1 if self.precision is None else 2)

    def nearest(self, codebook: Codebook, rank: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """As `Chunk.nearest`, for any `rank`."""
        winners, squared = self._nearest(codebook, rank)
        return winners, np.sqrt(squared, out=squared)

    def winner_sums(
        self, codebook: Codebook, values: bool = True, gaps: bool = False
    ) -> WinnerSums:
        """As `Chunk.winner_sums`."""
        n_units, n_features = codebook.weights.shape
        sums = no_winners(n_units, n_features * values, n_features * (values and gaps))
        winners, squared = self._nearest(codebook, 1)
        weights = np.empty(0) if self.sample_weight is None else np.array(self.sample_weight)
        add_rows(self.rows, weights, gaps, winners[:, 0], squared[:, 0], sums)
        return unpadded(sums, n_features)

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places]

    def overlap(self, codebook: Codebook, radii: np.ndarray) -> np.ndarray:
        """As `Chunk.overlap`."""
        active = (self.squared_distances(codebook.weights) < radii**2).sum(axis=1)
        weighted = active if self.sample_weight is None else active * self.sample_weight
        return np.array([weighted.sum(), weighted @ active], float)

    def squared_distances(self, weights: np.ndarray) -> np.ndarray:
        """(rows, units) in float64, with NaN for a row that has no value."""
        table = np.empty((len(self.rows), len(weights)))

        def fill(run: slice) -> None:
            table[run] = self._to_all(weights, run)

        share(fill, runs(len(table), self._step(weights)))
        return table

    @property
    def is_unweighted(self) -> bool:
        return self.complete and self.precision is None

    def terms(self, run: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of some rows, whose squared distances are ``stretch * sum(emphasis * (row - unit)^2)``.

        The rows have 0 for what is missing. No emphasis is above 1, and it is empty for all ones.
        """
        rows = np.ascontiguousarray(self.rows[run])
        if self.is_unweighted:
            return rows, np.empty((0, 0)), np.ones(len(rows))
        present = rows == rows
        count = np.where(present.any(axis=1), present.sum(axis=1), np.nan)
        rows = np.where(present, rows, 0)
        if self.precision is None:
            return rows, present.astype(float), rows.shape[1] / count
        precision = np.where(present, self.precision[run], 0).astype(float, order="C")
        largest = np.where(count > 0, precision.max(axis=1), 1)
        return rows, precision / largest[:, None], largest / count

    def _nearest(self, codebook: Codebook, rank: int) -> tuple[np.ndarray, np.ndarray]:
        weights, n_rows = codebook.weights, len(self.rows)
        winners, squared = np.empty((n_rows, rank), int), np.empty((n_rows, rank))
        if rank > _HANDS:
            for run in runs(n_rows, self._step(weights)):
                winners[run], squared[run] = least(self._to_all(weights, run), rank)
        else:
            cost = len(weights) * (weights.shape[1] + _SCORE_COST)
            share(partial(self._search, codebook, winners, squared), portions(n_rows, cost))
        if self.sample_weight is not None:
            squared[self.sample_weight == 0] = np.nan
        winners[np.isnan(squared[:, 0])] = -1
        return winners, squared

    def _to_all(self, weights: np.ndarray, run: slice) -> np.ndarray:
        rows, emphasis, stretch = self.terms(run)
        rows, weights = rows.astype(float, copy=False), weights.astype(float, copy=False)
        weighted = rows * emphasis if len(emphasis) else rows
        theirs = emphasis @ np.square(weights).T if len(emphasis) else np.vecdot(weights, weights)
        sizes = theirs + np.vecdot(weighted, rows)[:, None]
        squared = (-2 * weighted) @ weights.T
        squared += sizes
        # A distance that rounding would swamp is measured again, from differences.
        swamped = squared <= 2.0**-50 * (rows.shape[1] + 4) * sizes
        for unit in np.flatnonzero(swamped.any(axis=0)):
            own = swamped[:, unit]
            steps = np.square(rows[own] - weights[unit])
            squared[own, unit] = (steps * emphasis[own] if len(emphasis) else steps).sum(axis=1)
        squared *= stretch[:, None]
        return squared

    def _search(
        self, codebook: Codebook, winners: np.ndarray, squared: np.ndarray, portion: slice
    ) -> None:
        """A unit's score, in float32, is its squared distance less the row's squared length."""
        weights, (units, right) = read_only(codebook.weights), codebook.shuffled
        step = self._step(weights)
        products = aligned((min(step, len(self.rows)), padded(len(units), _HANDS)))
        constants, hands = np.full(products.shape[1], np.inf, np.float32), aligned((_HANDS,))
        products[:, len(units) :] = 0
        with np.errstate(all="ignore"):  # an overflow leaves a score in doubt, which is safe
            if self.is_unweighted:
                constants[: len(units)] = codebook.squares[units]
            else:
                constants[: len(units)], right = 0, np.hstack([right, -(right**2) / 2])
            table = _Table(units, products, constants, hands, 2.0**-24 * (right.shape[1] + 8))
            for first in range(portion.start, portion.stop, step):
                run = slice(first, min(first + step, portion.stop))
                rows, emphasis, stretch = self.terms(run)
                left = np.hstack([rows * emphasis, emphasis]) if len(emphasis) else rows
                left = left.astype(np.float32, copy=False)
                own = np.vecdot(left[:, : rows.shape[1]], rows).astype(float)
                np.matmul(left, right.T, out=products[: len(rows), : len(units)])
                _settle(read_only(rows), emphasis, own, weights, table, winners[run], squared[run])
                squared[run] *= stretch[:, None]

    def _step(self, weights: np.ndarray) -> int:
        """Rows for one product: enough to repay reading the weights."""
        return max(_PAIRS // max(weights.shape), min(16 * _PAIRS // max(weights.shape), 128), 4)


class _Table(NamedTuple):
    """Some rows against every unit. Its columns are padded with units that score infinity."""

    units: np.ndarray  # (M,): the unit in each column
    products: np.ndarray  # (rows, columns)
    constants: np.ndarray  # (columns,): a score is this less twice the product
    hands: np.ndarray  # (_HANDS,): the least score in each
    rounding: float  # the relative error of a product


@partial(kernel, fastmath={"reassoc"})
def _settle(
    rows: np.ndarray,
    emphasis: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    table: _Table,
    winners: np.ndarray,
    squared: np.ndarray,
) -> None:
    """Measure each unit that its score leaves in the running, and keep each row's nearest."""
    n_units, last = len(table.units), winners.shape[1] - 1
    for row in range(len(rows)):
        limit = _limit(_bound(table, row, last + 1), own[row], table.rounding)
        nearest, lowest = winners[row], squared[row]
        for rank in range(last + 1):
            nearest[rank], lowest[rank] = n_units, np.inf
        for first in range(0, n_units, LANES):
            left = ~bits(limit < _scores(table, row, first))
            left &= first_bits(min(LANES, n_units - first))
            while left:
                unit, rank, found = table.units[first + lowest_bit(left)], last, 0.0
                left &= left - 1
                for k in range(rows.shape[1]):
                    step = np.float64(rows[row, k]) - weights[unit, k]
                    found += step * step * (emphasis[row, k] if len(emphasis) else 1.0)
                if found < lowest[last] or (found == lowest[last] and unit < nearest[last]):
                    while rank and (found, unit) < (lowest[rank - 1], nearest[rank - 1]):
                        nearest[rank], lowest[rank] = nearest[rank - 1], lowest[rank - 1]
                        rank -= 1
                    nearest[rank], lowest[rank] = unit, found


@inlined
def _scores(table: _Table, row: int, first: int) -> Lanes:
    return fma(load(table.products, (row, first)), -2, load(table.constants, first))


@inlined
def _bound(table: _Table, row: int, k: int) -> np.float32:
    """A value that at least `k` of a row's scores are at or below."""
    hands = table.hands
    for lane in range(0, _HANDS, LANES):
        low = floats(np.inf)
        for first in range(lane, len(table.constants), _HANDS):
            low = minimum(_scores(table, row, first), low)
        store(hands, lane, low)
    bound = np.float32(-np.inf)
    for _ in range(k):
        above = floats(np.inf)
        for lane in range(0, _HANDS, LANES):
            above = minimum(where(bound < load(hands, lane), load(hands, lane), np.inf), above)
        bound = smallest(above)
    return bound


@inlined
def _limit(bound: float, own: float, rounding: float) -> np.float32:
    """The most that one of the nearest k units can score.

    A score is wrong by at most rounding (|x|^2 + 2 |w|^2), and at a squared distance D,
    |w|^2 <= 2 |x|^2 + 2 D. That bounds the k-th distance, and from it the score.
    """
    if not (own < 1e30 and rounding < 0.2):
        return np.float32(np.inf)
    slack = 5 * rounding * own + 1e-30
    farthest = (bound + own + slack) / (1 - 4 * rounding)
    return np.float32(farthest * (1 + 4 * rounding) - own + slack)
