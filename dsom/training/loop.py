"""The loop: run phases side by side, report on them, and checkpoint them."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

import numpy as np

from dsom.errors import Cancelled
from dsom.map import Map
from dsom.progress import Listener, Progress
from dsom.result import Result, history_of
from dsom.training.checkpoint import Checkpoints
from dsom.training.dataset import Chunks
from dsom.training.finishing import finish, map_of
from dsom.training.model import Model
from dsom.training.monitoring_table import monitoring_table
from dsom.training.phase import ALL_ROWS, Phase, advance
from dsom.training.schedules import follow_schedule
from dsom.training.unit_targets import finish_supervised, with_targets_apart

_SLICE = 0.5  # seconds that a phase runs between reports
# Bytes. Such a map reports after each epoch, since the loop holds its old states until then.
_LARGE_MAP = 2**24


class Loop:
    def __init__(self, model: Model, checkpoints: Checkpoints | None, listener: Listener) -> None:
        self._model, self._checkpoints, self._listener = model, checkpoints, listener
        self._phases: dict[str, Phase] = {}
        self._saved_at = -np.inf
        self._starting = model.data.memory.client is not None  # its workers may have to compile

    def run(self) -> Result:
        """Follow the schedule from its beginning. What a checkpoint holds is not done again."""
        candidates = follow_schedule(self._model, self._run_side_by_side)
        sigma = candidates[0].path[-1]["sigma"]
        if self._model.job.targets:
            best, trained = 0, finish_supervised(self._model, candidates[0].state, sigma)
        else:
            best, trained = finish(self._model, [phase.state for phase in candidates], sigma)
        return self._result(candidates[best], trained)

    def _run_side_by_side(self, stage: list[Phase]) -> list[Phase]:
        """Take these phases to their ends, each as its own sequence of task graphs."""
        if self._checkpoints:
            stage = list(map(self._checkpoints.restore, stage))
        self._phases |= {phase.name: phase for phase in stage}
        names = [phase.name for phase in stage]
        if live := sorted((p for p in stage if p.remaining), key=lambda p: -p.remaining):
            pool = ThreadPoolExecutor(min(len(live), 16), thread_name_prefix="dsom-phase")
            try:
                self._drive(pool, live, names)
            except (KeyboardInterrupt, Cancelled):
                self._save(names)
                raise
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            if stage[0].milestone:
                self._save(names, keep=True)
        self._phases |= {name: replace(self._phases[name], measured=None) for name in names}
        return [self._phases[name] for name in names]

    def _drive(self, pool: ThreadPoolExecutor, live: list[Phase], names: list[str]) -> None:
        self._report(names)

        def submit(phase: Phase) -> Future[Phase]:
            return pool.submit(self._advance, phase, self._model.chunks(phase.sample))

        pending = set(map(submit, live))
        while pending:
            done, pending = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
            for phase in (future.result() for future in done):
                self._phases[phase.name], self._starting = phase, False
                if phase.remaining:
                    pending.add(submit(phase))
            if done and time.monotonic() - self._saved_at >= self._model.job.checkpoint_every:
                self._save(names)
            self._report(names)

    def _advance(self, phase: Phase, data: Chunks) -> Phase:
        model = self._model
        phase = replace(phase, state=model.state_for(phase.sample, phase.state))
        seconds = min(_SLICE, model.job.checkpoint_every) if self._checkpoints else _SLICE
        if phase.state.weights.nbytes > _LARGE_MAP:
            seconds = 0
        epochs = partial(advance, phase, *model.teachers(phase), model.scaler.length_scale, seconds)
        phase = data.run(phase.name, epochs, phase.state.weights.size, phase.remaining)
        return phase if self._checkpoints else replace(phase, measured=None)  # Only they show it.

    def _result(self, lead: Phase, trained: Map) -> Result:
        phases = list(self._phases.values())
        history = history_of(lead.path)
        history.attrs["epochs_in_all"] = sum(len(phase.history) for phase in phases)
        monitoring = monitoring_table(phases, lead, self._model.criterion)
        return Result(trained, history, monitoring)

    def _save(self, names: list[str], keep: bool = False) -> None:
        if self._checkpoints:
            lead = max((self._phases[name] for name in names), key=lambda p: len(p.history))
            # A checkpoint shows the map that its figures describe, which is one update behind.
            led_to_it = lead.path[:-1] if lead.measured else lead.path
            sigma = led_to_it[-1]["sigma"] if led_to_it else None
            state = self._model.state_for(ALL_ROWS, lead.measured or lead.state)
            shown = map_of(self._model, state, sigma, lead.stats)
            if self._model.job.targets:
                shown = with_targets_apart(self._model, shown)
            self._checkpoints.commit(self._result(lead, shown), list(self._phases.values()), keep)
            self._saved_at = time.monotonic()

    def _report(self, names: list[str]) -> None:
        phases = [self._phases[name].progress for name in names]
        if self._starting:
            self._listener(Progress("starting"))
        elif trial := self._phases[names[0]].trial:
            self._listener(Progress("monitoring", trial.round, phases))
        else:
            self._listener(Progress("training", None, phases))
