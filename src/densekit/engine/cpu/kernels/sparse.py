"""Products that visit only the inputs that are not zero: sparse matrices, and single rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from densekit.engine.cpu.kernel import Feed, Frame, Grid, Kernel
from densekit.engine.cpu.kernels.copies import vectors_of_row
from densekit.engine.cpu.target import Machine
from densekit.engine.cpu.values import DOUBLE, FLOAT, INT32, INT64, Number, Pointer

_GROUP = 8


@dataclass
class _SparseRow:
    values: Pointer
    columns: Pointer
    count: Number

    @classmethod
    def fed(cls, frame: Frame, row: Number) -> "_SparseRow":
        starts = frame.feed.follow(Feed.SPARSE_STARTS, INT64) + frame.source_row(row)
        values = frame.feed.follow(Feed.INPUTS, frame.real) + starts[0]
        columns = frame.feed.follow(Feed.SPARSE_COLUMNS, INT32) + starts[0]
        return cls(values, columns, starts[1] - starts[0])


@dataclass(frozen=True)
class DirectForward(Kernel):
    """out = inputs·weights + bias, on row-major weights that need no padding or packing.

    The inputs are the caller's sparse matrix if `fed`, and otherwise a buffer.
    """

    weight_bytes: int
    fed: bool

    def workspace_bytes(self, machine: Machine, arguments: Mapping[str, Any], n_rows: int) -> int:
        return 0 if self.fed else int(arguments["depth"]) * (machine.dtype.itemsize + 4)

    def emit(
        self,
        frame: Frame,
        inputs: Grid,
        weights: Pointer,
        stride: Number,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        weights = weights.cast(DOUBLE if self.weight_bytes == 8 else FLOAT)
        for row in frame.rows():
            sparse = _SparseRow.fed(frame, row) if self.fed else _list(frame, inputs, row, depth)
            for column in frame.range(0, width, frame.lanes):
                out.at(row, column).store((bias + column).load())
            for start in frame.range(0, sparse.count, _GROUP):
                terms = []
                for i in range(_GROUP):
                    entry = (start + i).at_most(sparse.count - 1)
                    value = (start + i < sparse.count).choose(sparse.values[entry], 0)
                    terms.append(
                        (frame.vector(value), weights + sparse.columns[entry].to(INT64) * stride)
                    )
                for column, mask in vectors_of_row(frame, width):
                    parts = [x * (w + column).load(mask).to(frame.real) for x, w in terms]
                    # Two chains of sums hide each other's latency.
                    even, odd = (sum(parts[i + 2 :: 2], parts[i]) for i in (0, 1))
                    place = out.at(row, column)
                    place.store(place.load() + (even + odd))


def _list(frame: Frame, inputs: Grid, row: Number, depth: Number) -> _SparseRow:
    listed = frame.workspace.cast(frame.real)
    columns, count = (listed + depth).cast(INT32), frame.variable(0)
    for k in frame.range(0, depth):
        value = inputs.at(row, k)[0]
        listed[count.value], columns[count.value] = value, k.to(INT32)
        count.value += value.equals(0).choose(0, frame.integer(1))
    return _SparseRow(listed, columns, count.value)


@dataclass(frozen=True)
class SparseGradient(Kernel):
    """Adds inputsᵀ·deltas to rows `start` to `stop` of a row-major gradient."""

    def emit(
        self, frame: Frame, deltas: Grid, gradient: Grid, width: Number, start: Number, stop: Number
    ) -> None:
        for row in frame.rows():
            sparse = _SparseRow.fed(frame, row)
            for entry in frame.range(0, sparse.count):
                k = sparse.columns[entry].to(INT64)
                with frame.when((k > start - 1) & (k < stop)):
                    value, target = (
                        frame.vector(sparse.values[entry]),
                        gradient.start + k * gradient.row_stride,
                    )
                    for column in frame.range(0, width, frame.lanes):
                        delta = deltas.at(row, column).load()
                        (target + column).store(value.multiply_add(delta, (target + column).load()))
