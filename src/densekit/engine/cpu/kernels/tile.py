"""The register tile behind dense matrix products, for any target and float type.

Both operands are panelled. A tile has up to TILE_ROWS rows and one panel of columns, and every
smaller size has its own code, so edges waste no work beyond the last vector's padding. Each sum
runs in order of depth whatever the tile, so results do not depend on how rows are split.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from densekit.engine.cpu.code import Code
from densekit.engine.cpu.kernel import Grid, KernelCode
from densekit.engine.cpu.target import TILE_ROWS
from densekit.engine.cpu.values import BFLOAT, Number, Pointer, call

_UNROLL = 4
_LEFT_BYTES = 160 * 1024  # This much of the left operand stays in the second-level cache.


# Emits code to run before a tile, given its first row, its number of rows and its column.
Before = Callable[[Number, Number, Number], None]


class Operands(NamedTuple):
    """Rows `start` to `stop` of left·right, or of leftᵀ·right, which has `width` columns."""

    left: Grid
    right: Grid
    start: Number
    stop: Number
    depth: Number
    width: Number
    transposed: bool = False
    paired: bool = False  # Each value is two bfloat16 numbers.


@dataclass
class Tile:
    """Part of a product. `sums()` emits the code that computes it, a vector for each offset."""

    row: Number
    column: Number
    offsets: list[tuple[int, int]]  # Each vector's row and column, from the corner.
    sums: Callable[[], list[Number]]

    def places(self, grid: Grid) -> list[Pointer]:
        corner = grid.at(self.row, self.column)
        return [corner + grid.offset(i, j) for i, j in self.offsets]


def dense_tiles(code: KernelCode, operands: Operands, before: Before | None) -> Iterator[Tile]:
    fitting = code.integer(_LEFT_BYTES // code.simd.dtype.itemsize) // operands.depth
    n_rows = operands.stop - operands.start
    n_parts = n_rows // fitting.at_least(4 * TILE_ROWS) + 1
    size = n_rows if operands.transposed else (n_rows // (n_parts * TILE_ROWS) + 1) * TILE_ROWS
    for part in _parts(code, operands, size):
        for column in code.range(0, operands.width, code.panel):
            yield from tiles_of_panel(code, part, column, before)


def tiles_of_panel(
    code: Code, operands: Operands, column: Number, before: Before | None
) -> Iterator[Tile]:
    """Cover the panel of the product that starts at `column`."""
    if not operands.transposed:
        yield from _tiles(code, operands, column, before)
        return
    # The left operand's columns are the tile's rows, and a tile cannot span two panels of them.
    for part in _parts(code, operands, code.integer(code.panel)):
        yield from _tiles(code, part, column, before)


def _parts(code: Code, operands: Operands, n_rows: Number) -> Iterator[Operands]:
    for first in code.range(operands.start, operands.stop, n_rows):
        yield operands._replace(start=first, stop=(first + n_rows).at_most(operands.stop))


def _tiles(
    code: Code,
    operands: Operands,
    column: Number,
    before: Before | None,
) -> Iterator[Tile]:
    most_vectors = code.simd.target.tile_vectors
    n_vectors = ((operands.width - column + (code.lanes - 1)) // code.lanes).at_most(most_vectors)
    row = code.variable(operands.start)
    with code.forever() as leave:
        left = operands.stop - row.value
        leave.unless(left > 0)
        # Two middling tiles hide the multiplier's latency; a full one and a sliver would not.
        halved = (left > TILE_ROWS) & (left < 2 * TILE_ROWS)
        n_rows = halved.choose((left + 1) // 2, left.at_most(TILE_ROWS))
        if before:
            before(row.value, n_rows, column)
        shape = (n_rows - 1) * most_vectors + (n_vectors - 1)
        for case in code.cases(shape, range(TILE_ROWS * most_vectors)):
            size = case // most_vectors + 1, case % most_vectors + 1
            offsets = [(i, j * code.lanes) for i in range(size[0]) for j in range(size[1])]
            sums = partial(_multiply, code, operands, row.value, column, *size)
            yield Tile(row.value, column, offsets, sums)
        row.value += n_rows


def _multiply(
    code: Code, operands: Operands, row: Number, column: Number, n_rows: int, n_vectors: int
) -> list[Number]:
    panel, left, depth, transposed = code.panel, operands.left, operands.depth, operands.transposed
    sums = [code.variable(code.vector(0)) for _ in range(n_rows * n_vectors)]
    corner = left.at(0, row) if transposed else left.start + row * panel
    strip = operands.right.at(0, column)
    row_step, depth_step = (1, panel) if transposed else (panel, 1)
    multiply_add = partial(_add_pair_products, code) if operands.paired else Number.multiply_add

    def accumulate(k: Number, count: int) -> None:
        offset = k * panel if transposed else k // panel * left.panel_stride + k % panel
        values, weights = corner + offset, strip + k * panel
        totals = [total.value for total in sums]
        for u in range(count):
            vectors = [(weights + (u * panel + j * code.lanes)).load() for j in range(n_vectors)]
            for i in range(n_rows):
                value = code.vector(values[i * row_step + u * depth_step])
                for j, vector in enumerate(vectors, start=i * n_vectors):
                    totals[j] = multiply_add(value, vector, totals[j])
        for total, new in zip(sums, totals, strict=True):
            total.value = new

    # Small tiles are rare and bound by latency, so unrolling them would only slow compilation.
    unroll = _UNROLL if n_rows > TILE_ROWS // 2 else 1
    whole = depth - depth % unroll
    for k in code.range(0, whole, unroll):
        accumulate(k, unroll)
    if unroll > 1:
        for k in code.range(whole, depth):
            accumulate(k, 1)
    return [total.value for total in sums]


def _add_pair_products(code: Code, x: Number, y: Number, total: Number) -> Number:
    if "+avx512bf16" in code.simd.target.features.split(","):
        pairs = (code.builder.bitcast(z.ir, ir.VectorType(BFLOAT, 2 * z.lanes)) for z in (x, y))
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return Number(code.builder, call(code.builder, name, total.ir.type, total.ir, *pairs))
    # What the instruction does, so that any processor can test the rest.
    for shift in (0, 16):
        a, b = ((z.reinterpreted() << shift & -0x10000).reinterpreted() for z in (x, y))
        total = a.multiply_add(b, total)
    return total
