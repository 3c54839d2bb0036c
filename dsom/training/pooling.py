"""From the targets of each unit's rows to its prediction: pool them, and shrink them to the mean.

With a kernel K over the units, sums S of weight n, and an overall mean m, unit i predicts
``(sum_j K_ij S_j + b m) / (sum_j K_ij n_j + b)``. Since K_ii is 1, leaving a row out only takes its
own terms from both sums. So the sums alone give the leave-one-out error of any K and b.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsom.distances import to_nearest_units
from dsom.io.rows import Block
from dsom.preprocessing.search import Searcher

_NEIGHBORS = 64  # that a unit pools over, at most
_YARDSTICK = 8  # the neighbour whose distance a unit's widths are measured in
_WIDTHS = 2.0 ** np.arange(-3, 5, 0.5)  # squared
_PRIOR_ROWS = 2.0 ** np.arange(-6, 21)  # the values of b
# A pair of amounts out of so many can beat the mean by luck, so it must win by this much in
# log-likelihood. Akaike's criterion asks the same of two parameters.
_EVIDENCE = 2.0

Kernels = Callable[[], Iterator[Any]]


class TargetSums(NamedTuple):
    """Over each unit's rows, each of shape (units, targets). A typical row has the weight 1."""

    mass: np.ndarray  # the weight of the rows that are of this class, or that have this number
    left_out: np.ndarray  # the same, with each row's times the weight that leaving it out removes
    values: np.ndarray  # weighted sums of standardised numbers; it has no columns for classes
    squares: np.ndarray


def kernels_over(searcher: Searcher, sums: TargetSums) -> Kernels:
    """Sparse (units, units) kernels from narrow to wide, over the nearest units that have targets.

    Their tails are heavy, so that a class which is near a unit is never quite ruled out there.
    """
    from scipy.sparse import csr_array

    donors, size = np.flatnonzero(sums.mass.any(axis=1)), len(sums.mass)
    k = min(_NEIGHBORS, len(donors))
    among = replace(searcher, weights=searcher.weights[donors])
    nearest, distances = to_nearest_units(among, k, Block(searcher.weights))
    yardstick = distances[:, min(_YARDSTICK, k - 1), None]
    squared = np.square(distances / np.where(yardstick > 0, yardstick, np.inf)).ravel()
    places = donors[nearest].ravel(), np.arange(size + 1) * k
    return lambda: (
        csr_array(((1 + squared / width) ** -4, *places), (size, size)) for width in _WIDTHS
    )


def probabilities(sums: TargetSums, kernels: Kernels, shares: np.ndarray) -> np.ndarray:
    """(units, classes), by the least log loss. `shares` are the classes' among all rows."""
    units, classes = cells = np.nonzero(sums.mass)
    mass, share = sums.mass[cells], shares[classes]
    own = sums.left_out[cells] / mass
    least, best = -mass @ np.log(share) - _EVIDENCE, np.tile(shares, (len(sums.mass), 1))
    for kernel in kernels():
        pooled = kernel @ sums.mass
        total = pooled.sum(axis=1, keepdims=True)
        alike, others = np.maximum(pooled[cells] - own, 0), np.maximum(total[units, 0] - own, 0)
        loss, b = min((-mass @ np.log((alike + b * share) / (others + b)), b) for b in _PRIOR_ROWS)
        if loss < least:
            least, best = loss, (pooled + b * shares) / (total + b)
    return best


def means(sums: TargetSums, kernels: Kernels) -> np.ndarray:
    """(units, targets), standardised. Each target gets the amounts of its least squared error."""
    own = sums.left_out / np.where(sums.mass > 0, sums.mass, 1)
    # For Gaussian errors, the log-likelihood of n rows is -n/2 times the log of the squared error.
    least = sums.squares.sum(axis=0) * np.exp(-2 * _EVIDENCE / np.maximum(sums.mass.sum(axis=0), 1))
    best = np.zeros_like(sums.values)
    for kernel in kernels():
        pooled, total = kernel @ sums.values, kernel @ sums.mass
        for b in _PRIOR_ROWS:
            better = (error := _squared_error(sums, own, pooled, total + b)) < least
            least[better], best[:, better] = error[better], (pooled / (total + b))[:, better]
    return best


def _squared_error(
    sums: TargetSums, own: np.ndarray, pooled: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """A row y of weight w that is left out misses by ``(y total - pooled) / (total - w)``."""
    misses = sums.squares * total**2 - 2 * sums.values * total * pooled + sums.mass * pooled**2
    return (misses / np.maximum(total - own, _PRIOR_ROWS[0]) ** 2).sum(axis=0)
