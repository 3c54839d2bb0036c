"""A chunk on a GPU. It answers what the batch SOM and k-means ask of a `Chunk`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsom.kernels.boxless import typical_size
from dsom.kernels.codebook import Codebook
from dsom.kernels.cuda import exact, memory
from dsom.kernels.cuda.exact import Table, Terms
from dsom.kernels.cuda.screen import TILE, Halves, Targets, shortlist
from dsom.kernels.cuda.sums import Groups
from dsom.kernels.plain import PlainChunk
from dsom.kernels.threads import runs, share
from dsom.kernels.totals import WinnerSums

Piece = tuple[int, Callable[[], PlainChunk]]  # how many rows, and what makes them

_SCRATCH = 2**29  # 4-byte values that one batch of rows may borrow
_BAND = 8  # rows of the lattice, which a tile covers 16 columns of
_turn = threading.RLock()  # Threads take turns on the card, so only one borrows at a time.


@dataclass(frozen=True, eq=False)
class CudaChunk:
    """Rows in working units. They stay on the card if it has room, and else visit it in batches.

    The batches are the same either way, and so are the bytes.
    """

    rows: Tensor  # (n, features) float32, NaN where missing
    sample_weight: np.ndarray | None
    complete: bool
    precision: Tensor | None  # as for `Chunk.prepare`
    cols: int  # of the map's lattice, which decides only the speed

    @classmethod
    def prepare(
        cls, pieces: Sequence[Piece], n_features: int, has_errors: bool, cols: int
    ) -> "CudaChunk":
        """Threads make the pieces side by side, and the card fetches each as it is ready."""
        ends = [0, *accumulate(length for length, _ in pieces)]
        shape = 1 + has_errors, ends[-1], n_features
        with _turn:
            # Beside the rows, it keeps them in float16, in twice the columns if they have gaps.
            fits = memory.has_room(4 * ends[-1] * ((2 + has_errors) * n_features + 64))
            stored = torch.empty(shape, dtype=torch.float32, device=memory.CARD if fits else "cpu")

        def store(i: int) -> tuple[np.ndarray | None, bool]:
            piece = pieces[i][1]()
            arrays = (each for each in (piece.rows, piece.precision) if each is not None)
            for place, array in zip(stored, arrays, strict=True):
                place[ends[i] : ends[i + 1]].copy_(memory.pinned(array), non_blocking=True)
            return piece.sample_weight, piece.complete

        weights, complete = zip(*share(store, range(len(pieces))), strict=True)
        weight = None if weights[0] is None else np.concatenate(weights)
        return cls(stored[0], weight, all(complete), stored[1] if has_errors else None, cols)

    @classmethod
    def of(cls, chunk: PlainChunk, cols: int = 1) -> "CudaChunk":
        n_rows, n_features = chunk.rows.shape
        return cls.prepare([(n_rows, lambda: chunk)], n_features, chunk.precision is not None, cols)

    def __reduce__(self) -> tuple[Any, tuple[PlainChunk, int]]:
        """Dask may spill it, or move it to a worker with another card."""
        precision = None if self.precision is None else self.precision.cpu().numpy()
        plain = PlainChunk(self.rows.cpu().numpy(), self.sample_weight, self.complete, precision)
        return CudaChunk.of, (plain, self.cols)

    def __sizeof__(self) -> int:
        return self.rows.nbytes * (1 if self.precision is None else 2)

    def nearest(self, codebook: Codebook, rank: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """As `Chunk.nearest`."""
        winners, distances = np.empty((len(self.rows), rank), int), np.empty((len(self.rows), rank))
        with _turn:
            for run, _, units, squared in self._searched(codebook, rank):
                winners[run], distances[run] = (
                    memory.download(units),
                    memory.download(squared.sqrt()),
                )
        return winners, distances

    def winner_sums(
        self, codebook: Codebook, values: bool = True, gaps: bool = False
    ) -> WinnerSums:
        """As `Chunk.winner_sums`."""
        n_units, n_features = codebook.weights.shape
        widths = 3, n_features * values, n_features * (values and gaps)
        with _turn:
            totals = [
                torch.zeros((n_units, n), dtype=torch.float64, device=memory.CARD) for n in widths
            ]
            for run, terms, units, squared in self._searched(codebook, 1):
                groups = Groups.of(units[:, 0], n_units)
                weight = None if self._weight is None else self._weight[run]
                totals[0] += groups.sums(
                    torch.hstack([torch.ones_like(squared), squared.sqrt(), squared]), weight
                )
                if values:
                    totals[1] += groups.sums(terms.rows, weight)
                if values and gaps:
                    present = ~self.rows[run].to(memory.CARD).isnan()
                    totals[2] += groups.sums(present.float(), weight)
            figures, sums, counts = map(memory.download, totals)
        hits, distances, squares = np.array(figures.T, order="C")
        return WinnerSums(hits, distances, squares, sums, counts)

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows[torch.tensor(places.tolist(), device=self.rows.device)].cpu().numpy()

    def _searched(
        self, codebook: Codebook, rank: int
    ) -> Iterator[tuple[slice, Terms, Tensor, Tensor]]:
        """Each batch's place, its terms, and its nearest units with their squared distances."""
        table = codebook.derived("table", self.cols, partial(_table, codebook.weights, self.cols))
        targets = codebook.derived(
            "targets", (self.cols, self._balance), partial(_targets, table, self._balance)
        )
        # A row borrows a score for each tile, and a few copies of itself.
        copies = 3 if self._balance is None else 10
        step = _SCRATCH // (len(targets.extremes) + copies * self.rows.shape[1] + 64)
        for run in runs(len(self.rows), step - step % 16 or 1):
            terms = self._terms(run)
            if self._halves:
                halves = Halves._make(each[run] for each in self._halves)
            else:
                halves = Halves.of(_left(terms, self._balance))
            yield run, terms, *exact.nearest(terms, shortlist(halves, targets, rank), table, rank)

    def _terms(self, run: slice) -> Terms:
        """As `PlainChunk.terms`."""
        rows = self.rows[run].to(memory.CARD)
        if self._weight is None:
            counted = torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        else:
            counted = self._weight[run] > 0
        if self._balance is None:
            return Terms(rows, None, None, counted)
        present = ~rows.isnan()
        count, emphasis = present.sum(dim=1).double(), present.double()
        stretch = rows.shape[1] / count
        if self.precision is not None:
            precision = self.precision[run].to(memory.CARD).double().where(present, 0)
            largest = precision.amax(dim=1).where(count > 0, 1)
            emphasis, stretch = precision / largest[:, None], largest / count
        return Terms(rows.where(present, 0), emphasis, stretch, counted & (count > 0))

    @cached_property
    def _halves(self) -> Halves | None:
        """Of all the rows, if they stay on the card."""
        if self.rows.device.type != memory.CARD:
            return None
        batches = runs(len(self.rows), _SCRATCH // (10 * self.rows.shape[1]) + 1)
        parts = [Halves.of(_left(self._terms(run), self._balance)) for run in batches]
        return Halves._make(map(torch.cat, zip(*parts, strict=True)))

    @cached_property
    def _weight(self) -> Tensor | None:
        return (
            None if self.sample_weight is None else memory.upload(self.sample_weight.astype(float))
        )

    @cached_property
    def _balance(self) -> float | None:
        """For rows with gaps or errors, a power of two near their typical value."""
        if self.complete and self.precision is None:
            return None
        some = self.rows[:: len(self.rows) // 64 + 1].cpu().numpy()
        return typical_size(np.nan_to_num(some))


def _left(terms: Terms, balance: float | None) -> Tensor:
    """With an emphasis e, the score is [e x, b e] . [w, -w^2 / 2b], for any *balance* b."""
    if terms.emphasis is None or balance is None:
        return terms.rows
    return torch.hstack([(terms.rows * terms.emphasis).float(), (terms.emphasis * balance).float()])


def _targets(table: Table, balance: float | None) -> Targets:
    weights, real = table.weights, table.numbers >= 0
    if balance is None:
        return Targets.of(weights, table.squares / 2, real)
    right = torch.hstack([weights, weights * (weights / (-2 * balance))])
    return Targets.of(right, torch.zeros_like(table.squares), real)


def _table(units: np.ndarray, cols: int) -> Table:
    numbers = _in_tiles(len(units), cols)
    weights = memory.upload(units)[numbers]  # Padding repeats the last unit.
    return Table(numbers, weights, weights.double().square().sum(dim=1))


@lru_cache(8)
def _in_tiles(n_units: int, cols: int) -> Tensor:
    """The units by patches of the lattice, so that a row's rivals lie in few tiles."""
    row, col = np.divmod(np.arange(n_units), cols)
    numbers = np.lexsort([row, col, row // _BAND]).astype(np.int32)
    return memory.upload(np.pad(numbers, (0, -n_units % TILE.value), constant_values=-1))
