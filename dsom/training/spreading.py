"""Greedy k-means++, with one matrix product for many centres.

Each centre is the best of a few trials, which are drawn by their squared distance from the centres
so far. Here many trials are drawn and measured at once. By the time that one is used its distance
may have shrunk, so it is kept with the share that remains, which makes the draw exact.
"""

from collections import deque
from typing import Any

import numpy as np

from dsom.kernels.threads import product
from dsom.kernels.values import as_dense, is_sparse

_TRIALS = 4  # for each centre
_PAIRS = 2**22  # of a trial and a row, held at once


def spread(rows: Any, weights: np.ndarray | None, count: int, seed: list[int]) -> np.ndarray:
    """The places of `count` rows that lie far from each other. The rows may be a sparse matrix."""
    rng, n_rows = np.random.default_rng(seed), rows.shape[0]
    lengths = (rows * rows).sum(axis=1) if is_sparse(rows) else np.vecdot(rows, rows)
    weights = (np.ones(n_rows) if weights is None else weights / weights.max()).astype(rows.dtype)
    columns = rows.T.tocsr() if is_sparse(rows) else rows.T

    def measured(places: np.ndarray) -> np.ndarray:
        some = -2 * rows[places]
        table = as_dense(some @ columns) if is_sparse(rows) else product(some, columns)
        table += lengths
        table += lengths[places, None]
        table[np.arange(len(places)), places] = 0
        return np.maximum(table, 0, out=table)

    def drawn(chances: np.ndarray, size: int) -> np.ndarray:
        edges = np.cumsum(chances if chances.any() else weights, dtype=float)
        return np.searchsorted(edges, rng.random(size) * edges[-1], side="right")

    chosen = drawn(weights, 1).tolist()
    nearest = measured(np.array(chosen))[0]
    waiting: deque[tuple[int, float, np.ndarray]] = deque()
    while len(chosen) < count:
        trials: list[tuple[float, int, np.ndarray]] = []
        while len(trials) < _TRIALS:
            if not waiting:
                wanted = _TRIALS * min(len(chosen), count - len(chosen))
                places = drawn(nearest * weights, min(wanted, max(_PAIRS // n_rows, _TRIALS)))
                bars = nearest[places] * rng.random(len(places))
                waiting.extend(zip(places.tolist(), bars.tolist(), measured(places), strict=True))
            place, bar, squared = waiting.popleft()
            if nearest[place] >= bar:
                after = np.minimum(nearest, squared)
                trials.append((float(after @ weights), place, after))
        _, place, nearest = min(trials, key=lambda trial: trial[0])
        chosen.append(place)
    return np.array(chosen)
