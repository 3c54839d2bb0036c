"""From a rule's state to a map, with the figures, density and limits that belong to it."""

from dataclasses import replace

import numpy as np

from dsom.analysis.outliers import outlier_limits
from dsom.density import Density
from dsom.kernels.values import as_dense
from dsom.map import Map
from dsom.preprocessing.feature_weights import category_features
from dsom.preprocessing.noise import residuals_left_out
from dsom.preprocessing.novelty import constants_of, still_constant
from dsom.rules.base import EpochStats, State
from dsom.rules.shares import Shares
from dsom.training.held_out import topographic_error
from dsom.training.model import Model

_VALUES = 2**23  # in the rows that the density's widths are fitted to


def map_of(model: Model, state: State, sigma: float | None, stats: EpochStats | None) -> Map:
    """The map of a state, with the figures and the density that a pass gave."""
    spec, shape, length_scale = model.job.spec, model.lattice.shape, model.scaler.length_scale
    return Map(
        model.scaler.decode(state.weights).reshape(*shape, -1),
        model.lattice,
        model.data.layout,
        model.scaler,
        spec.rule,
        sigma,
        hits=stats.winners.hits.reshape(shape).copy() if stats else None,
        radii=None if state.radii is None else state.radii.reshape(shape) * length_scale,
        density=_density(model, state, sigma or 0, stats) if stats else None,
        figures=stats.figures(length_scale) if stats else {},
        neighborhood=spec.neighborhood,
        rho=None if state.radii is None else spec.rho,
    )


def finish(model: Model, states: list[State], sigma: float) -> tuple[int, Map]:
    """The state with the least distortion, and its map, with figures from all rows."""
    data, scaler = model.chunks(), model.scaler
    # As the map will hold them: the data's units may round two nearly equal units into one.
    states = [s._replace(weights=scaler.encode(scaler.decode(s.weights))[0]) for s in states]
    assessed = [model.rule.assess(state, data) for state in states]
    best = int(np.argmin([stats.winners.squares.sum() for _, stats in assessed]))
    return best, _final_map(model, *assessed[best], sigma)


def _final_map(model: Model, state: State, stats: EpochStats, sigma: float) -> Map:
    """With what only a finished map has: outlier limits, its order, and its last sums."""
    bare = map_of(model, state, sigma, None)
    sums, block, scaler, lattice = stats.winners, model.samples.final, model.scaler, model.lattice
    chunk = model.preparation.chunk(model.rule.context.projection, block)
    units, distances = chunk.nearest(model.rule.codebook(state), min(2, lattice.size))
    figures = stats.figures(scaler.length_scale)
    if model.job.spec.has_lattice:
        figures["topographic_error"] = topographic_error(lattice, units, block.sample_weight)
    shares = _shares(model, sigma, stats)
    if block.errors is None:
        density = _density(model, state, sigma, stats)
        winners, how_far = shares.nearest(units, distances, block.sample_weight)
        how_far *= scaler.length_scale
    else:
        rows = residuals_left_out(block, scaler, state.weights, shares, units, distances)
        density = Density.beside_errors(sums.hits, rows, model.mean_weight)
        winners, how_far = rows.winners, rows.distances(density.widths**2)
    limits = outlier_limits(winners, how_far, lattice.size)
    return replace(
        bare,
        hits=sums.hits.reshape(bare.shape).copy(),
        density=density,
        figures=figures,
        outlier_limits=limits.beyond.reshape(bare.shape),
        usual_distances=limits.usual.reshape(bare.shape),
        constants=_constants(model),
        sums=as_dense(sums.values) if sums.values.shape[1] else None,
        counts=np.ascontiguousarray(sums.counts) if sums.counts.size else None,
    )


def _constants(model: Model) -> np.ndarray | None:
    moments, parent = model.data.stats.moments, model.job.parent
    if parent and parent.usual_distances is not None:  # It knows what its own rows kept constant.
        return still_constant(parent.constants, moments, model.scaler)
    categories = [k for each in category_features(model.data.layout).values() for k in each]
    return constants_of(moments, model.scaler, categories, model.mean_weight)


def _shares(model: Model, sigma: float, stats: EpochStats) -> Shares:
    squares = stats.winners.squares if model.scaler.metric.keeps_origin else None
    return Shares.of(model.lattice, sigma, model.job.spec.neighborhood, stats.winners.hits, squares)


def _density(model: Model, state: State, sigma: float, stats: EpochStats) -> Density:
    lattice, row, shares = model.lattice, model.mean_weight, _shares(model, sigma, stats)
    if (some := model.samples.init).errors is not None:
        chunk = model.preparation.chunk(model.rule.context.projection, some)
        found = chunk.nearest(model.rule.codebook(state), min(2, lattice.size))
        residuals = residuals_left_out(some, model.scaler, state.weights, shares, *found)
        return Density.beside_errors(stats.winners.hits, residuals, row)
    outline = Density.outline(stats.winners, state.radii, lattice, sigma, row)
    if model.held_out and len(model.held_out.rows):
        return outline.fitted_to(model.held_out.rows, state.weights)
    rows = int(np.clip(2**20 // lattice.size, 64, 512))
    some = some.part(0, min(rows, max(_VALUES // model.data.stats.width, 8)))
    return outline.fitted_leaving_out(model.present(some, np.float32), state.weights, shares, row)
