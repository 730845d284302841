"""Fitting a network's derivatives as well as its values: their derivatives by the parameters.

`Jets` carries first and second derivatives forward through the layers beside the values, and a
reverse pass through them all gives a row of the Jacobian. In `SlopeSamples`, each row observes
a·f(x) + v·∇f(x) for its own number a and direction v, which takes one tangent.
"""

from collections.abc import Sequence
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
from densekit.spec.editing import LayerArrays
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


class Jets:
    """A forward pass of values with their derivatives. Its arrays are (channels, units, rows).

    `x` is (inputs, rows), and channel 0 has the values there. A channel of slopes follows for each
    of the `directions`, (directions, inputs, rows or 1). Last comes a second derivative for each
    of the `pairs`, which name two channels of slopes.
    """

    def __init__(
        self,
        layers: Sequence[LayerArrays],
        x: Array,
        directions: Array,
        pairs: Sequence[tuple[int, int]] = (),
    ) -> None:
        self._layers, self._pairs = layers, list(enumerate(pairs, 1 + len(directions)))
        self._passed: list[tuple[Array, Array]] = []  # Each layer's inputs and weighted sums.
        jets = np.zeros((1 + len(directions) + len(pairs), *x.shape))
        jets[0], jets[1 : 1 + len(directions)] = x, directions
        for layer in layers:
            z = layer.weights.T @ jets
            z[0] += layer.bias[:, None]
            self._passed.append((jets, z))
            value, slope, *bend = compute(_derivatives(layer.activation, 2 if pairs else 1), z[0])
            jets = slope * z
            jets[0] = value
            for channel, (i, j) in self._pairs:
                jets[channel] += bend[0] * z[i] * z[j]
        self.outputs = jets

    def factors(self, top: Array, outputs: slice = slice(None)) -> list[tuple[Array, Array]]:
        """Carry slopes with respect to the channels of some outputs down to every layer's z.

        Return each layer's inputs and those slopes. The layer's part of a row of J is the sum of
        their outer products over the channels.
        """
        factors = list[tuple[Array, Array]]()
        for layer, (x, z) in zip(reversed(self._layers), reversed(self._passed), strict=True):
            z, order = z[:, outputs], 3 if self._pairs else 2
            _, slope, bend, *third = compute(_derivatives(layer.activation, order), z[0])
            by_z = top * slope
            by_z[0] += bend * np.einsum("cur,cur->ur", top[1:], z[1:])
            for channel, (i, j) in self._pairs:
                by_z[0] += top[channel] * third[0] * z[i] * z[j]
                by_z[i] += top[channel] * bend * z[j]
                by_z[j] += top[channel] * bend * z[i]
            bias_row = np.zeros((len(x), int(layer.has_bias), x.shape[2]))
            bias_row[0] = 1
            factors.insert(0, (np.concatenate([x, bias_row], axis=1), by_z))
            top, outputs = layer.weights[:, outputs] @ by_z, slice(None)
        return factors


@dataclass(frozen=True, eq=False)
class _TangentBlock(Block):
    """A block whose `outputs` are a·f + v·∇f. `jets` stands in for its inputs and slopes."""

    jets: Jets


class SlopeJacobian(ParameterJacobian):
    """J for the observations of `SlopeSamples`."""

    def __init__(self, network: Network, samples: SlopeSamples) -> None:
        super().__init__(network, samples.inputs)
        self._terms = samples.terms

    def _forward(self, rows: slice) -> Block:
        jets = Jets(self._arrays, self._inputs[rows].T, self._terms[rows, 1:].T[None])
        values, slopes = jets.outputs
        return _TangentBlock(rows, [], [], self._terms[rows, 0] * values + slopes, jets)

    def _factors(self, block: Block, top: Array, outputs: slice) -> list[Factors]:
        assert isinstance(block, _TangentBlock)
        layers = block.jets.factors(np.array([top * self._terms[block.rows, 0], top]), outputs)
        return [list(zip(*layer, strict=True)) for layer in layers]


def jacobian_of(network: Network, samples: Samples) -> ParameterJacobian:
    """Return J for whatever these samples observe."""
    if isinstance(samples, SlopeSamples):
        return SlopeJacobian(network, samples)
    return ParameterJacobian(network, samples.inputs)


@cache
def _derivatives(activation: Activation, order: int) -> Formula:
    """Return z → the activation's value, and its derivatives up to this order."""

    def terms(z: Value) -> list[Value]:
        found = [activation.value(z), activation.slope(z)]
        while len(found) <= order:
            found.append(derivative(found[-1], z))
        return found

    return trace(terms)
