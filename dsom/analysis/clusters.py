"""Clusters of units, and through their winners, of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dsom.analysis import linkage, valleys
from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.hill_climbing import climb
from dsom.analysis.units import Units
from dsom.errors import DsomError, InvalidValue
from dsom.io.rows import Block
from dsom.map import Map

if TYPE_CHECKING:
    from sklearn.base import ClusterMixin

    from dsom.types import Data, PerRow

_LINKAGES = {"average": linkage.average, "ward": linkage.ward}
_REACH = 8


@dataclass(frozen=True, eq=False, repr=False)
class Clusters:
    """A map's units in groups, as `measures.clusters` gives them."""

    map: Map
    labels: np.ndarray  # (rows, cols), from 0; -1 where the method calls a unit noise

    def __repr__(self) -> str:
        return f"<dsom clusters: {self.count:,} on {self.map.shape[0]} x {self.map.shape[1]} units>"

    @property
    def count(self) -> int:
        return len(np.unique(self.labels[self.labels >= 0]))

    def predict(self, X: Data) -> PerRow:
        """Each row's winner's cluster, or -1, in the form that `Map.predict` gives."""
        return self.map.per_row(X, self.of_block, np.int64, "cluster")

    def of_block(self, block: Block) -> np.ndarray:
        return np.append(self.labels, -1)[self.map.winners(block)]


def clusters(
    map: HasMap,
    n_clusters: int | ClusterMixin | None = None,
    *,
    method: Literal["average", "ward", "hill-climbing"] | ClusterMixin = "average",
    reach: int | None = None,
) -> Clusters:
    """Group a map's units, and through their winners, its rows.

    Parameters
    ----------
    map : Map, fitted estimator or run
    n_clusters : int, optional
        How many clusters to make. By default there are as many as valleys in the rows' density
        part, and one if it has no valley. A scikit-learn clusterer here is taken as `method`.
    method : {"average", "ward", "hill-climbing"} or scikit-learn clusterer
        "average" links the units that win rows, and keeps small populations that stand apart.
        "ward" makes segments of like size. Each other unit joins its nearest. If over 4,096 win
        rows, a seeded sample of that many is linked. "hill-climbing" makes a cluster of each peak
        of the density, and a clusterer is fitted to the weights in scaled units; neither takes
        a count.
    reach : int, optional
        For hill-climbing: each unit points to the densest of itself and this many nearest units,
        8 by default. More reach gives fewer clusters.

    Returns
    -------
    Clusters
        It has `count`, `labels` of shape (rows, cols), and ``predict(X)``. Unless a clusterer
        numbered them, cluster 0 has the most training rows, or for hill-climbing, the most units.

    Examples
    --------
    >>> found = dsom.measures.clusters(som, 3)
    >>> found.count, found.labels.shape, found.predict(X).shape
    (3, (4, 5), (200,))
    """
    map = as_map(map)
    if hasattr(n_clusters, "fit_predict") and method == "average":
        n_clusters, method = None, n_clusters
    _check(n_clusters, method, reach)
    if not isinstance(method, str):
        from sklearn.base import clone

        labels = clone(method).fit_predict(map.points * map.scaler.length_scale)
        return Clusters(map, np.reshape(labels, map.shape).astype(int))
    if n_clusters is None and (map.density is None or map.hits is None):
        raise DsomError(
            "this map has no density model, which only training gives, so its clusters cannot be "
            "counted; give n_clusters, as in clusters(map, 10)"
        )
    if method == "hill-climbing":
        peaks = climb(map, min(reach or _REACH, map.lattice.size - 1))
        return Clusters(map, _largest_first(map, peaks, None))
    units = Units.of(map)
    if n_clusters is None:
        labels = valleys.parted(units, map.require_density().widths[units.linked])
        if method == "ward":
            labels = linkage.ward(units, labels.max() + 1)
    elif n_clusters > len(units.linked):
        raise InvalidValue(
            f"n_clusters={n_clusters:,} is too many: this map has {len(units.linked):,} units to "
            "link, since those that win no row are left out; ask for fewer, or train a larger map"
        )
    else:
        labels = _LINKAGES[method](units, n_clusters)
    return Clusters(map, _largest_first(map, labels[units.nearest], map.hits))


def _check(n_clusters: Any, method: Any, reach: Any) -> None:
    names = *_LINKAGES, "hill-climbing"
    if not (method in names if isinstance(method, str) else hasattr(method, "fit_predict")):
        raise InvalidValue(
            f"method must be one of {names}, or have fit_predict as scikit-learn's clusterers do, "
            f"not {method!r}; for a number of clusters, give n_clusters="
        )
    for name, value in ("n_clusters", n_clusters), ("reach", reach):
        whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if value is not None and not (whole and value >= 1):
            hint = f"; give method={value!r}" if isinstance(value, str) and value in names else ""
            raise InvalidValue(f"{name} must be a whole number from 1, not {value!r}{hint}")
    if n_clusters is not None and not (isinstance(method, str) and method in _LINKAGES):
        raise InvalidValue(f"method={method!r} decides its own count; leave out n_clusters")
    if reach is not None and method != "hill-climbing":
        raise InvalidValue('reach is for hill-climbing; give method="hill-climbing" with it')


def _largest_first(map: Map, labels: np.ndarray, hits: np.ndarray | None) -> np.ndarray:
    labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels, None if hits is None else hits.ravel())
    return np.argsort(np.argsort(-sizes, kind="stable"))[labels].reshape(map.shape)
