"""The search: scan a tile against its shortlist, and settle what the scan leaves in doubt.

A row's lowest score names its likely winner. Any unit whose lower bound does not clear that one's
upper bound is measured in full, in float32, and if that is too close to call, in float64. So
winners are those of float64 arithmetic, whatever the projection, the tiles or the processor, and
among equals the lowest unit wins.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.boxless import RUN, Sketch, score_boxless
from dsom.kernels.compiler import inlined, inner
from dsom.kernels.pairs import (
    Pairs,
    measure,
    measure_weighted,
    new_pairs,
    relative_distance,
    tolerance,
)
from dsom.kernels.pruning import UNDERFLOW, Shortlist, listed, new_shortlist, reach_squared
from dsom.kernels.scan import Scan, fill_base, find_leaders, new_scan, score_tile
from dsom.kernels.simd import LANES, PIECE, bits, load, lowest_bit, prefetch, store
from dsom.kernels.tiles import TILE_ROWS, Tiles, aligned, zeros
from dsom.kernels.values import read_only

_MOST_PAIRS = 1024  # measured at once


class Search(NamedTuple):
    """One search's units, and what it has found for the current tile."""

    weights: np.ndarray  # (M, features)
    shortlist: Shortlist
    scan: Scan
    sketch: Sketch  # the units, for tiles that have no boxes
    reduced: np.ndarray  # (words, 64): codes of a tile's rows along the sketch's axes
    lows: np.ndarray  # (M / RUN, 64): the lowest score in each run of units, if there are no boxes
    limit: np.ndarray  # (64,): a unit that scores above it is out of the running
    doubts: np.ndarray  # (2, M + 1): places on the shortlist, and a bit for each row in doubt
    pairs: Pairs
    winners: np.ndarray  # (2, 64): the nearest units
    squared: np.ndarray  # (2, 64): their squared distances


