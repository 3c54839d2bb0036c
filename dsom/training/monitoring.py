"""The published scheme for UDL and OV: find where to stop by trial runs from one disentangled map.

A run cools as s(t) = s0 exp(-2 s0 gamma t / T). Each is planned from an earlier one's stop, to
cool about half as fast.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsom.rules.base import Epoch, State
from dsom.schedule import Monitor
from dsom.training.criteria import Published, Stop
from dsom.training.model import Model
from dsom.training.phase import COLDEST, Choice, Phase, Run, Sample, Trial, epochs_at, warm_up

_FIRST_RUN = 30  # epochs, where the budget allows
_LAST_STRETCH = 8  # epochs that see all rows
_AGREEMENT = 0.1  # between two runs' stopping ranges, in ln s


def monitor(run: Run, model: Model, start: State, criterion: Published) -> Phase:
    """The phase that ends in the chosen run's map at its stopping epoch."""
    settings, s0 = model.job.spec.monitor, model.lattice.widest_range(model.job.spec.neighborhood)
    assert settings is not None
    length = 10 if model.job.spec.init == "pca" else 15  # The principal plane has no folds to undo.
    length = min(length, settings.epoch_budget // 2)
    (q0,) = run([warm_up(start, s0, length, Sample(model.sample_size))])

    trials, stops, reason = _rounds(run, q0, settings, criterion)
    index = _choose(criterion, stops)
    if stops[index].flat:
        reason = f"the curve is flat, so the map was cooled to its run's end; {reason}"
    choice = Choice(index + 1, reason)

    # The stop is known only afterwards, so the chosen cooling is played again up to it.
    chosen, reached = trials[index].epochs[: stops[index].epochs], q0
    replay, last_stretch = chosen[:-_LAST_STRETCH], chosen[-_LAST_STRETCH:]
    if replay:
        (reached,) = run([_from(q0, "replay", replay, choice=choice)])
    return run([Phase("finish", last_stretch, reached.state, reached.path, choice=choice)])[0]


def _rounds(
    run: Run, q0: Phase, settings: Monitor, criterion: Published
) -> tuple[list[Phase], list[Stop], str]:
    """All trial runs, their stops, and why there are no more."""
    trials: list[Phase] = []
    stops: list[Stop] = []
    s0, budget = q0.epochs[0].sigma, settings.epoch_budget - len(q0.history)
    # A round's lengths double, and its longest run may have to be replayed.
    length = min(_FIRST_RUN, max(budget // (3 * 2 ** (settings.width - 1) - 1), 4))
    gamma, period = 1.0, 2 * s0 * (length - 1) / math.log(s0 / COLDEST)
    for round_ in range(1, settings.max_runs + 1):
        numbers = range(len(trials) + 1, settings.max_runs + 1)[: settings.width]
        planned = (_trial(q0, n, round_, gamma, period * 2**i) for i, n in enumerate(numbers))
        if not (affordable := _affordable(planned, trials, budget)):
            break
        trials += run([replace(trial, until=criterion.has_seen_enough) for trial in affordable])
        stops = [criterion.stop(trial.history) for trial in trials]
        if reason := _converged(criterion, stops):
            return trials, stops, reason
        period = 2 * max(stops[-1].epochs, 2)
        gamma = -math.log(0.9 * stops[-1].sigma / s0) / (2 * s0)
    cap = "runs" if len(trials) == settings.max_runs else "epochs"
    return trials, stops, f"another run would exceed the cap on {cap}"


def _trial(q0: Phase, number: int, round_: int, gamma: float, period: float) -> Phase:
    s0 = q0.epochs[0].sigma
    rate = 2 * s0 * gamma / period
    steps = max(int(math.log(s0 / COLDEST) / rate + 1e-9), 1)
    epochs = epochs_at(s0 * np.exp(-rate * np.arange(steps + 1)), len(q0.history))
    trial = Trial(number, round_, period, gamma)
    return _from(q0, f"run {number}", epochs, trial=trial)


def _from(q0: Phase, name: str, epochs: Sequence[Epoch], **more: Any) -> Phase:
    """A phase that goes on from the disentangled map, on the same sample."""
    return Phase(name, epochs, q0.state, q0.path, [q0.samples[0]] * len(epochs), **more)


def _affordable(planned: Iterable[Phase], trials: list[Phase], budget: int) -> list[Phase]:
    """The first runs of a round that leave enough epochs to replay any run."""
    affordable, lengths = [], [len(trial.history) for trial in trials]
    for trial in planned:
        lengths.append(len(trial.epochs))
        if sum(lengths) + max(lengths) > budget:
            break
        affordable.append(trial)
    return affordable


def _converged(criterion: Published, stops: list[Stop]) -> str | None:
    if len(stops) < 2:
        return None
    *earlier, last = stops
    if criterion.name == "udl":
        agree = abs(math.log(last.sigma / earlier[-1].sigma)) <= _AGREEMENT
        return "the stopping ranges of the last two runs agree" if agree else None
    improved = last.value < min(stop.value for stop in earlier) - criterion.tolerance
    return None if improved else "slower cooling no longer improves the best value"


def _choose(criterion: Published, stops: list[Stop]) -> int:
    """The slowest run, which folds least, unless an earlier one was clearly better."""
    if criterion.name == "udl":
        return len(stops) - 1
    best = min(stop.value + criterion.tolerance for stop in stops)
    return max(i for i, stop in enumerate(stops) if stop.value <= best)
