"""A run in a few sentences: is the map ordered, does it fit, and did it stop in the right place?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dsom.analysis.collapse import describe_collapse
from dsom.analysis.folds import describe_folds, is_folded
from dsom.io.rows import Block
from dsom.map import Map
from dsom.notebook_html import spell
from dsom.viz.account import Account

_STOPS = {
    "score": "fit and order together, on {rows}, first came close to their best",
    "held-out": "the error on held-out rows had all but stopped falling",
    "udl": "the dataload SD came to its floor",
    "ov": "the overlap variability came to its floor",
}
_LOOSE, _TANGLED = 0.25, 0.5  # topographic errors


class Verdict(NamedTuple):
    headline: str
    sound: bool
    findings: dict[str, str]


def verdict(account: Account, measured: Mapping[str, float], how_weighted: str = "") -> Verdict:
    """`measured` has the measures of the latest map, on the data given if there is any."""
    map, findings = account.latest.map, {}
    headline, sound = f"k-means has {map.lattice.size:,} centre{'s' * (map.lattice.size > 1)}", True
    if map.has_lattice:
        headline, sound, findings["Order"] = _order(map, measured, _seeks_fit(account))
        if collapse := _collapse(account, measured):
            headline, sound = "The map is collapsed", False
            findings = {"Spread": collapse} | findings
    if fit := _fit(account, measured):
        findings["Fit"] = f"{fit} {how_weighted}".strip()
    if account.result is not None:
        findings["Stop"] = _stop(account)
    else:
        findings["Stop"] = (
            "Unknown: a map by itself does not say whether its training finished or was cut short. "
            "A report on its run does."
        )
    if account.status != "finished":
        return Verdict(f"{headline} so far; the run's status is {account.status}.", False, findings)
    if _was_cut_short(account):
        return Verdict(
            f"{headline}, {'but' if sound else 'and'} it was cut short.", False, findings
        )
    return Verdict(f"{headline}.", sound, findings)


def _collapse(account: Account, measured: Mapping[str, float]) -> str | None:
    map = account.latest.map
    # The stored error comes first, because the rows given may lie far from the training rows.
    error = map.figures.get("quantization_error", measured.get("quantization_error"))
    n_rows = None if map.hits is None else float(map.hits.sum())
    return describe_collapse(
        map, error, account.summary["n_samples"] if account.summary else n_rows
    )


def _seeks_fit(account: Account) -> bool:
    """Whether training was free to give up order. At range 0, nothing holds neighbours together."""
    runs = account.result.monitoring if account.result else None
    by_error = runs is not None and runs.attrs["criterion"] == "held-out"
    return by_error or account.latest.map.sigma == 0


def _order(map: Map, measured: Mapping[str, float], seeks_fit: bool) -> tuple[str, bool, str]:
    finding, has_folds = describe_folds(map), measured["folded_share"] > 0
    error = measured.get("topographic_error", map.figures.get("topographic_error"))
    if error is not None:
        rows = "the rows given" if "topographic_error" in measured else "some training rows"
        finding += f" Among {rows}, the nearest two units are adjacent for {1 - error:.1%}."
    elif (strays := _stray_share(map)) > _LOOSE:
        finding += f" For {strays:.0%} of units, the nearest other unit is not adjacent."
        error = strays
    if has_folds and (min(map.shape) == 1 or map.lattice.toroidal):
        finding += " A chain or a toroid must fold to fill most data."

    tangled, folded = (error or 0) > _TANGLED, has_folds and is_folded(map)
    if seeks_fit and (folded or (error or 0) > _LOOSE):
        finding += " Neighbours on it need not be alike; the default schedule keeps more order."
        return "The map was trained for fit, and has given up some order", True, finding
    if tangled:
        return "The map is poorly ordered", False, finding
    if folded:
        return "The map is folded", False, finding
    if error is None:
        return f"The map has {'only small' if has_folds else 'no'} folds", True, finding
    how = "loosely ordered" if error > _LOOSE else "ordered"
    return f"The map is {how}{', with small folds' * has_folds}", True, finding


def _stray_share(map: Map) -> float:
    """The topographic error of the units themselves, which shows a scrambled map with no data."""
    if map.lattice.size == 1:
        return 0.0
    pairs = map.searcher.nearest(Block(map.weights.reshape(map.lattice.size, -1)), 2)[0]
    return float(np.mean(map.lattice.steps(pairs[:, 0], pairs[:, 1]) > 1))


def _fit(account: Account, measured: Mapping[str, float]) -> str | None:
    map, rows, lags = account.latest.map, account.latest.rows, account.latest.lags
    if "quantization_error" in measured:
        error, empty = measured["quantization_error"], measured["empty_share"] * map.lattice.size
        rows, lags = "the rows given", False
    elif "quantization_error" in map.figures and map.hits is not None:
        error, empty = map.figures["quantization_error"], (map.hits == 0).sum()
    else:
        return None
    unit = "in scaled units"
    if map.layout.options.get("errors"):
        unit = "as the root of chi-squared per feature"
    return (
        f"Over {rows}, a row lies {spell(error)} from its winner on average, {unit}. "
        f"Units that win none: {empty:,.0f} of {map.lattice.size:,}."
        + " These figures are of the map an epoch earlier."
        * lags
    )


def _was_cut_short(account: Account) -> bool:
    if account.result is None or account.summary is None:
        return False
    if not account.result.map.has_lattice:
        return account.result.history.sizes["epoch"] >= account.summary["settings"]["max_iter"]
    runs = account.result.monitoring
    return runs is not None and "the cap on" in runs.attrs.get("reason", "")


def _stop(account: Account) -> str:
    result, summary = account.result, account.summary
    assert result is not None
    assert summary is not None
    epochs = account.latest.epoch
    where = f"{epochs:,} epoch{'s' * (epochs != 1)}"
    if result.map.has_lattice and result.map.sigma is not None:
        where += f", at range {result.map.sigma:.3g}"
    if account.status != "finished":
        trial = " It is a trial run's: no stop has been chosen yet." * account.latest.is_trial
        saved = f"This is checkpoint {account.latest.checkpoint}, saved after {where}."
        return f"{saved}{trial} {summary['error'] or ''}".strip()
    if not result.map.has_lattice:
        if _was_cut_short(account):
            return f"After {where}, which is the cap; raise max_iter to let the centres settle."
        return f"After {where}."
    if (runs := result.monitoring) is None:
        return f"After {where}, as the schedule said. No other stop was tried."
    reason, n_runs = runs.attrs["reason"], runs.sizes["run"]
    if n_runs > 1:
        where += f", in run {runs.attrs['chosen']} of {n_runs}"
    if _was_cut_short(account):
        cap = "max_runs" if "cap on runs" in reason else "max_epochs"
        return f"After {where}: {reason}. A higher {cap} might give a better map."
    if "curve is flat" in reason or "idle" in reason:
        return f"After {where}: {reason}."
    rows = "held-out rows" if "held_out_error" in runs else "the training rows"
    why = _STOPS[runs.attrs["criterion"]].format(rows=rows)
    return f"After {where}, where {why}. Monitoring ended: {reason}."
