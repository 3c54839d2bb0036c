"""Measure a map. Every function takes a `Map`, a fitted estimator or a run."""

from dsom.analysis.folds import describe_folds, folds
from dsom.analysis.generalization import generalization
from dsom.analysis.measures import (
    MEANINGS,
    dataloads,
    evaluate,
    kaski_lagus,
    log_likelihood,
    overlap_variability,
    quantization_error,
    topographic_error,
    topographic_function,
)
from dsom.analysis.order import topographic_product, u_matrix, zrehen

__all__ = [
    "MEANINGS",
    "dataloads",
    "describe_folds",
    "evaluate",
    "folds",
    "generalization",
    "kaski_lagus",
    "log_likelihood",
    "overlap_variability",
    "quantization_error",
    "topographic_error",
    "topographic_function",
    "topographic_product",
    "u_matrix",
    "zrehen",
]
