"""The Jacobian J of a network's outputs by its parameters, and products with it.

J is formed for one block of rows at a time, so memory does not grow as rows × parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import prod

import numpy as np

from densekit.engine.samples import Inputs, SparseRows
from densekit.formulas.activations import Activation
from densekit.formulas.arrays import compute
from densekit.formulas.expression import Formula, trace
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.training.driver import Work

_BLOCK_ROWS = 1024
_SMALL = 2**17  # A J of up to this many values stays in the cache, so it is kept whole.
_VALUES_KEPT = 2**24  # Blocks beyond this many remembered values are computed again on each use.


def flatten(network: Network) -> Array:
    """Return the parameters as one float64 vector: each layer's weights, then its bias."""
    names = network.architecture.shapes
    return np.concatenate([network.parameters[name].ravel() for name in names], dtype=float)


def unflatten(architecture: Architecture, vector: Array) -> Network:
    """Return the network of a vector from `flatten`. It shares the vector's memory."""
    shapes = architecture.shapes
    pieces = np.split(vector, list(accumulate(map(prod, shapes.values())))[:-1])
    named = {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
    return Network(architecture, named)


# A layer's part of a row of J is the sum of these pairs' outer products: (inputs, rows) by
# (units, rows).
Factors = list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Block:
    """One array per layer, each (units, rows): long inner loops suit NumPy."""

    rows: slice
    inputs: list[Array]  # With a last row of ones, if the layer has a bias.
    slopes: list[Array]
    outputs: Array


class ParameterJacobian:
    """J for a network of plain dense layers, with its columns in the order of `flatten`."""

    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        block_rows: int = _BLOCK_ROWS,
        values_kept: int = _VALUES_KEPT,
    ) -> None:
        self._layers, self._arrays = network.architecture.layers, layers_of(network)
        self._inputs = inputs.matrix() if isinstance(inputs, SparseRows) else inputs
        self.n_parameters = sum(values.size for values in network.parameters.values())
        per_row = sum(layer.n_inputs + layer.n_outputs for layer in self._layers)
        self._block_rows, self._rows_kept = block_rows, values_kept // per_row
        self._kept: dict[int, Block] = {}
        self._whole: Array | None = None

    def outputs(self) -> Array:
        """Return the network's own outputs, (rows, outputs)."""
        return np.hstack([block.outputs for block in self._blocks()]).T

    def transposed(self) -> Array:
        """Return all of Jᵀ, (parameters, rows), for a network with one output."""
        if self._whole is None:
            parts = [self._columns(block, 0, 1.0, self.n_parameters) for block in self._blocks()]
            self._whole = np.hstack(parts) if parts[1:] else parts[0]
        return self._whole

    def pull_back(self, slopes: Array) -> Array:
        """Return Jᵀ · slopes, for slopes of shape (rows, outputs)."""
        if self._whole is not None:
            return np.asarray(self._whole @ slopes[:, 0])
        total = np.zeros(self.n_parameters)
        for block in self._blocks():
            layers = self._factors(block, slopes[block.rows].T, slice(None))
            total += np.concatenate(
                [np.ravel(sum(x @ delta.T for x, delta in pairs)) for pairs in layers]
            )
        return total

    def gram(self, curvatures: Array) -> Work[Array]:
        """Return Jᵀ · diag(curvatures) · J. Only the lower triangle is complete."""
        size, last = self.n_parameters, self._layers[-1]
        roots = np.sqrt(curvatures)
        if last.n_outputs == 1 and size * len(roots) <= _SMALL:
            columns = self.transposed() * roots.T
            return np.asarray(columns @ columns.T).T
        # An output depends on the hidden layers and on its own column of the last layer alone.
        n_own = last.n_inputs + last.bias
        n_shared = size - n_own * last.n_outputs
        gram = np.zeros((size, size), order="F")
        for block in self._blocks():
            for output in range(last.n_outputs):
                columns = self._columns(block, output, roots[block.rows, output], n_shared + n_own)
                part = (columns @ columns.T).T
                own = slice(n_shared + output, None, last.n_outputs)
                gram[:n_shared, :n_shared] += part[:n_shared, :n_shared]
                gram[own, :n_shared] += part[n_shared:, :n_shared]
                gram[own, own] += part[n_shared:, n_shared:]
                yield
        return gram

    def _columns(self, block: Block, output: int, factors: Array | float, size: int) -> Array:
        """Return the non-zero part of Jᵀ for one output, with each row's slopes multiplied."""
        top = np.broadcast_to(factors, (1, block.outputs.shape[1]))
        columns, start = np.empty((size, top.shape[1])), 0
        for (x, delta), *others in self._factors(block, top, slice(output, output + 1)):
            part = columns[start : (start := start + len(x) * len(delta))]
            part = np.multiply(x[:, None], delta, out=part.reshape(len(x), *delta.shape))
            for x, delta in others:
                part += x[:, None] * delta
        return columns

    def _factors(self, block: Block, top: Array, outputs: slice) -> list[Factors]:
        """Carry slopes with respect to some outputs down to every layer's z."""
        factors = list[Factors]()
        for number in reversed(range(len(self._layers))):
            delta = top * block.slopes[number][outputs]
            factors.insert(0, [(block.inputs[number], delta)])
            if number:
                top, outputs = np.dot(self._arrays[number].weights[:, outputs], delta), slice(None)
        return factors

    def _blocks(self) -> Iterator[Block]:
        for start in range(0, self._inputs.shape[0], self._block_rows):
            block = self._kept.get(start) or self._forward(slice(start, start + self._block_rows))
            if start < self._rows_kept:
                self._kept[start] = block
            yield block

    def _forward(self, rows: slice) -> Block:
        inputs, slopes, x = [], [], self._inputs[rows]
        x = np.array((x if isinstance(x, np.ndarray) else x.toarray()).T, float, order="C")
        for layer in self._arrays:
            z = layer.weights.T @ x
            if layer.has_bias:
                z += layer.bias[:, None]
                x = np.concatenate([x, np.ones((1, x.shape[1]))])
            inputs.append(x)
            x, slope = compute(value_and_slope(layer.activation), z)
            slopes.append(slope)
        return Block(rows, inputs, slopes, x)


class DenseJacobian:
    """J given whole, as (rows, parameters), for rows that have one residual each."""

    def __init__(self, matrix: Array) -> None:
        self._matrix, self.n_parameters = matrix, matrix.shape[1]

    def transposed(self) -> Array:
        return self._matrix.T

    def pull_back(self, slopes: Array) -> Array:
        return np.asarray(slopes[:, 0] @ self._matrix)

    def gram(self, curvatures: Array) -> Work[Array]:
        yield
        rows = self._matrix if (curvatures == 1).all() else self._matrix * np.sqrt(curvatures)
        return np.asarray(rows.T @ rows).T


Jacobian = ParameterJacobian | DenseJacobian


@cache
def value_and_slope(activation: Activation) -> Formula:
    return trace(lambda z: (activation.value(z), activation.slope(z)))
