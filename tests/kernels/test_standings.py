"""A chunk that remembers its last search answers as a fresh one does."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import dsom
from dsom.kernels.chunk import Chunk, Codebook
from dsom.kernels.projection import Projection
from dsom.kernels.standings import Standings

BOXLESS = Projection(boxless=True)


@pytest.fixture(autouse=True, scope="module")
def small_chunks_keep_standings_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dsom.kernels.chunk._KEPT_COST", 0)
        yield


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([2, 5, 40]), st.booleans())
def test_each_search_in_a_series_has_the_bytes_of_a_fresh_one(seed, n_features, ties):
    rng = np.random.default_rng(seed)

    def points(count):
        values = rng.normal(size=(count, n_features))
        return np.float32(np.rint(values) if ties else values)

    rows, weights = points(200), points(30)
    used = Chunk.prepare(rows, None, BOXLESS, True)
    for _ in range(12):
        moved = rng.random((30, 1)) < rng.choice([0, 0.03, 0.3, 0.7, 0.85, 1])
        weights = weights + moved * points(30) * rng.choice([1e-7, 0.25, 1])
        joined = np.vstack([weights, points(rng.choice([0, 0, 1, 30]))])
        codebook, rank = Codebook.of(joined, BOXLESS, smooth=False), int(rng.integers(1, 3))
        fresh = Chunk.prepare(rows, None, BOXLESS, True)
        found = used.nearest(codebook, rank)
        np.testing.assert_array_equal(found, fresh.nearest(codebook, rank))
        least = np.sort(cdist(rows, codebook.weights))[:, :rank]
        np.testing.assert_allclose(found[1], least, rtol=1e-5)


def test_only_the_units_that_moved_meet_every_row():
    rng, standings, pairs = np.random.default_rng(0), Standings(), []
    rows, weights = rng.normal(size=(2000, 20)), rng.normal(size=(100, 20))

    def find(places, units, rank):
        table = cdist(rows if places is None else rows[places], weights[units], "sqeuclidean")
        pairs.append(table.size)
        return units[table.argsort()[:, :rank]], np.sort(table)[:, :rank]

    standings.nearest(weights, 2, find)
    weights = weights + 0.01 * (np.arange(100) < 10)[:, None]
    winners, _ = standings.nearest(weights, 1, find)
    np.testing.assert_array_equal(winners[:, 0], cdist(rows, weights).argmin(axis=1))
    assert sum(pairs[1:]) < 0.12 * pairs[0]
    assert len(pickle.dumps(standings)) < 200


def test_k_means_has_the_same_bytes_without_standings(monkeypatch):
    X = np.random.default_rng(0).random((12_000, 130), np.float32)
    weight = np.arange(len(X)) % 3 + 0.5
    searches, nearest = [], Standings.nearest
    monkeypatch.setattr(Standings, "nearest", lambda *given: searches.append(1) or nearest(*given))
    kept = dsom.KMeans(200, random_state=0).fit(X, sample_weight=weight)
    assert searches
    monkeypatch.setattr("dsom.kernels.chunk._KEPT_COST", np.inf)
    fresh = dsom.KMeans(200, random_state=0).fit(X, sample_weight=weight)
    assert kept.cluster_centers_.tobytes() == fresh.cluster_centers_.tobytes()
    assert kept.inertia_ == fresh.inertia_
