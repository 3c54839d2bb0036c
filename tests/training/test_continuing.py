import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dsom
from benchmarks.workloads import catalogue
from dsom import KMER, SOM, Cooling, DsomError, KMeans, Source
from dsom.cli import main
from dsom.service.staging import stored_job
from dsom.store import RunStore
from tests import references

FIRST, SECOND = np.split(catalogue(8000).astype(float), 2)


@pytest.mark.parametrize("estimator", [SOM(), SOM((8, 8), algorithm="sequential"), KMER((6, 6))])
def test_continuing_on_as_much_data_again_keeps_most_winners(estimator):
    old = clone(estimator).set_params(lattice="hex").fit(FIRST)
    later = clone(type(old)(init=old, algorithm=old.algorithm)).fit(SECOND)
    assert (later.predict(FIRST) == old.predict(FIRST)).mean() > 0.7
    assert (later.map_.lattice, later.sigma_) == (old.map_.lattice, old.sigma_)
    assert (later.history_.sigma == old.sigma_).all()


def test_a_continued_map_keeps_its_reading_and_scaling():
    def table(rows):
        return pd.DataFrame(rows[:, :3], columns=["a", "b", "c"]).assign(kind=1.0)

    old = SOM((3, 3), schedule=Cooling(4)).fit(Source(table(FIRST), label="kind", missing=-9))
    shifted = table(SECOND * 3).assign(c=-9.0).iloc[:, ::-1]
    later = SOM(init=old.map_).fit(shifted).map_
    assert later.layout.names == ("a", "b", "c")
    assert_array_equal(later.scaler.factor, old.map_.scaler.factor)
    assert_allclose(later.weights[..., 2], old.weights_[..., 2])  # No new row has that column.


def test_a_run_is_continued_into_a_store_that_knows_its_start(tmp_path):
    SOM((3, 3), schedule=Cooling(3, end=0.7), store=tmp_path / "old").fit(FIRST)
    run = dsom.open_run(tmp_path / "old")
    later = SOM(init=run, schedule=Cooling(2, end=0.5), store=tmp_path / "new").fit(SECOND)
    assert_allclose(later.history_.sigma, [0.7, 0.5])
    with pytest.raises(DsomError, match="init was map"):
        clone(later).set_params(init=later).fit(SECOND)


def test_kmeans_continues_any_map_with_as_many_centres():
    som = SOM((2, 3), schedule=Cooling(3)).fit(FIRST)
    assert KMeans(init=som).fit(FIRST).cluster_centers_.shape == (6, 8)


@pytest.mark.parametrize(
    "setting", [{"shape": (4, 4)}, {"lattice": "hex"}, {"scale": "range"}, {"feature_weights": [1]}]
)
def test_a_setting_that_contradicts_the_map_is_refused(setting):
    old = SOM((3, 3), schedule=Cooling(1)).fit(FIRST)
    with pytest.raises(DsomError, match=f"keeps its own {next(iter(setting))}"):
        SOM(init=old, **setting).fit(SECOND)


@pytest.mark.parametrize("gaps", [False, True])
def test_partial_fit_adds_each_batch_to_the_winners_sums(gaps):
    rows = np.where(gaps & (np.arange(8) == np.arange(600)[:, None] % 20), np.nan, FIRST[:600])
    som, pulls = SOM((3, 4), schedule=Cooling(4, end=0.8)), references.neighborhood((3, 4), 0.8)
    assert_array_equal(som.partial_fit(rows[:200]).weights_, clone(som).fit(rows[:200]).weights_)
    winners = som.predict(rows[:200])
    for past in (400, 600):
        winners = np.r_[winners, som.predict(rows[past - 200 : past])]
        h, seen = pulls[:, winners], rows[:past]
        expected = h @ np.nan_to_num(seen) / (h @ ~np.isnan(seen))
        som.partial_fit(rows[past - 200 : past])
        assert_allclose(som.weights_.reshape(12, 8), expected, atol=1e-5)
    assert_array_equal(som.map_.hits.ravel(), np.bincount(winners, minlength=12))
    assert som.history_.sizes["epoch"] == 6


def test_partial_fit_goes_on_from_the_map_in_init():
    old = SOM((6, 6)).fit(FIRST)
    later = SOM(init=old.map_).partial_fit(SECOND[:20])
    assert_array_equal(later.weights_, old.partial_fit(SECOND[:20]).weights_)


