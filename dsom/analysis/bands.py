"""Work on all pairs of units, a band of rows at a time, so that no M x M table exists."""

from collections.abc import Callable

import numpy as np

from dsom.parallel.partitions import Partitions

_PAIRS = 2**18  # held at once by each thread


def over_bands[T](function: Callable[[slice], T], length: int, step: int) -> list[T]:
    """`function` of each slice of `step` items, side by side."""
    bands = [slice(start, start + step) for start in range(0, length, step)]
    return Partitions.of(bands).map("band", function).compute()


def to_all_units(
    function: Callable[[slice, np.ndarray], np.ndarray], rows: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """``function(band, squared distances from rows[band] to points)``, joined over all bands."""
    norms, step = np.vecdot(points, points), max(_PAIRS // len(points), 16)

    def several(group: slice) -> np.ndarray:
        results = []
        for start in range(*group.indices(len(rows))[:2], step):
            band = slice(start, start + step)
            size = np.vecdot(rows[band], rows[band])[:, None] + norms
            squared = (-2 * rows[band]) @ points.T
            squared += size
            size *= 1e-14  # what the subtraction leaves of equal points is rounding
            squared[squared < size] = 0
            results.append(function(band, squared))
        return np.concatenate(results)

    return np.concatenate(over_bands(several, len(rows), 8 * step))
