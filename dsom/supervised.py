"""Maps that predict a class or numbers from each row's winner."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from dask.base import is_dask_collection
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_array, column_or_1d

from dsom.docstrings import with_parameters
from dsom.errors import InvalidValue
from dsom.estimators import Estimator, Scale, Seed
from dsom.io.alignment import aligned
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.io.source import as_source
from dsom.map import Map
from dsom.schedule import Cooling, Monitor, about
from dsom.spec import Spec
from dsom.store import RunStore
from dsom.training.job import Job, Options, make_job
from dsom.training.targets import Targets, is_labelled

if TYPE_CHECKING:
    from dsom.types import Column, Data, FeatureWeights, PathLike, PerRow

_SURELY_LARGEST = 10**6  # rows by estimate, which get the largest default map without a count


class Supervised(Estimator):
    """The targets train beside the features. Prediction finds the winner from `X` alone."""

    rule = "som"
    has_classes: ClassVar[bool]
    target_weight: Annotated[float, about("The targets' share of the total variance.")]

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        target_weight: float = 0.5,
        schedule: Literal["auto", "fit", "udl"] | Cooling | Monitor = "auto",
        algorithm: Literal["batch", "sequential"] = "batch",
        lattice: Literal["rect", "hex"] = "rect",
        toroidal: bool = False,
        neighborhood: Literal["gaussian", "bubble"] = "gaussian",
        init: Literal["pca", "sample"] = "pca",
        scale: Scale = "auto",
        metric: Literal["euclidean"] = "euclidean",
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: FeatureWeights | None = None,
        random_state: Seed = 0,
        store: PathLike | None = None,
        checkpoint_every: float = 10,
        overwrite: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(  # type: ignore[override]
        self, X: Data, y: Column | Sequence[str] | None = None, sample_weight: Column | None = None
    ) -> Self:
        """Train the map on the features and the targets together.

        Parameters
        ----------
        X : array of shape (rows, features), table, xarray object, Dask collection, path or Source
        y : array of shape (rows,) or (rows, targets), or the name of a column of `X`
            A regressor also takes a list of names. By default, the label of the `Source`.
            A Series is matched to a table's rows by their index. NaN or None marks a row that has
            no target, as does a class that is `missing` for the `Source`.
        sample_weight : array of shape (rows,), or a column's name, optional

        Returns
        -------
        self

        Examples
        --------
        >>> classifier = dsom.SOMClassifier((4, 5)).fit(X, X[:, 0] > 0.5)
        """
        settings = self.settings()
        stored = _stored_settings(settings)
        targets = Targets(
            settings.pop("target_weight"),
            self.has_classes,
            *self._given(X, y),
            titles=_titles(y),
            stored_names=tuple(stored.get("targets", {}).get("names", ())),
        )

        def make() -> Job:
            job = make_job(settings | {"targets": targets}, X, sample_weight)
            keeps_shape = job.spec.shape or (stored and stored["shape"] is None)
            return job if keeps_shape else _with_finer_lattice(job)

        return self._fit(make)

    def score(  # type: ignore[override]
        self,
        X: Data,
        y: Column | Sequence[str] | None = None,
        sample_weight: Column | None = None,
    ) -> float:
        """The accuracy of a classifier, or a regressor's R². `y` is as for `fit`."""
        columns, truth = self._given(X, y)
        trained = self._fitted_map()
        rows = open_rows(X, layout=trained.layout, sample_weight=sample_weight, carry=columns or ())
        parts = rows.partitions().map("score", partial(_beside_winners, trained)).compute()
        found = Block.concatenate(*parts)
        predicted = trained.predictions.predicted[found.values]
        table = found.extras[columns].to_numpy() if columns else np.c_[truth]  # type: ignore[index]
        if len(table) != len(predicted):
            raise InvalidValue(f"y has {len(table):,} rows, and X has {len(predicted):,}")
        options = trained.layout.options | as_source(X).options
        missing = np.ravel(options.get("missing", []) if columns or self.has_classes else [])
        known = np.all([is_labelled(each, [*map(float, missing)]) for each in table.T], axis=0)
        truth = np.array(table[known].tolist())
        weight = None if found.sample_weight is None else found.sample_weight[known]
        metric = accuracy_score if self.has_classes else r2_score
        return float(metric(truth, predicted[known], sample_weight=weight))

    def _given(self, X: Any, y: Any) -> tuple[list[str] | None, np.ndarray | None]:
        """The targets' columns, or else their values in the order of the rows."""
        if (y := as_source(X).label if y is None else y) is None:
            raise InvalidValue(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = str(y) if isinstance(y, int | np.integer) else y  # an array's column, by position
        are_names = isinstance(y, list | tuple) and all(isinstance(each, str) for each in y)
        if isinstance(y, str) or (are_names and not self.has_classes):
            return [y] if isinstance(y, str) else list(y), None
        y = y.compute() if is_dask_collection(y) else y
        if hasattr(y, "columns") or hasattr(y, "dims") or hasattr(y, "iloc"):
            rows = open_rows(X, sample_dims=self.sample_dims)
            each = [y[name] for name in y.columns] if hasattr(y, "columns") else [y]
            columns = [aligned(column, rows, "y") for column in each]
            y = np.column_stack(columns) if hasattr(y, "columns") else columns[0]
        if not self.has_classes:
            how = {"ensure_2d": False, "ensure_all_finite": "allow-nan", "ensure_min_samples": 0}
            return None, check_array(y, dtype=float, input_name="y", **how)
        if isinstance(y, list | tuple) and any(isinstance(each, str) for each in y):
            y = np.array(y, object)  # or NumPy would make text of a NaN among them
        return None, column_or_1d(y, warn=True)


@with_parameters(Spec, Options, Supervised)
class SOMClassifier(ClassifierMixin, Supervised):
    """A SOM whose units also give the probability of each class.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    map_ : Map
        A map of the features alone. Its `targets` are (rows, cols, classes).
    weights_, sigma_, history_, monitoring_
        As for `SOM`.

    Examples
    --------
    >>> dsom.SOMClassifier().fit(X, X[:, 0] > 0.5).predict([[0.9, 0.5, 0.5]])
    array([ True])
    """

    has_classes = True
    score = Supervised.score

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._fitted_map().target_names)

    def predict(self, X: Data) -> PerRow:
        """(rows,): the likeliest class of each row's winner. Lazy or labelled if `X` is."""
        return self._fitted_map().predict_targets(X)

    def predict_proba(self, X: Data) -> PerRow:
        """(rows, classes): the probabilities of `classes_` at each row's winner."""
        trained = self._fitted_map()
        return trained.of_winners(X, trained.predictions.targets, "probability")


