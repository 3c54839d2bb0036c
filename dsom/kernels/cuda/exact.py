"""The re-check: rows against the tiles that the screen left, in float64.

One matrix product bounds a tile's squared distances from below. Units are then taken from the
lowest bound up and measured by their differences, as on the CPU, until no bound is low enough.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from dsom.kernels import kmer
from dsom.kernels.cuda.screen import INF, TILE, Shortlist, load_rows

ROWS = tl.constexpr(32)
_ROUNDING = tl.constexpr(2.0**-50)  # allowed for each term of a float64 sum
_BINS = tl.constexpr(kmer.BINS)


class Table(NamedTuple):
    """Units in the order of their tiles, padded to whole tiles and to 16 features."""

    numbers: Tensor  # each one's number on the map; -1 for padding
    weights: Tensor  # float64
    floors: Tensor  # a lower bound on the terms in w alone: |w|^2, less any radius squared


class Tally(NamedTuple):
    """Where `count_within` counts. Integers add to the same sum in any order."""

    ticks: Tensor  # (rows,): sample weights in fixed point
    low: Tensor  # (M,): where each unit's bins start
    high: Tensor  # (M,): its radius
    counts: Tensor  # (M, 1 + BINS), or (M,) if there are no bins
    overlap: Tensor  # (rows,): with no bins, how many radii hold each row
    marks: Tensor  # (rows, M / 32): and a bit for each of those


@triton.jit(do_not_specialize=["n_rows", "n_features", "n_words", "rank"])
def find_nearest(
    rows: tl.tensor,
    short: Shortlist,
    table: Table,
    winners: tl.tensor,
    squared: tl.tensor,
    n_rows: int,
    n_features: int,
    n_words: int,
    padded: int,
    rank: int,
    GAPPY: tl.constexpr,
) -> None:
    """Fill (rows, rank) `winners` and `squared`. Among equals the lowest unit wins."""
    row, real = _own_rows(short, n_rows)
    floor = _row_floors(rows, row, real, n_features)
    best, second = tl.full([ROWS], INF, tl.float64), tl.full([ROWS], INF, tl.float64)
    winner, runner_up = tl.zeros([ROWS], tl.int32), tl.zeros([ROWS], tl.int32)
    for word in range(n_words):
        tiles, first = _any_of(short.tiles + word * padded + row, real), word * 32 * TILE
        while tiles != 0:
            if tiles & 1:
                bounds = _bounds(rows, row, real, floor, table, first, n_features, GAPPY)
                least = tl.min(bounds, 1)
                due = real & (least < INF) & (least <= tl.where(rank == 1, best, second))
                while tl.max(due.to(tl.int32)) > 0:
                    bounds, unit, found = _take(bounds, least, rows, row, table, first, n_features)
                    wins = due & ((found < best) | (found == best) & (unit < winner))
                    places = due & ((found < second) | (found == second) & (unit < runner_up))
                    second = tl.where(wins, best, tl.where(places, found, second))
                    runner_up = tl.where(wins, winner, tl.where(places, unit, runner_up))
                    best, winner = tl.where(wins, found, best), tl.where(wins, unit, winner)
                    least = tl.min(bounds, 1)
                    due &= (least < INF) & (least <= tl.where(rank == 1, best, second))
            tiles, first = tiles >> 1, first + TILE
    tl.store(winners + row * rank, winner, real)
    tl.store(squared + row * rank, best, real)
    tl.store(winners + row * rank + 1, runner_up, real & (rank == 2))
    tl.store(squared + row * rank + 1, second, real & (rank == 2))


@triton.jit(do_not_specialize=["n_rows", "n_features", "n_words", "n_marks"])
def count_within(
    rows: tl.tensor,
    short: Shortlist,
    table: Table,
    tally: Tally,
    n_rows: int,
    n_features: int,
    n_words: int,
    padded: int,
    n_marks: int,
    BINNED: tl.constexpr,
) -> None:
    """Add to `tally` every pair of a row and a unit whose radius holds it."""
    row, real = _own_rows(short, n_rows)
    floor, ticks = _row_floors(rows, row, real, n_features), tl.load(tally.ticks + row)
    overlap = tl.zeros([ROWS], tl.int32)
    for word in range(n_words):
        tiles, first = _any_of(short.tiles + word * padded + row, real), word * 32 * TILE
        while tiles != 0:
            if tiles & 1:
                bounds = _bounds(rows, row, real, floor, table, first, n_features, False)
                least = tl.min(bounds, 1)
                due = real & (least <= 0)
                while tl.max(due.to(tl.int32)) > 0:
                    bounds, unit, found = _take(bounds, least, rows, row, table, first, n_features)
                    high = tl.load(tally.high + unit, due, 1.0)
                    if BINNED:
                        low, distance = tl.load(tally.low + unit, due, 0.0), tl.sqrt(found)
                        place = 1 + (distance - low) * (_BINS / (high - low))
                        slot = tl.minimum(tl.maximum(place, 0), _BINS).to(tl.int32)
                        at = tally.counts + unit * (1 + _BINS) + slot
                        tl.atomic_add(at, ticks, due & (distance < high), "relaxed")
                    else:
                        inside = due & (found < high * high)
                        overlap += inside.to(tl.int32)
                        tl.atomic_add(tally.counts + unit, ticks, inside, "relaxed")
                        at = tally.marks + row * n_marks + (unit >> 5)
                        tl.atomic_or(at, 1 << (unit & 31), inside, "relaxed")
                    least = tl.min(bounds, 1)
                    due &= least <= 0
            tiles, first = tiles >> 1, first + TILE
    if not BINNED:
        tl.store(tally.overlap + row, overlap, real)


def shrink(n_features: int) -> float:
    """What makes |x|^2 + |w|^2 small enough that float64's errors cannot lift a bound too high."""
    return 1 - (n_features + 8) * _ROUNDING.value


