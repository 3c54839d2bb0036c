"""Which units can matter to the rows of a tile: first to its group's box, then to its own.

Take a box with centre c and half-sides h, and let b be the unit nearest c. Over the box,
``|x - w_j|^2 - |x - w_b|^2`` is linear in x, so it is least at a corner, and unit j loses to b
everywhere if

    |c - w_j|^2 - |c - w_b|^2 > 2 sum_k h_k |w_jk - w_bk|.

Behind a screen, b's last coordinate is negated, which turns its lower bound into an upper one.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.compiler import inlined, inner
from dsom.kernels.simd import (
    LANES,
    Lanes,
    bits,
    floats,
    fma,
    load,
    lowest_bit,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from dsom.kernels.tiles import TILE_ROWS, Boxes, Tiles, aligned

_ALL_LANES = -1 if LANES == 64 else 2**LANES - 1
_PROBE_STEP = 17
UNDERFLOW = 1e-36  # more than a squared distance can lose to it


class Sieve(NamedTuple):
    """Candidate units, and what 64 boxes make of each."""

    units: np.ndarray  # (M,)
    size: np.ndarray  # (1,): how many of `units` are in use
    sifted: np.ndarray  # (1,): the number of the 64 boxes that the rest is about
    gaps: np.ndarray  # (M, 64): squared distances to the boxes' centres
    kept: np.ndarray  # (M + 64,): a bit for each box that cannot rule the unit out
    slack: np.ndarray  # (64,): how far rounding can move a comparison in each box
    nearest: np.ndarray  # (2, 64): the two units nearest each centre
    rival: np.ndarray  # (width, 64): the coordinates of one of those


class Shortlist(NamedTuple):
    """The units left for one tile. `rank` nearest are wanted, or if 0 all within `radii`."""

    table: np.ndarray  # (M, width): every unit, in the projection
    rank: int
    radii: np.ndarray
    groups: Sieve
    boxes: Sieve
    places: np.ndarray  # (M + 3,): in `boxes.units`


def new_shortlist(table: np.ndarray, units: np.ndarray, rank: int, radii: np.ndarray) -> Shortlist:
    def sieve() -> Sieve:
        return Sieve(
            units.astype(np.uint32),
            np.array([len(units)]),
            np.array([-1]),
            aligned((len(units), TILE_ROWS)),
            np.empty(len(units) + 64, np.int64),
            aligned((TILE_ROWS,)),
            aligned((2, TILE_ROWS)),
            aligned((table.shape[1], TILE_ROWS)),
        )

    places = np.arange(len(units) + 3, dtype=np.uint32)  # until it is narrowed, it has every unit
    places[-3:] = 0
    return Shortlist(table, rank, radii, sieve(), sieve(), places)


@inlined
def narrow(tiles: Tiles, tile: int, shortlist: Shortlist) -> int:
    """Fill `shortlist` for `tile`, and count its units. Tiles in order share the sifting."""
    groups, boxes = shortlist.groups, shortlist.boxes
    group, lane = divmod(tile, TILE_ROWS)
    if group != boxes.sifted[0]:
        if group // TILE_ROWS != groups.sifted[0]:
            _sift(tiles, tiles.groups, group // TILE_ROWS, shortlist, groups)
        boxes.size[0] = _select(groups, group % TILE_ROWS, shortlist.places)
        for i in range(boxes.size[0]):
            boxes.units[i] = groups.units[shortlist.places[i]]
        _sift(tiles, tiles.boxes, group, shortlist, boxes)
    return _select(boxes, lane, shortlist.places)


@inlined
def listed(shortlist: Shortlist, i: int) -> int:
    """The unit that is number `i` on the shortlist."""
    return shortlist.boxes.units[shortlist.places[np.uint64(i)]]


@inlined
def _select(sieve: Sieve, box: int, places: np.ndarray) -> int:
    count = 0
    for first in range(0, sieve.size[0], 64):
        chosen = 0
        for i in range(64):  # a column of the bit matrix, in a form that vectorises
            chosen |= (sieve.kept[np.uint64(first + i)] >> box & 1) << i
        while chosen:
            places[np.uint64(count)] = first + lowest_bit(chosen)
            chosen &= chosen - 1
            count += 1
    return count


@inner
def _sift(tiles: Tiles, boxes: Boxes, index: int, shortlist: Shortlist, sieve: Sieve) -> None:
    table, count = shortlist.table, sieve.size[0]
    centre, half = boxes.centre[index], boxes.half[index]
    sieve.sifted[0], sieve.kept[: count + 64] = index, 0
    for lane in range(0, TILE_ROWS, LANES):
        radius, offset = load(boxes.radius, (index, lane)), load(boxes.offset, (index, lane))
        farthest = _measure_gaps(table, centre, sieve, lane, shortlist.rank)
        if shortlist.rank == 0:
            _keep_reaching(tiles, shortlist, boxes, index, sieve, lane)
            continue
        # A second winner is safe only from units that lose to two others.
        for rival in range(min(shortlist.rank, count)):
            _fetch_rival(table, sieve, rival, lane, tiles.screens)
            rival_gap = floats(0)
            for k in range(len(centre)):
                step = load(centre, (k, lane)) - load(sieve.rival, (k, lane))
                rival_gap = fma(step, step, rival_gap)
            slack = _slack(tiles, sqrt(rival_gap), sqrt(farthest), radius, offset)
            if rival:
                slack = maximum(slack, load(sieve.slack, lane))
            store(sieve.slack, lane, slack)
            # In noise nothing is ever ruled out, and a few units are enough to show that.
            worthwhile = False
            for i in range(0, count, _PROBE_STEP):
                worthwhile |= _beaten(table, half, sieve, i, lane, rival_gap + slack) != 0
            for i in range(count):
                beaten = (
                    _beaten(table, half, sieve, i, lane, rival_gap + slack) if worthwhile else 0
                )
                sieve.kept[i] |= (beaten ^ _ALL_LANES) << lane


@inlined
def _slack(tiles: Tiles, rival: Lanes, farthest: Lanes, radius: Lanes, offset: Lanes) -> Lanes:
    """How far rounding can move a comparison in each box, given two distances to its centre.

    Any unit that may win lies within `near` of the centre. Errors are products of that or the
    radius with a point's length; behind a screen, of two lengths.
    """
    near = minimum(rival + 2 * radius, farthest) + offset * tiles.rounding
    if tiles.screens:
        return (near + radius + offset) * (near + radius + offset) * tiles.rounding + UNDERFLOW
    return (near + radius) * (near + offset) * tiles.rounding + UNDERFLOW


@inlined
def _beaten(
    table: np.ndarray, half: np.ndarray, sieve: Sieve, i: int, lane: int, to_beat: Lanes
) -> int:
    """A bit for each box in which the sieve's unit i loses to the rival everywhere."""
    unit, swing = table[sieve.units[i]], floats(0)
    for k in range(len(unit)):
        swing = fma(load(half, (k, lane)), abs(load(sieve.rival, (k, lane)) - unit[k]), swing)
    return bits(fma(swing, 2, to_beat) < load(sieve.gaps, (i, lane)))


