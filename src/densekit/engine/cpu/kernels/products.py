"""A dense layer's three products, each with its element-wise work fused into the tile's store."""

from collections.abc import Iterator
from dataclasses import dataclass

from densekit.engine.cpu.kernel import Double, Frame, Grid, Kernel
from densekit.engine.cpu.kernels.tile import Tile, multiply, tiles_of_panel
from densekit.engine.cpu.kernels.updates import Updater
from densekit.engine.cpu.values import Number, Pointer
from densekit.formulas.expression import Formula


def _row_tiles(frame: Frame, n_columns: Number) -> Iterator[Tile]:
    stop = frame.first_row + frame.n_rows
    for column in frame.range(0, n_columns, frame.panel):
        yield from tiles_of_panel(frame, frame.first_row, stop, column, n_columns)


def _places(frame: Frame, tile: Tile, grid: Grid) -> list[Pointer]:
    corner = grid.at(tile.row, tile.column)
    return [corner + grid.row_stride * i + j for i, j in tile.offsets(frame.lanes)]


@dataclass(frozen=True)
class Forward(Kernel):
    """out = formula(inputs·weights + bias), for a formula that keeps zero at zero."""

    formula: Formula

    def emit(
        self,
        frame: Frame,
        inputs: Grid,
        weights: Grid,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        for tile in _row_tiles(frame, width):
            sums = multiply(frame, tile, inputs, weights, depth)
            corner = out.at(tile.row, tile.column)
            for total, (i, j) in zip(sums, tile.offsets(frame.lanes), strict=True):
                z = total + (bias + tile.column + j).load()
                (corner + (i * frame.panel + j)).store(frame.evaluate(self.formula, z, z)[0])


@dataclass(frozen=True)
class NarrowForward(Kernel):
    """out = inputs·transposedᵀ + bias as dot products, for outputs too few to fill a vector."""

    def emit(
        self,
        frame: Frame,
        inputs: Grid,
        transposed: Grid,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        group = range(8)
        for row in frame.rows(len(group)):
            for unit in frame.range(0, width):
                sums = [frame.variable(frame.vector(0)) for _ in group]
                for k in frame.range(0, depth, frame.lanes):
                    weights, values = transposed.at(unit, k).load(), inputs.at(row, k)
                    for i, total in enumerate(sums):
                        value = (values + i * frame.panel).load()
                        total.value = value.multiply_add(weights, total.value)
                results, offset = out.at(row, unit), bias[unit]
                for i, total in enumerate(sums):
                    results[i * frame.panel] = total.value.total() + offset


@dataclass(frozen=True)
class Backward(Kernel):
    """With g = deltas·transposed: out = g · slope(saved), and if `second`, extra = g · extra."""

    slope: Formula
    second: bool = False

    def emit(
        self,
        frame: Frame,
        deltas: Grid,
        transposed: Grid,
        saved: Grid,
        out: Grid,
        extra: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        for tile in _row_tiles(frame, width):
            sums = multiply(frame, tile, deltas, transposed, depth)
            places = (_places(frame, tile, grid) for grid in (saved, out, extra))
            for total, source, result, other in zip(sums, *places, strict=True):
                result.store(total * frame.evaluate(self.slope, source.load())[0])
                if self.second:
                    other.store(total * other.load())


@dataclass(frozen=True)
class Learn(Kernel):
    """Updates a (height, width) block of weights by its gradient leftᵀ·right, never stored."""

    update: Formula

    def emit(
        self,
        frame: Frame,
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
        updater = Updater(frame, self.update, slot_stride, rate, decay, l2)
        for column in frame.range(0, width, frame.panel):
            for start in frame.range(0, height, frame.panel):
                stop = (start + frame.panel).at_most(height)
                for tile in tiles_of_panel(frame, start, stop, column, width):
                    corner = weights.at(tile.row, tile.column)
                    places = [corner + (i * frame.panel + j) for i, j in tile.offsets(frame.lanes)]
                    for place in places[:: max(1, 64 // frame.machine.target.vector_bytes)]:
                        updater.prefetch(place)
                    sums = multiply(frame, tile, left, right, frame.n_rows, transposed=True)
                    for place, gradient in zip(places, sums, strict=True):
                        updater.apply(place, gradient)
        updater.report(total)


@dataclass(frozen=True)
class Transpose(Kernel):
    """out = sourceᵀ for a (height, width) block, in squares of one vector a side."""

    def emit(self, frame: Frame, source: Grid, out: Grid, height: Number, width: Number) -> None:
        lanes = frame.lanes
        for row in frame.range(0, height, lanes):
            for column in frame.range(0, width, lanes):
                corner, mirror = source.at(row, column), out.at(column, row)
                vectors = [(corner + i * frame.panel).load() for i in range(lanes)]
                for i, vector in enumerate(_transposed(vectors)):
                    (mirror + i * frame.panel).store(vector)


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
