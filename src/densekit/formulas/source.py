"""Formulas as C statements, which are CUDA statements too."""

import numpy as np

from densekit.formulas.expression import Formula

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negate": "-{}",
    "less": "{} < {}",
    "select": "{} ? {} : {}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "maximum": "{0} > {1} ? {0} : {1}",
}


class _Statements:
    def __init__(self, real: str, prefix: str) -> None:
        self.real = real
        self.prefix = prefix
        self.suffix = "f" if real == "float" else ""
        self.lines: list[str] = []

    def constant(self, number: float) -> str:
        if self.suffix:  # A compiler rejects a literal that the type cannot hold.
            largest = float(np.finfo(np.float32).max)
            number = float(np.float32(np.clip(number, -largest, largest)))
        return f"({number!r}{self.suffix})"

    def apply(self, operation: str, *operands: str) -> str:
        function = "fabs" if operation == "abs" else operation
        template = _OPERATORS.get(operation, f"{function}{self.suffix}({{}})")
        name = f"{self.prefix}{len(self.lines)}"
        kind = "int" if operation == "less" else self.real
        self.lines.append(f"const {kind} {name} = {template.format(*operands)};")
        return name


def statements(
    formula: Formula, real: str, *inputs: str, prefix: str = "t"
) -> tuple[list[str], list[str]]:
    """Return declarations that compute the formula, and an expression for each output.

    `real` is "float" or "double", and `inputs` name variables of that type.
    """
    backend = _Statements(real, prefix)
    outputs = formula.evaluate(backend, *inputs)
    return backend.lines, outputs
