"""Mathematics written as text, such as "sin(x) + 0.3x". It is parsed here and never run as Python.

The parser emits a flat list of NumPy operations, so only deep nesting, not length, costs stack.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array

MAX_LENGTH, _MAX_DEPTH = 10_000, 100


class _Operation(NamedTuple):
    function: Callable[..., Any]
    n_operands: int


def _special(name: str, x: Array) -> Any:
    from scipy import special  # Slow to import, and seldom needed.

    return getattr(special, name)(x)


_SAME_NAME = (
    "sin cos tan arcsin arccos arctan asin acos atan sinh cosh tanh asinh acosh atanh "
    "exp expm1 log log2 log10 log1p sqrt cbrt abs sign floor ceil"
)
FUNCTIONS = {
    **{name: _Operation(getattr(np, name), 1) for name in _SAME_NAME.split()},
    **{name: _Operation(getattr(np, name), 2) for name in ("atan2", "hypot", "mod", "pow")},
    **{name: _Operation(partial(_special, name), 1) for name in ("erf", "gamma")},
    "ln": _Operation(np.log, 1),
    "min": _Operation(np.minimum, 2),
    "max": _Operation(np.maximum, 2),
    "where": _Operation(np.where, 3),
}
CONSTANTS = {"pi": np.pi, "π": np.pi, "tau": 2 * np.pi, "e": np.e}

_COMPARISON, _SUM, _PRODUCT, _POWER = 1, 2, 3, 4
_OPERATORS: dict[str, tuple[int, Callable[..., Any]]] = {
    "<": (_COMPARISON, np.less),
    "<=": (_COMPARISON, np.less_equal),
    ">": (_COMPARISON, np.greater),
    ">=": (_COMPARISON, np.greater_equal),
    "==": (_COMPARISON, np.equal),
    "+": (_SUM, np.add),
    "-": (_SUM, np.subtract),
    "*": (_PRODUCT, np.multiply),
    "/": (_PRODUCT, np.divide),
    "^": (_POWER, np.power),
    "**": (_POWER, np.power),
}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|[^\W\d]\w*|\*\*|[<>=]=|\S")
_TYPOGRAPHY = str.maketrans("−×·", "-**")


class Expression:
    """One or more formulas, separated by commas. Maps (n, variables) to (n, formulas)."""

    def __init__(self, text: str, variables: Sequence[Sequence[str]] = ()) -> None:
        """Parse the text. `variables` holds, for each column, the names that stand for it."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"The expression is longer than {MAX_LENGTH:,} characters.")
        self._text = text
        self._columns = {name: i for i, names in enumerate(variables) for name in names}
        matches = list(_TOKEN.finditer(text.translate(_TYPOGRAPHY)))
        self._tokens = [*(match[0] for match in matches), ""]
        self._starts = [*(match.start() for match in matches), len(text)]
        self._next = 0
        self._program: list[_Operation | float | str] = []
        self._list(0)
        self._expect("")

    def __call__(self, points: Array) -> Array:
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self._program:
                if isinstance(step, _Operation):
                    result = step.function(*stack[-step.n_operands :])
                    stack[-step.n_operands :] = [np.asarray(result, float)]
                else:
                    stack.append(points[:, self._columns[step]] if isinstance(step, str) else step)
        return np.column_stack([np.broadcast_to(value, len(points)) for value in stack])

    def _list(self, depth: int) -> int:
        count = 0
        while not count or self._take(","):
            self._formula(_COMPARISON, depth)
            count += 1
        return count

    def _formula(self, weakest: int, depth: int) -> None:
        """Parse an operand, then every operator that binds at least as strongly as `weakest`."""
        if depth > _MAX_DEPTH:
            self._fail("this is nested too deeply")
        self._operand(depth + 1)
        compared = False
        while True:
            token = self._tokens[self._next]
            implied = token == "(" or token[:1].isalpha()  # As in 2x and 3(x + 1).
            strength, function = _OPERATORS.get("*" if implied else token, (0, np.add))
            if strength < weakest:
                return
            if compared:
                self._fail("comparisons cannot be chained. Multiply them, as in (0 < x)*(x < 1)")
            compared = strength == _COMPARISON
            self._next += not implied
            self._formula(min(strength + 1, _POWER), depth + 1)
            self._program.append(_Operation(function, 2))

    def _operand(self, depth: int) -> None:
        token = self._tokens[self._next]
        if self._take("-") or self._take("+"):
            self._formula(_POWER, depth)
            self._program.append(_Operation(np.negative if token == "-" else np.positive, 1))
        elif self._take("("):
            self._formula(_COMPARISON, depth)
            self._expect(")")
        elif token in self._columns or token in CONSTANTS or _NUMBER.fullmatch(token):
            self._next += 1
            known = token in self._columns
            self._program.append(token if known else float(CONSTANTS.get(token, token)))
        elif token in FUNCTIONS:
            self._call(token, depth)
        elif token.isidentifier():
            names = ", ".join([*self._columns, *CONSTANTS, *sorted(FUNCTIONS)])
            self._fail(f"{token!r} is not known. Use {names}")
        else:
            self._fail("a number, a name or '(' should come here")

    def _call(self, name: str, depth: int) -> None:
        operation = FUNCTIONS[name]
        self._next += 1
        self._expect("(")
        if self._list(depth) != operation.n_operands:
            self._fail(f"{name} takes {operation.n_operands} argument(s)")
        self._expect(")")
        self._program.append(operation)

    def _take(self, token: str) -> bool:
        found = self._tokens[self._next] == token
        self._next += found
        return found

    def _expect(self, token: str) -> None:
        if not self._take(token):
            self._fail(f"{repr(token) if token else 'an operator'} should come here")

    def _fail(self, problem: str) -> NoReturn:
        shown = self._text if len(self._text) < 80 else f"{self._text[:76]}…"
        raise InputError(f'"{shown}", character {self._starts[self._next] + 1}: {problem}.')


def parse_domain(ranges: Sequence[str]) -> tuple[list[tuple[float, float]], list[list[str]]]:
    """Read ranges such as "0:2*pi" and "r=1:2". Return the pairs, and the names of each."""
    pairs, variables = [], []
    # A comma separates ranges unless it is inside brackets.
    for number, text in enumerate(re.split(r",(?![^(]*\))", ",".join(ranges))):
        parts = re.fullmatch(r"(?:\s*([^\W\d]\w*)\s*=)?([^:]+):([^:]+)", text)
        if not parts:
            raise InputError(f"--domain {text} is not a range. Write LOW:HIGH, as in 0:2*pi.")
        low, high = (float(Expression(end)(np.empty((1, 0)))[0, 0]) for end in parts.groups()[1:])
        pairs.append((low, high))
        variables.append(
            [parts[1]] if parts[1] else [*"xyz"[number : number + 1], f"x{number + 1}"]
        )
    names = [name for own in variables for name in own]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"--domain has two ranges called {repeated[0]}. Name each, as in t=0:1.")
    return pairs, variables
