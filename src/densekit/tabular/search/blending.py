"""Weighs the members and calibrates them, by their outputs for held-out rows.

The weights are those of stacking (Breiman, 1996) under a Dirichlet prior. Probabilities are
calibrated by temperature scaling (Guo et al., 2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax

from densekit.formulas.losses import Link
from densekit.spec.arrays import Array
from densekit.tabular.problem.splits import Split, cross_fitting_folds
from densekit.tabular.problem.task import Classification, Task
from densekit.tabular.problem.transforms import linked
from densekit.training.blas import blas_threads

# In log-likelihood. With few rows, they keep the weights near even and the temperature near 1.
_DIRICHLET_PRIOR, _TEMPERATURE_PRIOR = 0.3, 10.0
_LEAST_BLEND_WEIGHT = 0.03  # Less is not worth the time that it adds to a prediction.
_BLEND_FOLDS = 4  # For cross fitting the weights and the temperatures.


class HeldOutOutputs(NamedTuple):
    """One member's raw outputs for the held-out rows, and the link that makes them predictions."""

    link: Link
    outputs: Array

    def predictions(self, inverse_temperature: float = 1.0) -> Array:
        return linked(self.link, inverse_temperature * self.outputs.astype(np.float64))

    def take(self, rows: Array) -> "HeldOutOutputs":
        return HeldOutOutputs(self.link, self.outputs[rows])


class Blend(NamedTuple):
    """A factor for each member's raw outputs, and a weight for its predictions."""

    inverse_temperatures: Array
    weights: Array

    def predictions(self, members: Sequence[HeldOutOutputs]) -> Array:
        parts = zip(members, self.inverse_temperatures, self.weights, strict=True)
        return np.asarray(sum(weight * own.predictions(t) for own, t, weight in parts if weight))


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Held-out targets, as `Task.values` gives them, and their weights, in random order."""

    task: Task
    values: Array
    weights: Array
    groups: Array | None = None
    class_factors: Array | None = None  # The class weights, which `weights` include.

    @property
    def sample_weights(self) -> Array:
        if self.class_factors is None:
            return self.weights
        factors = self.class_factors[self.values[:, 0]]
        return np.asarray(self.weights / np.where(factors > 0, factors, 1))

    def take(self, rows: Array) -> "ValidationSet":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], weights=self.weights[rows], groups=groups)

    def split(self, held: Array) -> Split:
        """Hold out these rows in their turn."""
        return Split(np.delete(np.arange(len(self.values)), held), held, self.take(held).groups)

    def loss(self, predictions: Array) -> float:
        losses = self.task.row_losses(predictions, self.values)
        return float(np.average(losses, weights=self.weights))

    def score(self, predictions: Array) -> float:
        return self.task.score(predictions, self.values, self.weights)

    def inverse_temperature(self, predict: Callable[[float], Array]) -> float:
        """Return the factor for raw outputs that makes the best probabilities under `predict`."""
        if not isinstance(self.task, Classification):
            return 1.0

        def cost(log: float) -> float:
            prior = _TEMPERATURE_PRIOR * log**2
            return len(self.values) * self.loss(predict(np.exp(log))) + prior

        return float(np.exp(minimize_scalar(cost, bounds=(-1, 1.2), options={"xatol": 0.02}).x))

    def blend_weights(self, predictions: Sequence[Array]) -> Array:
        """Return the weight of each of these predictions in their best blend."""
        if len(predictions) == 1:
            return np.ones(1)
        task, prior = self.task, _DIRICHLET_PRIOR
        statistics = np.array([task.statistic(each, self.values) for each in predictions])
        by_row = task.robust_weights(statistics, self.values, self.weights / self.weights.mean())

        def cost(logs: Array) -> tuple[float, Array]:
            weights = softmax(logs)
            statistic = np.tensordot(weights, statistics, 1)
            value = task.losses(statistic, self.values) @ by_row - prior * np.log(weights).sum()
            slopes = task.gradients(statistic, self.values) * by_row[:, None]
            pulls = weights * np.tensordot(statistics, slopes, 2) - prior
            return float(value), pulls - weights * pulls.sum()

        start, bounds = np.zeros(len(statistics)), [(-8, 8)] * len(statistics)
        # BLAS's idle threads would spin on every core, and its sums depend on their number.
        with blas_threads(1):
            weights: Array = softmax(minimize(cost, start, jac=True, bounds=bounds, tol=1e-6).x)
        weights[weights < _LEAST_BLEND_WEIGHT] = 0
        return weights / float(weights.sum())

    def blend(self, members: Sequence[HeldOutOutputs], n_fixed: int = 0) -> Blend:
        """Weigh the members, and calibrate all but the last `n_fixed` with one temperature."""
        weights = self.blend_weights([member.predictions() for member in members])
        is_free = np.arange(len(members)) < len(members) - n_fixed

        def blend_at(factor: float) -> Blend:
            return Blend(factor**is_free, weights)

        return blend_at(self.inverse_temperature(lambda t: blend_at(t).predictions(members)))

    def cross_fitted(self, members: Sequence[HeldOutOutputs], n_fixed: int = 0) -> Array:
        """Return each row's prediction under a blend that was chosen without it."""
        predictions = np.mean([member.predictions() for member in members], axis=0)
        folds = cross_fitting_folds(len(self.values), _BLEND_FOLDS, self.groups, interleaved=True)
        for others, held, _ in map(self.split, folds) if len(folds) > 1 else ():
            blend = self.take(others).blend([member.take(others) for member in members], n_fixed)
            predictions[held] = blend.predictions([member.take(held) for member in members])
        return np.asarray(predictions)
