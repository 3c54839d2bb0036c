"""What the survey and the scaling ask of a sparse block's values, where a zero is a value too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_GLANCE = 2**17  # values of a sample that are looked at with their zeros


def moments(values: Any, sample_weight: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The fields of `Moments`. What is not finite counts as 0, and is refused later."""
    if sample_weight is not None and not sample_weight.all():
        values, sample_weight = values[sample_weight > 0], sample_weight[sample_weight > 0]
    n_rows, n_features = values.shape
    columns, data = values.indices.astype(np.intp), values.data.astype(float)
    data[~np.isfinite(data)] = 0
    weights = None if sample_weight is None else sample_weight.repeat(np.diff(values.indptr))
    mass = float(n_rows if sample_weight is None else sample_weight.sum())

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(columns, terms if weights is None else terms * weights, n_features)

    counts = np.bincount(columns, minlength=n_features)
    has_zero = counts < n_rows
    of_zeros = has_zero * np.maximum(mass - (counts if weights is None else total(np.ones(1))), 0)
    low, high = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
    np.minimum.at(low, columns, data)
    np.maximum.at(high, columns, data)
    with np.errstate(all="ignore"):
        mean = np.where(low == high, low, total(data) / max(mass, 1e-300))
        data -= mean[columns]
        scatter = total(np.square(data, out=data)) + of_zeros * mean * mean
    return np.full(n_features, mass), mean, scatter, low, high


def first_infinity(values: Any) -> tuple[int, int] | None:
    """Its row and feature."""
    if not (infinite := np.isinf(values.data)).any():
        return None
    entry = infinite.argmax()
    return int(np.searchsorted(values.indptr, entry, "right")) - 1, int(values.indices[entry])


def has_gap(values: Any) -> np.ndarray:
    """(features,): whether some row stores NaN there."""
    return np.bincount(values.indices[np.isnan(values.data)], minlength=values.shape[1]) > 0


def commonest(sample: Any) -> tuple[np.ndarray, np.ndarray]:
    """The features that a sample stores most often, and a small array of just those.

    The others are nearly all zeros, so they have no median of their own to find.
    """
    counts = np.bincount(sample.indices, minlength=sample.shape[1])
    most = max(_GLANCE, 4 * sample.nnz) // max(sample.shape[0], 1)
    features = np.sort(np.argsort(-counts, kind="stable")[:most])
    return features, sample[:, features].toarray()


class Columns(NamedTuple):
    """Some features of a sample of rows. A feature's values are in no order."""

    features: np.ndarray
    values: np.ndarray  # (features, places), with NaN for none
    weights: np.ndarray  # (features, places)
    unlisted: int  # further zeros in each feature, whose weight the listed ones have
    n_rows: int


def short_columns(
    sample: Any, features: np.ndarray, sample_weight: np.ndarray | None
) -> Iterator[Columns]:
    """These features, in groups of like length. Each lists its stored values and a few zeros."""
    n_rows, columns = sample.shape[0], sample[:, features].tocsc()
    of_rows = np.ones(n_rows) if sample_weight is None else sample_weight
    counts = np.diff(columns.indptr)
    # Zeros that outnumber the stored values must still do so, or the median would move.
    lengths = np.minimum(2 ** np.ceil(np.log2(2 * counts + 2)).astype(int), n_rows)
    for length in np.unique(lengths):
        group = np.flatnonzero(lengths == length)
        step = max(_GLANCE // length, 1)
        for first in range(0, len(group), step):
            own = group[first : first + step]
            part, count = columns[:, own], counts[own, None]
            stored = np.arange(length) < count
            values, weights = np.zeros((2, *stored.shape))
            values[stored], weights[stored] = part.data, of_rows[part.indices]
            of_zeros = np.maximum(of_rows.sum() - weights.sum(axis=1, keepdims=True), 0)
            weights = np.where(stored, weights, of_zeros / np.maximum(length - count, 1))
            yield Columns(features[own], values, weights, n_rows - length, n_rows)
