"""From a job to all that its loop needs. Whatever is wrong with a job is found here, up front."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsom.data.encoding import Encoding
from dsom.data.pieces import client_of, current_scheduler
from dsom.data.readers import open_rows
from dsom.data.rows import Block, Rows
from dsom.density import Density
from dsom.errors import InvalidValue
from dsom.kernels.devices import chunk_class
from dsom.kernels.frame import frame_for_training, principal_axes
from dsom.lattice import Lattice
from dsom.map import Map
from dsom.rules import RULES
from dsom.rules.base import Facts, Pass, Rule, State
from dsom.schedule import Monitor
from dsom.training.course import HeldOut
from dsom.training.data import Chunks, Surveyed, prepare_chunk
from dsom.training.job import Job
from dsom.training.memory import Memory

_PILOT, _STARTS, _HELD_OUT, _SAMPLE = range(4)  # random streams
_PILOT_ROWS = 2048
_HELD_OUT_ROWS = 4096
_FEWEST_HELD_OUT = 20
_VALUES = 2**23  # the most that the driver takes for one purpose


@dataclass(frozen=True)
class Opened:
    """A job whose settings fit its input's metadata. No pass over the data has been made."""

    job: Job
    rows: Rows
    validation: Rows | None
    start: np.ndarray | None
    feature_weights: np.ndarray | None

    @classmethod
    def of(cls, job: Job) -> "Opened":
        spec = job.spec
        chunk_class(job.device)
        rows = open_rows(job.source, sample_dims=spec.sample_dims, sample_weight=job.sample_weight)
        layout = rows.layout
        if spec.shape or rows.n_rows:
            lattice = spec.lattice_for(rows.n_rows or 0)
            Memory(client_of(current_scheduler())).check_map(spec, lattice.size, layout.n_features)
        start = None if job.start is None else np.array(job.start, dtype=float)
        if start is not None and start.shape != (
            wanted := (*(spec.shape or ()), layout.n_features)
        ):
            raise InvalidValue(f"init has shape {start.shape}, and this map and data need {wanted}")
        validation = job.validation and open_rows(job.validation, layout=layout)
        weights = (
            None if job.feature_weights is None else layout.feature_vector(job.feature_weights)
        )
        return cls(job, rows, validation, start, weights)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The settings that are too large for a spec."""
        given = {"init": self.start, "feature_weights": self.feature_weights}
        return {name: array for name, array in given.items() if array is not None}

    def settings(self) -> dict[str, Any]:
        digests = {
            name: f"array {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"
            for name, array in self.arrays.items()
        }
        return self.job.spec.model_dump(mode="json") | {"feature_weights": None} | digests


class Setup:
    """A job's surveyed data and, once `prepare` has run, its rule and starting weights."""

    def __init__(self, opened: Opened) -> None:
        self.opened, self.job, self.spec = opened, opened.job, opened.job.spec
        self.layout = opened.rows.layout
        how = {"directional": self.spec.metric == "cosine", "fingerprint": bool(self.job.store)}
        self.data = Surveyed(opened.rows, **how)
        self.survey = self.data.survey
        self.lattice = self.spec.lattice_for(self.survey.n_usable)
        self._check_support(self.data.memory)
        self._validation = opened.validation and Surveyed(opened.validation, **how)
        self._chunks: dict[bool, Chunks] = {}

    def identity(self) -> dict[str, Any]:
        """What must match for a run to go on with this data."""
        return {
            "number of rows": self.survey.n_rows,
            "number of features": self.layout.n_features,
            "features": _digest(self.layout.names or list(self.layout.variables)),
            "values or sample weights": self.survey.fingerprint,
            "validation data": self._validation and self._validation.survey.fingerprint,
        }

    def prepare(self, encoding: Encoding | None = None) -> None:
        """A resumed run passes its own `encoding`, in which its state was saved."""
        spec, survey, seed = self.spec, self.survey, self.spec.random_state
        few = max(_VALUES // self.layout.n_features, 32)
        n_starts = spec.n_init if spec.rule == "kmeans" else 1
        self._held_out = self._draw_held_out(few)
        wanted = [
            self.data.draw(min(_PILOT_ROWS, few, survey.n_usable), [seed, _PILOT]),
            self._held_out,
            *(
                self.data.draw(self.lattice.size, [seed, _STARTS, start])
                for start in range(n_starts if spec.init == "sample" else 0)
            ),
        ]
        pilot, held_out, *starts = _split(self.data.take(np.concatenate(wanted)), wanted)
        self.encoding = encoding or Encoding.fit(
            survey.moments,
            pilot.values,
            self.layout,
            spec.scale,
            self.opened.feature_weights,
            cosine=spec.metric == "cosine",
        )
        self._pilot = self._present(pilot.values)
        filled = self._filled(pilot.values)
        mean = self._mean(filled)
        spreads, axes = principal_axes(_weighted(filled - mean, pilot.weights))
        frame = frame_for_training(axes, filled.astype(np.float32), self.lattice.size)
        variance = survey.moments.variance[self.encoding.kept] @ self.encoding.gain**2
        facts = Facts(frame, len(survey.gaps) > 0, float(variance), survey.lightest, filled)
        self.rule: Rule = RULES[spec.rule, spec.algorithm](spec, self.lattice, facts)

        if spec.init == "pca":
            self.starts = [mean + _principal_plane(self.lattice, spreads, axes)]
        elif self.opened.start is not None:
            self.starts = [self._given_start(self.opened.start)]
        else:
            self.starts = [self._filled(start.values) for start in starts]

        if self._validation:
            size = min(_HELD_OUT_ROWS, few, self._validation.survey.n_usable)
            held_out = self._validation.take(self._validation.draw(size, [seed, _HELD_OUT]))
            self._validation.release()
        self.held_out = self._hold_out(held_out) if len(held_out) else None

    @property
    def samples(self) -> bool:
        """Whether monitoring sees fewer rows than there are."""
        return self._sample_size < self.survey.n_usable

    def chunks(self, sampled: bool) -> Chunks:
        """The monitoring sample's chunks, or all. Asking for all frees everything else."""
        sampled = sampled and self.samples
        if sampled not in self._chunks:
            positions = None
            if sampled:
                size, seed = self._sample_size, [self.spec.random_state, _SAMPLE]
                drawn = self.data.draw(size + len(self._held_out), seed)
                positions = np.sort(drawn[~np.isin(drawn, self._held_out)][:size])
            elif sample := self._chunks.pop(True, None):
                sample.pieces.release()
            self._chunks[sampled] = self.data.chunks(
                self.encoding,
                self.rule.facts.frame,
                self.job.device,
                positions,
                as_one=self.spec.algorithm == "sequential",
            )
            if not sampled:
                self.data.release()
        return self._chunks[sampled]

    def __enter__(self) -> "Setup":
        return self

    def __exit__(self, *error: object) -> None:
        self.data.release()
        for chunks in self._chunks.values():
            chunks.pieces.release()

    def map(self, state: State, sigma: float | None, seen: Pass | None) -> Map:
        """The map of a state, with the figures and the density that a pass gave."""
        shape, unit = self.lattice.shape, self.encoding.unit
        return Map(
            self.encoding.decode(state.weights).reshape(*shape, -1),
            self.lattice,
            self.layout,
            self.encoding,
            self.spec.rule,
            sigma,
            hits=seen and seen.winners.hits.reshape(shape).copy(),
            radii=None if state.radii is None else state.radii.reshape(shape) * unit,
            density=seen and self._density(state, sigma or 0, seen),
            figures=seen.figures(unit) if seen else {},
        )

    def _density(self, state: State, sigma: float, seen: Pass) -> Density:
        row = self.survey.weight / self.survey.n_usable
        outline = Density.outline(seen.winners, state.radii, self.lattice, sigma, row)
        if self._validation and self.held_out:
            return outline.fitted_to(self.held_out.rows, state.weights)
        around = (self.lattice, sigma, self.spec.neighborhood)
        hits = seen.winners.hits / row
        return outline.fitted_leaving_out(self._pilot[:512], state.weights, hits, *around)

    def _check_support(self, memory: Memory) -> None:
        spec, survey = self.spec, self.survey
        memory.check_map(spec, self.lattice.size, self.layout.n_features)
        if len(survey.gaps):
            why = f" (NaN), which {self.layout.describe(int(survey.gaps[0]))} has"
            spec.require("missing values", why)
            if spec.metric == "cosine":
                raise InvalidValue(f"the cosine metric does not support missing values{why}")
        if not memory.one_worker_has(5 * 4 * survey.n_usable * self.layout.n_features):
            spec.require("data larger than one worker")

    @property
    def _sample_size(self) -> int:
        assert isinstance(self.spec.schedule, Monitor)
        most = self.spec.schedule.sample_size or max(100_000, 100 * self.lattice.size)
        return min(most, self.survey.n_usable - len(self._held_out))

    def _draw_held_out(self, few: int) -> np.ndarray:
        size = min(self.survey.n_usable // 10, _HELD_OUT_ROWS, few)
        schedule = self.spec.schedule
        wanted = self.spec.monitored and getattr(schedule, "criterion", None) == "auto"
        if not wanted or self._validation or size < _FEWEST_HELD_OUT:
            size = 0
        return self.data.draw(size, [self.spec.random_state, _HELD_OUT])

    def _hold_out(self, block: Block) -> HeldOut:
        chunk = prepare_chunk(self.encoding, self.rule.facts.frame, "cpu", block)
        rows = self._present(block.values) if self._validation else np.empty((0, 0))
        row = self.survey.weight / self.survey.n_usable
        return HeldOut(chunk, rows, self.encoding.volume, row)

    def _present(self, values: np.ndarray) -> np.ndarray:
        rows, complete = self.encoding.encode(values)
        return rows if complete else rows[~np.isnan(rows).all(axis=1)]

    def _filled(self, values: np.ndarray) -> np.ndarray:
        """In working units, with the mean for what is missing."""
        if len(self.survey.gaps):
            values = np.where(np.isnan(values), self.survey.moments.mean, values)
        rows, complete = self.encoding.encode(values)
        return rows if complete else np.nan_to_num(rows)

    def _mean(self, pilot: np.ndarray) -> np.ndarray:
        if self.encoding.normalize:
            return pilot.mean(axis=0)
        return self._filled(self.survey.moments.mean[None])[0]

    def _given_start(self, start: np.ndarray) -> np.ndarray:
        weights, finite = self.encoding.encode(start.reshape(self.lattice.size, -1))
        if not finite or np.abs(weights).max() > 1e30:
            raise InvalidValue("init must be finite, in the data's units, and for cosine not zero")
        return weights


def _principal_plane(lattice: Lattice, spreads: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The lattice, centred, over one standard deviation each way; its longer side on axis 1."""
    positions = lattice.positions - lattice.positions.mean(axis=0)
    positions /= np.maximum(np.abs(positions).max(axis=0), 1e-9)
    if lattice.rows > lattice.cols:
        positions = positions[:, ::-1]
    k = min(2, axes.shape[1])
    return positions[:, :k] * spreads[:k] @ axes[:, :k].T


def _weighted(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Rows whose plain covariance is the weighted one."""
    return rows if weights is None else rows * np.sqrt(weights / weights.mean())[:, None]


def _split(block: Block, wanted: list[np.ndarray]) -> list[Block]:
    cuts = np.cumsum([len(positions) for positions in wanted])[:-1]
    weights = [None] * len(wanted) if block.weights is None else np.split(block.weights, cuts)
    return list(map(Block, np.split(block.values, cuts), weights))


def _digest(names: Any) -> str:
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:16]
