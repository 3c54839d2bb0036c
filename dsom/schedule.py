"""How the neighbourhood range falls: as the user says, or as monitoring finds."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dsom.errors import InvalidValue

MAX_EPOCHS = 1_000_000
Range = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """Frozen, JSON-serialisable settings, which report a mistake as a `DsomError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InvalidValue("; ".join(map(_explain, error.errors()))) from None


def _explain(error: Any) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return f"{error['loc'][0]}={error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}"


class Cooling(Settings):
    """A fixed schedule: the range falls geometrically from `start` to `end` over `epochs`.

    `start` defaults to half the lattice's longer side. Equal ends hold the range constant.
    """

    epochs: Annotated[int, Field(ge=1, le=MAX_EPOCHS)]
    start: Range | None = None
    end: Range = 1.0

    def __init__(self, epochs: int, start: float | None = None, end: float = 1.0) -> None:
        super().__init__(epochs=epochs, start=start, end=end)

    @model_validator(mode="after")
    def _is_geometric(self) -> "Cooling":
        if self.start != self.end and 0 in (self.start, self.end):
            raise ValueError(
                "a range that falls geometrically cannot start or end at 0: "
                "use a small end such as 0.1, or start=0 and end=0 to hold it there"
            )
        return self

    def __str__(self) -> str:
        return repr(self)

    def ranges(self, shape: tuple[int, int]) -> np.ndarray:
        start = max(shape) / 2 if self.start is None else self.start
        if start == self.end:
            return np.full(self.epochs, start)
        return np.geomspace(start, self.end, self.epochs)


class Monitor(Settings):
    """A schedule that is found by trial runs, each cooling about half as fast as the last.

    Parameters
    ----------
    criterion
        Where a run stops: when the error of held-out rows ("auto") or the spread of the
        dataloads ("udl") has stopped falling, or at the least overlap variability ("ov").
    width
        How many runs go side by side in a round. 1 is the published order.
    max_runs
        The most runs in all.
    max_epochs
        The most epochs in all. By default 150 for "auto", and 3,000 otherwise.
    sample_size
        The most rows to monitor on. By default 100,000, or 100 for each unit if that is more.
    """

    criterion: Literal["auto", "udl", "ov"] = "auto"
    width: Annotated[int, Field(ge=1, le=16)] = 2
    max_runs: Annotated[int, Field(ge=1, le=100)] = 8
    max_epochs: Annotated[int, Field(ge=20, le=MAX_EPOCHS)] | None = None
    sample_size: Annotated[int, Field(ge=1)] | None = None

    def __init__(self, criterion: str = "auto", **settings: Any) -> None:
        super().__init__(criterion=criterion, **settings)

    def __str__(self) -> str:
        return self.criterion if self == Monitor(self.criterion) else repr(self)

    @property
    def epoch_budget(self) -> int:
        return self.max_epochs or (150 if self.criterion == "auto" else 3000)