@with_parameters(Spec, Options, Supervised)
class SOMRegressor(RegressorMixin, Supervised):
    """A SOM whose units also predict one or several numbers.

    Attributes
    ----------
    map_ : Map
        A map of the features alone. Its `targets` are (rows, cols, targets).
    weights_, sigma_, history_, monitoring_
        As for `SOM`.

    Examples
    --------
    >>> dsom.SOMRegressor().fit(X, X[:, :2] * 10).predict(X).shape
    (200, 2)
    """

    has_classes = False
    score = Supervised.score

    def predict(self, X: Data) -> PerRow:
        """(rows,) or (rows, targets): the targets of each row's winner. Lazy if `X` is."""
        return self._fitted_map().predict_targets(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _titles(y: Any) -> tuple[str, ...]:
    """What a Series, a DataArray or the columns of a DataFrame are called, if that is text."""
    names = tuple(y.columns) if hasattr(y, "columns") else (getattr(y, "name", None),)
    named = all(isinstance(name, str) and name for name in names) and len({*names}) == len(names)
    return names if named else ()


def _stored_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of the run that a fit with these settings would take up, if there is one."""
    location = settings["store"]
    if settings["overwrite"] or not isinstance(location, str | os.PathLike):
        return {}
    return store.record()["settings"] if (store := RunStore(location)).exists() else {}


def _with_finer_lattice(job: Job) -> Job:
    """Up to twice a plain map's units, while each keeps four rows. A unit has one prediction."""
    rows, n_rows = job.data, job.data.n_rows
    if n_rows is None and rows.nbytes < _SURELY_LARGEST * 4 * rows.layout.n_features:
        n_rows = sum(rows.partitions().map("count-rows", len).compute())
    if n_rows is None or n_rows <= 400:
        return job
    # A plain map of n rows has 5 sqrt(n) units.
    shape = job.spec.lattice_for(min(4 * n_rows, n_rows**2 // 400)).shape
    return replace(job, spec=job.spec.model_copy(update={"shape": shape}))


def _beside_winners(trained: Map, block: Block) -> Block:
    """The block's weights and carried columns, with its winners in place of its values."""
    return Block(trained.winners(block), block.sample_weight, block.extras)
