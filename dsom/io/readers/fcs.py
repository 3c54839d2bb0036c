"""FCS files from flow and mass cytometers, as tables with a column for each channel."""

import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.io.readers.fcs_file import FcsFile
from dsom.io.readers.ranged import Contents, Types, one_variable, open_ranged, with_options
from dsom.io.readers.request import Request
from dsom.io.rows import Rows
from dsom.io.spillover import Spillover
from dsom.io.steps.transforms import REST

Compensation = bool | Spillover | None

_NOT_MARKERS = {
    "time": re.compile(r"(time|hdr-t)(?![a-z])", re.IGNORECASE),
    "scatter": re.compile(r"([a-z]?[fsb]sc|[fs]s)(?![a-z])", re.IGNORECASE),
    "event length": re.compile(r"(event|cell)[ _]?length", re.IGNORECASE),
}
_WHICH_TRANSFORM = (
    "arcsinh:5 for mass cytometry, logicle or arcsinh:150 for flow cytometry, or none for values "
    "that are already transformed"
)


def open_fcs(files: list[str], request: Request) -> Rows:
    options, data_set = request.options, one_variable(request)
    if "transform" not in options:
        raise InvalidValue(
            "an FCS file does not say whether its values are transformed, so give --transform "
            f"(transform= in dsom.Source): {_WHICH_TRANSFORM}. A file with a spillover matrix "
            "also needs --compensate or --no-compensate"
        )
    if "variable" not in request.given and not str(data_set).isdecimal():
        data_set = None  # the map was trained on another format
    compensate = options.get("compensate")
    compensate = Spillover.of_table(compensate) if isinstance(compensate, dict) else compensate
    named = _named(request)

    def describe(file: str) -> Contents:
        fcs = FcsFile(file, data_set)
        _unmixing(fcs, compensate)
        types: Types = {
            name: fcs.float_type(j) if name in named else _role(fcs, j) or fcs.float_type(j)
            for name, j in _columns(fcs, named).items()
        }
        return Contents(types, fcs.length)

    rows = open_ranged(files, describe, partial(_read, data_set, compensate), request)
    if request.layout and not request.carry:
        return rows
    first, features = FcsFile(files[0], data_set), rows.layout.names or ()
    columns = _columns(first, named)
    feature_of = {columns.get(name): name for name in features}
    for name in set(request.carry) & set(columns) - set(features):
        if feature := feature_of.get(columns[name]):  # Only that name would get its transform.
            raise InvalidValue(f"{name!r} is the channel that the map calls {feature!r}; use that")
    if request.layout:
        return rows
    transform = _by_column(options["transform"], first, columns)
    if isinstance(transform, dict) and REST not in transform:  # noqa: SIM102
        if lacking := [name for name in features if name not in transform]:
            raise InvalidValue(f"give {listing(lacking)} a transform too: {_WHICH_TRANSFORM}")
    comparable = not any(_role(first, columns[name]) for name in features)
    return with_options(rows, request, transform=transform, comparable=comparable)


def _named(request: Request) -> list[str]:
    """Every name by which the caller or a trained map asks for a channel."""
    options, trained = request.options, request.layout and request.layout.labels
    names = [*options.get("columns", ()), *options.get("exclude", ()), *(trained or ())]
    names += [options.get("label"), request.weight_column, *request.carry]
    return [name for name in dict.fromkeys(names) if name]


def _columns(fcs: FcsFile, named: list[str]) -> dict[str, int]:
    """Channels under the names asked for; the others by marker, if that is theirs alone.

    They are sorted by name, so that their order in the file makes no difference to a map.
    """
    columns = {name: j for name in named if (j := fcs.channel(name)) is not None}
    uses, asked = Counter([*fcs.markers, *fcs.detectors]), set(columns.values())
    for j, (detector, marker) in enumerate(zip(fcs.detectors, fcs.markers, strict=True)):
        if j not in asked:
            columns[marker if marker and uses[marker] == 1 else detector] = j
    return dict(sorted(columns.items()))


def _role(fcs: FcsFile, channel: int) -> str | None:
    """What a channel measures, if it is not a marker."""
    return next(
        (role for role, name in _NOT_MARKERS.items() if name.match(fcs.detectors[channel])), None
    )


def _by_column(transform: Any, fcs: FcsFile, columns: dict[str, int]) -> Any:
    """A transform that names its channels as the columns do."""
    if isinstance(transform, str):
        return transform
    names: dict[int | None, str] = {j: name for name, j in columns.items()}
    return {
        name if name in columns else names.get(fcs.channel(name), name): text
        for name, text in transform.items()
    }


def _unmixing(fcs: FcsFile, compensate: Compensation) -> tuple[list[int], np.ndarray]:
    """The channels to compensate, and the inverse of their spillover matrix."""
    spillover = compensate if isinstance(compensate, Spillover) else None
    if compensate is None or compensate is True:
        spillover = fcs.spillover
        if (spillover is None or spillover.is_identity) and (key := fcs.unnamed_compensation):
            raise InvalidValue(
                f"it has compensation in {key}, and does not say whether that was applied. dsom "
                "cannot apply it, since instruments differ on its channels, units and direction. "
                "Give --no-compensate for the values as stored, or give --compensate a table of "
                "the spillover (compensate=False or a table in dsom.Source)"
            )
    if compensate is True and spillover is None:
        raise InvalidValue(
            "it has no spillover matrix with values. Give --compensate a table, or use "
            "--no-compensate (compensate= in dsom.Source)"
        )
    if spillover is None or spillover.is_identity:
        return [], np.empty((0, 0))
    if compensate is None:
        raise InvalidValue(
            "it has a spillover matrix, and does not say whether that was applied. Give "
            "--compensate for values as the instrument wrote them, or --no-compensate "
            "(compensate=True or False in dsom.Source)"
        )
    channels = []
    for name in spillover.channels:
        channel = fcs.channel(name)
        if channel is None and name.isdecimal() and 0 < int(name) <= len(fcs.detectors):
            channel = int(name) - 1  # some instruments give numbers for names
        if channel is None or channel in channels:
            raise InvalidValue(
                f"the spillover matrix names {name!r}, which is "
                f"{'no channel' if channel is None else 'in it already'}; the channels are "
                f"{listing(fcs.detectors)}. Give --compensate a table, or use --no-compensate"
            )
        channels.append(channel)
    return channels, spillover.inverse()


def _read(
    data_set: str | None,
    compensate: Compensation,
    file: str,
    names: list[str],
    start: int,
    stop: int,
) -> pd.DataFrame:
    fcs = FcsFile(file, data_set)
    wanted = [j for name in names if (j := fcs.channel(name)) is not None]
    if len(wanted) < len(names) or stop > fcs.length:
        raise InvalidValue("it changed while in use; start again once it is complete")
    mixed, inverse = _unmixing(fcs, compensate)
    targets = [i for i, j in enumerate(wanted) if j in mixed]
    inverse = inverse[:, [mixed.index(wanted[i]) for i in targets]]
    values = np.empty((stop - start, len(wanted)), np.result_type(*map(fcs.float_type, wanted)))
    done = 0
    for events in fcs.events(wanted + mixed if targets else wanted, start, stop):
        slab = values[done : (done := done + len(events))]
        slab[:] = events[:, : len(wanted)]
        if targets:
            slab[:, targets] = events[:, len(wanted) :] @ inverse
    return pd.DataFrame(values, columns=names, copy=False)
