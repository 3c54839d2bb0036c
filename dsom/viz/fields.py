"""A map of xarray input, or its composites, as a grid of small fields with one for each unit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.analysis.as_map import HasMap, as_map
from dsom.analysis.clusters import Clusters
from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.viz.canvas import EMPTY, FAINT, INK, panels, plain
from dsom.viz.colours import add_key, colour_scale
from dsom.viz.features import evenly, with_units
from dsom.viz.patterns import (
    UNIT,
    composite_patterns,
    flattened,
    is_latitude,
    is_longitude,
    own_patterns,
    pattern_colours,
    ticks,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

MOST_ACROSS = 15
MISSING = "#c4c9d0"  # darker than the white that stands for an anomaly of 0


def fields(
    map: HasMap | Clusters | xr.DataArray | xr.Dataset,
    variable: str | xr.DataArray | xr.Dataset | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
    *,
    sel: dict[str, Any] | None = None,
    projection: Any = None,
    **style: Any,
) -> np.ndarray:
    """Draw each unit's field, or curve, on one scale, with its share of the rows.

    The map's own patterns have shares of the training rows. A composite has those of the rows that
    it averages, if it is given as a Dataset, which has their `count`.

    Up to 15 x 15 units are drawn. A larger map shows evenly spaced ones, and says so.

    Parameters
    ----------
    map : Map, fitted estimator, run, or the result of `measures.clusters`
        Clusters get a panel each. A composite may stand here alone.
    variable : str, DataArray or Dataset, optional
        One of the map's variables, by default the first. Or a composite: what
        `measures.unit_statistics` gives for a field, of which a Dataset shows its mean.
    ax : Axes or array of Axes, optional
        One for each panel, or one to divide. They may be Cartopy's.
    sel : dict, optional
        A coordinate of each dimension that a panel does not show, such as ``{"depth": 100}``.
        By default it is the first. The key names it.
    projection : cartopy.crs.Projection, optional
        For the panels that this makes.
    **style
        Keywords of `pcolormesh`, such as `cmap`, `vmin` and `vmax`, or for curves, of `plot`.
        On a projection, a grid that has no longitude and latitude needs `transform`.

    Returns
    -------
    ndarray of Axes, of shape (rows, cols), or (clusters,)

    Examples
    --------
    >>> import xarray as xr
    >>> pressure = xr.DataArray(np.random.rand(50, 4, 6), dims=["time", "lat", "lon"])
    >>> weather = dsom.SOM((2, 3)).fit(pressure)
    >>> dsom.plot.fields(weather).shape
    (2, 3)
    >>> rain = dsom.measures.unit_statistics(weather, pressure, 10 * pressure)
    >>> axes = dsom.plot.fields(weather, rain, cmap="Blues", vmax=8)
    """
    patterns, shape, hits = _patterns(map, variable, sel)
    units, across = _units_shown(shape)
    data = flattened(patterns.isel({UNIT: units.ravel()}), sel).compute()
    width = min(2.4, max(10 / across, 1.05))
    axes = panels(ax, units.size, across, (width, width * _tallness(data) + 0.3), projection)
    if data.ndim == 3:
        _draw_fields(axes, data, style)
    else:
        _draw_curves(axes, data, style)
    for each, unit in zip(axes, units.flat, strict=True):
        title = f"cluster {unit}" if len(shape) == 1 else str(divmod(int(unit), shape[1]))
        if hits is not None and hits.any():
            title += f"  {hits[unit] / hits.sum():.{int(len(hits) > 30)}%}"
        # Without `y`, Matplotlib would search for each title's place at every drawing.
        each.set_title(title, fontsize="small" if across <= 8 else "x-small", pad=3, y=1)
    _label_axes(axes, across, data)
    if units.size < math.prod(shape):
        what = "clusters" if len(shape) == 1 else "units"
        note = f"{units.size:,} of {math.prod(shape):,} {what}, evenly spaced"
        axes[0].figure.supxlabel(note, fontsize="small")
    return axes.reshape(units.shape)


def _patterns(subject: Any, variable: Any, sel: Any) -> tuple[xr.DataArray, tuple[int, ...], Any]:
    """The patterns, the shape of the units or clusters that have them, and their rows if known."""
    import xarray as xr

    if isinstance(subject, xr.DataArray | xr.Dataset):
        return *composite_patterns(_figure_of(subject, variable)), _rows_of(subject, sel)
    map, found = as_map(subject), subject if isinstance(subject, Clusters) else None
    if isinstance(variable, xr.DataArray | xr.Dataset):
        patterns, shape = composite_patterns(_figure_of(variable, None))
        of_clusters = len(shape) == 1 and (found is None or shape == (found.labels.max() + 1,))
        if shape != map.shape and not of_clusters:
            raise InvalidValue(f"this composite has the shape {shape}, so it is of another map")
        return patterns, shape, _rows_of(variable, sel)
    patterns, hits = own_patterns(map, variable), None if map.hits is None else map.hits.ravel()
    if found is None:
        return patterns, map.shape, hits
    # (clusters, units): what each unit counts for in its cluster.
    members = (found.labels.ravel() == np.c_[: found.labels.max() + 1]) * (
        1 if hits is None else hits
    )
    shares = members / np.where(members.any(axis=1), members.sum(axis=1), np.nan)[:, None]
    means = np.tensordot(shares, patterns.values, 1)
    patterns = patterns.isel({UNIT: np.zeros(len(means), int)}).copy(data=means)
    return patterns, (len(members),), None if hits is None else members.sum(axis=1)


def _rows_of(composite: Any, sel: Any) -> np.ndarray | None:
    """The rows behind each panel of a composite: the count in the cell that has most."""
    if "count" not in getattr(composite, "data_vars", ()):
        return None
    counts = flattened(composite_patterns(composite["count"])[0], sel).values
    return np.nan_to_num(counts).reshape(len(counts), -1).max(axis=1)


def _figure_of(composite: Any, name: Any) -> xr.DataArray:
    if not hasattr(composite, "data_vars"):
        return composite
    if not isinstance(name := name or "mean", str) or name not in composite:
        raise InvalidValue(f"choose one of the Dataset's variables: {listing([*composite])}")
    return composite[name]


def _units_shown(shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Their numbers, and how many panels go across. A chain wraps like text."""
    units = np.arange(math.prod(shape)).reshape(shape)
    if len(shape) == 2 and min(shape) > 1:
        units = units[np.ix_(*(evenly(length, MOST_ACROSS) for length in shape))]
        return units, units.shape[1]
    units = units[np.ix_(*(evenly(length, MOST_ACROSS**2) for length in shape))]
    return units, min(units.size, max(4, math.ceil(units.size**0.5)))


