"""Train several jobs side by side on one reading of their data, and rank them on unseen rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from dsom.analysis.measures import MEASURES, badness, evaluate
from dsom.errors import Cancelled, DsomError, InvalidValue
from dsom.io.rows import Rows
from dsom.kernels.blas import one_blas_thread
from dsom.map import Map
from dsom.parallel.cluster import freeing_the_thread
from dsom.parallel.partitions import Partitions
from dsom.parallel.watch import watching
from dsom.progress import Progress
from dsom.result import Result
from dsom.store import RunStore
from dsom.training import stored
from dsom.training.cluster import check_cluster, executor_of, explaining_failures
from dsom.training.dataset import Dataset
from dsom.training.fit import fit
from dsom.training.job import Job
from dsom.training.memory import Memory, needed_bytes
from dsom.training.model import Model
from dsom.training.ties import OF_ROWS, is_tied

if TYPE_CHECKING:
    import pandas as pd

Listener = Callable[[str, Progress], None]  # told a run's name too, from that run's thread

_ALWAYS_MEASURED = ("log_likelihood", "quantization_error", "topographic_error")
_IN_SCALED_UNITS = (
    "quantization_error",
    "kaski_lagus",
    "generalization_means",
    "generalization_variances",
)
_MOST_AT_ONCE = 32


def run_sweep(
    jobs: dict[str, Job],
    rank_by: str = "log_likelihood",
    listener: Listener = lambda name, progress: None,
) -> pd.DataFrame:
    """A row for each of `make_jobs`' runs, best first: what varies, the measures, and the map."""
    import pandas as pd

    check_sweep(jobs, rank_by)
    first = next(iter(jobs.values()))
    with ExitStack() as stack:
        if executor_of(first).client:
            stack.enter_context(freeing_the_thread())
        stack.enter_context(explaining_failures())
        stack.enter_context(one_blas_thread())
        data = stack.enter_context(Dataset.of(first, shared=True))
        models = {name: Model(job, data) for name, job in jobs.items()}
        for model in models.values():
            if model.job.store and stored.has_run(store := RunStore(model.job.store), model.job):
                stored.check_data(store, model)
        rows = _varied(jobs)
        unseen = data.validation.blocks if data.validation else data.whole.tenth()
        with closing(_side_by_side(models, listener)) as finished:
            for name, result in finished:
                rows[name] |= _measure(result.map, data, unseen, rank_by)
                rows[name] |= {"sigma": result.map.sigma, "map": result.map}
                rows[name] |= {"store": jobs[name].store} if jobs[name].store else {}
                listener(name, Progress("finished"))
        ranked = sorted(rows, key=lambda name: badness(rank_by, rows[name][rank_by]))
        table = pd.DataFrame([rows[name] for name in ranked], pd.Index(ranked, name="run"))
        if rank_by in OF_ROWS:
            best, *others = table["map"]
            tied = [True, *(is_tied(best, each, rank_by, unseen, len(table)) for each in others)]
            table.insert(
                [*table].index(rank_by) + 1, "tied", table[rank_by].notna().to_numpy() & tied
            )
    return table


def check_sweep(runs: dict[str, Job], rank_by: str) -> None:
    jobs = list(runs.values())
    if rank_by not in MEASURES:
        raise InvalidValue(f"rank_by={rank_by!r} is no measure; choose from {', '.join(MEASURES)}")
    if MEASURES[rank_by].needs == "overlap" and any(job.spec.rule != "kmer" for job in jobs):
        raise InvalidValue(f"only kMER has {rank_by}; rank these rules by another measure")
    scalings = {(job.spec.scale, job.settings()["feature_weights"]) for job in jobs}
    if rank_by in _IN_SCALED_UNITS and len(scalings) > 1:
        raise InvalidValue(f"{rank_by} is in scaled units, which vary here; use log_likelihood")
    if (store := jobs[0].store) and _is_run(folder := store.rpartition("/")[0]):
        raise InvalidValue(f"{folder} is a run; give the sweep a folder of its own")
    check_cluster(jobs[0], client := executor_of(jobs[0]).client)
    for job in jobs[1:]:
        Memory(client).check_job(job)


def _is_run(location: str) -> bool:
    with suppress(DsomError):  # as for a folder of runs
        return RunStore(location).exists()
    return False


def _side_by_side(models: dict[str, Model], listener: Listener) -> Generator[tuple[str, Result]]:
    """Results as they come. When one run fails or is stopped, the others checkpoint and stop."""
    # A run ends as cancelled only if someone cancelled the sweep. Otherwise it was interrupted.
    stop: type[BaseException] | None = None

    def check() -> None:
        if stop:
            raise stop("the sweep was stopped; run it again to continue")

    def train(name: str) -> tuple[str, Result]:
        def report(progress: Progress) -> None:
            listener(name, progress)
            check()

        with watching(check):
            return name, fit(models[name].job, report, models[name])

    pool = ThreadPoolExecutor(_how_many_at_once([*models.values()]), "dsom-sweep")
    try:
        for future in as_completed([pool.submit(train, name) for name in models]):
            yield future.result()
    except Cancelled:
        stop = Cancelled
        raise
    finally:
        stop = stop or KeyboardInterrupt
        pool.shutdown(cancel_futures=True)


def _how_many_at_once(models: list[Model]) -> int:
    """Enough to keep the threads busy, if their maps fit in memory together."""
    data = models[0].data
    needs = (needed_bytes(m.job, m.lattice.size) for m in models)
    busy = max(data.blocks.executor.n_threads, 2)
    return min(busy, data.memory.fits_at_once(max(needs)), _MOST_AT_ONCE)


def _measure(trained: Map, data: Dataset, blocks: Partitions, rank_by: str) -> dict[str, float]:
    unseen = _as_rows(blocks, data)
    found = dict.fromkeys([rank_by, *_ALWAYS_MEASURED], math.nan)
    if MEASURES[rank_by].needs == "validation":
        found |= evaluate(trained, _as_rows(data.blocks, data), rank_by, validation=unseen)
    # The centres of k-means have no order to measure.
    apart = {"validation"} if trained.has_lattice else {"validation", "second", "weights"}
    return found | evaluate(trained, unseen, [n for n in found if MEASURES[n].needs not in apart])


def _as_rows(blocks: Partitions, data: Dataset) -> Rows:
    from dask.delayed import Delayed

    tasks = [Delayed(key, blocks.graph) for key in blocks.keys]
    return Rows(data.layout, None, 0, None, lazy=False, make_blocks=lambda: tasks)


def _varied(jobs: dict[str, Job]) -> dict[str, dict[str, Any]]:
    """For each run, the settings that the runs do not all share."""
    settings = {run: job.settings() for run, job in jobs.items()}
    first, *others = settings.values()
    varied = [name for name in first if any(other[name] != first[name] for other in others)]
    for run, own in settings.items():
        own.update(shape=jobs[run].spec.shape, schedule=str(jobs[run].spec.schedule))
    return {run: {name: own[name] for name in varied} for run, own in settings.items()}
