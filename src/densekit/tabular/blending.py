"""Weighs the designs, and calibrates them, by their outputs for held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from densekit.formulas.losses import Link
from densekit.spec.arrays import Array
from densekit.tabular.goals import Goal, Labelling, linked

_PARTS = 4
_LEAST_SHARE = 0.03  # Less is not worth the time that it adds to a prediction.
# Priors, in log-likelihood: few rows leave the shares near even, and the sharpness near 1.
_EVENNESS = 0.6
_DOUBT = 10.0
_libraries = cache(ThreadpoolController)


class Entry(NamedTuple):
    """One design's raw outputs for the held-out rows."""

    link: Link
    outputs: Array

    def predictions(self, sharpness: float = 1.0) -> Array:
        return linked(self.link, sharpness * self.outputs.astype(np.float64))


@dataclass(frozen=True, eq=False)
class Jury:
    """Held-out rows, in random order: their values as the goal sees them, and their weights."""

    goal: Goal
    values: Array
    weights: Array

    def loss(self, predictions: Array) -> float:
        losses = self.goal.losses(self.goal.essence(predictions, self.values))
        return float(np.average(losses, weights=self.weights))

    def score(self, predictions: Array) -> float:
        return self.goal.score(predictions, self.values, self.weights)

    def sharpness(self, predict: Callable[[float], Array]) -> float:
        """Return the factor for raw outputs that makes the best probabilities under `predict`."""
        if not isinstance(self.goal, Labelling):
            return 1.0

        def cost(log: float) -> float:
            return len(self.values) * self.loss(predict(np.exp(log))) + _DOUBT * log**2

        return float(np.exp(minimize_scalar(cost, bounds=(-1, 1.2), options={"xatol": 0.02}).x))

    def calibrated(self, entry: Entry) -> Array:
        return entry.predictions(self.sharpness(entry.predictions))

    def shares(self, predictions: Sequence[Array], counted: Array | bool = True) -> Array:
        """Return the weight of each of the predictions in a blend, judged on the counted rows."""
        weights = self.weights * counted
        if len(predictions) == 1 or not weights.any():
            return np.full(len(predictions), 1 / len(predictions))
        essences = np.array([self.goal.essence(each, self.values) for each in predictions])
        weights = self.goal.evidence(essences, self.values, weights / weights[weights > 0].mean())

        def cost(logs: Array) -> tuple[float, Array]:
            shares = softmax(logs)
            essence = np.tensordot(shares, essences, 1)
            value = self.goal.losses(essence) @ weights - _EVENNESS * np.log(shares).sum()
            slopes = np.tensordot(essences, self.goal.slopes(essence) * weights[:, None], 2)
            pulls = shares * slopes - _EVENNESS
            return float(value), pulls - shares * pulls.sum()

        start, bounds = np.zeros(len(essences)), [(-8, 8)] * len(essences)
        # BLAS's idle threads would spin on every core, and its sums depend on their number.
        with _libraries().limit(limits=1):
            shares: Array = softmax(minimize(cost, start, jac=True, bounds=bounds, tol=1e-6).x)
        shares[shares < _LEAST_SHARE] = 0
        return shares / float(shares.sum())

    def fair_blend(self, predictions: Sequence[Array]) -> Array:
        """Return the blend, each row's under shares that were chosen without it."""
        parts = np.arange(len(self.values)) % _PARTS
        shares = np.array([self.shares(predictions, parts != part) for part in range(_PARTS)])
        return blend(predictions, shares[parts].T[:, :, None])


def blend(predictions: Sequence[Array], shares: Array) -> Array:
    return np.asarray(sum(share * each for share, each in zip(shares, predictions, strict=True)))
