"""A map's weights as chunks need them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dsom.kernels.boxless import Sketch, Terms, blank_sketch
from dsom.kernels.codes import kind_of
from dsom.kernels.projection import Projection
from dsom.kernels.sketching import sketch_of
from dsom.kernels.tiles import Tiles, aligned
from dsom.kernels.values import row_hashes

_SKETCHED_ROWS = 2048  # that a search must have to repay finding the map's own axes


@dataclass(frozen=True, eq=False)
class Codebook:
    """Made once a pass, and shared by every chunk. What it caches changes no result."""

    weights: np.ndarray  # (M, features): float32, or float64 for rows that are
    projection: Projection
    distinct: np.ndarray  # the lowest of each set of equal units: no other can win
    smooth: bool  # its units pull on their neighbours, so it may span few directions
    _sketches: dict[tuple, tuple[tuple, Sketch]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, weights: np.ndarray, projection: Projection, smooth: bool = True) -> "Codebook":
        if projection.sparse:
            return cls(weights, projection, np.arange(len(weights)), smooth)
        single = aligned(weights.shape)
        single[:] = weights
        distinct = np.sort(np.unique(row_hashes(single), return_index=True)[1])
        return cls(single, projection, distinct, smooth)

    @cached_property
    def table(self) -> np.ndarray:
        """(M, width): the units, projected."""
        return self.projection.project(self.weights)

    @cached_property
    def squares(self) -> np.ndarray:
        """(M,): the units' squared lengths."""
        return np.vecdot(self.weights, self.weights, dtype=float)

    @cached_property
    def shuffled(self) -> tuple[np.ndarray, np.ndarray]:
        """The units in an order that parts neighbours, and their float32 weights in that order."""
        units = np.argsort(np.arange(len(self.weights)) * 0.6180339887 % 1)
        return units, self.weights[units].astype(np.float32, copy=False)

    def sketch(self, tiles: Tiles, terms: Terms) -> Sketch:
        """The units for tiles that have no boxes. The latest sketch of each sort is kept."""
        if not tiles.points.size:
            return blank_sketch(tiles, len(self.weights))
        # Rows with gaps get no screen, so for them even a rough map's axes are worth a try.
        follow = len(tiles.rows) >= _SKETCHED_ROWS and (self.smooth or tiles.gappy)
        kind = kind_of(tiles.points)
        sort, key = (kind, follow, tiles.gappy), (terms.balance, terms.squares.tobytes())
        known = self._sketches.get(sort)
        if known is None or known[0] != key:
            known = key, sketch_of(self.weights, terms, kind, len(tiles.rows) if follow else 0)
            self._sketches[sort] = known
        return known[1]
