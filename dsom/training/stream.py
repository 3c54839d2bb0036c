"""`partial_fit`: one more batch of rows moves the weights, and all that describes the map."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from dsom.analysis.outliers import ROWS_FOR_DEVIATION, Limits, outlier_limits
from dsom.density import Density, priors_of
from dsom.errors import InvalidValue
from dsom.io.rows import Block, Rows
from dsom.kernels.chunk import Codebook
from dsom.kernels.projection import Projection
from dsom.kernels.totals import WinnerSums
from dsom.kernels.values import as_dense, row_hashes
from dsom.map import Map
from dsom.parallel.partitions import Partitions
from dsom.preprocessing.bulk import fill_value_error
from dsom.preprocessing.noise import residuals_left_out
from dsom.preprocessing.novelty import still_constant
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.statistics import DataStats, infinity_error, usable_rows
from dsom.result import Result, history_of
from dsom.rules.base import EpochStats
from dsom.rules.kmeans import far_rows
from dsom.rules.shares import Shares
from dsom.training.continuing import ending_range

_FILL = 1e6  # spreads of the map, from which a value is taken for a fill value
_TAIL = 0.7  # of the upper half's standard deviation, so that a limit lies 2.8 of those out
_PRIOR_ROWS = 4  # for which a unit's limit and width count, at least
_REMEMBERED = 3  # rows for each unit, below which nothing more is forgotten
_FORGOTTEN = 0.1  # of a row: a unit with less weight is free to serve elsewhere
_CROWD = 15  # rows of one unit that are no outliers however far off, if they arrive together
_WILD = 25  # times its unit's variance: the most that one row with errors counts for


class Tally(NamedTuple):
    """What a batch shows of the moved map. All are sums, with sample weights."""

    errors: np.ndarray  # (4,): of 1, the distances, their squares, and topographic errors
    # (4, M), with each row left out: of 1, the distances, the squares of their excess over the
    # usual one, and for rows with errors the squares that are the unit's own.
    spread: np.ndarray


class _Batch(NamedTuple):
    """The rows, as a rule sees its data."""

    blocks: Partitions
    preparation: Preparation
    projection: Projection

    def codebook(self, trained: Map) -> Codebook:
        return Codebook.of(trained.points, self.projection)

    def map_reduce[T](self, statistic: Callable[[Any], T]) -> T:
        return self.blocks.map_reduce(partial(_of_chunk, *self[1:], statistic))

    def sums(self, trained: Map) -> WinnerSums:
        sums = self.map_reduce(methodcaller("winner_sums", self.codebook(trained), gaps=True))
        return sums._replace(values=as_dense(sums.values))


def check_first_batch(trained: Map, rows: Rows, is_sized_by_them: bool) -> None:
    """Units that start equal would stay equal, and a map never grows."""
    if (needed := trained.lattice.size) == 1 and is_sized_by_them:
        raise InvalidValue(
            "the first batch has too few rows to size a map by: it needs as many distinct rows "
            "as the map is to have units. Gather more rows for it, and give the map's shape"
        )
    found = rows.partitions().map("distinct", partial(_some_hashes, trained, needed)).compute()
    if (distinct := len(np.unique(np.concatenate(found)))) < needed:
        raise InvalidValue(
            f"the first batch needs as many distinct rows as the map has units, {needed:,}, and "
            f"has {distinct:,}. Gather more rows for it, or ask for fewer units"
        )


def check_forget(forget: Any) -> None:
    if isinstance(forget, bool) or not (isinstance(forget, Real) and 0 <= float(forget) <= 1):
        raise InvalidValue(f"forget must be a share from 0 to 1, not {forget!r}")


def partial_fit(before: Result, rows: Rows, forget: float) -> Result:
    """Add a batch to each unit's sums, and move the weights to where all the sums put them."""
    trained, blocks = before.map, rows.partitions()
    scaler = trained.scaler
    data = _Batch(blocks, trained.searcher.preparation, Projection(sparse=rows.sparse))
    if trained.lattice.size > 1 and (trained.points == trained.points[0]).all():
        raise InvalidValue(
            "the map's units are all equal, so batches cannot part them; "
            "fit a new map, on as many distinct rows as it has units"
        )
    stats = DataStats.join(*blocks.map("survey", DataStats.of).compute())
    _refuse_fill_values(trained, stats)
    if not (batch := data.sums(trained)).hits.any():
        return before

    row = stats.weight / stats.n_usable
    # A memory of less than a few rows a unit would make a cluster or an outlier of every row.
    lacking = _REMEMBERED * trained.lattice.size * row - batch.hits.sum()
    earlier = _forgetting(trained, max(1 - forget, min(lacking / (_hits(trained).sum() or 1), 1)))
    forgotten = np.flatnonzero(_counts(earlier).max(axis=1) + batch.hits < _FORGOTTEN * min(row, 1))
    if forget and earlier.sigma == 0 and len(forgotten):  # No neighbour will pull them along.
        earlier = _relocated(earlier, forgotten, data)
        batch = data.sums(earlier)
    moved, totals = _moved(earlier, batch, min(row, 1))
    around = moved.lattice, moved.sigma or 0, moved.neighborhood
    shares = Shares(*around, totals, scaler.metric.keeps_origin)
    tally = blocks.map_reduce(partial(_tally, moved, data.codebook(moved), shares))
    # The rows of a map with errors are in no one unit, so a move tells nothing of their distances.
    with_errors = bool(trained.layout.options.get("errors"))
    growth = np.zeros(len(totals)) if with_errors else _growth(earlier, moved.points)
    after = replace(
        _with_spread(moved, _hits(earlier), growth, tally, row),
        figures=_figures(earlier, moved, growth, tally),
        constants=still_constant(trained.constants, stats.moments, scaler),
    )
    epoch = {"sigma": around[1]} | EpochStats(batch).figures(scaler.length_scale)
    return replace(before, map=after, history=_extended(before.history, epoch))


