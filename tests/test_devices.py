"""`device="cuda"` as users meet it. All but the refusals need a GPU."""

import pickle
from contextlib import suppress

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

import dsom
from dsom.cli import main
from dsom.training.fit import fit
from dsom.training.memory import Memory
from tests.gpu import HAS_A_GPU, needs_a_gpu

RNG = np.random.default_rng(0)
ROWS = np.sin(RNG.normal(size=(30_000, 3)) @ RNG.normal(size=(3, 20)))
ROWS += 0.05 * RNG.normal(size=ROWS.shape)
GAPPY = np.where(RNG.random(ROWS.shape) < 0.1, np.nan, ROWS)
WEIGHT = RNG.integers(3, size=len(ROWS)) / 2
FIXED = dsom.SOM((18, 23), schedule=dsom.Cooling(4))
JOBS = {
    "fixed": (FIXED, ROWS, None),
    "weights and gaps": (FIXED, GAPPY, WEIGHT),
    "errors": (FIXED, dsom.Source(GAPPY, errors=RNG.lognormal(size=ROWS.shape)), None),
    "cosine": (clone(FIXED).set_params(metric="cosine"), ROWS, None),
    "lazy": (FIXED, da.from_array(ROWS, (7000, 20)), None),
    "default": (dsom.SOM((18, 23), lattice="hex"), ROWS, None),
    "wide": (dsom.SOM((12, 12)), ROWS[:6000] @ RNG.normal(size=(20, 150)), None),
    "k-means": (dsom.KMeans(200, init=ROWS[:200], max_iter=4), ROWS, None),
}


def on_gpu(estimator, **more):
    return clone(estimator).set_params(device="cuda", **more)


@pytest.mark.skipif(HAS_A_GPU, reason="there is a GPU")
def test_without_a_gpu_nothing_is_read_or_written(tmp_path):
    unreadable = da.from_array(ROWS).map_blocks(lambda x: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(dsom.DsomError, match=r"\[cuda\]|finds none"):
        on_gpu(FIXED, store=tmp_path / "run").fit(unreadable)
    assert not (tmp_path / "run").exists()
    with pytest.raises(dsom.DsomError, match=r"\[cuda\]|finds none"):
        dsom.Map.from_weights(ROWS[None, :4]).to("cuda").predict(ROWS[:3])


@pytest.mark.skipif(HAS_A_GPU, reason="there is a GPU")
def test_a_worker_without_a_gpu_is_named(client):
    with pytest.raises(dsom.DsomError, match=r"worker tcp.*(\[cuda\]|finds none)"):
        on_gpu(FIXED).fit(ROWS)


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (dsom.SOM(device="gpu"), ROWS, "'cpu' or 'cuda'"),
        (dsom.SOM(device="cuda", algorithm="sequential"), ROWS, "sequential SOM does not support"),
        (dsom.SOM(device="cuda"), csr_array(ROWS), "sparse input does not support device='cuda'"),
    ],
)
def test_what_no_gpu_could_do_is_refused(estimator, X, message):
    with pytest.raises(dsom.DsomError, match=message):
        estimator.fit(X)


@needs_a_gpu
@pytest.mark.parametrize("job", JOBS)
def test_a_gpu_trains_the_cpus_map_and_repeats_its_own_bytes(job):
    estimator, X, weight = JOBS[job]
    ours, again = (on_gpu(estimator).fit(X, sample_weight=weight) for _ in range(2))
    theirs = clone(estimator).fit(X, sample_weight=weight)
    assert ours.weights_.tobytes() == again.weights_.tobytes()
    assert_allclose(ours.weights_, theirs.weights_, atol=1e-6)
    assert ours.map_.figures == pytest.approx(theirs.map_.figures, rel=1e-5)
    assert_array_equal(ours.predict(X), ours.map_.to("cpu").predict(X))


