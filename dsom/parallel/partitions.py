"""Values in partitions, wherever Dask runs them."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from dsom.kernels.blas import one_blas_thread
from dsom.parallel.cluster import Cluster
from dsom.parallel.current import current_executor
from dsom.parallel.dealt import FAN_IN, Dealt
from dsom.parallel.executor import Executor
from dsom.parallel.local import ThisThread
from dsom.parallel.pairwise import PairwiseSum
from dsom.parallel.pairwise import add as add
from dsom.parallel.tasks import EPOCH_GROUP, Graph, argument, new_name, task


@dataclass(frozen=True)
class Partitions:
    """A sequence of values, as a graph that gives them. Nothing runs until it is asked for."""

    graph: Graph
    keys: list[Any]
    executor: Executor
    dealt: Dealt | None = None  # if a cluster keeps just these partitions

    @classmethod
    def of(cls, values: Iterable[Any], executor: Executor | None = None) -> "Partitions":
        name = new_name("partition")
        graph = {(name, i): DataNode((name, i), value) for i, value in enumerate(values)}
        return cls(graph, list(graph), executor or current_executor(resident=True))

    @classmethod
    def of_tasks(cls, tasks: Sequence[Any]) -> "Partitions":
        """One partition for each `dask.delayed` task."""
        graph: Graph = {}
        for layer in {id(x): x for each in tasks for x in _layers(each)}.values():
            graph.update(layer)
        return cls(graph, [each.key for each in tasks], current_executor())

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, indices: Iterable[int]) -> "Partitions":
        return replace(self, keys=[self.keys[i] for i in indices], dealt=None)

    def map(self, name: str, function: Callable[..., Any], *each: Sequence[Any]) -> "Partitions":
        """``function(partition, *its items of each)``. The function enters the graph once.

        All steps on a partition are one task, so that streaming holds one block for each thread.
        """
        shared, name = new_name(f"{name}-with"), new_name(name)
        graph, tasks = self.graph | {shared: DataNode(shared, function)}, []
        for i, (key, *own) in enumerate(zip(self.keys, *each, strict=True)):
            items = (DataNode(None, item) for item in own)
            tasks.append(task((name, i), TaskRef(shared), argument(graph, key), *items))
        return self._extended(graph, tasks)

    def join(self, name: str, function: Callable[..., Any], size: int) -> "Partitions":
        """``function(*partitions)`` for each run of `size` consecutive partitions."""
        graph, name = self.graph.copy(), new_name(name)
        parts = [argument(graph, key, fused=False) for key in self.keys]
        tasks = [task((name, i), function, *parts[i : i + size]) for i in range(0, len(self), size)]
        return self._extended(graph, tasks)

    def compute(self) -> list[Any]:
        return self.executor.compute(self.graph.copy(), self.keys)

    def persist(self) -> "Partitions":
        """Compute the partitions, and keep them where they were computed."""
        if not isinstance(self.executor, Cluster):
            return Partitions.of(self.compute(), self.executor)
        dealt = Dealt(self.executor, self.graph.copy(), self.keys)
        return Partitions(dealt.graph, dealt.keys, self.executor, dealt)

    def release(self) -> None:
        """Free what `persist` kept, even though a traceback still refers to this object."""
        self.graph.clear()

    def map_reduce[T](self, statistic: Callable[[Any], T]) -> T:
        """The sum of ``statistic(partition)``, with the same bytes wherever it is computed."""
        if self.dealt:
            return self.dealt.sum(statistic)
        nodes, terms = [self.graph[key] for key in self.keys], PairwiseSum()
        if all(isinstance(node, DataNode) for node in nodes):
            with one_blas_thread():
                numbers = range(len(nodes))
                if self.executor.map(lambda i: terms.put(i, statistic(nodes[i].value)), numbers):
                    return terms.total()
        parts = self.map("statistics", partial(_term, statistic), range(len(self)))
        return parts.reduce(PairwiseSum.join, FAN_IN).total()

    def reduce(self, merge: Callable[..., Any], fan_in: int) -> Any:
        """``merge(*partitions)`` as a tree, in order."""
        level = self
        while len(level) > 1:
            level = level.join("merge", merge, fan_in)
        return level.compute()[0]

    def run_on_one_worker[T](
        self, name: str, function: Callable[["Partitions"], T], effort: int
    ) -> T:
        """Call `function` inside one task that has all the partitions.

        On a cluster, that spares a small job the scheduler's delay in every epoch.
        """
        if not isinstance(self.executor, Cluster):
            return function(self)
        graph, key = self.graph.copy(), (EPOCH_GROUP, uuid.uuid4().hex, name)
        parts = (argument(graph, part, fused=False) for part in self.keys)
        graph[key] = task(key, partial(_with_partitions, function), *parts)
        return self.executor.compute_on_least_busy(graph, key, effort)

    def run_here[T](self, function: Callable[["Partitions"], T]) -> T:
        """Call `function` in this process, on partitions that are fetched from any cluster."""
        if not isinstance(self.executor, Cluster):
            return function(self)
        return _with_partitions(function, *self.compute())

    def _extended(self, graph: Graph, tasks: list[Task]) -> "Partitions":
        graph.update((each.key, each) for each in tasks)
        return Partitions(graph, [each.key for each in tasks], self.executor)


def _term(statistic: Callable[[Any], Any], partition: Any, number: int) -> PairwiseSum:
    return PairwiseSum().put(number, statistic(partition))


def _with_partitions[T](function: Callable[[Partitions], T], *values: Any) -> T:
    return function(Partitions.of(values, ThisThread()))


def _layers(delayed: Any) -> Iterable[Any]:
    graph = delayed.__dask_graph__()
    return graph.layers.values() if hasattr(graph, "layers") else [graph]
