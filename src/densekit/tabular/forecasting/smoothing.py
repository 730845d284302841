"""Exponential smoothing of many series at once, as an average of simple models.

Arrays are (series, steps), with a weight of 0 for a gap. Every model is a mean or a straight line
whose weights fade with age (Brown, 1963). The models are averaged by their errors on the past.
"""

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

from densekit.spec.arrays import Array

_N_LEVELS = 7  # Rates of fading, from the last value alone to the whole series.
_TEMPER, _POOLED_SERIES = 0.5, 6  # Errors are correlated. A panel's count as so many more series.
_LEAST_CASES, _MOST_CASES = 2, 60  # That a model's mean error is taken to rest on.
_RECENCY = 0.5  # The share of the series over which an error's weight falls by e.
_ORIGIN_CELLS, _FEWEST_ORIGINS, _MOST_ORIGINS = 3_000, 24, 300
_JUDGED_SHARE = 0.3  # Of the series: the longest horizon at which models are compared.
_CARRIED = 0.75  # The share of a horizon's evidence that comes from the shorter ones.
_SHORT_LIFE, _SHORT_DAMPING = 2, 10  # In steps, for the most local slope.
_ENDLESS = 1e9
_CAUTION = 2  # The evidence that a slow seller needs for each step to a more agile model.
_JUMP = 6  # In mean changes between steps. A larger one is a new level, and no slope.


def fading_sums(x: Array, decay: float, axis: int = -1) -> Array:
    """Return each value plus those before it, each multiplied by `decay` for every step."""
    return np.asarray(lfilter([1], [1, -decay], x, axis))


def sums_around(x: Array, decay: float, axis: int = -1) -> Array:
    """Return the fading sums on both sides of each value, without the value itself."""
    after = np.flip(fading_sums(np.flip(x, axis), decay, axis), axis)
    return np.asarray(fading_sums(x, decay, axis) + after - 2 * x)


def local_line(x: Array, weights: Array, decay: float) -> Array:
    """Return each step's value on a line through the steps around it, without its own."""
    moments, life = _moments(x, weights), 1 / (1 - decay)
    # Far inside a gap the whole series stands in, and in a series of one value, that value.
    whole = 1e-9 * (moments.sum(axis=-1, keepdims=True) - 0.999_999 * moments)
    time, mean, slope = _line(sums_around(moments, decay) + whole, 0.1 * life**2)
    return np.asarray(mean + slope * (_ages(x) - time).clip(-2 * life, 2 * life))


def interpolate(x: Array, weights: Array, unit: Array) -> Array:
    """Return each step as the other steps predict it. Errors count in multiples of `unit`."""
    lines = np.array([local_line(x, weights, decay) for decay in _decays(x.shape[1], 0.9)])
    powers, n_cases = error_powers(x, weights), np.count_nonzero(weights, axis=1)
    losses = ((abs(lines - x) / unit) ** powers[:, 0] * weights).sum(axis=2)
    shares = softmax(-evidence(losses, n_cases, powers, -np.arange(_N_LEVELS)), axis=0)
    return np.asarray(np.einsum("ms,mst->st", shares, lines))


