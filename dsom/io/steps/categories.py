"""Columns of categories become one feature for each category: 1 in its rows, and 0 in others."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue
from dsom.io.formats import CSV, EXCEL, format_of
from dsom.io.layout import Layout, listing
from dsom.io.readers.request import Request
from dsom.io.rows import Block, Rows
from dsom.io.steps.carried import keeping_extras

MAX_CATEGORIES = 1000  # in one column
BLOCK_BYTES = 2**25

Categories = Mapping[str, Sequence[str]]

_MOMENT = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|-?\d+ days)"
    r"([ T]\+?(?P<time>\d\d:\d\d:\d\d)(?P<fraction>\.\d+)?(?P<zone>Z|[-+]\d\d:?\d\d)?)?"
)


@dataclass(frozen=True, eq=False)
class BlockWithUnseen(Block):
    """A category that the map lacks is missing for the search, but outliers must know of it."""

    unseen: np.ndarray | None = None  # (n, d): the features of such a value's column


def columns(request: Request) -> dict[str, str]:
    """The categorical columns, each with what it is for."""
    options = request.options
    names = options.get("categorical", [])
    if request.layout and set(names) != set(kept := request.layout.options.get("categories", ())):
        raise InvalidValue(f"categorical must be as the map was trained: {listing([*kept])}")
    if names and options.get("errors"):
        raise InvalidValue("categories have no errors, so give categorical or errors, not both")
    transform = options.get("transform")
    others = {
        "label": [options.get("label")],
        "exclude": options.get("exclude", ()),
        "transform": transform if isinstance(transform, Mapping) else (),
    }
    for option, named in others.items():
        if both := [name for name in names if name in named]:
            raise InvalidValue(f"categorical and {option} both name {listing(both)}; keep one")
    return dict.fromkeys(names, "its categories")


def without_categories(layout: Layout) -> Layout:
    """A map's features as a reader gives them. The categories' own come after those."""
    count = layout.n_features - len(_feature_names(layout.options.get("categories", {})))
    return replace(layout, n_features=count, names=layout.names and layout.names[:count])


def encode(rows: Rows, request: Request) -> Rows:
    """Add the categories' features. For a new map, a pass over the rows finds what they are."""
    names = [*dict.fromkeys(request.options["categorical"])]
    left_out = {name: why for name, why in rows.left_out.items() if name not in names}
    untyped = any(format_of(path) in (CSV, EXCEL) for path in rows.paths)
    layout = request.layout or _with_categories(
        replace(rows.layout, left_out=left_out), _find(rows, names, request.missing, untyped)
    )
    nbytes = rows.nbytes // max(rows.layout.n_features, 1) * layout.n_features
    # The blocks were sized for the narrow rows that are stored.
    rows = rows.split_blocks(math.ceil(nbytes / len(rows.lengths or rows.blocks) / BLOCK_BYTES))
    # Storage may reorder a mapping's keys, so the list of columns gives the features' order.
    categories = {
        name: layout.options["categories"][name] for name in layout.options["categorical"]
    }
    step = partial(_encoded, categories, untyped, request.missing, request.carry)
    rows = rows.map_blocks("categories", step)
    passthrough = tuple(name for name in rows.passthrough if name not in names)
    return replace(rows, layout=layout, nbytes=nbytes, left_out=left_out, passthrough=passthrough)


def _feature_names(categories: Categories) -> list[str]:
    return [f"{column}={value}" for column, values in categories.items() for value in values]


def _with_categories(layout: Layout, categories: Categories) -> Layout:
    names = pd.Index([*(layout.names or ()), *_feature_names(categories)])
    if not names.is_unique:
        raise InvalidValue(
            f"a category's feature would share the name {names[names.duplicated()][0]!r}; "
            "rename that column, or leave it out with --exclude"
        )
    options = layout.options | {"categories": categories}
    return replace(layout, n_features=len(names), names=tuple(names), options=options)


def _find(rows: Rows, names: list[str], missing: tuple[float, ...], untyped: bool) -> Categories:
    """Each column's categories: numbers in their order, then text in its own."""
    found = rows.partitions().map("find-categories", partial(_present, names, missing)).compute()
    categories = {}
    for name in names:
        values = set().union(*(each[name] for each in found))
        if untyped and all(math.isfinite(_number(text)) for text in values):
            values = set(map(_as_whole, values))
        _check_count(name, len(values))
        if not values:
            raise InvalidValue(f"column {name!r} has no values, and so no categories")
        categories[name] = sorted(values, key=lambda text: (_number(text), text))
    return categories


