"""What a map's features are: bare positions, a table's columns, or the cells of gridded fields."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.units import same_units

if TYPE_CHECKING:
    import xarray as xr

ATTRIBUTE = "dsom_layout"
_DATE_UNITS = "microseconds since 1970-01-01"
# These say how the input was stored, or name variables that a map does not have.
STORAGE_ATTRIBUTES = frozenset(
    {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}
    | {"valid_range", "valid_min", "valid_max"}
    | {"bounds", "coordinates", "grid_mapping"}
)
# These choose the features, which are compared themselves.
_CHOOSING_OPTIONS = frozenset({"columns", "exclude", "sample_dims"})


@dataclass(frozen=True, eq=False)
class Field:
    """One variable of xarray input. Its cells are features, in C order."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Layout:
    """The meaning of each feature, and the options that the input was read with."""

    kind: Literal["array", "table", "field"]
    n_features: int
    names: tuple[str, ...] | None = None
    fields: tuple[Field, ...] = ()
    grid: xr.Dataset | None = field(default=None, repr=False)  # the fields' coordinates
    options: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    # A map goes on reading as it did in training. Edition 1 took NetCDF's invalid values for data,
    # and left lists out.
    edition: int = 2

    @classmethod
    def plain(cls, n_features: int) -> Layout:
        """Features known by position alone."""
        return cls("array", n_features)

    @property
    def variables(self) -> dict[str, slice]:
        """Each field's features."""
        slices, start = {}, 0
        for each in self.fields:
            slices[each.name] = slice(start, start := start + math.prod(each.shape))
        return slices

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The names by which a table's columns match the features, if they have any."""
        if self.fields and not any(each.dims for each in self.fields):
            return tuple(self.variables)
        if self.grid is not None and len(self.fields) == len(self.fields[0].dims) == 1:
            index = self.grid.indexes.get(self.fields[0].dims[0])
            if index is not None and index.inferred_type in ("string", "integer"):
                return tuple(map(str, index))
        return self.names

    def describe(self, i: int) -> str:
        """Feature `i` in the user's words, for a message."""
        for each, span in zip(self.fields, self.variables.values(), strict=True):
            if i < span.stop and self.grid is not None:
                cell = np.unravel_index(i - span.start, each.shape)
                at = [
                    f"{dim}={_spell(self.grid[dim].values[k] if dim in self.grid.coords else k)}"
                    for dim, k in zip(each.dims, cell, strict=True)
                ]
                return f"{each.name} at {', '.join(at)}" if at else each.name
        return f"column {self.names[i]!r}" if self.names else f"column {i}"

    def difference(self, other: Layout) -> str | None:
        """Why a map with this layout would misread `other`'s input, though it has its values."""
        for option in sorted({*self.options, *other.options} - _CHOOSING_OPTIONS):
            own, new = self.options.get(option), other.options.get(option)
            same = json.dumps(own, sort_keys=True) == json.dumps(new, sort_keys=True)
            same |= option == "compensate" and not (own or new)  # Unset means False here.
            if not (same or (option == "variable" and self.fields)):
                return f"{option} was {_short(own)}, not {_short(new)}"
        if [(f.dims, f.shape) for f in self.fields] != [(f.dims, f.shape) for f in other.fields]:
            return "its fields had other dimensions"
        for ours_field, theirs_field in zip(self.fields, other.fields, strict=True):
            own, new = ours_field.attrs.get("units"), theirs_field.attrs.get("units")
            if not same_units(own, new):
                return f"{ours_field.name} was in {own}, not {new}"
        ours, theirs = ({} if each.grid is None else each.grid.coords for each in (self, other))
        for name in sorted({*ours, *theirs}, key=str):
            if not (
                name in ours and name in theirs and _same(ours[name].values, theirs[name].values)
            ):
                return f"its grid had another {name}"
        return None

    def newly_read(self, other: Layout) -> str | None:
        """What may make the same files give `other` different values than they gave this layout."""
        if self.edition >= other.edition:
            return None
        if lists := [name for name in self.left_out if f"{name}[0]" in (other.names or ())]:
            return f"an earlier dsom left out the lists in {listing(lists)}, which are now features"
        if self.fields:
            return (
                "an earlier dsom trained on NetCDF values that are outside valid_range, valid_min "
                "or valid_max, or were never written, and such values are now missing"
            )
        return None

    def align(self, data: Any, what: str) -> Any:
        """An xarray object with its cells in this layout's order; an error if its grid differs."""
        assert self.grid is not None
        sizes = {dim: n for f in self.fields for dim, n in zip(f.dims, f.shape, strict=True)}
        for dim in (dim for dim in sizes if dim in data.dims):
            if dim in self.grid.indexes and dim in data.indexes:
                wanted, found = self.grid.indexes[dim], data.indexes[dim]
                if not _same(wanted.values, found.values):
                    data = data.isel({dim: _positions(wanted, found, f"{what}: {dim}")})
            if data.sizes[dim] != sizes[dim]:
                raise InvalidValue(
                    f"{what} has {data.sizes[dim]} points along {dim}, where the map's grid has "
                    f"{sizes[dim]}; put it on the map's grid first"
                )
        for name, coord in self.grid.coords.items():
            if name in data.coords and set(data[name].dims) == set(coord.dims):  # noqa: SIM102
                if not _same(coord.values, data[name].variable.transpose(*coord.dims).values):
                    raise InvalidValue(
                        f"{what}: {name} differs from the map's; put it on the map's grid first"
                    )
        return data

    def to_dataset(self, values: np.ndarray, dims: Sequence[str]) -> xr.Dataset:
        """Values of shape (..., d), labelled. Keep the attributes: `from_dataset` reads them."""
        import xarray as xr

        coords = dict(self.grid.variables) if self.grid is not None else {}
        own = {*map(str, coords), *self.variables, *(d for f in self.fields for d in f.dims)}
        flat = len(self.fields) != 1
        renamed = {}
        for name in sorted(own & {*dims, "weights", *(["feature"] if flat else [])}):
            renamed[name] = f"input_{name}"
            while renamed[name] in own:
                renamed[name] += "_"

        def stored(names: Any) -> list[str]:
            return [renamed.get(name, name) for name in names]

        dataset = xr.Dataset({"weights": ((*dims, "feature"), values)} if flat else {})
        for each, span in zip(self.fields, self.variables.values(), strict=True):
            cells = values[..., span].reshape(values.shape[:-1] + each.shape)
            name = renamed.get(each.name, each.name) if flat else "weights"
            dataset[name] = (*dims, *stored(each.dims)), cells, each.attrs
        for name, coord in zip(stored(coords), coords.values(), strict=True):
            # Zarr v3 specifies variable-length text only, which xarray writes for objects.
            data = coord.values.astype(str).astype(object) if coord.dtype.kind in "SU" else coord
            dataset.coords[name] = stored(coord.dims), np.asarray(data), plain_attrs(coord.attrs)
        if self.names:
            dataset.coords["feature"] = xr.Variable("feature", np.array(self.names, dtype=object))
        description = {
            "kind": self.kind,
            "fields": [{**asdict(each), "attrs": {}} for each in self.fields],
            "coords": list(coords),
            "renamed": renamed,
            "dims": list(dims),
            "options": self.options,
            "left_out": self.left_out,
            "edition": self.edition,
        }
        return dataset.assign_attrs({ATTRIBUTE: json.dumps(description)})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> tuple[Layout, np.ndarray]:
        """The inverse of `to_dataset`."""
        import xarray as xr

        saved = json.loads(dataset.attrs[ATTRIBUTE])
        renamed = saved["renamed"]
        original = {new: old for old, new in renamed.items()}
        weights = dataset["weights"].values
        values = weights.reshape(*weights.shape[: len(saved["dims"])], -1)
        fields, coords = [], {}
        for each in saved["fields"]:
            name = each["name"]
            attrs = dataset[renamed.get(name, name) if saved["fields"][1:] else "weights"].attrs
            fields.append(Field(name, tuple(each["dims"]), tuple(each["shape"]), dict(attrs)))
        for name in saved["coords"]:
            coord = dataset[renamed.get(name, name)].variable
            if coord.attrs.get("units") == _DATE_UNITS and "calendar" in coord.attrs:
                coord = xr.coders.CFDatetimeCoder(use_cftime=True).decode(coord)
            data = coord.values.astype(object) if coord.dtype.kind == "T" else coord.values
            coords[name] = [original.get(dim, dim) for dim in coord.dims], data, coord.attrs
        named = not fields and "feature" in dataset.coords
        layout = cls(
            saved["kind"],
            values.shape[-1],
            tuple(dataset["feature"].values.tolist()) if named else None,
            tuple(fields),
            xr.Dataset(coords=coords) if fields else None,
            saved["options"],
            saved["left_out"],
            saved.get("edition", 1),
        )
        return layout, values


