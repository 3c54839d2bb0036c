"""What the report's script draws: each checkpoint as layers of one value for each unit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsom.analysis.clusters import clusters
from dsom.analysis.folds import folds
from dsom.analysis.order import u_matrix
from dsom.lattice import Lattice
from dsom.map import Map
from dsom.notebook_html import extent, outline, spell
from dsom.viz import layers
from dsom.viz.account import Account, Stage
from dsom.viz.colours import full_range
from dsom.viz.features import evenly, feature_names, feature_range, most_varied
from dsom.viz.given import Given
from dsom.viz.patterns import UNIT, flattened, own_patterns, pattern_colours, shown_dims

if TYPE_CHECKING:
    import xarray as xr

_BYTES = 6_000_000  # in all frames, which is 8 MB as base64
_MOST_FEATURES, _MOST_CELLS = 1000, 100  # in the menu; a field's cells are seen in its pattern
_OTHER_LAYERS = 34  # bytes a unit, for the U-matrix, folds, clusters, labels and two kinds of hits
_MOST_PATTERNS = 12
_MOST_IN_A_ROW = 12  # centres of k-means
_MOST_PIXELS = 64 * 64  # in a pattern


class _Pattern(NamedTuple):
    """One variable at one level, as the page shows it for the unit that is pointed at."""

    features: np.ndarray  # (height, width), with the top row first; a curve has one row
    about: dict[str, Any]


def frames(account: Account, data: Any, weight_column: str | None = None) -> dict[str, Any]:
    """A large map gets fewer checkpoints, and then fewer features."""
    latest = account.latest.map
    lattice, is_field = latest.lattice, bool(latest.layout.fields) and not latest.layout.labels
    # A report on fields also holds large pictures of them, so its frames get less room.
    room = _BYTES // (2 if is_field else 1) // lattice.size
    patterns, n_patterns = _patterns(latest, room // 2) if is_field else ([], 0)
    fixed = _OTHER_LAYERS + sum(pattern.features.size for pattern in patterns)
    limit = np.clip((room - fixed) // 4, 1, _MOST_CELLS if patterns else _MOST_FEATURES)
    features = most_varied(latest, limit)
    n_frames = max(room // (fixed + 4 * len(features)), 1)

    given = None if data is None else Given(latest, data, weight_column)
    earlier = account.stages(evenly(len(account.path) + 1, n_frames)[:-1].tolist())
    shown = [_frame(stage, features, patterns, given) for stage in earlier]
    shown.append(_frame(account.latest, features, patterns, given))
    size = lattice.size
    if not latest.has_lattice and size > _MOST_IN_A_ROW:  # Centres have no order, so they may wrap.
        cols = math.ceil(math.sqrt(size))
        lattice = Lattice(math.ceil(size / cols), cols)
    return {
        "cols": lattice.cols,
        "size": size,
        "hasLattice": latest.has_lattice,
        "rowHeight": lattice.row_height,
        "oddRowShift": lattice.odd_row_shift,
        "outline": outline(lattice).tolist(),
        "extent": np.array(extent(lattice)).tolist(),
        "ramps": {name: layers.ramp(name) for name in ("viridis", "cividis", "RdBu_r")},
        "views": list(shown[-1]["views"]),
        "features": feature_names(latest.layout, features),
        "patterns": [pattern.about for pattern in patterns],
        "nPatterns": n_patterns,
        "frames": shown,
    }


def has_clusters(map: Map) -> bool:
    return map.has_lattice and map.density is not None and map.hits is not None


def _frame(
    stage: Stage, features: np.ndarray, patterns: list[_Pattern], given: Given | None
) -> dict[str, Any]:
    map, views = stage.map, {}
    if map.has_lattice:
        views["U-matrix"] = layers.numbers(u_matrix(map), ramp="cividis")
    if map.hits is not None:
        whose = ", as the map an epoch earlier won them" * stage.lags
        views["Hits"] = layers.counts(map.hits, f"Of {stage.rows}{whose}.")
    if has_clusters(map):
        found = clusters(map)
        views["Cluster"] = layers.categories(found.labels, range(found.count))
    weights = map.weights.reshape(map.lattice.size, -1)
    return {
        "checkpoint": stage.checkpoint,
        "caption": _caption(stage),
        "views": views | (given.views(map) if given else {}),
        "features": [layers.numbers(weights[:, i], feature_range(map, i)) for i in features],
        "patterns": [
            layers.shades(weights[:, each.features], (each.about["low"], each.about["high"]))
            for each in patterns
        ],
        "folds": np.flatnonzero(folds(map)).tolist() if map.has_lattice else [],
    }


def _caption(stage: Stage) -> str:
    map = stage.map
    error = "quantization error" + " an epoch earlier" * stage.lags
    facts = {
        "trial run, epoch" if stage.is_trial else "epoch": stage.epoch,
        "range": map.sigma if map.has_lattice else None,
        error: map.figures.get("quantization_error"),
    }
    return ", ".join(f"{name} {spell(value)}" for name, value in facts.items() if value is not None)


def _patterns(map: Map, room: int) -> tuple[list[_Pattern], int]:
    """Evenly spaced ones, thinned to `room` pixels in all, and how many there are."""
    levels: list[tuple[xr.DataArray, dict[Any, int]]] = []
    count = 0
    for name, span in map.layout.variables.items():
        # Each cell holds its feature's position, and keeps it through selecting and sorting.
        cells = own_patterns(map, name).isel({UNIT: [0]})
        cells = cells.copy(data=np.arange(span.start, span.stop).reshape(cells.shape))
        if shown := shown_dims(cells):
            sizes = {dim: cells.sizes[dim] for dim in cells.dims[1:] if dim not in shown}
            count += (n_levels := math.prod(sizes.values()))
            for level in evenly(n_levels, _MOST_PATTERNS):
                at = np.unravel_index(level, tuple(sizes.values())) if sizes else ()
                levels.append((cells, dict(zip(sizes, [int(i) for i in at], strict=True))))
    chosen = [levels[i] for i in evenly(len(levels), min(_MOST_PATTERNS, max(room // 64, 1)))]
    pixels = int(np.clip(room // max(len(chosen), 1), 4, _MOST_PIXELS))
    return [_pattern(map, cells, at, pixels) for cells, at in chosen], count


def _pattern(map: Map, cells: xr.DataArray, at: dict[Any, int], pixels: int) -> _Pattern:
    numbered = {dim: np.arange(cells.sizes[dim]) for dim in at if dim not in cells.coords}
    level = flattened(cells.assign_coords(numbered).isel(at), None)
    features, step = np.atleast_2d(level.values[0])[::-1], 1
    while features[::step, ::step].size > pixels:
        step += 1
    features = features[::step, ::step]
    values = map.weights.reshape(map.lattice.size, -1)[:, features]
    limits, ramp = pattern_colours(values)
    about = {
        "name": level.name,
        "shape": features.shape,
        "note": f"Along {' and '.join(str(dim) for dim in level.dims[:0:-1])}"
        + (f", at one point in {step} each way." if step > 1 else "."),
        **layers.scale(values, *(limits if level.ndim == 3 else full_range(values)), ramp),
    }
    return _Pattern(features, about)
