"""Migrations from formats 1 and 2: what it takes to return, or finish, a run that is stored so."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dsom.io.rows import Block
from dsom.preprocessing.statistics import block_hash
from dsom.spec import Spec, has_lattice
from dsom.store import RunStore
from dsom.training.dataset import Dataset

Json = dict[str, Any]


def upgrade_settings(record: Json, given: Json) -> Json:
    """A run's stored settings, in which what was the default then matches the default now."""
    is_same = record["settings"] == _as_it_was(given, record.get("format", 1))
    return given if is_same else record["settings"]


def earlier_run(
    folder: str, settings: Json, name_of: Callable[[Json], str], formats: range
) -> str | None:
    """The name of a sweep's run of these settings from before their defaults changed, if any."""
    for format_ in formats:
        name = name_of(_as_it_was(settings, format_))
        store = RunStore(f"{folder.rstrip('/')}/{name}")
        if store.exists() and store.record().get("format", 1) == format_:
            return name
    return None


def _as_it_was(settings: Json, format_: int) -> Json:
    if format_ < 3 and settings["n_init"] == 1:
        settings = settings | {"n_init": 10}
    if format_ < 2 and settings["init"] == "k-means++" and not has_lattice(settings["rule"]):
        settings = settings | {"init": "sample"}
    return settings


def transformed_fingerprints(data: Dataset) -> Json:
    """The fingerprints that format 2 took, after any transform. It takes a pass."""

    def of(each: Dataset) -> str:
        hashes = each.blocks.map("fingerprint", _hash_of_values).compute()
        return replace(each.stats, hashes=tuple(hashes)).fingerprint

    return {"values": of(data.whole), "validation": data.validation and of(data.validation)}


def _hash_of_values(block: Block) -> int:
    return block_hash(replace(block, hashes=None))


def upgrade_state(state: Any, spec: Spec) -> Any:
    """A checkpoint's "state" group."""
    if "courses" not in state.attrs:
        return state
    phases = {name: about | {"kept": []} for name, about in state.attrs["courses"].items()}
    if spec.monitor and spec.monitor.criterion == "auto":
        phases = {}  # Those runs did not measure order, so the cooling starts again.
    return state.rename({"lean": "last_direction"} if "lean" in state else {}).assign_attrs(
        phases=phases
    )
