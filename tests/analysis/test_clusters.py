from dataclasses import replace
from itertools import combinations
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import dsom
from benchmarks.clustering import f1
from benchmarks.workloads import mixture
from dsom import measures
from dsom.analysis import units

X = mixture(2000)
TRUTH = KMeans(4, n_init=5, random_state=0).fit_predict(X)
ENDS = pytest.mark.parametrize("end", [0, 0.8], ids=["cold", "ordered"])


def trained(rows, end, shape=None, seed=0):
    """An ordered map, or one whose units are plain means of their rows."""
    som = dsom.SOM(shape, schedule=dsom.Cooling(15, end=end or 0.4), random_state=seed).fit(rows)
    return som if end else dsom.SOM(init=som.map_, schedule=dsom.Cooling(10, 0, 0)).fit(rows)


def blobs(sizes, features, gap):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(size=(len(truth), features))
    return np.eye(features)[truth] * gap / 2**0.5 + noise, truth


@pytest.fixture(scope="module")
def kmer():
    return dsom.KMER((8, 8), schedule=dsom.Cooling(15)).fit(X)


@pytest.mark.parametrize("rule", [dsom.SOM, dsom.KMER])
def test_the_four_gaussians_are_found_by_default(rule):
    found = measures.clusters(rule().fit(X))
    assert found.count == 4
    assert adjusted_rand_score(TRUTH, found.predict(X)) == 1


def test_hill_climbing_matches_its_definition(kmer):
    weights = kmer.weights_.reshape(64, -1)
    height = kmer.score_samples(weights)
    nearest = np.argsort(np.linalg.norm(weights[:, None] - weights, axis=2), axis=1)
    for k in range(1, 17):
        peaks = np.arange(64)
        for _ in range(64):
            peaks = np.array([max(nearest[i, : k + 1], key=height.item) for i in peaks])
        found = measures.clusters(kmer, method="hill-climbing", reach=k)
        assert adjusted_rand_score(peaks, found.labels.ravel()) == 1


def test_scikit_learn_methods_cluster_the_units(kmer):
    found = measures.clusters(kmer, KMeans(4, n_init=5, random_state=0))
    assert adjusted_rand_score(TRUTH, found.predict(X)) == 1
    assert measures.clusters(kmer, DBSCAN(eps=1e-9)).count == 0


def test_rows_get_their_cluster_in_the_form_that_they_came_in(kmer):
    found, rows = measures.clusters(kmer), X[:9].copy()
    rows[3] = np.nan
    expected = found.predict(rows)
    assert expected[3] == -1
    assert (found.predict(da.from_array(rows)).compute() == expected).all()
    labelled = found.predict(xr.DataArray(rows, {"time": range(9)}, ("time", "x")).chunk())
    assert labelled.chunks
    assert labelled.to_series().tolist() == expected.tolist()


def test_one_unit_is_one_cluster():
    assert measures.clusters(dsom.SOM((1, 1), schedule=dsom.Cooling(1)).fit(X)).count == 1


@pytest.mark.parametrize("end", [0.3, 1])
@pytest.mark.parametrize(
    ("rows", "features", "count"),
    [(2000, 10, 1), (1000, 1, 1), (300, 10, 2), (3000, 10, 20), ([3000, 1000, 40], 8, 3)],
)
def test_plain_blobs_are_counted_on_cold_and_on_ordered_maps(rows, features, count, end):
    centres = None if isinstance(rows, list) else count
    X, truth = make_blobs(rows, features, centers=centres, random_state=7)
    found = measures.clusters(dsom.SOM(schedule=dsom.Cooling(20, end=end)).fit(X))
    assert found.count == count
    assert adjusted_rand_score(truth, found.predict(X)) > 0.99


def test_the_long_tails_of_one_population_are_not_clusters():
    X = np.random.default_rng(0).lognormal(size=(2000, 4))
    assert measures.clusters(dsom.SOM(schedule=dsom.Cooling(20)).fit(X)).count == 1


