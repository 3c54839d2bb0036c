"""As many clusters of units as valleys in the rows' density part."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from dsom.analysis import linkage
from dsom.analysis.bands import to_all_units
from dsom.analysis.units import Units

_PIECES = 60, 200  # the least and the most that the search starts from
_DEPTHS = 0.75, 0.8, 0.85  # a valley has less than this share of the rows that one would expect
_CHANCE = 1.5  # and its root falls short by this much, which is three of Poisson's deviations
_LONE_DEPTH = 0.5  # for a peak of one unit, which may only have gathered the end of a tail
_FEWEST = 5  # rows: fewer are outliers, and join a cluster
_STEPS = 512  # between neighbouring units, from which the rows' dimension is estimated
_ALONG = np.linspace(0, 1, 33)  # the places between two clusters' centres that are looked at


def parted(units: Units, widths: np.ndarray) -> np.ndarray:
    """(linked,): small pieces of the tree, merged until rows thin out between every two.

    `widths` are the density's, for the linked units.
    """
    assert units.rows is not None
    n = len(units.means)
    if n > 1:
        kernels = _Kernels(units.means, units.rows, _along_a_line(units.means, widths))
        pieces = linkage.average(units, min(n, int(np.clip(n // 8, *_PIECES))))
        # Rows that bridge two populations can join them, and their union then has so broad a
        # profile that it takes in the rest. Shallower valleys may stop that.
        for depth in _DEPTHS:
            labels = _merged(kernels, pieces, depth)
            if _has_second_peak(kernels, labels):
                return labels
    return np.zeros(n, int)


@dataclass(frozen=True, eq=False)
class _Kernels:
    """Each unit's rows, as a Gaussian along any line."""

    means: np.ndarray
    rows: np.ndarray
    widths: np.ndarray

    def centre(self, chosen: np.ndarray) -> np.ndarray:
        return np.average(self.means[chosen], 0, self.rows[chosen])

    def has_valley(
        self,
        chosen: np.ndarray,
        ends: np.ndarray,
        expected: Callable[[np.ndarray], np.ndarray],
        depth: float,
    ) -> bool:
        """Whether the chosen units' rows thin out, once projected on the line between `ends`."""
        step, rows = ends[1] - ends[0], self.rows[chosen]
        length = np.linalg.norm(step)
        projected = np.vecdot(self.means[chosen] - ends[0], step) / (length or 1)
        widths = np.maximum(self.widths[chosen], length / 10)  # finer detail is the units' grain
        heights = np.exp(-0.5 * ((length * _ALONG[:, None] - projected) / widths) ** 2) / widths
        found = np.vecdot(heights, rows) * np.average(widths, weights=rows)  # within about a width
        level = expected(found)
        return bool(((found < depth * level) & (np.sqrt(level) - np.sqrt(found) > _CHANCE)).any())


def _along_a_line(means: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The spread of each unit's rows along a line to other units.

    The density shares a row's distance among all features, but rows may spread in few directions.
    The steps between neighbours take those same directions, and in k of them, two random steps have
    a mean squared cosine of 1 / k.
    """

    def other(band: slice, squared: np.ndarray) -> np.ndarray:
        np.fill_diagonal(squared[:, band], np.inf)
        return squared.argmin(axis=1)

    own, nearest = np.arange(len(means)), to_all_units(other, means, means)
    gaps = np.linalg.norm(means - means[nearest], axis=1)
    starts = np.flatnonzero(((nearest[nearest] != own) | (own < nearest)) & (gaps > 0))
    starts = starts[:: len(starts) // _STEPS + 1]
    dimension = float(n_features := means.shape[1])
    if (n := len(starts)) > 1:
        steps = (means[starts] - means[nearest[starts]]) / gaps[starts, None]
        cosines = to_all_units(lambda _, squared: 1 - squared / 2, steps, steps)
        dimension = 1 / max(((cosines**2).sum() - n) / (n * (n - 1)), 1 / n_features)
    widths = widths * np.sqrt(n_features / dimension)
    # Kernels narrower than the gaps between units would make a valley of every gap. A unit that has
    # a cluster to itself must not fill its gap, though, so a width may grow only so far.
    return np.clip(0.45 * gaps, widths, widths * max(1.75, np.sqrt(dimension) / 3))


def _merged(kernels: _Kernels, pieces: np.ndarray, depth: float) -> np.ndarray:
    """Merge the nearest two clusters that have no valley between them, for as long as any do."""
    labels, sizes = pieces.copy(), np.bincount(pieces, kernels.rows)
    centres = np.array([kernels.centre(labels == label) for label in range(len(sizes))])
    untested = cdist(centres, centres)
    np.fill_diagonal(untested, np.inf)
    while untested.min() < np.inf:
        a, b = divmod(int(untested.argmin()), len(centres))
        both, enough = (labels == a) | (labels == b), min(sizes[a], sizes[b]) >= _FEWEST
        if enough and kernels.has_valley(both, centres[[a, b]], _between_ends, depth):
            untested[a, b] = untested[b, a] = np.inf
            continue
        labels[both], centres[a], sizes[a] = a, kernels.centre(both), sizes[a] + sizes[b]
        untested[b] = untested[:, b] = np.inf
        others = np.setdiff1d(labels, a)
        untested[a, others] = untested[others, a] = cdist(centres[a, None], centres[others])[0]
    return np.unique(labels, return_inverse=True)[1]


def _has_second_peak(kernels: _Kernels, labels: np.ndarray) -> bool:
    """False if the rows only fall away from the largest cluster, as in one population's tails."""
    sizes = np.bincount(labels, kernels.rows)
    centres = np.array([kernels.centre(labels == label) for label in range(len(sizes))])
    largest = sizes.argmax()
    reached = labels == largest
    for label in np.argsort(np.linalg.norm(centres - centres[largest], axis=1))[1:]:
        reached |= labels == label
        depth = _DEPTHS[0] if np.count_nonzero(labels == label) > 1 else _LONE_DEPTH
        if kernels.has_valley(reached, centres[[largest, label]], _lower_peak, depth):
            return True
    return False


def _between_ends(rows: np.ndarray) -> np.ndarray:
    """The least that a log-concave density, such as one Gaussian, has between the two ends.

    Unlike the lower peak, it tells a small population from the flank of a large one.
    """
    return rows[0] ** (1 - _ALONG) * rows[-1] ** _ALONG


def _lower_peak(rows: np.ndarray) -> np.ndarray:
    """The least that a density with one peak has at each place, given the rest."""
    return np.minimum(np.maximum.accumulate(rows), np.maximum.accumulate(rows[::-1])[::-1])
