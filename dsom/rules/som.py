"""Kohonen's batch rule. At range 0 it is Lloyd's k-means."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from dsom.kernels.threads import runs, share
from dsom.kernels.values import as_dense, is_sparse
from dsom.lattice import Lattice
from dsom.metrics import METRICS
from dsom.rules.base import Data, Epoch, EpochStats, Rule, State

_VANISHED = 1e-290  # below this, a denominator has lost its digits to underflow
_SLAB = 2**16  # values of the sums that a thread smooths at once, within the cache


class BatchSom(Rule):
    """w_i = sum_j L(i, j) S_j / sum_j L(i, j) n_j, where unit j wins n_j rows that sum to S_j."""

    def start(self, weights: np.ndarray) -> State:
        changed = self.spec.metric != "euclidean"
        return State(self._constrained(weights.copy()) if changed else weights)

    def epoch(self, state: State, data: Data, epoch: Epoch) -> tuple[State, EpochStats]:
        codebook = self.codebook(state)
        sums = data.map_reduce(methodcaller("winner_sums", codebook, gaps=self.context.gaps))
        counts = sums.counts if self.context.gaps else sums.hits[:, None]
        around = self.lattice, epoch.sigma, self.spec.neighborhood
        weights = batch_update(state.weights, sums.values, counts, *around)
        return State(self._constrained(weights)), EpochStats(sums)

    def assess(self, state: State, data: Data) -> tuple[State, EpochStats]:
        # A batch SOM keeps its last sums for `partial_fit`, since its weights are a blur of them.
        keeps = self.spec.has_lattice and self.spec.algorithm == "batch"
        statistic = methodcaller("winner_sums", self.codebook(state), keeps, self.context.gaps)
        return state, EpochStats(data.map_reduce(statistic))

    def _constrained(self, weights: np.ndarray) -> np.ndarray:
        if self.context.reduced:
            weights[:, -1] = 0
        return METRICS[self.spec.metric].constrain(weights, self.context.some_rows[0])


def batch_update(
    weights: np.ndarray,
    sums: Any,
    counts: np.ndarray,
    lattice: Lattice,
    sigma: float,
    neighborhood: str,
) -> np.ndarray:
    """The neighbourhood-weighted means. A unit that no row reaches keeps its weight.

    The sums may be sparse. The result is the only new array of the map's size.
    """
    if is_sparse(sums) and sigma == 0:
        shares = sums.copy()
        shares.data /= counts[:, 0].repeat(np.diff(sums.indptr))
        means = shares.toarray()
        means[counts[:, 0] == 0] = weights[counts[:, 0] == 0]
        return means
    means, sums = np.empty(sums.shape), sums.tocsc() if is_sparse(sums) else sums
    smooth = partial(lattice.smooth, sigma=sigma, neighborhood=neighborhood)
    hits = smooth(counts) if counts.shape[1] == 1 else None

    def update(features: slice) -> None:
        slab = np.s_[:, features]
        below = smooth(counts[slab]) if hits is None else hits
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            np.divide(smooth(as_dense(sums[slab])), below, out=means[slab])
        if below.min() <= _VANISHED:
            np.copyto(means[slab], weights[slab], where=below <= _VANISHED)

    share(update, runs(sums.shape[1], max(_SLAB // lattice.size, 16)))
    return means
