"""Products of operands rounded to bfloat16, with float32 sums.

Two depths share each 32-bit word: depth k of a group of two vectors is paired with depth k + lanes.
After that, the product is an ordinary tiled one of half the depth. Only the copies are rounded.
"""

from collections.abc import Callable, Iterator
from functools import partial

from densekit.engine.cpu.kernel import Grid, KernelCode
from densekit.engine.cpu.kernels.tile import Before, Operands, Tile, tiles_of_panel
from densekit.engine.cpu.memory import round_up
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.values import Number, Pointer


def scratch_bytes(simd: Simd, n_rows: int, depth: int) -> int:
    """There is room for all of the left operand and one panel of the right."""
    panel = simd.panel
    return 4 * (round_up(n_rows, panel) + panel) * round_up(depth // 2 + simd.lanes, panel)


def _store_pair(
    code: KernelCode, out: Pointer, source: Callable[[Number], Pointer], k: Number, depth: Number
) -> None:
    halves = []
    for position in (k, k + code.lanes):
        inside = position < depth
        values = inside.choose(source(inside.choose(position, 0)).load(), 0)
        halves.append((values.reinterpreted() + 0x8000) >> 16)  # To nearest.
    out.store((halves[0] | halves[1] << 16).reinterpreted())


def _pair_rows(code: KernelCode, source: Grid, column: Number, depth: Number, out: Pointer) -> None:
    """Pack one panel of an operand whose rows are the depths."""
    top = source.at(0, column)
    for group in code.range(0, depth, 2 * code.lanes):
        for k in code.range(0, code.lanes):
            for j in code.range(0, code.panel, code.lanes):
                place = out + (group // 2 + k) * code.panel + j
                _store_pair(code, place, partial(_in_column, top + j, code.panel), group + k, depth)


def _in_column(top: Pointer, row_stride: int, row: Number) -> Pointer:
    return top + row * row_stride


def bfloat16_tiles(code: KernelCode, operands: Operands, before: Before | None) -> Iterator[Tile]:
    """Cover the product. A transposed one must start at row 0."""
    start, stop, depth, panel = operands.start, operands.stop, operands.depth, code.panel
    n_pairs = (depth + (2 * code.lanes - 1)) // (2 * code.lanes) * code.lanes
    row_stride = code.integer(panel)
    right = Grid(code.workspace.cast(code.real), row_stride, code.integer(0), panel)
    rest = right.start + n_pairs * panel
    if operands.transposed:
        left = Grid(rest, row_stride, n_pairs * panel, panel)
        for column in code.range(0, stop, panel):
            _pair_rows(code, operands.left, column, depth, left.at(0, column))
    else:
        left = Grid(rest + start * -panel, row_stride, (stop - start) * panel, panel)
        for k in code.range(0, depth, 2 * code.lanes):
            for row in code.range(start, stop):
                _store_pair(code, left.at(row, k // 2), partial(operands.left.at, row), k, depth)
    paired = operands._replace(left=left, right=right, depth=n_pairs, paired=True)
    for column in code.range(0, operands.width, panel):
        _pair_rows(code, operands.right, column, depth, right.start)
        yield from tiles_of_panel(code, paired, column, before)
