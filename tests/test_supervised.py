import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import dsom
from dsom import SOM, Cooling, DsomError, SOMClassifier, SOMRegressor, Source, measures
from dsom.cli import main
from dsom.training import targets
from dsom.training.fit import fit
from dsom.training.job import make_job
from dsom.training.targets import Targets

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(600, 3)) * [1, 10, 100], columns=["a", "b", "c"])
KIND = pd.Series(np.where(TABLE.a > 0, "up", "down"), name="kind")
SHORT = {"shape": (4, 4), "schedule": Cooling(5, end=0.5)}


@parametrize_with_checks([SOMClassifier(), SOMRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_classifier_gets_95_percent_of_unseen_digits():
    digits = pd.read_parquet(Path(__file__).parents[1] / "examples" / "mfeat.parquet")
    unseen = digits.sample(frac=0.25, random_state=0)
    assert SOMClassifier().fit(digits.drop(unseen.index), "digit").score(unseen, "digit") >= 0.95


@pytest.mark.parametrize("share", [0.2, 0.5])
def test_targets_train_as_features_that_hold_their_share_of_the_variance(share):
    rows, y = TABLE.to_numpy() / [1, 5, 30], RNG.normal(size=(600, 2)) * [1, 1000] + 7
    factor = np.sqrt(rows.var(axis=0).sum() * share / (1 - share) / 2) / y.std(axis=0)
    fused = SOM(**SHORT).fit(np.hstack([rows, y * factor])).weights_
    regressor = SOMRegressor(**SHORT, target_weight=share).fit(rows, y)
    assert_allclose(regressor.weights_, fused[..., :3], atol=1e-4)
    of_winners = regressor.map_.targets.reshape(16, 2)[regressor.map_.predict(rows)]
    assert_array_equal(regressor.predict(rows), of_winners)


def test_a_target_may_be_a_column_on_disk_a_label_or_a_series_in_any_order(tmp_path):
    TABLE.assign(kind=KIND).to_csv(path := tmp_path / "x.csv", index=False)
    expected = SOMClassifier(**SHORT).fit(TABLE, KIND.to_numpy())
    assert expected.classes_.tolist() == ["down", "up"]
    for X, y in ((path, "kind"), (Source(path, label="kind"), None), (TABLE, KIND[::-1])):
        shares = SOMClassifier(**SHORT).fit(X, y).predict_proba(TABLE)
        assert_allclose(shares, expected.predict_proba(path), atol=1e-6)


@pytest.mark.parametrize("kind", [SOMClassifier, SOMRegressor])
def test_a_target_may_be_an_arrays_column_by_its_position(kind):
    rows = np.c_[TABLE, TABLE.a > 0]
    expected = kind(**SHORT).fit(rows[:, :3], rows[:, 3]).predict(rows[:, :3])
    for X, y in ((Source(rows, label=3), None), (rows, 3)):
        assert_allclose(kind(**SHORT).fit(X, y).predict(rows), expected, atol=1e-6)


def test_several_targets_by_name_stay_out_of_the_features_and_may_have_gaps():
    table = TABLE.assign(y=TABLE.a * 2, z=TABLE.b.where(TABLE.index % 4 > 0, -999))
    regressor = SOMRegressor().fit(Source(table, missing=-999), ["y", "z"])
    assert regressor.map_.layout.names == ("a", "b", "c")
    assert regressor.score(TABLE.assign(y=table.y, z=TABLE.b), ["y", "z"]) > 0.8


def test_the_map_is_one_of_the_features_alone_and_keeps_its_targets(tmp_path):
    classifier = SOMClassifier(**SHORT, store=tmp_path / "run").fit(TABLE, KIND)
    assert_array_equal(classifier.map_.hits, measures.dataloads(classifier, TABLE))
    error = measures.quantization_error(classifier, TABLE)
    assert classifier.map_.figures["quantization_error"] == pytest.approx(error)
    classifier.map_.save(tmp_path / "map.zip")
    for trained in dsom.open_run(tmp_path / "run").map, dsom.load(tmp_path / "map.zip"):
        assert trained.target_names == ("down", "up")
        assert_array_equal(trained.to_xarray().targets, classifier.map_.targets)
    with pytest.raises(DsomError, match="other data"):
        classifier.fit(TABLE, KIND.to_numpy()[::-1])
    with pytest.raises(DsomError, match="other settings"):
        classifier.fit(TABLE, KIND.str.upper())


def test_the_score_takes_lazy_rows_gaps_and_a_column_of_weights():
    table = TABLE.assign(kind=KIND.where(TABLE.index % 5 > 0), w=TABLE.index % 3)
    lazy, known = dd.from_pandas(table, npartitions=3), table.dropna()
    classifier = SOMClassifier(**SHORT).fit(lazy[["a", "b", "c"]], dd.from_pandas(KIND, 3))
    right = classifier.predict(known) == known.kind
    assert classifier.score(lazy, "kind", "w") == pytest.approx(np.average(right, weights=known.w))


def test_a_run_with_a_target_column_resumes_from_its_store_alone(tmp_path, capsys):
    def stop(progress):
        if any(phase.epoch == 2 for phase in progress.phases):
            raise KeyboardInterrupt

    TABLE.assign(kind=KIND).to_parquet(path := tmp_path / "x.parquet")
    settings = SOM(**SHORT, store=tmp_path / "run", checkpoint_every=0).settings()
    with pytest.raises(KeyboardInterrupt):
        fit(make_job(settings | {"targets": Targets(0.5, True, ["kind"])}, path), stop)
    unfinished = dsom.open_run(tmp_path / "run").map
    assert (unfinished.targets, unfinished.target_names) == (None, ("down", "up"))
    assert main(["predict", f"{tmp_path}/run", str(path), "--output", f"{tmp_path}/o.csv"]) == 0
    assert "predicted_kind" not in pd.read_csv(tmp_path / "o.csv")
    assert "once it has finished" in capsys.readouterr().err
    resumed = dsom.open_run(tmp_path / "run").resume().map
    assert_array_equal(resumed.targets, SOMClassifier(**SHORT).fit(path, "kind").map_.targets)


@pytest.mark.parametrize(
    ("kind", "y", "names"),
    [
        (SOMClassifier, KIND, ["predicted_kind", "probability"]),
        (SOMClassifier, KIND.to_numpy(), ["predicted_class", "probability"]),
        (SOMRegressor, TABLE.a.rename("y"), ["predicted_y"]),
        (SOMRegressor, TABLE.a.to_numpy(), ["predicted_target"]),
        (SOMRegressor, TABLE[["b", "a"]], ["predicted_b", "predicted_a"]),
        (SOMRegressor, TABLE[["b", "a"]].to_numpy(), ["predicted_target_0", "predicted_target_1"]),
    ],
)
def test_a_saved_map_predicts_under_its_targets_names(tmp_path, monkeypatch, kind, y, names):
    monkeypatch.chdir(tmp_path)
    fitted = kind(**SHORT).fit(TABLE, y)
    fitted.map_.save("map.zip")
    assert_array_equal(dsom.load("map.zip").predict_targets(TABLE), fitted.predict(TABLE))
    TABLE.to_parquet("x.parquet")
    assert main(["predict", "map.zip", "x.parquet", "--output", "out.parquet"]) == 0
    written = pd.read_parquet("out.parquet").iloc[:, 4:]
    assert [*written] == names
    if kind is SOMClassifier:
        assert_allclose(written.pop("probability"), fitted.predict_proba(TABLE).max(axis=1))
    assert_array_equal(written.to_numpy().squeeze(), fitted.predict(TABLE))


@pytest.mark.parametrize("output", ["out.csv", "out.zarr"])
def test_the_prediction_stands_apart_from_the_inputs_own_label(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    fitted = SOMClassifier(**SHORT, store="run").fit(TABLE.assign(kind=KIND), "kind")
    for name, table in ("labelled", TABLE.assign(kind="unknown")), ("bare", TABLE):
        table.to_csv(f"{name}.csv", index=False)
        assert main(["predict", "run", f"{name}.csv", "--output", output, "--overwrite"]) == 0
        written = (
            pd.read_csv(output) if output == "out.csv" else xr.open_zarr(output, consolidated=False)
        )
        assert_array_equal(written["predicted_kind"], fitted.predict(TABLE))
        assert ("kind" in written) == (name == "labelled")


def test_a_row_may_be_unlabelled_in_any_usual_way():
    labelled, up = TABLE.index % 3 == 0, (TABLE.a > 0).to_numpy()
    marked = np.where(labelled, up, -1)
    given = [
        (Source(TABLE.assign(y=marked), missing=-1), "y"),
        (Source(TABLE, missing=-1), marked),
        (TABLE, np.where(labelled, up, np.nan)),
        (TABLE, np.where(labelled, up.astype(int), None)),
        (TABLE, pd.Series(marked, dtype="Int64").where(labelled)),
        (TABLE, KIND.where(labelled).tolist()),
        (TABLE, KIND.where(labelled).astype("category")),
    ]
    expected = SOMClassifier(**SHORT).fit(TABLE.assign(y=KIND.where(labelled)), "y")
    accuracy = np.mean((expected.predict(TABLE) == KIND)[labelled])
    assert accuracy > 0.85  # of a map with 16 units
    for X, y in given:
        fitted = SOMClassifier(**SHORT).fit(X, y)
        assert_allclose(fitted.predict_proba(TABLE), expected.predict_proba(TABLE))
        assert fitted.score(X, y) == pytest.approx(accuracy)
    numbers = TABLE.a.where(labelled).to_numpy()
    assert SOMRegressor(**SHORT).fit(TABLE, numbers).score(TABLE, numbers) > 0.7


def test_many_classes_do_not_swell_a_block(monkeypatch):
    monkeypatch.setattr(targets, "_BLOCK_BYTES", 2**20)
    rows, y = np.arange(40_000.0).reshape(-1, 2), np.arange(20_000) % 500
    tracemalloc.start()
    opened = Targets(0.5, True, values=y).open(rows)[1]
    assert (opened.resident, tracemalloc.get_traced_memory()[1] < 2**23) == (None, True)
    tracemalloc.stop()
    blocks = opened.partitions().compute()
    assert max(block.values.size for block in blocks) * 4 < 1.1 * 2**20
    assert_array_equal(np.concatenate([b.values[:, 2:].argmax(axis=1) for b in blocks]), y)


def test_a_stored_run_keeps_its_classes_and_its_lattice(tmp_path):
    y = np.where(TABLE.index % 3, TABLE.a > 0, -1)
    source, settings = Source(TABLE, missing=-1), SOM(store=tmp_path).settings()
    as_released = Targets(0.5, True, values=y, names=(-1, 0, 1))
    stored = fit(make_job(settings | {"targets": as_released}, source)).map
    assert_array_equal(SOMClassifier(store=tmp_path).fit(source, y).map_.targets, stored.targets)
    for overwrite in True, False:
        new = SOMClassifier(store=tmp_path, overwrite=overwrite).fit(source, y).map_
        assert (new.target_names, new.shape, stored.shape) == ((0, 1), (12, 12), (11, 11))


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: SOMClassifier().fit(TABLE, "a"), "use SOMRegressor"),
        (lambda: SOMRegressor().fit(TABLE.assign(kind=KIND), "kind"), "use SOMClassifier"),
        (lambda: SOMClassifier().fit(TABLE.assign(k=[1, "a"] * 300), "k"), "all text or all"),
        (lambda: SOMClassifier().fit(TABLE, [None] * 600), "no row has a class"),
        (lambda: SOMClassifier().fit(np.ones((100_000, 2)), np.arange(100_000) // 10), "merge"),
        (lambda: SOMRegressor().fit(TABLE, np.ones(5)), "y has 5 rows"),
        (lambda: SOMRegressor(target_weight=1).fit(TABLE, "a"), "between 0 and 1"),
        (lambda: dsom.sweep(SOMRegressor(), {}, TABLE), "its own fit"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(fit, cause):
    with pytest.raises(DsomError, match=cause):
        fit()
