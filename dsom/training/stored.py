"""A job and the run in its store: they must agree before the job may continue the run."""

from typing import Any, Literal

from dsom.errors import InvalidValue
from dsom.io.layout import Layout
from dsom.map import Map
from dsom.store import AlreadyFinished, RunStore, Tree, Writer
from dsom.store.root import FORMAT_VERSION
from dsom.training.job import Job
from dsom.training.migration import transformed_fingerprints, upgrade_settings
from dsom.training.model import Model

_REMEDY = (
    "choose another store, or replace it with --overwrite (in Python, overwrite=True); "
    "to compare settings, a sweep gives each its own run"
)


def has_run(store: RunStore, job: Job) -> bool:
    """Whether there is a run already. Refuses what needs no pass over the data to refuse."""
    if not store.exists():
        return False
    store.refuse_if_held()
    if not job.overwrite:
        _check_settings(store, job)
    return True


def check_data(store: RunStore, model: Model) -> None:
    if not model.job.overwrite:
        _read_on_same_data(store, model)


def read_same_run(store: RunStore, model: Model) -> Tree | None:
    """The newest checkpoint. It is checked again, since another writer may have come and gone."""
    _check_settings(store, model.job)
    return _read_on_same_data(store, model)


def take_lease(
    store: RunStore,
    job: Job,
    state: Literal["queued", "running"] = "running",
    token: str | None = None,
) -> Writer | None:
    """Become the writer of this job's run, creating it if need be. None if it is finished."""
    import xarray as xr

    dims = {"init": ("row", "col", "feature"), "feature_weights": ("feature",)}
    arrays = {name: (dims[name], array) for name, array in job.arrays.items()}
    record = {"format": FORMAT_VERSION, "settings": job.settings(), "origin": job.origin()}
    inputs = {"arrays": xr.Dataset(arrays)} if arrays else {}
    inputs |= job.parent.to_groups() if job.parent else {}
    try:
        return store.acquire(
            record, inputs, state=state, overwrite=job.overwrite, renew=True, token=token
        )
    except AlreadyFinished:
        return None


def given_arrays(store: RunStore) -> dict[str, Any]:
    """The settings of which the store's record holds only a digest."""
    inputs = store.inputs()
    arrays = {str(name): array.values for name, array in inputs.get("arrays", {}).items()}
    return arrays | {"init": Map.from_groups(inputs)} if "map" in inputs else arrays


def lacks_only_publishing(saved: Tree | None) -> bool:
    """Whether an unfinished run's last writer died while publishing its result."""
    return saved is not None and "state" not in saved


def _check_settings(store: RunStore, job: Job) -> None:
    given = job.settings()
    stored = upgrade_settings(store.record(), given)
    if changed := [name for name in given | stored if stored.get(name) != given.get(name)]:
        changes = "; ".join(f"{n} was {stored.get(n)}, not {given.get(n)}" for n in changed)
        raise InvalidValue(
            f"{store.location} holds a run with other settings ({changes}); {_REMEDY}"
        )


def _read_on_same_data(store: RunStore, model: Model) -> Tree | None:
    """The newest checkpoint, if any. It must be of this job's data."""
    if not (checkpoints := store.checkpoints()):
        return None
    summary, given = checkpoints[-1].summary, model.data.identity()
    stored, options = summary["data"], model.data.layout.options
    after_transform = "as_stored" not in stored and options.get("transform", "none") != "none"
    if after_transform:
        given |= transformed_fingerprints(model.data)
    weighted = summary["origin"]["sample_weight"] or model.job.sample_weight is not None
    differences = {
        "rows": f"it had {stored['rows']:,} rows, not {given['rows']:,}",
        "features": f"it had {stored['features']:,} features, not {given['features']:,}",
        "names": "its features had other names, or another order",
        "values": f"some of its values{' or sample weights' if weighted else ''} differ",
        "validation": f"it had {'other' if stored['validation'] else 'no'} validation data",
    }
    if after_transform:
        differences["values"] += (
            ", or this processor rounds their transform otherwise than the one on which an earlier "
            "dsom began the run; dsom.open_run still gives its map, which init= continues"
        )
    difference = next((text for k, text in differences.items() if stored[k] != given[k]), None)
    if saved := store.read():
        layout = Layout.from_dataset(saved["map"])[0]
        if difference and (cause := layout.newly_read(model.data.layout)):
            difference += f"; perhaps because {cause}"
        difference = difference or layout.difference(model.data.layout)
    if difference:
        raise InvalidValue(f"{store.location} holds a run on other data ({difference}); {_REMEDY}")
    return saved