@ENDS
@pytest.mark.parametrize(
    ("rows", "spreads", "shape"),
    [
        (3000, [10, 2, 1, 1, 0.5], None),
        (600, [1] * 300, None),
        (40, [1] * 4, None),
        (5000, [1000] + [1] * 29, (3, 4)),
        (5000, [100, 60] + [1] * 98, (6, 6)),
        (10_000, [50] * 8 + [1] * 52, (4, 4)),
    ],
    ids=["elongated", "wide", "few rows", "needle", "sheet", "slab"],
)
def test_one_gaussian_is_one_cluster(rows, spreads, shape, end):
    X = np.random.default_rng(0).normal(size=(rows, len(spreads))) * spreads
    som = trained(X, end, shape)
    assert measures.clusters(som).count == measures.clusters(som, method="ward").count == 1


@pytest.mark.parametrize("modes", [1, 3])
def test_a_coarse_and_a_fine_map_of_one_field_agree(modes):
    rng = np.random.default_rng(0)
    truth = rng.integers(modes, size=2000)
    scores = rng.normal(size=(2000, 12)) / np.arange(1, 13) + 8 * np.eye(12)[truth]
    field = scores @ np.linalg.qr(rng.normal(size=(300, 12)))[0].T
    counts = [measures.clusters(dsom.SOM(shape).fit(field)).count for shape in [(3, 4), (8, 8)]]
    assert counts == [modes, modes]


@pytest.mark.parametrize("seed", range(3))
def test_populations_that_doublets_bridge_are_counted_on_every_seed(seed):
    X, truth = blobs([1500, 1200, 800, 500, 300], 10, 6.5)
    pairs = X[np.random.default_rng(0).integers(len(X), size=(2, 400))].mean(axis=0)
    found = measures.clusters(dsom.SOM((10, 10), random_state=seed).fit(np.vstack([X, pairs])))
    assert 5 <= found.count <= 7
    assert f1(truth, found.predict(X)) > 0.9


@ENDS
@pytest.mark.parametrize(
    ("sizes", "features", "gap"), [([5000, 1000, 100, 20], 5, 12), ([2000, 500, 100, 25], 300, 20)]
)
def test_separated_blobs_of_unequal_sizes_come_out_exactly(sizes, features, gap, end):
    X, truth = blobs(sizes, features, gap)
    som = trained(X, end)
    for found in measures.clusters(som, 4), measures.clusters(som):
        assert (found.predict(X) == truth).all()


@ENDS
def test_handwritten_digits_are_found_among_649_features(end):
    table = pd.read_parquet(Path(__file__).parents[2] / "examples/mfeat.parquet")
    som = trained(X := table.drop(columns="digit"), end)
    for options in {"n_clusters": 10}, {"n_clusters": 10, "method": "ward"}, {}:
        assert f1(table["digit"], measures.clusters(som, **options).predict(X)) >= 0.7


@ENDS
def test_no_cluster_takes_a_third_of_wide_rows_whose_topics_overlap(end):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(150, 100)) * rng.uniform(0.2, 0.9, (150, 1))
    X = topics[rng.integers(150, size=3000)] + rng.normal(size=(3000, 100))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    assert np.bincount(measures.clusters(trained(X, end), 12).predict(X)).max() < len(X) / 3


def test_stray_units_do_not_use_up_the_clusters():
    X, truth = blobs([1000, 800, 600, 400], 10, 9)
    strays = 20 * np.eye(10)[4:]
    weights = trained(X, 0, (8, 8)).weights_.copy()
    weights[0, :6] = strays
    som = dsom.SOM(init=weights, schedule=dsom.Cooling(10, 0, 0)).fit(np.vstack([X, strays]))
    assert (som.map_.hits[0, :6] == 1).all()
    for found in measures.clusters(som, 4), measures.clusters(som):
        assert found.count == 4
        assert f1(truth, found.predict(X)) > 0.99


@pytest.mark.parametrize("weight", [None, 1e-4])
def test_the_centres_of_kmeans_are_clustered_whatever_the_weights_sum_to(weight):
    model = dsom.KMeans(40, n_init=1).fit(X, sample_weight=weight and np.full(len(X), weight))
    for found in measures.clusters(model, 4), measures.clusters(model):
        assert adjusted_rand_score(TRUTH, found.predict(X)) == 1


