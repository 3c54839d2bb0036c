from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dsom import KMER, Cooling
from tests import references
from tests.rules.test_som import lattices, ranges, seeds, widths


@given(lattices.filter(lambda g: np.prod(g["shape"]) > 3), ranges, widths, st.integers(1, 3), seeds)
def test_an_epoch_is_the_batch_rule(device, grid, sigma, n_features, rho, seed):
    # With 6 rows to a unit, the radii's tolerance is under one row, so the active sets are fixed.
    rng, n_units = np.random.default_rng(seed), np.prod(grid["shape"])
    rows, units = rng.normal(size=(6 * n_units, n_features)), rng.normal(size=(n_units, n_features))
    start, schedule = units.reshape(*grid["shape"], -1), Cooling(1, sigma, sigma)
    kmer = KMER(**grid, rho=rho, init=start, schedule=schedule, device=device).fit(rows)

    radii = references.radii_holding(rows, units, 6 * rho)
    pulls = references.neighborhood(sigma=sigma, **grid)
    H, G, A, overlap = references.kmer_sums(rows, units, radii, pulls)
    assert_allclose(kmer.weights_.reshape(units.shape), units + A / H * G / H, atol=1e-4)
    assert kmer.history_.mean_active[0] == pytest.approx(rho)
    assert kmer.history_.overlap_variability[0] == pytest.approx(overlap.std() / overlap.mean())


def test_steps_carry_over_between_epochs_and_radii_belong_to_the_final_weights(device):
    rng = np.random.default_rng(0)
    rows, units = rng.normal(size=(120, 4)) * [1, 2, 3, 4], rng.normal(size=(12, 4))
    kmer = KMER(init=units.reshape(3, 4, 4), schedule=Cooling(6, 1, 0.7), device=device).fit(rows)
    pulls_at = partial(references.neighborhood, (3, 4))
    expected = references.batch_kmer(rows, units, 20, pulls_at, np.geomspace(1, 0.7, 6))
    assert_allclose(kmer.weights_.reshape(12, 4), expected, atol=1e-3)
    held = (references.distances(rows, expected) < kmer.radii_.ravel()).sum(axis=0)
    assert (held == 20).all()
