"""Prediction intervals, by conformalised quantile regression (Romano et al., 2019).

Small networks give the low, middle and high quantile of each row's error. An interval stretches
from the middle towards both ends, by the factor that covered the wanted share of held-out rows.
A forecast's interval is that of what its trend leaves, widened by the trend's own uncertainty.
"""

import math
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.errors import InputError
from densekit.prediction.trend import trend_spreads, trend_values, with_trend, without_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Intervals, TabularDetails
from densekit.spec.record import Member, Quantities, Record
from densekit.spec.schema import MISSING_CODE, Kind, level_codes

_LEAST_SIDE = 0.05  # As a share of both sides, so that no score is a division by zero.
_LEAST_WIDTH = 0.05  # In usual errors.
_SIGNS = np.array([-1, 1])[:, None, None]  # Of the way to the lower bound and to the upper one.


class IntervalPredictor:
    """Gives the bounds that hold a share of a tabular regressor's targets."""

    def __init__(self, record: Record) -> None:
        target, details = record.target, record.details
        if isinstance(target, Quantities) and len(target.quantiles) > 1:
            raise InputError("This model predicts several quantiles. Take two of them as bounds.")
        if not (
            isinstance(target, Quantities)
            and isinstance(details, TabularDetails)
            and details.intervals
        ):
            raise InputError("Only a tabular model that predicts numbers has intervals.")
        self._record, self._target, self._intervals = record, target, details.intervals
        members = [
            Member(n, weight=1 / len(details.intervals.networks))
            for n in details.intervals.networks
        ]
        self._runner = Runner(members, np.dtype(np.float32), frozen=True) if members else None

    def check(self, coverage: Any) -> None:
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise InputError(f"coverage={coverage!r} must lie between 0 and 1, such as 0.9.")
        if float(coverage) > (n_rows := self._record.tabular.validation.rows) / (n_rows + 1):
            most, needed = (
                math.floor(1e4 * n_rows / (n_rows + 1)) / 1e4,
                1 / (1 - float(coverage)) - 1,
            )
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
            trend, offsets = remainder.trend, trend_values(remainder.trend, columns)
            predicted = without_trend(trend, offsets, predicted)
            outputs = (predicted - remainder.centre) / remainder.scale
            inputs = inputs[:, : -trend.n_features]
        middle, sizes = self._sides(inputs, outputs, predicted, coverage)
        sizes = np.hypot(sizes, errors * self._gap_errors(columns, predicted.shape))
        if remainder:
            moves = _SIGNS * errors * trend_spreads(trend, columns)
            sizes = np.hypot(sizes, with_trend(trend, moves, predicted) - predicted)
        bounds = middle + _SIGNS * intervals.stretch * sizes
        bounds = np.stack(
            list(with_trend(trend, offsets, bounds) if remainder else bounds), axis=-1
        )
        if self._runner:
            bounds = bounds.clip(target.centre[:, None], (target.centre + target.scale)[:, None])
        return bounds[:, 0] if target.flat else bounds

    def _sides(
        self, inputs: Array, outputs: Array, predicted: Array, coverage: float
    ) -> tuple[Array, Array]:
        """Return the intervals' middles, and (2, rows, targets) of their reach below and above."""
        intervals = self._intervals
        middle, below, above = np.zeros_like(predicted), *np.ones((2, *predicted.shape))
        if self._runner:
            middle, below, above = sides(self._runner(with_outputs(inputs, outputs, intervals), 1))
        factors = [
            p.quantiles[math.ceil(coverage * (len(p.quantiles) - 1))] for p in intervals.profiles
        ]
        usual = usual_errors(intervals, predicted)
        return predicted + usual * middle, usual * np.array([below, above]) * factors

    def _gap_errors(self, columns: list[Any], shape: tuple[int, ...]) -> Array:
        """Return the spread that each row's newly empty cells add."""
        variance, errors, schema = np.zeros(shape), self._intervals.gap_errors, self._record.schema
        if errors is not None and schema is not None:
            for place in np.flatnonzero(errors.any(axis=1)):
                has_codes = schema.columns[place].kind in (Kind.CATEGORY, Kind.TEXT)
                values = level_codes(columns[place])
                empty = values == MISSING_CODE if has_codes else np.isnan(values)
                variance[empty] += errors[place] ** 2
        return np.sqrt(variance)


def usual_errors(intervals: Intervals, predicted: Array) -> Array:
    pairs = zip(predicted.T, intervals.profiles, strict=True)
    return np.column_stack([np.interp(each, own.predictions, own.errors) for each, own in pairs])


def with_outputs(inputs: Array, outputs: Array, intervals: Intervals) -> Array:
    """Return what the intervals' networks take: the model's inputs, then its standard outputs."""
    standard = np.arcsinh((outputs - intervals.centres) / intervals.spreads)
    return np.hstack([inputs, standard], dtype=np.float32)


def sides(quantiles: Array) -> tuple[Array, Array, Array]:
    """Turn (rows, 3 · targets) quantiles into the middle one, and the distances below and above."""
    low, middle, high = np.sort(
        quantiles.astype(np.float64).reshape(len(quantiles), 3, quantiles.shape[1] // 3), axis=1
    ).transpose(1, 0, 2)
    least = _LEAST_SIDE * np.maximum(high - low, _LEAST_WIDTH)
    return middle, np.maximum(middle - low, least), np.maximum(high - middle, least)
