"""The loop: run courses side by side, report on them, and checkpoint them."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsom.data.pieces import Pieces
from dsom.errors import Cancelled
from dsom.rules.base import State
from dsom.schedule import Cooling
from dsom.training.checkpoint import Checkpoints
from dsom.training.course import Course, Row, advance, epochs_at
from dsom.training.data import Chunks
from dsom.training.monitoring import DISENTANGLE, Criterion, criterion_for, monitor
from dsom.training.result import Result
from dsom.training.setup import Setup

Progress = dict[str, Any]  # JSON: "phase", and while training "courses", each with its figures
Listener = Callable[[Progress], None]

_SLICE = 0.5  # seconds that a course runs between reports
_SMALL_EPOCH = 5e9  # rows x features x units, below which scheduling costs more than the work


class Loop:
    def __init__(self, setup: Setup, checkpoints: Checkpoints | None, listener: Listener) -> None:
        self._setup, self._checkpoints, self._listener = setup, checkpoints, listener
        self._courses: dict[str, Course] = {}
        self._criterion: Criterion | None = None
        self._saved_at = -np.inf

    def fit(self) -> Result:
        """Follow the schedule from its beginning. What a checkpoint holds is not done again."""
        setup, rule = self._setup, self._setup.rule
        candidates = self._follow_schedule([rule.start(weights) for weights in setup.starts])
        # A finished map's figures and radii belong to its final weights.
        data = setup.chunks(sampled=False)
        passes = [rule.assess(course.state, data) for course in candidates]
        best = int(np.argmin([seen.winners.squares.sum() for _, seen in passes]))
        state, seen = passes[best]
        return self._result(replace(candidates[best], state=state, seen=seen))

    def _follow_schedule(self, starts: list[State]) -> list[Course]:
        setup, spec, shape = self._setup, self._setup.spec, self._setup.lattice.shape
        if spec.rule == "kmeans":
            epochs = epochs_at(np.zeros(spec.max_iter))
            variance = setup.rule.facts.variance / starts[0].weights.shape[1]
            settled = partial(_has_settled, spec.tol * variance)
            named = enumerate(starts, start=1)
            return self._run([Course(f"start {i}", epochs, s, until=settled) for i, s in named])
        if isinstance(spec.schedule, Cooling):
            return self._run([Course("cooling", epochs_at(spec.schedule.ranges(shape)), starts[0])])
        rows_per_unit = setup.chunks(sampled=True).weight / setup.lattice.size * setup.row_weight
        self._criterion = criterion_for(
            spec.schedule.criterion, bool(setup.held_out), rows_per_unit
        )
        warm_up = 10 if spec.init == "pca" else 15  # the principal plane has no folds to undo
        s0 = max(shape) / 2
        return [monitor(self._run, starts[0], s0, spec.schedule, self._criterion, warm_up)]

    def _run(self, stage: list[Course]) -> list[Course]:
        """Take these courses to their ends, each as its own sequence of task graphs."""
        if self._checkpoints:
            stage = list(map(self._checkpoints.restore, stage))
        self._courses |= {course.name: course for course in stage}
        names = [course.name for course in stage]
        if live := sorted((c for c in stage if c.remaining), key=lambda c: -c.remaining):
            pool = ThreadPoolExecutor(min(len(live), 16), thread_name_prefix="dsom-course")
            try:
                self._drive(pool, live, names)
            except (KeyboardInterrupt, Cancelled):
                self._save(names)
                raise
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            if names == [DISENTANGLE]:
                self._save(names, keep=True)
        return [self._courses[name] for name in names]

    def _drive(self, pool: ThreadPoolExecutor, live: list[Course], names: list[str]) -> None:
        self._report(names)
        data = self._setup.chunks(live[0].sampled)
        pending: set[Future[Course]] = {pool.submit(self._advance, c, data) for c in live}
        while pending:
            done, pending = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
            for course in (future.result() for future in done):
                self._courses[course.name] = course
                if course.remaining:
                    pending.add(pool.submit(self._advance, course, data))
            if done and time.monotonic() - self._saved_at >= self._setup.job.checkpoint_every:
                self._save(names)
            self._report(names)

    def _advance(self, course: Course, data: Chunks) -> Course:
        setup = self._setup
        seconds = min(_SLICE, setup.job.checkpoint_every) if self._checkpoints else _SLICE
        go = partial(
            advance,
            course,
            setup.rule,
            held_out=setup.held_out,
            unit=setup.encoding.unit,
            seconds=seconds,
        )
        small = data.n_rows * course.state.weights.size < _SMALL_EPOCH and data.nbytes < 2**26
        if not (small or len(data.pieces) == 1):
            return go(data=data)
        whole = partial(_on_pieces, go, replace(data, pieces=Pieces.of([])))
        return data.pieces.visit(course.name.replace(" ", "_"), whole, course.remaining)

    def _result(self, lead: Course) -> Result:
        trained = self._setup.map(lead.state, lead.sigma, lead.seen)
        return Result.of(trained, lead, list(self._courses.values()), self._criterion)

    def _save(self, names: list[str], keep: bool = False) -> None:
        if self._checkpoints:
            lead = max((self._courses[name] for name in names), key=lambda c: len(c.history))
            self._checkpoints.commit(self._result(lead), list(self._courses.values()), keep)
            self._saved_at = time.monotonic()

    def _report(self, names: list[str]) -> None:
        stage = [self._courses[name] for name in names]
        phase = "monitoring" if "run" in stage[0].notes else "training"
        self._listener(
            {
                "phase": phase,
                "round": stage[0].notes.get("round"),
                "courses": [
                    {
                        "name": c.name,
                        "epoch": len(c.history),
                        "epochs": len(c.history) + c.remaining,
                    }
                    | _figures(c.history[-1] if c.history else {})
                    for c in stage
                ],
            }
        )


def _figures(row: Row) -> Row:
    return {name: row[name] for name in ("sigma", "quantization_error") if name in row}


def _on_pieces(go: Callable[..., Course], data: Chunks, pieces: Pieces) -> Course:
    return go(data=replace(data, pieces=pieces))


def _has_settled(tolerance: float, history: Any, before: State, after: State) -> bool:
    return bool(np.square(after.weights - before.weights).sum() <= tolerance)
