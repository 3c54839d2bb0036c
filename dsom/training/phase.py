"""A phase: one stretch of epochs from one state. A fit is one phase, or several."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsom.kernels.threads import alongside
from dsom.progress import PhaseProgress
from dsom.result import Figures
from dsom.rules.base import Data, Epoch, EpochStats, Rule, State
from dsom.rules.swaps import ROUND
from dsom.training.held_out import HeldOut

COLDEST = 0.2  # Below this range, only the winner learns.
_MOST_KEPT = 4


class Trial(NamedTuple):
    """A monitoring run, which cools as s(t) = s0 exp(-2 s0 gamma t / T)."""

    number: int
    round: int
    T: float
    gamma: float


class Choice(NamedTuple):
    """The number of the run that monitoring chose, and why it tried no more."""

    chosen: int
    reason: str


class Sample(NamedTuple):
    """The rows that an epoch trains on."""

    size: int | None = None  # of those that monitoring trains on, or None for all of the data
    reduced: bool = False  # whether they are taken along a few axes
    by_error: bool = False  # in place of those, the ones that `Model.draw_by_error` drew


ALL_ROWS = Sample()


@dataclass(frozen=True)
class Phase:
    name: str
    epochs: Sequence[Epoch]  # as planned
    state: State
    before: Sequence[Figures] = ()  # the history that led to its first state
    samples: Sequence[Sample] = ()  # each epoch's, unless it trains on all rows
    swaps: bool = False  # whether units may jump to where they are needed
    until: Callable[[Sequence[Figures], State, State], bool] | None = None  # a reason to end early
    merits: Callable[[Sequence[Figures]], np.ndarray] | None = None  # of the states on the way
    milestone: bool = False  # the store keeps a checkpoint of its end
    trial: Trial | None = None
    choice: Choice | None = None  # for the phases after monitoring
    history: Sequence[Figures] = ()
    ended: bool = False
    kept: Mapping[int, State] = field(default_factory=dict)  # the best of those, by their epochs
    measured: State | None = None  # the weights and radii before its latest epoch
    stats: EpochStats | None = None  # of those

    def after(self, before: State, state: State, figures: Figures, stats: EpochStats) -> "Phase":
        """With one more epoch, which led from `before` to `state`."""
        history, kept = [*self.history, figures], self.kept
        ended = len(history) == len(self.epochs)
        ended |= bool(self.until and self.until(history, before, state))
        if self.merits and self.history:
            merits, kept = self.merits(history), {**kept, len(self.history): before}
            best = sorted(kept, key=lambda epochs: (-merits[epochs - 1], epochs))
            kept = {epochs: kept[epochs] for epochs in best[: 1 if ended else _MOST_KEPT]}
        latest = {"measured": State(before.weights, stats.radii), "stats": stats.without_values()}
        return replace(self, state=state, history=history, ended=ended, kept=kept, **latest)  # type: ignore[arg-type]

    @property
    def sample(self) -> Sample:
        """Of its next epoch."""
        return self.samples[len(self.history)] if self.samples else ALL_ROWS

    @property
    def path(self) -> list[Figures]:
        return [*self.before, *self.history]

    @property
    def remaining(self) -> int:
        return 0 if self.ended else max(len(self.epochs) - len(self.history), 0)

    @property
    def progress(self) -> PhaseProgress:
        done, last = len(self.history), self.history[-1] if self.history else {}
        figures = last.get("sigma"), last.get("quantization_error")
        return PhaseProgress(self.name, done, done + self.remaining, *figures)


Run = Callable[[list[Phase]], list[Phase]]  # takes phases to their ends, side by side


def epochs_at(ranges: np.ndarray, first: int = 0) -> list[Epoch]:
    logs = np.log(np.maximum(ranges, 1e-300))
    cooling = np.abs(np.diff(logs, prepend=logs[0]))
    progress = np.linspace(0, 1, len(ranges))
    numbers = range(first, first + len(ranges))
    return list(map(Epoch, numbers, ranges.tolist(), cooling.tolist(), progress.tolist()))


def swapping(name: str, start: State, sample: Sample, rounds: int, **more: Any) -> Phase:
    """Rounds of swaps and Lloyd's steps."""
    epochs = epochs_at(np.zeros(ROUND * rounds))
    return Phase(name, epochs, start, samples=[sample] * len(epochs), swaps=True, **more)


def warm_up(start: State, s0: float, length: int, sample: Sample) -> Phase:
    """Epochs at the widest range, which disentangle the lattice."""
    epochs = [epoch._replace(progress=0.0) for epoch in epochs_at(np.full(length, s0))]
    return Phase("disentangle", epochs, start, samples=[sample] * length, milestone=True)


def advance(
    phase: Phase,
    rule: Rule,
    held_out: HeldOut | None,
    length_scale: float,
    seconds: float,
    data: Data,
) -> Phase:
    """Train for one epoch, and for more while there is time and they want the same rows.

    The clock never affects a result.
    """
    deadline, sample = time.monotonic() + seconds, phase.sample
    while True:
        state, epoch = phase.state.as_stored(), phase.epochs[len(phase.history)]
        judged = held_out and alongside(partial(held_out.errors, rule, state))
        after, stats = rule.epoch(state, data, epoch)
        figures = {"sigma": epoch.sigma} | stats.figures(length_scale)
        if held_out and judged:
            figures |= judged() | held_out.likelihood(rule, state, stats, epoch.sigma)
        phase = phase.after(state, after.as_stored(), figures, stats)
        if phase.ended or phase.sample != sample or time.monotonic() >= deadline:
            return phase
