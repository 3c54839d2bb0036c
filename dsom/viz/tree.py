"""The units' spanning tree, with a star for each unit, as cytometrists know it from FlowSOM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.clusters import Clusters
from dsom.analysis.measures import dataloads
from dsom.analysis.tree import spanning_tree
from dsom.notebook_html import spell
from dsom.viz.canvas import FAINT, INK, discs, one_axes, plain_and_distinct
from dsom.viz.colours import distinct_colours, readable_range
from dsom.viz.features import feature_name, most_varied, named_features
from dsom.viz.tree_background import draw_background

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from dsom.types import Data

_MOST_WEDGES = 16  # unless the features are named
_SMALLEST = 0.4  # of the largest star's radius, so that a rare population's star can be read


def tree(
    map: HasMap | Clusters,
    X: Data | None = None,
    ax: Axes | None = None,
    *,
    features: str | int | Sequence[str | int] | None = None,
    background: Clusters | ArrayLike | None = None,
    **style: Any,
) -> Axes:
    """Draw the units' minimum spanning tree, with a star for each unit.

    A star has a wedge for each feature. The wedge is empty at the unit that is lowest in that
    feature, and reaches the rim at the highest. A star's size grows with the root of its hits.

    Parameters
    ----------
    map : Map, fitted estimator, run, or the result of `measures.clusters`
        Of at most 4,096 units. Clusters are drawn as the background.
    X : array, table, xarray object, Dask collection, path or Source, optional
        Size the stars by these rows, such as one sample's, and not by the training rows.
    ax : Axes, optional
    features : name or position, or a list of those, optional
        By default all, or the 16 that vary most.
    background : the result of `measures.clusters`, or array of shape (rows, cols), optional
        A label for each unit, such as `measures.majority_labels` gives, which is also written on
        the tree. Or a quantity, such as a mean, which gets a colour scale.
    **style
        `cmap` for the features, and any property of the wedges, a `PolyCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = dsom.plot.tree(dsom.measures.clusters(som, n_clusters=3))
    >>> ax = dsom.plot.tree(som, X[:50], features=[0, 2], cmap="Dark2")
    """
    if background is None and isinstance(map, Clusters):
        background = map
    map = as_map(map)
    chosen: Any = most_varied(map, _MOST_WEDGES)
    if features is not None:
        chosen = named_features(map.layout, features)
    hits = map.hits if X is None else dataloads(map, X)
    layout = spanning_tree(map)
    sizes = np.ones(map.lattice.size) if hits is None else hits.ravel()
    full = (readable_range(sizes)[1] or sizes.max()) or 1
    relative = _relative_radius(sizes / full)
    largest = _middling_radius(layout.positions) / float(np.median(relative))
    radii = largest * relative
    places = _pushed_apart(layout.positions, radii + 0.1 * largest)
    low, high = places.min(axis=0) - 1.5 * largest, places.max(axis=0) + 1.5 * largest
    width, height = high - low

    axes = one_axes(ax, (9.0, float(np.clip(6.9 * height / width, 4, 7)) + 0.6))
    from matplotlib.collections import LineCollection

    if background is not None:
        draw_background(axes, map, layout.edges, places, radii + 0.45 * largest, background)
    lines: Any = places[layout.edges]
    axes.add_collection(LineCollection(lines, colors="#4b5563", linewidths=0.7, zorder=2))

    colours = _wedge_colours(len(chosen), style.pop("cmap", None))
    weights = map.weights.reshape(len(places), -1)[:, chosen]
    spans = np.ptp(weights, axis=0)
    reach = np.nan_to_num((weights - weights.min(axis=0)) / np.where(spans > 0, spans, np.inf))
    _stars(axes, places, radii, reach, colours).set(**style)

    # The key is in the tree's own coordinates, so that its circles have the stars' sizes.
    unit = max(width / 20, height / 20, largest)
    centre = np.array([high[0] + 3 * unit, (low[1] + high[1]) / 2 + 2 * unit])
    names = plain_and_distinct([feature_name(map.layout, i) for i in chosen], 16)
    _feature_key(axes, centre, unit, names, colours)
    if features is None and len(chosen) < len(map.scaler.kept):
        note = f"the {len(chosen)} of {len(map.scaler.kept):,} features\nthat vary most"
        axes.text(centre[0], centre[1] + 2.2 * unit, note, size="x-small", ha="center", va="bottom")
    if hits is not None:
        _size_key(axes, centre - [0, 3.2 * unit], unit, largest, full, bool(sizes.max() > full))
    axes.set(
        xlim=(low[0], centre[0] + 3 * unit),
        ylim=(min(low[1], centre[1] - 6.5 * unit), max(high[1], centre[1] + 3 * unit)),
        aspect=1,
    )
    axes.set_axis_off()
    return axes


def _middling_radius(places: np.ndarray) -> float:
    """Half the usual gap between neighbours, or more if long branches would leave stars tiny."""
    if len(places) == 1:
        return 1.0
    gap = np.median(KDTree(places).query(places, [2])[0])
    return float(max(gap / 2, np.ptp(places, axis=0).max() / (8 * len(places) ** 0.5)))


def _pushed_apart(places: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Circles that overlap give way to each other, until none does or the steps run out."""
    places = places.copy()
    for _ in range(200):
        a, b = KDTree(places).query_pairs(2 * radii.max(), output_type="ndarray").T
        apart = places[b] - places[a]
        lengths = np.maximum(np.hypot(*apart.T), 1e-12)
        overlaps = np.maximum(radii[a] + radii[b] - lengths, 0)
        if overlaps.max(initial=0) < 0.05 * radii.max():
            break
        pushes = apart * (overlaps / lengths / 2)[:, None]
        np.add.at(places, b, pushes)
        np.subtract.at(places, a, pushes)
    return places


def _relative_radius(share: Any) -> Any:
    return _SMALLEST + (1 - _SMALLEST) * np.sqrt(np.minimum(share, 1))


def _wedge_colours(count: int, cmap: Any) -> np.ndarray:
    """Strong colours, which stand out from the pale backgrounds."""
    from matplotlib import colormaps

    if cmap is None and count > 10:
        return colormaps["turbo"](np.linspace(0.04, 0.98, count))[:, :3]
    return distinct_colours(count, "tab10" if cmap is None else cmap)


def _stars(
    ax: Any, places: np.ndarray, radii: np.ndarray, reach: np.ndarray, colours: np.ndarray
) -> Any:
    """`reach` is (stars, wedges), from 0 to 1. Wedges go clockwise from the top."""
    from matplotlib.collections import PolyCollection

    count = reach.shape[1]
    turns = (np.arange(count)[:, None] + np.linspace(0, 1, 2 + 48 // count)) / count
    arcs = np.stack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)], axis=-1)
    outlines = np.pad(arcs, ((0, 0), (1, 0), (0, 0)))  # each starts at the star's centre
    corners = places[:, None, None] + (radii[:, None] * reach)[..., None, None] * outlines
    wedges = PolyCollection(
        corners.reshape(-1, *outlines.shape[1:]), facecolors=colours, linewidths=0, zorder=4
    )
    discs(ax, places, radii, facecolors="white", linewidths=0, zorder=3)
    ax.add_collection(wedges)
    discs(ax, places, radii, facecolors="none", edgecolors=INK, linewidths=0.4, zorder=5)
    return wedges


def _feature_key(
    ax: Any, centre: np.ndarray, radius: float, names: list[str], colours: np.ndarray
) -> None:
    _stars(ax, centre[None], np.array([radius]), np.ones((1, len(names))), colours)
    for i, name in enumerate(names):
        angle = 2 * np.pi * (i + 0.5) / len(names)
        x, y = np.sin(angle), np.cos(angle)
        if len(names) > 10:  # Level names would run into each other, so they are spokes.
            turned = 90 - np.degrees(angle) + 180 * (x < 0)
            look = {"rotation": turned, "rotation_mode": "anchor", "size": "x-small"}
            look |= {"ha": "right" if x < 0 else "left", "va": "center"}
        else:
            look = {"ha": _side(x, "right", "left"), "va": _side(y, "top", "bottom")}
            look |= {"size": "small"}
        ax.text(*centre + 1.1 * radius * np.array([x, y]), name, color=INK, **look)


def _side(offset: float, negative: str, positive: str) -> str:
    return "center" if abs(offset) < 0.25 else negative if offset < 0 else positive


def _size_key(
    ax: Any, top: np.ndarray, unit: float, largest: float, full: float, clipped: bool
) -> None:
    counts = [full, *(float(f"{full / part:.1g}") for part in (4, 40))]
    counts = [count for count in counts if count >= 1 or not float(full).is_integer()]
    step = max(2.1 * largest, 0.7 * unit)
    places = top - [[0.5 * unit, step * (i + 0.8)] for i in range(len(counts))]
    radii = largest * _relative_radius(np.divide(counts, full))
    discs(ax, places, radii, facecolors="white", edgecolors=FAINT, linewidths=0.8)
    ax.text(*top, "hits", size="small", color=INK, ha="center", va="bottom")
    for (x, y), count in zip(places, counts, strict=True):
        text = spell(float(count)) + " or more" * bool(clipped and count == full)
        ax.text(x + 1.4 * largest, y, text, size="small", color=INK, va="center_baseline")
