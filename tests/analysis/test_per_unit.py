import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dsom
from dsom import measures
from dsom.analysis import grouped
from dsom.io.readers import blocks, open_rows
from dsom.io.rows import Block


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "block_edges", lambda n, _: sorted({0, n // 7, n // 2, n}))


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.normal(size=(300, 3)), columns=["g", "r", "i"], index=range(600, 0, -2)
    )
    table.loc[rng.random(300) < 0.2, "r"] = 99
    table.iloc[5] = np.nan
    table["z"] = np.where(rng.random(300) < 0.1, 99, 1e9 + rng.random(300))
    table["kind"] = np.where(table["g"] > 0, "star", "galaxy")
    return table


@pytest.fixture
def som(table):
    source = dsom.Source(table, exclude="z", label="kind", missing=99)
    return dsom.SOM((3, 4), schedule=dsom.Cooling(5)).fit(source)


@pytest.fixture
def field():
    time = pd.date_range("2000", periods=48, freq="MS")
    values = np.random.default_rng(0).normal(size=(48, 3, 2))
    values[:, 0, 0] = values[7, 2, 1] = np.nan
    coords = {"time": time, "lat": [1, 2, 3], "lon": [5, 6]}
    return xr.DataArray(values, coords, name="t", attrs={"units": "K"})


def test_means_and_spreads_match_pandas_without_the_declared_missing(som, table):
    found = measures.unit_statistics(som, table, ["z", "r"])
    for name in "z", "r":
        groups = table[name].replace(99, np.nan).groupby(som.predict(table))
        spread = groups.std(ddof=0).where(groups.count() > 1)
        for key, expected in (
            ("count", groups.count()),
            ("std", spread),
            ("median", groups.median()),
        ):
            assert_allclose(found[key].sel(column=name).values.ravel(), expected.drop(-1), 1e-5)
        assert_allclose(
            found["mean"].sel(column=name).values.ravel(), groups.mean().drop(-1), 1e-12
        )


def test_values_may_be_given_beside_the_data_and_weighted():
    map, X = dsom.Map.from_weights([[[0], [5], [9]]]), [[0], [1], [9], [0]]
    found = measures.unit_statistics(map, X, [1, 5, 7, 100], sample_weight=[3, 1, 2, 0])
    assert_array_equal(found["count"], [[4, 0, 2]])
    assert_allclose(found["mean"], [[2, np.nan, 7]])
    assert_allclose(found["std"], [[3**0.5, np.nan, np.nan]])
    assert_allclose(found["median"], [[1, np.nan, 7]])
    assert measures.majority_labels(map, X, ["b", "a", "c", "b"]).tolist() == [["b", None, "c"]]
    assert measures.purity(map, [["b", None, "c"]], [[0], [5], [9], [9]], list("bbcb")) == 0.5


@pytest.mark.parametrize(
    "form", [pd.DataFrame, lambda t: t.astype({"kind": "category"}), dd.from_pandas]
)
def test_counts_by_label_match_a_crosstab(som, table, form):
    table = table.reset_index(drop=True)
    table.loc[:20, "kind"] = None
    expected = pd.crosstab(table["kind"], som.predict(table))
    found = measures.unit_counts(som, form(table))
    assert found["kind"].values.tolist() == ["galaxy", "star"]
    assert_array_equal(found.values.reshape(2, 12), expected)


def test_counts_by_file_are_each_files_dataloads(som, table, tmp_path):
    parts = {"a.parquet": table[:100], "b.parquet": table[100:]}
    for name, part in parts.items():
        part.to_parquet(tmp_path / name)
    found = measures.unit_counts(som, tmp_path, "file")
    for name, part in parts.items():
        assert_array_equal(found.sel(file=str(tmp_path / name)), measures.dataloads(som, part))


def test_counts_by_season_follow_the_time_coordinate(field):
    som = dsom.SOM((2, 2), schedule=dsom.Cooling(3)).fit(field)
    found = measures.unit_counts(som, field, "time.season")
    winter = field.sel(time=field["time.season"] == "DJF")
    assert_array_equal(found.sel(season="DJF"), measures.dataloads(som, winter))
    assert found.equals(measures.unit_counts(som, field.chunk(time=10), field["time.season"]))


def test_unsuitable_columns_are_refused(som, table, monkeypatch):
    monkeypatch.setattr(grouped, "MOST_COUNTS", 1000)
    for call, column, message in [
        (measures.unit_statistics, "kind", "not numeric"),
        (measures.unit_statistics, "absent", "no column 'absent'"),
        (measures.unit_statistics, [1, 2], r"one value per row \(300"),
        (measures.unit_statistics, np.full(300, np.inf), "infinity"),
        (measures.unit_counts, "z", "too many"),
    ]:
        with pytest.raises(dsom.DsomError, match=message):
            call(som, table, column)


def test_imputation_fills_only_the_gaps(som, table, tmp_path):
    before, expected, gaps = table.copy(), measures.impute(som, table), table["r"] == 99
    pd.testing.assert_frame_equal(expected.assign(r=expected["r"].mask(gaps, 99)), table)
    assert expected["r"][gaps].between(-3, 3).all()
    pd.testing.assert_frame_equal(table, before)
    lazy = measures.impute(som, dd.from_pandas(table.iloc[:, ::-1], npartitions=3, sort=False))
    assert_allclose(lazy.compute()["r"], expected["r"])
    features = ["g", "r", "i"]
    table.to_parquet(tmp_path / "t.parquet")
    assert_allclose(measures.impute(som, tmp_path / "t.parquet")[features], expected[features])
    array = da.from_array(table[features].to_numpy(), 70)
    assert_allclose(measures.impute(som, array).compute(), expected[features])


@pytest.mark.parametrize("lazy", [False, True])
def test_an_imputed_field_keeps_its_labels_and_its_land(field, lazy):
    som = dsom.SOM((2, 2), schedule=dsom.Cooling(3)).fit(field)
    expected = field.copy()
    found = measures.impute(som, field.chunk() if lazy else field)
    expected[7, 2, 1] = float(found[7, 2, 1])
    assert abs(expected[7, 2, 1]) < 1
    assert bool(found.chunks) == lazy
    xr.testing.assert_identical(found, expected)


@pytest.mark.parametrize("transform", ["arcsinh:5", "log10", "log1p", "logicle"])
def test_imputed_values_are_in_the_inputs_own_units(transform):
    table = pd.DataFrame(np.random.default_rng(0).lognormal(3, size=(60, 2)), columns=["a", "b"])
    table.loc[:9, "b"], table["kind"] = np.nan, ["x", "y"] * 30
    source = dsom.Source(table, transform={"b": transform}, categorical="kind")
    som = dsom.SOM((2, 2), schedule=dsom.Cooling(3)).fit(source)
    filled = measures.impute(som, table)
    pd.testing.assert_frame_equal(filled[10:], table[10:], check_exact=True)
    read_again = Block.concatenate(*open_rows(filled, layout=som.map_.layout).resident).values[:, 1]
    assert_allclose(read_again[:10], read_again[10:].mean(), atol=read_again[10:].std() / 2)


def test_imputation_trusts_the_values_with_small_errors():
    rows = np.random.default_rng(0).normal(np.repeat([[0], [10]], 50, axis=0), 0.1, (100, 3))
    table = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(ea=0.1, eb=0.1, ec=0.1)
    som = dsom.KMeans(2).fit(dsom.Source(table, errors={"a": "ea", "b": "eb", "c": "ec"}))
    torn = table[:2].assign(a=0.0, b=10.0, c=np.nan, ea=[0.1, 9], eb=[9, 0.1])
    assert_allclose(measures.impute(som, torn)["c"], [0, 10], atol=0.1)
