"""Copies between the caller's plain arrays and the engine's matrices, and among those."""

from collections.abc import Iterator
from dataclasses import dataclass

from densekit.engine.cpu.compiler.values import BYTE, DOUBLE, FLOAT, Number, Pointer, transposed
from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.kernels.tile import Prefetch

_LINES_AHEAD, _MOST_ROWS_AHEAD = 64, 8  # How far ahead a gather fetches.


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


def prefetch_rows(code: KernelCode, ahead: Number, n_inputs: Number, width: Number) -> Prefetch:
    """Return code for a first layer's tiles that hides the wait for shuffled rows behind them.

    Each panel of the result takes its share of the cache lines in a coming row and its target.
    """
    binding, n_panels = code.binding, (width + (code.panel - 1)) // code.panel
    arrays = []
    for word, row_bytes in (
        (IoBinding.INPUTS, n_inputs * binding[IoBinding.INPUT_BYTES]),
        (IoBinding.TARGETS, binding[IoBinding.TARGET_WIDTH] * code.simd.dtype.itemsize),
    ):
        # A row may start anywhere in a line, and a masked load waits for all the lines it spans.
        n_lines = (row_bytes > 8).choose((row_bytes + 63) // 64 + 1, row_bytes.at_most(1))
        share = (n_lines + n_panels - 1) // n_panels
        arrays.append((binding.follow(word, BYTE), row_bytes, n_lines, share))

    def emit(first: Number, n_rows: Number, column: Number, n_columns: Number) -> None:
        start, stop = column // code.panel, (column + n_columns + (code.panel - 1)) // code.panel
        with code.when(ahead > 0):
            for row in code.range(first + ahead, first + ahead + n_rows):
                source = code.source_row(row)
                for array, row_bytes, n_lines, share in arrays:
                    for line in code.range(start * share, (stop * share).at_most(n_lines)):
                        (array + source * row_bytes + line * 64).prefetch()

    return emit


class FiniteCheck:
    """Notes in the binding whether any of some vectors is not finite."""

    def __init__(self, code: KernelCode) -> None:
        self._code, self._poison = code, code.variable(code.vector(0).reinterpreted())

    def add(self, values: Number) -> None:
        self._poison.value |= (values - values).reinterpreted()

    def report(self) -> None:
        code = self._code
        with code.when(self._poison.value.equals(0).choose(0, code.vector(1)).total() > 0):
            code.binding[IoBinding.NOT_FINITE] = code.integer(1)


def rows_in_place(code: KernelCode, width: Number) -> Grid:
    """Return the caller's rows of this block, which must be in order and of the working type."""
    start = code.binding.follow(IoBinding.INPUTS, code.real) + code.step("start") * width
    return Grid(start, width, code.integer(code.panel), code.n_rows, width, code.panel)


class Gather(Kernel):
    """Copies the batch's input rows, in either float type, and notes any that are not finite."""

    def emit(self, code: KernelCode, out: Grid) -> None:
        check, width = FiniteCheck(code), out.width
        untyped = code.binding.follow(IoBinding.INPUTS, code.real)
        for inputs in _as_either_float(code, untyped, code.binding[IoBinding.INPUT_BYTES]):
            per_line = 8 if inputs.element == DOUBLE else 16
            ahead = code.integer(_LINES_AHEAD * per_line) // width
            ahead = ahead.at_least(2).at_most(_MOST_ROWS_AHEAD)
            for row in code.rows():
                source, coming = (inputs + code.source_row(row + i) * width for i in (0, ahead))
                (coming + (width - 1)).prefetch()
                for column, mask in vectors_of_row(code, width):
                    for j in range(0, code.lanes, per_line):
                        (coming + column + j).prefetch()
                    values = (source + column).load(mask).to(code.real)
                    check.add(values)
                    out.at(row, column).store(values)
        check.report()


class Pack(Kernel):
    """Copies a plain array of either float type."""

    def emit(self, code: KernelCode, source: Pointer, n_bytes: Number, out: Grid) -> None:
        for values in _as_either_float(code, source, n_bytes):
            for row in code.range(0, out.height):
                for column, mask in vectors_of_row(code, out.width):
                    vector = (values + row * out.width + column).load(mask)
                    out.at(row, column).store(vector.to(code.real))


class CheckFinite(Kernel):
    """Notes whether any of `size` values, a whole number of vectors, is not finite."""

    def emit(self, code: KernelCode, values: Pointer, size: Number) -> None:
        check = FiniteCheck(code)
        for i in code.range(0, size, code.lanes):
            check.add((values + i).load())
        check.report()


class Unpack(Kernel):
    """The reverse of Pack. It does nothing once a value that is not finite has been noted."""

    def emit(self, code: KernelCode, source: Grid, out: Pointer) -> None:
        height, width = source.height, source.width
        whole = width - width % code.lanes
        with code.when(code.binding[IoBinding.NOT_FINITE].equals(0)):
            for row in code.range(0, height):
                for column in code.range(0, whole, code.lanes):
                    (out + row * width + column).store(source.at(row, column).load())
                for column in code.range(whole, width):
                    out[row * width + column] = source.at(row, column)[0]


@dataclass(frozen=True)
class Scatter(Kernel):
    """Writes factor · source to the caller's outputs, or adds it if `adds`.

    Their rows are `stride` apart, and the first column written is `offset`.
    """

    adds: bool = False

    def emit(
        self, code: KernelCode, source: Grid, stride: Number, offset: Number, factor: Pointer
    ) -> None:
        outputs = code.binding.follow(IoBinding.OUTPUTS, code.real) + offset
        scale, start = code.vector(factor[0]), code.step("start")
        for row in code.rows():
            out = outputs + (start + row) * stride
            for column, mask in vectors_of_row(code, source.width):
                vector, place = source.at(row, column).load() * scale, out + column
                # Masked stores are slow on AMD's AVX2, and stall a load that overlaps them.
                if mask is None or (code.simd.target.has("avx512f") and not self.adds):
                    place.store(vector + place.load() if self.adds else vector, mask)
                    continue
                for j in code.range(column, source.width):
                    value = source.at(row, j)[0] * scale.lane(0)
                    out[j] = value + out[j] if self.adds else value


class Convert(Kernel):
    """out = source, in another type of float."""

    def emit(self, code: KernelCode, source: Grid, out: Grid) -> None:
        for column in code.range(0, source.width, code.lanes):
            for row in code.range(0, source.height):
                out.at(row, column).store(source.at(row, column).load())


class Transpose(Kernel):
    """out = sourceᵀ, in squares of one vector a side."""

    def emit(self, code: KernelCode, source: Grid, out: Grid) -> None:
        lanes, panel = code.lanes, code.panel
        for top in code.range(0, source.height, panel):
            for column in code.range(0, source.width, lanes):
                for row in code.range(top, (top + panel).at_most(source.height), lanes):
                    corner, mirror = source.at(row, column), out.at(column, row)
                    vectors = [(corner + i * panel).load() for i in range(lanes)]
                    for i, vector in enumerate(transposed(vectors)):
                        (mirror + i * panel).store(vector)


class ClearOddRow(Kernel):
    """Follows an odd number of rows with one of zeros, for products that take rows in pairs."""

    def emit(self, code: KernelCode, out: Grid) -> None:
        with code.when((code.n_rows % 2).equals(1)):
            for column in code.range(0, out.width, code.lanes):
                out.at(code.first_row + code.n_rows, column).store(code.vector(0))
