"""The search: scan a block against its shortlist in float32, and settle doubts in float64.

With c the block's centre, ``|x - w|^2 = |w - c|^2 - 2 (x - c).w + (terms in x alone)``. The first
two terms are the unit's *score*: one multiply-add per feature, with an error that scales with the
block's size. Where the best scores are closer than that error, or are only a screen's lower
bounds, the units in question are measured in full. So winners are those of float64 arithmetic,
whatever the frame, the blocks or the processor, and among equals the lowest unit wins.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.pruning import Shortlist, narrow, new_shortlist, reach_squared
from dsom.kernels.simd import (
    DOUBLES,
    LANES,
    Lanes,
    bits,
    doubles,
    floats,
    fma,
    inlined,
    kernel,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
    total,
    where,
    widen,
)
from dsom.kernels.tiles import BLOCK, Tiles, aligned
from dsom.kernels.values import read_only


class Search(NamedTuple):
    """One search's units, and what it has found for the current block."""

    weights: np.ndarray  # (M, features)
    shortlist: Shortlist
    scores: np.ndarray  # (M + 3, 64)
    leaders: np.ndarray  # (3, 64): the best score, the next best, and the best's unit
    limit: np.ndarray  # (64,): a unit that scores above it is out of the running
    base: np.ndarray  # (64,): the terms in x alone
    winners: np.ndarray  # (2, 64): the nearest units
    squared: np.ndarray  # (2, 64): their squared distances


def new_search(
    weights: np.ndarray, table: np.ndarray, units: np.ndarray, rank: int, radii: np.ndarray
) -> Search:
    return Search(
        read_only(weights),
        new_shortlist(read_only(table), units, rank, radii),
        aligned((len(units) + 3, BLOCK)),
        aligned((3, BLOCK)),
        aligned((BLOCK,)),
        aligned((BLOCK,)),
        np.zeros((2, BLOCK), np.uint32),
        np.empty((2, BLOCK)),
    )


@inlined
def squared_distance(rows: np.ndarray, row: int, weights: np.ndarray, unit: int) -> float:
    """In float64, over the features that the row has."""
    n_features, squared = rows.shape[1], doubles(0)
    whole = n_features - n_features % DOUBLES
    for k in range(0, whole, DOUBLES):
        step = widen(rows, (row, k), DOUBLES) - widen(weights, (unit, k), DOUBLES)
        squared += maximum(step * step, 0)  # NaN becomes 0
    left = n_features - whole
    if left:
        tail = widen(rows, (row, whole), left) - widen(weights, (unit, whole), left)
        squared += maximum(tail * tail, 0)
    return total(squared)


@inlined
def _at_least(tiles: Tiles, row: int, weights: np.ndarray, unit: int) -> float:
    """A lower bound on a squared distance, in float32: for wide rows, a third of the cost."""
    squared = floats(0)
    for k in range(0, tiles.rows.shape[1] - LANES + 1, LANES):
        step = load(tiles.rows, (row, k)) - load(weights, (unit, k))
        squared = fma(step, step, squared)
    bound = total(squared) * (1 - 2.0**-22 * (8 + tiles.rows.shape[1] / LANES))
    return bound if 1e-30 < bound < np.inf else 0


