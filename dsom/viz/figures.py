"""The report's still pictures."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsom.analysis.clusters import clusters
from dsom.errors import require
from dsom.map import Map
from dsom.result import Result
from dsom.viz import curves, plane
from dsom.viz.features import has_markers
from dsom.viz.fields import MOST_ACROSS, fields
from dsom.viz.frames import has_clusters
from dsom.viz.tree import tree

_HALF = 5.5, 4.0  # inches
_MOST_FOR_SAMMON = 64  # units; a larger map's edges may cross merely because it is curved
_MOST_FOR_TREE = 900  # units; more stars could not be read
_MOST_VARIABLES = 3


class _Figure(NamedTuple):
    caption: str
    draw: Callable[..., Any]  # takes `ax`
    size: tuple[float, float] = _HALF


def figures(map: Map, result: Result | None, data: Any) -> list[dict[str, Any]]:
    """Those that apply, each with a caption and a PNG in base64."""
    chosen = [*_of_fields(map), *_of_map(map, data), *(_of_training(result) if result else ())]
    return [
        {"caption": each.caption, "png": _png(each), "wide": each.size[0] > 6} for each in chosen
    ]


def _png(wanted: _Figure) -> str:
    figure = require("matplotlib.figure", "plot").Figure(wanted.size, layout="constrained")
    wanted.draw(ax=figure.subplots())
    figure.savefig(png := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(png.getvalue()).decode()


def _of_fields(map: Map) -> Iterator[_Figure]:
    gridded = [field.name for field in map.layout.fields if max(field.shape, default=1) > 1]
    down, across = np.minimum(map.shape, MOST_ACROSS)
    if min(map.shape) == 1:
        down = across = min(np.ceil(map.lattice.size**0.5), MOST_ACROSS)
    size = 11, float(min(0.6 + down * (0.25 + min(6 / across, 1.6)), 14))
    for i, name in enumerate(gridded[:_MOST_VARIABLES], 1):
        caption = f"{name}: the pattern at each (row, column), and its share of the hits."
        if i == _MOST_VARIABLES < len(gridded):
            caption += f" These are the first {i} of {len(gridded):,} variables."
        yield _Figure(caption, partial(fields, map, name), size)


def _of_map(map: Map, data: Any) -> Iterator[_Figure]:
    if has_markers(map.layout) and map.lattice.size <= _MOST_FOR_TREE:
        caption = (
            "The units' spanning tree. A star's wedges are its features, and its size its hits."
        )
        yield _Figure(caption, partial(tree, clusters(map) if has_clusters(map) else map), (11, 7))
    what = "lattice" if map.has_lattice else "centres"
    where = "over some of the rows given" if data is not None else "on the units' principal plane"
    yield _Figure(f"In the data's space: the {what} {where}.", partial(plane.lattice, map, data))
    if map.has_lattice and 3 < map.lattice.size <= _MOST_FOR_SAMMON and not map.lattice.toroidal:
        caption = "A map lies flat if no edges cross here. A sound map that is curved crosses too."
        yield _Figure(caption, partial(plane.sammon, map))
    if map.radii is not None:
        yield _Figure("Where each unit is active.", partial(plane.receptive_fields, map, data))


def _of_training(result: Result) -> Iterator[_Figure]:
    if (runs := result.monitoring) is not None:
        caption = "Cooling goes on past the best map, and returns to the first that came close."
        if runs.attrs["criterion"] in ("udl", "ov") or runs.sizes["run"] > 1:
            caption = "Trial runs; a dot is where each would stop."
        yield _Figure(caption, partial(curves.monitoring, result))
    if count := len(curves.curves_in(result.history)):
        caption = "The epochs that led to this map."
        caption += " Those that trained on a sample have that sample's figures." * (
            runs is not None
        )
        size = 11, 2.5 * -(-count // 3)
        yield _Figure(caption, partial(curves.history, result), size)
