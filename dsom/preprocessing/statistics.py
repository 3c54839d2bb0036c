"""The first pass over the data: its size, each feature's moments, and its fingerprint."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from dsom.errors import DsomError, InvalidValue
from dsom.io.layout import Layout
from dsom.io.rows import Block
from dsom.kernels.values import add_moments, read_only, row_hashes, slabs
from dsom.metrics import METRICS, Metric
from dsom.preprocessing import sparse

_BASE = 0x9E3779B97F4A7C15  # odd, so that no power of it vanishes modulo 2^64
_MODULUS = 2**64


class Moments(NamedTuple):
    """For each feature, over the rows that have it, with sample weights."""

    mass: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray  # the sum of squares about the mean
    low: np.ndarray
    high: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.where(self.low < self.high, self.scatter, 0) / np.maximum(self.mass, 1e-300)

    def merge(self, other: "Moments") -> "Moments":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(*pooled(self[:3], other[:3]), low, high)


Spread = tuple[np.ndarray, np.ndarray, np.ndarray]  # mass, mean and scatter


def pooled(first: Spread, second: Spread) -> Spread:
    """Chan's update, which does not cancel far from the origin."""
    (mass, mean, scatter), (more_mass, more_mean, more_scatter) = first, second
    total, step = mass + more_mass, more_mean - mean
    share = more_mass / np.maximum(total, 1e-300)
    return total, mean + step * share, scatter + more_scatter + step * share * step * mass


