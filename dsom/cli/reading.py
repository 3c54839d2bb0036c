"""dsom inspect, export and report, and the map that RUN names."""

import json
import math
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsom import map_file
from dsom.cli.cluster import cluster, cluster_options
from dsom.cli.summary import facts, note, print_facts
from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.notebook_html import describe_left_out, spell
from dsom.service.handle import open_run
from dsom.store.location import resolve
from dsom.viz.progress import progress_display

if TYPE_CHECKING:
    from dsom.map import Map

_CHECKPOINT = "A kept checkpoint's number or name. By default, the newest."


def map_options(parser: ArgumentParser) -> None:
    """The options that `read_map` reads."""
    parser.add_argument("run", metavar="RUN", help="A run's store, or a saved map.")
    parser.add_argument("--checkpoint", help=_CHECKPOINT)


def read_map(args: Namespace) -> "Map":
    """The map that RUN names, at `--checkpoint` if the command has that option."""
    checkpoint = getattr(args, "checkpoint", None)
    if map_file.is_file(args.run):
        from dsom.map import load

        if checkpoint is not None:
            raise InvalidValue("a saved map has no checkpoints; give the run's store instead")
        return load(args.run)
    run = open_run(args.run)
    trained = run.result(checkpoint).map
    if checkpoint is None and (status := run.status) != "finished":
        note(f"The run is {status}, so this is its map so far.")
    return trained


def read_summary(args: Namespace) -> dict[str, Any] | None:
    """Of the run that RUN names. A saved map has none."""
    return None if map_file.is_file(args.run) else open_run(args.run).summary


def inspect_options(parser: ArgumentParser) -> None:
    map_options(parser)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--data", nargs="+", help="Measure the map on this.")
    parser.add_argument("--validation", nargs="+", help="With --data: measure generalization too.")
    cluster_options(parser)


def inspect(args: Namespace) -> None:
    if args.validation and not args.data:
        raise InvalidValue("--validation is compared with the training data: give --data too")
    (_inspect_saved_map if map_file.is_file(args.run) else _inspect_run)(args)


def _inspect_run(args: Namespace) -> None:
    from dsom.viz.account import stage_at

    run = open_run(args.run)
    summary, kept = run.summary_at(args.checkpoint), run.checkpoints
    stage = stage_at(run, args.checkpoint) if args.data or (kept and not args.json) else None
    listed = ", ".join(f"{i} (epoch {one.summary['epoch']})" for i, one in enumerate(kept))
    shown = facts(summary, stage) | {"checkpoints": listed}
    summary["checkpoints"] = [{"name": one.name, "epoch": one.summary["epoch"]} for one in kept]
    _print_with_measures(args, stage.map if stage else None, summary, shown)


def _inspect_saved_map(args: Namespace) -> None:
    from dsom.viz.account import Stage

    trained = read_map(args)
    layout, lattice = trained.layout, trained.lattice
    summary = {
        "rule": trained.rule,
        "shape": trained.shape,
        "lattice": lattice.kind,
        "toroidal": lattice.toroidal,
        "n_features": layout.n_features,
        "scale": trained.scaler.scale,
        "sigma": trained.sigma,
        **trained.figures,
    }
    shown = {name.replace("_", " "): spell(v) for name, v in summary.items() if v is not None}
    if "quantization error" in shown:
        shown["quantization error"] += f", over {Stage.of_map(trained).rows}"
    shown["shape"] = f"{lattice.rows} x {lattice.cols}"
    shown["toroidal"] = "yes" if lattice.toroidal else ""
    if not trained.has_lattice:
        shown |= dict.fromkeys(["shape", "lattice", "sigma"], "")
        shown["rule"] += f", {lattice.size:,} centre{'s' * (lattice.size > 1)}"
    shown["used"] = listing(used) if (used := layout.names or [*layout.variables]) else ""
    shown["left out"] = describe_left_out(trained.left_out)
    _print_with_measures(args, trained, summary, shown)


def _print_with_measures(
    args: Namespace, trained: "Map | None", summary: dict[str, Any], shown: dict[str, Any]
) -> None:
    """`summary` as JSON, or else `shown`, and the map's measures on `--data`."""
    measures: dict[str, float] = {}
    column, how_weighted = None, ""
    if trained and args.data:
        from dsom.analysis.measures import MEANINGS, evaluate
        from dsom.analysis.weighting import weighting

        with cluster(args), progress_display():
            of_run = summary if "origin" in summary else None
            column, how_weighted = weighting(trained, of_run, args.data, args.validation)
            measures = evaluate(
                trained, args.data, validation=args.validation, sample_weight=column
            )
    if args.json:
        if measures:
            summary["measures"] = {k: v if math.isfinite(v) else None for k, v in measures.items()}
            summary["measures_weighted_by"] = column
        if how_weighted:
            note(how_weighted)
        print(json.dumps(summary, indent=2))
        return
    print_facts(shown)
    if measures:
        print(f"\n{how_weighted}" if how_weighted else "")
        print_facts({name: f"{value:>10.4g}  {MEANINGS[name]}" for name, value in measures.items()})


def export_options(parser: ArgumentParser) -> None:
    map_options(parser)
    parser.add_argument("--output", required=True, help="The file, such as map.zip.")
    parser.add_argument("--overwrite", action="store_true")


def export(args: Namespace) -> None:
    trained, target = read_map(args), resolve(args.output)
    if _real(target).is_relative_to(_real(resolve(args.run))):
        raise InvalidValue(f"{target} would change RUN itself; write it elsewhere")
    if map_file.is_file(target) and not args.overwrite:
        raise InvalidValue(f"{target} exists; replace it with --overwrite, or choose another name")
    trained.save(target)
    print(args.output)


def _real(location: str) -> Path:
    return Path(location if "://" in location else os.path.realpath(location))


def report_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--output", required=True, help="An .html file.")
    parser.add_argument("--data", nargs="+", help="Measure the map on this, and show its labels.")
    parser.add_argument("--overwrite", action="store_true")
    cluster_options(parser)


def report(args: Namespace) -> None:
    from dsom.viz.report import write_report

    subject = read_map(args) if map_file.is_file(args.run) else open_run(args.run)
    with cluster(args), progress_display():
        print(write_report(subject, args.output, args.data, args.overwrite))
