"""Find where to stop from a single cooling, whose maps are judged on held-out rows.

At a wide range each unit averages over many winners' rows, so a small sample is enough. The sample
grows as the range falls. The best maps are kept on the way, and only the chosen one sees all rows.
"""

import math

import numpy as np

from dsom.rules.base import Epoch, State
from dsom.rules.swaps import ROUND
from dsom.training.criteria import Fit, HeldOutCriterion, History
from dsom.training.model import Model
from dsom.training.phase import (
    ALL_ROWS,
    COLDEST,
    Choice,
    Phase,
    Run,
    Sample,
    Trial,
    epochs_at,
    swapping,
    warm_up,
)

_RATE = 0.08  # in ln s an epoch, over the ranges at which a map's order is decided
_DECISIVE = (0.45, 2.0)  # those ranges; outside them cooling speeds up
_FASTEST = 3  # times that rate
_FEW_ROWS = 5000  # With fewer, epochs are cheap and their figures noisy, so it cools half as fast.
_ROWS_A_UNIT = 10  # at range 1. A unit's neighbourhood shrinks as the range's square.
_FEWEST_ROWS = 2048
_FEWEST_VALUES = 2**17  # Narrow rows are cheap, and more of them keep rare populations.
_TINY, _IDLE, _SETTLING = 9, 0.02, 10  # units; a share of the mean load; epochs
_WARM_UP = {"pca": 3}  # epochs, where the start has no folds to undo; otherwise 15
_IN_FULL = 0.9  # Below this range, the closest fit needs every feature.
_ROUNDS, _BY_ERROR = 6, 0.6  # of swaps; their rows, as a share of the most that cooling uses
_KMER_FINISH, _MOST_FINISH = 4, 5  # epochs after the stop
_FINISH_ROWS, _FINISH_ROWS_A_UNIT = 2**16, 40  # in all but the last of those
_FINISH_A_SHARE = 8  # epochs, if cooling had explained none of the distortion
_REHEAT = 0.14  # in ln s, for each epoch that a reduced map has in which to take up all features


