"""Which phases a job's schedule asks for."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dsom.result import Figures
from dsom.rules.base import Epoch, State
from dsom.rules.swaps import ROUND
from dsom.schedule import Cooling
from dsom.training.continuing import ending_range
from dsom.training.cooling import cool_once
from dsom.training.criteria import Published
from dsom.training.model import Model
from dsom.training.monitoring import monitor
from dsom.training.phase import ALL_ROWS, Phase, Run, epochs_at, swapping

_ANNEALING = 30  # epochs of competitive learning, whose centres settle only as its rate falls
_CONTINUING, _LEAST_GAIN = (
    50,
    0.01,
)  # a continued map's most epochs, and the share that one must gain
_SWAP_ROWS, _SWAP_ROWS_A_CENTRE = 8192, 40
_MOST_ROUNDS, _ROUND_GAIN = 10, 0.01  # of swaps; the share of the distortion that two must gain
_GAIN_A_TOL = 10  # times `tol`: the share of the distortion that one of Lloyd's steps must gain
_VALUES = 2**17  # of the weights, which are compared at once


def follow_schedule(model: Model, run: Run) -> list[Phase]:
    """The finished phases, of which the one with the least distortion is the result."""
    spec, parent = model.job.spec, model.job.parent
    starts = [model.rule.start(weights) for weights in model.starts]

    def planned(ranges: np.ndarray) -> list[Epoch]:
        # A sequential rule goes on at the learning rate with which it ends.
        return [epoch._replace(progress=1.0) if parent else epoch for epoch in epochs_at(ranges)]

    if not spec.has_lattice:
        is_own_start, is_batch = spec.init in ("k-means++", "sample"), spec.algorithm == "batch"
        variance = model.rule.context.variance / starts[0].weights.shape[1]
        least_gain = _GAIN_A_TOL * spec.tol * (is_own_start and is_batch)
        settled = partial(_has_settled, spec.tol * variance, least_gain)
        phases = []
        for i, (start, before) in enumerate(_swapped(model, run, starts, is_own_start), 1):
            most = spec.max_iter - len(before) if is_batch else min(spec.max_iter, _ANNEALING)
            epochs = planned(np.zeros(most))
            phases.append(Phase(f"start {i}", epochs, start, before * is_batch, until=settled))
        return run(phases)
    if isinstance(spec.schedule, Cooling):
        ranges = spec.schedule.ranges(model.lattice.widest_range(spec.neighborhood))
        return run([Phase("cooling", planned(ranges), starts[0])])
    if parent:
        epochs = planned(np.full(_CONTINUING, ending_range(parent)))
        return run([Phase("continuing", epochs, starts[0], until=_fits_no_better)])
    criterion = model.criterion
    assert criterion is not None
    if isinstance(criterion, Published):
        return [monitor(run, model, starts[0], criterion)]
    return [cool_once(run, model, starts[0], criterion)]


def _swapped(
    model: Model, run: Run, starts: list[State], is_own_start: bool
) -> list[tuple[State, list[Figures]]]:
    """k-means' starts, made good by swaps, and the epochs that took: at most half of `max_iter`."""
    rounds = min(_MOST_ROUNDS, model.job.spec.max_iter // (2 * ROUND))
    if not (is_own_start and rounds):
        return [(start, []) for start in starts]
    sample, size = ALL_ROWS, max(_SWAP_ROWS, _SWAP_ROWS_A_CENTRE * model.lattice.size)
    if model.data.stats.n_usable > 2 * size:
        sample = model.draw_by_error(starts[0], size, model.data)
    phases = [
        swapping(f"swaps {i}", start, sample, rounds, until=_swaps_no_longer_pay)
        for i, start in enumerate(starts, 1)
    ]
    return [(phase.state, phase.path) for phase in run(phases)]


def _swaps_no_longer_pay(history: Sequence[Figures], before: State, after: State) -> bool:
    """Rounds try two kinds of candidate by turns, so it takes two of them to tell."""
    if len(history) % ROUND or len(history) < 2 * ROUND:
        return False
    # If the distortion has risen, a swap did harm that another round must undo.
    earlier, latest = history[1 - 2 * ROUND]["distortion"], history[-1]["distortion"]
    return abs(latest - earlier) <= _ROUND_GAIN * earlier


def _fits_no_better(history: Sequence[Figures], before: State, after: State) -> bool:
    """Further epochs would only let the units drift, and their rows with them."""
    errors = [epoch["quantization_error"] for epoch in history[-2:]]
    return len(errors) == 2 and errors[1] >= (1 - _LEAST_GAIN) * errors[0]


def _has_settled(
    tolerance: float, least_gain: float, history: Sequence[Figures], before: State, after: State
) -> bool:
    """Whether the distortion has all but stopped falling, or the centres moving."""
    errors = [epoch["distortion"] for epoch in history[-2:]]
    if least_gain and len(errors) == 2 and errors[1] >= (1 - least_gain) * errors[0]:
        return True
    # A few units at a time: that needs no copy of the map, and the first few usually tell.
    step, moved = _VALUES // after.weights.shape[1] + 1, 0.0
    for units in (slice(first, first + step) for first in range(0, len(after.weights), step)):
        moved += np.square(after.weights[units] - before.weights[units]).sum()
        if not moved <= tolerance:
            return False
    return True
