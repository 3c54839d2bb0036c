"""Rows arranged for the search: sorted so that neighbours share a tile, with a box round each.

A *tile* is 64 rows, stored transposed so that a vector's lanes are rows. A *group* is 64 tiles,
and their boxes are stored the same way, so that lanes are boxes. So are the boxes of 64 groups.

Where boxes would prune nothing, rows are tiled as they come, with none: see `boxless`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dsom.kernels.codes import KIND, as_words, encode, grain, length_of, squared_offset
from dsom.kernels.compiler import inner, kernel
from dsom.kernels.projection import Projection, rounding
from dsom.kernels.simd import (
    DOUBLES,
    PIECE,
    maximum,
    minimum,
    piece,
    pieces,
    prefetch,
    store,
)
from dsom.kernels.threads import VALUE_COST, portions, share

TILE_ROWS = 64
GROUP_ROWS = TILE_ROWS * TILE_ROWS
_SORT_AXES = 16
_BUCKETS = 256


class Boxes(NamedTuple):
    centre: np.ndarray  # (n / 64, width, 64)
    half: np.ndarray  # (n / 64, width, 64): half of each side
    radius: np.ndarray  # (n / 64, 64): of a ball about the centre that holds the rows
    offset: np.ndarray  # (n / 64, 64): the centre's distance from the origin


class Tiles(NamedTuple):
    rows: np.ndarray  # (n, features), in the data's own axes
    sample_weight: np.ndarray  # (n,), or empty for ones
    precision: np.ndarray  # (n, features): what each squared difference counts for; or empty
    stretch: np.ndarray  # (n,): what a row's squared distances are multiplied by; or empty
    order: np.ndarray  # (n,) each row's place in the input
    points: np.ndarray  # (tiles, words, 64): codes of the projected rows, about `centres`
    centres: np.ndarray  # (tiles, width)
    lengths: np.ndarray  # (tiles, 64): of the rows that were coded, if there are no boxes
    boxes: Boxes
    groups: Boxes
    rounding: float
    grain: float  # the relative error of a product of two codes
    screens: bool
    boxless: bool
    gappy: bool  # rows have missing values, or a precision


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, and that a vector may read past the end of."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64 + 4 * TILE_ROWS, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def zeros(shape: tuple[int, ...]) -> np.ndarray:
    sums = aligned(shape, np.float64)
    sums.fill(0)
    return sums


def padded(n: int, multiple: int = DOUBLES) -> int:
    return -(-n // multiple) * multiple


def new_code(width: int) -> np.ndarray:
    """Room for one row's code."""
    return aligned((padded(width, PIECE),), KIND)


