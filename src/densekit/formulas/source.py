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


def statements(formula: Formula, real: str, *inputs: str) -> tuple[list[str], list[str]]:
    """Return declarations that compute the formula, and an expression for each output.

    `real` is "float" or "double", and `inputs` name variables of that type.
    """
    suffix = "f" if real == "float" else ""
    lines: list[str] = []

    def constant(number: float) -> str:
        if suffix:  # A compiler rejects a literal that the type cannot hold.
            largest = float(np.finfo(np.float32).max)
            number = float(np.float32(np.clip(number, -largest, largest)))
        return f"({number!r}{suffix})"

    def apply(operation: str, *operands: str) -> str:
        function = "fabs" if operation == "abs" else operation
        template = _OPERATORS.get(operation, f"{function}{suffix}({{}})")
        name, kind = f"t{len(lines)}", "int" if operation == "less" else real
        lines.append(f"const {kind} {name} = {template.format(*operands)};")
        return name

    return lines, formula.evaluate(constant, apply, *inputs)
