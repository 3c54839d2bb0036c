"""Search later input against a trained map's weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dsom.io.rows import Block
from dsom.kernels.chunk import Codebook
from dsom.kernels.plain import is_small
from dsom.kernels.projection import Projection, choose_projection, principal_axes
from dsom.kernels.threads import runs, share
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.scaling import middle

_HANDFUL = 16  # rows that are not worth a centre of their own
_FEW_ROWS = 4096  # in a block: with fewer, finding a projection costs more than it saves
_CACHED_VALUES = 2**19  # that a chunk may have and still be prepared within the cache
_FEW_UNITS = 100  # that one pass scans in less time than it takes to sort the rows into boxes
_ROWS_A_UNIT = 16  # in a chunk: with fewer, its boxes are too large to rule out many units


@dataclass(frozen=True, eq=False)
class Searcher:
    preparation: Preparation
    weights: np.ndarray  # (units, features), in the data's units

    @cached_property
    def points(self) -> np.ndarray:
        """(units, kept features): the weights in working units."""
        return self.preparation.scaler.encode(self.weights)[0]

    @cached_property
    def for_sparse(self) -> Codebook:
        return Codebook.of(self.points, Projection(sparse=True))

    @cached_property
    def unrounded(self) -> Codebook:
        """For float64 rows, and the plain search."""
        points = np.ascontiguousarray(self.points)
        return Codebook(points, Projection(plain=True), smooth=False)

    @cached_property
    def apart(self) -> np.ndarray:
        """(units, units): their squared distances from each other, in working units."""
        centred = self.points - self.points.mean(axis=0)
        products = centred @ centred.T
        sizes = products.diagonal() + products.diagonal()[:, None]
        squared = sizes - 2 * products
        return np.where(squared > 1e-14 * sizes, squared, 0)  # Less than that is rounding.

    def nearest(self, block: Block, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """(rows, rank): the nearest units in order, and their distances in scaled units."""
        if rank <= 2 or block.sparse:
            found = self.each_chunk(block, lambda _, chunk, units: chunk.nearest(units, rank))
        else:
            found = [self.preparation.plain(block, np.float64).nearest(self.unrounded, rank)]
        winners, distances = (
            found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        )
        return winners, distances * self.preparation.scaler.length_scale

    def to_all_units(self, block: Block) -> np.ndarray:
        """(rows, units): distances in scaled units, from float64 rows."""
        if block.sparse:
            squared = np.empty((len(block), len(self.points)))
            for run, rows in self.preparation.rows(block)[0].runs(len(self.points)):
                squared[run] = rows.squared_distances(self.for_sparse)
        else:
            squared = self.preparation.plain(block, np.float64).squared_distances(self.points)
        distances = np.sqrt(squared, out=squared)
        distances *= self.preparation.scaler.length_scale
        return distances

    def each_chunk[T](self, block: Block, function: Callable[[Block, Any, Codebook], T]) -> list[T]:
        """``function(rows, chunk, codebook)`` for each part of the block."""
        if block.sparse:
            codebook = self.for_sparse
            return [function(block, self.preparation.chunk(codebook.projection, block), codebook)]
        near = self._centred_near(block)
        codebook = near._codebook_for(block)

        def of_part(run: slice) -> T:
            part = block.part(run.start, run.stop)
            return function(part, near.preparation.chunk(codebook.projection, part), codebook)

        n_units, n_features = codebook.weights.shape
        most = max(_CACHED_VALUES // n_features, _ROWS_A_UNIT * n_units)
        return share(of_part, runs(max(len(block), 1), most))

    def _codebook_for(self, block: Block) -> Codebook:
        points = self.points
        if is_small(len(block), points.shape[1], len(points)):
            return self._for_plain
        codebook = self._codebook
        if len(block) < _FEW_ROWS:
            return codebook
        if len(points) <= _FEW_UNITS:
            return replace(codebook, projection=Projection(boxless=True))
        some = self.preparation.scaler.encode(block.values[:: len(block) // 64], np.float32)[0]
        some, smooth = some[np.isfinite(some).all(axis=1)], codebook.smooth
        around = self._axes, points.mean(axis=0)
        projection = choose_projection(*around, some, codebook.weights, len(points), smooth)
        differs = projection.axes is not None or projection.boxless
        return replace(codebook, projection=projection) if differs else codebook

    def _centred_near(self, block: Block) -> "Searcher":
        """Centred on the block, if it is so small and far off that float32 would blur its rows."""
        scaler = self.preparation.scaler
        if scaler.metric.keeps_origin or len(block) <= _HANDFUL:
            return self
        some = block.values[:: len(block) // 64 + 1]
        centre = middle(some)
        centre = np.where(np.isfinite(centre + scaler.centre), centre, scaler.centre)
        spread = np.nan_to_num(np.abs(some - centre) * scaler.factor).max()
        offset = np.nan_to_num(np.abs(centre - scaler.centre) * scaler.factor).max()
        if not (spread < offset / 4 and offset < 1e9 * scaler.length_scale):
            return self
        moved = replace(self.preparation, scaler=replace(scaler, centre=centre))
        return Searcher(moved, self.weights)

    @cached_property
    def _for_plain(self) -> Codebook:
        return Codebook.of(self.points, Projection(plain=True))

    @cached_property
    def _codebook(self) -> Codebook:
        return Codebook.of(self.points, Projection(), self.preparation.rule != "kmeans")

    @cached_property
    def _axes(self) -> np.ndarray:
        some = self.points[:: len(self.points) // 1024 + 1].astype(np.float32)
        return principal_axes(some - some.mean(axis=0))[1]
