"""Supervised maps, by Melssen's X-Y fusion: the targets train as further features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.layout import listing
from dsom.io.readers import open_rows
from dsom.io.readers.values import as_values
from dsom.io.rows import Block, Rows
from dsom.io.source import Source, as_names, as_source
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import Moments

MAX_CLASSES = 1_000  # Each is a feature of every row and every unit.
_BLOCK_BYTES = 2**26  # to which the targets may swell a block, on average


@dataclass(frozen=True, eq=False)
class Targets:
    """What a job learns to predict. In its blocks, they follow the features."""

    weight: float  # their share of the total variance
    are_classes: bool
    columns: list[str] | None = None  # that hold them, unless `values` does
    values: np.ndarray | None = None  # (rows,) classes, or (rows, targets) numbers
    names: tuple[Any, ...] = ()  # the classes, or the targets' names
    titles: tuple[str, ...] = ()  # what `values` were called, as a Series or a DataFrame
    stored_names: tuple[Any, ...] = ()  # the `names` of a run that is in the job's store already
    layout: Any = None  # of the features alone, once they are open

    def settings(self) -> dict[str, Any]:
        names = {"columns": self.columns, "names": list(self.names)}
        return {"weight": self.weight, "are_classes": self.are_classes, **names}

    def open(self, X: Any, **how: Any) -> tuple["Targets", Rows]:
        """Open `X`, with its targets as the last features of each block."""
        source = as_source(X)
        if self.columns:
            rows = open_rows(_setting_aside(source, self.columns), carry=self.columns, **how)
        elif self.values is None:
            raise InvalidValue("the run's targets were in memory; call fit again to continue it")
        else:
            rows = open_rows(source, **how)
        if rows.layout.options.get("errors"):
            raise InvalidValue("a supervised map cannot use errors, since its targets have none")
        targets = replace(self, layout=rows.layout)
        missing = tuple(map(float, rows.layout.options.get("missing", ())))
        targets = replace(targets, names=tuple(self.names) or targets._names(rows, missing))
        rows = _with_room_for(rows, len(targets.names))
        alongside = [] if self.columns else [_cut_like(rows, self.values)]
        append = partial(_append, replace(targets, values=None, layout=None), missing)
        names = rows.layout.names and (*rows.layout.names, *map(str, targets.names))
        width = rows.layout.n_features + len(targets.names)
        return targets, replace(
            rows.map_blocks("targets", append, *alongside),
            layout=replace(rows.layout, n_features=width, names=names),
            nbytes=rows.nbytes * width // rows.layout.n_features,
        )

    def fused(self, scaler: Scaler, moments: Moments) -> Scaler:
        """The features' scaler, extended so that the targets hold their share of the variance."""
        d = len(scaler.centre)
        if not moments.mass[d:].all():
            raise InvalidValue("no row has both a target and some weight")
        variance = moments.variance[d:]
        # Classes are equally far apart. Numbers are standardised, since their units may differ.
        factor = np.where(
            self.are_classes | (variance == 0), 1, np.maximum(variance, 1e-300) ** -0.5
        )
        of_features = moments.variance[scaler.kept] @ scaler.factor[scaler.kept] ** 2
        wanted = (of_features or scaler.length_scale**2) * self.weight / (1 - self.weight)
        factor *= np.sqrt(wanted / (variance @ factor**2 or 1))
        centre = np.r_[scaler.centre, moments.mean[d:]]
        return replace(scaler, centre=centre, factor=np.r_[scaler.factor, factor])

    def _names(self, rows: Rows, missing: tuple[float, ...]) -> tuple[Any, ...]:
        if not self.are_classes:
            return tuple(self.columns or range(np.c_[self.values].shape[1]))
        import pandas as pd

        found = [self.values] if self.values is not None else []
        most = max(MAX_CLASSES + len(missing), len(self.stored_names)) + 1
        found = found or rows.partitions().map("classes", partial(_distinct, most)).compute()
        classes = pd.Index(np.concatenate(found)).dropna().unique().infer_objects()
        if self.stored_names and set(classes) == set(self.stored_names):
            return self.stored_names  # A run keeps its classes, whatever a new one may have.
        if (classes := classes[is_labelled(classes, missing)].infer_objects()).empty:
            raise InvalidValue("no row has a class: each is NaN, None or `missing`; label some")
        if classes.inferred_type not in ("string", "integer", "floating", "boolean"):
            raise InvalidValue(
                f"classes must be all text or all numbers, and these are {classes.inferred_type}; "
                "convert them with .astype(str)"
            )
        if classes.dtype.kind == "f" and not all(each.is_integer() for each in classes):
            raise InvalidValue(
                "Unknown label type: the target is continuous; use SOMRegressor for numbers"
            )
        if len(classes) > MAX_CLASSES:
            raise InvalidValue(
                f"the target has over {MAX_CLASSES:,} classes; merge the rare ones, "
                "or use SOMRegressor for numbers"
            )
        return tuple(classes.sort_values().tolist())


