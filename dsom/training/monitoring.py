"""Find where to stop cooling, by trial runs from one disentangled map.

A run cools as s(t) = s0 exp(-2 s0 gamma t / T). Each is planned from an earlier one's stop, to
cool about half as fast. A criterion is only a curve, and a test for where on it to stop.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dsom.rules.base import State
from dsom.schedule import Monitor
from dsom.training.course import Course, Row, epochs_at

Run = Callable[[list[Course]], list[Course]]  # takes courses to their ends, side by side

DISENTANGLE = "disentangle"
_COLDEST = 0.2  # below this range, only the winner learns
_FIRST_RUN = 30  # epochs, where the budget allows
_LAST_STRETCH = 8  # epochs that see all rows
_SMOOTHING = 0.25  # in ln s
_AGREEMENT = 0.1  # between two runs' stopping ranges


class Stop(NamedTuple):
    epochs: int  # that lead to it
    sigma: float
    value: float  # the curve's lowest
    tolerance: float  # within which values count as equal


@dataclass(frozen=True)
class Criterion:
    name: str
    figure: str
    of_lowest: float = 0  # the stop is the first point within these shares of the lowest value
    of_fall: float = 0  # and of the whole fall
    noise: float = 0  # a curve that stays under this says nothing

    def stop(self, history: Sequence[Row]) -> Stop:
        curve = self._curve(history)
        lowest = curve.min()
        tolerance = self.of_lowest * lowest + self.of_fall * (curve[0] - lowest)
        index = int(np.argmax(curve <= lowest + tolerance))
        if curve.max() <= self.noise or (self.of_lowest and index == 0):
            index = len(curve) - 1  # nothing speaks against cooling all the way
        return Stop(index + 1, history[index]["sigma"], float(lowest), float(tolerance))

    def shows_floor(self, history: Sequence[Row], *states: State) -> bool:
        """Whether the range has halved since the lowest point. Above 1, plateaus are false."""
        if history[-1]["sigma"] > 0.5 or len(history) < 3:
            return False
        return history[int(self._curve(history).argmin())]["sigma"] > 2 * history[-1]["sigma"]

    def _curve(self, history: Sequence[Row]) -> np.ndarray:
        """Point t is the map after epoch t, which the pass of epoch t + 1 measured."""
        values = np.array([row[self.figure] for row in history[1:]])
        values[np.isnan(values)] = np.nanmax(values, initial=0)
        rate = math.log(history[0]["sigma"] / history[1]["sigma"])
        half = min(int(_SMOOTHING / 2 / rate), len(values) // 2)
        window = np.ones(2 * half + 1) / (2 * half + 1)
        return np.convolve(np.pad(values, half, mode="edge"), window, mode="valid")


def criterion_for(name: str, has_held_out: bool, rows_per_unit: float) -> Criterion:
    if name == "auto" and has_held_out:
        return Criterion("held-out", "held_out_error", of_fall=0.01)
    if name == "ov":
        return Criterion("ov", "overlap_variability", of_lowest=0.02)
    # An equiprobabilistic map's dataloads scatter by about the root of their mean.
    return Criterion("udl", "dataload_sd", of_lowest=0.02, noise=math.sqrt(rows_per_unit))


def monitor(
    run: Run, start: State, s0: float, settings: Monitor, criterion: Criterion, warm_up: int
) -> Course:
    """The course that ends in the chosen run's map at its stopping epoch."""
    epochs = [epoch._replace(progress=0.0) for epoch in epochs_at(np.full(warm_up, s0))]
    (q0,) = run([Course(DISENTANGLE, epochs, start, sampled=True)])

    trials: list[Course] = []
    stops: list[Stop] = []
    budget = settings.epoch_budget - warm_up
    # A round's lengths double, and its longest run may have to be replayed.
    length = min(_FIRST_RUN, max(budget // (3 * 2 ** (settings.width - 1) - 1), 4))
    gamma, period = 1.0, 2 * s0 * (length - 1) / math.log(s0 / _COLDEST)
    for round_ in itertools.count(1):
        planned = [
            _trial(q0, len(trials) + i + 1, gamma, period * 2**i, criterion, round_)
            for i in range(min(settings.width, settings.max_runs - len(trials)))
        ]
        if not (affordable := _affordable(planned, trials, budget)):
            reason = "another run would exceed the cap on epochs" if planned else "the cap on runs"
            break
        trials += run(affordable)
        stops = [criterion.stop(trial.history) for trial in trials]
        if reason := _converged(criterion, stops):
            break
        period = 2 * max(stops[-1].epochs, 2)
        gamma = -math.log(0.9 * stops[-1].sigma / s0) / (2 * s0)

    index = _choose(criterion, stops)
    chosen = trials[index].epochs[: stops[index].epochs]
    notes = {"chosen": trials[index].notes["run"], "reason": reason}
    # The stop is known only afterwards, so the chosen cooling is played again up to it.
    replay, last_stretch = chosen[:-_LAST_STRETCH], chosen[-_LAST_STRETCH:]
    reached = q0
    if replay:
        (reached,) = run([Course("replay", replay, q0.state, q0.path, sampled=True, notes=notes)])
    return run([Course("finish", last_stretch, reached.state, reached.path, notes=notes)])[0]


def _trial(
    q0: Course, number: int, gamma: float, period: float, criterion: Criterion, round_: int
) -> Course:
    s0 = q0.epochs[0].sigma
    rate = 2 * s0 * gamma / period
    ranges = s0 * np.exp(-rate * np.arange(max(int(math.log(s0 / _COLDEST) / rate + 1e-9), 1) + 1))
    notes: dict[str, Any] = {"run": number, "round": round_, "T": period, "gamma": gamma}
    course = Course(f"run {number}", epochs_at(ranges, len(q0.history)), q0.state, q0.path)
    return replace(course, sampled=True, until=criterion.shows_floor, notes=notes)


def _affordable(planned: list[Course], trials: list[Course], budget: int) -> list[Course]:
    """The first runs of a round that leave enough epochs to replay any run."""
    lengths = [len(trial.history) for trial in trials]
    for count, trial in enumerate(planned):
        lengths.append(len(trial.epochs))
        if sum(lengths) + max(lengths) > budget and len(lengths) > 1:
            return planned[:count]
    return planned


def _converged(criterion: Criterion, stops: list[Stop]) -> str | None:
    if len(stops) < 2:
        return None
    *earlier, last = stops
    if criterion.name == "udl":
        agree = abs(math.log(last.sigma / earlier[-1].sigma)) <= _AGREEMENT
        return "the stopping ranges of the last two runs agree" if agree else None
    improved = last.value < min(stop.value for stop in earlier) - last.tolerance
    return None if improved else "slower cooling no longer improves the best value"


def _choose(criterion: Criterion, stops: list[Stop]) -> int:
    """The slowest run, which folds least, unless an earlier one was clearly better."""
    if criterion.name == "udl":
        return len(stops) - 1
    best = min(stop.value + stop.tolerance for stop in stops)
    return max(i for i, stop in enumerate(stops) if stop.value <= best)
