import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dsom.errors import DsomError, InvalidValue
from dsom.io.readers import capacity, open_rows, parquet
from dsom.io.source import Source
from tests.s3 import bucket, proxy, s3_server  # noqa: F401

X = np.random.default_rng(0).random((100, 3))
INDEXED = pd.DataFrame({"a": X[:, 0]}, pd.RangeIndex(1000, 1100, name="id"))


def partitioned(folder):
    INDEXED.assign(kind=["x", "y"] * 50).to_parquet(folder, partition_cols=["kind"])


def filtered(folder):
    pq.write_table(pa.table(INDEXED).filter(pc.field("a") > 0.5), folder / "x.parquet")


def appended(folder):
    with pq.ParquetWriter(folder / "x.parquet", pa.table(INDEXED[:50]).schema) as writer:
        for part in INDEXED[:50], INDEXED[50:]:
            writer.write_table(pa.table(part))


def with_one_schema(folder):
    schema = pa.table(INDEXED[:50]).schema
    for i, part in enumerate([INDEXED[:50], INDEXED[50:]]):
        pq.write_table(pa.table(part).cast(schema), folder / f"{i}.parquet")


def in_parts(folder):
    for i in range(4):
        INDEXED[25 * i : 25 * i + 25].to_parquet(folder / f"{i}.parquet")


@pytest.mark.parametrize("write", [partitioned, filtered, appended, with_one_schema, in_parts])
def test_ids_are_true_or_absent(write, tmp_path, cli, predicted):
    (tmp_path / "d").mkdir()
    write(tmp_path / "d")
    cli("train", "d")
    table = predicted("d", "--carry", "a")
    assert "id" in table or write is not in_parts
    assert "id" not in table or INDEXED.a[table.id].tolist() == table.a.tolist()


@pytest.mark.parametrize("other", [pd.Timestamp("2020-01-01"), pd.Timedelta(1), "late"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("odd", [0, 70])
def test_a_column_must_be_numeric_in_every_file(other, suffix, odd, tmp_path, read):
    for i in range(71):
        frame = pd.DataFrame({"a": [0.5], "b": [1.5 if (i == odd) == bool(odd) else other]})
        getattr(frame, f"to_{suffix}")(tmp_path / f"{i}.{suffix}", index=False)
    with pytest.raises(InvalidValue, match=rf"\d\.{suffix}: column 'b' is"):
        read(open_rows(tmp_path))


@pytest.mark.parametrize("form", ["parquet", "arrow", "fixed", "pandas", "polars"])
def test_a_lists_items_are_features(form, tmp_path, read):
    frame = pd.DataFrame({"a": X[:, 0], "v": [None, *X[1:, 1:]], "tags": [[1], [1, 2]] * 50})
    frame.to_parquet(tmp_path / "x.parquet")
    table = pa.table(frame)
    data = {
        "parquet": tmp_path / "x.parquet",
        "arrow": table,
        "fixed": table.set_column(1, "v", table["v"].cast(pa.list_(pa.float64(), 2))),
        "pandas": frame,
        "polars": pl.from_arrow(table),
    }[form]
    expected = np.vstack([[X[0, 0], np.nan, np.nan], X[1:]])
    rows = open_rows(data)
    assert rows.layout.names == ("a", "v[0]", "v[1]")
    assert rows.left_out == {"tags": "lists of unequal length"}
    assert_array_equal(read(rows), expected)
    assert_array_equal(read(open_rows(frame[::-1], layout=rows.layout)), expected[::-1])
    assert_array_equal(read(open_rows(Source(data, columns="v"))), expected[:, 1:])
    assert open_rows(Source(data, exclude="v")).layout.names == ("a",)


def test_a_list_of_another_length_far_down_is_named(read):
    with pytest.raises(InvalidValue, match="lists of 2 numbers, and one of 1"):
        read(open_rows(pa.table({"v": [[0.5, 1]] * 2000 + [[1.0], [1, 2, 3]]})))


@pytest.mark.parametrize("group", [300, 130])
def test_a_huge_row_group_is_decoded_once_in_batches(
    group, table, tmp_path, read, monkeypatch, small_blocks
):
    monkeypatch.setattr(capacity, "SURELY_FITS", 0)
    monkeypatch.setattr(capacity, "MOST_AT_ONCE", 0)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1000)
    decoded, decode = [], parquet._decode
    monkeypatch.setattr(parquet, "_decode", lambda *a: decoded.append(a[1]) or decode(*a))
    for frame in table, table[::-1]:
        frame.astype({"kind": "category"}).to_parquet(tmp_path / "x.parquet", row_group_size=group)
        rows = open_rows(Source(tmp_path / "x.parquet", exclude="id"), carry=["kind"])
        assert all(len(block.dask) == 1 for block in rows.blocks)  # they share no read
        assert_array_equal(read(rows), frame[["g", "r", "n"]])
        assert_array_equal(read(rows, "extras").kind, frame.kind)
        assert 0 < len(decoded) == len(set(decoded))
        decoded.clear()


def test_a_damaged_file_among_many_is_named(tmp_path, read):
    in_parts(tmp_path)
    rows = open_rows(tmp_path)
    INDEXED[:3].to_parquet(tmp_path / "2.parquet")
    with pytest.raises(DsomError, match=r"2\.parquet: it changed"):
        read(rows)


def test_a_pass_over_s3_fetches_about_the_chosen_columns(bucket, proxy, read):  # noqa: F811
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()
    frame = pd.DataFrame(np.random.default_rng(0).random((100_000, 8))).add_prefix("c")
    stored = frame.to_parquet(row_group_size=25_000, use_dictionary=False)
    s3fs.S3FileSystem().pipe(f"{bucket}/x.parquet", stored)
    ranges = []
    proxy.fault = lambda r: ranges.append(r.headers["Range"]) if r.command == "GET" else None
    rows = open_rows(Source(f"{bucket}/x.parquet", columns=["c1", "c5"]))
    assert_array_equal(read(rows), frame[["c1", "c5"]])
    s3fs.S3FileSystem.clear_instance_cache()
    ends = [re.findall(r"\d+", each) for each in ranges if each]
    fetched = sum(int(last) - int(first) + 1 for first, last in ends)
    assert len(stored) / 4 * 0.95 < fetched < len(stored) / 4 * 1.15


def test_a_page_that_fails_its_checksum_is_refused(whole, tmp_path):
    plainly = {"compression": None, "use_dictionary": False, "write_statistics": False}
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"a": X[:, 0]}), path, write_page_checksum=True, **plainly)
    path.write_bytes(path.read_bytes().replace(X[5, 0].tobytes(), X[6, 0].tobytes()))
    with pytest.raises(DsomError, match="checksum"):
        whole(path)
