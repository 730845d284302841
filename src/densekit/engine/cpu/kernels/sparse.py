"""Products that visit only the inputs that are not zero: sparse matrices, and single rows."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from densekit.engine.cpu.compiler.code import Variable
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import DOUBLE, FLOAT, INT32, INT64, Number, Pointer
from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.memory import round_up
from densekit.formulas.expression import Formula

_LEAST_SUMS = 4  # Independent sums hide the multiplier's latency.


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
    """out = formula(inputs·weights + bias), on row-major weights that need no padding or packing.

    The inputs are the caller's sparse matrix if `fed`, and otherwise a buffer. The formula must
    keep zero at zero.
    """

    weight_bytes: int
    fed: bool
    formula: Formula

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        room = round_up(int(arguments["weights"].n_rows), simd.lanes) + simd.lanes
        return 0 if self.fed else room * (simd.dtype.itemsize + 4)

    def emit(self, code: KernelCode, inputs: Grid, weights: Grid, bias: Pointer, out: Grid) -> None:
        depth, stride = weights.height, weights.row_stride
        start = weights.start.cast(DOUBLE if self.weight_bytes == 8 else FLOAT)
        for row in code.rows():
            sparse = _SparseRow.fed(code, row) if self.fed else _list(code, inputs, row, depth)
            for column, n_vectors, mask in _strips(code, out.width):
                sums = _weighted_rows(code, sparse, start + column, stride, n_vectors, mask)
                for j, total in enumerate(sums):
                    z = total + (bias + column + j * code.lanes).load()
                    out.at(row, column + j * code.lanes).store(code.evaluate(self.formula, z, z)[0])


def _strips(code: KernelCode, width: Number) -> Iterator[tuple[Number, int, Number | None]]:
    """Cover a row with strips of ever fewer vectors: each one's column, size and mask."""
    start, n_vectors = code.integer(0), 4 * code.simd.target.tile_vectors
    while n_vectors:
        stop = width - width % (n_vectors * code.lanes)
        for column in code.range(start, stop, n_vectors * code.lanes):
            yield column, n_vectors, None
        start, n_vectors = stop, n_vectors // 2
    with code.when(start < width):
        yield start, 1, (width - start).first_lanes(code.lanes)


def _weighted_rows(
    code: KernelCode,
    sparse: _SparseRow,
    weights: Pointer,
    stride: Number,
    n_vectors: int,
    mask: Number | None,
) -> list[Number]:
    """Return a strip of the sum of the weights' rows, each times its input."""
    n_chains = max(_LEAST_SUMS // n_vectors, 1)
    chains = [[code.variable(code.vector(0)) for _ in range(n_vectors)] for _ in range(n_chains)]

    def add(entry: Number, sums: list[Variable]) -> None:
        value = code.vector(sparse.values[entry])
        row = weights + sparse.columns[entry].to(INT64) * stride
        for j, total in enumerate(sums):
            vector = (row + j * code.lanes).load(mask).to(code.real)
            total.value = value.multiply_add(vector, total.value)

    whole = sparse.count - sparse.count % n_chains
    for entry in code.range(0, whole, n_chains):
        for i, sums in enumerate(chains):
            add(entry + i, sums)
    for entry in code.range(whole, sparse.count):
        add(entry, chains[0])
    return [
        reduce(operator.add, (total.value for total in each)) for each in zip(*chains, strict=True)
    ]


def _list(code: KernelCode, inputs: Grid, row: Number, depth: Number) -> _SparseRow:
    """List a buffer's row in the workspace, without its padding, which an overflow can spoil."""
    lanes, count = code.lanes, code.variable(0)
    listed = code.workspace.cast(code.real)
    columns = (listed + (depth + (2 * lanes - 1)) // lanes * lanes).cast(INT32)
    for k in code.range(0, depth, lanes):
        place = inputs.at(row, k)
        if code.simd.target.has("avx512f"):
            values = place.load()
            kept = values.is_not_zero() & (depth - k).first_lanes(lanes)
            (listed + count.value).store(values.compressed(kept))
            (columns + count.value).store(k.counting(lanes).compressed(kept))
            count.value += kept.packed().intrinsic("ctpop")
            continue
        for i in range(lanes):
            listed[count.value], columns[count.value] = place[i], (k + i).to(INT32)
            count.value += (place[i].is_not_zero() & (k + i < depth)).choose(code.integer(1), 0)
    return _SparseRow(listed, columns, count.value)


class SparseGradient(Kernel):
    """Adds inputsᵀ·deltas to rows `start` to `stop` of a row-major gradient."""

    def emit(
        self, code: KernelCode, deltas: Grid, gradient: Grid, start: Number, stop: Number
    ) -> None:
        for row in code.rows():
            sparse = _SparseRow.fed(code, row)
            for entry in code.range(0, sparse.count):
                k = sparse.columns[entry].to(INT64)
                with code.when((k > start - 1) & (k < stop)):
                    value = code.vector(sparse.values[entry])
                    target = gradient.start + k * gradient.row_stride
                    for column in code.range(0, deltas.width, code.lanes):
                        delta = deltas.at(row, column).load()
                        (target + column).store(value.multiply_add(delta, (target + column).load()))
