"""A forecast, as a wrapper round an ordinary fit.

The networks are cross-validated on what the baseline leaves, with or without `time`. The time adds
a backtest, in which quick fits of the same kind give the score and check the intervals' width.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from densekit import metrics
from densekit.messages import Notice, counted, listed
from densekit.prediction import Predictor
from densekit.prediction.trend import with_trend
from densekit.spec.arrays import Array
from densekit.spec.details import SeriesSummary, Validation
from densekit.spec.record import Quantities, Record
from densekit.tables import Table, read_columns
from densekit.tabular.finish.record import NO_GAIN, FitResult, no_gain
from densekit.tabular.forecasting.backtest import HeldOutForecasts, backtest
from densekit.tabular.forecasting.detrending import Detrending
from densekit.tabular.forecasting.series import Series, timed_rows
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Resources
from densekit.tabular.portfolio import BACKTEST
from densekit.tabular.problem.problem import Problem
from densekit.tabular.problem.regression import choose_task
from densekit.tabular.search.ensemble import ValidationSet
from densekit.training.driver import Ending

_BACKTEST_SHARE = 0.2  # Of a time limit.
_MEAN_ROWS = 20_000  # Enough for the base value of explanations.
_HORIZON_RANGES = 5  # For the score. Each is a like multiple of the last.
_DISCOUNTED = "discounted rows"


@dataclass(frozen=True, eq=False)
class ForecastFit(InMemoryFit):
    """Its `problem` is the user's, without the rows that were discounted as mistakes."""

    detrending: Detrending
    discounted: Array
    test: HeldOutForecasts | None = None  # A streamed fit's, which is made before it trains.

    @classmethod
    def of(cls, fit: InMemoryFit, column: int, keys: tuple[int, ...]) -> "ForecastFit":
        problem, rows = fit.problem, timed_rows(fit.problem, column)
        columns, y = problem.columns.take(rows), problem.target.values[rows]
        series = Series.of(columns, column, keys, y[:, 0])
        is_deviance = bool(fit.options.deviance)
        detrending = Detrending.of(series, columns, y, problem.weights[rows], is_deviance)
        # Among events, such as claims, a large one is real, and is only kept out of the baseline.
        is_wild = np.any([own.is_outlier for own in detrending.targets], axis=0) & series.is_regular
        dated = problem.rows[~np.isnan(np.asarray(problem.columns.values[column])[problem.rows])]
        if len(discounted := np.setdiff1d(dated, rows[~is_wild])):
            notices = (*problem.notices, _notice(fit.data.features, discounted))
            kept = problem.rows[~np.isin(problem.rows, discounted)]
            problem = replace(_restricted(problem, kept), notices=notices)
        return cls(problem, fit.options, fit.data, detrending, discounted)

    @property
    def series(self) -> Series:
        return self.detrending.series

    @property
    def summary(self) -> SeriesSummary:
        own = self.series
        return SeriesSummary(own.column, own.keys, own.shape[0], own.step, own.periods)

    def explained_share(self) -> float:
        """Return the share of the variance about each series' mean that the baseline explains."""
        columns = self.problem.columns.take(self.problem.rows)
        y, multiplies = self.problem.target.values[self.problem.rows], self.detrending.multiplies
        by_time, flat = (
            (y - with_trend(multiplies, values, np.full(1, 1.0 * multiplies))).var(axis=0)
            for values in (self.detrending.values(columns), self.detrending.levels(columns))
        )
        return float(np.max(1 - by_time / (flat + 1e-300)))

    def remainder(self) -> Problem:
        """Return the problem that the networks learn."""
        problem, y = self.problem, self.problem.target.values
        tables = [each for each in (problem.columns, problem.given_columns) if each is not None]
        parts = map(self.detrending.removed, tables, np.split(y, [len(problem.columns)]))
        values, factors = map(np.concatenate, zip(*parts, strict=True))
        values[problem.weights == 0] = self.detrending.multiplies  # Later rows may be far off.
        target, views = replace(problem.target, values=values), self.series.views()
        problem = replace(problem, target=target, weights=problem.weights * factors)
        return replace(problem, time=None, views={self.series.column: views})

    def left_in(self, chunk: Table, y: Array, weights: Array) -> tuple[Array, Array]:
        """Return the remainder's targets and weights for a chunk of a streamed table."""
        column, own = self.series.column, self.problem
        columns = read_columns(chunk, own.columns.schema.only((column, *self.series.keys)))
        values, factors = self.detrending.removed(columns, y)
        times, given = (np.asarray(each.values[column]) for each in (columns, own.columns))
        marks = (given + 1j * own.target.values[:, 0])[self.discounted]  # Its time and its target.
        is_discounted = np.isin(times + 1j * y[:, 0], marks)
        values[is_discounted] = self.detrending.multiplies  # They are just as the baseline says.
        return values, weights * factors

    def run(self, resources: Resources) -> FitResult:
        share = 0 if self.problem.time is None else _BACKTEST_SHARE
        result = InMemoryFit(self.remainder(), self.options, self.data).run(
            resources.leaving(share)
        )
        is_tested = share and result.ending is not Ending.INTERRUPTED
        test = self._backtest(self.problem, resources.part(1 - share, 1)) if is_tested else None
        test = test or self._cross_validated(result)
        result = replace(self, test=test).restored(result)
        return result._replace(held_out=self._held_out(test.rows, result.outputs))

    def backtested(self) -> "ForecastFit":
        """Score a streamed fit on its sample, as the whole table would be read for each origin."""
        seconds = _BACKTEST_SHARE * (self.options.time_limit or math.inf)
        resources = Resources(n_jobs=self.options.n_jobs, deadline=time.monotonic() + seconds)
        problem = replace(self.problem, time=self.problem.columns.values[self.series.column])
        if (test := self._backtest(problem, resources)) is None:
            raise KeyboardInterrupt
        return replace(self, test=test)

    def restored(self, result: FitResult) -> FitResult:
        """Put the baseline back into a model of the remainder, and give it the test's score."""
        problem, rows, test = self.problem, self.problem.rows, self.test
        assert test is not None
        task = choose_task(problem.target, rows, problem.weights[rows], True, self.options)
        y = problem.target.values
        assert isinstance(task.target, Quantities)
        extremes = np.array([y[rows].min(axis=0), y[rows].max(axis=0)])
        record = self.detrending.restored(result.record, task.target, extremes, test.stretch)
        target = record.target
        assert isinstance(target, Quantities)
        outputs = ((test.predicted - target.centre) / target.scale).clip(0, 1)
        predicted = task.values(target.centre + target.scale * outputs)
        groups = None if problem.groups is None else problem.groups[test.rows]
        held = ValidationSet(task, task.values(y[test.rows]), problem.weights[test.rows], groups)
        validation, notices = _scores(held, predicted, test)
        some = problem.columns.take(rows[:_MEAN_ROWS])
        means = Predictor(record, self.options.n_jobs).outputs(some).mean(axis=0, dtype=np.float64)
        notices = [*(notice for notice in result.notices if notice.risk != NO_GAIN), *notices]
        result = result._replace(record=record, notices=tuple(notices), outputs=outputs)
        return result.with_details(validation=validation, mean_outputs=means, series=self.summary)

    def _cross_validated(self, result: FitResult) -> HeldOutForecasts:
        """The baseline at a row is fitted without it, so held-out rows stay held out."""
        problem, held, remainder = self.problem, result.held_out, result.record.target
        assert held is not None and isinstance(remainder, Quantities)
        table = problem.given_columns or problem.columns
        values = self.detrending.values(table.take(held.rows))
        left = remainder.centre + remainder.scale * held.outputs
        predicted, rows = with_trend(self.detrending.multiplies, values, left), problem.rows
        y, weights = problem.target.values[rows], problem.weights[rows]
        guess = metrics.constant_guess(y, weights, levels=remainder.quantiles) + 0 * predicted
        method, first = result.record.tabular.validation.method, len(problem.weights) - len(table)
        return HeldOutForecasts(method, first + held.rows, predicted, guess)

    def _backtest(self, problem: Problem, resources: Resources) -> HeldOutForecasts | None:
        options = replace(self.options, effort=BACKTEST)
        column, keys = self.series.column, self.series.keys
        time = np.asarray(problem.columns.values[column])

        def quick_fit(rows: Array, own: Resources) -> Record:
            fit = InMemoryFit(replace(_restricted(problem, rows), time=None), options, self.data)
            result = (ForecastFit.of(fit, column, keys) if np.ptp(time[rows]) else fit).run(own)
            if result.ending is Ending.INTERRUPTED:
                raise KeyboardInterrupt
            return result.record

        problem = _restricted(problem, rows := np.sort(problem.rows[~np.isnan(time[problem.rows])]))
        series = Series.of(problem.columns.take(rows), column, keys, problem.target.values[rows, 0])
        return backtest(problem, series, quick_fit, resources)


