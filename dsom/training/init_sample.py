"""A few rows from all over the data, and what follows from them: the projection and the start."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.rows import Block
from dsom.kernels.projection import Projection, principal_axes, projection_for_training, with_mean
from dsom.kernels.threads import share
from dsom.kernels.values import row_hashes
from dsom.lattice import Lattice
from dsom.preprocessing.reduction import Reduction
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import DataStats
from dsom.rules.base import RuleContext
from dsom.training.spreading import spread

_VALUES = 2**22  # in the rows that a rule carries
_MOST_OF_IT = 0.8  # of the variance: if half of the axes hold this, the others are not needed
_THIN = 1e-4  # Rows lie on a line if their second spread is under this share of their first.
_FEW_CENTRES = 32  # k-means makes too few passes for boxes to repay sorting the rows
_LARGE = 2**18  # values, past which float64 would slow the fit down


class InitSample:
    """All that it gives is in working units."""

    def __init__(self, block: Block, stats: DataStats, scaler: Scaler, n_axes: int) -> None:
        """`n_axes` are wanted for a reduction, or 0."""
        self._block, self._stats, self._scaler, self._n_axes = block, stats, scaler, n_axes
        self._kind = np.float32 if block.values.size > _LARGE else np.float64
        self._rows = self._filled(block.values)
        weights = np.ones(len(block)) if block.sample_weight is None else block.sample_weight
        self._weights = weights / weights.mean()
        if scaler.metric.keeps_origin:
            self._mean = self._mean_of_rows()
        else:
            self._mean = scaler.encode(stats.moments.mean[None])[0][0]

    def context(self, n_units: int, smooth: bool, plain: bool) -> RuleContext:
        stats, scaler = self._stats, self._scaler
        projection, some = self._for_search(n_units, smooth, plain)
        variance = stats.moments.variance[scaler.kept] @ scaler.gain**2
        if scaler.metric.keeps_origin:  # Its rows have length 1.
            variance = 1 - self._mean @ self._mean
        gaps = bool(stats.has_gap[scaler.kept].any())
        return RuleContext(projection, gaps, float(variance), stats.lightest, some)

    def reduced(
        self, context: RuleContext, n_units: int, plain: bool
    ) -> tuple[Reduction, RuleContext]:
        """The reduction to the leading axes, and what a rule may know of the reduced rows."""
        spreads, axes = self._principal
        half = self._n_axes // 2
        suffices = spreads[:half] @ spreads[:half] >= _MOST_OF_IT * context.variance
        reduction = Reduction(with_mean(axes[:, : half if suffices else self._n_axes], self._mean))
        rows, projection = reduction.of_rows(self._rows[:1024]), Projection(plain=True)
        if not plain:
            own_axes, mean = np.eye(reduction.width), rows.mean(axis=0, dtype=float)
            projection = projection_for_training(own_axes, mean, rows, n_units, smooth=True)
            projection = projection if projection.screens else replace(projection, axes=None)
        some = rows[:1].copy()
        return reduction, context._replace(projection=projection, some_rows=some, reduced=True)

    def plane_start(self, lattice: Lattice) -> np.ndarray:
        """The lattice, centred, over one standard deviation each way; its longer side on axis 1."""
        positions = lattice.positions - lattice.positions.mean(axis=0)
        positions /= np.maximum(np.abs(positions).max(axis=0), 1e-9)
        if lattice.rows > lattice.cols:
            positions = positions[:, ::-1]
        spreads, axes = self._principal
        k = min(2, axes.shape[1])
        if (k == 1 or spreads[1] < _THIN * spreads[0]) and min(lattice.shape) > 1:
            # Units that start equal stay equal, so on a line they take turns along it.
            positions[:, 0] += positions[:, 1] / (2 * max(lattice.shape))
        start = positions[:, :k] * spreads[:k] @ axes[:, :k].T
        start += self._mean
        return start

    def sampled_start(self, values: Any) -> np.ndarray:
        rows = np.concatenate([self._filled(values), self._rows])
        return rows[_without_repeats(row_hashes(rows), len(values))].astype(float)

    def spread_starts(self, block: Block, n_units: int, seeds: list[list[int]]) -> list[np.ndarray]:
        """Greedy k-means++ among the rows of `block`, once for each seed."""
        rows = self._filled(block.values)
        places = share(partial(spread, rows, block.sample_weight, n_units), seeds)
        return [rows[chosen].astype(float) for chosen in places]

    def given_start(self, start: np.ndarray) -> np.ndarray:
        weights, finite = self._scaler.encode(start.reshape(-1, start.shape[2]))
        if not finite or max(-weights.min(), weights.max()) > 1e30:
            raise InvalidValue("init must be finite, in the data's units, and for cosine not zero")
        return weights

    @cached_property
    def _principal(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' spreads along their principal axes, and those axes."""
        offsets = self._rows - self._mean.astype(self._kind)
        if self._block.sample_weight is not None:  # Their covariance is then the weighted one.
            offsets *= np.sqrt(self._weights)[:, None]
        return principal_axes(offsets, max(self._n_axes, 3))

    def _mean_of_rows(self) -> np.ndarray:
        return np.average(self._rows, axis=0, weights=self._block.sample_weight)

    def _for_search(self, n_units: int, smooth: bool, plain: bool) -> tuple[Projection, np.ndarray]:
        """The projection, and some rows: only a few, since a rule travels with every task."""
        some = self._rows[: min(256, _VALUES // self._rows.shape[1] + 1)].copy()
        if plain:
            return Projection(plain=True), some
        if n_units <= _FEW_CENTRES and not smooth:
            return Projection(boxless=True), some
        sample, axes = self._rows[:2048].astype(np.float32, copy=False), self._principal[1]
        return projection_for_training(axes, self._mean, sample, n_units, smooth), some

    def _filled(self, values: Any) -> Any:
        """With the mean for what is missing."""
        if len(self._stats.gaps):
            values = np.where(np.isnan(values), self._stats.moments.mean, values)
        rows, complete = self._scaler.encode(values, self._kind)
        return rows if complete else np.nan_to_num(rows)


class SparseInitSample(InitSample):
    """Only rows that become units are made dense."""

    def sampled_start(self, values: Any) -> np.ndarray:
        rows = self._filled(Block(values).concatenate(Block(self._block.values)).values)
        return rows[_without_repeats(row_hashes(rows.stored), values.shape[0])].to_dense()

    def spread_starts(self, block: Block, n_units: int, seeds: list[list[int]]) -> list[np.ndarray]:
        rows = self._filled(block.values)  # An offset that they share moves no row from another.
        places = share(partial(spread, rows.stored, block.sample_weight, n_units), seeds)
        return [rows[chosen].to_dense() for chosen in places]

    @cached_property
    def _principal(self) -> tuple[np.ndarray, np.ndarray]:
        return principal_axes(
            self._rows.about(self._mean, np.sqrt(self._weights)), max(self._n_axes, 3)
        )

    def _mean_of_rows(self) -> np.ndarray:
        return self._rows.mean(self._weights)

    def _for_search(self, n_units: int, smooth: bool, plain: bool) -> tuple[Projection, np.ndarray]:
        return Projection(sparse=True), self._rows[:1].to_dense()


def _without_repeats(keys: np.ndarray, n_units: int) -> np.ndarray:
    """The first `n_units` rows. Of equal units only one can win, so later rows replace repeats."""
    chosen, firsts = np.arange(n_units), np.sort(np.unique(keys, return_index=True)[1])
    repeats, unused = np.setdiff1d(chosen, firsts), firsts[firsts >= n_units]
    chosen[repeats[: len(unused)]] = unused[: len(repeats)]
    return chosen
