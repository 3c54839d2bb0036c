"""The coordinates in which the search works.

A projection maps a point x to phi(x). Along the data's principal axes, neighbouring rows fit in
small boxes. Where it pays, phi keeps only the top k axes, and the length of the rest as one more
coordinate. Since ``|x_rest - w_rest| >= | |x_rest| - |w_rest| |``, that can only shorten distances,
so it serves as a *screen*: the few units that it cannot rule out are then measured in full.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsom.kernels.threads import product

_WIDTHS = (15, 31, 63, 127)
_FULL_ROTATION_LIMIT = 128  # features; past it a d x d rotation costs more than it prunes
_FEW_ROWS, _MOST_VALUES = 256, 2**22  # so few rows get no more axes than fill so many values
_ITERATED_VALUES = 2**18  # in the axes of sparse rows, which cost more than the rows themselves
_SCANNED = 0.4  # the share of units that boxes leave, on data that a screen suits
_SKETCHED = 0.25  # the share of a full scan that a smooth map's sketch costs, on wide data
# Boxes prune nothing if most rows' nearest unit leaves this share of their variance unexplained.
_NO_CONTRAST = 0.6
SKETCHED_WIDTH = 24  # the fewest features that a sketch can save on
# Costs, in multiply-adds of the scan: of measuring a pair in full, and of a row behind a screen.
_PAIR_COST, _FEATURE_COST, _ROW_COST = 1300, 4, 300


@dataclass(frozen=True)
class Projection:
    """`axes` is (features, k) float32 with orthonormal columns, or None for the data's own."""

    axes: np.ndarray | None = None
    boxless: bool = False  # the data spreads in so many directions that boxes would prune nothing
    sparse: bool = False  # the rows are, and have a search of their own
    plain: bool = False  # the plain search serves, which needs no coordinates

    def suits_boxes(self, n_features: int) -> bool:
        return not self.boxless and (self.axes is not None or n_features <= _FULL_ROTATION_LIMIT)

    def restricted(self, features: np.ndarray) -> "Projection":
        """The nearest projection for points that have only these features."""
        if self.axes is None:
            return self
        return Projection(_orthonormal(self.axes[features]).astype(np.float32))

    @property
    def screens(self) -> bool:
        return self.axes is not None and self.axes.shape[1] < self.axes.shape[0]

    def width(self, n_features: int) -> int:
        return n_features if self.axes is None else self.axes.shape[1] + self.screens

    def project(self, points: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return points
        if not self.screens:
            return product(points, self.axes)
        n_features, k = self.axes.shape
        projected = product(points, np.pad(self.axes, ((0, 0), (0, 1))))
        whole, top = np.vecdot(points, points), np.vecdot(projected, projected)
        # The subtraction cancels, so lean towards a longer rest: both bounds stay true.
        rest = whole * (1 + rounding(n_features, k) / 4) - top
        projected[:, k] = np.sqrt(np.maximum(rest, 0))
        return projected


def rounding(n_features: int, width: int) -> float:
    """An allowance for the relative float32 error of projecting, then summing `width` terms."""
    return 2.0**-22 * (width + 2 * n_features**0.5 + 8)


def pair_cost(n_features: int) -> float:
    """Of measuring a row against a unit in full, in multiply-adds of the scan."""
    return _PAIR_COST + _FEATURE_COST * n_features


def principal_axes(sample: Any, fewest: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """The spreads along the leading axes of centred rows, and those axes as columns.

    Very wide rows get no more than the `fewest` axes that are needed. Sparse rows come as
    a `LinearOperator`, since centring would fill them.
    """
    n_rows, n_features = sample.shape
    if n_features <= _FULL_ROTATION_LIMIT:
        basis = np.eye(n_features)
    elif not isinstance(sample, np.ndarray):
        basis = _subspace_by_products(sample, fewest)
    elif n_rows <= _FEW_ROWS and n_rows * n_features > _MOST_VALUES:  # by the rows' own products
        mixes = np.linalg.eigh((sample @ sample.T).astype(float)).eigenvectors
        leading = mixes[:, -max(_MOST_VALUES // n_features, fewest) :]
        basis = _orthonormal(sample.T @ leading[:, ::-1].astype(sample.dtype))
    else:  # subspace iteration, which needs no d x d matrix
        # Sums of rows mix them as random probes would, without a product.
        starts = _even_starts(n_rows, _WIDTHS[-1])
        sketch = np.stack([rows.sum(axis=0) for rows in np.split(sample, starts[1:])], axis=1)
        probes = _orthonormal(sketch[:, : _WIDTHS[-1]]).astype(sample.dtype)
        basis = _orthonormal(product(sample.T, product(sample, probes)))
    scores = product(sample, basis.astype(sample.dtype)).astype(float)
    variances, turn = np.linalg.eigh(scores.T @ scores / n_rows)
    axes = basis @ turn[:, ::-1]
    # An axis has no sign of its own. Give it one that rounding cannot flip.
    axes *= np.where(np.sqrt(np.arange(2, n_features + 2)) @ axes < 0, -1, 1)
    return np.sqrt(np.maximum(variances[::-1], 0)), axes


def _subspace_by_products(sample: Any, fewest: int) -> np.ndarray:
    """The same iteration. Many features get fewer axes, and more rounds to make up for that."""
    n_rows, n_features = sample.shape
    width = int(np.clip(_ITERATED_VALUES // n_features, fewest + 1, _WIDTHS[-1]))
    starts = _even_starts(n_rows, width)
    runs = np.eye(len(starts)).repeat(np.diff(starts, append=n_rows), axis=0)
    basis = _orthonormal(sample.T @ runs[:, :width])
    for _ in range(min(_WIDTHS[-1] // width, 8)):
        basis = _orthonormal(sample.T @ (sample @ basis))
    return basis


def _even_starts(n_rows: int, count: int) -> np.ndarray:
    """Of `count` runs of rows and a spare one. Centred rows sum to zero, so with every run's sum
    among the probes, rounding alone would choose the last."""
    return np.unique(np.linspace(0, n_rows, count + 1, endpoint=False, dtype=int))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return np.linalg.qr(columns.astype(float)).Q


def choose_projection(
    axes: np.ndarray,
    mean: np.ndarray,
    rows: np.ndarray,
    units: np.ndarray,
    n_units: int,
    smooth: bool = False,
) -> Projection:
    """The cheapest projection for `n_units` units like these `units`, judged on a few `rows`.
    A map is `smooth` if its units pull on their neighbours, as those of k-means do not."""
    n_features = rows.shape[1]
    best = Projection(axes.astype(np.float32) if axes.shape[1] == n_features else None)
    if n_features < SKETCHED_WIDTH or not len(rows):
        return best
    nearest = squared_distances(rows, units).min(axis=1, keepdims=True)
    # Repeated rows lie on these units and show no rivals, though a smooth map would have many.
    if np.median(nearest) <= 1e-5 * np.median(np.vecdot(rows, rows)):
        return best
    if np.mean(nearest[:, 0] > _NO_CONTRAST * np.vecdot(rows - mean, rows - mean)) > 0.75:
        best = Projection(boxless=True)
    scanned = n_units * _SCANNED
    sketched = smooth and n_features > _FULL_ROTATION_LIMIT
    least_cost = (n_units * _SKETCHED if sketched else scanned) * n_features
    widths = [k for k in _WIDTHS if k <= axes.shape[1] and 2 * k < n_features]
    for k in widths:
        if scanned * (k + 1) >= least_cost:
            break
        projection = Projection(with_mean(axes[:, :k], mean))
        bounds = squared_distances(projection.project(rows), projection.project(units))
        rivals = np.maximum((bounds <= nearest).sum(axis=1) - 1, 0).mean() * n_units / len(units)
        cost = scanned * (k + 1) + rivals * pair_cost(n_features) + _ROW_COST
        if cost < least_cost:
            best, least_cost = projection, cost
    return best


def with_mean(axes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The last axis gives way to the mean's direction, which would else lengthen every rest."""
    leading, last = axes[:, :-1], mean + axes[:, -1] * (1e-3 * np.abs(mean).max() + 1e-30)
    last -= leading @ (last @ leading)
    return np.column_stack([leading, last / np.linalg.norm(last)]).astype(np.float32)


def projection_for_training(
    axes: np.ndarray, mean: np.ndarray, sample: np.ndarray, n_units: int, smooth: bool = False
) -> Projection:
    """Before there is a map, local means of most of the sample stand in for its units."""
    if len(sample) <= _FEW_ROWS and sample.size > _MOST_VALUES:
        return Projection()
    held = min(len(sample) // 4, 128)
    rows, rest = sample[:held], sample[held:]
    seeds = rest[: max(2, min(n_units, len(rest) // 16))]
    members = np.eye(len(seeds), dtype=np.float32)[squared_distances(rest, seeds).argmin(axis=1)]
    means = members.T @ rest / np.maximum(members.sum(axis=0), 1)[:, None]
    return choose_projection(axes, mean, rows, means, n_units, smooth)


def squared_distances(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(rows, units) by one matrix product, for rows that have no gaps."""
    squared = (-2 * rows) @ units.T if len(rows) < len(units) else rows @ (-2 * units).T
    squared += np.vecdot(units, units)
    squared += np.vecdot(rows, rows)[:, None]
    return np.maximum(squared, 0, out=squared)
