"""What a regression in time does before its search and after its finish, in memory or streamed.

The networks are cross-validated on what the trend leaves, with or without `time`. The time only
adds a backtest on rolling origins (Tashman, 2000), for the score and the intervals' width: at
each origin, a quick model with its own trend learns the earlier rows, and predicts the next.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit import metrics
from densekit.prediction import Predictor
from densekit.prediction.trend import with_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Validation
from densekit.spec.record import Quantities, Record
from densekit.tabular.finish.record import NO_GAIN, FitResult, no_gain
from densekit.tabular.forecasting.detrending import Detrending
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.problem.problem import Problem
from densekit.tabular.problem.regression import choose_task
from densekit.tabular.problem.splits import Folds
from densekit.tabular.problem.task import Task, linked
from densekit.tabular.search.ensemble import ValidationSet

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


@dataclass(frozen=True, eq=False)
class Forecast:
    """A regression's own task, and its trend if it has one."""

    task: Task
    detrending: Detrending | None

    @classmethod
    def of(cls, problem: Problem, options: TabularOptions) -> "Forecast | None":
        """Return None for classes, and for a table with neither a time nor a trend."""
        if problem.target.labels is not None:
            return None
        detrending, rows = Detrending.of(problem, options.loss), problem.rows
        if detrending is None and problem.time is None:
            return None
        task = choose_task(problem.target, rows, problem.weights[rows], True, options)
        return cls(task, detrending)

    def for_networks(self, problem: Problem) -> Problem:
        problem = replace(problem, time=None)
        return self.detrending.remainder(problem) if self.detrending else problem

    def restored(self, result: FitResult, held: ValidationSet, offsets: Array) -> FitResult:
        """Put the trend back, and score the whole. `offsets` are its values at `held`."""
        if self.detrending is None:
            return result
        trend, remainder = self.detrending.trend, _quantities(held.task.target)
        truth, predicted = (
            with_trend(trend, offsets, remainder.centre + remainder.scale * shares)
            for shares in (held.values, result.outputs)
        )
        own, plain = _quantities(self.task.target), self.task.transforms["plain"]
        guess = own.centre + own.scale * linked(plain.link, plain.outputs_at()[None])
        record = self.detrending.restored(result.record, own)
        whole = _quantities(record.target)
        mean = (predicted.mean(axis=0) - whole.centre) / whole.scale
        result = result._replace(record=record).with_details(mean_outputs=mean)
        method, constant = record.tabular.validation.method, np.tile(guess, (len(truth), 1))
        return self._scored(result, method, truth, held, predicted, constant)

    def backtested(self, result: FitResult, test: Backtest | None) -> FitResult:
        """Give a restored model the backtest's score, and widen its intervals if that had to."""
        if test is None:
            return result
        if intervals := result.record.tabular.intervals:
            result = result.with_details(intervals=replace(intervals, stretch=test.stretch))
        return self._scored(result, test.method, test.truth, test, test.predicted, test.constant)

    def _scored(
        self,
        result: FitResult,
        method: str,
        truth: Array,
        rows: ValidationSet | Backtest,
        predicted: Array,
        constant: Array,
    ) -> FitResult:
        """The arrays are in the user's units. `rows` gives their weights and groups."""
        task, target = self.task, _quantities(result.record.target)
        outputs = ((predicted - target.centre) / target.scale).clip(0, 1)
        own, guess = task.values(target.centre + target.scale * outputs), task.values(constant)
        held = ValidationSet(task, task.values(truth), rows.weights, rows.groups)
        scores = Validation(task.metric, held.score(own), held.score(guess), method, len(truth))
        others = [notice for notice in result.notices if notice.risk != NO_GAIN]
        notices = (*others, *no_gain(held, own, guess))
        return result.with_details(validation=scores)._replace(notices=notices, outputs=outputs)


def _quantities(target: object) -> Quantities:
    assert isinstance(target, Quantities)
    return target
