import threading

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ttest_rel

import dsom
from dsom import KMER, SOM, Cooling, DsomError, KMeans
from dsom.training.combinations import make_jobs
from dsom.training.dataset import Dataset
from dsom.training.sweep import run_sweep

ROWS = np.random.default_rng(0).random((500, 3))
BASE = SOM((3, 3), schedule=Cooling(6, end=0.5))
SHAPES = {"shape": [(1, 2), (5, 5), (2, 3)]}


def jobs_of(shapes, X=ROWS, **settings):
    return make_jobs(BASE.settings() | settings, [{"shape": shape} for shape in shapes], X)


def test_each_combination_is_a_plain_fit_ranked_on_the_validation_data():
    rows, unseen = ROWS[:300], ROWS[300:]
    table = dsom.sweep(BASE, SHAPES, rows, validation=unseen)
    assert table.log_likelihood.is_monotonic_decreasing
    assert sorted(table["shape"]) == sorted(SHAPES["shape"])
    for run in table.itertuples():
        alone = SOM(run.shape, schedule=BASE.schedule).fit(rows, validation=unseen)
        assert_array_equal(run.map.weights, alone.weights_)
        assert run.log_likelihood == pytest.approx(alone.score(unseen))
    assert not hasattr(BASE, "map_")


def test_without_validation_data_every_seed_is_ranked_on_one_tenth_that_it_never_saw():
    rows = np.eye(500)  # so a single unit's weight shows which rows it was trained on
    table = dsom.sweep(SOM((1, 1), init="sample"), {"random_state": [0, 1]}, rows)
    first, second = (trained.weights.ravel() > 1e-3 for trained in table["map"])
    assert_array_equal(first, second)
    assert (first.reshape(50, 10).sum(axis=1) == 9).all()
    assert_allclose(table.quantization_error, np.sqrt(1 + 1 / 450), rtol=1e-5)


def test_on_noise_no_map_with_structure_is_said_to_beat_a_single_unit():
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(300, 4))
        table = dsom.sweep(BASE, {"shape": [(1, 1), (1, 2), (2, 2), (4, 4)]}, noise)
        assert table.tied[table["shape"] == (1, 1)].item()


def test_a_tie_is_a_paired_t_test_and_a_real_lead_is_none():
    rows, unseen = ROWS[:400], ROWS[400:]
    grid = [{"shape": [(4, 4)], "init": ["sample"], "random_state": [0, 1, 2]}, {"shape": [(1, 2)]}]
    table = dsom.sweep(BASE, grid, rows, validation=unseen, rank_by="quantization_error")
    best, *others = (trained.transform(unseen).min(axis=1) for trained in table["map"])
    expected = [ttest_rel(best, other).pvalue > 0.05 / 6 for other in others]
    assert table.tied.tolist() == [True, *expected]
    assert (expected[0], expected[-1]) == (True, False)


def test_k_means_has_no_order_to_rank_by():
    table = dsom.sweep(BASE, {"rule": ["kmeans", "som"]}, ROWS, rank_by="topographic_error")
    assert table.topographic_error.isna().tolist() == [False, True]
    assert table.tied.tolist() == [True, False]


def test_each_rule_takes_the_parameters_that_it_has():
    table = dsom.sweep(BASE, {"rule": ["som", "kmer", "kmeans"], "rho": [1, 3]}, ROWS)
    assert sorted((m.rule, m.shape) for m in table["map"]) == [
        ("kmeans", (1, 9)),
        *[("kmer", (3, 3))] * 2,
        ("som", (3, 3)),
    ]
    assert sorted(table.rho[table.rule == "kmer"]) == [1, 3]
    assert len(dsom.sweep(KMeans(4), [{"rule": ["som"]}, {"n_clusters": [2, 3]}], ROWS)) == 3


@pytest.mark.parametrize(
    ("rank_by", "key"),
    [("quantization_error", float), ("topographic_product", abs), ("generalization_means", float)],
)
def test_any_measure_ranks(rank_by, key):
    assert dsom.sweep(BASE, SHAPES, ROWS, rank_by=rank_by)[rank_by].map(key).is_monotonic_increasing


