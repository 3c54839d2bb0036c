"""Whatever the projection and however much is pruned, the search gives what float64 gives."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import dsom
from dsom.io.rows import Block
from dsom.kernels import pruning
from dsom.kernels.chunk import Chunk, Codebook
from dsom.kernels.compiler import kernel
from dsom.kernels.kmer import BINS
from dsom.kernels.plain import PlainChunk
from dsom.kernels.projection import Projection, principal_axes, projection_for_training
from dsom.kernels.tiles import GROUP_ROWS

KINDS = {
    "cloud": lambda rng, n, d: rng.normal(size=(n, d)),
    "sheet": lambda rng, n, d: np.sin(rng.normal(size=(n, 2)) @ rng.normal(size=(2, d))),
    "far clusters": lambda rng, n, d: (
        1e5 * rng.normal(size=(3, d))[rng.integers(3, size=n)] + rng.normal(size=(n, d))
    ),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)) ** 3,
    "duplicates": lambda rng, n, d: rng.normal(size=(5, d))[rng.integers(5, size=n)],
    "ties": lambda rng, n, d: rng.integers(3, size=(n, d)).astype(float),
    "offset": lambda rng, n, d: 101_325 + rng.normal(size=(n, d)),
}


@pytest.fixture(autouse=True, scope="module")
def sketching_small_problems_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dsom.kernels.codebook._SKETCHED_COST", 0)
        yield


@st.composite
def problems(draw):
    """Rows, and units that are like them, or are shrunk onto one point as early in training."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.sampled_from([1, 63, 65, 700, GROUP_ROWS + 130]))
    d = draw(st.sampled_from([1, 2, 7, 8, 20, 70, 150]))
    m = draw(st.sampled_from([1, 2, 5, 67, 200]))
    points = KINDS[draw(st.sampled_from(list(KINDS)))](rng, n + m, d)
    shrink = draw(st.sampled_from([1, 1, 1e-4]))
    return points[:n], points[n] + (points[n:] - points[n]) * shrink


