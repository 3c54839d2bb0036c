"""The one pass over data that the measures share."""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dsom.errors import DsomError, InvalidValue
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.kernels.chunk import Chunk, Codebook
from dsom.map import Map
from dsom.parallel.partitions import add
from dsom.preprocessing.apply import placing_infinity


class Tally(NamedTuple):
    """Sums over rows, with sample weights. They add across chunks."""

    pairs: sparse.csr_array  # rows by winner and second winner, or winner twice if none is sought
    distance: float  # to the winner, in scaled units
    overlap: np.ndarray  # (2,): the counts of active units, and their squares
    log_density: float

    @property
    def hits(self) -> np.ndarray:
        return self.pairs.sum(axis=1)

    @property
    def mass(self) -> float:
        return float(self.pairs.data.sum())


def tally(map: Map, X: Any, wanted: Collection[str] = (), sample_weight: Any = None) -> Tally:
    """`wanted` names the parts that cost more: "second", "overlap" and "density"."""
    if "overlap" in wanted and map.radii is None:
        raise DsomError("overlap variability needs radii, which only a kMER map has")
    if "density" in wanted:
        map.require_density()
    rows = open_rows(X, layout=map.layout, sample_weight=sample_weight)
    with placing_infinity(rows):
        total = rows.partitions().map_reduce(partial(_of_block, map, wanted))
    if not total.mass:
        raise InvalidValue("there is nothing to measure: no row has both a value and some weight")
    return total


def _of_block(map: Map, wanted: Collection[str], block: Block) -> Tally:
    return add(*map.searcher.each_chunk(block, partial(_of_chunk, map, wanted)))


def _of_chunk(
    map: Map, wanted: Collection[str], block: Block, chunk: Chunk, units: Codebook
) -> Tally:
    size = map.lattice.size
    winners, distances = chunk.nearest(units, 2 if "second" in wanted and size > 1 else 1)
    counted: Any = winners[:, 0] >= 0
    if counted.all():
        counted = slice(None)  # which copies nothing
    weights = None if block.sample_weight is None else block.sample_weight[counted]

    def total(values: np.ndarray) -> float:
        return float(values[counted].sum() if weights is None else values[counted] @ weights)

    overlap = np.zeros(2)
    if "overlap" in wanted and map.radii is not None:
        overlap = chunk.overlap(units, map.radii.ravel() / map.scaler.length_scale)
    log_density = total(map.log_density(block)) if "density" in wanted else 0.0
    return Tally(
        _count_pairs(winners[counted], weights, size),
        total(distances[:, 0]) * map.scaler.length_scale,
        overlap,
        log_density,
    )


def _count_pairs(winners: np.ndarray, weights: np.ndarray | None, size: int) -> sparse.csr_array:
    first, second = winners[:, 0], winners[:, -1]
    if weights is None:  # a plain sort is several times faster than SciPy's summing of repeats
        codes = (first * size + second).astype(np.uint32 if size <= 2**16 else np.int64)
        codes, weights = np.unique(codes, return_counts=True)
        first, second = np.divmod(codes.astype(np.int64), size)
    return sparse.csr_array((weights, (first, second)), shape=(size, size))
