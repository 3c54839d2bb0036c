"""A job's options, taken from the settings' own declarations. A job file has the same names."""

import itertools
import math
import os
import re
import tomllib
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any, Literal, get_args, get_origin

import numpy as np

from dsom.cli.reading import read_map
from dsom.cli.source_options import READING, flag, source_from, source_options
from dsom.docstrings import descriptions
from dsom.errors import InvalidValue
from dsom.map import Map
from dsom.schedule import Cooling, Monitor
from dsom.spec import ONLY_FOR, Spec, check_sweep_size, has_lattice
from dsom.training.combinations import make_jobs
from dsom.training.job import Job, Options, make_job

Values = dict[str, Any]

MAX_JOB_FILE = 2**22  # bytes
_LISTS = {"sample_dims", "sigma", "feature_weights"}
_STARTS = ("pca", "sample", "k-means++")
_FLAGS = {"toroidal", "hold_out", "overwrite"}
_CHOICES = {
    "schedule": get_args(Monitor.model_fields["criterion"].annotation),
    "scale": ["auto", "none", "standard", "range"],
} | {
    name: get_args(field.annotation)
    for name, field in Spec.model_fields.items()
    if get_origin(field.annotation) is Literal and name != "init"
}
_METAVARS = {
    "shape": "ROWSxCOLS",
    "init": "pca|sample|k-means++|FILE.npy|RUN",
    "sigma": ("START", "END"),
    "feature_weights": "NAME=WEIGHT|FILE.npy",
}

_RUN = descriptions(Options) | {
    "validation": "Data to monitor on and to score.",
    "sample_weight": "The column that weights each row.",
}
_MAP = descriptions(Spec) | {
    "n_clusters": _RUN.pop("n_clusters"),
    "epochs": descriptions(Cooling)["epochs"],
    "sigma": "With --epochs: the range at the first epoch and at the last.",
}
_MONITORING = {name: text for name, text in descriptions(Monitor).items() if name != "criterion"}
_NAMES = {"data", *_RUN, *READING, *_MAP, *_MONITORING}
_SWEPT = {*_MAP, *_MONITORING} - _LISTS - _FLAGS


def job_options(parser: ArgumentParser, sweep: bool = False) -> None:
    parser.add_argument("data", nargs="*", metavar="DATA", help="Files, folders, globs or URLs.")
    parser.add_argument("--config", metavar="FILE", help="A TOML job file. Options override it.")
    source_options(parser)
    for title, described in {"run": _RUN, "map": _MAP, "monitoring": _MONITORING}.items():
        group = parser.add_argument_group(title)
        for name, text in described.items():
            how: Values = {"choices": _CHOICES.get(name), "metavar": _METAVARS.get(name)}
            if name in _FLAGS:
                how = {"action": BooleanOptionalAction}
            elif name == "sigma":
                how["nargs"] = 2
            elif name in _LISTS or (sweep and name in _SWEPT):
                how |= {"nargs": "+", "action": "extend"}
            group.add_argument(flag(name), default=SUPPRESS, help=text.replace("%", "%%"), **how)


def job_from(args: Namespace) -> Job:
    values = _values(args)
    _refuse_unused(values, [values.get("rule", "som")])
    return make_job(_settings(values), *_inputs(values))


def jobs_from(args: Namespace) -> dict[str, Job]:
    """One for each combination of the settings that have several values."""
    values = _values(args)
    _refuse_unused(values, rules := _several(values.get("rule", "som")))
    axes = {name: _several(values[name]) for name in sorted(_SWEPT & values.keys())}
    check_sweep_size(math.prod(map(len, axes.values())))
    points = (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))
    # Beside a map, k-means is scaled as the map is, so that their errors compare.
    scaled = any(map(has_lattice, rules)) or isinstance(_several(values.get("init"))[0], Map)
    shared = {"rule": "som", "scale": "auto" if scaled else None}
    return make_jobs(shared, [_settings(values | point) for point in points], *_inputs(values))


def _values(args: Namespace) -> Values:
    given = {name: v for name, v in vars(args).items() if name in _NAMES and v != []}
    filed = _job_file(args.config) if args.config else {}
    for one, others in (("epochs", ["schedule", *_MONITORING]), ("schedule", ["epochs", "sigma"])):
        if one in given:
            filed = {name: value for name, value in filed.items() if name not in others}
    values = filed | given
    for name, shown in (("data", "DATA before any list of values"), ("store", "--store")):
        if not values.get(name):
            raise InvalidValue(f"give {shown}, on the command line or as `{name}` in a job file")
    if "init" in values:
        starts = [_init(init) for init in _several(values["init"])]
        if isinstance(starts[0], Map):
            values.setdefault("rule", starts[0].rule)
        values["init"] = starts if starts[1:] else starts[0]
    if "feature_weights" in values:
        values["feature_weights"] = _feature_weights(values["feature_weights"])
    return values


