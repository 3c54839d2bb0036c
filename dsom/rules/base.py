"""What a learning rule is: a way to turn sums over the data into the next state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dsom.kernels.chunk import Codebook
from dsom.kernels.kmer import Activity
from dsom.kernels.projection import Projection
from dsom.kernels.totals import WinnerSums
from dsom.lattice import Lattice
from dsom.spec import Spec


class RuleContext(NamedTuple):
    """What a rule may know of the data beforehand, in working units."""

    projection: Projection
    gaps: bool  # whether any value is missing
    variance: float  # summed over features
    lightest: float  # the least sample weight
    some_rows: np.ndarray  # a few, from all over the data
    reduced: bool = False  # A row's last value is then one that no unit may follow.


class Data(Protocol):
    @property
    def weight(self) -> float:
        """The number of rows, or the sum of their weights."""

    def map_reduce[T](self, statistic: Callable[[Any], T]) -> T:
        """The sum of ``statistic(chunk)`` over all chunks, wherever they are."""


class State(NamedTuple):
    """All that a rule carries from one epoch to the next, in working units."""

    weights: np.ndarray  # (M, features)
    radii: np.ndarray | None = None  # (M,)
    moved: np.ndarray | None = None  # (M,): how far off each radius is likely to be
    step: np.ndarray | None = None  # (M, features)
    last_direction: np.ndarray | None = None  # (M, features): the way that each weight went last

    def as_stored(self) -> "State":
        """As a checkpoint gives it back. The order of an array in memory can change a sum's."""
        return State._make(a if a is None else np.ascontiguousarray(a, float) for a in self)


class Epoch(NamedTuple):
    number: int
    sigma: float
    cooling: float  # how much the range has just fallen, in ln sigma
    progress: float  # from 0 to 1 over the run


class EpochStats(NamedTuple):
    """What one pass over the data showed of a state."""

    winners: WinnerSums
    activity: Activity | None = None
    radii: np.ndarray | None = None  # that `activity` was counted with

    def without_values(self) -> "EpochStats":
        """Less the sums that only the update needed, which are as large as the map."""
        nothing = np.empty((0, 0))
        winners = self.winners._replace(values=nothing, counts=nothing)
        return self._replace(winners=winners)

    def figures(self, length_scale: float) -> dict[str, float]:
        """A row of the history. `length_scale` turns working units into scaled ones."""
        weight = self.winners.hits.sum()
        figures = {
            "quantization_error": self.winners.distances.sum() / weight * length_scale,
            "distortion": self.winners.squares.sum() / weight * length_scale * length_scale,
            "dataload_sd": self.winners.hits.std(),
        }
        if self.activity is not None:
            figures["overlap_variability"] = variability(self.activity.overlap, weight)
            figures["mean_active"] = self.activity.overlap[0] / weight
        return {name: float(value) for name, value in figures.items()}


def variability(overlap: np.ndarray, weight: float) -> float:
    """The overlaps' standard deviation over their mean, from their sum and sum of squares."""
    mean, square = overlap / weight
    return float(np.sqrt(max(square - mean**2, 0)) / mean) if mean else np.nan


@dataclass(frozen=True)
class Rule(ABC):
    spec: Spec
    lattice: Lattice
    context: RuleContext

    def start(self, weights: np.ndarray) -> State:
        return State(weights)

    @abstractmethod
    def epoch(self, state: State, data: Data, epoch: Epoch) -> tuple[State, EpochStats]:
        """The next state, and what the pass showed of this one."""

    @abstractmethod
    def assess(self, state: State, data: Data) -> tuple[State, EpochStats]:
        """A pass that moves no weight. Radii are brought up to date."""

    def codebook(self, state: State) -> Codebook:
        return Codebook.of(state.weights, self.context.projection, self.spec.rule != "kmeans")
