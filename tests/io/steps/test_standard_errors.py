import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr

from dsom.errors import InvalidValue
from dsom.io.source import Source

ERRORS = {"g": "g_err", "r": "r_err"}


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_error_columns_are_never_features(whole, stars, tmp_path, form):
    data = stars if form == "frame" else tmp_path / f"stars.{form}"
    if form != "frame":
        getattr(stars, f"to_{form}")(data, index=False)
    block, rows = whole(data, errors=ERRORS)
    assert rows.layout.names == ("g", "r")
    assert rows.layout.options == {"errors": ERRORS}
    assert block.extras is None
    np.testing.assert_allclose(block.errors, stars[["g_err", "r_err"]])
    later, _ = whole(stars.iloc[:, ::-1], rows.layout, carry=["kind"])
    np.testing.assert_allclose(later.errors, block.errors)
    assert list(later.extras) == ["kind"]
    assert whole(stars[:0], rows.layout)[0].errors.shape == (0, 2)
    with pytest.raises(InvalidValue, match="needs 'g_err' for the errors of g"):
        whole(stars[["g", "r"]], rows.layout)


def test_variables_may_hold_the_errors_of_others(whole, stars):
    catalogue = stars.drop(columns="kind").to_xarray()
    _, rows = whole(catalogue, errors=ERRORS)
    block, _ = whole(catalogue, rows.layout)
    np.testing.assert_array_equal(block.values, stars[["g", "r"]])
    np.testing.assert_array_equal(block.errors, stars[["g_err", "r_err"]])


def test_blocks_keep_errors_with_their_rows(whole, stars):
    block, _ = whole(stars, errors=ERRORS)
    np.testing.assert_array_equal(block.part(3, 9).errors, block.errors[3:9])
    np.testing.assert_array_equal(block.take(np.array([7, 1])).errors, block.errors[[7, 1]])
    assert sys.getsizeof(block) >= 2 * block.values.nbytes


def test_a_missing_or_infinite_error_makes_its_value_missing(whole, stars):
    stars.loc[:2, "g_err"] = [np.nan, np.inf, -99]
    stars.loc[3, ["g", "g_err"]] = [-99, 0]
    block, _ = whole(stars, errors=ERRORS, missing=-99)
    assert np.argwhere(np.isnan(block.values)).tolist() == [[i, 0] for i in range(4)]
    np.testing.assert_array_equal(np.isinf(block.errors), np.isnan(block.values))


@pytest.mark.parametrize("form", [np.asarray, da.from_array, xr.DataArray, "dask frame"])
@pytest.mark.parametrize("errors_form", [np.asarray, da.from_array])
def test_an_array_of_errors_follows_the_rows(whole, stars, form, errors_form):
    values, errors = stars[["g", "r"]], stars[["g_err", "r_err"]].to_numpy()
    data = dd.from_pandas(values, 7) if form == "dask frame" else form(values.to_numpy())
    block, rows = whole(data, errors=errors_form(errors))
    np.testing.assert_array_equal(block.errors, errors)
    with pytest.raises(InvalidValue, match="needs its own"):
        whole(data, rows.layout)
    assert whole(data, rows.layout, errors={})[0].errors is None


def test_an_array_of_errors_has_the_column_order_of_its_own_input(whole, stars):
    errors = stars[["g_err", "r_err"]].to_numpy()
    _, rows = whole(stars[["g", "r"]], errors=errors)
    block, _ = whole(stars[["r", "g"]], rows.layout, errors=errors[:, ::-1])
    np.testing.assert_array_equal(block.errors, errors)
    for table in stars[["r_err", "g_err"]], stars[["g_err", "r_err"]].set_axis([*"gr"], axis=1):
        block, _ = whole(stars[["r", "g"]], rows.layout, errors=table)
        np.testing.assert_array_equal(block.errors, errors)
    assert Source("stars.csv", errors=errors).describe() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": ERRORS}, "column 'r' in row 250 is 0"),
        ({"errors": {"g": "g_err"}}, "'r', 'r_err' has none"),
        ({"errors": ERRORS | {"z": "g_err"}}, "names 'z'"),
        ({"errors": {"g": "r", "r": "r_err"}}, "both"),
        ({"errors": {"g": "g_err", "r": "kind"}, "exclude": "r_err"}, "must hold numbers"),
        ({"errors": ERRORS, "transform": {"r": "log10"}}, "cannot have the transform"),
        ({"errors": np.ones((299, 4))}, "299 rows"),
        ({"errors": np.ones((300, 3))}, "shaped like"),
        ({"errors": "g_err"}, "must map"),
    ],
)
def test_mistakes_are_named(whole, stars, options, message):
    stars.loc[250, "r_err"] = 0
    with pytest.raises(InvalidValue, match=message):
        whole(stars, **options)


@pytest.mark.parametrize("names", [["g_err", "r_err"], ["g", "r"]])
def test_a_table_of_errors_is_matched_by_its_index(whole, stars, names):
    stars = stars.set_axis([f"star {i}" for i in range(len(stars))])
    errors = stars[["g_err", "r_err"]].set_axis(names, axis=1)
    block, _ = whole(stars[["g", "r"]], errors=errors.sample(frac=1, random_state=0))
    np.testing.assert_allclose(block.errors, errors)
    with pytest.raises(InvalidValue, match="errors"):
        whole(stars[["g", "r"]], errors=errors.rename({"star 3": "another"}))


def test_beside_an_index_that_repeats_another_index_is_ambiguous(whole, stars):
    data = stars[["g", "r"]].set_axis(np.arange(len(stars)) % 100)
    errors = stars[["g_err", "r_err"]]
    for given in {"errors": errors}, {"sample_weight": stars.g_err}:
        with pytest.raises(InvalidValue, match="repeats labels"):
            whole(data, **given)
    np.testing.assert_allclose(whole(data, errors=errors.set_axis(data.index))[0].errors, errors)
