"""Products that skip the left operand's zeros, of which ReLU makes half or more.

A tile is one row by a strip of vectors. A bit mask lists which of 64 depths are not zero, and each
of those costs one load per multiply-add, so the 64 rows of the strip must stay in the first-level
cache while all the left operand's rows go by. Sums run in order of depth, as in a dense tile, and
so give the same bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from densekit.engine.cpu.kernel import KernelCode
from densekit.engine.cpu.kernels.tile import Before, Operands, Tile
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.values import INT32, INT64, Number, Pointer

STRIP_VECTORS = 8
_DEPTHS = 64


def scratch_bytes(simd: Simd, n_rows: int, depth: int) -> int:
    """Each row has a strip of partial sums, and a mask for each block of depths."""
    per_row = STRIP_VECTORS * simd.target.vector_bytes + 8 * (depth // _DEPTHS + 1)
    return (n_rows + simd.panel) * per_row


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


def _mask_rows(code: KernelCode, operands: Operands, masks: _Masks) -> None:
    left, lanes = operands.left, min(code.panel, 32)
    for depth in code.range(0, (operands.depth + (_DEPTHS - 1)) // _DEPTHS * _DEPTHS, 32):
        for row in code.range(0, operands.stop - operands.start):
            word = code.integer(0)
            for offset in range(0, 32, lanes):
                inside = depth + offset < operands.depth
                place = left.at(operands.start + row, inside.choose(depth + offset, 0))
                bits = place.cast(code.real, lanes).load().is_not_zero().packed()
                word |= inside.choose(bits, 0) << offset
            masks.at(depth, row).store(word.to(INT32))


def _mask_columns(code: KernelCode, operands: Operands, masks: _Masks) -> None:
    for row in code.range(0, operands.stop - operands.start, code.panel):
        top = operands.left.at(0, operands.start + row).cast(code.real, code.panel)
        for depth in code.range(0, (operands.depth + (_DEPTHS - 1)) // _DEPTHS * _DEPTHS, 32):
            zeros = code.integer(0).to(INT32).spread(code.panel)
            words, bit = (
                code.variable(zeros),
                code.variable(code.integer(1).to(INT32).spread(code.lanes)),
            )
            for k in code.range(depth, (depth + 32).at_most(operands.depth)):
                bits = bit.value.shuffled(bit.value, [i % code.lanes for i in range(code.panel)])
                words.value |= (top + k * code.panel).load().is_not_zero().choose(bits, 0)
                bit.value += bit.value
            masks.at(depth, row).store(words.value)


def skipping_tiles(code: KernelCode, operands: Operands, before: Before | None) -> Iterator[Tile]:
    """Cover the product. A transposed one must start at a panel of the left operand."""
    strip, n_rows = STRIP_VECTORS * code.lanes, operands.stop - operands.start
    stride = (n_rows + (code.panel - 1)) // code.panel * code.panel
    partial_sums = code.workspace.cast(code.real)
    masks = _Masks((partial_sums + n_rows * strip).cast(INT32), stride)
    (_mask_columns if operands.transposed else _mask_rows)(code, operands, masks)
    last = (operands.depth - 1) // _DEPTHS * _DEPTHS
    for column in code.range(0, operands.width, strip):
        vectors_left = (operands.width - column + (code.lanes - 1)) // code.lanes
        for n_vectors in code.cases(
            vectors_left.at_most(STRIP_VECTORS), range(1, STRIP_VECTORS + 1)
        ):
            offsets = [(0, j * code.lanes) for j in range(n_vectors)]
            multiply = partial(_multiply, code, operands, masks, column, offsets)
            for depth in code.range(0, last, _DEPTHS):
                for row in code.range(0, n_rows):
                    saved = partial_sums + row * strip
                    for (_, j), total in zip(offsets, multiply(depth, row, saved), strict=True):
                        (saved + j).store(total)
            for row in code.range(0, n_rows):
                if before:
                    before(operands.start + row, code.integer(1), column)
                sums = partial(multiply, last, row, partial_sums + row * strip)
                yield Tile(operands.start + row, column, offsets, sums)


def _multiply(
    code: KernelCode,
    operands: Operands,
    masks: _Masks,
    column: Number,
    offsets: list[tuple[int, int]],
    depth: Number,
    row: Number,
    saved: Pointer,
) -> list[Number]:
    """Add one block of depths to the saved sums of one row."""
    left, right, panel = operands.left, operands.right, code.panel
    sums = [code.variable(code.vector(0)) for _ in offsets]
    with code.when(depth > 0):
        for (_, j), total in zip(offsets, sums, strict=True):
            total.value = (saved + j).load()
    position = operands.start + row
    values = left.at(depth, position) if operands.transposed else left.at(position, depth)
    corner = right.at(depth, column)
    mask = code.variable(masks.block(depth, row))
    with code.forever() as leave:
        leave.unless(mask.value.is_not_zero())
        k = mask.value.lowest_bit()
        mask.value &= mask.value - 1
        across = k * panel if operands.transposed else k // panel * (left.panel_stride - panel) + k
        value = code.vector(values[across])
        for (_, j), total in zip(offsets, sums, strict=True):
            weights = (corner + right.offset(0, j) + k * panel).load()
            total.value = value.multiply_add(weights, total.value)
    return [total.value for total in sums]
