import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import dsom
from dsom import KMER, SOM, Cooling, DsomError, Map
from dsom.io.readers import open_rows
from tests import references

RNG = np.random.default_rng(0)
WEIGHTS, ROWS = RNG.normal(size=(2, 5, 3)), RNG.normal(size=(200, 3))


def test_a_map_numbers_its_units_row_by_row_also_when_loaded(tmp_path):
    assert_array_equal(Map.from_weights(WEIGHTS).predict(WEIGHTS.reshape(10, 3)), np.arange(10))
    som = SOM((2, 5), schedule=Cooling(5), store=tmp_path / "run").fit(ROWS)
    for trained in (dsom.open_run(tmp_path / "run").map, pickle.loads(pickle.dumps(som.map_))):
        assert_array_equal(trained.predict(som.weights_.reshape(10, 3)), np.arange(10))
        assert_array_equal(trained.score_samples(ROWS), som.score_samples(ROWS))


def test_distances_and_winners_use_each_rows_present_features():
    rows, trained = ROWS.copy(), Map.from_weights(WEIGHTS)
    rows[::2, 0], rows[7] = np.nan, np.nan
    expected = references.distances(rows, WEIGHTS.reshape(10, 3))
    winners = expected.argmin(axis=1)
    expected[::2] *= np.sqrt(3 / 2)
    expected[7], winners[7] = np.nan, -1
    assert_allclose(trained.transform(rows), expected, atol=1e-6)
    assert_array_equal(trained.predict(rows), winners)


@pytest.mark.parametrize("estimator", [KMER((2, 2)), SOM((2, 2), metric="cosine")], ids=repr)
def test_a_map_that_cannot_take_missing_values_refuses_them_later_too(estimator):
    assert estimator.fit(ROWS).predict(np.full((1, 3), np.nan)) == -1
    gappy = np.where(ROWS > 2, np.nan, ROWS)
    with pytest.raises(DsomError, match="missing values"):
        estimator.predict(gappy)
    with pytest.raises(DsomError, match=r"missing values.*validation"):
        estimator.fit(ROWS, validation=gappy)


def test_lazy_input_gives_lazy_output():
    som, lazy = SOM((2, 5), schedule=Cooling(3)).fit(ROWS), da.from_array(ROWS, (70, 2))
    for method in (som.predict, som.transform, som.score_samples):
        assert isinstance(method(lazy), da.Array)
        assert_allclose(method(lazy).compute(), method(ROWS))


@pytest.mark.parametrize("rows_in_a_chunk", [1, 64, 200])
def test_of_identical_units_the_first_wins(rows_in_a_chunk):
    weights = WEIGHTS.copy()
    weights[1, 1:4] = weights[1, 1]
    winners = Map.from_weights(weights).predict(da.from_array(ROWS, (rows_in_a_chunk, 3)))
    assert_array_equal(winners, references.distances(ROWS, weights.reshape(10, 3)).argmin(axis=1))


def test_a_loaded_map_scales_one_raw_row_as_it_did_in_training(tmp_path):
    table = pd.DataFrame(ROWS[:, :2] * [1, 1e6], columns=["small", "large"])
    som = SOM((4, 4), schedule=Cooling(8), store=tmp_path / "run").fit(table)
    spread = table.std(ddof=0).to_numpy()
    scaled = table.to_numpy() / spread, som.weights_.reshape(16, 2) / spread
    winners = references.distances(*scaled).argmin(axis=1)
    assert_array_equal(np.bincount(winners, minlength=16), som.map_.hits.ravel())
    loaded = dsom.open_run(tmp_path / "run").map
    assert [loaded.predict(table.iloc[[i], ::-1])[0] for i in range(20)] == winners[:20].tolist()


def test_predict_holds_no_table_of_rows_by_units():
    rng = np.random.default_rng(0)
    trained, rows = Map.from_weights(rng.random((50, 50, 4))), rng.random((200_000, 4))
    trained.predict(rows[:5000])
    tracemalloc.start()
    trained.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 2500 / 10


