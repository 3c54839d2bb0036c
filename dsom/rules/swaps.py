"""Lloyd's steps, with swaps that take a unit from where it is needed least to where it gains most.

No step of Lloyd's can carry a unit past others, so a small, far population may never get one. A
swap can, as in Fritzke's breathing k-means. All that it needs are sums over chunks.
"""

from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from dsom.kernels.chunk import Codebook
from dsom.kernels.values import as_dense, row_hashes
from dsom.rules.base import Data, Epoch, EpochStats, State
from dsom.rules.som import BatchSom

ROUND = 3  # epochs, of which the first ends with swaps
_SETTLING = 2  # steps that the candidates take while the units stand still
# A candidate starts this far along the way from a unit to one of its rows, by turns. At the row, it
# finds a far population. Near the unit, it halves a wide cell, in which no row is near another.
_REACHES = (1.0, 0.25)
# A lattice's swaps weigh the fourth power of the distance. By its square, a population of one row
# in two thousand is seldom worth a unit, however distinct it is.
_POWERS = {"som": 4, "kmeans": 2}
_FEWEST_ROWS = 4  # that must share a gain on a lattice, so that a lone outlier cannot claim a unit


class Swapping(BatchSom):
    """For epochs at range 0."""

    def epoch(self, state: State, data: Data, epoch: Epoch) -> tuple[State, EpochStats]:
        after, stats = super().epoch(state, data, epoch)
        turn, step = divmod(epoch.number, ROUND)
        if step or self.lattice.size < 2:
            return after, stats
        return State(self._swapped(after.weights, data, turn)), stats

    def _swapped(self, weights: np.ndarray, data: Data, turn: int) -> np.ndarray:
        n_units, seed = len(weights), [self.spec.random_state, turn]
        power, codebook = _POWERS[self.spec.rule], self.codebook(State(weights))
        cells, drawn = data.map_reduce(partial(_Survey.of, codebook, power, seed))
        hosts = np.flatnonzero(drawn.priorities)
        if not len(hosts):  # Every row lies on its unit.
            return weights
        steps = np.nan_to_num(drawn.rows[hosts] - weights[hosts])
        places = self._settled(weights, weights[hosts] + _REACHES[turn % 2] * steps, data)
        joint = data.map_reduce(partial(_Cells.of, self._joint(weights, places), power))

        # A candidate's host would move away from it too, to the mean of the rows that it keeps.
        gains = joint.losses[n_units:] / (
            1 - np.minimum(joint.hits[n_units:] / cells.hits[hosts], 0.5)
        )
        if self.spec.has_lattice:
            # Of n equal terms, the sum's square is n times the sum of squares.
            gains *= (joint.losses**2 >= _FEWEST_ROWS * joint.squared_losses)[n_units:]

        # A unit that wins no row needs no heir.
        heirs = np.where(cells.hits > 0, cells.heirs.argmax(axis=1), np.arange(n_units))
        weights, order = weights.copy(), np.arange(n_units)
        for unit, place in _pairs(cells.net_losses(), heirs, gains, hosts):
            weights[unit] = places[place]
            if self.spec.has_lattice:
                _slide(order, self.lattice.cols, unit, hosts[place])
        return weights[order]

    def _settled(self, weights: np.ndarray, places: np.ndarray, data: Data) -> np.ndarray:
        """Candidates at the means of the rows that they would take from the units."""
        own, gaps = slice(len(weights), None), self.context.gaps
        for _ in range(_SETTLING):
            joint = self._joint(weights, self._constrained(places))
            sums = data.map_reduce(methodcaller("winner_sums", joint, gaps=gaps))
            counts = sums.counts[own] if gaps else sums.hits[own, None]
            np.divide(as_dense(sums.values[own]), counts, out=places, where=counts > 0)
        return self._constrained(places)

    def _joint(self, weights: np.ndarray, places: np.ndarray) -> Codebook:
        return self.codebook(State(np.vstack([weights, places])))

    def codebook(self, state: State) -> Codebook:
        return Codebook.of(state.weights, self.context.projection, smooth=False)


