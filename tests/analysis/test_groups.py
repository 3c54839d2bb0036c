"""A group that has no rows keeps its place."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dsom
from dsom import measures
from dsom.cli import main
from dsom.io.readers import blocks

TABLE = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["a", "b"])
MAP = dsom.SOM((2, 2), schedule=dsom.Cooling(2)).fit(TABLE).map_
DOSE = pd.Categorical(["low"] * 20 + ["high"] * 40, ["low", "medium", "high"])


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "block_edges", lambda n, _: sorted({0, n // 3, n}))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", ["values", "series", "column", "file"])
def test_an_unused_category_is_a_line_of_zeros_in_its_own_place(form):
    X, by = TABLE.assign(dose=DOSE), {"values": DOSE, "series": pd.Series(DOSE)}.get(form, "dose")
    if form == "file":
        X.to_parquet("x.parquet")
        X = "x.parquet"
    counts = measures.unit_counts(MAP, X, by)
    assert counts[counts.dims[0]].values.tolist() == ["low", "medium", "high"]
    assert_array_equal(counts.sum(["row", "col"]), [20, 0, 40])
    figures = measures.unit_statistics(MAP, X, "a", by=by)
    assert_array_equal(figures["count"], counts)
    assert figures["median"][1].isnull().all()
    field = xr.DataArray(np.ones((60, 3)), dims=["time", "x"])
    assert_array_equal(measures.unit_statistics(MAP, X, field, by=by)["count"][..., 0], counts)


def test_the_categories_of_files_are_united():
    TABLE[:20].assign(dose=pd.Categorical(["a"] * 20, ["a", "b"])).to_parquet("1.parquet")
    TABLE[20:].assign(dose=pd.Categorical(["d"] * 40, ["c", "d"])).to_parquet("2.parquet")
    counts = measures.unit_counts(MAP, "*.parquet", "dose").sum(["row", "col"])
    assert counts.to_series().to_dict() == {"a": 20, "b": 0, "c": 0, "d": 40}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("data", ["in", "in/*", "in/1.{0} in/2.{0} in/3.{0}"])
def test_a_file_with_no_rows_is_a_line_of_zeros(suffix, data, tmp_path):
    (tmp_path / "in").mkdir()
    for i, part in enumerate([TABLE[:20], TABLE[:0], TABLE[20:]], 1):
        getattr(part, f"to_{suffix}")(f"in/{i}.{suffix}", index=False)
    paths = data.format(suffix).split()
    assert_array_equal(measures.unit_counts(MAP, paths, "file").sum(["row", "col"]), [20, 0, 40])
    MAP.save("map.zip")
    assert main(["tabulate", "map.zip", *paths, "--by", "file", "--output", "out.csv"]) == 0
    totals = pd.read_csv("out.csv").fillna(-1).groupby("file")[["count", "share"]].sum()
    assert totals.to_numpy() == pytest.approx(np.array([[20, 1], [0, 0], [40, 1]]))
