"""A chunk on the GPU. It answers as `dsom.kernels.chunk.Chunk` does, in NumPy arrays."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsom.kernels.chunk import KmerSums, Units
from dsom.kernels.cuda import memory, search, sums
from dsom.kernels.cuda.exact import Tally
from dsom.kernels.cuda.memory import batches, download, on_host, upload
from dsom.kernels.frame import Frame
from dsom.kernels.kmer import BINS, Activity, SignSums
from dsom.kernels.neighbors import single_stencil
from dsom.kernels.totals import WinnerSums

_turn = threading.Lock()  # one call fills the card, and several would multiply the scratch space


@dataclass(eq=False)
class CudaChunk:
    """Rows stay on the card if it has room. If not, they wait on the host and visit for a call."""

    rows: Tensor  # float32, less those that are left out
    weights: Tensor  # float64
    kept: np.ndarray  # for each row of the input, whether it is here
    gappy: bool

    empty = staticmethod(memory.pinned)

    @classmethod
    def prepare(
        cls, rows: np.ndarray, weights: np.ndarray | None, frame: Frame, complete: bool
    ) -> "CudaChunk":
        kept = np.ones(len(rows), bool) if weights is None else weights > 0
        gappy = False
        if not complete:
            absent = np.isnan(rows).sum(axis=1)
            kept &= absent < rows.shape[1]
            gappy = bool(absent[kept].any())
        values = on_host(rows if kept.all() else rows[kept])
        # A copy even on the host, where the rows are in pinned memory that others want.
        values = values.to(_place(values.nbytes), copy=True)
        if weights is None:
            return cls(values, values.new_ones(len(values), dtype=torch.float64), kept, gappy)
        return cls(values, on_host(weights[kept]).to(values.device, torch.float64), kept, gappy)

    def join(self, *others: "CudaChunk") -> "CudaChunk":
        chunks = self, *others
        with _turn:
            place = _place(sum(chunk.rows.nbytes for chunk in chunks))
            return CudaChunk(
                torch.cat([chunk.rows.to(place) for chunk in chunks]),
                torch.cat([chunk.weights.to(place) for chunk in chunks]),
                np.concatenate([chunk.kept for chunk in chunks]),
                any(chunk.gappy for chunk in chunks),
            )

    @property
    def n_rows(self) -> int:
        return len(self.kept)

    def __sizeof__(self) -> int:
        return self.rows.nbytes + self.weights.nbytes + self.kept.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self.rows.cpu().numpy(), self.weights.cpu().numpy()
        return _from_arrays, (*arrays, self.kept, self.gappy)

    def nearest(self, units: Units, rank: int = 1) -> tuple[np.ndarray, np.ndarray]:
        winners = np.full((self.n_rows, rank), -1)
        distances = np.full((self.n_rows, rank), np.nan)
        with self._on_card(units) as (rows, _, weights):
            found, squared = self._nearest(rows, weights, units, rank)
            winners[self.kept], distances[self.kept] = download(found, squared.sqrt())
        return winners, distances

    def winner_sums(self, units: Units, values: bool = True, gaps: bool = False) -> WinnerSums:
        n_units, n_features = units.weights.shape
        with self._on_card(units) as (rows, row_weights, weights):
            won = sums.Won(
                rows, row_weights, *map(torch.ravel, self._nearest(rows, weights, units))
            )
            widths = n_features * values, n_features * (values and gaps)
            return WinnerSums(*download(*sums.winner_sums(won, n_units, *widths)))

    def histogram(self, units: Units, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        with self._on_card(units) as (rows, row_weights, weights):
            ticks, tick = _fixed_point(row_weights)
            counts = ticks.new_zeros((len(low), 1 + BINS))
            unused = ticks.new_empty((0, 0), dtype=torch.int32)
            tally = Tally(ticks, upload(low), upload(high), counts, unused, unused)
            search.count_within(rows, weights, high, tally)
            return download(counts)[0] * tick

    def kmer_sums(
        self, units: Units, radii: np.ndarray, stencil: np.ndarray | None = None
    ) -> KmerSums:
        n_units, n_features = units.weights.shape
        n_marks = -(-n_units // 32)
        with self._on_card(units) as (rows, row_weights, weights):
            won = sums.Won(
                rows, row_weights, *map(torch.ravel, self._nearest(rows, weights, units))
            )
            ticks, tick = _fixed_point(row_weights)
            reach, active = upload(radii), ticks.new_zeros(n_units)
            overlap = torch.zeros_like(won.winners)
            signs = row_weights.new_zeros((0 if stencil is None else n_units, 1 + 2 * n_features))
            for batch in batches(len(rows), n_marks):
                some = sums.Won(*(each[batch] for each in won))
                marks = overlap.new_zeros((len(some.rows), n_marks))
                tally = Tally(ticks[batch], reach, reach, active, overlap[batch], marks)
                search.count_within(some.rows, weights, radii, tally)
                if stencil is not None:
                    share = (some.weights / overlap[batch].clamp(min=1)).float()
                    pulls = sums.Pulls(share, marks, upload(single_stencil(stencil)))
                    signs += sums.sign_sums(some, pulls, weights)
            once = row_weights * overlap
            overlaps = torch.stack([once.sum(), (once * overlap).sum()])
            return KmerSums(
                WinnerSums(*download(*sums.winner_sums(won, n_units, 0, 0))),
                Activity(*download(active.double() * tick, overlaps)),
                SignSums(*download(*signs.split([1, n_features, n_features], dim=1))),
            )

    @contextmanager
    def _on_card(self, units: Units) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The rows, their weights and the units' weights, with the card to oneself."""
        with _turn:
            stays = self.rows.is_cuda or memory.has_room(self.rows.nbytes)
            rows, weights = self.rows.to(memory.DEVICE), self.weights.to(memory.DEVICE)
            if stays:
                self.rows, self.weights = rows, weights
            yield rows, weights, upload(units.weights)

    def _nearest(
        self, rows: Tensor, weights: Tensor, units: Units, rank: int = 1
    ) -> tuple[Tensor, Tensor]:
        candidates = units.distinct if rank == 1 else np.arange(len(weights))
        return search.nearest(rows, weights, candidates, rank, self.gappy)


def _place(nbytes: int) -> str:
    return memory.DEVICE if memory.has_room(nbytes) else "cpu"


def _from_arrays(rows: np.ndarray, weights: np.ndarray, kept: np.ndarray, gappy: bool) -> CudaChunk:
    return CudaChunk(on_host(rows), on_host(weights), kept, gappy)


def _fixed_point(weights: Tensor) -> tuple[Tensor, float]:
    """Weights as whole ticks, and a tick: the least power of two at which their sum fits."""
    tick = math.ldexp(1, math.frexp(weights.sum().item())[1] - 62)
    return (weights / tick).round().long(), tick