@triton.jit
def _shrunk(squares: tl.tensor, n_features: int) -> tl.tensor:
    return squares - squares * (tl.cast(n_features + 8, tl.float64) * _ROUNDING)


@triton.jit
def _own_rows(short: Shortlist, n_rows: int) -> tuple[tl.tensor, tl.tensor]:
    place = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    return tl.load(short.order + place, place < n_rows, 0), place < n_rows


@triton.jit
def _either(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def _any_of(words: tl.tensor, real: tl.tensor) -> tl.tensor:
    return tl.reduce(tl.load(words, real, 0), 0, _either).to(tl.uint32, bitcast=True)


@triton.jit
def _row_floors(rows: tl.tensor, row: tl.tensor, real: tl.tensor, n_features: int) -> tl.tensor:
    squares = tl.zeros([ROWS, 16], tl.float64)
    for start in range(0, n_features, 16):
        x = load_rows(rows, row, real, start, n_features).to(tl.float64)
        squares += tl.where(x == x, x * x, 0.0)
    return _shrunk(tl.sum(squares, 1), n_features)


@triton.jit
def _bounds(
    rows: tl.tensor,
    row: tl.tensor,
    real: tl.tensor,
    floor: tl.tensor,
    table: Table,
    first: int,
    n_features: int,
    GAPPY: tl.constexpr,
) -> tl.tensor:
    """(ROWS, TILE) float32, none above ``|x - w|^2 - radius^2``, and infinite only for padding."""
    place, width = first + tl.arange(0, TILE), tl.cdiv(n_features, 16) * 16
    w_at = table.weights + place[None, :].to(tl.int64) * width + tl.arange(0, 16)[:, None]
    sums = floor[:, None] + tl.load(table.floors + place)[None, :]
    for start in range(0, n_features, 16):
        x, w = load_rows(rows, row, real, start, n_features).to(tl.float64), tl.load(w_at + start)
        if GAPPY:
            present = _shrunk(tl.where(x == x, 1.0, 0.0).to(tl.float64), n_features)
            sums = tl.dot(present, w * w, sums, out_dtype=tl.float64)
            x = tl.where(x == x, x, 0.0)
        sums = tl.dot(-2 * x, w, sums, out_dtype=tl.float64)
    single = tl.minimum(sums.to(tl.float32), 1e38) * (1 - 2.0**-22) - 1e-37
    return tl.where(tl.load(table.numbers + place)[None, :] >= 0, single, INF)


@triton.jit
def _take(
    bounds: tl.tensor,
    least: tl.tensor,
    rows: tl.tensor,
    row: tl.tensor,
    table: Table,
    first: int,
    n_features: int,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Strike out each row's `least` bound, and give that unit and its squared distance."""
    columns = tl.arange(0, TILE)[None, :]
    column = tl.min(tl.where(bounds == least[:, None], columns, TILE - 1), 1)
    place, width = (first + column).to(tl.int64), tl.cdiv(n_features, 16) * 16
    squares = tl.zeros([ROWS, 16], tl.float64)
    for start in range(0, n_features, 16):
        x = load_rows(rows, row, row >= 0, start, n_features).to(tl.float64)
        step = x - load_rows(table.weights, place, row >= 0, start, width)
        squares += tl.where(step == step, step * step, 0.0)
    struck = tl.where(columns == column[:, None], INF, bounds)
    return struck, tl.load(table.numbers + place), tl.sum(squares, 1)
