"""Work runs where Dask would run it."""

import sys

import dask
import dask.threaded
from dask.base import get_scheduler

from dsom.kernels.threads import is_seated
from dsom.parallel.cluster import Cluster
from dsom.parallel.executor import Executor
from dsom.parallel.local import Local, ThisThread, Threads
from dsom.parallel.tasks import current_worker, local_crew


def current_executor(resident: bool = False) -> Executor:
    """The current `distributed.Client`'s cluster, else Dask's scheduler on this machine.

    Inside a worker's task, data that is `resident` in memory stays on that worker: whoever made
    the task has already spread the work.
    """
    if is_seated():
        return ThisThread()
    if resident and current_worker():
        return Threads(local_crew())
    # Dask imports distributed to look for a client, but none can exist before that import.
    configured = "distributed" in sys.modules or dask.config.get("scheduler", None)
    get = (get_scheduler() if configured else None) or dask.threaded.get
    if client := getattr(get, "__self__", None):
        return Cluster(client)
    if get is dask.threaded.get and dask.config.get("pool", None) is None:
        return Threads(local_crew())
    return Local(get)