def projections(rows):
    axes = principal_axes(rows - rows.mean(axis=0))[1].astype(np.float32)
    return [
        Projection(),
        Projection(boxless=True),
        Projection(axes),
        Projection(np.ascontiguousarray(axes[:, : (axes.shape[1] + 2) // 3])),
    ]


def single(problem):
    size = 2.0 ** np.frexp(max(np.abs(part).max() for part in problem))[1]
    return [(part / size).astype(np.float32) for part in problem]


def assert_nearest(winners, distances, table):
    """The smallest distances, and among units at exactly the same distance, the lowest."""
    rank = winners.shape[1]
    expected = np.argsort(table, axis=1, kind="stable")[:, :rank]
    least = np.take_along_axis(table, expected, axis=1)
    found = np.take_along_axis(table, winners, axis=1)
    np.testing.assert_allclose(found, least, rtol=1e-13)
    np.testing.assert_allclose(distances, least, rtol=3e-7)  # summed in float32
    assert np.diff(np.sort(winners)).all()
    return expected


def distances_with_gaps(rows, weights, precision=None):
    """The root mean square over present features, times sqrt(features) if there is no precision."""
    factors = rows.shape[1] if precision is None else precision.astype(float)
    sums = [np.nansum((rows - unit) ** 2 * factors, axis=1) for unit in weights.astype(float)]
    return np.sqrt(sums / np.maximum(np.count_nonzero(~np.isnan(rows), axis=1), 1)).T


def smooth_problem(n_features, noise=0.0, n_rows=2100):
    """Rows that spread every way, and a map that bends through a few directions."""
    rng = np.random.default_rng(0)
    lattice = np.mgrid[:20, :20].reshape(2, -1).T / 8
    weights = np.sin(lattice @ rng.normal(size=(2, n_features)) + rng.normal(size=n_features))
    weights += noise * rng.normal(size=weights.shape)
    return single([rng.normal(size=(n_rows, n_features)), weights / 4])


@settings(max_examples=150)
@given(problems())
def test_the_two_nearest_units_are_those_of_float64_in_every_projection(problem):
    rows, weights = single(problem)
    table = cdist(rows, weights)
    for projection in projections(rows):
        chunk, units = Chunk.prepare(rows, None, projection, True), Codebook.of(weights, projection)
        for rank in range(1, min(2, len(weights)) + 1):
            assert_nearest(*chunk.nearest(units, rank), table)


@settings(max_examples=100)
@given(problems(), st.sampled_from([0, 0.3]), st.sampled_from([None, 0, 6, 15]))
def test_the_plain_search_finds_any_number_of_nearest_units(problem, share, decades):
    rows, weights = single(problem)
    rng, rows, precision = np.random.default_rng(0), rows[:300], None
    rows[:, 1:][rng.random(rows[:, 1:].shape) < share] = np.nan
    if decades is not None:
        precision = np.float32(10 ** rng.uniform(-decades, decades, rows.shape))
    table = distances_with_gaps(rows, weights, precision)
    chunk = PlainChunk(rows, None, not share, precision)
    for rank in {min(k, len(weights)) for k in (1, 2, 25)}:
        assert_nearest(*chunk.nearest(Codebook.of(weights, Projection(plain=True)), rank), table)


def test_both_searches_break_ties_alike_and_give_the_same_sums():
    rng = np.random.default_rng(0)
    points, weight = KINDS["ties"](rng, 900, 5).astype(np.float32), rng.integers(3, size=800) / 2
    rows, codebook = points[100:], Codebook.of(points[:100], Projection())
    rows[::3, 0] = rows[7] = np.nan
    plain, tuned = PlainChunk(rows, weight, False), Chunk.prepare(rows, weight, Projection(), False)
    assert (plain.nearest(codebook, 2)[0] == tuned.nearest(codebook, 2)[0]).all()
    sums = (chunk.winner_sums(codebook, gaps=True) for chunk in (plain, tuned))
    for ours, theirs in zip(*sums, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("n_features", [1, 3, 70])
def test_among_equally_near_units_the_lowest_wins(n_features):
    points = KINDS["ties"](np.random.default_rng(0), 5100, n_features).astype(np.float32)
    rows, weights = points[100:], points[:100]
    for projection in projections(rows):
        chunk, units = Chunk.prepare(rows, None, projection, True), Codebook.of(weights, projection)
        for rank in (1, 2):
            winners, distances = chunk.nearest(units, rank)
            assert (winners == assert_nearest(winners, distances, cdist(rows, weights))).all()


@given(problems(), st.floats(0.05, 0.6))
def test_missing_features_count_for_nothing(problem, share):
    rows, weights = single(problem)
    rows = rows[:700]
    rows[np.random.default_rng(0).random(rows.shape) < share] = np.nan
    blank = np.isnan(rows).all(axis=1)
    table = distances_with_gaps(rows, weights)
    chunk = Chunk.prepare(rows, None, Projection(), False)
    for rank in range(1, min(2, len(weights)) + 1):
        winners, distances = chunk.nearest(Codebook.of(weights, Projection()), rank)
        assert (winners[blank] == -1).all()
        assert_nearest(winners[~blank], distances[~blank], table[~blank])


@given(problems(), st.sampled_from([0, 0.3]), st.sampled_from([0, 1, 6, 15]), st.integers(-20, 20))
def test_precision_weights_each_square(problem, share, decades, scale):
    rows, weights = single(problem)
    rng, rows = np.random.default_rng(0), rows[:700]
    rows[:, 1:][rng.random(rows[:, 1:].shape) < share] = np.nan
    precision = np.float32(10 ** (scale + rng.uniform(-decades, decades, rows.shape)))
    precision[np.isnan(rows)] = np.nan
    table = distances_with_gaps(rows, weights, precision)
    chunk = Chunk.prepare(rows, None, Projection(), not share, precision)
    for rank in range(1, min(2, len(weights)) + 1):
        assert_nearest(*chunk.nearest(Codebook.of(weights, Projection()), rank), table)


def test_equal_precisions_give_the_winners_that_none_give():
    points = KINDS["ties"](np.random.default_rng(0), 2100, 7).astype(np.float32) / 3
    rows, codebook = points[100:], Codebook.of(points[:100], Projection())
    rows[::3, 0] = np.nan
    plain, weighted = (
        Chunk.prepare(rows, None, Projection(), False, precision).nearest(codebook, 2)[0]
        for precision in (None, np.full(rows.shape, 0.7, np.float32))
    )
    assert (plain == weighted).all()


@pytest.mark.parametrize("errors", [False, True])
def test_sums_are_plain_whatever_the_gaps_and_errors(errors):
    rng = np.random.default_rng(0)
    points = KINDS["sheet"](rng, 8060, 9).astype(np.float32)
    rows, weights, sample_weight = points[60:], points[:60], rng.integers(20, size=8000) / 4
    everything = projections(rows)
    rows[:2500, 2] = rows[2500:5000, 1:] = rows[7000:][rng.random((1000, 9)) < 0.2] = np.nan
    precision = np.float32(rng.lognormal(size=rows.shape)) if errors else None
    table = distances_with_gaps(rows, weights, precision)
    shares = np.eye(60)[table.argmin(axis=1)].T * sample_weight
    for projection in everything:
        chunk = Chunk.prepare(rows, sample_weight, projection, False, precision)
        pruned_patterns = sum(part.gappy and not part.boxless for part in chunk.parts)
        assert pruned_patterns == (0 if errors or projection.boxless else 2)
        sums = chunk.winner_sums(Codebook.of(weights, projection), gaps=True)
        np.testing.assert_array_equal(sums.counts, shares @ ~np.isnan(rows))
        np.testing.assert_allclose(sums.values, shares @ np.nan_to_num(rows), atol=1e-9)
        np.testing.assert_allclose(sums.distances, shares @ table.min(axis=1), rtol=1e-6)


@pytest.mark.parametrize("n_features", [65, 200])
@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("form", ["complete", "gaps", "precision"])
def test_a_smooth_map_is_searched_along_its_own_axes(n_features, noise, form):
    rng, (rows, weights) = np.random.default_rng(0), smooth_problem(n_features, noise)
    if form == "gaps":
        rows[rng.random(rows.shape) < 0.2] = np.nan
    precision = np.float32(rng.lognormal(size=rows.shape)) if form == "precision" else None
    chunk = Chunk.prepare(rows, None, Projection(boxless=True), False, precision)
    codebook, table = (
        Codebook.of(weights, Projection()),
        distances_with_gaps(rows, weights, precision),
    )
    assert 0 < len(codebook.sketch(*chunk.parts, *chunk.forms).axes) < n_features
    for rank in (1, 2):
        assert_nearest(*chunk.nearest(codebook, rank), table)
    if form == "complete":
        radii = np.quantile(table, 0.01, axis=0)
        assert (chunk.kmer_sums(codebook, radii).activity.active == (table < radii).sum(0)).all()


@pytest.mark.parametrize("reach", [100, 1000, 10_000])
def test_a_sketch_keeps_a_winner_that_only_its_rest_makes_one(reach):
    (rows, smooth), (_, weights) = smooth_problem(200), smooth_problem(200, 0.003)
    codebook = Codebook.of(weights, Projection())
    Chunk.prepare(rows, None, Projection(boxless=True), True).nearest(codebook)  # It finds axes.
    # Each row leaves one unit along the rest of the next, so the bound on that pair is tight.
    near = np.arange(len(rows)) % (len(weights) - 1)
    rows = smooth[near] + reach * (weights - smooth)[near + 1]
    chunk = Chunk.prepare(rows, None, Projection(boxless=True), True)
    assert len(codebook.sketch(*chunk.parts, *chunk.forms).axes)
    assert_nearest(*chunk.nearest(codebook, 2), cdist(rows, weights))


@pytest.mark.parametrize("scale", [1e-36, 1e-30, 1e36])
def test_a_sketch_is_safe_at_the_ends_of_float32(scale):
    rows, weights = smooth_problem(65, 0.003)
    precision = np.float32(scale * np.random.default_rng(0).uniform(1, 9, rows.shape))
    chunk = Chunk.prepare(rows, None, Projection(), True, precision)
    found = chunk.nearest(Codebook.of(weights, Projection()))
    assert_nearest(*found, distances_with_gaps(rows, weights, precision))


def test_the_axes_of_a_sketch_change_no_byte():
    rows, weights = smooth_problem(200, 0.003, 4200)
    first, second = (Chunk.prepare(half, None, Projection(), True) for half in np.split(rows, 2))
    fresh, used = Codebook.of(weights, Projection()), Codebook.of(weights, Projection())
    first.nearest(used)
    for a, b in zip(second.winner_sums(fresh), second.winner_sums(used), strict=True):
        assert a.tobytes() == b.tobytes()
    few = Chunk.prepare(rows[:100], None, Projection(), True).nearest(fresh)
    np.testing.assert_array_equal(few, np.array(first.nearest(used))[:, :100])


@given(problems())
def test_no_row_inside_a_radius_is_pruned(problem):
    rows, weights = single(problem)
    table = cdist(rows, weights)
    radii = np.quantile(table, 0.05, axis=0) * (1 + 1e-9) + 1e-12
    for projection in projections(rows):
        chunk, units = Chunk.prepare(rows, None, projection, True), Codebook.of(weights, projection)
        inside = (table < radii).sum(axis=0)
        assert (chunk.kmer_sums(units, radii).activity.active == inside).all()
        counts = chunk.histogram(units, radii / 2, radii)
        assert counts.shape == (len(weights), 1 + BINS)
        assert (counts.sum(axis=1) == inside).all()


@given(problems(), st.sampled_from([1e-20, 1, 1e20]))
def test_predict_keeps_the_promise_in_any_units(problem, unit):
    rows, weights = (part * unit for part in problem)
    table = cdist(rows, weights)
    winners = dsom.Map.from_weights(weights[None]).predict(rows)
    extent = np.linalg.norm(rows - rows.mean(axis=0), axis=1).max()
    assert (table[np.arange(len(rows)), winners] <= 1.001 * table.min(axis=1) + 1e-6 * extent).all()


def test_a_tight_cloud_far_from_the_rest_of_the_map_gets_its_true_winners():
    rng = np.random.default_rng(0)
    weights = np.concatenate([rng.normal(size=(30, 3)), 1e8 + rng.normal(size=(10, 3))])
    rows = 1e8 + rng.normal(size=(500, 3))
    winners = dsom.Map.from_weights(weights[None]).predict(rows)
    assert (winners == cdist(rows, weights).argmin(axis=1)).all()


@pytest.mark.parametrize("wild", [1e17, 1e19, 1e22])
@pytest.mark.parametrize("gap", [0, np.nan])
def test_one_wild_unit_leaves_the_others_their_rows(wild, gap):
    rng = np.random.default_rng(0)
    weights, rows = rng.normal(size=(100, 5)), rng.normal(size=(2000, 5))
    weights[0, 0], rows[:, 1] = wild, gap
    expected = np.nansum((rows[:, None] - weights) ** 2, axis=2).argmin(axis=1)
    assert (dsom.Map.from_weights(weights[None]).predict(rows) == expected).all()


def test_points_a_few_roundings_apart_survive_a_rotation():
    for rng in map(np.random.default_rng, range(60)):
        points = np.float32(0.75 + rng.integers(0, 3, (2020, 3)) * 2.0**-24)
        rows, weights = points[20:], points[:20]
        projection = Projection(np.linalg.qr(rng.normal(size=(3, 3))).Q.astype(np.float32))
        found = Chunk.prepare(rows, None, projection, True).nearest(
            Codebook.of(weights, projection)
        )
        assert_nearest(*found, cdist(rows, weights))


def test_a_chunk_of_more_than_64_groups_is_searched_whole():
    rng = np.random.default_rng(0)
    rows, weights = (
        rng.random((64 * GROUP_ROWS + 5000, 2), np.float32),
        rng.random((30, 2), np.float32),
    )
    winners, distances = Chunk.prepare(rows, None, Projection(), True).nearest(
        Codebook.of(weights, Projection())
    )
    assert_nearest(winners, distances, cdist(rows, weights))


def test_most_units_are_pruned_on_a_sheet():
    points = KINDS["sheet"](np.random.default_rng(0), 50_400, 6).astype(np.float32)
    (tiles,) = Chunk.prepare(points[400:], None, Projection(), True).parts
    shortlist = pruning.new_shortlist(points[:400], np.arange(400), 1, np.empty(0))
    narrow = kernel(lambda *args: pruning.narrow(*args))
    left = [narrow(tiles, tile, shortlist) for tile in range(len(tiles.points))]
    assert np.mean(left) < 400 / 10


def test_wide_data_is_screened_only_where_it_lies_near_a_few_axes():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 400)).astype(np.float32)
    thin = rng.normal(size=(2000, 10)).astype(np.float32) @ noise[:10] + noise / 10
    assert projection_for_training(principal_axes(thin)[1], thin.mean(axis=0), thin, 900).screens
    assert not projection_for_training(
        principal_axes(noise)[1], noise.mean(axis=0), noise, 900
    ).screens


def test_noise_gets_no_boxes_but_clusters_of_it_do():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 50)).astype(np.float32)
    for rows, boxless in (noise, True), (noise + 3 * noise[rng.integers(4, size=2000)], False):
        mean = rows.mean(axis=0)
        axes = principal_axes(rows - mean)[1]
        assert projection_for_training(axes, mean, rows, 900).boxless == boxless


