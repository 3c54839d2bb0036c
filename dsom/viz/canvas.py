"""What every plot shares: axes, inks, and text that stays text."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from dsom.errors import InvalidValue, require

INK, FAINT, EMPTY, ALARM, BLUE = "#1f2937", "#9ca3af", "#eceef1", "#e5245e", "#2a6fbb"


def plain(text: Any, limit: int = 48) -> str:
    """A user's text, cut to fit, and safe from being read as mathematics."""
    text = str(text)
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def plain_and_distinct(names: Iterable[Any], limit: int) -> list[str]:
    """As `plain`, but names that would be cut to the same text keep the part that differs."""
    texts = [str(name) for name in names]
    return [plain(text, len(text)) for text in _shortened(texts, limit)]


def _shortened(texts: list[str], limit: int) -> list[str]:
    alike: dict[str, dict[str, None]] = {}
    for text in texts:
        cut = text if len(text) <= limit else text[: limit - 1] + "…"
        alike.setdefault(cut, {})[text] = None
    short = {}
    for cut, group in alike.items():
        if len(group) == 1:
            short[next(iter(group))] = cut
            continue
        shared = _common_start(min(group), max(group))
        # What differs starts with its whole word, if that is short.
        word = re.search(r"[^\W_]{0,6}$", shared)
        start = word.start() if word else len(shared)
        head = shared[: min(limit // 3, start)]
        rests = _shortened([text[start:] for text in group], max(limit - len(head) - 1, 10))
        short |= {text: f"{head}…{rest}" for text, rest in zip(group, rests, strict=True)}
    # Two groups may have come to the same text, and then those names stay whole.
    uses = Counter(short.values())
    return [short[text] if uses[short[text]] == 1 else text for text in texts]


def _common_start(first: str, last: str) -> str:
    unlike = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(unlike, len(first))]


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.pyplot", "plot").figure(
        figsize=(width, height), layout="constrained"
    )


def one_axes(ax: Any, size: tuple[float, float] = (5.6, 4.4)) -> Any:
    return new_figure(*size).subplots() if ax is None else ax


def panels(
    ax: Any, count: int, across: int, size: tuple[float, float], projection: Any = None
) -> np.ndarray:
    """`count` axes: those given, a given one's parts, or a new figure's, each of this `size`."""
    across = min(across, count)
    down = math.ceil(count / across)
    if ax is None:
        figure = new_figure(size[0] * across + 0.6, size[1] * down + 0.3)
        grid = figure.add_gridspec(down, across)
        return np.array([figure.add_subplot(grid[i], projection=projection) for i in range(count)])
    given = np.ravel(ax)
    if len(given) >= count:
        return given[:count]
    if len(given) > 1 or given[0].get_subplotspec() is None:
        raise InvalidValue(f"this plot has {count} panels, but ax has {len(given)}")
    grid, figure = given[0].get_subplotspec().subgridspec(down, across), given[0].figure
    if projection is None:
        projection = getattr(given[0], "projection", None)
    given[0].remove()
    return np.array([figure.add_subplot(grid[i], projection=projection) for i in range(count)])


def discs(ax: Any, places: np.ndarray, radii: np.ndarray, **look: Any) -> None:
    """Circles whose radii are in the axes' own coordinates."""
    from matplotlib.collections import EllipseCollection

    where = {"units": "xy", "offsets": places, "offset_transform": ax.transData}
    ax.add_collection(EllipseCollection(2 * radii, 2 * radii, 0, **where, **look), autolim=False)


def open_frame(ax: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
