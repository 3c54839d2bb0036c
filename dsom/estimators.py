"""The scikit-learn estimators. Each turns its parameters into a job and hands it down."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from inspect import Parameter, signature
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from dsom.analysis.as_map import as_map
from dsom.docstrings import with_parameters
from dsom.errors import DsomError, InvalidValue
from dsom.io.readers import open_rows
from dsom.io.rows import Rows
from dsom.lattice import Lattice
from dsom.map import Map
from dsom.notebook_html import describe_left_out
from dsom.result import Result, history_of
from dsom.schedule import Cooling, Monitor
from dsom.spec import SUPPORT, RuleName, Spec
from dsom.training.continuing import INHERITED, continued_settings, layout_to_continue
from dsom.training.fit import fit
from dsom.training.job import Job, Options, has_map, make_job
from dsom.training.stream import check_first_batch, check_forget, partial_fit
from dsom.viz.progress import notebook_display

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from dsom.analysis.as_map import HasMap
    from dsom.types import Column, Data, FeatureWeights, PathLike, PerRow

Seed = int | np.random.Generator | np.random.RandomState | None
Scale = Literal["auto", "standard", "range"] | None


class NotFitted(DsomError, NotFittedError):
    """The estimator was used before `fit`."""


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """What `SOM`, `KMER` and `KMeans` share."""

    rule: ClassVar[RuleName]
    init: Any
    map_: Map
    _inherited: tuple[Any, int] = (None, 0)  # a store, and through how many clones it came
    _named: frozenset[str] = frozenset()  # the parameters that the caller named

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Beside a map in `init`, a default that is spelled out is a request, and `__init__`
        # cannot tell it from one that is left out.
        self = super().__new__(cls)
        self._named = frozenset([*cls._get_parameters()][: len(args)]).union(kwargs)
        return self

    @classmethod
    def _get_parameters(cls) -> Mapping[str, Parameter]:
        return dict([*signature(cls.__init__).parameters.items()][1:])

    def set_params(self, **params: Any) -> Self:
        """Change some parameters, as for any scikit-learn estimator."""
        self._named = self._named.union(params)
        return super().set_params(**params)

    def settings(self) -> dict[str, Any]:
        """The parameters, and the name of the rule. A map in `init` takes the place of defaults."""
        settings = self.get_params(deep=False) | {"rule": self.rule}
        if has_map(self.init):
            for name, parameter in self._get_parameters().items():
                if name in {*INHERITED} - self._named and settings[name] == parameter.default:
                    del settings[name]
        return settings

    def job(
        self, X: Data, sample_weight: Column | None = None, validation: Data | None = None
    ) -> Job:
        """What `fit` would run."""
        return make_job(self.settings(), X, sample_weight, validation)

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Column | None = None,
        validation: Data | None = None,
    ) -> Self:
        """Train the map, on the current `distributed.Client` if there is one, else on threads.

        Parameters
        ----------
        X : array of shape (rows, features), table, xarray object, Dask collection, path or Source
            It may be sparse, for the batch SOM and k-means.
        y : ignored
        sample_weight : array of shape (rows,), or a column's name, optional
        validation : data like `X`, optional
            Rows to monitor on. Their log-likelihood is recorded in `history_`.

        Returns
        -------
        self

        Examples
        --------
        >>> som = dsom.SOM((4, 5)).fit(X)
        """
        return self._fit(lambda: self.job(X, sample_weight, validation))

    def _fit(self, make: Callable[[], Job]) -> Self:
        if self._times_cloned() > 1:  # a search clones its estimator, and that again for each fit
            raise InvalidValue(
                f"the clones of a search would all write to {self.store}; leave store=None, "
                "or use dsom.sweep, which gives each combination its own run"
            )
        with notebook_display() as listener:
            self._adopt(fit(job := make(), listener), job.data)
        return self

    @available_if(lambda self: self.algorithm == "batch" and isinstance(self, SOM | KMeans))
    def partial_fit(
        self, X: Data, y: object = None, sample_weight: Column | None = None, forget: float = 0.0
    ) -> Self:
        """Learn from one more batch of rows, without the earlier ones.

        The batch joins the sums of the rows that each unit has won so far, and the weights move to
        where those sums put them. The figures, the density and the outlier limits follow. The
        lattice, the scaling and the range stay as they are. An unfitted estimator starts from the
        map in `init`. If that holds none, this is `fit`, and needs as many distinct rows as units.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        forget : float
            The share of the weight of all earlier rows that is dropped first, from 0 to 1.

        Returns
        -------
        self

        Examples
        --------
        >>> som.partial_fit(X[:50], forget=0.5).map_.hits.sum()
        np.float64(150.0)
        """
        check_forget(forget)
        if self.store is not None:
            raise InvalidValue("partial_fit writes no run: leave store=None, and save `map_`")
        if hasattr(self, "map_"):
            before = Result(self.map_, self.history_, self.monitoring_)
        elif has_map(self.init):
            before = Result(self._map_in_init(), history_of([]).assign_attrs(epochs_in_all=0))
        else:
            with notebook_display() as listener:
                first = fit(job := self.job(X, sample_weight), listener)
            check_first_batch(first.map, job.data, job.spec.shape is None)
            self._adopt(first, job.data)
            return self
        rows = open_rows(X, layout=layout_to_continue(before.map), sample_weight=sample_weight)
        self._adopt(partial_fit(before, rows, forget), rows)
        return self

    def _map_in_init(self) -> Map:
        parent = as_map(self.init)
        if parent.hits is None and self.rule == "kmeans":  # Bare weights serve either rule.
            weights = parent.weights.reshape(1, parent.lattice.size, -1)
            lattice = Lattice(*weights.shape[:2])
            parent = replace(parent, weights=weights, lattice=lattice, rule="kmeans", sigma=0.0)
        if parent.rule != self.rule:
            raise InvalidValue(f"partial_fit cannot turn a {parent.rule} map into a {self.rule}")
        spec = Spec(neighborhood=continued_settings(parent, self.settings())["neighborhood"])
        return replace(parent, neighborhood=spec.neighborhood)

    def predict(self, X: Data) -> PerRow:
        return self._fitted_map().predict(X)

    def transform(self, X: Data) -> PerRow:
        return self._fitted_map().transform(X)

    def score_samples(self, X: Data) -> PerRow:
        return self._fitted_map().score_samples(X)

    predict.__doc__ = Map.predict.__doc__
    transform.__doc__ = Map.transform.__doc__
    score_samples.__doc__ = Map.score_samples.__doc__

    def fit_predict(self, X: Data, y: object = None, **how: Any) -> PerRow:
        """`fit` with these arguments, then `predict` on the same rows."""
        return self.fit(X, y, **how).predict(X)

    def score(self, X: Data, y: object = None) -> float:
        """The mean of `score_samples`. On rows that training has not seen, higher is better."""
        if not (logs := np.asarray(self.score_samples(X))).size:
            raise InvalidValue("there is nothing to score: the data has no rows")
        return float(np.nanmean(logs))

    def __repr__(self, *args: Any, **kwargs: Any) -> str:
        text = super().__repr__(*args, **kwargs)
        left_out = hasattr(self, "map_") and describe_left_out(self.map_.left_out)
        return f"{text}  # left out: {' '.join(left_out.split())}" if left_out else text

    def _adopt(self, result: Result, X: Rows) -> None:
        self.map_ = trained = result.map
        self.history_, self.monitoring_ = result.history, result.monitoring
        self.weights_, self.sigma_ = trained.weights, trained.sigma
        self.n_features_in_, self._n_features_out = trained.layout.n_features, trained.lattice.size
        self.__dict__.pop("feature_names_in_", None)
        if trained.layout.names:
            self.feature_names_in_ = np.array(trained.layout.names, dtype=object)

    def _keep(self, parameters: dict[str, Any]) -> None:
        """scikit-learn asks that parameters are stored as given, and checked only by `fit`."""
        self.__dict__.update({name: v for name, v in parameters.items() if name != "self"})

    def _fitted_map(self) -> Map:
        if not hasattr(self, "map_"):
            raise NotFitted(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.map_

    def _times_cloned(self) -> int:
        store, times = self._inherited
        return times if store == self.store else 0

    def __sklearn_clone__(self) -> Self:
        # Cloning a fitted estimator in `init` would drop the very map that is to be continued.
        init = self.init
        clone = super(Estimator, copy(self).set_params(init=None)).__sklearn_clone__()
        clone.init = init if has_map(init) else deepcopy(init)
        clone._named = self._named
        if self.store is not None:
            # Cross-validation clones only once for each fold, so it is known by its module.
            callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
            in_search = any(name.startswith("sklearn.model_selection") for name in callers)
            clone._inherited = self.store, self._times_cloned() + 1 + in_search
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        abilities = SUPPORT.get((self.rule, self.algorithm), ())
        tags.input_tags.allow_nan = "missing values" in abilities
        tags.input_tags.sparse = "sparse input" in abilities
        return tags


@with_parameters(Spec, Options)
class SOM(Estimator):
    """Kohonen's self-organising map. By default it finds its own cooling schedule.

    Attributes
    ----------
    weights_ : ndarray of shape (rows, cols, features)
        The codebook, in the data's units. A feature that no row has is NaN.
    sigma_ : float
        The neighbourhood range at which training ended.
    history_ : xarray.Dataset
        The range and the errors of each epoch that led to the map.
    monitoring_ : xarray.Dataset or None
        The curves from which the schedule was chosen.
    map_ : Map
        The result, for `dsom.measures` and `dsom.plot`.

    Examples
    --------
    >>> som = dsom.SOM((4, 5), lattice="hex").fit(X)
    >>> som.weights_.shape
    (4, 5, 3)
    >>> units = som.predict(X)
    """

    rule = "som"

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        schedule: Literal["auto", "fit", "udl"] | Cooling | Monitor = "auto",
        algorithm: Literal["batch", "sequential"] = "batch",
        lattice: Literal["rect", "hex"] = "rect",
        toroidal: bool = False,
        neighborhood: Literal["gaussian", "bubble"] = "gaussian",
        init: Literal["pca", "sample"] | ArrayLike | HasMap = "pca",
        scale: Scale = "auto",
        metric: Literal["euclidean", "cosine"] = "euclidean",
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: FeatureWeights | None = None,
        random_state: Seed = 0,
        store: PathLike | None = None,
        checkpoint_every: float = 10,
        overwrite: bool = False,
    ) -> None:
        self._keep(locals())


@with_parameters(Spec, Options)
class KMER(Estimator):
    """Van Hulle's kernel-based maximum entropy rule: every unit is active equally often.

    Attributes
    ----------
    radii_ : ndarray of shape (rows, cols)
        The radius within which each unit is active, in scaled units.
    weights_, sigma_, history_, monitoring_, map_
        As for `SOM`.

    Examples
    --------
    >>> dsom.KMER((4, 5), rho=3).fit(X).radii_.shape
    (4, 5)
    """

    rule = "kmer"

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        rho: float = 2,
        schedule: Literal["auto", "fit", "udl", "ov"] | Cooling | Monitor = "auto",
        algorithm: Literal["batch", "sequential"] = "batch",
        lattice: Literal["rect", "hex"] = "rect",
        toroidal: bool = False,
        neighborhood: Literal["gaussian", "bubble"] = "gaussian",
        init: Literal["pca", "sample"] | ArrayLike | HasMap = "pca",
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

    def _adopt(self, result: Result, X: Rows) -> None:
        super()._adopt(result, X)
        self.radii_ = result.map.radii


@with_parameters(Spec, Options)
class KMeans(ClusterMixin, Estimator):
    """Lloyd's k-means, or competitive learning if sequential: the SOM's rules at range 0.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, features)
    inertia_ : float
        The sum of the rows' squared distances to their centres, in scaled units. After
        `partial_fit`, earlier rows are taken to have kept their centres.
    n_iter_ : int
        The epochs of the start that was kept.
    labels_ : ndarray of shape (rows,)
        Each row's centre, only for data in this process's memory.
    history_, map_
        As for `SOM`.

    Examples
    --------
    >>> dsom.KMeans(4).fit(X).cluster_centers_.shape
    (4, 3)
    """

    rule = "kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        algorithm: Literal["batch", "sequential"] = "batch",
        init: Literal["k-means++", "sample"] | ArrayLike | HasMap = "k-means++",
        scale: Scale = None,
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: FeatureWeights | None = None,
        random_state: Seed = 0,
        store: PathLike | None = None,
        checkpoint_every: float = 10,
        overwrite: bool = False,
    ) -> None:
        self._keep(locals())

    fit_predict = Estimator.fit_predict  # scikit-learn's needs `labels_`, which lazy data lacks

    def _adopt(self, result: Result, X: Rows) -> None:
        super()._adopt(result, X)
        trained = result.map
        self.cluster_centers_ = trained.weights[0]
        rows = 0 if trained.hits is None else float(trained.hits.sum())
        self.inertia_ = trained.figures.get("distortion", 0.0) * rows
        self.n_iter_ = result.history.sizes["epoch"]
        self.__dict__.pop("labels_", None)
        if not (X.source.locations or X.lazy):
            # A row of no weight has a centre too.
            self.labels_ = self.predict(
                X.map_blocks("unweighted", partial(replace, sample_weight=None))
            )
