"""What a supervised map's units predict.

The targets that a unit trained are no prediction, since in training each row's target helped to
choose its winner. So they are counted again, by winners that the features alone give.
"""

from dataclasses import dataclass, replace

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.rows import Block
from dsom.kernels.values import as_dense, row_hashes
from dsom.lattice import Lattice
from dsom.map import Map
from dsom.preprocessing.search import Searcher
from dsom.rules.base import State
from dsom.training import pooling
from dsom.training.finishing import finish
from dsom.training.model import Model
from dsom.training.pooling import Counts, TargetSums

_CANDIDATES = 64  # of the units nearest to a row, among which it finds a winner once it is left out
_ROWS_AT_ONCE = 4096  # that are held with their candidates
# Rows repeat by chance if more than this share of them have a twin with another target, or if the
# average one occurs so often.
_DISPUTED, _OFTEN = 0.1, 8


def finish_supervised(model: Model, state: State, sigma: float) -> Map:
    """Later rows find their winners by their features alone, so the figures must too."""
    hits = model.rule.assess(state, model.chunks())[1].winners.hits
    fused = Searcher(model.preparation, model.scaler.decode(state.weights))
    centre = model.scaler.centre.copy()
    centre[len(model.map_scaler.centre) :] = np.nan  # which drops those features
    blind = Model(
        replace(model.job, targets=None), model.data, replace(model.scaler, centre=centre)
    )
    _, trained = finish(blind, [State(state.weights[:, : len(blind.scaler.kept)])], sigma)
    targets = _predictions(model, _Winners.of(fused, trained, hits))
    trained = with_targets_apart(model, trained)
    return replace(trained, targets=targets.reshape(*trained.shape, -1))


def with_targets_apart(model: Model, fused: Map) -> Map:
    """The map of the features alone. It names its targets, but predicts none yet."""
    targets = model.job.targets
    assert targets is not None
    titles = tuple(targets.columns or targets.titles)
    return replace(
        fused,
        weights=fused.weights[..., : len(model.map_scaler.centre)].copy(),
        layout=targets.layout,
        scaler=model.map_scaler,
        target_names=targets.names if targets.are_classes else titles or targets.names,
        class_column=(titles or ["class"])[0] if targets.are_classes else None,
    )


@dataclass(frozen=True, eq=False)
class _Winners:
    """The winner that a training row's features would find, had the row not trained.

    A row pulled units of its own target towards itself, and on wide data that alone makes one of
    them its winner. Unit i is a mean in which the row has the share a = w L(i, its winner in
    training) / sum_j L(i, j) n_j. Without the row, the unit would be 1 / (1 - a) times as far away.
    """

    fused: Searcher  # by features and targets, as in training
    blind: Searcher  # by features
    lattice: Lattice
    sigma: float
    neighborhood: str
    pulled_by: np.ndarray  # (units,): sum_j L(i, j) n_j

    @classmethod
    def of(cls, fused: Searcher, trained: Map, hits: np.ndarray) -> "_Winners":
        lattice, around = trained.lattice, (trained.sigma or 0, trained.neighborhood)
        pulled_by = np.maximum(lattice.smooth(hits[:, None], *around)[:, 0], 1e-290)
        return cls(fused, trained.searcher, lattice, *around, pulled_by)

    def __call__(self, block: Block, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those winners, and the map's own. `own` is the weight that leaves with each row."""
        size, trained_in = self.lattice.size, self.fused.nearest(block, 1)[0]
        units, distances = self.blind.nearest(block, min(2, size))
        # Leaving out only adds distance, so a winner stands if the runner-up is still farther.
        farther = self._without(own, trained_in, units[:, :1], distances[:, :1])
        seen, in_doubt = units[:, 0], np.flatnonzero(farther > distances[:, -1:])
        winners = seen.copy()
        for first in range(0, len(in_doubt), _ROWS_AT_ONCE):
            rows = in_doubt[first : first + _ROWS_AT_ONCE]
            units, distances = self.blind.nearest(block.take(rows), min(_CANDIDATES, size))
            farther = self._without(own[rows], trained_in[rows], units, distances)
            winners[rows] = units[np.arange(len(rows)), farther.argmin(axis=1)]
        return winners, seen

    def _without(
        self, own: np.ndarray, trained_in: np.ndarray, units: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """The distances from rows to these `units`. A unit that one row made is gone without it."""
        pull = self.lattice.pull(units, trained_in, self.sigma, self.neighborhood)
        rest = 1 - own[:, None] * pull / self.pulled_by[units]
        return np.where(rest > 1e-3, distances / np.maximum(rest, 1e-3), np.inf)


@dataclass(frozen=True, eq=False)
class _Count:
    """A block's `Counts`."""

    winners: _Winners
    are_classes: bool
    mean: np.ndarray  # (targets,)
    spread: np.ndarray
    row: float  # the mean weight, in units of which sums are kept

    def __call__(self, block: Block) -> Counts:
        from scipy.sparse import csr_array

        weight = np.ones(len(block)) if block.sample_weight is None else block.sample_weight
        targets = as_dense(block.values[:, -len(self.mean) :])
        present = targets > 0 if self.are_classes else ~np.isnan(targets)
        counted, own = present.any(axis=1) & (weight > 0), np.zeros(len(block))
        features = block.values[:, : -len(self.mean)]
        own[counted] = _leaving(
            row_hashes(features)[counted], row_hashes(targets)[counted], weight[counted]
        )
        both = self.winners(block, own)
        rows, shape = (
            np.flatnonzero(counted & (both[0] >= 0)),
            (self.winners.lattice.size, len(block)),
        )
        adders = [csr_array((weight[rows] / self.row, (each[rows], rows)), shape) for each in both]
        values = np.empty((len(block), 0))
        if not self.are_classes:
            values = np.where(present, (targets - self.mean) / self.spread, 0)
        terms = present, present * (own / self.row)[:, None], values, values * values
        return Counts(*(TargetSums(*(adder @ each for each in terms)) for adder in adders))


def _leaving(features: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weight that is left out with each row, from hashes of the rows' two parts.

    Neither a row's own weight nor its copies may vouch for it, so all of that goes. But where
    features take few values, equal rows are separate observations, and whole weights count them.
    """
    alike = np.unique(features, return_inverse=True)[1]
    if alike.max(initial=-1) + 1 == len(alike):
        return weight
    copies = np.unique(features * np.uint64(3) + targets, return_inverse=True)[1]
    of_copies = np.bincount(copies, weight)[copies]
    disputed = np.bincount(alike)[alike] > np.bincount(copies)[copies]
    if weight @ disputed <= _DISPUTED * weight.sum() and len(alike) < _OFTEN * (alike.max() + 1):
        return of_copies
    return weight if (weight % 1).any() else np.ones_like(weight)


def _predictions(model: Model, winners: _Winners) -> np.ndarray:
    """(units, targets): probabilities, or numbers in the targets' own units."""
    assert model.job.targets is not None
    stats, d = model.data.stats, len(model.map_scaler.centre)
    mean, spread = stats.moments.mean[d:], np.sqrt(stats.moments.variance[d:])
    count = _Count(
        winners,
        model.job.targets.are_classes,
        mean,
        np.where(spread > 0, spread, 1),
        model.mean_weight,
    )
    counts = model.data.blocks.map_reduce(count)
    if not counts.seen.mass.any():
        raise InvalidValue("no row has both a target and a feature; check the columns of each")
    if count.are_classes:
        return pooling.predictions(counts, winners.blind, mean / mean.sum())
    return mean + spread * pooling.predictions(counts, winners.blind, None)
