"""Go on from a trained map, with the settings that it was trained with."""

from dataclasses import replace
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.map import Map
from dsom.schedule import Cooling
from dsom.spec import has_lattice

# The settings that a map supplies, unless they are given.
INHERITED = "lattice", "toroidal", "neighborhood", "metric", "rho", "scale", "n_clusters"


def continued_settings(parent: Map, given: dict[str, Any]) -> dict[str, Any]:
    """The settings with the map's lattice, scaling and range, which none may contradict."""
    kept: dict[str, Any] = {"metric": parent.scaler.metric.name, "shape": (1, parent.lattice.size)}
    if has_lattice(given.get("rule", "som")):
        lattice = parent.lattice
        kept |= {"shape": lattice.shape, "lattice": lattice.kind, "toroidal": lattice.toroidal}
    own: dict[str, Any] = kept | {"scale": parent.scaler.scale, "n_clusters": parent.lattice.size}
    own["feature_weights"] = None
    # A stored k-means run has a shape, and records scale=None whatever its map's scaling is.
    is_stored_kmeans = "shape" in given and "lattice" not in kept
    open_ended: dict[str, list[Any]] = {
        "shape": [None],
        "scale": ["auto", *[None] * is_stored_kmeans],
    }
    for name, value in own.items():
        allowed = value, *open_ended.get(name, ())
        if name in given and not any(np.array_equal(given[name], each) for each in allowed):
            which = "" if name == "feature_weights" else f", {value!r}"
            raise InvalidValue(
                f"a map that is continued keeps its own {name}{which}: leave {name} out, or "
                "train a new map"
            )

    inherited = {"neighborhood": parent.neighborhood} | ({"rho": parent.rho} if parent.rho else {})
    settings = inherited | {name: value for name, value in given.items() if name not in own}
    schedule = settings.get("schedule")
    if isinstance(schedule, Cooling) and schedule.start is None:
        start = ending_range(parent) if parent.has_lattice else schedule.end
        kept["schedule"] = Cooling(schedule.epochs, start, min(schedule.end, start))
    return settings | kept | {"init": parent.weights.reshape(*kept["shape"], -1)}


def layout_to_continue(parent: Map) -> Layout:
    """An old map reads later input as it always has, but training reads it as dsom does now."""
    return replace(parent.layout, edition=Layout.edition)


def ending_range(parent: Map) -> float:
    """A map that is known by its weights alone is taken to have ended where a Cooling does."""
    return 1.0 if parent.sigma is None else parent.sigma
