"""Single passes over raw values, in either float type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dsom.kernels.compiler import kernel

_SLAB = 2**17  # values


@kernel
def add_moments(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """For each feature, over the rows that have it: `out` holds an origin, and gets the weight,
    the sums of offsets from the origin and of their squares, and the least and greatest value."""
    origin, mass, first, second, low, high = out[0], out[1], out[2], out[3], out[4], out[5]
    for i in range(len(values)):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0:
            continue
        for k in range(values.shape[1]):
            value = np.float64(values[i, k])
            present = value == value
            offset = value - origin[k] if present else 0.0
            mass[k] += weight if present else 0.0
            first[k] += weight * offset
            second[k] += weight * offset * offset
            low[k] = value if value < low[k] else low[k]
            high[k] = value if value > high[k] else high[k]


@kernel
def shift_and_scale(
    values: np.ndarray, centre: np.ndarray, gain: np.ndarray, out: np.ndarray
) -> int:
    """``out = (values - centre) * gain``, rounded once. Counts the results that are not finite."""
    bad = 0
    for i in range(len(values)):
        for k in range(values.shape[1]):
            out[i, k] = (values[i, k] - centre[k]) * gain[k]
            bad += not abs(out[i, k]) < np.inf
    return bad


@kernel
def hash_rows(values: np.ndarray, out: np.ndarray) -> None:
    """64 bits for each row, from its numbers alone: float32 and float64 copies of it agree."""
    for i in range(len(values)):
        mixed = np.uint64(0)
        for k in range(values.shape[1]):
            value = np.float64(values[i, k]) + 0.0  # -0 is 0
            word = np.float64(value if value == value else np.inf).view(np.uint64)
            word = (word ^ word >> np.uint64(32)) + np.uint64(k + 1) * np.uint64(0x9E3779B97F4A7C15)
            word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            mixed += word ^ word >> np.uint64(31)
        out[i] = mixed


def row_hashes(values: Any) -> np.ndarray:
    """64 bits for each row, dense or sparse, from its numbers and their columns alone."""
    if is_sparse(values):
        of_columns = row_hashes(np.arange(values.shape[1], dtype=float)[:, None]) | np.uint64(1)
        entries = row_hashes(values.data[:, None]) * of_columns[values.indices]
        return np.diff(np.r_[np.uint64(0), entries.cumsum()][values.indptr]) + np.uint64(1)
    out = np.empty(len(values), np.uint64)
    for rows, slab in slabs(values):
        hash_rows(slab, out[rows])
    return out


def slabs(values: np.ndarray, run: slice = slice(None)) -> Iterator[tuple[slice, np.ndarray]]:
    """A run of rows, in parts in C order. A table's columns are transposed a cacheful at a time."""
    if values.flags.c_contiguous or not values.flags.f_contiguous:
        yield run, read_only(np.ascontiguousarray(values[run]))
        return
    first, past, _ = run.indices(len(values))
    slab = np.empty((max(_SLAB // values.shape[1], 16), values.shape[1]), values.dtype)
    for start in range(first, past, len(slab)):
        rows = slab[: past - start]
        _transpose(read_only(values.T), start, rows)
        yield slice(start, start + len(rows)), read_only(rows)


@kernel
def _transpose(columns: np.ndarray, start: int, rows: np.ndarray) -> None:
    """In strips of rows that stay in the first-level cache, which NumPy's copy does not do."""
    for first in range(0, len(rows), 64):
        part = rows[first : first + 64]
        for k in range(len(columns)):
            column = columns[k, start + first :]
            for i in range(len(part)):
                part[i, k] = column[i]


def is_sparse(values: Any) -> bool:
    """Of rows or their sums, which are a NumPy array otherwise. This spares importing SciPy."""
    return not isinstance(values, np.ndarray)


def as_dense(sums: Any) -> np.ndarray:
    """For what is no larger than the map."""
    return sums.toarray("C") if is_sparse(sums) else np.ascontiguousarray(sums)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written, so that a kernel is compiled for one kind of array."""
    view = array.view()
    view.flags.writeable = False
    return view


def least(table: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's `k` least values, lowest first in a tie; and those values."""
    places = table.argmin(axis=1, keepdims=True) if k == 1 else table.argsort(kind="stable")[:, :k]
    return places, np.take_along_axis(table, places, axis=1)
