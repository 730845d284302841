"""A radial basis network with a unit on each run: the mean of a Gaussian process.

Where runs are too sparse for a network to learn its own features, fixed radial ones do better. The
kernel is a sum of two Gaussians, one wide and one narrow, with a length for each input. Lengths and
noise maximise the marginal likelihood (Rasmussen and Williams, chapter 5).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from densekit.engine.samples import Samples
from densekit.formulas import exp, select
from densekit.formulas.activations import as_activation
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays
from densekit.training.blas import blas_threads

SQUARE = as_activation(lambda z: z * z)
ELU = as_activation(lambda z: select(z < 0, exp(select(z < 0, z, 0)), 1 + z))  # Shifted up by 1.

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

    @cached_property
    def _factor(self) -> Array:
        kernel = _large_kernel(self.centres, self.settings)
        return _factorised(kernel, math.exp(self.settings[-1]) / self.precisions)

    def layers(self) -> list[LayerArrays]:
        """Return the mean as a network. Its first layer's (x ± 1)² give both x and x²."""
        n_inputs = self.centres.shape[1]
        squares = np.exp(2 * self.settings[:-3])[:, None]
        height, sharpness = np.exp(self.settings[-3:-1])
        linear = squares * self.centres.T / 4
        weights = np.vstack([linear - squares / 4, -linear - squares / 4])
        bias = (squares * (1 - self.centres.T**2)).sum(axis=0) / 2
        heights = np.append(self.coefficients, height * self.coefficients)
        return [
            LayerArrays(np.tile(np.eye(n_inputs), 2), np.repeat([1.0, -1.0], n_inputs), SQUARE),
            LayerArrays(np.kron([1, sharpness], weights), np.kron([1, sharpness], bias), ELU),
            LayerArrays(heights[:, None], self.coefficients.sum(keepdims=True)),
        ]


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


def fit_radial(samples: Samples, start: Array, max_evaluations: int) -> RadialModel:
    """Maximise the marginal likelihood by L-BFGS. The samples' weights are their precisions."""
    X, n_runs = np.asarray(samples.inputs), len(samples)
    tried: list[RadialModel] = []

    def objective(settings: Array) -> tuple[float, Array]:
        kernel, wide, narrow, distances = _kernel(X, X, settings)
        model, factor = _conditioned(samples, settings.copy(), kernel)
        tried.append(model)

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
    with blas_threads(1):
        minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    return max(tried, key=lambda model: model.evidence)


@blas_threads(1)
def radial_with(samples: Samples, settings: Array) -> RadialModel:
    """Return the model of these settings, for runs too many to search on."""
    return _conditioned(samples, settings, _large_kernel(np.asarray(samples.inputs), settings))[0]


def _conditioned(samples: Samples, settings: Array, kernel: Array) -> tuple[RadialModel, Array]:
    """Return the model, with the height that is likeliest, and its Cholesky factor."""
    X, y, precisions = np.asarray(samples.inputs), samples.targets[:, 0], samples.weights
    assert precisions is not None
    factor = _factorised(kernel, math.exp(settings[-1]) / precisions)
    coefficients = lapack.dpotrs(factor, y, lower=True)[0]
    height = max(float(y @ coefficients) / len(y), 1e-300)
    evidence = -len(y) / 2 * math.log(height) - float(np.log(factor.diagonal()).sum())
    return RadialModel(X, precisions, settings, coefficients, height, evidence), factor


def _large_kernel(X: Array, settings: Array) -> Array:
    """Return the kernel alone. Its parts are held for one block of rows at a time."""
    blocks = np.array_split(X, 1 + len(X) // _BLOCK_ROWS)
    return np.vstack([_kernel(block, X, settings)[0] for block in blocks])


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
