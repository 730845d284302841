"""The register tile behind every matrix product, for any target and float type.

Both operands are panelled. A tile has up to TILE_ROWS rows and one panel of columns, and every
smaller size has its own code, so edges waste no work beyond the last vector's padding. Each sum
runs in order of depth whatever the tile, so results do not depend on how rows are split.
"""

from collections.abc import Iterator
from typing import NamedTuple

from densekit.engine.cpu.code import Code
from densekit.engine.cpu.kernel import Grid
from densekit.engine.cpu.target import TILE_ROWS
from densekit.engine.cpu.values import Number

_UNROLL = 4


class Tile(NamedTuple):
    """Where a tile lies in the result, and its size."""

    row: Number
    column: Number
    n_rows: int
    n_vectors: int

    def offsets(self, lanes: int) -> list[tuple[int, int]]:
        """Return the (row, column) of each vector, from the tile's corner."""
        return [(i, j * lanes) for i in range(self.n_rows) for j in range(self.n_vectors)]


def tiles_of_panel(
    code: Code, start: Number, stop: Number, column: Number, n_columns: Number
) -> Iterator[Tile]:
    """Cover rows start to stop of the panel at `column`."""
    most_vectors = code.machine.target.tile_vectors
    n_vectors = ((n_columns - column + (code.lanes - 1)) // code.lanes).at_most(most_vectors)
    row = code.variable(start)
    with code.forever() as leave:
        left = stop - row.value
        leave.unless(left > 0)
        # Two middling tiles hide the multiplier's latency; a full one and a sliver would not.
        halved = (left > TILE_ROWS) & (left < 2 * TILE_ROWS)
        n_rows = halved.choose((left + 1) // 2, left.at_most(TILE_ROWS))
        shape = (n_rows - 1) * most_vectors + (n_vectors - 1)
        for case in code.cases(shape, range(TILE_ROWS * most_vectors)):
            yield Tile(row.value, column, case // most_vectors + 1, case % most_vectors + 1)
        row.value += n_rows


def multiply(
    code: Code, tile: Tile, left: Grid, right: Grid, depth: Number, *, transposed: bool = False
) -> list[Number]:
    """Return the tile of left·right, or of leftᵀ·right, in the order of `Tile.offsets`.

    If transposed, the tile's rows must lie in one panel of `left`.
    """
    panel = code.panel
    sums = [code.variable(code.vector(0)) for _ in tile.offsets(code.lanes)]
    corner = left.at(0, tile.row) if transposed else left.start + tile.row * panel
    strip = right.at(0, tile.column)
    row_step, depth_step = (1, panel) if transposed else (panel, 1)

    def accumulate(k: Number, count: int) -> None:
        offset = k * panel if transposed else k // panel * left.panel_stride + k % panel
        values, weights = corner + offset, strip + k * panel
        totals = [total.value for total in sums]
        for u in range(count):
            vectors = [
                (weights + (u * panel + j * code.lanes)).load() for j in range(tile.n_vectors)
            ]
            for i in range(tile.n_rows):
                value = code.vector(values[i * row_step + u * depth_step])
                for j, vector in enumerate(vectors, start=i * tile.n_vectors):
                    totals[j] = value.multiply_add(vector, totals[j])
        for total, new in zip(sums, totals, strict=True):
            total.value = new

    # Small tiles are rare and bound by latency, so unrolling them would only slow compilation.
    unroll = _UNROLL if tile.n_rows > TILE_ROWS // 2 else 1
    whole = depth - depth % unroll
    for k in code.range(0, whole, unroll):
        accumulate(k, unroll)
    if unroll > 1:
        for k in code.range(whole, depth):
            accumulate(k, 1)
    return [total.value for total in sums]
