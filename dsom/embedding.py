"""A continuous position on the lattice for each row, by Kratochvíl's EmbedSOM.

A row projects on to the line through two units at some fraction t of the way from one to the
other. Its position p should lie as far along the line through their lattice positions a and b:
``(p - a) . (b - a) / |b - a|^2 = t``. Each pair of the row's nearest units gives such an equation,
and p solves them all by weighted least squares.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dsom.io.rows import Block
from dsom.kernels.compiler import inlined, kernel
from dsom.kernels.simd import DOUBLES, Lanes, doubles, fma, load, maximum, store, total, where
from dsom.kernels.threads import runs, share
from dsom.kernels.tiles import padded, zeros
from dsom.kernels.values import read_only
from dsom.lattice import Lattice
from dsom.preprocessing.search import Searcher

_FEWEST, _MOST = 8, 24  # units that place a row. The work grows as their square.
_TABLE_UNITS = 4096  # whose distances from each other may be held at once, however few the features
_SHARPNESS = 0.5  # the fall in a unit's log-weight for each standard deviation of the distances
_FADE = 10  # a weight fades out over about the last tenth of the distance to the first unit unused
_GRAVITY = 1e-5  # a weak pull to the units themselves, which decides what the pairs leave open
_VALUES = 2**20  # of the rows that a thread places at once
_NONE = np.empty((0, 0))


class _Near(NamedTuple):
    """One row's nearest units. Each array is padded with zeros to whole vectors."""

    squared: np.ndarray  # distances from the row
    weights: np.ndarray  # each one's say in the row's position
    x: np.ndarray
    y: np.ndarray
    lengths: np.ndarray  # squared, from one of them to those that are nearer to the row


