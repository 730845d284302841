"""All that is known of f, as the judge of the smooth networks proposed for it.

Networks are proposed in scaled terms: inputs in [−1, 1], and outputs centred and of size about 1.
They are judged in f's own terms, exactly as the user will run them.
"""

import copy
import math
from itertools import pairwise

import numpy as np

from densekit.approximation.function import Function
from densekit.approximation.hinges import EPSILON
from densekit.approximation.measurement import (
    LEAST_COUNT,
    full_count,
    largest_errors,
    measure,
    scattered,
)
from densekit.approximation.result import Report
from densekit.formulas.activations import Activation, Identity
from densekit.network import MLP, Dense
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array

_FIRST_POINTS = 10_000
_QUICK_COUNT, _WORST_KEPT = 2000, 100
_FAR = 100  # In radii. Beyond, folding the centre into a bias would cost too many digits.


def architecture_of(sizes: list[int], activation: Activation) -> Architecture:
    hidden = [Layer(a, b, activation) for a, b in pairwise(sizes[:-1])]
    return Architecture(sizes[0], (*hidden, Layer(sizes[-2], sizes[-1], Identity())))


class Evidence:
    best: MLP | None = None
    met = False  # Whether the network judged last met the tolerance, under a full measurement.

    def __init__(
        self, function: Function, tol: float, rng: np.random.Generator, report: Report
    ) -> None:
        self.function, self.tol, self.rng, self._report = function, tol, rng, report
        box, count = function.box, max(8, function.affordable(0.1, _FIRST_POINTS))
        self.points = box.place(scattered(count, box.dimensions, rng))
        self.values = function(self.points)
        self.history: dict[int, float] = {}
        self.training = np.arange(0)  # The rows that the best network was fitted to.
        self._best_errors = np.empty(0)
        self._measured: MLP | None = None
        self._reserve = max(
            LEAST_COUNT, int(0.15 * min(function.evaluations_left, full_count(function)))
        )
        self._centre = np.median(self.values, axis=0)
        # One scale serves all outputs, as one tolerance does. Squares of the values may overflow.
        size = float(abs(self.values - self._centre).max()) or 1.0
        self.scale = size * (float(((self.values - self._centre) / size).std(axis=0).max()) or 1.0)

    @property
    def noise(self) -> float:
        """An error this small may be rounding alone: the solvers', or that of f's own values."""
        return EPSILON * (1e5 * self.scale + 8 * float(abs(self.values).max()))

    def affordable(self, share: float, wanted: float) -> int:
        """Like the function's own, but leaving enough for the last measurement."""
        spare = max(self.function.evaluations_left - self._reserve, 0)
        return self.function.affordable(share, min(wanted, spare))

    def evaluate(self, points: Array) -> Array:
        """Return the rows of the new points."""
        self._add(points, self.function(points))
        return np.arange(len(self.points) - len(points), len(self.points))

    def scaled(self, rows: Array) -> tuple[Array, Array]:
        targets = (self.values[rows] - self._centre) / self.scale
        return self.function.box.units(self.points[rows]), targets

    def judge(self, network: Network, training: Array) -> Array:
        """Return the error at every known point, after looking for worse ones; keep the best."""
        mlp = self._in_own_terms(network)
        # A larger network hides its errors better, and its training dwarfs a longer search.
        wanted = max(_QUICK_COUNT, 50 * mlp.n_parameters)
        if (count := self.affordable(0.005, wanted)) > _WORST_KEPT:
            self._search(mlp, count)
        errors = self._errors(mlp, np.empty(0))
        if errors.max() <= self.tol:
            errors = self._errors(self.measure(mlp), errors)
        self.met = errors.max() <= self.tol
        if self.best is None or self.met or errors.max() < self.best_errors().max():
            self.best, self._best_errors, self.training = mlp, errors, training
        width = mlp.widths[-2]
        self.history[width] = min(float(errors.max()), self.history.get(width, math.inf))
        self._report(width, float(self._best_errors.max()))
        return errors

    def best_errors(self) -> Array:
        assert self.best is not None
        self._best_errors = self._errors(self.best, self._best_errors)
        return self._best_errors

    def measure(self, mlp: MLP) -> MLP:
        """Give the network a full search on fresh points, unless it has just had one."""
        if mlp is not self._measured:
            count = max(self.function.affordable(0.5, full_count(self.function)), LEAST_COUNT)
            self._search(mlp, int(min(count, self.function.evaluations_left)))
            self._measured = mlp
        return mlp

    def _search(self, mlp: MLP, count: int) -> None:
        if count < LEAST_COUNT:
            return
        suspects = None
        if self.function.box.dimensions == 1:
            # Random points would miss the narrow gaps where the network has its finest detail.
            x = np.unique(self.points)
            gaps = np.argsort(np.diff(x) * self.rng.random(len(x) - 1))
            suspects = (x[gaps] + np.diff(x)[gaps] * self.rng.random(len(gaps)))[:, None]
        found = measure(self.function, lambda x: mlp(x, 1), count, self.rng, suspects)
        rows = np.unique(np.geomspace(1, max(count // 10, 8), _WORST_KEPT).astype(int) - 1)
        self._add(found.points[rows], found.values[rows])

    def _add(self, points: Array, values: Array) -> None:
        self.points, self.values = (
            np.vstack([self.points, points]),
            np.vstack([self.values, values]),
        )

    def _errors(self, mlp: MLP, known: Array) -> Array:
        new = slice(len(known), None)
        return np.append(known, largest_errors(mlp(self.points[new], 1), self.values[new]))

    def _in_own_terms(self, network: Network) -> MLP:
        box, layers = self.function.box, Dense._layers_of(copy.deepcopy(network))
        first, last = layers[0], layers[-1]
        assert first.bias is not None and last.bias is not None
        first.weights /= box.radius[:, None]
        last.weights *= self.scale
        last.bias = last.bias * self.scale + self._centre
        if (abs(box.centre) > _FAR * box.radius).any():
            layers.insert(0, Dense.from_weights(np.eye(box.dimensions), -box.centre))
        else:
            first.bias = first.bias - box.centre @ first.weights
        return MLP.from_layers(layers)
