"""Inputs for categories with too many levels to learn one by one: mean target, and frequency."""

from collections.abc import Iterator

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.features import PerLevel

MANY_LEVELS = 32
_GAIN = 2.0  # A category seldom explains more than half of the target's spread.


def level_features(place: int, codes: Array, n_codes: int, signals: Array) -> Iterator[PerLevel]:
    """One input per column of `signals`, which have mean 0 and spread 1, then the frequency."""
    for signal in signals.T:
        yield PerLevel(place, _means(codes, n_codes, signal))
    yield PerLevel(place, frequencies(np.bincount(codes, minlength=n_codes)))


def crossed_means(codes: Array, n_codes: int, signal: Array, folds: Array) -> Array:
    """Return each row's input as computed from the other folds, so that it holds no answer."""
    values = np.empty(len(codes))
    for fold in range(folds.max() + 1):
        inside = folds == fold
        values[inside] = _means(codes[~inside], n_codes, signal[~inside])[codes[inside]]
    return values


def _means(codes: Array, n_codes: int, signal: Array) -> Array:
    return means_from_sums(*(np.bincount(codes, signal**power, n_codes) for power in range(3)))


def means_from_sums(counts: Array, sums: Array, squares: Array) -> Array:
    """Each level's mean, pulled towards the whole's by as much as the levels' differences allow."""
    centre = sums.sum() / counts.sum()
    sums, squares = sums - centre * counts, squares - centre * (2 * sums - centre * counts)
    # The mean product of two rows of one level estimates the variance between levels.
    products = (sums**2 - squares) / np.maximum(counts, 1)
    between = np.clip(products.sum() / max(np.maximum(counts - 1, 0).sum(), 1), 1e-3, 0.9)
    means: Array = _GAIN * sums / (counts + (1 - between) / between)
    return means


def frequencies(counts: Array) -> Array:
    # A training row counts itself and a new row does not, so the rarest levels count as none.
    logs = np.log(np.maximum(counts, 2))
    centred: Array = (logs - np.average(logs, weights=counts)) / 2
    return centred
