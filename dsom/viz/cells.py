"""Plots that colour each unit's cell on the lattice, with row 0 at the top."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.analysis import clusters as clustering
from dsom.analysis import folds as folding
from dsom.analysis import measures, order
from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.clusters import Clusters
from dsom.errors import DsomError, InvalidValue
from dsom.lattice import Lattice
from dsom.notebook_html import extent, outline, spell
from dsom.viz.canvas import ALARM, EMPTY, INK, one_axes, panels, plain, plain_and_distinct
from dsom.viz.colours import (
    Limits,
    add_key,
    add_legend,
    colour_scale,
    distinct_colours,
    readable_range,
)
from dsom.viz.features import evenly, feature_names, feature_range, named_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from sklearn.base import ClusterMixin

    from dsom.types import Column, Data

_MOST_PLANES = 12  # unless the features are named


def values(
    map: HasMap | Clusters,
    per_unit: ArrayLike,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    **style: Any,
) -> Axes:
    """Colour each unit by a number, or grey where that is NaN.

    If a few extreme values would leave the rest one colour, the scale is clipped, and an arrow on
    the key shows it.

    Parameters
    ----------
    map : Map, fitted estimator, run, or the result of `measures.clusters`
    per_unit : array of shape (rows, cols) or (units,)
        With clusters, it may have one number for each cluster instead.
    ax : Axes, optional
    title : str, optional
        By default, a DataArray's name and scalar coordinates.
    **style
        `cmap`, `norm`, `vmin`, `vmax`, and any property of a `PolyCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> total = dsom.measures.unit_statistics(som, X, X.sum(axis=1))
    >>> ax = dsom.plot.values(som, total["mean"], vmin=0, vmax=3)
    """
    if title is None:
        title = title_of(per_unit)
    if isinstance(map, Clusters) and np.shape(per_unit) == (map.labels.max() + 1,):
        per_unit = np.append(per_unit, np.nan)[map.labels]
    lattice = as_map(map).lattice
    numbers = one_for_each_unit(lattice, per_unit).astype(float)
    return _numbers(lattice, numbers, readable_range(numbers), title, ax, style)


def u_matrix(map: HasMap, ax: Axes | None = None, **style: Any) -> Axes:
    """Colour each unit by its mean distance to its neighbours. Bright ridges part clusters.

    Parameters
    ----------
    map : Map, fitted estimator or run
    ax : Axes, optional
    **style
        As for `values`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = dsom.plot.u_matrix(som, cmap="bone_r")
    """
    map = as_map(map)
    return values(map, order.u_matrix(map), ax, **{"title": "U-matrix", "cmap": "cividis"} | style)


def hits(map: HasMap, X: Data | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Colour each unit by the rows that it wins. Empty units are grey.

    Parameters
    ----------
    map : Map, fitted estimator or run
    X : array, table, xarray object, Dask collection, path or Source, optional
        By default the training rows. An unfinished run may have counted only a sample of those,
        so the title gives the total.
    ax : Axes, optional
    **style
        As for `values`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> dsom.plot.hits(som, X[:50], norm="log").get_title()
    'Hits: 50 in all'
    """
    map = as_map(map)
    counts = map.hits if X is None else measures.dataloads(map, X)
    if counts is None:
        raise DsomError("this map holds no hits of its own; give the data to count")
    shown = np.where(counts > 0, counts, np.nan).ravel()
    title = style.pop("title", f"Hits: {spell(float(counts.sum()))} in all")
    return _numbers(map.lattice, shown, (0, readable_range(shown)[1]), title, ax, style)


def folds(map: HasMap, ax: Axes | None = None, **style: Any) -> Axes:
    """Mark the units where the map doubles back, in red over the U-matrix.

    Parameters
    ----------
    map : Map, fitted estimator or run
    ax : Axes, optional
    **style
        As for `values`. The keywords for colour apply to the U-matrix.

    Returns
    -------
    Axes

    Examples
    --------
    >>> hairpin = dsom.Map.from_weights([[[0], [2], [4], [3], [1]]])
    >>> dsom.plot.folds(hairpin).get_title()
    'Folds: 2 of 5 units'
    """
    map = as_map(map)
    folded, heights = folding.folds(map).ravel(), order.u_matrix(map).ravel()
    top = readable_range(heights)[1] or 1
    # This scale is wider than the heights, so its greys stay light.
    shades = colour_scale(heights, (-0.2 * top, 2.3 * top), "gray_r", style)
    colours = [
        ALARM if fold else shade
        for fold, shade in zip(folded, shades.to_rgba(heights), strict=True)
    ]
    ax = one_axes(ax, _size(map.lattice))
    title = f"Folds: {folded.sum():,} of {len(folded):,} units"
    if not map.has_lattice:
        title = "k-means has no lattice to fold"
    elif not folded.any():
        title = "No folds"
    _cells(ax, map.lattice, title, style, facecolors=colours)
    return ax


def components(
    map: HasMap,
    features: str | int | Sequence[str | int] | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
    **style: Any,
) -> np.ndarray:
    """Draw a plane for each feature, coloured by the units' weights in the data's units.

    A feature that was read with a `transform` is shown after it, and its title says so.

    Parameters
    ----------
    map : Map, fitted estimator or run
    features : name or position, or a list of those, optional
        By default up to 12, evenly spaced, and the figure says if there are more. A categorical
        column gives a plane for each category, and "column=value" gives one.
    ax : Axes or array of Axes, optional
        One for each plane, or one to divide.
    **style
        As for `values`. `vmin` and `vmax` give all planes one scale.

    Returns
    -------
    ndarray of Axes, of shape (features,)

    Examples
    --------
    >>> dsom.plot.components(som, [0, 2], vmin=0, vmax=1).shape
    (2,)
    """
    map = as_map(map)
    chosen: Any = map.scaler.kept[evenly(len(map.scaler.kept), _MOST_PLANES)]
    if features is not None:
        chosen = named_features(map.layout, features)
    width, height = _size(map.lattice)
    axes = panels(ax, len(chosen), 4 if len(chosen) > 9 else 3, (0.55 * width, 0.55 * height))
    for each, i, name in zip(axes, chosen, feature_names(map.layout, chosen), strict=True):
        plane = map.weights[..., i].ravel()
        _numbers(map.lattice, plane, feature_range(map, i), name, each, dict(style))
        each.set(xticks=[], yticks=[], xlabel="", ylabel="")
        each.title.set_fontsize("small")
    if features is None and len(chosen) < (count := len(map.scaler.kept)):
        note = f"{len(chosen)} of {count:,} features, evenly spaced"
        axes[0].figure.supxlabel(note, fontsize="small")
    return axes


def labels(
    map: HasMap, X: Data, by: Column | None = None, ax: Axes | None = None, **style: Any
) -> Axes:
    """Colour each unit by the commonest label among the rows that it wins.

    Parameters
    ----------
    map : Map, fitted estimator or run
    X : array, table, xarray object, Dask collection, path or Source
    by : str or array of shape (rows,), optional
        As for `measures.unit_counts`. By default, the `Source`'s label.
    ax : Axes, optional
    **style
        `cmap`, and any property of a `PolyCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = dsom.plot.labels(som, X, np.where(X[:, 0] > 0.5, "high", "low"))
    """
    from dsom.analysis.per_unit import commonest, unit_counts

    map = as_map(map)
    counts = unit_counts(map, X, by)
    return _categories(map.lattice, commonest(counts), f"Commonest {counts.dims[0]}", ax, style)


def clusters(
    map: HasMap | Clusters,
    method: ClusterMixin | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Colour each unit by its cluster.

    Parameters
    ----------
    map : the result of `measures.clusters`, or a Map, fitted estimator or run
        A map gets the clusters that `measures.clusters` finds by default.
    method : scikit-learn clusterer, optional
        For a map, as in `measures.clusters`.
    ax : Axes, optional
    **style
        As for `labels`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> dsom.plot.clusters(dsom.measures.clusters(som, n_clusters=3)).get_title()
    'Clusters: 3'
    """
    if isinstance(map, Clusters) and method is not None:
        raise InvalidValue("these clusters are found already; give the map with method instead")
    found = map if isinstance(map, Clusters) else clustering.clusters(map, method)
    title = f"Clusters: {found.count:,}"
    return _categories(found.map.lattice, cluster_names(found), title, ax, style)


