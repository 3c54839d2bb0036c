"""From a job and its data to all that the loop needs. What is wrong with a job is found here."""

from typing import Any

import numpy as np

from dsom.errors import InvalidValue
from dsom.io.rows import Block
from dsom.kernels.plain import is_small
from dsom.preprocessing.bulk import bulk_of
from dsom.preprocessing.feature_weights import category_features
from dsom.preprocessing.preparation import Preparation
from dsom.preprocessing.scaling import Scaler
from dsom.preprocessing.statistics import Moments
from dsom.rules import RULES
from dsom.rules.base import Rule, State
from dsom.rules.kmeans import far_rows
from dsom.spec import not_for_sparse
from dsom.training.criteria import Criterion, Fit, FitAndOrder, Published
from dsom.training.dataset import Chunks, Dataset
from dsom.training.held_out import HeldOut
from dsom.training.init_sample import InitSample, SparseInitSample
from dsom.training.job import Job, digest
from dsom.training.samples import Samples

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
        self._init = (SparseInitSample if stats.sparse else InitSample)(
            samples.init, stats, self.scaler
        )
        by_means = spec.rule != "kmer" and spec.algorithm == "batch"
        plain = by_means and is_small(stats.n_usable, layout.n_features, self.lattice.size)
        context = self._init.context(self.lattice.size, spec.has_lattice, plain)
        self.rule: Rule = RULES[spec.rule, spec.algorithm](spec, self.lattice, context)
        self.starts = self._starts()
        self.criterion = self._criterion()
        self.held_out = self._held_out()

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

    def chunks(self, sample_size: int | None = None) -> Chunks:
        """So many of the rows that monitoring trains on, or all rows."""
        as_one = self.job.spec.algorithm == "sequential"
        how = self.preparation, self.rule.context.projection, as_one
        if sample_size in (None, self.data.stats.n_usable):
            return self.data.chunks(*how)
        positions = np.sort(self.samples.monitoring[:sample_size])
        return self.data.chunks(*how, self.samples.source, positions)

    def refined_starts(self) -> list[np.ndarray]:
        """A sample may lack small, far clusters, so k-means++ gets the farthest rows too."""
        if not self._seeds_on_a_sample:
            return self.starts
        codebook, sample = self.rule.codebook(State(self.starts[0])), self.samples.starts[0]
        far = self.scaler.decode(far_rows(self.chunks(), codebook, self.lattice.size))
        own = np.ones(len(sample)) if sample.sample_weight is None else sample.sample_weight
        weights = np.r_[own * self.data.stats.weight / own.sum(), [self.mean_weight] * len(far)]
        candidates = Block(np.vstack([sample.values, far]), weights)
        return self._spread_starts(candidates, self.job.spec.n_starts)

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

    def _starts(self) -> list[np.ndarray]:
        spec, init, drawn = self.job.spec, self._init, self.samples.starts
        if spec.init in ("given", "map"):
            return [init.given_start(self.job.arrays["init"])]
        if spec.init == "pca":
            return [init.plane_start(self.lattice)]
        if spec.init == "sample":
            return [init.sampled_start(block.values) for block in drawn]
        return self._spread_starts(drawn[0], 1 if self._seeds_on_a_sample else spec.n_starts)

    @property
    def _seeds_on_a_sample(self) -> bool:
        stats, drawn = self.data.stats, self.samples.starts
        seeds = self.job.spec.init == "k-means++" and not stats.sparse
        return seeds and len(drawn[0]) < stats.n_usable and not self.job.spec.has_lattice

    def _spread_starts(self, block: Block, count: int) -> list[np.ndarray]:
        seeds = [[self.job.spec.random_state, i] for i in range(count)]
        return self._init.spread_starts(block, self.lattice.size, seeds)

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

    def _held_out(self) -> HeldOut | None:
        block, judges_order = self.samples.held_out, isinstance(self.criterion, FitAndOrder)
        if not len(block):
            if not judges_order:
                return None
            block = self.samples.init  # Too few rows to spare any, so all of them are judged.
        return HeldOut(
            self.preparation.chunk(self.rule.context.projection, block),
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

    def present(self, block: Block) -> Any:
        """The rows that have a value, in working units."""
        rows, complete = self.scaler.encode(block.values)
        if block.sparse:
            return rows[~rows.empty]
        return rows if complete else rows[~np.isnan(rows).all(axis=1)]
