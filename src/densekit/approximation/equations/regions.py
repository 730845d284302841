"""Where an equation or a condition holds, and points that cover it evenly."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.stats import qmc

from densekit.approximation.function import Box
from densekit.errors import InputError
from densekit.formulas.arrays import compute
from densekit.formulas.expression import Formula
from densekit.messages import listed
from densekit.spec.arrays import Array
from densekit.validation import in_order, numbers

_ROUNDING = 1e-6  # A given point may lie beyond the box by this share of its radius,
_NEAR, _NUDGES = 0.01, 200  # and this far from the shape, as judged by so many moves.
_MOST_DRAWN = 2**20


@dataclass(frozen=True, eq=False)
class Region:
    """A box, cut by `inside`, with some coordinates fixed; or else the `given` points."""

    names: list[str]
    box: Box
    inside: Formula | None
    fixed: Array  # (dimensions,): NaN where the coordinate is free.
    given: Array | None = None

    @property
    def dimensions(self) -> int:
        return int(np.isnan(self.fixed).sum())

    def describe(self, point: Array) -> str:
        pairs = zip(self.names, point, strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in pairs if not np.isnan(value))

    def contains(self, points: Array) -> Array:
        """Return which points of the box are in the shape. Those on a face count as just within."""
        if self.inside is None:
            return np.ones(len(points), bool)
        within = self.box.place(self.box.units(points) * (1 - _ROUNDING))
        return compute(self.inside, *within.T)[0] > 0

    def part(self, where: Any, name: str) -> Self:
        """Return the part where a dictionary fixes some coordinates, or at an array of points."""
        if not isinstance(where, Mapping):
            return replace(self, given=self.checked(where, name))
        if unknown := [key for key in where if key not in self.names]:
            raise InputError(
                f"{name} fixes {listed(unknown)}, which is not a coordinate. "
                f"Use {listed(self.names, 10)}."
            )
        if not all(isinstance(each, Real) and math.isfinite(each) for each in where.values()):
            raise InputError(f"{name} is at {where}. Fix each coordinate at one finite number.")
        fixed = np.array([where.get(each, np.nan) for each in self.names], float)
        part = replace(self, fixed=fixed)
        if not part.dimensions:
            return replace(part, given=self.checked(fixed[None], name))
        if self._beyond_box(fixed) or not len(part.draw(1, np.random.default_rng(0))):
            raise self._outside(name, fixed)
        return part

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return up to `count` even points, (n, dimensions), denser near the box's faces."""
        if self.given is not None:
            return self.given if len(self.given) <= count else rng.choice(self.given, count, False)
        free, sobol = np.isnan(self.fixed), qmc.Sobol(self.dimensions, seed=rng)
        points = np.empty((0, len(free)))
        while len(points) < count and sobol.num_generated < _MOST_DRAWN:
            units = np.zeros((max(count, sobol.num_generated), len(free)))
            with warnings.catch_warnings(action="ignore"):  # Sobol prefers powers of two.
                shares = sobol.random(len(units))
            units[:, free] = shares - (1 + np.cos(np.pi * shares)) / 2
            if self.dimensions < len(free):  # Conditions meet at the rim of a face.
                units *= 1.01
            drawn = np.where(free, self.box.place(units), self.fixed)
            points = np.vstack([points, drawn[self.contains(drawn)]])
        return points[:count]

    def near(self, points: Array, rng: np.random.Generator) -> Array:
        """Return a neighbour of each point, at any of many distances, if that is in the region."""
        if self.given is not None:
            return points[:0]
        reach = 10 ** rng.uniform(-4, -1, (len(points), 1))
        moved = points + rng.normal(size=points.shape) * reach * self.box.radius
        within = (abs(self.box.units(moved)) < 1)[:, np.isnan(self.fixed)].all(axis=1)
        moved = np.where(np.isnan(self.fixed), moved, self.fixed)[within]
        return np.asarray(moved[self.contains(moved)])

    def checked(self, where: Any, name: str) -> Array:
        """Return a user's points as (n, dimensions), if they are in the domain or on its edge."""
        points, n = numbers(in_order(where, self.names), name).astype(float), len(self.names)
        points = points.reshape(-1, n) if points.ndim == 1 and n in (1, len(points)) else points
        if points.shape[1:] != (n,) or not points.size or not np.isfinite(points).all():
            raise InputError(
                f"{name} has points of shape {points.shape}. Give one or more rows, each with a "
                f"finite number for {listed(self.names, 10)}."
            )
        strays, rng = points[~self.contains(points)], np.random.default_rng(0)
        for _ in range(_NUDGES if len(strays) else 0):  # A point on the edge may fail the test.
            strays = strays[~self.contains(strays + rng.normal(0, _NEAR * self.box.radius / 3))]
        if len(strays := np.vstack([points[self._beyond_box(points)], strays])):
            raise self._outside(name, strays[0])
        return points

    def _beyond_box(self, points: Array) -> Array:
        return np.asarray((abs(self.box.units(points)) > 1 + _ROUNDING).any(axis=-1))

    def _outside(self, name: str, point: Array) -> InputError:
        return InputError(
            f"{name} is outside the domain, at {self.describe(point)}. "
            "Move it, or widen the domain."
        )
