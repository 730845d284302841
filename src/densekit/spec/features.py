"""How a table's columns become a network's inputs: each feature makes one input.

A `column` is a position in the schema. Features are computed in float64 and only then cast.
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
        _check_curve(self.knots, self.values)


@dataclass(frozen=True, eq=False)
class PerLevel:
    """values[code] of a category: a row number for a Lookup block, a count or a target mean."""

    column: int
    values: Array


@dataclass(frozen=True, eq=False)
class Cross:
    """values[(Σ multiplier · code) mod len(values)] of several categories."""

    columns: tuple[int, ...]
    multipliers: tuple[int, ...]
    values: Array

    def __post_init__(self) -> None:
        inside = self.values.ndim == 1 and all(0 <= m < len(self.values) for m in self.multipliers)
        if not (inside and 0 < len(self.columns) == len(self.multipliers) <= 8):
            raise InputError("A cross needs a multiplier below its size for each of its columns.")


@dataclass(frozen=True, eq=False)
class Pair:
    """numpy.interp(formula(a, b), knots, values) of two numbers; `fill` if that is not finite."""

    columns: tuple[int, int]
    formula: Formula
    knots: Array
    values: Array
    fill: float

    def __post_init__(self) -> None:
        _check_curve(self.knots, self.values)
        if (self.formula.n_inputs, len(self.formula.outputs)) != (2, 1):
            raise InputError("A pair needs a formula of two values.")


Feature = Scaled | Missing | Curve | PerLevel | Cross | Pair


def columns_read(feature: Feature) -> tuple[int, ...]:
    return feature.columns if isinstance(feature, Cross | Pair) else (feature.column,)


def slopes_of(curve: Curve | Pair) -> Array:
    """Return the slope after each knot, in float64. That after the last is zero."""
    rises, runs = (np.diff(np.asarray(each, np.float64)) for each in (curve.values, curve.knots))
    return np.append(rises / runs, 0)


def _check_curve(knots: Array, values: Array) -> None:
    matched = knots.ndim == 1 and knots.shape == values.shape
    if not (matched and len(knots) and (knots[1:] > knots[:-1]).all()):
        raise InputError("A curve needs rising knots and one value for each.")
