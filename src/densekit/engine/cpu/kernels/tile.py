"""The register tile behind dense matrix products, for any target and float type.

Operands are panelled, but for rows that are read in place. A tile has up to TILE_ROWS rows and one
panel of columns, and every smaller size has its own code, so edges waste no work beyond the last
vector's padding. Each sum runs in order of depth whatever the tile, so results do not depend on how
rows are split.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from densekit.engine.cpu.compiler import bfloat16
from densekit.engine.cpu.compiler.code import Code, Variable
from densekit.engine.cpu.compiler.target import TILE_ROWS, Simd
from densekit.engine.cpu.compiler.values import Number, Pointer
from densekit.engine.cpu.kernel import Grid, KernelCode
from densekit.engine.cpu.memory import round_up

_UNROLL = 4
_VALUES_AHEAD = 1024

# Emits prefetches to go with a tile's work, given the tile's row, height, column and width.
Prefetch = Callable[[Number, Number, Number, Number], None]


class Operands(NamedTuple):
    """Rows `start` to `stop` of left·right, or of leftᵀ·right, which has `width` columns.

    Both are in bfloat16 or neither is. If they are and the depth is odd, one more depth is read,
    which must be zero.
    """

    left: Grid
    right: Grid
    start: Number
    stop: Number
    depth: Number
    width: Number
    transposed: bool = False
    in_place: bool = False  # `left` is the caller's row-major array. Only dense tiles can read it.
    in_pairs: bool = False  # Tiles that skip zeros take two rows.
    updated: Sequence[Grid] = ()  # What the result will change, for dense tiles to fetch meanwhile.
    plane_rows: Number | None = None  # Dense tiles sum over planes of both, this many rows apart.

    @property
    def depths_at_once(self) -> int:
        return 2 if self.right.is_bfloat16 else 1

    def right_vectors(self, code: Code, rows: Sequence[Pointer], count: int) -> list[Number]:
        """Load `count` vectors from `depths_at_once` rows, which start at a panel."""
        offsets = [self.right.offset(0, j * code.lanes) for j in range(count)]
        if self.right.is_bfloat16:
            return bfloat16.paired_rows(code, rows[0], rows[1], offsets)
        return [(rows[0] + offset).load() for offset in offsets]

    def multiply_add(self, code: Code, x: Number, y: Number, total: Number) -> Number:
        if self.right.is_bfloat16:
            return bfloat16.add_pair_products(code, x, y, total)
        return x.multiply_add(y, total)

    def in_column_order(self, sums: Sequence[Variable]) -> list[Number]:
        """Return one row's sums over `right_vectors`."""
        vectors = [total.value for total in sums]
        return bfloat16.in_column_order(vectors) if self.right.is_bfloat16 else vectors


class Cell(NamedTuple):
    """One finished vector of a product, in a register."""

    row: Number  # Of its tile's corner, which starts a panel.
    column: Number
    down: int
    across: int
    total: Number

    def place(self, grid: Grid) -> Pointer:
        return grid.at(self.row, self.column) + grid.offset(self.down, self.across)


def paired_bytes(simd: Simd, n_rows: int, depth: int) -> int:
    """Return the room for a transposed left operand in bfloat16, with its depths paired."""
    return 2 * round_up(n_rows, simd.panel) * round_up(depth, 2)


