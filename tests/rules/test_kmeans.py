import numpy as np
import pytest
from sklearn import cluster
from sklearn.base import is_clusterer
from sklearn.datasets import make_blobs

from dsom import DsomError, KMeans


@pytest.mark.parametrize(("k", "box"), [(8, 10), (60, 10), (30, 1000)])
def test_the_default_does_as_well_as_scikit_learns_on_blobs(k, box):
    rows = make_blobs(3000, 16, centers=k, center_box=(-box, box), random_state=k)[0]
    assert (
        KMeans(k).fit(rows).inertia_ <= 1.05 * cluster.KMeans(k, random_state=0).fit(rows).inertia_
    )


@pytest.mark.parametrize("algorithm", ["batch", "sequential"])
def test_a_centre_that_wins_no_row_moves_to_one(algorithm):
    kmeans = KMeans(2, init=[[1, 1], [9, 9]], algorithm=algorithm)
    kmeans.fit([[0, 0], [1, 0], [1, 2], [2, 2]])
    assert kmeans.map_.hits.tolist() == [[2, 2]]
    assert algorithm == "sequential" or kmeans.inertia_ == pytest.approx(1)


def test_empty_centres_take_distinct_rows_and_fill_their_gaps():
    rows = np.repeat([[0.0, 0], [5, np.nan], [9, 1], [20, 3]], 50, axis=0)
    kmeans = KMeans(4, init=[[0, 0], [-50, 0], [-60, 0], [-70, 0]]).fit(rows)
    assert kmeans.map_.hits.tolist() == [[50] * 4]


def test_more_centres_than_rows_are_refused():
    with pytest.raises(DsomError, match=r"n_clusters=30 .*n_samples=4"):
        KMeans(30).fit(np.eye(4))


def test_it_is_a_clusterer():
    assert is_clusterer(KMeans())


def test_small_far_clusters_are_found_though_no_sample_holds_them():
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    rows[:3] += [3000, 0]
    rows[3:6] += [0, 3000]
    assert sorted(KMeans(3, n_init=2).fit(rows).map_.hits.ravel())[:2] == [3, 3]


def test_a_row_of_no_weight_has_a_label():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    kmeans = KMeans(3).fit(rows, sample_weight=np.arange(200) % 2)
    assert kmeans.labels_.tolist() == kmeans.predict(rows).tolist()
