"""What a regression in time does before its search and after its finish, in memory or streamed.

The networks are cross-validated on what the trend leaves, with or without `time`, so giving the
time never trains less. It decides how the model is scored, and checks the intervals' width.
"""

from dataclasses import dataclass, replace

import numpy as np

from densekit.prediction.trend import with_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Validation
from densekit.spec.record import Quantities
from densekit.tabular.finish.record import NO_GAIN, FitResult, no_gain
from densekit.tabular.forecasting.backtest import Backtest
from densekit.tabular.forecasting.detrending import Detrending
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.problem import Problem, choose_task
from densekit.tabular.problem.task import Task
from densekit.tabular.problem.transforms import linked
from densekit.tabular.search.blending import ValidationSet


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
        guess = own.centre + own.scale * linked(plain.link, plain.guess[None])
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