def new_points(n_rows: int, width: int) -> np.ndarray:
    """Room for the rows' codes, in tiles."""
    code = new_code(0)
    shape = -(-n_rows // TILE_ROWS), -(-width * code.itemsize // 4), TILE_ROWS
    return aligned(shape, as_words(code).dtype)


def take(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    taken = aligned((len(order), rows.shape[1]))
    share(
        lambda run: np.take(rows, order[run], axis=0, out=taken[run], mode="clip"),
        portions(len(order), VALUE_COST * rows.shape[1]),
    )
    return taken


def arrange(
    rows: np.ndarray,
    weights: np.ndarray | None,
    chosen: np.ndarray,
    projection: Projection,
    features: np.ndarray | None = None,
) -> Tiles:
    """Tile the `chosen` rows, which have all features, or just the projection's `features`."""
    some = rows if len(chosen) == len(rows) else take(rows, chosen)
    points = projection.project(some if features is None else np.take(some, features, axis=1))
    order = np.arange(len(chosen), dtype=np.uint32)
    scratch = np.empty_like(order), np.empty(len(order), np.float32)
    _sort(points, order, *scratch, np.empty(_BUCKETS + 1, int), np.empty((256, 2), int))
    code, tiled = new_code(points.shape[1]), new_points(*points.shape)
    n_tiles, width = len(tiled), points.shape[1]
    ends = np.empty((2, n_tiles, len(code)), np.float32)
    centres = aligned((n_tiles, width))
    radius = np.empty(n_tiles, np.float32)
    _fill_tiles(points, order, ends, centres, radius, code, as_words(code), tiled)
    low, high = ends[:, :, :width]
    starts = np.arange(0, n_tiles, TILE_ROWS)
    group_low, group_high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
    group_radius = np.linalg.norm(group_high - group_low, axis=1) / 2
    order = order if some is rows else chosen[order].astype(np.uint32)
    stretch = (
        np.empty(0) if features is None else np.full(len(order), rows.shape[1] / len(features))
    )
    return Tiles(
        rows=take(rows, order),
        sample_weight=np.empty(0) if weights is None else weights[order],
        precision=np.empty((0, 0), np.float32),
        stretch=stretch,
        order=order,
        points=tiled,
        centres=centres,
        lengths=np.empty((0, 0), np.float32),
        boxes=_boxes(low, high, radius),
        groups=_boxes(group_low, group_high, group_radius),
        rounding=rounding(rows.shape[1], width),
        grain=grain(KIND, width) + rounding(0, width),
        screens=projection.screens,
        boxless=False,
        gappy=features is not None,
    )


def _boxes(low: np.ndarray, high: np.ndarray, radius: np.ndarray) -> Boxes:
    # Spare lanes repeat the last box.
    index = np.minimum(np.arange(padded(len(low), TILE_ROWS)), len(low) - 1).reshape(-1, TILE_ROWS)
    centre, half = (low + high) / 2, (high - low) / 2
    in_lanes = aligned((2, len(index), low.shape[1], TILE_ROWS))
    in_lanes[0], in_lanes[1] = centre[index].swapaxes(1, 2), half[index].swapaxes(1, 2)
    return Boxes(in_lanes[0], in_lanes[1], radius[index], np.linalg.norm(centre, axis=1)[index])


@kernel
def _sort(
    points: np.ndarray,
    order: np.ndarray,
    moved: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Put `order` in k-d order, cutting only between groups, and within them between tiles.

    A cut need not be at the exact median, so one counting sort on a coarse key makes it.
    """
    stack[0, 0], stack[0, 1], depth = 0, len(order), 1
    while depth:
        depth -= 1
        first, past = stack[depth, 0], stack[depth, 1]
        part, n = order[first:past], past - first
        if n <= TILE_ROWS:
            continue
        axis, low, high = _widest_axis(points, part)
        buckets = min(_BUCKETS, n // 4)
        scale = np.float32((buckets - 2) / max(high - low, 1e-30))
        for i in range(n):
            keys[i], moved[i] = points[part[i], np.uint64(axis)], part[i]
        for i in range(n):
            key = (keys[i] - low) * scale + np.float32(1)
            keys[i] = min(key, np.float32(buckets - 1)) if key > 0 else 0
        starts[: buckets + 1] = 0
        for i in range(n):
            starts[np.uint32(keys[i]) + np.uint32(1)] += 1
        for bucket in range(buckets):
            starts[bucket + 1] += starts[bucket]
        for i in range(n):
            own = np.uint32(keys[i])
            part[np.uint64(starts[own])] = moved[i]
            starts[own] += 1
        whole = GROUP_ROWS if n > GROUP_ROWS else TILE_ROWS
        cut = first + (n + whole) // (2 * whole) * whole
        stack[depth, 1], stack[depth + 1, 0], stack[depth + 1, 1] = cut, cut, past
        depth += 2


@inner
def _widest_axis(points: np.ndarray, part: np.ndarray) -> tuple[int, np.float32, np.float32]:
    """The axis along which a few of the rows are farthest apart, and their range on it."""
    step = max(len(part) // 64, 8)
    best, widest, best_low, best_high = 0, np.float32(-1), np.float32(0), np.float32(0)
    for axis in range(min(points.shape[1], _SORT_AXES)):
        low = high = last = points[part[0], axis]
        width = np.float32(0)
        for i in range(step, len(part), step):
            value = points[part[i], axis]
            low, high = min(low, value), max(high, value)
            width += abs(value - points[part[i // 2], axis]) + abs(value - last)
            last = value
        if width > widest:
            best, widest, best_low, best_high = axis, width, low, high
    return best, best_low, best_high


@kernel
def _fill_tiles(
    points: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    centres: np.ndarray,
    radius: np.ndarray,
    code: np.ndarray,
    code_words: np.ndarray,
    tiled: np.ndarray,
) -> None:
    width = points.shape[1]
    for tile in range(len(tiled)):
        rows = order[tile * TILE_ROWS : (tile + 1) * TILE_ROWS]
        for row in order[(tile + 1) * TILE_ROWS : (tile + 2) * TILE_ROWS]:
            for k in range(0, width + PIECE, PIECE):
                prefetch(points, (row, k))
        for k in range(0, width, PIECE):
            low, high = pieces(np.inf), pieces(-np.inf)
            for row in rows:
                x = piece(points, (row, k), width - k)
                low, high = minimum(x, low), maximum(x, high)
            store(ends, (0, tile, k), low)
            store(ends, (1, tile, k), high)
            # This overruns into the next tile's centre, or at the end into the array's padding.
            store(centres, (tile, k), (low + high) * 0.5)
        longest = np.float32(0)
        for row in rows:
            squared = squared_offset(points, row, centres, tile)
            longest = max(longest, squared if squared == squared else np.float32(np.inf))
        radius[tile] = length_of(longest)
        for lane in range(TILE_ROWS):  # spare lanes repeat the last row
            encode(points, rows[min(lane, len(rows) - 1)], centres, tile, radius[tile], code)
            for k in range(tiled.shape[1]):
                tiled[tile, k, lane] = code_words[k]