def is_labelled(values: Any, missing: Sequence[float]) -> np.ndarray:
    """For each of a 1-D array's values, whether it is a target and not the lack of one."""
    import pandas as pd

    column = pd.Series(np.asarray(values))
    absent = column.isna()
    if missing:
        absent |= pd.to_numeric(column, errors="coerce").isin(missing)
    return ~absent.to_numpy()


def _with_room_for(rows: Rows, n_targets: int) -> Rows:
    """Many classes make narrow rows wide. Those get smaller blocks, which are made on demand."""
    added = rows.nbytes * n_targets // rows.layout.n_features
    if rows.sparse:  # whose targets are dense on their way in
        added = 4 * (rows.n_rows or 0) * n_targets
    count = 1 + added // (_BLOCK_BYTES * len(rows.lengths or rows.blocks))
    if count == 1:
        return rows
    split = rows.split_blocks(count)
    return replace(split, make_resident=None, make_blocks=lambda: split.blocks)


def _setting_aside(source: Source, columns: list[str]) -> Source:
    if len(columns) == 1 and (source.label is None or str(source.label) in columns):
        return replace(source, label=columns[0])
    excluded = [] if source.exclude is None else as_names(source.exclude)
    return replace(source, exclude=list(dict.fromkeys(excluded + columns)))


def _cut_like(rows: Rows, values: Any) -> Rows:
    """`values` in blocks of the same lengths."""
    lengths = rows.lengths or rows.partitions().map("count-rows", len).compute()
    if sum(lengths) != len(values):
        raise InvalidValue(f"y has {len(values):,} rows, and X has {sum(lengths):,}")
    blocks = [Block(values[a:b]) for a, b in pairwise([0, *accumulate(lengths)])]
    return replace(rows, make_blocks=None, make_resident=lambda: blocks)


def _distinct(most: int, block: Block) -> np.ndarray:
    assert block.extras is not None
    return block.extras.iloc[:, 0].dropna().drop_duplicates().to_numpy(object)[:most]


def _append(targets: Targets, missing: tuple[float, ...], block: Block, *given: Block) -> Block:
    """A row that lacks its target has gaps there."""
    import pandas as pd

    table = pd.DataFrame(given[0].values) if given else block.extras[targets.columns]  # type: ignore[index]
    if targets.are_classes:
        codes = pd.Index(targets.names).get_indexer(table.iloc[:, 0])[:, None]
        values = (codes == np.arange(len(targets.names))).astype(np.float32)
        values[codes[:, 0] < 0] = np.nan
    else:
        try:
            numbers = table.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InvalidValue(f"a target is no number ({error}); use SOMClassifier") from None
        stored = [(j, dtype) for j, dtype in enumerate(table.dtypes) if isinstance(dtype, np.dtype)]
        values = as_values(numbers, np.dtype(float), () if given else missing, stored)
    if block.sparse and (absent := np.isnan(values).any(axis=1)).any():
        raise InvalidValue(
            f"{block.name_row(int(absent.argmax()))} has no value for the target "
            f"{listing(targets.columns or ['y'])}, and sparse input needs one in every row; "
            "train on the rows that have one, and predict the others"
        )
    return replace(block.with_features(values), extras=None)
