"""Scores a forecast on rolling origins (Tashman, 2000).

At each origin, a quick model is fitted afresh to the earlier rows alone, with its own trend, and
predicts the rows up to the next origin.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densekit import metrics
from densekit.prediction import Predictor
from densekit.spec.arrays import Array
from densekit.spec.record import Quantities, Record
from densekit.tabular.options import Resources
from densekit.tabular.problem.problem import Problem
from densekit.tabular.problem.splits import Folds

BACKTEST_SHARE = 0.2  # Of a time limit.
_CHECKED_COVERAGE, _MOST_STRETCH = 0.9, 4  # Intervals are widened to cover this, within a limit.
QuickFit = Callable[[Problem, Resources], Record]


class Backtest(NamedTuple):
    """Forecasts of some of a problem's rows. Values are (rows, outputs), in the user's units."""

    method: str
    rows: Array
    truth: Array
    weights: Array
    groups: Array | None
    predicted: Array
    constant: Array  # The best constant guess from the earlier rows.
    stretch: float  # What the intervals' widths needed to be multiplied by; at least 1.


def backtest(
    problem: Problem, origins: Folds, fit: QuickFit, resources: Resources
) -> Backtest | None:
    """Go back from the latest origin until the time is over or Ctrl-C is pressed."""
    parts, y, weights = [], problem.target.values, problem.weights
    with suppress(KeyboardInterrupt):
        for number in range(count := origins.n_distinct):
            earlier, later, _ = origins.split(number)
            if len(earlier) < 2 or resources.seconds_left < 0:
                break
            own = resources.part(number / count, (number + 1) / count)
            record = fit(_restricted(problem, earlier), own)
            assert isinstance(record.target, Quantities)
            levels = record.target.quantiles
            guess = metrics.constant_guess(y[earlier], weights[earlier], levels=levels)
            predicted, misses = _forecast(record, problem, later, resources.n_jobs)
            parts.append((later, predicted, np.tile(guess, (len(later), 1)), misses))
    if not parts:
        return None
    rows, predicted, constant, misses = map(np.concatenate, zip(*parts, strict=True))
    stretch = np.clip(np.quantile(misses, _CHECKED_COVERAGE), 1, _MOST_STRETCH)
    groups = None if problem.groups is None else problem.groups[rows]
    return Backtest(
        origins.method, rows, y[rows], weights[rows], groups, predicted, constant, float(stretch)
    )


def _restricted(problem: Problem, rows: Array) -> Problem:
    weights, groups = np.zeros_like(problem.weights), problem.groups
    weights[rows] = problem.weights[rows]
    if groups is not None and not np.ptp(groups[rows]):
        groups = None
    return replace(problem, rows=rows, weights=weights, groups=groups, time=None)


def _forecast(
    record: Record, problem: Problem, rows: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the predictions, and how far each target lay from its interval's middle, in halves."""
    predictor, columns = Predictor(record, n_jobs), problem.columns.take(rows)
    predicted = predictor.predict(columns).reshape(len(rows), -1)
    coverage, n_held = _CHECKED_COVERAGE, record.tabular.validation.rows
    if record.tabular.intervals is None or coverage > n_held / (n_held + 1):
        return predicted, np.ones_like(predicted)
    bounds = predictor.interval(columns, coverage).reshape(len(rows), -1, 2)
    lower, upper = np.moveaxis(bounds, 2, 0)
    distances = abs(2 * problem.target.values[rows] - lower - upper)
    return predicted, distances / np.maximum(upper - lower, 1e-100)
