"""A prepared chunk of rows, and the questions that rules and measures put to it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsom.kernels import kmer, sweeping
from dsom.kernels.boxless import Terms, arrange_boxless, blank_sketch
from dsom.kernels.codebook import Codebook
from dsom.kernels.kmer import BINS, Activity
from dsom.kernels.neighbors import single_stencil
from dsom.kernels.projection import Projection
from dsom.kernels.search import new_search
from dsom.kernels.signs import SignSums, add_lattice_pulls, new_pulls, no_signs
from dsom.kernels.standings import Standings
from dsom.kernels.sweeping import NewSearch
from dsom.kernels.tiles import TILE_ROWS, Tiles, arrange
from dsom.kernels.totals import WinnerSums, add_rows, no_winners, unpadded
from dsom.kernels.values import row_hashes

__all__ = ["Chunk", "Codebook", "KmerSums"]

_BOXED_ROWS = 256  # with fewer, sifting the units costs more than it prunes
_KEPT_COST = 2**17  # multiply-adds of a row's full scan, from which its standings are worth keeping
_PATTERN_ROWS = 2048  # that must lack the same features to repay boxes of their own


class Pattern(NamedTuple):
    """The features that some rows have, and a projection of those."""

    features: np.ndarray
    projection: Projection


class KmerSums(NamedTuple):
    winners: WinnerSums
    activity: Activity
    signs: SignSums


@dataclass(frozen=True)
class Chunk:
    """Rows in working units. Those with no value at all, or no weight, are left out."""

    n_rows: int
    sample_weight: np.ndarray | None  # in input order
    parts: tuple[Tiles, ...]  # the complete rows, if any, and then those with gaps
    forms: tuple[Pattern | Terms | None, ...]  # how each part sees the units; None is as projected
    standings: Standings = field(default_factory=Standings, compare=False)

    @classmethod
    def prepare(
        cls,
        rows: np.ndarray,
        weights: np.ndarray | None,
        projection: Projection,
        complete: bool,
        precision: np.ndarray | None = None,
    ) -> "Chunk":
        """Arrange rows for the search.

        Parameters
        ----------
        rows : float32 array of shape (rows, features)
            In working units. The chunk may keep this array, which must not change afterwards.
        weights : array of shape (rows,), or None
            Sample weights.
        projection : Projection
            The one that codebooks will be made with.
        complete : bool
            Whether `rows` is known to hold no NaN.
        precision : float32 array of shape (rows, features), optional
            1 / error^2 in working units, positive and finite wherever a value is present. A
            winner then has the least sum of (x - w)^2 * precision, and its distance is the root
            of that sum's mean over the present features. Without it, the distance of a row with
            gaps is multiplied by sqrt(features / present).

        Returns
        -------
        Chunk
        """
        n_features = rows.shape[1]
        wanted = np.ones(len(rows), bool) if weights is None else weights > 0
        gappy = np.zeros(len(rows), bool)
        if not complete:
            absent = np.isnan(rows)
            n_absent = np.count_nonzero(absent, axis=1)
            wanted, gappy = wanted & (n_absent < n_features), n_absent > 0
        boxes = precision is None and projection.suits_boxes(n_features)
        parts: list[tuple[Tiles, Pattern | Terms | None]] = []
        if precision is None and len(chosen := np.flatnonzero(wanted & ~gappy)):
            if boxes and len(chosen) >= _BOXED_ROWS:
                parts.append((arrange(rows, weights, chosen, projection), None))
            else:
                parts.append(arrange_boxless(rows, weights, chosen, complete=True))
            wanted[chosen] = False
        if boxes and not complete:
            for chosen in _common_patterns(absent, np.flatnonzero(wanted)):
                features = np.flatnonzero(~absent[chosen[0]])
                pattern = Pattern(features, projection.restricted(features))
                parts.append(
                    (arrange(rows, weights, chosen, pattern.projection, features), pattern)
                )
                wanted[chosen] = False
        if len(chosen := np.flatnonzero(wanted)):
            parts.append(arrange_boxless(rows, weights, chosen, False, precision))
        tiles, forms = tuple(part[0] for part in parts), tuple(part[1] for part in parts)
        return cls(len(rows), weights, tiles, forms)

    def __sizeof__(self) -> int:
        return sum(
            part.rows.nbytes + part.points.nbytes + part.precision.nbytes for part in self.parts
        )

    def nearest(self, codebook: Codebook, rank: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `rank` (1 or 2) nearest units and their distances, as (rows, rank) in input
        order. A row that was left out gets -1 and NaN."""
        if self._keeps_standings(codebook):
            winners, squared = self._since_last(codebook, rank)
            return winners.copy(), np.sqrt(squared)
        winners, squared = self._find(codebook, _candidates(codebook, rank), rank)
        return winners, np.sqrt(squared, out=squared)

    def winner_sums(
        self, codebook: Codebook, values: bool = True, gaps: bool = False
    ) -> WinnerSums:
        """`gaps` says that some chunk, if not this one, has missing values."""
        n_units, n_features = codebook.weights.shape
        sums = no_winners(n_units, n_features * values, n_features * (values and gaps))
        if self._keeps_standings(codebook):
            (tiles,) = self.parts
            winners, squared = (each[:, 0].copy() for each in self._since_last(codebook, 1))
            add_rows(tiles.rows, tiles.sample_weight, False, winners, squared, sums)
            sums.counts[:] = sums.hits[:, None]
            return unpadded(sums, n_features)
        for tiles, search in self._nearest(codebook, 1):
            sweeping.add_winners(tiles, search, sums)
            if not tiles.gappy:  # the first part, whose every hit counts for every feature
                sums.counts[:] = sums.hits[:, None]
        return unpadded(sums, n_features)

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """The rows at these places in the input, none of which was left out."""
        rows = np.empty((len(places), self.parts[0].rows.shape[1]), np.float32)
        for tiles in self.parts:
            _, wanted, found = np.intersect1d(places, tiles.order, True, return_indices=True)
            rows[wanted] = tiles.rows[found]
        return rows

    def histogram(self, codebook: Codebook, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(M, 1 + BINS): the rows nearer to each unit than `low`, then in even bins of distance
        from there up to `high`. Units whose `high` is 0 cost nothing."""
        counts = np.zeros((len(low), 1 + BINS))
        for tiles, within in self._within(codebook, high):
            near = np.empty(len(low), np.int64)
            kmer.add_histogram(tiles, within(), np.array(low), near, counts)
        return counts

    def overlap(self, codebook: Codebook, radii: np.ndarray) -> np.ndarray:
        """(2,): the sums over rows of their counts of active units, and of those squared."""
        return self.kmer_sums(codebook, radii).activity.overlap

    def kmer_sums(
        self, codebook: Codebook, radii: np.ndarray, stencil: np.ndarray | None = None
    ) -> KmerSums:
        """Without a lattice's `stencil`, the sign sums are empty."""
        n_units, n_features = codebook.weights.shape
        single = single_stencil(np.empty((0, 0, 0)) if stencil is None else stencil)
        winners, activity = no_winners(n_units), Activity(np.zeros(n_units), np.zeros(2))
        signs = no_signs(0 if stencil is None else n_units, n_features)
        scratch = kmer.Scratch(np.empty(n_units, np.int64), np.empty(TILE_ROWS))
        searches = zip(self._nearest(codebook, 1), self._within(codebook, radii), strict=True)
        for (tiles, nearest), (_, within) in searches:
            pulls = new_pulls(single, len(tiles.rows))
            kmer.add_kmer_sums(tiles, nearest(), within(), scratch, pulls, winners, activity, signs)
            if stencil is not None:
                add_lattice_pulls(tiles.rows, codebook.weights, pulls, signs)
        return KmerSums(winners, activity, SignSums(*(each[:, :n_features] for each in signs)))

    def _nearest(self, codebook: Codebook, rank: int) -> Iterator[tuple[Tiles, NewSearch]]:
        return self._searches(codebook, _candidates(codebook, rank), rank, np.empty(0))

    def _find(
        self, codebook: Codebook, units: np.ndarray, rank: int
    ) -> tuple[np.ndarray, np.ndarray]:
        winners = np.full((self.n_rows, rank), -1)
        squared = np.full((self.n_rows, rank), np.nan)
        for tiles, search in self._searches(codebook, units, rank, np.empty(0)):
            sweeping.find_winners(tiles, search, len(units), winners, squared)
        return winners, squared

    def _keeps_standings(self, codebook: Codebook) -> bool:
        """For complete rows that boxes cannot help, and units that do not pull each other along."""
        scanned = [len(part.rows) for part in self.parts if part.boxless and not part.gappy]
        repays = codebook.weights.size >= _KEPT_COST and 2 < len(codebook.weights) < self.n_rows
        return repays and scanned == [self.n_rows] and not codebook.smooth

    def _since_last(self, codebook: Codebook, rank: int) -> tuple[np.ndarray, np.ndarray]:
        def find(places: np.ndarray | None, *wanted: Any) -> tuple[np.ndarray, np.ndarray]:
            if places is None:
                return self._find(codebook, *wanted)
            some = Chunk.prepare(self.parts[0].rows[places], None, Projection(boxless=True), True)
            return some._find(codebook, *wanted)

        return self.standings.nearest(codebook.weights, rank, find)

    def _within(self, codebook: Codebook, radii: np.ndarray) -> Iterator[tuple[Tiles, NewSearch]]:
        return self._searches(codebook, np.flatnonzero(radii), 0, np.array(radii))

    def _searches(
        self, codebook: Codebook, units: np.ndarray, rank: int, radii: np.ndarray
    ) -> Iterator[tuple[Tiles, NewSearch]]:
        weights = codebook.weights
        for tiles, form in zip(self.parts, self.forms, strict=True):
            if isinstance(form, Terms):
                table, sketch = (
                    np.empty((0, 0), np.float32),
                    codebook.sketch(tiles, form).of_units(units),
                )
            elif form is None:
                table, sketch = codebook.table, blank_sketch(tiles, 0)
            else:
                table = form.projection.project(np.take(weights, form.features, axis=1))
                sketch = blank_sketch(tiles, 0)
            yield tiles, partial(new_search, tiles, weights, table, sketch, units, rank, radii)


def _candidates(codebook: Codebook, rank: int) -> np.ndarray:
    return codebook.distinct if rank == 1 else np.arange(len(codebook.weights))


def _common_patterns(absent: np.ndarray, gappy: np.ndarray) -> Iterator[np.ndarray]:
    """Each large set, among the `gappy` rows, of those that lack the same features."""
    if len(gappy) < _PATTERN_ROWS:
        return
    keys = row_hashes(np.packbits(absent[gappy], axis=1).astype(np.float32))
    patterns, counts = np.unique(keys, return_counts=True)
    for key in patterns[counts >= _PATTERN_ROWS]:
        yield gappy[keys == key]
