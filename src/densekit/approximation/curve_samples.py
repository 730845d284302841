"""Samples of a function of one variable, dense enough that straight lines can stand in for it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from densekit.approximation.min_link_path import Polyline
from densekit.approximation.relu_basis import EPSILON
from densekit.approximation.request import Obstacle, Request
from densekit.spec.arrays import Array

SAG_SHARE = 0.005  # Of the tolerance. Sampling then costs half that share in units.
_FIRST_SAMPLES = 1025
_NEAR, _ZOOMS = 8, 16
_STEEP = 1000  # Times the mean slope.
_SECONDS_PER_SAMPLE = 3e-5  # About what finding a polyline a few times takes.


class CurveSamples:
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
    def hurried(self) -> bool:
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
            bearable = max(SAG_SHARE * level, self.noise)
            goal = max(bearable, (1.5 * total / most) ** 2)
            self._narrowest = self._narrowest_gaps(level)
            pieces = np.minimum(
                np.ceil(np.sqrt(sags / goal)), np.minimum(gaps / self._narrowest, 8)
            )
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
        """A steep gap is two large units, which must cancel as far as the nearer end."""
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
