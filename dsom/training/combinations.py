"""The jobs of a sweep, from shared settings and the combinations that vary them."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dsom.analysis.as_map import as_map
from dsom.errors import InvalidValue
from dsom.spec import RULE_NAMES, applies_to, check_sweep_size, has_lattice
from dsom.training.job import Job, has_map, make_job
from dsom.training.migration import earlier_run

Settings = Mapping[str, Any]


def make_jobs(
    shared: Settings,
    combinations: Collection[Settings],
    X: Any,
    sample_weight: Any = None,
    validation: Any = None,
) -> dict[str, Job]:
    """Each distinct job by its run's name. They share one opening of the data.

    The settings' store is a folder, in which each job gets a run named for its settings, so a
    sweep resumes even if it has grown. Without validation data, each holds out a tenth to rank on.
    """
    check_sweep_size(len(combinations))
    if has_map(shared.get("init")):  # A run may move on between one reading and the next.
        shared = {**shared, "init": as_map(shared["init"])}
    variants = [_variant(shared, changes) for changes in combinations]
    if not variants:
        raise InvalidValue("the sweep has no combinations; give each parameter at least one value")
    known = {"shape", *(name for variant in variants for name in variant)}
    varied = {name for changes in combinations for name in changes}
    if unknown := sorted(varied - known):
        raise InvalidValue(f"the grid has {unknown[0]!r}, which is no parameter of its rules")

    jobs: dict[str, Job] = {}
    first = make_job(variants[0], X, sample_weight, validation)
    for settings in variants:
        settings["hold_out"] = validation is None
        job = make_job(settings, first.data, sample_weight, first.validation)
        for name in ("sample_dims", "metric", "store"):
            if len({getattr(each.spec, name, each.store) for each in (first, job)}) > 1:
                raise InvalidValue(f"a sweep cannot vary {name}; run one sweep for each")
        if (job.parent or first.parent) and job.settings()["init"] != first.settings()["init"]:
            raise InvalidValue("a sweep cannot vary the map that it continues; run one for each")
        name = _name(job.settings())
        if job.store and "n_init" not in varied:
            formats = range(1 + ("init" in varied and not has_lattice(job.spec.rule)), 3)
            name = earlier_run(job.store, job.settings(), _name, formats) or name
        jobs[name] = replace(job, store=job.store and f"{job.store.rstrip('/')}/{name}")
    return jobs


def _name(settings: Settings) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
    shape = "{}x{}-".format(*settings["shape"]) if settings["shape"] else ""
    return f"{settings['rule']}-{shape}{digest[:10]}"


def _variant(shared: Settings, changes: Settings) -> dict[str, Any]:
    """The settings of one combination, less those that its rule does not have."""
    settings = {**shared, **changes}
    if (rule := settings["rule"]) not in RULE_NAMES:
        raise InvalidValue(f"rule={rule!r}: give 'som', 'kmer' or 'kmeans'")
    if has_lattice(rule) != has_lattice(shared["rule"]) and not (
        "init" in changes or has_map(shared.get("init"))
    ):
        settings.pop("init", None)  # Their starts have different forms.
    if has_map(settings.get("init")):
        pass  # The map has its own shape.
    elif has_lattice(rule) and "n_clusters" in settings:
        settings.setdefault("shape", (1, settings["n_clusters"]))
    elif not has_lattice(rule) and settings.get("shape") and "n_clusters" not in changes:
        settings["n_clusters"] = math.prod(settings["shape"])
    return {name: value for name, value in settings.items() if applies_to(rule, name)}