def test_a_map_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        Map.from_weights(WEIGHTS).weights[0, 0, 0] = 1
    assert WEIGHTS.flags.writeable


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Map.from_weights(WEIGHTS[0]), "rows, cols, features"),
        (lambda: Map.from_weights(WEIGHTS * np.inf), "finite"),
        (lambda: Map.from_weights(WEIGHTS, lattice="ring"), "'rect' or 'hex'"),
        (lambda: Map.from_weights(WEIGHTS).predict(ROWS[:, :2]), "2 features"),
        (lambda: Map.from_weights(WEIGHTS).predict([[0, np.inf, 0]]), "infinity"),
        (lambda: Map.from_weights(WEIGHTS).score_samples(ROWS), "no density"),
    ],
)
def test_misuse_is_refused_with_its_cause(use, cause):
    with pytest.raises(DsomError, match=cause):
        use()


@pytest.mark.parametrize("form", ["array", "lazy", "csv"])
def test_an_infinity_in_later_input_is_named_by_its_row_in_the_whole(tmp_path, monkeypatch, form):
    monkeypatch.setattr("dsom.io.readers.blocks.MB", 256)
    rows = ROWS.copy()
    rows[190, 1] = np.inf
    pd.DataFrame(rows, columns=["a", "b", "c"]).to_csv(tmp_path / "x.csv", index=False)
    X = {"array": rows, "lazy": da.from_array(rows), "csv": tmp_path / "x.csv"}[form]
    assert len(open_rows(X).blocks) > 1
    for use in (Map.predict, dsom.measures.quantization_error):
        with pytest.raises(DsomError, match=r"(1|'b') has infinity in row 190 "):
            np.asarray(use(Map.from_weights(WEIGHTS), X))


def test_a_block_of_several_chunks_is_searched_whole(monkeypatch):
    monkeypatch.setattr("dsom.preprocessing.search._CACHED_VALUES", 300)
    rng = np.random.default_rng(0)
    weights, rows = rng.normal(size=(4, 3)), rng.normal(size=(1050, 3))
    trained = dsom.Map.from_weights(weights[None])
    table = np.linalg.norm(rows[:, None] - weights, axis=2)
    assert (trained.predict(rows) == table.argmin(axis=1)).all()
    error = dsom.measures.quantization_error(trained, rows, sample_weight=np.arange(1050))
    assert error == pytest.approx(np.average(table.min(axis=1), weights=np.arange(1050)))
    rows[1020, 2] = np.inf
    with pytest.raises(dsom.DsomError, match="row 1,020"):
        trained.predict(rows)


def test_the_display_says_what_was_left_out_and_why():
    table = pd.DataFrame(ROWS, columns=["a", "b", "<c>"]).assign(empty=np.nan)
    trained = SOM((2, 2), schedule=Cooling(2)).fit(dsom.Source(table, exclude=["<c>"])).map_
    assert repr(trained).endswith("left out: '<c>' (excluded); 'empty' (no row has a value)>")
    assert "&lt;c&gt;&#x27; (excluded)" in trained._repr_html_()
    assert "left out" not in repr(plain := Map.from_weights(WEIGHTS)) + plain._repr_html_()


@pytest.mark.parametrize("size", [1e-45, 0.25, 1000, 1e45])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_cosine_maps_weights_have_length_1(size, form):
    rows = np.random.default_rng(0).normal(size=(200, 5))
    som = dsom.SOM((3, 3), metric="cosine").fit(form(rows * size))
    for trained in som.map_, som.partial_fit(form(rows * size)).map_:
        trained = dsom.Map.from_groups(trained.to_groups())
        weights = trained.weights.reshape(9, 5)
        np.testing.assert_allclose(np.linalg.norm(weights, axis=1), 1)
        assert (trained.predict(form(rows * size)) == (rows @ weights.T).argmax(axis=1)).all()
