"""The units where they lie in the data's space, seen on a plane."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsom.analysis import sammon as mapping
from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.folds import folds
from dsom.analysis.graph import edges
from dsom.errors import DsomError
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.kernels.projection import principal_axes
from dsom.kernels.values import as_dense, is_sparse
from dsom.map import Map
from dsom.viz.canvas import ALARM, BLUE, FAINT, INK, one_axes, open_frame, plain
from dsom.viz.features import evenly, feature_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsom.types import Data

_DOTS = 4000
_MOST_NAMED = 64  # units that have their row and column written beside them
_MOST_FIELDS = 16  # along each side
_MOST_LINES = 34  # along each side of the lattice; more would merge into a blot


class _View(NamedTuple):
    ax: Any
    units: np.ndarray  # (M, 2)
    stretch: np.ndarray  # (2,): the length along each axis of one scaled unit
    dots: np.ndarray  # (rows, 2)


def lattice(map: HasMap, X: Data | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the lattice on a principal plane, with its folds in red.

    A large map shows up to 34 of its rows and columns, and k-means only its centres.

    Parameters
    ----------
    map : Map, fitted estimator or run
    X : array, table, xarray object, Dask collection, path or Source, optional
        About 4,000 of its rows are drawn, and the plane is theirs. Without it, the units' own.
    ax : Axes, optional
    **style
        Any property of the edges, a `LineCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = dsom.plot.lattice(som, X, color="navy")
    """
    map = as_map(map)
    axes, units, _, _ = view = _view(map, X, ax)
    grid, (a, b) = map.lattice, edges(map.lattice)
    title = "Lattice" if map.has_lattice else "Centres"
    if min(map.shape) > 1 and max(map.shape) > _MOST_LINES:
        (row, col), (next_row, next_col) = np.divmod(a, grid.cols), np.divmod(b, grid.cols)
        rows, cols = (evenly(length, _MOST_LINES) for length in map.shape)
        drawn = ((row == next_row) & np.isin(row, rows)) | ((col == next_col) & np.isin(col, cols))
        a, b = a[drawn], b[drawn]
        title += f": {len(rows)} x {len(cols)} lines of {grid.rows} x {grid.cols}"
    _net(axes, map, units, a, b, style)
    if map.has_lattice:
        size = _dot_size(map) ** 2 + 2
        axes.scatter(*units[folds(map).ravel()].T, s=size, color=ALARM, linewidths=0, zorder=4)
    _frame_the_bulk(view, title)
    return axes


