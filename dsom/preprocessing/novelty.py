"""Values of a kind that training never saw, which no distance can weigh.

They are a category that is new, and a change in a feature that was constant.
"""

from dataclasses import replace

import numpy as np

from dsom.io.rows import Block
from dsom.preprocessing.bulk import is_rounding
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import Moments

_EXPECTED = 0.02  # the share of ordinary rows that may be expected to break a constant
_WEIGHTLESS = 1e-9  # Nothing scales a constant or a category, so a factor below this is weight 0.


def constants_of(
    moments: Moments, scaler: Scaler, categories: list[int], row: float
) -> np.ndarray | None:
    """(kept features,): the value of each that never varied, and NaN for the others.

    None if there are none, or if they are constant by chance, as rare words are. That shows in
    features where one row alone differs: had that row come later, it would have broken a
    constant (Good and Turing). `row` is the weight of a typical row.
    """
    mass, mean, _, low, high = moments
    constant = is_rounding(low, high) & (mass > 0) & (scaler.factor > _WEIGHTLESS)
    if scaler.metric.keeps_origin:  # Any other value changes with the row's length.
        constant &= low == scaler.centre
    constant[categories] = False
    if not constant[scaler.kept].any():
        return None
    with np.errstate(invalid="ignore"):
        lone = (low < high) & (
            np.minimum(mean - low, high - mean) * mass < 1.01 * row * (high - low)
        )
    lone[categories] = False
    if np.count_nonzero(lone & ~constant) * row > _EXPECTED * mass.max():
        return None
    return np.where(constant, low, np.nan)[scaler.kept]


def still_constant(
    constants: np.ndarray | None, moments: Moments, scaler: Scaler
) -> np.ndarray | None:
    """Those of a map's `constants` that some more rows have kept."""
    if constants is None:
        return None
    low, high = moments.low[scaler.kept], moments.high[scaler.kept]
    kept = is_rounding(np.minimum(low, constants), np.maximum(high, constants))
    return np.where(kept, constants, np.nan)


def novel_rows(
    block: Block, scaler: Scaler, constants: np.ndarray | None
) -> tuple[Block, np.ndarray]:
    """The block with 0 in the features of unseen categories, and which rows have a novel value."""
    novel = np.zeros(len(block), bool)
    if (unseen := getattr(block, "unseen", None)) is not None:
        novel |= unseen[:, scaler.factor > _WEIGHTLESS].any(axis=1)
        block = replace(block, values=np.where(unseen, 0, block.values))
    if constants is None or block.errors is not None:  # Errors say how much a change means.
        return block, novel
    known = ~np.isnan(constants)
    features, expected = scaler.kept[known], constants[known]
    if block.sparse:
        novel |= np.diff(block.values[:, features[expected == 0]].indptr) > 0
        features, expected = features[expected != 0], expected[expected != 0]
    values = block.values[:, features].toarray() if block.sparse else block.values[:, features]
    rows, places = np.nonzero((values != expected) & (values == values))
    ends = np.sort([values[rows, places], expected[places]], axis=0)
    novel[rows[~is_rounding(*ends)]] = True
    return block, novel