@pytest.mark.parametrize("method", ["average", "ward"])
@pytest.mark.parametrize("count", [1, 3, 10])
def test_bare_weights_get_the_plain_linkage(kmer, count, method):
    expected = AgglomerativeClustering(count, linkage=method).fit(kmer.weights_.reshape(64, -1))
    found = measures.clusters(dsom.Map.from_weights(kmer.weights_), count, method=method)
    assert adjusted_rand_score(expected.labels_, found.labels.ravel()) == 1


@pytest.mark.parametrize("method", ["average", "ward"])
@pytest.mark.parametrize("count", [3, 10])
def test_a_count_cuts_the_tree_of_the_units_that_win_rows(count, method):
    rng = np.random.default_rng(0)
    weights, hits = rng.normal(size=(36, 3)), rng.choice([0, 1, 7, 40, 300], 36)

    def cost(pair):
        a, b = map(list, pair)
        m, n = hits[a].sum(), hits[b].sum()
        if method == "ward":
            step = hits[a] @ weights[a] / m - hits[b] @ weights[b] / n
            return step @ step * m * n / (m + n)
        apart = hits[a] @ np.linalg.norm(weights[a][:, None] - weights[b], axis=2) @ hits[b]
        return apart / (m * n) * min(m / 100, n / 100, 1) ** 0.5

    hit = np.flatnonzero(hits)
    groups = [(unit,) for unit in hit]
    while len(groups) > count:
        a, b = min(combinations(groups, 2), key=cost)
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    nearest = hit[np.linalg.norm(weights[:, None] - weights[hit], axis=2).argmin(axis=1)]
    expected = [[unit in group for group in groups].index(True) for unit in nearest]
    bare = replace(dsom.Map.from_weights(weights.reshape(6, 6, 3)), hits=hits.reshape(6, 6))
    labels = measures.clusters(bare, count, method=method).labels.ravel()
    assert adjusted_rand_score(expected, labels) == 1
    assert (np.diff(np.bincount(labels, hits)) <= 0).all()


def test_units_are_linked_by_their_own_rows_where_the_map_has_their_sums():
    map, counts = dsom.Map.from_weights([[[0], [4], [10]]]), np.full((3, 1), 2)
    assert measures.clusters(map, n_clusters=2).labels.tolist() == [[0, 0, 1]]
    map = replace(map, sums=counts * map.scaler.encode(np.array([[0], [6.5], [10]]))[0])
    assert measures.clusters(replace(map, hits=counts.T), n_clusters=2).labels.tolist() == [
        [1, 0, 0]
    ]


@pytest.mark.parametrize("distinct", [1, 2])
def test_rows_that_repeat_have_no_scatter_and_are_still_counted(distinct):
    rows = np.repeat(np.eye(2)[:distinct], 50, axis=0)
    assert measures.clusters(trained(rows, 0, (3, 3))).count == distinct


def test_tied_distances_still_give_the_count():
    grid = dsom.Map.from_weights(np.indices((4, 4)).T)
    assert [measures.clusters(grid, n_clusters=n).count for n in range(1, 17)] == [*range(1, 17)]


def test_a_large_map_links_a_sample_of_its_units(kmer, monkeypatch):
    monkeypatch.setattr(units, "MOST_LINKED", 30)
    for found in measures.clusters(kmer), measures.clusters(kmer, n_clusters=4):
        assert adjusted_rand_score(TRUTH, found.predict(X)) > 0.99


def test_unclear_requests_are_refused(kmer):
    for options, message in [
        ({"n_clusters": 65}, "ask for fewer"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": True}, "whole number"),
        ({"n_clusters": "ward"}, "give method='ward'"),
        ({"n_clusters": 2, "method": "hill-climbing"}, "leave out n_clusters"),
        ({"n_clusters": 2, "method": DBSCAN()}, "leave out n_clusters"),
        ({"reach": 2}, 'give method="hill-climbing"'),
        ({"method": "single"}, "must be one of"),
        ({"method": 4}, "give n_clusters="),
    ]:
        with pytest.raises(dsom.DsomError, match=message):
            measures.clusters(kmer, **options)
    with pytest.raises(dsom.DsomError, match="give n_clusters"):
        measures.clusters(dsom.Map.from_weights(kmer.weights_))