def _hits(trained: Map) -> np.ndarray:
    return np.zeros(trained.lattice.size) if trained.hits is None else trained.hits.ravel()


def _counts(trained: Map) -> np.ndarray:
    """(M, features or 1). A map that is known by its weights alone has one row a unit."""
    if trained.counts is not None:
        return trained.counts
    return _hits(trained)[:, None] + (trained.hits is None)


def _forgetting(trained: Map, kept: float) -> Map:
    """With that share of its rows' weight."""
    return replace(
        trained,
        sigma=ending_range(trained),
        hits=_hits(trained).reshape(trained.shape) * kept,
        sums=None if trained.sums is None else trained.sums * kept,
        counts=_counts(trained) * kept,
    )


def _relocated(earlier: Map, units: np.ndarray, data: Any) -> Map:
    """With these units at the rows that are farthest from any, and with no past."""
    far = far_rows(data, data.codebook(earlier), len(units))
    weights = earlier.weights.reshape(earlier.lattice.size, -1).copy()
    weights[units[: len(far)]] = earlier.scaler.decode(far)
    stays = ~np.isin(np.arange(len(weights)), units[: len(far)])[:, None]
    return replace(
        earlier,
        weights=weights.reshape(earlier.weights.shape),
        hits=_hits(earlier).reshape(earlier.shape) * stays.reshape(earlier.shape),
        sums=None if earlier.sums is None else earlier.sums * stays,
        counts=_counts(earlier) * stays,
    )


def _moved(earlier: Map, batch: WinnerSums, row: float) -> tuple[Map, np.ndarray]:
    """The map with the batch in its sums and weights, and the `totals` of its `Shares`."""
    points, metric = earlier.points, earlier.scaler.metric

    def smooth(values: np.ndarray) -> np.ndarray:
        return earlier.lattice.smooth(values, earlier.sigma or 0, earlier.neighborhood)

    # A unit holds its place with at least one `row`, or the faintest pull would carry it off.
    past = smooth(_counts(earlier))
    if earlier.sums is None:  # Its weights are all that is known of its rows.
        sums, hold = None, np.maximum(past, row)
        above, below = smooth(batch.values) + hold * points, smooth(batch.counts) + hold
    else:
        sums, hold = earlier.sums + batch.values, np.maximum(row - past, 0)
        above, below = smooth(sums) + hold * points, smooth(batch.counts) + past + hold
    totals = np.linalg.norm(above, axis=1) if metric.keeps_origin else below.max(axis=1)
    points = metric.constrain(above / below, points[0])
    hits, counts = _hits(earlier) + batch.hits, _counts(earlier) + batch.counts
    return replace(
        earlier,
        weights=earlier.scaler.decode(points).reshape(earlier.weights.shape),
        hits=hits.reshape(earlier.shape),
        sums=sums,
        counts=None if (counts == hits[:, None]).all() else counts,
    ), np.maximum(totals, 1e-290)


