"""A result depends on the settings and the data alone: not on chunks, workers or interruptions."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose

import dsom
from dsom import KMER, SOM, Cooling, DsomError, KMeans, Monitor
from dsom.training import dataset
from dsom.training.fit import fit
from dsom.training.memory import Memory

ROWS = np.random.default_rng(0).normal(size=(300, 4)) * [3, 2, 1, 1]
BRIEF = Monitor(max_epochs=40)
ESTIMATORS = {
    "som": SOM((3, 4), schedule=BRIEF),
    "som, fit": SOM((3, 4), schedule=Monitor("fit", max_epochs=30, sample_size=200)),
    "som, udl": SOM((3, 4), schedule=Monitor("udl", max_epochs=50)),
    "som, sequential": SOM((3, 4), schedule=Monitor("udl", max_epochs=20), algorithm="sequential"),
    "kmer": KMER((3, 4), schedule=Monitor("ov", width=1, max_epochs=25, sample_size=200)),
    "kmer, sequential": KMER((3, 4), schedule=Cooling(5), algorithm="sequential", init="sample"),
    "kmeans": KMeans(3, n_init=3, max_iter=6, tol=0.01),
    "kmeans, sequential": KMeans(3, n_init=2, max_iter=3, algorithm="sequential"),
}
every_rule = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


def job_of(estimator, X=ROWS, validation=None, **settings):
    return type(estimator)(**estimator.get_params() | settings).job(X, validation=validation)


def assert_same_bytes(result, expected):
    ours, theirs = result.to_tree(), expected.to_tree()
    assert ours.keys() == theirs.keys()
    for group in ours:
        xr.testing.assert_identical(ours[group], theirs[group])


def cluster(n_workers):
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=n_workers, threads_per_worker=1, processes=False, **loopback)


@pytest.fixture
def small_blocks(monkeypatch):
    """A dozen blocks, where data this small would get one."""
    monkeypatch.setattr("dsom.io.readers.blocks.MB", 16)


@every_rule
@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "cut",
    [
        lambda rows: da.from_array(rows, ((0, 7, 0, 1, 12, 280), 4)),
        lambda rows: da.from_array(rows, (100, 1)),
        lambda rows: da.from_array(rows, (70, 4))[da.ones(300, chunks=70, dtype=bool)],
    ],
    ids=["uneven", "along columns", "unknown sizes"],
)
def test_chunking_changes_the_map_by_rounding_only(estimator, cut, monkeypatch):
    chunked = fit(job_of(estimator, cut(ROWS)))
    monkeypatch.undo()
    assert_allclose(chunked.map.weights, fit(job_of(estimator)).map.weights, atol=1e-4)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("n_workers", [1, 3])
def test_threads_and_any_number_of_workers_give_the_same_bytes(n_workers, monkeypatch):
    jobs = [job_of(estimator, da.from_array(ROWS, (30, 4))) for estimator in ESTIMATORS.values()]
    on_threads = [fit(job) for job in jobs]
    with cluster(n_workers):
        for job, expected in zip(jobs, on_threads, strict=True):
            assert_same_bytes(fit(job), expected)
        monkeypatch.setattr(dataset, "_SMALL_EPOCH", 0)  # a task for each chunk in each epoch
        for index in (0, 6):
            assert_same_bytes(fit(jobs[index]), on_threads[index])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", ["som", "kmeans"])
def test_data_that_does_not_fit_in_memory_streams_to_the_same_bytes(name, monkeypatch):
    job = job_of(ESTIMATORS[name], da.from_array(ROWS, (100, 4)))
    held = fit(job)
    monkeypatch.setattr(Memory, "holds", lambda memory, nbytes: False)
    assert_same_bytes(fit(job), held)


def test_worker_processes_give_the_same_bytes_and_a_rounds_runs_overlap(client):
    rows = np.random.default_rng(0).random((9000, 40))
    job = job_of(
        SOM((12, 12), algorithm="sequential", schedule=Monitor("udl", max_epochs=150)), rows
    )
    fit(job)  # so that each worker has loaded the kernels
    with get_task_stream(client) as stream:
        result = fit(job)
    spans = {"run_1": [], "run_2": []}
    for task in stream.data:
        for name in filter(str(task["key"]).__contains__, spans):
            spans[name] += [s for s in task["startstops"] if s["action"] == "compute"]
    assert any(
        max(a["start"], b["start"]) < min(a["stop"], b["stop"])
        for a in spans["run_1"]
        for b in spans["run_2"]
    )
    with dask.config.set(scheduler="threads"):
        assert_same_bytes(result, fit(job))


def train_for(job, reports):
    """The result, or None and the phases that were under way at the interruption."""
    seen = []

    def listen(progress):
        if progress.phases and progress.phases not in seen:  # a slow epoch repeats it
            seen.append(progress.phases)
        if len(seen) > reports:
            raise KeyboardInterrupt

    try:
        return fit(job, listen), []
    except KeyboardInterrupt:
        return None, [phase.name for phase in seen[-1]]


@every_rule
def test_a_run_resumes_from_every_checkpoint_to_the_same_bytes(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # hundreds of waits for the disk
    validation = ROWS[:40] + 1 if estimator.rule == "kmer" else None
    unbroken = fit(job_of(estimator, validation=validation))
    job = job_of(estimator, validation=validation, store=tmp_path / "run", checkpoint_every=0)
    stopped_in, stops = set(), 0
    while (outcome := train_for(job, reports=1))[0] is None:
        stopped_in, stops = stopped_in | set(outcome[1]), stops + 1
    assert_same_bytes(outcome[0], unbroken)
    assert_same_bytes(fit(job), unbroken)
    assert stops >= unbroken.history.sizes["epoch"]
    if unbroken.monitoring is not None:
        assert {"disentangle", "run 1", "finish"} <= stopped_in
    if estimator is ESTIMATORS["som, udl"]:
        assert {"run 2", "replay"} <= stopped_in


def test_a_cooling_resumes_to_the_same_bytes_as_its_sample_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr("dsom.training.cooling._FEWEST_VALUES", 1)
    monkeypatch.setattr("dsom.training.cooling._FEWEST_ROWS", 16)
    job = job_of(ESTIMATORS["som"], store=tmp_path / "run", checkpoint_every=0)
    while (result := train_for(job, reports=2)[0]) is None:
        pass
    assert_same_bytes(result, fit(job_of(ESTIMATORS["som"])))


def test_a_checkpoints_figures_are_those_of_its_own_map(tmp_path):
    job = job_of(SOM((3, 4), schedule=Cooling(9)), store=tmp_path / "run", checkpoint_every=0)
    train_for(job, reports=4)
    so_far = dsom.open_run(tmp_path / "run").map
    assert (so_far.hits == dsom.measures.dataloads(so_far, ROWS)).all()
    error = dsom.measures.quantization_error(so_far, ROWS)
    assert so_far.figures["quantization_error"] == pytest.approx(error)


def test_large_data_that_streams_is_read_three_times(monkeypatch):
    reads, rows = [], np.random.default_rng(0).normal(size=(60_000, 2))
    lazy = da.from_array(rows).map_blocks(lambda x: reads.append(1) or x, meta=np.empty((0, 0)))
    monkeypatch.setattr("dsom.io.readers.blocks.MB", 2**15)
    monkeypatch.setattr(dataset, "_POOL_ROWS", 6000)
    held = fit(SOM((4, 4)).job(lazy))
    reads.clear()
    monkeypatch.setattr(Memory, "holds", lambda memory, nbytes: nbytes < 200_000)
    assert_same_bytes(fit(SOM((4, 4)).job(lazy)), held)
    assert len(reads) == 3
    assert held.map.hits.sum() == 60_000


def test_a_run_resumes_in_a_new_process_after_its_file_has_moved(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    som, store = SOM((3, 4), schedule=Cooling(10)), tmp_path / "run"
    train_for(job_of(som, tmp_path / "rows.npy", store=store, checkpoint_every=0), reports=4)
    assert dsom.open_run(store).history.sizes["epoch"] == 4
    (tmp_path / "rows.npy").rename(tmp_path / "moved.npy")
    code = "import dsom; dsom.SOM((3, 4), schedule=dsom.Cooling(10), store='run').fit('moved.npy')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert dsom.open_run(store).map.weights.tobytes() == som.fit(ROWS).weights_.tobytes()


@pytest.mark.parametrize("reports", [2, 100], ids=["interrupted", "finished"])
def test_a_store_refuses_another_job_says_what_differs_and_loses_nothing(tmp_path, reports):
    som = SOM((3, 4), schedule=Cooling(5), store=tmp_path / "run", checkpoint_every=0)
    train_for(som.job(ROWS), reports)
    changed = ROWS.copy()
    changed[150, 2] += 1e-9
    others = {
        r"\(some of its values differ\)": som.job(changed),
        "values or sample weights differ": som.job(ROWS, np.arange(300)),
        "300 rows, not 299": som.job(ROWS[1:]),
        "4 features, not 3": som.job(ROWS[:, 1:]),
        "no validation data": som.job(ROWS, validation=ROWS[:9]),
        "random_state was 0, not 1.*sweep": job_of(som, random_state=1),
        "init must be finite": job_of(som, init=np.full((3, 4, 4), np.nan), overwrite=True),
    }
    for cause, job in others.items():
        with pytest.raises(DsomError, match=cause):
            fit(job)
    assert_same_bytes(fit(som.job(ROWS)), fit(job_of(som, store=None)))


def test_a_store_refuses_the_same_values_on_another_grid_or_read_in_another_way(tmp_path):
    coords = {"lat": [0.1, 30.1], "name": ("lon", ["east", "west"])}
    field = xr.DataArray(ROWS.reshape(300, 2, 2), coords, ("time", "lat", "lon"))
    som = SOM((2, 2), schedule=Cooling(2), store=tmp_path / "run")
    weights = som.fit(field).weights_
    others = {
        "another lat": field.assign_coords(lat=[0.1, 60.1]),
        "other dimensions": field.rename(lon="depth"),
        r"missing was None, not \[99": dsom.Source(field, missing=99),
    }
    for cause, other in others.items():
        with pytest.raises(DsomError, match=cause):
            som.fit(other)
    assert_allclose(som.fit(field.assign_coords(lat=field.lat.astype("f4"))).weights_, weights)


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_dates_of_any_calendar_are_stored_as_the_features_coordinates(tmp_path, calendar):
    pytest.importorskip("cftime")
    time = xr.date_range("1850-02-27", periods=4, calendar=calendar, use_cftime=True)
    series = xr.DataArray(ROWS, {"time": time}, ("station", "time"))
    som = SOM((2, 2), schedule=Cooling(2), sample_dims="station", store=tmp_path / "run")
    winners = som.fit(series).predict(series)
    assert som.fit(series).predict(series).equals(winners)
    assert som.map_.to_xarray().indexes["time"].equals(time)
    dates = xr.coders.CFDatetimeCoder(use_cftime=True)
    assert xr.open_zarr(som.store, group="map", decode_times=dates).indexes["time"].equals(time)
