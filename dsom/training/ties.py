"""Whether one map's lead over another, on the rows that rank a sweep, may be those rows' luck."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsom.io.rows import Block
from dsom.map import Map
from dsom.parallel.partitions import Partitions

_LEVEL = 0.05  # the chance that any of equally good maps is said to be worse than the first


def _is_disordered(trained: Map, block: Block) -> np.ndarray:
    units = trained.searcher.nearest(block, min(2, trained.lattice.size))[0]
    return np.where(units[:, 0] < 0, np.nan, trained.lattice.steps(units[:, 0], units[:, -1]) > 1)


# The measures that are a mean over rows, with each row's term. A row with no value has NaN.
OF_ROWS: dict[str, Callable[[Map, Block], np.ndarray]] = {
    "log_likelihood": lambda trained, block: trained.log_density(block),
    "quantization_error": lambda trained, block: trained.searcher.nearest(block, 1)[1][:, 0],
    "topographic_error": _is_disordered,
}


def is_tied(first: Map, other: Map, measure: str, blocks: Partitions, n_maps: int) -> bool:
    """By a paired t-test over rows. Any pair of `n_maps` might lead, so all share the level."""
    from scipy.special import stdtrit

    sums = blocks.map_reduce(partial(_sums_of_gaps, first, other, measure))
    mass, total, heavy, heavy_total, heavy_squares = sums
    if not (freedom := mass**2 / heavy - 1 if mass else 0) > 0:
        return True
    gap = total / mass
    scatter = max(heavy_squares - 2 * gap * heavy_total + gap**2 * heavy, 0)
    standard_error = np.sqrt(scatter * (1 + 1 / freedom)) / mass
    critical = stdtrit(freedom, 1 - _LEVEL / (n_maps * (n_maps - 1)))
    return bool(abs(gap) <= critical * standard_error)


def _sums_of_gaps(first: Map, other: Map, measure: str, block: Block) -> np.ndarray:
    """With weights w and gaps g, the sums of w, w g, w^2, w^2 g and w^2 g^2."""
    gaps = OF_ROWS[measure](first, block).astype(float) - OF_ROWS[measure](other, block)
    weights = np.ones(len(block)) if block.sample_weight is None else block.sample_weight
    counted = np.isfinite(gaps)
    w, weighted = weights[counted], weights[counted] * gaps[counted]
    return np.array([each.sum() for each in (w, weighted, w * w, w * weighted, weighted**2)])
