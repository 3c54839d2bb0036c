"""The one way from a block of rows to a chunk, for fitting, predicting and measuring."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.io.rows import Block
from dsom.kernels.chunk import Chunk
from dsom.kernels.plain import PlainChunk
from dsom.kernels.projection import Projection
from dsom.kernels.threads import runs, share
from dsom.preprocessing import sparse
from dsom.preprocessing.reduction import Reduction
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import infinity_error
from dsom.spec import not_for_sparse

if TYPE_CHECKING:
    from dsom.kernels.sparse.chunk import SparseChunk

_CACHED_VALUES, _SPARSE_ROWS = 2**17, 2**13  # that are reduced at once
_TOO_LARGE = "the data is over 1e38 times the map's size; check its units"


@dataclass(frozen=True, eq=False)
class Preparation:
    layout: Layout
    scaler: Scaler
    rule: str
    reduction: Reduction | None = None  # for rows that have no gaps and no errors

    def take(self, block: Block, places: np.ndarray) -> Block:
        """Some rows, as `chunk` needs them. Wide ones are reduced while they are in the cache."""
        if not (reduction := self.reduction):
            return block.take(places)
        reduced = np.empty((len(places), reduction.width), np.float32)

        def reduce(run: slice) -> None:
            reduced[run] = reduction.of_rows(self.rows(block.take(places[run]), np.float32)[0])

        step = _SPARSE_ROWS if block.sparse else _CACHED_VALUES // len(reduction.axes) + 16
        share(reduce, runs(len(places), step))
        return Block(reduced, None if block.sample_weight is None else block.sample_weight[places])

    def chunk(self, projection: Projection, block: Block) -> "Chunk | PlainChunk | SparseChunk":
        if self.reduction:
            return searchable(PlainChunk(block.values, block.sample_weight, True), projection)
        if block.sparse or projection.sparse:
            return self._sparse_chunk(block)
        return searchable(self.plain(block), projection)

    def plain(self, block: Block, dtype: type = np.float32) -> PlainChunk:
        """A dense block's rows in working units, as they come."""
        rows, complete = self.rows(block, dtype)
        precision: np.ndarray | None = None
        if block.errors is not None:
            precision = self.scaler.precision(block.errors).astype(dtype, order="C")
        return PlainChunk(rows, block.sample_weight, complete, precision)

    def rows(self, block: Block, dtype: type = np.float64) -> tuple[Any, bool]:
        """The block's rows in working units, and whether they are known to have no gaps."""
        rows, complete = self.scaler.encode(block.values, dtype)
        if not complete and block.sparse:
            raise self._fault_of_sparse(block)
        if not complete:
            self._refuse_infinity(block, rows)
            self._refuse_gaps(block)
        return rows, complete

    def _sparse_chunk(self, block: Block) -> "SparseChunk":
        """Dense rows get one too, if they are to meet the codebook of sparse ones."""
        from scipy.sparse import csr_array

        from dsom.kernels.sparse.chunk import SparseChunk

        block = block if block.sparse else replace(block, values=csr_array(block.values))
        return SparseChunk(self.rows(block)[0], block.sample_weight)

    def _fault_of_sparse(self, block: Block) -> InvalidValue:
        if infinite := sparse.first_infinity(block.values):
            place = None if block.start is None else block.start + infinite[0]
            return infinity_error(self.layout, place, infinite[1])
        kept = self.scaler.kept
        if len(gaps := kept[sparse.has_gap(block.values)[kept]]):
            why = f" (NaN), which {self.layout.describe(int(gaps[0]))} has"
            return not_for_sparse("missing values", why)
        return InvalidValue(_TOO_LARGE)

    def _refuse_infinity(self, block: Block, rows: np.ndarray) -> None:
        if (infinite := np.isinf(block.values)).any():
            row, feature = divmod(int(infinite.argmax()), infinite.shape[1])
            place = None if block.start is None else block.start + row
            raise infinity_error(self.layout, place, feature)
        if np.isinf(rows).any():
            raise InvalidValue(_TOO_LARGE)

    def _refuse_gaps(self, block: Block) -> None:
        metric, kept = self.scaler.metric, self.scaler.kept
        if metric.allows_gaps and self.rule != "kmer":
            return
        absent = np.isnan(block.values[:, kept])
        if (gaps := absent[~absent.all(axis=1)].any(axis=0)).any():
            who = "kMER" if metric.allows_gaps else f"the {metric.name} metric"
            raise InvalidValue(
                f"{self.layout.describe(int(kept[gaps.argmax()]))} has missing values (NaN), "
                f"which {who} does not support; drop or fill those rows"
            )


def searchable(chunk: PlainChunk, projection: Projection) -> Chunk | PlainChunk:
    """Arranged for the tuned search, unless the plain one serves."""
    if projection.plain:
        return chunk
    return Chunk.prepare(
        chunk.rows, chunk.sample_weight, projection, chunk.complete, chunk.precision
    )
