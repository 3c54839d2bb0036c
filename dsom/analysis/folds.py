"""Where a map doubles back on itself."""

from typing import Any

import numpy as np
from scipy import ndimage

from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.sammon import crossings
from dsom.map import Map

_TURNED_OVER = -0.5  # the cosine of 120 degrees
_TURNED_BACK = -0.94  # of 160 degrees: a chain turns sharp corners without running over itself
_TWISTED = -0.17  # of 100 degrees: a sound map that is small and curved can reach 90
_LARGE_FOLD = 4  # units, at the least: a tiny map's corner may crease with no harm
_SMALL = 64  # units: on a larger map, crossings in a plane say nothing


def folds(map: HasMap) -> np.ndarray:
    """Find the units where the map doubles back on itself.

    They are those on whose two sides the sheet faces opposite ways: the crease of a fold, the
    waist of a twist, or a hairpin in a chain.

    Parameters
    ----------
    map : Map, fitted estimator or run

    Returns
    -------
    ndarray of bool, of shape (rows, cols)
        All False for k-means, which has no lattice.

    Examples
    --------
    >>> hairpin = dsom.Map.from_weights([[[0], [2], [4], [3], [1]]])
    >>> dsom.measures.folds(hairpin)
    array([[False, False,  True,  True, False]])
    """
    map = as_map(map)
    if not map.has_lattice:
        return np.zeros(map.shape, bool)
    return _creases(map) | _waists(map)


def _waists(map: Map) -> np.ndarray:
    """The rows and columns whose two neighbours run opposite ways.

    In many dimensions a twist has room to turn over gently, and leaves no crease.
    """
    twisted = np.zeros(map.shape, bool)
    if map.lattice.toroidal or _lies_on_a_line(map.points):  # Neither has a side to turn over.
        return twisted
    grid = map.points.reshape(*map.shape, -1)
    for lines, marks in (grid, twisted), (grid.swapaxes(0, 1), twisted.T):
        # Two lines' ways have a negative product just if reversing one brings it nearer the other.
        ways = (lines - lines[:, ::-1]).reshape(len(lines), -1)
        lengths, (before, after) = np.linalg.norm(ways, axis=1), _sides(len(lines), False)
        products = np.vecdot(ways[before], ways[after])
        marks[products < _TWISTED * lengths[before] * lengths[after]] = True
    return twisted


def _lies_on_a_line(points: np.ndarray) -> bool:
    offsets = points - points.mean(axis=0)
    squares = np.vecdot(offsets, offsets)
    along = np.square(offsets @ offsets[squares.argmax()]).sum()
    return bool(along >= (1 - 1e-9) * squares.max() * squares.sum())


def _creases(map: Map) -> np.ndarray:
    grid, wraps = map.points.reshape(*map.shape, -1), map.lattice.toroidal
    sides = {axis: _sides(n, wraps) for axis, n in enumerate(map.shape) if n > 1}
    # The shift of hex rows adds a multiple of one tangent to the other, which turns no plane.
    tangents = np.empty((*map.shape, len(sides), grid.shape[2]))
    for i, (axis, (before, after)) in enumerate(sides.items()):
        tangents[:, :, i] = grid.take(after, axis) - grid.take(before, axis)
    # For two frames, det(A B') is their areas times the cosine of the angle between their planes.
    squared_area = np.linalg.det(tangents @ tangents.mT)
    flat = squared_area <= 1e-9 * np.vecdot(tangents, tangents).prod(axis=2)
    area = np.sqrt(np.where(flat, np.inf, squared_area))
    folded, limit = np.zeros(map.shape, bool), _TURNED_OVER if len(sides) == 2 else _TURNED_BACK
    for axis, (before, after) in sides.items():
        agreement = np.linalg.det(tangents.take(before, axis) @ tangents.take(after, axis).mT)
        folded |= agreement < limit * area.take(before, axis) * area.take(after, axis)
    return folded


def fold_regions(map: HasMap) -> list[tuple[int, slice, slice]]:
    """Each connected fold's count of units, rows and columns, largest first."""
    labels, _ = ndimage.label(folds(map), np.ones((3, 3)))
    sizes = np.bincount(labels.ravel())[1:].tolist()
    regions = [(n, *box) for n, box in zip(sizes, ndimage.find_objects(labels), strict=True)]
    return sorted(regions, key=lambda region: -region[0])


def is_folded(map: HasMap) -> bool:
    """Whether a fold spoils the map as a whole, unlike a sheet's wrinkle or a chain's bend."""
    map = as_map(map)
    regions = fold_regions(map)
    if min(map.shape) == 1:
        return len(regions) > 1
    longest = regions[0][0] if regions else 0
    return bool(_waists(map).any()) or longest >= max(min(map.shape) / 2, _LARGE_FOLD)


def describe_folds(map: HasMap, limit: int = 3) -> str:
    """Say where the largest folds are.

    Up to 64 units, it also counts the `crossings`. They decide nothing, since a sound map has
    some wherever no plane holds its curves.

    Parameters
    ----------
    map : Map, fitted estimator or run
    limit : int, default=3
        How many folds to name.

    Returns
    -------
    str

    Examples
    --------
    >>> hairpin = dsom.Map.from_weights([[[0], [2], [4], [3], [1]]])
    >>> dsom.measures.describe_folds(hairpin)
    '1 fold: row 0, columns 2 to 3.'
    """
    map = as_map(map)
    if not map.has_lattice:
        return "k-means has no lattice to fold."
    regions = fold_regions(map)
    crossing = ""
    if map.lattice.size <= _SMALL and not map.lattice.toroidal and (crossed := crossings(map)):
        crossing = f" Its Sammon mapping has {crossed:,} crossing{'s' * (crossed > 1)}"
        crossing += "." if regions else ", which a curved map can have."
    if not (count := len(regions)):
        return f"No folds.{crossing}"
    places = [f"{_span('row', rows)}, {_span('column', cols)}" for _, rows, cols in regions[:limit]]
    more = f"; and {count - limit:,} more" if count > limit else ""
    return f"{count:,} fold{'s' * (count > 1)}: {'; '.join(places)}{more}.{crossing}"


def _sides(length: int, wraps: bool) -> tuple[np.ndarray, np.ndarray]:
    """The places before and after each one along an axis. An end stands in for what it lacks."""
    places = np.arange(length)
    mode: Any = "wrap" if wraps and length > 2 else "clip"
    return places.take(places - 1, mode=mode), places.take(places + 1, mode=mode)


def _span(noun: str, span: slice) -> str:
    last = span.stop - 1
    return f"{noun} {last}" if span.start == last else f"{noun}s {span.start} to {last}"
