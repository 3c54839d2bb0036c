"""The search: pack the units into compact tiles, screen the tiles, and re-check what is left."""

from functools import cache

import numpy as np
import torch
import triton
from torch import Tensor

from dsom.kernels.cuda import exact
from dsom.kernels.cuda.exact import Table, Tally
from dsom.kernels.cuda.memory import batches, upload
from dsom.kernels.cuda.screen import TILE, round_up, shortlist, targets

_AXES, _BITS = 5, 12  # of the Z-order curve that units are sorted along
_LAUNCH = {"num_warps": 4, "num_stages": 1}


def nearest(
    rows: Tensor, weights: Tensor, candidates: np.ndarray, rank: int, gappy: bool
) -> tuple[Tensor, Tensor]:
    """(rows, rank): the nearest of the `candidates`, and their squared distances."""
    numbers = _neighbors_together(weights, candidates)
    chosen = weights[numbers]
    if gappy:  # -2 [x, s present].[w, -w^2 / 2s] = |x - w|^2 - |x|^2, over what is present
        size = torch.exp2(chosen.abs().mean().clamp(1e-18, 1e18).log2().round())
        squares = chosen.new_zeros(len(chosen), dtype=torch.float64)
        units = targets(torch.hstack([chosen, chosen * (chosen / (-2 * size))]), squares)
    else:
        squares = chosen.double().square().sum(dim=1)
        units = targets(chosen, squares)
    table = _table(numbers, chosen, squares * exact.shrink(rows.shape[1]))

    winners = rows.new_empty((len(rows), rank), dtype=torch.int32)
    squared = rows.new_empty((len(rows), rank), dtype=torch.float64)
    for batch in batches(len(rows), len(units.extremes) + (5 if gappy else 1) * rows.shape[1] + 48):
        points = some = rows[batch]
        if gappy:
            points = torch.hstack([some.nan_to_num(), ~some.isnan() * size])
        short, found = shortlist(points, units, rank), (winners[batch], squared[batch])
        exact.find_nearest[_grid(some)](
            some, short, table, *found, *some.shape, *short.tiles.shape, rank, gappy, **_LAUNCH
        )
    return winners, squared


def count_within(rows: Tensor, weights: Tensor, radii: np.ndarray, tally: Tally) -> None:
    """Add to `tally` the complete rows inside each radius. Units whose radius is 0 cost nothing."""
    if not radii.any():
        return
    numbers = _neighbors_together(weights, np.flatnonzero(radii))
    chosen, shrink = weights[numbers], exact.shrink(rows.shape[1])
    floors = chosen.double().square().sum(dim=1) * shrink - tally.high[numbers].square() / shrink
    units, table = targets(chosen, floors), _table(numbers, chosen, floors)
    for batch in batches(len(rows), len(units.extremes) + rows.shape[1] + 48):
        some = rows[batch]
        short = shortlist(some, units, 0)
        own = {name: getattr(tally, name)[batch] for name in ("ticks", "overlap", "marks")}
        sizes = (*some.shape, *short.tiles.shape, tally.marks.shape[1])
        exact.count_within[_grid(some)](
            some, short, table, tally._replace(**own), *sizes, tally.counts.ndim == 2, **_LAUNCH
        )


def _grid(rows: Tensor) -> tuple[int]:
    return (triton.cdiv(len(rows), exact.ROWS.value),)


def _table(numbers: Tensor, weights: Tensor, floors: Tensor) -> Table:
    n_units, n_features = weights.shape
    spare = (0, round_up(n_units, TILE.value) - n_units)
    pad = torch.nn.functional.pad
    wide = pad(weights.double(), (0, -n_features % 16, *spare))
    return Table(pad(numbers.int(), spare, value=-1), wide, pad(floors, spare))


def _neighbors_together(weights: Tensor, candidates: np.ndarray) -> Tensor:
    """The candidates along a Z-order curve through a random projection. Units that are close then
    share a tile, so a row's rivals fill few tiles. The order affects only the speed."""
    numbers = upload(candidates)
    if len(numbers) <= TILE.value:
        return numbers
    axes, spread_bits, shifts = _curve(weights.shape[1])
    points = (weights @ axes)[numbers]
    points -= points.amin(dim=0)
    cells = (points * (2**_BITS / points.max())).long().clamp_(0, 2**_BITS - 1)
    return numbers[(spread_bits[cells] << shifts).sum(dim=1).argsort(stable=True)]


@cache
def _curve(n_features: int) -> tuple[Tensor, Tensor, Tensor]:
    axes = np.random.default_rng(0).standard_normal((n_features, _AXES), np.float32)
    cells = np.arange(2**_BITS)
    spread_bits = sum((cells >> bit & 1) << bit * _AXES for bit in range(_BITS))
    return upload(axes), upload(np.asarray(spread_bits)), upload(np.arange(_AXES))
