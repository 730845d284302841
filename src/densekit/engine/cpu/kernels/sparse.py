"""Products that visit only the inputs that are not zero: sparse matrices, and single rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.kernels.copies import vectors_of_row
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.values import DOUBLE, FLOAT, INT32, INT64, Number, Pointer

_GROUP = 8


@dataclass
class _SparseRow:
    values: Pointer
    columns: Pointer
    count: Number

    @classmethod
    def fed(cls, code: KernelCode, row: Number) -> "_SparseRow":
        starts = code.binding.follow(IoBinding.SPARSE_STARTS, INT64) + code.source_row(row)
        values = code.binding.follow(IoBinding.INPUTS, code.real) + starts[0]
        columns = code.binding.follow(IoBinding.SPARSE_COLUMNS, INT32) + starts[0]
        return cls(values, columns, starts[1] - starts[0])


@dataclass(frozen=True)
class DirectForward(Kernel):
    """out = inputs·weights + bias, on row-major weights that need no padding or packing.

    The inputs are the caller's sparse matrix if `fed`, and otherwise a buffer.
    """

    weight_bytes: int
    fed: bool

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        return 0 if self.fed else int(arguments["depth"]) * (simd.dtype.itemsize + 4)

    def emit(
        self,
        code: KernelCode,
        inputs: Grid,
        weights: Pointer,
        stride: Number,
        bias: Pointer,
        out: Grid,
        depth: Number,
        width: Number,
    ) -> None:
        weights = weights.cast(DOUBLE if self.weight_bytes == 8 else FLOAT)
        for row in code.rows():
            sparse = _SparseRow.fed(code, row) if self.fed else _list(code, inputs, row, depth)
            for column in code.range(0, width, code.lanes):
                out.at(row, column).store((bias + column).load())
            for start in code.range(0, sparse.count, _GROUP):
                terms = []
                for i in range(_GROUP):
                    entry = (start + i).at_most(sparse.count - 1)
                    value = (start + i < sparse.count).choose(sparse.values[entry], 0)
                    terms.append(
                        (code.vector(value), weights + sparse.columns[entry].to(INT64) * stride)
                    )
                for column, mask in vectors_of_row(code, width):
                    parts = [x * (w + column).load(mask).to(code.real) for x, w in terms]
                    # Two chains of sums hide each other's latency.
                    even, odd = (sum(parts[i + 2 :: 2], parts[i]) for i in (0, 1))
                    place = out.at(row, column)
                    place.store(place.load() + (even + odd))


def _list(code: KernelCode, inputs: Grid, row: Number, depth: Number) -> _SparseRow:
    listed = code.workspace.cast(code.real)
    columns, count = (listed + depth).cast(INT32), code.variable(0)
    for k in code.range(0, depth):
        value = inputs.at(row, k)[0]
        listed[count.value], columns[count.value] = value, k.to(INT32)
        count.value += value.equals(0).choose(0, code.integer(1))
    return _SparseRow(listed, columns, count.value)


@dataclass(frozen=True)
class SparseGradient(Kernel):
    """Adds inputsᵀ·deltas to rows `start` to `stop` of a row-major gradient."""

    def emit(
        self,
        code: KernelCode,
        deltas: Grid,
        gradient: Grid,
        width: Number,
        start: Number,
        stop: Number,
    ) -> None:
        for row in code.rows():
            sparse = _SparseRow.fed(code, row)
            for entry in code.range(0, sparse.count):
                k = sparse.columns[entry].to(INT64)
                with code.when((k > start - 1) & (k < stop)):
                    value, target = (
                        code.vector(sparse.values[entry]),
                        gradient.start + k * gradient.row_stride,
                    )
                    for column in code.range(0, width, code.lanes):
                        delta = deltas.at(row, column).load()
                        (target + column).store(value.multiply_add(delta, (target + column).load()))
