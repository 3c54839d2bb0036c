import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

import dsom
from benchmarks.workloads import mixture
from dsom import measures

X = mixture(2000)
TRUTH = KMeans(4, n_init=5, random_state=0).fit_predict(X)


@pytest.fixture(scope="module")
def kmer():
    return dsom.KMER((8, 8), schedule=dsom.Cooling(15)).fit(X)


@pytest.mark.parametrize("rule", [dsom.SOM, dsom.KMER])
def test_hill_climbing_finds_the_four_gaussians_by_default(rule):
    found = measures.clusters(rule().fit(X))
    assert found.count == 4
    assert adjusted_rand_score(TRUTH, found.predict(X)) == 1


def test_hill_climbing_matches_its_definition(kmer):
    weights = kmer.weights_.reshape(64, -1)
    height = kmer.score_samples(weights)
    nearest = np.argsort(np.linalg.norm(weights[:, None] - weights, axis=2), axis=1)
    counts = []
    for k in range(1, 17):
        peaks = np.arange(64)
        for _ in range(64):
            peaks = np.array([max(nearest[i, : k + 1], key=height.item) for i in peaks])
        assert adjusted_rand_score(peaks, measures.clusters(kmer, k=k).labels.ravel()) == 1
        counts.append(len(set(peaks)))
    assert measures.clusters(kmer).k == 1 + counts.index(max(counts, key=counts.count))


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
