"""Parquet files and Arrow tables."""

import re
import uuid
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dsom.errors import InvalidValue
from dsom.io.readers.arrow import arrow_types, feed_of, to_frame
from dsom.io.readers.blocks import Feed, Segment, each_file, reading, together
from dsom.io.readers.columns import HEAD_ROWS, INDEX, Schema
from dsom.io.readers.copies import local_copy
from dsom.io.readers.paths import as_it_is_now
from dsom.io.readers.request import Request
from dsom.io.readers.tables import Extraction, merge_types, open_table, require_columns
from dsom.io.rows import Rows
from dsom.io.source import without_credentials

SMALL_FILE = 2**20  # such files, measured in their chosen columns, are read many at a time
BATCH_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class _File:
    url: str
    cuts: list[int]  # its row groups' edges
    folders: dict[str, str | None]  # the columns that a partitioned data set keeps in folder names
    ranges: dict[str, range]  # an evenly spaced index, which pandas keeps in the metadata
    version: str = field(default_factory=lambda: uuid.uuid4().hex)


def open_arrow(data: Any, request: Request) -> Rows:
    """Any table that gives an Arrow stream."""
    request.refuse_text_options()
    try:
        table = pa.table(data)
    except pa.ArrowInvalid:
        raise InvalidValue(
            f"X must be 2-D, samples by features, but this {type(data).__name__} is one column; "
            "put it in a table"
        ) from None

    def head(names: list[str]) -> pd.DataFrame:
        return to_frame(table.select(names)[:HEAD_ROWS])

    def feed(extract: Extraction) -> Feed:
        return feed_of(table.select(extract.columns), extract)

    return open_table(Schema(arrow_types(table.schema), head), feed, request)


def open_parquet(urls: list[str], request: Request) -> Rows:
    request.refuse_text_options()
    files = []
    stored: list[dict[str, np.dtype | str]] = []
    before, before_index = pa.schema([]), None
    for file, schema, index in each_file(_look, urls):
        # Files that are alike share one dictionary, which marks them as fit to be read together.
        alike = index == before_index and schema.equals(before)
        with reading(file.url):
            stored.append(stored[-1] if alike else arrow_types(schema))
        files.append(file)
        before, before_index = schema, index
    files = _with_true_ranges(files, stored)
    types = {
        file.url: dict.fromkeys(file.folders, "a folder's name")
        | dict.fromkeys(file.ranges, INDEX)
        | own
        for file, own in zip(files, stored, strict=True)
    }
    merged = {
        name: kind
        for name, kind in merge_types(types).items()
        if kind is not INDEX or all(name in own for own in types.values())
    }

    def head(names: list[str]) -> pd.DataFrame:
        frames: list[pd.DataFrame] = []
        for file in (file for file in files if file.cuts[-1]):
            with reading(file.url), _opened(file.url, buffer_size=2**16) as parquet:
                present = [name for name in names if name in types[file.url]]
                for batch in parquet.iter_batches(HEAD_ROWS, columns=present):
                    frames.append(to_frame(pa.table(batch)))
                    break
            if sum(map(len, frames)) >= HEAD_ROWS or len(frames) == 50:
                break
        return pd.concat(frames or [pd.DataFrame()]).reindex(columns=names)

    def feed(extract: Extraction) -> Feed:
        columns, row_bytes = extract.columns, 8 * (len(extract.features) + 4 * len(extract.carried))
        require_columns(types, columns, extract.numeric)
        segments = []
        for _, run in groupby(zip(files, stored, strict=True), lambda pair: id(pair[1])):
            alike, (own, *_) = zip(*run, strict=True)
            read = partial(_read, [name for name in columns if name in own], extract, row_bytes)
            for small, some in groupby(alike, lambda f: _is_small(f, row_bytes)):
                chosen = list(some)
                parts = [
                    Segment(f.cuts[-1], partial(read, [f]), f.cuts, f.url, row_bytes=row_bytes)
                    for f in chosen
                ]
                segments += together(parts, chosen, read) if small else parts
        return Feed.of(segments)

    return open_table(Schema(merged, head), feed, request)


