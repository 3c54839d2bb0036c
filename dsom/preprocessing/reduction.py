"""Wide rows along a few axes, where a map can be cooled at a fraction of the cost.

A reduced row is its coordinates, and last the length of what they leave out. A reduced unit has 0
there. So their distance is the true one from the row to that unit, which lies in the axes' span,
and every winner and figure is that of a real map of all the features.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsom.kernels.threads import product
from dsom.kernels.values import is_sparse


@dataclass(frozen=True, eq=False)
class Reduction:
    axes: np.ndarray  # (features, k) float32, with orthonormal columns

    @property
    def width(self) -> int:
        return self.axes.shape[1] + 1

    def of_rows(self, rows: Any) -> np.ndarray:
        """(rows, width) float32, of complete rows in working units, dense or sparse."""
        reduced = np.empty((len(rows), self.width), np.float32)
        if is_sparse(rows):
            coordinates, squares = rows.times(self.axes), rows.squared_lengths
        else:
            coordinates, squares = rows @ self.axes, np.vecdot(rows, rows)
        reduced[:, :-1] = coordinates
        reduced[:, -1] = np.sqrt(np.maximum(squares - np.vecdot(coordinates, coordinates), 0))
        return reduced

    def narrowed(self, weights: np.ndarray) -> np.ndarray:
        """The nearest reduced units, unless these are reduced already."""
        if weights.shape[1] == self.width:
            return weights
        return np.pad(product(weights, self.axes), ((0, 0), (0, 1)))

    def widened(self, weights: np.ndarray) -> np.ndarray:
        """The same units with all their features, unless they have them already."""
        return product(weights[:, :-1], self.axes.T) if weights.shape[1] == self.width else weights