class _Cells(NamedTuple):
    """For each unit, sums over the rows that it wins."""

    hits: np.ndarray
    losses: np.ndarray  # what their distances, to some power, would grow by, without the unit
    squared_losses: np.ndarray
    heirs: Any  # (units, units), sparse: their weight, by second winner

    @classmethod
    def of(cls, codebook: Codebook, power: int, chunk: Any) -> "_Cells":
        units, distances = chunk.nearest(codebook, 2)
        return cls.of_nearest(len(codebook.weights), power, units, distances, chunk)

    @classmethod
    def of_nearest(
        cls, n_units: int, power: int, units: np.ndarray, distances: np.ndarray, chunk: Any
    ) -> "_Cells":
        from scipy.sparse import csr_array

        counted = units[:, 0] >= 0
        (first, second), (near, far) = units[counted].T, distances[counted].T
        weights = (
            np.ones(len(first)) if chunk.sample_weight is None else chunk.sample_weight[counted]
        )
        losses = weights * (far**power - near**power)
        terms = weights, losses, losses**2
        heirs = csr_array((weights, (first, second)), (n_units, n_units))
        return cls(*(np.bincount(first, each, n_units) for each in terms), heirs)  # type: ignore[call-arg]

    def net_losses(self) -> np.ndarray:
        """An heir of n rows moves towards the p that it gets, leaving n / (n + p) of a loss."""
        left = self.heirs.copy()
        left.data *= self.hits[left.indices] / (self.hits[left.indices] + left.data)
        return self.losses * left.sum(axis=1) / np.maximum(self.hits, 1e-300)


@dataclass(frozen=True)
class _Drawn:
    """One of each unit's rows. Adding keeps the higher priority, so it is drawn from all chunks."""

    rows: np.ndarray  # (units, features)
    priorities: np.ndarray  # (units,), and 0 where there is no row

    def __add__(self, other: "_Drawn") -> "_Drawn":
        ours = self.priorities >= other.priorities
        rows = np.where(ours[:, None], self.rows, other.rows)
        return _Drawn(rows, np.maximum(self.priorities, other.priorities))


class _Survey(NamedTuple):
    cells: _Cells
    drawn: _Drawn

    @classmethod
    def of(cls, codebook: Codebook, power: int, seed: list[int], chunk: Any) -> "_Survey":
        """A row's chance goes as the fourth power of its distance."""
        units, distances = chunk.nearest(codebook, 2)
        # A row's luck is a hash of its distance, so that it is the same in any chunk.
        winners, keys = units[:, 0], np.empty((len(units), 1 + len(seed)))
        keys[:, 0], keys[:, 1:] = _roughly(np.nan_to_num(distances[:, 0])), seed
        luck = -np.log(((row_hashes(keys) >> np.uint64(12)) + 0.5) / 2**52)
        priorities = keys[:, 0] ** 4 / luck
        highest, rows = np.zeros(len(codebook.weights)), np.zeros_like(codebook.weights)
        np.maximum.at(highest, winners, priorities)
        if len(chosen := np.flatnonzero((priorities == highest[winners]) & (priorities > 0))):
            rows[winners[chosen]] = chunk.rows_at(chosen)
        return cls(
            _Cells.of_nearest(len(rows), power, units, distances, chunk), _Drawn(rows, highest)
        )


def _roughly(values: np.ndarray) -> np.ndarray:
    """To three digits, so that rounding breaks no tie, as between the two rows of one unit."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2**11), exponents - 11)


def _pairs(
    losses: np.ndarray, heirs: np.ndarray, gains: np.ndarray, hosts: np.ndarray
) -> list[tuple[int, int]]:
    """The units that are cheapest to lose, each with the best candidate left, while that pays.

    A loss holds only while the unit's heir stays and inherits from no other, and a gain only while
    the candidate's host stays.
    """
    losses, gains = _roughly(losses), _roughly(gains)
    needed, gone, busy = np.zeros((3, len(losses)), bool)
    pairs, units = [], iter(np.argsort(losses, kind="stable").tolist())
    for place in np.argsort(-gains, kind="stable").tolist():
        if gone[hosts[place]]:
            continue
        needed[hosts[place]] = True
        unit = next((u for u in units if not (needed[u] or busy[heirs[u]])), None)
        if unit is None or losses[unit] >= gains[place]:
            break
        gone[unit] = busy[unit] = needed[heirs[unit]] = busy[heirs[unit]] = True
        pairs.append((unit, place))
    return pairs


def _slide(order: np.ndarray, cols: int, unit: int, host: int) -> None:
    """Move a unit next to its host on the lattice. Those on the way each step towards the hole."""
    start, end = (np.array(divmod(int((order == each).argmax()), cols)) for each in (unit, host))
    path = np.linspace(start, end, np.abs(end - start).max(), endpoint=False)
    places = np.rint(path).astype(int) @ [cols, 1]
    order[places] = np.roll(order[places], -1)