def _restricted(problem: Problem, rows: Array) -> Problem:
    weights, groups = np.zeros_like(problem.weights), problem.groups
    weights[rows] = problem.weights[rows]
    if groups is not None and not np.ptp(groups[rows]):
        groups = None
    return replace(problem, rows=rows, weights=weights, groups=groups)


def _notice(table: Table, rows: Array) -> Notice:
    numbers = listed([table.row_number(row) for row in rows.tolist()], 10).replace('"', "")
    text = (
        f"The forecast leaves out {counted(len(rows), 'row')} whose time or target is far from "
        f"those around it: row {numbers}. Check for a typing mistake or an unfinished period. To "
        "learn from a real event, mark it in a column."
    )
    return Notice(text, _DISCOUNTED)


def _scores(
    held: ValidationSet, predicted: Array, test: HeldOutForecasts
) -> tuple[Validation, list[Notice]]:
    """`predicted` is as `Task.values` gives it. Return the scores, and any doubt about them."""
    task, constant = held.task, held.task.values(test.constant)
    scores = held.score(predicted), held.score(constant)
    validation = Validation(task.metric, *scores, test.method, len(predicted))
    if test.naive is None or test.horizons is None:
        return validation, no_gain(held, predicted, constant)
    naive, steps, by_horizon = task.values(test.naive), test.horizons, []
    ends = np.unique(np.geomspace(1, steps.max(), _HORIZON_RANGES).round())
    for rows in (ranges := np.searchsorted(ends, steps)) == np.unique(ranges)[:, None]:
        own, other = (
            task.score(x[rows], held.values[rows], held.weights[rows]) for x in (predicted, naive)
        )
        by_horizon.append((int(steps[rows].min()), int(steps[rows].max()), own, other))
    validation = replace(validation, naive=held.score(naive), by_horizon=tuple(by_horizon))
    is_worse = validation.score > held.score(naive)
    text = "On the latest rows, the seasonal naive forecast was better than the model."
    return validation, [Notice(text)] * is_worse
