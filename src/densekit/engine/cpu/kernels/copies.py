"""Moving rows between the caller's plain arrays and the engine's buffers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from densekit.engine.cpu.kernel import Double, Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.values import BYTE, DOUBLE, FLOAT, Number, Pointer

_ROWS_AHEAD = 8


def vectors_of_row(code: KernelCode, width: Number) -> Iterator[tuple[Number, Number | None]]:
    """Cover a row that has no padding: each whole vector's column, then the rest with a mask."""
    whole = width - width % code.lanes
    for column in code.range(0, whole, code.lanes):
        yield column, None
    with code.when(whole < width):
        yield whole, (width - whole).first_lanes(code.lanes)


def _as_either_float(code: KernelCode, source: Pointer, n_bytes: Number) -> Iterator[Pointer]:
    for double in code.either(n_bytes.equals(8)):
        yield source.cast(DOUBLE if double else FLOAT)


def prefetch_rows(
    code: KernelCode, ahead: Number, n_inputs: Number, width: Number, tile_width: int
) -> Callable[[Number, Number, Number], None]:
    """Return code for a first layer's tiles that hides the wait for shuffled rows behind them.

    Each strip of the result takes its share of the cache lines in a coming row and its target.
    """
    binding, n_strips = code.binding, (width + (tile_width - 1)) // tile_width
    row_bytes = n_inputs * binding[IoBinding.INPUT_BYTES]
    part = (row_bytes // 64 + n_strips) // n_strips * 64
    target_bytes = binding[IoBinding.TARGET_WIDTH] * code.simd.dtype.itemsize

    def emit(first: Number, n_rows: Number, column: Number) -> None:
        start = column // tile_width * part
        stop = (start + part).at_most(row_bytes + 63)
        with code.when((ahead > 0) & (start < stop)):
            for row in code.range(first + ahead, first + ahead + n_rows):
                source = code.source_row(row)
                inputs = binding.follow(IoBinding.INPUTS, BYTE) + source * row_bytes
                for offset in code.range(start, stop, 64):
                    (inputs + offset.at_most(row_bytes - 1)).prefetch(2)
                with code.when(column.equals(0) & (target_bytes > 0)):
                    target = binding.follow(IoBinding.TARGETS, BYTE) + source * target_bytes
                    target.prefetch(2)
                    (target + (target_bytes - 1)).prefetch(2)

    return emit


@dataclass(frozen=True)
class Gather(Kernel):
    """Copies the batch's input rows, in either float type, and notes any that are not finite."""

    def emit(self, code: KernelCode, out: Grid, width: Number) -> None:
        poison = code.variable(code.vector(0).reinterpreted())
        untyped = code.binding.follow(IoBinding.INPUTS, code.real)
        for inputs in _as_either_float(code, untyped, code.binding[IoBinding.INPUT_BYTES]):
            for row in code.rows():
                source = inputs + code.source_row(row) * width
                coming = (inputs + code.source_row(row + _ROWS_AHEAD) * width).cast(BYTE)
                for offset in code.range(0, width * code.binding[IoBinding.INPUT_BYTES] + 63, 64):
                    (coming + offset).prefetch()
                for column, mask in vectors_of_row(code, width):
                    values = (source + column).load(mask).to(code.real)
                    poison.value |= (values - values).reinterpreted()
                    out.at(row, column).store(values)
        with code.when(poison.value.equals(0).choose(0, code.vector(1)).total() > 0):
            code.binding[IoBinding.NOT_FINITE] = code.integer(1)


@dataclass(frozen=True)
class Pack(Kernel):
    """Copies a plain (height, width) array of either float type."""

    def emit(
        self,
        code: KernelCode,
        source: Pointer,
        n_bytes: Number,
        out: Grid,
        height: Number,
        width: Number,
    ) -> None:
        for values in _as_either_float(code, source, n_bytes):
            for row in code.range(0, height):
                for column, mask in vectors_of_row(code, width):
                    vector = (values + row * width + column).load(mask)
                    out.at(row, column).store(vector.to(code.real))


@dataclass(frozen=True)
class Scatter(Kernel):
    """Writes factor · source to the caller's outputs, or adds it if `add` is 1.

    Their rows are `stride` apart, and the first column written is `offset`.
    """

    def emit(
        self,
        code: KernelCode,
        source: Grid,
        width: Number,
        stride: Number,
        offset: Number,
        factor: Double,
        add: Number,
    ) -> None:
        outputs = code.binding.follow(IoBinding.OUTPUTS, code.real) + offset
        scale = code.vector(factor)
        for adding in code.either(add.equals(1)):
            for row in code.rows():
                out = outputs + code.position(row) * stride
                whole = width - width % code.lanes
                for column in code.range(0, whole, code.lanes):
                    vector = source.at(row, column).load() * scale
                    (out + column).store(vector + (out + column).load() if adding else vector)
                for column in code.range(whole, width):  # Masked stores are slow on AMD.
                    value = source.at(row, column)[0] * scale.lane(0)
                    out[column] = value + out[column] if adding else value
