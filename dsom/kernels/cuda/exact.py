"""The exact check: take rows through the tiles that the screen left, in float64.

A product of the rows and a tile gives each distance a lower bound. Units are then measured from
differences, most promising first, until no bound is below a row's winner. So the winners are those
of float64 arithmetic, and among equals the lowest unit wins.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsom.kernels.cuda.screen import INFINITY, TILE, WORD, Shortlist

_LAUNCH = {"ROWS": 32, "DEPTH": 16, "num_warps": 4, "num_stages": 2}


class Terms(NamedTuple):
    """Rows, whose squared distances are ``stretch * sum(emphasis * (row - unit)^2)``."""

    rows: Tensor  # (n, features) float32, with 0 for what is missing
    emphasis: Tensor | None  # (n, features) float64, at most 1; or None for ones
    stretch: Tensor | None  # (n,)
    counted: Tensor  # (n,): whether the row has a value and some weight


class Table(NamedTuple):
    """The units in whole tiles."""

    numbers: Tensor  # -1 for padding
    weights: Tensor  # float32
    squares: Tensor  # float64: their squared lengths


def nearest(terms: Terms, short: Shortlist, table: Table, rank: int) -> tuple[Tensor, Tensor]:
    """(rows, rank): the nearest units and their squared distances; -1 and NaN if not counted."""
    n, n_features = terms.rows.shape
    winners = terms.rows.new_empty((n, 2), dtype=torch.int32)
    squared = terms.rows.new_empty((n, 2), dtype=torch.float64)
    given = terms.rows, terms.emphasis, terms.counted, *short, *table, winners, squared
    _check[triton.cdiv(n, _LAUNCH["ROWS"]),](
        *given, n, n_features, len(short.tiles), rank, **_LAUNCH
    )
    if terms.stretch is not None:
        squared *= terms.stretch[:, None]
    return winners[:, :rank], squared[:, :rank]


@triton.jit
def _piece(array: tl.tensor, at: tl.tensor, start: int, d: int, DEPTH: tl.constexpr) -> tl.tensor:
    """Some features of these rows in float64, with zeros past the last."""
    k = start + tl.arange(0, DEPTH)[None, :]
    return tl.load(array + at[:, None].to(tl.int64) * d + k, k < d, 0.0).to(tl.float64)


@triton.jit
def _squared_distances(
    rows: tl.tensor,
    emphasis: tl.tensor,
    row: tl.tensor,
    weights: tl.tensor,
    unit: tl.tensor,
    d: int,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """From each row to its own `unit`, or with no weights, to the origin."""
    sums = tl.zeros([row.shape[0], DEPTH], tl.float64)
    for start in range(0, d, DEPTH):
        step = _piece(rows, row, start, d, DEPTH)
        if weights is not None:
            step -= _piece(weights, unit, start, d, DEPTH)
        if emphasis is None:
            sums += step * step
        else:
            sums += step * step * _piece(emphasis, row, start, d, DEPTH)
    return tl.sum(sums, 1)


@triton.jit
def _lower_bounds(
    rows: tl.tensor,
    emphasis: tl.tensor,
    row: tl.tensor,
    own: tl.tensor,
    weights: tl.tensor,
    squares: tl.tensor,
    unit: tl.tensor,
    d: int,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """(rows, units): |x|^2 + |w|^2 - 2 x . w, less the most that rounding can have added."""
    products, theirs = tl.zeros([row.shape[0], TILE], tl.float64), tl.load(squares + unit)[None, :]
    if emphasis is not None:
        theirs = tl.zeros([row.shape[0], TILE], tl.float64)
    for start in range(0, d, DEPTH):
        x, w = _piece(rows, row, start, d, DEPTH), tl.trans(_piece(weights, unit, start, d, DEPTH))
        if emphasis is not None:
            shares = _piece(emphasis, row, start, d, DEPTH)
            x, theirs = x * shares, tl.dot(shares, w * w, theirs, out_dtype=tl.float64)
        products = tl.dot(x, w, products, out_dtype=tl.float64)
    sizes = own[:, None] + theirs
    return sizes - 2 * products - sizes * (tl.cast(d + 8, tl.float64) * 2.0**-50)


@triton.jit
def _either(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit(do_not_specialize=["n", "n_words", "rank"])
def _check(
    rows: tl.tensor,
    emphasis: tl.tensor,
    counted: tl.tensor,
    order: tl.tensor,
    tiles: tl.tensor,
    numbers: tl.tensor,
    weights: tl.tensor,
    squares: tl.tensor,
    winners: tl.tensor,
    squared: tl.tensor,
    n: int,
    d: int,
    n_words: int,
    rank: int,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    row = tl.load(order + tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1))
    real, lane = tl.load(counted + row), tl.arange(0, TILE)
    own = _squared_distances(rows, emphasis, row, None, row, d, DEPTH)
    best, second = tl.full([ROWS], INFINITY, tl.float64), tl.full([ROWS], INFINITY, tl.float64)
    winner, runner_up = tl.full([ROWS], -1, tl.int32), tl.full([ROWS], -1, tl.int32)
    for word in range(n_words):
        wanted = tl.where(real, tl.load(tiles + word * n + row), 0)
        left = tl.reduce(wanted, 0, _either)
        while left != 0:
            bit = left & -left
            left ^= bit
            # As a float, a power of two has its logarithm in the exponent's bits.
            first = (
                word * WORD + (bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
            ) * TILE
            bounds = _lower_bounds(
                rows, emphasis, row, own, weights, squares, first + lane, d, DEPTH
            )
            open_ = ((wanted & bit) != 0)[:, None] & (tl.load(numbers + first + lane) >= 0)[None, :]
            bounds = tl.where(open_, bounds, INFINITY)
            least = tl.min(bounds, 1)
            hopeful = (least <= tl.where(rank == 1, best, second)) & (least < INFINITY)
            while tl.max(hopeful.to(tl.int32), 0) != 0:
                place = tl.min(tl.where(bounds == least[:, None], lane[None, :], TILE - 1), 1)
                found = _squared_distances(rows, emphasis, row, weights, first + place, d, DEPTH)
                unit = tl.load(numbers + first + place)
                wins = hopeful & ((found < best) | ((found == best) & (unit < winner)))
                follows = hopeful & ((found < second) | ((found == second) & (unit < runner_up)))
                second = tl.where(wins, best, tl.where(follows, found, second))
                runner_up = tl.where(wins, winner, tl.where(follows, unit, runner_up))
                best, winner = tl.where(wins, found, best), tl.where(wins, unit, winner)
                bounds = tl.where(lane[None, :] == place[:, None], INFINITY, bounds)
                least = tl.min(bounds, 1)
                hopeful = (least <= tl.where(rank == 1, best, second)) & (least < INFINITY)
    tl.store(winners + 2 * row, winner)
    tl.store(winners + 2 * row + 1, runner_up)
    tl.store(squared + 2 * row, tl.where(real, best, float("nan")))
    tl.store(squared + 2 * row + 1, tl.where(real, second, float("nan")))
