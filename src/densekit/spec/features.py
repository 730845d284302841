"""How a table's columns become a network's inputs: each feature makes one input.

A `column` is a position in the schema. Features are computed in float64 and only then cast.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densekit.errors import InputError
from densekit.formulas.expression import Formula
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_SPARSE_COLUMNS
from densekit.spec.ngrams import BUCKET_COUNTS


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


@dataclass(frozen=True, eq=False)
class Projection:
    """(bag · gains) @ weights · scales − centres: a few numbers from a sparse bag.

    A text's bag has a 1 in the bucket of each of its n-grams, and bag · gains is scaled to a length
    of 1. A sparse matrix's bag is its `columns`.
    """

    gains: Array
    weights: Array  # (len(gains), components) of int8.
    scales: Array
    centres: Array
    columns: Array | None = None
    normalises: bool = True  # Whether a text is `ngrams.normalised` before it is hashed.

    def __post_init__(self) -> None:
        places, shape = self.columns, (self.gains.size, self.scales.size)
        floats = self.gains, self.scales, self.centres
        fits = all(a.ndim == 1 and a.dtype.kind == "f" and np.isfinite(a).all() for a in floats)
        fits &= self.weights.shape == shape and self.weights.dtype == np.int8 and min(shape) > 0
        if places is None:
            fits &= shape[0] in BUCKET_COUNTS
        else:
            fits = fits and places.shape == shape[:1] and places.dtype == np.int32
            fits = fits and (np.diff([-1, *places.tolist(), MAX_SPARSE_COLUMNS]) > 0).all().item()
        if not (fits and self.centres.shape == self.scales.shape):
            raise InputError("A projection needs a gain and a row of weights for each bucket.")


@dataclass(frozen=True, eq=False)
class Projected:
    """One component of a projection of a text or a sparse column. Its mean in training is zero."""

    column: int
    projection: Projection
    component: int

    def __post_init__(self) -> None:
        if not 0 <= self.component < len(self.projection.scales):
            raise InputError(f"The projection has no component {self.component}.")


Feature = Scaled | Missing | Curve | PerLevel | Cross | Pair | Projected


def columns_read(feature: Feature) -> tuple[int, ...]:
    return feature.columns if isinstance(feature, Cross | Pair) else (feature.column,)


def slopes_of(curve: Curve | Pair) -> Array:
    """Return the slope after each knot, in float64. That after the last is zero."""
    rises, runs = (np.diff(np.asarray(each, np.float64)) for each in (curve.values, curve.knots))
    return np.append(rises / runs, 0)


def projection_groups(
    features: Sequence[Feature],
) -> dict[tuple[int, Projection], list[tuple[int, int]]]:
    """Return, for each column and its projection, its features' positions and components."""
    groups: dict[tuple[int, Projection], list[tuple[int, int]]] = {}
    for position, feature in enumerate(features):
        if isinstance(feature, Projected):
            key = feature.column, feature.projection
            groups.setdefault(key, []).append((position, feature.component))
    return groups


def _check_curve(knots: Array, values: Array) -> None:
    matched = knots.ndim == 1 and knots.shape == values.shape
    if not (matched and len(knots) and (knots[1:] > knots[:-1]).all()):
        raise InputError("A curve needs rising knots and one value for each.")
