import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from benchmarks import workloads
from benchmarks.monitoring import Case, measure
from dsom import KMER, SOM, Cooling, Monitor, measures, open_run
from dsom.training.criteria import Fit, FitAndOrder, Published
from dsom.training.fit import fit

RNG = np.random.default_rng(0)
ROWS = np.tanh(RNG.normal(size=(1000, 3)) @ RNG.normal(size=(3, 6)))


def history(curve):
    """Of a run from range 5 to 0.2. A pass measures the map that the epoch before it left."""
    ranges = np.geomspace(5, 0.2, 30)
    values = curve(np.append(5, ranges[:-1]))
    figures = ("held_out_error", "dataload_sd", "overlap_variability")
    return [dict.fromkeys(figures, v) | {"sigma": s} for s, v in zip(ranges, values, strict=True)]


@pytest.mark.parametrize("name", ["fit", "udl", "ov"])
@pytest.mark.parametrize(
    "curve",
    [
        lambda s: 10 * np.maximum(s, 0.8),
        lambda s: 10 + 20 * np.abs(np.log(s / 0.8)),
        lambda s: np.where(s > 2, 40, np.where(s > 0.85, 30, 10)),
    ],
    ids=["a floor", "a minimum", "a false plateau"],
)
def test_a_criterion_stops_where_its_curve_has_stopped_falling(name, curve):
    rows = history(curve)
    if name == "fit":
        sigma = rows[Fit().merits(rows).argmax()]["sigma"]
    else:
        sigma = Published.named(name, rows_per_unit=4).stop(rows).sigma
    assert sigma == pytest.approx(0.8, abs=0.1)


def test_the_score_is_the_gain_less_one_and_a_half_times_the_topographic_error():
    rows = [{}, {"held_out_error": 8, "topographic_error": 0}]
    rows += [{"held_out_error": e, "topographic_error": t} for e, t in [(2, 0.1), (1, 0.4)]]
    assert_allclose(FitAndOrder(1000).values(rows), [0, 2 / 3 - 0.15, 1 - 0.6])


@pytest.mark.parametrize("lattice", ["rect", "hex"])
def test_the_held_out_figures_are_the_measures_of_each_epochs_map(lattice):
    unseen = ROWS[:99] * 0.9
    som = SOM((5, 5), lattice=lattice).fit(ROWS, validation=unseen)
    ranges, (run,) = som.history_.sigma.values[:-2], som.monitoring_.transpose("run", ...).run
    at_stop = som.monitoring_.sel(run=run, epoch=som.monitoring_.stop_epoch.item())
    replayed = "pca"
    for sigma in ranges:
        one = SOM((5, 5), lattice=lattice, init=replayed, schedule=Cooling(1, sigma, sigma))
        replayed = one.fit(ROWS).weights_
    assert at_stop.held_out_error == pytest.approx(measures.quantization_error(one, unseen), 1e-3)
    assert at_stop.topographic_error == pytest.approx(measures.topographic_error(one, unseen))
    assert at_stop.score >= som.monitoring_.score.max() - 0.03