def _tallness(data: xr.DataArray) -> float:
    return float(np.clip(data.shape[1] / data.shape[2], 0.4, 1.3)) if data.ndim == 3 else 0.6


def _draw_fields(axes: np.ndarray, data: xr.DataArray, style: dict[str, Any]) -> None:
    scale = colour_scale(data.values, *pattern_colours(data.values), style)
    cmap = scale.cmap.with_extremes(bad=MISSING)
    y, x = (ticks(data[dim]) for dim in data.dims[1:])
    if _is_projected(axes[0]) and "transform" not in style:
        from cartopy.crs import PlateCarree

        x, y = _longitudes_and_latitudes(data)
        style["transform"] = PlateCarree()
    style = {"rasterized": True, "cmap": cmap, "norm": scale.norm} | style
    for ax, field in zip(axes, data.values, strict=True):
        mesh = ax.pcolormesh(x, y, field, **style)
    place = {"ax": list(axes), "shrink": 0.8, "aspect": 30, "pad": 0.015}
    bar = add_key(axes[0].figure, mesh, data.values, **place)
    bar.set_label(plain(data.name, 90), fontsize="small")


def _longitudes_and_latitudes(data: xr.DataArray) -> list[np.ndarray]:
    """Of each cell. They may be coordinates of both dimensions, as on an ocean model's grid."""
    field = data.isel({UNIT: 0})
    found = [
        next((c for c in field.coords.values() if c.ndim and test(c)), None)
        for test in (is_longitude, is_latitude)
    ]
    if found[0] is None or found[1] is None:
        raise InvalidValue(
            f"a panel runs along {listing(field.dims)}, and has no longitude and latitude; give "
            "the grid's own projection as transform="
        )
    return [each.variable.set_dims(dict(field.sizes)).values for each in (found[0], found[1])]


def _draw_curves(axes: np.ndarray, data: xr.DataArray, style: dict[str, Any]) -> None:
    at, lowest, highest = ticks(data[data.dims[1]]), data.min(UNIT), data.max(UNIT)
    limits = style.pop("vmin", None), style.pop("vmax", None)
    for ax, curve in zip(axes, data.values, strict=True):
        # The range of all units lies behind each, which also gives the panels one scale.
        ax.fill_between(at, lowest, highest, color=EMPTY)
        ax.plot(at, curve, color=INK, linewidth=1.2)[0].set(**style)
        ax.set_ylim(*limits)


def _label_axes(axes: np.ndarray, across: int, data: xr.DataArray) -> None:
    """The scales of the panel at the bottom left serve for all. A projection has none."""
    names = [plain(with_units(dim, data[dim].attrs), 30) for dim in data.dims[1:]]
    for i, each in enumerate(axes):
        each.spines[:].set_color(FAINT)
        if _is_projected(each):
            continue
        if i != (len(axes) - 1) // across * across:
            each.set(xticks=[], yticks=[])
            continue
        each.tick_params(labelsize="x-small", length=2, color=FAINT)
        each.set_xlabel(names[-1], fontsize="x-small")
        each.set_ylabel(names[0] if data.ndim == 3 else plain(data.name, 40), fontsize="x-small")


def _is_projected(ax: Any) -> bool:
    return hasattr(ax, "projection")
