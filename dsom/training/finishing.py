"""From a rule's state to a map, with the figures, density and limits that belong to it."""

from dataclasses import replace

import numpy as np

from dsom.analysis.outliers import outlier_limits
from dsom.density import Density
from dsom.kernels.values import as_dense
from dsom.map import Map
from dsom.rules.base import EpochStats, State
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
    trained, sums, block = map_of(model, state, sigma, stats), stats.winners, model.samples.final
    lattice, has_lattice = model.lattice, model.job.spec.has_lattice
    chunk = model.preparation.chunk(model.rule.context.projection, block)
    ranks = 2 if has_lattice and lattice.size > 1 else 1
    units, distances = chunk.nearest(model.rule.codebook(state), ranks)
    limits = outlier_limits(units[:, 0], distances[:, 0], lattice.size)
    figures = dict(trained.figures)
    if has_lattice:
        figures["topographic_error"] = topographic_error(lattice, units, block.sample_weight)
    return replace(
        trained,
        figures=figures,
        outlier_limits=limits.reshape(trained.shape) * model.scaler.length_scale,
        sums=as_dense(sums.values) if sums.values.shape[1] else None,
        counts=np.ascontiguousarray(sums.counts) if sums.counts.size else None,
    )


def _density(model: Model, state: State, sigma: float, stats: EpochStats) -> Density:
    lattice, row = model.lattice, model.mean_weight
    outline = Density.outline(stats.winners, state.radii, lattice, sigma, row)
    if model.held_out and len(model.held_out.rows):
        return outline.fitted_to(model.held_out.rows, state.weights)
    rows = int(np.clip(2**20 // lattice.size, 64, 512))
    some = model.samples.init.part(0, min(rows, max(_VALUES // model.data.stats.width, 8)))
    around = lattice, sigma, model.job.spec.neighborhood
    hits = stats.winners.hits / row
    return outline.fitted_leaving_out(model.present(some), state.weights, hits, *around)
