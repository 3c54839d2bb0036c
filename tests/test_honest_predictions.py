"""A supervised map finds no signal in noise, and about what plain baselines find in real data."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dsom import Cooling, SOMClassifier, SOMRegressor
from dsom.training import pooling

SHORT = {"shape": (6, 6), "schedule": Cooling(5, end=0.5)}
FOLDS = KFold(5, shuffle=True, random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("size", [(3000, 5), (1000, 40), (200, 1000)])
def test_noise_has_no_signal_however_wide_the_rows(rng, size):
    X, new = rng.normal(size=(2, *size))
    shares = SOMClassifier().fit(X, rng.integers(2, size=len(X))).predict_proba(new)
    assert np.abs(shares - 0.5).max() < 0.08
    y, unseen = rng.normal(size=(2, len(X)))
    assert SOMRegressor().fit(X, y).score(new, unseen) > -0.03


@pytest.mark.parametrize("how", ["whole weights", "uneven weights", "heavy weights", "copies"])
def test_a_row_does_not_vouch_for_itself(rng, how):
    (X, new), y = rng.normal(size=(2, 1500, 10)), rng.integers(2, size=1500)
    counts = rng.integers(1, 5, 1500)
    weights = {"whole": counts, "uneven": rng.lognormal(size=1500), "heavy": counts * 1000}
    if how == "copies":
        X, y = X.repeat(counts, axis=0), y.repeat(counts)
    shares = SOMClassifier().fit(X, y, weights.get(how.split()[0])).predict_proba(new)
    assert np.abs(shares - 0.5).max() < 0.08


def test_rows_that_repeat_by_chance_are_separate_observations(rng):
    X = rng.integers(2, size=(2000, 2))
    exact = X[:, 0] ^ X[:, 1]
    assert (
        SOMClassifier(**SHORT).fit(X, exact).predict_proba(X)[np.arange(2000), exact].min() > 0.98
    )
    noisy = exact ^ (rng.random(2000) < 0.2)
    table, counts = np.unique(np.c_[X, noisy], axis=0, return_counts=True)
    for data in (X, noisy), (table[:, :2], table[:, 2], counts):
        shares = SOMClassifier(**SHORT).fit(*data).predict_proba(X)
        assert_allclose(shares[np.arange(2000), exact], 0.8, atol=0.05)


def test_weights_move_the_probabilities(rng):
    X, y = rng.normal(size=(2000, 3)), rng.integers(3, size=2000)
    shares = SOMClassifier(**SHORT).fit(X, y, np.array([0.3, 0.1, 0])[y]).predict_proba(X)
    assert_allclose(shares, np.tile([0.75, 0.25, 0], (2000, 1)), atol=0.04)


def test_tumours_are_told_as_well_as_by_their_neighbours():
    X, y = load_breast_cancer(return_X_y=True)
    X = X / X.std(axis=0)
    ours, theirs = (
        log_loss(y, cross_val_predict(each, X, y, cv=FOLDS, method="predict_proba"))
        for each in (SOMClassifier(), KNeighborsClassifier(15))
    )
    assert ours < theirs


def test_diabetes_is_predicted_nearly_as_well_as_by_neighbours():
    X, y = load_diabetes(return_X_y=True)
    ours, theirs = (
        r2_score(y, cross_val_predict(each, X, y, cv=FOLDS))
        for each in (SOMRegressor(), KNeighborsRegressor(15))
    )
    assert ours > 0.8 * theirs


def test_each_target_is_trusted_by_itself_whatever_its_offset(rng):
    X = rng.normal(size=(1500, 2))
    y = np.c_[X[:, 0] + 1e9, rng.normal(size=1500), np.full(1500, 7)]
    predicted = SOMRegressor().fit(X, y).predict(X)
    assert r2_score(y[:, 0], predicted[:, 0]) > 0.9
    assert predicted[:, 1].std() < 0.1
    assert_array_equal(predicted[:, 2], 7)


@pytest.mark.parametrize("are_classes", [True, False])
def test_the_closed_form_is_leaving_each_row_out(rng, are_classes):
    units = rng.integers(4, size=40)
    y = units + rng.normal(size=40)
    y = np.eye(2)[(y > 1.5) * 1] if are_classes else (y - y.mean())[:, None]
    kernel, mean = 0.3 ** np.abs(np.arange(4) - np.arange(4)[:, None]), y.mean(axis=0)
    between = kernel[units][:, units] - np.eye(40)

    def gain(b):
        left_out = (between @ y + b * mean) / (between.sum(axis=1, keepdims=True) + b)
        if are_classes:
            return (y * np.log(left_out / mean)).sum()
        return -20 * np.log(((left_out - y) ** 2).sum() / (y**2).sum())

    adder = np.eye(4)[units].T
    mass = adder @ (y if are_classes else np.ones_like(y))
    sums = pooling.TargetSums(mass, mass, adder @ y, adder @ y**2)
    pool, more = (pooling._of_classes, [mean]) if are_classes else (pooling._of_numbers, [])
    found, b = pool(sums, lambda: [kernel], *more), max(pooling._PRIOR_ROWS, key=gain)
    assert_allclose(found.gain, gain(b))
    near = kernel[:, units]
    assert_allclose(found.predictions, (near @ y + b * mean) / (near.sum(axis=1)[:, None] + b))


@pytest.mark.parametrize("kind", [SOMClassifier, SOMRegressor])
def test_sparse_rows_predict_as_dense_ones_do(rng, kind):
    X = rng.random((600, 8)) * (rng.random((600, 8)) < 0.6)
    y = (X[:, 0] > 0.3) * 1
    dense, sparse = (kind(**SHORT).fit(rows, y).map_.targets for rows in (X, csr_array(X)))
    assert np.ptp(dense) > 0.8
    assert_allclose(sparse, dense, atol=1e-3)


def test_a_cluster_gives_the_bytes_that_threads_give(client, rng):
    X = rng.normal(size=(40_000, 3))
    y = np.where(rng.random(40_000) < 0.1, np.nan, X[:, 0] + rng.normal(size=40_000) > 0)
    data = da.from_array(X, (10_000, 3)), y, rng.random(40_000)
    on_cluster = SOMClassifier(**SHORT).fit(*data).map_.targets
    with dask.config.set(scheduler="threads"):
        assert_array_equal(SOMClassifier(**SHORT).fit(*data).map_.targets, on_cluster)
    assert np.ptp(on_cluster) > 0.5
