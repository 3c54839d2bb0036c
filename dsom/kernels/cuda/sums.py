"""Sums over rows, taken in an order that the data alone fixes, so that every run agrees."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_PIECE = 512  # the most rows that one program adds, however many a unit wins
_PROGRAMS = 2**14  # enough to fill any card
_LANES = tl.constexpr(32)
_FEATURES = tl.constexpr(16)


class Won(NamedTuple):
    """Rows with their sample weights, their winners, and their squared distances to those."""

    rows: Tensor
    weights: Tensor
    winners: Tensor
    squared: Tensor


class Pulls(NamedTuple):
    """What gives kMER's h: `share` for a marked unit, else that times the stencil's value."""

    share: Tensor  # (rows,) float32
    marks: Tensor  # (rows, M / 32)
    stencil: Tensor


def winner_sums(won: Won, n_units: int, n_values: int, n_counts: int) -> list[Tensor]:
    """The fields of `WinnerSums`. Rows are sorted by winner, and added in pieces."""
    n_rows, n_features = won.rows.shape
    winners, order = won.winners.sort(stable=True)
    units = torch.arange(n_units + 1, dtype=winners.dtype, device=winners.device)
    starts = torch.searchsorted(winners, units)
    cuts = torch.cat([starts, torch.arange(0, n_rows, _PIECE, device=starts.device)]).sort().values
    pieces = won.squared.new_empty((len(cuts) - 1, 3 + n_values + n_counts))
    grid = (len(pieces), max(triton.cdiv(n_values, _LANES.value), 1))
    _add_pieces[grid](won, order, cuts, pieces, n_features, n_values, n_counts, num_warps=2)
    sums = torch.segment_reduce(
        pieces, "sum", offsets=torch.searchsorted(cuts, starts), unsafe=True
    )
    return [*sums[:, :3].T, *sums[:, 3:].split([n_values, n_counts], dim=1)]


def sign_sums(won: Won, pulls: Pulls, weights: Tensor) -> Tensor:
    """(M, 1 + 2 features): the fields of `SignSums`, side by side."""
    (n_rows, n_features), n_units = won.rows.shape, len(weights)
    grid = triton.cdiv(n_units, _LANES.value), triton.cdiv(n_features, _FEATURES.value)
    n_slabs = min(triton.cdiv(_PROGRAMS, grid[0] * grid[1]), triton.cdiv(n_rows, _PIECE))
    slabs = won.squared.new_empty((n_slabs, n_units, 1 + 2 * n_features))
    order = won.winners.argsort(stable=True)  # so that most runs of rows pull on few units
    shape = [(side + 1) // 2 for side in pulls.stencil.shape[1:]]
    _add_signs[(*grid, n_slabs)](
        won, pulls, order, weights, slabs, n_rows, n_features, *shape, num_warps=1
    )
    return slabs.sum(dim=0)


@triton.jit(do_not_specialize=["n_features", "n_values", "n_counts"])
def _add_pieces(
    won: Won,
    order: tl.tensor,
    cuts: tl.tensor,
    pieces: tl.tensor,
    n_features: int,
    n_values: int,
    n_counts: int,
) -> None:
    piece, k = tl.program_id(0).to(tl.int64), tl.program_id(1) * _LANES + tl.arange(0, _LANES)
    hits, distances = tl.zeros([16], tl.float64), tl.zeros([16], tl.float64)
    squares = tl.zeros([16], tl.float64)
    values, counts = tl.zeros([16, _LANES], tl.float64), tl.zeros([16, _LANES], tl.float64)
    end = tl.load(cuts + piece + 1)
    for start in range(tl.load(cuts + piece), end, 16):
        place = start + tl.arange(0, 16)
        real = place < end
        row = tl.load(order + place, real, 0)
        weight, squared = tl.load(won.weights + row, real, 0.0), tl.load(won.squared + row)
        hits += weight
        distances += weight * tl.sqrt(squared)
        squares += weight * squared
        x = tl.load(won.rows + row[:, None] * n_features + k[None, :], k[None, :] < n_values, 0.0)
        values += tl.where(x == x, x.to(tl.float64) * weight[:, None], 0.0)
        counts += tl.where(x == x, weight[:, None], 0.0)
    out = pieces + piece * (3 + n_values + n_counts)
    if tl.program_id(1) == 0:
        tl.store(out, tl.sum(hits))
        tl.store(out + 1, tl.sum(distances))
        tl.store(out + 2, tl.sum(squares))
    tl.store(out + 3 + k, tl.sum(values, 0), k < n_values)
    tl.store(out + 3 + n_values + k, tl.sum(counts, 0), k < n_counts)


@triton.jit
def _pull(
    won: Won, pulls: Pulls, row: tl.tensor, unit: tl.tensor, n_down: int, n_across: int
) -> tl.tensor:
    """h, for rows and units that broadcast. The stencil is laid out as `Lattice.stencil` says."""
    winner = tl.load(won.winners + row)
    down = (winner // n_across % 2) * (2 * n_down - 1) + unit // n_across - winner // n_across
    across = unit % n_across - winner % n_across
    at = (down + n_down - 1) * (2 * n_across - 1) + across + n_across - 1
    word = tl.load(pulls.marks + row * tl.cdiv(n_down * n_across, 32) + tl.program_id(0))
    active = (word >> (unit & 31)) & 1 != 0
    return tl.load(pulls.share + row) * tl.where(active, 1.0, tl.load(pulls.stencil + at))


@triton.jit(do_not_specialize=["n_rows", "n_features", "n_down", "n_across"])
def _add_signs(
    won: Won,
    pulls: Pulls,
    order: tl.tensor,
    weights: tl.tensor,
    slabs: tl.tensor,
    n_rows: int,
    n_features: int,
    n_down: int,
    n_across: int,
) -> None:
    """Runs of 16 rows are added in float32, and the runs in float64."""
    n_units = n_down * n_across
    lane = tl.program_id(0) * _LANES + tl.arange(0, _LANES)
    feature = tl.program_id(1) * _FEATURES + tl.arange(0, _FEATURES)
    unit, k = tl.minimum(lane, n_units - 1), tl.minimum(feature, n_features - 1)
    w = tl.load(weights + unit[None, :].to(tl.int64) * n_features + k[:, None])
    pull = tl.zeros([_LANES], tl.float64)
    sign, deviation = tl.zeros(w.shape, tl.float64), tl.zeros(w.shape, tl.float64)
    for start in range(16 * tl.program_id(2), n_rows, 16 * tl.num_programs(2)):
        place = start + tl.arange(0, 16)[:, None]
        run = tl.load(order + place, place < n_rows, 0)
        all_h = _pull(won, pulls, run, unit[None, :], n_down, n_across)
        all_h = tl.where(place < n_rows, all_h, 0.0)
        if tl.max(all_h) > 0:
            pull += tl.sum(all_h, 0).to(tl.float64)
            signs, deviations = tl.zeros(w.shape, tl.float32), tl.zeros(w.shape, tl.float32)
            for i in range(start, tl.minimum(start + 16, n_rows)):
                row = tl.load(order + i)
                h = _pull(won, pulls, row, unit[None, :], n_down, n_across)
                step = tl.load(won.rows + row * n_features + k[:, None]) - w
                signs += tl.where(step > 0, h, tl.where(step < 0, -h, 0.0))
                deviations += h * tl.abs(step)
            sign += signs.to(tl.float64)
            deviation += deviations.to(tl.float64)
    out = slabs + (tl.program_id(2).to(tl.int64) * n_units + lane) * (1 + 2 * n_features)
    tl.store(out, pull, (lane < n_units) & (tl.program_id(1) == 0))
    real = (lane < n_units)[None, :] & (feature < n_features)[:, None]
    tl.store(out[None, :] + 1 + feature[:, None], sign, real)
    tl.store(out[None, :] + 1 + n_features + feature[:, None], deviation, real)
