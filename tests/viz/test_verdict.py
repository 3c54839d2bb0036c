"""What a report says, as far as that needs no browser."""

import base64
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dsom
from dsom import measures
from dsom.cli import main
from dsom.lattice import Lattice
from dsom.store import journal
from dsom.training.fit import fit
from dsom.viz.account import Account
from dsom.viz.figures import figures
from dsom.viz.frames import frames
from dsom.viz.report import report_html
from dsom.viz.verdict import verdict

X = np.random.default_rng(0).random((600, 2))


@pytest.fixture
def trained(tmp_path):
    """Trains into a store with every checkpoint, and is interrupted at `stop` if that is given."""

    def trained(estimator, X=X, stop=None, **arguments):
        estimator.set_params(store=tmp_path / "run", checkpoint_every=0)

        def stop_early(progress):
            if any((phase.name, phase.epoch) == stop for phase in progress.phases):
                raise KeyboardInterrupt

        if stop is None:
            estimator.fit(X, **arguments)
        else:
            with pytest.raises(KeyboardInterrupt):
                fit(estimator.job(X), stop_early)
        return dsom.open_run(tmp_path / "run")

    return trained


def said(subject):
    account = Account.of(subject)
    return verdict(account, measures.evaluate(account.latest.map))


def slider(subject, data=None):
    return frames(Account.of(subject), data)["frames"]


def counts_in(layer):
    return np.frombuffer(base64.b64decode(layer["counts"]))


def test_a_twist_and_an_unfinished_run_are_named(trained):
    start = Lattice(6, 10).positions.reshape(6, 10, 2).copy()
    start[:, 5:, 1] = 5 - start[:, 5:, 1]
    som = dsom.SOM(init=start, schedule=dsom.Cooling(9, 1, 1))
    run = trained(som, X * [9, 5], ("cooling", 2))
    headline, sound, findings = said(run)
    assert headline == f"The map is folded so far; the run's status is {run.status}."
    assert not sound
    assert "rows 0 to 5, columns" in findings["Order"]


def test_each_checkpoint_has_the_epoch_and_the_hits_of_its_own_map(trained):
    run = trained(dsom.SOM((4, 4), schedule=dsom.Cooling(9, 1, 1)), stop=("cooling", 4))
    last = slider(run, X)[-1]
    three = dsom.SOM((4, 4), schedule=dsom.Cooling(3, 1, 1)).fit(X)
    assert last["caption"].startswith("epoch 4,")  # which measured the map of three updates
    assert_array_equal(counts_in(last["views"]["Hits"]), three.map_.hits.ravel())
    for views in (frame["views"] for frame in slider(run, X)):
        assert views["Hits"]["note"] == "Of all 600 training rows."
        assert views["Hits"]["counts"] == views["Hits of the data given"]["counts"]


@pytest.mark.parametrize(("kind", "lags"), [("interrupted", True), ("monitored", False)])
def test_format_1_names_the_figures_that_are_of_an_earlier_map(kind, lags, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"stores/format-1/{kind}.zip", tmp_path)
    run = dsom.open_run(tmp_path / "run.zarr")
    *earlier, last = slider(run)
    assert earlier
    assert all("an epoch earlier" in frame["caption"] for frame in earlier)
    texts = last["caption"], last["views"]["Hits"]["note"], said(run).findings["Fit"]
    assert ["an epoch earlier" in text for text in texts] == [lags] * 3


def test_a_trial_is_named_with_the_sample_that_it_counts(trained):
    som = dsom.SOM((3, 4), schedule=dsom.Monitor("auto", sample_size=300))
    run = trained(som, stop=("run 1", 3))
    last = slider(run)[-1]
    assert last["caption"].startswith("trial run, epoch")
    assert last["views"]["Hits"]["note"] == "Of a sample of 300 of the 600 training rows."
    assert "no stop has been chosen yet" in said(run).findings["Stop"]


def test_weighted_hits_are_named(trained):
    run = trained(dsom.SOM((2, 2), schedule=dsom.Cooling(2)), sample_weight=np.full(600, 0.3))
    assert "Over all 600 training rows, by weight" in said(run).findings["Fit"]


@pytest.mark.parametrize("criterion", ["auto", "udl"])
def test_the_slider_follows_the_path_to_the_result(trained, criterion, monkeypatch):
    monkeypatch.setattr(journal, "thinned", lambda checkpoints: checkpoints)
    schedule = dsom.Monitor(criterion, width=1, max_epochs=20)
    run = trained(dsom.SOM((4, 4), schedule=schedule))
    account = Account.of(run)
    assert account.n_off_path > 0
    epochs = [int(re.match(r"epoch (\d+)", frame["caption"])[1]) for frame in slider(run)]
    assert len(epochs) > 2
    assert epochs == sorted(set(epochs))
    for checkpoint, _ in account.path:
        ranges = run.result(checkpoint).history["sigma"]
        assert_array_equal(ranges, run.history["sigma"][: len(ranges)])


