"""What a release has stored opens in every later one."""

import json
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dsom
from dsom.store.root import FORMAT_VERSION, VERSION_ATTRIBUTE
from dsom.training.fit import fit
from tests.stores.write import (
    CATALOGUE,
    FIELD,
    FINISHED,
    JOBS,
    ROWS,
    SINCE_FORMAT_2,
    STOP_AFTER,
    TABLE,
    TARGETS,
    estimator_for,
)

KEPT = Path(__file__).with_name("stores")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def unpacked(request, tmp_path):
    def unpack(kind):
        shutil.unpack_archive(KEPT / f"format-{request.param}" / f"{kind}.zip", tmp_path)
        with np.load(tmp_path / "expected.npz") as expected:
            return tmp_path / "run.zarr", dict(expected)

    return unpack


@pytest.mark.parametrize("kind", FINISHED)
def test_a_finished_store_opens_whole(unpacked, kind):
    store, expected = unpacked(kind)
    run, X = dsom.open_run(store), JOBS[kind][1]
    assert run.status == "finished"
    assert_array_equal(run.map.weights, expected["weights"])
    assert_array_equal([] if run.map.radii is None else run.map.radii, expected["radii"])
    assert_array_equal(run.history["quantization_error"], expected["errors"])
    assert_array_equal(run.map.predict(X), expected["units"])
    assert_allclose(run.map.score_samples(X), expected["densities"], rtol=1e-4)
    assert (run.monitoring is not None) == (kind == "monitored")
    assert len(run.checkpoints) > 1
    for checkpoint in range(len(run.checkpoints)):
        assert run.result(checkpoint).map.weights.shape == expected["weights"].shape

    tree = xr.open_datatree(store, engine="zarr").load()
    assert_array_equal(tree["map/weights"].values.ravel(), expected["weights"].ravel())


@pytest.mark.parametrize("kind", FINISHED)
def test_the_call_that_made_a_store_returns_its_map(unpacked, kind):
    store, expected = unpacked(kind)
    assert_array_equal(estimator_for(kind, store).fit(JOBS[kind][1]).weights_, expected["weights"])


@pytest.mark.parametrize("unpacked", range(2, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("kind", SINCE_FORMAT_2)
def test_a_store_keeps_how_its_data_is_read_and_what_it_predicts(unpacked, kind):
    (store, expected), X = unpacked(kind), JOBS[kind][1]
    trained = dsom.open_run(store).map
    assert_array_equal(trained.weights, expected["weights"])
    assert_array_equal(trained.predict(X), expected["units"])
    assert_allclose(trained.score_samples(X), expected["densities"], rtol=1e-4)
    # Format 2 took its fingerprint after the transform, so only a processor like its own can tell.
    if kind == "encoded" and _format_of(store) == 2 and not _rounds_as_format_2_did():
        with pytest.raises(dsom.DsomError, match="this processor rounds their transform otherwise"):
            estimator_for(kind, store).fit(X)
        return
    again = estimator_for(kind, store).fit(X, TARGETS.get(kind))
    assert_array_equal(again.predict(X), expected["predictions"])


def _format_of(store):
    return json.loads((store / "zarr.json").read_text())["attributes"][VERSION_ATTRIBUTE]


def _rounds_as_format_2_did():
    return zlib.crc32(np.log10(CATALOGUE["error"].to_numpy())) == 1847582967


@pytest.mark.parametrize("unpacked", [FORMAT_VERSION], indirect=True)
def test_a_run_knows_its_data_however_a_processor_rounds_the_transform(unpacked, monkeypatch):
    (store, expected), X = unpacked("encoded"), JOBS["encoded"][1]
    log10 = np.log10
    monkeypatch.setattr(np, "log10", lambda values: np.nextafter(log10(values), 9))
    assert_array_equal(estimator_for("encoded", store).fit(X).weights_, expected["weights"])
    for changed in {"error": CATALOGUE["error"][::-1].to_numpy()}, {"kind": ["a", "b"] * 120}:
        with pytest.raises(dsom.DsomError, match="some of its values differ"):
            estimator_for("encoded", store).fit(replace(X, data=CATALOGUE.assign(**changed)))


def test_a_run_that_was_cut_short_while_monitoring_is_finished(unpacked):
    store, _ = unpacked("interrupted-monitoring")
    assert dsom.open_run(store).monitoring.stop_epoch.max() == -1
    finished = estimator_for("interrupted-monitoring", store).fit(ROWS)
    assert_allclose(finished.weights_, dsom.SOM((3, 4)).fit(ROWS).weights_, rtol=1e-5)


def test_a_table_keeps_its_names_and_its_lattice(unpacked):
    store, expected = unpacked("som")
    trained = dsom.open_run(store).map
    assert (trained.lattice.kind, trained.lattice.toroidal) == ("hex", True)
    assert_array_equal(trained.predict(TABLE.iloc[:, ::-1]), expected["units"])


def test_a_field_keeps_its_grid_and_its_gap(unpacked):
    weights = dsom.open_run(unpacked("field")[0]).map.to_xarray()["weights"]
    assert (weights.dims, weights.attrs["units"]) == (("row", "col", "lat", "lon"), "K")
    xr.testing.assert_equal(weights.isnull().all(["row", "col"]), FIELD.isnull().all("time"))


def test_monitoring_keeps_its_choice(unpacked):
    run = dsom.open_run(unpacked("monitored")[0])
    chosen = run.monitoring.sel(run=run.monitoring.attrs["chosen"])
    assert chosen["stop_sigma"].item() in chosen["sigma"].values
    assert run.monitoring.attrs["reason"]


@pytest.mark.parametrize("kind", ["interrupted", "interrupted-kmer"])
def test_an_interrupted_store_resumes_to_the_unbroken_map(unpacked, kind):
    store, expected = unpacked(kind)
    run = dsom.open_run(store)
    assert (run.status, run.history.sizes["epoch"]) == ("interrupted", STOP_AFTER)
    epochs = []
    job = estimator_for(kind, store).job(ROWS)
    fit(job, lambda progress: epochs.extend(p.epoch for p in progress.phases))
    assert epochs[0] == STOP_AFTER
    run = dsom.open_run(store)
    assert run.status == "finished"
    assert_allclose(run.map.weights, expected["weights"], rtol=1e-5)
    assert_allclose(run.history["quantization_error"], expected["errors"], rtol=1e-5)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_newer_format_is_refused_and_left_alone(unpacked, overwrite):
    store, _ = unpacked("interrupted")
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"][VERSION_ATTRIBUTE] = FORMAT_VERSION + 1
    (store / "zarr.json").write_text(json.dumps(root))

    def contents():
        return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}

    before, refusal = contents(), f"format version {FORMAT_VERSION + 1}.*upgrade dsom"
    with pytest.raises(dsom.DsomError, match=refusal):
        dsom.open_run(store)
    with pytest.raises(dsom.DsomError, match=refusal):
        estimator_for("interrupted", store).set_params(overwrite=overwrite).fit(ROWS)
    assert contents() == before
