import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import xarray as xr

from dsom.errors import DsomError
from dsom.store import AlreadyFinished, Damaged, RunStore, list_runs, redact
from dsom.store.location import open_files
from tests.s3 import ACCESS_KEY, SECRET_KEY
from tests.store.trees import (
    RECORD,
    commit,
    contents,
    epoch_of,
    epochs,
    finish,
    plain_view,
    python,
    tree_at,
    wait_until,
)


def test_a_run_goes_from_nothing_to_finished_and_is_replaced(any_store):
    store = any_store
    assert not store.exists()
    with store.acquire(RECORD, tree_at(7)) as writer:
        assert (store.status().state, store.read(), store.checkpoints()) == ("running", None, [])
        commit(writer, 1)
    store = pickle.loads(pickle.dumps(store))
    assert (store.record(), epoch_of(store.inputs()), epoch_of(store.read())) == (RECORD, 7, 1)
    with store.acquire({"ignored": True}) as writer:
        finish(writer, 2)
    assert (store.status().state, store.record()) == ("finished", RECORD)
    assert [epoch_of(store.read(one)) for one in store.checkpoints()] == [1, 2]
    with pytest.raises(AlreadyFinished):
        store.acquire(RECORD)
    assert (store.status().state, epoch_of(store.read())) == ("finished", 2)

    files = open_files(store.location)
    files.put("report.html", b"mine")
    with store.acquire({"new": 1}, overwrite=True):
        assert (store.record(), store.inputs(), store.read()) == ({"new": 1}, {}, None)
    assert files.names() == ["_dsom", "checkpoints", "job", "report.html", "zarr.json"]
    assert files.names("checkpoints") == ["zarr.json"]


def test_plain_xarray_reads_a_run_on_s3(bucket):
    pytest.importorskip("s3fs")
    store = RunStore(f"{bucket}/run.zarr")
    with store.acquire(RECORD) as writer:
        finish(writer, 2)
    assert plain_view(store) == (2, [2])


def test_reading_where_there_is_no_run_is_an_error_and_creates_nothing(store):
    for method in "record", "inputs", "status", "checkpoints", "read", "request_cancel", "acquire":
        with pytest.raises(DsomError, match="no dsom run"):
            getattr(store, method)()
    assert not os.path.exists(store.location)


@pytest.mark.parametrize(
    ("key", "data", "message"),
    [
        ("x", b"text", "is a file"),
        ("x/notes.txt", b"text", "other files"),
        ("x/job/notes.txt", b"text", "other files"),
        ("x/zarr.json", b'{"attributes": {}}', "other Zarr store"),
        ("x/.zgroup", b"{}", "other Zarr store"),
        ("x/zarr.json", b'{"attributes": {"dsom_format": 99}}', "upgrade dsom"),
    ],
)
def test_anything_but_a_run_is_refused_even_with_overwrite(folder, key, data, message):
    files, store = open_files(folder), RunStore(f"{folder}/x")
    files.put(key, data)
    before = files.names("x")
    for attempt in store.exists, store.status, lambda: store.acquire(RECORD, overwrite=True):
        with pytest.raises(DsomError, match=message):
            attempt()
    assert (files.names("x"), files.get(key)) == (before, data)


def test_listing_finds_the_runs_and_nothing_else(folder):
    for name in "b", "a.zarr":
        with RunStore(f"{folder}/{name}").acquire(RECORD):
            pass
    open_files(folder).put_all({"notes.txt": b"", "other/zarr.json": b"{}"})
    assert [run.location for run in list_runs(folder)] == [f"{folder}/a.zarr", f"{folder}/b"]


def test_a_location_means_the_same_everywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    spellings = "run", "~/run/", tmp_path / "run", f"file://{tmp_path}/run"
    assert {RunStore(spelling).location for spelling in spellings} == {str(tmp_path / "run")}


def test_credentials_reach_neither_store_nor_message(bucket):
    for url in "s3://me:hunter/2@bucket/run", "s3://bucket/run?key=hunter", "ftp://hunter@host/run":
        with pytest.raises(DsomError) as refusal:
            RunStore(url)
        assert "hunter" not in str(refusal.value)
    store = RunStore(f"{bucket}/run")
    cause = f"{ACCESS_KEY} {SECRET_KEY} s3://me:hunter/2@b/x https://b/x?sig=hunter failed"
    with pytest.raises(OSError, match="failed"), store.acquire(RECORD):
        raise OSError(cause)
    assert store.status().error == "OSError: *** *** s3://***@b/x https://b/x?*** failed"
    assert SECRET_KEY.encode() not in pickle.dumps(store)
    assert redact("s3://b/day-?.parquet s3://b/a@b") == "s3://b/day-?.parquet s3://b/a@b"


