"""A Gaussian process, whose mean is a radial basis model with a unit on each run.

It is quick to fit, so it chooses the transforms and finds failed runs. It also does better than a
network on sparse runs, and then teaches one. It holds the runs, so only 0.2 saved it.

The kernel is a sum of two Gaussians, one wide and one narrow, with a length for each input. Lengths
and noise maximise the marginal likelihood (Rasmussen and Williams, chapter 5).
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from densekit.approximation.surrogate.deadline import Deadline
from densekit.engine.samples import Samples
from densekit.fork_safe import cached_property
from densekit.spec.arrays import Array
from densekit.training.blas import blas_threads

# The settings are logarithms: of 1 / length for each input, then of the narrow Gaussian's height
# and sharpness, and of the noise's variance. All are relative to the wide Gaussian.
_LENGTH_BOUNDS, _OTHER_BOUNDS = (-12.0, 3.0), [(-25.0, 0.0), (0.7, 4.0), (-29.0, 3.0)]
_OTHER_STARTS = [-4.0, 1.5, -7.0]
_BLOCK_ROWS = 256
_LOG_LENGTH_RATIO = 3.0  # At a restart, no length exceeds e to this power times the shortest.


@dataclass(frozen=True, eq=False)
class RadialModel:
    """A fitted process. Everything is in scaled units."""

    centres: Array  # (runs, inputs)
    precisions: Array  # (runs,): how much each run's noise is below `noise`, as a variance.
    settings: Array
    coefficients: Array  # (runs,)
    height: float  # The wide Gaussian's variance.
    evidence: float

    @property
    def noise(self) -> float:
        """The variance of the noise."""
        return self.height * math.exp(self.settings[-1])

    @property
    def scales(self) -> Array:
        """1 / length, for each input."""
        return np.exp(self.settings[:-3])

    def mean(self, X: Array) -> Array:
        means: Array = _kernel(X, self.centres, self.settings)[0] @ self.coefficients
        return means

    def variance(self, X: Array) -> Array:
        """Return the posterior variance of the function, without the noise."""
        across = _kernel(self.centres, X, self.settings)[0]
        explained = (blas.dtrsm(1.0, self._factor, across, lower=True) ** 2).sum(axis=0)
        variances: Array = self.height * np.maximum(2 + math.exp(self.settings[-3]) - explained, 0)
        return variances

    def slopes(self) -> tuple[Array, Array]:
        """Return the posterior mean and variance of the slopes at the runs, (runs, inputs)."""
        _, wide, narrow, _ = _kernel(self.centres, self.centres, self.settings)
        height, sharpness = np.exp(self.settings[-3:-1])
        means, explained = np.empty((2, *self.centres.shape))
        for j, (x, scale) in enumerate(zip(self.centres.T, self.scales, strict=True)):
            across = (wide + sharpness * narrow) * scale**2 * (x[:, None] - x)
            means[:, j] = self.coefficients @ across
            explained[:, j] = (blas.dtrsm(1.0, self._factor, across, lower=True) ** 2).sum(axis=0)
        return means, self.height * ((1 + sharpness * height) * self.scales**2 - explained).clip(0)

    def left_out_errors(self) -> tuple[Array, Array]:
        """Return how far each run is above what the others predict, and that error's variance."""
        diagonal = (lapack.dtrtri(self._factor, lower=True)[0] ** 2).sum(axis=0)
        return self.coefficients / diagonal, self.height / diagonal

    @cached_property
    def _factor(self) -> Array:
        blocks = np.array_split(self.centres, 1 + len(self.centres) // _BLOCK_ROWS)
        kernel = np.vstack([_kernel(block, self.centres, self.settings)[0] for block in blocks])
        return _factorised(kernel, math.exp(self.settings[-1]) / self.precisions)


def first_settings(n_inputs: int, length: float) -> Array:
    """Return a search's start. `length` is in units of the runs' distance from their centre."""
    return np.append(np.full(n_inputs, -math.log(length * math.sqrt(n_inputs))), _OTHER_STARTS)


def with_every_input(settings: Array) -> Array:
    """Return a start near these settings, at which every input counts a little.

    A vast length has no gradient left, so an input given up too early never returns by itself.
    """
    scales = settings[:-3]
    others = [settings[-3], _OTHER_STARTS[1], settings[-1]]
    return np.append(np.maximum(scales, scales.max() - _LOG_LENGTH_RATIO), others)


def fit_radial(
    samples: Samples, start: Array, max_evaluations: int, deadline: Deadline
) -> RadialModel:
    """Maximise the marginal likelihood by L-BFGS. The samples' weights are their precisions."""
    X, n_runs = np.asarray(samples.inputs), len(samples)
    tried: list[RadialModel] = []

    def objective(settings: Array) -> tuple[float, Array]:
        kernel, wide, narrow, distances = _kernel(X, X, settings)
        model, factor = _conditioned(samples, settings.copy(), kernel)
        tried.append(model)
        if deadline.has_passed:
            raise TimeoutError

        inverse = lapack.dtrtri(factor, lower=True)[0]
        fitted = np.outer(model.coefficients, model.coefficients / model.height)
        by_kernel, sharpness = (fitted - inverse.T @ inverse) / 2, math.exp(settings[-2])
        by_narrow = by_kernel * narrow
        by_distance = by_kernel * wide + sharpness * by_narrow
        spreads = by_distance.sum(axis=0) @ X**2 - (X * (by_distance @ X)).sum(axis=0)
        others = [
            by_narrow.sum(),
            -sharpness / 2 * np.vdot(by_narrow, distances),
            math.exp(settings[-1]) * (by_kernel.diagonal() / model.precisions).sum(),
        ]
        gradient = np.append(-2 * np.exp(2 * settings[:-3]) * spreads, others)
        return -model.evidence / n_runs, -gradient / n_runs

    bounds = [_LENGTH_BOUNDS] * X.shape[1] + _OTHER_BOUNDS
    limits = {"maxfun": max_evaluations, "maxls": 6, "ftol": 1e-5, "maxcor": 20}
    with blas_threads(1), suppress(TimeoutError):
        minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    return max(tried, key=lambda model: model.evidence)


def _conditioned(samples: Samples, settings: Array, kernel: Array) -> tuple[RadialModel, Array]:
    """Return the model, with the height that is likeliest, and its Cholesky factor."""
    X, y, precisions = np.asarray(samples.inputs), samples.targets[:, 0], samples.weights
    assert precisions is not None
    factor = _factorised(kernel, math.exp(settings[-1]) / precisions)
    coefficients = lapack.dpotrs(factor, y, lower=True)[0]
    height = max(float(y @ coefficients) / len(y), 1e-300)
    evidence = -len(y) / 2 * math.log(height) - float(np.log(factor.diagonal()).sum())
    return RadialModel(X, precisions, settings, coefficients, height, evidence), factor


def _kernel(A: Array, B: Array, settings: Array) -> tuple[Array, Array, Array, Array]:
    """Return the kernel between two sets of points, its two Gaussians and the squared distances."""
    scales = np.exp(settings[:-3])
    distances = cdist(A * scales, B * scales, "sqeuclidean")
    # The limit keeps subnormal numbers, which are slow, out of the factorisation.
    wide = np.exp(np.maximum(distances / -2, -80))
    narrow = np.exp(np.maximum(settings[-3] - math.exp(settings[-2]) / 2 * distances, -80))
    return 1 + wide + narrow, wide, narrow, distances


def _factorised(kernel: Array, nuggets: Array) -> Array:
    """Return the lower Cholesky factor, with more on the diagonal if rounding makes that fail."""
    diagonal, jitter = kernel.diagonal() + nuggets, 0.0
    while True:
        np.fill_diagonal(kernel, diagonal + jitter)
        factor, failed = lapack.dpotrf(kernel, lower=True)
        if not failed:
            return np.asarray(factor)
        jitter = 10 * jitter or 1e-13
