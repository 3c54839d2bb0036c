"""Criteria for monitoring. Each makes a curve of a run's history, and says where on it to stop.

An epoch's pass measures the map that the epoch before it left. So point t of a curve, which is the
map after t + 1 epochs, comes from row t + 1 of the history.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsom.result import Figures
from dsom.rules.base import State

History = Sequence[Figures]

_SMOOTHING = 0.25  # of the published criteria's curves, in ln s
_LONGEST_FALL = math.log(1e4)  # A longer one is an outlier's, and would dwarf all that matters.
_FIT_TOLERANCE = 0.02  # of the whole fall
_ORDER_WEIGHT = 1.5
_SCORE_NOISE = 0.3  # over the root of the rows judged: about the score's standard error
_PAST_THE_BEST = 0.72  # of the best point's range: cooling on to here shows that it is the best
_FALSE_PLATEAUS = 1.0  # Above this range a curve may level off, and later fall again.


class Stop(NamedTuple):
    epochs: int  # that lead to it
    sigma: float
    value: float  # the curve's lowest
    flat: bool  # the curve said nothing, so this is the run's end


@dataclass(frozen=True)
class Published:
    """UDL or OV. A run stops at the first point that is within a tolerance of its lowest."""

    name: str
    figure: str
    tolerance: float  # in the figure's logarithm
    noise: float = 0  # A figure that stays under this says nothing.

    @classmethod
    def named(cls, name: str, rows_per_unit: float) -> "Published":
        if name == "ov":
            return cls("ov", "overlap_variability", math.log1p(0.02))
        # An equiprobabilistic map's dataloads scatter by about the root of their mean.
        return cls("udl", "dataload_sd", math.log1p(0.05), math.sqrt(rows_per_unit))

    def stop(self, history: History) -> Stop:
        curve = self._curve(history)
        lowest = float(curve.min())
        index = int(np.argmax(curve <= lowest + self.tolerance))
        flat = math.exp(curve.max()) <= self.noise or index == 0
        index = len(curve) - 1 if flat else index
        return Stop(index + 1, history[index]["sigma"], lowest, flat)

    def has_seen_enough(self, history: History, *states: State) -> bool:
        return len(history) > 2 and _has_halved_since(history, self._curve(history).argmin())

    def _curve(self, history: History) -> np.ndarray:
        logs = _logs(history, self.figure)
        rate = math.log(history[0]["sigma"] / history[1]["sigma"])
        half = min(int(_SMOOTHING / 2 / rate), len(logs) // 2)
        window = np.ones(2 * half + 1) / (2 * half + 1)
        return np.convolve(np.pad(logs, half, mode="edge"), window, mode="valid")


class HeldOutCriterion(ABC):
    """One that judges each map of a single cooling on held-out rows."""

    name: str
    figure: str
    finding: str  # why cooling went no further

    @abstractmethod
    def values(self, history: History) -> np.ndarray:
        """The curve. Higher is better."""

    def merits(self, history: History) -> np.ndarray:
        """How good a stop each point is. Of equals, the first is the best."""
        return self.values(history)

    @abstractmethod
    def has_seen_enough(self, history: History, *states: State) -> bool: ...


class Fit(HeldOutCriterion):
    """Stops where the held-out error has all but ended its fall."""

    name, figure = "held-out", "held_out_error"
    finding = "the held-out error has stopped falling"

    def values(self, history: History) -> np.ndarray:
        return np.minimum(_gains(history), 1 - _FIT_TOLERANCE)

    def has_seen_enough(self, history: History, *states: State) -> bool:
        return len(history) > 2 and _has_halved_since(history, _gains(history).argmax())

    def is_no_worse(self, history: History, stop: int, other: Figures) -> bool:
        """Whether another map fits as well as the one at `stop`, within the same tolerance."""
        gains = _gains([*history, other])
        return bool(gains[-1] >= gains[stop - 1] - _FIT_TOLERANCE)


@dataclass(frozen=True)
class FitAndOrder(HeldOutCriterion):
    """Stops at the best *score*: the gain in fit, less a multiple of the topographic error."""

    n_rows: int  # that are judged
    name = figure = "score"
    finding = "further cooling costs more order than it gains in fit"

    def values(self, history: History) -> np.ndarray:
        disorder = np.array([row["topographic_error"] for row in history[1:]])
        return _gains(history) - _ORDER_WEIGHT * disorder

    def merits(self, history: History) -> np.ndarray:
        """Smoothed, and levelled at the top: of scores that noise decides, the warmest wins."""
        smooth = np.convolve(np.pad(self.values(history), 1, mode="edge"), [1, 1, 1], "valid") / 3
        return np.minimum(smooth, smooth.max() - min(_SCORE_NOISE / self.n_rows**0.5, 0.015))

    def has_seen_enough(self, history: History, *states: State) -> bool:
        if len(history) < 3 or (sigma := history[-2]["sigma"]) > _FALSE_PLATEAUS:
            return False
        return sigma <= _PAST_THE_BEST * history[int(self.merits(history).argmax())]["sigma"]


Criterion = Published | HeldOutCriterion


def _gains(history: History) -> np.ndarray:
    """Each point's share of the whole fall in the logarithm of the judged rows' error."""
    figure = "held_out_error" if "held_out_error" in history[-1] else "quantization_error"
    logs = _logs(history, figure)
    fall = min(logs[0] - logs.min(), _LONGEST_FALL)
    return 1 - (logs - logs.min()) / max(fall, 1e-6)


def _logs(history: History, figure: str) -> np.ndarray:
    """Curves are logarithms, since a density's log-likelihood follows the error's logarithm."""
    values = np.array([row[figure] for row in history[1:]])
    highest = np.nanmax(values, initial=1e-300)
    return np.log(np.maximum(np.nan_to_num(values, nan=highest), highest / 1e13))


def _has_halved_since(history: History, point: np.intp) -> bool:
    """At wide ranges a floor may be false, so this also waits for the range to reach 0.5."""
    sigma = history[-1]["sigma"]
    return sigma <= 0.5 and history[int(point)]["sigma"] > 2 * sigma
