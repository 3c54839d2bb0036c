"""Runs on disk or S3: trees of xarray Datasets, committed so that no kill can tear them."""

from dsom.store.heartbeat import State, Status
from dsom.store.journal import Checkpoint, Superseded
from dsom.store.run import AlreadyFinished, RunStore, list_runs
from dsom.store.secrets import redact
from dsom.store.snapshot import Damaged, Tree
from dsom.store.staged import Staged
from dsom.store.writer import Interrupted, Writer, cause

__all__ = [
    "AlreadyFinished",
    "Checkpoint",
    "Damaged",
    "Interrupted",
    "RunStore",
    "Staged",
    "State",
    "Status",
    "Superseded",
    "Tree",
    "Writer",
    "cause",
    "list_runs",
    "redact",
]
