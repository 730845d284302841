"""Splits series into trend, seasons and noise, and carries the trend on, by ordinary kriging.

The model is a structural time series (Harvey, 1989), written as a sum of variograms: passing
deviations, a random walk, slopes that fade, a steady drift, and seasons that may change. Their
sizes are fitted by restricted maximum likelihood, so a part that the data do not show vanishes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from densekit.spec.arrays import Array
from densekit.tabular.problem.splits import ORIGIN_SHARE

_POOLED_SERIES = 64  # The most that the parts' sizes are fitted to.
_DEVIATION_LIVES, _SLOPE_LIVES = (0.005, 0.04, 0.15), (0.01, 0.05, 0.3)  # In training ranges.
_MOST_HARMONICS, _SEASON_LIFE = 26, 8  # The second is in cycles.
_LIKELIHOOD_ROUNDS, _MM_POWER = 10, 0.75  # The second is the exponent of each round's update.
_SHRINKAGE_ONSET = 0.04  # The share of the training range, ahead, over which shrinkage sets in.
_RECENT_SHARE = 0.06  # Of the training range, whose mean the forecast is shrunk towards.
_OUTLIER_ERRORS = 3.5  # Standard errors beyond which a value is pulled in.
_LEAST_NOISE = 1e-9  # As a share of the whole variance. It keeps the covariance invertible.


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """Even bins of time, numbered from 0, and the later bins at which a forecast is wanted."""

    n_bins: int
    ahead: Array
    steps: float  # The series' own steps in a bin.
    periods: tuple[float, ...]  # Of the seasons, in those steps.

    def variograms(self) -> tuple[Array, int]:
        """Return (parts, lags), and how many of the first parts make up the trend."""
        lags = np.arange(self.ahead[-1] + 1)
        d = lags / self.n_bins
        passing = [-np.expm1(-d / life) for life in _DEVIATION_LIVES]
        fading = [d / life + np.expm1(-d / life) for life in _SLOPE_LIVES]
        trend = [*passing, d, *fading, d**2]
        seasons = [each for period in self.periods for each in self._seasons(lags, period)]
        parts = np.array(trend + seasons)
        return parts / parts[:, : self.n_bins].max(axis=1, keepdims=True), len(trend)

    def _seasons(self, lags: Array, period: float) -> list[Array]:
        """A smooth season and a sharp one, each fixed and changing, as a bin's mean sees them."""
        harmonics = np.arange(1, min(int(period / 2 + 0.01), _MOST_HARMONICS) + 1)
        left = (np.sinc(harmonics * self.steps / period) / np.sinc(harmonics / period)) ** 2
        cycles = lags * self.steps / period
        waves = np.cos(2 * np.pi * harmonics[:, None] * cycles)
        parts = []
        for power in left / harmonics**4, left / harmonics:
            if power.sum() > 1e-4:
                wave = power @ waves / power.sum()
                parts += [1 - wave, 1 - wave * np.exp(-cycles / _SEASON_LIFE)]
        return [part for part in parts if part[: self.n_bins].max() > 1e-3]


class Smoothed(NamedTuple):
    """Arrays with a row for each series."""

    trend: Array  # At each bin, and then at the bins ahead.
    fitted: Array  # Trend and seasons, at each bin.
    residuals: Array  # What that leaves of each bin, once outliers are pulled in.
    leverage: Array  # The share of a bin's fitted value that comes from the bin itself.
    variance: Array  # At the bins ahead: what forecasting adds to the error of interpolating.


