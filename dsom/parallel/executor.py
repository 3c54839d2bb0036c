"""What partitions ask of the place where work runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from dsom.kernels.threads import Crew
from dsom.parallel.tasks import Graph, local_crew
from dsom.parallel.watch import current_check


class Executor(ABC):
    """Threads in this process, or a cluster."""

    client: Any = None  # the cluster's `distributed.Client`

    def __init__(self) -> None:
        self._check = current_check()

    @property
    @abstractmethod
    def n_threads(self) -> int: ...

    @property
    def crew(self) -> Crew:
        """The threads for what is done in this process between passes, such as the update."""
        return local_crew()

    @abstractmethod
    def compute(self, graph: Graph, keys: list[Any]) -> list[Any]:
        """The values of `keys`, here."""

    def map(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any] | None:
        """`function` of each value with no task graph, or None if this executor needs one."""
        return None

    def check(self) -> None:
        """Raise if the job is to stop."""
        if check := current_check() or self._check:
            check()
