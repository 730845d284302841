"""The ReLU network with the fewest units, in one dimension.

f is sampled until straight lines between the samples are far closer to it than the tolerance. The
network is then the polyline with the fewest segments in the tolerance band around those samples.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from densekit.approximation import measurement
from densekit.approximation.measurement import LEAST_COUNT, Obstacle, Request, SearchResult
from densekit.approximation.relu.basis import EPSILON, polyline_network
from densekit.approximation.relu.min_link_path import Polyline, min_link_path
from densekit.network import MLP
from densekit.spec.arrays import Array

USUAL_MAX_WIDTH = 100_000
_ATTEMPTS = 8
_MANY_SEGMENTS = 200  # Beyond this, the last segment's spare length is worth under 1% of the error.
_CHECKED_SHARE = 0.6  # Of what sampling leaves.
_ANCHORS = 17
_SAG_SHARE = 0.005  # Of the tolerance. Sampling then costs half that share in units.
_FIRST_SAMPLES = 1025
_NEAR, _ZOOMS = 8, 16
_STEEP = 1000  # Times the mean slope.
_SECONDS_PER_SAMPLE = 3e-5  # About what finding a polyline a few times takes.


class _CurveSamples:
    """Samples of f, with rising x. Errors and sags are in the tolerance's units."""

    def __init__(self, request: Request) -> None:
        self._request, self.function = request, request.function
        function, rng = request.function, request.rng
        units = np.linspace(-1, 1, max(3, function.affordable(0.2, _FIRST_SAMPLES)))
        # An even grid would take a wave of its own period for a constant.
        units[1:-1] += rng.uniform(-0.5, 0.5, len(units) - 2) / len(units)
        self.x = np.unique(function.box.place(np.append(units, 0)[:, None]))
        self.y = function(self.x[:, None])

    def add(self, x: Array, y: Array) -> int:
        """Take the first sample in each gap that has room for it, and return how many that is."""
        gaps = np.clip(np.searchsorted(self.x, x), 1, len(self.x) - 1) - 1
        clearance = np.minimum(x - self.x[gaps], self.x[gaps + 1] - x)
        roomy = np.flatnonzero((clearance > 0) & (clearance >= self._narrowest[gaps] / 2))
        kept = roomy[np.unique(gaps[roomy], return_index=True)[1]]
        self._merge(x[kept], y[kept])
        return len(kept)

    @property
    def out_of_time(self) -> bool:
        """True if there is no time to find a polyline through the samples again."""
        return self.function.seconds_left < _SECONDS_PER_SAMPLE * len(self.x)

    @property
    def noise(self) -> float:
        """About the least difference that f's values, and the network's, can show."""
        step = max(4 * EPSILON, self._request.epsilon / 2)
        return float(max(step * (abs(self.y) / self.units).max(), 1e-300))

    @property
    def units(self) -> Array:
        return self._request.tolerance.units(self.y)

    def _merge(self, x: Array, y: Array) -> None:
        self.x, order = np.unique(np.concatenate([self.x, x]), return_index=True)
        self.y = np.concatenate([self.y, y])[order]

    def sags(self) -> Array:
        """Estimate how far f strays from the straight line across each gap."""
        gaps = np.diff(self.x)
        bends = abs(np.diff(np.diff(self.y, axis=0) / gaps[:, None], axis=0))
        units = self.units
        bends = (bends / np.minimum(np.minimum(units[:-2], units[2:]), units[1:-1])).max(axis=1)
        pairs = gaps[:-1] + gaps[1:]
        before, after = np.append(0, bends * (gaps[1:] / pairs)), bends * (gaps[:-1] / pairs)
        sags: Array = np.maximum(before, np.append(after, 0)) * gaps / 4
        return sags

    def refine(self, tol: float) -> tuple[Obstacle, float]:
        """Split the gaps that sag. Return what kept them from sagging less, and the sag allowed."""
        function, max_width = self.function, self._request.max_width
        most = len(self.x) + function.affordable(0.5, work=_SECONDS_PER_SAMPLE)
        while True:
            sags, gaps = self.sags(), np.diff(self.x)
            # A gap's sag falls as the square of its width, so these roots count the gaps needed.
            total = np.sqrt(sags).sum()
            level = max(tol, (total / max_width) ** 2 / 2)
            bearable = max(_SAG_SHARE * level, self.noise)
            goal = max(bearable, (1.5 * total / most) ** 2)
            self._narrowest = self._narrowest_gaps(level)
            pieces = np.minimum(np.ceil(np.sqrt(sags / goal)), gaps / self._narrowest).clip(0, 8)
            extra = np.maximum(pieces.astype(int) - 1, 0)
            worst_first = np.argsort(-sags)
            extra[worst_first[extra[worst_first].cumsum() > most - len(self.x)]] = 0
            owners = np.repeat(np.arange(len(gaps)), extra)
            places = np.arange(1, len(owners) + 1) - (extra.cumsum() - extra)[owners]
            new = self.x[owners] + gaps[owners] * (places / (extra[owners] + 1))
            new = np.setdiff1d(new, self.x)
            if not len(new):
                break
            self._merge(new, function(new[:, None]))
        if goal == bearable and len(self.x) + 8 < most:
            return Obstacle.ROUGHNESS, goal
        return self._request.scarcity(_SECONDS_PER_SAMPLE), goal

    def _narrowest_gaps(self, tol: float) -> Array:
        """Return the least width that each gap may be split to.

        A steep gap is two large units, which must cancel as far as the nearer end.
        """
        x, dtype, units = self.x, self._request.dtype, self.units
        to_end = np.minimum(x[1:] - x[0], x[-1] - x[:-1])
        rises = abs(np.diff(self.y, axis=0)) / np.minimum(units[:-1], units[1:])
        cancelling = rises.max(axis=1) * (20 * self._request.epsilon / tol) * to_end
        if dtype != np.float64:  # By that rule float32 could not even follow f's usual slopes.
            mean_slope = max(rises.max(axis=1).sum() / (x[-1] - x[0]), 1e-300)
            cancelling = np.minimum(cancelling, rises.max(axis=1) / (_STEEP * mean_slope))
        # A jump between neighbouring floats would otherwise pass for a slope.
        resolved = np.minimum(16 * np.spacing(abs(x[1:]).astype(dtype)), to_end / 1000)
        floor = float(np.finfo(dtype).tiny) ** (1 / 3) * (x[-1] - x[0])
        narrowest: Array = np.maximum(np.maximum(cancelling, resolved), floor)
        return narrowest

    def suspects(self) -> Array:
        """Return fresh points where f may stray: its sharpest bends, then one in each gap."""
        sags, gaps = self.sags(), np.diff(self.x)
        sharpness = np.sqrt(sags) / gaps
        around = sliding_window_view(np.pad(sharpness, _NEAR, "edge"), 2 * _NEAR + 1)
        peaks = np.flatnonzero((sharpness == around.max(1)) & (sharpness > 2 * around.min(1)))
        peaks = peaks[np.argsort(-sharpness[peaks])[: self.function.affordable(2e-4, 500)]]
        tips = self._tips(*self.x[np.clip([peaks - 2, peaks + 3], 0, len(gaps))])
        between = self.x[:-1] + gaps * self._request.rng.random(len(gaps))
        return np.append(tips, between[np.argsort(-sags)])

    def _tips(self, low: Array, high: Array) -> Array:
        """Close in on the sharpest bend in each range: a cusp's tip may be a single float."""
        each = np.arange(len(low))
        for _ in range(_ZOOMS):
            x = np.linspace(low, high, 17, axis=1)
            y = self.function(x.reshape(-1, 1)).reshape(*x.shape, self.y.shape[1])
            sharpest = abs(np.diff(y, 2, axis=1)).max(axis=2).argmax(axis=1)
            low, high = x[each, sharpest], x[each, sharpest + 2]
        return np.setdiff1d(np.append(x, np.clip(0, self.x[0], self.x[-1])), self.x)

    def error_of(self, polyline: Polyline) -> float:
        return float(self._request.tolerance.errors(abs(polyline(self.x) - self.y), self.y).max())


