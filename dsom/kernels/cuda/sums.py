"""Sums over the rows that each unit wins, in float64 and in a fixed order.

Atomic additions would come in any order. So the rows are sorted by winner, and cut wherever the
winner changes and at every 256th. Those pieces are summed, and then each unit's pieces.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_PIECE = 256  # rows at most, so that a unit that wins most of them keeps the whole card busy
_COLUMNS = 128  # that one program sums, at most


class Groups(NamedTuple):
    order: Tensor  # the rows, by winner
    pieces: Tensor  # where each piece starts in that order, and the last one ends
    units: Tensor  # (M + 1,): where each unit starts among the pieces

    @classmethod
    def of(cls, winners: Tensor, n_units: int) -> "Groups":
        """A row whose winner is -1 comes first, and is in no unit's pieces."""
        ranked, order = winners.sort(stable=True)
        units = torch.arange(n_units + 1, device=winners.device, dtype=winners.dtype)
        starts = torch.searchsorted(ranked, units)
        regular = torch.arange(0, len(winners), _PIECE, device=winners.device)
        pieces = torch.cat([starts, regular]).sort().values
        return cls(order, pieces, torch.searchsorted(pieces, starts))

    def sums(self, values: Tensor, weights: Tensor | None) -> Tensor:
        """(M, columns), of (rows, columns) `values` of any type."""
        return _summed(_summed(values, self.order, weights, self.pieces), None, None, self.units)


def _summed(values: Tensor, order: Tensor | None, weights: Tensor | None, edges: Tensor) -> Tensor:
    n_columns = values.shape[1]
    sums = values.new_empty((len(edges) - 1, n_columns), dtype=torch.float64)
    columns = min(max(triton.next_power_of_2(n_columns), 4), _COLUMNS)
    # The first axis is the only one that may be longer than 65,535.
    grid = len(sums) * triton.cdiv(n_columns, columns)
    _add_runs[grid,](values, order, weights, edges, sums, n_columns, columns, num_warps=2)
    return sums


@triton.jit
def _add_runs(
    values: tl.tensor,
    order: tl.tensor,
    weights: tl.tensor,
    edges: tl.tensor,
    sums: tl.tensor,
    n_columns: int,
    COLUMNS: tl.constexpr,
) -> None:
    STEP: tl.constexpr = min(1024 // COLUMNS, 64)
    across = tl.cdiv(n_columns, COLUMNS)
    run = (tl.program_id(0) // across).to(tl.int64)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    past, total = tl.load(edges + run + 1), tl.zeros([STEP, COLUMNS], tl.float64)
    for first in range(tl.load(edges + run), past, STEP):
        row = first + tl.arange(0, STEP)
        inside = row < past
        if order is not None:
            row = tl.load(order + row, inside, 0)
        at = values + row[:, None].to(tl.int64) * n_columns + column[None, :]
        terms = tl.load(at, inside[:, None] & (column < n_columns)[None, :], 0).to(tl.float64)
        if weights is not None:
            terms *= tl.load(weights + row, inside, 0)[:, None]
        total += terms
    tl.store(sums + run * n_columns + column, tl.sum(total, 0), column < n_columns)
