"""Runs with gradients: which to doubt, their scaling, and whether they favour a logarithm."""

import math
from dataclasses import replace

import numpy as np

from densekit.approximation.scaling import WarpedScaling, log_knees
from densekit.approximation.surrogate.bayesian import BayesianFit, PosteriorMode
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.transforms import Transforms, choose_transforms
from densekit.spec.arrays import Array
from densekit.training.slopes import SlopeSamples

_TRIAL_ROUNDS = 15
_WILD, _LEAST_WILD = 10, 20  # Times a steep run's slope, and in standardised units.
# Values contradict an input's slopes if they fix them to the first share, and if the given ones
# are another multiple of those: by the second share, and by so many standard errors.
_KNOWN_SHARE, _WRONG_SHARE, _WRONG_ERRORS = 0.2, 0.5, 6
_FEWEST_RUNS, _RUNS_PER_INPUT = 8, 2  # With fewer, a process is too sure of its slopes.


def doubtful(X: Array, y: Array, gradients: Array, deadline: Deadline) -> Array:
    """Return the runs whose gradients a Gaussian process of the values alone rules out.

    A run's are if they are wild, as from a failed adjoint. All are if those by any input have
    another sign or size throughout. Random noise is neither.
    """
    transforms, (process, *_) = choose_transforms(X, y, deadline, warps=True)
    given = _scaled(X, y, gradients[:, transforms.columns], transforms)
    steepest = np.fmax(abs(given), 0).max(axis=1)
    usual = np.quantile(steepest[steepest > 0], 0.8) if steepest.any() else 0
    is_wild = steepest > max(_WILD * usual, _LEAST_WILD)
    given[is_wild], (means, variances) = np.nan, process.slopes()
    given, is_known = given[: len(means)], ~np.isnan(given[: len(means)])
    with np.errstate(all="ignore"):
        sizes = (is_known * means**2).sum(axis=0)
        factors = np.nansum(given * means, axis=0) / sizes
        errors = np.sqrt(np.nansum(((given - factors * means) * means) ** 2, axis=0)) / sizes
        is_fixed = (is_known * variances).sum(axis=0) < _KNOWN_SHARE**2 * sizes
        is_other = abs(factors - 1) > np.maximum(_WRONG_SHARE, _WRONG_ERRORS * errors)
    are_enough = len(y) >= _FEWEST_RUNS + _RUNS_PER_INPUT * len(transforms.columns)
    is_wrong = is_wild | (are_enough and (is_fixed & is_other).any())
    return np.asarray(is_wrong & ~np.isnan(gradients).all(axis=1))


def usable(gradients: Array, columns: Array, most: float) -> Array:
    """Return the first `most` known slopes by these inputs, (runs, columns), and NaN elsewhere."""
    if not gradients.size:
        return gradients
    gradients = gradients[:, columns]
    numbers = np.cumsum(~np.isnan(gradients)).reshape(gradients.shape)
    return np.where(numbers <= most, gradients, np.nan)


def with_slopes(X: Array, y: Array, slopes: Array, transforms: Transforms) -> SlopeSamples:
    """Return the scaled runs with their slopes, (runs, columns), scaled by the chain rule."""
    scaled = _scaled(X, y, slopes, transforms)
    return SlopeSamples.of_gradients(transforms.samples(X, y), scaled[:, None])


def _scaled(X: Array, y: Array, slopes: Array, transforms: Transforms) -> Array:
    by_scaled = slopes * transforms.inputs.slopes(X[:, transforms.columns])
    return np.asarray(by_scaled / transforms.output.slopes(y)[:, None])


def reconsidered(
    X: Array,
    y: Array,
    slopes: Array,
    chosen: Transforms,
    start: PosteriorMode,
    deadline: Deadline,
) -> Transforms:
    """Train `start` with and without the output's logarithm, and return the likelier transforms.

    The process that chose them saw only values, and a logarithm can make slopes far rougher.
    """
    knee = log_knees(y[:, None])
    if not (knee.any() and np.ptp(y)):
        return chosen
    output = WarpedScaling.standardising(y[:, None], knee * (chosen.output.knee == 0))
    ways = [chosen, replace(chosen, output=output, noise_unit=0.0)]
    fits = [BayesianFit(start, with_slopes(X, y, slopes, way), math.inf, 1e-12) for way in ways]
    for _ in range(_TRIAL_ROUNDS):
        if deadline.has_passed:
            return chosen
        for fit in fits:
            fit.round(1)
    # Densities of scaled values and slopes compare only once they are in the user's units again.
    counts = 1 + (~np.isnan(slopes)).sum(axis=1)
    units = [counts @ np.log(way.output.slopes(y)) for way in ways]
    return ways[np.argmax(np.subtract([fit.best.evidence for fit in fits], units))]
