"""A sweep over an estimator's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sklearn.model_selection import ParameterGrid

from dsom.errors import InvalidValue
from dsom.estimators import Estimator
from dsom.training.combinations import make_jobs
from dsom.training.sweep import run_sweep

if TYPE_CHECKING:
    import pandas as pd

    from dsom.types import Column, Data, PathLike


def sweep(
    estimator: Estimator,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
    X: Data,
    validation: Data | None = None,
    store: PathLike | None = None,
    rank_by: str = "log_likelihood",
    sample_weight: Column | None = None,
) -> pd.DataFrame:
    """Train every combination in `grid` side by side, and rank them on rows that none has seen.

    Parameters
    ----------
    estimator : SOM, KMER or KMeans
        It gives the parameters that `grid` leaves out, and is not changed.
    grid : mapping of str to list, or a list of those
        The values of each parameter. "rule" takes "som", "kmer" and "kmeans", and each rule takes
        the parameters that it has.
    X, sample_weight
        As for `SOM.fit`.
    validation : data like `X`, optional
        To monitor and rank on. Without it, a tenth of `X` is kept out of training to rank on.
    store : path or s3:// URL, optional
        A folder to hold one run for each combination. The same call resumes them.
    rank_by : str
        The name of a measure.

    Returns
    -------
    pandas.DataFrame
        A row for each combination, best first, with the fitted maps in the column "map". Where
        `rank_by` is the log-likelihood, or the quantization or topographic error, "tied" marks
        the first map and those that the ranking rows cannot tell from it.

    Examples
    --------
    >>> table = dsom.sweep(dsom.SOM(), {"shape": [(3, 3), (4, 5)], "rule": ["som", "kmer"]}, X)
    >>> best = table["map"].iloc[0]
    """
    if not isinstance(estimator, Estimator):
        raise InvalidValue(f"sweep takes an estimator first, such as SOM(), not {estimator!r}")
    try:
        combinations = ParameterGrid(grid)
    except (TypeError, ValueError) as error:
        raise InvalidValue(f"grid must give a list of values for each name: {error}") from None
    settings = estimator.settings() | ({} if store is None else {"store": store})
    return run_sweep(make_jobs(settings, combinations, X, sample_weight, validation), rank_by)
