"""A job: what to train, on what, and where to keep it. `make_job` is the one way to get one."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from dsom.analysis.as_map import as_map
from dsom.errors import InvalidValue
from dsom.io.layout import Layout, listing
from dsom.io.readers import open_rows
from dsom.io.rows import Rows
from dsom.map import Map
from dsom.preprocessing.feature_weights import feature_vector
from dsom.run import StoredRun
from dsom.schedule import about
from dsom.spec import Spec, has_lattice
from dsom.training.continuing import continued_settings, layout_to_continue
from dsom.training.targets import Targets

_KMEANS_DEFAULTS = {"n_clusters": 8, "init": "k-means++", "scale": None}


class Options:
    """The settings of a job that are not in its `Spec`."""

    n_clusters: Annotated[int, about("k-means: the number of centres.")]
    feature_weights: Annotated[
        Any, about("What multiplies each feature's squared difference, by name or by position.")
    ]
    store: Annotated[Any, about("A path or s3:// URL to checkpoint to. The same job resumes it.")]
    checkpoint_every: Annotated[float, about("Seconds between checkpoints; 0 is every epoch.")]
    overwrite: Annotated[
        bool, about("Replace the run in the store, once the new job is known to be sound.")
    ]


@dataclass(frozen=True, eq=False)
class Job:
    """Its settings fit its input's metadata. No pass over the data has been made."""

    spec: Spec
    data: Rows
    validation: Rows | None = None
    sample_weight: Any = None  # as given; the blocks of `data` carry the values
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # "init", "feature_weights"
    store: str | None = None
    checkpoint_every: float = 10
    overwrite: bool = False
    parent: Map | None = None  # the map that it continues
    targets: Targets | None = None

    def settings(self) -> dict[str, Any]:
        """All that decides the result, beside the data, as JSON."""
        digests = {name: f"array {digest(array)}" for name, array in self.arrays.items()}
        if parent := self.parent:
            digests["init"] = (
                f"map {digest(parent.weights, parent.scaler.centre, parent.scaler.gain)}"
            )
        targets = {"targets": self.targets.settings()} if self.targets else {}
        return self.spec.model_dump(mode="json") | {"feature_weights": None} | digests | targets

    def origin(self) -> dict[str, Any]:
        """Where the data was and how the job ran: what a resume needs beside the settings."""
        weight = self.sample_weight
        return {
            "source": self.data.source.describe(),
            "validation": self.validation and (self.validation.source.describe() or "in memory"),
            "sample_weight": weight if isinstance(weight, str | None) else True,
            "checkpoint_every": self.checkpoint_every,
        }


def make_job(
    settings: Mapping[str, Any], X: Any, sample_weight: Any = None, validation: Any = None
) -> Job:
    """Check the settings, which are an estimator's parameters and "rule", and open the data."""
    settings = dict(settings)
    how, targets = _run_options(settings), _targets(settings)
    parent = as_map(init) if has_map(init := settings.get("init")) else None
    if parent:
        settings = continued_settings(parent, settings)
    feature_weights = settings.pop("feature_weights", None)
    if not has_lattice(settings.get("rule", "som")):
        settings = _as_one_row_of_units(settings)
    arrays = _given_start(settings)
    settings |= {"init": "map"} if parent else {}
    seed = _seed(settings.get("random_state", 0), how["store"])
    spec = Spec(**settings | {"random_state": seed})
    if sample_weight is not None:
        spec.require("sample weights")
    if isinstance(validation, int | float):
        raise InvalidValue(
            f"validation={validation}: give data like X, or leave it out and monitoring "
            "holds rows out by itself"
        )

    reading: dict[str, Any] = {"sample_dims": spec.sample_dims, "sample_weight": sample_weight}
    if targets:
        targets, data = targets.open(X, **reading)
    else:
        data = open_rows(X, layout=layout_to_continue(parent) if parent else None, **reading)
    if data.sparse:
        spec.require("sparse input")
    if data.layout.options.get("errors"):
        spec.require("per-value errors")
    if arrays and not parent:
        arrays["init"] = _in_order(init, data.layout).reshape(*arrays["init"].shape[:2], -1)
    wanted = (*(spec.shape or ()), data.layout.n_features)
    if arrays and (shape := arrays["init"].shape) != wanted:
        raise InvalidValue(f"init has shape {shape}, and this map and data need {wanted}")
    if feature_weights is not None:
        arrays["feature_weights"] = feature_vector((targets or data).layout, feature_weights)
    if validation is not None:
        validation = open_rows(validation, layout=data.layout)
        if validation.sparse:
            spec.require("sparse input")
    return Job(spec, data, validation, sample_weight, arrays, **how, parent=parent, targets=targets)


