"""The largest error, measured on fresh points and then searched for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densekit.approximation.function import Function
from densekit.spec.arrays import Array

_FULL_COUNT, _SLOW_COUNT = 200_000, 5_000
_SECONDS = 3  # A slow f gets fewer points, between those two counts.
LEAST_COUNT = 16  # Measured even if the time is up; fitting leaves room for them.
_SEARCH_SHARE = 0.3
_CLIMBERS, _ROUNDS = 200, 50
_STRIDES = np.array([1, 1, 1, 0.3, 0.03, 0.001])  # The short ones find the tips of cusps.
_TRIES = len(_STRIDES)


class Measured(NamedTuple):
    """Points with f's values and the errors there, the worst first."""

    points: Array
    values: Array
    errors: Array

    @property
    def error(self) -> float:
        return float(self.errors[0])


def full_count(function: Function) -> int:
    """Return how many points a full measurement takes, limits aside."""
    return int(np.clip(_SECONDS / function.seconds_for(1), _SLOW_COUNT, _FULL_COUNT))


def largest_errors(predicted: Array, values: Array) -> Array:
    """Return each row's largest absolute difference."""
    errors: Array = np.nan_to_num(abs(predicted - values).max(axis=1), nan=np.inf, posinf=np.inf)
    return errors


def scattered(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Return points in [−1, 1]: the corners, some on edges and faces, and the rest uniform."""
    units = rng.uniform(-1, 1, (count, dimensions))
    if dimensions > 1:
        outer = units[: count // 4]
        pushed = rng.random(outer.shape) < rng.random((len(outer), 1))
        outer[pushed] = np.sign(outer[pushed])
    if 2**dimensions <= count // 2:
        numbers = np.arange(2**dimensions)[:, None]
        units[: len(numbers)] = 2 * (numbers >> np.arange(dimensions) & 1) - 1
    return units


def measure(
    function: Function,
    predict: Callable[[Array], Array],
    count: int,
    rng: np.random.Generator,
    suspects: Array | None = None,
) -> Measured:
    """Evaluate f on at most `count` points: suspects, scattered ones, then uphill moves."""

    def at(points: Array) -> Measured:
        values = function(points)
        return Measured(points, values, largest_errors(predict(points), values))

    box, n_searched = function.box, int(min(count, _FULL_COUNT) * _SEARCH_SHARE)
    chosen = np.empty((0, box.dimensions)) if suspects is None else suspects[: count // 2]
    n_scattered = min(count - len(chosen), _FULL_COUNT) - n_searched
    found = _ranked(at(np.vstack([chosen, box.place(scattered(n_scattered, box.dimensions, rng))])))

    # Starts are taken at ever wider ranks, so that they do not all lie on one hill.
    n_climbers = min(_CLIMBERS, max(1, n_searched // (_TRIES * _ROUNDS)))
    ranks = np.unique(np.geomspace(1, len(found.errors) / 20 + 1, n_climbers).astype(int) - 1)
    best, each = Measured(*(part[ranks] for part in found)), np.arange(len(ranks))
    reach = np.full(len(ranks), min(0.5, 2 * n_scattered ** (-1 / box.dimensions)))
    kept = [found, best]
    for number in range(min(_ROUNDS, n_searched // (_TRIES * len(ranks)))):
        strides = np.outer(_STRIDES, reach)
        moves = rng.normal(size=(_TRIES, *best.points.shape)) * strides[..., None] * box.radius
        # Most coordinates of a peak often lie on faces, and moving them all would lose that.
        moves *= rng.random(moves.shape) < max(0.3, 1.5 / box.dimensions)
        tried = at(np.clip(best.points + moves, box.low, box.high).reshape(-1, box.dimensions))
        winners = tried.errors.reshape(_TRIES, -1).argmax(axis=0) * len(ranks) + each
        gained = tried.errors[winners] > best.errors
        for own, new in zip(best, tried, strict=True):
            own[gained] = new[winners[gained]]
        reach = np.where(gained, 2 * np.sqrt(reach * strides.ravel()[winners]), reach / 2).clip(
            0, 1
        )
        if not number:
            kept.append(tried)  # The peaks' surroundings are worth learning from too.
    return _ranked(Measured(*map(np.concatenate, zip(*kept, strict=True))))


def _ranked(measured: Measured) -> Measured:
    order = np.argsort(-measured.errors)
    return Measured(*(part[order] for part in measured))
