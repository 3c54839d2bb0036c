"""A search that costs what has moved since the last one.

Late in k-means most centres stand still, and during a swap all do but the candidates. Each row
keeps its leading units, and a distance that no other unit comes within. So only the units that
moved are searched, and a row needs the others only if that leaves its winner in doubt. Winners and
distances are the full search's, so losing what was kept costs time and changes no result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsom.kernels.pairs import tolerance

# Of some rows, or all for None: the nearest of some units, to some rank, and the squared distances.
Find = Callable[[np.ndarray | None, np.ndarray, int], tuple[np.ndarray, np.ndarray]]

_MOST_MOVED = 0.8  # of the units: past this share, all of them are searched
_NEARLY_ALL = 0.9  # Past this share the next search will be a full one too, and needs no seconds.


class _Kept(NamedTuple):
    weights: np.ndarray
    leaders: np.ndarray  # (rows, 1 or 2): the nearest units, in order
    squared: np.ndarray  # their squared distances, or infinity for a place that is not known
    bound: np.ndarray  # (rows,): no other unit's is less


class Standings:
    """What a chunk's last search found. Searches side by side may replace it, but never edit it."""

    _kept: _Kept | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Standings, ()

    def nearest(self, weights: np.ndarray, rank: int, find: Find) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `rank` nearest units and their squared distances, which must not be edited."""
        last, moved, every_unit = self._kept, np.ones(len(weights), bool), np.arange(len(weights))
        if last and len(last.weights) <= len(weights):
            moved[: len(last.weights)] = (weights[: len(last.weights)] != last.weights).any(axis=1)
        if last is None or moved.mean() > _MOST_MOVED:
            leaders, squared = find(None, every_unit, rank if moved.mean() > _NEARLY_ALL else 2)
            self._kept = now = _Kept(weights, leaders, squared, squared[:, -1])
        else:
            only_joined = not moved[: len(last.weights)].any()
            moved[:2] |= moved.sum() < 2  # A search for two needs two.
            now = _merged(last, weights, moved, *find(None, every_unit[moved], 2))
            if len(doubtful := np.flatnonzero(now.squared[:, rank - 1] == np.inf)):
                now.leaders[doubtful], now.squared[doubtful] = find(doubtful, every_unit, 2)
                now.bound[doubtful] = now.squared[doubtful, 1]
            self._kept = last if only_joined else now  # Candidates come and go.
        return now.leaders[:, :rank], now.squared[:, :rank]


def _merged(
    last: _Kept, weights: np.ndarray, moved: np.ndarray, leaders: np.ndarray, squared: np.ndarray
) -> _Kept:
    """The last leaders that stood still, and the two `leaders` among the units that moved."""
    margin = 1 + tolerance.py_func(weights.shape[1])
    stood = ~moved[last.leaders] & (last.squared < np.inf)
    units = np.hstack([last.leaders, leaders])
    lengths = np.hstack([np.where(stood, last.squared, np.inf), squared])
    ahead = np.hstack([stood, squared * margin < last.bound[:, None]])  # of all that are not listed
    order = lengths.argsort(axis=1)[:, :3] + lengths.shape[1] * np.arange(len(lengths))[:, None]
    lengths, first_two = lengths.take(order), order[:, :2]
    known = ahead.take(first_two) & (lengths[:, :2] * margin < lengths[:, 1:])
    known[:, 1] &= known[:, 0]
    unlisted = np.where(known[:, 1], lengths[:, 2], lengths[:, 1])
    bound = np.minimum(np.minimum(last.bound, squared[:, 1]), unlisted)
    return _Kept(weights, units.take(first_two), np.where(known, lengths[:, :2], np.inf), bound)
