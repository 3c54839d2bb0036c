"""`Map.embed` on data with no signal, and beside the plain ways to get two coordinates."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from dsom import SOM

SCHEDULES = pytest.mark.parametrize("schedule", ["auto", "fit"])


def share_at_units(places):
    """In squares about the units that cover a quarter of the lattice."""
    return (np.abs(places - places.round()) < 0.25).all(axis=1).mean()


def neighbours_kept(rows, places):
    before, after = (
        NearestNeighbors(n_neighbors=15).fit(x).kneighbors()[1] for x in (rows, places)
    )
    return (before[:, :, None] == after[:, None]).any(axis=2).mean()


@SCHEDULES
@pytest.mark.parametrize("features", [2, 10, 200])
def test_noise_does_not_gather_at_the_units(features, schedule):
    seen, unseen = np.random.default_rng(0).normal(size=(2, 3000, features))
    trained = SOM((10, 10), schedule=schedule).fit(seen).map_
    assert share_at_units(trained.embed(unseen)) == pytest.approx(0.25, abs=0.07)
    # A training row is part of its winner's mean, which draws it a little nearer.
    assert share_at_units(trained.embed(seen)) == pytest.approx(0.25, abs=0.12)


@SCHEDULES
def test_digits_keep_their_neighbours_as_well_as_by_jitter_or_principal_components(schedule):
    X = load_digits().data
    trained = SOM(schedule=schedule).fit(X).map_
    winners = np.column_stack(np.divmod(trained.predict(X), trained.shape[1]))
    jittered = winners + np.random.default_rng(0).uniform(-0.5, 0.5, winners.shape)
    places = trained.embed(X)
    for plain in jittered, PCA(2).fit_transform(X):
        assert neighbours_kept(X, places) > neighbours_kept(X, plain)
        assert trustworthiness(X, places) > trustworthiness(X, plain) - 0.04
