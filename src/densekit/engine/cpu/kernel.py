"""The contract between a kernel and the plans that call it.

A kernel is a frozen dataclass whose fields decide its code. The annotations of its `emit` method
declare its run-time arguments: matrices with their sizes, addresses and integers. It works on
`code.n_rows` rows from `code.first_row` of its buffers, checks no bounds, may load and store whole
vectors of padding, and must keep padding zero.

A Grid may be bound to a matrix in bfloat16. That makes a variant of the kernel, whose vector loads
from it widen and whose vector stores round.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from densekit.engine.cpu.compiler.bfloat16 import Bfloat16Pointer
from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import DOUBLE, INT64, VOID, Number, Pointer
from densekit.engine.cpu.memory import Matrix
from densekit.engine.learner import STEP
from densekit.engine.samples import Inputs, SparseRows
from densekit.spec.arrays import Array


class IoBinding(IntEnum):
    """The words that say where the caller's arrays are. An absent array has address 0."""

    INPUTS = 0
    INPUT_BYTES = 1  # 4 or 8 a value.
    SPARSE_COLUMNS = 2
    SPARSE_STARTS = 3
    ORDER = 4
    TARGETS = 5
    TARGET_WIDTH = 6
    WEIGHTS = 7
    OUTPUTS = 8
    NOT_FINITE = 9  # Set by a kernel that may have met such an input.
    N_POSITIONS = 10  # The length of the order, or else the number of rows.
    GRADIENTS = 11


def bind_inputs(binding: Array, inputs: Inputs) -> Array:
    """Bind the inputs, and return the array that IoBinding.INPUTS must point to."""
    if isinstance(inputs, SparseRows):
        binding[IoBinding.SPARSE_COLUMNS] = inputs.columns.ctypes.data
        binding[IoBinding.SPARSE_STARTS] = inputs.starts.ctypes.data
        return inputs.values
    binding[IoBinding.INPUT_BYTES] = inputs.itemsize
    return inputs


@dataclass(frozen=True)
class Grid:
    """A Matrix as a kernel sees it."""

    start: Pointer
    row_stride: Number
    panel_stride: Number
    height: Number
    width: Number
    panel: int

    @property
    def is_bfloat16(self) -> bool:
        return isinstance(self.start, Bfloat16Pointer)

    def at(self, row: Number | int, column: Number) -> Pointer:
        return self.start + self.offset(0, column) + self.row_stride * row

    def offset(self, rows: int, columns: Number | int) -> Number:
        """Return the distance down and across from an element at the start of a panel."""
        across = self.panel_stride * (columns // self.panel) + columns % self.panel
        return across + self.row_stride * rows

    def panelled(self) -> "Grid":
        """Tell the compiler the row stride of a matrix that is known to be panelled."""
        return replace(self, row_stride=self.row_stride.like(self.panel))


def step_word(name: str) -> int:
    """Return the position of a STEP field, in words."""
    assert STEP.fields is not None
    return int(STEP.fields[name][1]) // 8


class KernelCode(Code):
    """The code of one kernel, with what every kernel is given."""

    def __init__(self, simd: Simd) -> None:
        super().__init__(simd, n_pointers=4, n_integers=2, result=VOID)
        self.arguments, self.binding, self._step, self.workspace = self.pointers
        self.first_row, self.n_rows = self.integers

    def step(self, name: str, offset: int = 0) -> Number:
        element = INT64 if STEP[name] == np.int64 else DOUBLE
        return self._step.cast(element)[step_word(name) + offset]

    def rows(self, step: int = 1) -> Iterator[Number]:
        return self.range(self.first_row, self.first_row + self.n_rows, step)

    def source_row(self, row: Number) -> Number:
        """Return the row of the caller's arrays that a buffer's row stands for.

        Rows past the job's end repeat the last.
        """
        last = self.binding[IoBinding.N_POSITIONS] - 1
        order = self.binding.follow(IoBinding.ORDER, INT64)
        found = self.variable((self.step("start") + row).at_most(last))
        with self.when(order.is_set()):
            found.value = order[found.value]
        return found.value


class KernelCall(NamedTuple):
    kernel: "Kernel"
    words: list[int]
    arguments: dict[str, Any]  # Also keeps the memory behind the addresses alive.


@dataclass(frozen=True)
class Kernel:
    emit: ClassVar[Callable[..., None]]
    in_bfloat16: tuple[str, ...] = field(default=(), kw_only=True)  # Set by binding arguments.

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        """Return how much of `code.workspace`, the thread's own memory, a call may overwrite."""
        return 0

    def build(self, simd: Simd) -> Code:
        code = KernelCode(simd)
        words, position = code.arguments, 0
        arguments: dict[str, Any] = {}
        for name, kind in _declared(type(self).emit):
            if kind is Grid:
                start = words.follow(position, code.real)
                if name in self.in_bfloat16:
                    start = Bfloat16Pointer(code, start)
                down, across, height, width = (words[position + i] for i in (1, 2, 3, 4))
                arguments[name] = Grid(start, down, across, height, width, code.panel)
            elif kind is Pointer:
                arguments[name] = words.follow(position, code.real)
            else:
                arguments[name] = words[position]
            position += 5 if kind is Grid else 1
        self.emit(code, **arguments)
        code.builder.ret_void()
        return code

    def __call__(self, **arguments: Any) -> KernelCall:
        """Bind arguments: a Matrix for a Grid, and a Matrix, an array or None for a Pointer."""
        words: list[int] = []
        in_bfloat16: tuple[str, ...] = ()
        for name, kind in _declared(type(self).emit):
            value = arguments[name]
            if kind is Grid:
                words += value.address, value.row_stride, value.panel_stride
                words += value.n_rows, value.n_columns
                if value.is_bfloat16:
                    in_bfloat16 += (name,)
            elif kind is Number:
                words.append(value)
            elif isinstance(value, Matrix):
                words.append(value.address)
            else:
                words.append(0 if value is None else value.ctypes.data)
        kernel = replace(self, in_bfloat16=in_bfloat16) if in_bfloat16 else self
        return KernelCall(kernel, words, arguments)


@cache
def _declared(emit: Callable[..., None]) -> list[tuple[str, type]]:
    kinds = Grid, Pointer, Number
    return [(name, kind) for name, kind in emit.__annotations__.items() if kind in kinds]
