"""The error allowed in each output, and the margin that a check on few points must leave."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.validation import amount

_TRUSTED_COUNT = 20_000  # A check on this many points is taken at its word.
_MARGIN, _MARGIN_POWER, _MOST_DIMENSIONS = 14.0, 0.6, 10


def margin(n_checked: int, dimensions: int) -> float:
    """Return by how much the true largest error may well exceed that on so many fresh points.

    `python -m benchmarks convergence` tests the claims that this allows against the true errors.
    """
    if not n_checked:
        return math.inf
    doubt = max(math.pow(n_checked, -_MARGIN_POWER) - math.pow(_TRUSTED_COUNT, -_MARGIN_POWER), 0)
    return 1 + _MARGIN * math.sqrt(min(dimensions, _MOST_DIMENSIONS)) * doubt


def per_output(value: Any, name: str) -> Array:
    """Check a number, or a list with one for each output."""
    if isinstance(value, list | tuple) or np.ndim(value):
        return np.array([amount(each, f"{name}[{i}]") for i, each in enumerate(value)])
    return np.array(amount(value, name))


@dataclass(frozen=True, eq=False)
class Tolerance:
    """|error| ≤ absolute + relative · |f|, for each output. With both zero there is no tolerance.

    A search sees one error at each point, to be brought down to `level`. Under one absolute
    tolerance that is the largest absolute error. Otherwise it is in multiples of the error allowed.
    """

    absolute: Array  # (outputs,)
    relative: Array

    @classmethod
    def of(cls, tol: Array, rtol: Array, n_outputs: int) -> Self:
        for name, given in ("tol", tol), ("rtol", rtol):
            if given.ndim and len(given) != n_outputs:
                raise InputError(
                    f"{name} has {len(given)} value(s), and f has {n_outputs} output(s). "
                    "Give one number, or one for each output."
                )
        tolerance = cls(np.full(n_outputs, tol), np.full(n_outputs, rtol))
        allowed = tolerance.absolute + tolerance.relative
        if allowed.any() and not allowed.all():
            raise InputError(
                f"tol and rtol are both 0 for output {allowed.argmin()}. Make one of them positive."
            )
        return tolerance

    @property
    def is_uniform(self) -> bool:
        return not self.relative.any() and not np.ptp(self.absolute)

    @property
    def level(self) -> float:
        return float(self.absolute[0]) if self.is_uniform else 1.0

    def allowed(self, values: Array) -> Array:
        allowed: Array = self.absolute + self.relative * abs(values)
        return allowed

    def units(self, values: Array) -> Array:
        """Return what a unit of the search's error is in each of f's values, (points, outputs)."""
        return np.ones(values.shape) if self.is_uniform else self.allowed(values)

    def errors(self, deviations: Array, values: Array) -> Array:
        """Return the search's error at each point, from each output's absolute deviation."""
        with np.errstate(all="ignore"):
            errors = (deviations / self.units(values)).max(axis=1)
        return np.asarray(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
