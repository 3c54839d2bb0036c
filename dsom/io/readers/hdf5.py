"""HDF5 files: a group with an array for each column, a compound array, or a plain matrix."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dsom.errors import InvalidValue, require
from dsom.io.layout import listing
from dsom.io.readers.arrays import open_stored_arrays
from dsom.io.readers.blocks import chunk_cuts, reading
from dsom.io.readers.named_arrays import frame_of, origins, types_of
from dsom.io.readers.paths import as_it_is_now
from dsom.io.readers.ranged import Contents, keeping_variable, one_variable, open_ranged
from dsom.io.readers.request import Request
from dsom.io.rows import Rows

h5py = require("h5py", "hdf5")

_CODES = "_FillValue", "missing_value"


@contextmanager
def opened(file: str) -> Iterator[Any]:
    """An HDF5 file, local or remote, for reading."""
    fs, path = as_it_is_now(file)
    with fs.open(path) if "://" in file else nullcontext(file) as stream, h5py.File(stream) as root:
        yield root


def open_hdf5(files: list[str], request: Request) -> Rows:
    name = one_variable(request)
    with reading(files[0]), opened(files[0]) as root:
        if name is None or (name not in root and "variable" not in request.given):
            name = _only_table(root)
        is_matrix = _is_matrix(_node(root, name))
    if is_matrix:
        return keeping_variable(partial(open_stored_arrays, files, partial(_Matrix, name)), request)
    return open_ranged(files, partial(_describe, name), partial(_read, name), request)


def _is_matrix(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and not node.dtype.names


def _tables(root: Any) -> list[str]:
    """Everything in a file that could be the table."""
    found: dict[str, None] = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not name.endswith(".__table_column_meta__"):
            if node.ndim == 1 and not node.dtype.names:
                found[node.parent.name.lstrip("/") or "/"] = None
            elif node.ndim == (1 if node.dtype.names else 2):
                found[name] = None

    root.visititems(visit)
    return [*found]


def _only_table(root: Any) -> str:
    tables = _tables(root)
    if not tables:
        raise InvalidValue("it holds no group of columns, compound array or 2-D array")
    for name in tables:
        _node(root, name)  # It refuses a layout whose parts only look like tables.
    if tables[1:]:
        raise InvalidValue(
            f"choose its table with --variable (variable= in dsom.Source): {listing(tables)}"
        )
    return tables[0]


def _node(root: Any, name: str) -> Any:
    if name not in root:
        raise InvalidValue(f"it has no {name!r}; its tables are {listing(_tables(root))}")
    node = root[name]
    if "pandas_type" in node.attrs or "pandas_type" in node.parent.attrs:
        raise InvalidValue("it is in pandas' own layout; give dsom pandas.read_hdf(path)")
    if isinstance(node, h5py.Group) and {"data", "indices", "indptr"} <= {*node}:
        raise InvalidValue(
            "it holds a sparse matrix, not a table; read a 10x file with scanpy.read_10x_h5, "
            "and give dsom the result"
        )
    return node


def _arrays(node: Any) -> tuple[dict[str, Any], int]:
    """The columns, unread, and their length. A group's arrays of another length are not columns."""
    if isinstance(node, h5py.Dataset):
        if node.ndim != 1 or not node.dtype.names:
            raise InvalidValue(f"{node.name!r} is not a list of records")
        empty = np.empty(0, node.dtype)
        return {name: empty[name] for name in node.dtype.names}, len(node)
    arrays = {n: each for n, each in node.items() if _is_matrix(each) and each.ndim}
    if not arrays:
        raise InvalidValue(
            f"{node.name!r} holds no columns; the tables are {listing(_tables(node.file))}"
        )
    counts = Counter(map(len, arrays.values()))
    length = max(counts, key=lambda n: (counts[n], n))
    return arrays, length


def _describe(name: str, file: str) -> Contents:
    with opened(file) as root:
        node = _node(root, name)
        arrays, length = _arrays(node)
        if isinstance(node, h5py.Dataset):
            return Contents(types_of(arrays), length, _cuts(node))
        columns = {n: array for n, array in arrays.items() if len(array) == length}
        others = {n: f"not {length:,} rows long" for n in arrays if n not in columns}
        packed = {
            n: "packed by scale_factor, as in a NetCDF file, whose name should end in .nc"
            for n, array in columns.items()
            if _is_packed(array)
        }
        cuts = _cuts(next(iter(columns.values())))
        return Contents(types_of(columns) | others | packed, length, cuts)


def _cuts(dataset: Any) -> list[int] | None:
    if not dataset.compression:  # then any range can be read by itself
        return None
    return chunk_cuts(len(dataset), dataset.chunks[0], dataset.nbytes // max(len(dataset), 1))


def _read(name: str, file: str, names: list[str], start: int, stop: int) -> pd.DataFrame:
    with opened(file) as root:
        node = root[name]
        if isinstance(node, h5py.Group):
            return frame_of(names, [*node], lambda column: _rows(node[column], start, stop))
        records = node.fields(origins(names, node.dtype.names))[start:stop]
        return frame_of(names, node.dtype.names, lambda field: _masked(records[field], node.attrs))


def _is_packed(dataset: Any) -> bool:
    return "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs


def _rows(dataset: Any, start: int, stop: int) -> np.ndarray:
    """Masked and unpacked, as NetCDF's conventions have it."""
    rows, attrs = _masked(dataset[start:stop], dataset.attrs), dataset.attrs
    if _is_packed(dataset):
        return rows.astype(float) * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    return rows


def _masked(rows: np.ndarray, attrs: Any) -> np.ndarray:
    for codes in (np.ravel(attrs[name]) for name in _CODES if name in attrs):
        if rows.dtype.kind in "iuf" and codes.dtype.kind not in "iuf":
            codes = pd.to_numeric(codes.astype(str), errors="coerce")
        # A code is often kept in double precision beside single values.
        codes = codes.astype(rows.dtype) if rows.dtype.kind == "f" else codes
        rows = np.ma.masked_where(np.isin(rows, codes), rows, copy=False)
    return rows


class _Matrix:
    """A 2-D dataset that holds its file open only while it is read."""

    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file
        with opened(file) as root:
            dataset = _node(root, name)
            self.shape = dataset.shape
            self.dtype = np.dtype(float) if _is_packed(dataset) else dataset.dtype
            self.chunks = dataset.chunks if dataset.compression else (1,)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with opened(self.file) as root:
            return _rows(root[self.name], rows.start, rows.stop)
