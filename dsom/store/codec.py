"""Datasets to Zarr v3 nodes and back: each array is one uncompressed chunk.

`to_zarr` would apply CF encodings, which do not return every dtype and attribute as given, and
holds the GIL for milliseconds an array while training needs it.
"""

import json
from itertools import accumulate

import numpy as np
import xarray as xr
from numcodecs import VLenUTF8

from dsom.errors import InvalidValue
from dsom.store.snapshot import METADATA, Json, Snapshot, Tree, group, to_json

_TEXT = "USOT"  # NumPy's kinds of string array


def encode(tree: Tree, attributes: Json) -> Snapshot:
    """A copy of the tree, which later changes to its arrays do not reach."""
    if any(child.startswith(f"{path}/") for path in tree for child in tree):
        xr.DataTree.from_dict(tree)  # Raises unless children align with their parents.
    nodes: dict[str, Json] = {}
    chunks: dict[str, bytes] = {}
    layout: Json = {}
    for path, dataset in tree.items():
        for parent in accumulate(map(_checked, path.split("/")), "{}/{}".format):
            nodes.setdefault(parent, group({}))
        extra = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
        nodes[path] = group(dataset.attrs | ({"coordinates": extra} if extra else {}))
        dtypes = {}
        for name, variable in dataset.variables.items():
            key, values = f"{path}/{_checked(name)}", variable.values
            nodes[key] = _array_metadata(key, variable)
            dtypes[name] = "T" if values.dtype.kind == "T" else values.dtype.str
            if values.size:
                chunks[_chunk_key(key, values.ndim)] = _to_bytes(values)
        layout[path] = {"dtypes": dtypes, "coords": list(dataset.coords), "attrs": [*dataset.attrs]}
    attributes, nodes = json.loads(to_json([attributes | {"layout": layout}, nodes]))
    return Snapshot(attributes, nodes, chunks)


def decode(snapshot: Snapshot) -> Tree:
    tree = {}
    for path, layout in snapshot.attributes["layout"].items():
        variables = {
            name: _variable(snapshot, f"{path}/{name}", np.dtype(dtype))
            for name, dtype in layout["dtypes"].items()
        }
        coords = {name: variables.pop(name) for name in layout["coords"]}
        attrs = {name: snapshot.nodes[path]["attributes"][name] for name in layout["attrs"]}
        tree[path] = xr.Dataset(variables, coords, attrs)
    return tree


def _checked(name: object) -> str:
    if not isinstance(name, str) or name in ("", ".", "..", METADATA) or "/" in name:
        raise InvalidValue(f"{name!r} cannot name an array or group in a Zarr store: rename it")
    return name


def _chunk_key(key: str, ndim: int) -> str:
    return f"{key}/c{'.0' * ndim}"


def _array_metadata(key: str, variable: xr.Variable) -> Json:
    values = variable.values
    dtype = values.dtype
    codec: Json = {"name": "bytes", "configuration": {"endian": "little"}}
    data_type: str | Json
    fill_value: object
    if dtype.kind in "biuf":
        data_type, fill_value = dtype.name, "NaN" if dtype.kind == "f" else dtype.type(0)
    elif dtype.kind in "Mm":
        unit, scale = np.datetime_data(dtype)
        configuration = {"unit": unit, "scale_factor": scale}
        data_type = {"name": f"numpy.{dtype.type.__name__}", "configuration": configuration}
        fill_value = "NaT"
    elif dtype.kind in _TEXT and all(isinstance(item, str | bytes) for item in values.flat):
        data_type, fill_value, codec = "string", "", {"name": "vlen-utf8", "configuration": {}}
    else:
        raise InvalidValue(
            f"{key} cannot be stored: its {dtype} values must be all numbers, text or times"
        )
    chunk_shape = [max(length, 1) for length in values.shape]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": values.shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill_value,
        "codecs": [codec],
        "attributes": variable.attrs,
        "dimension_names": variable.dims,
    }


def _to_bytes(values: np.ndarray) -> bytes:
    if values.dtype.kind in _TEXT:
        text = [item.decode() if isinstance(item, bytes) else str(item) for item in values.flat]
        return bytes(VLenUTF8().encode(np.array(text, dtype=object)))
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def _variable(snapshot: Snapshot, key: str, dtype: np.dtype) -> xr.Variable:
    node = snapshot.nodes[key]
    data = snapshot.chunks.get(_chunk_key(key, len(node["shape"])))
    if data is None:
        values = np.empty(0, dtype)
    elif dtype.kind in _TEXT:
        text = VLenUTF8().decode(data)
        values = np.array([item.encode() for item in text] if dtype.kind == "S" else text, dtype)
    else:
        values = np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
    return xr.Variable(node["dimension_names"], values.reshape(node["shape"]), node["attributes"])