@pytest.mark.parametrize("width", [1, 2])
def test_runs_follow_the_published_scheme(width):
    som = SOM((6, 8), schedule=Monitor("udl", width=width, max_runs=4)).fit(ROWS)
    runs, s0 = som.monitoring_, 4
    assert runs.sizes["run"] >= 2
    assert runs.gamma[0] == 1
    assert_array_equal(runs["round"], np.arange(runs.sizes["run"]) // width + 1)
    ranges = s0 * np.exp(-2 * s0 * runs.gamma / runs["T"] * runs.epoch)
    assert_allclose(runs.sigma, ranges.where(runs.epoch < runs.epochs))
    for run in range(width, runs.sizes["run"], width):
        assert runs["T"][run] == 2 * runs.stop_epoch[run - 1]
        gamma = -np.log(0.9 * runs.stop_sigma[run - 1].item() / s0) / (2 * s0)
        assert runs.gamma[run] == pytest.approx(gamma)
    assert (runs.quantization_error[:, 0] == runs.quantization_error[0, 0]).all()


@pytest.mark.parametrize("algorithm", ["batch", "sequential"])
@pytest.mark.parametrize(("rule", "schedule"), [(SOM, "udl"), (KMER, "ov")])
def test_the_result_is_the_chosen_runs_map_at_its_stop(rule, schedule, algorithm):
    fitted = rule((5, 5), schedule=schedule, algorithm=algorithm).fit(
        ROWS, validation=ROWS[:99] * 0.9
    )
    chosen = fitted.monitoring_.sel(run=fitted.monitoring_.chosen)
    stop = chosen.stop_epoch.item()
    assert fitted.sigma_ == chosen.stop_sigma
    assert_array_equal(fitted.history_.dataload_sd[-stop:], chosen.dataload_sd[:stop])
    assert fitted.map_.figures["quantization_error"] == chosen.quantization_error[stop]


@pytest.mark.parametrize(("sample_size", "monitored"), [(None, 800), (250, 250)])
def test_monitoring_sees_a_sample_and_the_last_stretch_all_rows(sample_size, monitored):
    # Of two equal units the first wins every row, so the dataloads' SD is half the rows seen.
    som = SOM((1, 2), schedule=Monitor(sample_size=sample_size)).fit(np.ones((1000, 2)))
    assert som.monitoring_.dataload_sd.max() == som.history_.dataload_sd[0] == monitored / 2
    assert som.history_.dataload_sd[-1] == 500


def test_with_too_few_rows_to_spare_fit_uses_udl():
    som = SOM((3, 3), schedule="fit")
    assert som.fit(ROWS[:199]).monitoring_.criterion == "udl"
    assert som.fit(ROWS[:200]).monitoring_.criterion == "held-out"
    assert som.fit(ROWS[:50], validation=ROWS[50:]).monitoring_.criterion == "held-out"


@pytest.mark.parametrize("algorithm", ["batch", "sequential"])
@pytest.mark.parametrize("rule", [SOM, KMER])
@pytest.mark.parametrize("schedule", ["auto", "fit"])
def test_a_single_cooling_leads_through_its_stop_and_any_swaps(rule, schedule, algorithm):
    fitted = rule((5, 5), schedule=schedule, algorithm=algorithm).fit(ROWS)
    runs, swaps = fitted.monitoring_, (rule, schedule, algorithm) == (SOM, "fit", "batch")
    assert runs.sizes["run"] == runs.chosen == 1 + swaps
    assert fitted.sigma_ == runs.stop_sigma[-1]
    run = runs.sel(run=1)
    assert {"T", "gamma", "epochs", "stop_epoch", "stop_sigma"} <= set(run)
    stop = run.stop_epoch.item()
    assert_array_equal(fitted.history_.held_out_error[3 : 3 + stop], run.held_out_error[:stop])
    assert (fitted.history_.sigma[3 + stop :] == fitted.sigma_).all()


def test_the_default_keeps_the_order_that_fit_gives_up():
    rows, unseen = np.split(workloads.mixture(8000), 2)
    auto, by_fit = (SOM((12, 12), schedule=each).fit(rows) for each in ("auto", "fit"))
    assert (
        measures.topographic_error(auto, unseen) < 0.08 < measures.topographic_error(by_fit, unseen)
    )
    assert measures.quantization_error(by_fit, unseen) < measures.quantization_error(auto, unseen)


@pytest.mark.parametrize("schedule", ["auto", "fit"])
@pytest.mark.parametrize("seed", range(8))
def test_three_units_take_one_of_three_blobs_each(schedule, seed):
    rows = make_blobs(600, n_features=5, centers=3, cluster_std=0.3, random_state=seed)[0]
    assert SOM((1, 3), schedule=schedule).fit(rows).map_.hits.tolist() == [[200] * 3]


def test_fit_gives_a_rare_population_a_unit_of_its_own():
    rows = workloads.cytometry(100_000, 10)
    rows[:200] = RNG.normal(size=(200, 10)) * 0.3 + np.resize([0, 7], 10)
    winners = SOM((10, 10), schedule="fit").fit(rows).predict(rows)
    assert not set(winners[:200]) & set(winners[200:])


@pytest.mark.parametrize("init", ["pca", "sample"])
@pytest.mark.parametrize("width", [1, 2, 3, 16])
@pytest.mark.parametrize("max_epochs", [20, 33, None])
def test_the_cap_on_epochs_holds(init, width, max_epochs):
    som = SOM((1, 60), init=init, schedule=Monitor(width=width, max_epochs=max_epochs)).fit(ROWS)
    assert som.history_.epochs_in_all <= (max_epochs or 150)
    assert som.sigma_ < 2


def test_the_cap_on_runs_holds_and_is_recorded():
    runs = SOM((4, 4), schedule=Monitor("udl", max_runs=1)).fit(ROWS).monitoring_
    assert runs.sizes["run"] == 1
    assert runs.reason == "another run would exceed the cap on runs"


@pytest.mark.parametrize(
    ("rule", "schedule"),
    [(SOM, "auto"), (SOM, "fit"), (SOM, "udl"), (KMER, "auto"), (KMER, "udl"), (KMER, "ov")],
)
@pytest.mark.parametrize(
    "rows",
    [RNG.normal(size=(300, 8)), RNG.random((3, 4)).repeat(80, axis=0), np.ones((250, 2)), ROWS[:9]],
    ids=["one cluster", "duplicates", "one point", "more units than rows"],
)
def test_monitoring_ends_with_a_sound_map_and_a_reason_on_flat_curves(rule, schedule, rows):
    fitted = rule((6, 6), schedule=Monitor(schedule, max_runs=4)).fit(rows)
    assert fitted.monitoring_.reason
    assert np.isfinite(fitted.score(rows))
    about_the_mean = np.linalg.norm(rows - rows.mean(axis=0), axis=1).mean()
    assert fitted.map_.figures["quantization_error"] <= 0.75 * about_the_mean + 1e-9


def test_progress_shows_the_round_and_the_store_keeps_the_runs(tmp_path):
    reports = []
    result = fit(
        SOM((4, 4), schedule=Monitor("udl", max_runs=2), store=tmp_path / "run").job(ROWS),
        reports.append,
    )
    last = [report for report in reports if report.stage == "monitoring"][-1]
    assert last.round == 1
    assert [(run.name, run.epoch) for run in last.phases] == [
        (f"run {number}", result.monitoring.epochs.sel(run=number)) for number in (1, 2)
    ]
    assert open_run(tmp_path / "run").monitoring.identical(result.monitoring)


@pytest.mark.parametrize(
    "case",
    [Case("4M-50D", 8000, 10), Case("4M-50D", 8000, 10, "kMER"), Case("Mfeat", 1500, 8)],
    ids=str,
)
def test_monitoring_comes_close_to_a_slow_runs_best_point(case):
    schedules = {"fit": "fit", "udl": Monitor("udl", max_epochs=600)}
    by_fit, udl = measure(case, 0, schedules, slow_epochs=150)
    assert by_fit["gain"] >= 0.95
    if case.rule == "kMER":  # A SOM's swaps give up more order than any cooling does.
        assert by_fit["error"] <= by_fit["cooled"] + 0.02
    assert udl["gain"] >= 0.9


@pytest.mark.parametrize(
    "case", [Case("4M-50D", 8000, 10), Case("3-D manifold", 20_000, 16)], ids=str
)
def test_the_default_scores_close_to_a_slow_runs_best_point(case):
    (auto,) = measure(case, 0, {"auto": "auto"}, slow_epochs=150)
    assert auto["shortfall"] <= 0.04
    assert auto["error"] <= 0.15


@pytest.mark.parametrize("schedule", ["auto", Cooling(20)], ids=str)
@pytest.mark.parametrize("shape", [(1, 12), (3, 3)])
def test_a_bubble_never_starts_so_wide_that_the_map_collapses(shape, schedule):
    som = SOM(shape, toroidal=True, neighborhood="bubble", schedule=schedule).fit(ROWS)
    assert len(np.unique(som.weights_.reshape(-1, 6), axis=0)) == np.prod(shape)
