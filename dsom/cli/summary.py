"""A run in words."""

import math
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dsom.progress import Progress
from dsom.service.handle import Run
from dsom.store import list_runs

if TYPE_CHECKING:
    from dsom.viz.account import Stage


def command(verb: str, location: str) -> str:
    return f"dsom {verb} {shlex.quote(location)}"


def note(line: str) -> None:
    print(line, file=sys.stderr)


def print_facts(facts: Mapping[str, Any]) -> None:
    shown = {name: text for name, text in facts.items() if text}
    width = max(map(len, shown), default=0)
    for name, text in shown.items():
        print(f"{name:<{width}}  {text}")


def print_outcome(run: Run) -> None:
    from dsom.viz.account import stage_at

    stage = stage_at(run, None) if run.checkpoints else None
    print_facts(facts(run.summary, stage) | {"next": command("inspect", run.store.location)})


def facts(summary: Mapping[str, Any], stage: "Stage | None" = None) -> dict[str, Any]:
    """`stage` is the summary's checkpoint, if the caller has read it."""
    from dsom.viz.progress import describe

    settings, status = summary["settings"], summary["status"]
    shape = " x ".join(map(str, summary["shape"] or ()))
    form = f"{shape} {settings['lattice']}{' toroid' * settings['toroidal']}".strip()
    if summary["rule"] == "kmeans" and summary["shape"]:
        count = math.prod(summary["shape"])
        form = f"{count:,} centre{'s' * (count > 1)}"
    found = {
        "run": summary["store"],
        "status": status,
        "cause": summary["error"],
        "now": status == "running"
        and summary["progress"]
        and describe(Progress.from_json(summary["progress"])),
        "map": f"{settings['algorithm']} {summary['rule']}, {form}",
    }
    if summary["checkpoint"]:
        found |= _trained(summary, stage)
    if status in ("cancelled", "failed", "interrupted"):
        found["to continue"] = command("resume", summary["store"])
    return found


def _trained(summary: Mapping[str, Any], stage: "Stage | None") -> dict[str, Any]:
    data = f"{summary['n_samples']:,} rows of {summary['n_features']:,} features"
    if summary["n_left_out"]:
        data += f"; {summary['n_left_out']:,} rows with no value or no weight were left out"
    found: dict[str, Any] = {"data": data}
    if stage:
        from dsom.io.layout import listing

        layout = stage.map.layout
        used = layout.names or list(layout.variables)
        found["used"] = used and listing(used)
        left_out = [f"{name!r} ({why})" for name, why in layout.left_out.items()]
        more = f" and {len(left_out) - 12:,} more" if len(left_out) > 12 else ""
        found["left out"] = ", ".join(left_out[:12]) + more
    found["scaling"] = summary["scale"] or "none"
    found["epochs"] = f"{summary['epoch']:,}"
    if summary["epochs_in_all"] > summary["epoch"]:
        found["epochs"] += f" ({summary['epochs_in_all']:,} with the other runs)"
    if summary["rule"] == "kmeans" and summary["epoch"] >= summary["settings"]["max_iter"]:
        found["cut short"] = "by the cap on iterations; raise --max-iter to let the centres settle"
    if "reason" in (monitoring := summary["monitoring"] or {}):
        found["monitoring"] = (
            f"{monitoring['criterion']}; chose run {monitoring['chosen']}; "
            f"stopped: {monitoring['reason']}"
        )
    for name, words in (("sigma", "range"), ("quantization_error", "quantization error")):
        found[words] = summary[name] and f"{summary[name]:.4g}"
    if stage and found["quantization error"]:
        found["quantization error"] += f", over {stage.rows}" + ", an epoch earlier" * stage.lags
    return found


@contextmanager
def saying_how_to_resume(location: str) -> Iterator[None]:
    from dsom.store import RunStore

    try:
        yield
    except KeyboardInterrupt as stop:
        if list_runs(location) or RunStore(location).exists():
            stop.add_note(f"To continue from the last checkpoint: {command('resume', location)}")
        raise
