"""An opened input: blocks of rows that workers read, whatever form the data came in."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.io.layout import Layout
from dsom.io.source import Source
from dsom.kernels.values import is_sparse, row_hashes

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from dask.delayed import Delayed

    from dsom.parallel.partitions import Partitions


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of an input. `values` may be the user's own memory: never write to it."""

    # (n, d) float32 or float64, NaN where missing. It is an array, stored by rows or by columns; or
    # a SciPy `csr_array` with sorted columns, no repeats and no stored zeros.
    values: Any
    sample_weight: np.ndarray | None = None  # (n,) float64
    extras: pd.DataFrame | None = None  # the carried columns, indexed from 0
    start: int | None = None  # its first row's place in the input, if no pass is needed to tell
    # (n, d) standard errors: positive and finite, but infinite wherever the value is missing.
    errors: np.ndarray | None = None
    # (n,) of each row as it was stored, if it has been transformed since. The last bits of a
    # logarithm differ between processors, so its result cannot identify the data.
    hashes: np.ndarray | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def sparse(self) -> bool:
        return is_sparse(self.values)

    def with_features(self, more: np.ndarray) -> Block:
        """With these columns after its own."""
        hashes = None if self.hashes is None else self.hashes * np.uint64(7) + row_hashes(more)
        if not self.sparse:
            return replace(self, values=np.hstack([self.values, more]), hashes=hashes)
        from scipy import sparse

        values = sparse.hstack([self.values, sparse.csr_array(more)], "csr")
        return replace(self, values=values, hashes=hashes)

    def part(self, first: int, past: int) -> Block:
        """A view of some rows, without the carried columns."""
        weights = None if self.sample_weight is None else self.sample_weight[first:past]
        start = None if self.start is None else self.start + first
        errors = None if self.errors is None else self.errors[first:past]
        hashes = None if self.hashes is None else self.hashes[first:past]
        return Block(self.values[first:past], weights, None, start, errors, hashes)

    def take(self, rows: np.ndarray) -> Block:
        """A copy of the rows at these positions, without the carried columns."""
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        errors = None if self.errors is None else self.errors[rows]
        # `take` is the faster, but it would first copy an array that is stored by columns.
        by_rows = not self.sparse and self.values.flags.c_contiguous
        return Block(
            self.values.take(rows, 0) if by_rows else self.values[rows], weights, errors=errors
        )

    def concatenate(*blocks: Block) -> Block:
        if len(blocks) == 1:
            return blocks[0]

        def joined(name: str) -> Any:
            parts = [getattr(block, name) for block in blocks]
            if name == "values" and any(map(is_sparse, parts)):
                from scipy import sparse

                return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
            return None if parts[0] is None else np.concatenate(parts)

        extras = None
        if blocks[0].extras is not None:
            import pandas as pd

            extras = pd.concat([block.extras for block in blocks], ignore_index=True)
        return Block(joined("values"), joined("sample_weight"), extras, errors=joined("errors"))

    def name_row(self, row: int) -> str:
        """One of its rows, as a message names it."""
        return "a row" if self.start is None else f"row {self.start + row:,}"

    def __sizeof__(self) -> int:
        # dask.sizeof falls back on this, so nothing needs registering on the workers.
        values = self.values
        stored = (values.data, values.indices, values.indptr) if self.sparse else (values,)
        arrays = *stored, self.sample_weight, self.errors
        extras = 0 if self.extras is None else int(self.extras.memory_usage().sum())
        return sum(array.nbytes for array in arrays if array is not None) + extras


@dataclass(frozen=True, eq=False)
class Samples:
    """The dimensions of xarray input that index samples. Rows run through them in C order."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Coordinates

    def label(self, values: Any, name: str) -> xr.DataArray:
        """One value, or one row of values, per sample, with the samples' coordinates."""
        import xarray as xr

        last = "unit" if "unit" not in (*self.dims, *self.coords) else "map_unit"
        dims = self.dims + (last,) * (values.ndim - 1)
        shaped = values.reshape(self.shape + values.shape[1:])
        return xr.DataArray(shaped, dims=dims, coords=self.coords, name=name)


