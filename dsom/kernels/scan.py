"""The scan: a lower bound on the distance from each row of a tile to each unit on its shortlist.

With c the tile's centre and o any point,

    |x - w|^2 = |w - c|^2 - 2 (x - c).(w - o) + |x - c|^2 + 2 (x - c).(c - o).

The first two terms are the unit's *score*, and the others the row's *base*. The product is taken
between codes, with an error in proportion to |x - c| |w - o|, so o is a unit near the tile's
group. Each score is lowered by its largest possible error.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.codes import LENGTH, as_words, encode, kind_of, length_of, squared_offset
from dsom.kernels.compiler import inlined, inner
from dsom.kernels.pruning import Shortlist, narrow
from dsom.kernels.simd import (
    LANES,
    PIECE,
    as_floats,
    dot,
    floats,
    fma,
    load,
    minimum,
    no_sum,
    store,
    where,
    words,
)
from dsom.kernels.tiles import TILE_ROWS, Tiles, aligned, padded


class Scan(NamedTuple):
    origin: np.ndarray  # (1, width): o
    codes: np.ndarray  # (M + 1, width): of w - o for the group's units, and last of c - o
    words: np.ndarray  # the same memory
    lengths: np.ndarray  # (M,): |w - o|
    errors: np.ndarray  # (M + 3,): what each score on the shortlist was lowered by
    scores: np.ndarray  # (M + 3, 64)
    leaders: np.ndarray  # (64,): which of them is each row's lowest
    base: np.ndarray  # (64,)


def new_scan(tiles: Tiles, n_units: int) -> Scan:
    width = tiles.centres.shape[1]
    codes = aligned((n_units + 1, padded(width, PIECE)), kind_of(tiles.points))
    return Scan(
        np.zeros((1, width), np.float32),
        codes,
        as_words(codes),
        np.empty(n_units, np.float32),
        np.empty(n_units + 3, np.float32),
        aligned((n_units + 3, TILE_ROWS)),
        aligned((TILE_ROWS,), np.int32),
        aligned((TILE_ROWS,)),
    )


@inlined
def score_tile(tiles: Tiles, tile: int, shortlist: Shortlist, scan: Scan) -> int:
    """Fill a tile's scores, errors and leaders, and count its units."""
    is_new_group = tile // TILE_ROWS != shortlist.boxes.sifted[0]
    count = narrow(tiles, tile, shortlist)
    if is_new_group:
        _encode_units(tiles, tile // TILE_ROWS, shortlist, scan)
    if count:
        _score(tiles, tile, count, shortlist, scan)
    return count


@inner
def _encode_units(tiles: Tiles, group: int, shortlist: Shortlist, scan: Scan) -> None:
    table, sieve = shortlist.table, shortlist.boxes
    if sieve.size[0]:
        radii, tightest = tiles.boxes.radius[group], 0  # the box that no outlier has stretched
        for box in range(TILE_ROWS):
            tightest = box if radii[box] < radii[tightest] else tightest
        nearest = np.uint32(sieve.nearest[0, tightest])
        for k in range(table.shape[1]):
            scan.origin[0, k] = table[nearest, k]
    for i in range(sieve.size[0]):
        if sieve.kept[i]:
            scan.lengths[i] = length_of(squared_offset(table, sieve.units[i], scan.origin, 0))
            encode(table, sieve.units[i], scan.origin, 0, scan.lengths[i], scan.codes[i])


@inlined
def _score(tiles: Tiles, tile: int, count: int, shortlist: Shortlist, scan: Scan) -> None:
    """Four units at a time, with rows in lanes."""
    places, gaps, box = shortlist.places, shortlist.boxes.gaps, np.uint64(tile % TILE_ROWS)
    radius = tiles.boxes.radius[tile // TILE_ROWS, box]
    error, step = np.float32(2 * tiles.grain) * radius, np.float32(-2) * radius / (LENGTH * LENGTH)
    for spare in range(count, count + 3):
        places[spare] = places[0]
    points = tiles.points[tile]
    for lane in range(0, TILE_ROWS, LANES):
        best, leader = floats(np.inf), words(0)
        for i in range(0, count, 4):
            w0, w1 = scan.words[places[i]], scan.words[places[i + 1]]
            w2, w3 = scan.words[places[i + 2]], scan.words[places[i + 3]]
            s0 = s1 = s2 = s3 = no_sum(points)
            for k in range(len(points)):
                x = load(points, (k, lane))
                s0, s1 = dot(x, w0[k], s0), dot(x, w1[k], s1)
                s2, s3 = dot(x, w2[k], s2), dot(x, w3[k], s3)
            for j, product in enumerate((s0, s1, s2, s3)):
                at = np.uint64(i + j)
                place = places[at]
                length = scan.lengths[place]
                scan.errors[at] = error * length
                score = fma(as_floats(product), step * length, gaps[place, box] - error * length)
                store(scan.scores, (at, lane), score)
                best, leader = minimum(score, best), where(score < best, words(at), leader)
        store(scan.leaders, lane, leader)


@inner
def find_leaders(count: int, scan: Scan) -> None:
    """Again, after scores have been struck out."""
    for lane in range(0, TILE_ROWS, LANES):
        best, leader = floats(np.inf), words(0)
        for i in range(count):
            score = load(scan.scores, (i, lane))
            best, leader = minimum(score, best), where(score < best, words(i), leader)
        store(scan.leaders, lane, leader)


@inner
def fill_base(tiles: Tiles, tile: int, scan: Scan) -> None:
    """Like a score, it is lowered by its largest possible error."""
    points, radius = tiles.points[tile], tiles.boxes.radius[tile // TILE_ROWS, tile % TILE_ROWS]
    length = length_of(squared_offset(tiles.centres, tile, scan.origin, 0))
    encode(tiles.centres, tile, scan.origin, 0, length, scan.codes[-1])
    centre = scan.words[-1]
    for lane in range(0, TILE_ROWS, LANES):
        own = cross = no_sum(points)
        for k in range(len(points)):
            x = load(points, (k, lane))
            own, cross = dot(x, x, own), dot(x, centre[k], cross)
        base = fma(as_floats(own), radius, as_floats(cross) * (2 * length)) * (radius / LENGTH**2)
        store(scan.base, lane, base - tiles.grain * radius * (radius + 2 * length))
