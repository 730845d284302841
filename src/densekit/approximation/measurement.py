"""What every method is given and hands back, and the search for its largest error."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from densekit.approximation.function import FULL_COUNT, Function, Tolerance, margin
from densekit.network import MLP
from densekit.spec.arrays import Array

LEAST_COUNT = 16  # Measured even if the time is up; fitting leaves room for them.
_ROUNDING_POINTS = 2000
_SEARCH_SHARE, _LEAST_SEARCHED = 0.3, 1000  # A smaller check is better spent on new ground.
_CLIMBERS, _ROUNDS = 200, 50
_STRIDES = np.array([1, 1, 1, 0.3, 0.03, 0.001])  # The short ones find the tips of cusps.
_TRIES = len(_STRIDES)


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


def relative_errors(measured: Measured) -> Array:
    """Return each deviation over the size of f there, which is infinite where only f is zero."""
    with np.errstate(all="ignore"):
        return np.where(measured.deviations, measured.deviations / abs(measured.values), 0)


def rounding_of(
    request: Request, network: MLP, exact: Callable[[Array], Array], landmarks: Array | None = None
) -> Array:
    """Return an allowance for the network's rounding in each output, in the tolerance's units.

    It covers the rounding of the inputs too. It is twice the largest found, since other points, and
    exported code that sums in another order, round differently.
    """
    box = request.function.box
    points = box.place(scattered(_ROUNDING_POINTS, box.dimensions, np.random.default_rng(0)))
    if landmarks is not None:
        points = np.vstack([points, landmarks[:: 1 + len(landmarks) // _ROUNDING_POINTS]])
    values = exact(points)
    with np.errstate(all="ignore"):
        deviations = abs(network(points.astype(network.dtype), 1) - values)
        largest = (deviations / request.tolerance.units(values)).max(axis=0)
    return np.asarray(np.nan_to_num(2 * largest, nan=np.inf, posinf=np.inf))


def with_rounding(
    request: Request, points: Array, values: Array, deviations: Array, rounding: Array
) -> Measured:
    deviations = deviations + rounding * request.tolerance.units(values)
    return Measured(points, values, deviations, request.tolerance.errors(deviations, values))


def scattered(count: int, dimensions: int, rng: np.random.Generator, corners: bool = True) -> Array:
    """Return points in [−1, 1]: the corners, some on edges and faces, and the rest uniform."""
    units = rng.uniform(-1, 1, (count, dimensions))
    if dimensions > 1:
        outer = units[: count // 4]
        pushed = rng.random(outer.shape) < rng.random((len(outer), 1))
        if not corners:  # They may be known already, and a known point checks nothing.
            pushed[np.arange(len(outer)), rng.integers(dimensions, size=len(outer))] = False
        outer[pushed] = np.sign(outer[pushed])
    if corners and 2**dimensions <= count // 2:
        numbers = np.arange(2**dimensions)[:, None]
        units[: len(numbers)] = 2 * (numbers >> np.arange(dimensions) & 1) - 1
    return units


def measure(
    request: Request, predict: Callable[[Array], Array], count: int, suspects: Array | None = None
) -> Measured:
    """Evaluate f on `count` points: suspects, scattered ones, then uphill moves. Worst first."""
    function, box, rng = request.function, request.function.box, request.rng

    def at(points: Array) -> Measured:
        values = function(points)
        deviations = abs(predict(points) - values)
        return Measured(points, values, deviations, request.tolerance.errors(deviations, values))

    n_searched = int(min(count, FULL_COUNT) * _SEARCH_SHARE) if count >= _LEAST_SEARCHED else 0
    n_climbers = min(_CLIMBERS, max(1, n_searched // (_TRIES * _ROUNDS)))
    chosen = np.empty((0, box.dimensions)) if suspects is None else suspects[: count // 2]
    # Starts are taken at ever wider ranks, so that they do not all lie on one hill.
    ranks = np.unique(np.geomspace(1, (count - n_searched) / 20 + 1, n_climbers).astype(int) - 1)
    n_rounds = min(_ROUNDS, n_searched // (_TRIES * len(ranks)))
    n_scattered = count - len(chosen) - n_rounds * _TRIES * len(ranks)
    units = scattered(n_scattered, box.dimensions, rng, corners=n_rounds > 0)
    found = _ranked(at(np.vstack([chosen, box.place(units)])))
    if not n_rounds:
        return found

    best, each = Measured(*(part[ranks] for part in found)), np.arange(len(ranks))
    reach = np.full(len(ranks), min(0.5, 2 * n_scattered ** (-1 / box.dimensions)))
    kept = [found, best]
    for number in range(n_rounds):
        strides = np.outer(_STRIDES, reach)
        moves = rng.normal(size=(_TRIES, *best.points.shape)) * strides[..., None] * box.radius
        # Most coordinates of a peak often lie on faces, and moving them all would lose that.
        moves *= rng.random(moves.shape) < max(0.3, 1.5 / box.dimensions)
        tried = at(np.clip(best.points + moves, box.low, box.high).reshape(-1, box.dimensions))
        winners = tried.errors.reshape(_TRIES, -1).argmax(axis=0) * len(ranks) + each
        gained = tried.errors[winners] > best.errors
        for own, new in zip(best, tried, strict=True):
            own[gained] = new[winners[gained]]
        longer = 2 * np.sqrt(reach * strides.ravel()[winners])
        reach = np.where(gained, longer, reach / 2).clip(0, 1)
        if not number:
            kept.append(tried)  # The peaks' surroundings are worth learning from too.
    return _ranked(Measured(*map(np.concatenate, zip(*kept, strict=True))))


def _ranked(measured: Measured) -> Measured:
    order = np.argsort(-measured.errors)
    return Measured(*(part[order] for part in measured))
