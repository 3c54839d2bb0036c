"""Where a command's work runs."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dsom.cli.summary import note
from dsom.errors import DsomError, InvalidValue


def cluster_options(parser: ArgumentParser, embedded: bool = True) -> None:
    group = parser.add_argument_group("cluster (by default, threads in this process)")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--scheduler", metavar="ADDRESS", help="Or set DASK_SCHEDULER_ADDRESS.")
    either.add_argument("--scheduler-file", metavar="FILE", help="As Dask's scheduler writes it.")
    if embedded:
        either.add_argument("--workers", metavar="N", type=int, help="Start these on loopback.")


@contextmanager
def cluster(args: Namespace) -> Iterator[Any]:
    """The current client for the block, or None for threads."""
    import dask

    workers = getattr(args, "workers", None)
    address = args.scheduler or dask.config.get("scheduler-address", None)
    if workers is None and not (address or args.scheduler_file):
        yield None
        return
    from distributed import Client

    with ExitStack() as stack:
        if workers is not None:
            where = {"address": stack.enter_context(_embedded(workers))}
        elif args.scheduler_file:
            if not os.path.isfile(args.scheduler_file):  # Dask would wait for ever.
                raise InvalidValue(f"there is no {args.scheduler_file}: start the scheduler first")
            where = {"scheduler_file": args.scheduler_file}
        else:
            where = {"address": address}
        try:
            client = stack.enter_context(Client(**where))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise DsomError(
                f"cannot reach the scheduler ({error}): check its address, and for tls:// the "
                "certificates in Dask's configuration"
            ) from None
        yield client


def _embedded(workers: int) -> Any:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    if workers < 1:
        raise InvalidValue(f"--workers must be 1 or more, not {workers}")
    note(f"Starting {workers} worker(s).")
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(CPU_COUNT // workers, 1),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,  # A task's error reaches the user as our message.
    )
