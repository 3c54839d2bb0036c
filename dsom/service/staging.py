"""A job without its client: files are opened again, and data in memory is staged in the store."""

import io
import zipfile
from dataclasses import replace
from functools import partial
from typing import Any

import dask.threaded
import numpy as np
from dask import delayed
from scipy.sparse import csr_array

from dsom.io.layout import Layout
from dsom.io.rows import Block, Rows
from dsom.io.source import Source
from dsom.parallel.local import Local
from dsom.run import StoredRun
from dsom.store import RunStore, Staged
from dsom.training.job import Job, make_job
from dsom.training.stored import given_arrays

_STAGED_AS = {"source": "data", "validation": "validation"}
_ARRAYS = {
    "arr_0": "values",
    "arr_1": "sample_weight",
    "errors": "errors",
    "hashes": "hashes",
}  # of a staged block


def stage(job: Job, store: RunStore) -> dict[str, Any]:
    """Copy what is in memory to the store. Returns the job's origin, with its URLs' credentials."""
    origin = job.origin()
    for name, rows in (("source", job.data), ("validation", job.validation)):
        if rows and _is_staged(origin, name):
            _stage(rows, store.staged(_STAGED_AS[name]))
        elif rows:
            origin[name]["data"] = rows.source.locations
    return origin


def stored_job(store: RunStore, origin: dict[str, Any] | None = None) -> Job:
    """The store's job, on the data at `origin`, or where its latest checkpoint found it."""
    summary = StoredRun(store).summary
    origin = origin or summary["origin"]

    def data(name: str) -> Any:
        source = Source(**origin[name]) if isinstance(origin[name], dict) else Source(None)
        if _is_staged(origin, name):
            return replace(_load(store.staged(_STAGED_AS[name])), source=source)
        return source

    how = {"store": store.location, "checkpoint_every": origin["checkpoint_every"]}
    validation = origin["validation"] and data("validation")
    settings = summary["settings"] | given_arrays(store) | how
    return make_job(settings, data("source"), origin["sample_weight"], validation)


def _is_staged(origin: dict[str, Any], name: str) -> bool:
    weights_in_memory = name == "source" and origin["sample_weight"] is True
    return weights_in_memory or not isinstance(origin[name], dict)


def _stage(rows: Rows, staged: Staged) -> None:
    """Block by block, so that the run has the very bytes that `fit` would give."""
    if staged.sealed:
        return
    blocks = rows.partitions()
    if rows.resident is not None:  # It need not go to the workers first.
        blocks = replace(blocks, executor=Local(dask.threaded.get))
    lengths = blocks.map("stage", partial(_write, staged), range(len(blocks))).compute()
    layout = rows.layout.to_dataset(np.zeros((1, rows.layout.n_features)), ["row"])
    about = {"lengths": lengths, "nbytes": rows.nbytes, "sparse": rows.sparse}
    staged.seal({"layout": layout}, about)


def _load(staged: Staged) -> Rows:
    tree, about = staged.index()
    lengths = tuple(about["lengths"])
    blocks = [delayed(_read)(staged, i) for i in range(len(lengths))]
    layout, _ = Layout.from_dataset(tree["layout"])
    rows = Rows(layout, sum(lengths), about["nbytes"], lengths, False, lambda: blocks)
    return replace(rows, sparse=about.get("sparse", False))


def _write(staged: Staged, block: Block, number: int) -> int:
    file = io.BytesIO()
    arrays: dict[str, Any] = {key: getattr(block, name) for key, name in _ARRAYS.items()}
    if block.sparse:
        arrays |= {name: getattr(block.values, name) for name in ("indices", "indptr", "shape")}
        arrays["arr_0"] = block.values.data
    np.savez(file, **{key: array for key, array in arrays.items() if array is not None})
    staged.put(number, file.getvalue())
    return len(block)


def _read(staged: Staged, number: int) -> Block:
    try:
        arrays = dict(np.load(io.BytesIO(staged.get(number)), allow_pickle=False))
    except (zipfile.BadZipFile, ValueError, EOFError):  # The format checks its own CRC.
        raise staged.damaged() from None
    if "indices" in arrays:
        stored = arrays["arr_0"], arrays.pop("indices"), arrays.pop("indptr")
        arrays["arr_0"] = csr_array(stored, tuple(arrays.pop("shape")))
    return Block(**{_ARRAYS[key]: array for key, array in arrays.items()})
