"""Moving rows between the caller's plain arrays and the engine's buffers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from densekit.engine.cpu.kernel import Double, Feed, Frame, Grid, Kernel
from densekit.engine.cpu.values import BYTE, DOUBLE, FLOAT, Number, Pointer

_ROWS_AHEAD = 8


def vectors_of_row(frame: Frame, width: Number) -> Iterator[tuple[Number, Number | None]]:
    """Cover a row that has no padding: each whole vector's column, then the rest with a mask."""
    whole = width - width % frame.lanes
    for column in frame.range(0, whole, frame.lanes):
        yield column, None
    with frame.when(whole < width):
        yield whole, (width - whole).first_lanes(frame.lanes)


def _as_either_float(frame: Frame, source: Pointer, n_bytes: Number) -> Iterator[Pointer]:
    for double in frame.either(n_bytes.equals(8)):
        yield source.cast(DOUBLE if double else FLOAT)


def prefetch_rows(
    frame: Frame, ahead: Number, n_inputs: Number, width: Number, tile_width: int
) -> Callable[[Number, Number, Number], None]:
    """Return code for a first layer's tiles that hides the wait for shuffled rows behind them.

    Each strip of the result takes its share of the cache lines in a coming row and its target.
    """
    feed, n_strips = frame.feed, (width + (tile_width - 1)) // tile_width
    row_bytes = n_inputs * feed[Feed.INPUT_BYTES]
    part = (row_bytes // 64 + n_strips) // n_strips * 64
    target_bytes = feed[Feed.TARGET_WIDTH] * frame.machine.dtype.itemsize

    def emit(first: Number, n_rows: Number, column: Number) -> None:
        start = column // tile_width * part
        stop = (start + part).at_most(row_bytes + 63)
        with frame.when((ahead > 0) & (start < stop)):
            for row in frame.range(first + ahead, first + ahead + n_rows):
                source = frame.source_row(row)
                inputs = feed.follow(Feed.INPUTS, BYTE) + source * row_bytes
                for offset in frame.range(start, stop, 64):
                    (inputs + offset.at_most(row_bytes - 1)).prefetch(2)
                with frame.when(column.equals(0) & (target_bytes > 0)):
                    target = feed.follow(Feed.TARGETS, BYTE) + source * target_bytes
                    target.prefetch(2)
                    (target + (target_bytes - 1)).prefetch(2)

    return emit


@dataclass(frozen=True)
class Gather(Kernel):
    """Copies the batch's input rows, in either float type, and notes any that are not finite."""

    def emit(self, frame: Frame, out: Grid, width: Number) -> None:
        poison = frame.variable(frame.vector(0).reinterpreted())
        untyped = frame.feed.follow(Feed.INPUTS, frame.real)
        for inputs in _as_either_float(frame, untyped, frame.feed[Feed.INPUT_BYTES]):
            for row in frame.rows():
                source = inputs + frame.source_row(row) * width
                coming = (inputs + frame.source_row(row + _ROWS_AHEAD) * width).cast(BYTE)
                for offset in frame.range(0, width * frame.feed[Feed.INPUT_BYTES] + 63, 64):
                    (coming + offset).prefetch()
                for column, mask in vectors_of_row(frame, width):
                    values = (source + column).load(mask).to(frame.real)
                    poison.value |= (values - values).reinterpreted()
                    out.at(row, column).store(values)
        with frame.when(poison.value.equals(0).choose(0, frame.vector(1)).total() > 0):
            frame.feed[Feed.NOT_FINITE] = frame.integer(1)


@dataclass(frozen=True)
class Pack(Kernel):
    """Copies a plain (height, width) array of either float type."""

    def emit(
        self,
        frame: Frame,
        source: Pointer,
        n_bytes: Number,
        out: Grid,
        height: Number,
        width: Number,
    ) -> None:
        for values in _as_either_float(frame, source, n_bytes):
            for row in frame.range(0, height):
                for column, mask in vectors_of_row(frame, width):
                    vector = (values + row * width + column).load(mask)
                    out.at(row, column).store(vector.to(frame.real))


@dataclass(frozen=True)
class Scatter(Kernel):
    """Writes factor · source to the caller's outputs, or adds it if `add` is 1.

    Their rows are `stride` apart, and the first column written is `offset`.
    """

    def emit(
        self,
        frame: Frame,
        source: Grid,
        width: Number,
        stride: Number,
        offset: Number,
        factor: Double,
        add: Number,
    ) -> None:
        outputs = frame.feed.follow(Feed.OUTPUTS, frame.real) + offset
        scale = frame.vector(factor)
        for adding in frame.either(add.equals(1)):
            for row in frame.rows():
                out = outputs + frame.position(row) * stride
                whole = width - width % frame.lanes
                for column in frame.range(0, whole, frame.lanes):
                    vector = source.at(row, column).load() * scale
                    (out + column).store(vector + (out + column).load() if adding else vector)
                for column in frame.range(whole, width):  # Masked stores are slow on AMD.
                    value = source.at(row, column)[0] * scale.lane(0)
                    out[column] = value + out[column] if adding else value
