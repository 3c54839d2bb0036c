"""Runs on disk or S3: trees of xarray Datasets, committed so that no kill can tear them."""

from dsom.store.heartbeat import State, Status
from dsom.store.journal import Checkpoint, Superseded
from dsom.store.run import AlreadyFinished, RunStore, list_runs
from dsom.store.secrets import redact
from dsom.store.snapshot import Damaged, Tree
from dsom.store.writer import Writer

__all__ = [
    "AlreadyFinished",
    "Checkpoint",
    "Damaged",
    "RunStore",
    "State",
    "Status",
    "Superseded",
    "Tree",
    "Writer",
    "list_runs",
    "redact",
]
