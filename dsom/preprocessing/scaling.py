"""From the data's units to the working units that kernels use, and back.

*Scaled* units are the user's: ``x * factor``, with scaling and feature weights. Distances are
reported in them. *Working* units are those, centred and divided by a power of two near the data's
extent, so that float32 serves whatever the data's offset and size.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.kernels.threads import VALUE_COST, portions, share
from dsom.kernels.values import is_sparse, read_only, shift_and_scale, slabs
from dsom.metrics import METRICS, Metric
from dsom.preprocessing.bulk import (
    LEAST_COMMON_FILL,
    Bulk,
    bulk_of,
    fill_value_error,
    is_inflated,
    is_rounding,
)
from dsom.preprocessing.feature_weights import category_features
from dsom.preprocessing.sparse import commonest
from dsom.preprocessing.statistics import Moments

_PASSIVE = 1e-12  # the factor for a feature of weight 0, which is averaged but decides nothing
_NOISE = 1e-6  # the most that a constant's rounding may come to, in scaled units
_PRECISEST = 1e30  # 1 / error^2, which leaves float32 room for sums of squares
_FINEST = 1e-12  # spread of most rows, as a share of the data's extent


@dataclass(frozen=True, eq=False)
class Scaler:
    centre: np.ndarray  # (features,), NaN for a feature that no row has, which is dropped
    factor: np.ndarray  # (features,)
    length_scale: float  # the length of one working unit, in scaled units
    metric: Metric = METRICS["euclidean"]
    scale: str | None = None  # the scaling's name
    error_unit: float = 1.0  # what `factor` was divided by for errors' sake, and so they are too
    # What rows are multiplied by before a metric normalises them, so that they fit float32.
    headroom: float = 1.0

    @classmethod
    def fit(
        cls,
        moments: Moments,
        some_rows: Any,
        layout: Layout,
        scale: str | None,
        feature_weights: np.ndarray | None,
        metric: Metric,
        sample_weight: np.ndarray | None = None,
    ) -> "Scaler":
        """From the survey's `moments`, and a random sample of rows with their `sample_weight`."""
        kept = moments.mass > 0
        if scale == "auto":
            scale = _usual_scale(layout, metric)
        if scale and layout.options.get("errors"):
            raise InvalidValue(
                f"errors take the place of scaling, so scale={scale!r} cannot apply; "
                "leave scale out, and use feature_weights to stress some features"
            )
        bulk = bulk_of(moments, some_rows, layout, sample_weight)
        origin, spread = _scaling(moments, bulk, layout, scale)
        # With a factor of 1, a mismatch adds 1 + 1 to a squared distance. So does a standardised
        # column, on average.
        for features in category_features(layout).values():
            spread[features] = 1
        factor = 1 / np.where(spread > 0, spread, 1)
        if feature_weights is not None:
            factor *= np.sqrt(np.maximum(feature_weights, feature_weights.max() * _PASSIVE**2))
        if metric.keeps_origin:
            largest = np.maximum(moments.high - origin, origin - moments.low)
            headroom = 1 / _power_of_two((largest * factor)[kept].max())
            return cls(np.where(kept, origin, np.nan), factor, 1.0, metric, scale, 1.0, headroom)
        # A median, because one wild value would drag a mean, and float32's precision, away.
        centre = np.where(kept, middle(some_rows, moments.mean, sample_weight), np.nan)
        extent = ((moments.high - moments.low) * factor)[kept].max()
        size = extent or np.abs(centre * factor)[kept].max()
        length, unit = _power_of_two(size), 1.0
        if layout.options.get("errors"):
            # 1 / error^2 must fit float32, even for fluxes of 1e-30. A value and its error may be
            # divided by any one number, since a distance has only their ratio.
            unit = length / min(max(length, 2.0**-20), 2.0**20)
        scaler = cls(centre, factor / unit, length / unit, metric, scale, unit)
        scaler._check_resolution(moments, some_rows, layout, feature_weights)
        return scaler

    @classmethod
    def around(cls, weights: np.ndarray) -> "Scaler":
        """No scaling, for a map that is known by its weights alone."""
        extent = np.nanmax(np.ptp(weights, axis=0)) or np.nanmax(np.abs(weights))
        return cls(middle(weights), np.ones(weights.shape[1]), _power_of_two(extent))

    @cached_property
    def kept(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.centre))

    @cached_property
    def gain(self) -> np.ndarray:
        """Working units for one of the data's, for each kept feature."""
        return self.factor[self.kept] / self.length_scale

    @property
    def volume(self) -> np.ndarray:
        """What each feature multiplies a density by, on the way back to the data's units."""
        return np.ones_like(self.gain) if self.metric.keeps_origin else self.gain

    def encode(self, values: Any, dtype: type = np.float64) -> tuple[Any, bool]:
        """Rows in working units, and whether every value is finite.

        Sparse values give `SparseRows`, which are always float64.
        """
        if len(self.kept) < len(self.centre):
            values = values[:, self.kept] if is_sparse(values) else values.take(self.kept, axis=1)
        centre, gain = self.centre[self.kept], self.gain * self.headroom
        encoded: Any
        if is_sparse(values):
            from dsom.kernels.sparse.rows import SparseRows

            encoded = SparseRows.of(values, centre, gain)
            finite = encoded.is_in_range
        elif dtype is np.float64:
            encoded = values - centre
            encoded *= gain
            finite = bool(np.isfinite(encoded).all())
        else:
            encoded = np.empty(values.shape, dtype)
            gain = read_only(gain)

            def count_bad(rows: slice) -> int:
                parts = slabs(values, rows)
                return sum(shift_and_scale(slab, centre, gain, encoded[run]) for run, slab in parts)

            finite = not any(share(count_bad, portions(len(values), VALUE_COST * len(gain))))
        return encoded, self.metric.prepare(encoded) and finite

    def precision(self, errors: np.ndarray) -> np.ndarray:
        """What multiplies each squared difference in working units, given the standard errors."""
        if self.scale or self.metric.keeps_origin:
            conflict = f"scale={self.scale!r}" if self.scale else f"metric={self.metric.name!r}"
            raise InvalidValue(
                f"errors set each value's own scale, so a map with {conflict} cannot use them; "
                "train a Euclidean map with the errors or with scale=None, or leave them out"
            )
        precision = np.square(self.error_unit / errors[:, self.kept].astype(float))
        if (most := precision.max(initial=0)) and not 1 / _PRECISEST <= most <= _PRECISEST:
            raise InvalidValue(
                f"an error of {self.error_unit / most**0.5:g} is too small or large for this map; "
                "check the errors' units, or train the map with errors like these"
            )
        return np.maximum(precision, 1 / _PRECISEST)

    def decode(self, points: np.ndarray) -> np.ndarray:
        """Working units as the data's, with NaN for the features that were dropped."""
        kept = np.divide(points, self.gain, order="C")
        kept += self.centre[self.kept]
        if len(self.kept) == len(self.centre):
            return kept
        values = np.full((len(points), len(self.centre)), np.nan)
        values[:, self.kept] = kept
        return values

    def _check_resolution(
        self, moments: Moments, rows: Any, layout: Layout, feature_weights: np.ndarray | None
    ) -> None:
        """Refuse a value so far out that, beside it, all other rows are one point.

        This finds a fill value in a feature that has no spread of its own to judge it by.
        """
        # Nobody asks to tell apart rows that differ by rounding, or in features of no weight.
        ignored = is_rounding(moments.low, moments.high)
        if feature_weights is not None:
            ignored |= feature_weights == 0
        rounding = np.where(ignored, np.inf, 1e-15 * np.abs(self.centre))[self.kept] * self.gain
        offsets = self.encode(rows[:128])[0]
        if is_sparse(offsets):
            offsets = abs(offsets.stored)
            offsets.data[offsets.data <= rounding[offsets.indices]] = 0
            farthest = offsets.max(axis=1).toarray()
        else:
            farthest = np.abs(offsets).max(axis=1, where=np.abs(offsets) > rounding, initial=0)
        if 0 < np.median(farthest) < _FINEST:
            ends = np.stack([moments.low, moments.high])
            end, k = divmod(int(np.abs(self.encode(ends)[0]).argmax()), len(self.kept))
            if abs(value := ends[end, self.kept[k]]) >= LEAST_COMMON_FILL:
                raise fill_value_error(layout, int(self.kept[k]), value)


