"""The GPU's chunks against float64 NumPy and the CPU's. Most of this is skipped without a GPU."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.workloads import catalogue
from dsom import KMER, SOM, Cooling, KMeans
from dsom.errors import DsomError
from dsom.kernels.chunk import Chunk, Units
from dsom.kernels.devices import chunk_class
from dsom.kernels.frame import Frame
from dsom.lattice import Lattice
from dsom.training.train import train

on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SCHEDULE = Cooling(4, end=1)


def prepared(device, rows, weights=None):
    return chunk_class(device).prepare(rows, weights, Frame(), not np.isnan(rows).any())


def leaves(sums):
    return [leaf for each in sums for leaf in leaves(each)] if isinstance(sums, tuple) else [sums]


def normal(rng, n_features, n_rows=700, n_units=300):
    return rng.normal(size=(n_rows, n_features)), rng.normal(size=(n_units, n_features))


def with_gaps(rows, units):
    rows[:, 1:][np.random.default_rng(0).random(rows[:, 1:].shape) < 0.3] = np.nan
    return rows, units


def outliers(rng):
    rows, units = normal(rng, 9)
    rows[::100] *= 1e37
    units[::100] *= 1e25
    return rows, units


def sheet(rng):
    """Units so close together that float16 cannot tell neighbours apart."""
    plane = rng.normal(size=(2, 36)) * [[1], [0.01]]
    units = Lattice(70, 70).positions / 70 @ plane + 3
    return rng.random((700, 2)) @ plane + 3 + rng.normal(0, 0.05, (700, 36)), units


CASES = {
    **{f"{d} features": lambda rng, d=d: normal(rng, d) for d in (1, 3, 64, 65, 784)},
    "100,000 features": lambda rng: normal(rng, 100_000, 20, 130),
    "one row": lambda rng: normal(rng, 5, 1, 2),
    "sheet": sheet,
    "far from the origin": lambda rng: [1e4 + 0.01 * each for each in normal(rng, 7)],
    "tiny": lambda rng: [1e-30 * each for each in normal(rng, 7)],
    "outliers": outliers,
    "ties": lambda rng: [each.round() for each in normal(rng, 3)],
    "identical units": lambda rng: (normal(rng, 4)[0], np.ones((300, 4))),
    "gaps": lambda rng: with_gaps(*normal(rng, 6)),
    "gaps in a sheet": lambda rng: with_gaps(*sheet(rng)),
}


@on_gpu
@pytest.mark.parametrize("case", CASES)
def test_winners_are_those_of_float64_and_the_lowest_among_equals(device, case):
    rows, weights = (np.float32(each) for each in CASES[case](np.random.default_rng(0)))
    squared = np.array([np.nansum((weights - row) ** 2, axis=1) for row in rows.astype(float)])
    chunk, units = prepared(device, rows), Units.of(weights, Frame())
    for rank in (1, 2):
        winners, distances = chunk.nearest(units, rank)
        expected = squared.argsort(axis=1, kind="stable")[:, :rank]
        assert_allclose(distances**2, np.take_along_axis(squared, expected, 1), rtol=1e-13)
        ordinary = squared.min(axis=1) < 1e30  # farther off, all that is left is rounding
        assert_array_equal(winners[ordinary], expected[ordinary])


def questions(chunk, units, shape, gaps):
    if gaps:
        return *chunk.nearest(units, 2), chunk.winner_sums(units, gaps=True)
    radii = np.linspace(0, 1.2, len(units.weights)) * np.sqrt(units.weights.shape[1])
    stencil = Lattice(*shape, "hex").stencil(0.8, "gaussian")
    return (
        chunk.winner_sums(units),
        chunk.histogram(units, radii / 2, radii),
        chunk.kmer_sums(units, radii),
        chunk.kmer_sums(units, radii, stencil),
    )


@on_gpu
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("n_features", "shape"), [(1, (1, 2)), (5, (13, 21)), (70, (4, 5))])
def test_sums_are_the_cpus_and_the_same_bytes_every_time(device, n_features, shape, gaps):
    rng = np.random.default_rng(0)
    rows, weights = map(np.float32, normal(rng, n_features, 1500, np.prod(shape)))
    if gaps:
        with_gaps(rows, weights)[0][::50] = np.nan
    sample_weight = rng.random(len(rows)) * (rng.random(len(rows)) < 0.9)

    def ask(chunk):
        return leaves(questions(chunk, Units.of(weights, Frame()), shape, gaps))

    chunk = prepared(device, rows, sample_weight)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(ask, [chunk, chunk, pickle.loads(pickle.dumps(chunk))])
    for found, expected, *again in zip(
        first, ask(prepared("cpu", rows, sample_weight)), *others, strict=True
    ):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
        assert_array_equal([found, found], again)


@on_gpu
def test_batches_of_rows_add_up_to_the_whole(device, monkeypatch):
    rows, weights = map(np.float32, normal(np.random.default_rng(0), 4, 400, 140))
    chunk, units = prepared(device, rows), Units.of(weights, Frame())
    whole = leaves(questions(chunk, units, (10, 14), False))
    monkeypatch.setattr("dsom.kernels.cuda.memory._SCRATCH_WORDS", 1000)
    for found, expected in zip(
        leaves(questions(chunk, units, (10, 14), False)), whole, strict=True
    ):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@on_gpu
def test_a_chunk_with_no_usable_row_adds_nothing(device):
    rows, weights = map(np.float32, normal(np.random.default_rng(0), 3, 5, 6))
    chunk, units = prepared(device, rows, np.zeros(5)), Units.of(weights, Frame())
    assert (chunk.nearest(units)[0] == -1).all()
    assert not any(each.any() for each in leaves(questions(chunk, units, (2, 3), False)))


@on_gpu
@pytest.mark.parametrize("rule", [SOM, KMER])
def test_chunks_that_do_not_fit_stream_and_give_the_same_bytes(device, rule, monkeypatch):
    rows, estimator = catalogue(200_000, 30), rule((15, 15), schedule=SCHEDULE, device=device)
    monkeypatch.setattr("dsom.training.data.CUDA_CHUNK_BYTES", 2**24)
    kept = estimator.fit(rows).weights_
    monkeypatch.setattr("dsom.kernels.cuda.memory._KEPT_SHARE", 0)
    chunk = prepared(device, rows)
    chunk.nearest(Units.of(rows[:3], Frame()))
    assert not chunk.rows.is_cuda
    assert_array_equal(estimator.fit(rows).weights_, kept)
    monkeypatch.setattr("dsom.training.memory.Memory.holds", lambda self, nbytes: False)
    assert_array_equal(estimator.fit(rows).weights_, kept)


@on_gpu
@pytest.mark.parametrize(
    "estimator",
    [SOM((30, 30), schedule=SCHEDULE), SOM((6, 6)), KMeans(9, n_init=2, max_iter=9)],
    ids=["som", "monitored", "kmeans"],
)
def test_both_devices_give_the_same_map_and_predictions(device, estimator):
    rows = catalogue(100_000, 20)
    cpu, gpu = (estimator.set_params(device=each).fit(rows).map_ for each in ("cpu", device))
    assert_allclose(gpu.weights, cpu.weights, atol=1e-6)
    assert_array_equal(cpu.predict(rows, device), cpu.predict(rows))


@on_gpu
@pytest.mark.parametrize("rule", [SOM, KMER])
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_resumes_on_the_other_device(device, rule, first, second, tmp_path):
    def interrupt(progress):
        if any(course["epoch"] == 2 for course in progress.get("courses", ())):
            raise KeyboardInterrupt

    rows, settings = catalogue(5000), {"shape": (6, 6), "schedule": SCHEDULE}
    stored = rule(**settings, store=tmp_path / "run", checkpoint_every=0, device=first)
    with pytest.raises(KeyboardInterrupt):
        train(stored.job(rows), interrupt)
    resumed = stored.set_params(device=second).fit(rows)
    assert_allclose(resumed.weights_, rule(**settings).fit(rows).weights_, atol=1e-4)


def run_without_gpu(code):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    prelude = "import dsom; from benchmarks.workloads import catalogue; "
    command = [sys.executable, "-c", prelude + code]
    return subprocess.run(command, env=hidden, capture_output=True, text=True, check=False)


@on_gpu
@pytest.mark.parametrize("kind", ["distributed.LocalCluster", "dask_cuda.LocalCUDACluster"])
def test_a_client_with_no_gpu_trains_on_its_workers(device, kind, tmp_path):
    module, name = kind.split(".")
    cluster_class = getattr(pytest.importorskip(module), name)
    rows, saved = catalogue(200_000, 30), tmp_path / "weights.npy"
    local = SOM((30, 30), schedule=SCHEDULE, device=device).fit(rows)
    with cluster_class(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster:
        ran = run_without_gpu(
            f"import distributed, numpy; c = distributed.Client({cluster.scheduler_address!r}); "
            "som = dsom.SOM((30, 30), schedule=dsom.Cooling(4, end=1), device='cuda'); "
            f"numpy.save({str(saved)!r}, som.fit(catalogue(200_000, 30)).weights_)"
        )
        assert ran.returncode == 0, ran.stderr
        with Client(cluster):
            lazy = local.predict(da.from_array(rows, (50_000, -1))).compute()
    assert_array_equal(np.load(saved), local.weights_)
    assert_array_equal(lazy, local.map_.predict(rows))


def test_without_a_gpu_cuda_is_refused_before_anything_is_written(tmp_path):
    store = tmp_path / "run"
    ran = run_without_gpu(f"dsom.SOM(device='cuda', store={str(store)!r}).fit(catalogue(50))")
    assert "DsomError" in ran.stderr
    assert "cuda" in ran.stderr.splitlines()[-1]
    assert not store.exists()


def test_a_worker_without_a_gpu_is_named():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    with (
        Client(n_workers=1, env=hidden, **LOOPBACK),
        pytest.raises(DsomError, match=r"worker tcp://127.*cuda"),
    ):
        SOM(device="cuda").fit(catalogue(50))


def test_an_unknown_device_is_refused():
    assert chunk_class("cpu") is Chunk
    with pytest.raises(ValueError, match="'cpu' or 'cuda', not 'gpu'"):
        SOM(device="gpu").fit(catalogue(50))
