"""Draw a map, with Matplotlib.

Every function takes a `Map`, a fitted estimator or a run, and an optional `ax`. It returns the
axes that it drew on: an array of them if it has several panels.
"""

from dsom.viz.cells import clusters, components, folds, hits, labels, u_matrix, values
from dsom.viz.curves import history, monitoring
from dsom.viz.fields import fields
from dsom.viz.plane import lattice, receptive_fields

__all__ = [
    "clusters",
    "components",
    "fields",
    "folds",
    "history",
    "hits",
    "labels",
    "lattice",
    "monitoring",
    "receptive_fields",
    "u_matrix",
    "values",
]
