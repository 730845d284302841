"""How a table's columns become a network's inputs: each feature makes one input from one column.

`column` is a position in the schema. Features are computed in float64 and only then cast.
"""

from dataclasses import dataclass

import numpy as np

from densekit.errors import InputError
from densekit.formulas.expression import Formula
from densekit.spec.arrays import Array


@dataclass(frozen=True)
class Scaled:
    """formula((x − centre) / scale) of a number or date; `fill` where x is missing."""

    column: int
    centre: float
    scale: float
    formula: Formula
    fill: float = 0.0

    def __post_init__(self) -> None:
        if not self.scale > 0 or self.formula.n_inputs != 1:
            raise InputError("A scaled feature needs a positive scale and a formula of one value.")


@dataclass(frozen=True)
class Missing:
    """1 where a number or date is missing, and 0 elsewhere."""

    column: int


@dataclass(frozen=True, eq=False)
class Curve:
    """numpy.interp(x, knots, values) of a number or date; `fill` where x is missing."""

    column: int
    knots: Array
    values: Array
    fill: float

    def __post_init__(self) -> None:
        matched = self.knots.ndim == 1 and self.knots.shape == self.values.shape
        if not (matched and len(self.knots) and (np.diff(self.knots) > 0).all()):
            raise InputError("A curve needs rising knots and one value for each.")


@dataclass(frozen=True, eq=False)
class PerLevel:
    """values[code] of a category: a row number for a Lookup block, a count or a target mean."""

    column: int
    values: Array


Feature = Scaled | Missing | Curve | PerLevel
