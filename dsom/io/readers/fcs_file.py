"""One data set of an FCS file: its channels, its compensation, and any range of its events."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from math import isqrt

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.io.readers.blocks import CUT_SHORT
from dsom.io.readers.fcs_channel import Channel
from dsom.io.readers.fcs_text import EXPORT, Text, data_sets
from dsom.io.readers.paths import as_it_is_now
from dsom.io.readers.ranged import slabs
from dsom.io.spillover import Spillover

SLAB_BYTES = 2**22


class FcsFile:
    """Reads the TEXT segment at once, and events on request. Channels are numbered from 0."""

    def __init__(self, file: str, data_set: str | None = None) -> None:
        self._fs, self._path = as_it_is_now(file)
        with self._fs.open(self._path, block_size=2**16) as stream:
            self._text = text = _choose(data_sets(stream), data_set)
        if text.get("$MODE", "L").upper() != "L":  # FCS 3.2 has only lists, and need not say so.
            raise InvalidValue(f"it holds histograms, not a list of events. {EXPORT}")
        if not (count := text.count("$PAR")) or text.get(f"$P{count + 1}N"):
            raise text.unusable("$PAR")
        self._channels = [Channel(text, n) for n in range(1, count + 1)]
        self._edges = [0, *accumulate(each.size for each in self._channels)]  # bytes into an event
        self._start = text.data_offset(self._edges[-1])
        self.length = text.count("$TOT")
        self.detectors = [each.detector for each in self._channels]  # $PnN
        self.markers = [each.marker for each in self._channels]  # $PnS

    def channel(self, name: str) -> int | None:
        """The channel that answers to a name: by $PnN if one does, else by $PnS."""
        for names in self.detectors, self.markers:
            found = [j for j, each in enumerate(names) if each == name]
            if found[1:]:
                raise InvalidValue(
                    f"several channels are called {name!r}; name one by its detector: "
                    f"{listing([self.detectors[j] for j in found])}"
                )
            if found:
                return found[0]
        return None

    @cached_property
    def spillover(self) -> Spillover | None:
        keys = "$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL"
        return next(filter(None, (Spillover.of_keyword(self._text.get(key)) for key in keys)), None)

    @property
    def unnamed_compensation(self) -> str | None:
        """The keyword of FCS 2.0 or 3.0 that says that channels spill into others, if one does."""
        for key, value in self._text.keywords.items():
            pair = re.fullmatch(r"\$DFC(\d+)TO(\d+)", key)
            if pair and pair[1] != pair[2] and not _is_zero(value):
                return key
        count, *items = self._text.get("$COMP").split(",")
        if count.strip() == str(side := isqrt(len(items))):
            del items[:: side + 1]  # the diagonal
        else:
            items.append(count)
        return None if all(map(_is_zero, items)) else "$COMP"

    def float_type(self, channel: int) -> np.dtype:
        return self._channels[channel].float_type

    def events(self, channels: list[int], start: int, stop: int) -> Iterator[np.ndarray]:
        """The scaled values in these rows and columns, a slab of rows at a time."""
        width = self._edges[-1]
        scaled = [
            (i, each) for i, j in enumerate(channels) if (each := self._channels[j]).is_scaled
        ]
        for ends in slabs(start, stop, width, SLAB_BYTES):
            first, past = (self._start + at * width for at in ends)
            stored = self._fs.cat_file(self._path, first, past)
            if len(stored) != past - first:
                raise InvalidValue(CUT_SHORT)
            events = self._decode(np.frombuffer(stored, np.uint8).reshape(-1, width), channels)
            if scaled:
                events = events.astype(np.float64)
            for i, channel in scaled:
                events[:, i] = channel.scale(events[:, i])
            yield events

    def _decode(self, stored: np.ndarray, channels: list[int]) -> np.ndarray:
        dtype, *others = {each.dtype for each in self._channels}
        if dtype.kind == "f" and not others:  # Most files are such, and need only one pass.
            return stored.view(dtype).take(channels, axis=1)
        edges = self._edges
        columns = [self._channels[j].decode(stored[:, edges[j] : edges[j + 1]]) for j in channels]
        return np.stack(columns, axis=1)


def _choose(found: list[Text], data_set: str | None) -> Text:
    if data_set is None and len(found) == 1:
        return found[0]
    numbered = {str(number): text for number, text in enumerate(found, 1)}
    if data_set not in numbered:
        about = "; ".join(f"{n} has {_summary(text)}" for n, text in list(numbered.items())[:12])
        raise InvalidValue(
            f"it holds {len(found)} data set{'s' * (len(found) > 1)}. Choose one by its number "
            f"with --variable (variable= in dsom.Source): {about}"
        )
    return numbered[data_set]


def _summary(text: Text) -> str:
    detectors = [text[f"$P{n}N"] for n in range(1, text.count("$PAR") + 1)]
    return f"{text.count('$TOT'):,} events in {listing(detectors, 4)}"


def _is_zero(number: str) -> bool:
    try:
        return float(number.strip() or 0) == 0
    except ValueError:
        return False