def test_a_secret_that_holds_another_is_blanked_whole(monkeypatch):
    monkeypatch.setenv("FIRST_TOKEN", "hunter")
    monkeypatch.setenv("SECOND_TOKEN", "hunter-and-more")
    assert redact("sent hunter-and-more") == "sent ***"


def test_a_missing_bucket_is_a_clear_error(bucket):
    with pytest.raises(DsomError, match=r"(?s)cannot read .*NoSuchBucket.*check the bucket"):
        RunStore(f"{bucket}-not/run").acquire(RECORD)


def test_status_needs_no_heavy_import(store):
    with store.acquire(RECORD) as writer:
        commit(writer, 1)
    code = """
import sys
from dsom.store import RunStore
store = RunStore(sys.argv[1])
store.status(), store.record(), store.checkpoints()
print(sorted({"xarray", "pandas", "zarr", "numpy"} & set(sys.modules)))
"""
    assert python(code, store.location).communicate()[0] == "[]\n"


def test_thinning_keeps_a_bounded_even_history(store):
    with store.acquire(RECORD) as writer:
        for epoch in range(100):
            writer.commit(tree_at(epoch), {"epoch": epoch}, keep=epoch == 13)
            assert len(store.checkpoints()) <= 16 + 2 + 1
    assert epochs(store) == sorted([*range(0, 100, 8), 13, 98, 99])
    assert plain_view(store) == (None, epochs(store))
    assert len(os.listdir(f"{store.location}/checkpoints")) == len(epochs(store)) + 1
    assert len(os.listdir(f"{store.location}/_dsom/manifests")) == 3


def test_a_reader_during_training_sees_whole_checkpoints_in_order(store):
    seen = []

    def train(writer):
        commit(writer, *range(1, 40))
        wait_until(lambda: seen)  # so that even a starved reader sees two epochs
        commit(writer, *range(40, 80))
        wait_until(lambda: seen[-1] >= 40)

    with store.acquire(RECORD) as writer, ThreadPoolExecutor(1) as pool:
        commit(writer, 0)
        training = pool.submit(train, writer)
        while not training.done():
            seen.append(epoch_of(store.read()))
            assert store.status().state == "running"
        training.result()
    assert seen == sorted(seen)
    assert len(set(seen)) > 1


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])


DAMAGE = pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: path.write_bytes(b"")])


@DAMAGE
@pytest.mark.parametrize("key", ["map/weights/c.0.0", "zarr.json"])
def test_reading_steps_back_past_damaged_checkpoints(store, damage, key):
    with store.acquire(RECORD) as writer:
        commit(writer, 1, 2, 3)
    for checkpoint in store.checkpoints()[1:]:
        damage(Path(store.location, checkpoint.path, key))
        with pytest.raises(Damaged, match=key):
            store.read(checkpoint)
    assert epoch_of(store.read()) == 1
    with store.acquire() as writer:
        commit(writer, 2)
    assert plain_view(store) == (None, [1, 2])


@DAMAGE
def test_a_damaged_manifest_costs_one_commit(store, damage):
    with store.acquire(RECORD) as writer:
        commit(writer, 1, 2, 3)
    damage(max(Path(store.location, "_dsom/manifests").iterdir()))
    assert epoch_of(store.read()) == 2
    with store.acquire() as writer:
        finish(writer, 4)
    assert plain_view(store) == (4, [1, 2, 4])


@DAMAGE
def test_a_damaged_result_is_read_from_its_copy_or_not_at_all(store, damage):
    with store.acquire(RECORD) as writer:
        commit(writer, 1)
        finish(writer, 2)
    damage(Path(store.location, store.checkpoints()[-1].path, "map/weights/c.0.0"))
    assert epoch_of(store.read()) == 2
    damage(Path(store.location, "map/weights/c.0.0"))
    with pytest.raises(Damaged, match="weights"):
        store.read()


def test_the_store_is_valid_without_its_consolidated_metadata(store):
    with store.acquire(RECORD) as writer:
        finish(writer, 2)
    before = contents(store.location)
    alone = xr.open_zarr(f"{store.location}/map", consolidated=False)
    xr.testing.assert_identical(alone, tree_at(2)["map"])
    assert json.loads(before[Path(store.location, "zarr.json")])["attributes"] == {"dsom_format": 3}
