"""How far a training row would lie from a map that had been trained without it."""

from typing import NamedTuple

import numpy as np

from dsom.lattice import Lattice

_ALONE = 1e-3  # If the other rows have less than this share of a unit, it is the row's own.


class Shares(NamedTuple):
    """A batch SOM's weight is a mean, in which a row has the share a = L(i, winner) / total_i."""

    lattice: Lattice
    sigma: float
    neighborhood: str
    totals: np.ndarray  # (M,): sum_j L(i, j) n_j; for directions, the length of the rows' sum
    directions: bool

    @classmethod
    def of(
        cls,
        lattice: Lattice,
        sigma: float,
        neighborhood: str,
        hits: np.ndarray,
        squares: np.ndarray | None = None,
    ) -> "Shares":
        """Only a cosine map gives `squares`, each unit's sum of squared distances."""
        # A row of length 1 adds its cosine, 1 - d^2 / 2, to the length of the sum.
        mass = hits if squares is None else hits - squares / 2
        totals = lattice.smooth(mass[:, None], sigma, neighborhood)[:, 0]
        return cls(lattice, sigma, neighborhood, np.maximum(totals, 1e-290), squares is not None)

    def left_out(
        self, squared: np.ndarray, units: np.ndarray, weight: np.ndarray | float
    ) -> np.ndarray:
        """From (rows, k) `squared` distances to these `units`, among which is the winner.

        Without the row, a mean is 1 / (1 - a) times as far from it, and a unit that it made alone
        is infinitely far.
        """
        winners = np.take_along_axis(units, squared.argmin(axis=1, keepdims=True), axis=1)
        pull = self.lattice.pull(units, winners, self.sigma, self.neighborhood)
        share = np.minimum(pull * np.reshape(weight, (-1, 1)) / self.totals[units], 1e3)
        if self.directions:  # The cosine between x and w - a x.
            cosine = 1 - squared / 2
            rest = np.sqrt(np.maximum(1 - 2 * share * cosine + share**2, 0))
            farther = np.maximum(2 - 2 * (cosine - share) / np.maximum(rest, _ALONE), squared)
        else:
            rest = 1 - share
            farther = squared / np.maximum(rest, _ALONE) ** 2
        return np.where(rest > _ALONE, farther, np.inf)

    def nearest(
        self, units: np.ndarray, distances: np.ndarray, weight: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each row's nearest two `units`, the one that would win it, and from how far."""
        squared = self.left_out(np.square(distances), units, 1.0 if weight is None else weight)
        # A row may have made both units alone, and is then taken as it is.
        squared = np.where(np.isinf(squared).all(axis=1, keepdims=True), distances**2, squared)
        second = squared[:, -1] < squared[:, 0]
        return np.where(second, units[:, -1], units[:, 0]), np.sqrt(np.minimum(*squared.T[[0, -1]]))
