"""The screen: which tiles of units can matter to a row, found in float16 on the tensor cores.

A unit's *score* is ``bias - 2 x.w``. With x' and w' the float16 copies of x and w,

    |x.w - x'.w'| <= |x - x'| |w'| + |x| |w - w'|,

and the two residuals are measured, so the bound holds whatever was rounded away. Only each tile's
least score leaves the chip.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = tl.constexpr(128)  # units that are kept or ruled out together
INF = tl.constexpr(float("inf"))
_DEPTH = tl.constexpr(64)  # features in one product
_ROWS = tl.constexpr(128)
_LAUNCH = {"num_warps": 4, "num_stages": 3}


class Halves(NamedTuple):
    """Vectors in float16, padded with zeros to whole tiles and products."""

    digits: Tensor
    scale: Tensor  # a power of two, shared within a tile, that gives `digits` their true size
    length: Tensor  # |v|
    blur: Tensor  # |v - v'|


class Targets(NamedTuple):
    """Units as the screen sees them."""

    halves: Halves
    bias: Tensor  # infinite for padding
    extremes: Tensor  # (tiles, 3): the greatest length, blur and size of bias in each tile


class Shortlist(NamedTuple):
    order: Tensor  # the rows, so that those with the same two best tiles are together
    tiles: Tensor  # (tiles / 32, padded rows): a bit for each tile that a row cannot rule out


def halve(vectors: Tensor) -> Halves:
    n, n_features = vectors.shape
    padded, width = round_up(n, _ROWS.value), round_up(n_features, _DEPTH.value)
    digits = vectors.new_empty((padded, width), dtype=torch.float16)
    halves = Halves(digits, *vectors.new_empty((3, padded)))
    _halve[(padded // TILE.value,)](vectors, halves, n, n_features, width, num_warps=8)
    return halves


def targets(vectors: Tensor, bias: Tensor) -> Targets:
    halves = halve(vectors)
    padded = halves.length.new_zeros(len(halves.length))
    padded[: len(bias)] = bias
    sizes = torch.stack([halves.length, halves.blur, padded.abs()], dim=1)
    padded[len(bias) :] = INF.value
    return Targets(halves, padded, sizes.view(-1, TILE.value, 3).amax(dim=1))


def shortlist(points: Tensor, units: Targets, rank: int) -> Shortlist:
    """The tiles that may hold a row's `rank` best scores or, if 0, a score below -|x|^2."""
    rows, n_tiles = halve(points), len(units.extremes)
    padded, width = rows.digits.shape
    minima = points.new_empty((n_tiles, padded))
    tiles = points.new_empty((triton.cdiv(n_tiles, 32), padded), dtype=torch.int32)
    keys = tiles.new_empty(padded)
    grid = (padded // _ROWS.value,)
    _minima[grid](rows, units, minima, n_tiles, padded, width, width == _DEPTH.value, **_LAUNCH)
    _keep[grid](rows, units.extremes, minima, tiles, keys, n_tiles, padded, width, rank)
    return Shortlist(keys[: len(points)].argsort(), tiles)


def round_up(n: int, step: int) -> int:
    return -(-n // step) * step


@triton.jit(do_not_specialize=["n", "n_features"])
def _halve(vectors: tl.tensor, out: Halves, n: int, n_features: int, width: int) -> None:
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    top = tl.full([TILE, 16], 1e-30, tl.float32)
    for start in range(0, n_features, 16):
        top = tl.maximum(top, tl.abs(load_rows(vectors, row, row < n, start, n_features)))
    exponent = tl.max(top).to(tl.int32, bitcast=True) & 0x7F800000
    scale = exponent.to(tl.float32, bitcast=True) * 2.0**-14  # float16 ends just under 2^16
    length, blur = tl.zeros([TILE, 16], tl.float64), tl.zeros([TILE, 16], tl.float64)
    for start in range(0, width, 16):
        single = load_rows(vectors, row, row < n, start, n_features)
        half = (single * (1 / scale)).to(tl.float16)
        tl.store(out.digits + row[:, None] * width + start + tl.arange(0, 16)[None, :], half)
        double = single.to(tl.float64)
        lost = double - half.to(tl.float64) * scale.to(tl.float64)
        length += double * double
        blur += lost * lost
    tl.store(out.scale + row, scale)
    tl.store(out.length + row, tl.sqrt(tl.sum(length, 1)).to(tl.float32))
    tl.store(out.blur + row, tl.sqrt(tl.sum(blur, 1)).to(tl.float32))


@triton.jit
def load_rows(
    rows: tl.tensor, row: tl.tensor, real: tl.tensor, start: int, n_features: int
) -> tl.tensor:
    """16 features of each of these rows, with zeros past the ends."""
    k = start + tl.arange(0, 16)[None, :]
    return tl.load(rows + row[:, None] * n_features + k, real[:, None] & (k < n_features), 0.0)


@triton.jit(do_not_specialize=["n_tiles"])
def _minima(
    rows: Halves,
    units: Targets,
    minima: tl.tensor,
    n_tiles: int,
    padded: int,
    width: int,
    NARROW: tl.constexpr,
) -> None:
    row, k = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), tl.arange(0, _DEPTH)
    x_at = rows.digits + row[:, None].to(tl.int64) * width + k[None, :]
    x, factor = tl.load(x_at), -2 * tl.load(rows.scale + row)
    for tile in range(n_tiles):
        unit = tile * TILE + tl.arange(0, TILE)
        w_at = units.halves.digits + unit[None, :].to(tl.int64) * width + k[:, None]
        if NARROW:  # the rows stay on the chip
            products = tl.dot(x, tl.load(w_at))
        else:
            products = tl.zeros([_ROWS, TILE], tl.float32)
            for start in range(0, width, _DEPTH):
                products = tl.dot(tl.load(x_at + start), tl.load(w_at + start), products)
        both = factor * tl.load(units.halves.scale + tile * TILE)
        scores = products * both[:, None] + tl.load(units.bias + unit)[None, :]
        tl.store(minima + tile * padded + row, tl.min(scores, 1))


@triton.jit
def _bracket(
    least: tl.tensor, length: tl.tensor, blur: tl.tensor, extremes: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Bounds on a tile's true least score. The constant covers underflow; overflow gives none."""
    w_length, w_blur, bias = tl.load(extremes), tl.load(extremes + 1), tl.load(extremes + 2)
    error = 2.02 * (blur * (w_length + w_blur) + length * w_blur) + 2.0**-21 * bias + 1e-24
    known = tl.abs(least) + error < INF
    return tl.where(known, least - error, -INF), tl.where(known, least + error, INF)


@triton.jit(do_not_specialize=["n_tiles", "rank"])
def _keep(
    rows: Halves,
    extremes: tl.tensor,
    minima: tl.tensor,
    tiles: tl.tensor,
    keys: tl.tensor,
    n_tiles: int,
    padded: int,
    width: int,
    rank: int,
) -> None:
    row = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS)
    length, blur = tl.load(rows.length + row), tl.load(rows.blur + row)
    # Tensor cores truncate as they add: allow two float32 steps for each term.
    blur += (length + blur) * ((width + 8) * 2.0**-22)
    best, second = tl.full([_ROWS], INF, tl.float32), tl.full([_ROWS], INF, tl.float32)
    leader, runner_up = tl.zeros([_ROWS], tl.int32), tl.zeros([_ROWS], tl.int32)
    for tile in tl.range(n_tiles, loop_unroll_factor=4):
        high = _bracket(tl.load(minima + tile * padded + row), length, blur, extremes + 3 * tile)[1]
        runner_up = tl.where(high < best, leader, tl.where(high < second, tile, runner_up))
        leader = tl.where(high < best, tile, leader)
        best, second = tl.minimum(best, high), tl.minimum(second, tl.maximum(best, high))
    tl.store(keys + row, leader * n_tiles + runner_up)

    origin = -tl.minimum(length * length, 1e38) * (1 - 2.0**-20)
    limit = tl.where(rank == 0, origin, tl.where(rank == 1, best, second))
    for first in range(0, n_tiles, 32):
        word = tl.zeros([_ROWS], tl.int32)
        for tile in tl.range(first, tl.minimum(first + 32, n_tiles), loop_unroll_factor=4):
            least = tl.load(minima + tile * padded + row)
            low = _bracket(least, length, blur, extremes + 3 * tile)[0]
            word |= (low <= limit).to(tl.int32) << (tile - first)
        tl.store(tiles + first // 32 * padded + row, word)