def new_search(
    tiles: Tiles,
    weights: np.ndarray,
    table: np.ndarray,
    sketch: Sketch,
    units: np.ndarray,
    rank: int,
    radii: np.ndarray,
) -> Search:
    return Search(
        read_only(weights),
        new_shortlist(read_only(table), units, rank, radii),
        new_scan(tiles, len(units)),
        sketch,
        aligned((len(sketch.axes) + 1, TILE_ROWS), tiles.points.dtype),
        aligned((len(units) // RUN + 1, TILE_ROWS)),
        aligned((TILE_ROWS,)),
        np.empty((2, len(units) + 1), np.int64),
        new_pairs(_MOST_PAIRS),
        aligned((2, TILE_ROWS), np.uint32),
        zeros((2, TILE_ROWS)),
    )


@inlined
def find_nearest(tiles: Tiles, tile: int, search: Search) -> int:
    """Fill a tile's winners and their squared distances, and count its rows."""
    scan, pairs, ranks = search.scan, search.pairs, search.shortlist.rank
    first = tile * TILE_ROWS
    n_rows = min(TILE_ROWS, len(tiles.rows) - first)
    count = _score(tiles, tile, search)
    for rank in range(ranks):
        if rank:
            find_leaders(count, scan)
        _pair_leaders(tiles, tile, n_rows, rank, search)
        _measure(tiles, first, n_rows, search)
        if rank:
            _offer(tiles.rows, tiles.precision, first, n_rows, search)
        else:
            for row in range(n_rows):  # the second place is held by a copy that anything beats
                search.winners[0, row] = search.winners[1, row] = pairs.units[row]
                search.squared[0, row], search.squared[1, row] = pairs.squared[row], np.inf
    _finish_limits(tiles, tile, n_rows, search)
    _settle_doubts(tiles, first, count, n_rows, search)
    for rank in range(ranks):
        for row in range(n_rows if len(tiles.stretch) else 0):
            search.squared[rank, row] *= tiles.stretch[first + row]
    return n_rows


@inlined
def _score(tiles: Tiles, tile: int, search: Search) -> int:
    """Score a tile's shortlist, and count its units."""
    shortlist, scan = search.shortlist, search.scan
    if not tiles.boxless:
        return score_tile(tiles, tile, shortlist, scan)
    count, found = (
        len(shortlist.boxes.units),
        (search.reduced, scan.scores, search.lows, scan.leaders),
    )
    score_boxless(tiles.rows, tiles.points, tiles.lengths, tile, count, search.sketch, *found)
    return count


@inlined
def _measure(tiles: Tiles, first: int, n_pairs: int, search: Search) -> None:
    if tiles.gappy:
        measure_weighted(tiles.rows, tiles.precision, first, search.weights, search.pairs, n_pairs)
    else:
        measure(tiles.rows, first, search.weights, search.pairs, n_pairs)


@inlined
def _measure_base(tiles: Tiles, first: int, n_rows: int, search: Search) -> None:
    """Without boxes, what a score lacks is the distance to the anchor. Leave it in the pairs."""
    for row in range(n_rows):
        search.pairs.rows[row], search.pairs.units[row] = row, search.sketch.anchor
    _measure(tiles, first, n_rows, search)
    for row in range(n_rows):
        search.pairs.squared[row] *= 1 - tolerance(tiles.rows.shape[1])


@inlined
def _pair_leaders(tiles: Tiles, tile: int, n_rows: int, rank: int, search: Search) -> None:
    """Pair each row with its leader, raise its limit to that one's upper bound, and strike it."""
    scan, pairs, limit, words = search.scan, search.pairs, search.limit, tiles.points.shape[1]
    for row in range(n_rows):
        i = np.uint32(scan.leaders[row])
        pairs.rows[row], pairs.units[row] = row, listed(search.shortlist, i)
        if tiles.boxless:
            error = search.sketch.errors[i] * tiles.lengths[tile, row] + search.sketch.allowances[i]
        else:
            error = scan.errors[i]
        upper = scan.scores[i, row] + error + error
        limit[row] = np.maximum(limit[row], upper) if rank else upper
        scan.scores[i, row] = np.inf
        # The next tile's codes, a little with each row.
        for k in range(0, 0 if tiles.boxless else words, PIECE):
            prefetch(tiles.points, (tile + 1, 0, row * words + k))


@inlined
def _finish_limits(tiles: Tiles, tile: int, n_rows: int, search: Search) -> None:
    limit, to_beat = search.limit, search.squared[search.shortlist.rank - 1]
    margin = 1 + tolerance(tiles.rows.shape[1])
    if tiles.boxless:
        for row in range(n_rows):  # after an overflow, the upper bound is none
            limit[row] = limit[row] + UNDERFLOW if limit[row] > -np.inf else np.inf
        if len(search.sketch.axes):  # a score has no upper bound, so a measured distance stands in
            _measure_base(tiles, tile * TILE_ROWS, n_rows, search)
            for row in range(n_rows):
                measured = to_beat[row] * margin - search.pairs.squared[row] + UNDERFLOW
                limit[row] = measured if tiles.lengths[tile, row] < np.inf else np.inf
        return
    if tiles.screens:  # a score has no upper bound, so the measured distance stands in
        fill_base(tiles, tile, search.scan)
        for row in range(n_rows):
            limit[row] = to_beat[row] * margin - search.scan.base[row]
    for lane in range(0, TILE_ROWS, LANES):
        store(limit, lane, load(limit, lane) + search.shortlist.boxes.slack[tile % TILE_ROWS])


@inlined
def _settle_doubts(tiles: Tiles, first: int, count: int, n_rows: int, search: Search) -> None:
    """Offer rows the units that score within their limits. No branch depends on one score."""
    places, rows, pairs = search.doubts[0], search.doubts[1], search.pairs
    present, n_units, at = first_bits(n_rows), np.uint64(0), np.uint64(0)
    step = RUN if tiles.boxless else count
    for start in range(0, count, step):
        if tiles.boxless and not _not_above(search.lows, start // RUN, search.limit) & present:
            continue
        for i in range(start, min(start + step, count)):
            within = _not_above(search.scan.scores, i, search.limit) & present
            places[n_units], rows[n_units] = i, within
            n_units += np.uint64(within != 0)
    while at < n_units:
        n_pairs = 0
        while at < n_units and n_pairs < _MOST_PAIRS:
            left = rows[at]
            pairs.rows[n_pairs] = lowest_bit(left)
            pairs.units[n_pairs] = listed(search.shortlist, places[at])
            rows[at] = left = left & left - 1
            at, n_pairs = at + np.uint64(left == 0), n_pairs + 1
        _measure(tiles, first, n_pairs, search)
        _offer(tiles.rows, tiles.precision, first, n_pairs, search)


@inner
def _offer(
    rows: np.ndarray, precision: np.ndarray, first: int, n_pairs: int, search: Search
) -> None:
    """Move each pair's unit up among its row's winners, as far as it belongs."""
    weights, winners, squared, pairs = search.weights, search.winners, search.squared, search.pairs
    for p in range(n_pairs):
        row, unit, found = pairs.rows[p], pairs.units[p], pairs.squared[p]
        if unit == winners[0, row] or unit == winners[1, row]:
            continue
        margin = found * tolerance(rows.shape[1])
        for rank in range(search.shortlist.rank - 1, -1, -1):
            held, holder = squared[rank, row], winners[rank, row]
            if held < found - margin:
                break
            if held <= found + margin:
                exact = relative_distance(rows, precision, first + row, weights, unit)
                holders = relative_distance(rows, precision, first + row, weights, holder)
                if (holders, holder) < (exact, unit):
                    break
            squared[1, row], winners[1, row] = held, holder
            squared[rank, row], winners[rank, row] = found, unit


@inlined
def fetch_ahead(tiles: Tiles, row: int) -> None:
    """Memory keeps up best when the next tile's rows are asked for one at a time. Without
    boxes, the scan is long enough to fetch them itself."""
    for k in range(0, 0 if tiles.boxless else tiles.rows.shape[1], PIECE):
        prefetch(tiles.rows, (row + TILE_ROWS, k))


@inlined
def _not_above(scores: np.ndarray, i: int, limit: np.ndarray) -> int:
    """A bit for each row whose score is within its limit. NaN, from overflow, counts as within."""
    above = 0
    for lane in range(0, TILE_ROWS, LANES):
        above |= bits(load(limit, lane) < load(scores, (i, lane))) << lane
    return ~above


@inlined
def first_bits(n: int) -> int:
    return -1 if n == TILE_ROWS else (1 << n) - 1


@inner
def find_within(tiles: Tiles, tile: int, search: Search, near: np.ndarray) -> int:
    """Count a tile's shortlist, and give each unit on it a bit in `near` for every row that may
    be within its radius. The caller measures those in full."""
    shortlist, scan, group, box = (
        search.shortlist,
        search.scan,
        tile // TILE_ROWS,
        tile % TILE_ROWS,
    )
    count = _score(tiles, tile, search)
    if count == 0:
        return 0
    n_rows = min(TILE_ROWS, len(tiles.rows) - tile * TILE_ROWS)
    if tiles.boxless:
        _measure_base(tiles, tile * TILE_ROWS, n_rows, search)
        for row in range(n_rows):
            scan.base[row] = search.pairs.squared[row]
        radius = offset = np.float32(0)
    else:
        fill_base(tiles, tile, scan)
        radius, offset = tiles.boxes.radius[group, box], tiles.boxes.offset[group, box]
    present = first_bits(n_rows)
    for i in range(count):
        reach = reach_squared(tiles, shortlist.radii[listed(shortlist, i)], radius, offset)
        for lane in range(0, TILE_ROWS, LANES):
            store(search.limit, lane, reach - load(scan.base, lane))
        near[i] = _not_above(scan.scores, i, search.limit) & present
    return count