@dataclass(frozen=True)
class DataStats:
    """Of one block, or of several in order."""

    moments: Moments
    lengths: tuple[int, ...]  # each block's rows
    usable: tuple[int, ...]  # those that training counts
    hashes: tuple[int, ...]
    weight: float  # of the usable rows
    lightest: float
    has_gap: np.ndarray  # (features,): whether a usable row lacks it
    infinite: tuple[int, int] | None  # the row and feature of the first infinity
    stored: int | None = None  # how many values the blocks store, if they are sparse

    @classmethod
    def of(
        cls, block: Block, metric: Metric = METRICS["euclidean"], fingerprint: bool = False
    ) -> "DataStats":
        if block.sparse:
            return cls._of_sparse(block, metric, fingerprint)
        values, weights = (
            block.values,
            np.empty(0) if block.sample_weight is None else block.sample_weight,
        )
        sums = np.zeros((6, values.shape[1]))
        sums[4], sums[5] = np.inf, -np.inf
        # Offsets are taken from a value of the data's own, so that their squares do not cancel.
        some = values[:: len(values) // 16 + 1] if not len(weights) else values[weights > 0][:16]
        origin = np.fmin.reduce(some, axis=0, initial=np.inf)
        sums[0] = np.where(np.isfinite(origin), origin, 0)
        for run, slab in slabs(values):
            add_moments(slab, read_only(weights[run]), sums)
        origin, mass, first, second, low, high = sums

        infinite = None
        if np.isposinf(high).any() or np.isneginf(low).any():
            infinite = divmod(int(np.isinf(values).argmax()), values.shape[1])
        with np.errstate(all="ignore"):
            shift = first / np.maximum(mass, 1e-300)
            moments = Moments(
                mass, origin + shift, np.maximum(second - first * shift, 0), low, high
            )

        n_usable, has_gap = len(values), np.zeros(values.shape[1], bool)
        if metric.keeps_origin or len(weights) or mass.min() < len(values):
            rows = usable_rows(block, metric)
            n_usable, has_gap = len(rows), np.isnan(values)[rows].any(axis=0)
            weights = weights[rows] if len(weights) else weights
        return cls(
            moments,
            (len(values),),
            (n_usable,),
            (block_hash(block) if fingerprint else 0,),
            float(n_usable if block.sample_weight is None else weights.sum()),
            1.0 if block.sample_weight is None else float(weights.min(initial=np.inf)),
            has_gap,
            infinite,
        )

    @classmethod
    def _of_sparse(cls, block: Block, metric: Metric, fingerprint: bool) -> "DataStats":
        rows = usable_rows(block, metric)
        weights = np.ones(len(rows)) if block.sample_weight is None else block.sample_weight[rows]
        return cls(
            Moments(*sparse.moments(block.values, block.sample_weight)),
            (len(block),),
            (len(rows),),
            (block_hash(block) if fingerprint else 0,),
            float(weights.sum()),
            float(weights.min(initial=np.inf)),
            sparse.has_gap(block.values),
            sparse.first_infinity(block.values),
            block.values.nnz,
        )

    @classmethod
    def join(cls, *parts: "DataStats") -> "DataStats":
        starts = np.cumsum([0, *(part.n_rows for part in parts)])
        infinities = [
            (int(start) + part.infinite[0], part.infinite[1])
            for start, part in zip(starts, parts, strict=False)
            if part.infinite
        ]
        stored = [part.stored for part in parts if part.stored is not None]
        with np.errstate(all="ignore"):
            moments = reduce(Moments.merge, (part.moments for part in parts))
        return cls(
            moments,
            sum((part.lengths for part in parts), ()),
            sum((part.usable for part in parts), ()),
            sum((part.hashes for part in parts), ()),
            sum(part.weight for part in parts),
            min(part.lightest for part in parts),
            np.any([part.has_gap for part in parts], axis=0),
            infinities[0] if infinities else None,
            sum(stored) if stored else None,
        )

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def n_usable(self) -> int:
        return sum(self.usable)

    @property
    def sparse(self) -> bool:
        return self.stored is not None

    @property
    def width(self) -> int:
        """How many values a row usually holds."""
        return len(self.has_gap) if self.stored is None else self.stored // max(self.n_rows, 1) + 1

    def stored_in(self, n_rows: int) -> int | None:
        """About how many values so many of its rows store, if they are sparse."""
        return self.stored and self.stored * n_rows // self.n_rows

    @property
    def gaps(self) -> np.ndarray:
        """The features that some rows have and others lack."""
        return np.flatnonzero(self.has_gap & (self.moments.mass > 0))

    @property
    def fingerprint(self) -> str:
        """sum_i hash(row i) BASE^i, which is the same however the rows are cut into blocks."""
        total = start = 0
        for length, hashed in zip(self.lengths, self.hashes, strict=True):
            total += hashed * pow(_BASE, start, _MODULUS)
            start += length
        return f"{total % _MODULUS:016x}"

    def check(self, layout: Layout) -> None:
        """Refuse data that nothing can be learnt from."""
        if self.infinite:
            raise infinity_error(layout, *self.infinite)
        if self.n_rows == 0:
            raise InvalidValue("the data has 0 rows; a map needs at least 1")
        if self.n_usable == 0:
            raise InvalidValue(
                f"none of the {self.n_rows:,} rows can be used: each has a sample weight of zero, "
                "only missing values, or, for the cosine metric, only zeros"
            )
        if not (finite := np.isfinite(self.moments.scatter)).all():
            raise InvalidValue(
                f"{layout.describe(int(finite.argmin()))} has values too large to square; "
                "rescale it, or declare them with --missing"
            )


class UnplacedInfinity(InvalidValue):
    """Found in a block that does not know where in the input it starts."""


def infinity_error(layout: Layout, row: int | None, feature: int) -> InvalidValue:
    where = "one of its rows" if row is None else f"row {row:,} (counting from 0)"
    return (UnplacedInfinity if row is None else InvalidValue)(
        f"{layout.describe(feature)} has infinity in {where}; "
        "remove it, or declare it with Source(missing=inf) or --missing inf"
    )


def usable_rows(block: Block, metric: Metric) -> np.ndarray:
    """The positions of the rows that have a winner and some weight."""
    usable = metric.is_usable(block.values)
    return np.flatnonzero(
        usable if block.sample_weight is None else usable & (block.sample_weight > 0)
    )


def block_hash(block: Block) -> int:
    hashes = row_hashes(block.values) if block.hashes is None else block.hashes.copy()
    if block.sample_weight is not None:
        hashes += (
            row_hashes(block.sample_weight[:, None]) * np.uint64(3) * (block.sample_weight != 1)
        )
    if block.errors is not None:
        hashes += row_hashes(block.errors) * np.uint64(5)
    powers = np.full(len(hashes), _BASE, np.uint64)
    return int(hashes @ powers.cumprod())


def unchanged(block: Block, length: int, hashed: int) -> Block:
    """`block`, if it still holds what the survey saw."""
    if len(block) != length or block_hash(block) != hashed:
        raise DsomError(
            "the data changed while the run was reading it; "
            "restore it and resume, or train on the new data with --overwrite"
        )
    return block