def _job_file(path: str) -> Values:
    try:
        if os.path.getsize(path) > MAX_JOB_FILE:
            raise ValueError(f"it is past the limit of {MAX_JOB_FILE:,} bytes")
        with open(path, encoding="utf-8-sig") as file:
            values = {k.replace("-", "_"): v for k, v in tomllib.loads(file.read()).items()}
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidValue(f"cannot read the job file {path} as TOML: {error}") from None
    if unknown := sorted(values.keys() - _NAMES):
        raise InvalidValue(f"{path} sets {unknown[0]!r}, which is no setting of a job: see --help")

    def beside(item: Any) -> str:
        text = os.path.expanduser(str(item))
        return text if "://" in text else os.path.join(os.path.dirname(path), text)

    for name, value in values.items():
        if name in ("data", "validation"):
            values[name] = list(map(beside, _several(value)))
        elif (
            name == "store"
            or (name == "feature_weights" and _is_array_file(value))
            or (name == "init" and isinstance(value, str) and value not in _STARTS)
        ) or (name == "compensate" and isinstance(value, str) and value not in ("yes", "no")):
            values[name] = beside(value)
        elif name == "rule":  # as papers write it: SOM, kMER, k-means
            rules = [str(rule).lower().replace("-", "") for rule in _several(value)]
            values[name] = rules if isinstance(value, list) else rules[0]
    return values


def _inputs(values: Values) -> tuple[Any, Any, Any]:
    return (
        source_from(values["data"], values),
        values.get("sample_weight"),
        values.get("validation"),
    )


def _settings(values: Values) -> Values:
    """As an estimator would have them."""
    settings = _pick(values, [*Spec.model_fields, *descriptions(Options)])
    parsers: Values = {
        "shape": _shape,
        "scale": lambda scale: None if scale == "none" else scale,
        "n_clusters": lambda n: int(n) if str(n).isdecimal() else n,
        "checkpoint_every": lambda seconds: _number(seconds, "checkpoint_every"),
    }
    settings |= {name: parsers[name](value) for name, value in _pick(settings, parsers).items()}
    if _pick(values, ["schedule", "epochs", "sigma", *_MONITORING]):
        settings["schedule"] = _schedule(values)
    return settings


def _schedule(values: Values) -> Cooling | Monitor:
    tuning = _pick(values, _MONITORING)
    if "epochs" not in values:
        if "sigma" in values:
            raise InvalidValue("--sigma belongs to a fixed schedule: give --epochs too")
        return Monitor(values.get("schedule", "auto"), **tuning)
    if clash := [*_pick(values, ["schedule"]), *tuning]:
        raise InvalidValue(f"--epochs fixes the schedule: leave out it, or {flag(clash[0])}")
    if len(ends := _several(values.get("sigma", [None, 1.0]))) != 2:
        raise InvalidValue("sigma takes two values: the first range and the last")
    return Cooling(values["epochs"], *ends)


def _refuse_unused(values: Values, rules: list[str]) -> None:
    for name, users in ONLY_FOR.items():
        if name in values and len(users) == 1 and users[0] not in rules:
            raise InvalidValue(f"{flag(name)} applies only with --rule {users[0]}")
    if rules == ["kmeans"] and (fixed := _pick(values, ["epochs", "schedule", *_MONITORING])):
        raise InvalidValue(f"k-means has no schedule: drop {flag(min(fixed))}, or use --max-iter")
    if {"shape", "n_clusters"} <= values.keys() and rules == ["kmeans"]:
        raise InvalidValue("give --shape or --n-clusters, not both")


def _init(value: Any) -> Any:
    if _is_array_file(value):
        return _load(value)
    is_path = isinstance(value, str) and ("://" in value or os.path.exists(value))
    return read_map(Namespace(run=value)) if is_path and value not in _STARTS else value


def _shape(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (sides := re.fullmatch(r"\s*(\d+)\s*x\s*(\d+)\s*", value.lower())):
        raise InvalidValue(f"shape must be ROWSxCOLS, such as 20x20, not {value!r}")
    return int(sides[1]), int(sides[2])


def _feature_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if len(items := _several(value)) == 1 and _is_array_file(items[0]):
        return _load(items[0])
    pairs = (str(item).rpartition("=") for item in items)
    return {name: _number(weight, "feature_weights") for name, _, weight in pairs}


def _is_array_file(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(".npy")


def _load(path: str) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).astype(float)
    except (OSError, ValueError, EOFError) as error:
        raise InvalidValue(f"cannot read {path} as an array of numbers: {error}") from None


def _number(value: Any, name: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InvalidValue(f"{flag(name)} needs a number, not {value!r}") from None


def _several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _pick(values: Values, names: Any) -> Values:
    return {name: values[name] for name in names if name in values}
