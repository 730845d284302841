"""The compiled loops that call kernels, so that no Python runs between steps or blocks of rows."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from densekit.engine.cpu.compiler.builtin import BuiltinCode, builtin
from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import address_of
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import DOUBLE, INT32, INT64, VOID, Number, Pointer, call
from densekit.engine.cpu.kernel import IoBinding, KernelCall, step_word
from densekit.engine.cpu.memory import aligned_zeros, round_up
from densekit.engine.learner import STEP
from densekit.engine.threads import share
from densekit.spec.arrays import Array

_STEP_WORDS = STEP.itemsize // 8
_LINE_WORDS = 16  # Counters that threads fight over each get a pair of cache lines.
_SPINS_BEFORE_YIELDING = 200
_WORD = np.dtype(np.int64)


class CallList:
    """Calls in memory: for each its kernel's address, its length in words and its arguments."""

    def __init__(self, calls: Sequence[KernelCall], simd: Simd, most_rows: int) -> None:
        words: list[int] = []
        self.workspace_words = 0
        for kernel, own_words, arguments in calls:
            words += address_of(kernel, simd), len(own_words) + 2, *own_words
            n_bytes = kernel.workspace_bytes(simd, arguments, most_rows)
            self.workspace_words = max(self.workspace_words, round_up(n_bytes, 128) // 8)
        self._calls = calls
        self._words = np.array([*words, 0], np.int64)
        self.address: int = self._words.ctypes.data
        self.end = self.address + 8 * len(words)  # An empty list.


def _call_all(code: Code, calls: Pointer, *given: Pointer | Number) -> None:
    """`given` is the binding, the step, the workspace, the first row and the number of rows."""
    signature = ir.FunctionType(VOID, [calls.ir.type] * 4 + [INT64] * 2)
    position = code.variable(0)
    with code.forever() as leave:
        current = calls + position.value
        leave.unless(current[0] > 0)
        kernel = code.builder.inttoptr(current[0].ir, signature.as_pointer())
        code.builder.call(kernel, [(current + 2).ir, *(value.ir for value in given)])
        position.value += current[1]


class _RowHeader(IntEnum):
    """What follows the IoBinding in a row loop's words."""

    PROLOGUE = len(IoBinding)
    CALLS = auto()
    BLOCK_ROWS = auto()
    WORKSPACE = auto()


def run_rows(
    code: BuiltinCode, words: Pointer, arrays: Sequence[Pointer], start: Number, stop: Number
) -> Number:
    """Emit the loop whose binding is `words`, and return whether an input was not finite."""
    words[IoBinding.INPUTS], words[IoBinding.OUTPUTS] = (array.address() for array in arrays)
    zero, block = code.integer(0), words[_RowHeader.BLOCK_ROWS]
    words[IoBinding.NOT_FINITE], words[IoBinding.N_POSITIONS] = zero, stop
    step = code.scratch(_STEP_WORDS)
    for name in ("loss_scale", "share"):
        step[step_word(name)] = Number(code.builder, DOUBLE(1))
    given = words, step, words.follow(_RowHeader.WORKSPACE, INT64), zero
    with code.releasing_the_gil():
        _call_all(code, words.follow(_RowHeader.PROLOGUE, INT64), *given, zero)
        for first in code.range(start, stop, block):
            step[step_word("start")] = first
            n_rows = (stop - first).at_most(block)
            _call_all(code, words.follow(_RowHeader.CALLS, INT64), *given, n_rows)
    return words[IoBinding.NOT_FINITE]


@dataclass(frozen=True)
class _RowLoopRoutine:
    def build(self, simd: Simd) -> Code:
        code = BuiltinCode(simd)
        arrays = code.array_argument(0), code.array_argument(1)
        rows = code.integer_argument(2), code.integer_argument(3)
        code.return_integer(run_rows(code, code.words, arrays, *rows))
        return code


class RowLoop:
    """Runs a prologue, then some calls on one block of rows after another.

    `run(inputs, outputs, start, stop)` is true if it may have met an input that is not finite.
    """

    def __init__(
        self, simd: Simd, prologue: list[KernelCall], calls: list[KernelCall], block_rows: int
    ) -> None:
        self._prologue = CallList(prologue, simd, block_rows)
        self._calls = CallList(calls, simd, block_rows)
        self._workspace, workspace = aligned_zeros(self._calls.workspace_words, _WORD)
        self.binding, _ = aligned_zeros(len(IoBinding) + len(_RowHeader), _WORD)
        header = self._prologue.address, self._calls.address, block_rows, workspace
        self.binding[len(IoBinding) :] = header
        self.run = builtin(_RowLoopRoutine(), simd, self.binding)

    def run_prologue(self) -> Any:
        return self.run(self.binding, self.binding, 0, 0)

    def use_prologue(self, wanted: bool) -> None:
        self.binding[_RowHeader.PROLOGUE] = self._prologue.address if wanted else self._prologue.end


class StepTask(NamedTuple):
    """Calls that one thread makes on up to `n_rows` rows of the batch from `first_row`."""

    calls: CallList
    first_row: int
    n_rows: int


@contextmanager
def _flushing_subnormals(code: Code) -> Iterator[None]:
    """Dead units' state decays to subnormal numbers, which are slow. The mode is put back."""
    builder, target = code.builder, code.simd.target
    if target.is_x86:
        saved, changed = (code.scratch(1).cast(INT32) for _ in range(2))
        call(builder, "llvm.x86.sse.stmxcsr", VOID, saved.ir)
        changed[0] = saved[0] | 0x8040  # Flush to zero; denormals are zero.
        call(builder, "llvm.x86.sse.ldmxcsr", VOID, changed.ir)
        yield
        call(builder, "llvm.x86.sse.ldmxcsr", VOID, saved.ir)
    elif target.is_arm:
        mode = Number(builder, call(builder, "llvm.aarch64.get.fpcr", INT64))
        call(builder, "llvm.aarch64.set.fpcr", VOID, (mode | 1 << 24).ir)
        yield
        call(builder, "llvm.aarch64.set.fpcr", VOID, mode.ir)
    else:
        yield


class _StepHeader(IntEnum):
    """What follows the IoBinding in a step loop's words. Three for each StepTask follow it."""

    N_PHASES = len(IoBinding)
    PHASE_STARTS = auto()  # Each phase's first task, then the number of tasks.
    N_THREADS = auto()
    COUNTERS = auto()  # The tasks done, then each task's steps claimed.
    YIELD_FUNCTION = auto()


class _StepCode(BuiltinCode):
    """A step is a few phases in turn, such as tasks over rows and then tasks over parameters.

    Each thread claims its own share of a phase from the front, then others' from the back. A phase
    ends when its tasks are done, not when every thread has arrived, so a thread that has lost its
    core holds the rest up only while it is inside a task.
    """

    def __init__(self, simd: Simd) -> None:
        super().__init__(simd)
        self._steps, self._workspace = self.array_argument(0), self.array_argument(1)
        self._done = self.words.follow(_StepHeader.COUNTERS, INT64)
        n_steps, thread = self.integer_argument(2), self.integer_argument(3)
        with self.releasing_the_gil(), _flushing_subnormals(self):
            self._run_steps(n_steps, thread)
        self.return_integer(self.words[IoBinding.NOT_FINITE])

    def _run_steps(self, n_steps: Number, thread: Number) -> None:
        n_phases, n_threads = self.words[_StepHeader.N_PHASES], self.words[_StepHeader.N_THREADS]
        starts = self.words.follow(_StepHeader.PHASE_STARTS, INT64)
        n_tasks = starts[n_phases]
        for step in self.range(0, n_steps):
            for phase in self.range(0, n_phases):
                self._run_phase(step, starts[phase], starts[phase + 1], n_tasks, thread)
        with self.when(n_threads > 1):
            self._wait(n_steps * n_tasks)

    def _run_phase(
        self, step: Number, first: Number, end: Number, n_tasks: Number, thread: Number
    ) -> None:
        n_threads, count = self.words[_StepHeader.N_THREADS], end - first
        for alone in self.either(n_threads.equals(1)):
            if alone:
                for task in self.range(first, end):
                    self._run(step, task)
                continue
            self._wait(step * n_tasks + first)
            finished = self.variable(0)
            for turn in self.range(0, n_threads):
                owner = (thread + turn) % n_threads
                start, stop = (first + count * (owner + i) // n_threads for i in (0, 1))
                finished.value += self._claim(step, start, stop, turn.equals(0))
            with self.when(finished.value > 0):
                self.builder.atomic_rmw("add", self._done.ir, finished.value.ir, "release")

    def _run(self, step_number: Number, task_number: Number) -> None:
        step = self._steps + step_number * _STEP_WORDS
        task = self.words + (len(IoBinding) + len(_StepHeader)) + task_number * 3
        n_rows = (step[step_word("rows")] - task[1]).at_most(task[2])
        with self.when(n_rows > 0):
            _call_all(
                self, task.follow(0, INT64), self.words, step, self._workspace, task[1], n_rows
            )

    def _claim(self, step: Number, start: Number, stop: Number, own: Number) -> Number:
        """Run tasks until one is taken already. A task's counter holds the steps claimed."""
        builder, count = self.builder, self.variable(0)
        with self.forever() as leave:
            leave.unless(count.value < stop - start)
            task = own.choose(start + count.value, stop - 1 - count.value)
            counter = (self._done + (task + 1) * _LINE_WORDS).ir
            swap = builder.cmpxchg(counter, step.ir, (step + 1).ir, "monotonic")
            leave.unless(Number(builder, builder.extract_value(swap, 1)))
            self._run(step, task)
            count.value += 1
        return count.value

    def _wait(self, n_done: Number) -> None:
        builder, spins = self.builder, self.variable(0)
        with self.forever() as leave:
            done = Number(builder, builder.load_atomic(self._done.ir, "acquire", 8, typ=INT64))
            leave.unless(done < n_done)
            spins.value += 1
            if self.simd.target.is_x86:
                call(builder, "llvm.x86.sse2.pause", VOID)
            with self.when(spins.value > _SPINS_BEFORE_YIELDING):
                kind = ir.FunctionType(INT32, []).as_pointer()
                builder.call(builder.inttoptr(self.words[_StepHeader.YIELD_FUNCTION].ir, kind), [])


@dataclass(frozen=True)
class _StepLoopRoutine:
    def build(self, simd: Simd) -> Code:
        return _StepCode(simd)


@cache
def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


class StepLoop:
    """Runs training steps. Tasks of one phase must write to different memory."""

    def __init__(self, simd: Simd, phases: list[list[StepTask]], n_threads: int) -> None:
        self._tasks = [task for phase in phases for task in phase]
        self._starts = np.cumsum([0, *map(len, phases)], dtype=_WORD)
        self._counters, counters = aligned_zeros((len(self._tasks) + 1) * _LINE_WORDS, _WORD)
        header = [len(phases), self._starts.ctypes.data, n_threads, counters, _yield_function()]
        for calls, first_row, n_rows in self._tasks:
            header += calls.address, first_row, n_rows
        self.binding, _ = aligned_zeros(len(IoBinding) + len(header), _WORD)
        self.binding[len(IoBinding) :] = header
        size = max(task.calls.workspace_words for task in self._tasks)
        self._workspaces = [aligned_zeros(size, _WORD)[0] for _ in range(n_threads)]
        self._run = builtin(_StepLoopRoutine(), simd, self.binding)

    def run(self, steps: Array) -> None:
        """`steps` is a contiguous table of STEPs."""
        self._counters.fill(0)
        share(
            lambda thread: self._run(steps, self._workspaces[thread], len(steps), thread),
            len(self._workspaces),
        )