def has_map(init: Any) -> bool:
    """Whether `init` is a Map, an estimator or a run."""
    return isinstance(init, Map | StoredRun) or hasattr(init, "job")


def _run_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Take out the settings that do not affect the result."""
    store, every = settings.pop("store", None), settings.pop("checkpoint_every", 10)
    if not isinstance(store, str | os.PathLike | None):
        raise InvalidValue(f"store={store!r}: give a path or an s3:// URL")
    if not (isinstance(every, int | float) and every >= 0):
        raise InvalidValue(f"checkpoint_every must be 0 or more seconds, not {every!r}")
    if (overwrite := settings.pop("overwrite", False)) not in (True, False):
        raise InvalidValue("overwrite must be true or false, without quotes")
    return {"store": store and os.fspath(store), "checkpoint_every": every, "overwrite": overwrite}


def _targets(settings: dict[str, Any]) -> Targets | None:
    """Take out what a supervised map is to predict. A store gives it as a mapping."""
    if "target_weight" in settings:
        raise InvalidValue("a supervised map needs its targets: train it with its own fit")
    if (targets := settings.pop("targets", None)) is None:
        return None
    targets = Targets(**targets) if isinstance(targets, dict) else targets
    if not (isinstance(targets.weight, float) and 0 < targets.weight < 1):
        raise InvalidValue(f"target_weight must be between 0 and 1, not {targets.weight!r}")
    if not isinstance(settings["init"], str) or settings["metric"] != "euclidean":
        raise InvalidValue("a supervised map needs metric='euclidean', and init='pca' or 'sample'")
    return targets


def _as_one_row_of_units(given: dict[str, Any]) -> dict[str, Any]:
    """k-means' settings, as those of a map."""
    settings: dict[str, Any] = _KMEANS_DEFAULTS | given
    n_clusters = settings.pop("n_clusters")
    if not isinstance(n_clusters, int | np.integer) or n_clusters < 1:
        raise InvalidValue(f"n_clusters must be a whole number from 1, not {n_clusters!r}")
    if np.ndim(settings["init"]) == 2:
        init = settings["init"]
        settings["init"] = (init.toarray() if hasattr(init, "nnz") else np.asarray(init))[None]
    sized_by_init = np.ndim(settings["init"]) and "n_clusters" not in given
    return settings if sized_by_init else {"shape": (1, n_clusters)} | settings


def _given_start(settings: dict[str, Any]) -> dict[str, np.ndarray]:
    """Take an array out of `init`. It also gives the shape, unless that is set."""
    init = settings.get("init", "pca")
    if (
        callable(init)
        or hasattr(init, "fit")
        or (isinstance(init, str) and init in ("given", "map"))
    ):
        raise InvalidValue("init must be 'pca', 'sample', an array of weights or a trained map")
    if isinstance(init, str):
        return {}
    if np.ndim(init) < 3:
        raise InvalidValue(f"init has shape {np.shape(init)}, not (rows, cols, features)")
    start = np.array(init, dtype=float).reshape(*np.shape(init)[:2], -1)
    settings["init"] = "given"
    if settings.get("shape") is None:
        settings["shape"] = start.shape[:2]
    return {"init": start}


def _in_order(init: Any, layout: Layout) -> np.ndarray:
    """Given weights with their features in the data's order, if labels say which is which."""
    if hasattr(init, "dims") and len(layout.fields) == 1:
        dims = [dim for dim in layout.fields[0].dims if dim in init.dims]
        init = layout.align(init, "init").transpose(..., *dims)
    elif layout.names and (hasattr(init, "columns") or hasattr(init, "dims")):
        names = init.columns if hasattr(init, "columns") else init[init.dims[-1]].to_index()
        if names.inferred_type == "string":
            if sorted(names) != sorted(layout.names):
                raise InvalidValue(f"init must have the data's features: {listing(layout.names)}")
            init = np.asarray(init)[..., names.get_indexer(layout.names)]
    return np.array(init.toarray() if hasattr(init, "nnz") else init, dtype=float)


def _seed(random_state: Any, store: str | None) -> Any:
    """None stands for a fresh seed, and a generator gives one."""
    if not isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        return random_state
    if store is not None:
        raise InvalidValue("a run in a store needs a number for random_state, so that it resumes")
    return int(np.random.default_rng(random_state).integers(2**31))


def digest(*arrays: np.ndarray | None) -> str:
    flat = (a if a is None else a.ravel().data for a in arrays)
    hashes = (b"" if a is None else hashlib.sha256(a).digest() for a in flat)
    return hashlib.sha256(b",".join(hashes)).hexdigest()[:16]
