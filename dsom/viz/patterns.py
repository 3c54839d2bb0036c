"""Each unit's pattern: its weights or a composite, as a labelled array that is ready to draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.errors import DsomError, InvalidValue
from dsom.io.layout import listing
from dsom.map import Map
from dsom.viz.colours import Limits, full_range
from dsom.viz.features import transformed, transforms_of, with_units

if TYPE_CHECKING:
    import xarray as xr

UNIT = "dsom unit"  # the first dimension of all patterns, named so that it meets no user's

_LONGITUDES = {"lon", "longitude", "nav_lon", "degrees_east"}
_LATITUDES = {"lat", "latitude", "nav_lat", "degrees_north"}


def own_patterns(map: Map, variable: str | None) -> xr.DataArray:
    """One variable of the weights, by default the first."""
    import xarray as xr

    layout = map.layout
    if layout.grid is None:
        raise DsomError("this map was not trained on xarray input; plot its components instead")
    field = next((each for each in layout.fields if variable in (None, each.name)), None)
    if field is None:
        names = listing([*layout.variables])
        raise InvalidValue(f"there is no variable {variable!r}; the map has {names}")
    cells = map.weights[..., layout.variables[field.name]].reshape(-1, *field.shape)
    coords = {k: v for k, v in layout.grid.coords.items() if set(v.dims) <= set(field.dims)}
    attrs = field.attrs
    if (used := {*transforms_of(layout)[layout.variables[field.name]]}) != {"none"}:
        name = with_units(attrs.get("long_name", field.name), attrs)
        name = f"{name}, partly transformed" if len(used) > 1 else transformed(name, *used)
        attrs = {"long_name": name}
    return xr.DataArray(cells, coords, (UNIT, *field.dims), field.name, attrs)


def composite_patterns(composite: xr.DataArray) -> tuple[xr.DataArray, tuple[int, ...]]:
    """Also the shape of its units, (rows, cols), or of its clusters, (clusters,)."""
    bins = ["cluster"] if "cluster" in composite.dims else ["row", "col"]
    if not {*bins} <= {*composite.dims}:
        raise InvalidValue(
            "a composite runs over row and col, or over cluster, as measures.unit_statistics "
            f"gives it; this has {listing(composite.dims)}"
        )
    shape = tuple(composite.sizes[dim] for dim in bins)
    if composite.name in ("mean", "std", "median") and "long_name" in composite.attrs:
        composite = composite.assign_attrs(long_name=f"{composite.name} of {composite.long_name}")
    return composite.stack({UNIT: bins}, create_index=False).transpose(UNIT, ...), shape


def flattened(patterns: xr.DataArray, sel: dict[str, Any] | None) -> xr.DataArray:
    """Over (unit, x) or (unit, y, x), with rising coordinates. Of any further dimension that `sel`
    leaves, such as depth, it has the first level. Its name says which."""
    try:
        patterns = patterns.sel(sel or {})
    except (KeyError, ValueError) as error:
        raise InvalidValue(f"sel does not fit {patterns.name}: {error}") from error
    shown = shown_dims(patterns)
    if not shown:
        raise InvalidValue(
            f"{patterns.name} has one value for each unit, and no pattern; use plot.values or "
            "plot.components"
        )
    further = [dim for dim in patterns.dims[1:] if dim not in shown]
    at = [f"{name}={_first(coord)}" for name, coord in patterns.coords.items() if not coord.ndim]
    at += [f"{dim}={_first(patterns[dim])}" for dim in further if patterns.sizes[dim] > 1]
    name = with_units(patterns.attrs.get("long_name", patterns.name or ""), patterns.attrs)
    patterns = patterns.isel(dict.fromkeys(further, 0)).transpose(UNIT, *shown)
    for dim in shown:
        patterns = _rising(patterns, dim)
    return patterns.rename(f"{name} at {', '.join(at)}" if at else name)


def shown_dims(patterns: xr.DataArray) -> list[Any]:
    """The one or two dimensions that a panel shows: the horizontal ones, or else the last."""

    def rank(dim: Any) -> int:
        if is_longitude(patterns[dim]) or str(dim).lower() == "x":
            return 2
        return is_latitude(patterns[dim]) or str(dim).lower() == "y"

    return sorted((dim for dim in patterns.dims[1:] if patterns.sizes[dim] > 1), key=rank)[-2:]


def is_longitude(coordinate: xr.DataArray) -> bool:
    return bool(_LONGITUDES & _names(coordinate))


def is_latitude(coordinate: xr.DataArray) -> bool:
    return bool(_LATITUDES & _names(coordinate))


def ticks(coordinate: xr.DataArray) -> np.ndarray:
    return coordinate.values if coordinate.dtype.kind in "iuf" else np.arange(len(coordinate))


def pattern_colours(values: np.ndarray) -> tuple[Limits, str]:
    """A range and a colormap. Anomalies, which reach well to both sides of 0, are white at 0."""
    finite, (low, high) = values[np.isfinite(values)], full_range(values)
    first, last = np.quantile(finite, [0.002, 0.998]).tolist() if finite.size else (low, high)
    if 0 < last - first < 0.7 * (high - low):  # A few wild cells would pale all the panels.
        low, high = first, last
    if 5 * min(-low, high) > (reach := max(-low, high)):
        return (-reach, reach), "RdBu_r"
    return (low, high), "viridis"


def _rising(patterns: xr.DataArray, dim: Any) -> xr.DataArray:
    at = ticks(patterns[dim])
    if is_longitude(patterns[dim]) and (np.diff(at) < -180).any():
        # A region that runs 350, 355, 0, 5 is in order already, and sorting would tear it.
        at = np.unwrap(at, period=360)
        at -= 360 * (at.max() > 360)
        patterns = patterns.assign_coords({dim: (dim, at, patterns[dim].attrs)})
    return patterns.isel({dim: np.argsort(at, kind="stable")})


def _names(coordinate: xr.DataArray) -> set[str]:
    names = coordinate.name, coordinate.attrs.get("standard_name"), coordinate.attrs.get("units")
    return {str(name).lower() for name in names}


def _first(coordinate: xr.DataArray) -> str:
    value = coordinate.values.flat[0]
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{value:g}" if isinstance(value, np.floating) else str(value)
