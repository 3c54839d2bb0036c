import tracemalloc

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dsom
from dsom import KMER, SOM, Cooling, DsomError, KMeans, Source, measures
from dsom.io.readers import open_rows
from dsom.io.rows import Block
from dsom.lattice import Lattice
from dsom.preprocessing.bulk import bulk_of
from dsom.preprocessing.statistics import DataStats

SHORT = Cooling(4, end=0.7)


def matrix(n_rows=120, n_features=30, density=0.2, seed=0):
    return sparse.random_array((n_rows, n_features), density=density, rng=seed, format="csr")


def wide(n_rows, n_features, per_row):
    rng = np.random.default_rng(0)
    columns = rng.integers(n_features, size=n_rows * per_row, dtype=np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_array((rng.random(len(columns)), columns, starts), (n_rows, n_features))
    X.sum_duplicates()
    return X


X = matrix()
DENSE = X.toarray()


def close(actual, expected, tolerance=1e-5):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def arrays_of(X):
    return [each.copy() for each in (X.data, X.indices, X.indptr)]


@st.composite
def untidy(draw):
    """CSR with empty rows, stored zeros, and unsorted and repeated indices of either width."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_rows, n_features = draw(st.integers(60, 90)), draw(st.sampled_from([5, 12, 40, 150]))
    lengths = rng.integers(3, 9, n_rows) * (rng.random(n_rows) > 0.1)
    columns = rng.integers(n_features, size=lengths.sum())
    data = rng.normal(draw(st.sampled_from([0, 3])), size=len(columns))
    data = (data * (rng.random(len(data)) > 0.05)).astype(draw(st.sampled_from(["f4", "f8"])))
    X = sparse.csr_array((data, columns, np.r_[0, lengths.cumsum()]), (n_rows, n_features))
    index = draw(st.sampled_from([np.int32, np.int64]))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X, draw(st.sampled_from([None, rng.integers(0, 4, n_rows)]))


def assert_same_map(ours, theirs):
    close(ours.weights, theirs.weights, 1e-4)
    assert_array_equal(ours.hits, theirs.hits)
    close(ours.outlier_limits, theirs.outlier_limits, 1e-3)
    close(ours.figures["quantization_error"], theirs.figures["quantization_error"])


@given(
    untidy(),
    st.sampled_from(["euclidean", "cosine"]),
    st.sampled_from([None, "standard", "range"]),
    st.sampled_from([{}, {"lattice": "hex"}, {"toroidal": True}]),
)
def test_a_sparse_som_equals_the_dense_one_and_leaves_its_input_alone(data, metric, scale, more):
    (X, weights), before = data, arrays_of(data[0])
    som = SOM((4, 5), schedule=SHORT, metric=metric, scale=scale, **more)
    ours = som.fit(X, sample_weight=weights).map_
    theirs = som.fit(X.toarray(), sample_weight=weights).map_
    assert_same_map(ours, theirs)
    close(ours.density.widths, theirs.density.widths, 5e-3)
    for was, now in zip(before, arrays_of(X), strict=True):
        assert_array_equal(was, now, strict=True)


@given(untidy(), st.sampled_from(["k-means++", "sample"]), st.sampled_from([None, "standard"]))
def test_sparse_k_means_equals_the_dense_one(data, init, scale):
    X, weights = data
    means = KMeans(4, init=init, n_init=1, scale=scale)
    ours = means.fit(X, sample_weight=weights).map_
    assert_same_map(ours, means.fit(X.toarray(), sample_weight=weights).map_)


@given(untidy(), st.sampled_from([1, 7, 32, 33, 70]), st.integers(1, 20))
def test_nearest_units_equal_plain_numpy(data, n_units, k):
    X, k = data[0], min(k, n_units)
    weights = np.random.default_rng(n_units).normal(1, size=(n_units, X.shape[1]))
    weights[-1] = weights[0]  # a tie, which the lower unit wins
    expected = np.linalg.norm(X.toarray()[:, None] - weights, axis=2)
    trained = dsom.Map.from_weights(weights[None])
    units, distances = trained.nearest(X, k)
    assert_array_equal(units, expected.argsort(axis=1, kind="stable")[:, :k])
    close(distances, np.sort(expected)[:, :k], 1e-9)
    close(trained.transform(X), expected, 1e-9)


@pytest.mark.parametrize("schedule", ["auto", "fit", "udl"])
def test_monitoring_chooses_as_for_dense_rows(schedule):
    X, som = matrix(400, 12, 0.5), SOM((3, 4), schedule=schedule)
    ours, theirs = (
        som.fit(each[:300], validation=each[300:]).history_ for each in (X, X.toarray())
    )
    for name in ("sigma", "quantization_error", "log_likelihood"):
        close(ours[name], theirs[name], 1e-3)


@pytest.mark.parametrize("sparse_training", [True, False])
def test_validation_may_be_of_the_other_kind(sparse_training):
    rows, others = (X, DENSE) if sparse_training else (DENSE, X)
    som = SOM((3, 4), schedule=SHORT)
    mixed = som.fit(rows[:90], validation=others[90:]).history_
    close(
        mixed.to_dataarray(),
        som.fit(DENSE[:90], validation=DENSE[90:]).history_.to_dataarray(),
        1e-3,
    )


@pytest.mark.parametrize("trained_on", [X, DENSE + 0.1], ids=["sparse", "dense"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [None, "standard"])
def test_a_map_answers_alike_for_either_kind_of_later_input(trained_on, metric, scale):
    som = SOM((3, 4), schedule=SHORT, metric=metric, scale=scale).fit(trained_on)
    later = sparse.vstack([matrix(seed=1), sparse.csr_array((1, 30))], "csr")
    labels = np.arange(121) % 3
    questions = [
        som.predict,
        som.transform,
        som.score_samples,
        som.map_.embed,
        lambda X: som.map_.nearest(X, 5),
        lambda X: measures.quantization_error(som, X),
        lambda X: measures.topographic_error(som, X),
        lambda X: measures.dataloads(som, X),
        lambda X: measures.outliers(som, X),
        lambda X: measures.generalization(som, X[:60], X[60:]),
        lambda X: measures.unit_counts(som, X, by=labels),
        lambda X: measures.unit_statistics(som, X)[["count", "mean", "std"]].to_dataarray(),
        lambda X: SOM(init=som, schedule=SHORT).fit(X).weights_,
        lambda X: SOM(init=som).fit(trained_on).partial_fit(X).weights_,
    ]
    for ask in questions:
        close(ask(later), ask(later.toarray()), 1e-4)


def test_rows_are_embedded_alike_on_a_map_too_large_for_a_table_of_its_units():
    trained = dsom.Map.from_weights(np.random.default_rng(0).random((65, 65, 30)))
    close(trained.embed(X), trained.embed(DENSE))


def test_a_sweep_ranks_as_for_dense_rows():
    grid = {"lattice": ["rect", "hex"]}
    ours, theirs = (dsom.sweep(SOM((3, 4), schedule=SHORT), grid, rows) for rows in (X, DENSE))
    close(
        ours.sort_values("lattice")["quantization_error"],
        theirs.sort_values("lattice")["quantization_error"],
    )


def test_rows_are_drawn_on_the_same_plane(expected):
    from matplotlib.figure import Figure

    ours, theirs = (
        dsom.plot.lattice(expected, rows, ax=Figure().add_subplot()) for rows in (X, DENSE)
    )
    assert ours.get_xlabel() == theirs.get_xlabel()
    close(ours.collections[0].get_offsets(), theirs.collections[0].get_offsets())


def test_a_wide_map_is_updated_in_parts_as_plain_numpy_does_it_whole():
    X, lattice = wide(300, 9000, 8), Lattice(8, 9, "hex")
    start = np.random.default_rng(0).random((72, 9000)) / 50
    dense, units = X.toarray(), np.arange(72)
    winners = ((start**2).sum(axis=1) - 2 * dense @ start.T).argmin(axis=1)
    pulls = lattice.pull(units[:, None], winners, 2, "gaussian")
    som = SOM(init=start.reshape(8, 9, -1), lattice="hex", schedule=Cooling(1, 2, 2)).fit(X)
    close(som.weights_.reshape(72, -1), pulls @ dense / pulls.sum(axis=1)[:, None], 1e-12)


def test_wide_rows_start_on_the_same_principal_plane():
    X = wide(500, 400, 20)
    assert_same_map(*(SOM((3, 3), schedule=SHORT).fit(each).map_ for each in (X, X.toarray())))


def test_a_kmer_map_measures_sparse_rows():
    kmer, later = KMER((3, 3), schedule=SHORT).fit(DENSE), matrix(seed=1)
    close(*(measures.overlap_variability(kmer, each) for each in (later, later.toarray())))


def test_an_empty_centre_moves_to_a_far_row_as_for_dense_rows():
    start = np.vstack([DENSE[:3], np.full((2, 30), 50)])
    ours, theirs = (KMeans(5, init=start).fit(each) for each in (X, DENSE))
    assert ours.map_.hits.all()
    close(ours.cluster_centers_, theirs.cluster_centers_)


def test_a_common_feature_far_from_zero_costs_no_digits():
    far = sparse.hstack([X, sparse.csr_array(1e9 + DENSE[:, :1])], "csr")
    ours, theirs = (KMeans(4, n_init=1).fit(each) for each in (far, far.toarray()))
    assert_array_equal(ours.labels_, theirs.labels_)
    close(ours.inertia_, theirs.inertia_)


@pytest.mark.parametrize("size", [1e6, 1.7e9])
@pytest.mark.parametrize("n_large", [2, 6], ids=["no offset", "an offset"])
def test_a_rare_feature_far_from_zero_costs_no_digits(size, n_large):
    rows = DENSE.copy()
    rows[:, 0] = (size + 100 * DENSE[:, 0]) * (np.arange(120) % 6 == 0)
    weights = rows[[*range(0, 6 * n_large, 6), 1, 2, 3]]
    expected = np.linalg.norm(rows[:, None] - weights, axis=2)
    trained, given = dsom.Map.from_weights(weights[None]), sparse.csr_array(rows)
    for k in 1, 2:
        units, distances = trained.nearest(given, k)
        assert_array_equal(units, expected.argsort(axis=1)[:, :k])
        assert_allclose(distances, np.sort(expected)[:, :k], 1e-6)
    assert_allclose(trained.transform(given), expected, 1e-6)


def test_a_fill_value_in_a_rare_feature_is_refused():
    rows = matrix(3000, 500, 0.01).toarray()
    rows[7, rare := (rows > 0).sum(axis=0).argmin()] = 1e9
    with pytest.raises(DsomError, match=f"column {rare} has the value 1000000000"):
        SOM().fit(sparse.csr_array(rows))


@pytest.mark.parametrize("weights", [None, np.arange(2000) % 3 + 0.5])
@pytest.mark.parametrize("signed", [False, True])
def test_every_feature_has_the_bulk_of_its_dense_twin(signed, weights):
    rng, shape = np.random.default_rng(0), (2000, 600)
    rows = rng.lognormal(0, rng.uniform(0.1, 2, 600), shape)
    rows[:, ::4] = np.ceil(rows[:, ::4])
    rows *= rng.random(shape) < rng.uniform(0, 1, 600) ** 12 + 0.002
    rows *= rng.choice([-1, 1], shape) if signed else 1
    rows[7, ::5], rows[[8, 900, 1500], ::7] = 5000, -9999
    moments, layout = DataStats.of(Block(rows, weights)).moments, open_rows(rows).layout
    ours, theirs = (
        bulk_of(moments, each, layout, weights) for each in (sparse.csr_array(rows), rows)
    )
    assert (theirs.variance < moments.variance).sum() > 50
    close(ours, theirs, 1e-9)


def test_supervised_maps_equal_the_dense_ones():
    y = np.arange(120) % 3
    ours, theirs = (
        dsom.SOMClassifier((3, 4), schedule=SHORT).fit(each, y).predict_proba(each)
        for each in (X, DENSE)
    )
    close(ours, theirs)


@pytest.fixture(scope="module")
def expected():
    return SOM((3, 4), schedule=SHORT).fit(X)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_every_format_gives_the_same_bytes(expected, form, kind):
    given = getattr(sparse, f"{form}_{kind}")(X)
    assert_array_equal(SOM((3, 4), schedule=SHORT).fit(given).weights_, expected.weights_)


def test_files_and_dask_arrays_give_the_same_bytes(expected, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", X[:50])
    sparse.save_npz(tmp_path / "b.npz", X[50:].tocsc())
    lazy = da.from_array(DENSE, (35, 20)).map_blocks(sparse.csr_array)
    for rows in (tmp_path / "*.npz", lazy):
        som = SOM((3, 4), schedule=SHORT).fit(rows)
        assert_array_equal(som.weights_, expected.weights_)
        assert_array_equal(som.predict(rows), expected.predict(X))
    assert isinstance(expected.transform(lazy), da.Array)
    assert expected.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("place", ["memory", "file", "backed"])
@pytest.mark.parametrize(
    "options",
    [
        {"label": "kind"},
        {"variable": "counts", "transform": "log1p", "exclude": ["g3"]},
        {"variable": "raw", "transform": {"g1": "arcsinh:5"}},
        {"columns": ["g7", "depth", "g2", "kind"], "categorical": ["kind"]},
    ],
)
def test_anndata_reads_as_its_dense_twin(tmp_path, form, place, options):
    def cells(X):
        obs = pd.DataFrame({"kind": pd.Categorical(["a", "b"] * 60), "depth": DENSE.sum(axis=1)})
        made = anndata.AnnData(X, obs.set_axis([f"c{i}" for i in range(120)]))
        made.var_names = [f"g{j}" for j in range(30)]
        made.layers["counts"], made.raw = (X * 9).astype(np.int32), made
        return made[:, :20].copy()

    given = cells(sparse.csr_matrix(X).asformat(form))
    if place != "memory":
        with anndata.settings.override(allow_write_nullable_strings=True):  # those of pandas 3
            given.write_h5ad(path := tmp_path / "cells.h5ad")
        given = path if place == "file" else anndata.read_h5ad(path, backed="r")
    ours, theirs = (
        open_rows(Source(each, **options), carry=["kind", "g2"], sample_weight="g19")
        for each in (given, cells(DENSE))
    )
    assert ours.sparse
    assert ours.layout.names == theirs.layout.names
    (block,), (twin,) = ours.partitions().compute(), theirs.partitions().compute()
    close(block.values.toarray(), twin.values)
    assert_array_equal(block.sample_weight, twin.sample_weight)
    close(block.extras["g2"], twin.extras["g2"])
    assert list(block.extras["kind"]) == list(twin.extras["kind"])


def with_value(value):
    changed = X.copy()
    changed[5, changed.indices[changed.indptr[5]]] = value
    return changed


def damaged():
    changed = X.copy()
    changed.indices[3] = 30
    return changed


@pytest.mark.parametrize(
    ("estimator", "given", "message"),
    [
        (KMER(), X, "batch kMER does not support sparse input; these do: batch SOM, batch k-means"),
        (SOM(algorithm="sequential"), X, "sequential SOM does not support sparse input"),
        (SOM(), with_value(np.nan), "sparse input does not support missing values"),
        (SOM(), with_value(np.inf), "infinity in row 5"),
        (SOM(), with_value(1e30), "could not tell those apart"),
        (SOM(), Source(with_value(-99), missing=-99), "does not support missing values"),
        (SOM(), Source(X, missing=0), "missing=0"),
        (SOM(), Source(X, errors=np.ones(X.shape)), "does not support per-value errors"),
        (SOM(), Source(X, transform="log10"), "does not support transform='log10'"),
        (SOM(), Source(with_value(-2), transform="log1p"), "in row 5 is -2"),
        (SOM(), damaged(), "damaged"),
        (SOM(), X * 1j, "Complex"),
        (SOM(), sparse.coo_array(np.ones(3)), "2-D"),
        (SOM(metric="cosine"), X * 0, "none of the 120 rows"),
    ],
)
def test_what_sparse_input_cannot_do_is_refused(estimator, given, message):
    with pytest.raises(DsomError, match=message):
        estimator.fit(given)


def annotated(X, values):
    return anndata.AnnData(X, pd.DataFrame({"t": values}, index=[f"c{i}" for i in range(120)]))


@pytest.mark.parametrize(
    ("kind", "values"),
    [(dsom.SOMClassifier, ["a", "b", None]), (dsom.SOMRegressor, [1, 2, np.nan])],
)
def test_a_row_without_its_target_is_named_with_a_remedy_that_works(kind, values):
    cells, som = annotated(X, values * 40), kind((3, 4), schedule=SHORT)
    with pytest.raises(DsomError, match=r"row 2 has no value for the target 't'.*rows that have"):
        som.fit(cells, "t")
    assert len(som.fit(cells[cells.obs["t"].notna()], "t").predict(cells)) == 120


@pytest.mark.parametrize(("value", "held"), [("z", "'z'"), (None, "no value")])
def test_an_unseen_category_is_named_with_a_remedy_that_works(value, held):
    source, later = Source(annotated(X, ["a", "b"] * 60), categorical="t"), ["a", value] * 60
    som = SOM((3, 4), schedule=SHORT).fit(source)
    with pytest.raises(DsomError, match=f"column 't' has {held} in row 1"):
        som.predict(annotated(X, later))
    assert (som.predict(annotated(DENSE, later)) >= 0).all()
    with pytest.raises(DsomError, match=r"column 't' \(an empty cell, or a category"):
        som.fit(source, validation=annotated(DENSE, later))


def test_dense_validation_with_gaps_is_not_told_to_become_dense():
    with pytest.raises(DsomError, match=r"in validation; drop or fill those rows"):
        SOM().fit(X, validation=with_value(np.nan).toarray())


@pytest.mark.parametrize(("value", "message"), [(np.nan, "missing values"), (np.inf, "in row 5")])
def test_later_input_is_checked_too(expected, value, message):
    for ask in (expected.predict, expected.transform, expected.score_samples):
        with pytest.raises(DsomError, match=message):
            ask(with_value(value))


@pytest.mark.parametrize("length", [60, np.nan])
def test_undeclared_sparse_blocks_are_refused_with_a_remedy_that_works(expected, length):
    def lazy(**how):
        parts = (dask.delayed(X[:60]), dask.delayed(X[60:]))
        return da.concatenate([da.from_delayed(part, (length, 30), float, **how) for part in parts])

    with pytest.raises(DsomError, match="meta="):
        SOM().fit(lazy())
    som = SOM((3, 4), schedule=SHORT).fit(lazy(meta=sparse.csr_array((0, 0))))
    close(som.weights_, expected.weights_)


def test_a_dense_npz_file_is_refused_with_a_remedy(tmp_path):
    np.savez(tmp_path / "dense.npz", DENSE)
    with pytest.raises(DsomError, match=r"as \.npy"):
        SOM().fit(tmp_path / "dense.npz")


@pytest.mark.parametrize(
    "estimator",
    [
        SOM((2, 3), metric="cosine"),
        SOM((2, 3), init="sample", scale="standard"),
        KMeans(3, n_init=1),
    ],
)
def test_nothing_is_made_dense(estimator):
    X = wide(3000, 50_000, 6)  # 1.2 GB if dense, and 26 MB for a mere 64 rows

    def use():
        trained = estimator.fit(X).partial_fit(X).map_
        for each in (trained, dsom.Map.from_weights(trained.weights)):
            each.nearest(X, 3), each.transform(X), measures.quantization_error(each, X)
        trained.score_samples(X)

    use()  # What it imports and compiles is not counted.
    tracemalloc.start()
    try:
        use()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6


def test_workers_and_detached_runs_give_the_bytes_of_threads(client, tmp_path, monkeypatch):
    monkeypatch.setattr("dsom.training.dataset._SMALL_EPOCH", 0)  # so that each epoch is dealt out
    X, weights = wide(9000, 300, 12), np.arange(9000) % 3
    assert len(open_rows(X).lengths) > 1
    with dask.config.set(scheduler="threads"):
        expected = SOM((3, 4), schedule=SHORT).fit(X, sample_weight=weights).map_
    som = SOM((3, 4), schedule=SHORT)
    assert_array_equal(som.fit(X, sample_weight=weights).weights_, expected.weights)
    sparse.save_npz(file := tmp_path / "rows.npz", X)
    assert_array_equal(som.fit(file, sample_weight=weights).weights_, expected.weights)
    run = dsom.submit(som, X, tmp_path / "run.zarr", sample_weight=weights)
    assert run.wait(120).status == "finished"
    assert_array_equal(run.map.weights, expected.weights)


def test_a_map_far_larger_than_its_rows_is_not_sent_to_workers(client, tmp_path, monkeypatch):
    sparse.save_npz(file := tmp_path / "rows.npz", X := wide(200, 100_000, 6))
    som = SOM((3, 4), schedule=SHORT)
    with dask.config.set(scheduler="threads"):
        expected = som.fit(X).weights_
    monkeypatch.delattr("dsom.parallel.partitions.Partitions.run_on_one_worker")
    assert_array_equal(som.fit(file).weights_, expected)


def test_a_run_resumes_on_the_same_numbers_and_no_others(tmp_path, monkeypatch):
    from dsom.rules.som import BatchSom

    epoch, numbers = BatchSom.epoch, []

    def failing_once(rule, state, data, planned):
        numbers.append(planned.number)
        if numbers == [0, 1, 2]:
            raise KeyboardInterrupt
        return epoch(rule, state, data, planned)

    expected = SOM((3, 4), schedule=SHORT).fit(X)
    monkeypatch.setattr(BatchSom, "epoch", failing_once)
    som = SOM((3, 4), schedule=SHORT, store=tmp_path / "run.zarr", checkpoint_every=0)
    with pytest.raises(KeyboardInterrupt):
        som.fit(X)
    swapped = X.copy()
    swapped.data[[0, 1]] = swapped.data[[1, 0]]
    with pytest.raises(DsomError, match="other data"):
        som.fit(swapped)
    assert_array_equal(som.fit(X.tocoo()).weights_, expected.weights_)
    assert numbers == [0, 1, 2, 2, 3]
