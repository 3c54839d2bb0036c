"""Work on one chunk, shared with whichever threads are idle. No result depends on who did what."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

PIECE_COST = 2**24  # multiply-adds, or their time: less does not repay waking a thread
VALUE_COST = 64  # of one pass over a value in memory


class _ThisThread(threading.local):
    crew: "Crew | None" = None
    seated = False


_this_thread = _ThisThread()


class Crew(Executor):
    """Threads with as many *seats*. Whoever computes holds one, so the cores are never overrun.

    A thread that shares work does it too, and offers each seat that is free, or falls free, to a
    helper. So work may be shared from within shared work, and nobody spins.
    """

    def __init__(self, size: int) -> None:
        self.size = self._max_workers = size  # The second name is the one that Dask reads.
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="dask-dsom")
        self._seats = threading.Semaphore(size)

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._pool.submit(self.run, function, *args, **kwargs)

    def run[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function` in a seat."""
        if _this_thread.seated:
            return function(*args, **kwargs)
        self._seats.acquire()
        return self._in_seat(function, *args, **kwargs)

    def share[T](self, function: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
        """`function` of each value. They are started in order."""
        results: dict[int, T] = {}
        helpers: list[Future[None]] = []
        waiting = iter(range(len(values)))

        def work(recruit: Callable[[int], None] | None = None) -> None:
            try:
                for i in waiting:
                    if recruit:
                        recruit(len(values) - i - 1)
                    results[i] = function(values[i])
            finally:  # after an error, leave the others nothing to start
                list(waiting)

        # If `work` named itself, the cycle would keep the values alive until the next collection.
        def recruit(left: int) -> None:
            while len(helpers) < left and self._free_seat():
                helpers.append(self._pool.submit(self._in_seat, work))

        try:
            self.run(work, recruit)
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            for _ in range(len(helpers) - len(started)):
                self._seats.release()
        for helper in started:
            helper.result()
        return [results[i] for i in range(len(values))]

    def start[T](self, function: Callable[[], T]) -> Callable[[], T] | None:
        """What waits for `function`'s result, if there is a seat for it and one for the caller."""
        if self.size < 2 or not self._free_seat():
            return None
        future = self._pool.submit(self._in_seat, function)

        def result() -> T:
            if not future.cancel():
                return future.result()
            self._seats.release()
            return function()

        return result

    @contextmanager
    def at_hand(self) -> Iterator[None]:
        """Have this thread share its work with this crew."""
        before, _this_thread.crew = _this_thread.crew, self
        try:
            yield
        finally:
            _this_thread.crew = before

    def _free_seat(self) -> bool:
        return self._seats.acquire(blocking=False)

    def _in_seat[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function` in a seat that has been taken for it, and free that."""
        _this_thread.seated = True
        try:
            with self.at_hand():
                return function(*args, **kwargs)
        finally:
            _this_thread.seated = False
            self._seats.release()


def is_seated() -> bool:
    """A thread that holds a seat must not wait for tasks, which may need that seat."""
    return _this_thread.seated


def share[T](function: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
    """`function` of each value, with this thread's crew if it has one."""
    if _this_thread.crew is None or len(values) < 2:
        return [function(value) for value in values]
    return _this_thread.crew.share(function, values)


def alongside[T](function: Callable[[], T]) -> Callable[[], T]:
    """Start `function` if a thread is idle. The result waits for it, or else calls it."""
    crew = _this_thread.crew
    return (crew and crew.start(function)) or function


def runs(length: int, step: int) -> list[slice]:
    """For work whose last bits may depend on where it is cut, such as a matrix product."""
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def portions(length: int, cost: float, multiple: int = 1) -> list[slice]:
    """For work that gives the same wherever it is cut: two runs for each thread, if they repay it.

    Each item has this `cost`. A run that is long enough holds a `multiple` of items.
    """
    n_threads = _this_thread.crew.size if _this_thread.crew else 1
    count = min(int(length * cost / PIECE_COST), 2 * n_threads - 2) or 1
    step = -(-length // count) or 1
    return runs(length, -(-step // multiple) * multiple if 2 * step > multiple else step)


def product(rows: Any, columns: np.ndarray) -> np.ndarray:
    """``rows @ columns``, shared by runs of rows if they are an array."""
    if not isinstance(rows, np.ndarray):
        return rows @ columns
    out = np.empty((len(rows), columns.shape[1]), np.result_type(rows, columns))
    step = max(PIECE_COST // (columns.size + VALUE_COST * len(columns)), 128)
    share(lambda run: np.matmul(rows[run], columns, out=out[run]), runs(len(rows), step))
    return out
