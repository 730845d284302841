"""Conformal intervals: how far held-out targets fell from their predictions."""

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.details import ErrorProfile
from densekit.tabular import portfolio


def describe_errors(predictions: Array, targets: Array, weights: Array) -> list[ErrorProfile]:
    """Return, for each target, what `Predictor.interval` needs. No row can be read back from it."""
    return [_describe(*pair, weights) for pair in zip(predictions.T, targets.T, strict=True)]


def _describe(predictions: Array, targets: Array, weights: Array) -> ErrorProfile:
    errors = np.abs(targets - predictions)
    # The usual error is measured along the predictions, so that intervals widen where it grows.
    n_bins = int(np.clip(len(errors) // portfolio.ROWS_PER_BIN, 1, portfolio.MOST_BINS))
    bins = np.array_split(np.argsort(predictions, kind="stable"), n_bins)
    knots = np.array([predictions[rows].mean() for rows in bins])
    usual = np.array([np.average(errors[rows], weights=weights[rows]) for rows in bins])
    usual = usual + 0.02 * usual.mean() if usual.any() else usual + 1
    ratios = errors / np.interp(predictions, knots, usual)
    # Of n errors, a new row's is below the k-th with probability k / (n + 1).
    levels = np.minimum(np.linspace(0, 1, portfolio.INTERVAL_LEVELS) * (1 + 1 / len(errors)), 1)
    quantiles = np.quantile(ratios, levels, weights=weights, method="inverted_cdf")
    return ErrorProfile(knots, usual, quantiles)
