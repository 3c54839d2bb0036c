"""A detached job's thread on the scheduler, where it is an ordinary client.

It submits the driver, and submits it again when its worker is lost. It holds the lease while no
driver does, so that a queued run has a heartbeat which stops with the scheduler's. And it records a
failure that the driver could not.
"""

import copy
import random
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from dsom.errors import Cancelled, DsomError
from dsom.parallel.cluster import asking_for_a_worker
from dsom.parallel.watch import POLL, watching
from dsom.parallel.workers import Workers
from dsom.progress import Progress
from dsom.service.driver import drive
from dsom.store import Interrupted, RunStore, Superseded, Writer, heartbeat

_TRIES = 30  # of a request to the store
DEATHS = 10  # of a driver's worker, that are forgiven between one checkpoint and the next

_lock = threading.Lock()
_clients: dict[str, Any] = {}  # by the scheduler's id
_users: Counter[str] = Counter()


def adopt(location: str, origin: dict[str, Any], token: str, dask_scheduler: Any) -> None:
    """Take the job from a client that may now leave."""

    def supervise() -> None:
        with suppress(Superseded), _client_of(dask_scheduler) as client:
            Supervisor(client, RunStore(location), origin, token).run()

    threading.Thread(target=supervise, name="dsom-supervisor", daemon=True).start()


class Supervisor:
    def __init__(self, client: Any, store: RunStore, origin: dict[str, Any], token: str) -> None:
        self._client, self._workers = client, Workers.of(client)
        self._store, self._origin, self._token = store, origin, token
        self._writer: Writer | None = None  # while the run is queued
        self._promised_at = time.monotonic()

    def run(self) -> None:
        try:
            with watching(self._attend):
                self._drive_to_the_end()
            self._let_go(None)
        except (Superseded, Cancelled) as error:
            self._let_go(error)
        except (CancelledError, OSError):
            self._let_go(Interrupted("the scheduler has closed"))
        except Exception as error:
            # `succeed` raises `Superseded` if the driver has already recorded the failure.
            self._let_go(None)
            self._writer = _through_outages(lambda: self._store.succeed(self._token))
            self._let_go(error)

    def _drive_to_the_end(self) -> None:
        deaths: Counter[str | None] = Counter()  # by the checkpoint that the run had reached
        while not self._drive_on(self._choose_worker()):
            self._queue_again()
            kept = _through_outages(self._store.checkpoints)
            deaths[latest := kept[-1].name if kept else None] += 1
            if deaths[latest] > DEATHS:
                raise DsomError(
                    f"the driver's worker died over {DEATHS} times with no progress, most likely "
                    "for lack of memory: see the workers' logs, give them more, and resume"
                )

    def _choose_worker(self) -> str:
        """A job may queue for a cluster's first worker for ever, but not behind unfit ones."""
        self._keep_queued()
        if not (ready := self._workers.ready()):
            with asking_for_a_worker(self._client):
                since = time.monotonic()
                while not (ready := self._workers.ready()):
                    self._keep_queued()
                    since = since if self._workers.all() else time.monotonic()
                    self._workers.give_up_after(time.monotonic() - since)
                    time.sleep(POLL)
        return random.choice(list(ready))

    def _drive_on(self, worker: str) -> bool:
        """Whether the job came to an end there, rather than losing the worker."""
        from distributed import KilledWorker

        # It is pinned, so that only this thread starts it again. It gives up its thread at once,
        # so it may pass the tasks of running jobs.
        how = {"key": f"dsom-driver-{uuid.uuid4().hex}", "workers": [worker], "priority": 1}
        driver = self._client.submit(drive, self._store.location, self._origin, self._token, **how)
        started = False
        try:
            # Once it has started, it is for the driver to judge a pause of its worker.
            while worker in (self._workers.all() if started else self._workers.ready()):
                with suppress(TimeoutError):
                    driver.exception(POLL)
                if driver.done():
                    return driver.result()
                started = started or not self._keep_queued()
                self._attend()
        except KilledWorker:
            pass
        finally:
            driver.release()
        return False

    def _attend(self) -> None:
        """Heed a cancel, and answer for a silent driver: Dask takes minutes to give up a worker."""
        if self._writer and self._writer.cancel_requested:
            raise Cancelled
        if not self._writer and time.monotonic() - self._promised_at > heartbeat.STALE_AFTER / 4:
            with suppress(DsomError):
                self._store.promise_restart(self._token)
            self._promised_at = time.monotonic()

    def _keep_queued(self) -> bool:
        """Hold the lease, unless a driver has it. An outage of the store changes nothing."""
        try:
            if self._writer and self._writer.superseded:
                self._let_go(None)
            self._writer = self._writer or self._store.succeed(self._token, "queued")
        except Superseded:
            raise
        except DsomError:
            return True
        if self._writer:
            if self._writer.cancel_requested:
                raise Cancelled
            left_out = self._workers.left_out()
            self._writer.progress(Progress("queued").to_json() | {"left_out": left_out})
        return self._writer is not None

    def _queue_again(self) -> None:
        """Take the lease from a lost driver, whose last heartbeat may still look fresh."""
        self._let_go(None)
        self._writer = _through_outages(lambda: self._store.succeed(self._token))
        self._let_go(Interrupted("the driver's worker was lost"))
        self._keep_queued()

    def _let_go(self, error: Exception | None) -> None:
        """End the run with `error`, or with None leave it as it is."""
        writer, self._writer = self._writer, None
        with suppress(DsomError):  # an outage, in which the heartbeat goes stale by itself
            if writer and error:
                writer.__exit__(type(error), error, None)
            elif writer:
                writer.hand_over()


def _through_outages[T](ask: Callable[[], T]) -> T:
    """The store rides out minutes of an outage by itself, so a few more tries are enough."""
    for _ in range(_TRIES - 1):
        try:
            return ask()
        except Superseded:
            raise
        except DsomError:
            time.sleep(1)
    return ask()


@contextmanager
def _client_of(scheduler: Any) -> Iterator[Any]:
    """One client for all the jobs of a scheduler, for as long as there are any."""
    from distributed import Client

    with _lock:
        if not _users[scheduler.id]:
            # Workers accept the scheduler's own certificate, and it may have been given no other.
            own, security = scheduler.security, copy.copy(scheduler.security)
            security.tls_client_cert = own.tls_scheduler_cert
            security.tls_client_key = own.tls_scheduler_key
            how = {"security": security, "set_as_default": False, "name": "dsom-supervisor"}
            _clients[scheduler.id] = Client(scheduler.address, **how)
        _users[scheduler.id] += 1
    try:
        yield _clients[scheduler.id]
    finally:
        with _lock:
            _users[scheduler.id] -= 1
            if not _users[scheduler.id]:
                _clients.pop(scheduler.id).close()
