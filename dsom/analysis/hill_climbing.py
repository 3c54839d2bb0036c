"""Clusters as the peaks of a map's density."""

from dataclasses import replace

import numpy as np

from dsom.analysis.bands import over_bands, to_all_units
from dsom.map import Map


def climb(map: Map, reach: int) -> np.ndarray:
    """(units,): the peak that each unit comes to, by steps to the densest within `reach`."""
    points, heights = map.points, _heights(map)

    def densest(band: slice, squared: np.ndarray) -> np.ndarray:
        near = squared <= np.partition(squared, reach, axis=1)[:, reach, None]
        return np.where(near, heights, -1).argmax(axis=1)

    above = to_all_units(densest, points, points)
    while (above[above] != above).any():
        above = above[above]
    return above


def _heights(map: Map) -> np.ndarray:
    """The units' ranks by density, so that no two are level."""
    density, points = map.require_density(), map.points
    if map.radii is None:
        # A kernel's height goes as width^-d, and a SOM's widths rest on a few rows each. In many
        # dimensions their noise would make the peaks, so here all kernels take the median width.
        density = replace(density, widths=np.full(len(points), np.median(density.widths)))
    gain = np.ones(points.shape[1])
    logs = over_bands(lambda at: density.log_density(points[at], points, gain), len(points), 1024)
    return np.argsort(np.argsort(np.concatenate(logs), kind="stable"))
