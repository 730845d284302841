"""What every method of approximation is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from densekit.approximation.function import Function
from densekit.approximation.tolerance import Tolerance, margin
from densekit.network import MLP
from densekit.spec.arrays import Array


class Obstacle(Enum):
    """Why a method stopped, in case it has not met the tolerance."""

    TIME = "the time ran out. Raise time_limit, or split the domain if f jumps there"
    EVALUATIONS = "the evaluations ran out. Raise max_evaluations"
    WIDTH = "the network is as wide as allowed. Raise max_width"
    SEGMENTS = "the network is as wide as allowed. Raise max_width, or use activation='tanh'"
    ROUGHNESS = "f jumps there, or changes faster than {dtype} can follow. Split the domain there"
    ROUNDING = "the tolerance is too fine for {dtype}. Raise tol"
    INTERRUPTED = "the search was interrupted"


@dataclass(frozen=True, eq=False)
class Request:
    """The checked arguments of `approximate`."""

    function: Function
    tolerance: Tolerance
    dtype: np.dtype[Any]
    max_width: int
    rng: np.random.Generator
    n_jobs: int | None
    report: Callable[[int, float], None]  # Takes the present width and the least error so far.

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def goal(self, n_checked: int) -> float:
        """Return the error that counts as converged after a check on so many fresh points."""
        return self.tolerance.level / margin(n_checked, self.function.box.dimensions)

    def scarcity(self, work: float = 0.0) -> Obstacle:
        """Return the limit that more points would run into first."""
        return Obstacle.TIME if self.function.short_of_time(work) else Obstacle.EVALUATIONS


class Measured(NamedTuple):
    """Points with f's values and a network's errors there."""

    points: Array
    values: Array
    deviations: Array  # (points, outputs): absolute, in f's own units.
    errors: Array  # (points,): as the tolerance counts them.

    @property
    def error(self) -> float:
        return float(self.errors.max())


class SearchResult(NamedTuple):
    """A method's best network, and the evidence on it."""

    network: MLP
    width: int
    measured: Measured  # With an allowance for rounding.
    n_checked: int  # How many points were drawn afresh to measure this network.
    points: Array  # Those that the network was made from.
    history: dict[int, float]
    obstacle: Obstacle
