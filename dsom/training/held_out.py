"""Rows that training does not see, and what they say of each epoch's map."""

from typing import Any, NamedTuple

import numpy as np

from dsom.density import Density
from dsom.lattice import Lattice
from dsom.result import Figures
from dsom.rules.base import EpochStats, Rule, State


class HeldOut(NamedTuple):
    chunk: Any  # dense or sparse, as are `rows`
    sample_weight: np.ndarray | None
    length_scale: float
    judges_order: bool  # whether to measure the topographic error, which costs a second winner
    rows: Any  # the same rows in working units, if their likelihood is wanted; else empty
    volume: np.ndarray
    typical_weight: float  # of a training row
    unseen: bool  # If none could be spared, these are training rows, and show only the order.

    def errors(self, rule: Rule, state: State) -> Figures:
        ranks = min(1 + self.judges_order, rule.lattice.size)
        units, distances = self.chunk.nearest(rule.codebook(state), ranks)
        figures = {}
        if self.unseen:
            error = _mean(distances[:, 0], units, self.sample_weight)
            figures["held_out_error"] = error * self.length_scale
        if self.judges_order:
            figures["topographic_error"] = topographic_error(
                rule.lattice, units, self.sample_weight
            )
        return figures

    def likelihood(self, rule: Rule, state: State, stats: EpochStats, sigma: float) -> Figures:
        if not len(self.rows):
            return {}
        around = rule.lattice, sigma, self.typical_weight
        outline = Density.outline(stats.winners, stats.radii, *around)
        density = outline.fitted_to(self.rows[:512], state.weights)
        logs = density.log_density(self.rows, state.weights, self.volume)
        return {"log_likelihood": float(logs.mean())}


def topographic_error(lattice: Lattice, units: np.ndarray, weight: np.ndarray | None) -> float:
    """From each row's nearest two `units`."""
    return _mean(lattice.steps(units[:, 0], units[:, -1]) > 1, units, weight)


def _mean(values: np.ndarray, units: np.ndarray, weight: np.ndarray | None) -> float:
    """Over the rows that have a winner."""
    counted = units[:, 0] >= 0
    weight = counted if weight is None else counted * weight
    return float(values[counted] @ weight[counted].astype(float) / (weight.sum() or 1))
