"""Train a job, from nothing or from where its store left off."""

from typing import Any

from dsom.errors import Cancelled, InvalidValue
from dsom.kernels.blas import one_blas_thread
from dsom.store import AlreadyFinished, RunStore, Tree, Writer
from dsom.training.checkpoint import Checkpoints
from dsom.training.job import Job
from dsom.training.loop import Listener, Loop, Progress
from dsom.training.result import Result
from dsom.training.setup import Opened, Setup


def train(job: Job, listener: Listener = lambda progress: None) -> Result:
    """Nothing is written until the job, its data and its store are known to agree."""
    opened = Opened.of(job)
    store = None if job.store is None else RunStore(job.store)
    resumes = store is not None and store.exists() and not job.overwrite
    if store and resumes:
        check_settings(store, opened)
    listener({"phase": "reading"})
    with one_blas_thread(), Setup(opened) as setup:
        if store is None:
            setup.prepare()
            return Loop(setup, None, listener).fit()
        if resumes:
            _check_data(store, setup)
        try:
            writer = store.acquire(*describe(opened), overwrite=job.overwrite)
        except AlreadyFinished:
            _check_same_run(store, setup)
            return Result.from_tree(store.read() or {})
        with writer:
            return _resume(setup, store, writer, listener)


def train_with(writer: Writer, job: Job) -> Result:
    """As `train`, for a driver that already holds the store, and records there what goes wrong."""
    assert job.store is not None
    writer.progress({"phase": "reading"})
    with one_blas_thread(), Setup(Opened.of(job)) as setup:
        return _resume(setup, RunStore(job.store), writer, lambda progress: None)


def describe(opened: Opened) -> tuple[dict[str, Any], Tree]:
    """The record and the arrays that a store is created with."""
    import xarray as xr

    dims = {"init": ("row", "col", "feature"), "feature_weights": ("feature",)}
    arrays = {name: (dims[name], array) for name, array in opened.arrays.items()}
    record = {"settings": opened.settings(), "origin": opened.job.origin()}
    return record, {"arrays": xr.Dataset(arrays)} if arrays else {}


def check_settings(store: RunStore, opened: Opened) -> None:
    stored, given = store.record()["settings"], opened.settings()
    if changed := [name for name in given if stored.get(name) != given[name]]:
        changes = "; ".join(f"{name} was {stored.get(name)}, not {given[name]}" for name in changed)
        raise InvalidValue(
            f"{store.location} holds a run with other settings ({changes}); {_REMEDY}"
        )


_REMEDY = "choose another store, or replace it with --overwrite (in Python, overwrite=True)"


def _check_data(store: RunStore, setup: Setup) -> None:
    if checkpoints := store.checkpoints():
        stored, given = checkpoints[-1].summary["data"], setup.identity()
        if changed := [name for name in given if stored[name] != given[name]]:
            raise InvalidValue(
                f"{store.location} holds a run on other data (they differ in their {changed[0]}); "
                + _REMEDY
            )


def _check_same_run(store: RunStore, setup: Setup) -> None:
    """Again, since another writer may have come and gone while the data was being read."""
    check_settings(store, setup.opened)
    _check_data(store, setup)


def _resume(setup: Setup, store: RunStore, writer: Writer, listener: Listener) -> Result:
    def report(progress: Progress) -> None:
        writer.progress(progress)
        listener(progress)
        if writer.cancel_requested:
            raise Cancelled(f"the run was cancelled; `dsom resume {store.location}` continues it")

    _check_same_run(store, setup)
    saved = store.read()
    checkpoints = Checkpoints(writer, setup, saved)
    if saved is not None and "state" not in saved:  # the last writer died publishing its result
        result = Result.from_tree(saved)
    else:
        setup.prepare(None if saved is None else Result.from_tree(saved).map.encoding)
        result = Loop(setup, checkpoints, report).fit()
    checkpoints.finish(result)
    return result
