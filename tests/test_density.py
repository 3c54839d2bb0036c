import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer
from sklearn.mixture import GaussianMixture

from dsom import KMER, SOM, Cooling, KMeans, Map, Source
from dsom.lattice import Lattice
from dsom.rules.shares import Shares
from tests import references

RULES = {
    "som": lambda **how: SOM((5, 5), schedule=Cooling(15, end=0.5), **how),
    "kmer": lambda **how: KMER((5, 5), schedule=Cooling(15, end=0.5), **how),
    "kmeans": lambda **how: KMeans(25, n_init=1, **how),
}
every_rule = pytest.mark.parametrize("make", RULES.values(), ids=RULES)


@every_rule
@pytest.mark.parametrize("scale", [None, "standard"])
def test_the_density_integrates_to_1_in_the_datas_units(make, scale):
    rows = np.random.default_rng(0).normal(size=(1000, 2)) * [10, 30] + 500
    x, y = np.meshgrid(np.arange(350, 650.0), np.arange(250, 750.0))
    logs = make(scale=scale).fit(rows).score_samples(np.column_stack([x.ravel(), y.ravel()]))
    assert np.exp(logs).sum() == pytest.approx(1, abs=1e-3)


def test_the_density_is_a_gaussian_mixture_over_each_rows_present_features():
    rows = np.random.default_rng(0).normal(size=(300, 4)) * 7
    trained = RULES["som"]().fit(rows).map_
    rows[::3, 1], rows[1] = np.nan, 1e4
    widths = trained.density.widths[:, None] * trained.scaler.length_scale
    terms = np.nansum(norm.logpdf(rows[:, None], trained.weights.reshape(25, 4), widths), axis=2)
    expected = logsumexp(terms, b=trained.density.priors, axis=1)
    assert_allclose(trained.score_samples(rows), expected, rtol=1e-6)


def test_kmer_has_equal_priors_and_widths_in_proportion_to_its_radii():
    kmer = RULES["kmer"]().fit(np.random.default_rng(0).normal(size=(1000, 3)))
    ratios = kmer.map_.density.widths / kmer.radii_.ravel()
    assert_allclose(ratios, ratios[0])
    assert_allclose(kmer.map_.density.priors, 1 / 25)


@every_rule
@pytest.mark.parametrize(("n_rows", "n_features"), [(2000, 2), (2000, 40), (100, 40)])
def test_without_validation_data_the_widths_still_suit_unseen_rows(make, n_rows, n_features):
    rows, unseen = np.split(
        np.random.default_rng(0).normal(size=(n_rows + 2000, n_features)), [n_rows]
    )
    trained = make().fit(rows).map_
    best = make().fit(rows, validation=unseen).score(unseen)
    assert trained.score_samples(unseen).mean() > best - 0.02 * n_features
    assert best < norm.logpdf(unseen).sum(axis=1).mean() + 0.01


@every_rule
def test_validation_data_adds_its_likelihood_to_the_history(make):
    rows, unseen = np.split(np.random.default_rng(0).random((1000, 3)), 2)
    assert "log_likelihood" not in make().fit(rows).history_
    fitted = make().fit(rows, validation=unseen)
    curve = fitted.history_.log_likelihood.values
    assert curve[-1] > curve[1]
    assert curve[-1] == pytest.approx(fitted.score(unseen), abs=0.05)


@every_rule
@pytest.mark.parametrize("rows", [np.ones((1, 3)), np.ones((50, 3)), np.eye(3).repeat(20, axis=0)])
def test_degenerate_data_gives_finite_scores(make, rows):
    model = KMeans(1) if len(rows) == 1 and make is RULES["kmeans"] else make()
    assert np.isfinite(model.fit(rows).score_samples(np.vstack([rows, rows + 1]))).all()


