"""Runs with gradients: their scaled slopes, and whether those favour the output's logarithm."""

import math
from dataclasses import replace

import numpy as np

from densekit.approximation.scaling import WarpedScaling, log_knees
from densekit.approximation.surrogate.bayesian import BayesianFit, PosteriorMode
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.transforms import Transforms
from densekit.spec.arrays import Array
from densekit.training.slopes import SlopeSamples

_TRIAL_ROUNDS = 15


def usable(gradients: Array, columns: Array, most: float) -> Array:
    """Return the first `most` known slopes by these inputs, (runs, columns), and NaN elsewhere."""
    if not gradients.size:
        return gradients
    gradients = gradients[:, columns]
    numbers = np.cumsum(~np.isnan(gradients)).reshape(gradients.shape)
    return np.where(numbers <= most, gradients, np.nan)


def with_slopes(X: Array, y: Array, slopes: Array, transforms: Transforms) -> SlopeSamples:
    """Return the scaled runs with their slopes, (runs, columns), scaled by the chain rule."""
    by_scaled = slopes * transforms.inputs.slopes(X[:, transforms.columns])
    scaled = by_scaled / transforms.output.slopes(y)[:, None]
    return SlopeSamples.of_gradients(transforms.samples(X, y), scaled[:, None])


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
