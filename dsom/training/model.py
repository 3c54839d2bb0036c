"""From a job and its data to all that the loop needs. What is wrong with a job is found here."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.rows import Block
from dsom.kernels.plain import is_small
from dsom.preprocessing.bulk import bulk_of
from dsom.preprocessing.feature_weights import category_features
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.reduction import Reduction
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import Moments
from dsom.rules import RULES
from dsom.rules.base import Rule, State
from dsom.rules.swaps import Swapping
from dsom.spec import not_for_sparse
from dsom.training.criteria import Criterion, Fit, FitAndOrder, HeldOutCriterion, Published
from dsom.training.dataset import Chunks, Dataset
from dsom.training.error_sample import ErrorSample
from dsom.training.held_out import HeldOut
from dsom.training.init_sample import InitSample, SparseInitSample
from dsom.training.job import Job, digest
from dsom.training.phase import ALL_ROWS, Phase, Sample
from dsom.training.samples import Samples

_AXES, _WIDE = 63, 128  # that a map is cooled along; features, past which it is
_MOST_COPIES = 4  # of a weighted row that count towards the default map's size


class Model:
    """A job's lattice, scaler, rule, starting weights and held-out rows."""

    def __init__(self, job: Job, data: Dataset, scaler: Scaler | None = None) -> None:
        self.job, self.data = job, data
        spec, stats, layout = job.spec, data.stats, data.layout
        self.mean_weight = stats.weight / stats.n_usable
        copies = round(stats.weight / self.row_weight)
        self.lattice = spec.lattice_for(min(copies, _MOST_COPIES * stats.n_usable))
        self._check_support()
        self.samples = samples = Samples(data, spec, self.lattice.size)

        # The map's own scaler. Training's has the targets too, if there are any.
        self.map_scaler = self.scaler = scaler or self._fitted_scaler()
        if job.targets:
            self.scaler = job.targets.fused(self.scaler, stats.moments)
            data.shared = True  # Finishing needs the rows again, without their targets.
        self.preparation = Preparation(layout, self.scaler, spec.rule)
        n_units, n_axes = self.lattice.size, self._n_axes()
        kind = SparseInitSample if stats.sparse else InitSample
        init = kind(samples.init, stats, self.scaler, n_axes)
        plain = spec.takes_means and is_small(stats.n_usable, layout.n_features, n_units)
        context = init.context(n_units, spec.has_lattice, plain)
        self.rule: Rule = RULES[spec.rule, spec.algorithm](spec, self.lattice, context)
        self.starts = self._starts(init)
        self.criterion = self._criterion()
        self.reduction: Reduction | None = None
        if n_axes and isinstance(self.criterion, HeldOutCriterion):
            plain = is_small(stats.n_usable, n_axes, n_units)
            self.reduction, context = init.reduced(context, n_units, plain)
        self._reduced_context, self._by_error = context, data

    def with_scaler(self, saved: Scaler) -> "Model":
        """In the units that a run's state was saved in. Other blocks may round them otherwise."""
        same = digest(saved.centre, saved.gain) == digest(
            self.map_scaler.centre, self.map_scaler.gain
        )
        return self if same else Model(self.job, self.data, saved)

    @property
    def row_weight(self) -> float:
        """The weight that counts as one row. Whole weights are copies; others only relative."""
        stats = self.data.stats
        whole = stats.weight.is_integer() and stats.lightest.is_integer()
        return 1.0 if whole else self.mean_weight

    @property
    def sample_size(self) -> int:
        """The most rows that monitoring trains on."""
        return len(self.samples.monitoring)

    @cached_property
    def held_out(self) -> HeldOut | None:
        return self._held_out(self.preparation, self.rule)

    def teachers(self, phase: Phase) -> tuple[Rule, HeldOut | None]:
        """The rule for a phase's next epoch, and the rows that judge it."""
        if phase.sample.reduced:
            return self._reduced[1], self._reduced[2] if phase.trial else None
        rule = (
            Swapping(self.job.spec, self.lattice, self.rule.context) if phase.swaps else self.rule
        )
        return rule, self.held_out if phase.trial or self.data.validation else None

    def state_for(self, sample: Sample, state: State) -> State:
        """The state with as many features as the sample's rows have."""
        if not self.reduction:
            return state
        convert = self.reduction.narrowed if sample.reduced else self.reduction.widened
        return state._replace(weights=convert(state.weights))

    def chunks(self, sample: Sample = ALL_ROWS) -> Chunks:
        preparation, rule = self._reduced[:2] if sample.reduced else (self.preparation, self.rule)
        how = preparation, rule.context.projection, self.job.spec.algorithm == "sequential"
        if sample.by_error:
            return self.data.chunks(*how, self._by_error, np.arange(self._by_error.stats.n_usable))
        if sample.size in (None, self.data.stats.n_usable) and not sample.reduced:
            return self.data.chunks(*how)
        positions = np.sort(self.samples.monitoring[: sample.size])
        return self.data.chunks(*how, self.samples.source, positions)

    def draw_by_error(self, state: State, size: int, source: Dataset) -> Sample:
        """About so many rows of `source`, many of them far from this map. It takes a pass."""
        how = size / source.stats.n_usable, self.job.spec.random_state
        draw = ErrorSample(self.preparation, self.rule.codebook(state), *how)
        self._by_error = self.data.thinned(source, draw.scaled_to(self.samples.final))
        return Sample(by_error=True)

    @cached_property
    def _reduced(self) -> tuple[Preparation, Rule, HeldOut | None]:
        preparation = replace(self.preparation, reduction=self.reduction)
        rule = replace(self.rule, context=self._reduced_context)
        return preparation, rule, self._held_out(preparation, rule)

    def _n_axes(self) -> int:
        """To cool along, or 0. Gaps and errors belong to the data's own axes, as does a density."""
        spec, data = self.job.spec, self.data
        # A map of fewer units is cheaper than the axes, in time and in memory.
        wide = len(self.scaler.kept) > _WIDE and self.lattice.size > _AXES and spec.takes_means
        exact = len(data.stats.gaps) or data.layout.options.get("errors") or data.validation
        return _AXES if wide and spec.monitor and spec.monitor.judges_held_out and not exact else 0

    def _fitted_scaler(self) -> Scaler:
        job, some = self.job, self.samples.init
        layout = (job.targets or self.data).layout
        features = slice(layout.n_features)
        moments = Moments(*(each[features] for each in self.data.stats.moments))
        if job.parent:
            bulk_of(moments, some.values, layout, some.sample_weight)  # It refuses fill values.
            return job.parent.scaler
        how = job.spec.scale, job.arrays.get("feature_weights"), self.data.metric
        return Scaler.fit(moments, some.values[:, features], layout, *how, some.sample_weight)

    def _starts(self, init: InitSample) -> list[np.ndarray]:
        spec, drawn = self.job.spec, self.samples.starts
        if spec.init in ("given", "map"):
            return [init.given_start(self.job.arrays["init"])]
        if spec.init == "pca":
            return [init.plane_start(self.lattice)]
        if spec.init == "sample":
            return [init.sampled_start(block.values) for block in drawn]
        seeds = [[spec.random_state, i] for i in range(spec.n_starts)]
        return init.spread_starts(drawn[0], self.lattice.size, seeds)

    def _criterion(self) -> Criterion | None:
        if not (monitor := self.job.spec.monitor):
            return None
        if monitor.criterion == "auto":
            return FitAndOrder(len(self.samples.held_out) or len(self.samples.init))
        # The training rows' own error falls for ever, so it cannot stand in here.
        if monitor.criterion == "fit" and len(self.samples.held_out):
            return Fit()
        load = self.sample_size * self.mean_weight / self.lattice.size
        return Published.named(monitor.criterion, load * self.row_weight)

    def _held_out(self, preparation: Preparation, rule: Rule) -> HeldOut | None:
        block, judges_order = self.samples.held_out, isinstance(self.criterion, FitAndOrder)
        if not len(block):
            if not judges_order:
                return None
            block = self.samples.init  # Too few rows to spare any, so all of them are judged.
        return HeldOut(
            preparation.chunk(
                rule.context.projection, preparation.take(block, np.arange(len(block)))
            ),
            block.sample_weight,
            self.scaler.length_scale,
            judges_order,
            self.present(block) if self.data.validation else np.empty((0, 0)),
            self.scaler.volume,
            self.mean_weight,
            unseen=block is self.samples.held_out,
        )

    def _check_support(self) -> None:
        spec, stats, layout = self.job.spec, self.data.stats, self.data.layout
        self.data.memory.check_map(self.job, self.lattice.size)
        if not (spec.has_lattice or self.job.parent) and stats.n_usable < self.lattice.size:
            raise InvalidValue(
                f"n_clusters={self.lattice.size} is more than the data's rows "
                f"(n_samples={stats.n_usable}); ask for fewer clusters"
            )
        for data, where in ((self.data.whole, ""), (self.data.validation, " in validation")):
            if data and len(gaps := self._gaps(data)):
                why = f" (NaN), which {self._column_of(int(gaps[0]))} has{where}"
                spec.require("missing values", why)
                if stats.sparse and data is self.data.validation:
                    raise InvalidValue(
                        f"a fit on sparse input does not support missing values{why}; "
                        "drop or fill those rows of the validation data"
                    )
                if data.stats.sparse:
                    raise not_for_sparse("missing values", why)
                if not data.metric.allows_gaps:
                    raise InvalidValue(
                        f"the {spec.metric} metric does not support missing values{why}"
                    )
        if not self.data.memory.one_worker_has(5 * 4 * stats.n_usable * layout.n_features):
            spec.require("data larger than one worker")

    def _column_of(self, feature: int) -> str:
        """A feature in the user's words. One of a column's categories goes by that column."""
        for column, features in category_features(self.data.layout).items():
            if feature in features:
                return f"column {column!r} (an empty cell, or a category that training lacks)"
        return self.data.layout.describe(feature)

    def _gaps(self, data: Dataset) -> np.ndarray:
        """The features that the map will have and that some row lacks."""
        parent = self.job.parent
        kept = parent.scaler.kept if parent else np.flatnonzero(self.data.stats.moments.mass)
        return kept[data.stats.has_gap[kept]]

    def present(self, block: Block, dtype: type = np.float64) -> Any:
        """The rows that have a value, in working units."""
        rows, complete = self.scaler.encode(block.values, dtype)
        if block.sparse:
            return rows[~rows.empty]
        return rows if complete else rows[~np.isnan(rows).all(axis=1)]
