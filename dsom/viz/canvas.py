"""What every plot shares: axes, colours, and text that stays text."""

import math
from typing import Any

import numpy as np

from dsom.errors import InvalidValue, require

INK, FAINT, EMPTY, ALARM = "#1f2937", "#9ca3af", "#eceef1", "#e5245e"


def plain(text: Any, limit: int = 48) -> str:
    """A user's text, cut to fit, and safe from being read as mathematics."""
    text = str(text)
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.pyplot", "plot").figure(
        figsize=(width, height), layout="constrained"
    )


def one_axes(ax: Any, size: tuple[float, float] = (5.6, 4.4)) -> Any:
    return new_figure(*size).subplots() if ax is None else ax


def panels(ax: Any, count: int, across: int, size: tuple[float, float]) -> np.ndarray:
    """`count` axes: those given, a given one's parts, or a new figure's, each of this `size`."""
    across = min(across, count)
    down = math.ceil(count / across)
    if ax is None:
        figure = new_figure(size[0] * across + 0.6, size[1] * down + 0.3)
        return np.array([figure.add_subplot(down, across, i + 1) for i in range(count)])
    given = np.ravel(ax)
    if len(given) >= count:
        return given[:count]
    if len(given) > 1 or given[0].get_subplotspec() is None:
        raise InvalidValue(f"this plot has {count} panels, but ax has {len(given)}")
    grid, figure = given[0].get_subplotspec().subgridspec(down, across), given[0].figure
    given[0].remove()
    return np.array([figure.add_subplot(grid[i]) for i in range(count)])


def palette(count: int) -> np.ndarray:
    """(count, 3) colours for categories, light enough to write on."""
    matplotlib = require("matplotlib", "plot")
    if count <= 20:
        pairs = np.array(matplotlib.colormaps["tab20"].colors)
        return (0.8 * np.concatenate([pairs[::2], pairs[1::2]]) + 0.2)[:count]
    # Steps of the golden ratio keep consecutive categories far apart in hue.
    return 0.7 * matplotlib.colormaps["turbo"](np.arange(count) * 0.618 % 1)[:, :3] + 0.3


def open_frame(ax: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
