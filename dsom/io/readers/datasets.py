"""Open a NetCDF file or a Zarr store, or one group in it, as an xarray Dataset."""

import re
import threading
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from dsom.errors import InvalidValue, require
from dsom.io.layout import listing
from dsom.io.readers.arrays import dimensions_of
from dsom.io.readers.copies import local_copy
from dsom.io.readers.netcdf_classic import refuse_if_cut_short
from dsom.io.readers.paths import as_it_is_now
from dsom.io.readers.validity import Validity

# The NetCDF library is not thread-safe, and xarray guards its reads but not its opens.
NETCDF_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class Opener:
    """Opens the files of one input, each time in the same way."""

    kind: str
    variables: tuple[str, ...] = ()  # as the user names them: a group's come after its path
    version: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def __call__(self, files: Sequence[str]) -> Iterator[xr.Dataset]:
        """Files that hold different variables for the same samples, as one Dataset."""
        with ExitStack() as stack:
            if self.kind == "Zarr":
                opened = [stack.enter_context(self._zarr(file)) for file in files]
            else:
                library = require("netCDF4", "netcdf")
                paths = [stack.enter_context(self._local(file)) for file in files]
                stack.enter_context(NETCDF_LOCK)
                roots = [stack.enter_context(library.Dataset(path)) for path in paths]
                for path, root in zip(paths, roots, strict=True):
                    refuse_if_cut_short(path, root)
                opened = [self._netcdf(root) for root in roots]
            yield _merged(opened, files) if opened[1:] else opened[0]

    @contextmanager
    def _local(self, file: str) -> Iterator[str]:
        """The library reads local files only, so each process keeps a copy of a remote one."""
        if "://" not in file:
            yield file
            return
        fs, path = as_it_is_now(file)
        version = fs.info(path).get("ETag") or self.version
        copy = local_copy(file, version, partial(fs.get_file, path))
        yield copy.path

    def _netcdf(self, root: Any) -> xr.Dataset:
        group = _chosen_group(root, self.variables)
        dataset = _decoded(partial(_open_group, group))
        unread = [
            f"{other.path[1:]}/{name}".lstrip("/")
            for other in _groups(root)
            if other is not group
            for name in _data_in(other)
        ]
        about = {"group": group.path[1:], "in_other_groups": unread} if root.groups else {}
        while group := group.parent:  # a group shares its ancestors' coordinates
            above = _decoded(partial(_open_group, group)).coords
            fitting = [n for n in above if above[n].sizes.items() <= dataset.sizes.items()]
            added = {name: above[name].variable for name in fitting if name not in dataset}
            dataset = dataset.assign_coords(added)
        dataset.encoding |= about
        return dataset

    def _zarr(self, url: str) -> xr.Dataset:
        if not url.startswith(("http://", "https://")):
            # Consolidated metadata may be out of date, so it is used only where it must be.
            return _decoded(partial(_open_zarr, url, False))
        return _decoded(partial(_open_zarr, *_on_the_web(url, self.variables)))


def _open_zarr(store: Any, consolidated: bool, **decoding: Any) -> xr.Dataset:
    return xr.open_dataset(store, engine="zarr", consolidated=consolidated, cache=False, **decoding)


def _open_group(group: Any, **decoding: Any) -> xr.Dataset:
    return xr.open_dataset(xr.backends.NetCDF4DataStore(group), cache=False, **decoding)


def _on_the_web(url: str, variables: Sequence[str]) -> tuple[Any, bool]:
    """A store whose server may list no folder, and whether its metadata is consolidated."""
    import zarr

    group = zarr.open_group(url, mode="r")
    if group.metadata.consolidated_metadata or not variables:
        return url, bool(group.metadata.consolidated_metadata)
    names = dict.fromkeys(variables)
    for array in (group[name] for name in variables if name in group):
        names |= dict.fromkeys(
            dimensions_of(array) + str(array.attrs.get("coordinates", "")).split()
        )
    present = [name for name in names if name in group]

    class Listed(zarr.storage.WrapperStore):
        async def list_dir(self, prefix: str) -> AsyncIterator[str]:
            for name in present:
                yield name

    return Listed(group.store), False


