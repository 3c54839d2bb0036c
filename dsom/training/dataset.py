"""A job's data: surveyed once, sampled by seed, and prepared as chunks."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.io.readers.blocks import edges_of, size_of
from dsom.io.rows import Block, Rows
from dsom.kernels.projection import Projection
from dsom.metrics import METRICS, Metric
from dsom.parallel.partitions import Partitions
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.statistics import DataStats, unchanged, usable_rows
from dsom.training.job import Job, digest
from dsom.training.memory import Memory

Take = Callable[[Block, np.ndarray], Block]
_POOL_ROWS, _POOL_VALUES = 2**20, 2**25  # at most
_SMALL_EPOCH = 5e9  # rows x features x units
_SMALL_DATA = 2**26  # bytes
_COSTLY_MAP = 2**23  # bytes, from which sending a phase's states outweighs a small epoch


@dataclass(frozen=True)
class Chunks:
    """Prepared chunks, as a rule sees them."""

    partitions: Partitions
    weight: float
    n_rows: int
    nbytes: int

    def map_reduce[T](self, statistic: Callable[[Any], T]) -> T:
        return self.partitions.map_reduce(statistic)

    def run[T](self, name: str, epochs: "Callable[[Chunks], T]", map_size: int, count: int) -> T:
        """``epochs(self)``, inside one task if scheduling would cost more than the work."""
        small = self.n_rows * map_size < _SMALL_EPOCH and self.nbytes < _SMALL_DATA
        there = partial(_with_chunks, epochs, (self.weight, self.n_rows, self.nbytes))
        with self.partitions.executor.crew.at_hand():
            if not (small or len(self.partitions) == 1):
                return epochs(self)
            if 8 * map_size > max(self.nbytes, _COSTLY_MAP):
                return self.partitions.run_here(there)  # The rows are less to send than the maps.
            return self.partitions.run_on_one_worker(name.replace(" ", "_"), there, count)


class Dataset:
    """An input's blocks, with what a first pass found. Positions count usable rows only.

    Blocks and chunks stay in memory, where they fit, until its `with` block ends.
    """

    validation: "Dataset | None" = None
    pool: "Dataset | None" = None  # of large data: rows to sample from without reading it again
    whole: "Dataset"  # itself, or the data set that it is nine tenths of
    shared = False  # by several jobs, each of which may yet need its blocks and chunks

    def __init__(
        self, blocks: Partitions, layout: Layout, metric: Metric, hashed: bool, pooled: float = 0
    ) -> None:
        """Survey the blocks. The same pass sets a `pooled` share of their rows aside."""
        self.blocks, self.layout, self.metric, self.whole = blocks, layout, metric, self
        self.memory = Memory(blocks.executor.client)
        self._chunks: dict[Any, Chunks] = {}
        self._thinned: list[Dataset] = []
        self._lock = threading.Lock()
        survey = partial(DataStats.of, metric=metric, fingerprint=hashed)
        if not pooled:
            self.stats: DataStats = blocks.map("survey", survey).reduce(DataStats.join, 16)
            return
        both = blocks.map("survey", partial(_with_sample, survey, pooled), range(len(blocks)))
        both = both.persist()
        self.stats = both.map("statistics", itemgetter(0)).reduce(DataStats.join, 16)
        pool = both.map("sample", itemgetter(1)).join("pool", Block.concatenate, len(both) // 8 + 1)
        self.pool = Dataset(pool.persist(), layout, metric, hashed=False)
        both.release()

    @classmethod
    def of(cls, job: Job, shared: bool = False) -> Self:
        """Make the first pass over a job's training and validation data."""
        data = whole = cls._read(job.data, job)
        if job.spec.hold_out:
            if whole.stats.n_rows < 10:
                raise InvalidValue("fewer than 10 rows cannot spare a tenth; give validation data")
            rest = whole.tenth(inside=False)
            data = cls(rest, whole.layout, whole.metric, False, _pooled_share(job.data))
            data.stats.check(data.layout)
        data.whole, data.shared = whole, shared
        data.validation = cls._read(job.validation, job) if job.validation else None
        return data

    @classmethod
    def _read(cls, rows: Rows, job: Job) -> Self:
        blocks, resident = rows.partitions(), rows.resident is not None
        client = blocks.executor.client
        # Raw blocks may be float64, and are still there while the chunks are made.
        fits = resident or Memory(client).holds(4 * rows.nbytes)
        # Blocks are read again if they stream, or if the worker that holds them dies.
        reread = not resident and (client is not None or not fits)
        blocks = blocks.persist() if fits else blocks
        metric, hashed = METRICS[job.spec.metric], reread or bool(job.store)
        data = cls(blocks, rows.layout, metric, hashed, _pooled_share(rows))
        data.stats.check(rows.layout)
        if reread:
            blocks = blocks.map("verify", unchanged, data.stats.lengths, data.stats.hashes)
            data.blocks = blocks.persist() if fits else blocks
        if arrow := sys.modules.get("pyarrow"):  # its pool keeps all that parsing ever needed
            arrow.default_memory_pool().release_unused()
        return data

    def identity(self) -> dict[str, Any]:
        """What must match for a run to go on with this data."""
        names = self.layout.names or list(self.layout.variables)
        return {
            "rows": self.whole.stats.n_rows,
            "features": self.layout.n_features,
            "names": digest(np.frombuffer("\0".join(names).encode(), np.uint8)),
            "values": self.whole.stats.fingerprint,
            "validation": self.validation and self.validation.stats.fingerprint,
            "as_stored": True,  # The fingerprints are from before any transform.
        }

    def for_sampling(self, n_rows: int) -> "Dataset":
        """The pool if it has this many rows, else all of the data."""
        return self.pool if self.pool and self.pool.stats.n_usable >= n_rows else self

    def draw(self, size: int, seed: list[int]) -> np.ndarray:
        """Positions from all blocks, in a random order, repeated only if there are too few."""
        n_rows = self.stats.n_usable
        drawn = np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False)
        return np.resize(drawn, size)

    def take(self, *positions: np.ndarray) -> list[Block]:
        """For each array of positions, those rows, here and in that order. It takes one pass."""
        distinct, places = np.unique(np.concatenate(positions), return_inverse=True)
        block = Block.concatenate(*self._at(distinct).compute())
        ends = np.cumsum([len(each) for each in positions])
        return [block.take(own) for own in np.split(places, ends[:-1])]

    def tenth(self, inside: bool = True) -> Partitions:
        """A scattered tenth of the rows, or the others, whatever the blocks' sizes."""
        return self.blocks.map("tenth", partial(_tenth, inside), self._starts)

    def thinned(self, source: "Dataset", thin: Callable[[Block, int], Block]) -> "Dataset":
        """``thin(block, its first row's place)`` of `source`, kept for as long as these blocks."""
        blocks = source.blocks.map("thin", thin, source._starts)
        blocks = blocks.join("gather", Block.concatenate, len(blocks) // 8 + 1).persist()
        self._thinned.append(thinned := Dataset(blocks, self.layout, self.metric, hashed=False))
        return thinned

    def chunks(
        self,
        preparation: Preparation,
        projection: Projection,
        as_one: bool,
        source: "Dataset | None" = None,
        positions: np.ndarray | None = None,
    ) -> Chunks:
        """All rows, or those at these sorted `positions` of `source`, which may be the pool.

        A job that has the data to itself must not come back to rows that it asked for earlier.
        """
        scaler, source = preparation.scaler, source or self
        arrays = digest(scaler.centre, scaler.factor, projection.axes, positions)
        key = arrays, projection.plain, preparation.reduction, as_one, id(source)
        with self._lock:
            if key not in self._chunks:
                if not self.shared:
                    self._release_chunks()
                held = sum(chunks.nbytes for chunks in self._chunks.values())
                self._chunks[key] = source._prepare(
                    preparation, projection, positions, as_one, held
                )
                if positions is None and not self.shared:
                    self._release_blocks()
            return self._chunks[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._release_blocks()
        self._release_chunks()

    @property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.stats.lengths[:-1]]).tolist()

    def _prepare(
        self,
        preparation: Preparation,
        projection: Projection,
        positions: np.ndarray | None,
        as_one: bool,
        held: int,
    ) -> Chunks:
        blocks, n_rows, weight = self.blocks, self.stats.n_usable, self.stats.weight
        n_features = len(preparation.scaler.kept)
        if positions is not None:
            blocks = self._at(positions, preparation.take)
            n_rows = weight = len(positions)
            if self.stats.weight != self.stats.n_usable or self.stats.lightest != 1:
                weight = self._at(positions).map_reduce(_weight)
        elif as_one:
            blocks = self._at(np.arange(n_rows))
        stored = self.stats.stored_in(n_rows)
        if preparation.reduction:
            n_features, stored = preparation.reduction.width, None
        if blocks is not self.blocks:
            wanted = 1 if as_one else len(edges_of(n_rows, n_features, stored)) - 1
            blocks = blocks.join("gather", Block.concatenate, -(-len(blocks) // wanted))
        chunks = blocks.map("prepare", partial(preparation.chunk, projection))
        width = projection.width(n_features) * (2 if len(self.stats.gaps) else 1)
        nbytes = size_of(n_rows, n_features + width + 2, stored)
        if as_one or self.memory.holds(nbytes + held):
            chunks = chunks.persist()  # Otherwise they stream: each pass reads them again.
        return Chunks(chunks, weight, n_rows, nbytes)

    def _at(self, positions: np.ndarray, take: Take = Block.take) -> Partitions:
        starts = np.cumsum([0, *self.stats.usable])
        cuts = np.searchsorted(positions, starts)
        touched = np.flatnonzero(np.diff(cuts))
        local = [positions[cuts[i] : cuts[i + 1]] - starts[i] for i in touched]
        all_usable = [self.stats.usable[i] == self.stats.lengths[i] for i in touched]
        return self.blocks[touched].map(
            "select", partial(_select, self.metric, take), local, all_usable
        )

    def _release_blocks(self) -> None:
        derived = self.validation, self.pool, self.whole.pool, *self._thinned
        for data in filter(None, (self, self.whole, *derived)):
            data.blocks.release()

    def _release_chunks(self) -> None:
        while self._chunks:
            self._chunks.popitem()[1].partitions.release()


def _pooled_share(rows: Rows) -> float:
    """It depends on the data's size alone, so that memory cannot change a result."""
    share = 4 * min(_POOL_ROWS * rows.layout.n_features, _POOL_VALUES) / max(rows.nbytes, 1)
    return share if share <= 1 / 8 else 0


def _with_sample(
    survey: Callable[[Block], DataStats], share: float, block: Block, number: int
) -> tuple[DataStats, Block]:
    rng = np.random.default_rng(number)
    chosen = rng.choice(len(block), rng.binomial(len(block), share), replace=False)
    return survey(block), block.take(np.sort(chosen))


def _with_chunks[T](epochs: Callable[[Chunks], T], sizes: Any, partitions: Partitions) -> T:
    return epochs(Chunks(partitions, *sizes))


def _select(
    metric: Metric, take: Take, block: Block, positions: np.ndarray, all_usable: bool
) -> Block:
    return take(block, positions if all_usable else usable_rows(block, metric)[positions])


def _tenth(inside: bool, block: Block, start: int) -> Block:
    """One row of every ten, at a place that a hash picks, so that no period lines up with it."""
    ten, place = np.divmod(np.arange(start, start + len(block), dtype=np.uint64), 10)
    picked = (ten * np.uint64(0x9E3779B97F4A7C15) >> 32) % 10
    return block.take(np.flatnonzero((place == picked) == inside))


def _weight(block: Block) -> float:
    return len(block) if block.sample_weight is None else float(block.sample_weight.sum())
