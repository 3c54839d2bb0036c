"""How dsom's tasks are named and run."""

import os
import sys
import time
import uuid
from collections.abc import Callable
from functools import cache
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

import dsom.version as version
from dsom.kernels.blas import on_one_thread
from dsom.kernels.threads import Crew

Graph = dict[Any, Any]

# Tasks that recur for as long as a job trains share this group: see `Dealt`.
EPOCH_GROUP = "dsom-epoch"


def new_name(prefix: str) -> str:
    return f"dsom-{prefix}-{uuid.uuid4().hex}"


def is_ours(key: Any) -> bool:
    """Whether this is the key of a task that computes on partitions."""
    return isinstance(key, tuple) and str(key[0]).startswith("dsom-")


def task(key: Any, function: Callable[..., Any] | TaskRef, *args: Any) -> Task:
    """A task that uses one BLAS thread, and that only this version of dsom will run."""
    return Task(key, _run, version.__version__, function, *args)


def argument(graph: Graph, key: Any, fused: bool = True) -> Any:
    """The value of `key`, as a task's argument. If `fused`, that task also takes its last step."""
    node = graph[key]
    if isinstance(node, TaskRef):  # A future has a key of its own.
        return TaskRef(node.key)
    return node if fused and isinstance(node, Task) else TaskRef(key)


def current_worker() -> Any:
    """The `distributed.Worker` whose task is running in this thread, or None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def local_crew() -> Crew:
    """As many threads as this task's worker has, or else as Dask's `num_workers`."""
    if worker := current_worker():
        return crew_of(worker.state.nthreads, worker.id)
    return crew_of(dask.config.get("num_workers", None) or CPU_COUNT)


def crew_of(size: int, worker: str | None = None) -> Crew:
    return _crew_of(size, worker, os.getpid())


@cache
def _crew_of(size: int, worker: str | None, process: int) -> Crew:
    """A forked process has none of its parent's threads, so each process gets its own."""
    return Crew(size)


def _run[T](wanted: str, function: Callable[..., T], *args: Any) -> T:
    # Workers of other versions unpickle this function by name, so it keeps its name and place.
    if wanted != version.__version__:
        from distributed import Reschedule

        time.sleep(0.2)  # The task may come back, until its job has steered it away.
        raise Reschedule
    if current_worker():  # A task with many rows gets the help of the worker's idle threads.
        return local_crew().run(on_one_thread, function, *args)
    return on_one_thread(function, *args)
