"""The jobs behind the kept stores. `python -m tests.stores.write` adds those that are missing."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from dsom import KMER, SOM, Cooling, KMeans, Monitor, SOMClassifier, SOMRegressor, Source
from dsom.store.root import FORMAT_VERSION
from dsom.training.fit import fit

# Whole-number arithmetic, because a store knows its data by the bytes, on every platform.
ROWS = np.arange(240)[:, None] ** 2 * [7919, 104729, 1299709, 31, 613, 4001] % 10007 / 1024
ROWS = ROWS * [8, 4, 2, 1, 1, 1]
TABLE = pd.DataFrame(ROWS[:, :3], columns=["mass", "größe", "age"]).assign(kind="a")
FIELD = xr.DataArray(
    np.where(np.arange(6) == 4, np.nan, ROWS).reshape(-1, 2, 3),
    {"time": pd.date_range("2000-01-01", periods=240), "lat": [-5.0, 5.0], "lon": [0, 10, 20]},
    name="sst",
    attrs={"units": "K"},
)
FINISHED = {
    "som": (SOM((4, 3), lattice="hex", toroidal=True, schedule=Cooling(4)), TABLE),
    "kmer": (KMER((3, 4), schedule=Cooling(4)), ROWS),
    "monitored": (SOM((3, 3), schedule=Monitor(max_epochs=40)), ROWS),
    "field": (SOM((2, 3), schedule=Cooling(4)), FIELD),
    "kmeans": (KMeans(4), ROWS),
}
INTERRUPTED = {
    "interrupted": (SOM((3, 4), schedule=Cooling(8), checkpoint_every=0), ROWS),
    "interrupted-kmer": (KMER((3, 4), schedule=Cooling(8), checkpoint_every=0), ROWS),
    "interrupted-monitoring": (SOM((3, 4), checkpoint_every=0), ROWS),
}
CATALOGUE = TABLE.assign(kind=np.where(ROWS[:, 3] > 5, "a", "b"), error=1 + ROWS[:, 4] / 8)
SMALL = {"shape": (3, 3), "schedule": Cooling(4)}
SINCE_FORMAT_2 = {
    "sparse": (SOM(**SMALL), csr_array(ROWS * (ROWS > 5))),
    "errors": (SOM(**SMALL), Source(CATALOGUE, columns=["mass"], errors={"mass": "error"})),
    "encoded": (SOM(**SMALL), Source(CATALOGUE, transform={"error": "log10"}, categorical="kind")),
    "classifier": (SOMClassifier(**SMALL), ROWS),
    "regressor": (SOMRegressor(**SMALL), ROWS),
}
TARGETS = {"classifier": CATALOGUE["kind"].to_numpy(), "regressor": ROWS[:, 0] - ROWS[:, 1]}
JOBS = FINISHED | INTERRUPTED | SINCE_FORMAT_2
STOP_AFTER = 3  # epochs of an interrupted job's first phase, or of its first monitoring run


def estimator_for(kind, store=None):
    estimator, _ = JOBS[kind]
    return type(estimator)(**estimator.get_params() | {"store": store})


def stop(progress):
    if any(phase.epoch == STOP_AFTER and phase.name != "disentangle" for phase in progress.phases):
        raise KeyboardInterrupt


def write(kind, folder):
    """A zip of the store, and beside it what the same job gives with no store and no stop."""
    X = JOBS[kind][1]
    with tempfile.TemporaryDirectory() as scratch:
        stored = estimator_for(kind, Path(scratch, "run.zarr"))
        if kind in INTERRUPTED:
            with suppress(KeyboardInterrupt):
                fit(stored.job(X), stop)
        else:
            stored.fit(X, TARGETS.get(kind))
        unbroken = estimator_for(kind).fit(X, TARGETS.get(kind))
        np.savez(
            Path(scratch, "expected.npz"),
            weights=unbroken.map_.weights,
            radii=getattr(unbroken, "radii_", []),
            errors=unbroken.history_["quantization_error"],
            units=unbroken.map_.predict(X),
            densities=unbroken.map_.score_samples(X),
            predictions=np.array(np.asarray(unbroken.predict(X)).tolist()),
        )
        shutil.make_archive(str(folder / kind), "zip", scratch)


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    for kind in JOBS:
        if not (folder / f"{kind}.zip").exists():  # What a release has stored is never rewritten.
            write(kind, folder)
