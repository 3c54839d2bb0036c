"""What a report is about: a map, and if it comes from a run, the checkpoints that led to it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsom.errors import DsomError
from dsom.map import Map
from dsom.result import Result
from dsom.run import StoredRun, find_checkpoint, read_tree
from dsom.store import Checkpoint, Tree


class Stage(NamedTuple):
    """A map on the way to the result, and what its own hits and figures describe."""

    map: Map
    rows: str = "the training rows"  # those that they count
    checkpoint: int | None = None  # its place among the run's, as `--checkpoint` takes it
    epoch: int | None = None  # as `status` and `inspect` count them
    lags: bool = False  # They are of the map an epoch earlier, as format 1 stored them.
    is_trial: bool = False  # Monitoring has not yet chosen where to stop.

    @classmethod
    def of_map(cls, map: Map) -> "Stage":
        """Only the end of training sets outlier limits, so a map with none may be a checkpoint."""
        if map.outlier_limits is None:
            return cls(map, "the training rows or a sample of them")
        return cls(map)


@dataclass(frozen=True)
class Account:
    name: str
    latest: Stage
    # A map by itself has none of the rest.
    run: StoredRun | None = None
    summary: dict[str, Any] | None = None
    result: Result | None = None
    # The earlier checkpoints that led to the latest, each with its place among the run's.
    path: Sequence[tuple[int, Checkpoint]] = ()
    n_off_path: int = 0  # those of other trials or starts, or from beyond the stop

    @classmethod
    def of(cls, subject: StoredRun | Map) -> "Account":
        if isinstance(subject, Map):
            return cls("Saved map", Stage.of_map(subject))
        summary, (*earlier, last), tree = _newest_sound(subject)
        result = Result.from_tree(tree)
        on_path = [(i, each) for i, each in enumerate(earlier) if _led_to(result, each)]
        by_epoch = {each.summary["epoch"]: (i, each) for i, each in on_path}
        path = [by_epoch[epoch] for epoch in sorted(by_epoch) if epoch < last.summary["epoch"]]
        name = summary["store"].rstrip("/").rsplit("/", 1)[-1]
        latest = _stage(tree, summary, len(earlier))
        return cls(name, latest, subject, summary, result, path, len(earlier) - len(on_path))

    @property
    def status(self) -> str:
        return self.summary["status"] if self.summary else "finished"

    def stages(self, positions: Sequence[int]) -> Iterator[Stage]:
        """Those at these positions in `path`, as far as they can still be read."""
        for number, checkpoint in (self.path[i] for i in positions):
            assert self.run is not None
            assert self.summary is not None
            try:
                tree = self.run.store.read(checkpoint) or {}
            except DsomError:  # It is damaged or deleted, or a live run has thinned it out since.
                continue
            stage = _stage(tree, self.summary, number)
            # A trial that monitoring has since chosen is simply the path.
            yield stage._replace(is_trial=stage.is_trial and self.latest.is_trial)


def stage_at(run: StoredRun, checkpoint: str | int | None) -> Stage:
    """At a checkpoint as `StoredRun.result` takes it."""
    chosen = None if checkpoint is None else find_checkpoint(run.checkpoints, checkpoint)
    return _stage(read_tree(run, chosen), run.summary_at(chosen))


def _newest_sound(run: StoredRun) -> tuple[dict[str, Any], list[Checkpoint], Tree]:
    """With the checkpoints up to it. The status is read first, so a run that ends meanwhile is
    not called finished on an earlier map."""
    summary, kept = run.summary, run.checkpoints
    if summary["status"] == "finished":  # This reading falls back on the result's second copy.
        return summary, kept, run.store.read() or {}
    for count in range(len(kept), 0, -1):
        with suppress(DsomError):
            tree = run.store.read(kept[count - 1]) or {}
            return summary | kept[count - 1].summary, kept[:count], tree
    run.result()  # says why there is none
    raise DsomError("the run moved on while it was read; try again")


def _led_to(result: Result, checkpoint: Checkpoint) -> bool:
    """It did if the result's history has the error of its last epoch."""
    errors, epochs = result.history["quantization_error"].values, checkpoint.summary["epoch"]
    error = checkpoint.summary["quantization_error"]
    return error is not None and error in errors[epochs - 1 : epochs]


def _stage(tree: Tree, summary: dict[str, Any], number: int | None = None) -> Stage:
    result, state = Result.from_tree(tree), tree.get("state")  # Only a run's result has no state.
    map, epoch = result.map, result.history.sizes["epoch"]
    # An epoch's pass measures the map before its update. A checkpoint holds that map, but one of
    # format 1, whose state has "courses", held the updated map beside the same figures.
    lags = state is not None and "courses" in state.attrs
    is_trial = result.monitoring is not None and "chosen" not in result.monitoring.attrs
    may_sample = state is not None and "criterion" in (summary["settings"].get("schedule") or ())
    is_weighted = summary["origin"].get("sample_weight") is not None
    rows = _rows_counted(map.hits, summary["n_samples"], is_weighted, may_sample)
    return Stage(map, rows, number, epoch, lags, is_trial)


def _rows_counted(hits: np.ndarray | None, n_rows: int, is_weighted: bool, may_sample: bool) -> str:
    every = f"all {n_rows:,} training rows"
    if is_weighted:  # The weights' sum does not tell how many rows it is of.
        return f"{'the training rows or a sample of them' if may_sample else every}, by weight"
    if hits is None or hits.sum() >= n_rows:
        return every
    return f"a sample of {hits.sum():,.0f} of the {n_rows:,} training rows"