@dataclass(frozen=True, eq=False)
class Rows:
    """An input as a sequence of blocks. Nothing is read until a block is computed."""

    layout: Layout
    n_rows: int | None  # None where only a pass over the data would tell
    nbytes: int  # an estimate of rows x features x 4, or if sparse of stored values x 12
    lengths: tuple[int, ...] | None  # each block's rows, known whenever n_rows is
    lazy: bool  # the user passed a Dask-backed object
    make_blocks: Callable[[], list[Delayed]] | None = field(default=None, repr=False)
    make_resident: Callable[[], list[Block]] | None = field(default=None, repr=False)
    left_out: dict[str, str] = field(default_factory=dict)  # column -> why
    passthrough: tuple[str, ...] = ()  # what predict's output should carry
    samples: Samples | None = None
    paths: tuple[str, ...] = ()  # the files, stores and folders that are read
    source: Source = field(default=Source(None), repr=False)  # what was opened
    sparse: bool = False

    @cached_property
    def resident(self) -> list[Block] | None:
        """The blocks themselves, if the input is in this process's memory."""
        return self.make_resident() if self.make_resident else None

    @cached_property
    def blocks(self) -> list[Delayed]:
        """One task per block, in input order."""
        if self.make_blocks:
            return self.make_blocks()
        from dask import delayed

        return [delayed(block, pure=False, traverse=False) for block in self.resident or ()]

    def map_blocks(self, name: str, step: Callable[..., Block], *alongside: Rows) -> Rows:
        """These rows, with `step` applied to each block where and when it is read.

        `step` also gets the matching block of each input `alongside`, which is cut as this is.
        """
        inputs = (self, *alongside)

        def resident() -> list[Block]:
            made = [each.make_resident() for each in inputs if each.make_resident]
            return [step(*blocks) for blocks in zip(*made, strict=True)]

        def tasks() -> list[Delayed]:
            matching = zip(*(each.blocks for each in inputs), strict=True)
            return [_task(name, step, *blocks) for blocks in matching]

        if all(each.make_resident for each in inputs):
            return replace(self, make_resident=resident, make_blocks=None)
        return replace(self, make_resident=None, make_blocks=tasks)

    def split_blocks(self, count: int) -> Rows:
        """These rows, with each block cut into `count`."""
        if count <= 1:
            return self
        cuts = [partial(_share, i, count) for i in range(count)]
        lengths = self.lengths and tuple(
            n * (i + 1) // count - n * i // count for n in self.lengths for i in range(count)
        )
        if make := self.make_resident:
            return replace(
                self,
                lengths=lengths,
                make_resident=lambda: [cut(b) for b in make() for cut in cuts],
            )
        tasks = [_task("split", cut, block) for block in self.blocks for cut in cuts]
        return replace(self, lengths=lengths, make_blocks=lambda: tasks)

    def partitions(self) -> Partitions:
        """The blocks, for the current cluster or threads to work on."""
        from dsom.parallel.partitions import Partitions

        resident = self.resident
        return Partitions.of_tasks(self.blocks) if resident is None else Partitions.of(resident)

    def wrap(
        self, per_block: Sequence[Any], dtype: Any, name: str, width: int | None = None
    ) -> Any:
        """Join per-block results, arrays or tasks, in the form that the input came in.

        Where tasks give a row of values per sample, `width` says how many: a lazy array must
        know its shape before anything is computed.
        """
        is_delayed = not isinstance(per_block[0], np.ndarray)
        if is_delayed and self.lazy:
            import dask.array as da

            row = () if width is None else (width,)
            lengths = self.lengths or [np.nan] * len(per_block)
            meta = np.empty((0, *row), dtype)
            chunks = [
                da.from_delayed(task, (n, *row), meta=meta)
                for task, n in zip(per_block, lengths, strict=True)
            ]
            values = da.concatenate(chunks)
        else:
            if is_delayed:
                per_block = computed(per_block)
            values = per_block[0] if len(per_block) == 1 else np.concatenate(per_block)
            values = values.astype(dtype, copy=False)
        return self.samples.label(values, name) if self.samples else values


def _share(i: int, count: int, block: Block) -> Block:
    """The `i`-th of `count` equal parts of a block, with its carried columns."""
    first, past = len(block) * i // count, len(block) * (i + 1) // count
    extras = None if block.extras is None else block.extras[first:past].reset_index(drop=True)
    return replace(block.part(first, past), extras=extras)


def _task(name: str, function: Callable[..., Block], *blocks: Delayed) -> Delayed:
    """A task under a random key, so that Dask never hashes what the function holds."""
    from dask import delayed

    key = f"{name}-{uuid.uuid4().hex}"
    return delayed(function, name=name, traverse=False)(*blocks, dask_key_name=key)


def computed(tasks: Sequence[Delayed]) -> list[Any]:
    """Unlike `dask.compute`, this can be cancelled, and gives up on a stuck worker."""
    from dsom.parallel.partitions import Partitions

    return Partitions.of_tasks(tasks).compute()
