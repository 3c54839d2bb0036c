"""A map's fields as the two groups that stores and saved maps hold, "map" and "model"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.density import Density
from dsom.io.layout import Layout
from dsom.lattice import Lattice
from dsom.metrics import METRICS
from dsom.preprocessing.scaling import Scaler

if TYPE_CHECKING:
    import xarray as xr

# The arrays that a map may lack.
_PER_UNIT = ("hits", "radii", "outlier_limits", "usual_distances")
_PER_WEIGHT = ("sums", "counts")


def model_of(fields: Mapping[str, Any]) -> xr.Dataset:
    """The "model" group, from a map's fields by name."""
    import xarray as xr

    scaler = fields["scaler"]
    per_unit = {name: fields[name] for name in _PER_UNIT}
    if density := fields["density"]:
        per_unit |= {"priors": density.priors, "widths": density.widths}
    variables: dict[str, Any]
    variables = {k: ("unit", v.ravel()) for k, v in per_unit.items() if v is not None}
    for name in _PER_WEIGHT:
        if fields[name] is not None:
            variables[name] = ("unit", "kept_feature"), fields[name]
    if fields["constants"] is not None:
        variables["constants"] = "kept_feature", fields["constants"]
    if fields["targets"] is not None:
        variables["targets"] = ("row", "col", "target"), fields["targets"]
    variables |= {"centre": ("feature", scaler.centre), "factor": ("feature", scaler.factor)}
    attributes = {
        "unit": scaler.length_scale,
        "normalize": scaler.metric.name == "cosine",
        "scale": scaler.scale,
        "error_unit": scaler.error_unit,
        "headroom": scaler.headroom,
        "widths_hold_errors": bool(density and density.holds_errors),
        "target_names": list(fields["target_names"]),
        "class_column": fields["class_column"],
        "rho": fields["rho"],
        "sigma": fields["sigma"],
        "neighborhood": fields["neighborhood"],
        "figures": {name: v for name, v in fields["figures"].items() if np.isfinite(v)},
    }
    return xr.Dataset(variables, attrs=attributes)


def fields_of(groups: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """A map's fields by name, from both groups."""
    layout, weights = Layout.from_dataset(groups["map"])
    about, shape = groups["map"].attrs | groups["model"].attrs, weights.shape[:2]
    model = {name: variable.values for name, variable in groups["model"].items()}
    metric = METRICS["cosine" if about["normalize"] else "euclidean"]
    scaling = model["centre"], model["factor"], about["unit"], metric, about["scale"]
    density = None
    if "priors" in model:
        holds_errors = about.get("widths_hold_errors", bool(layout.options.get("errors")))
        density = Density(model["priors"], model["widths"], holds_errors)
    return {
        "weights": weights,
        "lattice": Lattice(shape[0], shape[1], about["lattice"], bool(about["toroidal"])),
        "layout": layout,
        "scaler": Scaler(*scaling, about.get("error_unit", 1.0), about.get("headroom", 1.0)),
        "rule": about["rule"],
        "sigma": about["sigma"],
        "density": density,
        "constants": model.get("constants"),
        "targets": model.get("targets"),
        "target_names": tuple(about.get("target_names", ())),
        "class_column": about.get("class_column", _class_column(model.get("targets"))),
        "rho": about.get("rho"),
        "figures": about["figures"],
        "neighborhood": about.get("neighborhood", "gaussian"),
        **{name: model[name].reshape(shape) for name in _PER_UNIT if name in model},
        **{name: model[name] for name in _PER_WEIGHT if name in model},
    }


def _class_column(targets: np.ndarray | None) -> str | None:
    """For a map that was stored without saying: a classifier's shares sum to 1 in every unit."""
    return "class" if targets is not None and np.allclose(targets.sum(axis=-1), 1) else None