@inner
def _measure_gaps(
    table: np.ndarray, centre: np.ndarray, sieve: Sieve, lane: int, rank: int
) -> Lanes:
    """Fill `sieve.gaps` and `sieve.nearest`, and return the largest gap."""
    least = second = floats(np.inf)
    farthest = floats(0)
    nearest = runner_up = floats(sieve.units[0])
    for i in range(sieve.size[0]):
        unit, gap = table[sieve.units[i]], floats(0)
        for k in range(len(unit)):
            step = load(centre, (k, lane)) - unit[k]
            gap = fma(step, step, gap)
        store(sieve.gaps, (i, lane), gap)
        if rank == 2:
            runner_up = where(gap < least, nearest, where(gap < second, sieve.units[i], runner_up))
            second = minimum(second, maximum(gap, least))
        nearest = where(gap < least, sieve.units[i], nearest)
        least, farthest = minimum(gap, least), maximum(gap, farthest)
    store(sieve.nearest, (0, lane), nearest)
    store(sieve.nearest, (1, lane), runner_up)
    return farthest


@inner
def _fetch_rival(table: np.ndarray, sieve: Sieve, rival: int, lane: int, screens: bool) -> None:
    for box in range(lane, lane + LANES):
        unit = table[np.uint32(sieve.nearest[rival, box])]
        for k in range(len(unit)):
            sieve.rival[k, box] = unit[k]
        if screens:
            sieve.rival[-1, box] = -unit[-1]


@inlined
def reach_squared(tiles: Tiles, reach: Lanes, radius: Lanes, offset: Lanes) -> Lanes:
    """`reach` squared, plus what rounding can add to a squared distance of that size."""
    span = reach + radius + radius + offset * tiles.rounding
    length = span + offset
    error = (length if tiles.screens else span) * length * tiles.rounding + UNDERFLOW
    return reach * reach + error


@inner
def _keep_reaching(
    tiles: Tiles, shortlist: Shortlist, boxes: Boxes, index: int, sieve: Sieve, lane: int
) -> None:
    """Keep the units whose balls meet the box."""
    centre, half = boxes.centre[index], boxes.half[index]
    radius, offset = load(boxes.radius, (index, lane)), load(boxes.offset, (index, lane))
    for i in range(sieve.size[0]):
        unit, outside = shortlist.table[sieve.units[i]], floats(0)
        for k in range(len(unit)):
            step = maximum(abs(load(centre, (k, lane)) - unit[k]) - load(half, (k, lane)), 0)
            outside = fma(step, step, outside)
        limit = reach_squared(tiles, floats(shortlist.radii[sieve.units[i]]), radius, offset)
        sieve.kept[i] |= (bits(limit < outside) ^ _ALL_LANES) << lane
