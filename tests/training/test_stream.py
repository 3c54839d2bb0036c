from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_digits

import dsom
from dsom import SOM, Cooling, DsomError, KMeans, Map, measures
from tests import references

ROWS = np.random.default_rng(0).normal(size=(3000, 3))
RULES = {
    "som": lambda: SOM((5, 5)),
    "range 0": lambda: SOM((5, 5), schedule=Cooling(9, 0, 0), init="sample"),
    "kmeans": lambda: KMeans(25, n_init=1),
}
every_rule = pytest.mark.parametrize("make", RULES.values(), ids=RULES)


def streamed(estimator, rows, size=200, **how):
    for first in range(0, len(rows), size):
        estimator.partial_fit(rows[first : first + size], **how)
    return estimator


@pytest.mark.parametrize("make", [SOM, lambda: SOM((3, 3)), lambda: KMeans(3)])
@pytest.mark.parametrize("form", [np.asarray, csr_array, da.from_array])
def test_the_first_batch_needs_as_many_distinct_rows_as_units(make, form):
    estimator = make()
    with pytest.raises(DsomError, match=r"distinct rows|more than the data's rows"):
        estimator.partial_fit(form(ROWS[:1]))
    with pytest.raises(DsomError, match="as many distinct rows as the map has units"):
        estimator.partial_fit(form(ROWS[:2].repeat(50, axis=0)))
    assert estimator.partial_fit(form(ROWS[:50])).map_.hits.sum() == 50


def test_a_map_that_is_one_point_takes_no_batches():
    with pytest.raises(DsomError, match="all equal"):
        SOM((3, 3)).fit(np.ones((20, 3))).partial_fit(ROWS)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_given_weights_count_as_one_row_a_unit(form):
    weights = np.stack(np.meshgrid(*[np.arange(8.0)] * 2), axis=2)
    som, row = SOM(init=Map.from_weights(weights)), np.array([3.4, 3.0])
    pulls, before = references.neighborhood((8, 8), 1), weights.reshape(64, 2)
    expected = before + (pulls[27] / (pulls.sum(axis=1) + pulls[27]))[:, None] * (row - before)
    assert_allclose(som.partial_fit(form(row[None])).weights_.reshape(64, 2), expected, atol=1e-6)
    assert np.abs(som.partial_fit(form(row[None])).weights_ - weights).max() < 0.25
    centres = KMeans(init=Map.from_weights(weights)).partial_fit(form(row[None])).cluster_centers_
    assert_allclose(centres - before, np.outer(np.arange(64) == 27, [0.2, 0]), atol=1e-6)


def test_forget_drops_a_share_of_every_earlier_rows_weight():
    som = SOM((3, 4), schedule=Cooling(4, end=0.8)).fit(ROWS[:300])
    winners, weights = som.predict(ROWS[:400]), np.r_[[0.75] * 300, [1] * 100]
    h = references.neighborhood((3, 4), 0.8)[:, winners] * weights
    som.partial_fit(ROWS[300:400], forget=0.25)
    assert_allclose(som.weights_.reshape(12, 3), h @ ROWS[:400] / h.sum(axis=1)[:, None], atol=1e-5)
    assert_allclose(som.map_.hits.ravel(), np.bincount(winners, weights))
    for wrong in -0.1, 1.5, np.nan, "all", True:
        with pytest.raises(DsomError, match="forget must be a share"):
            som.partial_fit(ROWS, forget=wrong)


@every_rule
@pytest.mark.parametrize("forget", [0.5, 1])
def test_forgetting_between_single_rows_does_not_collapse_the_map(make, forget):
    model = streamed(make().fit(ROWS[:500]), ROWS[500:540], 1, forget=forget)
    model.partial_fit(ROWS[:1])
    assert len(np.unique(model.weights_.reshape(25, 3), axis=0)) == 25
    assert measures.quantization_error(model, ROWS) < 1  # One point would give 1.6.


@pytest.mark.parametrize("form", [csr_array, lambda rows: da.from_array(rows, 50)])
def test_a_batch_may_be_sparse_or_in_many_blocks(form):
    plain, other = (KMeans(25, n_init=1).fit(ROWS) for _ in range(2))
    for first in 0, 200:
        plain.partial_fit(ROWS[first : first + 200] + 3, forget=1)
        other.partial_fit(form(ROWS[first : first + 200] + 3), forget=1)
    assert_allclose(other.weights_, plain.weights_, atol=1e-4)
    assert other.map_.figures == pytest.approx(plain.map_.figures, rel=1e-4)


@every_rule
def test_with_forget_the_map_follows_rows_that_have_moved(make):
    model = make().fit(ROWS)
    error = model.map_.figures["quantization_error"]
    streamed(model, np.tile(ROWS + 10, (2, 1)), forget=0.5)
    assert measures.quantization_error(model, ROWS + 10) < 1.15 * error
    assert model.map_.figures["quantization_error"] == pytest.approx(error, rel=0.15)
    assert measures.outliers(model, ROWS + 10).mean() < 0.03
    assert measures.outliers(model, ROWS).mean() > 0.95
    assert model.score(ROWS + 10) > -4.5  # The true density gives -4.26.


@every_rule
@pytest.mark.parametrize("order", ["narrow", "shuffled", "by class"])
def test_limits_figures_and_density_describe_all_the_rows_so_far(make, order, request):
    digits, classes = load_digits(return_X_y=True)
    rows = {
        "narrow": ROWS[:, :2],
        "shuffled": np.random.default_rng(0).permutation(digits),
        "by class": digits[np.argsort(classes, kind="stable")],
    }[order]
    model = streamed(make(), rows).partial_fit(rows[:1])
    assert measures.outliers(model, rows).mean() < 0.02
    assert measures.outliers(model, rows + 5 * rows.std()).mean() > 0.95
    error = measures.quantization_error(model, rows)
    assert model.map_.figures["quantization_error"] == pytest.approx(error, rel=0.06)
    assert model.map_.figures["dataload_sd"] == model.map_.hits.std()
    assert ("topographic_error" in model.map_.figures) == model.map_.has_lattice
    if order == "by class" and isinstance(model, KMeans):
        reason = "a stream makes no swaps, so most centres stay with the classes that came first"
        request.applymarker(pytest.mark.xfail(reason=reason))
    refitted = type(model)(init=model).fit(rows)
    assert model.score(rows) > refitted.score(rows) - 0.1 * rows.shape[1]


def test_a_wild_row_in_a_batch_does_not_hide_the_next():
    som = SOM((5, 5)).fit(ROWS)
    som.partial_fit(np.vstack([ROWS[:50], [100, 0, 0]]))
    assert measures.outliers(som, [[9, 0, 0]]).all()


def test_a_map_that_lacks_its_usual_distances_still_follows():
    old = replace(SOM((5, 5)).fit(ROWS[:500]).map_, usual_distances=None)
    som = streamed(SOM(init=old), ROWS[500:])
    assert_array_equal(measures.outliers(som, [[0, 0, 0], [7, 0, 0]]), [False, True])
    assert measures.outliers(som, ROWS).mean() < 0.02


def test_a_short_memory_invents_no_outliers_or_clusters():
    rng = np.random.default_rng(0)
    som = dsom.SOM((6, 6), schedule="fit").fit(rng.normal(size=(3000, 4)))
    for _ in range(60):
        som.partial_fit(rng.normal(size=(5, 4)), forget=0.5)
    assert dsom.measures.outliers(som, rng.normal(size=(2000, 4))).mean() < 0.03
    assert dsom.measures.clusters(som).count == 1
