"""What a method hands back, and how it reports on the way."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from densekit.network import MLP
from densekit.spec.arrays import Array

Report = Callable[[int, float], None]  # Takes the present width and the least error so far.


class Obstacle(Enum):
    """Why a method stopped, in case it has not met the tolerance."""

    TIME = "the time ran out. Raise time_limit, or split the domain if f jumps there"
    EVALUATIONS = "the evaluations ran out. Raise max_evaluations"
    WIDTH = "the network is as wide as allowed. Raise max_width"
    SEGMENTS = "the network is as wide as allowed. Raise max_width, or use activation='tanh'"
    ROUGHNESS = "f jumps there, or changes faster than float64 can follow. Split the domain there"
    ROUNDING = "the tolerance is too fine for float64. Raise tol"
    INTERRUPTED = "the search was interrupted"


class Outcome(NamedTuple):
    network: MLP
    error: float
    worst_point: Array
    points: Array  # Those that the network was made from.
    history: dict[int, float]
    obstacle: Obstacle