def positions(searcher: Searcher, lattice: Lattice, block: Block) -> np.ndarray:
    """(rows, 2): row and column, or NaN for a row with no value."""
    codebook = searcher.unrounded
    n_units, n_features = codebook.weights.shape
    used = int(np.clip(1 + math.isqrt(n_units), _FEWEST, _MOST))
    n_near = min(used + 1, n_units)
    period = np.array([lattice.cols, lattice.rows * lattice.row_height]) * lattice.toroidal
    has_table = n_units <= max(n_features, _TABLE_UNITS) and 8 * len(block) >= n_units
    found, between = np.empty((len(block), 2)), searcher.apart if has_table else _NONE

    def place(run: slice) -> None:
        part, emphasis = block.part(run.start, run.stop), _NONE
        if part.sparse:
            units, squared = searcher.preparation.rows(part)[0].nearest(searcher.for_sparse, n_near)
        else:
            chunk = searcher.preparation.plain(part, np.float64)
            units, distances = chunk.nearest(codebook, n_near)
            _, emphasis, stretch = chunk.terms(slice(None))
            squared = distances**2 / stretch[:, None]
        sides = squared, read_only(codebook.weights), emphasis, _NONE if len(emphasis) else between
        near = _Near(*zeros((5, padded(n_near))))
        _place(units, *sides, lattice.positions, period, used < n_units, near, found[run])

    share(
        place,
        runs(len(block), max(len(block), 1) if block.sparse else _VALUES // (n_features + 256) + 1),
    )
    found = found[:, ::-1] / [lattice.row_height, 1]
    return (found + 0.5) % lattice.shape - 0.5 if lattice.toroidal else found


@partial(kernel, fastmath={"reassoc", "contract"})
def _place(
    units: np.ndarray,
    squared: np.ndarray,
    points: np.ndarray,
    emphasis: np.ndarray,
    between: np.ndarray,
    places: np.ndarray,
    period: np.ndarray,
    fade: bool,
    near: _Near,
    out: np.ndarray,
) -> None:
    """A triangle's three sides give t. Those `between` the units are measured if that is empty."""
    for row in range(len(out)):
        own = units[row]
        if own[0] < 0:
            out[row, 0] = out[row, 1] = np.nan
            continue
        for i in range(len(own)):
            near.squared[i] = squared[row, i]
            near.x[i] = _nearest_copy(places[own[i], 0], places[own[0], 0], period[0])
            near.y[i] = _nearest_copy(places[own[i], 1], places[own[0], 1], period[1])
        _weigh(near, len(own), fade)
        # The normal equations: [[xx, xy], [xy, yy]] p = [x, y].
        xx = xy = yy = x = y = doubles(0)
        pull = to_x = to_y = 0.0
        for i in range(len(own) - fade):
            unit, ax, ay, say = np.uint64(own[i]), near.x[i], near.y[i], near.weights[i]
            pull, to_x, to_y = pull + say, to_x + say * ax, to_y + say * ay
            for j in range(i if len(between) else 0):
                near.lengths[j] = between[unit, np.uint64(own[j])]
            for j in range(0 if len(between) else i):
                other, side = np.uint64(own[j]), 0.0
                for k in range(points.shape[1]):
                    step = points[unit, k] - points[other, k]
                    side += step * step * (emphasis[row, k] if len(emphasis) else 1.0)
                near.lengths[j] = side
            for j in range(0, i, DOUBLES):
                length = load(near.lengths, j)
                # Far from two units, a training row's t mostly tells whose mean it is part of, and
                # noise would gather at the units. So there t is drawn to the middle.
                span = maximum(length, near.squared[0] / 4)
                off_middle = (near.squared[i] - load(near.squared, j)) / (span + span)
                dx, dy = load(near.x, j) - ax, load(near.y, j) - ay
                apart = fma(dx, dx, dy * dy)
                # A pair counts for more if it is close on the lattice, and has the row between it.
                weight = say * load(near.weights, j) * _decay(off_middle * off_middle)
                weight = where(0 < length, weight / fma(apart, apart, apart), 0)  # noqa: SIM300
                target = weight * ((off_middle + 0.5) * apart + ax * dx + ay * dy)
                target = where(0 < weight, target, 0)  # noqa: SIM300
                xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
                x, y = fma(target, dx, x), fma(target, dy, y)
        for j in range(0, len(own), DOUBLES):
            store(near.lengths, j, doubles(0))
        a, b, c = total(xx) + _GRAVITY * pull, total(xy), total(yy) + _GRAVITY * pull
        u, v = total(x) + _GRAVITY * to_x, total(y) + _GRAVITY * to_y
        determinant = a * c - b * b
        out[row, 0], out[row, 1] = (u * c - v * b) / determinant, (v * a - u * b) / determinant


@inlined
def _nearest_copy(place: float, of_winner: float, period: float) -> float:
    return place - period * np.rint((place - of_winner) / period) if period else place


@inlined
def _weigh(near: _Near, count: int, fade: bool) -> None:
    """With `fade` the farthest unit has no say, so nothing jumps when another takes its place."""
    distances, mass, mean, scatter = near.weights, 0.0, 0.0, 0.0
    for i in range(count):
        distances[i] = math.sqrt(near.squared[i])
        mass, mean = mass + 1 / (i + 1), mean + distances[i] / (i + 1)
    for i in range(count):
        scatter += (distances[i] - mean / mass) ** 2 / (i + 1)
    nearest, farthest = distances[0], max(distances[count - 1], 1e-300)
    rate = _SHARPNESS / max(math.sqrt(scatter / mass), 1e-300)
    for i in range(0, count, DOUBLES):
        distance = load(distances, i)
        weight = _decay(maximum(distance - nearest, 0) * rate)
        if fade:
            weight *= 1 - _decay((1 - distance / farthest) * _FADE)
        store(near.weights, i, weight)
    first = max(near.weights[0], 1e-100)  # where all are equally near
    near.weights[0] = 1
    for i in range(1, len(near.weights)):
        near.weights[i] = near.weights[i] / first if i < count else 0


@inlined
def _decay(u: Lanes) -> Lanes:
    """Nearly exp(-u), as (1 - u / 1024)^1024."""
    power = maximum(fma(u, -1 / 1024, 1), 0)
    for _ in range(10):
        power *= power
    return power
