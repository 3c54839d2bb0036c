"""What a measure or a plot is given: a map, or something that has one."""

from typing import Any, Protocol

from dsom.errors import DsomError
from dsom.map import Map


class _Estimator(Protocol):
    @property
    def map_(self) -> Map: ...


class _Run(Protocol):
    @property
    def map(self) -> Map | None: ...


type HasMap = Map | _Estimator | _Run


def as_map(subject: Any) -> Map:
    """The map itself, a fitted estimator's, or a run's latest."""
    if isinstance(subject, Map):
        return subject
    if hasattr(subject, "fit"):
        if not hasattr(subject, "map_"):
            raise DsomError(f"this {type(subject).__name__} is not fitted yet; call fit first")
        return subject.map_
    if isinstance(found := getattr(subject, "map", None), Map):
        return found
    raise DsomError(
        f"expected a Map, a fitted estimator or a run with a map, not {type(subject).__name__}; "
        "Map.from_weights makes a map of an array, and open_run opens a store"
    )