def fit_polyline(request: Request) -> SearchResult:
    """Find the network. Each attempt learns from where the last failed, and is checked afresh."""
    function, max_width, tol = request.function, request.max_width, request.tolerance.level
    curve = _CurveSamples(request)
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
        deviations = abs(polyline(points) - values)
        measured = measurement.with_rounding(request, points, values, deviations, allowances)
        error, rounding, goal = measured.error, allowances.max(), request.goal(n_checked)
        request.report(polyline.n_segments, error)
        if tol and (rounding > tol / 2 or tol < 4 * curve.noise):
            obstacle = Obstacle.ROUNDING
        elif level > max(aim, sag) or (sag > aim and obstacle is Obstacle.ROUGHNESS):
            obstacle = Obstacle.SEGMENTS
        elif goal < error <= tol:
            obstacle = request.scarcity()
        if error <= goal or curve.out_of_time or function.affordable(1) < 2 * LEAST_COUNT:
            break
        missed = found.errors > level * (1 + _SAG_SHARE)
        learned = curve.add(found.points[missed, 0], found.values[missed]) > 0
        if level <= aim and error < 1.5 * goal + rounding and rounding < goal:
            shortfall = rounding if learned else min(error - goal, 0.6 * rounding or error)
            aim = max(aim - 2 * shortfall, aim / 2)
        elif not learned or error < 1.1 * level + rounding:
            break
    width = polyline.n_segments
    history = {**_coarser_errors(curve, level, width), width: error}
    return SearchResult(network, width, measured, n_checked, curve.x[:, None], history, obstacle)


