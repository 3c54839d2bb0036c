"""Checkpoints: a result so far, and beside it each course's history and state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsom import __version__
from dsom.rules.base import State
from dsom.store import Tree, Writer
from dsom.training.course import Course
from dsom.training.result import Result, table
from dsom.training.setup import Setup


class Checkpoints:
    """A schedule plans its courses from their histories alone, so those are all that a resumed
    run needs to find its place. `saved` is the tree that it resumes from."""

    def __init__(self, writer: Writer, setup: Setup, saved: Tree | None) -> None:
        self._writer, self._setup, self._saved = writer, setup, saved

    def restore(self, course: Course) -> Course:
        """`course` as far as the saved checkpoint had taken it."""
        if self._saved is None:
            return course
        saved = self._saved["state"]
        if (about := saved.attrs["courses"].get(course.name)) is None:
            return course
        rows = saved["figures"].values[slice(*about["rows"])].tolist()
        names = saved.attrs["figures"]
        history = [dict(zip(names, row, strict=True)) for row in rows]
        state = course.state
        if about["slot"] is not None:
            fields = [name for name in State._fields if name in saved]
            state = State(**{name: saved[name].values[about["slot"]] for name in fields})
        return replace(course, state=state, history=history, ended=about["ended"])

    def commit(self, result: Result, courses: Sequence[Course], keep: bool) -> None:
        tree = result.to_tree() | {"state": _state(courses)}
        self._writer.commit(tree, self._summary(result), keep=keep)

    def finish(self, result: Result) -> None:
        self._writer.finish(result.to_tree(), self._summary(result))

    def _summary(self, result: Result) -> dict[str, Any]:
        return summarize(result, self._setup) | {
            "data": self._setup.inputs.identity(),
            "origin": self._setup.job.origin(),
        }


def summarize(result: Result, setup: Setup) -> dict[str, Any]:
    """What a reader may want to know of a checkpoint without loading it, as JSON."""
    trained, survey = result.map, setup.survey
    figures = {"quantization_error": np.nan} | dict(trained.figures)
    return {
        "rule": trained.rule,
        "shape": list(trained.shape),
        "epoch": result.history.sizes["epoch"],
        "epochs_in_all": result.history.attrs["epochs_in_all"],
        "sigma": trained.sigma,
        **{name: value if np.isfinite(value) else None for name, value in figures.items()},
        "n_samples": survey.n_usable,
        "n_left_out": survey.n_rows - survey.n_usable,
        "n_features": setup.layout.n_features,
        "scale": trained.encoding.scale,
        "monitoring": None if result.monitoring is None else dict(result.monitoring.attrs),
        "dsom": __version__,
    }


def _state(courses: Sequence[Course]) -> Any:
    import xarray as xr

    about: dict[str, Any] = {}
    states: list[State] = []
    row = 0
    for course in courses:
        # A finished monitoring run leaves only its curves: nothing goes on from its state.
        needed = not (course.ended and "run" in course.notes)
        about[course.name] = {
            "rows": [row, row := row + len(course.history)],
            "ended": course.ended,
            "slot": len(states) if needed else None,
        }
        states += [course.state] * needed
    columns = table([row for course in courses for row in course.history])
    variables = {"figures": (("row", "figure"), np.column_stack(list(columns.values())))}
    for name, *arrays in zip(State._fields, *states, strict=True):
        if arrays[0] is not None:
            variables[name] = ("slot", "unit", "feature")[: arrays[0].ndim + 1], np.stack(arrays)  # type: ignore[assignment]
    return xr.Dataset(variables, attrs={"courses": about, "figures": list(columns)})