@kernel
def _scan(tiles: Tiles, block: int, count: int, search: Search) -> None:
    """Score the shortlist, four units at a time, and keep the running leaders."""
    table, units, gaps = search.shortlist.table, search.shortlist.units, search.shortlist.gaps
    for spare in range(count, count + 3):
        units[spare], gaps[spare] = units[0], np.inf
    # The scan waits on arithmetic and the rest on memory, so it fetches what they will read.
    points, steps = tiles.points[block], (count + 3) // 4
    row_lines, point_lines = 4 * tiles.rows.shape[1] // steps + 1, 4 * len(points) // steps + 1
    for lane in range(0, BLOCK, LANES):
        best = second = floats(np.inf)
        winner = floats(units[0])
        for i in range(0, count, 4):
            if lane == 0:
                for line in range(i // 4 * row_lines, (i // 4 + 1) * row_lines):
                    prefetch(tiles.rows, (block * BLOCK, 0), line)
                for line in range(i // 4 * point_lines, (i // 4 + 1) * point_lines):
                    prefetch(tiles.points, (block + 1, 0, 0), line)
            w0, w1 = table[units[i]], table[units[i + 1]]
            w2, w3 = table[units[i + 2]], table[units[i + 3]]
            s0 = s1 = s2 = s3 = floats(0)
            for k in range(len(points)):
                x = load(points, (k, lane))
                s0, s1 = fma(x, w0[k], s0), fma(x, w1[k], s1)
                s2, s3 = fma(x, w2[k], s2), fma(x, w3[k], s3)
            best, second, winner = _enter(search, i, lane, s0, best, second, winner)
            best, second, winner = _enter(search, i + 1, lane, s1, best, second, winner)
            best, second, winner = _enter(search, i + 2, lane, s2, best, second, winner)
            best, second, winner = _enter(search, i + 3, lane, s3, best, second, winner)
        store(search.leaders, (0, lane), best)
        store(search.leaders, (1, lane), second)
        store(search.leaders, (2, lane), winner)


@inlined
def _enter(
    search: Search, i: int, lane: int, product: Lanes, best: Lanes, second: Lanes, winner: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    place = np.uint64(i)
    score = fma(product, -2, search.shortlist.gaps[place])
    store(search.scores, (i, lane), score)
    second = minimum(second, maximum(score, best))
    return minimum(score, best), second, where(score < best, search.shortlist.units[place], winner)


@kernel
def _fill_base(tiles: Tiles, block: int, search: Search) -> None:
    """|x - c|^2 + 2 (x - c).c, which turns a score into a squared distance."""
    points, centre = tiles.points[block], tiles.blocks.centre[block // BLOCK]
    for lane in range(0, BLOCK, LANES):
        base = floats(0)
        for k in range(len(points)):
            x = load(points, (k, lane))
            base = fma(x, x + 2 * centre[k, block % BLOCK], base)
        store(search.base, lane, base)


@inlined
def _not_above(scores: np.ndarray, i: int, limit: np.ndarray) -> int:
    """A bit for each row whose score is within its limit. NaN, from overflow, counts as within."""
    above = 0
    for lane in range(0, BLOCK, LANES):
        above |= bits(load(limit, lane) < load(scores, (i, lane))) << lane
    return ~above


@kernel
def find_nearest(tiles: Tiles, block: int, search: Search) -> int:
    """Fill `search.winners` and `search.squared` for a block, and count its rows."""
    shortlist, limit, winners, squared = (
        search.shortlist,
        search.limit,
        search.winners,
        search.squared,
    )
    first, last = block * BLOCK, shortlist.rank - 1
    n_rows = min(BLOCK, len(tiles.rows) - first)
    count = narrow(tiles, block, shortlist)
    _scan(tiles, block, count, search)
    for row in range(n_rows):
        winner = np.uint32(search.leaders[2, row])
        winners[0, row] = winners[1, row] = winner
        squared[0, row] = squared_distance(tiles.rows, first + row, search.weights, winner)
        squared[1, row] = np.inf

    slack = shortlist.blocks.slack[block % BLOCK]
    if tiles.screens:
        _fill_base(tiles, block, search)
        for row in range(BLOCK):
            limit[row] = squared[last, row] - search.base[row] + slack
    elif tiles.gappy:
        for row in range(n_rows):  # the terms that matter are no larger than (|x| + distance)^2
            size = np.sqrt(squared[0, row])
            size += np.sqrt(abs(squared[0, row] - search.leaders[0, row]))
            size = 4 * size * size + abs(search.leaders[last, row])
            limit[row] = search.leaders[last, row] + tiles.rounding * size
    else:
        for lane in range(0, BLOCK, LANES):
            store(limit, lane, load(search.leaders, (last, lane)) + slack)

    in_doubt = _not_above(search.leaders, 1, limit) & _first_bits(n_rows)
    for i in range(count if in_doubt else 0):
        unit = shortlist.units[i]
        rows = _not_above(search.scores, i, limit) & in_doubt
        while rows:
            row = lowest_bit(rows)
            rows &= rows - 1
            if unit == winners[0, row] or unit == winners[1, row]:
                continue
            if _at_least(tiles, first + row, search.weights, unit) > squared[last, row]:
                continue
            found = squared_distance(tiles.rows, first + row, search.weights, unit)
            if (found, unit) < (squared[0, row], winners[0, row]):
                squared[1, row], winners[1, row] = squared[0, row], winners[0, row]
                squared[0, row], winners[0, row] = found, unit
            elif (found, unit) < (squared[1, row], winners[1, row]):
                squared[1, row], winners[1, row] = found, unit
            if tiles.screens:
                limit[row] = squared[last, row] - search.base[row] + slack
    return n_rows


@inlined
def _first_bits(n: int) -> int:
    return -1 if n == BLOCK else (1 << n) - 1


@kernel
def find_within(tiles: Tiles, block: int, search: Search, near: np.ndarray) -> int:
    """Count a block's shortlist, and give each unit on it a bit in `near` for every row that may
    be within its radius. The caller measures those in full."""
    shortlist, group, box = search.shortlist, block // BLOCK, block % BLOCK
    count = narrow(tiles, block, shortlist)
    if count == 0:
        return 0
    _scan(tiles, block, count, search)
    _fill_base(tiles, block, search)
    present = _first_bits(min(BLOCK, len(tiles.rows) - block * BLOCK))
    radius, offset = tiles.blocks.radius[group, box], tiles.blocks.offset[group, box]
    for i in range(count):
        reach = reach_squared(tiles, shortlist.radii[shortlist.units[i]], radius, offset)
        for lane in range(0, BLOCK, LANES):
            store(search.limit, lane, reach - load(search.base, lane))
        near[i] = _not_above(search.scores, i, search.limit) & present
    return count
