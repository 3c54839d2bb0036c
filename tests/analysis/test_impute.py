"""How good imputed values are, and the forms that they come back in."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import datasets
from sklearn.impute import KNNImputer
from sklearn.preprocessing import scale

import dsom
from dsom import measures


def errors_of(X, baseline):
    hidden = np.random.default_rng(1).random(X.shape) < 0.15
    hidden[hidden.all(axis=1)] = False
    gappy = np.where(hidden, np.nan, X)
    guesses = measures.impute(dsom.SOM().fit(gappy), gappy), baseline(gappy)
    return [np.square(guess - X)[hidden].mean() for guess in guesses]


@pytest.mark.parametrize("shape", [(3000, 5), (300, 30)])
def test_noise_is_imputed_as_well_as_by_the_columns_means(shape):
    X = np.random.default_rng(0).normal(size=shape)
    own, of_means = errors_of(X, lambda gappy: np.nanmean(gappy, axis=0))
    assert own < 1.02 * of_means


@pytest.mark.parametrize(
    "load", [datasets.load_wine, datasets.load_diabetes, datasets.load_breast_cancer]
)
def test_real_data_is_imputed_as_well_as_by_nearest_neighbours(load):
    own, of_neighbours = errors_of(scale(load().data), KNNImputer().fit_transform)
    assert own < of_neighbours


def two_kinds(kinds, dtype):
    which = np.arange(200) % 2
    x = np.random.default_rng(0).normal(10 * which)
    return pd.DataFrame({"x": x, "kind": pd.Series(np.array(kinds, object)[which], dtype=dtype)})


@pytest.mark.parametrize(
    ("kinds", "dtype"),
    [
        (["low", "high"], object),
        (["low", "high"], "string"),
        (["low", "high"], "category"),
        ([3, 7], "category"),
        ([3, 7], "Int64"),
        ([3, 7], float),
        ([False, True], "boolean"),
    ],
)
def test_a_category_is_the_winners_commonest_in_the_columns_own_type(kinds, dtype):
    table = two_kinds(kinds, dtype)
    gappy = table.assign(kind=table["kind"].where(table.index >= 10))
    som = dsom.SOM((2, 2)).fit(dsom.Source(gappy, categorical="kind"))
    pd.testing.assert_frame_equal(measures.impute(som, gappy), table)
    pd.testing.assert_frame_equal(measures.impute(som, gappy[:10]), table[:10])
    lazy = measures.impute(som, dd.from_pandas(gappy, npartitions=2))
    assert lazy.compute()["kind"].tolist() == table["kind"].tolist()


def test_a_declared_gap_is_filled_and_an_unseen_category_kept():
    source = dsom.Source(two_kinds([3, 7], int), categorical="kind", missing=-1)
    later = pd.DataFrame({"x": [0.0, 10, 10], "kind": [-1, -1, 5]})
    assert measures.impute(dsom.SOM((2, 2)).fit(source), later)["kind"].tolist() == [3, 7, 5]


def test_a_category_that_is_noise_gets_the_commonest_of_all():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000, 4)), columns=[*"abcd"])
    table["coin"] = np.where(random.random(2000) < 0.7, "heads", "tails")
    som = dsom.SOM().fit(dsom.Source(table, categorical="coin"))
    assert (measures.impute(som, table.assign(coin=None))["coin"] == "heads").mean() > 0.98


@pytest.mark.parametrize("form", ["as trained", "turned", "lazy", "dataset"])
def test_a_field_comes_back_in_the_inputs_order(form):
    values = np.random.default_rng(0).random((3, 5, 6))
    scene = xr.DataArray(values, {"band": [1, 2, 3], "y": range(5), "x": range(6)}, name="light")
    if form == "dataset":
        scene = xr.Dataset({"light": scene, "heat": scene.transpose("y", "band", "x")})
    som = dsom.SOM((2, 2), sample_dims=["y", "x"]).fit(scene)
    if form == "turned":
        scene = scene.transpose("x", "band", "y").isel(band=[2, 0, 1])
    gappy = scene.where((scene.band != 1) | (scene.x != 0))
    found = measures.impute(som, gappy.chunk() if form == "lazy" else gappy)
    assert (
        found.notnull().all().to_dataarray().all() if form == "dataset" else found.notnull().all()
    )
    xr.testing.assert_identical(found.where(gappy.notnull()), gappy)