def _look(url: str) -> tuple[_File, pa.Schema, list[Any]]:
    """A file, its schema, and the stored columns that pandas marked as its index."""
    with _opened(url) as parquet:
        schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        cuts = [0, *accumulate(parquet.metadata.row_group(i).num_rows for i in groups)]
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] is not None
    }
    folders = {
        key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", without_credentials(url))
    }
    return _File(url, cuts, folders, ranges), schema, [n for n in levels if isinstance(n, str)]


def _with_true_ranges(files: list[_File], stored: list[dict[str, Any]]) -> list[_File]:
    """Without the ranges that describe another table: a writer copies them to each part of one."""
    uses = Counter(each for file in files for each in file.ranges.items())

    def true(file: _File, own: dict[str, Any]) -> dict[str, range]:
        return {
            name: ids
            for name, ids in file.ranges.items()
            if len(ids) == file.cuts[-1] and uses[name, ids] == 1 and name not in own
        }

    pairs = zip(files, stored, strict=True)
    return [replace(file, ranges=true(file, own)) if file.ranges else file for file, own in pairs]


def _is_small(file: _File, row_bytes: int) -> bool:
    return len(file.cuts) == 2 and 0 < file.cuts[-1] * row_bytes <= SMALL_FILE


@contextmanager
def _opened(url: str, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    """With a `buffer_size`, columns are read that much at a time, and not whole."""
    if remote := "://" in url:
        fs, path = as_it_is_now(url)
    # Arrow asks for just the ranges that it needs; reading ahead would fetch the other columns.
    with fs.open(path, cache_type="none") if remote else pa.OSFile(url) as stream:
        coalesce = remote and not buffer_size
        yield pq.ParquetFile(
            stream, pre_buffer=coalesce, buffer_size=buffer_size, page_checksum_verification=True
        )


def _read(
    stored: list[str],
    extract: Extraction,
    row_bytes: int,
    files: Sequence[_File],
    start: int = 0,
    stop: int | None = None,
) -> pd.DataFrame:
    """Some rows of one file, or all rows of several."""
    added = [name for name in extract.columns if name not in stored]
    tables = []
    for file in files:
        end = file.cuts[-1] if stop is None else stop
        table = _rows(file, stored, row_bytes, start, end)
        for name in added:
            if ids := file.ranges.get(name):
                column = pa.array(ids.start + ids.step * np.arange(start, end))
            else:
                column = pa.repeat(pa.scalar(file.folders[name], pa.string()), len(table))
            table = table.append_column(name, column)
        tables.append(table)
    return to_frame(pa.concat_tables(tables), extract.carried)


def _rows(file: _File, columns: list[str], row_bytes: int, start: int, stop: int) -> pa.Table:
    first = bisect_right(file.cuts, start) - 1
    groups = [
        (i, low, high)
        for i, (low, high) in enumerate(pairwise(file.cuts[first:]), first)
        if low < min(high, stop)
    ]
    if start in file.cuts and stop in file.cuts:
        with _opened(file.url) as parquet:
            threads = (stop - start) * row_bytes > SMALL_FILE
            return parquet.read_row_groups([i for i, *_ in groups], columns, use_threads=threads)
    # A row group can be decoded only from its start, so one that is too large to hold is decoded
    # once, to a local file that can be read from anywhere.
    tables = []
    for i, low, high in groups:
        if start <= low and high <= stop:
            tables.append(_rows(file, columns, row_bytes, low, high))
            continue
        decode = partial(_decode, file.url, i, columns, max(1, BATCH_BYTES // row_bytes))
        copy = local_copy((file.url, i, *columns), file.version, decode)
        with pa.memory_map(copy.path) as mapped:
            tables.append(pa.ipc.open_stream(mapped).read_all()[max(start - low, 0) : stop - low])
    return pa.concat_tables(tables)


def _decode(url: str, group: int, columns: list[str], batch_rows: int, path: str) -> None:
    with _opened(url, max(2**16, 2 * BATCH_BYTES // len(columns))) as parquet:
        schema = pa.schema(map(parquet.schema_arrow.field, columns))
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in parquet.iter_batches(batch_rows, [group], columns):
                writer.write_batch(batch)
