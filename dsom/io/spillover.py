"""Spillover matrices: how much of each channel's dye the other channels see."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import fsspec
import numpy as np
import pandas as pd

from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.io.readers.blocks import reading
from dsom.io.source import absolute

_FORM = (
    "must be a square of numbers, with the channels' names above it and, if at all, to its left. "
    "A CSV file needs commas and decimal points, and nothing else in it"
)


class Spillover(NamedTuple):
    channels: list[str]
    matrix: np.ndarray  # (k, k): a row for each dye, and a column for each detector

    @classmethod
    def of_keyword(cls, text: str) -> "Spillover | None":
        """From an FCS file's $SPILLOVER: a count, that many names, then the rows, if it has any."""
        count, *items = (item.strip() for item in text.strip().rstrip(",").split(","))
        try:
            k = int(count or 0)
            if not items[k:]:
                return None
            return cls(items[:k], np.array(items[k:], dtype=float).reshape(k, k))
        except ValueError:
            raise InvalidValue(
                "its spillover matrix is not a count, names and a square of numbers. Give "
                "--compensate a table, or use --no-compensate (compensate= in dsom.Source)"
            ) from None

    @classmethod
    def of_table(cls, table: Any) -> "Spillover":
        """From a DataFrame, its `to_dict` or a CSV file. Rows with no names follow the columns."""
        if isinstance(table, str | os.PathLike):
            table = _read_csv(table)
        if not isinstance(table, pd.DataFrame | Mapping):
            raise InvalidValue(
                "compensate must be True, False, or a square table with the channels' names: "
                f"a DataFrame or a CSV file, not {type(table).__name__}"
            )
        try:
            table = pd.DataFrame(table)
            matrix = table.to_numpy(float)
        except (TypeError, ValueError) as error:
            raise InvalidValue(f"the table for compensate {_FORM}: {error}") from None
        channels = [_channel(name) for name in table.columns]
        rows = channels if table.index.dtype.kind in "iu" else [*map(_channel, table.index)]
        if len(matrix) != len(set(channels)) or sorted(rows) != sorted(channels) or not channels:
            raise InvalidValue(
                "the table for compensate needs one row and one column for each channel, but it "
                f"has the columns {listing(channels)} and the rows {listing([*table.index])}"
            )
        spillover = cls(channels, matrix[[rows.index(name) for name in channels]])
        if np.allclose(spillover.matrix.diagonal(), 100):
            raise InvalidValue("the table for compensate is in percent; divide it by 100")
        spillover.inverse()
        return spillover

    def to_dict(self) -> dict[str, dict[str, float]]:
        return {
            detector: dict(zip(self.channels, column.tolist(), strict=True))
            for detector, column in zip(self.channels, self.matrix.T, strict=True)
        }

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.matrix, np.eye(len(self.matrix)))

    def inverse(self) -> np.ndarray:
        """What the measured values, as rows, are multiplied by to compensate them."""
        matrix = self.matrix
        if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < len(matrix):
            raise InvalidValue(
                "the spillover matrix has no inverse; look for a blank cell, or an empty or "
                "repeated row, and give --compensate a corrected table"
            )
        return np.linalg.inv(matrix)


def _read_csv(path: Any) -> pd.DataFrame:
    with reading(location := absolute(path)), fsspec.open(location) as file:
        table = pd.read_csv(file)
    table = table.dropna(how="all").dropna(how="all", axis=1)
    has_row_names = table.shape[1] == len(table) + 1
    return table.set_index(table.columns[0]) if has_row_names else table


def _channel(name: Any) -> str:
    """FlowJo writes a channel as "FITC-A :: CD3", and NumPy starts a header with "# "."""
    return str(name).removeprefix("# ").partition(" :: ")[0].strip()