def sammon(map: HasMap, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the lattice by Sammon's mapping, with the edges that cross in red.

    A small map whose edges do not cross lies flat. A large one may cross merely because no plane
    holds its curves. Up to 64 units are named by row and column.

    Parameters
    ----------
    map : Map, fitted estimator or run
        Of at most 4,096 units.
    ax : Axes, optional
    **style
        Any property of the edges that do not cross, a `LineCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> twisted = dsom.Map.from_weights([[[0, 0], [3, 1]], [[0, 1], [3, 0]]])
    >>> dsom.plot.sammon(twisted).get_title()
    'Sammon mapping: 1 crossing'
    """
    map = as_map(map)
    units, axes = mapping.sammon(map).reshape(-1, 2), one_axes(ax)
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    a, b, crossings = mapping.crossed_edges(map.lattice, units)
    _net(axes, map, units, a[crossings == 0], b[crossings == 0], style)
    title = "Sammon mapping"
    if map.has_lattice:
        crossed: Any = np.stack([units[a], units[b]], axis=1)[crossings > 0]
        width = 0.4 + _dot_size(map) / 6
        axes.add_collection(LineCollection(crossed, colors=ALARM, linewidths=width))
        count = int(crossings.sum()) // 2
        title += f": {count:,} crossing{'s' * (count != 1)}" if count else ": no edges cross"
    if map.lattice.size <= _MOST_NAMED:
        text = {"size": "x-small", "path_effects": [withStroke(linewidth=2, foreground="white")]}
        for unit, (row, col) in enumerate(np.ndindex(map.shape)):
            name = f"{row},{col}" if min(map.shape) > 1 else str(unit)
            axes.annotate(name, units[unit], (4, 4), textcoords="offset points", **text)
    axes.set(title=title, xlabel="distance, in scaled units")
    axes.margins(0.07)
    axes.locator_params(nbins=5)
    axes.set_aspect(1, adjustable="datalim")
    axes.yaxis.set_inverted(True)  # so that row 0 is at the top, as in the other plots
    axes.set_yticks([])
    axes.spines[["top", "right", "left"]].set_visible(False)
    return axes


def receptive_fields(
    map: HasMap, X: Data | None = None, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw kMER's fields: the shadow on a principal plane of the ball in which a unit is active.

    Parameters
    ----------
    map : Map, fitted estimator or run
        Of kMER. A large one shows 16 x 16 evenly spaced units, and its title says so.
    X, ax
        As for `lattice`.
    **style
        Any property of an `EllipseCollection`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = dsom.plot.receptive_fields(dsom.KMER((3, 3)).fit(X), X)
    """
    map = as_map(map)
    if map.radii is None:
        raise DsomError("receptive fields need radii, which only a kMER map has")
    axes, units, stretch, _ = view = _view(map, X, ax)
    from matplotlib.collections import EllipseCollection

    shown = np.ix_(*(evenly(length, _MOST_FIELDS) for length in map.shape))
    radii = map.radii[shown].reshape(-1, 1) * stretch
    units = units.reshape(*map.shape, 2)[shown].reshape(-1, 2)
    strength = float(np.clip(8 / len(units) ** 0.5, 0.12, 0.9))
    fields = EllipseCollection(
        2 * radii[:, 0],
        2 * radii[:, 1],
        np.zeros(len(units)),
        units="xy",
        offsets=units,
        offset_transform=axes.transData,
        facecolors="none",
        edgecolors=[(BLUE, strength)],
        linewidths=0.3 + strength,
    )
    fields.set(**style)
    axes.add_collection(fields, autolim=False)
    axes.scatter(*units.T, s=10 * strength**2, color=INK, linewidths=0, zorder=3)
    axes.update_datalim(np.concatenate([units - radii, units + radii]))
    some = f": {len(units):,} of {map.lattice.size:,}" if len(units) < map.lattice.size else ""
    _frame_the_bulk(view, f"Receptive fields{some}")
    return axes


def _net(
    ax: Any, map: Map, units: np.ndarray, a: np.ndarray, b: np.ndarray, style: dict[str, Any]
) -> None:
    """The units as dots, with edges from `a` to `b` if the map has a lattice."""
    from matplotlib.collections import LineCollection

    size = _dot_size(map)
    ends: Any = np.stack([units[a], units[b]], axis=1) if map.has_lattice else []
    lines = LineCollection(ends, colors=INK, linewidths=0.3 + size / 12)
    lines.set(**style)
    ax.add_collection(lines)
    if map.lattice.size <= _MOST_LINES**2 or not map.has_lattice:
        ax.scatter(*units.T, s=size**2 / 3, color=lines.get_color()[0], linewidths=0, zorder=3)
    ax.update_datalim(units)
    ax.autoscale_view()


def _dot_size(map: Map) -> float:
    return float(np.clip(60 / map.lattice.size**0.5, 1, 9))


def _view(map: Map, X: Any, ax: Any) -> _View:
    """Axes with some rows on them. Data of two features keeps its own axes and units."""
    scaler, points = map.scaler, map.points
    rows: Any = points[:0]
    if X is not None:
        pieces = (opened := open_rows(X, layout=map.layout)).partitions()
        count = -(-_DOTS // len(pieces))
        if opened.sparse and points.shape[1] > 2:
            taken = pieces.map("some-rows", partial(_evenly_from, count)).compute()
            rows = map.searcher.preparation.rows(Block.concatenate(*taken))[0]
            rows = rows[~rows.empty]
        else:
            rows = np.concatenate(
                pieces.map("some-rows", partial(_some_rows, map, count)).compute()
            )
    ax = one_axes(ax)
    if points.shape[1] == 2:
        units, dots = (scaler.decode(each)[:, scaler.kept] for each in (points, rows))
        names = [plain(name) for name in feature_names(map.layout, scaler.kept)]
        stretch = 1 / scaler.factor[scaler.kept]
    else:
        centre, offsets, variance = _centred(rows if len(rows) > 2 else points)
        spreads, axes = principal_axes(offsets)
        shares = np.append(spreads**2, 0) / (variance or 1)
        plane = np.pad(axes[:, :2], ((0, 0), (0, 1)))[:, :2] * scaler.length_scale
        offsets = rows.about(centre, np.ones(len(rows))) if is_sparse(rows) else rows - centre
        units, dots, stretch = (points - centre) @ plane, offsets @ plane, np.ones(2)
        names = [f"principal axis {i + 1} ({shares[i]:.0%} of variance)" for i in range(2)]
    ax.scatter(*dots.T, s=4, color=FAINT, alpha=0.5, linewidths=0, rasterized=True)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.set_aspect(stretch[0] / stretch[1], adjustable="datalim")
    ax.locator_params(nbins=5)
    open_frame(ax)
    return _View(ax, units, stretch, dots)


def _centred(rows: Any) -> tuple[np.ndarray, Any, float]:
    """The rows' mean, their offsets from it, and their variance. Dense outliers are left out."""
    if is_sparse(rows):
        ones = np.ones(len(rows))
        centre = rows.mean(ones)
        return centre, rows.about(centre, ones), (rows.squared().mean(ones) - centre**2).sum()
    rows = rows[_in_bulk(rows)]
    return rows.mean(axis=0), rows - rows.mean(axis=0), rows.var(axis=0).sum()


def _in_bulk(points: np.ndarray) -> np.ndarray:
    """All the points, unless a few lie so far out that the others would be one blot."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    if (reach := np.quantile(distances, 0.9)) == 0 or distances.max() < 8 * reach:
        return np.ones(len(points), bool)
    return distances <= 2 * reach


def _frame_the_bulk(view: _View, title: str) -> None:
    """The title says if that leaves something out."""
    points = np.concatenate([view.units, view.dots])
    if not (inside := _in_bulk(points / view.stretch)).all():
        view.ax.ignore_existing_data_limits = True
        view.ax.update_datalim(points[inside])
        title += ", zoomed in from far outliers"
    view.ax.autoscale_view()
    view.ax.set_title(title)


def _evenly_from(count: int, block: Block) -> Block:
    return block.take(evenly(len(block), count))


def _some_rows(map: Map, count: int, block: Block) -> np.ndarray:
    """Rows in working units. What one lacks is its winner's, so that it has a place."""
    some = _evenly_from(count, block)
    rows, winners = map.scaler.encode(as_dense(some.values))[0], map.winners(some)
    return np.where(np.isnan(rows), map.points[winners], rows)[winners >= 0]