def _growth(earlier: Map, points: np.ndarray) -> np.ndarray:
    """(M,): what the move to `points` adds to the mean squared distance of each unit's rows."""
    means, counts = earlier.points, _counts(earlier)
    if earlier.sums is not None:
        means = np.divide(earlier.sums, counts, out=np.array(means), where=counts > 0)
    growth = np.vecdot(points - earlier.points, points + earlier.points - 2 * means)
    return growth * earlier.scaler.length_scale**2


def _limits(trained: Map) -> Limits | None:
    if trained.outlier_limits is None:
        return None
    limits, usual = trained.outlier_limits.ravel(), trained.usual_distances
    if usual is None:  # Format 2 kept none, but the mean distance tells their share of the limits.
        mean = np.average(limits, weights=_hits(trained) + 1e-300)
        usual = limits * min(trained.figures["quantization_error"] / (mean or 1), 1)
    return Limits.between(usual.ravel(), limits)


def _tally(moved: Map, codebook: Codebook, shares: Shares, block: Block) -> Tally:
    size, scaler, density = moved.lattice.size, moved.scaler, moved.density
    chunk = moved.searcher.preparation.chunk(codebook.projection, block)
    units, distances = chunk.nearest(codebook, min(2, size))
    if not len(counted := np.flatnonzero(units[:, 0] >= 0)):
        return Tally(np.zeros(4), np.zeros((4, size)))
    block, units, distances = block.take(counted), units[counted], distances[counted]
    weight = np.ones(len(block)) if block.sample_weight is None else block.sample_weight
    near = distances[:, 0] * scaler.length_scale
    torn = moved.lattice.steps(units[:, 0], units[:, -1]) > 1
    errors = np.array([np.ones(len(near)), near, near**2, torn]) @ weight
    had_errors = bool(moved.layout.options.get("errors"))
    if not (limits := _limits(moved)) or had_errors != (block.errors is not None):
        return Tally(errors, np.zeros((4, size)))  # Its distances are not in the limits' unit.

    if had_errors and density and not density.holds_errors:
        rows = residuals_left_out(block, scaler, moved.points, shares, units, distances)
        winners, variances = rows.winners, density.widths**2
        far = rows.distances(variances)
        own = np.minimum(rows.own_squares(variances), _WILD * variances[winners])
    else:
        winners, far = shares.nearest(units, distances, weight)
        far, own = far * scaler.length_scale, np.zeros(len(far))
    # An outlier counts as lying at its limit, so that it cannot hide the next one.
    crowded = np.bincount(winners, minlength=size) >= _CROWD
    farthest = np.maximum(limits.beyond, crowded * outlier_limits(winners, far, size).beyond)
    far = np.minimum(far, farthest[winners])
    excess = np.maximum(far - limits.usual[winners], 0) ** 2
    spread = [np.bincount(winners, weight * each, size) for each in (1, far, excess, own)]
    return Tally(errors, np.array(spread))


def _followed(
    limits: Limits, hits: np.ndarray, growth: np.ndarray, tally: Tally, row: float
) -> Limits:
    """The limits of the earlier rows, which gave `hits`, as they lie now, and of the batch."""
    count, distances, excess, _ = tally.spread
    past = hits + _PRIOR_ROWS * row
    grown = np.sqrt(np.maximum(limits.usual**2 + growth, limits.usual**2 / 4))
    usual = (past * grown + distances) / (past + count)
    # Distances are skewed, so only those above the usual one tell where the limit belongs.
    variance, squares = limits.deviation**2, 2 * _TAIL**2 * excess
    own = (past * variance + squares) / (past + count)
    # As in training, a unit of few rows borrows the share of its distance that others deviate by.
    share = squares.sum() / (count @ usual**2 or 1)
    batch = count.sum() / (hits.sum() + count.sum() + ROWS_FOR_DEVIATION * row)
    borrowed = (1 - batch) * variance + batch * share * usual**2
    trust = np.minimum((hits + count) / (ROWS_FOR_DEVIATION * row), 1)
    return Limits(usual, np.sqrt(trust * own + (1 - trust) * borrowed))


