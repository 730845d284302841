"""The ReLU network with the fewest units, in one dimension.

f is sampled until straight lines between the samples are far closer to it than the tolerance. The
network is then the polyline with the fewest segments in the tolerance band around those samples.
"""

import numpy as np

from densekit.approximation.curve_samples import SAG_SHARE, CurveSamples
from densekit.approximation.measurement import (
    LEAST_COUNT,
    measure,
    rounding_of,
    with_rounding,
)
from densekit.approximation.min_link_path import Polyline, min_link_path
from densekit.approximation.relu_basis import polyline_network
from densekit.approximation.request import Measured, Obstacle, Request, SearchResult
from densekit.network import MLP
from densekit.spec.arrays import Array

USUAL_MAX_WIDTH = 100_000
_ATTEMPTS = 8
_MANY_SEGMENTS = 200  # Beyond this, the last segment's spare length is worth under 1% of the error.
_CHECKED_SHARE = 0.6  # Of what sampling leaves.
_ANCHORS = 17


def fit_polyline(request: Request) -> SearchResult:
    """Each attempt learns from the points at which the last one failed, and is checked afresh."""
    function, max_width, tol = request.function, request.max_width, request.tolerance.level
    curve = CurveSamples(request)
    goal = request.goal(max(function.affordable(_CHECKED_SHARE / 2), LEAST_COUNT))
    aim = max(min(goal, request.goal(function.full_count)), 4 * curve.noise)
    for _ in range(_ATTEMPTS):
        obstacle, sag = curve.refine(aim)
        polyline, level = _fewest_segments(curve, max(aim, sag), max_width)
        network, allowances = _least_rounded(request, polyline)
        found, n_checked = _check(request, curve, polyline)
        points = np.vstack([found.points, curve.x[:, None]])
        values = np.vstack([found.values, curve.y])
        # The polyline stands in for the network: every unit on every point takes quadratic time.
        measured = with_rounding(
            request, points, values, abs(polyline(points) - values), allowances
        )
        error, rounding, goal = measured.error, allowances.max(), request.goal(n_checked)
        request.report(polyline.n_segments, error)
        if tol and (rounding > tol / 2 or tol < 4 * curve.noise):
            obstacle = Obstacle.ROUNDING
        elif level > max(aim, sag) or (sag > aim and obstacle is Obstacle.ROUGHNESS):
            obstacle = Obstacle.SEGMENTS
        elif goal < error <= tol:
            obstacle = request.scarcity()
        if error <= goal or curve.hurried or function.affordable(1) < 2 * LEAST_COUNT:
            break
        missed = found.errors > level * (1 + SAG_SHARE)
        learned = curve.add(found.points[missed, 0], found.values[missed]) > 0
        if level <= aim and error < 1.5 * goal + rounding and rounding < goal:
            shortfall = rounding if learned else min(error - goal, 0.6 * rounding or error)
            aim = max(aim - 2 * shortfall, aim / 2)
        elif not learned or error < 1.1 * level + rounding:
            break
    width = polyline.n_segments
    history = {**_coarser_errors(curve, level, width), width: error}
    return SearchResult(network, width, measured, n_checked, curve.x[:, None], history, obstacle)


def _check(request: Request, curve: CurveSamples, polyline: Polyline) -> tuple[Measured, int]:
    """Return the polyline's errors on fresh points, and how many those were."""
    function = request.function
    suspects = curve.suspects()
    count = function.affordable(_CHECKED_SHARE, function.full_count + 4 * len(suspects))
    if function.evaluations_left - count < 2 * LEAST_COUNT:  # There can be no further attempt.
        count = function.affordable(1)
    count = int(min(max(count, LEAST_COUNT), function.evaluations_left))
    # The error peaks at the knots. A small check visits only some, beside the likeliest gaps.
    knots = request.rng.permutation(np.setdiff1d(polyline.knots, curve.x))[: count // 4]
    return measure(request, polyline, count, np.append(knots, suspects)[:, None]), count


def _least_rounded(request: Request, polyline: Polyline) -> tuple[MLP, Array]:
    """Return the polyline as a network, and the allowance for its rounding.

    The units add up from one segment's line, usually the middle one's. Where rounding matters,
    another may do better: one near f's smallest values, or one that f stays close to.
    """
    knots, tried = polyline.knots, []
    middle = np.searchsorted(knots[1:-1], knots[0] / 2 + knots[-1] / 2)
    for anchor in [middle, *np.unique(np.linspace(0, len(knots) - 2, _ANCHORS).astype(int))]:
        network = polyline_network(knots, polyline.values, int(anchor), request.dtype)
        tried.append((network, rounding_of(request, network, polyline, knots[:, None])))
        if tried[0][1].max() <= 0.01 * request.tolerance.level or request.function.seconds_left < 0:
            break
    return min(tried, key=lambda each: each[1].max())


def _fewest_segments(curve: CurveSamples, tol: float, max_width: int) -> tuple[Polyline, float]:
    """Return the closest polyline of the fewest segments allowed, and the error that it allows."""
    sags, units = np.pad(curve.sags(), 1), curve.units
    margins = 2 * np.maximum(sags[:-1], sags[1:])

    def within(level: float) -> Polyline:
        room = level - np.clip(margins, SAG_SHARE * level / 2, level / 2)
        return min_link_path(curve.x, curve.y, room[:, None] * units)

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


def _coarser_errors(curve: CurveSamples, level: float, width: int) -> dict[int, float]:
    """Return the errors of networks of about half, a quarter… of the width, narrowest first."""
    errors: dict[int, float] = {}
    rows = np.arange(len(curve.x))
    while width > 2 and len(rows) > 8:
        rows, level = np.append(rows[:-1:2], rows[-1]), 4 * level
        polyline = min_link_path(curve.x[rows], curve.y[rows], level * curve.units[rows])
        if polyline.n_segments < width:
            width = polyline.n_segments
            errors = {width: curve.error_of(polyline), **errors}
    return errors
