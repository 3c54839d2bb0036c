"""kMER's sign sums, at a cost that is not rows x units.

A row with share s and winner u pulls on unit i with h = s L(i, u), so along one feature

    G_i = sum_u L(i, u) C_u,   A_i = sum_u L(i, u) X_u - w_i G_i,

where C_u and X_u sum s sign(x - w_i) and s x sign(x - w_i) over the rows that u wins. Taking rows
and units in rising order, each row changes C and X only as w_i passes it. An active unit gets the
full h = s, and `add_pull` adds the difference.
"""

from typing import NamedTuple

import numpy as np

from dsom.kernels.compiler import inlined, kernel
from dsom.kernels.neighbors import window
from dsom.kernels.simd import DOUBLES, doubles, fma, load, signed, store, widen
from dsom.kernels.smoothing import Smoother, add_at, new_smoother, smooth_at
from dsom.kernels.threads import share
from dsom.kernels.tiles import aligned, padded, zeros
from dsom.kernels.values import read_only

_ROW_BITS = np.int64(2**29 - 1)  # of a float64, which a float32 leaves at zero
_FEATURES_AT_ONCE = DOUBLES


class SignSums(NamedTuple):
    """Sums over rows of h, a row's pull on a unit, with sample weights."""

    pull: np.ndarray  # (M, 1): h
    sign: np.ndarray  # (M, features): h sign(v - w)
    deviation: np.ndarray  # (M, features): h |v - w|


class Pulls(NamedTuple):
    """Who pulls on whom."""

    stencil: np.ndarray  # L, by offset on the lattice
    winners: np.ndarray  # (rows,)
    shares: np.ndarray  # (rows,): the sample weight over the number of active units


def new_pulls(stencil: np.ndarray, n_rows: int) -> Pulls:
    return Pulls(stencil, np.zeros(n_rows, np.uint32), np.zeros(n_rows))


def no_signs(n_units: int, n_features: int) -> SignSums:
    """Padded to whole vectors."""
    return SignSums(*(zeros((n_units, n)) for n in (1, padded(n_features), padded(n_features))))


@inlined
def add_pull(
    rows: np.ndarray, row: int, weights: np.ndarray, unit: int, pulls: Pulls, sums: SignSums
) -> None:
    """Raise a row's pull on an active unit to its full share."""
    _, n_cols, parity, top, edge = window(pulls.stencil, pulls.winners[row])
    i, j = divmod(np.int64(unit), n_cols)
    h = pulls.shares[row] * (1.0 - pulls.stencil[parity, top + i, edge + j])
    sums.pull[unit, 0] += h
    for k in range(0, rows.shape[1], DOUBLES):
        left = rows.shape[1] - k
        step = widen(rows, (row, k), left) - widen(weights, (unit, k), left)
        push = signed(doubles(h), step)
        store(sums.sign, (unit, k), load(sums.sign, (unit, k)) + push)
        store(sums.deviation, (unit, k), fma(push, step, load(sums.deviation, (unit, k))))


def add_lattice_pulls(rows: np.ndarray, weights: np.ndarray, pulls: Pulls, sums: SignSums) -> None:
    """Add every row's s L(i, winner)."""
    if not pulls.shares.all():  # repeats have given their shares to one row
        kept = np.flatnonzero(pulls.shares)
        rows, pulls = rows[kept], Pulls(pulls.stencil, pulls.winners[kept], pulls.shares[kept])
    smoother = new_smoother(pulls.stencil, len(rows))
    masses = np.bincount(pulls.winners, pulls.shares, len(weights))

    def sweep(first: int) -> None:
        values, units = _sorted_keys(rows, first), _sorted_keys(weights, first)
        moments = zeros((len(weights), _FEATURES_AT_ONCE))
        own = smoother._replace(sums=zeros(smoother.sums.shape))
        _add_moments(read_only(rows), first, pulls, moments)
        _sweep(values, units, first, pulls, masses, moments, own, sums)

    share(sweep, range(0, rows.shape[1], _FEATURES_AT_ONCE))


def _sorted_keys(points: np.ndarray, first: int) -> np.ndarray:
    """Some features' values as float64, each with its row's number in the spare bits."""
    keys = aligned((min(_FEATURES_AT_ONCE, points.shape[1] - first), len(points)), np.int64)
    _fill_keys(read_only(points), first, keys)
    keys.view(float).sort()
    return keys


@kernel
def _fill_keys(points: np.ndarray, first: int, keys: np.ndarray) -> None:
    for row in range(len(points)):
        for k in range(len(keys)):
            keys[k, row] = np.float64(points[row, np.uint64(first + k)]).view(np.int64) | row


@inlined
def _value(key: int) -> float:
    return np.int64(key & ~_ROW_BITS).view(np.float64)


@kernel
def _add_moments(rows: np.ndarray, first: int, pulls: Pulls, moments: np.ndarray) -> None:
    """Each winner's sums of s x, for one vector of features."""
    for row in range(len(rows)):
        at, x = (pulls.winners[row], 0), widen(rows, (row, first), rows.shape[1] - first)
        store(moments, at, fma(x, pulls.shares[row], load(moments, at)))


@kernel
def _sweep(
    values: np.ndarray,
    units: np.ndarray,
    first: int,
    pulls: Pulls,
    masses: np.ndarray,
    moments: np.ndarray,
    smoother: Smoother,
    sums: SignSums,
) -> None:
    """`masses` and `moments` are C and X for a weight below every row."""
    for k in range(len(values)):
        keys = values[k]
        smoother.sums[:] = 0
        for winner in range(len(masses)):
            if masses[winner]:
                add_at(smoother, np.uint32(winner), masses[winner], moments[winner, k])
        for unit in range(len(masses) if first + k == 0 else 0):
            sums.pull[unit, 0] += smooth_at(smoother, unit)[0]
        below = tied = 0  # rows before `below` count as -1, and from there to `tied` as 0
        for unit_key in units[k]:
            unit, weight = unit_key & _ROW_BITS, _value(unit_key)
            while below < len(keys) and _value(keys[np.uint64(below)]) < weight:
                _shift(keys[np.uint64(below)], -1.0 if below < tied else -2.0, pulls, smoother)
                below += 1
            tied = max(tied, below)
            while tied < len(keys) and _value(keys[tied]) == weight:
                _shift(keys[tied], -1.0, pulls, smoother)
                tied += 1
            sign, moment = smooth_at(smoother, unit)
            sums.sign[unit, first + k] += sign
            sums.deviation[unit, first + k] += moment - weight * sign


@inlined
def _shift(key: int, change: float, pulls: Pulls, smoother: Smoother) -> None:
    """Change the sign with which a row counts in its winner's C and X."""
    row = np.uint64(key & _ROW_BITS)
    step = change * pulls.shares[row]
    add_at(smoother, pulls.winners[row], step, step * _value(key))
