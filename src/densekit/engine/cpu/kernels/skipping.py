"""Products that skip the left operand's zeros, of which ReLU makes half or more.

A tile is one row by a strip of vectors. A bit mask lists which of 64 depths are not zero, and each
of those costs one load per multiply-add, so the 64 rows of the strip must stay in the first-level
cache while all the left operand's rows go by. Sums run in order of depth, as in a dense tile, and
so give the same bits. In bfloat16 they take the depths that are not zero two at a time.

Those loads are the limit, so rows may go in pairs, which load the depths that they have in common
once. That changes the order of a row's sum by what its partner holds, so only training does it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from densekit.engine.cpu.compiler import bfloat16
from densekit.engine.cpu.compiler.code import Variable
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import INT32, INT64, Number, Pointer
from densekit.engine.cpu.kernel import KernelCode
from densekit.engine.cpu.kernels.tile import Cell, Operands, Prefetch
from densekit.engine.cpu.memory import round_up

_DEPTHS = 64
_Corner = tuple[Number, Number]  # The depth and the column at which a block of weights starts.


def _strip_vectors(simd: Simd) -> tuple[int, int]:
    """Return a strip's usual and largest width, in vectors of the right operand as it is stored.

    Wider ones share each depth's overhead better, until they crowd the first-level cache.
    """
    return (8, 10) if simd.target.tile_vectors > 2 else (12, 13)


def strip_width(simd: Simd, bfloat16: bool) -> int:
    return _strip_vectors(simd)[0] * simd.lanes * (2 if bfloat16 else 1)


def scratch_bytes(simd: Simd, n_rows: int, depth: int, bfloat16: bool) -> int:
    """Each row has a strip of partial sums, and a mask for each block of depths."""
    strip_bytes = _strip_vectors(simd)[1] * simd.target.vector_bytes * (2 if bfloat16 else 1)
    per_row = strip_bytes + 8 * (depth // _DEPTHS + 1)
    return round_up(n_rows + 1, simd.panel) * per_row


@dataclass
class _Masks:
    """Bit d of word (half, row) is set if the row's value at depth 32·half + d is not zero."""

    words: Pointer
    stride: Number

    def at(self, depth: Number, row: Number) -> Pointer:
        return self.words + depth // 32 * self.stride + row

    def block(self, depth: Number, row: Number) -> Number:
        low, high = (self.at(depth + half, row)[0].to(INT64) for half in (0, 32))
        return low & 0xFFFFFFFF | high << 32


def _mask_rows(code: KernelCode, operands: Operands, n_rows: Number, masks: _Masks) -> None:
    left, lanes = operands.left.panelled(), min(code.panel, 32)
    for depth in code.range(0, operands.depth, _DEPTHS):
        # An overflow can leave NaN in the padding, for which the right operand has no rows.
        wanted = code.integer(-1) >> (depth + _DEPTHS - operands.depth).at_least(0)
        for row in code.range(0, n_rows):
            word = code.integer(0)
            for offset in range(0, _DEPTHS, lanes):
                inside = depth + offset < operands.depth
                place = left.at(operands.start + row, inside.choose(depth + offset, 0))
                word |= place.not_zero(lanes).packed() << offset
            word &= wanted
            for half in (0, 32):
                masks.at(depth + half, row).store((word >> half).to(INT32))