def test_a_few_very_wide_rows_have_their_true_axes():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20, 250_000), np.float32) * np.float32(np.arange(1, 21))[:, None]
    spreads, axes = principal_axes(rows)
    variances, mixes = np.linalg.eigh(rows.astype(float) @ rows.T)
    assert axes.size <= 2**22
    np.testing.assert_allclose(spreads[:3] ** 2 * 20, variances[:-4:-1], rtol=1e-4)
    expected = rows.T @ mixes[:, :-4:-1] / np.sqrt(variances[:-4:-1])
    np.testing.assert_allclose(np.abs(expected.T @ axes[:, :3]), np.eye(3), atol=1e-3)


def test_a_few_very_wide_rows_need_little_memory():
    rows = np.random.default_rng(0).random((2, 100_000), np.float32)
    codebook = Codebook.of(rows, Projection())
    Chunk.prepare(rows, None, Projection(), True).winner_sums(codebook)  # compiles
    tracemalloc.start()
    sums = Chunk.prepare(rows, None, Projection(), True).winner_sums(codebook)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sums.values == rows).all()
    assert peak < 4 * rows.nbytes


@pytest.mark.parametrize("n_rows", [3, 33])
def test_a_few_very_wide_rows_are_searched_exactly(n_rows):
    rng = np.random.default_rng(0)
    rows, weights = np.split(rng.random((n_rows + 40, 2001), np.float32), [n_rows])
    codebook, table = Codebook.of(weights, Projection()), cdist(rows, weights)
    radii = np.median(table, axis=0) + 1e-6
    activity = Chunk.prepare(rows, None, Projection(), True).kmer_sums(codebook, radii).activity
    assert (activity.active == (table < radii).sum(axis=0)).all()
    rows[0, :500] = np.nan
    for precision in None, np.float32(rng.lognormal(size=rows.shape)):
        found = Chunk.prepare(rows, None, Projection(), False, precision).nearest(codebook, 2)
        assert_nearest(*found, distances_with_gaps(rows, weights, precision))


