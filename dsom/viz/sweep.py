"""A sweep's maps by fit and order, for choosing a size."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from dsom.analysis.measures import MEASURES
from dsom.errors import InvalidValue
from dsom.viz.canvas import BLUE, FAINT, one_axes, open_frame, plain
from dsom.viz.colours import distinct_colours

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FIT, _ORDER = "quantization_error", "topographic_error"
_NOT_SETTINGS = {*MEASURES, "shape", "tied", "sigma", "map", "store"}


def sweep(table: pd.DataFrame, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw fit against order for each map of a sweep, to help choose a size.

    A larger map nearly always fits better. Choose the last size that gains much in fit at little
    cost in order. Maps that differ only in shape are joined, from small to large.

    Parameters
    ----------
    table : DataFrame
        As `dsom.sweep` gives it. Rows with no topographic error, as of k-means, are left out.
    ax : Axes, optional
    **style
        `cmap` for the other settings, and any property of a `Line2D`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> table = dsom.sweep(dsom.SOM(), {"shape": [(2, 3), (3, 4), (4, 5)]}, X)
    >>> [text.get_text() for text in dsom.plot.sweep(table).texts]
    ['2 x 3', '3 x 4', '4 x 5']
    """
    if not {_FIT, _ORDER} <= {*getattr(table, "columns", ())}:
        raise InvalidValue(f"give the table of dsom.sweep, with the columns {_FIT} and {_ORDER}")
    if (table := table.dropna(subset=[_FIT, _ORDER])).empty:
        raise InvalidValue("no map of this sweep has a topographic error, since k-means has none")
    axes, series = one_axes(ax, (6.0, 4.2)), _series(table)
    cmap = style.pop("cmap", "tab10" if 1 < len(series) <= 10 else None)
    colours: Any = distinct_colours(len(series), cmap) if cmap or len(series) > 1 else [BLUE]
    for (name, maps), colour in zip(series.items(), colours, strict=True):
        shapes, fit, order = zip(*sorted(maps, key=lambda each: math.prod(each[0])), strict=True)
        (line,) = axes.plot(fit, order, "o-", color=colour, linewidth=1, label=plain(name))
        line.set(**style)
        for shape, *at in zip(shapes, fit, order, strict=True):
            if text := " x ".join(map(str, shape)):
                axes.annotate(text, at, (5, 5), textcoords="offset points", size="small")
    axes.set(
        title="Fit and order: lower is better in both",
        xlabel="quantization error, in scaled units",
        ylabel="topographic error",
    )
    axes.margins(0.12)
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    if len(series) > 1:
        axes.legend(fontsize="small", edgecolor=FAINT)
    open_frame(axes)
    return axes


def _series(table: pd.DataFrame) -> dict[str, list[tuple[Any, float, float]]]:
    """Each map's shape, fit and order, by the settings other than its shape."""
    settings = [name for name in table if name not in _NOT_SETTINGS]
    varied = [name for name in settings if table[name].astype(str).nunique() > 1]
    series: dict[str, list[tuple[Any, float, float]]] = {}
    for _, row in table.iterrows():
        name = ", ".join(f"{setting}={row[setting]}" for setting in varied)
        series.setdefault(name, []).append((_shape(row), row[_FIT], row[_ORDER]))
    return dict(sorted(series.items()))


def _shape(row: pd.Series) -> tuple[int, ...]:
    if "map" in row:
        return row["map"].shape
    # A table that was read from a file has its shapes as text.
    return tuple(map(int, re.findall(r"\d+", str(row.get("shape")))))