def _mask_columns(code: KernelCode, operands: Operands, n_rows: Number, masks: _Masks) -> None:
    for row in code.range(0, n_rows, code.panel):
        top = operands.left.at(0, operands.start + row)
        for depth in code.range(0, (operands.depth + (_DEPTHS - 1)) // _DEPTHS * _DEPTHS, 32):
            words = code.variable(code.integer(0).to(INT32).spread(code.panel))
            bit = code.variable(code.integer(1).to(INT32).spread(code.lanes))
            for k in code.range(depth, (depth + 32).at_most(operands.depth)):
                bits = bit.value.shuffled(bit.value, [i % code.lanes for i in range(code.panel)])
                words.value |= (top + k * code.panel).not_zero(code.panel).choose(bits, 0)
                bit.value += bit.value
            masks.at(depth, row).store(words.value)


def skipping_tiles(
    code: KernelCode, operands: Operands, prefetch: Prefetch | None
) -> Iterator[Cell]:
    """Cover the product. A transposed one must start at a panel of the left operand."""
    n_rows = operands.stop - operands.start
    stride = (n_rows + (code.panel - 1)) // code.panel * code.panel
    stored = code.lanes * operands.depths_at_once  # The columns in a vector of the right operand.
    usual, most = _strip_vectors(code.simd)
    after_sums = code.workspace.cast(code.real) + n_rows * (most * stored)
    masks = _Masks(after_sums.cast(INT32), stride)
    (_mask_columns if operands.transposed else _mask_rows)(code, operands, n_rows, masks)
    column = code.variable(0)
    with code.forever() as leave:
        leave.unless(column.value < operands.width)
        left = (operands.width - column.value + (stored - 1)) // stored
        # Strips of whole panels and about equal width, as a sliver would be bound by latency.
        n_strips, unit = (left + (2 * usual - most - 1)) // usual, code.simd.target.tile_vectors
        even = (left + (n_strips * unit - 1)) // (n_strips * unit).at_least(1) * unit
        count = (left > most).choose(even.at_most(usual), left)
        for case in code.cases(count, range(1, most + 1)):
            n_vectors = case * operands.depths_at_once
            yield from _strip(code, operands, masks, column.value, n_vectors, prefetch)
        column.value += count * stored


def _strip(
    code: KernelCode,
    operands: Operands,
    masks: _Masks,
    column: Number,
    n_vectors: int,
    prefetch: Prefetch | None,
) -> Iterator[Cell]:
    """Cover `n_vectors` of columns. Between blocks of depths, the sums wait in the workspace."""
    offsets = range(0, n_vectors * code.lanes, code.lanes)
    last = (operands.depth - 1) // _DEPTHS * _DEPTHS
    for depth in code.range(0, operands.depth, _DEPTHS):
        for rows, listed, count in _tile_rows(code, operands, masks, depth):
            waiting = [code.workspace.cast(code.real) + row * offsets.stop for row in rows]
            sums = [[code.variable(code.vector(0)) for _ in offsets] for _ in rows]
            with code.when(depth > 0):
                for place, totals in zip(waiting, sums, strict=True):
                    for j, total in zip(offsets, totals, strict=True):
                        total.value = (place + j).load()
            if not operands.transposed:
                _fetch_ahead(code, operands, rows, (depth, column), offsets)
            positions = [operands.start + row for row in rows]
            for members, bits in _shares(listed):
                targets = [(positions[i], sums[i]) for i in members]
                _add_block(code, operands, (depth, column), bits, targets)
            for finished in code.either(depth.equals(last)):
                for i in code.unrolled(count, len(rows)):
                    if not finished:
                        for j, total in zip(offsets, sums[i], strict=True):
                            (waiting[i] + j).store(total.value)
                        continue
                    if prefetch:
                        prefetch(positions[i], code.integer(1), column, code.integer(offsets.stop))
                    for j, vector in zip(offsets, operands.in_column_order(sums[i]), strict=True):
                        yield Cell(positions[i], column, 0, j, vector)


def _fetch_ahead(
    code: KernelCode, operands: Operands, rows: list[Number], corner: _Corner, offsets: range
) -> None:
    """Let the first rows each prefetch one depth of the block of weights that comes next."""
    (depth, column), right = corner, operands.right.panelled()
    is_last = depth + _DEPTHS > operands.depth - 1
    block = right.at(
        is_last.choose(0, depth + _DEPTHS), is_last.choose(column + offsets.stop, column)
    )
    with code.when(rows[0] < _DEPTHS):
        for row in rows:
            for j in offsets[:: operands.depths_at_once]:
                (block + row * code.panel + right.offset(0, j)).prefetch(level=2)


def _tile_rows(
    code: KernelCode, operands: Operands, masks: _Masks, depth: Number
) -> Iterator[tuple[list[Number], list[Number], Number]]:
    """Yield each tile's rows, counted from the first, their masks, and how many rows exist."""
    n_rows = operands.stop - operands.start
    # Partners are two apart. A new network's first units face both ways in turn, so those two
    # apart are active about as often, and have the most depths in common.
    apart = (0, 2) if operands.in_pairs else (0,)
    first = code.variable(0)
    coming = [code.variable(masks.block(depth, code.integer(i))) for i in apart]
    with code.forever() as leave:
        row = first.value
        leave.unless(row < n_rows)
        first.value = row + (row % 2 * 2 + 1 if operands.in_pairs else 1)
        # Loaded a tile ahead, a mask is ready when the last loop's exit was mispredicted.
        bits = [each.value for each in coming]
        for i, each in zip(apart, coming, strict=True):
            each.value = masks.block(depth, first.value + i)
        if operands.in_pairs:
            exists = row + 2 < n_rows
            bits[1] = exists.choose(bits[1], 0)
            yield [row, exists.choose(row + 2, row)], bits, exists.choose(code.integer(2), 1)
        else:
            yield [row], bits, code.integer(1)


def _shares(masks: list[Number]) -> list[tuple[list[int], Number]]:
    """Split one or two rows' depths by which of the rows have them."""
    if len(masks) == 1:
        return [([0], masks[0])]
    common = masks[0] & masks[1]
    return [([0, 1], common), ([0], masks[0] ^ common), ([1], masks[1] ^ common)]


def _add_block(
    code: KernelCode,
    operands: Operands,
    corner: _Corner,
    bits: Number,
    targets: list[tuple[Number, list[Variable]]],
) -> None:
    """Add the depths that `bits` lists, from a corner, to some rows' sums."""
    (depth, column), left, panel = corner, operands.left.panelled(), code.panel
    starts = [
        left.at(depth, row) if operands.transposed else left.at(row, depth) for row, _ in targets
    ]
    weights = operands.right.panelled().at(depth, column)
    if left.is_bfloat16:
        bits |= bits + bits.intrinsic("ctpop") % 2  # An odd count takes the first zero along.
    mask = code.variable(bits)
    with code.forever() as leave:
        leave.unless(mask.value.is_not_zero())
        steps, rows = [], []
        for _ in range(operands.depths_at_once):
            k = mask.value.lowest_bit()
            mask.value &= mask.value - 1
            across = k // panel * (left.panel_stride - panel) + k
            steps.append(k * panel if operands.transposed else across)
            rows.append(weights + k * panel)
        vectors = operands.right_vectors(code, rows, len(targets[0][1]))
        for start, (_, sums) in zip(starts, targets, strict=True):
            places = [start + step for step in steps]
            if left.is_bfloat16:
                value = bfloat16.broadcast_pair(code, *places)
            else:
                value = code.vector(places[0][0])
            for vector, total in zip(vectors, sums, strict=True):
                total.value = operands.multiply_add(code, value, vector, total.value)
