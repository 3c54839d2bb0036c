"""Features as plots name and choose them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import Layout, listing
from dsom.io.readers.request import Request
from dsom.io.steps.categories import without_categories
from dsom.io.steps.transforms import by_feature
from dsom.map import Map
from dsom.preprocessing.feature_weights import category_features
from dsom.viz.colours import Limits, full_range, readable_range


def feature_names(layout: Layout, positions: Iterable[int]) -> list[str]:
    """What the weights are of: each feature's name, inside that of its transform."""
    transforms = transforms_of(layout)
    return [transformed(feature_name(layout, i), transforms[i]) for i in positions]


def transforms_of(layout: Layout) -> np.ndarray:
    """(features,): the transform that each was read with, or "none"."""
    texts = np.full(layout.n_features, "none", object)
    option, request = layout.options.get("transform", "none"), Request({}, layout, None, ())
    for text, features in by_feature(without_categories(layout), option, (), request).items():
        texts[features] = text
    return texts


def transformed(name: str, transform: str) -> str:
    function, _, cofactor = transform.partition(":")
    if function == "none":
        return name
    return f"arcsinh({name} / {cofactor})" if function == "arcsinh" else f"{function}({name})"


def feature_name(layout: Layout, i: int) -> str:
    """A feature in the user's words, with its units if it has any."""
    name = layout.labels[i] if layout.labels else layout.describe(i)
    for field, span in zip(layout.fields, layout.variables.values(), strict=True):
        if i < span.stop:
            return with_units(name, field.attrs)
    return name


def with_units(name: Any, attrs: dict[str, Any]) -> str:
    return f"{name} [{attrs['units']}]" if attrs.get("units") else str(name)


def evenly(length: int, limit: int) -> np.ndarray:
    """Up to `limit` evenly spaced positions, with the last always among them."""
    return np.linspace(length - 1, 0, min(length, limit)).round().astype(int)[::-1]


def named_features(layout: Layout, features: Any) -> list[int]:
    """The positions of one feature or several, each given by name or by position.

    A categorical column's name stands for all of its categories.
    """
    categories, chosen = category_features(layout), []
    for each in np.atleast_1d(np.array(features, object)):
        chosen += categories.get(each) or [_position(layout, each)]
    if not chosen:
        raise InvalidValue("features is empty: name some, or leave it out")
    return chosen


def most_varied(map: Map, limit: int) -> np.ndarray:
    """The positions of up to `limit` features, in the map's own order."""
    return np.sort(map.scaler.kept[np.argsort(-map.points.var(axis=0), kind="stable")[:limit]])


def has_markers(layout: Layout) -> bool:
    """Whether the features look like cytometry's: transformed, or on one scale already."""
    transform = layout.options.get("transform", "none")
    return bool(layout.options.get("comparable")) or (transform != "none" and not layout.fields)


def feature_range(map: Map, i: int) -> Limits:
    """The few units that are high in a marker or a category are what one looks for, so those
    features are never clipped."""
    layout = map.layout
    is_category = i >= without_categories(layout).n_features
    choose = full_range if is_category or has_markers(layout) else readable_range
    return choose(map.weights[..., i])


def _position(layout: Layout, feature: Any) -> int:
    names, count = layout.labels or (), layout.n_features
    if feature in names:
        return names.index(feature)
    if isinstance(feature, int | np.integer) and 0 <= feature < count:
        return int(feature)
    known = f", or one of {listing(names)}" if names else ""
    raise InvalidValue(f"there is no feature {feature!r}; give a position below {count:,}{known}")
