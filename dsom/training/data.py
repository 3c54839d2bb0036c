"""A job's data: checked and surveyed once, sampled by seed, and prepared as chunks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dsom.data.encoding import Encoding
from dsom.data.pieces import Pieces
from dsom.data.readers.blocks import block_edges
from dsom.data.rows import Block, Rows
from dsom.data.survey import Survey, unchanged, usable_rows
from dsom.kernels.chunk import Chunk
from dsom.kernels.devices import chunk_class
from dsom.kernels.frame import Frame
from dsom.training.memory import Memory

T = TypeVar("T")


@dataclass(frozen=True)
class Chunks:
    """Prepared chunks, as a rule sees them."""

    pieces: Pieces
    weight: float
    n_rows: int
    nbytes: int

    def total(self, statistic: Callable[[Any], T]) -> T:
        return self.pieces.total(statistic)


class Surveyed:
    """An input's raw blocks, with what a first pass found. Positions count usable rows only."""

    def __init__(self, rows: Rows, *, directional: bool, fingerprint: bool) -> None:
        self.rows, self._directional = rows, directional
        blocks = Pieces.of_rows(rows)
        self.memory = Memory(blocks.client)
        resident = rows.resident is not None
        # Raw blocks may be float64, and are still there while the chunks are made.
        held = resident or self.memory.holds(4 * rows.nbytes)
        self._held = blocks = blocks.hold() if held else blocks
        reread = not resident and (blocks.client is not None or not held)

        survey = partial(Survey.of, directional=directional, fingerprint=fingerprint or reread)
        surveys = blocks.map("survey", survey)
        while len(surveys) > 1:
            surveys = surveys.join("merge", Survey.join, 16)
        self.survey: Survey = surveys.compute()[0]
        self.survey.check(rows.layout)
        if reread:
            blocks = blocks.map("verify", unchanged, self.survey.lengths, self.survey.hashes)
            blocks = self._held = blocks.hold() if held else blocks
        self._blocks = blocks

    def draw(self, size: int, seed: list[int]) -> np.ndarray:
        """Positions from all blocks, in a random order, repeated only if there are too few."""
        n_rows = self.survey.n_usable
        drawn = np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False)
        return np.resize(drawn, size)

    def take(self, positions: np.ndarray) -> Block:
        """These rows, here and in this order."""
        distinct, order = np.unique(positions, return_inverse=True)
        return _select(_concatenate(*self._at(distinct).compute()), order, None)

    def chunks(
        self,
        encoding: Encoding,
        frame: Frame,
        device: str,
        positions: np.ndarray | None = None,
        as_one: bool = False,
    ) -> Chunks:
        """All rows, or those at these sorted `positions`. If they do not fit, they stream."""
        blocks, n_rows, weight = self._blocks, self.survey.n_usable, self.survey.weight
        n_features = len(encoding.kept)
        if positions is not None:
            blocks, n_rows, weight = self._at(positions), len(positions), len(positions)
            if self.survey.weight != self.survey.n_usable or self.survey.lightest != 1:
                weight = blocks.total(_weight)
        elif as_one:
            blocks = self._at(np.arange(n_rows))
        if blocks is not self._blocks:
            wanted = 1 if as_one else len(block_edges(n_rows, n_features)) - 1
            blocks = blocks.join("gather", _concatenate, -(-len(blocks) // wanted))
        chunks = blocks.map("prepare", partial(prepare_chunk, encoding, frame, device))
        width = frame.width(n_features) * (2 if len(self.survey.gaps) else 1)
        nbytes = 4 * n_rows * (n_features + width + 2)
        if as_one or self.memory.holds(nbytes):
            chunks = chunks.hold()
        return Chunks(chunks, weight, n_rows, nbytes)

    def release(self) -> None:
        self._held.release()
        self._blocks.release()

    def _at(self, positions: np.ndarray) -> Pieces:
        starts = np.cumsum([0, *self.survey.usable])
        cuts = np.searchsorted(positions, starts)
        touched = np.flatnonzero(np.diff(cuts))
        local = [positions[cuts[i] : cuts[i + 1]] - starts[i] for i in touched]
        whole = [self.survey.usable[i] == self.survey.lengths[i] for i in touched]
        among = [None if all_usable else self._directional for all_usable in whole]
        return self._blocks[touched].map("select", _select, local, among)


def prepare_chunk(encoding: Encoding, frame: Frame, device: str, block: Block) -> Chunk:
    rows, complete = encoding.encode(block.values, np.float32)
    return chunk_class(device).prepare(rows, block.weights, frame, complete)


def _select(block: Block, rows: np.ndarray, directional: bool | None) -> Block:
    """Unless `directional` is None, the block has unusable rows, which `rows` do not count."""
    if directional is not None:
        rows = usable_rows(block, directional)[rows]
    return Block(block.values[rows], None if block.weights is None else block.weights[rows])


def _concatenate(*blocks: Block) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    weights = [block.weights for block in blocks if block.weights is not None]
    values = np.concatenate([block.values for block in blocks])
    return Block(values, np.concatenate(weights) if weights else None)


def _weight(block: Block) -> float:
    return len(block) if block.weights is None else float(block.weights.sum())
