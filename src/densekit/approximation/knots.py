"""The ReLU network with the fewest units, in one dimension.

f is sampled until straight lines between the samples are far closer to it than the tolerance. The
network is then the polyline with the fewest segments in the tube around those samples.
"""

import numpy as np

from densekit.approximation.curve import SAG_SHARE, Curve
from densekit.approximation.function import Function
from densekit.approximation.hinges import polyline_network
from densekit.approximation.measurement import (
    LEAST_COUNT,
    Measured,
    full_count,
    largest_errors,
    measure,
)
from densekit.approximation.result import Obstacle, Outcome, Report
from densekit.approximation.tube import Polyline, thread
from densekit.network import MLP

USUAL_MAX_WIDTH = 100_000
_ATTEMPTS = 8
_MANY_SEGMENTS = 200  # Beyond this, the last segment's spare length is worth under 1% of the error.
_ROUNDING_POINTS = 2000


def fit_polyline(
    function: Function, tol: float, max_width: int, rng: np.random.Generator, report: Report
) -> Outcome:
    """Each attempt learns from the points at which the last one failed."""
    curve = Curve(function, rng)
    aim = max(tol, 4 * curve.noise)
    for _ in range(_ATTEMPTS):
        obstacle, sag = curve.refine(aim, max_width)
        polyline, level = _fewest_segments(curve, max(aim, sag), max_width)
        network = polyline_network(polyline.knots, polyline.values)
        found, rounding = _measure(curve, polyline, network, rng)
        error = max(found.error, curve.error_of(polyline)) + rounding
        report(polyline.n_segments, error)
        if rounding > tol / 2 or tol < 4 * curve.noise:
            obstacle = Obstacle.ROUNDING
        elif level > max(aim, sag) or (sag > aim and obstacle is Obstacle.ROUGHNESS):
            obstacle = Obstacle.SEGMENTS
        if error <= tol or curve.hurried or function.evaluations_left < 2 * LEAST_COUNT:
            break
        missed = found.errors > level * (1 + SAG_SHARE)
        learned = curve.add(found.points[missed, 0], found.values[missed]) > 0
        if level <= aim and error < 1.5 * tol:
            aim = max(aim - 2 * (rounding if learned else error - tol), aim / 2)
        elif not learned or error < 1.1 * level:
            break
    history = {**_coarser_errors(curve, level, polyline.n_segments), polyline.n_segments: error}
    return Outcome(network, error, found.points[0], curve.x[:, None], history, obstacle)


def _measure(
    curve: Curve, polyline: Polyline, network: MLP, rng: np.random.Generator
) -> tuple[Measured, float]:
    """Return the polyline's errors, and an allowance for the network's rounding on top of them.

    Running every unit on every point would take quadratic time.
    """
    function = curve.function
    suspects = np.append(polyline.knots, curve.suspects(rng))[:, None]
    count = max(function.affordable(0.6, full_count(function) + 2 * len(suspects)), LEAST_COUNT)
    found = measure(function, polyline, count, rng, suspects)
    some = found.points[np.linspace(0, len(found.points) - 1, _ROUNDING_POINTS, dtype=int)]
    return found, float(2 * largest_errors(network(some, 1), polyline(some)).max())


def _fewest_segments(curve: Curve, tol: float, max_width: int) -> tuple[Polyline, float]:
    """Return the closest polyline of the fewest segments allowed, and the error that it allows."""
    sags = np.pad(curve.sags(), 1)
    margins = 2 * np.maximum(sags[:-1], sags[1:])

    def within(level: float) -> Polyline:
        room = level - np.clip(margins, SAG_SHARE * level / 2, level / 2)
        return thread(curve.x, curve.y, room)

    low, high, best = 0.0, tol, within(tol)
    while best.n_segments > max_width:
        low, high = high, high * 1.01 * max((best.n_segments / max_width) ** 2, 1 + 1 / max_width)
        best = within(high)
    width = min(best.n_segments, max_width) if high == tol else max_width
    for _ in range(12):
        full = best.n_segments > max(_MANY_SEGMENTS, 0.99 * width)
        if full or curve.hurried or high - low < 0.002 * high:
            break
        middle = (low + high) / 2
        if (tighter := within(middle)).n_segments <= width:
            high, best = middle, tighter
        else:
            low = middle
    return best, max(high, tol)


def _coarser_errors(curve: Curve, level: float, width: int) -> dict[int, float]:
    """Return the errors of networks of about half, a quarter… of the width, narrowest first."""
    errors: dict[int, float] = {}
    rows = np.arange(len(curve.x))
    while width > 2 and len(rows) > 8:
        rows, level = np.append(rows[:-1:2], rows[-1]), 4 * level
        polyline = thread(curve.x[rows], curve.y[rows], np.full(len(rows), level))
        if polyline.n_segments < width:
            width = polyline.n_segments
            errors = {width: curve.error_of(polyline), **errors}
    return errors