def cool_once(run: Run, model: Model, start: State, criterion: HeldOutCriterion) -> Phase:
    """The phase that ends in the chosen map, trained on all rows."""
    spec, s0 = model.job.spec, model.lattice.widest_range(model.job.spec.neighborhood)
    assert spec.monitor is not None
    budget = spec.monitor.epoch_budget - _longest_finish(model)
    length = min(_WARM_UP.get(spec.init, 15), budget // 4)
    (q0,) = run([warm_up(start, s0, length, _sample(model, criterion, s0))])

    ranges = _ranges(s0, _RATE / (2 if model.data.stats.n_usable < _FEW_ROWS else 1))
    if hurried := len(ranges) > budget - length:
        ranges = np.geomspace(s0, COLDEST, budget - length)
    period = 2 * s0 * (len(ranges) - 1) / math.log(s0 / ranges[-1])
    cooling = Phase(
        "run 1",
        epochs_at(ranges, length),
        q0.state,
        q0.path,
        samples=[_sample(model, criterion, sigma) for sigma in ranges],
        until=criterion.has_seen_enough,
        merits=criterion.merits,
        trial=Trial(1, 1, period, 1.0),
    )
    (cooling,) = run([cooling])

    reason = criterion.finding
    if not criterion.has_seen_enough(cooling.history):
        reason = "the range has fallen to where only winners learn"
    if hurried:
        reason = "the cap on epochs cut the cooling short"
    chosen, spare = cooling, budget - length - len(cooling.history)
    if isinstance(criterion, Fit) and spec.takes_means:
        if swaps := _with_swaps(model, cooling, spare):
            (swaps,) = run([swaps])
            if criterion.is_no_worse(cooling.history, min(cooling.kept), swaps.history[-1]):
                chosen, reason = swaps, "run 2 moved units to where the error was, at range 0"
    elif settling := _with_no_idle_unit(model, cooling, spare):
        (settling,) = run([settling])
        values = criterion.values([*cooling.history, settling.history[-1]])
        if values[-1] > values[min(cooling.kept) - 1]:
            chosen, reason = settling, "run 1 left a unit idle, and run 2 put it to work"

    return run([_finish(model, chosen, Choice(1 + (chosen is not cooling), reason))])[0]


def _finish(model: Model, chosen: Phase, choice: Choice) -> Phase:
    """The chosen map's last epochs, in all features, and in the end on all rows.

    The more of the distortion is left, the more directions the rows spread in, and the more a
    sample or a few axes have missed. A reduced map is warmed a little, so that it keeps its order
    while it unfolds into the other directions.
    """
    ((stop, state),) = chosen.kept.items()
    path, last = [*chosen.before, *chosen.history[:stop]], chosen.epochs[stop - 1]
    was_reduced = chosen.samples[stop - 1].reduced
    count = _longest_finish(model) if was_reduced or not model.job.spec.takes_means else 2
    if model.job.spec.takes_means and model.data.stats.n_usable >= _FEW_ROWS:
        left = chosen.history[stop]["distortion"] / (max(row["distortion"] for row in path) or 1)
        count = int(np.clip(_FINISH_A_SHARE * left, 1, count))
    if chosen.swaps and not chosen.samples[0].by_error:
        count = _MOST_FINISH  # Held-out rows join now, and at range 0 a far one unsettles its unit.
    ranges = last.sigma * np.exp(_REHEAT * was_reduced * np.arange(count)[::-1])
    progress = np.linspace(last.progress, 1, count)
    epochs = [
        Epoch(last.number + i + 1, float(ranges[i]), 0, float(progress[i])) for i in range(count)
    ]
    samples = [ALL_ROWS] * count
    size = min(max(_FINISH_ROWS, _FINISH_ROWS_A_UNIT * model.lattice.size), model.sample_size)
    if model.job.spec.takes_means and model.data.stats.n_usable > 2 * size:
        samples[:-1] = [Sample(size)] * (count - 1)
    return Phase("finish", epochs, state, path, samples, choice=choice)


def _longest_finish(model: Model) -> int:
    if model.job.spec.rule == "kmer":
        return _KMER_FINISH
    swaps = isinstance(model.criterion, Fit) and model.job.spec.takes_means
    return _MOST_FINISH if model.reduction or swaps else 2


def _with_swaps(model: Model, cooling: Phase, budget: int) -> Phase | None:
    """A second run at range 0, whose swaps give rare populations units of their own."""
    if not (rounds := min(_ROUNDS, budget // ROUND)):
        return None
    ((stop, state),) = cooling.kept.items()
    state, sample, source = (
        model.state_for(ALL_ROWS, state),
        Sample(model.sample_size),
        model.samples.source,
    )
    if source.stats.n_usable > 2 * model.sample_size:  # Held-out rows are then too few to matter.
        sample = model.draw_by_error(state, int(_BY_ERROR * model.sample_size) + 64, source)
    return swapping(
        "run 2",
        state,
        sample,
        rounds,
        before=[*cooling.before, *cooling.history[:stop]],
        merits=_the_later_the_better,
        trial=Trial(2, 2, ROUND * rounds, 0.0),
    )


def _with_no_idle_unit(model: Model, cooling: Phase, budget: int) -> Phase | None:
    """A second run for a tiny map, if one of its units is stranded between two clusters.

    The stranded unit moves next to its worst-fitting neighbour, and takes the nearer half of that
    one's rows. The run is cold, because at a wider range the unit would be pulled back.
    """
    lattice, ((stop, state),) = model.lattice, cooling.kept.items()
    if not 2 < lattice.size <= _TINY or budget < _SETTLING:
        return None
    sample = cooling.samples[stop]
    sums = model.rule.assess(state, model.chunks(sample))[1].winners
    if sums.hits[idle := sums.hits.argmin()] > _IDLE * sums.hits.mean():
        return None
    adjacent = lattice.steps(np.arange(lattice.size), np.array(idle)) == 1
    weights, crowded = state.weights.copy(), np.where(adjacent, sums.squares, -1).argmax()
    weights[idle] = weights[crowded] + (weights[idle] - weights[crowded]) / 1000
    return Phase(
        "run 2",
        epochs_at(np.full(_SETTLING, COLDEST), cooling.epochs[stop].number),
        model.rule.start(weights),
        [*cooling.before, *cooling.history[:stop]],
        samples=[sample] * _SETTLING,
        merits=_the_later_the_better,
        trial=Trial(2, 2, _SETTLING, 0.0),
    )


def _the_later_the_better(history: History) -> np.ndarray:
    return np.arange(len(history) - 1)


def _ranges(s0: float, rate: float) -> np.ndarray:
    ranges, (low, high) = [s0], _DECISIVE
    while (sigma := ranges[-1]) > COLDEST:
        speed = min(max(1, sigma / high, (low / sigma) ** 2), _FASTEST)
        ranges.append(max(sigma * math.exp(-rate * speed), COLDEST))
    return np.array(ranges)


def _sample(model: Model, criterion: HeldOutCriterion, sigma: float) -> Sample:
    """Sizes double, so that few samples have to be prepared."""
    fewest = max(_FEWEST_ROWS, _FEWEST_VALUES // model.data.layout.n_features)
    wanted = max(_ROWS_A_UNIT * model.lattice.size / sigma**2, fewest)
    size = fewest * 2 ** round(math.log2(wanted / fewest))
    reduced = model.reduction is not None and (sigma > _IN_FULL or not isinstance(criterion, Fit))
    return Sample(size if 1.5 * size < model.sample_size else model.sample_size, reduced)