def _present(names: list[str], missing: tuple[float, ...], block: Block) -> dict[str, set[str]]:
    assert block.extras is not None
    present = {}
    for name in names:
        distinct = _factorize(block, name)[1]
        _check_count(name, len(distinct) - len(missing) - 1)  # before any is turned into text
        texts = (_as_moment(_text(value)) for value in distinct)
        present[name] = {text for text in texts if _is_value(text, missing)}
    return present


def _is_value(text: str, missing: tuple[float, ...]) -> bool:
    return bool(text) and _number(text, math.nan) not in missing


def _check_count(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InvalidValue(
            f"column {name!r} has more than {MAX_CATEGORIES:,} categories, and each would be a "
            "feature. Merge the rare ones, or leave it out of --categorical"
        )


def _factorize(block: Block, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among a column's distinct values, or -1 for none; and those values."""
    assert block.extras is not None
    try:
        codes, distinct = pd.factorize(block.extras[name])
    except (TypeError, NotImplementedError):
        raise InvalidValue(f"column {name!r} must hold one category in each row") from None
    return codes, np.asarray(distinct, object if distinct.dtype.kind in "mM" else None)


def _text(value: Any) -> str:
    """A category's name, whichever type a file gave it: 3, 3.0 and "3" are one."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return str(value).strip()


def _as_whole(text: str) -> str:
    """3 for 3.0, which is how integers are written once their column has a gap."""
    return text.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", text) else text


def _as_moment(text: str) -> str:
    """One spelling for a date or a duration, since writers drop or pad a time's zeros."""
    if not (parts := _MOMENT.fullmatch(text)):
        return text
    fraction = (parts["fraction"] or "").rstrip("0").rstrip(".")
    zone = (parts["zone"] or "").replace("Z", "+0000").replace(":", "")
    time = (parts["time"] or "") + fraction + (zone and f"{zone[:3]}:{zone[3:]}")
    return parts["day"] if time in ("", "00:00:00") else f"{parts['day']} {time}"


def _number(text: str, otherwise: float = math.inf) -> float:
    try:
        return otherwise if math.isnan(number := float(text)) else number
    except ValueError:
        return otherwise


def _retyped(text: str) -> str:
    """The name that a category would have if it were read as a number, a boolean or a date."""
    if text.lower() in ("true", "false"):
        return text.capitalize()
    return _as_moment(text) if math.isinf(number := _number(text)) else _text(number)


def _place(places: Mapping[str, int], text: str, untyped: bool) -> int:
    """Which category a later value is, or -1 for none. Its own spelling comes first."""
    spellings = [text, _as_moment(text), _as_whole(text)]
    if untyped and not text.isdigit():  # A text file's 0.50 may be a number, but 007 is a code.
        spellings.append(_retyped(text))
    return next((places[each] for each in spellings if each in places), -1)


def _encoded(
    categories: Categories,
    untyped: bool,
    missing: tuple[float, ...],
    carry: tuple[str, ...],
    block: Block,
) -> Block:
    start = 0
    values = np.zeros((len(block), sum(map(len, categories.values()))), block.values.dtype)
    unseen = None
    for name, known in categories.items():
        codes, distinct = _factorize(block, name)
        # Later input may hold the category "1.0" as a number, and "true" as a boolean.
        places = {_retyped(text): j for j, text in enumerate(known)}
        places |= {text: j for j, text in enumerate(known)}
        # The code -1, for no value, picks the last entry.
        texts = [*map(_text, distinct), ""]
        place = np.array([_place(places, text, untyped) for text in texts])[codes]
        if block.sparse and (place < 0).any():
            row = int(place.argmin())
            held = "no value" if codes[row] < 0 else repr(_text(distinct[codes[row]]))
            raise InvalidValue(
                f"column {name!r} has {held} in {block.name_row(row)}, and sparse input needs one "
                f"of the map's categories in every row: {listing(known)}. Leave those rows out, or "
                "make the matrix dense with .toarray()"
            )
        values[np.flatnonzero(place >= 0), start + place[place >= 0]] = 1
        own = slice(start, start := start + len(known))
        values[place < 0, own] = np.nan
        if (new := (place < 0) & np.array([_is_value(t, missing) for t in texts])[codes]).any():
            unseen = np.zeros(values.shape, bool) if unseen is None else unseen
            unseen[new, own] = True
    encoded = keeping_extras(block, carry).with_features(values)
    if unseen is None:
        return encoded
    unseen = np.pad(unseen, ((0, 0), (block.values.shape[1], 0)))
    return BlockWithUnseen(**vars(encoded), unseen=unseen)
