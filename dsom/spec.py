"""Every setting that decides a run's result, declared once, and which rule supports what."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from dsom.errors import InvalidValue
from dsom.lattice import Lattice
from dsom.schedule import MAX_EPOCHS, Cooling, Monitor, Settings, about

MAX_UNITS = 1_000_000
MAX_FEATURES = 10_000_000
MAX_COMBINATIONS = 10_000  # in a sweep

_BATCH = {"sample weights", "data larger than one worker"}
_MEANS = {*_BATCH, "missing values", "per-value errors", "sparse input"}
SUPPORT: dict[tuple[str, str], set[str]] = {
    ("som", "batch"): {*_MEANS, "metric='cosine'"},
    ("som", "sequential"): {"metric='cosine'"},
    ("kmer", "batch"): {*_BATCH, "schedule='ov'"},
    ("kmer", "sequential"): {"schedule='ov'"},
    ("kmeans", "batch"): _MEANS,
    ("kmeans", "sequential"): set(),
}
RULE_NAMES = {"som": "SOM", "kmer": "kMER", "kmeans": "k-means"}
ONLY_FOR = {
    "rho": ("kmer",),
    **dict.fromkeys(["n_clusters", "n_init", "max_iter", "tol"], ("kmeans",)),
    **dict.fromkeys(
        ["shape", "schedule", "lattice", "toroidal", "neighborhood", "metric"], ("som", "kmer")
    ),
}

RuleName = Literal["som", "kmer", "kmeans"]
Count = Annotated[int, Field(ge=1)]
_FORMS = {  # of the settings whose types alone would explain them badly
    "shape": "rows and columns, both whole numbers from 1, such as (20, 30)",
    "init": "'pca', 'sample', 'k-means++', an array of weights or a trained map",
    "scale": "'auto', 'standard', 'range' or None",
}


class Spec(Settings):
    """What to train. Two runs with equal specs and equal data give equal maps."""

    rule: Annotated[RuleName, about("The learning rule.")] = "som"
    shape: Annotated[
        tuple[Count, Count] | None,
        about("Rows and columns of units. By default near-square, with about 5 sqrt(rows) units."),
    ] = None
    schedule: Annotated[
        Cooling | Monitor,
        about(
            'How the neighbourhood range (sigma) falls. "auto" balances fit and order; "fit" is '
            "for clustering, density and rare populations. A Monitor or a Cooling says more."
        ),
    ] = Monitor()
    algorithm: Annotated[
        Literal["batch", "sequential"], about("Update once an epoch, or after every row.")
    ] = "batch"
    lattice: Annotated[Literal["rect", "hex"], about("How the units are packed.")] = "rect"
    toroidal: Annotated[bool, about("Join the lattice's opposite edges.")] = False
    neighborhood: Annotated[
        Literal["gaussian", "bubble"], about("How a winner's pull falls off across the lattice.")
    ] = "gaussian"
    init: Annotated[
        Literal["pca", "sample", "k-means++", "given", "map"],
        about(
            'Start on the data\'s principal plane ("pca"), from sampled rows ("sample"), by greedy '
            '"k-means++", or from weights in the data\'s units. A trained map is continued.'
        ),
    ] = "pca"
    scale: Annotated[
        Literal["auto", "standard", "range"] | None,
        about('How features are scaled. "auto" standardises a table and leaves an array alone.'),
    ] = "auto"
    metric: Annotated[
        Literal["euclidean", "cosine"], about("The distance between a row and a unit.")
    ] = "euclidean"
    sample_dims: Annotated[
        tuple[str, ...] | None,
        about("The dimensions of a field that index samples. By default time, else the first."),
    ] = None
    random_state: Annotated[int, about("The seed of every random choice.", ge=0)] = 0
    hold_out: Annotated[
        bool, about("Keep a tenth of the rows out of training, as a sweep does to rank its runs.")
    ] = False
    rho: Annotated[
        float, about("kMER: the mean number of active units for a row.", gt=0, allow_inf_nan=False)
    ] = 2.0
    n_init: Annotated[int, about("k-means: how many starts go side by side.", ge=1, le=1000)] = 1
    max_iter: Annotated[
        int,
        about(
            "k-means: the most epochs for a start; 30 at most if sequential.", ge=1, le=MAX_EPOCHS
        ),
    ] = 300
    tol: Annotated[
        float,
        about(
            "k-means: stop once the centres' squared moves sum to this share of the variance.", ge=0
        ),
    ] = 1e-4

    @field_validator("schedule", mode="before")
    @classmethod
    def _name_a_schedule(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return Cooling(**value) if "epochs" in value else Monitor(**value)
        if isinstance(value, Cooling | Monitor):
            return value
        if value not in ("auto", "fit", "udl", "ov"):
            raise ValueError(
                f"schedule={value!r}: give 'auto', 'fit', 'udl', 'ov', a Monitor or Cooling(epochs)"
            )
        return Monitor(value)

    @field_validator("shape", "init", "scale", mode="wrap")
    @classmethod
    def _name_the_forms(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        try:
            return validate(value)
        except ValidationError:
            name = str(info.field_name)
            raise ValueError(f"{name}={value!r}: give {_FORMS[name]}") from None

    @field_validator("sample_dims", mode="before")
    @classmethod
    def _allow_one_name(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_supported(self) -> "Spec":
        if self.metric == "cosine":
            self.require("metric='cosine'")
        if isinstance(self.schedule, Monitor) and self.schedule.criterion == "ov":
            self.require("schedule='ov'")
        if self.shape is not None:
            self._lattice(*self.shape)
        return self

    @property
    def has_lattice(self) -> bool:
        return has_lattice(self.rule)

    @property
    def takes_means(self) -> bool:
        """Whether an epoch is one mean of the rows for each unit, and needs only their winners."""
        return self.rule != "kmer" and self.algorithm == "batch"

    @property
    def monitor(self) -> Monitor | None:
        """The schedule, if monitoring finds it."""
        cools = self.has_lattice and self.init != "map"
        return self.schedule if isinstance(self.schedule, Monitor) and cools else None

    @property
    def n_starts(self) -> int:
        return self.n_init if not self.has_lattice and self.init in ("sample", "k-means++") else 1

    def require(self, ability: str, why: str = "") -> None:
        """Refuse unless this rule supports `ability`, and name the rules that do."""
        if ability not in SUPPORT[self.rule, self.algorithm]:
            able = [f"{a} {RULE_NAMES[r]}" for (r, a), has in SUPPORT.items() if ability in has]
            raise InvalidValue(
                f"{self.algorithm} {RULE_NAMES[self.rule]} does not support {ability}{why}; "
                f"these do: {', '.join(able)}"
            )

    def lattice_for(self, n_rows: int) -> Lattice:
        """The lattice of `shape`, or the default one for this many rows."""
        if self.shape is not None:
            return self._lattice(*self.shape)
        units = max(1, int(min(5 * math.sqrt(n_rows), 2500, n_rows / 2)))
        rows = math.isqrt(units)
        if self.lattice == "hex" and self.toroidal:
            rows = max(2, rows - rows % 2)
        fewest_cols = math.floor(self.rho / rows) + 1 if self.rule == "kmer" else 1
        return self._lattice(rows, max(units // rows, fewest_cols))

    def _lattice(self, rows: int, cols: int) -> Lattice:
        if rows * cols > MAX_UNITS:
            raise InvalidValue(f"a {rows} x {cols} map is past the limit of {MAX_UNITS:,} units")
        if self.rule == "kmer" and self.rho >= rows * cols:
            raise InvalidValue(f"rho={self.rho:g} must be below the number of units, {rows * cols}")
        return Lattice(rows, cols, self.lattice, self.toroidal)


def has_lattice(rule: str) -> bool:
    """k-means has centres with no order among them, and so no range to cool."""
    return rule != "kmeans"


def not_for_sparse(ability: str, why: str = "") -> InvalidValue:
    """The refusal of what only dense input supports, under any rule."""
    return InvalidValue(
        f"sparse input does not support {ability}{why}; "
        "do without, or make it dense with X.toarray()"
    )


def applies_to(rule: str, setting: str) -> bool:
    return rule in ONLY_FOR.get(setting, [rule])


def check_sweep_size(combinations: int) -> None:
    if combinations > MAX_COMBINATIONS:
        raise InvalidValue(
            f"{combinations:,} combinations is past the limit of {MAX_COMBINATIONS:,}; "
            "split the grid"
        )
