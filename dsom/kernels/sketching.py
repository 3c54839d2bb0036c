"""A sketch of a map: its units along a few axes of its own.

A smooth map spans few directions, even where the data spans many. Write each unit as t = V a + r,
for some k axes V and a short rest r. Let g bound the norm of V. A row x has the coordinates
c = V'x / g, which leave a length of at most p = sqrt(|x|^2 - |c|^2). Then

    x.t <= c.(g a) + p |r| + |x| |V'r| / g.

The last term is tiny, and p and |r| count as one more coordinate. So a row costs k (width + units)
products, and not width x units. This holds for any V: the choice of axes decides only how many
units stay in doubt, and never a result.
"""

import numpy as np

from dsom.kernels.boxless import Sketch, Terms
from dsom.kernels.codes import LENGTH, SHORTEST, as_words, grain
from dsom.kernels.projection import SKETCHED_WIDTH, pair_cost, rounding

_WIDEST = 2**14  # table worth sketching; past that, a code is too coarse for an axis
_AXIS_COST = 30  # of finding an axis, in multiply-adds of the scan for each value of the table
_STRIDE = 16  # axes that are added at a time, or half as many for a narrow table
_LEAST_PROGRESS = 0.25  # of the squared rests that a stride must remove, or it is the last


def sketch_of(weights: np.ndarray, terms: Terms, kind: type, n_rows: int) -> Sketch:
    """The units as `boxless` scores them: along axes, if that is cheaper for `n_rows` rows."""
    with np.errstate(all="ignore"):  # an overflow leaves a score in doubt, which is always safe
        anchor, table, constants, allowances = _table(weights, terms)
        width, lengths = table.shape[1], _lengths(table)
        axes, gain, slack = np.empty((0, width), np.float32), 1.0, 0.0
        errors = lengths * _grain(kind, width)
        suitable = SKETCHED_WIDTH <= width <= _WIDEST and np.isfinite(lengths.sum())
        if suitable and n_rows and (found := _follow(table, constants, terms.probes, n_rows, kind)):
            axes, coordinates, rest = found
            k, rests = len(axes), _lengths(rest) * 1.001
            gain = float(np.sqrt(np.abs(axes @ axes.T).sum(axis=1).max())) * 1.001  # by Gershgorin
            table = np.column_stack([coordinates * np.float32(gain), rests])
            lengths, sums = _lengths(table), rounding(0, width) * k**0.5
            # Rounding spoils a row's coordinates, the second pair of codes, and the rests.
            spoilt = grain(kind, width) / 2 + sums * (kind == np.float32) + rounding(0, k)
            slack = 3 * spoilt
            share = spoilt + _grain(kind, k + 1) * (1 + slack) + rounding(0, k) * k**0.5
            errors = lengths * share + _lengths(rest @ axes.T) / gain + rests * sums
        # No score may be NaN, which the lowest of a run would hide.
        sound = np.isfinite(errors + constants + allowances)
        scaled = table * (LENGTH / lengths)[:, None]
        scaled[~sound] = 0
        return Sketch(
            anchor,
            _words(axes * LENGTH, kind),
            np.float32(1 / (float(LENGTH) * gain)),
            np.float32(float(LENGTH) ** 2 * (1 + slack)),
            _words(scaled, kind),
            np.where(sound, np.float32(2 / float(LENGTH) ** 2) * lengths, 0),
            np.where(sound, np.float32(2) * errors, 0),
            np.where(sound, constants - allowances, -np.inf),
            allowances,
        )


def _table(weights: np.ndarray, terms: Terms) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The anchor, each unit's `right` and constant, and the most by which that can be wrong."""
    anchor = int(np.vecdot(weights, weights).argmin())  # the origin is in the midst of the data
    table, both = weights - weights[anchor], weights + weights[anchor]
    constants = allowances = np.zeros(len(weights), np.float32)
    if terms.balance > 0:
        constants = np.vecdot(table, both)
        allowances = _lengths(table) * _lengths(both) * rounding(0, weights.shape[1])
    if len(terms.squares):
        squares = np.take(table * both, terms.squares, axis=1) * (0.5 / terms.balance)
        table = np.hstack([table, squares])
    return anchor, table, constants, allowances


def _follow(
    table: np.ndarray, constants: np.ndarray, probes: np.ndarray, n_rows: int, kind: type
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The axes (k, width) that make the search cheapest, the units' coordinates (M, k), and their
    rests. None if the whole table is cheaper."""
    n_units, width = table.shape
    stride = _STRIDE if width > 8 * _STRIDE else _STRIDE // 2
    scores = constants - 2 * (probes @ table.T)
    # A unit stays in doubt for a row if the lengths of their rests multiply to as much as this.
    margins = (scores - scores.min(axis=1, keepdims=True)) / 2
    rest, squared = table, np.vecdot(table, table)
    axes: list[np.ndarray] = []
    coordinates: list[np.ndarray] = []
    best, least_cost = None, 0.9 * n_units * width
    using, finding = stride * (n_units + width), stride * _AXIS_COST * table.size / n_rows
    while (cost := (len(axes) + 1) * using) + finding < least_cost:
        axes.append(_leading_axes(rest, squared, stride, kind))
        coordinates.append(rest @ axes[-1].T)
        rest = rest - coordinates[-1] @ axes[-1]
        probes = probes - probes @ axes[-1].T @ axes[-1]
        before, squared = squared, np.vecdot(rest, rest)
        doubts = np.outer(_lengths(probes), np.sqrt(squared) + SHORTEST)
        measured = np.count_nonzero(margins <= doubts) / len(probes)
        if (cost := cost + measured * pair_cost(width)) < least_cost:
            best, least_cost = (len(axes), rest), cost
        if squared.sum() >= (1 - _LEAST_PROGRESS) * before.sum():
            break
    if best is None:
        return None
    return np.vstack(axes[: best[0]]), np.hstack(coordinates[: best[0]]), best[1]


def _leading_axes(rest: np.ndarray, squared: np.ndarray, count: int, kind: type) -> np.ndarray:
    """(count, width): orthonormal rows near the principal axes, just as their codes have them.

    They start as the longest rest in each of `count` runs of units, and take one power step.
    """
    runs = np.resize(np.arange(len(rest)), (count, -(-len(rest) // count)))
    seeds = runs[np.arange(count), squared[runs].argmax(axis=1)]
    shares = rest @ (rest[seeds] / (squared.max() + SHORTEST**2)).T
    axes = np.linalg.qr(rest.T @ shares).Q.T
    return np.rint(axes * LENGTH) / LENGTH if kind == np.int16 else axes


def _lengths(points: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(points, points)) + SHORTEST


def _grain(kind: type, width: int) -> float:
    """The relative error of a product of two codes. Integers are summed exactly."""
    return grain(kind, width) + rounding(0, width if kind == np.float32 else 0)


def _words(scaled: np.ndarray, kind: type) -> np.ndarray:
    if kind == np.float32:
        return np.ascontiguousarray(scaled)
    codes = np.zeros((len(scaled), scaled.shape[1] + scaled.shape[1] % 2), np.int16)
    codes[:, : scaled.shape[1]] = np.rint(scaled, out=scaled)
    return as_words(codes)