def _with_spread(moved: Map, hits: np.ndarray, growth: np.ndarray, tally: Tally, row: float) -> Map:
    """With limits and a density that follow it. `hits` are those of the earlier rows."""
    if not (density := moved.density):
        return moved
    density = replace(density, priors=priors_of(_hits(moved), row))
    if not (before := _limits(moved)):
        return replace(moved, density=density)
    after = _followed(before, hits, growth, tally, row)
    (count, _, _, own), past, variances = tally.spread, hits + _PRIOR_ROWS * row, density.widths**2
    if not moved.layout.options.get("errors"):
        # Training fitted how a Gaussian's width relates to its rows' usual distance.
        spread = before.usual > 0
        ratios = np.where(spread, variances / np.where(spread, before.usual, 1) ** 2, np.inf)
        ratio = np.median(ratios[spread]) if spread.any() else 1 / moved.scaler.length_scale**2
        variances = np.where(spread, ratios, ratio) * after.usual**2
        own = count * ratio * after.usual**2
    if not density.holds_errors:
        widths = np.sqrt(np.maximum((past * variances + own) / (past + count), 1e-18))
        density = Density(density.priors, widths).resolved(moved.points)
    return replace(
        moved,
        density=density,
        outlier_limits=after.beyond.reshape(moved.shape),
        usual_distances=after.usual.reshape(moved.shape),
    )


def _figures(earlier: Map, moved: Map, growth: np.ndarray, tally: Tally) -> dict[str, float]:
    """Over the batch and the earlier rows, which are taken to have kept their winners."""
    old, weight = dict(earlier.figures), _hits(earlier).sum()
    if weight and old.get("distortion"):
        ratio = max(1 + _hits(earlier) @ growth / weight / old["distortion"], 0)
        old["distortion"] *= ratio
        old["quantization_error"] *= np.sqrt(ratio)
    count, *sums = tally.errors
    names = "quantization_error", "distortion", *["topographic_error"] * moved.has_lattice
    figures = {
        name: float((weight * old.get(name, total / count) + total) / (weight + count))
        for name, total in zip(names, sums, strict=False)
    }
    return figures | {"dataload_sd": float(_hits(moved).std())}


def _some_hashes(trained: Map, count: int, block: Block) -> np.ndarray:
    hashes = row_hashes(block.values)
    return np.unique(hashes[usable_rows(block, trained.scaler.metric)])[:count]


def _refuse_fill_values(trained: Map, stats: DataStats) -> None:
    """A batch may be too small to show its own spread, so the map's stands in."""
    if stats.infinite:
        raise infinity_error(trained.layout, *stats.infinite)
    scaler, moments = trained.scaler, stats.moments
    ends = np.where(moments.mass > 0, [moments.low, moments.high], scaler.centre)[:, scaler.kept]
    offsets = np.abs(ends - scaler.centre[scaler.kept]) * scaler.gain
    spread = trained.points.std(axis=0).max() or 1
    if offsets.max() > _FILL * spread and not scaler.metric.keeps_origin:
        end, k = np.unravel_index(offsets.argmax(), offsets.shape)
        raise fill_value_error(trained.layout, int(scaler.kept[k]), float(ends[end, k]))


def _of_chunk[T](
    preparation: Preparation, projection: Projection, statistic: Callable[[Any], T], block: Block
) -> T:
    return statistic(preparation.chunk(projection, block))


def _extended(history: Any, epoch: dict[str, float]) -> Any:
    columns = {name: values.values for name, values in history.items()}
    earlier = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    in_all = history.attrs["epochs_in_all"] + 1
    return history_of([*earlier, epoch]).assign_attrs(epochs_in_all=in_all)