def test_a_deleted_checkpoint_is_skipped(trained):
    run = trained(dsom.SOM((3, 3), schedule=dsom.Cooling(5)))
    before = [frame["caption"] for frame in slider(run)]
    for checkpoint in run.checkpoints[0], run.checkpoints[-1]:  # The result has a second copy.
        shutil.rmtree(Path(run.store.location, checkpoint.path))
    assert [frame["caption"] for frame in slider(run)] == before[1:]


@pytest.mark.parametrize(
    ("estimator", "remedy"),
    [
        (dsom.SOM((6, 6), schedule=dsom.Monitor("auto", max_epochs=20)), "max_epochs"),
        (dsom.KMeans(20, max_iter=2, n_init=1), "max_iter"),
    ],
)
def test_a_run_that_met_its_cap_was_cut_short(trained, estimator, remedy):
    headline, sound, findings = said(trained(estimator))
    assert headline.endswith("it was cut short.")
    assert not sound
    assert remedy in findings["Stop"]


def test_k_means_has_nothing_of_a_lattice(trained):
    run = trained(dsom.KMeans(4, n_init=1))
    assert said(run).sound
    assert list(slider(run)[-1]["views"]) == ["Hits"]
    text = re.sub(r"(?s)<(script|style|details).*?</\1>|<.*?>", "", report_html(run, X))
    assert not re.findall("fold|lattice|topographic|U-matrix|rect", text)


def test_a_scrambled_map_is_poorly_ordered_with_no_data(trained):
    rows = np.random.default_rng(0).random((600, 30))
    run = trained(dsom.SOM((12, 12), init="sample", schedule=dsom.Cooling(3, 0.1, 0.1)), rows)
    for subject in run, dsom.Map.from_weights(run.map.weights):  # which has no stored error
        assert said(subject)[:2] == ("The map is poorly ordered.", False)


def test_a_map_that_was_trained_for_fit_gives_up_order_with_no_alarm(trained):
    rows = np.random.default_rng(0).normal(size=(2000, 8))
    run = trained(dsom.SOM((8, 8), schedule=dsom.Monitor("fit")), rows)
    shuffled = np.random.default_rng(0).permutation(run.map.weights.reshape(64, 8))
    at_range_0 = replace(run.map, weights=shuffled.reshape(8, 8, 8), sigma=0.0, sums=None)
    for subject in run, at_range_0:
        headline, sound, findings = said(subject)
        assert headline == "The map was trained for fit, and has given up some order."
        assert sound
        assert "nearest two units are adjacent for" in findings["Order"]


def test_a_checkpoint_has_one_number_and_one_epoch_everywhere(trained, capsys):
    som = dsom.SOM((3, 4), schedule=dsom.Cooling(60, 2, 1))
    run = trained(som, stop=("cooling", 40))
    store, shown = run.store.location, slider(run)
    assert len(shown) > 2
    for frame in shown[0], shown[1], shown[-1]:
        assert main(["inspect", store, "--checkpoint", str(frame["checkpoint"])]) == 0
        epoch = re.search(r"(?m)^epochs +(.*)", capsys.readouterr().out)[1]
        assert frame["caption"].startswith(f"epoch {epoch},")
        hits = run.result(frame["checkpoint"]).map.hits
        assert_array_equal(counts_in(frame["views"]["Hits"]), hits.ravel())
    assert main(["status", store]) == 0
    assert re.search(r"(?m)^epochs +(.*)", capsys.readouterr().out)[1] == "40"
    told = f"checkpoint {len(run.checkpoints) - 1}, saved after 40 epochs"
    assert told in said(run).findings["Stop"]


def test_a_report_names_the_transforms():
    table = pd.DataFrame({"a": 1 + X[:, 0], "b": X[:, 1], "c": X[:, 1], "z": X[:, 0]})
    source = dsom.Source(table, label="z", transform={"a": "log10", "b": "arcsinh:5", "z": "log1p"})
    drawn = frames(Account.of(dsom.SOM((2, 2)).fit(source).map_), table)
    assert drawn["features"] == ["log10(a)", "arcsinh(b / 5)", "c"]
    assert "Mean log1p(z)" in drawn["views"]


def test_a_chain_with_one_bend_is_not_folded():
    bent = [[[x, 0] for x in range(8)] + [[x, 1.5] for x in range(7, -1, -1)]]
    assert said(dsom.Map.from_weights(bent)).sound


