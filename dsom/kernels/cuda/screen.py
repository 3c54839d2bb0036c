"""The screen: which tiles of units can hold a row's winners, found in float16 on tensor cores.

A unit's *score* is ``x . w - bias``, and the nearest unit has the highest. With x' and w' the
float16 copies of x and w,

    |x . w - x' . w'| <= |x - x'| |w'| + |x| |w - w'|.

Both residuals are measured, so the bound holds whatever was rounded away. Only each tile's highest
score leaves the chip.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = tl.constexpr(128)  # units that are kept or ruled out together
WORD = tl.constexpr(24)  # tiles that share an integer, with a bit each
INFINITY = tl.constexpr(float("inf"))
_DEPTH = 64  # features in one product, at most
_NARROW = {"ROWS": 128, "num_warps": 4, "num_stages": 3}
_WIDE = {"ROWS": 128, "num_warps": 4, "num_stages": 3}
_KEEP_ROWS = 256


class Halves(NamedTuple):
    """Vectors in float16, padded with zeros to whole products."""

    digits: Tensor  # (n, width)
    scale: Tensor  # (n,): the power of two that gives the digits their true size
    length: Tensor  # (n,): |v|
    blur: Tensor  # (n,): |v - v'|

    @classmethod
    def of(cls, vectors: Tensor, alike: bool = False) -> "Halves":
        """Of float32 vectors. Those that are scaled `alike` share the largest one's scale."""
        n, n_features = vectors.shape
        largest = torch.linalg.vector_norm(vectors, torch.inf, dim=1)
        largest = largest.amax().expand(n) if alike else largest
        # The exponent's bits alone are a power of two. float16 ends just under 2^16.
        power = (largest.clamp(min=1e-14).view(torch.int32) & 0x7F800000).view(torch.float32)
        scale = power * 2.0**-14
        scaled, depth = vectors / scale[:, None], _depth(n_features)
        digits = vectors.new_zeros((n, triton.cdiv(n_features, depth) * depth), dtype=torch.float16)
        digits[:, :n_features] = scaled
        length = scaled.norm(dim=1)
        blur = scaled.sub_(digits[:, :n_features]).norm(dim=1)
        # The constant is more than squares can lose to underflow.
        return cls(digits, scale, (length + 1e-15) * scale, (blur + 1e-15) * scale)


class Targets(NamedTuple):
    """Units as the screen sees them, in whole tiles."""

    halves: Halves
    bias: Tensor  # infinite for padding
    extremes: Tensor  # (tiles, 3): the greatest length, blur and bias in each

    @classmethod
    def of(cls, vectors: Tensor, bias: Tensor, real: Tensor) -> "Targets":
        halves, bias = Halves.of(vectors, alike=True), bias.float()
        sizes = torch.stack([halves.length, halves.blur, bias], dim=1).view(-1, TILE.value, 3)
        return cls(halves, bias.where(real, torch.inf), sizes.amax(dim=1))


class Shortlist(NamedTuple):
    order: Tensor  # the rows, so that those with the same two best tiles are together
    tiles: Tensor  # (words, rows): a bit for each tile that a row cannot rule out


def shortlist(rows: Halves, units: Targets, rank: int) -> Shortlist:
    """The tiles that may hold each row's `rank` (1 or 2) highest scores."""
    (n, width), n_tiles = rows.digits.shape, len(units.extremes)
    highest = rows.scale.new_empty((n_tiles, n))
    tiles = rows.scale.new_empty((triton.cdiv(n_tiles, WORD.value), n), dtype=torch.int32)
    keys, depth = tiles.new_empty(n), _depth(width)
    launch = _NARROW if width == depth else _WIDE
    given = rows.digits, rows.scale, units.halves.digits, units.halves.scale, units.bias, highest
    _highest[triton.cdiv(n, launch["ROWS"]),](
        *given, n, n_tiles, width, depth, width == depth, **launch
    )
    given = rows.length, rows.blur, units.extremes, highest, tiles, keys
    _keep[triton.cdiv(n, _KEEP_ROWS),](*given, n, n_tiles, width, rank, _KEEP_ROWS)
    return Shortlist(keys.argsort(), tiles)