@pytest.mark.parametrize("kind", [SOM, KMER])
def test_one_wild_row_does_not_widen_the_density(kind):
    rows, others = np.random.default_rng(1).normal(size=(2, 400, 4))
    clean = kind((8, 8)).fit(rows).score(others)
    rows[77, 0] = 1e4
    assert kind((8, 8)).fit(rows).score(others) > clean - 0.3


@every_rule
def test_rows_that_repeat_exactly_are_far_likelier_than_any_beside_them(make):
    rows = np.random.default_rng(0).normal(size=(3, 4)).repeat(40, axis=0)
    fitted = make().fit(rows)
    assert fitted.score_samples(rows).min() > max(fitted.score_samples(rows + 1).max(), 0)


@pytest.mark.parametrize("make", [RULES["som"], RULES["kmeans"]], ids=["som", "kmeans"])
def test_gaps_in_one_cluster_leave_its_widths_like_the_others(make):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 30)) + np.repeat([[-5], [5]], 3000, axis=0)
    rows[:3000][rng.random((3000, 30)) < 0.5] = np.nan
    trained = make().fit(rows).map_
    widths = trained.density.widths * trained.scaler.length_scale
    side, busy = trained.weights.reshape(25, 30).mean(axis=1), trained.hits.ravel() > 50
    gappy, whole = (np.median(widths[cluster & busy]) for cluster in (side < 0, side > 0))
    assert 0.85 < gappy / whole < 1.1  # distances over half the features would make it 0.7
    assert np.sqrt((gappy**2 + 2 * whole**2) / 3) == pytest.approx(1, abs=0.05)


def test_each_values_error_adds_to_every_units_variance():
    rng = np.random.default_rng(0)
    errors = np.exp(rng.uniform(-3, 2, (1000, 8)))
    rows = rng.normal(size=(1000, 8)) * np.hypot(0.5, errors)
    rows[::3, 1], rows[1] = np.nan, np.nan
    source = Source(rows, errors=errors)
    trained = Map.from_groups(KMeans(3).fit(source).map_.to_groups())
    own = trained.density.widths * trained.scaler.length_scale
    spread = np.hypot(own[:, None], errors[:, None])
    terms = np.nansum(norm.logpdf(rows[:, None], trained.weights[0], spread), axis=2)
    expected = np.where(
        np.arange(1000) == 1, np.nan, logsumexp(terms, b=trained.density.priors, axis=1)
    )
    assert_allclose(trained.score_samples(source), expected, rtol=1e-9)
    assert_allclose(own, 0.5, rtol=0.25)


@pytest.mark.parametrize("kind", [SOM, KMER, lambda: KMeans(20, n_init=1)])
def test_real_rows_are_as_likely_as_under_a_spherical_gaussian_mixture(kind):
    rows = np.random.default_rng(0).permutation(load_breast_cancer().data)
    rows, unseen = np.split(rows / rows.std(axis=0), [380])
    mixture = GaussianMixture(10, covariance_type="spherical", random_state=0).fit(rows)
    assert kind().fit(rows).score(unseen) > mixture.score(unseen) - 0.02 * 30


@pytest.mark.parametrize("directions", [False, True])
def test_a_row_is_left_out_as_if_the_means_were_taken_without_it(directions):
    def unit_length(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True) if directions else rows

    winners = np.arange(30) % 4
    rows = unit_length(np.random.default_rng(0).normal(size=(30, 5)) + 4 * np.eye(5)[winners])
    h = references.neighborhood((2, 2), 0.5)[:, winners]
    totals = np.linalg.norm(h @ rows, axis=1) if directions else h.sum(axis=1)
    means, others = (
        unit_length(each @ rows / each.sum(axis=1)[:, None])
        for each in (h, h * (np.arange(30) > 0))
    )
    squared = np.square(rows[0] - means).sum(axis=1)
    assert squared.argmin() == winners[0]
    shares = Shares(Lattice(2, 2), 0.5, "gaussian", totals, directions)
    found = shares.left_out(squared[None], np.arange(4)[None], 1.0)
    assert_allclose(found[0], np.square(rows[0] - others).sum(axis=1))
