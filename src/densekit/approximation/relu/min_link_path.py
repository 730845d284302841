"""Minimum-link paths: polylines with few segments inside a tolerance band around samples."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from densekit.spec.arrays import Array


@dataclass(frozen=True, eq=False)
class Polyline:
    knots: Array
    values: Array  # (knots, outputs)

    @property
    def n_segments(self) -> int:
        return len(self.knots) - 1

    def __call__(self, points: Array) -> Array:
        return np.column_stack([np.interp(points.ravel(), self.knots, y) for y in self.values.T])


def min_link_path(x: Array, y: Array, room: Array) -> Polyline:
    """Return a polyline within `room` of y at each x, and between them too.

    `room` is (samples, outputs) or (samples, 1). For one output no polyline has fewer segments.
    Several outputs share their knots or each keep their own, whichever takes fewer.
    """
    shared = _shared_knots(x, y, room) if y.shape[1] > 1 else None
    own: list[Polyline] = []
    knots = x[:0]
    for column, reach in zip(y.T, np.broadcast_to(room, y.shape).T, strict=True):
        own.append(_fewest_links(x.tolist(), (column + reach).tolist(), (reach - column).tolist()))
        knots = np.union1d(knots, own[-1].knots)
        if shared is not None and len(shared.knots) <= len(knots):
            return shared
    return Polyline(knots, np.hstack([polyline(knots) for polyline in own]))


class _Line(NamedTuple):
    x: float
    y: float
    slope: float

    def at(self, x: float) -> float:
        return self.y + self.slope * (x - self.x)


class _Boundary:
    """The band's ceiling, or its floor turned upside down, as seen by one segment.

    `line` is the steepest that the segment can be: it rests on the other boundary and later touches
    this one, at sample `touched`. `hull` is the part of this one that a line can still rest on.
    """

    __slots__ = ("heights", "hull", "line", "sign", "touched")

    def __init__(self, heights: list[float], sign: int) -> None:
        self.heights, self.sign = heights, sign
        self.hull: deque[tuple[float, float]] = deque()
        self.line: _Line | None = None
        self.touched = 0

    def extend(self, x: float, y: float) -> None:
        hull = self.hull
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2], hull[-1]
            if (y1 - y0) / (x1 - x0) < (y - y1) / (x - x1):
                break
            hull.pop()
        hull.append((x, y))

    def press(self, other: "_Boundary", x: float, sample: int) -> None:
        """Lower the line until it passes under this boundary at the sample."""
        y, hull = self.heights[sample], other.hull
        if self.line is not None and self.line.at(x) <= y:
            return
        slope = (y + hull[0][1]) / (x - hull[0][0])
        while len(hull) > 1 and (gentler := (y + hull[1][1]) / (x - hull[1][0])) <= slope:
            slope = gentler
            hull.popleft()
        self.line, self.touched = _Line(x, y, slope), sample

    def upright(self) -> _Line:
        assert self.line is not None
        return _Line(self.line.x, self.sign * self.line.y, self.sign * self.line.slope)


def _fewest_links(xs: list[float], tops: list[float], negated_bottoms: list[float]) -> Polyline:
    """The window method of Imai and Iri, in time linear in the samples.

    A segment is extended until even its steepest line runs into the opposite boundary. The stretch
    of that line between the boundaries is a window, and the next segment may start anywhere on it.
    """
    ceiling, floor = _Boundary(tops, 1), _Boundary(negated_bottoms, -1)
    sides = (ceiling, floor), (floor, ceiling)
    lines: list[_Line] = []
    windows: list[tuple[float, float]] = []
    for sample, x in enumerate(xs):
        for boundary, other in sides:
            if boundary.line is not None and boundary.line.at(x) < -other.heights[sample]:
                lines.append(boundary.upright())
                windows.append(_open_window(boundary, other, xs, sample))
                break
        if sample:
            ceiling.press(floor, x, sample)
            floor.press(ceiling, x, sample)
        ceiling.extend(x, tops[sample])
        floor.extend(x, negated_bottoms[sample])
    high, low = ceiling.upright(), floor.upright()
    lines.append(
        _Line(xs[-1], (high.at(xs[-1]) + low.at(xs[-1])) / 2, (high.slope + low.slope) / 2)
    )

    corners = {xs[0]: lines[0].at(xs[0])}
    for (before, after), (start, end) in zip(pairwise(lines), windows, strict=True):
        knot = _crossing(start, end, *(before.at(x) - after.at(x) for x in (start, end)))
        corners[knot] = min(before, after, key=lambda line: abs(line.slope)).at(knot)
    corners[xs[-1]] = lines[-1].y
    return Polyline(np.array(list(corners)), np.array(list(corners.values()))[:, None])


def _open_window(
    boundary: _Boundary, other: _Boundary, xs: list[float], sample: int
) -> tuple[float, float]:
    """Start the next segment: boundary's line has met the other boundary just before the sample."""
    line, last = boundary.line, sample - 1
    assert line is not None
    gaps = (line.at(xs[i]) + other.heights[i] for i in (last, sample))
    end = min(_crossing(xs[last], xs[sample], *gaps), math.nextafter(xs[sample], -math.inf))
    boundary.line = None
    boundary.hull.clear()
    for i in range(boundary.touched, sample):
        boundary.extend(xs[i], boundary.heights[i])
    other.line = _Line(end, -line.at(end), -line.slope)
    other.hull, other.touched = deque([(end, other.line.y)]), sample
    return line.x, end


def _crossing(start: float, end: float, first: float, second: float) -> float:
    """Return where a line that is `first` at the start and `second` at the end is nearest zero."""
    share = first / (first - second) if first != second else 0.0
    return min(start + max(share, 0.0) * (end - start), end)


def _shared_knots(x: Array, y: Array, room: Array) -> Polyline:
    """Return a polyline whose segments each end at the last sample that all outputs can reach."""
    # A knot is best on the outside of a bend, where the next segment can cut across it.
    bends = np.diff(np.diff(y, axis=0) / np.diff(x)[:, None], axis=0)
    ideal = y - room * np.pad(np.sign(bends), ((1, 1), (0, 0)), "edge")
    knots, values, look = [0], [ideal[0]], 32
    while (start := knots[-1]) < len(x) - 1:
        ahead = slice(start + 1, start + 1 + look)
        run, rise = (x[ahead] - x[start])[:, None], y[ahead] - values[-1]
        least = np.maximum.accumulate((rise - room[ahead]) / run)
        most = np.minimum.accumulate((rise + room[ahead]) / run)
        reach = int((least <= most).all(axis=1).sum())
        if reach < look:
            wanted = (ideal[start + reach] - values[-1]) / run[reach - 1]
            slope = np.clip(wanted, least[reach - 1], most[reach - 1])
            knots.append(start + reach)
            values.append(values[-1] + slope * run[reach - 1])
        look = 2 * reach + 8
    return Polyline(x[knots], np.array(values))
