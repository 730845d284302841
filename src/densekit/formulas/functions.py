"""The functions that formulas are written with, and the derivative of every primitive."""

import math
from collections.abc import Callable
from functools import cache, partial

from densekit.errors import InputError
from densekit.formulas.expression import Coordinate, Jump, Operand, Unknown, Value, apply, as_value


def sqrt(x: Operand) -> Value:
    return apply("sqrt", x)


def floor(x: Operand) -> Value:
    return Jump("floor", (as_value(x),))


def exp(x: Operand) -> Value:
    return apply("exp", x)


def log(x: Operand) -> Value:
    return apply("log", x)


def log1p(x: Operand) -> Value:
    return apply("log1p", x)


def tanh(x: Operand) -> Value:
    return apply("tanh", x)


def sin(x: Operand) -> Value:
    return apply("sin", x)


def cos(x: Operand) -> Value:
    return apply("cos", x)


def erf(x: Operand) -> Value:
    return apply("erf", x)


def minimum(x: Operand, y: Operand) -> Value:
    return apply("minimum", x, y)


def maximum(x: Operand, y: Operand) -> Value:
    return apply("maximum", x, y)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return Jump("select", tuple(map(as_value, (condition, if_true, if_false))))


_joined = partial(apply, "select")  # For branches that meet, and for derivatives.


def sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, 0))


def sigmoid(x: Value) -> Value:
    # Written with tanh it would lose the small probabilities; this form overflows nowhere.
    small = exp(-_joined(x < 0, -x, x))
    return _joined(x < 0, small, 1) / (1 + small)


def softplus(x: Value) -> Value:
    # Both branches switch on the same test, so that the automatic slope at zero is ½.
    return _joined(x < 0, 0, x) + log1p(exp(-_joined(x < 0, -x, x)))


# Each rule takes the result, then the operands, then the operands' derivatives.
_RULES: dict[str, Callable[..., Operand]] = {
    "add": lambda r, x, y, dx, dy: dx + dy,
    "subtract": lambda r, x, y, dx, dy: dx - dy,
    "multiply": lambda r, x, y, dx, dy: dx * y + x * dy,
    "divide": lambda r, x, y, dx, dy: (dx - r * dy) / y,
    "minimum": lambda r, x, y, dx, dy: _joined(x < y, dx, dy),
    "maximum": lambda r, x, y, dx, dy: _joined(x > y, dx, dy),
    "select": lambda r, test, x, y, _, dx, dy: _joined(test, dx, dy),
    "negate": lambda r, x, dx: -dx,
    "abs": lambda r, x, dx: _joined(x > 0, 1, _joined(x < 0, -1, 0)) * dx,
    "sqrt": lambda r, x, dx: dx / (2 * r),
    "exp": lambda r, x, dx: r * dx,
    "log": lambda r, x, dx: dx / x,
    "log1p": lambda r, x, dx: dx / (1 + x),
    "tanh": lambda r, x, dx: (1 - r * r) * dx,
    "sin": lambda r, x, dx: cos(x) * dx,
    "cos": lambda r, x, dx: -sin(x) * dx,
    "erf": lambda r, x, dx: 2 / math.sqrt(math.pi) * exp(-x * x) * dx,
}


def derivative(result: Operand, variable: Value, *others: Value) -> Value:
    """Return the derivative of `result` by `variable`, and then by each of the `others`.

    The variables are arguments of the formula: `derivative(u, x, x)` is ∂²u/∂x².
    """
    if not isinstance(variable, Value):
        raise InputError(
            f"{variable!r} is not a variable. Write a second derivative as derivative(u, x, x)."
        )
    zero = as_value(0)

    @cache
    def varies(value: Value) -> bool:
        return value is variable or isinstance(value, Unknown) or any(map(varies, value.operands))

    @cache
    def of(value: Value) -> Value:
        if value is variable:
            return as_value(1)
        if isinstance(value, Unknown):
            return value.by(variable)
        is_checked = isinstance(value, Jump) and isinstance(variable, Coordinate)
        if is_checked and varies(value.operands[0]):
            raise InputError(
                "It takes a derivative across select or floor, which would miss a jump. Make that "
                "expression an output, as in (q - k * d(u, x), d(q, x)). For a kink, use abs, "
                "minimum or maximum."
            )
        if value.operation not in _RULES:
            return zero
        slopes = [of(operand) for operand in value.operands]
        if all(slope is zero for slope in slopes):
            return zero
        return as_value(_RULES[value.operation](value, *value.operands, *slopes))

    first = of(as_value(result))
    return derivative(first, *others) if others else first
