"""One small network, trained by Levenberg-Marquardt with Bayesian regularisation.

Every few steps, MacKay's evidence rule re-estimates the noise and the prior variance of each group
of weights: one group for each input, which finds the inputs that matter, and one for each later
layer. The Laplace approximation then gives the evidence and the error bars.

Slopes have a noise of their own, which the same rule finds. That weighs them against the values.
"""

import math
from dataclasses import dataclass

import numpy as np

from densekit.engine.samples import Samples
from densekit.formulas.losses import SquaredError
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.training.blas import blas_threads
from densekit.training.driver import complete
from densekit.training.jacobian import ParameterJacobian, unflatten
from densekit.training.levenberg import FIRST_DAMPING, Descent
from densekit.training.normal_equations import normal_equations
from densekit.training.slopes import SlopeSamples, jacobian_of

_STEPS_PER_ROUND = 4
_MOST_CHANGE = 2.5  # Of a variance in one update. Bolder ones can explain everything as noise.
_VARIANCE_BOUNDS, _LAST_BIAS_VARIANCE = (1e-12, 1e4), 100.0
_DRAWS, _TRACE_DRAWS = 64, 4
_FIRST_SLOPE_WEIGHT, _SLOPE_WEIGHT_BOUNDS = 0.1, (1e-12, 1e12)


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """A fitted network with draws from its posterior. Everything is in scaled units."""

    network: Network
    draws: Array  # (draws, parameters): departures from the network's own parameters.
    noise: float  # As a variance.
    evidence: float

    def mean(self, X: Array) -> Array:
        return ParameterJacobian(self.network, X).outputs()[:, 0]

    def variance(self, X: Array) -> Array:
        """Return the posterior variance of the function, without the noise."""
        moves = self.draws @ ParameterJacobian(self.network, X).transposed()
        variances: Array = (moves**2).mean(axis=0)
        return variances


@dataclass(frozen=True, eq=False)
class PosteriorMode:
    """The likeliest network under one prior and one level of noise."""

    network: Network
    variances: Array  # The prior's, for each parameter.
    noise: float
    evidence: float = -math.inf
    n_determined: float = 0.0  # MacKay's γ: how many parameters the runs fix.
    misfit: float = 1.0  # The noise that the errors show. Training brings `noise` near it.
    slope_weight: float = _FIRST_SLOPE_WEIGHT  # The values' noise over the slopes'.

    @blas_threads(1)
    def model(self, samples: Samples, rng: np.random.Generator) -> NetworkModel:
        """Draw from the posterior by solving for random targets and a random prior mean."""
        samples = _weighed(samples, self.slope_weight)
        assert samples.weights is not None
        noise = max(self.noise, self.misfit)
        curvatures, precisions = samples.weights[:, None] / noise, 1 / self.variances
        jacobian = jacobian_of(self.network, samples)
        equations = complete(normal_equations(jacobian, curvatures))
        while not equations.factorise(precisions):
            precisions = precisions * 10
        draws = [
            equations.solve(rng.normal(0, np.sqrt(curvatures)), rng.normal(0, np.sqrt(precisions)))
            for _ in range(_DRAWS)
        ]
        return NetworkModel(self.network, np.array(draws, np.float32), noise, self.evidence)


def random_start(
    architecture: Architecture, shares: Array, noise: float, rng: np.random.Generator
) -> PosteriorMode:
    """Draw a network. `shares` sum to 1, and split the first layer's variance among the inputs."""
    variances = np.ones(architecture.n_parameters)
    for number, layer in enumerate(layers_of(unflatten(architecture, variances))):
        layer.weights[:] = 1 / len(layer.weights) if number else shares[:, None]
    parameters = rng.normal(0, 0.7 * np.sqrt(variances))
    parameters[-architecture.layers[-1].n_inputs - 1 :] /= 10
    variances[-1] = _LAST_BIAS_VARIANCE
    return PosteriorMode(unflatten(architecture, parameters), variances, noise)


