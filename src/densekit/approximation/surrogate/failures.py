"""Finds failed runs: those far from what the other runs predict, and which no neighbour supports.

A least-squares fit bends to reach such a run, and may then swing wildly between the others. So
suspects are picked cheaply, and then judged by a Gaussian process of the other runs.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.transforms import choose_transforms
from densekit.spec.arrays import Array

_LEAST_RUNS, _MOST_SUSPECTS = 15, 0.2  # The latter is a share of the runs.
_LEAST_ERROR = 0.1  # As a share of the other runs' range. A smaller error passes for noise.
_SUSPECT = 5.0  # A suspect's error is this many times the median error.
_GAP = 3.0  # Failures' errors are this many times the next. Those of a heavy tail fall off evenly.
# And they are this many standard deviations, or the fewer if they dwarf the other runs' range.
_FAILED, _FAILED_IF_GROSS = 12.0, 4.0
# Odd runs are a real feature if this share of their neighbours are odd in the same direction: by
# this many standard deviations, and by this share of their own error.
_NEIGHBOURS, _COHERENCE, _ODD, _SUPPORT = 3, 0.4, 3.0, 0.02


class _Errors(NamedTuple):
    """How far each run is above the prediction of trusted runs other than itself."""

    scaled: Array
    variances: Array  # Those that the process expects of `scaled`.
    unscaled: Array
    places: Array  # The runs' inputs, divided by the process's lengths.


def failed_runs(X: Array, y: Array, deadline: Deadline) -> Array:
    """Return which runs have failed.

    Extreme values are judged first, since they would hide failures within the usual range.
    """
    if len(y) < _LEAST_RUNS:
        return np.zeros(len(y), bool)
    quick = _errors(X, y, np.ones(len(y), bool), deadline.share(0.2), careful=False)
    failed = _judged(X, y, y - np.median(y), quick.places, deadline.share(0.5))
    if failed.any():
        X, y = X[~failed], y[~failed]
        quick = _errors(X, y, np.ones(len(y), bool), deadline.share(0.3), careful=False)
    failed[~failed] = _judged(X, y, quick.unscaled, quick.places, deadline)
    return failed


def _judged(X: Array, y: Array, doubts: Array, places: Array, deadline: Deadline) -> Array:
    """Return which runs have failed, among those whose `doubts` stand out."""
    sizes, failed = abs(doubts), np.zeros(len(y), bool)
    suspects = sizes > max(_SUSPECT * np.median(sizes), np.quantile(sizes, 1 - _MOST_SUSPECTS))
    # The other runs say nothing of an input that they never vary, such as a rare category.
    fixed = np.ptp(X[~suspects], axis=0) == 0
    suspects &= (X[~suspects][0] == X)[:, fixed].all(axis=1)
    least = _LEAST_ERROR * np.ptp(y[~suspects])
    if not (sizes[suspects] > least).any():
        return failed
    scaled, variances, errors, _ = _errors(X, y, ~suspects, deadline, careful=True)
    deviations = abs(scaled) / np.sqrt(np.maximum(variances, np.mean(scaled[~suspects] ** 2)))
    order = np.argsort(-abs(errors))
    gaps = np.flatnonzero(abs(errors[order[:-1]]) > _GAP * abs(errors[order[1:]]))
    for tier in np.split(order, gaps + 1)[:-1]:
        error = np.median(abs(errors[tier]))
        needed = _FAILED_IF_GROSS if error > _GAP * np.ptp(y[~suspects]) else _FAILED
        if not suspects[tier].all() or error < least or np.median(deviations[tier]) < needed:
            break
        nearest = KDTree(places).query(places[tier], _NEIGHBOURS + 1)[1][:, 1:]
        agree = (errors[nearest] / errors[tier, None] > _SUPPORT) & (deviations[nearest] > _ODD)
        if (agree & ~failed[nearest]).mean() >= _COHERENCE:
            break
        failed[tier] = True
    return failed


def _errors(X: Array, y: Array, trusted: Array, deadline: Deadline, careful: bool) -> _Errors:
    transforms, (process, *_) = choose_transforms(
        X[trusted], y[trusted], deadline, warps=careful, restarts=False
    )
    inputs, scaled = transforms.scaled_inputs(X), transforms.output(y)
    errors = scaled - process.mean(inputs)
    variances = process.variance(inputs) + process.noise / transforms.precisions(y)
    seen = np.flatnonzero(trusted)[: len(process.centres)]
    errors[seen], variances[seen] = process.left_out_errors()
    unscaled = y - transforms.output.restored(scaled - errors)
    return _Errors(errors, variances, unscaled, inputs * process.scales)
