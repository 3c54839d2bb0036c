"""The HEADER and TEXT segments of an FCS file: its keywords, and where its events are."""

import math
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from dsom.errors import InvalidValue
from dsom.io.readers.blocks import CUT_SHORT

EXPORT = "Export it again as FCS 3.1 with floating-point values"
_HEADER_BYTES = 58
_LOOK_PAST_BYTES = 4096
_TOO_FAR = 99_999_999  # Some writers put this in the HEADER for an offset that does not fit there.
_OPTIONAL = (
    r"\$(?:P\d+(?:[SEG]|DATATYPE)|MODE|TIMESTEP|NEXTDATA|COMP|DFC\d+TO\d+)|\$?SPILL(?:OVER)?"
)


class Text:
    """One data set's keywords, in capitals. The file's offsets count from the data set's start."""

    def __init__(self, stream: BinaryIO, offset: int, file_size: int) -> None:
        self._offset, self._room = offset, file_size - offset
        if self._room <= 0:
            raise InvalidValue(CUT_SHORT)
        stream.seek(offset)
        header = stream.read(_HEADER_BYTES).decode("latin-1")
        if not header.startswith("FCS"):
            raise InvalidValue(f'it does not start with "FCS" where a data set should. {EXPORT}')
        self._version = header[3:6]
        self._first, self._last, *self._data, analysis = (
            _offset(header[at : at + 8]) for at in range(10, 50, 8)
        )
        if max(self._last, _HEADER_BYTES) > self._room:
            raise InvalidValue(CUT_SHORT)
        if not 0 < self._first < self._last:
            raise InvalidValue(f"its HEADER does not say where its keywords are. {EXPORT}")
        stream.seek(offset + self._first)
        text = _decode(stream.read(self._last - self._first + 1))
        self.keywords = dict(_pairs(text))
        later = ("$BEGINDATA", "$BEGINSTEXT", "$BEGINANALYSIS", "$NEXTDATA")
        starts = [self._data[0], analysis, *(_offset(self.get(key)) for key in later)]
        gap = min([_LOOK_PAST_BYTES, *(at - self._last - 1 for at in starts if at >= self._last)])
        self._refuse_lost_keywords(text, stream.read(max(gap, 0)).decode("latin-1"))

    def __getitem__(self, key: str) -> str:
        if key not in self.keywords:
            raise InvalidValue(f"it lacks the keyword {key}. {EXPORT}")
        return self.keywords[key]

    def get(self, key: str, default: str = "") -> str:
        """An optional keyword's value. An empty one counts as absent."""
        return self.keywords.get(key) or default

    def count(self, key: str) -> int:
        if not re.fullmatch(r"\+?\d{1,40}", self[key]):
            raise self.unusable(key)
        return int(self[key])

    def numbers(self, key: str, how_many: int, default: str = "") -> list[float]:
        """Numbers that are parted by commas, none of them negative."""
        items = (self.get(key, default) or self[key]).split(",")
        try:
            numbers = [*map(float, items)]
        except ValueError:
            raise self.unusable(key) from None
        if len(numbers) != how_many or not all(0 <= each < math.inf for each in numbers):
            raise self.unusable(key)
        return numbers

    def unusable(self, key: str) -> InvalidValue:
        return InvalidValue(f"its keyword {key} cannot be {self[key][:40]!r}. {EXPORT}")

    def next_offset(self) -> int | None:
        """Where in the file the next data set starts, if there is one."""
        if not self.get("$NEXTDATA") or not (step := self.count("$NEXTDATA")):
            return None
        if step < self._last:  # Each step passes a TEXT segment, so no chain can loop or be slow.
            raise self.unusable("$NEXTDATA")
        return self._offset + step

    def data_offset(self, event_bytes: int) -> int:
        """Where in the file the events start, once it is sure that all of them are there."""
        start, end = map(self._data_bound, ("$BEGINDATA", "$ENDDATA"), self._data)
        needed = (events := self.count("$TOT")) * event_bytes
        # The standard asks for the last byte's place, and many instruments give the next one's.
        if needed not in (end - start + 1, end - start):
            raise InvalidValue(
                f"its {events:,} events ($TOT) need {needed:,} bytes, but its DATA "
                f"segment has {end - start + 1:,}. {EXPORT}"
            )
        if needed and (start < _HEADER_BYTES or self._first - needed < start < self._last):
            raise InvalidValue(f"its DATA segment overlaps its HEADER or its keywords. {EXPORT}")
        if needed and start + needed > self._room:
            raise InvalidValue(CUT_SHORT)
        return self._offset + start

    def _data_bound(self, key: str, in_header: int) -> int:
        """One end of the DATA segment, from the HEADER or a keyword, whichever gives it."""
        header_gives_it = in_header not in (0, _TOO_FAR)
        if not self.get(key) or (header_gives_it and self._version == "2.0"):
            return in_header  # These keywords are no part of FCS 2.0.
        in_text = self.count(key)
        if header_gives_it and in_text not in (0, in_header):
            raise InvalidValue(
                f"its HEADER and {key} disagree on where its events are: at byte {in_header:,} or "
                f"{in_text:,}. {EXPORT}"
            )
        return in_text or in_header

    def _refuse_lost_keywords(self, text: str, gap: str) -> None:
        """A stray delimiter or a wrong offset can hide an optional keyword that alters values."""
        delimiter, keywords = re.escape(text[0]), self.keywords
        if gap.find(text[0]) > 0 and keywords and not text.rstrip(" \0").endswith(text[0]):
            keywords = dict([*keywords.items()][:-1])  # The last value goes on past the segment.
        written = rf"(?i){delimiter}({_OPTIONAL})(?={delimiter}[^{delimiter}])"
        for key in re.findall(written, text + gap):
            if key.upper() not in keywords:
                raise InvalidValue(f"its keywords are damaged at or before {key}. {EXPORT}")


def data_sets(stream: BinaryIO) -> list[Text]:
    stream.seek(0, os.SEEK_END)
    size = stream.tell()
    found = [Text(stream, 0, size)]
    while offset := found[-1].next_offset():
        found.append(Text(stream, offset, size))
    return found


def _offset(field: str) -> int:
    """Zero stands for an offset that is not given."""
    return int(field) if re.fullmatch(r" *\d{1,40} *", field) else 0


def _decode(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:  # UTF-8 came with FCS 3.1.
        return text.decode("latin-1")


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    """Keywords and values, parted by the text's first character.

    Inside a value, a doubled delimiter stands for itself. Straight after a keyword it is an empty
    value, which the standard forbids and instruments write. A keyword that does hold a delimiter
    thus reads as two, which harms none of the others.
    """
    d, at = re.escape(text[0]), 1
    pair = re.compile(rf"([^{d}]++){d}((?:[^{d}]++|{d}{d})*+)(?:{d}|(?<!{d})\Z)")
    while found := pair.match(text, at):
        yield found[1].strip().upper(), found[2].replace(text[0] * 2, text[0]).strip()
        at = found.end()
