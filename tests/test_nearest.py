import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dsom import SOM, Cooling, DsomError, Map, Source
from tests import references

RNG = np.random.default_rng(0)
WEIGHTS, ROWS = RNG.normal(size=(4, 5, 6)), RNG.normal(size=(300, 6))
MAP, UNITS = Map.from_weights(WEIGHTS), WEIGHTS.reshape(20, 6)
ANY_K = pytest.mark.parametrize("k", [1, 2, 3, 20])


def check(found, table, rtol=1e-5):
    units, distances = found
    assert units.dtype == np.int64
    assert_array_equal(units, np.argsort(table, axis=1, kind="stable")[:, : units.shape[1]])
    assert_allclose(distances, np.take_along_axis(table, units, axis=1), rtol=rtol)


@ANY_K
def test_the_nearest_are_those_of_the_whole_table(k, monkeypatch):
    monkeypatch.setattr("dsom.kernels.plain._PAIRS", 64)
    check(MAP.nearest(ROWS, k), references.distances(ROWS, UNITS))


@pytest.mark.parametrize("k", [3, 40, 437])
def test_a_large_map_with_equal_units_ranks_them_as_the_whole_table_does(k):
    units = np.random.default_rng(2).integers(4, size=(437, 4)).astype(float)
    found = Map.from_weights(units.reshape(19, 23, 4)).nearest(ROWS[:, :4], k)
    check(found, references.distances(ROWS[:, :4], units))


@ANY_K
def test_gaps_are_made_up_for(k):
    rows = np.where(np.random.default_rng(1).random(ROWS.shape) < 0.3, np.nan, ROWS)
    rows[:, 0], rows[0] = ROWS[:, 0], np.nan
    units, distances = MAP.nearest(rows, k)
    assert (units[0] == -1).all()
    assert np.isnan(distances[0]).all()
    factors = np.sqrt(6 / np.isfinite(rows[1:]).sum(axis=1, keepdims=True))
    check((units[1:], distances[1:]), references.distances(rows[1:], UNITS) * factors, 1e-3)


@ANY_K
def test_errors_weigh_each_value(k):
    errors = np.random.default_rng(1).lognormal(size=ROWS.shape)
    table = np.sqrt((((ROWS[:, None] - UNITS) / errors[:, None]) ** 2).mean(axis=2))
    check(MAP.nearest(Source(ROWS, errors=errors), k), table)
    assert_allclose(MAP.transform(Source(ROWS, errors=errors)), table)


@pytest.mark.parametrize("size", [1e-30, 1, 1e25])
def test_errors_and_feature_weights_apply_at_any_size_of_value(size):
    rng, stress = np.random.default_rng(1), np.arange(1.0, 7)
    rows = np.where(rng.random(ROWS.shape) < 0.1, np.nan, ROWS * size)
    errors = rng.lognormal(size=ROWS.shape) * size
    source = Source(rows, errors=errors)
    trained = SOM((4, 5), schedule=Cooling(5), feature_weights=stress).fit(source).map_
    pulls = (rows[:, None] - trained.weights.reshape(20, 6)) / errors[:, None]
    table = np.sqrt(np.nanmean(stress * pulls**2, axis=2))
    for k in 1, 3:
        check(Map.from_groups(trained.to_groups()).nearest(source, k), table, 1e-4)
    assert_array_equal(trained.hits.ravel(), np.bincount(table.argmin(axis=1), minlength=20))
    assert_allclose(trained.figures["quantization_error"], table.min(axis=1).mean(), rtol=1e-4)


def test_errors_that_a_map_would_misuse_are_refused():
    scaled = SOM((2, 2), schedule=Cooling(2), scale="standard").fit(ROWS)
    with pytest.raises(DsomError, match="scale='standard' cannot use them"):
        scaled.predict(Source(ROWS, errors=np.ones_like(ROWS)))
    with pytest.raises(DsomError, match="1e-20 is too small"):
        MAP.predict(Source(ROWS, errors=np.full_like(ROWS, 1e-20)))


@ANY_K
def test_cosine_ranks_by_angle(k):
    trained = SOM((4, 5), metric="cosine", schedule=Cooling(5)).fit(ROWS).map_
    on_sphere = map(references.on_sphere, (ROWS, trained.weights.reshape(20, 6)))
    check(trained.nearest(ROWS * 7, k), references.distances(*on_sphere))


def test_equal_units_and_units_far_from_the_others_are_told_apart():
    units = UNITS.copy()
    units[3:9], units[12:] = units[3], units[12:] + 1e8
    rows = np.r_[ROWS, ROWS + 1e8]
    check(Map.from_weights(units[None]).nearest(rows, 4), references.distances(rows, units))


def test_lazy_and_labelled_input_keep_their_form():
    expected = MAP.nearest(ROWS, 3)
    for found, wanted in zip(MAP.nearest(da.from_array(ROWS, (70, 6)), 3), expected, strict=True):
        assert isinstance(found, da.Array)
        assert_allclose(found.compute(), wanted)
    field = xr.DataArray(ROWS, {"time": np.arange(300) * 2}, ("time", "x"))
    trained = SOM((3, 3), schedule=Cooling(3)).fit(field).map_
    units, _ = trained.nearest(field.chunk(time=70), 3)
    assert (units.dims, trained.embed(field).dims) == (("time", "rank"), ("time", "axis"))
    xr.testing.assert_identical(units.isel(rank=0).compute(), trained.predict(field))


def test_no_table_of_rows_by_units_is_held():
    rng = np.random.default_rng(0)
    trained, rows = Map.from_weights(rng.random((50, 50, 4))), rng.random((20_000, 4))
    trained.nearest(rows[:10], 5)
    tracemalloc.start()
    trained.nearest(rows, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2500 * 8 / 10


@pytest.mark.parametrize("k", [0, -1, 21, 2.0, True, None])
def test_k_must_be_a_count_of_units(k):
    with pytest.raises(DsomError, match="from 1 to the map's 20"):
        MAP.nearest(ROWS, k)


def test_a_unit_is_at_distance_zero_from_itself():
    weights = np.random.default_rng(0).normal(size=(40, 7))
    trained = Map.from_weights(weights[None])
    assert not trained.transform(weights).diagonal().any()
