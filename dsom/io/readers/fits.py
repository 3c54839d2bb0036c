"""FITS tables, and astropy's tables in memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue, require
from dsom.io.layout import listing
from dsom.io.readers.blocks import CUT_SHORT, Feed, Segment
from dsom.io.readers.capacity import refuse_if_too_large
from dsom.io.readers.columns import HEAD_ROWS, Schema
from dsom.io.readers.fits_columns import decoded, is_plain, nulls
from dsom.io.readers.named_arrays import frame_of, origins, types_of
from dsom.io.readers.paths import as_it_is_now
from dsom.io.readers.ranged import Contents, keeping_variable, one_variable, open_ranged, slabs
from dsom.io.readers.request import Request
from dsom.io.readers.tables import Extraction, open_table
from dsom.io.rows import Rows
from dsom.io.source import without_credentials

fits = require("astropy.io.fits", "fits")

SLAB_BYTES = 2**20


def open_astropy(table: Any, request: Request) -> Rows:
    """A Table or a QTable, whose units are dropped."""
    return _open_arrays(dict(table.columns), len(table), request)


def open_fits_data(table: Any, request: Request) -> Rows:
    """A table HDU, or its `data`."""
    records = table if isinstance(table, fits.FITS_rec) else table.data
    if any(column.ascii for column in records.columns):  # astropy would give 0 for its nulls
        raise InvalidValue("give an ASCII table as its file's path, or as an astropy Table")
    arrays = {}
    for column in records.columns:
        values, stored = np.asarray(records[column.name]), np.asarray(records)[column.name]
        arrays[column.name] = (
            np.ma.array(values, mask=nulls(column, stored)) if is_plain(column) else values
        )
    return _open_arrays(arrays, len(records), request)


def _open_arrays(arrays: dict[str, Any], length: int, request: Request) -> Rows:
    request.refuse("variable", "a table has columns; choose among them with columns")

    def read(names: list[str], start: int, stop: int) -> pd.DataFrame:
        return frame_of(names, arrays, lambda name: arrays[name][start:stop])

    def feed(extract: Extraction) -> Feed:
        return Feed.of([Segment(length, partial(read, extract.columns))], in_memory=True)

    schema = Schema(types_of(arrays), lambda names: read(names, 0, HEAD_ROWS))
    return keeping_variable(partial(open_table, schema, feed), request)


def open_fits(files: list[str], request: Request) -> Rows:
    extension = one_variable(request), "variable" in request.given
    return open_ranged(files, partial(_describe, *extension), partial(_read, *extension), request)


def _is_compressed(file: str) -> bool:
    return without_credentials(file).lower().endswith(".gz")


@contextmanager
def _table(name: str | None, insist: bool, file: str) -> Iterator[tuple[Any, Callable]]:
    """A table's HDU, unread, and a function that gives a range of its rows as they are stored."""
    fs, path = as_it_is_now(file)
    compression = "gzip" if _is_compressed(file) else None
    with fs.open(path, compression=compression) as stream, fits.open(stream, memmap=False) as hdus:
        hdu = _choose(hdus, name, insist)
        offset, width = hdu.fileinfo()["datLoc"], hdu.header["NAXIS1"]
        fields = hdu.columns.dtype.newbyteorder(">").fields
        formats, offsets = zip(*fields.values(), strict=True)
        row = np.dtype(
            {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": width}
        )

        def records(start: int, stop: int) -> np.ndarray:
            stream.seek(offset + start * width)
            if len(stored := stream.read((stop - start) * width)) < (stop - start) * width:
                raise InvalidValue(CUT_SHORT)
            if compression and stop == hdu.header["NAXIS2"]:
                stream.seek(0, os.SEEK_END)  # Only there does gzip look at its checksum.
            return np.frombuffer(stored, row)

        yield hdu, records


def _choose(hdus: Any, name: str | None, insist: bool) -> Any:
    """The table with this name or number, or the only one. A map's own name is only a wish."""
    tables = {
        number: hdu
        for number, hdu in enumerate(hdus)
        if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.is_image
    }
    if not tables:
        raise InvalidValue("it holds no table. Read an image with astropy, and give dsom the array")
    named = [
        hdu for n, hdu in tables.items() if name and name.upper() in (str(n), hdu.name.upper())
    ]
    if len(found := named if named or insist else [*tables.values()]) != 1:
        known = [f"{number} {hdu.name}".strip() for number, hdu in tables.items()]
        raise InvalidValue(
            "choose its table by number or name with --variable (variable= in dsom.Source): "
            + listing(known)
        )
    return found[0]


def _describe(name: str | None, insist: bool, file: str) -> Contents:
    with _table(name, insist, file) as (hdu, records):
        length, none = hdu.header["NAXIS2"], records(0, 0)
        if _is_compressed(file):
            refuse_if_too_large(hdu.size, "a compressed table", "Decompress it with gunzip")
        types = types_of({each.name: decoded(each, none[each.name]) for each in hdu.columns})
    return Contents(types, length, [0, length] if _is_compressed(file) else None)


def _read(
    name: str | None, insist: bool, file: str, names: list[str], start: int, stop: int
) -> pd.DataFrame:
    with _table(name, insist, file) as (hdu, records):
        columns = {each.name: each for each in hdu.columns}
        parts: dict[str, list[np.ndarray]] = {each: [] for each in origins(names, columns)}
        for ends in slabs(start, stop, hdu.header["NAXIS1"], SLAB_BYTES):
            slab = records(*ends)
            for each, own in parts.items():
                own.append(slab[each].astype(slab[each].dtype.newbyteorder("=")))
    return frame_of(names, columns, lambda n: decoded(columns[n], np.concatenate(parts[n])))
