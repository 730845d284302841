"""A dense layer's three products, each with its element-wise work fused into the tile's store."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import product
from typing import Any

from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import Number, Pointer
from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.kernels import copies, skipping
from densekit.engine.cpu.kernels.tile import Cell, Operands, Prefetch, dense_tiles, paired_bytes
from densekit.engine.cpu.kernels.updates import Clipping, Updater
from densekit.formulas.expression import Formula


class Method(Enum):
    DENSE = auto()
    SKIPPING = auto()  # For a left operand that is mostly zeros.
    SKIPPING_IN_PAIRS = auto()
    IDENTITY = auto()  # The result is the left operand, so only the element-wise work is done.


class Extra(Enum):
    """What a `BackwardProduct` does with its matrix `extra`."""

    NONE = auto()
    STORE = auto()  # extra = g · factor
    ADD = auto()  # extra += g · factor
    JOIN = auto()  # out += extra


@dataclass(frozen=True)
class _Product(Kernel):
    method: Method

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        if self.method in (Method.DENSE, Method.IDENTITY):
            return 0
        depth = arguments["weights"].n_rows
        return skipping.scratch_bytes(simd, n_rows, depth, bool(self.in_bfloat16))

    def cells(
        self, code: KernelCode, operands: Operands, prefetch: Prefetch | None = None
    ) -> Iterator[Cell]:
        if self.method is Method.DENSE:
            return dense_tiles(code, operands, prefetch)
        if self.method is Method.IDENTITY:
            return _vectors(code, operands.left)
        operands = operands._replace(in_pairs=self.method is Method.SKIPPING_IN_PAIRS)
        return skipping.skipping_tiles(code, operands, prefetch)


def _vectors(code: KernelCode, grid: Grid) -> Iterator[Cell]:
    for column in code.range(0, grid.width, code.lanes):
        for row in code.rows():
            yield Cell(row, column, 0, 0, grid.at(row, column).load())


def _by_rows(code: KernelCode, left: Grid, right: Grid) -> Operands:
    stop = code.first_row + code.n_rows
    return Operands(left, right, code.first_row, stop, right.height, right.width)


@dataclass(frozen=True)
class ForwardProduct(_Product):
    """out = formula(inputs·weights + bias), for a formula that keeps zero at zero.

    If `ahead` is not 0, the caller's rows that many positions on are fetched meanwhile.

    With `in_place`, the inputs are the caller's rows. One that is not finite spoils every sum of
    its row, so the sums are checked instead. An overflow then raises a false alarm.
    """

    formula: Formula
    in_place: bool = False

    def emit(
        self, code: KernelCode, inputs: Grid, weights: Grid, bias: Pointer, out: Grid, ahead: Number
    ) -> None:
        prefetch = copies.prefetch_rows(code, ahead, weights.height, weights.width)
        operands, check = _by_rows(code, inputs, weights), copies.FiniteCheck(code)
        if self.in_place:
            rows = copies.rows_in_place(code, weights.height)
            operands = operands._replace(left=rows, in_place=True)
        for cell in self.cells(code, operands, None if self.in_place else prefetch):
            if self.in_place and not cell.across:
                check.add(cell.total)
            z = cell.total + (bias + cell.column + cell.across).load()
            cell.place(out.panelled()).store(code.evaluate(self.formula, z, z)[0])
        check.report()


@dataclass(frozen=True)
class NarrowForward(Kernel):
    """out = inputs·transposedᵀ + bias as dot products, for outputs too few to fill a vector.

    `in_place` is as in a ForwardProduct.
    """

    in_place: bool = False

    def emit(
        self, code: KernelCode, inputs: Grid, transposed: Grid, bias: Pointer, out: Grid
    ) -> None:
        width, depth = transposed.height, transposed.width
        group, check, last = range(8), copies.FiniteCheck(code), code.first_row + code.n_rows - 1
        inputs = copies.rows_in_place(code, depth) if self.in_place else inputs.panelled()
        for row in code.rows(len(group)):
            # The caller's array has no padding to read, below or to the right.
            rows = [(row + i).at_most(last) if self.in_place else row + i for i in group]
            for unit in code.range(0, width):
                sums = [code.variable(code.vector(0)) for _ in group]
                for k, mask in copies.vectors_of_row(code, depth):
                    weights = transposed.at(unit, k).load()
                    for own, total in zip(rows, sums, strict=True):
                        place = inputs.at(own, k)
                        if self.in_place:
                            (place + 2 * len(group) * depth).prefetch()
                        values = place.load(mask if self.in_place else None)
                        total.value = values.multiply_add(weights, total.value)
                results, offset = out.at(row, unit), bias[unit]
                for i, total in enumerate(sums):
                    results[i * code.panel] = total.value.total() + offset
                    if self.in_place:
                        check.add(total.value)
        check.report()


@dataclass(frozen=True)
class BackwardProduct(_Product):
    """out = g · slope(saved), where g = source·weights, and what `use` says of `extra`.

    It carries deltas back through the transpose of a layer's weights, and tangents forward
    through the weights themselves.
    """

    slope: Formula
    use: Extra

    def emit(
        self,
        code: KernelCode,
        source: Grid,
        weights: Grid,
        saved: Grid,
        out: Grid,
        factor: Grid,
        extra: Grid,
    ) -> None:
        for cell in self.cells(code, _by_rows(code, source, weights)):
            [slope] = code.evaluate(self.slope, cell.place(saved).load())
            result, other = cell.total * slope, cell.place(extra)
            cell.place(out).store(result + other.load() if self.use is Extra.JOIN else result)
            if self.use in (Extra.STORE, Extra.ADD):
                term = cell.total * cell.place(factor).load()
                other.store(term + other.load() if self.use is Extra.ADD else term)


@dataclass(frozen=True)
class GradientProduct(_Product):
    """Updates a block of weights by its gradient leftᵀ·right, never stored.

    If `rounded` is in bfloat16, it gets the new weights too. If `stacked`, the gradient is summed
    over the operands' planes, which start `plane_rows` apart.
    """

    update: Formula
    clipping: Clipping
    stacked: bool

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        height, bfloat16 = arguments["weights"].n_rows, bool(self.in_bfloat16)
        if self.method is Method.DENSE:
            return paired_bytes(simd, height, n_rows) if bfloat16 else 0
        return skipping.scratch_bytes(simd, height, n_rows, bfloat16)

    def emit(
        self,
        code: KernelCode,
        left: Grid,
        right: Grid,
        plane_rows: Number,
        weights: Grid,
        rounded: Grid,
        settings: Pointer,
        clip: Pointer,
        total: Pointer,
    ) -> None:
        updater = Updater(code, self.update, self.clipping, settings, clip)
        slots = [replace(weights.panelled(), start=weights.start + slot) for slot in updater.slots]
        sizes = code.integer(0), weights.height, code.n_rows, weights.width
        apart = plane_rows if self.stacked else None
        operands = Operands(left, right, *sizes, transposed=True, updated=slots, plane_rows=apart)
        for cell in self.cells(code, operands):
            weight = updater.apply(cell.place(weights.panelled()), cell.total)
            if rounded.is_bfloat16:
                cell.place(rounded.panelled()).store(weight)
        updater.report(total)


@dataclass(frozen=True)
class Hessian(Kernel):
    """Writes M·diag(bends)·Mᵀ as the caller's matrix for one output of each row.

    M is a row of `changes`, read as (inputs, units). Both are row-major. The lower triangle is
    found in squares of `size` dot products a side, and mirrored.
    """

    size: int

    def emit(
        self,
        code: KernelCode,
        changes: Grid,
        bends: Grid,
        n_inputs: Number,
        n_outputs: Number,
        chosen: Number,
    ) -> None:
        outputs, side = code.binding.follow(IoBinding.OUTPUTS, code.real), range(self.size)
        for row in code.rows():
            out = outputs + ((code.step("start") + row) * n_outputs + chosen) * n_inputs * n_inputs
            M, factors = (grid.start + grid.row_stride * row for grid in (changes, bends))
            for top in code.range(0, n_inputs, self.size):
                for left in code.range(0, top + 1, self.size):
                    down, across = (
                        [(edge + i).at_most(n_inputs - 1) for i in side] for edge in (top, left)
                    )
                    sums = [code.variable(code.vector(0)) for _ in product(side, side)]
                    for k in code.range(0, bends.width, code.lanes):
                        first, second = (
                            [(M + i * bends.width + k).load() for i in each]
                            for each in (down, across)
                        )
                        first = [vector * (factors + k).load() for vector in first]
                        for (x, y), total in zip(product(first, second), sums, strict=True):
                            total.value = x.multiply_add(y, total.value)
                    for (i, j), total in zip(product(down, across), sums, strict=True):
                        out[i * n_inputs + j] = out[j * n_inputs + i] = total.value.total()