def cluster_names(found: Clusters) -> np.ndarray:
    """Each unit's cluster, or None for noise."""
    return np.where(found.labels < 0, np.array(None), found.labels)


def title_of(per_unit: Any) -> str:
    """Its name and scalar coordinates, as `unit_statistics` and `unit_counts` give them."""
    at = [_coordinate(c.values) for c in getattr(per_unit, "coords", {}).values() if not c.ndim]
    return " ".join(str(x) for x in (getattr(per_unit, "name", None) or "", *at)).strip()


def _coordinate(value: np.ndarray) -> Any:
    """One value, to be read. A time's `item` would be a count of nanoseconds."""
    import pandas as pd

    if value.dtype.kind == "M":
        return str(pd.Timestamp(value[()])).removesuffix(" 00:00:00")
    if value.dtype.kind == "m":
        return str(pd.Timedelta(value[()])).removesuffix(" 00:00:00")
    return value.item()


def _numbers(
    lattice: Lattice,
    numbers: np.ndarray,
    limits: Limits,
    title: str,
    ax: Any,
    style: dict[str, Any],
) -> Any:
    scale = colour_scale(numbers, limits, "viridis", style)
    ax = one_axes(ax, _size(lattice))
    colouring = {"array": np.ma.masked_invalid(numbers), "cmap": scale.cmap, "norm": scale.norm}
    cells = _cells(ax, lattice, plain(title), style, **colouring)
    wide = lattice.cols > 4 * lattice.rows
    place = [0.25, -0.9, 0.5, 0.2] if wide else [1.03, 0, 0.04 / min(_aspect(lattice), 1), 1]
    orientation = "horizontal" if wide else "vertical"
    add_key(ax.figure, cells, numbers, cax=ax.inset_axes(place), orientation=orientation)
    return ax


