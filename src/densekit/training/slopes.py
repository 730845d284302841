"""Fitting a network's slopes as well as its values: their derivatives by the parameters.

Each row observes a·f(x) + v·∇f(x), for its own number a and direction v. That covers a value, one
partial derivative, a normal derivative and a Robin condition. The slope goes forward through the
layers as a tangent beside the values, and a reverse pass through both gives a row of the Jacobian.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from densekit.engine.samples import Samples
from densekit.formulas.activations import Activation
from densekit.formulas.arrays import compute
from densekit.formulas.expression import Formula, Value, trace
from densekit.formulas.functions import derivative
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.jacobian import Block, Factors, ParameterJacobian


@dataclass(frozen=True, eq=False)
class SlopeSamples(Samples):
    """Samples whose targets are a·f + v·∇f. `terms` is (rows, 1 + inputs): a, and then v."""

    terms: Array

    @classmethod
    def of_gradients(cls, values: Samples, gradients: Array) -> Self:
        """Return the values' rows, then one for each known slope of (rows, outputs, inputs).

        A slope has its row's weight. It is unknown if it is NaN for any output.
        """
        rows, columns = np.nonzero(~np.isnan(gradients).any(axis=1))
        targets = np.vstack([values.targets, gradients[rows, :, columns]])
        terms = np.eye(1 + gradients.shape[2])[np.append(np.zeros(len(values), int), 1 + columns)]
        taken = values.take(np.append(np.arange(len(values)), rows))
        return cls(taken.inputs, targets, taken.weights, terms)

    @property
    def is_slope(self) -> Array:
        return np.asarray(self.terms[:, 1:].any(axis=1))

    def weighing_slopes(self, factor: float) -> Self:
        """Return these samples with each slope's weight multiplied."""
        weights = 1.0 if self.weights is None else self.weights
        return replace(self, weights=weights * np.where(self.is_slope, factor, 1.0))


@dataclass(frozen=True, eq=False)
class _TangentBlock(Block):
    """A block's `outputs` are a·f + v·∇f. The lists have one array for each layer."""

    shares: Array  # Each row's a.
    tangents: list[Array]  # Of the layer's inputs, with a last row of zeros if it has a bias.
    bends: list[Array]  # The tangent of the layer's slopes.


class SlopeJacobian(ParameterJacobian):
    """J for the observations of `SlopeSamples`."""

    def __init__(self, network: Network, samples: SlopeSamples) -> None:
        super().__init__(network, samples.inputs)
        self._terms = samples.terms

    def _forward(self, rows: slice) -> Block:
        x, tangent = self._inputs[rows].T, self._terms[rows, 1:].T
        inputs, slopes, tangents, bends = [], [], [], []
        for layer in self._arrays:
            z, moves = layer.weights.T @ x + layer.bias[:, None], layer.weights.T @ tangent
            bias_row = np.ones((int(layer.has_bias), x.shape[1]))
            inputs.append(np.concatenate([x, bias_row]))
            tangents.append(np.concatenate([tangent, 0 * bias_row]))
            x, slope, bend = compute(_with_curvature(layer.activation), z)
            tangent = slope * moves
            slopes.append(slope)
            bends.append(bend * moves)
        shares = self._terms[rows, 0]
        return _TangentBlock(rows, inputs, slopes, shares * x + tangent, shares, tangents, bends)

    def _factors(self, block: Block, top: Array, outputs: slice) -> list[Factors]:
        assert isinstance(block, _TangentBlock)
        by_value, by_tangent, factors = top * block.shares, top, list[Factors]()
        for number in reversed(range(len(self._layers))):
            slopes, bends = block.slopes[number][outputs], block.bends[number][outputs]
            by_z, by_move = by_value * slopes + by_tangent * bends, by_tangent * slopes
            factors.insert(0, [(block.inputs[number], by_z), (block.tangents[number], by_move)])
            weights, outputs = self._arrays[number].weights[:, outputs], slice(None)
            by_value, by_tangent = weights @ by_z, weights @ by_move
        return factors


def jacobian_of(network: Network, samples: Samples) -> ParameterJacobian:
    """Return J for whatever these samples observe."""
    if isinstance(samples, SlopeSamples):
        return SlopeJacobian(network, samples)
    return ParameterJacobian(network, samples.inputs)


@cache
def _with_curvature(activation: Activation) -> Formula:
    def terms(z: Value) -> tuple[Value, Value, Value]:
        slope = activation.slope(z)
        return activation.value(z), slope, derivative(slope, z)

    return trace(terms)
