"""A trained map."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dsom import embedding, map_groups
from dsom.density import Density
from dsom.errors import DsomError, InvalidValue
from dsom.io.layout import Layout, storable
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.lattice import Lattice
from dsom.notebook_html import card, describe_left_out, thumbnail
from dsom.prediction import Predictions
from dsom.preprocessing.apply import apply
from dsom.preprocessing.noise import Residuals
from dsom.preprocessing.novelty import novel_rows
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.search import Searcher
from dsom.spec import has_lattice

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

    from dsom.types import Data, PathLike, PerRow


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """An immutable trained map. It reads later input as it read the data it was trained on.

    Get one from a fitted estimator's `map_`, from a run's `map`, or from `Map.from_weights`.

    Attributes
    ----------
    weights : ndarray of shape (rows, cols, features)
        The codebook, in the data's units.
    sigma : float or None
        The neighbourhood range at which training ended.
    hits : ndarray of shape (rows, cols) or None
        The training rows that each unit wins.
    radii : ndarray of shape (rows, cols) or None
        kMER's radii, in scaled units.
    targets : ndarray of shape (rows, cols, targets) or None
        What a supervised map's units predict, for each of `target_names`.
    figures : mapping of str to float
        The errors on the training data.
    outlier_limits : ndarray of shape (rows, cols) or None
        The distance from each unit, in scaled units, beyond which a row is an outlier. With
        errors, it is in chi-squared that counts the unit's own variance too.

    Examples
    --------
    >>> dsom.SOM((4, 5)).fit(X).map_.weights.shape
    (4, 5, 3)
    """

    weights: np.ndarray
    lattice: Lattice
    layout: Layout
    scaler: Scaler
    rule: str = "som"
    sigma: float | None = None
    hits: np.ndarray | None = None
    radii: np.ndarray | None = None
    density: Density | None = None
    figures: Mapping[str, float] = field(default_factory=dict)
    outlier_limits: np.ndarray | None = None
    neighborhood: str = "gaussian"
    rho: float | None = None
    # What `partial_fit` adds to, each (units, kept features): the sums of each unit's rows in
    # working units, and how many rows are in each sum.
    sums: np.ndarray | None = None
    counts: np.ndarray | None = None
    targets: np.ndarray | None = None
    target_names: tuple[Any, ...] = ()
    class_column: str | None = None  # what a classifier's classes are called; None for numbers
    usual_distances: np.ndarray | None = None  # (rows, cols): what `outlier_limits` lie beyond
    constants: np.ndarray | None = None  # (kept features,): NaN for those that varied in training

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @classmethod
    def from_weights(
        cls, weights: ArrayLike, lattice: Literal["rect", "hex"] = "rect", toroidal: bool = False
    ) -> Map:
        """A map of given weights, such as another library's. It has no scaling and no density.

        Parameters
        ----------
        weights : array of shape (rows, cols, features)
        lattice, toroidal
            As for `SOM`.

        Returns
        -------
        Map

        Examples
        --------
        >>> dsom.Map.from_weights([[[0.0], [10.0]]]).predict([[1], [8]])
        array([0, 1])
        """
        weights = np.array(weights, dtype=float)
        if weights.ndim != 3 or weights.size == 0:
            raise InvalidValue(f"weights must be (rows, cols, features), not {weights.shape}")
        flat = weights.reshape(-1, weights.shape[2])
        dropped = np.isnan(flat).all(axis=0)
        if dropped.all() or not np.isfinite(flat[:, ~dropped]).all():
            raise InvalidValue("weights must be finite, except in features that every unit lacks")
        grid = Lattice(weights.shape[0], weights.shape[1], lattice, toroidal)
        return cls(weights, grid, Layout.plain(flat.shape[1]), Scaler.around(flat))

    def __repr__(self) -> str:
        left_out = describe_left_out(self.left_out)
        return f"<{self._title}{f'; left out: {left_out}' if left_out else ''}>"

    @property
    def _title(self) -> str:
        form = f"{self.lattice.kind}{' toroid' if self.lattice.toroidal else ''}"
        return (
            f"dsom.Map: {self.rule}, {self.lattice.rows} x {self.lattice.cols} {form}, "
            f"{self.layout.n_features:,} features, scale={self.scaler.scale}"
        )

    def _repr_html_(self) -> str:
        figures = {name.replace("_", " "): value for name, value in self.figures.items()}
        facts = {
            "range": self.sigma,
            **figures,
            "left out": describe_left_out(self.left_out) or None,
        }
        return card(self._title, facts, thumbnail(self.lattice, self.hits))

    @property
    def shape(self) -> tuple[int, int]:
        """The lattice's rows and columns."""
        return self.lattice.shape

    @property
    def has_lattice(self) -> bool:
        """False for k-means, whose units have no order."""
        return has_lattice(self.rule)

    @property
    def left_out(self) -> dict[str, str]:
        """Each column or variable of the training data that the map does not use, and why."""
        absent, layout = np.isnan(self.scaler.centre), self.layout
        if layout.fields:  # a few empty cells, such as land in a map of the sea, are no news
            empty = [name for name, cells in layout.variables.items() if absent[cells].all()]
        else:
            empty = [layout.names[i] if layout.names else str(i) for i in np.flatnonzero(absent)]
        return layout.left_out | dict.fromkeys(empty, "no row has a value")

    def predict(self, X: Data) -> PerRow:
        """Find each row's winner, or best-matching unit.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source

        Returns
        -------
        array of shape (rows,)
            ``row * cols + col``, or -1 for a row with no value. Lazy or labelled if `X` is.

        Examples
        --------
        >>> row, col = np.divmod(som.predict(X), som.map_.shape[1])
        """
        return self.per_row(X, self.winners, np.int64, "unit")

    def predict_targets(self, X: Data) -> PerRow:
        """Give each row the class or the numbers that a supervised map predicts for its winner.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source

        Returns
        -------
        array of shape (rows,), or (rows, targets) for several numbers
            What the estimator's `predict` gives. Lazy or labelled if `X` is.

        Examples
        --------
        >>> dsom.SOMClassifier().fit(X, X[:, 0] > 0.5).map_.predict_targets([[0.9, 0.5, 0.5]])
        array([ True])
        """
        name = "target" if self.class_column is None else "class"
        return self.of_winners(X, self.predictions.predicted, name)

    def transform(self, X: Data) -> PerRow:
        """Measure each row's distance to every unit.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source

        Returns
        -------
        array of shape (rows, units)
            In scaled units. Lazy or labelled if `X` is. A row with gaps is measured over the
            features that it has, and multiplied by ``sqrt(features / present)``.

        Examples
        --------
        >>> som.transform(X[:2]).shape
        (2, 20)
        """
        return self.per_row(
            X, self.searcher.to_all_units, np.float64, "distance", self.lattice.size
        )

    def nearest(self, X: Data, k: int = 1) -> tuple[PerRow, PerRow]:
        """Find each row's `k` nearest units, with no table of all rows by all units.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source
        k : int
            From 1 to the number of units.

        Returns
        -------
        units, distances : arrays of shape (rows, k)
            Nearest first, and of equally near units the lowest. Distances are those of
            `transform`. A row with no value has -1 and NaN. Lazy or labelled if `X` is.

        Examples
        --------
        >>> units, distances = som.map_.nearest(X, k=3)
        >>> units.shape
        (200, 3)
        """
        self.check_rank(k)
        of_block = partial(_side_by_side, self.searcher, int(k))
        both = self.per_row(X, of_block, np.float64, "distance", 2 * k)
        units, how_far = both[..., :k].astype(np.int64), both[..., k:].copy()
        return _named(units, "unit", "rank"), _named(how_far, "distance", "rank")

    def embed(self, X: Data) -> PerRow:
        """Give each row a continuous position among its nearest units, by EmbedSOM's method.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source

        Returns
        -------
        array of shape (rows, 2)
            Row and column on the lattice, where a hex map's odd rows lie half a column to the
            right. A row beyond the map's edge is placed beyond it, and one with no value gets NaN.
            Lazy or labelled if `X` is.

        Examples
        --------
        >>> row, col = som.map_.embed(X).T
        """
        of_block = partial(embedding.positions, self.searcher, self.require_lattice())
        return _named(self.per_row(X, of_block, np.float64, "position", 2), "position", "axis")

    def score_samples(self, X: Data) -> PerRow:
        """Evaluate the map's density, a mixture of Gaussians at its weights, at each row.

        Parameters
        ----------
        X : array, table, xarray object, Dask collection, path or Source

        Returns
        -------
        array of shape (rows,)
            The log-density in the data's units. A row's errors widen each Gaussian.
            Lazy or labelled if `X` is.

        Examples
        --------
        >>> least_likely = som.score_samples(X).argmin()
        """
        self.require_density()
        return self.per_row(X, self.log_density, np.float64, "log_density")

    def to_xarray(self) -> xr.Dataset:
        """Label the weights with the features' names, or with a field's own coordinates.

        Returns
        -------
        xarray.Dataset
            `weights`, and each unit's `hits` and `radii`, over `row` and `col`.

        Examples
        --------
        >>> som.map_.to_xarray()["weights"].dims
        ('row', 'col', 'feature')
        """
        dataset = self.layout.to_dataset(self.weights, ("row", "col"))
        for name, values in (("hits", self.hits), ("radii", self.radii)):
            if values is not None and name not in dataset.variables:
                dataset[name] = ("row", "col"), values
        if self.targets is not None and not {"targets", "target"} & {
            *dataset.variables,
            *dataset.dims,
        }:
            dataset["targets"] = ("row", "col", "target"), self.targets
            dataset.coords["target"] = np.array([str(name) for name in self.target_names], object)
        return dataset.assign_attrs(
            rule=self.rule, lattice=self.lattice.kind, toroidal=int(self.lattice.toroidal)
        )

    def save(self, path: PathLike) -> None:
        """Write the map, with its reading and scaling, as one file that `dsom.load` reads.

        Parameters
        ----------
        path : path or s3:// URL
            The file is Zarr in a zip, so ``.zip`` suits it. It replaces any that is there, whole
            or not at all.

        Examples
        --------
        >>> som.map_.save("map.zip")
        """
        from dsom import map_file

        map_file.write(self.to_groups(), path)

    def to_groups(self) -> dict[str, xr.Dataset]:
        """As a store holds it. "model" has all but the weights, clear of the user's own names."""
        return {"map": storable(self.to_xarray()), "model": map_groups.model_of(vars(self))}

    @classmethod
    def from_groups(cls, groups: Mapping[str, xr.Dataset]) -> Map:
        """The inverse of `to_groups`."""
        return cls(**map_groups.fields_of(groups))

    @cached_property
    def searcher(self) -> Searcher:
        preparation = Preparation(self.layout, self.scaler, self.rule)
        return Searcher(preparation, self.weights.reshape(self.lattice.size, -1))

    @property
    def points(self) -> np.ndarray:
        """(units, kept features): the weights in working units."""
        return self.searcher.points

    @cached_property
    def predictions(self) -> Predictions:
        if self.targets is None and self.target_names:
            raise DsomError("a supervised run predicts once it has finished; resume it")
        if self.targets is None or self.hits is None:
            raise DsomError("this map has no targets; train a SOMClassifier or a SOMRegressor")
        classes = None if self.class_column is None else np.array(self.target_names)
        return Predictions.of(self.targets, self.hits, classes)

    def of_winners(self, X: Any, of_unit: np.ndarray, name: str) -> Any:
        """Each row's winner's entry. A row that has no value gets the last of `of_unit`."""
        width = of_unit.shape[1] if of_unit.ndim > 1 else None
        return self.per_row(X, lambda b: of_unit[self.winners(b)], of_unit.dtype, name, width)

    def winners(self, block: Block) -> np.ndarray:
        return self.searcher.nearest(block, 1)[0][:, 0]

    def log_density(self, block: Block) -> np.ndarray:
        block, novel = novel_rows(block, self.scaler, self.constants)
        logs = self.require_density().of_block(self.searcher, block)
        if novel.any():  # What n rows never showed has a chance of about 1 / n.
            logs[novel] -= np.log(
                max(self.lattice.size, 0 if self.hits is None else self.hits.sum())
            )
        return logs

    def require_density(self) -> Density:
        if self.density is None:
            raise DsomError("this map has no density model, which only training gives")
        return self.density

    def require_outlier_limits(self) -> np.ndarray:
        if self.outlier_limits is None:
            estimator = {"som": "SOM", "kmer": "KMER", "kmeans": "KMeans"}[self.rule]
            raise DsomError(
                "this map has no outlier limits, which training sets at its end; continuing it "
                f"on its data adds them: dsom.{estimator}(init=map).fit(X)"
            )
        return self.outlier_limits

    def is_outlier(self, block: Block) -> np.ndarray:
        if (had := bool(self.layout.options.get("errors"))) != (block.errors is not None):
            raise InvalidValue(
                f"the map was trained {'with' if had else 'without'} errors, and its outlier "
                f"limits hold only for such input; {'give' if had else 'leave out'} its errors"
            )
        block, novel = novel_rows(block, self.scaler, self.constants)
        winners, how_far = (found[:, 0] for found in self.searcher.nearest(block, 1))
        if had and not (density := self.require_density()).holds_errors:
            residuals = Residuals.of(block, self.scaler, self.points, winners)
            how_far = residuals.distances(density.widths**2)
        return novel | (how_far > self.require_outlier_limits().ravel()[winners])

    def check_rank(self, k: int) -> None:
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= self.lattice.size:
            raise InvalidValue(
                f"the number of nearest units must be a whole number from 1 to the map's "
                f"{self.lattice.size:,}, not {k!r}"
            )

    def require_lattice(self) -> Lattice:
        if not self.has_lattice:
            raise InvalidValue("k-means has no lattice to place rows on; train a SOM to embed them")
        return self.lattice

    def per_row(
        self, X: Any, function: Callable[[Block], Any], dtype: Any, name: str, width: Any = None
    ) -> Any:
        """``function(block)`` over all of `X`, joined in the form that `X` came in."""
        rows = open_rows(X, layout=self.layout)
        return rows.wrap(apply(rows, name, function), dtype, name, width)


def load(path: PathLike) -> Map:
    """Read a map that `Map.save` or ``dsom export`` wrote. The file holds data, and never code.

    Parameters
    ----------
    path : path or s3:// URL

    Returns
    -------
    Map

    Examples
    --------
    >>> som.map_.save("map.zip")
    >>> dsom.load("map.zip").predict(X).shape
    (200,)
    """
    from dsom import map_file

    with map_file.reading(path) as groups:
        return Map.from_groups(groups)


def _side_by_side(searcher: Searcher, k: int, block: Block) -> np.ndarray:
    """Units and distances as one array, so that one lazy search gives both."""
    return np.hstack(searcher.nearest(block, k))


def _named(values: Any, name: str, last_dim: str) -> Any:
    """For a labelled result whose last dimension does not run over the units."""
    if not hasattr(values, "dims"):
        return values
    while last_dim in (*values.dims, *values.coords):
        last_dim = f"map_{last_dim}"
    return values.rename({values.dims[-1]: last_dim}).rename(name)
