"""What a supervised map's units predict, and through their winners, its rows."""

from typing import Any, NamedTuple

import numpy as np


class Predictions(NamedTuple):
    """Each has a last row for the rows that have no winner, which unit -1 picks."""

    targets: np.ndarray  # (units + 1, targets): numbers, or the probabilities of classes
    predicted: np.ndarray  # (units + 1,) classes or numbers; (units + 1, targets) for several

    @classmethod
    def of(cls, targets: np.ndarray, hits: np.ndarray, classes: np.ndarray | None) -> "Predictions":
        targets = targets.reshape(hits.size, -1)
        targets = np.vstack([targets, np.average(targets, axis=0, weights=hits.ravel())])
        if classes is None:
            return cls(targets, targets if targets.shape[1] > 1 else targets[:, 0])
        shares = np.maximum(targets, 0)
        return cls(shares / shares.sum(axis=1, keepdims=True), classes[targets.argmax(axis=1)])

    def columns(self, names: tuple[Any, ...], class_column: str | None) -> dict[str, np.ndarray]:
        """For a table of rows: each column's name, and its (units + 1,) values by winner."""
        if class_column is not None:
            likeliest = self.targets.max(axis=1)
            return {f"predicted_{class_column}": self.predicted, "probability": likeliest}
        if not isinstance(names[0], str):  # An array's targets have only their positions.
            names = tuple(f"target_{i}" for i in names) if names[1:] else ("target",)
        return {f"predicted_{n}": each for n, each in zip(names, self.targets.T, strict=True)}
