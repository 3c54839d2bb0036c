"""Rows with errors. Each value differs from its unit by its error and by the unit's own spread."""

from typing import NamedTuple

import numpy as np

from dsom.io.rows import Block
from dsom.preprocessing.scaling import Scaler
from dsom.rules.shares import Shares


class Residuals(NamedTuple):
    """Some rows against their winners, in working units. A row with no winner has no value."""

    winners: np.ndarray  # (n,)
    squares: np.ndarray  # (n, features): of the differences, with 0 for what is missing
    noise: np.ndarray  # (n, features): the squared errors, with infinity for what is missing

    @classmethod
    def of(
        cls, block: Block, scaler: Scaler, points: np.ndarray, winners: np.ndarray
    ) -> "Residuals":
        squares = np.square(scaler.encode(block.values)[0] - points[winners])
        return cls(winners, np.where(squares == squares, squares, 0), noise_of(block, scaler))

    def distances(self, variances: np.ndarray) -> np.ndarray:
        """The root of chi-squared for each present value, given each unit's own variance."""
        chi = (self.squares / (self.noise + variances[self.winners, None])).sum(axis=1)
        with np.errstate(invalid="ignore"):
            return np.sqrt(chi / np.isfinite(self.noise).sum(axis=1))

    def own_squares(self, variances: np.ndarray) -> np.ndarray:
        """(n,): the mean square that each row would be expected to show without its errors.

        With g = v / (v + e^2), a true difference has the mean g r and the variance (1 - g) v. A
        unit's mean of these is one step of EM towards its likeliest variance v.
        """
        own = variances[self.winners]
        gain = own[:, None] / (self.noise + own[:, None])
        present = np.maximum(np.isfinite(self.noise).sum(axis=1), 1)
        return own + (gain * (gain * self.squares - own[:, None])).sum(axis=1) / present


def residuals_left_out(
    block: Block,
    scaler: Scaler,
    points: np.ndarray,
    shares: Shares,
    units: np.ndarray,
    distances: np.ndarray,
) -> Residuals:
    """Of training rows that lie at these `distances` from their nearest two `units`."""
    counted = np.flatnonzero(units[:, 0] >= 0)
    block, units, distances = block.take(counted), units[counted], distances[counted]
    winners, farther = shares.nearest(units, distances, block.sample_weight)
    nearer = np.where(winners == units[:, 0], distances[:, 0], distances[:, -1])
    rows = Residuals.of(block, scaler, points, winners)
    growth = np.square(farther / np.maximum(nearer, 1e-150))
    return rows._replace(squares=rows.squares * growth[:, None])


def noise_of(block: Block, scaler: Scaler) -> np.ndarray:
    """(rows, kept features): the squared errors, in working units."""
    assert block.errors is not None
    return np.square(block.errors[:, scaler.kept] * scaler.gain, order="C")
