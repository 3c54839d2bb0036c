"""Sammon's mapping of the units, and the lattice's edges that cross in it."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.graph import edges
from dsom.analysis.stress import check_size, least_stress
from dsom.lattice import Lattice


def sammon(map: HasMap) -> np.ndarray:
    """Place the units in a plane so that their distances, the short ones above all, are kept.

    This is Sammon's mapping, started from the units' principal plane. It is turned so that
    columns run along x and rows along y, as far as they can.

    Parameters
    ----------
    map : Map, fitted estimator or run
        Of at most 4,096 units.

    Returns
    -------
    ndarray of shape (rows, cols, 2)
        Each unit's x and y, in scaled units.

    Examples
    --------
    >>> dsom.measures.sammon(som).shape
    (4, 5, 2)
    """
    map = as_map(map)
    check_size(map.lattice.size, "Sammon's mapping")
    points = (map.points - map.points.mean(axis=0)) * map.scaler.length_scale
    axes, lengths, _ = np.linalg.svd(points, full_matrices=False)
    start = np.zeros((len(points), 2))
    start[:, : len(lengths)] = (axes * lengths)[:, :2]
    # Rotated on to their own axes, the points have no more features than there are units.
    places = least_stress(cdist(axes * lengths, axes * lengths), start, power=1)
    left, _, right = np.linalg.svd(places.T @ map.lattice.positions)  # Procrustes' rotation
    return (places @ left @ right).reshape(*map.shape, 2)


def crossings(map: HasMap) -> int:
    """Count the pairs of the lattice's edges that cross in Sammon's mapping.

    A small map with none lies flat. A large one, or one in many dimensions, may cross merely
    because no plane holds its curves. The edges that close a toroid are left out.

    Parameters
    ----------
    map : Map, fitted estimator or run
        Of at most 4,096 units.

    Returns
    -------
    int

    Examples
    --------
    >>> twisted = dsom.Map.from_weights([[[0, 0], [3, 1]], [[0, 1], [3, 0]]])
    >>> dsom.measures.crossings(twisted)
    1
    """
    map = as_map(map)
    return int(crossed_edges(map.lattice, sammon(map))[2].sum()) // 2


def crossed_edges(lattice: Lattice, places: np.ndarray) -> tuple[np.ndarray, ...]:
    """The two units of each edge that does not wrap, and how many other edges it crosses."""
    a, b = edges(replace(lattice, toroidal=False))
    return a, b, count_crossings(places.reshape(-1, 2), a, b)


def count_crossings(places: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How many others each line from ``places[a]`` to ``places[b]`` crosses. Touching is not."""
    counts = np.zeros(len(a), int)
    for first in range(0, len(a), 64):
        band = slice(first, first + 64)
        counts[band] = _crossing_table(places, a, b, band).sum(axis=1)
    return counts


def _crossing_table(places: np.ndarray, a: np.ndarray, b: np.ndarray, band: slice) -> np.ndarray:
    """(lines in `band`, all lines): whether the two cross."""
    z = places @ [1, 1j]
    starts, ends = z[a], z[b]
    rounding = 1e-10 * np.abs(z - z.mean()).max() ** 2

    def parts(start: np.ndarray, end: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Whether p and q lie on opposite sides of the line through start and end."""
        first, second = (((each - start) * (end - start).conj()).imag for each in (p, q))
        return (np.minimum(first, second) < -rounding) & (np.maximum(first, second) > rounding)

    own = starts[band, None], ends[band, None]
    return parts(*own, starts, ends) & parts(starts, ends, *own)