def test_the_data_is_read_once_and_prepared_once_for_each_scaling(monkeypatch):
    monkeypatch.setattr("dsom.kernels.plain._SMALL", 0)  # Both rules then use the tuned search.
    reads, prepared, prepare = [], [], Dataset._prepare
    lazy = da.from_array(ROWS).map_blocks(lambda x: reads.append(1) or x, meta=np.empty((0, 0)))
    monkeypatch.setattr(Dataset, "_prepare", lambda *a: prepared.append(1) or prepare(*a))
    grid = {"rule": ["som", "kmer"], "scale": [None, "standard"], "random_state": [0, 1], **SHAPES}
    assert len(dsom.sweep(KMER(rho=1, schedule=Cooling(2)), grid, lazy)) == 24
    assert (len(reads), len(prepared)) == (1, 2)


def test_runs_go_side_by_side():
    both_started, met = threading.Barrier(2, timeout=60), set()

    def meet(name, progress):
        if progress.stage == "training" and name not in met:
            met.add(name)
            both_started.wait()

    assert len(run_sweep(jobs_of([(2, 2), (3, 3)]), listener=meet)) == 2


def test_a_stopped_sweep_resumes_even_with_more_combinations(tmp_path):
    settings = {"store": tmp_path, "checkpoint_every": 0}
    stopped, first_epochs = [], {}

    def stop(name, progress):
        if progress.phases and progress.phases[0].epoch == 3:
            stopped.append(name)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sweep(jobs_of(SHAPES["shape"][:2], **settings), listener=stop)
    resumed = run_sweep(jobs_of(SHAPES["shape"], **settings), listener=first_epochs.setdefault)
    assert first_epochs[stopped[0]].phases[0].epoch == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(resumed.index)

    unbroken = dsom.sweep(BASE, SHAPES, ROWS)
    for table in (resumed, dsom.sweep(BASE, SHAPES, ROWS, store=tmp_path)):
        pd.testing.assert_frame_equal(
            table.drop(columns=["map", "store"]), unbroken.drop(columns="map")
        )
    for store, trained in zip(resumed.store, unbroken["map"], strict=True):
        assert_array_equal(dsom.open_run(store).map.weights, trained.weights)
    with pytest.raises(DsomError, match="other data"):
        dsom.sweep(BASE, SHAPES, ROWS + 1, store=tmp_path)


@pytest.mark.parametrize(
    ("grid", "how", "cause"),
    [
        ({"shape": [(2, 2), (0, 2)]}, {}, "shape"),
        ({"shape": []}, {}, "list of values"),
        ({"random_state": range(10**9)}, {}, "limit of 10,000"),
        ({"lattice": "hex"}, {}, "list of values"),
        ({"rho": [1, 2]}, {}, "'rho', which is no parameter"),
        ({"rule": ["gas"]}, {}, "'som', 'kmer' or 'kmeans'"),
        ({"metric": ["cosine", "euclidean"]}, {}, "cannot vary metric"),
        ({"rule": ["som", "kmer"]}, {"X": np.where(ROWS < 0.1, np.nan, ROWS)}, "missing values"),
        (SHAPES, {"rank_by": "beauty"}, "choose from"),
        (SHAPES, {"rank_by": "overlap_variability"}, "only kMER"),
        ({"scale": [None, "range"]}, {"rank_by": "quantization_error"}, "scaled units"),
        (SHAPES, {"X": ROWS[:9]}, "give validation data"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_run_starts(tmp_path, grid, how, cause):
    with pytest.raises(DsomError, match=cause):
        dsom.sweep(BASE, grid, **{"X": ROWS, "store": tmp_path} | how)
    assert not list(tmp_path.iterdir())


def test_one_run_of_a_stopped_sweep_resumes_alone_without_the_ranking_rows(tmp_path):
    def stop(name, progress):
        raise KeyboardInterrupt

    np.save(path := tmp_path / "rows.npy", ROWS)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(jobs_of([BASE.shape], path, store=tmp_path / "runs"), listener=stop)
    (store,) = (tmp_path / "runs").iterdir()
    (expected,) = dsom.sweep(BASE, {}, ROWS)["map"]
    assert_array_equal(dsom.open_run(store).resume().map.weights, expected.weights)


def test_a_cluster_gives_the_table_that_threads_give(client):
    grid = {"algorithm": ["batch", "sequential"], "shape": [(2, 2), (3, 4)]}
    on_cluster = dsom.sweep(BASE, grid, ROWS).drop(columns="map")
    with dask.config.set(scheduler="threads"):
        assert on_cluster.equals(dsom.sweep(BASE, grid, ROWS).drop(columns="map"))


def test_a_runs_store_is_no_folder_for_a_sweep(tmp_path):
    som = SOM((2, 2), schedule=Cooling(1), store=tmp_path).fit(ROWS)
    with pytest.raises(DsomError, match="is a run"):
        dsom.sweep(som, SHAPES, ROWS)
