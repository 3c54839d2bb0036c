"""Export, and the commands that read a map."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dsom
from dsom.analysis.outliers import outliers
from dsom.cli import main

TABLE = pd.DataFrame(np.random.default_rng(0).random((80, 3)), columns=["a", "b", "c"])
TABLE.iloc[5] = np.nan


@pytest.fixture(autouse=True)
def exported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(cluster="mine").to_parquet("x.parquet")
    som = dsom.SOM((3, 4), schedule=dsom.Cooling(4), store="run")
    som.fit(dsom.Source("x.parquet", label="cluster"))
    assert run("export run --output map.zip") == 0
    capsys.readouterr()


def run(line):
    return main(line.split())


def test_a_saved_map_stands_for_its_run(capsys):
    measures = []
    for name in "run", "map.zip":
        assert run(f"inspect {name} --json --data x.parquet") == 0
        measures.append(json.loads(capsys.readouterr().out)["measures"])
        assert run(f"predict {name} x.parquet --output {name}.csv") == 0
        assert run(f"tabulate {name} x.parquet --clusters 2 --output {name}.parquet") == 0
        assert run(f"inspect {name}") == 0
        assert "'cluster' (the label)" in capsys.readouterr().out
    assert measures[0] == measures[1]
    assert pd.read_csv("run.csv").equals(pd.read_csv("map.zip.csv"))
    assert pd.read_parquet("run.parquet").equals(pd.read_parquet("map.zip.parquet"))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "nc", "zarr"])
def test_predict_adds_what_python_gives(suffix):
    trained = replace(dsom.load("map.zip"), outlier_limits=np.linspace(0.5, 2, 12).reshape(3, 4))
    trained.save("map.zip")
    more = "--clusters 3 --outliers --embed --nearest 3"
    assert run(f"predict map.zip x.parquet --output out.{suffix} {more}") == 0
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "zarr": xr.open_zarr}
    found = read.get(suffix, xr.load_dataset)(f"out.{suffix}")
    units, distances = (each[:, 2] for each in trained.nearest(TABLE, 3))
    labels = dsom.measures.clusters(trained, n_clusters=3).labels.ravel()
    clusters = np.where(units < 0, -1, labels[trained.predict(TABLE)])
    assert_array_equal(np.nan_to_num(found["cluster"], nan=-1), clusters)
    assert_array_equal(np.nan_to_num(found["unit_3"], nan=-1), units)
    assert_allclose(found["distance_3"], distances)
    assert_array_equal(found["outlier"], outliers(trained, TABLE))
    assert_allclose(np.transpose([found["embed_row"], found["embed_col"]]), trained.embed(TABLE))
    assert "input_cluster" in found


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export run --output map.zip", "--overwrite"),
        ("export run --output run/zarr.json --overwrite", "would change RUN"),
        ("predict map.zip x.parquet --output o.csv --checkpoint 0", "no checkpoints"),
        ("predict map.zip x.parquet --output o.csv --nearest 13", "from 1 to the map's 12"),
        ("predict x.parquet x.parquet --output o.csv", "not a saved map"),
    ],
)
def test_misuse_is_refused_with_its_cause(line, cause, capsys):
    assert run(line) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["heavy", "heavy.zip"])
def test_data_is_weighted_as_in_training_or_said_to_be_unweighted(name, capsys):
    TABLE.assign(w=np.where(TABLE["a"] > 0.7, 9, 0.01)).to_parquet("w.parquet")
    assert run("train w.parquet --sample-weight w --shape 3x3 --epochs 4 --store heavy") == 0
    assert run("export heavy --output heavy.zip") == 0
    capsys.readouterr()
    assert run(f"inspect {name} --json --data w.parquet") == 0
    found = json.loads(capsys.readouterr().out)
    error = found["quantization_error"]
    assert found["measures"]["quantization_error"] == pytest.approx(error, rel=1e-4)
    for data, words in ("w", "are weighted by"), ("x", "are unweighted"):
        assert run(f"inspect {name} --data {data}.parquet") == 0
        assert words in capsys.readouterr().out
        assert run(f"report {name} --data {data}.parquet --output {data}.html") == 0
        page = Path(f"{data}.html").read_text()
        assert words in page
        assert (f"lies {error:.4g} from" in page) == (data == "w")


@pytest.mark.parametrize("name", ["heavy", "heavy.zip"])
def test_a_table_is_weighted_as_in_training(name, capsys):
    TABLE.assign(w=np.where(TABLE["a"] > 0.7, 9, 0.01)).to_parquet("w.parquet")
    assert run("train w.parquet --sample-weight w --shape 3x3 --epochs 4 --store heavy") == 0
    assert run("export heavy --output heavy.zip") == 0
    assert run(f"tabulate {name} w.parquet --output w.csv") == 0
    assert "are weighted by 'w'" in capsys.readouterr().err
    assert_allclose(pd.read_csv("w.csv")["count"], dsom.load("heavy.zip").hits.ravel(), 1e-6)
    assert run(f"tabulate {name} x.parquet --output x.csv") == 0
    assert "are unweighted" in capsys.readouterr().err
    assert pd.read_csv("x.csv")["count"].sum() == 79


@pytest.mark.parametrize("name", ["codebook.csv", "map.cod", "map.NPY", "map.nc", "map.pkl"])
def test_a_map_is_not_saved_under_another_formats_suffix(name, capsys):
    assert run(f"export run --output {name}") == 1
    assert "end the name in .zip" in capsys.readouterr().err
    with pytest.raises(dsom.DsomError, match="zip"):
        dsom.load("map.zip").save(name)
    assert not Path(name).exists()


@pytest.mark.parametrize(("cap", "is_cut_short"), [(1, True), (300, False)])
def test_k_means_is_told_with_its_cap_and_with_no_lattice(cap, is_cut_short, capsys):
    assert run(f"train x.parquet --rule kmeans --n-clusters 7 --max-iter {cap} --store k") == 0
    assert ("raise --max-iter" in capsys.readouterr().out) == is_cut_short
    assert run("export k --output k.zip") == 0
    for name in "k", "k.zip":
        assert run(f"inspect {name}") == 0
        printed = capsys.readouterr().out
        assert "7 centres" in printed
        assert not re.findall(r"1 x 7|\brect\b|sigma|\blattice\b", printed)