@pytest.mark.parametrize("n_rows", [1, 16])
def test_a_handful_of_rows_gets_what_it_gets_among_many(n_rows):
    points = KINDS["ties"](np.random.default_rng(0), 400, 5)
    searcher = dsom.Map.from_weights(points[None, :100]).searcher
    for rank in (1, 2):
        winners, distances = searcher.nearest(Block(points[100:]), rank)
        few = searcher.nearest(Block(points[100 : 100 + n_rows]), rank)
        np.testing.assert_array_equal(few[0], winners[:n_rows])
        np.testing.assert_allclose(few[1], distances[:n_rows], rtol=3e-7)


TRAIN_EVERY_KERNEL = """
import sys, numpy as np, dsom
from dsom.kernels.simd import LANES
X = np.sin(np.random.default_rng(0).normal(size=(900, 3)) @ np.ones((3, 70)).cumsum(1) ** 0.3)
X += np.random.default_rng(1).normal(size=X.shape) / 10
how = dict(shape=(9, 8), lattice="hex", schedule=dsom.Cooling(2))
fits = dsom.SOM(**how), dsom.KMER(**how), dsom.SOM(algorithm="sequential", **how)
np.savez(sys.argv[1], lanes=LANES, weights=[fit.fit(X).weights_ for fit in fits])
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the targets are x86")
@pytest.mark.parametrize(
    ("name", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", 16), ("generic", "", 8)]
)
def test_narrower_processors_train_the_same_maps(tmp_path, name, features, lanes):
    def train(file, **target):
        command = [sys.executable, "-c", TRAIN_EVERY_KERNEL, tmp_path / file]
        subprocess.run(command, env=os.environ | target, check=True)
        return np.load(tmp_path / file)

    narrow = train("narrow.npz", NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert narrow["lanes"] == lanes
    np.testing.assert_allclose(narrow["weights"], train("host.npz")["weights"], atol=1e-4)


SEARCH_AND_PREPARE = """
import pickle, sys
from pathlib import Path
from dsom.kernels.chunk import Chunk
path = Path(sys.argv[1])
problems = pickle.loads(path.read_bytes())
found = [(chunk.nearest(codebook), Chunk.prepare(*how)) for how, chunk, codebook in problems]
path.write_bytes(pickle.dumps(found))
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the target is x86")
def test_a_chunk_can_be_searched_on_another_kind_of_processor(tmp_path):
    rows, weights = smooth_problem(100)
    ways = [(rows, None, projection, True) for projection in projections(rows)]
    sent = [(how, Chunk.prepare(*how), Codebook.of(weights, how[2])) for how in ways]
    (path := tmp_path / "chunks").write_bytes(pickle.dumps(sent))
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", SEARCH_AND_PREPARE, path], env=generic, check=True)
    table = cdist(rows, weights)
    for (there, chunk), (_, _, codebook) in zip(pickle.loads(path.read_bytes()), sent, strict=True):
        assert_nearest(*there, table)
        assert_nearest(*chunk.nearest(codebook), table)