def extrapolate(x: Array, weights: Array, unit: Array, horizons: Array) -> Array:
    """Return (series, horizons): forecasts from each series' own last value.

    Each level is paired with each slope. The pairs are weighed for each horizon, by their errors
    from rolling origins, so a passing swing fades from the forecast and a steady drift goes on.
    """
    n_series, n_steps = x.shape
    count = min(int(np.clip(_ORIGIN_CELLS / n_series, _FEWEST_ORIGINS, _MOST_ORIGINS)), n_steps)
    origins = np.unique(np.linspace(n_steps - 1, n_steps // 10, count).round().astype(np.int64))
    known, moments = latest_steps(weights > 0).clip(0)[:, origins], _moments(x, weights)

    steady = _moments(_without_jumps(x, weights, unit), weights)

    def line(decay: float, moments: Array = moments) -> Array:
        return _line(np.take_along_axis(fading_sums(moments, decay), known[None], 2), 0.1)

    def slope(life: float) -> Array:
        return np.asarray(line(np.exp(-1 / max(life, 1.5)), steady)[2])

    # None, the overall slope, a recent one and two local ones, with the steps in which each dies.
    slopes = [
        (0 * known, _ENDLESS),
        (slope(2 * n_steps), _ENDLESS),
        (slope(n_steps / 8), _ENDLESS),
        (slope(n_steps / 16), n_steps / 10),
        (slope(_SHORT_LIFE), _SHORT_DAMPING),
    ]
    judged = horizons[horizons <= max(_JUDGED_SHARE * n_steps, 1)]
    later = np.add.outer(origins, judged)
    is_started = np.cumsum(weights > 0, axis=1)[:, origins, None] > 2
    counts, later = (later < n_steps) * is_started, later.clip(0, n_steps - 1)
    counts = counts * np.minimum(weights[:, later], 1)
    powers = error_powers(x, weights)
    shares = counts * recency(n_steps)[origins, None] / unit[:, later] ** powers
    levels, truth, losses, forecasts = list(map(line, _decays(n_steps, 1))), x[:, later], [], []
    for rate, life in slopes:
        rises = -life * np.expm1((known[..., None] - later) / life) * rate[..., None]
        for time, mean, _ in levels:
            level = mean + rate * (_ages(x)[known] - time)
            losses.append((abs(level[..., None] + rises - truth) ** powers * shares).sum(axis=1))
            forecasts.append(level[:, -1:] - life * np.expm1(-horizons / life) * rate[:, -1:])
    # Forecasts that overlap make nearly the same errors, so they count as one.
    overlap = np.maximum(judged * len(origins) / (np.ptp(origins) + 1), 1)
    agility = np.add.outer(3 * (np.arange(len(slopes)) > 0), np.arange(_N_LEVELS)[::-1])
    against = evidence(np.array(losses), counts.sum(axis=1) / overlap, powers, agility.ravel())
    against[..., 1:] *= 1 - _CARRIED
    against = fading_sums(against, _CARRIED)[..., np.arange(len(horizons)).clip(0, len(judged) - 1)]
    return np.asarray((softmax(-against, axis=0) * forecasts).sum(axis=0))


def error_powers(x: Array, weights: Array) -> Array:
    """Return (series, 1, 1): the power of the errors by which each series' models are compared.

    Absolute errors resist wild values, but would have a slow seller's forecast be zero. So the
    power rises to 2 with the share of sales that follow a zero.
    """
    pairs = np.minimum(weights[:, 1:], weights[:, :-1]) * (x[:, 1:] != 0)
    return np.asarray(np.minimum(1 + 2 * means(x[:, :-1] == 0, pairs), 2)[..., None])


def evidence(
    losses: Array, n_cases: Array, powers: Array, agility: Array, most_cases: int = _MOST_CASES
) -> Array:
    """Turn (models, series, ...) of summed errors into tempered negative log-likelihoods.

    A slow seller's few sales say little, so it counts a model's `agility` against it.
    """
    losses, powers = (
        losses + 1e-9 * losses.max(axis=0) + 1e-300,
        powers.reshape(-1, *[1] * (losses.ndim - 2)),
    )
    ratios = np.log(losses / losses.min(axis=0)) / powers
    own = (np.minimum(n_cases, most_cases) + _LEAST_CASES) * ratios
    n_others = min(losses.shape[1] - 1, _POOLED_SERIES)
    caution = np.multiply.outer(agility, _CAUTION * (powers - 1))
    return np.asarray(_TEMPER * (own + n_others * own.mean(axis=1, keepdims=True)) + caution)


def means(x: Array, weights: Array) -> Array:
    """Return (series, 1): each series' weighted mean, or 0 if it has no weight."""
    totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return np.asarray((x * weights).sum(axis=1, keepdims=True) / totals)


def recency(count: int) -> Array:
    return np.exp((np.arange(count) - count) / (_RECENCY * count))


def latest_steps(is_known: Array, axis: int = -1) -> Array:
    """Return the latest known position up to each, or -1."""
    places: Array = np.indices(is_known.shape, sparse=True)[axis]
    return np.asarray(np.maximum.accumulate(np.where(is_known, places, -1), axis))


def _without_jumps(x: Array, weights: Array, unit: Array) -> Array:
    """Add up the changes between steps again, but for the few that are far larger than the rest."""
    is_known = weights > 0
    known = np.maximum(latest_steps(is_known), is_known.argmax(axis=1, keepdims=True))
    filled = np.take_along_axis(x, known, axis=1)
    changes = np.diff(filled, prepend=filled[:, :1])
    sizes = abs(changes) / unit
    limits = _JUMP * means(sizes, sizes > 0) + 1e-300
    return np.asarray(np.cumsum(changes / (1 + (sizes / limits) ** 6), axis=1))


def _decays(n_steps: int, fastest: float) -> Array:
    return 1 - np.geomspace(fastest, min(1 / n_steps, 0.1), _N_LEVELS)


def _ages(x: Array) -> Array:
    """Time counts from the last step, where it must be most exact."""
    return np.arange(1.0 - x.shape[1], 1)


def _moments(x: Array, weights: Array) -> Array:
    t = _ages(x)
    return np.array([weights, weights * t, weights * x, weights * t * t, weights * t * x])


def _line(sums: Array, ridge: float) -> Array:
    """Return the mean time, the mean value and the slope, from sums of `_moments`."""
    t, x, tt, tx = sums[1:] / np.maximum(sums[0], 1e-300)
    return np.array([t, x, (tx - t * x) / (np.maximum(tt - t * t, 0) + ridge)])