@needs_a_gpu
@pytest.mark.parametrize(
    "make", [lambda: dsom.KMeans(50), lambda: dsom.SOM((8, 8), schedule="fit")]
)
def test_swaps_do_as_well_on_a_gpu(make):
    ours, theirs = (each.fit(ROWS).map_.figures["distortion"] for each in (on_gpu(make()), make()))
    assert ours == pytest.approx(theirs, rel=0.03)


@needs_a_gpu
@pytest.mark.parametrize("job", ["fixed", "weights and gaps", "errors"])
def test_rows_that_do_not_fit_give_the_same_bytes(job, monkeypatch):
    monkeypatch.setattr("dsom.kernels.cuda.chunk._SCRATCH", 2**21)
    estimator, X, weight = JOBS[job]

    def weights():
        return on_gpu(estimator).fit(X, sample_weight=weight).weights_.tobytes()

    kept = weights()
    monkeypatch.setattr("dsom.kernels.cuda.memory.has_room", lambda nbytes: False)
    assert weights() == kept
    monkeypatch.setattr(Memory, "holds", lambda memory, nbytes: False)
    assert weights() == kept


@needs_a_gpu
def test_a_chunk_can_be_moved_to_another_worker():
    from dsom.kernels.codebook import Codebook
    from dsom.kernels.cuda.chunk import CudaChunk
    from dsom.kernels.plain import PlainChunk
    from dsom.kernels.projection import Projection

    chunk = CudaChunk.of(PlainChunk(GAPPY.astype(np.float32), WEIGHT, False))
    codebook = Codebook.of(ROWS[:300], Projection())
    expected = chunk.nearest(codebook, 2)
    chunk, codebook = pickle.loads(pickle.dumps((chunk, codebook)))
    assert_array_equal(chunk.nearest(codebook, 2), expected)


@needs_a_gpu
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(first, then, tmp_path):
    def stop(progress):
        if any(phase.name == "run 1" and phase.epoch == 9 for phase in progress.phases):
            raise KeyboardInterrupt

    som = dsom.SOM((12, 12), device=first, store=tmp_path / "run", checkpoint_every=0)
    with suppress(KeyboardInterrupt):
        fit(som.job(ROWS), stop)
    assert dsom.open_run(som.store).status == "interrupted"
    som.set_params(device=then).fit(ROWS)
    assert_allclose(
        dsom.open_run(som.store).map.weights, dsom.SOM((12, 12)).fit(ROWS).weights_, atol=1e-6
    )


@needs_a_gpu
def test_workers_and_a_submitted_job_give_the_bytes_of_threads(monkeypatch, tmp_path, request):
    monkeypatch.setattr("dsom.io.readers.blocks.MB", 2**15)
    monkeypatch.setattr("dsom.training.dataset._CARD_BYTES", 2**19)
    monkeypatch.setattr("dsom.training.dataset._SMALL_EPOCH", 0)
    expected = on_gpu(FIXED).fit(ROWS)
    units = expected.predict(ROWS)
    client = request.getfixturevalue("client")
    assert on_gpu(FIXED).fit(ROWS).weights_.tobytes() == expected.weights_.tobytes()
    assert_array_equal(expected.predict(da.from_array(ROWS)).compute(), units)
    run = dsom.submit(on_gpu(FIXED), ROWS, store=tmp_path / "run")
    run.wait()
    assert_allclose(run.map.weights, expected.weights_, atol=1e-6)
    assert all(client.run(lambda: __import__("torch").cuda.max_memory_allocated()).values())


@needs_a_gpu
def test_the_commands_take_a_device(tmp_path):
    data, run, output = (str(tmp_path / name) for name in ("rows.npy", "run.zarr", "units.csv"))
    np.save(data, ROWS)
    assert not main(["train", data, "--store", run, "--shape", "18x23", "--device", "cuda"])
    assert not main(["predict", run, data, "--output", output, "--device", "cuda"])
    assert_array_equal(pd.read_csv(output)["unit"], dsom.open_run(run).map.predict(ROWS))
