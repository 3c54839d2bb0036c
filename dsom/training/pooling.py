"""From the targets of each unit's rows to its prediction: pool them, and shrink them to the mean.

With a kernel K over the units, sums S of weight n, and an overall mean m, unit i predicts
``(sum_j K_ij S_j + b m) / (sum_j K_ij n_j + b)``. Since K_ii is 1, leaving a row out only takes its
own terms from both sums. So the sums alone give the leave-one-out error of any K and b.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsom.io.rows import Block
from dsom.preprocessing.search import Searcher

_NEIGHBORS = 64  # that a unit pools over, at most
_YARDSTICK = 8  # the neighbour whose distance a unit's widths are measured in
_WIDTHS = 2.0 ** np.arange(-4, 5, 0.5)  # squared
_PRIOR_ROWS = 2.0 ** np.arange(-8, 20)  # the values of b
_LUCK = 2.0  # in log-likelihood: what choosing two amounts gains, by Akaike's criterion
# A row also drew its likes into its unit, and they stay when it is taken out. On targets that are
# noise, they feign up to this share of the gain that the row itself does.
_ECHO = 1 / 3

Kernels = Callable[[], Iterator[Any]]


class TargetSums(NamedTuple):
    """Over each unit's rows, each of shape (units, targets)."""

    mass: np.ndarray  # the weight of the rows that are of this class, or that have this number
    own: np.ndarray  # the same, with each row's times the weight that leaving it out removes
    values: np.ndarray  # weighted sums of standardised numbers; it has no columns for classes
    squares: np.ndarray

    def in_rows(self) -> "TargetSums":
        """With a typical row as the unit of weight, so that heavier rows are no more evidence."""
        row = self.own.sum() / self.mass.sum()
        return TargetSums(self.mass / row, self.own / row**2, self.values / row, self.squares / row)


class Counts(NamedTuple):
    """The same rows, by the winners that their features give."""

    unseen: TargetSums  # as if each row had not trained
    seen: TargetSums  # as the map is


class Pooled(NamedTuple):
    predictions: np.ndarray  # (units, targets)
    gain: Any  # over the mean, in leave-one-out log-likelihood; for numbers, one for each target


def predictions(counts: Counts, searcher: Searcher, shares: np.ndarray | None) -> np.ndarray:
    """(units, targets): probabilities of classes with these overall `shares`, or else numbers.

    They depart from the mean only by the part of their gain that luck and training do not explain.
    """
    kernels = _kernels(searcher, (counts.unseen.mass + counts.seen.mass).any(axis=1))
    unseen, seen = (
        _of_numbers(sums, kernels) if shares is None else _of_classes(sums, kernels, shares)
        for sums in map(TargetSums.in_rows, counts)
    )
    feigned = _LUCK + _ECHO * np.maximum(seen.gain - unseen.gain, 0)
    trust, mean = 1 - feigned / np.maximum(unseen.gain, feigned), 0 if shares is None else shares
    return mean + trust * (unseen.predictions - mean)


def _kernels(searcher: Searcher, has_targets: np.ndarray) -> Kernels:
    """Sparse (units, units) kernels from narrow to wide, over the nearest units that have targets.

    Their tails are heavy, so that a class which is near a unit is never quite ruled out there.
    """
    from scipy.sparse import csr_array

    donors, size = np.flatnonzero(has_targets), len(has_targets)
    k = min(_NEIGHBORS, len(donors))
    among = replace(searcher, weights=searcher.weights[donors])
    nearest, distances = among.nearest(Block(searcher.weights), k)
    yardstick = distances[:, min(_YARDSTICK, k - 1), None]
    squared = np.square(distances / np.where(yardstick > 0, yardstick, np.inf)).ravel()
    places = donors[nearest].ravel(), np.arange(size + 1) * k
    return lambda: (
        csr_array(((1 + squared / width) ** -4, *places), (size, size)) for width in _WIDTHS
    )


def _of_classes(sums: TargetSums, kernels: Kernels, shares: np.ndarray) -> Pooled:
    """By the least log loss."""
    units, classes = cells = np.nonzero(sums.mass)
    mass, share = sums.mass[cells], shares[classes]
    own, best = sums.own[cells] / mass, Pooled(np.tile(shares, (len(sums.mass), 1)), 0.0)
    for kernel in kernels():
        pooled = kernel @ sums.mass
        total = pooled.sum(axis=1, keepdims=True)
        alike, others = np.maximum(pooled[cells] - own, 0), np.maximum(total[units, 0] - own, 0)
        gain, b = max((mass @ np.log((alike / share + b) / (others + b)), b) for b in _PRIOR_ROWS)
        if gain > best.gain:
            best = Pooled((pooled + b * shares) / (total + b), gain)
    return best


def _of_numbers(sums: TargetSums, kernels: Kernels) -> Pooled:
    """Standardised. Each target gets the amounts of its own least squared error."""
    own, best = sums.own / np.where(sums.mass > 0, sums.mass, 1), np.zeros_like(sums.values)
    of_mean = sums.squares.sum(axis=0)
    least = of_mean.copy()
    for kernel in kernels():
        pooled, mass = kernel @ sums.values, kernel @ sums.mass
        for b in _PRIOR_ROWS:
            # A row y of weight w that is left out misses by (y total - pooled) / (total - w).
            total = mass + b
            misses = (sums.squares * total - 2 * sums.values * pooled) * total
            misses += sums.mass * pooled**2
            error = (misses / np.maximum(total - own, b) ** 2).sum(axis=0)
            if (better := error < least).any():
                least[better], best[:, better] = error[better], (pooled / total)[:, better]
    # For Gaussian errors, the log-likelihood of n rows is -n/2 times the log of the squared error.
    left = np.clip(least / np.where(of_mean > 0, of_mean, 1), 1e-15, 1)
    return Pooled(best, -sums.mass.sum(axis=0) / 2 * np.log(left))
