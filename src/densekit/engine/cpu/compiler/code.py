"""One function under construction: its variables, loops and branches."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from densekit.engine.cpu.compiler.elementary import VectorBackend
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import DOUBLE, FLOAT, INT64, POINTER, Number, Pointer
from densekit.formulas.expression import Formula

ENTRY = "entry"


class Variable:
    """A stack slot, which LLVM promotes to a register."""

    def __init__(self, code: "Code", initial: Number) -> None:
        self._builder, self._kind = code.builder, initial.ir.type
        self._slot = code.allocate(self._kind)
        self.value = initial

    @property
    def value(self) -> Number:
        return Number(self._builder, self._builder.load(self._slot, typ=self._kind))

    @value.setter
    def value(self, new: Number) -> None:
        self._builder.store(new.ir, self._slot)


class Code:
    """The function takes some addresses, then some integers. Its loops are Python `for`s."""

    def __init__(self, simd: Simd, n_pointers: int, n_integers: int, result: Any) -> None:
        self.simd = simd
        self.lanes, self.panel = simd.lanes, simd.panel
        self.real = FLOAT if simd.dtype.itemsize == 4 else DOUBLE
        self.module = ir.Module()
        self.module.triple = simd.target.triple
        signature = ir.FunctionType(result, [POINTER] * n_pointers + [INT64] * n_integers)
        function = ir.Function(self.module, signature, ENTRY)
        function.attributes.add("nounwind")
        self._slots = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._slots.position_before(self._slots.branch(self.builder.block))
        self.pointers = [self._pointer(address) for address in function.args[:n_pointers]]
        self.integers = [Number(self.builder, value) for value in function.args[n_pointers:]]

    def _pointer(self, address: Any) -> Pointer:
        return Pointer(self.builder, address, INT64, self.lanes)

    def allocate(self, kind: Any) -> Any:
        slot = self._slots.alloca(kind)
        slot.type = POINTER
        return slot

    def scratch(self, n_words: int) -> Pointer:
        return self._pointer(self.allocate(ir.ArrayType(INT64, n_words)))

    def integer(self, value: Number | int) -> Number:
        return value if isinstance(value, Number) else Number(self.builder, INT64(value))

    def vector(self, value: Number | float) -> Number:
        """Return a vector of reals with the value in every lane."""
        zeros = Number(self.builder, ir.Constant(ir.VectorType(self.real, self.lanes), None))
        return zeros.like(value.to(self.real) if isinstance(value, Number) else value)

    def variable(self, initial: Number | int) -> Variable:
        return Variable(self, self.integer(initial))

    def unset_vector(self) -> Variable:
        """Return a variable that must be set before it is read."""
        kind = ir.VectorType(self.real, self.lanes)
        return Variable(self, Number(self.builder, ir.Constant(kind, ir.Undefined)))

    def evaluate(self, formula: Formula, *inputs: Number) -> list[Number]:
        backend = VectorBackend(inputs[0], self.simd.target)
        return formula.evaluate(inputs[0].like, backend.apply, *inputs)

    def range(
        self, start: Number | int, stop: Number | int, step: Number | int = 1
    ) -> Iterator[Number]:
        """Emit a counting loop around the body of a Python `for`, which runs once."""
        index = self.variable(start)
        with self.forever() as leave:
            current = index.value
            leave.unless(current < stop)
            yield current
            index.value = current + step

    def unrolled(self, count: Number, most: int) -> Iterator[int]:
        """Emit the body of a Python `for` `most` times, and run the first `count`, at least one."""
        after = self.builder.append_basic_block()
        for number in range(most):
            if number:
                Exit(self.builder, after).unless(count > number)
            yield number
        self.builder.branch(after)
        self.builder.position_at_end(after)

    @contextmanager
    def forever(self) -> Iterator["Exit"]:
        head, after = (self.builder.append_basic_block() for _ in range(2))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        yield Exit(self.builder, after)
        self.builder.branch(head)
        self.builder.position_at_end(after)

    def when(self, condition: Number) -> Any:
        return self.builder.if_then(condition.ir)

    def either(self, condition: Number) -> Iterator[bool]:
        """Emit the body of a Python `for` twice: for a true condition and for a false one."""
        with self.builder.if_else(condition.ir) as branches:
            for truth, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield truth

    def cases(self, selector: Number, choices: Iterable[int]) -> Iterator[int]:
        """Emit the body of a Python `for` once per choice, and run the one that is selected."""
        after = self.builder.append_basic_block()
        switch = self.builder.switch(selector.ir, after)
        for choice in choices:
            self.builder.position_at_end(self.builder.append_basic_block())
            switch.add_case(INT64(choice), self.builder.block)
            yield choice
            self.builder.branch(after)
        self.builder.position_at_end(after)


class Exit:
    """The way out of a loop."""

    def __init__(self, builder: Any, after: Any) -> None:
        self._builder, self._after = builder, after

    def unless(self, condition: Number) -> None:
        onward = self._builder.append_basic_block()
        self._builder.cbranch(condition.ir, onward, self._after)
        self._builder.position_at_end(onward)
