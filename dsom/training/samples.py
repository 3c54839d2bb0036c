"""The seeded samples that a job takes from its data. They are all drawn in one pass."""

import numpy as np

from dsom.io.rows import Block
from dsom.spec import Spec
from dsom.training.dataset import Dataset

_INIT, _STARTS, _HELD_OUT, _MONITORING, _FINAL = range(5)  # random streams
_INIT_ROWS = 2048
_INIT_ROWS_A_FEATURE = 8  # With fewer, the principal axes are noisy and the search is slower.
_MOST = 8192  # rows for that, which only sparse ones could exceed
_HELD_OUT_ROWS = 4096
_WIDE = 128  # features, past which judging so many would take as long as training
_FEWEST_TO_HOLD_OUT = 200  # rows, of which a fifth can be spared
_SPREAD_ROWS = 2**12  # among which k-means++ chooses, or eight for each centre if that is more
_FINAL_ROWS, _FINAL_VALUES = 2**14, 2**19
_VALUES = 2**23  # the most that the driver takes from the data for one purpose


class Samples:
    init: Block  # for the scaling, the principal axes and the density's widths
    starts: list[Block]  # what each sampled start is made of
    held_out: Block  # to monitor on; it may be empty
    final: Block  # for the finished map's outlier limits and topographic error
    source: Dataset  # what `monitoring` counts in: the data, or its pool
    monitoring: np.ndarray  # positions to train on while monitoring, in a random order

    def __init__(self, data: Dataset, spec: Spec, n_units: int) -> None:
        n_features, seed = data.layout.n_features, spec.random_state
        self.source = source = data.for_sampling(_HELD_OUT_ROWS + 10 * n_units)
        width = data.stats.width
        few = max(_VALUES // width, 32)

        def some(size: int, *stream: int) -> np.ndarray:
            return source.draw(min(size, source.stats.n_usable), list(stream))

        # This one ignores the seed, so that the seeds of a sweep can share their chunks.
        init = some(min(max(_INIT_ROWS, _INIT_ROWS_A_FEATURE * n_features), _MOST, few), 0, _INIT)
        n_final = min(_FINAL_ROWS, max(_FINAL_VALUES // n_features, min(_INIT_ROWS, few)))
        more = min(n_final, source.stats.n_usable) > len(init)
        final = some(n_final * more, 0, _FINAL)
        held_out, self.monitoring = self._split(data, spec, n_units, few)
        starts = []
        if spec.init == "sample":
            starts = [source.draw(n_units, [seed, _STARTS, i]) for i in range(spec.n_starts)]
        elif spec.init == "k-means++":
            size = max(min(max(_SPREAD_ROWS, 8 * n_units), few), 2 * n_units)
            starts = [np.resize(drawn := some(size, seed, _STARTS), max(len(drawn), n_units))]
        blocks = source.take(init, final, held_out, *starts)
        self.init, self.final, self.held_out, *self.starts = blocks
        self.final = self.final if more else self.init.part(0, min(n_final, len(init)))

        if validation := data.validation:
            few = max(_VALUES // validation.stats.width, 32)
            size = min(_HELD_OUT_ROWS, few, validation.stats.n_usable)
            (self.held_out,) = validation.take(validation.draw(size, [seed, _HELD_OUT]))

    def _split(
        self, data: Dataset, spec: Spec, n_units: int, few: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions that monitoring holds out, and those that it trains on."""
        n_rows, monitor = self.source.stats.n_usable, spec.monitor
        if monitor is None:
            return np.empty(0, int), np.empty(0, int)
        spared = monitor.judges_held_out and not data.validation and n_rows >= _FEWEST_TO_HOLD_OUT
        wanted = _HELD_OUT_ROWS // (2 if data.stats.width > _WIDE else 1)
        n_held = min(n_rows // 5, wanted, few) if spared else 0
        size = min(monitor.sample_size or max(100_000, 100 * n_units), n_rows - n_held)
        drawn = self.source.draw(n_held + size, [spec.random_state, _MONITORING])
        return drawn[:n_held], drawn[n_held:]