def _categories(
    lattice: Lattice, names: np.ndarray, title: str, ax: Any, style: dict[str, Any]
) -> Any:
    import pandas as pd

    ax = one_axes(ax, _size(lattice))
    codes, kinds = pd.factorize(names.ravel(), sort=True)
    colours = [*distinct_colours(len(kinds), style.pop("cmap", None)), EMPTY]
    _cells(ax, lattice, plain(title), style, facecolors=[colours[code] for code in codes])
    texts = plain_and_distinct(kinds, 24)
    # The names are written in the cells if the longest fits at 5 points or more.
    room = 72 * ax.bbox.width / ax.figure.dpi / (extent(lattice)[1][0] + 0.5)
    room = min(room, 72 * ax.bbox.height / ax.figure.dpi / lattice.rows)
    size = min(room / max(max(map(len, texts), default=1) * 0.75, 1.7), 12)
    if size < 5:
        add_legend(ax, codes, texts, colours, loc="center left", bbox_to_anchor=(1, 0.5))
        return ax
    for (x, y), code in zip(lattice.positions[codes >= 0], codes[codes >= 0], strict=True):
        ink = INK if np.dot(colours[code], [0.3, 0.59, 0.11]) > 0.4 else "white"
        ax.text(x, y, texts[code], size=size, color=ink, ha="center", va="center_baseline")
    return ax


def _cells(ax: Any, lattice: Lattice, title: str, style: dict[str, Any], **own: Any) -> Any:
    from matplotlib.collections import PolyCollection
    from matplotlib.ticker import MaxNLocator

    # Small cells are edged in their own colour, which hides the seams between them.
    large = max(lattice.shape) <= 30
    edges = {"edgecolors": "white", "linewidths": 0.5} if large else {"edgecolors": "face"}
    corners = lattice.positions[:, None] + outline(lattice)
    cells = PolyCollection(corners, **{"linewidths": 0.3} | edges | own)
    cells.set(**style)
    ax.add_collection(cells)
    low, high = extent(lattice)
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), title=title)
    ax.set_box_aspect(1 / _aspect(lattice))
    for axis, count, step in (
        (ax.xaxis, lattice.cols, 1),
        (ax.yaxis, lattice.rows, lattice.row_height),
    ):
        ticks = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, count - 1)
        ticks = [int(tick) for tick in ticks if 0 <= tick < count and count > 1]
        axis.set_ticks([tick * step for tick in ticks], [str(tick) for tick in ticks])
    ax.tick_params(length=0, labelsize="small", labelcolor="#6b7280")
    ax.set_frame_on(False)
    return cells


def _aspect(lattice: Lattice) -> float:
    """Width over height. Cells keep their shape unless that would leave a chain a hairline."""
    low, high = extent(lattice)
    return float(np.clip(np.divide(*(high - low)), 1 / 12, 12))


def _size(lattice: Lattice) -> tuple[float, float]:
    aspect = _aspect(lattice)
    height = min(4.0, 7 / aspect)
    return height * aspect + 1.4, height + (1.7 if aspect > 4 else 0.6)


def one_for_each_unit(lattice: Lattice, per_unit: Any) -> np.ndarray:
    if set(getattr(per_unit, "dims", ())) == {"row", "col"}:
        per_unit = per_unit.transpose("row", "col")
    if np.shape(per_unit) not in (lattice.shape, (lattice.size,)):
        raise InvalidValue(
            f"give one value for each unit, {lattice.shape}, not {np.shape(per_unit)}"
        )
    return np.asarray(per_unit).ravel()