def smooth(grid: TimeGrid, means: Array, counts: Array, shrink: bool = True) -> Smoothed:
    """Smooth (series, bins) of `means`, each of `counts` rows. All share the parts' proportions."""
    parts, n_trend = grid.variograms()
    seen = counts > 0
    filled = np.array([_filled(*pair) for pair in zip(means, seen, strict=True)])
    centres, scales = filled.mean(axis=1, keepdims=True), _scales(filled, seen)
    standard = (filled - centres) / scales
    fullest = np.argsort(-seen.sum(axis=1), kind="stable")[:_POOLED_SERIES]
    fullest = fullest[seen[fullest].sum(axis=1) >= 0.8 * seen[fullest[0]].sum()]
    bins, noises = _observed(counts[fullest])
    typical = standard[fullest][:, bins]
    sizes, noise = _fitted_sizes(parts, bins, noises, typical)
    whole, trend = sizes @ parts, sizes[:n_trend] @ parts[:n_trend]
    excess = _excess_error(_Kriging(whole, bins, noise * noises), typical)

    widths = grid.n_bins + len(grid.ahead), *[grid.n_bins] * 3, len(grid.ahead)
    result = Smoothed(*(np.zeros((len(means), width)) for width in widths))
    _, patterns = np.unique(np.packbits(seen, axis=1), axis=0, return_inverse=True)
    for pattern in range(patterns.max() + 1):
        alike = np.flatnonzero(patterns.ravel() == pattern)
        bins, noises = _observed(counts[alike])
        kriging = _Kriging(whole, bins, noise * noises)
        values = kriging.without_outliers(standard[alike][:, bins])
        weights = values @ kriging.projection
        fitted = values - weights * kriging.noises
        curve = -weights @ trend[_lags(bins, np.append(range(grid.n_bins), grid.ahead))]
        curve += (fitted - curve[:, bins]).mean(axis=1, keepdims=True)
        if shrink:
            curve[:, grid.n_bins :] = _shrunk_forecast(curve, kriging, trend, grid, excess)
        result.trend[alike], result.fitted[np.ix_(alike, bins)] = curve, fitted
        result.residuals[np.ix_(alike, bins)] = values - fitted
        result.leverage[np.ix_(alike, bins)] = 1 - kriging.noises * kriging.projection.diagonal()
        result.variance[alike] = kriging.added_variance(grid.ahead, excess)
    return Smoothed(
        centres + scales * result.trend,
        centres + scales * result.fitted,
        scales * result.residuals,
        result.leverage * (seen.sum(axis=1, keepdims=True) > 1),
        scales**2 * result.variance,
    )


def _shrunk_forecast(
    curve: Array, kriging: "_Kriging", variogram: Array, grid: TimeGrid, excess: float
) -> Array:
    """Pull the trend ahead towards its recent mean, as far as its departure from that is unsure.

    This costs little when the model is right, and saves much when a rise or a fall turns round.
    The first steps are left alone, since the latest level is the best guide to those.
    """
    n_bins, ahead, bins = grid.n_bins, grid.ahead, kriging.bins
    recent = np.arange(int((1 - _RECENT_SHARE) * n_bins), n_bins)

    def from_recent(others: Array) -> Array:
        return np.asarray(variogram[_lags(others, recent)].mean(axis=1))

    across = from_recent(bins) - variogram[_lags(ahead, bins)]
    variance = 2 * from_recent(ahead) - from_recent(recent).mean()
    variance -= (across @ kriging.projection * across).sum(axis=1)
    onset = np.minimum((ahead + 1 - n_bins) / (_SHRINKAGE_ONSET * n_bins), 1)
    doubt = onset**2 * excess * variance.clip(0)
    departure = curve[:, n_bins:] - curve[:, recent].mean(axis=1, keepdims=True)
    return np.asarray(curve[:, n_bins:] - departure * doubt / (departure**2 + doubt + 1e-300))