@pytest.mark.parametrize(("transform", "has_tree"), [("arcsinh:5", True), (None, False)])
def test_cytometry_gets_the_tree(transform, has_tree):
    cells = dsom.Source(pd.DataFrame(100 * X, columns=["CD3", "CD4"]), transform=transform)
    map = dsom.SOM((3, 3), schedule=dsom.Cooling(2)).fit(cells).map_
    assert any("spanning tree" in each["caption"] for each in figures(map, None, None)) == has_tree


def test_each_checkpoint_weighs_the_data_given(trained):
    table = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "w": X[:, 0] / 10})
    run = trained(dsom.SOM((3, 3), schedule=dsom.Cooling(3)), table, sample_weight="w")
    for frame in frames(Account.of(run), table, "w")["frames"]:
        own, given = frame["views"]["Hits"], frame["views"]["Hits of the data given"]
        assert counts_in(given) == pytest.approx(counts_in(own), rel=1e-5)
        assert given["note"] == "Weighted by 'w'."


WIDE = np.random.default_rng(0).normal(size=(600, 300))


@pytest.mark.parametrize("rows", [X, X @ WIDE[:2]], ids=["square", "square in 300 features"])
def test_a_map_in_a_small_patch_is_collapsed(rows):
    map = dsom.SOM((10, 10), schedule=dsom.Cooling(5, 30, 20)).fit(rows).map_
    headline, sound, findings = said(map)
    assert (headline, sound) == ("The map is collapsed.", False)
    assert "small patch" in findings["Spread"]


def test_a_map_whose_units_coincide_is_collapsed():
    headline, sound, findings = said(dsom.Map.from_weights(np.tile(np.c_[:8], (6, 1, 1))))
    assert (headline, sound) == ("The map is collapsed.", False)
    assert findings["Spread"] == "Its 48 units lie at only 8 distinct places."


@pytest.mark.parametrize(
    ("shape", "rows"),
    [((2, 2), WIDE), ((10, 10), WIDE), ((30, 30), X[:20]), ((30, 30), WIDE[:20]), ((1, 2), X)],
)
def test_a_good_map_of_noise_or_of_few_rows_is_not_collapsed(shape, rows):
    assert "Spread" not in said(dsom.SOM(shape).fit(rows).map_).findings


@pytest.mark.parametrize(("n_rows", "judged"), [(150, "the training rows"), (300, "held-out rows")])
def test_rows_are_called_held_out_only_if_they_were(tmp_path, n_rows, judged):
    som = dsom.SOM((3, 3), store=tmp_path).fit(np.random.default_rng(0).random((n_rows, 3)))
    assert f"on {judged}," in said(dsom.open_run(tmp_path)).findings["Stop"]
    for table in som.history_, som.monitoring_:
        assert ("held_out_error" in table) == (n_rows == 300)
    assert np.isfinite(dsom.plot.monitoring(som).lines[0].get_ydata()[1:]).all()


def test_a_checkpoint_is_told_alike_by_inspect_and_claims_nothing_once_exported(trained, capsys):
    som = dsom.SOM((3, 4), schedule=dsom.Monitor("auto", sample_size=300))
    run = trained(som, stop=("run 1", 3))
    assert main(["inspect", run.store.location]) == 0
    printed = capsys.readouterr().out
    epochs = re.search(r"after (\d+) epochs", said(run).findings["Stop"])[1]
    assert re.search(r"(?m)^epochs +(\d+)", printed)[1] == epochs
    assert re.search("quantization error .*, over a sample of 300 of the 600", printed)
    assert "or a sample of them" in slider(run.map)[-1]["views"]["Hits"]["note"]
    assert said(run.map).findings["Stop"].startswith("Unknown")


def test_only_a_run_is_known_to_be_sound(trained):
    run = trained(dsom.SOM((3, 3)))
    assert '<header class="sound">' in report_html(run)
    assert '<header class="unknown">' in report_html(run.map)


def test_the_error_of_a_map_with_errors_is_named_as_chi():
    table = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "dx": 0.1, "dy": 0.2})
    source = dsom.Source(table, errors={"x": "dx", "y": "dy"})
    map = dsom.SOM((3, 3), schedule=dsom.Cooling(3)).fit(source).map_
    gaps = (X - map.weights.reshape(9, 2)[map.predict(table)]) / [0.1, 0.2]
    chi = np.sqrt(np.square(gaps).mean(axis=1)).mean()
    fit = said(map).findings["Fit"]
    assert f"{chi:.4g} from its winner on average, as the root of chi-squared per feature" in fit
