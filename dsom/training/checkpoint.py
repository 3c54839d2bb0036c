"""Checkpoints: a result so far, and beside it each phase's history and state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsom.result import Result, columns_of
from dsom.rules.base import State
from dsom.store import Tree, Writer
from dsom.training.migration import upgrade_state
from dsom.training.model import Model
from dsom.training.phase import Phase
from dsom.version import __version__


class Checkpoints:
    """A schedule plans its phases from their histories alone, so those are all that a resumed
    run needs to find its place. `saved` is the tree that it resumes from."""

    def __init__(self, writer: Writer, model: Model, saved: Tree | None) -> None:
        self._writer, self._model = writer, model
        state = (saved or {}).get("state")
        self._saved = None if state is None else upgrade_state(state, model.job.spec)

    def restore(self, phase: Phase) -> Phase:
        """`phase` as far as the saved checkpoint had taken it."""
        saved = self._saved
        if saved is None or (about := saved.attrs["phases"].get(phase.name)) is None:
            return phase

        def state_in(slot: int) -> State:
            if slot < 0:
                return State(saved["reduced_weights"].values[~slot])
            return State._make(saved[n].values[slot] if n in saved else None for n in State._fields)

        rows = saved["figures"].values[slice(*about["rows"])].tolist()
        history = [dict(zip(saved.attrs["figures"], row, strict=True)) for row in rows]
        state = phase.state if about["slot"] is None else state_in(about["slot"])
        kept = {epochs: state_in(slot) for epochs, slot in about["kept"]}
        return replace(phase, state=state, history=history, ended=about["ended"], kept=kept)

    def commit(self, result: Result, phases: Sequence[Phase], keep: bool) -> None:
        tree = result.to_tree() | {"state": _state(phases, len(self._model.scaler.kept))}
        self._writer.commit(tree, self._summary(result), keep=keep)

    def finish(self, result: Result) -> None:
        self._writer.finish(result.to_tree(), self._summary(result))

    def _summary(self, result: Result) -> dict[str, Any]:
        return summarize(result, self._model) | {
            "data": self._model.data.identity(),
            "origin": self._model.job.origin(),
        }


def summarize(result: Result, model: Model) -> dict[str, Any]:
    """What a reader may want to know of a checkpoint without loading it, as JSON."""
    trained, stats = result.map, model.data.stats
    figures = {"quantization_error": np.nan} | dict(trained.figures)
    return {
        "rule": trained.rule,
        "shape": list(trained.shape),
        "epoch": result.history.sizes["epoch"],
        "epochs_in_all": result.history.attrs["epochs_in_all"],
        "sigma": trained.sigma,
        **{name: value if np.isfinite(value) else None for name, value in figures.items()},
        "n_samples": stats.n_usable,
        "n_left_out": stats.n_rows - stats.n_usable,
        "n_features": model.data.layout.n_features,
        "scale": trained.scaler.scale,
        "monitoring": None if result.monitoring is None else dict(result.monitoring.attrs),
        "dsom": __version__,
    }


def _state(phases: Sequence[Phase], n_features: int) -> Any:
    import xarray as xr

    about: dict[str, Any] = {}
    states: list[State] = []
    reduced: list[np.ndarray] = []  # Their slots count down from -1.
    row = 0

    def slot_of(state: State) -> int:
        if state.weights.shape[1] != n_features:
            reduced.append(state.weights)
            return -len(reduced)
        states.append(state)
        return len(states) - 1

    for phase in phases:
        # A finished monitoring run leaves its curves and its best state. Nothing needs its last.
        needed = not (phase.ended and phase.trial)
        about[phase.name] = {
            "rows": [row, row := row + len(phase.history)],
            "ended": phase.ended,
            "slot": slot_of(phase.state) if needed else None,
            "kept": [[epochs, slot_of(state)] for epochs, state in phase.kept.items()],
        }
    columns = columns_of([row for phase in phases for row in phase.history])
    variables = {"figures": (("row", "figure"), np.column_stack(list(columns.values())))}
    for name, *arrays in zip(State._fields, *states, strict=True):
        if arrays and arrays[0] is not None:
            variables[name] = ("slot", "unit", "feature")[: arrays[0].ndim + 1], np.stack(arrays)  # type: ignore[assignment]
    if reduced:
        variables["reduced_weights"] = ("reduced_slot", "unit", "axis"), np.stack(reduced)  # type: ignore[assignment]
    return xr.Dataset(variables, attrs={"phases": about, "figures": list(columns)})
