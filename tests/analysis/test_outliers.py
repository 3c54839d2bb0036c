from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest

import dsom
from dsom import KMER, SOM, DsomError, KMeans, Map, Source
from dsom.analysis.outliers import outlier_limits, outliers


def test_a_unit_of_many_rows_has_flowsoms_limit():
    rng = np.random.default_rng(0)
    winners = rng.integers(-1, 5, 1001)
    distances = np.where(winners < 0, np.nan, rng.gamma(4, size=1001) * (1 + winners))
    for unit, limit in enumerate(outlier_limits(winners, distances, 5).beyond):
        own = distances[winners == unit]
        deviation = np.median(np.abs(own - np.median(own)))
        assert_allclose(limit, np.median(own) + 4 * 1.4826 * deviation, rtol=1e-4)


@pytest.mark.parametrize("n_rows", [0, 1, 2, 3, 5, 10, 20])
def test_a_unit_of_few_rows_flags_far_rows_and_few_others(n_rows):
    rng = np.random.default_rng(0)
    winners = np.r_[np.repeat(np.arange(200), n_rows), np.full(500, 200)]
    limits = outlier_limits(winners, np.sqrt(rng.chisquare(5, len(winners))), 201).beyond
    assert (np.sqrt(rng.chisquare(5, (500, 1))) > limits).mean() < 0.005
    assert limits.max() < 12