class _Kriging:
    """The covariance of some bins under a variogram, with their mean unknown."""

    def __init__(self, variogram: Array, bins: Array, noises: Array) -> None:
        self.bins, self.noises, self._variogram = bins, noises, variogram
        self._level = variogram[: bins[-1] + 1].max() + noises.max()
        self.factor = cholesky(self._covariance(bins) + np.diag(noises), True, check_finite=False)
        self._inverse = cho_solve((self.factor, True), np.eye(len(bins)), check_finite=False)
        self._sums = self._inverse.sum(axis=0)
        self.projection = self._inverse - np.outer(self._sums, self._sums / self._sums.sum())

    def _covariance(self, others: Array) -> Array:
        own, bins = self._variogram, self.bins
        return np.asarray(self._level + own[bins, None] + own[others] - own[_lags(bins, others)])

    def without_outliers(self, values: Array) -> Array:
        """Pull in the values that lie far from what all the others predict."""
        if len(self.bins) < 3:
            return values
        precision = self.projection.diagonal()
        scores = values @ self.projection / np.sqrt(precision)
        limit = _OUTLIER_ERRORS * scores.std(axis=1, keepdims=True)
        # An outlier also spoils the predictions of its neighbours, which are not to blame.
        sizes = np.pad(abs(scores), ((0, 0), (1, 1)))
        is_worst = sizes[:, 1:-1] >= np.maximum(sizes[:, :-2], sizes[:, 2:])
        excess = (scores - scores.clip(-limit, limit)) / precision**0.5
        return np.asarray(values - is_worst * excess)

    def added_variance(self, ahead: Array, excess: float) -> Array:
        across = self._covariance(ahead)
        variance = self._level + 2 * self._variogram[ahead]
        variance -= (across * (self._inverse @ across)).sum(axis=0)
        variance += (1 - self._sums @ across) ** 2 / self._sums.sum()
        return np.maximum.accumulate(np.maximum(excess * variance, 0))


def _fitted_sizes(parts: Array, bins: Array, noises: Array, values: Array) -> tuple[Array, float]:
    """Return the size of each part and of the noise, by the MM algorithm (Zhou et al., 2019)."""
    lags = _lags(bins, bins).ravel()
    variance = values.var(axis=1).mean() + 1e-12
    sizes, noise = np.full(len(parts), variance / len(parts)), variance / len(parts)
    for _ in range(_LIKELIHOOD_ROUNDS if len(bins) > 2 else 0):
        projection = _Kriging(sizes @ parts, bins, noise * noises).projection
        weights = values @ projection
        found, expected = (
            np.append(-parts @ np.bincount(lags, m.ravel(), parts.shape[1]), m.diagonal() @ noises)
            for m in (weights.T @ weights / len(weights), projection)
        )
        growth = np.clip(found / np.maximum(expected, 1e-300), 1e-2, 1e2) ** _MM_POWER
        sizes = sizes * growth[:-1]
        noise = max(noise * growth[-1], _LEAST_NOISE * max(sizes.sum(), variance))
    return sizes, noise


def _excess_error(kriging: _Kriging, values: Array) -> float:
    """Return how far forecasts from every origin in the later half exceed the model's variance.

    The Cholesky factor writes each value as a sum of the surprises up to it, so the error from an
    origin is the part of that sum since the origin.
    """
    factor, count = kriging.factor, len(kriging.bins)
    surprises = solve_triangular(factor, values.T, lower=True)
    recent = np.triu(factor, 1 - max(round(ORIGIN_SHARE * count), 1))[count // 2 :]
    ratios = (recent @ surprises) ** 2 / (recent**2).sum(axis=1, keepdims=True)
    return max(float(ratios.mean()), 1)


def _lags(rows: Array, columns: Array) -> Array:
    return np.asarray(abs(rows[:, None] - columns))


def _observed(counts: Array) -> tuple[Array, Array]:
    """Return the bins that these series have rows in, and the relative noise of each."""
    total = counts.sum(axis=0)
    bins = np.flatnonzero(total)
    return bins, total[bins].mean() / total[bins]


def _filled(means: Array, seen: Array) -> Array:
    return np.asarray(np.interp(np.arange(len(means)), np.flatnonzero(seen), means[seen]))


def _scales(filled: Array, seen: Array) -> Array:
    """Each series' usual step. One that is short or constant takes the others'."""
    n_steps = seen.sum(axis=1, keepdims=True) - 1
    totals = abs(np.diff(filled)).sum(axis=1, keepdims=True)
    usual = np.median(totals / np.maximum(n_steps, 1)) or totals.max() or 1e-12
    return np.asarray((totals + usual) / (n_steps + 1))