def test_partial_fit_refuses_a_fill_value_and_changes_nothing():
    som = SOM((3, 3)).fit(FIRST)
    with pytest.raises(DsomError, match=r"column 2 has the value 9.97e\+36"):
        som.partial_fit(np.where(np.arange(8) == 2, 9.97e36, SECOND[:1]))
    assert som.map_.hits.sum() == len(FIRST)


def test_a_continued_map_is_not_heated_keeps_rho_and_follows_data_that_has_moved():
    old = KMER((4, 4), rho=4, schedule=Cooling(5, end=0.5)).fit(FIRST)
    later = KMER(init=old, schedule=Cooling(2)).fit(SECOND)
    assert (later.sigma_, later.map_.rho) == (0.5, 4)
    som = SOM((4, 4)).fit(FIRST)
    error = SOM(init=som).fit(SECOND + 3).map_.figures["quantization_error"]
    assert error < 1.25 * som.map_.figures["quantization_error"]


def test_labelled_weights_are_matched_to_the_features_by_name():
    table = pd.DataFrame(FIRST[:, :3], columns=["a", "b", "c"])
    centres = KMeans(3, init=table[:3]).fit(table).cluster_centers_
    assert_array_equal(KMeans(3, init=table.iloc[:3, ::-1]).fit(table).cluster_centers_, centres)
    field = xr.DataArray(FIRST.reshape(-1, 2, 4), {"lat": [0, 9]}, ("time", "lat", "lon"))
    start = SOM((2, 2), schedule=Cooling(1)).fit(field).map_.to_xarray().weights
    plain, flipped = (SOM(init=w, schedule=Cooling(1)) for w in (start, start[:, :, ::-1]))
    assert_array_equal(flipped.fit(field).weights_, plain.fit(field).weights_)


def test_a_map_without_sums_starts_from_its_weights_times_its_hits():
    kmeans = KMeans(2).fit([[0.0], [2], [10]]).partial_fit([[7.0], [4]], sample_weight=[2, 1])
    assert_allclose(np.sort(kmeans.cluster_centers_.ravel()), [2, 8])


def test_partial_fit_is_only_for_rules_that_have_sums_and_for_no_store(tmp_path):
    assert not hasattr(KMER(), "partial_fit")
    assert not hasattr(SOM(algorithm="sequential"), "partial_fit")
    with pytest.raises(DsomError, match="store=None"):
        SOM(store=tmp_path / "run").partial_fit(FIRST)


def test_a_default_that_is_spelled_out_is_obeyed_or_refused():
    how = {"lattice": "hex", "neighborhood": "bubble", "scale": "standard", "schedule": Cooling(2)}
    old = SOM((3, 4), **how).fit(FIRST)
    for learn in SOM.fit, SOM.partial_fit:
        assert learn(clone(SOM(init=old)), SECOND).map_.neighborhood == "bubble"
        asked = clone(SOM(init=old, neighborhood="gaussian"))
        assert learn(asked, SECOND).map_.neighborhood == "gaussian"
        for name, value in ("lattice", "rect"), ("scale", None):
            with pytest.raises(DsomError, match=f"keeps its own {name}"):
                learn(SOM(init=old).set_params(**{name: value}), SECOND)
    with pytest.raises(DsomError, match="keeps its own n_clusters, 12"):
        KMeans(8, init=old).fit(SECOND)
    kmer = KMER((4, 4), rho=4, schedule=Cooling(2)).fit(FIRST)
    assert KMER(init=kmer, rho=2, schedule=Cooling(1)).fit(SECOND).map_.rho == 2


def test_the_command_line_obeys_or_refuses_alike(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    how = {"neighborhood": "bubble", "scale": "standard", "schedule": Cooling(2)}
    SOM((3, 4), **how).fit(FIRST).map_.save("map.zip")
    np.save("x.npy", SECOND[:500])

    def train(store, options):
        return main(f"train x.npy --init map.zip --store {store} {options}".split())

    assert train("a", "") == train("b", "--neighborhood gaussian") == 0
    assert [dsom.open_run(store).map.neighborhood for store in "ab"] == ["bubble", "gaussian"]
    assert train("c", "--rule kmeans --n-clusters 8") != 0
    assert "keeps its own n_clusters" in capsys.readouterr().err
    assert train("c", "--rule kmeans") == 0
    assert stored_job(RunStore("c")).spec.shape == (1, 12)


def test_a_map_that_ended_at_range_0_is_continued_there():
    old = SOM((3, 3), schedule=Cooling(3, 0, 0)).fit(FIRST)
    for schedule in "auto", Cooling(2):
        assert (SOM(init=old, schedule=schedule).fit(SECOND).history_.sigma == 0).all()