def test_a_units_only_row_can_be_an_outlier():
    distances = np.r_[np.linspace(1, 2, 99), 50]
    assert outlier_limits(np.arange(100) // 99, distances, 2).beyond[1] < 50


def test_rows_are_judged_by_their_own_winners_limit():
    plain = Map.from_weights([[[0.0], [10.0]]])
    trained = replace(plain, outlier_limits=np.array([[1.0, 3.0]]))
    rows = np.array([[0.5], [2], [12], [14], [np.nan]])
    assert_array_equal(outliers(trained, rows), [False, True, False, True, False])
    lazy = outliers(Map.from_groups(trained.to_groups()), da.from_array(rows, 2))
    assert_array_equal(lazy.compute(), outliers(trained, rows))
    with pytest.raises(DsomError, match=r"SOM\(init=map\).fit\(X\)"):
        outliers(plain, rows)


RULES = {
    "som": SOM,
    "fit": lambda: SOM(schedule="fit"),
    "kmer": KMER,
    "kmeans": lambda: KMeans(20, n_init=1),
}
every_rule = pytest.mark.parametrize("make", RULES.values(), ids=RULES)


@every_rule
@pytest.mark.parametrize("shape", [(60, 50), (200, 300), (300, 2), (2000, 10)])
def test_few_new_rows_of_the_same_noise_are_flagged(make, shape):
    rows, new = np.split(np.random.default_rng(0).normal(size=np.add(shape, (1000, 0))), shape[:1])
    assert outliers(make().fit(rows), new).mean() < 0.03


@pytest.mark.parametrize("kind", [SOM, KMER])
def test_a_digit_that_training_lacks_is_found_more_often_than_by_an_isolation_forest(kind):
    X, y = load_digits(return_X_y=True)
    rows, usual = np.split(np.random.default_rng(0).permutation(X[y != 0]), [1100])
    model, forest = kind().fit(rows), IsolationForest(contamination=0.01, random_state=0).fit(rows)
    assert outliers(model, usual).mean() < 0.02
    assert outliers(model, X[y == 0]).mean() > (forest.predict(X[y == 0]) < 0).mean() + 0.3


def test_outliers_among_the_training_rows_do_not_hide_themselves():
    rows = np.random.default_rng(0).normal(size=(2000, 10))
    rows[:60] *= 6
    assert outliers(KMER().fit(rows), rows[:60]).mean() > 0.9
    # A mean is drawn out to them, so the SOM finds only those that it has not trained on.
    assert outliers(SOM().fit(rows), 6 * rows[60:]).mean() > 0.8


@every_rule
def test_a_new_category_or_a_changed_constant_is_flagged_and_less_likely(make):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x")
    table = table.assign(off=0.0, tenth=0.1, kind=rng.choice(["a", "b"], 400))
    trained = make().fit(Source(table, categorical="kind")).map_
    trained = Map.from_groups(trained.to_groups())
    assert outliers(trained, table.astype({"tenth": "float32"})).mean() < 0.03
    for changed in table.assign(kind="c"), table.assign(off=1.0), table.assign(tenth=0.2):
        assert outliers(trained, changed).all()
        assert (trained.score_samples(changed) < trained.score_samples(table) - 3).mean() > 0.95


def test_what_is_missing_or_has_no_weight_or_has_varied_since_is_not_novel():
    table = pd.DataFrame({"x": np.linspace(0, 1, 400), "off": 0.0, "kind": ["a", "b"] * 200})
    source = Source(table, categorical="kind", missing=-9)
    som = SOM((4, 4)).fit(source)
    for gaps in {"kind": None}, {"kind": " "}, {"kind": "-9"}, {"off": np.nan}:
        assert not outliers(som, table.assign(**gaps)).any()
    passive = SOM((4, 4), feature_weights={"off": 0, "kind": 0}).fit(source)
    assert not outliers(passive, table.assign(off=1.0, kind="c")).any()
    varied = table.assign(off=np.linspace(0, 0.01, 400))
    for later in SOM(init=som).fit(varied), SOM(init=som).partial_fit(varied):
        assert outliers(later, varied).mean() < 0.03
    assert outliers(SOM(init=som).partial_fit(table), varied)[1:].all()


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_constant_counts_unless_it_is_one_by_chance(form):
    rng = np.random.default_rng(0)
    words = (rng.random((400, 3000)) < 3 / np.arange(5, 3005)).astype(float)
    assert outliers(SOM((4, 4)).fit(form(words[:200])), form(words[200:])).mean() < 0.03
    rows = np.c_[words[:, :20], np.zeros(400), np.ones(400)]
    som = SOM((4, 4)).fit(form(rows))
    for step in np.eye(22)[20], -np.eye(22)[21]:
        assert outliers(som, form(rows + step)).all()


@pytest.mark.parametrize("batches", [False, True])
def test_a_precise_row_is_not_strange_for_being_precise(batches):
    rng = np.random.default_rng(0)
    errors = np.exp(rng.uniform(-7, -1, (6000, 1))).repeat(4, axis=1)
    rows = rng.normal(size=(6000, 2)) @ rng.normal(size=(2, 4)) + errors * rng.normal(
        size=(6000, 4)
    )
    errors[:300] /= 10
    som = SOM((8, 8))
    for part in np.split(np.arange(3000, 6000), 10 if batches else 1):
        som.partial_fit(Source(rows[part], errors=errors[part]))
    flagged = outliers(som, Source(rows[:3000], errors=errors[:3000]))
    assert flagged[errors[:3000, 0] < 0.003].mean() < 0.03
    far = rows[:300] + np.array([3, -3, 3, -3])
    assert outliers(som, Source(far, errors=errors[:300])).mean() > 0.9
    assert not outliers(som, Source(far, errors=np.full((300, 4), 9.0))).any()


@pytest.mark.parametrize("schedule", ["auto", "fit"])
@pytest.mark.parametrize(("levels", "shape"), [(5, (1000, 3)), (2, (2000, 8)), (7, (2000, 3))])
def test_random_ratings_are_no_outliers_but_a_value_off_the_scale_is(schedule, levels, shape):
    rows = np.random.default_rng(0).integers(levels, size=shape).astype(float)
    som = dsom.SOM(schedule=schedule).fit(rows)
    assert dsom.measures.outliers(som, rows).mean() < 0.02
    assert dsom.measures.outliers(som, rows[:50] + 2 * levels * np.eye(1, shape[1])).all()
