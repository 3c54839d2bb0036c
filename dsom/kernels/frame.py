"""The coordinates in which the search works.

A frame maps a point x to phi(x). Along the data's principal axes, neighbouring rows fit in small
boxes. For wide data phi keeps only the top k axes, and the length of the rest as one more
coordinate. Since ``|x_rest - w_rest| >= | |x_rest| - |w_rest| |``, that can only shorten distances,
so it serves as a *screen*: the few units that it cannot rule out are then measured in full.
"""

from dataclasses import dataclass

import numpy as np

_WIDTHS = (7, 15, 31, 63, 127)
_FULL_ROTATION_LIMIT = 128  # features; past it a d x d rotation costs more than it prunes
_CHECK_COST = 10  # of measuring one feature of one pair in full, against scanning it
_ROW_COST = 2000  # of a row's bookkeeping behind a screen, in the same unit


@dataclass(frozen=True)
class Frame:
    """`axes` is (features, k) float32 with orthonormal columns, or None for the data's own."""

    axes: np.ndarray | None = None

    @property
    def screens(self) -> bool:
        return self.axes is not None and self.axes.shape[1] < self.axes.shape[0]

    def width(self, n_features: int) -> int:
        return n_features if self.axes is None else self.axes.shape[1] + self.screens

    def project(self, points: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return points
        if not self.screens:
            return points @ self.axes
        n_features, k = self.axes.shape
        projected = np.empty((len(points), k + 1), np.float32)
        top = np.matmul(points, self.axes, out=projected[:, :k])
        whole = np.vecdot(points, points)
        # The subtraction cancels, so lean towards a longer rest: both bounds stay true.
        rest = whole * (1 + rounding(n_features, k) / 4) - np.vecdot(top, top)
        projected[:, k] = np.sqrt(np.maximum(rest, 0))
        return projected


def rounding(n_features: int, width: int) -> float:
    """An allowance for the relative float32 error of projecting, then summing `width` terms."""
    return 2.0**-22 * (width + 2 * n_features**0.5 + 8)


def principal_axes(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spreads along the leading axes of centred rows, and those axes as columns."""
    n_rows, n_features = sample.shape
    if n_features <= _FULL_ROTATION_LIMIT:
        basis = np.eye(n_features)
    else:  # subspace iteration, which needs no d x d matrix
        probes = np.random.default_rng(0).standard_normal((n_rows, min(n_rows, _WIDTHS[-1])))
        sketch = sample.T @ probes.astype(sample.dtype)
        basis = _orthonormal(sample.T @ (sample @ _orthonormal(sketch).astype(sample.dtype)))
    scores = (sample @ basis.astype(sample.dtype)).astype(float)
    variances, turn = np.linalg.eigh(scores.T @ scores / n_rows)
    axes = basis @ turn[:, ::-1]
    # An axis has no sign of its own. Give it one that rounding cannot flip.
    axes *= np.where(np.sqrt(np.arange(2, n_features + 2)) @ axes < 0, -1, 1)
    return np.sqrt(np.maximum(variances[::-1], 0)), axes


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return np.linalg.qr(columns.astype(float)).Q


def choose_frame(axes: np.ndarray, rows: np.ndarray, units: np.ndarray, n_units: int) -> Frame:
    """The cheapest frame for `n_units` units like these `units`, judged on a few `rows`."""
    n_features = rows.shape[1]
    best = Frame(axes.astype(np.float32) if axes.shape[1] == n_features else None)
    least_cost = float(n_units * n_features)
    widths = [k for k in _WIDTHS if k <= axes.shape[1] and max(3 * k, 64) < n_features]
    if not widths or not len(rows):
        return best
    nearest = squared_distances(rows, units).min(axis=1, keepdims=True)
    for k in widths:
        frame = _screen(axes[:, :k], units.mean(axis=0))
        bounds = squared_distances(frame.project(rows), frame.project(units))
        rivals = np.maximum((bounds <= nearest).sum(axis=1) - 1, 0).mean() / len(units)
        cost = n_units * (k + 1 + rivals * _CHECK_COST * n_features) + _ROW_COST
        if cost < least_cost:
            best, least_cost = frame, cost
    return best


def _screen(axes: np.ndarray, mean: np.ndarray) -> Frame:
    """The last axis gives way to the mean's direction, which would else lengthen every rest."""
    leading, last = axes[:, :-1], mean + axes[:, -1] * (1e-3 * np.abs(mean).max() + 1e-30)
    last -= leading @ (last @ leading)
    return Frame(np.column_stack([leading, last / np.linalg.norm(last)]).astype(np.float32))


def frame_for_training(axes: np.ndarray, sample: np.ndarray, n_units: int) -> Frame:
    """Before there is a map, local means of most of the sample stand in for its units."""
    held = min(len(sample) // 4, 128)
    rows, rest = sample[:held], sample[held:]
    seeds = rest[: max(2, min(n_units, len(rest) // 16))]
    members = np.eye(len(seeds), dtype=np.float32)[squared_distances(rest, seeds).argmin(axis=1)]
    means = members.T @ rest / np.maximum(members.sum(axis=0), 1)[:, None]
    return choose_frame(axes, rows, means, n_units)


def squared_distances(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(rows, units) by one matrix product, over the features that each row has."""
    absent = np.isnan(rows)
    if gappy := absent.any():
        rows = np.where(absent, 0, rows)
    squared = (-2 * rows) @ units.T
    squared += ~absent @ (units * units).T if gappy else np.vecdot(units, units)
    squared += np.vecdot(rows, rows)[:, None]
    return np.maximum(squared, 0, out=squared)
