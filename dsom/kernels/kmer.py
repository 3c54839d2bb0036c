"""A chunk's statistics for batch kMER: who is active, the sign sums, and the radii's histogram."""

from typing import NamedTuple

import numpy as np

from dsom.kernels.neighbors import spread
from dsom.kernels.pairs import squared_distance
from dsom.kernels.pruning import listed
from dsom.kernels.search import Search, find_nearest, find_within
from dsom.kernels.simd import (
    DOUBLES,
    LANES,
    Lanes,
    bits,
    floats,
    fma,
    inlined,
    inner,
    kernel,
    load,
    lowest_bit,
    signed,
    store,
    widen,
)
from dsom.kernels.tiles import BLOCK, Tiles
from dsom.kernels.totals import WinnerSums, add_block, weight_of

BINS = 64


class Activity(NamedTuple):
    """Sums over rows, with sample weights. A row's *overlap* is how many units it activates."""

    active: np.ndarray  # (M,): the rows inside each unit's radius
    overlap: np.ndarray  # (2,): the overlaps, and their squares


class SignSums(NamedTuple):
    """Sums over rows of h, a row's pull on a unit, with sample weights."""

    pull: np.ndarray  # (M, 1): h
    sign: np.ndarray  # (M, features): h sign(v - w)
    deviation: np.ndarray  # (M, features): h |v - w|


class Scratch(NamedTuple):
    near: np.ndarray  # (M,): for each unit on the shortlist, a bit for each row of the block
    overlap: np.ndarray  # (64,)
    pulls: np.ndarray  # (64, M and more): h
    lanes: np.ndarray  # (LANES,)


@kernel
def add_histogram(
    tiles: Tiles, within: Search, low: np.ndarray, near: np.ndarray, counts: np.ndarray
) -> None:
    """Count, for each unit, rows nearer than `low`, then in even bins from there to its radius."""
    high = within.shortlist.radii
    for block in range(len(tiles.points)):
        for i in range(find_within(tiles, block, within, near)):
            unit, rows = listed(within.shortlist, i), near[i]
            while rows:
                row = block * BLOCK + lowest_bit(rows)
                rows &= rows - 1
                distance = np.sqrt(squared_distance(tiles.rows, row, within.weights, unit))
                if distance < high[unit]:
                    place = 1 + (distance - low[unit]) * (BINS / (high[unit] - low[unit]))
                    counts[unit, np.uint64(min(max(place, 0), BINS))] += weight_of(tiles, row)


@kernel
def add_kmer_sums(
    tiles: Tiles,
    nearest: Search,
    within: Search,
    stencil: np.ndarray,
    weights: np.ndarray,
    scratch: Scratch,
    winners: WinnerSums,
    activity: Activity,
    signs: SignSums,
) -> None:
    """`weights` and `signs` have units in lanes. With no `stencil`, `signs` are left out."""
    near, overlap, pulls = scratch.near, scratch.overlap, scratch.pulls
    for block in range(len(tiles.points)):
        first = block * BLOCK
        n_rows = find_nearest(tiles, block, nearest)
        add_block(tiles, block, n_rows, nearest, winners)
        count = _activate(tiles, block, within, scratch, activity)
        for row in range(n_rows):
            weight = weight_of(tiles, first + row)
            activity.overlap[0] += weight * overlap[row]
            activity.overlap[1] += weight * overlap[row] ** 2
        if len(stencil) == 0:
            continue
        # h is L(i, winner) / k, except that every active unit gets the full 1 / k.
        for row in range(n_rows):
            share = weight_of(tiles, first + row) / max(overlap[row], 1)
            spread(stencil, nearest.winners[0, row], share, pulls[row])
        for i in range(count):
            rows = near[i]
            while rows:
                row = lowest_bit(rows)
                rows &= rows - 1
                pulls[row, listed(within.shortlist, i)] = (
                    weight_of(tiles, first + row) / overlap[row]
                )
        _add_signs(tiles.rows[first : first + n_rows], weights, scratch, signs)


@inner
def _activate(
    tiles: Tiles, block: int, within: Search, scratch: Scratch, activity: Activity
) -> int:
    """Leave in `scratch.near` only the rows that are truly inside each radius."""
    scratch.overlap[:] = 0
    count = find_within(tiles, block, within, scratch.near)
    for i in range(count):
        unit, rows = listed(within.shortlist, i), scratch.near[i]
        while rows:
            lane = lowest_bit(rows)
            rows &= rows - 1
            squared = squared_distance(tiles.rows, block * BLOCK + lane, within.weights, unit)
            if squared < within.shortlist.radii[unit] ** 2:
                scratch.overlap[lane] += 1
                activity.active[unit] += weight_of(tiles, block * BLOCK + lane)
            else:
                scratch.near[i] ^= 1 << lane
    return count


@inner
def _add_signs(rows: np.ndarray, weights: np.ndarray, scratch: Scratch, signs: SignSums) -> None:
    for tile in range(len(weights)):
        pull = floats(0)
        for row in range(len(rows)):
            pull += load(scratch.pulls, (row, tile * LANES))
        if not bits(floats(0) < pull):  # as for most units, once the range is short
            continue
        _add_lanes(pull, scratch.lanes, signs.pull[tile, 0])
        for k in range(rows.shape[1]):
            weight, sign, deviation = load(weights, (tile, k, 0)), floats(0), floats(0)
            for row in range(len(rows)):
                step = rows[row, k] - weight
                push = signed(load(scratch.pulls, (row, tile * LANES)), step)
                sign += push
                deviation = fma(push, step, deviation)
            _add_lanes(sign, scratch.lanes, signs.sign[tile, k])
            _add_lanes(deviation, scratch.lanes, signs.deviation[tile, k])


@inlined
def _add_lanes(vector: Lanes, lanes: np.ndarray, sums: np.ndarray) -> None:
    store(lanes, 0, vector)
    for lane in range(0, LANES, DOUBLES):
        store(sums, lane, load(sums, lane) + widen(lanes, lane, DOUBLES))