def _check(
    request: Request, curve: _CurveSamples, polyline: Polyline
) -> tuple[measurement.Measured, int]:
    """Return the polyline's errors on fresh points, and how many those were."""
    function = request.function
    suspects = curve.suspects()
    count = function.affordable(_CHECKED_SHARE, function.full_count + 4 * len(suspects))
    if function.evaluations_left - count < 2 * LEAST_COUNT:  # There can be no further attempt.
        count = function.affordable(1)
    count = int(min(max(count, LEAST_COUNT), function.evaluations_left))
    # The error peaks at the knots. A small check visits only some, beside the likeliest gaps.
    knots = request.rng.permutation(np.setdiff1d(polyline.knots, curve.x))[: count // 4]
    return measurement.measure(request, polyline, count, np.append(knots, suspects)[:, None]), count


def _least_rounded(request: Request, polyline: Polyline) -> tuple[MLP, Array]:
    """Return the polyline as a network, and the allowance for its rounding.

    The units add up from one segment's line, usually the middle one's. Where rounding matters,
    another may do better: one near f's smallest values, or one that f stays close to.
    """
    knots, tried = polyline.knots, []
    middle = np.searchsorted(knots[1:-1], knots[0] / 2 + knots[-1] / 2)
    for anchor in [middle, *np.unique(np.linspace(0, len(knots) - 2, _ANCHORS).astype(int))]:
        network = polyline_network(knots, polyline.values, int(anchor), request.dtype)
        tried.append((network, measurement.rounding_of(request, network, polyline, knots[:, None])))
        if tried[0][1].max() <= 0.01 * request.tolerance.level or request.function.seconds_left < 0:
            break
    return min(tried, key=lambda each: each[1].max())


def _fewest_segments(curve: _CurveSamples, tol: float, max_width: int) -> tuple[Polyline, float]:
    """Return the closest polyline of the fewest segments allowed, and the error that it allows."""
    sags, units = np.pad(curve.sags(), 1), curve.units
    margins = 2 * np.maximum(sags[:-1], sags[1:])

    def within(level: float) -> Polyline:
        room = level - np.clip(margins, _SAG_SHARE * level / 2, level / 2)
        return min_link_path(curve.x, curve.y, room[:, None] * units)

    low, high, best = 0.0, tol, within(tol)
    while best.n_segments > max_width:
        low, high = high, high * 1.01 * max((best.n_segments / max_width) ** 2, 1 + 1 / max_width)
        best = within(high)
    width = min(best.n_segments, max_width) if high == tol else max_width
    for _ in range(12):
        full = best.n_segments > max(_MANY_SEGMENTS, 0.99 * width)
        if full or curve.out_of_time or high - low < 0.002 * high:
            break
        middle = (low + high) / 2
        if (tighter := within(middle)).n_segments <= width:
            high, best = middle, tighter
        else:
            low = middle
    return best, max(high, tol)


def _coarser_errors(curve: _CurveSamples, level: float, width: int) -> dict[int, float]:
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
