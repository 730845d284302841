"""The baseline of a forecast: each series' seasons and trend, and how its errors grow with time.

Arrays are (series, steps), with a weight of 0 for a gap. The baseline at a known step is fitted
without that step's value, so what it leaves there is an honest error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls
from scipy.special import softmax

from densekit.spec.arrays import Array
from densekit.tabular.features.calendar import FEWEST_CYCLES
from densekit.tabular.forecasting import smoothing
from densekit.tabular.forecasting.smoothing import means

_N_HORIZONS = 18  # At which forecasts are made. Those between are interpolated.
_POOLED_SERIES, _BLOCK_CELLS = 50, 100_000  # A larger panel is fitted in parts, to save memory.
_SEASON_ROUNDS = 3
_SHOCK = 4  # In mean misses. A step that is further off, as in a lockdown, shapes no season.
_FASTEST_CHANGE, _N_CHANGES = 0.6, 4  # The most weight that a season gives to the latest cycle.
_WIDTHS = 0, 1 / 40, 1 / 12  # In cycles, over which a season is smoothed,
_LEAST_WIDTH = 0.01  # and the least if its period is no whole number of steps.
_PRIOR_CYCLES = 0.01, 1, 4, 30  # The weight of the other series' season, or of none.
_MOST_SEASON_CASES = 200
_FLOOR, _UNIT_LIFE = 0.005, 0.1  # An amount's least share of its mean over this share of the steps.
_FEWEST_ORIGINS, _MOST_ORIGINS, _ORIGIN_WORK = 6, 16, 200_000  # The last is in cells, for them all.
_FEWEST_CHECKED = 16  # Series whose errors are measured, however long they are.
_ERROR_OFFSET = 0.05  # Added to amounts before their ratio is taken, as a share of their mean.
_PRIOR_STEPS = 2  # That the other series' noise is worth.
_USUAL_MISSES = 2  # A last value that is missed by so many mean misses casts no doubt.
_POWERS = 0, 0.3, 1, 2  # Of the horizon, in the variance: noise, swings, a random walk, a drift.
_MARGIN, _FAR_MARGIN = 1.05, 0.5  # New errors exceed past ones; more so a training range ahead.


class Errors(NamedTuple):
    """A forecast's standard error is its series' noise times the growth at its horizon."""

    noise: Array
    doubt: Array  # A further error, of a series that is short or has just jumped.
    horizons: Array
    growth: Array


@dataclass(frozen=True)
class Baseline:
    """If it `multiplies`, seasons are ratios, and errors are those of the logarithms."""

    cycles: Sequence[float]  # The seasons' periods, in steps.
    multiplies: bool

    def fit(self, y: Array, weights: Array, n_ahead: int) -> tuple[Array, Array]:
        """Return the baseline at each step and at so many more, and each series' surprise.

        That is the miss between its last value and the level that its forecast starts from.
        """
        if len(y) > _POOLED_SERIES and y.size > _BLOCK_CELLS:
            halves = zip(np.array_split(y, 2), np.array_split(weights, 2), strict=True)
            first, second = (self.fit(*half, n_ahead) for half in halves)
            return np.vstack([first[0], second[0]]), np.vstack([first[1], second[1]])
        n_steps, steps = y.shape[1], np.arange(y.shape[1] + n_ahead)
        weights = weights / (means(weights, weights > 0) + 1e-300)
        season = self._seasons(y, weights, len(steps))
        x, weights = self._without(season, y, weights)
        unit, horizons = self._unit(x, weights), _horizons(len(steps))
        ends = smoothing.latest_steps(weights > 0)[:, -1:]
        pairs = zip(smoothing.extrapolate(x, weights, unit, horizons), ends, strict=True)
        trend = np.array([np.interp(steps - end, horizons, own) for own, end in pairs])
        last, start = (np.take_along_axis(each, ends.clip(0), axis=1) for each in (x, trend))
        surprises = self._misses(last, start, _ERROR_OFFSET * typical_sizes(x, weights))
        surprises *= np.take_along_axis(weights, ends, axis=1).clip(0, 1)
        past = smoothing.interpolate(x, weights, unit)
        np.copyto(trend[:, :n_steps], past, where=steps[:n_steps] <= ends)
        if not self.multiplies:
            return trend + season, surprises
        return np.maximum(trend, _FLOOR * unit[:, steps.clip(0, n_steps - 1)]) * season, surprises

    def errors(self, y: Array, weights: Array, fitted: Array, surprises: Array) -> Errors:
        """Given what `fit` returned, fit again at rolling origins to find errors by horizon."""
        n_steps, is_known = y.shape[1], weights > 0
        offsets = _ERROR_OFFSET * typical_sizes(y, weights)
        past, counts = self._misses(y, fitted[:, :n_steps], offsets), is_known.sum(1, keepdims=True)
        noise, scales = means(past, is_known), 1 if self.multiplies else offsets
        usual = np.median(noise / scales) * scales + 1e-12 * scales
        noise = (counts * noise + _PRIOR_STEPS * usual) / (counts + _PRIOR_STEPS)
        doubt = np.hypot(
            noise / np.sqrt(counts.clip(1)), (surprises - _USUAL_MISSES * noise).clip(0)
        )
        most = max(_ORIGIN_WORK // (_FEWEST_ORIGINS * n_steps), _FEWEST_CHECKED)
        some = np.argsort(-is_known[:, n_steps // 2 :].sum(axis=1), kind="stable")[:most]
        count = int(np.clip(_ORIGIN_WORK / (len(some) * n_steps), _FEWEST_ORIGINS, _MOST_ORIGINS))
        sums, cases = np.zeros((2, n_steps))
        for origin in np.unique(np.linspace(n_steps // 3, n_steps - 1, count).astype(np.int64)):
            if len(own := some[is_known[some, :origin].sum(axis=1) > 2]):
                ahead = self.fit(y[own, :origin], weights[own, :origin], n_steps - origin)[0]
                misses = self._misses(y[own, origin:], ahead[:, origin:], offsets[own]) / noise[own]
                shares = is_known[own, origin:] * smoothing.recency(n_steps)[origin:] ** 2
                shares *= np.minimum(noise / usual, 1)[own]  # A series at rest shows no growth.
                sums[: n_steps - origin] += (shares * misses).sum(axis=0)
                cases[: n_steps - origin] += shares.sum(axis=0)
        horizons = _horizons(fitted.shape[1] - n_steps)
        growth = _growth(sums, cases, horizons) * (
            _MARGIN + _FAR_MARGIN * (horizons / n_steps) ** 0.5
        )
        # A normal error's standard deviation is this multiple of its mean size.
        return Errors(np.sqrt(np.pi / 2) * noise[:, 0], doubt[:, 0], horizons, growth)

    def _misses(self, y: Array, predicted: Array, offsets: Array) -> Array:
        """An amount's is relative: near the logarithm of the ratio, but never over 2."""
        sizes = (abs(y) + abs(predicted)) / 2 + offsets if self.multiplies else 1
        return np.asarray(abs(y - predicted) / sizes)

    def _unit(self, x: Array, weights: Array) -> Array:
        """Return the size against which each step's error counts."""
        if not self.multiplies:
            return np.ones(x.shape)
        decay, mean = np.exp(-1 / (_UNIT_LIFE * x.shape[1])), means(abs(x), weights)
        sums = smoothing.sums_around(np.array([weights * abs(x), weights]), decay)
        return np.asarray(sums[0] / (sums[1] + 1e-9) + _FLOOR * (mean + 1e-6 * mean.max()) + 1e-30)

    def _without(self, season: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """Return the adjusted values and their weights. A day that sells nothing tells nothing."""
        season = season[:, : y.shape[1]]
        return (y / season, weights * season) if self.multiplies else (y - season, weights)

    def _seasons(self, y: Array, weights: Array, n_steps: int) -> Array:
        """Fit each season in turn to what the level and the other seasons leave."""
        periods = [period for period in self.cycles if y.shape[1] > FEWEST_CYCLES * period]
        seasons = np.zeros((len(periods), len(y), n_steps))
        trusted = weights

        def total(parts: Array) -> Array:
            return np.asarray((1 + parts).clip(_FLOOR).prod(0) if self.multiplies else parts.sum(0))

        for number in list(range(len(periods))) * _SEASON_ROUNDS:
            decay = np.exp(-1 / periods[number])
            level = smoothing.local_line(*self._without(total(seasons), y, trusted), decay)
            x, own = self._without(total(np.delete(seasons, number, axis=0)), y, trusted)
            if self.multiplies:
                unit, gain = np.maximum(level, _FLOOR * self._unit(x, own)), np.ones(1)
                own = own * np.minimum(unit / (means(abs(x), own) + 1e-300), 1)
            else:
                unit = gain = means(abs(x - level), own) + 1e-100
            left, powers = (x - level) / unit, smoothing.error_powers(x, own)
            seasons[number] = gain * _season(left, own, periods[number], n_steps, powers)
            misses = abs(left - (seasons[number] / gain)[:, : y.shape[1]])
            limit = _SHOCK * means(misses, own) + 1e-100
            firmness = 4 * (2 - powers[:, 0])  # A slow seller's every sale would be a shock.
            trusted = weights * (limit / np.maximum(misses, limit)) ** firmness
        return total(seasons)


def typical_sizes(y: Array, weights: Array) -> Array:
    """Return each series' mean size where it is not zero. One that is all zeros gets the least."""
    sizes = means(abs(y), weights * (y != 0))
    return np.where(sizes > 0, sizes, min(sizes[sizes > 0], default=1))


def _season(x: Array, weights: Array, period: float, n_steps: int, powers: Array) -> Array:
    """Return the mean of x at each step's point in the other cycles, for `n_steps` steps.

    It is an average over how fast the season changes, how smooth it is, and how like the other
    series' it is. Each choice is weighed by how well it predicted cycles from the earlier ones.
    """
    (n_series, n_known), size = x.shape, round(period)
    cycles, phases = np.divmod(np.arange(n_steps) - n_known, period)
    count, phases = int(1 - cycles[0]), (phases * (size / period) + 1e-9).astype(np.int64) % size
    cycles = (np.minimum(cycles, 0) - cycles[0]).astype(np.int64)  # The last is the whole future.
    cells = (np.arange(n_series)[:, None] * count + cycles[:n_known]) * size + phases[:n_known]
    sums = np.array(
        [
            np.bincount(cells.ravel(), v.ravel(), n_series * count * size)
            for v in (weights, weights * x)
        ]
    ).reshape(2, n_series, count, size)
    values = sums[1] / np.maximum(sums[0], 1e-300)
    shares = sums[0] * (smoothing.recency(count) * (np.arange(count) > 0))[:, None]

    def estimates(sums: Array) -> list[Array]:
        others = sums.sum(axis=1, keepdims=True) - sums
        pooled = others[1] / (others[0] + 1)
        return [(sums[1] + prior * pooled) / (sums[0] + prior) for prior in _PRIOR_CYCLES]

    losses, found = list[Array](), list[Array]()
    widths = np.maximum(_WIDTHS, _LEAST_WIDTH * (period != size)) * size
    for width in np.unique(widths * (widths > 0.5)):
        smooth = gaussian_filter1d(sums, width, mode="wrap") * 2.5 * width if width else sums
        for decay in 1 - np.geomspace(_FASTEST_CHANGE, min(0.5 / count, 0.1), _N_CHANGES):
            earlier = estimates((smoothing.fading_sums(smooth, decay, 2) - smooth) / decay)
            losses += [(abs(each - values) ** powers * shares).sum(axis=(1, 2)) for each in earlier]
            around = estimates(smoothing.sums_around(smooth, decay, 2) / decay)
            found += [each.astype(np.float32) for each in around]
    n_cases = np.count_nonzero(shares, axis=(1, 2))
    agility = np.resize(-np.log(_PRIOR_CYCLES), len(losses))
    against = smoothing.evidence(np.array(losses), n_cases, powers, agility, _MOST_SEASON_CASES)
    blend = softmax(-against, axis=0)
    pairs = zip(blend[..., None, None], found, strict=True)
    return np.asarray(sum(share * each for share, each in pairs))[:, cycles, phases]


def _growth(sums: Array, cases: Array, horizons: Array) -> Array:
    """Fit the mean errors with a variance that is a sum of powers of the horizon."""
    if not sums.any():
        return np.sqrt(horizons)
    steps = np.flatnonzero(cases) + 1.0
    bins = np.unique(np.round(3 * np.log(steps)), return_inverse=True)[1]
    counts = np.bincount(bins, cases[cases > 0])
    sizes, steps = (
        np.bincount(bins, x) / counts for x in (sums[cases > 0], cases[cases > 0] * steps)
    )
    trust = np.sqrt(counts / steps) / (sizes + 0.1 * sizes.mean()) ** 2
    parts = nnls(np.power.outer(steps, _POWERS) * trust[:, None], sizes**2 * trust)[0]
    return np.asarray(np.sqrt(np.power.outer(horizons, _POWERS) @ parts))


def _horizons(most: int) -> Array:
    return np.unique(np.geomspace(1, most, _N_HORIZONS).round().astype(np.int64))
