"""A dense layer's three products, each with its element-wise work fused into the tile's store."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from densekit.engine.cpu.kernel import Double, Grid, Kernel, KernelCode
from densekit.engine.cpu.kernels import bfloat16, skipping
from densekit.engine.cpu.kernels.copies import prefetch_rows
from densekit.engine.cpu.kernels.tile import Before, Operands, Tile, dense_tiles
from densekit.engine.cpu.kernels.updates import Updater
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.values import Number, Pointer
from densekit.formulas.expression import Formula


class Method(Enum):
    DENSE = auto()
    SKIPPING = auto()  # For a left operand that is mostly zeros.
    BFLOAT16 = auto()


_TILES = {
    Method.DENSE: dense_tiles,
    Method.SKIPPING: skipping.skipping_tiles,
    Method.BFLOAT16: bfloat16.bfloat16_tiles,
}
_SCRATCH = {Method.SKIPPING: skipping.scratch_bytes, Method.BFLOAT16: bfloat16.scratch_bytes}


@dataclass(frozen=True)
class _Product(Kernel):
    method: Method

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        needed = _SCRATCH.get(self.method)
        return needed(simd, n_rows, arguments["depth"]) if needed else 0

    def tiles(
        self, code: KernelCode, operands: Operands, before: Before | None = None
    ) -> Iterator[Tile]:
        return _TILES[self.method](code, operands, before)

    def tile_width(self, simd: Simd) -> int:
        skips = self.method is Method.SKIPPING
        return skipping.STRIP_VECTORS * simd.lanes if skips else simd.panel


def _by_rows(code: KernelCode, left: Grid, right: Grid, depth: Number, width: Number) -> Operands:
    return Operands(left, right, code.first_row, code.first_row + code.n_rows, depth, width)


@dataclass(frozen=True)
class ForwardProduct(_Product):
    """out = formula(inputs·weights + bias), for a formula that keeps zero at zero.

    If `ahead` is not 0, the caller's rows that many positions on are fetched meanwhile.
    """

    formula: Formula

    def emit(
        self,
        code: KernelCode,
        inputs: Grid,
        weights: Grid,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
        ahead: Number,
    ) -> None:
        before = prefetch_rows(code, ahead, depth, width, self.tile_width(code.simd))
        for tile in self.tiles(code, _by_rows(code, inputs, weights, depth, width), before):
            for total, (_, j), place in zip(
                tile.sums(), tile.offsets, tile.places(out.panelled()), strict=True
            ):
                z = total + (bias + tile.column + j).load()
                place.store(code.evaluate(self.formula, z, z)[0])


@dataclass(frozen=True)
class NarrowForward(Kernel):
    """out = inputs·transposedᵀ + bias as dot products, for outputs too few to fill a vector."""

    def emit(
        self,
        code: KernelCode,
        inputs: Grid,
        transposed: Grid,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        group = range(8)
        for row in code.rows(len(group)):
            for unit in code.range(0, width):
                sums = [code.variable(code.vector(0)) for _ in group]
                for k in code.range(0, depth, code.lanes):
                    weights, values = transposed.at(unit, k).load(), inputs.at(row, k)
                    for i, total in enumerate(sums):
                        value = (values + i * code.panel).load()
                        total.value = value.multiply_add(weights, total.value)
                results, offset = out.at(row, unit), bias[unit]
                for i, total in enumerate(sums):
                    results[i * code.panel] = total.value.total() + offset


@dataclass(frozen=True)
class BackwardProduct(_Product):
    """With g = deltas·transposed: out = g · slope(saved), and if `second`, extra = g · extra."""

    slope: Formula
    second: bool = False

    def emit(
        self,
        code: KernelCode,
        deltas: Grid,
        transposed: Grid,
        saved: Grid,
        out: Grid,
        extra: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        for tile in self.tiles(code, _by_rows(code, deltas, transposed, depth, width)):
            sums = tile.sums()
            places = (tile.places(grid) for grid in (saved, out, extra))
            for total, source, result, other in zip(sums, *places, strict=True):
                result.store(total * code.evaluate(self.slope, source.load())[0])
                if self.second:
                    other.store(total * other.load())


@dataclass(frozen=True)
class GradientProduct(_Product):
    """Updates a (height, width) block of weights by its gradient leftᵀ·right, never stored."""

    update: Formula

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        return super().workspace_bytes(simd, {"depth": n_rows}, arguments["height"])

    def emit(
        self,
        code: KernelCode,
        left: Grid,
        right: Grid,
        weights: Grid,
        height: Number,
        width: Number,
        slot_stride: Number,
        rate: Double,
        decay: Double,
        l2: Double,
        total: Pointer,
    ) -> None:
        updater = Updater(code, self.update, slot_stride, rate, decay, l2)
        operands = Operands(
            left, right, code.integer(0), height, code.n_rows, width, transposed=True
        )
        rows_ahead = 2 if self.method is Method.SKIPPING else 0  # Its tiles are over quickly.
        for tile in self.tiles(code, operands):
            places = tile.places(weights.panelled())
            for place in places[:: max(1, 64 // code.simd.target.vector_bytes)]:
                updater.prefetch(place + rows_ahead * code.panel)
            for place, gradient in zip(places, tile.sums(), strict=True):
                updater.apply(place, gradient)
        updater.report(total)


@dataclass(frozen=True)
class Transpose(Kernel):
    """out = sourceᵀ for a (height, width) block, in squares of one vector a side."""

    def emit(
        self, code: KernelCode, source: Grid, out: Grid, height: Number, width: Number
    ) -> None:
        lanes = code.lanes
        for row in code.range(0, height, lanes):
            for column in code.range(0, width, lanes):
                corner, mirror = source.at(row, column), out.at(column, row)
                vectors = [(corner + i * code.panel).load() for i in range(lanes)]
                for i, vector in enumerate(_transposed(vectors)):
                    (mirror + i * code.panel).store(vector)


def _transposed(vectors: list[Number]) -> list[Number]:
    """Swap the off-diagonal blocks at each scale."""
    lanes, size = len(vectors), 1
    while size < lanes:
        upper = [j - size + lanes if j & size else j for j in range(lanes)]
        lower = [j + lanes if j & size else j + size for j in range(lanes)]
        vectors = [
            vectors[i & ~size].shuffled(vectors[i | size], lower if i & size else upper)
            for i in range(lanes)
        ]
        size *= 2
    return vectors
