"""Sparse rows in working units.

Centring would fill every zero, so a row is its stored values plus a share of one common offset.
Usually there is no offset: the centre is a median, which is 0 wherever most rows store nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator

from dsom.kernels.codebook import Codebook
from dsom.kernels.sparse.pairs import measure_pairs
from dsom.kernels.sparse.search import Entries, Units, all_scores, least_scores
from dsom.kernels.values import least, read_only

_COMMON = 1 / 4  # of the rows: a feature that so many store is centred in them all
_CANCELLED = 2.0**-30  # of |x|^2 + |w|^2: a squared distance below this has lost too many digits
_ROUNDING = 2.0**-88  # of the same: below this, the unit is the row but for the rounding of a mean
_PAIRS = 2**21  # of a row and a unit, held at once


@dataclass(eq=False)
class SparseRows:
    """Row i is ``stored[i] + shares[i] * offset``."""

    stored: csr_array  # (rows, features) float64. Its indices may be the user's own memory.
    offset: np.ndarray  # (features,)
    shares: np.ndarray  # (rows,), and 0 for a row that has no winner

    @classmethod
    def of(cls, values: csr_array, centre: np.ndarray, gain: np.ndarray) -> "SparseRows":
        """``(values - centre) * gain``."""
        ones = np.ones(values.shape[0])
        if centre.any():
            # An offset would cancel against a common feature's values, and cost them digits.
            common = np.bincount(values.indices, minlength=len(centre)) >= _COMMON * len(ones)
            values, centre = values - outer(ones, centre * common), centre * ~common
        return cls(with_data(values, values.data * gain[values.indices]), -centre * gain, ones)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    def __len__(self) -> int:
        return len(self.shares)

    def __getitem__(self, rows: Any) -> "SparseRows":
        return SparseRows(self.stored[rows], self.offset, self.shares[rows])

    def __sizeof__(self) -> int:
        return 12 * self.stored.nnz + 24 * len(self) + 12 * len(self.offset)

    @property
    def empty(self) -> np.ndarray:
        """(rows,): whether the row has no winner."""
        return self.shares == 0

    @property
    def is_in_range(self) -> bool:
        """Whether float32 would hold every value, as it must for dense rows."""
        data, limit = self.stored.data, np.finfo(np.float32).max
        return bool(-limit < data.min(initial=0) and data.max(initial=0) < limit)

    def normalize(self) -> None:
        """Give each row length 1, in place. A row of zeros has no direction, and becomes empty."""
        lengths = np.sqrt(self._squares())
        factors = np.divide(1, lengths, out=np.zeros(len(self)), where=lengths > 0)
        self.stored.data *= factors.repeat(np.diff(self.stored.indptr))
        self.shares *= factors

    def squared(self) -> "SparseRows":
        """Every value's square."""
        stored = self.stored
        shift = self.shares.repeat(np.diff(stored.indptr)) * self.offset[stored.indices]
        data = stored.data * (stored.data + 2 * shift)
        return SparseRows(with_data(stored, data), self.offset**2, self.shares**2)

    def to_dense(self) -> np.ndarray:
        """For a few rows that become units."""
        rows = self.stored.toarray()
        if self.offset.any():
            rows += np.outer(self.shares, self.offset)
        return rows

    def sums(self, members: csr_array) -> csr_array:
        """``members @ rows``, where `members` is (groups, rows)."""
        sums = members @ self.stored
        return sums + outer(members @ self.shares, self.offset) if self.offset.any() else sums

    def times(self, columns: np.ndarray) -> np.ndarray:
        """``rows @ columns``, in the columns' precision."""
        products = with_data(self.stored, self.stored.data.astype(columns.dtype)) @ columns
        return products + np.outer(self.shares, self.offset @ columns)

    def mean(self, weights: np.ndarray) -> np.ndarray:
        return (weights @ self.stored + weights @ self.shares * self.offset) / weights.sum()

    def about(self, mean: np.ndarray, factors: np.ndarray) -> LinearOperator:
        """``(rows - mean) * factors[:, None]``, as something to multiply by."""
        shifts = np.stack([self.offset, -mean])
        shares, factors = np.column_stack([self.shares, np.ones(len(self))]), factors[:, None]

        def times(columns: np.ndarray) -> np.ndarray:
            columns = columns.reshape(self.shape[1], -1)
            return factors * (self.stored @ columns + shares @ (shifts @ columns))

        def transposed_times(columns: np.ndarray) -> np.ndarray:
            columns = factors * columns.reshape(len(self), -1)
            return self.stored.T @ columns + shifts.T @ (shares.T @ columns)

        return LinearOperator(self.shape, times, transposed_times, times, float, transposed_times)

    def nearest(self, codebook: Codebook, k: int) -> tuple[np.ndarray, np.ndarray]:
        """(rows, k): the nearest units and their squared distances; -1 and NaN if it is empty."""
        winners, squared = least_scores(self._entries, self._units(codebook), k)
        squared += self.squared_lengths[:, None]
        cancelled = squared < _CANCELLED * (self._sizes[:, None] + codebook.squares[winners])
        # Scores that cancel may also have put the units in the wrong order.
        if len(unsure := np.flatnonzero(cancelled.any(axis=1))):
            for run, rows in self[unsure].runs(len(codebook.weights)):
                winners[unsure[run]], squared[unsure[run]] = least(
                    rows.squared_distances(codebook), k
                )
        winners[self.empty] = -1
        return winners, squared

    def squared_distances(self, codebook: Codebook) -> np.ndarray:
        """(rows, units), with NaN for an empty row."""
        entries, units = self._entries, self._units(codebook)
        squared = all_scores(entries, units)
        squared += self.squared_lengths[:, None]
        sizes = self._sizes[:, None] + codebook.squares
        columns, rows = np.nonzero((squared < _CANCELLED * sizes).T)
        if len(rows):
            measured = measure_pairs(entries, self.offset, units.weights, rows, columns)
            squared[rows, columns] = np.where(
                measured < _ROUNDING * sizes[rows, columns], 0, measured
            )
        return squared

    def runs(self, n_units: int) -> Iterator[tuple[slice, "SparseRows"]]:
        """The rows in runs, so that no table of them all by all units is made."""
        step = max(_PAIRS // n_units, 1)
        for first in range(0, len(self), step):
            yield slice(first, first + step), self[first : first + step]

    def _squares(self) -> np.ndarray:
        stored = self.stored
        squares = with_data(stored, np.square(stored.data)) @ np.ones(self.shape[1])
        if self.offset.any():
            across = 2 * (stored @ self.offset) + self.shares * (self.offset @ self.offset)
            squares = np.maximum(squares + self.shares * across, 0)
        return squares

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """(rows,), with NaN for an empty row."""
        return np.where(self.empty, np.nan, self._squares())

    @cached_property
    def _sizes(self) -> np.ndarray:
        """(rows,): what a row's rounding is in proportion to. Its values may cancel the offset."""
        return self.squared_lengths + self.shares**2 * (self.offset @ self.offset)

    def _units(self, codebook: Codebook) -> Units:
        weights = np.asarray(codebook.weights, float)
        along = np.vecdot(weights, self.offset) if self.offset.any() else np.zeros(len(weights))
        return Units(weights, codebook.squares, along)

    @cached_property
    def _used(self) -> tuple[np.ndarray, np.ndarray]:
        occurs = np.zeros(self.shape[1], bool)
        occurs[self.stored.indices] = True
        return np.flatnonzero(occurs).astype(np.uint32), (occurs.cumsum() - 1).astype(np.uint32)

    @property
    def _entries(self) -> Entries:
        stored = self.stored
        columns = stored.indices.astype(np.int32, copy=False).view(np.uint32)
        arrays = stored.indptr.astype(np.uint64), columns, stored.data, self.shares, *self._used
        return Entries(*(read_only(np.ascontiguousarray(each)) for each in arrays))


def csr_of(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    """A matrix on these very arrays. SciPy's constructor copies a view of a much larger array."""
    matrix = csr_array((len(starts) - 1, width), dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts.astype(indices.dtype)
    return matrix


def with_data(matrix: csr_array, data: np.ndarray) -> csr_array:
    """Other values in the same places."""
    return csr_of(data, matrix.indices, matrix.indptr, matrix.shape[1])


def outer(column: np.ndarray, row: np.ndarray) -> csr_array:
    product = csr_array(column[:, None]) @ csr_array(row[None])
    product.sort_indices()
    return product


def membership(winners: np.ndarray, weights: np.ndarray | None, n_units: int) -> csr_array:
    """(units, rows): each row's weight at its winner. A row whose winner is -1 is left out."""
    rows = np.flatnonzero(winners >= 0).astype(np.int32)
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    return csr_array((weights, (winners[rows].astype(np.int32), rows)), (n_units, len(winners)))
