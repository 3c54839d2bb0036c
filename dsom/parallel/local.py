"""Where work runs when there is no cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.local
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from dsom.kernels.threads import Crew, share
from dsom.parallel.executor import Executor
from dsom.parallel.tasks import Graph, crew_of


class Local(Executor):
    """Any of Dask's single-machine schedulers, which the user may have chosen."""

    n_threads: int = CPU_COUNT

    def __init__(self, get: Callable[..., Any], n_threads: int = CPU_COUNT) -> None:
        super().__init__()
        self.get, self.n_threads = get, n_threads

    @property
    def crew(self) -> Crew:
        return crew_of(1)

    def compute(self, graph: Graph, keys: list[Any]) -> list[Any]:
        # Dask takes callbacks as (start, start_state, pretask, posttask, finish).
        before_each_task = None, None, lambda *_: self.check(), None, None
        return list(self.get(graph, keys, callbacks=[*Callback.active, before_each_task]))


class ThisThread(Local):
    """For work inside a task, which must wait for no other task."""

    def __init__(self) -> None:
        super().__init__(dask.local.get_sync, 1)

    def map(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        return share(function, values)


class Threads(Local):
    """One crew for all callers. Dask's own scheduler would give each calling thread a pool."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        super().__init__(partial(dask.threaded.get, pool=crew), crew.size)

    @property
    def crew(self) -> Crew:
        return self._crew

    def map(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        """The calling thread works too, which saves a millisecond or two."""

        def checked(value: Any) -> Any:
            self.check()
            return function(value)

        return self.crew.share(checked, values)
