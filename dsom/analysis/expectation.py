"""What a map expects of the values that a row lacks."""

from dataclasses import dataclass

import numpy as np

from dsom.io.rows import Block
from dsom.map import Map

# These three were chosen by trial, on noise and on real data: see benchmarks/imputation.py.
_SOFTENING = 6  # times the density's variance; at 1, chance likenesses in noise pass for signal
_CHANCE = 2  # times that variance: the units spread so far along some axis even in noise
_ROUNDS = 4
_PAIRS = 2**18  # of a row and a unit or a feature, held at once


@dataclass(frozen=True, eq=False)
class Expectation:
    """A blend of the units that fit a row's present values, moved along the map's main axes.

    The winner alone is no estimate. It also stands somewhere in the features that the row lacks,
    and in noise that place is arbitrary, so copying it does worse than the column's mean.
    """

    map: Map
    log_priors: np.ndarray  # (units,)
    variance: float  # of the rows about a typical unit, in one feature and in working units
    axes: np.ndarray  # (k, kept features)
    signal: np.ndarray  # (k,): the share of an offset along each axis that is not noise
    low: np.ndarray  # (kept features,): no estimate lies beyond the units
    high: np.ndarray

    @classmethod
    def of(cls, map: Map) -> "Expectation":
        density = map.require_density()
        priors, variance = density.priors, float(np.median(density.widths)) ** 2
        # The neighbourhood smooths finer axes out of the weights, but not out of the rows' means.
        means = np.array(map.points)
        if map.sums is not None and map.hits is not None:
            counts = map.hits.reshape(-1, 1) if map.counts is None else map.counts
            np.divide(map.sums, counts, out=means, where=counts > 0)
        offsets = (means - priors @ means) * np.sqrt(priors)[:, None]
        _, spreads, axes = np.linalg.svd(offsets, full_matrices=False)
        excess = spreads**2 - _CHANCE * variance
        axes, excess = axes[excess > 0], excess[excess > 0]
        bounds = means.min(axis=0), means.max(axis=0)
        return cls(map, np.log(priors), variance, axes, excess / (excess + variance), *bounds)

    def of_block(self, block: Block) -> np.ndarray:
        """(rows, features), in the data's units."""
        expected = np.empty(block.values.shape)
        step = max(_PAIRS // max(self.map.points.shape), 64)
        for first in range(0, len(block), step):
            expected[first : first + step] = self._of_some(block.part(first, first + step))
        return expected

    def _of_some(self, block: Block) -> np.ndarray:
        points, scaler = self.map.points, self.map.scaler
        rows = self.map.searcher.preparation.rows(block)[0]
        present, rows = ~np.isnan(rows), np.nan_to_num(rows)
        noise, variance = np.zeros(()), np.array(self.variance)
        if block.errors is not None:
            noise = 1 / (scaler.precision(block.errors) * scaler.length_scale**2)
            if self.map.layout.options.get("errors"):
                # Noisy rows set such a map's widths. A precise value lies nearer: by as many of
                # its errors as the map's quantization error says.
                chi = self.map.figures.get("quantization_error") or np.inf
                variance = np.minimum(variance, chi**2 * noise)

        # The term of a squared distance that has only the row in it is the same for every unit.
        precision = present / (_SOFTENING * variance + noise)
        logs = (precision * rows) @ points.T - precision @ (points * points / 2).T + self.log_priors
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        blend = shares @ points / shares.sum(axis=1, keepdims=True)

        # A row that lies off the blend in its present features does so in those that go with them.
        offsets = (rows - blend) * (self.variance / (self.variance + noise))
        shift = np.zeros_like(rows)
        for _ in range(_ROUNDS):
            shift = (np.where(present, offsets, shift) @ self.axes.T * self.signal) @ self.axes
        return scaler.decode(np.clip(blend + shift, self.low, self.high))