def storable(dataset: xr.Dataset) -> xr.Dataset:
    """With dates of other calendars as CF's numbers, since Zarr has no type for them."""
    import xarray as xr

    encoded = {}
    for name, coord in dataset.coords.variables.items():
        if coord.dtype == object and coord.size and hasattr(coord.values.flat[0], "calendar"):
            dates = xr.Variable(coord.dims, coord.values, coord.attrs, {"units": _DATE_UNITS})
            encoded[name] = xr.coders.CFDatetimeCoder().encode(dates)
    return dataset.assign_coords(encoded) if encoded else dataset


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that describe values, not their storage, in JSON's types."""
    kept = {str(key): value for key, value in attrs.items() if key not in STORAGE_ATTRIBUTES}
    return json.loads(json.dumps(kept, default=lambda v: getattr(v, "tolist", v.__str__)()))


def listing(names: Sequence[Any], limit: int = 12) -> str:
    """Names for a message, cut short."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return (", ".join(repr(str(name)) for name in names[:limit]) or "none") + more


def _short(option: Any) -> str:
    return text if len(text := str(option)) <= 200 else f"{text[:200]}..."


def _spell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, np.floating) else str(value)


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal coordinates, where one may be the other rounded to float32."""
    if a.shape != b.shape:
        return False
    if a.dtype.kind == b.dtype.kind == "f":
        precision = np.float32 if a.dtype != b.dtype else a.dtype
        return np.allclose(a.astype(precision), b.astype(precision), 1e-12, 1e-12, equal_nan=True)
    return a.tolist() == b.tolist() if a.dtype.kind in "OSUT" else np.array_equal(a, b)


def _positions(wanted: Any, found: Any, what: str) -> np.ndarray:
    """Where each of the map's coordinate values is in another index."""
    if wanted.dtype.kind == found.dtype.kind == "f" and wanted.dtype != found.dtype:
        wanted, found = wanted.astype(np.float32), found.astype(np.float32)
    if not (wanted.is_unique and found.is_unique):
        raise InvalidValue(f"{what} differs from the map's, and has repeats; put it in that order")
    positions = found.get_indexer(wanted)
    if (positions < 0).any():
        raise InvalidValue(
            f"{what} lacks {_spell(wanted.values[positions.argmin()])}, which the map was "
            "trained on; put it on the map's grid first"
        )
    return positions
