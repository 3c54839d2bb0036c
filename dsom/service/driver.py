"""The task that runs a detached job. If its worker dies, Dask starts it again on another."""

import time

from dsom.errors import Cancelled, DsomError
from dsom.store import Interrupted, RunStore, Superseded, Writer, cause
from dsom.training.job import Job


def drive(job: Job, token: str) -> None:
    from distributed import Reschedule, get_client, secede

    secede()  # or its own tasks would wait for the thread that it holds
    store = RunStore(job.store or "")
    try:
        writer = store.succeed(token)
        assert writer is not None
        with writer, get_client().as_current():
            _work(writer, store, job)
    except (Cancelled, Superseded):
        pass
    except Interrupted:
        time.sleep(1)  # This worker is most likely closing, and should not get the task again.
        raise Reschedule from None
    except Exception as error:
        raise DsomError(cause(error)) from None  # Dask logs it, so it must hold no credentials.


def publish(writer: Writer, store: RunStore) -> bool:
    """Finish a run that lacks only that. It needs no data, which may no longer be staged."""
    from dsom.training.train import unpublished

    if unpublished(saved := store.read()):
        writer.finish(saved or {}, store.checkpoints()[-1].summary)
        return True
    return False


def _work(writer: Writer, store: RunStore, job: Job) -> None:
    writer.progress({"phase": "reading"})
    if writer.cancel_requested:
        raise Cancelled
    # Imported under the lease, and never by the scheduler, which loads this module too.
    from dsom.service.inputs import reopen
    from dsom.training.train import train_with

    if not publish(writer, store):
        train_with(writer, store, reopen(job, store))
