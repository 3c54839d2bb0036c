import numpy as np
import pytest
from sklearn import datasets

import dsom
from dsom import Map, measures
from dsom.analysis.folds import is_folded
from dsom.analysis.measures import badness
from dsom.lattice import Lattice


def sheet(kind):
    return Lattice(10, 14, kind).positions.reshape(10, 14, 2).copy()


def in_space(points, features):
    """The same plane, turned into more dimensions."""
    return points @ np.linalg.qr(np.random.default_rng(0).normal(size=(features, 2))).Q.T


@pytest.mark.parametrize("features", [2, 30])
@pytest.mark.parametrize("kind", ["rect", "hex"])
def test_a_twist_scores_worse_and_is_found_at_its_waist(kind, features):
    flat, twisted = sheet(kind), sheet(kind)
    twisted[:, 9:, 1] = flat[..., 1].max() - flat[:, 9:, 1]
    X = in_space(np.random.default_rng(1).random((3000, 2)) * flat.max(axis=(0, 1)), features)
    good, bad = (Map.from_weights(in_space(each, features), kind) for each in (flat, twisted))
    names = ["topographic_error", "kaski_lagus", "topographic_function", "topographic_product"]
    ordered, folded = (measures.evaluate(m, X, [*names, "zrehen"]) for m in (good, bad))
    for name in ordered:
        assert badness(name, ordered[name]) < badness(name, folded[name])
    assert measures.describe_folds(good) == "No folds."
    assert (measures.folds(bad)[1:-1] == np.isin(range(14), [8, 9])).all()
    # On hex, the first and last rows can only look sideways to their next row.
    columns = "7 to 10" if kind == "hex" else "8 to 9"
    assert measures.describe_folds(bad) == f"1 fold: rows 0 to 9, columns {columns}."


def test_a_sheet_folded_over_shows_its_crease():
    weights = sheet("rect")
    weights[..., 1] = np.abs(weights[..., 1] - 3.4)
    assert np.flatnonzero(measures.folds(Map.from_weights(weights)).all(axis=1)).tolist() == [3, 4]


def test_a_twist_that_training_left_is_found():
    X, start = np.random.default_rng(0).random((4000, 2)) * [13, 9], sheet("rect")
    start[:, 7:, 1] = 9 - start[:, 7:, 1]
    folded = measures.folds(dsom.SOM(init=start, schedule=dsom.Cooling(10, 1.5, 1)).fit(X))
    assert folded.any(axis=1).all()
    assert set(np.nonzero(folded)[1]) <= set(range(4, 10))


def test_a_bend_is_no_fold_but_a_hairpin_is():
    around, along = np.meshgrid(np.arange(12) * np.pi / 6, np.arange(6))
    tube = np.stack([np.cos(around), np.sin(around), along], axis=2)
    assert not measures.folds(Map.from_weights(tube)).any()
    hairpin = Map.from_weights(np.reshape([0, 1, 2, 3, 1.9, 0.9, -0.1], (1, -1, 1)))
    assert np.flatnonzero(measures.folds(hairpin)).tolist() == [2, 3]


def test_a_sheet_with_no_area_has_no_folds():
    line = np.random.default_rng(0).random((5, 5, 1)) * [1, 0.3, 7]
    assert not measures.folds(Map.from_weights(line)).any()


def test_crossings_are_reported_and_a_tangled_small_map_has_a_high_error():
    X = np.random.default_rng(0).normal(size=(600, 8)) * np.geomspace(1, 0.4, 8)
    for end, tangled in (0.3, True), (1.5, False):
        som = dsom.SOM((4, 5), schedule=dsom.Cooling(20, end=end), init="sample").fit(X)
        assert (measures.crossings(som) > 0) == tangled
        assert ("Sammon mapping has" in measures.describe_folds(som)) == tangled
        assert (measures.topographic_error(som, X) > 0.25) == tangled


def test_a_chain_with_one_bend_is_not_folded_but_one_with_two_hairpins_is():
    bent = Map.from_weights([[[0, 0], [5, 1], [10, 2], [5, 3], [0, 4]]])
    assert measures.describe_folds(bent) == "No folds."
    assert not is_folded(Map.from_weights([[[0], [2], [4], [3], [1]]]))
    assert is_folded(Map.from_weights(np.reshape([0, 2, 4, 6, 5, 3, 1, -1, 0.5, 7], (1, -1, 1))))


@pytest.mark.parametrize("shape", [(6, 6), (10, 11)])
@pytest.mark.parametrize("load", [datasets.load_digits, datasets.load_diabetes])
def test_a_real_map_is_not_folded_until_it_is_twisted(load, shape):
    som = dsom.SOM(shape).fit(X := load().data)
    assert not is_folded(som)
    weights, half = som.weights_, shape[1] // 2
    twisted = np.concatenate([weights[:, :half], weights[::-1, half:]], axis=1)
    assert measures.folds(Map.from_weights(twisted))[:, half - 1 : half + 1].all()
    settling = dsom.Cooling(3, som.sigma_, som.sigma_)
    assert is_folded(dsom.SOM(init=twisted, schedule=settling).fit(X))


@pytest.mark.parametrize("shape", [(3, 4), (6, 6), (12, 12)])
def test_a_map_of_noise_is_not_folded(shape):
    assert not is_folded(dsom.SOM(shape).fit(np.random.default_rng(0).normal(size=(1000, 5))))


def curved(rows, cols):
    """An even sheet that is bent through many dimensions, so that no plane holds it."""
    random = np.random.default_rng(0)
    waves = Lattice(rows, cols).positions @ random.normal(size=(2, 200)) * 0.8
    return np.cos(waves + random.uniform(0, 7, 200)).reshape(rows, cols, -1)


def test_crossings_that_a_plane_forces_on_a_curved_map_are_no_fold():
    X = np.random.default_rng(0).normal(size=(12, 40))[np.arange(1200) % 12]
    X += np.random.default_rng(1).normal(size=X.shape) * 0.7
    som = dsom.SOM((8, 8)).fit(X)
    assert measures.crossings(som) > 0
    assert not is_folded(som)
    assert "which a curved map can have" in measures.describe_folds(som)


@pytest.mark.parametrize("shape", [(3, 4), (4, 5), (5, 7)])
def test_a_curved_map_that_is_twisted_or_permuted_is_folded(shape):
    weights, half = curved(*shape), shape[1] // 2
    assert not is_folded(Map.from_weights(weights))
    twisted = np.concatenate([weights[:, :half], weights[::-1, half:]], axis=1)
    permuted = np.random.default_rng(0).permutation(weights.reshape(-1, 200))
    assert is_folded(Map.from_weights(twisted))
    assert is_folded(Map.from_weights(permuted.reshape(weights.shape)))


def test_crossings_are_counted_and_not_marked():
    bent = Map.from_weights(curved(8, 8))
    assert not measures.folds(bent).any()
    assert measures.describe_folds(bent).startswith("No folds. Its Sammon mapping has")
