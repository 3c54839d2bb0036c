import fsspec
import h5py
import numpy as np
import pytest

from dsom.errors import DsomError

RNG = np.random.default_rng(0)
RECORDS = np.rec.fromarrays(
    [np.arange(300) + 2**60, RNG.random(300), RNG.random((300, 2)), RNG.choice(["a", "bc"], 300)],
    dtype=[("id", "<i8"), ("flux", ">f4"), ("shape", "<f8", 2), ("type", "S2")],
)
VALUES = np.c_[RECORDS["flux"], RECORDS["shape"]]


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "stars.h5", "w") as file:
        for name in RECORDS.dtype.names:
            column = RECORDS[name].tolist() if name == "type" else RECORDS[name]
            file.create_dataset(f"deep/columns/{name}", data=column, compression="gzip")
        file["deep/columns/bands"] = [4.0, 5.0]
        file["records"] = RECORDS
        file["matrix"] = VALUES.astype(">f8")
    return tmp_path / "stars.h5"


@pytest.mark.parametrize("variable", ["deep/columns", "records"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_table_is_read_with_its_labels(whole, path, variable, remote):
    more = path.with_name("more.h5")
    more.write_bytes(path.read_bytes())
    if remote:
        fsspec.filesystem("memory").pipe("/stars.h5", path.read_bytes())
        path = "memory://stars.h5"
    block, rows = whole([path, more], variable=variable, exclude="id", carry=["id", "type", "file"])
    assert rows.layout.names == ("flux", "shape[0]", "shape[1]")
    np.testing.assert_array_equal(block.values, np.tile(VALUES, (2, 1)))
    assert list(block.extras.id[:300]) == list(RECORDS["id"])
    assert list(block.extras.type[:300]) == list(RECORDS["type"].astype(str))
    np.testing.assert_array_equal(whole(path, rows.layout)[0].values, VALUES)


def test_a_matrix_is_an_array(whole, path):
    block, rows = whole(path, variable="matrix")
    np.testing.assert_array_equal(block.values, VALUES)
    assert (rows.layout.kind, rows.layout.options["variable"]) == ("array", ["matrix"])


def test_the_only_table_needs_no_name(whole, tmp_path):
    with h5py.File(tmp_path / "one.hdf5", "w") as file:
        file["a"], file["b"] = [1.5, -9], [2.5, 3.5]
        file["a"].attrs["_FillValue"] = -9
    np.testing.assert_array_equal(whole(tmp_path)[0].values, [[1.5, 2.5], [np.nan, 3.5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "choose its table.*'deep/columns'.*'matrix', 'records'"),
        ({"variable": "nothing"}, "has no 'nothing'"),
        ({"variable": "deep"}, "holds no columns"),
        ({"variable": ["matrix", "records"]}, "only one"),
        ({"variable": "records"}, "'id' looks like an index or id"),
        ({"variable": "deep/columns", "columns": "bands"}, "not 300 rows long"),
    ],
)
def test_mistakes_are_named(whole, path, options, message):
    with pytest.raises(DsomError, match=message):
        whole(path, **options)


def test_a_packed_matrix_is_unpacked_and_its_codes_are_missing(whole, tmp_path):
    with h5py.File(path := tmp_path / "packed.h5", "w") as file:
        file["t"] = np.int16([[10, -9], [-8, 30000]])
        file["t"].attrs.update(scale_factor=0.5, add_offset=[200.0], missing_value=[-9, -8])
    np.testing.assert_array_equal(whole(path)[0].values, [[205, np.nan], [np.nan, 15200]])


def test_a_missing_value_of_more_precision_than_its_column_is_missing(whole, tmp_path):
    with h5py.File(path := tmp_path / "coded.h5", "w") as file:
        file["a"] = np.float32([1, -999.9, 3])
        file["a"].attrs["missing_value"] = -999.9
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [1, np.nan, 3])


def test_a_sparse_matrix_is_not_taken_for_a_table(whole, tmp_path):
    with h5py.File(path := tmp_path / "10x.h5", "w") as file:
        file["GRCh38/data"], file["GRCh38/indices"] = [5, 1, 2], [0, 1, 1]
        file["GRCh38/indptr"], file["GRCh38/features/name"] = [0, 3], ["a", "b"]
    with pytest.raises(DsomError, match="read_10x_h5"):
        whole(path)


@pytest.mark.parametrize("kind", ["i2", "f4"])
@pytest.mark.parametrize("text", ["N/A", "", "-8", np.bytes_("-8"), h5py.Empty("f4")])
def test_a_missing_value_in_words_spoils_no_other_code(whole, tmp_path, kind, text):
    with h5py.File(path := tmp_path / "coded.h5", "w") as file:
        file["a"] = np.array([1, -9, -8], kind)
        file["a"].attrs.update(_FillValue=-9, missing_value=text)
    last = np.nan if "-8" in str(text) else -8
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [1, np.nan, last])


def test_a_compound_array_has_codes_too(whole, tmp_path):
    with h5py.File(path := tmp_path / "coded.h5", "w") as file:
        file["stars"] = np.rec.fromarrays([[1, -9], [b"a", b"b"]], names=["flux", "type"])
        file["stars"].attrs["_FillValue"] = -9
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [1, np.nan])
