"""The parts of a SOAP step. They work on one layer's matrices, and not on the batch's rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from densekit.engine.cpu.compiler.values import DOUBLE, Number, Pointer
from densekit.engine.cpu.kernel import Grid, Kernel, KernelCode
from densekit.engine.cpu.kernels.tile import Operands, dense_tiles
from densekit.formulas.expression import Formula
from densekit.formulas.optimizers import N_COEFFICIENTS


@dataclass(frozen=True)
class MatrixProduct(Kernel):
    """out = left·right, or leftᵀ·right if `transposed`. With `adds` it is added to `out`.

    It does nothing unless the step's number is a multiple of `period`.
    """

    transposed: bool = False
    adds: bool = False

    def emit(self, code: KernelCode, left: Grid, right: Grid, out: Grid, period: Number) -> None:
        sizes = code.integer(0), out.height, right.height, out.width
        with code.when((code.step("number") % period).equals(0)):
            for cell in dense_tiles(code, Operands(left, right, *sizes, self.transposed), None):
                place = cell.place(out.panelled())
                place.store(cell.total + place.load() if self.adds else cell.total)


def _vectors(code: KernelCode, grid: Grid) -> Iterator[tuple[Number, Number]]:
    """Cover a matrix with vectors, by their rows and columns."""
    for column in code.range(0, grid.width, code.lanes):
        for row in code.range(0, grid.height):
            yield row, column


@dataclass(frozen=True)
class Direction(Kernel):
    """Applies `Soap.direction`: updates the two moments, and stores the step's direction."""

    formula: Formula

    def emit(self, code: KernelCode, gradient: Grid, out: Grid, mean: Grid, square: Grid) -> None:
        given = [code.vector(code.step("coefficients", i)) for i in range(N_COEFFICIENTS)]
        for row, column in _vectors(code, out):
            inputs = [grid.at(row, column).load() for grid in (gradient, mean, square)]
            results = code.evaluate(self.formula, *inputs, *given)
            for grid, result in zip((out, mean, square), results, strict=True):
                grid.at(row, column).store(result)


def _bias_place(joined: Grid, weights: Grid, unit: Number, flipped: bool) -> Pointer:
    """The bias follows the weights as one more row or, if they are transposed, one more column."""
    return joined.at(unit, weights.width) if flipped else joined.at(weights.height, unit)


@dataclass(frozen=True)
class Join(Kernel):
    """Moves the gradients of a layer's weights and bias into one matrix, and leaves zeros."""

    flipped: bool

    def emit(
        self, code: KernelCode, weights: Grid, bias: Pointer, n_biases: Number, joined: Grid
    ) -> None:
        for row, column in _vectors(code, weights):
            joined.at(row, column).store(weights.at(row, column).load())
            weights.at(row, column).store(code.vector(0))
        for unit in code.range(0, n_biases):
            _bias_place(joined, weights, unit, self.flipped)[0] = bias[unit]
            bias[unit] = bias[unit].like(0)


@dataclass(frozen=True)
class Move(Kernel):
    """Adds a joined direction to the weights and the bias, whose `Factors.rate` are in `rates`."""

    flipped: bool

    def emit(
        self,
        code: KernelCode,
        weights: Grid,
        bias: Pointer,
        n_biases: Number,
        joined: Grid,
        rates: Pointer,
    ) -> None:
        rate, bias_rate = (code.vector(code.step("rate") * rates.cast(DOUBLE)[i]) for i in (0, 1))
        for unit in code.range(0, n_biases):
            place = _bias_place(joined, weights, unit, self.flipped)
            bias[unit] += bias_rate.lane(0) * place[0]
            place[0] = place[0].like(0)  # As a column, it would reach the weights' padding.
        for row, column in _vectors(code, weights):
            weights.at(row, column).add(rate * joined.at(row, column).load())
