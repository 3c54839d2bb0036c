"""A map as a density: a mixture of spherical Gaussians at its weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsom.io.rows import Block
from dsom.kernels.codebook import Codebook
from dsom.kernels.compiler import kernel
from dsom.kernels.mixture import log_mixture
from dsom.kernels.plain import PlainChunk
from dsom.kernels.projection import Projection
from dsom.kernels.totals import WinnerSums
from dsom.kernels.values import is_sparse
from dsom.lattice import Lattice
from dsom.preprocessing.noise import Residuals, noise_of
from dsom.preprocessing.search import Searcher
from dsom.rules.shares import Shares

_PRIOR_ROWS = 2  # a unit's spread counts for this many rows of its neighbours' spread
_NARROWEST = 0.05  # width, as a share of the median one
_WILD = 25  # times the squared distance within which 95% of rows lie
_STEPS = 10  # of EM, for the widths beside errors
_NEAREST = 16  # units that share a row while the common factor is fitted


@dataclass(frozen=True, eq=False)
class Density:
    priors: np.ndarray  # (M,)
    widths: np.ndarray  # (M,): standard deviations, in working units
    holds_errors: bool = False  # whether the rows' errors are in the widths, as in format 2

    @classmethod
    def beside_errors(cls, hits: np.ndarray, rows: Residuals, row: float) -> "Density":
        """With the widths that are left once the errors of these `rows` are allowed for, by EM."""
        size, winners = len(hits), rows.winners
        counts = np.bincount(winners, minlength=size) + _PRIOR_ROWS
        squares = rows.squares.sum(axis=1) / np.isfinite(rows.noise).sum(axis=1)
        variances = np.full(size, max(np.median(squares), 1e-18))
        for _ in range(_STEPS):
            own = np.minimum(rows.own_squares(variances), _WILD * variances[winners])
            usual = _PRIOR_ROWS * np.median(own)
            variances = np.maximum((np.bincount(winners, own, size) + usual) / counts, 1e-18)
        return cls(priors_of(hits, row), np.sqrt(variances))

    @classmethod
    def outline(
        cls, sums: WinnerSums, radii: np.ndarray | None, lattice: Lattice, sigma: float, row: float
    ) -> "Density":
        """Priors, and widths up to a common factor. `row` is the weight of a typical row."""
        if radii is not None:
            priors, widths = np.full(lattice.size, 1 / lattice.size), radii
        else:
            both = np.column_stack([sums.squares, sums.hits])
            around = lattice.smooth(both, 1.0, "gaussian") if sigma else 0 * both
            hit = sums.hits > 0
            around += np.array([np.median(sums.squares[hit] / sums.hits[hit]), 1]) * (row / 10)
            squares, hits = (both + around * (_PRIOR_ROWS * row / around[:, 1:])).T
            priors, widths = priors_of(sums.hits, row), np.sqrt(squares / hits)
        floor = max(_NARROWEST * float(np.median(widths)), 1e-9)
        return cls(priors, np.maximum(widths, floor))

    def fitted(self, squared: np.ndarray, units: np.ndarray, dims: np.ndarray) -> "Density":
        """With the factor on all widths that makes some rows most likely, by EM.

        The rows have `dims` features each, and lie at `squared` distances from these `units`.
        """
        reachable = np.isfinite(squared).any(axis=1)
        if not reachable.any():
            return Density(self.priors, self.widths / np.sqrt(dims.mean()))
        squared, units, dims = squared[reachable], units[reachable], dims[reachable]
        ratios = np.minimum(squared / self.widths[units] ** 2, 1e200)
        # One wild row would widen every kernel, so none counts as much farther than the others.
        nearest = ratios.min(axis=1, keepdims=True)
        if farthest := _WILD * np.quantile(nearest, 0.95):
            ratios *= farthest / np.maximum(nearest, farthest)
        heights = np.log(self.priors[units]) - dims[:, None] * np.log(self.widths[units])
        variance = ratios.min(axis=1).sum() / dims.sum()
        for _ in range(30):
            variance = last = max(variance, 1e-4 / dims.mean())
            logs = heights - ratios / (2 * variance)
            shares = np.exp(logs - logs.max(axis=1, keepdims=True))
            variance = ((shares * ratios).sum(axis=1) / shares.sum(axis=1)).sum() / dims.sum()
            if abs(variance - last) < 2e-3 * last:
                break
        return Density(self.priors, self.widths * np.sqrt(max(variance, 1e-4 / dims.mean())))

    def fitted_to(self, rows: Any, weights: np.ndarray) -> "Density":
        """Fitted to rows that training has not seen."""
        return self.fitted(*_nearest(rows, weights)).resolved(weights)

    def fitted_leaving_out(
        self, rows: Any, weights: np.ndarray, shares: Shares, row: float
    ) -> "Density":
        """Fitted to training rows of the weight `row`, each as if it had been left out."""
        squared, units, dims = _nearest(rows, weights)
        return self.fitted(shares.left_out(squared, units, row), units, dims).resolved(weights)

    def of_block(self, searcher: Searcher, block: Block) -> np.ndarray:
        """Each row's log-density, in the data's units."""
        scaler = searcher.preparation.scaler
        if block.errors is not None and not (self.holds_errors or scaler.metric.keeps_origin):
            rows, complete = searcher.preparation.rows(block)
            logs, columns = np.empty(len(rows)), np.array(searcher.points.T, order="C")
            mixture = columns, np.log(self.priors), self.widths**2, np.empty((2, len(self.priors)))
            _mix_with_errors(np.ascontiguousarray(rows), noise_of(block, scaler), *mixture, logs)
            return logs + _log_volume(rows, scaler.volume, complete)
        if block.sparse:
            rows = searcher.preparation.rows(block)[0]
            return self._of_sparse(rows, searcher.for_sparse, scaler.volume)

        def exact_rows(chosen: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(scaler.encode(block.values[chosen])[0], float)

        rows, complete = searcher.preparation.rows(block, np.float32)
        logs = log_mixture(rows, exact_rows, searcher.points, self.priors, self.widths)
        return logs + _log_volume(rows, scaler.volume, complete)

    def log_density(self, rows: Any, weights: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """Over each row's present features, for units of which one is `gain` working units."""
        if is_sparse(rows):
            return self._of_sparse(rows, Codebook.of(weights, Projection(sparse=True)), gain)

        def exact_rows(chosen: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(rows[chosen], float)

        logs = log_mixture(rows.astype(np.float32), exact_rows, weights, self.priors, self.widths)
        return logs + _log_volume(rows, gain, complete=False)

    def _of_sparse(self, rows: Any, codebook: Codebook, gain: np.ndarray) -> np.ndarray:
        heights = np.log(self.priors) - len(gain) * np.log(self.widths * np.sqrt(2 * np.pi))
        logs = np.empty(len(rows))
        for run, some in rows.runs(len(heights)):
            terms = heights - some.squared_distances(codebook) / (2 * self.widths**2)
            largest = terms.max(axis=1, keepdims=True)
            terms -= largest
            logs[run] = largest[:, 0] + np.log(np.exp(terms, out=terms).sum(axis=1))
        return logs + np.log(gain).sum()

    def resolved(self, weights: np.ndarray) -> "Density":
        """No narrower than the rounding of training, or a unit would miss the rows that made it."""
        rounding = np.finfo(np.float32).eps * np.sqrt(np.einsum("ij,ij->i", weights, weights))
        return Density(self.priors, np.maximum(self.widths, rounding))


def priors_of(hits: np.ndarray, row: float) -> np.ndarray:
    """Half a row more for each unit, so that none is impossible."""
    return (hits + row / 2) / (hits + row / 2).sum()


@kernel
def _mix_with_errors(
    rows: np.ndarray,
    noise: np.ndarray,
    columns: np.ndarray,
    log_priors: np.ndarray,
    variances: np.ndarray,
    scratch: np.ndarray,
    logs: np.ndarray,
) -> None:
    """Each value's `noise` adds to every unit's variance. `columns` is the weights transposed."""
    terms, volumes = scratch[0], scratch[1]
    for i in range(len(rows)):
        present = 0
        for unit in range(len(terms)):
            terms[unit], volumes[unit] = log_priors[unit], 1.0
        for k in range(len(columns)):
            x, error = rows[i, k], noise[i, k]
            present += x == x
            for unit in range(len(terms) if x == x else 0):
                variance, step = variances[unit] + error, x - columns[k, unit]
                terms[unit] -= 0.5 * step * step / variance
                volumes[unit] *= variance
            if k % 6 == 5 or k == len(columns) - 1:  # A longer product could overflow.
                for unit in range(len(terms)):
                    terms[unit] -= 0.5 * np.log(volumes[unit])
                    volumes[unit] = 1.0
        peak, total = -np.inf, 0.0
        for term in terms:
            peak = term if term > peak else peak
        for term in terms:
            if term - peak > -20:
                total += np.exp(term - peak)
        logs[i] = peak + np.log(total) - 0.5 * present * np.log(2 * np.pi) if present else np.nan


def _log_volume(rows: np.ndarray, gain: np.ndarray, complete: bool) -> np.ndarray:
    """Of one of the data's units along each feature that a row has, in working units."""
    whole = np.log(gain).sum()
    return whole if complete else whole - np.vecdot(np.isnan(rows), np.log(gain))


def _nearest(rows: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    k = min(_NEAREST, len(weights))
    if is_sparse(rows):
        units, squared = rows.nearest(Codebook.of(weights, Projection(sparse=True)), k)
        return squared, units, np.full(len(rows), weights.shape[1])
    present = np.count_nonzero(~np.isnan(rows), axis=1)
    complete = bool((present == rows.shape[1]).all())
    chunk = PlainChunk(rows.astype(np.float32, copy=False), None, complete)
    units, distances = chunk.nearest(Codebook.of(weights, Projection(plain=True)), k)
    return np.square(distances) * (present / rows.shape[1])[:, None], units, present