def _depth(n_features: int) -> int:
    return min(max(triton.next_power_of_2(n_features), 16), _DEPTH)


@triton.jit(do_not_specialize=["n", "n_tiles"])
def _highest(
    rows: tl.tensor,
    row_scales: tl.tensor,
    units: tl.tensor,
    unit_scale: tl.tensor,
    bias: tl.tensor,
    highest: tl.tensor,
    n: int,
    n_tiles: int,
    width: int,
    DEPTH: tl.constexpr,
    NARROW: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    # Past the last row, a program does the last one again.
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1)
    k, unit = tl.arange(0, DEPTH), tl.arange(0, TILE)
    x_at = rows + row[:, None].to(tl.int64) * width + k[None, :]
    w_at = units + unit[None, :] * width + k[:, None]
    factor = tl.load(row_scales + row) * tl.load(unit_scale)
    if NARROW:  # The rows stay on the chip.
        x = tl.load(x_at)
    for tile in tl.range(n_tiles, flatten=not NARROW):
        first = tl.cast(tile * TILE, tl.int64)
        if NARROW:
            products = tl.dot(x, tl.load(w_at + first * width))
        else:
            products = tl.zeros([ROWS, TILE], tl.float32)
            for start in range(0, width, DEPTH):
                products = tl.dot(
                    tl.load(x_at + start), tl.load(w_at + first * width + start), products
                )
        scores = products * factor[:, None] - tl.load(bias + first + unit)[None, :]
        tl.store(highest + tile * n + row, tl.max(scores, 1))


@triton.jit
def _bracket(
    score: tl.tensor, length: tl.tensor, blur: tl.tensor, extremes: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Bounds on a tile's true highest score. The constant covers underflow; overflow gives none."""
    w_length, w_blur, bias = tl.load(extremes), tl.load(extremes + 1), tl.load(extremes + 2)
    error = 1.01 * (blur * (w_length + w_blur) + length * w_blur) + 2.0**-21 * bias + 1e-30
    known = tl.abs(score) + error < INFINITY
    return tl.where(known, score - error, -INFINITY), tl.where(known, score + error, INFINITY)


@triton.jit(do_not_specialize=["n", "n_tiles", "width", "rank"])
def _keep(
    lengths: tl.tensor,
    blurs: tl.tensor,
    extremes: tl.tensor,
    highest: tl.tensor,
    tiles: tl.tensor,
    keys: tl.tensor,
    n: int,
    n_tiles: int,
    width: int,
    rank: int,
    ROWS: tl.constexpr,
) -> None:
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), n - 1)
    length, blur = tl.load(lengths + row), tl.load(blurs + row)
    # Tensor cores truncate as they add, so allow two steps of float32 for each term.
    blur += (length + blur) * ((width + 8) * 2.0**-22)
    best, second = tl.full([ROWS], -INFINITY, tl.float32), tl.full([ROWS], -INFINITY, tl.float32)
    leader, runner_up = tl.zeros([ROWS], tl.int32), tl.zeros([ROWS], tl.int32)
    for tile in tl.range(n_tiles, loop_unroll_factor=4):
        low, _ = _bracket(tl.load(highest + tile * n + row), length, blur, extremes + 3 * tile)
        runner_up = tl.where(low > best, leader, tl.where(low > second, tile, runner_up))
        leader = tl.where(low > best, tile, leader)
        best, second = tl.maximum(best, low), tl.maximum(second, tl.minimum(best, low))
    tl.store(keys + row, leader * n_tiles + runner_up)
    limit = tl.where(rank == 1, best, second)
    for first in range(0, n_tiles, WORD):
        word = tl.zeros([ROWS], tl.int32)
        for tile in tl.range(first, tl.minimum(first + WORD, n_tiles), loop_unroll_factor=4):
            _, high = _bracket(tl.load(highest + tile * n + row), length, blur, extremes + 3 * tile)
            word |= (high >= limit).to(tl.int32) << (tile - first)
        tl.store(tiles + first // WORD * n + row, word)
