"""Finds the few times and values that stand far from all the others, as typing mistakes do.

A value is compared with running medians, which it cannot move itself. Spikes that are frequent,
or that come back each season, are part of the series and are not outliers.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from densekit.spec.arrays import Array

_FEWEST_VALUES = 8  # That are not zero, to judge any by.
# An outlier is more than twice as far out as the third furthest, or as the furthest hundredth.
_TAIL_FACTOR, _TAIL_RANK, _TAIL_SHARE = 2, 3, 0.01
_LEAST_CHANGES, _CHANGE_QUANTILE = 3.5, 0.8  # It also exceeds so many large changes between steps.
_LEAST_GAP = 0.05  # Between an isolated time and the nearest, as a share of the others' range.
# Of the running medians. By the first, three values in a row are a new level, and two at an end.
# By the second, a value that returns to the old level after them is no outlier.
_WINDOWS = 5, 15
_LONGEST_UNEVEN = 60  # Steps. Day by day, one year's values fall on the next year's other weekdays.
_OTHER_CYCLES = -3, -2, -1, 1, 2, 3


def isolated_times(moments: Array) -> Array:
    """Return those of these sorted, distinct times that lie alone, such as 1970 for no date."""
    if len(moments) < _FEWEST_VALUES:
        return moments[:0]
    gaps = np.diff(moments, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:])
    span = moments[-_TAIL_RANK] - moments[_TAIL_RANK - 1]
    return np.asarray(moments[nearest > max(2 * _tail(nearest), _LEAST_GAP * span)])


def outlying_values(values: Array, periods: Sequence[float]) -> Array:
    """Return a mask of one series' outliers. It has a value for each step, or NaN."""
    steps, mask = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), bool)
    x = values[steps]
    if np.count_nonzero(x) < _FEWEST_VALUES:
        return mask
    first, _, last = np.array_split(np.array([steps, x]), 3, axis=1)
    run, rise = np.median(last, axis=1) - np.median(first, axis=1)
    x = x - rise / run * steps
    for period in (p for p in periods if p == round(p) or p < _LONGEST_UNEVEN):
        x = x - _season(x, steps, period)
    distances = np.min([abs(x - median_filter(x, size, mode="mirror")) for size in _WINDOWS], 0)
    usual = np.quantile(abs(np.diff(x)), _CHANGE_QUANTILE) + 1e-6 * np.median(abs(values[steps]))
    mask[steps] = distances > max(_tail(distances), _LEAST_CHANGES * usual)
    return mask


def _tail(sizes: Array) -> float:
    return _TAIL_FACTOR * float(np.sort(sizes)[-max(_TAIL_RANK, int(_TAIL_SHARE * len(sizes)))])


def _season(x: Array, steps: Array, period: float) -> Array:
    """Return the median departure from the trend at the same point of the nearest other cycles."""
    departures = x - median_filter(x, round(period) | 1, mode="mirror")
    limit = np.sort(abs(departures))[-2]  # With few cycles, one wild value would be the median.
    wanted = steps + np.round(np.multiply(_OTHER_CYCLES, period))[:, None]
    places = np.searchsorted(steps, wanted).clip(0, len(steps) - 1)
    is_found = steps[places] == wanted
    found = np.sort(np.where(is_found, departures[places].clip(-limit, limit), np.nan), axis=0)
    count = is_found.sum(axis=0)
    middle = np.take_along_axis(found, np.array([(count - 1) // 2, count // 2]), axis=0)
    return np.asarray(np.nan_to_num(middle.mean(axis=0)))
