"""Arithmetic that is recorded rather than run, so that one formula serves every back end.

A function of `Value`s is traced into a `Formula`: plain data that can be hashed, saved and then
evaluated by NumPy, as vector code, as C or CUDA source, or as ONNX nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeVar

from densekit.errors import InputError

T = TypeVar("T")

# All that a back end has to implement, with the number of operands. "less" gives a condition,
# which only the first operand of "select" accepts.
PRIMITIVES = {
    **dict.fromkeys(["negate", "abs", "sqrt", "floor"], 1),
    **dict.fromkeys(["exp", "log", "log1p", "tanh", "sin", "cos", "erf"], 1),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "minimum", "maximum", "less"], 2),
    "select": 3,
}


@dataclass(frozen=True, eq=False)
class Value:
    """A number inside a formula: an input, a constant, or a primitive applied to other values."""

    operation: str
    operands: tuple[Value, ...] = ()
    number: float = 0.0  # A constant's value, or an input's position.

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("divide", other, self)

    def __neg__(self) -> Value:
        return apply("negate", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __pow__(self, power: Operand) -> Value:
        if not isinstance(power, Value) and power < 0:
            return 1 / self**-power
        if isinstance(power, Value) or power != int(power):
            return apply("exp", power * apply("log", self))
        if power <= 1:
            return self if power else as_value(1)
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __rpow__(self, base: float) -> Value:
        return as_value(base) ** self

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return apply("select", self > other, 1, 0) < 1

    def __ge__(self, other: Operand) -> Value:
        return as_value(other) <= self

    def __and__(self, other: Value) -> Value:
        return apply("select", self, apply("select", other, 1, 0), 0) > 0

    def __or__(self, other: Value) -> Value:
        return apply("select", self, 1, apply("select", other, 1, 0)) > 0

    def __bool__(self) -> NoReturn:
        raise InputError(
            "A formula cannot use `if`, `and`, `min` or `max` on its values. "
            "Use select, minimum or maximum from densekit.formulas, and join comparisons by & or |."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Unknown(Value):
    """An input that is an unknown function of other inputs. `by` gives a partial derivative."""

    by: Callable[[Value], Value]


class Coordinate(Value):
    """An input of an equation. A derivative by it may not cross a `Jump`."""


class Jump(Value):
    """The result of a user's `select` or `floor`, which may be discontinuous."""


Operand = Value | float


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value("constant", number=float(operand))


def apply(operation: str, *operands: Operand) -> Value:
    return Value(operation, tuple(map(as_value, operands)))


class Step(NamedTuple):
    """One `Value` of a formula; its operands are positions of earlier steps."""

    operation: str
    operands: tuple[int, ...]
    number: float


@dataclass(frozen=True)
class Formula:
    """A traced function. Equal subexpressions appear once. It is valid once constructed."""

    n_inputs: int
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __post_init__(self) -> None:
        for position, step in enumerate(self.steps):
            if not self._is_valid(step, position):
                raise InputError(
                    f"A formula uses {step.operation!r} wrongly. Constants must be finite, "
                    "and a comparison can only be the first argument of select."
                )
        if not self.outputs or not all(
            0 <= output < len(self.steps) and self.steps[output].operation != "less"
            for output in self.outputs
        ):
            raise InputError("A formula must return a number. Put a comparison inside select.")

    def __hash__(self) -> int:
        return hash((len(self.steps), self.outputs))  # Quick, for caches; equality checks it all.

    def _is_valid(self, step: Step, position: int) -> bool:
        if step.operation == "input":
            return not step.operands and step.number in range(self.n_inputs)
        if step.operation == "constant":
            return not step.operands and math.isfinite(step.number)
        return PRIMITIVES.get(step.operation) == len(step.operands) and all(
            0 <= operand < position
            and (self.steps[operand].operation == "less")
            == (step.operation == "select" and place == 0)
            for place, operand in enumerate(step.operands)
        )

    def evaluate(
        self, constant: Callable[[float], T], apply: Callable[..., T], *inputs: T
    ) -> list[T]:
        """Return the outputs in a back end, which has `apply(operation, *operands)`."""
        results: list[T] = []
        for operation, operands, number in self.steps:
            if operation == "input":
                results.append(inputs[int(number)])
            elif operation == "constant":
                results.append(constant(number))
            else:
                results.append(apply(operation, *(results[i] for i in operands)))
        return [results[output] for output in self.outputs]

    def __call__(self, *inputs: Value) -> Value:
        """Use the first output inside another formula."""
        return self.evaluate(as_value, apply, *inputs)[0]


def trace(function: Callable[..., Operand | Sequence[Operand]], n_inputs: int = 1) -> Formula:
    """Record what `function` computes from `n_inputs` values."""
    positions: dict[Step, int] = {}
    seen: dict[Value, int] = {}

    def record(value: Value) -> int:
        if value not in seen:
            step = Step(value.operation, tuple(map(record, value.operands)), value.number)
            seen[value] = positions.setdefault(step, len(positions))
        return seen[value]

    result = function(*(Value("input", number=float(i)) for i in range(n_inputs)))
    results = result if isinstance(result, Sequence) else [result]
    outputs = tuple(record(as_value(output)) for output in results)
    return Formula(n_inputs, tuple(positions), outputs)


def trace_users(
    function: Callable[..., Operand], n_inputs: int, argument: str, advice: str = ""
) -> Formula:
    """Trace a function that a user passed as `argument`. `advice` ends the error, if any."""
    with reading(argument, f"a formula of {n_inputs} value(s)", advice):
        return trace(lambda *inputs: as_value(function(*inputs)), n_inputs)


@contextmanager
def reading(argument: str, what: str = "a formula", advice: str = "") -> Iterator[None]:
    """Turn what goes wrong in a user's formula into an error that names `argument`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{argument}: {error}") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{argument} could not be read as {what}: {error}. Write it with operators "
            f"and the functions of densekit.formulas, not NumPy's or math's.{advice}"
        ) from error
