"""Cut any input into blocks whose sizes follow from the data alone."""

from __future__ import annotations

import math
import re
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dsom.errors import DsomError, InvalidValue
from dsom.io.layout import Layout
from dsom.io.readers.capacity import fits_one_read
from dsom.io.readers.request import Request, checked_weights
from dsom.io.rows import Block, Rows, computed
from dsom.io.source import is_instance, without_credentials

MB = 2**20
FILES_AT_ONCE = 128
CUT_SHORT = "it is cut short; copy it again"  # `reading` puts the file's name before it.


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive rows of an input: an array, a file or a Dask partition."""

    length: int  # exact, or an estimate of at least 1
    read: Callable[[int, int], Any] | None = None  # (start, stop) -> an array or a DataFrame
    cuts: Sequence[int] | None = None  # where reads start and stop, 0 and length too; None: freely
    file: str | None = None
    task: Any = None  # a Delayed that gives all the rows, in place of `read`
    row_bytes: int = 0  # if given, `read` can also start between cuts that are too far apart
    parts: Sequence[Segment] = ()  # the files that it reads together, each as a segment


@dataclass(frozen=True, eq=False)
class Feed:
    """An input's rows, before they are cut into blocks."""

    length: int
    segments: Callable[[list[int]], list[Segment]]  # given the blocks' edges
    exact: bool = True
    in_memory: bool = False
    lazy: bool = False
    edges: list[int] | None = None  # set where not even an estimate of the length exists
    cuts: Sequence[int] = ()  # where storage lets reads start and stop, if not anywhere
    stored: int | None = None  # about how many values it stores, if it is sparse

    @classmethod
    def of(cls, segments: list[Segment], **traits: Any) -> Feed:
        *starts, length = accumulate((each.length for each in segments), initial=0)
        cuts = [at + cut for at, s in zip(starts, segments, strict=True) for cut in s.cuts or ()]
        return cls(length, lambda edges: segments, cuts=cuts, **traits)

    @classmethod
    def of_partitions(cls, partitions: Any, n_features: int, measure: bool) -> Feed:
        """Dask partitions of unknown length. If asked, three of them stand for the rest."""
        import dask

        tasks, length = list(partitions), 0
        if measure:
            some = sorted({0, len(tasks) // 2, len(tasks) - 1})
            length = max(computed([dask.delayed(_length)(tasks[i]) for i in some]))
        guess = length or max(1, 4 * MB // (4 * n_features or 1))
        edges = None if length else [guess * i for i in range(len(tasks) + 1)]
        segments = [Segment(guess, task=task) for task in tasks]
        return cls.of(segments, exact=False, lazy=True, edges=edges)


def size_of(n_rows: int, n_features: int, stored: int | None = None) -> int:
    """The bytes of rows in working units. Sparse rows say how many values are `stored`."""
    return 4 * n_rows * n_features if stored is None else 12 * stored + 16 * n_rows


def block_edges(n_rows: int, n_features: int) -> list[int]:
    """Where blocks start and stop. Their size and their number both grow as a square root."""
    nbytes = size_of(n_rows, n_features)
    count = 1
    if nbytes >= 4 * MB and n_rows > 1:
        # A block's sums are as large as the map, so wide rows must be many to repay them.
        size = min(32 * MB, max(math.isqrt(nbytes * 2 * MB), 4 * n_features * (MB // 64)))
        count = 2 * min(max(1, round(nbytes / size / 2)), n_rows // 2)
    return [n_rows * i // count for i in range(count + 1)]


def edges_of(n_rows: int, n_features: int, stored: int | None) -> list[int]:
    """`block_edges`, also for sparse rows, which say how many values are `stored`."""
    if stored is None:
        return block_edges(n_rows, n_features)
    nbytes, count = size_of(n_rows, n_features, stored), 1
    if nbytes >= MB and n_rows > 1:
        # Each block reads the whole map, so it must use each feature many times to repay that.
        size = min(128 * MB, max(math.isqrt(nbytes * 2 * MB), size_of(0, 0, 16 * n_features)))
        count = 2 * min(max(1, round(nbytes / size / 2)), n_rows // 2)
    return [n_rows * i // count for i in range(count + 1)]


def _snapped(edges: list[int], cuts: Sequence[int]) -> list[int]:
    """Edges moved to nearby cuts, where blocks are so many that their evenness matters little.

    A read that two blocks share must wait in memory, which a streaming worker cannot spare.
    """
    if len(edges) <= 17 or not cuts:
        return edges
    moved = {edges[0], edges[-1]}
    for edge in edges[1:-1]:
        after = bisect_left(cuts, edge)
        gap, cut = min((abs(cut - edge), cut) for cut in cuts[max(after - 1, 0) : after + 1])
        moved.add(cut if gap <= edges[1] and after < len(cuts) else edge)
    return sorted(moved)


def chunk_cuts(length: int, chunk_rows: int, row_bytes: int) -> list[int] | None:
    """Cuts that decode each stored chunk once, unless that saves little or holds too much."""
    if not MB < chunk_rows * row_bytes <= 512 * MB:
        return None
    return [*range(0, length, chunk_rows), length]


@contextmanager
def reading(file: str | None) -> Iterator[None]:
    """Name the file in whatever goes wrong with it. Each parser has exceptions of its own."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        if file is None:
            raise
        name, cause = without_credentials(file), public(str(error), file)
        if isinstance(error, DsomError):
            raise type(error)(f"{name}: {cause}") from None
        if isinstance(error, FileNotFoundError):
            cause = "it does not exist. Check the path, and that every worker can reach it"
        # A traceback prints the original error too, with the whole URL.
        raise DsomError(f"cannot read {name}: {cause}") from (error if name == file else None)


def public(text: str, location: str) -> str:
    """A library's message without the credentials of a location, however it spells that."""
    if without_credentials(location) == location:
        return text
    text = re.sub(r"\w+://[^\s']+", lambda url: without_credentials(url[0]), text)
    user = re.search(r"://(.*@)", location)
    return text.replace(user[1] if user else "", "").replace(location.partition("?")[2], "")


def each_file[T](look: Callable[[str], T], files: Sequence[str]) -> Iterator[T]:
    """``look(file)`` for each file in turn. Remote ones are fetched several at a time."""

    def named(file: str) -> T:
        with reading(file):
            return look(file)

    if len(files) == 1 or "://" not in files[0]:
        yield from map(named, files)
        return
    with ThreadPoolExecutor(16) as pool:
        for i in range(0, len(files), FILES_AT_ONCE):
            yield from pool.map(named, files[i : i + FILES_AT_ONCE])


def together[T](
    parts: list[Segment], files: list[T], read_whole: Callable[[list[T]], Any]
) -> list[Segment]:
    """Small files as a few segments, so that they share the fixed cost of making a block."""
    segments = []
    for i in range(0, len(parts), FILES_AT_ONCE):
        some, own = parts[i : i + FILES_AT_ONCE], files[i : i + FILES_AT_ONCE]
        cuts = [0, *accumulate(part.length for part in some)]
        read = partial(_read_together, some, cuts, own, read_whole)
        segments.append(Segment(cuts[-1], read, cuts, parts=some) if some[1:] else some[0])
    return segments


def _read_together[T](
    parts: list[Segment],
    cuts: list[int],
    files: list[T],
    read_whole: Callable[[list[T]], Any],
    start: int,
    stop: int,
) -> Any:
    chosen = slice(bisect_left(cuts, start), bisect_left(cuts, stop))
    try:
        raw = read_whole(files[chosen])
        if len(raw) == stop - start:
            return raw
    except MemoryError:
        raise
    except Exception:
        pass  # One at a time, the file at fault fails again, and is named.
    import pandas as pd

    return pd.concat([_read(part, 0, part.length, exact=True) for part in parts[chosen]])


@dataclass(frozen=True, eq=False)
class _Piece:
    """The part of one read that belongs to one block."""

    read: Callable[[], Any] | None  # None where a task supplies the rows
    start: int
    stop: int
    length: int
    file: str | None

    def take(self, raw: Any) -> Any:
        # In proportion, so that an estimated length loses no row and repeats none.
        start, stop = (_length(raw) * at // self.length for at in (self.start, self.stop))
        return getattr(raw, "iloc", raw)[start:stop]


def _length(raw: Any) -> int:
    """How many rows a read gave. The sparse readers never give a bare SciPy matrix."""
    if is_instance(raw, "scipy.sparse", "sparray", "spmatrix"):
        raise InvalidValue(
            "the Dask array says that it is dense, but its blocks are sparse; declare them where "
            "it is made, as in da.from_delayed(..., meta=scipy.sparse.csr_array((0, 0)))"
        )
    return len(raw)


def _read(segment: Segment, start: int, stop: int, exact: bool) -> Any:
    assert segment.read is not None
    with reading(segment.file):
        raw = segment.read(start, stop)
        if exact and len(raw) != stop - start:
            raise DsomError("it changed while in use; start again once it is complete")
        return raw


def _task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """A task under a random key, so that Dask never hashes what the function holds."""
    from dask import delayed

    key = f"{name}-{uuid.uuid4().hex}"
    return delayed(function, name=name, traverse=False)(*arguments, dask_key_name=key)


def _plan(feed: Feed, edges: list[int], by_file: bool) -> list[tuple[list[_Piece], list[Any]]]:
    """Each block's pieces, and its tasks: a read that spans blocks is done once, and shared."""
    plan: list[tuple[list[_Piece], list[Any]]] = [([], []) for _ in edges[1:]]
    apart = (part for each in feed.segments(edges) for part in (by_file and each.parts) or [each])
    segments, fits = [each for each in apart if each.length], cache(fits_one_read)
    offsets = accumulate((each.length for each in segments), initial=0)
    for segment, offset in zip(segments, offsets, strict=False):
        bounds = {0, segment.length}
        inner = edges[bisect_right(edges, offset) : bisect_left(edges, offset + segment.length)]
        for edge in inner if segment.read else ():
            cuts, at = segment.cuts or [edge - offset], edge - offset
            before, after = cuts[bisect_right(cuts, at) - 1], cuts[bisect_left(cuts, at)]
            bounds |= {before, after} if fits((after - before) * segment.row_bytes) else {at}
        for start, stop in pairwise(sorted(bounds)):
            low, high = offset + start, offset + stop
            blocks = range(bisect_right(edges, low) - 1, bisect_left(edges, high))
            read, task = partial(_read, segment, start, stop, feed.exact), segment.task
            if task is None and len(blocks) > 1:
                task = _task("read-shared", read)
            for i in blocks:
                span = max(edges[i], low) - low, min(edges[i + 1], high) - low, high - low
                plan[i][0].append(_Piece(read if task is None else None, *span, segment.file))
                plan[i][1].extend([] if task is None else [task])
    return plan


def _assemble(
    pieces: list[_Piece], convert: Callable[[Any], Block], with_file: bool, *supplied: Any
) -> Block:
    shared, parts = iter(supplied), []
    for piece in pieces:
        raw = piece.take(piece.read() if piece.read else next(shared))
        with reading(piece.file):
            part = convert(raw)
        if with_file:
            part = _attach(None, {"file": without_credentials(str(piece.file))}, part)
        parts.append(part)
    return Block.concatenate(*parts)


def _no_rows(n_features: int, carried: Sequence[str], weighted: bool) -> Block:
    block = Block(np.empty((0, n_features)))
    return _attach(np.empty(0) if weighted else None, dict.fromkeys(carried, ()), block)


def _attach(weights: np.ndarray | None, columns: dict[str, Any], block: Block) -> Block:
    if columns:
        import pandas as pd

        added = pd.DataFrame(columns, index=pd.RangeIndex(len(block)))
        block = replace(block, extras=added if block.extras is None else block.extras.join(added))
    return block if weights is None else replace(block, sample_weight=weights)


def _finish(
    attach: Callable[[Block], Block], start: int | None, assemble: Callable[..., Block], *raw: Any
) -> Block:
    return replace(attach(assemble(*raw)), start=start)


def cut_into_rows(
    feed: Feed,
    layout: Layout,
    convert: Callable[[Any], Block],
    request: Request,
    carried: Sequence[str] = (),
    coordinates: Callable[[int, int], dict[str, Any]] = lambda start, stop: {},
    **details: Any,
) -> Rows:
    """Rows whose blocks `convert` makes from what the feed reads.

    `carried` names what `convert` or `coordinates`, given a range of rows, put in the extras.
    """
    n_rows = feed.length if feed.exact else None
    request.check_shape(n_rows, layout.n_features)
    with_file = "file" in request.carry and "file" not in carried
    for name in (*request.carry, request.weight_column):
        if name not in (None, *carried) and (name != "file" or feed.in_memory or feed.lazy):
            why = "was not read from a path" if name == "file" else "has no such column"
            raise InvalidValue(f"cannot use {name!r}: the data {why}")
    weights = None
    if request.sample_weight is not None and not request.weight_column:
        weights = checked_weights(request.sample_weight, n_rows)
    size = feed.length, layout.n_features + request.n_categorical, feed.stored
    edges = feed.edges or _snapped(edges_of(*size), feed.cuts)

    no_rows = partial(_no_rows, layout.n_features, request.carry, bool(request.weight_column))

    def jobs() -> Iterator[tuple[Callable[..., Block], list[Any]]]:
        plan = [
            (partial(_assemble, pieces, convert, with_file) if pieces else no_rows, tasks)
            for pieces, tasks in _plan(feed, edges, with_file)
        ]
        bounds = edges
        if weights is not None and not feed.exact:
            counts = [_task("count-rows", len, _task("read", job, *t)) for job, t in plan]
            bounds = [0, *accumulate(computed(counts))]
            checked_weights(weights, bounds[-1])
        for (job, tasks), (start, stop) in zip(plan, pairwise(bounds), strict=True):
            own = None if weights is None else weights[start:stop]
            attach = partial(_attach, own, coordinates(start, stop) if feed.length else {})
            yield partial(_finish, attach, start if feed.exact else None, job), tasks

    if feed.in_memory:
        details["make_resident"] = lambda: [job() for job, _ in jobs()]
    else:
        details["make_blocks"] = lambda: [_task("read", job, *tasks) for job, tasks in jobs()]
    lengths = tuple(stop - start for start, stop in pairwise(edges)) if feed.exact else None
    details |= {"left_out": layout.left_out, "sparse": feed.stored is not None}
    return Rows(request.layout or layout, n_rows, size_of(*size), lengths, feed.lazy, **details)
