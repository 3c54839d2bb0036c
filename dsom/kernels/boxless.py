"""The scan for rows that boxes cannot help: few rows, very wide ones, and those with scattered gaps
or a precision p for each value. Every unit is scored.

With o one of the units, the *anchor*, let v = w - o and u = w^2 - o^2, feature by feature. A unit's
score is how much farther it is than the anchor, and is always ``constant - 2 left . right``:

    rows            constant    left               right
    complete        sum(u)      x                  v
    with gaps       sum(u)      [x, b absent]      [v, u / 2b]
    with precision  0           [p x, b p]         [v, -u / 2b]

Here x is 0 where it is absent, and the *balance* b makes the two halves alike in size. Each score
is lowered by its largest possible error, which is in proportion to the length of the row's `left`.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.codes import as_words, encode, length_of, squared_offset
from dsom.kernels.compiler import inlined, inner, kernel
from dsom.kernels.projection import rounding
from dsom.kernels.simd import (
    LANES,
    PIECE,
    Lanes,
    as_floats,
    dot,
    floats,
    fma,
    load,
    maximum,
    minimum,
    no_sum,
    paired,
    prefetch,
    sqrt,
    store,
    where,
    words,
)
from dsom.kernels.threads import VALUE_COST, portions, share
from dsom.kernels.tiles import TILE_ROWS, Boxes, Tiles, new_code, new_points, take

RUN = 16  # units whose lowest score is kept, so that most of a large map's need no second look
_FETCHED = 2**17  # values, at most, that are fetched ahead: more would not stay in the cache
# So few rows this wide get no codes, which would fill a whole tile. Every pair is measured instead.
_UNCODED_ROWS, _UNCODED_WIDTH = 32, 1024
_PROBES = 32
_FAINTEST = 1e-30  # length of a row's `left` that float32 still holds in full


class Terms(NamedTuple):
    """Which `right` some tiles' rows are to be multiplied by."""

    squares: np.ndarray  # the features whose u it has
    balance: float  # b, or -b with precision
    probes: np.ndarray  # a few rows' `left`, to judge a sketch by


class Sketch(NamedTuple):
    """Every unit's `right`, in full, or along a few axes that nearly span them all."""

    anchor: int
    axes: np.ndarray  # (k, words): their codes, or empty. k is a multiple of 4.
    gain: np.float32  # turns the product of a row and an axis into a code
    whole: np.float32  # the squared length of a row's code, with what rounding may have taken
    words: np.ndarray  # (M, words): the units' codes
    steps: np.ndarray  # (M,): turn a product of codes into 2 left . right, for a row of length 1
    errors: np.ndarray  # (M,): the most by which that can be wrong
    constants: np.ndarray  # (M,): lowered by the allowances
    allowances: np.ndarray  # (M,): the most by which a constant can be wrong

    def of_units(self, units: np.ndarray) -> "Sketch":
        """Just these, with the last repeated up to a multiple of 4."""
        taken = np.append(units, np.repeat(units[-1:], -len(units) % 4))
        per_unit = self.words, self.steps, self.errors, self.constants, self.allowances
        shared = self.anchor, self.axes, self.gain, self.whole
        return Sketch(*shared, *(each[taken] for each in per_unit))


def blank_sketch(tiles: Tiles, n_units: int) -> Sketch:
    """One that leaves every unit in doubt, for rows that have no codes. Tiles with boxes get one
    of no units, so that one compiled search serves all."""
    codes, zeros = np.empty((n_units, 0), tiles.points.dtype), np.zeros(n_units, np.float32)
    none = np.float32(0)
    return Sketch(0, codes[:0], none, none, codes, zeros, zeros, zeros - np.inf, zeros)


