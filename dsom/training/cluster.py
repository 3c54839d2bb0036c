"""What a job asks of a cluster before it starts, and what the cluster's failures mean."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from dsom.errors import DsomError
from dsom.parallel.current import current_executor
from dsom.parallel.executor import Executor
from dsom.parallel.workers import Workers, why_left_out
from dsom.store import Interrupted, RunStore, redact
from dsom.training.job import Job
from dsom.training.memory import Memory


def executor_of(job: Job) -> Executor:
    return current_executor(resident=job.data.make_resident is not None)


def check_cluster(job: Job, client: Any, joined: bool = False) -> None:
    """Refuse what the place where work runs cannot do, before any pass over the data.

    A job that was accepted earlier goes on without the unfit workers that have `joined` since.
    """
    workers = Workers.of(client).all(fresh=True) if client else {}
    Memory(client).check_job(job)
    if not client:
        return
    if not joined:
        if foreign := [address for address, worker in workers.items() if worker.foreign]:
            raise DsomError(why_left_out(foreign[0], workers[foreign[0]]))
        Workers.of(client).check_scheduler()
    for rows in filter(None, (job.data, job.validation)):
        check_data_is_shared(client, rows.paths)


def check_data_is_shared(client: Any, paths: Sequence[str]) -> None:
    """Of an input's paths the last is a file; the first may be a glob."""
    if paths:
        _refuse_blind(_ask_workers(client, _exists, paths[-1]), paths[-1])


def check_store_is_shared(client: Any, store: RunStore) -> None:
    sight = _ask_workers(client, RunStore.exists, store)
    sight["the scheduler"] = client.run_on_scheduler(_sees, RunStore.exists, store)
    _refuse_blind(sight, store.location)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn Dask's errors into the cause and the remedy."""
    if (client := current_executor().client) is None:
        yield
        return
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise DsomError(
            f"workers kept dying on one task, last {error.last_worker.address}, most likely for "
            "lack of memory: see their logs, give them more memory or fewer threads, and resume"
        ) from None
    except DsomError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise Interrupted("the cluster was lost: start one, and resume the run") from error


def _ask_workers(client: Any, test: Any, subject: Any) -> dict[str, bool]:
    workers = Workers.of(client)
    return workers.run(_sees, test, subject, workers=list(workers.ready()), on_error="ignore")


async def _sees(test: Any, subject: Any) -> bool:
    # In a thread, because this runs on the event loop and storage may be slow to answer.
    with suppress(Exception):
        return await asyncio.to_thread(test, subject)
    return False


def _exists(location: str) -> bool:
    import fsspec

    fs, path = fsspec.url_to_fs(location)
    fs.invalidate_cache()
    return fs.exists(path)


def _refuse_blind(sight: dict[str, bool], location: str) -> None:
    if blind := [peer for peer, sees in sight.items() if not sees]:
        who = f"worker {blind[0]}" if "://" in blind[0] else blind[0]
        raise DsomError(
            f"{who} cannot see {redact(location)}: use storage that all of the cluster shares "
            "under one name, such as s3://, and give it the credentials in its environment"
        )
