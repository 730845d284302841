"""Products that skip the left operand's zeros, of which ReLU makes half or more.

A tile is one row by a strip of vectors. A bit mask lists which of 64 depths are not zero, and each
of those costs one load per multiply-add, so the 64 rows of the strip must stay in the first-level
cache while all the left operand's rows go by. Sums run in order of depth, as in a dense tile, and
so give the same bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from densekit.engine.cpu.kernel import Frame
from densekit.engine.cpu.kernels.tile import Before, Operands, Tile
from densekit.engine.cpu.target import Machine
from densekit.engine.cpu.values import INT32, INT64, Number, Pointer

STRIP_VECTORS = 8
_DEPTHS = 64


def scratch_bytes(machine: Machine, n_rows: int, depth: int) -> int:
    """Each row has a strip of partial sums, and a mask for each block of depths."""
    per_row = STRIP_VECTORS * machine.target.vector_bytes + 8 * (depth // _DEPTHS + 1)
    return (n_rows + machine.panel) * per_row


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


def _mask_rows(frame: Frame, operands: Operands, masks: _Masks) -> None:
    left, lanes = operands.left, min(frame.panel, 32)
    for depth in frame.range(0, (operands.depth + (_DEPTHS - 1)) // _DEPTHS * _DEPTHS, 32):
        for row in frame.range(0, operands.stop - operands.start):
            word = frame.integer(0)
            for offset in range(0, 32, lanes):
                inside = depth + offset < operands.depth
                place = left.at(operands.start + row, inside.choose(depth + offset, 0))
                bits = place.cast(frame.real, lanes).load().is_not_zero().packed()
                word |= inside.choose(bits, 0) << offset
            masks.at(depth, row).store(word.to(INT32))


def _mask_columns(frame: Frame, operands: Operands, masks: _Masks) -> None:
    for row in frame.range(0, operands.stop - operands.start, frame.panel):
        top = operands.left.at(0, operands.start + row).cast(frame.real, frame.panel)
        for depth in frame.range(0, (operands.depth + (_DEPTHS - 1)) // _DEPTHS * _DEPTHS, 32):
            zeros = frame.integer(0).to(INT32).spread(frame.panel)
            words, bit = (
                frame.variable(zeros),
                frame.variable(frame.integer(1).to(INT32).spread(frame.lanes)),
            )
            for k in frame.range(depth, (depth + 32).at_most(operands.depth)):
                bits = bit.value.shuffled(bit.value, [i % frame.lanes for i in range(frame.panel)])
                words.value |= (top + k * frame.panel).load().is_not_zero().choose(bits, 0)
                bit.value += bit.value
            masks.at(depth, row).store(words.value)


def skipping_tiles(frame: Frame, operands: Operands, before: Before | None) -> Iterator[Tile]:
    """Cover the product. A transposed one must start at a panel of the left operand."""
    strip, n_rows = STRIP_VECTORS * frame.lanes, operands.stop - operands.start
    stride = (n_rows + (frame.panel - 1)) // frame.panel * frame.panel
    partial_sums = frame.workspace.cast(frame.real)
    masks = _Masks((partial_sums + n_rows * strip).cast(INT32), stride)
    (_mask_columns if operands.transposed else _mask_rows)(frame, operands, masks)
    last = (operands.depth - 1) // _DEPTHS * _DEPTHS
    for column in frame.range(0, operands.width, strip):
        vectors_left = (operands.width - column + (frame.lanes - 1)) // frame.lanes
        for n_vectors in frame.cases(
            vectors_left.at_most(STRIP_VECTORS), range(1, STRIP_VECTORS + 1)
        ):
            offsets = [(0, j * frame.lanes) for j in range(n_vectors)]
            multiply = partial(_multiply, frame, operands, masks, column, offsets)
            for depth in frame.range(0, last, _DEPTHS):
                for row in frame.range(0, n_rows):
                    saved = partial_sums + row * strip
                    for (_, j), total in zip(offsets, multiply(depth, row, saved), strict=True):
                        (saved + j).store(total)
            for row in frame.range(0, n_rows):
                if before:
                    before(operands.start + row, frame.integer(1), column)
                sums = partial(multiply, last, row, partial_sums + row * strip)
                yield Tile(operands.start + row, column, offsets, sums)


def _multiply(
    frame: Frame,
    operands: Operands,
    masks: _Masks,
    column: Number,
    offsets: list[tuple[int, int]],
    depth: Number,
    row: Number,
    saved: Pointer,
) -> list[Number]:
    """Add one block of depths to the saved sums of one row."""
    left, right, panel = operands.left, operands.right, frame.panel
    sums = [frame.variable(frame.vector(0)) for _ in offsets]
    with frame.when(depth > 0):
        for (_, j), total in zip(offsets, sums, strict=True):
            total.value = (saved + j).load()
    position = operands.start + row
    values = left.at(depth, position) if operands.transposed else left.at(position, depth)
    corner = right.at(depth, column)
    mask = frame.variable(masks.block(depth, row))
    with frame.forever() as leave:
        leave.unless(mask.value.is_not_zero())
        k = mask.value.lowest_bit()
        mask.value &= mask.value - 1
        across = k * panel if operands.transposed else k // panel * (left.panel_stride - panel) + k
        value = frame.vector(values[across])
        for (_, j), total in zip(offsets, sums, strict=True):
            weights = (corner + right.offset(0, j) + k * panel).load()
            total.value = value.multiply_add(weights, total.value)
    return [total.value for total in sums]
