"""What lies behind the spanning tree's stars: a colour for each unit's label or number."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from dsom.analysis.clusters import Clusters
from dsom.analysis.graph import graph_of
from dsom.errors import InvalidValue
from dsom.map import Map
from dsom.viz.canvas import INK, discs, plain, plain_and_distinct
from dsom.viz.cells import cluster_names, one_for_each_unit, title_of
from dsom.viz.colours import add_key, add_legend, colour_scale, distinct_colours, readable_range

_MOST_CODES = 24  # More whole numbers than this are a quantity, if few units share each.
_MOST_TAGS = 60  # unless there are more labels, each of which gets one


def draw_background(
    ax: Any, map: Map, edges: np.ndarray, places: np.ndarray, radii: np.ndarray, background: Any
) -> None:
    import pandas as pd

    title = title_of(background)
    if isinstance(background, Clusters):
        if not np.array_equal(background.map.weights, map.weights, equal_nan=True):
            raise InvalidValue("the clusters in background are another map's; find this map's")
        title, background = "cluster", cluster_names(background)
    values = one_for_each_unit(map.lattice, background)
    if _is_quantity(values):
        scale = colour_scale(values, readable_range(values), "viridis", {})
        discs(ax, places, radii, facecolors=scale.to_rgba(values), linewidths=0, zorder=1)
        place = {"cax": ax.inset_axes([0.2, -0.03, 0.4, 0.025]), "orientation": "horizontal"}
        add_key(ax.figure, scale, values, **place).set_label(plain(title), fontsize="small")
        return
    codes, kinds = pd.factorize(values, sort=True)
    colours, has = 0.15 + 0.85 * distinct_colours(len(kinds), None), codes >= 0
    discs(ax, places[has], radii[has], facecolors=colours[codes[has]], linewidths=0, zorder=1)
    tags = texts = plain_and_distinct(kinds, 24)
    if any(len(text) > 3 for text in texts):
        tags = [str(i + 1) for i in range(len(texts))]
        texts = [f"{tag}: {text}" for tag, text in zip(tags, texts, strict=True)]
    _tag(ax, places, radii, _branches(edges, codes), codes, tags, colours)
    across = int(np.clip(100 // (max(len(text) for text in ["", *texts]) + 6), 1, 12))
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "columnspacing": 1.2}
    place |= {"title": plain(title) or None, "ncols": across, "handletextpad": 0.4}
    add_legend(ax, codes, texts, colours, **place)


def _is_quantity(values: np.ndarray) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    distinct = np.unique(values[np.isfinite(values)])
    return bool((distinct % 1).any()) or len(distinct) > max(_MOST_CODES, len(values) // 2)


def _branches(edges: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """The units of each joined stretch of one label: every label's largest, and then others."""
    a, b = edges[codes[edges[:, 0]] == codes[edges[:, 1]]].T
    parts = connected_components(graph_of(len(codes), a, b, np.ones(len(a))), directed=False)[1]
    branches = [np.flatnonzero(parts == part) for part in np.unique(parts[codes >= 0])]
    branches.sort(key=len, reverse=True)
    largest = {codes[units[0]]: units for units in reversed(branches)}
    others = [units for units in branches if units is not largest[codes[units[0]]]]
    return [*largest.values(), *others[: max(_MOST_TAGS - len(largest), 0)]]


def _tag(
    ax: Any,
    places: np.ndarray,
    radii: np.ndarray,
    branches: list[np.ndarray],
    codes: np.ndarray,
    tags: list[str],
    colours: np.ndarray,
) -> None:
    """Write each branch's tag on its rim, where it is farthest from other stars and tags."""
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    around, room = np.c_[np.cos(turns), np.sin(turns)], np.ptp(places, axis=0).max() / 80
    taken, reach = places, radii
    for units in branches:
        code, some = codes[units[0]], units[:: len(units) // 32 + 1]
        spots = (places[some, None] + (radii[some, None, None] + room / 2) * around).reshape(-1, 2)
        gaps = cdist(spots, taken) - reach
        gaps[:, units] = np.where(gaps[:, units] < 0, gaps[:, units], np.inf)
        spot = spots[gaps.min(axis=1).argmax()]
        box = {"boxstyle": "round,pad=0.15", "fc": colours[code], "ec": INK, "lw": 0.4}
        look = {"size": "x-small", "weight": "bold", "ha": "center", "va": "center_baseline"}
        ax.text(*spot, tags[code], color=INK, bbox=box, zorder=6, **look)
        taken, reach = np.vstack([taken, spot]), np.append(reach, room)
