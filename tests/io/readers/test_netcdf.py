import json
from dataclasses import replace

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dsom
from dsom.errors import InvalidValue
from dsom.io.layout import ATTRIBUTE, Layout
from dsom.io.readers import capacity, open_rows
from dsom.io.source import Source
from dsom.io.units import same_units

VALUES = np.random.default_rng(0).uniform(1, 9, (24, 3)).astype("float32")
COORDS = {"time": pd.date_range("2000-01-01", periods=24, freq="MS"), "lat": [0.0, 10, 20]}
FIELD = xr.DataArray(VALUES, COORDS, name="t", attrs={"units": "K"})


def write(path, dtype, attrs, times=range(24), units="days since 2000-01-01", **time_attrs):
    """A file with two wild stored values, whose last row was never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 24)
        file.createDimension("lat", 3)
        time = file.createVariable("time", "f8", "time")
        time.setncatts({"units": units, **time_attrs})
        time[:] = times
        variable = file.createVariable("t", dtype, ("time", "lat"))
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[:23] = VALUES[:23]
        variable[0, :2] = [-100, 100]
    return path


@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("f4", {}),
        ("i4", {}),
        ("f4", {"valid_range": np.float32([0, VALUES.max()])}),
        ("f8", {"valid_min": 0.0}),
        ("i2", {"valid_max": np.int16(8)}),
        ("i2", {"valid_range": np.int16([1, 8]), "scale_factor": -0.1, "add_offset": 273.15}),
        ("i2", {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}),
    ],
)
def test_invalid_values_are_missing_as_in_netcdf4(dtype, attrs, tmp_path, read):
    path = write(tmp_path / "x.nc", dtype, attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["t"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[23]).all()
    with xr.open_dataset(path) as opened:
        for X in path, opened, opened.t, opened.chunk(time=12), xr.load_dataset(path):
            assert_allclose(read(open_rows(X)), expected, rtol=1e-6)


def test_limits_do_not_outlive_a_conversion(tmp_path, read):
    field = xr.load_dataarray(write(tmp_path / "x.nc", "f4", {"valid_range": [0.0, 10]}))[1:23]
    assert_array_equal(read(open_rows(field + 273)), VALUES[1:23] + 273)
    field += 273
    with pytest.raises(InvalidValue, match="drop_encoding"):
        read(open_rows(field))
    assert_array_equal(read(open_rows(field.drop_encoding())), VALUES[1:23] + 273)


def test_saved_anomalies_do_not_lose_their_negative_half(tmp_path, read):
    rain = np.random.default_rng(0).uniform(0, 9, (100, 5))
    field = xr.DataArray(rain, dims=("time", "x"), name="rain", attrs={"valid_min": 0.0})
    field.copy(data=rain - 4).to_netcdf(tmp_path / "anomalies.nc")
    with pytest.raises(InvalidValue, match=r"valid_min.*drop_encoding"):
        read(open_rows(tmp_path / "anomalies.nc"))
    opened = xr.load_dataarray(tmp_path / "anomalies.nc")
    assert_array_equal(read(open_rows(opened.drop_encoding())), rain - 4)
    field.copy(data=np.where(rain < 7, -9, rain)).to_netcdf(tmp_path / "coded.nc")
    assert_array_equal(np.isnan(read(open_rows(tmp_path / "coded.nc"))), rain < 7)


def test_a_map_of_the_first_edition_reads_as_it_did_and_says_what_changed(tmp_path, read):
    path = write(tmp_path / "x.nc", "f4", {"valid_max": 10.0})
    new = open_rows(path).layout
    stored = new.to_dataset(np.zeros((1, 3)), ["row"])
    about = {k: v for k, v in json.loads(stored.attrs[ATTRIBUTE]).items() if k != "edition"}
    old, _ = Layout.from_dataset(stored.assign_attrs({ATTRIBUTE: json.dumps(about)}))
    assert read(open_rows(path, layout=old))[0, 1] == 100
    assert np.isnan(read(open_rows(path, layout=new))[0, 1])
    assert "valid_range" in old.newly_read(new)
    assert new.newly_read(new) is None


@pytest.mark.parametrize(
    ("how", "second"),
    [
        ({"units": "months since 1960-01-01"}, "1960-02-01"),
        ({"units": "months since 1960-1-1", "calendar": "360"}, "1960-02-01"),
        ({"units": "years since 1950"}, "1.0"),
        ({"times": np.ma.masked_equal(range(24), 23)}, "2000-01-02"),
        ({"times": np.ma.masked_equal(range(24), 5), "calendar": "noleap"}, "1.0"),
    ],
)
def test_times_that_xarray_refuses_are_read(how, second, tmp_path, cli, predicted):
    cli("train", write(tmp_path / "x.nc", "f4", {"valid_range": [0.0, 10]}, **how))
    table = predicted("x.nc")
    assert (len(table), str(table.time[1])[:10], table.unit[23]) == (24, second, -1)
    cli("predict", "run.zarr", "x.nc", "--output", "out.nc")


def test_variables_in_groups_are_read(tmp_path, read):
    path = tmp_path / "x.nc"
    xr.Dataset(coords=COORDS).to_netcdf(path)
    FIELD.drop_vars(COORDS).to_netcdf(path, "a", group="air/low")
    rows = open_rows(path)
    assert_array_equal(read(rows), VALUES)
    assert (rows.passthrough, rows.layout.describe(1)) == (("time",), "t at lat=10")
    (FIELD * 2).to_netcdf(path, "a", group="sea")
    with pytest.raises(InvalidValue, match=r"'air/low/t', 'sea/t'.*--variable"):
        open_rows(path)
    for variable in "sea", "sea/t", "/sea/t":
        rows = open_rows(Source(path, variable=variable))
        assert rows.left_out == {"air/low/t": "in another group"}
        assert_array_equal(read(open_rows(path, layout=rows.layout)), VALUES * 2)


def test_a_file_for_each_variable_and_year_is_one_data_set(tmp_path, read, cli):
    both = xr.Dataset({"t": FIELD, "u": FIELD + 1})
    for year, part in both.groupby("time.year"):
        for name in both:
            part[[name]].assign(land=part.lat > 5).to_netcdf(tmp_path / f"{name}_{year}.nc")
    rows = open_rows(tmp_path / "*.nc")
    assert_array_equal(read(rows), np.hstack([VALUES, VALUES + 1]))
    assert_array_equal(read(open_rows(tmp_path, layout=rows.layout)), read(rows))
    assert_array_equal(rows.samples.coords["time"], FIELD.time)
    cli("train", "*.nc")
    (tmp_path / "u_2000.nc").unlink()
    assert "2 of 't', 1 of 'u'" in cli("train", "*.nc", fails=True)
    assert_array_equal(read(open_rows(Source(tmp_path, variable="t"))), VALUES)
    with pytest.raises(InvalidValue, match="same coordinates"):
        open_rows([tmp_path / "t_2000.nc", tmp_path / "u_2001.nc"])


def test_other_units_are_refused(tmp_path, cli):
    FIELD.to_netcdf("a.nc")
    FIELD.assign_attrs(units="degC").to_netcdf("b.nc")
    assert "b.nc: t is in 'degC'" in cli("train", "*.nc", fails=True)
    FIELD.drop_attrs().to_netcdf("0.nc")
    assert "b.nc: t is in 'degC'" in cli("train", "*.nc", fails=True)
    cli("train", "a.nc")
    assert "'K'" in cli("predict", "run.zarr", "b.nc", "--output", "x.csv", fails=True)
    layout = open_rows(FIELD.assign_attrs(units="Pa")).layout
    with pytest.raises(InvalidValue, match=r"'hPa'.*'Pa'"):
        open_rows(FIELD.assign_attrs(units="hPa"), layout=layout)


def test_spellings_of_units_agree():
    kinds = [
        ["K", "kelvin", "degK", "deg_K", "°K"],
        ["degC", "degrees_Celsius", "°C", "Celsius"],
        ["m/s", "m s-1", "m s**-1", "meters/second", "m.s^-1"],
        ["kg/m2/s", "kg m-2 s-1", "kg/m²/s", "kg m⁻² s⁻¹"],
        ["hPa", "millibars"],
        *([each] for each in ("Pa", "m", "mm", "m s", "1", "1e-3", "%", "0.1 m", "g/kg")),
    ]
    labelled = [(i, units) for i, kind in enumerate(kinds) for units in kind]
    wrong = [(a, b) for i, a in labelled for j, b in labelled if same_units(a, b) != (i == j)]
    assert wrong == []
    assert same_units("K", None)


def test_a_raster_asks_for_its_sample_dimensions(cli):
    raster = xr.DataArray(VALUES.T.reshape(3, 4, 6).copy(), dims=("band", "y", "x"), name="r")
    raster[:, 0, 0] = np.nan
    with pytest.raises(InvalidValue, match=r"sample_dims=\['y', 'x'\]"):
        dsom.SOM((2, 2)).fit(raster)
    raster.to_netcdf("x.nc")
    assert "--sample-dims y x" in cli("train", "x.nc", fails=True)
    cli("train", "x.nc", "--sample-dims", "y", "x")
    for name, how in ("out.nc", {}), ("out.zarr", {"consolidated": False}):
        cli("predict", "run.zarr", "x.nc", "--output", name)
        out = xr.load_dataset(name, **how)
        for each in out.unit, out.row, out.col:
            assert (each.encoding["_FillValue"], each.isnull().sum()) == (-1, 1)


@pytest.mark.parametrize("coords", [{}, {"row": [5, 6, 7, 8]}])
def test_a_rasters_own_row_and_col_do_not_replace_the_maps(coords, cli):
    xr.DataArray(VALUES.reshape(4, 6, 3), coords, ("row", "col", "band")).to_netcdf("x.nc")
    cli("train", "x.nc", "--sample-dims", "row", "col")
    cli("predict", "run.zarr", "x.nc", "--output", "out.nc")
    out = xr.load_dataset("out.nc")
    assert out.unit.dims == ("input_row", "input_col")
    assert_array_equal(out.unit, 2 * out.row + out.col)


def test_a_renamed_dimension_is_named_with_the_maps():
    layout = open_rows(Source(FIELD)).layout
    with pytest.raises(InvalidValue, match=r"\.rename\(latitude='lat'\)"):
        open_rows(FIELD.rename(lat="latitude"), layout=layout)


def test_a_remote_file_is_read_afresh_once_replaced(tmp_path, website, read):
    for factor in 1, 2:
        (FIELD * factor).to_netcdf(tmp_path / "x.nc")
        for url in f"{website}/x.nc", f"{website}/x.nc?token=a*b":
            assert_array_equal(read(open_rows(url)), VALUES * factor)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_from_a_server_that_lists_nothing(version, tmp_path, website, read):
    FIELD.to_zarr(tmp_path / "a.zarr", zarr_format=version)
    assert_array_equal(read(open_rows(f"{website}/a.zarr")), VALUES)
    FIELD.to_zarr(tmp_path / "b.zarr", zarr_format=version, consolidated=False)
    with pytest.raises(InvalidValue, match="--variable"):
        open_rows(f"{website}/b.zarr/")
    rows = open_rows(Source(f"{website}/b.zarr", variable="t"))
    assert_array_equal(read(rows), VALUES)
    assert rows.layout.describe(1) == "t at lat=10"


def test_a_chunk_too_large_for_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "SURELY_FITS", 0)
    monkeypatch.setattr(capacity, "_memory_per_thread", lambda: VALUES.nbytes)
    FIELD.to_zarr(tmp_path / "x.zarr", consolidated=False)
    with pytest.raises(InvalidValue, match="smaller chunks"):
        open_rows(tmp_path / "x.zarr")


@pytest.mark.parametrize(
    "option",
    [{"transform": {"a": "log10"}}, {"compensate": True}, {"decimal": ","}, {"categorical": ["a"]}],
)
def test_any_reading_option_makes_a_difference(option):
    plain = Layout.plain(3)
    other = replace(plain, options=option)
    assert plain.difference(other).startswith(f"{next(iter(option))} was None")
    assert other.difference(replace(plain, options=option | {"exclude": ["id"]})) is None


@pytest.mark.parametrize("version", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("records", [(), ("t",), ("flag", "t")])
def test_a_classic_file_is_refused_wherever_it_is_cut_short(whole, tmp_path, version, records):
    values, path = np.int16(VALUES), tmp_path / "t.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{version}") as root:
        root.title, root.levels = "odd", np.int16([1, 2, 3])
        root.createDimension("time", None if records else 24)
        root.createDimension("lat", 3)
        root.createVariable("lat", "f8", ["lat"])[:] = COORDS["lat"]
        if "flag" in records:
            root.createVariable("flag", "i1", ["time"])[:] = np.ones(24)
        root.createVariable("t", "i2", ["time", "lat"])[:] = values
        root["t"].units = "K"
    stored = path.read_bytes()
    end = stored.rindex(values[-1].astype(">i2").tobytes()) + 6
    path.write_bytes(stored[:end])  # The padding after it holds no value.
    assert_array_equal(whole(path, variable="t")[0].values, values)
    for length in (*range(8, end, 13), end - 1):
        path.write_bytes(stored[:length])
        with pytest.raises(dsom.DsomError):
            whole(path, variable="t")