def dense_tiles(code: KernelCode, operands: Operands, prefetch: Prefetch | None) -> Iterator[Cell]:
    """Cover the product. A transposed one must start at row 0."""
    if operands.transposed and operands.left.is_bfloat16:
        operands = operands._replace(left=_paired_depths(code, operands))
    size = n_rows = operands.stop - operands.start
    if not operands.transposed:
        # A part of the left operand stays in the second-level cache while the panels go by.
        itemsize = code.simd.dtype.itemsize // operands.depths_at_once
        fitting = code.integer(code.simd.target.operand_bytes // itemsize) // operands.depth
        n_parts = n_rows // fitting.at_least(4 * TILE_ROWS) + 1
        size = (n_rows // (n_parts * TILE_ROWS) + 1) * TILE_ROWS
    for part in _parts(code, operands, size):
        for column in code.range(0, operands.width, code.panel):
            # A transposed operand's columns are the tile's rows, which cannot span two panels.
            for rows in _parts(code, part, code.panel) if operands.transposed else [part]:
                yield from _tiles(code, rows, column, prefetch)


def _paired_depths(code: KernelCode, operands: Operands) -> Grid:
    """Copy the left operand to the workspace, with two of its rows in each row of words."""
    left, n_pairs, panel = operands.left, (operands.depth + 1) // 2, code.panel
    start = code.workspace.cast(code.real)
    paired = Grid(start, code.integer(panel), n_pairs * panel, n_pairs, operands.stop, panel)
    for column in code.range(0, operands.stop, panel):
        for pair in code.range(0, n_pairs):
            source, out = left.at(2 * pair, column), paired.at(pair, column)
            for j in range(0, panel, code.lanes):
                rows = source + j, source + (panel + j)
                (out + j).store(bfloat16.interleaved(*rows, range(code.lanes)))
    return paired


def _parts(code: Code, operands: Operands, n_rows: Number | int) -> Iterator[Operands]:
    for first in code.range(operands.start, operands.stop, n_rows):
        yield operands._replace(start=first, stop=(first + n_rows).at_most(operands.stop))


def _tiles(
    code: Code, operands: Operands, column: Number, prefetch: Prefetch | None
) -> Iterator[Cell]:
    most_vectors = code.simd.target.tile_vectors
    n_vectors = ((operands.width - column + (code.lanes - 1)) // code.lanes).at_most(most_vectors)
    row = code.variable(operands.start)
    with code.forever() as leave:
        left = operands.stop - row.value
        leave.unless(left > 0)
        # Two middling tiles hide the multiplier's latency; a full one and a sliver would not.
        halved = (left > TILE_ROWS) & (left < 2 * TILE_ROWS)
        n_rows = halved.choose((left + 1) // 2, left.at_most(TILE_ROWS))
        if prefetch:
            prefetch(row.value, n_rows, column, n_vectors * code.lanes)
        shape = (n_rows - 1) * most_vectors + (n_vectors - 1)
        results = [[code.unset_vector() for _ in range(most_vectors)] for _ in range(TILE_ROWS)]
        for case in code.cases(shape, range(TILE_ROWS * most_vectors)):
            size = case // most_vectors + 1, case % most_vectors + 1
            sums = _multiply(code, operands, row.value, column, *size)
            for kept, totals in zip(results, sums, strict=False):
                for result, total in zip(kept, operands.in_column_order(totals), strict=False):
                    result.value = total
        # All the sizes share the code that uses their sums, which keeps compiling quick.
        top = row.value
        for i in code.unrolled(n_rows, TILE_ROWS):
            for j in code.unrolled(n_vectors, most_vectors):
                yield Cell(top, column, i, j * code.lanes, results[i][j].value)
        row.value += n_rows


def _fetch_ahead(code: Code, operands: Operands, row: Number, column: Number, k: Number) -> None:
    """Prefetch a little of what comes next at each depth. A tile's worth at once would stall."""
    right = operands.right
    for grid in operands.updated:  # A row of the tile for each sixteen depths.
        (grid.at(row, column) + k * right.panel // (16 * operands.depths_at_once)).prefetch()
    if operands.in_place:  # These rows come from main memory, and lie end to end.
        next_tile = operands.left.start + (row + TILE_ROWS) * operands.depth
        coming = next_tile + (k * TILE_ROWS + _VALUES_AHEAD)
        for offset in range(0, _UNROLL * TILE_ROWS, 64 // code.simd.dtype.itemsize):
            (coming + offset).prefetch()
    if not operands.transposed:  # The first sixteen tiles of a panel share out the next panel.
        done = (row - operands.start) // TILE_ROWS * operands.depth + k
        (right.at(0, column + right.panel) + done * right.panel // 16).prefetch(level=2)


def _multiply(
    code: Code, operands: Operands, row: Number, column: Number, n_rows: int, n_vectors: int
) -> list[list[Variable]]:
    panel, left, at_once = code.panel, operands.left, operands.depths_at_once
    sums = [[code.variable(code.vector(0)) for _ in range(n_vectors)] for _ in range(n_rows)]
    row_stride = left.row_stride if operands.in_place else panel
    corner = left.at(0, row) if operands.transposed else left.start + row * row_stride
    strip = operands.right.at(0, column)
    row_step, depth_step = (1, panel) if operands.transposed else (row_stride, at_once)

    def accumulate(k: Number, count: int) -> None:
        if operands.transposed:
            values = corner + k * (panel // at_once)
        elif operands.in_place:
            values = corner + k
        else:
            values = corner + (k // panel * left.panel_stride + k % panel)
        weights = strip + k * panel
        for u in range(count):
            rows = [weights + (u * at_once + d) * panel for d in range(at_once)]
            vectors = operands.right_vectors(code, rows, n_vectors)
            for i, totals in enumerate(sums):
                value = code.vector((values + (i * row_step + u * depth_step)).cast(code.real)[0])
                for vector, total in zip(vectors, totals, strict=True):
                    total.value = operands.multiply_add(code, value, vector, total.value)

    # Shorter tiles lie only at the edge, so unrolling them would only slow compilation.
    unroll = _UNROLL if n_rows == TILE_ROWS else 1
    whole = operands.depth - operands.depth % (unroll * at_once) if unroll > 1 else 0
    apart = operands.plane_rows
    for plane in code.range(0, left.height, apart) if apart else [code.integer(0)]:
        if unroll > 1:
            for k in code.range(0, whole, unroll * at_once):
                _fetch_ahead(code, operands, row, column, k)
                accumulate(plane + k, unroll)
        for k in code.range(whole, operands.depth, at_once):
            accumulate(plane + k, 1)
    return sums