def middle(
    rows: Any, absent: np.ndarray | float = np.nan, sample_weight: np.ndarray | None = None
) -> np.ndarray:
    """Each feature's median over a few of the rows, with `absent` for what they lack."""
    few = slice(None, None, rows.shape[0] // 64 + 1)
    if is_sparse(rows):
        (features, some), medians = commonest(rows[few]), np.zeros(rows.shape[1])
        weights = None if sample_weight is None else sample_weight[few]
        medians[features] = _median(some, weights)
        return medians
    some = np.where(np.isnan(rows[few]), absent, rows[few])
    return _median(some, None if sample_weight is None else sample_weight[few])


def _median(some: np.ndarray, sample_weight: np.ndarray | None) -> np.ndarray:
    if sample_weight is None:
        return np.sort(some, axis=0)[len(some) // 2].astype(float)
    below = sample_weight[np.argsort(some, axis=0)].cumsum(axis=0)
    place = (below > below[-1] / 2).argmax(axis=0)
    return np.sort(some, axis=0)[place, np.arange(some.shape[1])].astype(float)


def _usual_scale(layout: Layout, metric: Metric) -> str | None:
    """What "auto" means: columns and variables get one size, unless they are comparable already."""
    if layout.options.get("comparable") or layout.options.get("errors"):
        return None
    if layout.kind == "table":
        # Standardising would move the origin, and with it every angle.
        return None if metric.keeps_origin else "standard"
    return "variable" if len(layout.fields) > 1 else None


def _scaling(
    moments: Moments, bulk: Bulk, layout: Layout, scale: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's origin and spread: those of all its values, unless wild ones inflate them."""
    if scale is None:
        return np.zeros_like(moments.mean), np.ones_like(moments.mean)
    width, constant = moments.high - moments.low, is_rounding(moments.low, moments.high)
    if scale == "standard":
        origin, spread = moments.mean, np.sqrt(moments.variance)
        bulk_origin, bulk_spread = bulk.mean, np.sqrt(bulk.variance)
    elif scale == "range":
        origin, spread = moments.low, width
        bulk_origin, bulk_spread = bulk.low, bulk.high - bulk.low
    else:  # one factor for each variable, so that a field keeps its own pattern
        origin = bulk_origin = np.zeros_like(width)
        spread, bulk_spread = np.ones((2, len(width)))
        for cells in layout.variables.values():
            present = moments.mass[cells] > 0
            spread[cells] = np.sqrt(moments.variance[cells].sum() / max(present.sum(), 1))
            bulk_spread[cells] = np.sqrt(bulk.variance[cells].sum() / max(present.sum(), 1))
            constant[cells] = constant[cells].all(where=present)
            width[cells] = width[cells].max()
    inflated = is_inflated(spread, bulk_spread)
    spread = np.where(inflated, bulk_spread, spread)
    spread = np.where(constant, np.maximum(width / _NOISE, 1), spread)
    return np.where(inflated, bulk_origin, origin), spread


def _power_of_two(extent: float) -> float:
    return float(2.0 ** np.frexp(extent)[1])
