"""Swaps put units where the error is: for rare populations, and for k-means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import dsom
from dsom.io.rows import Block
from dsom.rules.swaps import _slide
from dsom.training.dataset import Dataset
from dsom.training.model import Model
from dsom.training.spreading import spread


def with_a_rare_population(n_rows, n_rare, seed=0):
    rows = np.random.default_rng(seed).normal(size=(n_rows, 6)).astype(np.float32)
    rows[:n_rare] = rows[:n_rare] / 2 + [0, 0, 0, 0, 5, 5]
    return rows


@pytest.mark.parametrize("seed", range(3))
def test_fit_gives_a_unit_to_one_row_in_two_thousand(seed):
    rows = with_a_rare_population(200_000, 100, seed)
    som = dsom.SOM((8, 8), schedule="fit", random_state=seed).fit(rows)
    units = som.predict(rows)
    assert som.sigma_ == 0
    assert np.isin(units, units[:100]).sum() < 110
    later = dsom.SOM(init=som).fit(rows).predict(rows)
    assert np.isin(later, later[:100]).sum() < 110


@pytest.mark.parametrize("form", ["gaps", "sparse", "weights", "errors"])
def test_fit_finds_it_in_every_form_of_input(form):
    X, weight = with_a_rare_population(20_000, 30), None
    if form == "gaps":
        X[::7, 0] = np.nan
    if form == "weights":
        weight = np.random.default_rng(1).uniform(0.5, 2, len(X))
    X = {"sparse": csr_array(X), "errors": dsom.Source(X, errors=np.ones_like(X))}.get(form, X)
    units = dsom.SOM((6, 6), schedule="fit").fit(X, sample_weight=weight).predict(X)
    assert np.isin(units, units[:30]).sum() < 36


def test_a_lone_outlier_claims_no_unit():
    rows = with_a_rare_population(20_000, 0)
    rows[:3] = 15 * np.eye(3, 6)
    assert dsom.SOM((6, 6), schedule="fit").fit(rows).map_.hits.min() > 20


def test_small_data_keeps_the_range_that_held_out_rows_chose():
    rows = np.random.default_rng(0).normal(size=(600, 30))
    som = dsom.SOM((10, 10), schedule="fit").fit(rows)
    assert som.sigma_ > 0.3
    assert som.monitoring_.attrs["chosen"] == 1


def test_a_sample_by_error_holds_the_far_rows_and_stands_for_all():
    rows = with_a_rare_population(100_000, 50)
    job = dsom.KMeans(1, init=np.zeros((1, 6))).job(rows)
    with Dataset.of(job) as data:
        model = Model(job, data)
        state = model.rule.start(model.starts[0])
        model.draw_by_error(state, 8000, data)
        drawn = Block.concatenate(*data._thinned[0].blocks.compute())
    assert 7000 < len(drawn) < 9000
    assert (drawn.values[:, 4:].min(axis=1) > 3.5).sum() >= 45
    assert drawn.sample_weight.sum() == pytest.approx(len(rows), rel=0.04)
    squares = np.average(drawn.values**2, axis=0, weights=drawn.sample_weight)
    assert_allclose(squares, (rows**2).mean(axis=0), rtol=0.06)


def test_swaps_mend_a_start_that_lloyds_steps_cannot():
    rows, blob = make_blobs(6000, 8, centers=40, center_box=(-50, 50), random_state=0)
    least = sum(rows[blob == i].var(axis=0).sum() * (blob == i).sum() for i in range(40))
    assert dsom.KMeans(40, init=rows[:40]).fit(rows).inertia_ > 2 * least
    for seed in range(10):
        kmeans = dsom.KMeans(40, init="sample", random_state=seed).fit(rows)
        assert kmeans.inertia_ == pytest.approx(least, rel=1e-4)


def test_a_moved_unit_lands_beside_its_host_and_the_others_move_one_step():
    order = np.arange(48)
    _slide(order, 8, unit=1, host=46)
    before, after = (np.array(np.divmod(each, 8)) for each in (np.arange(48), np.argsort(order)))
    assert np.abs(after[:, 1] - after[:, 46]).max() == 1
    assert np.delete(np.abs(after - before).max(axis=0), 1).max() == 1


def test_the_batched_start_is_as_good_as_drawing_one_trial_at_a_time():
    rows = make_blobs(400, 3, centers=25, random_state=0)[0]
    table = cdist(rows, rows, "sqeuclidean")

    def one_at_a_time(seed):
        rng = np.random.default_rng(seed)
        nearest = table[rng.integers(len(rows))]
        for _ in range(19):
            trials = np.minimum(nearest, table[rng.choice(len(rows), 4, p=nearest / nearest.sum())])
            nearest = trials[trials.sum(axis=1).argmin()]
        return nearest.sum()

    ours = [table[spread(rows, None, 20, [seed])].min(axis=0).sum() for seed in range(150)]
    assert np.mean(ours) == pytest.approx(np.mean([*map(one_at_a_time, range(150))]), rel=0.025)


def test_on_heavy_tails_a_rare_populations_unit_ends_at_its_mean():
    rng = np.random.default_rng(0)
    rows = rng.standard_t(2, size=(5000, 5))
    rows[:25] = rng.normal(15, 0.5, size=(25, 5))
    som = dsom.SOM((8, 8), schedule="fit").fit(rows)
    assert_allclose(som.weights_.reshape(64, 5)[som.predict(rows[:1])[0]], 15, atol=0.5)
