"""Train a job, from nothing or from where its store left off."""

from typing import Any

from dsom.errors import Cancelled, InvalidValue
from dsom.kernels.blas import one_blas_thread
from dsom.store import AlreadyFinished, RunStore, Tree, Writer
from dsom.training.checkpoint import Checkpoints
from dsom.training.inputs import Inputs, Opened, digest
from dsom.training.job import Job
from dsom.training.loop import Listener, Loop, Progress
from dsom.training.result import Result
from dsom.training.setup import Setup

_REMEDY = (
    "choose another store, or replace it with --overwrite (in Python, overwrite=True); "
    "to compare settings, a sweep gives each its own run"
)


def train(job: Job, listener: Listener = lambda progress: None) -> Result:
    """Nothing is written until the job, its data and its store are known to agree."""
    opened = Opened.of(job)
    if store := store_to_resume(job):
        check_settings(store, opened)
    listener({"phase": "reading"})
    with one_blas_thread(), Inputs(opened) as inputs:
        setup = Setup(opened, inputs)
        if store:
            check_same_run(store, setup)
        return train_from(setup, listener)


def train_from(setup: Setup, listener: Listener) -> Result:
    job = setup.job
    if job.store is None:
        return Loop(setup, None, listener).fit()
    store = RunStore(job.store)
    try:
        writer = store.acquire(*describe(setup.opened), overwrite=job.overwrite)
    except AlreadyFinished:
        check_same_run(store, setup)
        return Result.from_tree(store.read() or {})
    with writer:
        return _resume(setup, store, writer, listener)


def train_with(writer: Writer, job: Job) -> Result:
    """As `train`, for a driver that already holds the store, and records there what goes wrong."""
    assert job.store is not None
    writer.progress({"phase": "reading"})
    opened = Opened.of(job)
    with one_blas_thread(), Inputs(opened) as inputs:
        return _resume(Setup(opened, inputs), RunStore(job.store), writer, lambda progress: None)


def store_to_resume(job: Job) -> RunStore | None:
    store = None if job.store is None else RunStore(job.store)
    return store if store and store.exists() and not job.overwrite else None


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


def check_same_run(store: RunStore, setup: Setup) -> None:
    check_settings(store, setup.opened)
    if not (checkpoints := store.checkpoints()):
        return
    summary, given = checkpoints[-1].summary, setup.inputs.identity()
    stored = summary["data"]
    weighted = summary["origin"]["sample_weight"] or setup.job.sample_weight is not None
    differences = {
        "rows": f"it had {stored['rows']:,} rows, not {given['rows']:,}",
        "features": f"it had {stored['features']:,} features, not {given['features']:,}",
        "names": "its features had other names, or another order",
        "values": f"some of its values{' or sample weights' if weighted else ''} differ",
        "validation": f"it had {'other' if stored['validation'] else 'no'} validation data",
    }
    for name, difference in differences.items():
        if stored[name] != given[name]:
            raise InvalidValue(
                f"{store.location} holds a run on other data ({difference}); {_REMEDY}"
            )


def _resume(setup: Setup, store: RunStore, writer: Writer, listener: Listener) -> Result:
    def report(progress: Progress) -> None:
        writer.progress(progress)
        listener(progress)
        if writer.cancel_requested:
            raise Cancelled(f"the run was cancelled; `dsom resume {store.location}` continues it")

    check_same_run(store, setup)  # another writer may have come and gone since the first check
    saved = store.read()
    if saved is not None:  # other blocks may round the scaling otherwise
        encoding, fitted = Result.from_tree(saved).map.encoding, setup.encoding
        if digest(encoding.centre, encoding.gain) != digest(fitted.centre, fitted.gain):
            setup = Setup(setup.opened, setup.inputs, encoding)
    checkpoints = Checkpoints(writer, setup, saved)
    if saved is not None and "state" not in saved:  # the last writer died publishing its result
        result = Result.from_tree(saved)
    else:
        result = Loop(setup, checkpoints, report).fit()
    checkpoints.finish(result)
    return result
