"""What a supervised map's units predict."""

from dataclasses import replace

import numpy as np

from dsom.map import Map
from dsom.rules.base import State
from dsom.training.finishing import finish
from dsom.training.model import Model


def finish_supervised(model: Model, state: State, sigma: float) -> Map:
    """Later rows find their winners by their features alone, so the figures must too."""
    centre = model.scaler.centre.copy()
    centre[len(model.map_scaler.centre) :] = np.nan  # which drops those features
    blind = Model(
        replace(model.job, targets=None), model.data, replace(model.scaler, centre=centre)
    )
    _, trained = finish(blind, [State(state.weights[:, : len(blind.scaler.kept)])], sigma)
    return with_targets_apart(model, trained, model.scaler.decode(state.weights))


def with_targets_apart(model: Model, fused: Map, weights: np.ndarray) -> Map:
    """A map of the features, which carries the targets among `weights` beside its own."""
    targets, d = model.job.targets, len(model.map_scaler.centre)
    assert targets is not None
    return replace(
        fused,
        weights=fused.weights[..., :d].copy(),
        layout=targets.layout,
        scaler=model.map_scaler,
        targets=weights[..., d:].reshape(*fused.shape, -1).copy(),
        target_names=targets.names,
        class_column=(targets.columns or ["class"])[0] if targets.are_classes else None,
    )