class BayesianFit:
    """The training of one network with one output. `best` has the highest evidence so far.

    The samples' weights are their precisions. With finite `degrees` of freedom the prior is
    Student's t, not Gaussian: each weight gets its own variance, and needless ones vanish.
    """

    def __init__(
        self, start: PosteriorMode, samples: Samples, degrees: float, least_noise: float
    ) -> None:
        self._samples, self._degrees, self._least_noise = samples, degrees, least_noise
        self._weigh(start.network, start.slope_weight, FIRST_DAMPING)
        self._groups = _groups_of(start.network.architecture)
        self._variances, self._noise = start.variances, start.noise
        self.best = start
        self.evidences: list[float] = []  # The best so far, after each round.

    def round(self, n_jobs: int | None) -> None:
        """Take a few steps, then re-estimate the variances."""
        descent = self._descent
        penalties = self._noise / self._precisions.sum() / self._variances
        descent.penalise(penalties)
        with descent.threads(n_jobs):
            for _ in range(_STEPS_PER_ROUND):
                if not complete(descent.step()):
                    descent.damping = FIRST_DAMPING / 100
                    break
            if descent.equations.factorise(penalties):
                determined = descent.equations.determined().clip(1e-12, 1)
                self._keep_if_best(determined.sum())
                self._reestimate(determined)
                if isinstance(self._samples, SlopeSamples):
                    self._reweigh(self._samples.is_slope, determined.sum())
            else:  # The noise is too small for float64.
                self._noise *= _MOST_CHANGE**2
        self.evidences.append(self.best.evidence)

    def _weigh(self, network: Network, slope_weight: float, damping: float) -> None:
        samples = _weighed(self._samples, slope_weight)
        assert samples.weights is not None
        self._slope_weight, self._precisions = slope_weight, samples.weights
        self._descent = Descent(network, SquaredError(), samples, damping=damping)

    def _reweigh(self, is_slope: Array, n_determined: float) -> None:
        """Bring the weighted errors of values and of slopes, per degree of freedom, together."""
        descent, point = self._descent, self._descent.point
        # The parameters that the values fix are a trace, which Hutchinson's method estimates.
        signs = np.random.default_rng(0).choice([-1, 1], (_TRACE_DRAWS, len(is_slope), 1))
        pulls = signs * ~is_slope[:, None] * np.sqrt(point.curvatures)
        by_values = np.mean([descent.equations.leverage(pull) for pull in pulls])
        squares = np.bincount(is_slope, (point.slopes**2 / point.curvatures)[:, 0]) + 1e-300
        freedoms = np.bincount(is_slope) - [by_values, n_determined - by_values]
        values, slopes = squares / freedoms.clip(min=1)
        weight = self._slope_weight * np.clip(values / slopes, 1 / _MOST_CHANGE, _MOST_CHANGE)
        self._weigh(descent.network, np.clip(weight, *_SLOPE_WEIGHT_BOUNDS), descent.damping)

    def _keep_if_best(self, n_determined: float) -> None:
        """Keep the mode if its log marginal likelihood, at the best common scale, is highest."""
        descent, precisions = self._descent, self._precisions
        misfit = max(2 * descent.point.loss * precisions.mean(), self._least_noise)
        occam = descent.equations.log_determinant() - np.log(precisions).sum()
        evidence = -(len(precisions) * math.log(misfit) + occam) / 2
        if evidence > self.best.evidence:
            found = evidence, n_determined, misfit, self._slope_weight
            self.best = PosteriorMode(descent.network, self._variances, self._noise, *found)

    def _reestimate(self, determined: Array) -> None:
        point, groups, variances = self._descent.point, self._groups, self._variances
        squares = point.parameters**2
        wanted = (np.bincount(groups, squares) / np.bincount(groups, determined))[groups]
        if self._degrees < math.inf:
            wanted = (squares + self._degrees * wanted) / (determined + self._degrees)
        wanted = wanted.clip(variances / _MOST_CHANGE, variances * _MOST_CHANGE)
        self._variances = np.where(groups, wanted.clip(*_VARIANCE_BOUNDS), variances)

        squared_errors = (point.slopes**2 / point.curvatures).sum() * self._precisions.sum()
        noise = squared_errors / max(len(self._samples) - determined.sum(), 1e-3)
        noise = min(max(noise, self._noise / _MOST_CHANGE**2), self._noise * _MOST_CHANGE)
        self._noise = max(noise, self._least_noise)


def _weighed(samples: Samples, slope_weight: float) -> Samples:
    return samples.weighing_slopes(slope_weight) if isinstance(samples, SlopeSamples) else samples


def _groups_of(architecture: Architecture) -> Array:
    """Return each parameter's group. Biases are in group 0, whose variances stay as they start."""
    groups, n_inputs = np.zeros(architecture.n_parameters), architecture.n_inputs
    for number, layer in enumerate(layers_of(unflatten(architecture, groups))):
        layer.weights[:] = n_inputs + number if number else np.arange(1, n_inputs + 1)[:, None]
    return groups.astype(int)
