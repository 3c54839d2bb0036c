"""The one function that fits: from nothing, or from where the job's store left off."""

from contextlib import ExitStack, suppress

from dsom.errors import Cancelled, DsomError
from dsom.kernels.blas import one_blas_thread
from dsom.map import Map
from dsom.parallel.cluster import freeing_the_thread
from dsom.parallel.watch import watching
from dsom.parallel.workers import Workers
from dsom.progress import Listener, Progress, silent
from dsom.result import Result
from dsom.store import RunStore, Writer
from dsom.training import stored
from dsom.training.checkpoint import Checkpoints
from dsom.training.cluster import check_cluster, executor_of, explaining_failures
from dsom.training.dataset import Dataset
from dsom.training.job import Job
from dsom.training.loop import Loop
from dsom.training.model import Model


def fit(
    job: Job, listener: Listener = silent, model: Model | None = None, writer: Writer | None = None
) -> Result:
    """Train a job. Nothing is written until the job, its data and its store are known to agree.

    A sweep brings each job's `model`, so that they share one data set. A detached job's driver
    brings the `writer` that it already holds.
    """
    store = None if job.store is None else RunStore(job.store)
    with ExitStack() as stack:
        heartbeat = _Heartbeat(job, writer)
        stack.enter_context(watching(heartbeat.check))
        stack.enter_context(executor_of(job).crew.at_hand())
        if model is None:
            has_run = store and not writer and stored.has_run(store, job)
            listener(Progress("reading"))
            model = survey(job, stack, joined=writer is not None)
            if store and has_run:
                stored.check_data(store, model)
        if store is None:
            return Loop(model, None, listener).run()
        if writer is None:
            if (writer := stored.take_lease(store, job)) is None:
                with suppress(DsomError):  # A store that may only be read still gives its map.
                    store.repair()
                return Result.from_tree(stored.read_same_run(store, model) or {})
            heartbeat.writer = stack.enter_context(writer)

        def report(progress: Progress) -> None:
            heartbeat.progress = progress
            heartbeat.tell()
            listener(progress)
            heartbeat.check()

        return _fit_into(store, writer, model, report)


def survey(job: Job, stack: ExitStack, joined: bool = False) -> Model:
    """Check the job against its cluster and all of its data, which `stack` frees."""
    if client := executor_of(job).client:
        stack.enter_context(freeing_the_thread())
    stack.enter_context(explaining_failures())
    stack.enter_context(one_blas_thread())
    check_cluster(job, client, joined)
    return Model(job, stack.enter_context(Dataset.of(job)))


class _Heartbeat:
    """What a fit tells its store, and hears from it, once it holds the lease."""

    def __init__(self, job: Job, writer: Writer | None) -> None:
        self.writer, self.progress = writer, Progress("reading")
        self._told: object = None
        self._location, self._client = job.store, executor_of(job).client

    def tell(self) -> None:
        if self.writer is None:
            return
        left_out = Workers.of(self._client).left_out() if self._client else []
        if self._told != (news := (self.progress, left_out)):  # This runs for every chunk.
            self._told = news
            self.writer.progress(self.progress.to_json() | {"left_out": left_out})

    def check(self) -> None:
        self.tell()
        if self.writer and self.writer.cancel_requested:
            raise Cancelled(f"the run was cancelled; `dsom resume {self._location}` continues it")


def _fit_into(store: RunStore, writer: Writer, model: Model, report: Listener) -> Result:
    if saved := stored.read_same_run(store, model):
        model = model.with_scaler(Map.from_groups(saved).scaler)
    checkpoints = Checkpoints(writer, model, saved)
    if saved and stored.lacks_only_publishing(saved):
        result = Result.from_tree(saved)
    else:
        with explaining_failures():  # before the writer ends, so that the store records the cause
            result = Loop(model, checkpoints, report).run()
    checkpoints.finish(result)
    return result
