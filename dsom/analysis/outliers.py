"""Rows that lie unusually far from their winner, by the rule of R's FlowSOM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsom.analysis.as_map import as_map

if TYPE_CHECKING:
    from dsom.types import Data, PerRow

_DEVIATIONS = 4  # standard ones
_NORMAL = 1.4826  # a normal's standard deviation, over its median absolute deviation
# The rows from which a unit's own median, and its own deviation, are trusted in full.
_ROWS_FOR_MEDIAN, ROWS_FOR_DEVIATION = 15, 100
_FLAGGED = 0.01  # the share of training rows that borrowed deviations are stretched to flag
_STRETCH = 0.9, 2  # at least and at most, so that outliers in training cannot hide themselves
_PLAIN = 3  # A row so many times as far out as its limit is plainly no part of the tail.
_ROUNDING = 1e-5  # of a distance in float32, so that a row that ties with its limit is within it


def outliers(map: Any, X: Data) -> PerRow:
    """Flag the rows that are farther from their winner than its training rows were.

    A unit's limit is the median of its training rows' distances, plus 4 x 1.4826 times their
    median absolute deviation, with each row measured as if training had left it out. The map
    carries the limits, as `outlier_limits`. A row with a category that training never saw, or with
    another value in a feature that was constant, is an outlier at any distance.

    Parameters
    ----------
    map : Map, fitted estimator or run
    X : array, table, xarray object, Dask collection, path or Source

    Returns
    -------
    array of bool, of shape (rows,)
        False for a row with no value. Lazy or labelled if `X` is.

    Examples
    --------
    >>> dsom.measures.outliers(som, [[0.5, 0.5, 9.0]])
    array([ True])
    """
    trained = as_map(map)
    trained.require_outlier_limits()
    return trained.per_row(X, trained.is_outlier, np.bool_, "outlier")


class Limits(NamedTuple):
    """For each unit, its rows' usual distance and their standard deviation about that."""

    usual: np.ndarray
    deviation: np.ndarray

    @classmethod
    def between(cls, usual: np.ndarray, limits: np.ndarray) -> Limits:
        return cls(usual, np.maximum(limits / (1 + _ROUNDING) - usual, 0) / _DEVIATIONS)

    @property
    def beyond(self) -> np.ndarray:
        """The distance beyond which a row is an outlier."""
        return (self.usual + _DEVIATIONS * self.deviation) * (1 + _ROUNDING)


def outlier_limits(winners: np.ndarray, distances: np.ndarray, n_units: int) -> Limits:
    """From some training rows.

    A few rows say little about a unit, so its figures lean on those of all rows: its median on
    theirs, and its deviation on the share of a unit's median that a deviation usually is.
    That share is stretched to suit the tail of all rows.
    """
    winners, distances = winners[winners >= 0], distances[winners >= 0]
    counts = np.bincount(winners, minlength=n_units)
    medians = _medians(winners, distances, counts)
    offsets = np.abs(distances - medians[winners])
    deviations = _medians(winners, offsets, counts)

    overall = np.median(distances)
    telling = (counts[winners] >= _ROWS_FOR_MEDIAN) & (medians[winners] > 0)
    if telling.any():
        usual_share = np.median(offsets[telling] / medians[winners[telling]])
    else:
        usual_share = np.median(np.abs(distances - overall)) / (overall or 1)

    def leaning(own: np.ndarray, usual: np.ndarray, enough: int) -> np.ndarray:
        # One or two rows have no say: they may be the very outliers.
        trust = np.clip((counts - 2) / (enough - 2), 0, 1)
        return trust * own + (1 - trust) * usual

    medians = leaning(medians, overall, _ROWS_FOR_MEDIAN)
    usual = _NORMAL * usual_share * medians
    allowed = np.where(usual > 0, _DEVIATIONS * usual, np.inf)
    reach = (distances - medians[winners]) / allowed[winners]
    # With the two more values, a sample too small to show its tail cannot narrow the limits.
    usual *= np.clip(np.quantile(np.r_[reach[reach < _PLAIN], 1, 1], 1 - _FLAGGED), *_STRETCH)
    deviations = leaning(_NORMAL * deviations, usual, ROWS_FOR_DEVIATION)
    shared = _farthest_shared(winners, distances, n_units)
    return Limits(medians, np.maximum(deviations, (shared - medians) / _DEVIATIONS))


def _farthest_shared(winners: np.ndarray, distances: np.ndarray, n_units: int) -> np.ndarray:
    """Where most rows are repeats, as in ratings, each unit's largest distance that recurs.

    Most of a unit's rows may then be one point, with no deviation, beside which others are common.
    """
    farthest = np.zeros(n_units)
    distinct, which, counts = np.unique(distances, return_inverse=True, return_counts=True)
    if 2 * len(distinct) < len(distances):
        np.maximum.at(farthest, winners, distances * (counts[which] > 1))
    return farthest


def _medians(winners: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The median of each unit's values, or 0 if it has none."""
    # Floats that are not negative sort as their bits do, so one sort orders by unit and by value.
    scale = values.max() or 1
    bits = (values / scale).astype(np.float32).view(np.uint32)
    ordered = np.sort(winners.astype(np.int64) << 32 | bits).astype(np.uint32).view(np.float32)
    starts = np.cumsum(counts) - counts
    middles = ordered.take([starts + (counts - 1) // 2, starts + counts // 2], mode="clip")
    return np.where(counts > 0, middles.mean(axis=0, dtype=float) * scale, 0)
