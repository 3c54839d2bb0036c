"""Wide rows are cooled along a few axes, and the finished map is exact in all of them."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dsom
from dsom.preprocessing.reduction import Reduction
from dsom.training.fit import fit

RNG = np.random.default_rng(0)
ROWS = np.sin(RNG.normal(size=(1500, 3)) @ RNG.normal(size=(3, 160)))
ROWS += 0.3 * RNG.normal(size=ROWS.shape)


def test_a_reduced_distance_is_the_true_one_to_a_unit_in_the_axes_span():
    reduction = Reduction(np.linalg.qr(RNG.normal(size=(160, 9))).Q.astype(np.float32))
    units = reduction.narrowed(ROWS[:20])
    found = cdist(reduction.of_rows(ROWS.astype(np.float32)), units)
    assert_allclose(found, cdist(ROWS, reduction.widened(units)), rtol=1e-5)


@pytest.mark.parametrize("schedule", ["auto", "fit"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_finished_figures_are_those_of_all_features(schedule, form):
    trained = dsom.SOM((8, 8), schedule=schedule).fit(form(ROWS)).map_
    table = cdist(ROWS, trained.weights.reshape(64, -1))
    assert_array_equal(trained.hits.ravel(), np.bincount(table.argmin(axis=1), minlength=64))
    assert trained.figures["quantization_error"] == pytest.approx(table.min(axis=1).mean())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_map_fits_as_well_as_one_that_is_cooled_in_full(metric, monkeypatch):
    def error():
        som = dsom.SOM((8, 8), schedule="fit", metric=metric).fit(ROWS[:1200] + 1)
        return dsom.measures.quantization_error(som, ROWS[1200:] + 1)

    reduced = error()
    monkeypatch.setattr("dsom.training.model._WIDE", 1000)
    assert reduced < 1.02 * error()


@pytest.mark.parametrize(
    ("estimator", "phases"),
    [
        (dsom.SOM((8, 8)), ["disentangle", "run 1", "finish"]),
        (dsom.SOM((8, 8), schedule="fit"), ["run 1", "run 2", "finish"]),
        (dsom.KMeans(12), ["swaps 1", "start 1"]),
    ],
    ids=["auto", "fit", "k-means"],
)
def test_a_stop_in_any_phase_resumes_to_the_same_bytes(estimator, phases, tmp_path):
    expected = estimator.fit(ROWS).weights_
    stored = type(estimator)(**estimator.get_params())
    stored.set_params(store=tmp_path / "run.zarr", checkpoint_every=0)
    for name in phases:

        def stop(progress, name=name):
            if any(phase.name == name and phase.epoch >= 1 for phase in progress.phases):
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            fit(stored.job(ROWS), stop)
        run = dsom.open_run(stored.store)
        assert run.status == "interrupted"
        error = dsom.measures.quantization_error(run, ROWS)  # Its own figure may be a sample's.
        assert run.map.figures["quantization_error"] == pytest.approx(error, rel=0.02)
    assert stored.fit(ROWS).weights_.tobytes() == expected.tobytes()
