"""Inputs for categories with too many levels to learn one by one: mean target, and frequency."""

from collections.abc import Iterator

import numpy as np

from densekit.spec.architecture import Array
from densekit.spec.features import PerLevel

MANY_LEVELS = 32
_GAIN = 2.0  # A category seldom explains more than half of the target's spread.


def level_features(place: int, codes: Array, n_codes: int, signals: Array) -> Iterator[PerLevel]:
    """One input per column of `signals`, which have mean 0 and spread 1, then the frequency."""
    for signal in signals.T:
        yield PerLevel(place, _means(codes, n_codes, signal))
    # A training row counts itself and a new row does not, so one row is as good as none.
    counts = np.log(np.maximum(np.bincount(codes, minlength=n_codes), 2))
    yield PerLevel(place, (counts - counts[codes].mean()) / 2)


def crossed_means(codes: Array, n_codes: int, signal: Array, folds: Array) -> Array:
    """Return each row's input as computed from the other folds, so that it holds no answer."""
    values = np.empty(len(codes))
    for fold in range(folds.max() + 1):
        inside = folds == fold
        values[inside] = _means(codes[~inside], n_codes, signal[~inside])[codes[inside]]
    return values


def _means(codes: Array, n_codes: int, signal: Array) -> Array:
    """Each level's mean, pulled towards the whole's by as much as the levels' differences allow."""
    signal = signal - signal.mean()
    counts = np.bincount(codes, minlength=n_codes)
    sums = np.bincount(codes, signal, n_codes)
    # The mean product of two rows of one level estimates the variance between levels.
    pairs = np.maximum(counts - 1, 0)
    products = (sums**2 - np.bincount(codes, signal**2, n_codes)) / np.maximum(counts, 1)
    between = np.clip(products.sum() / max(pairs.sum(), 1), 1e-3, 0.9)
    means: Array = _GAIN * sums / (counts + (1 - between) / between)
    return means
