"""Formulas evaluated on NumPy arrays, for work outside the engine's hot loops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densekit.formulas.expression import Formula


def _erf(x: NDArray[Any]) -> Any:
    from scipy.special import erf  # SciPy is slow to import, and few formulas need it.

    return erf(x)


_RENAMED: dict[str, Callable[..., Any]] = {"negate": np.negative, "select": np.where, "erf": _erf}


def _apply(operation: str, *operands: Any) -> Any:
    return (_RENAMED.get(operation) or getattr(np, operation))(*operands)


def compute(formula: Formula, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the formula's outputs, each with the first input's shape and dtype."""
    first = inputs[0]
    with np.errstate(all="ignore"):  # Both branches of a select are computed.
        outputs = formula.evaluate(first.dtype.type, _apply, *inputs)
    return [
        output if np.shape(output) == first.shape else np.full_like(first, output)
        for output in outputs
    ]
