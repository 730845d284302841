"""Prediction intervals, by conformalised quantile regression (Romano et al., 2019).

Small networks give the low, middle and high quantile of each row's error. An interval stretches
from the middle towards both ends, by the factor that covered the wanted share of held-out rows.
For a target that spans orders of magnitude, all this happens on an asinh scale.
A forecast's interval is that of what its trend leaves, widened by the trend's own uncertainty.
"""

import math
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.errors import InputError
from densekit.prediction.trend import trend_spreads, trend_values, with_trend, without_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Intervals
from densekit.spec.record import Member, Quantities, Record
from densekit.spec.schema import are_gaps

_LEAST_SIDE = 0.05  # As a share of both sides, so that no score is a division by zero.
_LEAST_WIDTH = 0.05  # In usual errors.
GREATEST_ASINH = 60  # Its sinh is beyond any target's bounds, and still within float32.
_SIGNS = np.array([-1, 1])[:, None, None]  # Of the way to the lower bound and to the upper one.


class IntervalPredictor:
    """Gives the bounds that hold a share of a tabular regressor's targets."""

    def __init__(self, record: Record) -> None:
        target, intervals = record.target, record.tabular.intervals if record.schema else None
        if isinstance(target, Quantities) and len(target.quantiles) > 1:
            raise InputError("This model predicts several quantiles. Take two of them as bounds.")
        if not (isinstance(target, Quantities) and intervals):
            raise InputError("Only a tabular model that predicts numbers has intervals.")
        self._record, self._target, self._intervals = record, target, intervals
        members = [Member(n, weight=1 / len(intervals.networks)) for n in intervals.networks]
        self._runner = Runner(members, np.dtype(np.float32), frozen=True) if members else None

    def check(self, coverage: Any) -> None:
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise InputError(f"coverage={coverage!r} must lie between 0 and 1, such as 0.9.")
        share = float(coverage)
        n_rows = self._intervals.n_rows or self._record.tabular.validation.rows
        if share > n_rows / (n_rows + 1):
            most, needed = math.floor(1e4 * n_rows / (n_rows + 1)) / 1e4, 1 / (1 - share) - 1
            raise InputError(
                f"coverage={coverage!r} needs {math.ceil(needed - 1e-9):,} held-out rows, and this "
                f"model had {n_rows:,}. Ask for {most:g} or less, or train on more rows."
            )

    def bounds(self, inputs: Array, outputs: Array, columns: list[Any], coverage: float) -> Array:
        """Return the lower and upper bounds along a new last axis. `columns` follow the schema."""
        target, intervals = self._target, self._intervals
        predicted = target.centre + target.scale * outputs.astype(np.float64)
        errors = NormalDist().inv_cdf(0.5 + coverage / 2)
        if remainder := intervals.remainder:
            trend, offsets = remainder.trend, trend_values(remainder.trend.terms, columns)
            predicted = without_trend(trend.multiplies, offsets, predicted)
            inputs = inputs[:, : -trend.n_features]
        middle, sizes = self._sides(inputs, predicted, coverage)
        sizes = np.hypot(sizes, errors * self._gap_errors(columns, predicted.shape))
        if remainder:
            moves = _SIGNS * errors * trend_spreads(trend, columns)
            sizes = np.hypot(sizes, with_trend(trend.multiplies, moves, predicted) - predicted)
            if trend.floors:
                floors = errors * trend_values(trend.floors, columns)
                sizes = np.hypot(sizes, without_trend(True, offsets, floors))
        bounds = middle + _SIGNS * intervals.stretch * sizes
        low, high = with_trend(trend.multiplies, offsets, bounds) if remainder else bounds
        bounds = np.stack([low, high], axis=-1)
        if self._runner:
            top = intervals.upper_bounds
            top = target.centre + target.scale if top is None else top
            bounds = bounds.clip(target.centre[:, None], top[:, None])
        return bounds[:, 0] if target.flat else bounds

    def _sides(self, inputs: Array, predicted: Array, coverage: float) -> tuple[Array, Array]:
        """Return the intervals' middles, and (2, rows, targets) of their reach below and above."""
        intervals, widths = self._intervals, self._intervals.linear_widths
        predicted, units = compressed(predicted, widths), intervals.remainder or self._target
        middle, below, above = np.zeros_like(predicted), *np.ones((2, *predicted.shape))
        if self._runner:
            outputs = (predicted - units.centre) / units.scale
            middle, below, above = sides(self._runner(with_outputs(inputs, outputs, intervals), 1))
        quantiles = (profile.quantiles for profile in intervals.profiles)
        factors = [own[math.ceil(coverage * (len(own) - 1))] for own in quantiles]
        origins = error_origins(intervals, predicted)
        usual = usual_errors(intervals, origins)
        middle = origins + usual * middle
        points = np.array([middle, *(middle + _SIGNS * usual * np.array([below, above]) * factors)])
        if intervals.zero_margins is not None:
            margins = usual * intervals.zero_margins
            points -= points.clip(-margins, margins)
        points = expanded(points, widths)
        return points[0], abs(points[1:] - points[0])

    def _gap_errors(self, columns: list[Any], shape: tuple[int, ...]) -> Array:
        """Return the spread that each row's newly empty cells add."""
        variance, errors = np.zeros(shape), self._intervals.gap_errors
        if errors is not None:
            for place in np.flatnonzero(errors.any(axis=1)):
                variance[are_gaps(self._record.columns[place], columns[place])] += (
                    errors[place] ** 2
                )
        return np.sqrt(variance)


def compressed(y: Array, widths: Array | None) -> Array:
    """Return asinh(y / width) for each target, or y itself for one whose linear width is 0.

    This is linear near zero and logarithmic far from it, on both sides (Burbidge et al., 1988).
    """
    if widths is None:
        return y
    return np.where(widths > 0, np.arcsinh(y / np.where(widths > 0, widths, 1)), y)


def expanded(z: Array, widths: Array | None) -> Array:
    """The inverse of `compressed`."""
    if widths is None:
        return z
    return np.where(widths > 0, widths * np.sinh(z.clip(-GREATEST_ASINH, GREATEST_ASINH)), z)


def error_origins(intervals: Intervals, predicted: Array) -> Array:
    """Return what the errors are measured from, given the compressed predictions."""
    if intervals.from_zero and intervals.linear_widths is not None:
        return np.where(intervals.linear_widths > 0, 0, predicted)
    return predicted


def usual_errors(intervals: Intervals, origins: Array) -> Array:
    pairs = zip(origins.T, intervals.profiles, strict=True)
    return np.column_stack([np.interp(each, own.predictions, own.errors) for each, own in pairs])


def with_outputs(inputs: Array, outputs: Array, intervals: Intervals) -> Array:
    """Return what the intervals' networks take: the model's inputs, then its standard outputs."""
    standard = np.arcsinh((outputs - intervals.centres) / intervals.spreads)
    return np.hstack([inputs, standard], dtype=np.float32)


def sides(quantiles: Array) -> tuple[Array, Array, Array]:
    """Turn (rows, 3 · targets) quantiles into the middle one, and the distances below and above."""
    by_level = quantiles.astype(np.float64).reshape(len(quantiles), 3, quantiles.shape[1] // 3)
    low, middle, high = np.sort(by_level, axis=1).transpose(1, 0, 2)
    least = _LEAST_SIDE * np.maximum(high - low, _LEAST_WIDTH)
    return middle, np.maximum(middle - low, least), np.maximum(high - middle, least)