def _groups(group: Any) -> Iterator[Any]:
    yield group
    for child in group.groups.values():
        yield from _groups(child)


def _data_in(group: Any) -> list[str]:
    """The variables of a NetCDF group that are neither coordinates nor single values."""
    return [name for name, v in group.variables.items() if v.dimensions not in ((), (name,))]


def _chosen_group(root: Any, variables: Sequence[str]) -> Any:
    """The group that holds the variables named; by default the root, or the only one with data."""
    if not root.groups:
        return root
    fitting = [
        group
        for group in _groups(root)
        if _data_in(group) and all(_is_in(group, name.strip("/")) for name in variables)
    ]
    if len(fitting) == 1 or (fitting and fitting[0] is root):
        return fitting[0]
    known = [f"{g.path}/{name}".lstrip("/") for g in _groups(root) for name in _data_in(g)]
    raise InvalidValue(
        f"its variables are in groups: {listing(known)}. Choose one group, or variables of one, "
        "with --variable (variable= in dsom.Source)"
    )


def _is_in(group: Any, name: str) -> bool:
    path, _, last = name.rpartition("/")
    return name == group.path[1:] or (last in group.variables and path in ("", group.path[1:]))


def _merged(datasets: list[xr.Dataset], files: Sequence[str]) -> xr.Dataset:
    try:
        return xr.merge(datasets, compat="override", join="exact", combine_attrs="override")
    except ValueError as error:
        names = [file.partition("?")[0].rpartition("/")[2] for file in files]
        raise InvalidValue(
            f"{listing(names)} hold different variables, so they must have the same coordinates "
            f"({error}). Choose one variable with --variable, or join them with xarray first"
        ) from None


def _decoded(open_with: Any) -> xr.Dataset:
    """With dates wherever they can be made. xarray alone refuses a file for one that cannot."""
    with suppress(ValueError, OverflowError):
        dataset = open_with()
        for coord in dataset.coords.variables.values():
            if " since " in str(coord.encoding.get("units")):
                coord.load()
        return dataset
    dataset = open_with(decode_times=False)
    dates = {
        name: _dates(variable)
        for name, variable in dataset.variables.items()
        if " since " in str(variable.attrs.get("units")) and variable.dtype.kind in "iuf"
    }
    return dataset.assign(dates)


def _dates(times: xr.Variable) -> xr.Variable:
    """Times as dates, with none where they are invalid; or as they are, if they have no dates."""
    numbers = times.values.astype(float)
    if (invalid := Validity.of(times).invalid(times.values)) is not None:
        numbers[invalid] = np.nan
    known = np.isfinite(numbers)
    months = re.match(r"months? since (\d{1,4})-(\d\d?)-0?1\b", str(times.attrs["units"]))
    if months:
        # Files that count in months mean the calendar's, which differ in length.
        origin = np.datetime64(f"{int(months[1]):04}-{int(months[2]):02}")
        whole, share = np.divmod(numbers[known], 1)
        first, past = ((origin + (whole + i).astype("m8[M]")).astype("M8[s]") for i in (0, 1))
        dates = first + (past - first) * share
    else:
        dates = None
        with suppress(ValueError, OverflowError):
            coded = xr.Variable("time", numbers[known], times.attrs)
            dates = xr.coders.CFDatetimeCoder().decode(coded).values
        # Only NumPy's calendar has a date that stands for none.
        if dates is None or (dates.dtype == object and not known.all()):
            return xr.Variable(times.dims, numbers, times.attrs)
    values = np.full(times.shape, None, dates.dtype)
    values[known] = dates
    attrs = {key: value for key, value in times.attrs.items() if key not in ("units", "calendar")}
    return xr.Variable(times.dims, values, attrs)
