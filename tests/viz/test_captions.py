"""A figure says what it shows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dsom
from dsom import measures, plot

X = np.random.default_rng(0).random((300, 26))


def fitted(data, shape=(2, 3)):
    return dsom.SOM(shape, schedule=dsom.Cooling(3)).fit(data)


def titles(axes):
    return [ax.get_title() for ax in axes.flat]


def test_a_composite_has_the_shares_of_its_own_rows_or_none():
    field = xr.DataArray(X[:, :6].reshape(300, 2, 3), dims=["time", "lat", "lon"])
    som, late = fitted(field), X[:, 0] > 0.7
    composite = measures.unit_statistics(som, field, field, by=late)
    shares = np.bincount(som.predict(field)[late], minlength=6) / late.sum()
    expected = [f"{divmod(unit, 3)}  {share:.0%}" for unit, share in enumerate(shares)]
    assert titles(plot.fields(som)) != expected
    assert titles(plot.fields(som, composite.sel(value=True))) == expected
    assert titles(plot.fields(composite, sel={"value": True})) == expected
    assert "%" not in "".join(titles(plot.fields(som, composite["mean"].sel(value=True))))


def test_components_say_how_many_of_the_features_they_show():
    som = fitted(X)
    assert plot.components(som)[0].figure.get_supxlabel().startswith("12 of 26 features")
    assert plot.components(som, [0, 1])[0].figure.get_supxlabel() == ""


def test_components_name_a_columns_categories_and_a_transform():
    table = pd.DataFrame({"mass": 1 + X[:, 0], "home": np.where(X[:, 1] > 0.5, "own", "rent")})
    som = fitted(dsom.Source(table, categorical="home", transform="log10"))
    assert titles(plot.components(som, "home")) == ["home=own", "home=rent"]
    assert titles(plot.components(som)) == ["log10(mass)", "home=own", "home=rent"]


def test_the_key_of_a_field_names_its_transform():
    rain = xr.DataArray(X[:, :6].reshape(300, 2, 3), name="rain", attrs={"units": "mm"})
    axes = plot.fields(fitted(dsom.Source(rain, transform="log1p")))
    assert axes[0, 0].figure.axes[-1].get_ylabel() == "log1p(rain [mm])"


def test_a_thinned_lattice_says_so():
    sheet = dsom.Map.from_weights(np.indices((3, 40)).transpose(1, 2, 0))
    assert plot.lattice(sheet).get_title() == "Lattice: 3 x 34 lines of 3 x 40"


@pytest.mark.parametrize("values", [X[:100, 0], np.arange(100)], ids=["fractions", "counts"])
def test_a_quantity_behind_the_tree_gets_a_colour_scale(values):
    ax = plot.tree(fitted(X[:, :3], (10, 10)), background=values)
    assert ax.get_legend() is None
    assert ax.child_axes[0].get_xlim() == (values.min(), values.max())


def test_each_of_twenty_clusters_has_its_number_on_the_tree():
    ax = plot.tree(measures.clusters(fitted(X[:, :3], (10, 10)), n_clusters=20))
    tags = {text.get_text() for text in ax.texts if text.get_bbox_patch()}
    assert tags == {str(number) for number in range(20)}
