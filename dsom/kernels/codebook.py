"""A map's weights as chunks need them."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dsom.kernels.boxless import Sketch, Terms, blank_sketch
from dsom.kernels.codes import kind_of
from dsom.kernels.projection import Projection
from dsom.kernels.sketching import sketch_of
from dsom.kernels.tiles import Tiles, aligned
from dsom.kernels.values import row_hashes

# The rows, and the multiply-adds of a full scan, that repay finding the map's own axes.
_SKETCHED_ROWS, _SKETCHED_COST = 2048, 2**29


class _Sketches(dict[tuple, tuple[tuple, Sketch]]):
    """Threads that made the same sketch side by side would only slow each other down."""

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Sketches, ()


@dataclass(frozen=True, eq=False)
class Codebook:
    """Made once a pass, and shared by every chunk. What it caches changes no result."""

    weights: np.ndarray  # (M, features): float32, or float64 for rows that are
    projection: Projection
    smooth: bool  # its units pull on their neighbours, so it may span few directions
    _sketches: _Sketches = field(default_factory=_Sketches, repr=False)

    @classmethod
    def of(cls, weights: np.ndarray, projection: Projection, smooth: bool = True) -> "Codebook":
        if projection.sparse:
            return cls(weights, projection, smooth)
        single = aligned(weights.shape)
        single[:] = weights
        return cls(single, projection, smooth)

    @cached_property
    def distinct(self) -> np.ndarray:
        """The lowest of each set of equal units: no other can win."""
        return np.sort(np.unique(row_hashes(self.weights), return_index=True)[1])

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
        repays = len(tiles.rows) >= max(_SKETCHED_ROWS, _SKETCHED_COST / self.weights.size)
        follow = repays and (self.smooth or tiles.gappy)
        kind = kind_of(tiles.points)
        sort, key = (kind, follow, tiles.gappy), (terms.balance, terms.squares.tobytes())
        with self._sketches.lock:
            known = self._sketches.get(sort)
            if known is None or known[0] != key:
                known = key, sketch_of(self.weights, terms, kind, len(tiles.rows) if follow else 0)
                self._sketches[sort] = known
        return known[1]