def arrange_boxless(
    rows: np.ndarray,
    weights: np.ndarray | None,
    chosen: np.ndarray,
    complete: bool,
    precision: np.ndarray | None = None,
) -> tuple[Tiles, Terms]:
    """Tile the `chosen` rows in the order that they have."""
    rows = left = _only(rows, chosen)
    nothing = np.empty((0, 0), np.float32)
    squares, balance, stretch = np.empty(0, int), 1.0, np.empty(0)
    if not complete:
        absent = np.isnan(rows)
        x, n_present = np.where(absent, 0, rows), rows.shape[1] - np.count_nonzero(absent, axis=1)
        balance = _typical_size(x)
        if precision is None:
            squares, stretch = np.flatnonzero(absent.any(axis=0)), rows.shape[1] / n_present
            left = np.hstack([x, np.take(absent, squares, axis=1) * np.float32(balance)])
        else:
            present = np.where(absent, 0, _only(precision, chosen))
            largest = present.max(axis=1, keepdims=True)
            precision, shares = np.where(absent, largest, present), present / largest
            left = np.hstack([shares * x, shares * np.float32(balance)])
            squares, balance, stretch = np.arange(rows.shape[1]), -balance, 1 / n_present
    if len(rows) <= _UNCODED_ROWS and rows.shape[1] >= _UNCODED_WIDTH:
        left = np.empty((len(rows), 0), np.float32)
    points = new_points(*left.shape)
    lengths = np.empty((len(points), TILE_ROWS), np.float32)

    def fill(run: slice) -> None:
        own, code = left[run.start * TILE_ROWS : run.stop * TILE_ROWS], new_code(left.shape[1])
        _fill_tiles(own, np.zeros_like(left[:1]), code, as_words(code), points[run], lengths[run])

    share(fill, portions(len(points), TILE_ROWS * VALUE_COST * left.shape[1]))
    if precision is not None:
        # The scale that was taken out of `left` goes back in. An endless length has every unit
        # measured in full.
        own = lengths.reshape(-1)[: len(rows)]
        with np.errstate(over="ignore"):
            own *= largest[:, 0]
        own[own < _FAINTEST] = np.inf
    no_boxes = Boxes(nothing[None], nothing[None], nothing, nothing)
    tiles = Tiles(
        rows=rows,
        sample_weight=np.empty(0) if weights is None else weights[chosen],
        precision=nothing if precision is None else np.ascontiguousarray(precision, np.float32),
        stretch=stretch,
        order=chosen.astype(np.uint32),
        points=points,
        centres=nothing,
        lengths=lengths,
        boxes=no_boxes,
        groups=no_boxes,
        rounding=rounding(0, 0),
        grain=0.0,
        screens=False,
        boxless=True,
        gappy=not complete,
    )
    probes = left[:: len(left) // _PROBES + 1] if len(left) > 16 * _PROBES else nothing
    return tiles, Terms(squares, balance, probes.copy())


def _only(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return (
        np.require(rows, np.float32, ["C", "W"]) if len(chosen) == len(rows) else take(rows, chosen)
    )


def _typical_size(rows: np.ndarray) -> float:
    """A power of two near a typical row's root mean square, which most chunks will agree on."""
    some = rows[:: len(rows) // 64 + 1].astype(float)
    squares = np.sort(np.vecdot(some, some))
    return float(2.0 ** np.frexp(np.sqrt(squares[len(some) // 2] / rows.shape[1]) + 1e-14)[1])


@kernel
def _fill_tiles(
    left: np.ndarray,
    origin: np.ndarray,
    code: np.ndarray,
    code_words: np.ndarray,
    points: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for tile in range(len(points)):
        for lane in range(TILE_ROWS):
            row = tile * TILE_ROWS + lane
            if row < len(left):  # spare lanes repeat the last row
                length = length_of(squared_offset(left, row, origin, 0))
                encode(left, row, origin, 0, length, code)
            lengths[tile, lane] = length
            for k in range(points.shape[1]):
                points[tile, k, lane] = code_words[k]


@inner
def score_boxless(
    rows: np.ndarray,
    all_points: np.ndarray,
    lengths: np.ndarray,
    tile: int,
    n_units: int,
    sketch: Sketch,
    reduced: np.ndarray,
    scores: np.ndarray,
    lows: np.ndarray,
    leaders: np.ndarray,
) -> None:
    """Fill a tile's `scores` for the units, the lowest in each run of them, and its leaders."""
    points, first = all_points[tile], tile * TILE_ROWS
    if len(sketch.axes):
        _reduce(points, sketch, sketch.words.shape[1] < len(sketch.axes), reduced)
        points = reduced[: sketch.words.shape[1]]
    # Memory would be idle during the scan, so each step fetches a share of what comes after it:
    # this tile's rows, and the next one's codes.
    wanted = min(min(len(rows) - first, TILE_ROWS) * rows.shape[1], _FETCHED)
    n_steps = (n_units // 4 + 1) * (TILE_ROWS // LANES)
    share, fetched = (wanted // PIECE // n_steps + 1) * PIECE, 0
    ratio = (all_points.shape[1] << 8) // rows.shape[1]  # of words to values, in 256ths
    for lane in range(0, TILE_ROWS, LANES):
        scale, best, leader = 0 - load(lengths, (tile, lane)), floats(np.inf), words(0)
        for start in range(0, n_units, RUN):
            low = floats(np.inf)
            for i in range(start, min(start + RUN, n_units), 4):
                for k in range(fetched, min(fetched + share, wanted), PIECE):
                    prefetch(rows, (first, k))
                    prefetch(all_points, (tile + 1, 0, k * ratio >> 8))
                fetched += share
                for j, product in enumerate(_products(points, lane, sketch.words, i)):
                    at = np.uint64(i + j)
                    nearness = fma(as_floats(product), sketch.steps[at], sketch.errors[at])
                    score = fma(nearness, scale, sketch.constants[at])
                    store(scores, (at, lane), score)
                    low = minimum(score, low)
            store(lows, (start // RUN, lane), low)
            best, leader = minimum(low, best), where(low < best, words(start), leader)
        store(leaders, lane, leader)
    for row in range(TILE_ROWS):  # from the best run to the best in it
        start = leaders[row]
        least = lows[np.uint64(start // RUN), row]
        for i in range(start, min(start + RUN, n_units)):
            start = i if scores[np.uint64(i), row] == least else start
        leaders[row] = start


@inlined
def _reduce(points: np.ndarray, sketch: Sketch, in_pairs: bool, reduced: np.ndarray) -> None:
    """Codes of the rows' coordinates along the sketch's axes, and last of the length they leave."""
    for lane in range(0, TILE_ROWS, LANES):
        left = floats(sketch.whole)
        for i in range(0, len(sketch.axes), 4):
            s0, s1, s2, s3 = _products(points, lane, sketch.axes, i)
            z0, z1 = as_floats(s0) * sketch.gain, as_floats(s1) * sketch.gain
            z2, z3 = as_floats(s2) * sketch.gain, as_floats(s3) * sketch.gain
            left -= fma(z0, z0, z1 * z1) + fma(z2, z2, z3 * z3)
            if in_pairs:
                store(reduced, (i // 2, lane), paired(z0, z1))
                store(reduced, (i // 2 + 1, lane), paired(z2, z3))
            else:
                for j, z in enumerate((z0, z1, z2, z3)):
                    store(reduced, (i + j, lane), z)
        left, last = sqrt(maximum(left, 0)), sketch.words.shape[1] - 1
        if in_pairs:
            store(reduced, (last, lane), paired(left, floats(0)))
        else:
            store(reduced, (last, lane), left)


@inlined
def _products(
    points: np.ndarray, lane: int, codes: np.ndarray, i: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Of some lanes of a tile, with four of the codes from number `i` on."""
    w0, w1 = codes[np.uint64(i)], codes[np.uint64(i + 1)]
    w2, w3 = codes[np.uint64(i + 2)], codes[np.uint64(i + 3)]
    s0 = s1 = s2 = s3 = no_sum(points)
    for k in range(len(points)):
        x = load(points, (k, lane))
        s0, s1 = dot(x, w0[k], s0), dot(x, w1[k], s1)
        s2, s3 = dot(x, w2[k], s2), dot(x, w3[k], s3)
    return s0, s1, s2, s3
