"""The phases that SOAP adds to a step, once the update phase has stored a layer's gradient.

With G the gradient, and L and R the bases of its rows and columns, the weights move by
L·Adam(Lᵀ·G·R)·Rᵀ. The moments and the covariances are kept in those bases. There a covariance is
nearly diagonal, so float32 holds its small eigenvalues as well as its large ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels.copies import Transpose
from densekit.engine.cpu.kernels.rotations import Direction, Join, MatrixProduct, Move
from densekit.engine.cpu.memory import Matrix
from densekit.engine.cpu.training.updating import cuts
from densekit.engine.cpu.weights import PackedParameters, WeightCopy
from densekit.engine.learner import Setup
from densekit.formulas.optimizers import Soap
from densekit.spec.arrays import Array, Parameters
from densekit.spec.operations import Product

COVARIANCE_PERIOD = 4  # Every step's gradient would cost half as much again, and gain little.
_TASK_ROWS = 64  # Whole panels, on every processor.

Phase = list[list[KernelCall]]  # The calls of each task.


class RotatedLayer:
    """One layer's state under SOAP, laid out as its master weights are.

    The state has "mean" and "square", of inputs by outputs, and for each rotated axis i,
    "basis{i}" with an eigenvector in each column and "covariance{i}".
    """

    def __init__(self, product: Product, soap: Soap, packed: PackedParameters) -> None:
        self._product, self._soap, self._packed = product, soap, packed
        self._flipped = product.weights in packed.transposed
        sizes = product.n_inputs + bool(product.bias), product.n_outputs
        self._shape = sizes[::-1] if self._flipped else sizes
        self._new = partial(Matrix.panelled, packed.simd)
        start = {"mean": np.zeros(sizes), "square": np.zeros(sizes)}
        for axis in soap.axes:
            size = sizes[axis]
            start |= {f"basis{axis}": np.eye(size), f"covariance{axis}": np.zeros((size, size))}
        self._state = {name: self._new(*self._oriented(name, v).shape) for name, v in start.items()}
        self._shapes = {name: values.shape for name, values in start.items()}
        self._rows, self._columns = ("1", "0") if self._flipped else ("0", "1")
        rotates_columns = "basis" + self._columns in start
        self._inverse = self._new(self._shape[1], self._shape[1]) if rotates_columns else None
        self.work = 2.25 * sizes[0] * sizes[1] * sum(sizes[axis] for axis in soap.axes)
        self.write(start)

    def _oriented(self, name: str, values: Array) -> Array:
        return values.T if self._flipped and name in ("mean", "square") else values

    def _pairs(self, state: Mapping[str, Array]) -> Iterator[tuple[Array, Array]]:
        for name, matrix in self._state.items():
            yield from matrix.paired_with(self._oriented(name, state[name]), 0)

    def read(self) -> Parameters:
        dtype = self._packed.simd.dtype
        state = {name: np.empty(shape, dtype) for name, shape in self._shapes.items()}
        for packed, plain in self._pairs(state):
            plain[...] = packed
        return state

    def write(self, state: Mapping[str, Array]) -> None:
        pairs = self._pairs(state)
        if self._inverse:
            pairs = chain(pairs, self._inverse.paired_with(state["basis" + self._columns].T, 0))
        for packed, plain in pairs:
            packed[...] = plain

    def phases(self, setup: Setup, copies: Sequence[WeightCopy]) -> list[Phase]:
        """Join the gradients; rotate them and apply Adam; rotate back; and move the weights."""
        product, state, (height, width) = self._product, self._state, self._shape
        left, right = state.get("basis" + self._rows), state.get("basis" + self._columns)
        weights, bias = self._packed.masters[product.weights], self._packed.vector(product.bias)
        n_biases = product.n_outputs if product.bias else 0
        blocks = cuts(height, _TASK_ROWS)
        inwards: Phase = [[] for _ in blocks]
        outwards: Phase = [[] for _ in blocks]

        def multiply(phase: Phase, a: Matrix, b: Matrix, *, transposed: bool = False) -> Matrix:
            out = self._new(height, width)
            for calls, (row, n_rows) in zip(phase, blocks, strict=True):
                part = a.block(0, row) if transposed else a.block(row, 0)
                given = {"left": part, "right": b, "out": out.block(row, 0, n_rows)}
                calls.append(MatrixProduct(transposed)(**given, period=1))
            return out

        rotated = gradient = self._new(height, width)
        if left:
            rotated = multiply(inwards, left, rotated, transposed=True)
        if right:
            rotated = multiply(inwards, rotated, right)
        move = self._new(height, width)
        grids = {"gradient": rotated, "out": move, "mean": state["mean"], "square": state["square"]}
        for calls, (row, n_rows) in zip(inwards, blocks, strict=True):
            parts = {name: grid.block(row, 0, n_rows) for name, grid in grids.items()}
            calls.append(Direction(self._soap.direction())(**parts))
        add_covariance = partial(MatrixProduct(True, adds=True), period=COVARIANCE_PERIOD)
        covariances: Phase = []
        if self._inverse:
            move = multiply(inwards, move, self._inverse)
            out = state["covariance" + self._columns]
            covariances.append([add_covariance(left=rotated, right=rotated, out=out)])
        if left:
            move = multiply(outwards, left, move)
            flipped, out = self._new(width, height), state["covariance" + self._rows]
            flip = Transpose()(source=rotated, out=flipped)
            covariances.append([flip, add_covariance(left=flipped, right=flipped, out=out)])

        join = Join(self._flipped)(
            weights=weights.slot(1), bias=bias.slot(1), n_biases=n_biases, joined=gradient
        )
        names = product.weights, product.bias or product.weights
        rates = np.array([setup.factors_of(name).rate for name in names], float)
        apply = Move(self._flipped)(
            weights=weights, bias=bias, n_biases=n_biases, joined=move, rates=rates
        )
        refreshes = [copy.refresh(weights) for copy in copies if copy.name == product.weights]
        return [[[join]], inwards, outwards + covariances, [[apply, *refreshes]]]
