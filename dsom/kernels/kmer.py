"""A chunk's statistics for batch kMER: who is active, and the radii's histogram."""

from typing import NamedTuple

import numpy as np

from dsom.kernels.compiler import inner, kernel
from dsom.kernels.pairs import squared_distance
from dsom.kernels.pruning import listed
from dsom.kernels.repeats import merge_repeats
from dsom.kernels.search import Search, find_nearest, find_within
from dsom.kernels.signs import Pulls, SignSums, add_pull
from dsom.kernels.simd import lowest_bit
from dsom.kernels.sweeping import add_tile
from dsom.kernels.tiles import TILE_ROWS, Tiles
from dsom.kernels.totals import WinnerSums, weight_of

BINS = 64


class Activity(NamedTuple):
    """Sums over rows, with sample weights. A row's *overlap* is how many units it activates."""

    active: np.ndarray  # (M,): the rows inside each unit's radius
    overlap: np.ndarray  # (2,): the overlaps, and their squares


class Scratch(NamedTuple):
    near: np.ndarray  # (M,): for each unit on the shortlist, a bit for each row of the tile
    overlap: np.ndarray  # (64,)


def add_histogram(
    tiles: Tiles, within: Search, low: np.ndarray, near: np.ndarray, counts: np.ndarray
) -> None:
    """Count, for each unit, rows nearer than `low`, then in even bins from there to its radius."""
    _add_histogram(*merge_repeats(tiles), within, low, near, counts)


@kernel
def _add_histogram(
    tiles: Tiles,
    kept: np.ndarray,
    within: Search,
    low: np.ndarray,
    near: np.ndarray,
    counts: np.ndarray,
) -> None:
    high = within.shortlist.radii
    for tile in range(len(tiles.points)):
        if not kept[tile]:  # It holds only repeats.
            continue
        for i in range(find_within(tiles, tile, within, near)):
            unit, rows = listed(within.shortlist, i), near[i] & kept[tile]
            while rows:
                row = tile * TILE_ROWS + lowest_bit(rows)
                rows &= rows - 1
                distance = np.sqrt(squared_distance(tiles.rows, row, within.weights, unit))
                if distance < high[unit]:
                    place = 1 + (distance - low[unit]) * (BINS / (high[unit] - low[unit]))
                    counts[unit, np.uint64(min(max(place, 0), BINS))] += weight_of(
                        tiles.sample_weight, row
                    )


def add_kmer_sums(
    tiles: Tiles,
    nearest: Search,
    within: Search,
    scratch: Scratch,
    pulls: Pulls,
    winners: WinnerSums,
    activity: Activity,
    signs: SignSums,
) -> None:
    """Fill `pulls`, and unless `signs` is empty, add to it what only active units get."""
    _add_kmer_sums(*merge_repeats(tiles), nearest, within, scratch, pulls, winners, activity, signs)


@kernel
def _add_kmer_sums(
    tiles: Tiles,
    kept: np.ndarray,
    nearest: Search,
    within: Search,
    scratch: Scratch,
    pulls: Pulls,
    winners: WinnerSums,
    activity: Activity,
    signs: SignSums,
) -> None:
    for tile in range(len(tiles.points)):
        if not kept[tile]:  # It holds only repeats.
            continue
        first = tile * TILE_ROWS
        n_rows = find_nearest(tiles, tile, nearest)
        add_tile(tiles, tile, n_rows, nearest, winners)
        count = _activate(tiles, tile, kept[tile], within, scratch, activity)
        for row in range(n_rows):
            weight, overlap = weight_of(tiles.sample_weight, first + row), scratch.overlap[row]
            activity.overlap[0] += weight * overlap
            activity.overlap[1] += weight * overlap**2
            pulls.winners[first + row] = nearest.winners[0, row]
            pulls.shares[first + row] = weight / max(overlap, 1)
        for i in range(count if len(signs.pull) else 0):
            unit, rows = listed(within.shortlist, i), scratch.near[i]
            while rows:
                add_pull(tiles.rows, first + lowest_bit(rows), within.weights, unit, pulls, signs)
                rows &= rows - 1


@inner
def _activate(
    tiles: Tiles, tile: int, kept: int, within: Search, scratch: Scratch, activity: Activity
) -> int:
    """Leave in `scratch.near` only the `kept` rows that are truly inside each radius."""
    scratch.overlap[:] = 0
    count = find_within(tiles, tile, within, scratch.near)
    for i in range(count):
        scratch.near[i] &= kept
        unit, rows = listed(within.shortlist, i), scratch.near[i]
        while rows:
            lane = lowest_bit(rows)
            rows &= rows - 1
            squared = squared_distance(tiles.rows, tile * TILE_ROWS + lane, within.weights, unit)
            if squared < within.shortlist.radii[unit] ** 2:
                scratch.overlap[lane] += 1
                activity.active[unit] += weight_of(tiles.sample_weight, tile * TILE_ROWS + lane)
            else:
                scratch.near[i] ^= 1 << lane
    return count
