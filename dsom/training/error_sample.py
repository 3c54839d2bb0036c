"""A sample that spends its rows where a map's error is.

A uniform sample holds a handful of a rare population's rows. Here half are drawn uniformly, and
half by the fourth power of the distance to their winner. Each is weighted back to the whole.
"""

from dataclasses import dataclass, replace

import numpy as np

from dsom.io.rows import Block
from dsom.kernels.codebook import Codebook
from dsom.preprocessing.preparation import Preparation

_STREAM = 5  # of random numbers, beside those of `Samples`
_TAME = 0.999  # the quantile past which a distance does not count towards the typical one


@dataclass(frozen=True)
class ErrorSample:
    preparation: Preparation
    codebook: Codebook
    share: float  # of all rows, that are wanted
    seed: int
    typical: float = 1  # the mean fourth power

    def scaled_to(self, block: Block) -> "ErrorSample":
        """With the typical distance of these uniformly drawn rows."""
        powers = self._powers(block)
        return replace(self, typical=np.minimum(powers, np.quantile(powers, _TAME)).mean() + 1e-200)

    def __call__(self, block: Block, start: int) -> Block:
        """The rows drawn from a block. `start` is its place, so that its edges do not matter."""
        chances = np.minimum(self.share * (1 + self._powers(block) / self.typical) / 2, 1)
        generator = np.random.Generator(np.random.PCG64([self.seed, _STREAM]).advance(start))
        drawn = np.flatnonzero(generator.random(len(block)) < chances)
        sample = block.take(drawn)
        own = 1 if sample.sample_weight is None else sample.sample_weight
        return replace(sample, sample_weight=own / chances[drawn])

    def _powers(self, block: Block) -> np.ndarray:
        chunk = self.preparation.chunk(self.codebook.projection, block)
        return np.nan_to_num(chunk.nearest(self.codebook)[1][:, 0]) ** 4
