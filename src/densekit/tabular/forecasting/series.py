"""The series in a table: their keys, their steps in time and their seasons."""

import math
from dataclasses import dataclass

import numpy as np

from densekit.formulas import maximum, minimum
from densekit.spec.arrays import DAY, YEAR, Array
from densekit.spec.schema import Kind
from densekit.tables import Columns
from densekit.tabular.features.calendar import FEWEST_CYCLES, share_views
from densekit.tabular.forecasting.keys import UNIQUE_SHARE, combined
from densekit.tabular.forecasting.outliers import isolated_times
from densekit.tabular.problem.problem import Problem, Views
from densekit.tabular.problem.splits import ORIGIN_SHARE

_MONTH = YEAR / 12
_COUNTED_PERIODS = 4, 7, 12, 24, 52  # Of a time that only counts its steps.
_REPEAT_ERRORS = 3.5  # The standard errors of autocorrelation that show such a period.
_YEARS = 1_000, 3_000  # A time between these, with steps under a year, is in years.
_REGULAR_SHARE = 0.6  # Of a regular series' rows, which follow the last after one step.
_MOST_STEPS, _MOST_IRREGULAR_STEPS = 50_000, 1_000  # Beyond these, several steps are averaged,
_MOST_CELLS, _CELLS_PER_ROW = 1_000_000, 8  # as they are if the grid would be large and empty.


@dataclass(frozen=True, eq=False)
class Series:
    """Rows that are sorted into a grid of (series, steps). Times are in the column's own unit."""

    column: int
    keys: tuple[int, ...]
    others: tuple[int, ...]  # The other columns in use.
    is_regular: bool  # Whether each series has one row at even steps.
    start: float
    end: float  # The time of the last step.
    step: float
    periods: tuple[float, ...]  # Of the seasons.
    numbers: Array  # Each row's series,
    steps: Array  # and its step.

    @classmethod
    def of(cls, columns: Columns, column: int, keys: tuple[int, ...], y: Array) -> "Series":
        """Every row must have a time. `y` only serves to find the period of a counted time."""
        time = np.asarray(columns.values[column])
        numbers = combined([0 * time, *(np.asarray(columns.values[key]) for key in keys)])
        moments, places = np.unique(time, return_inverse=True)
        is_date, span = columns.schema.columns[column].kind is Kind.DATE, float(np.ptp(moments))
        order = np.lexsort([time, numbers])
        gaps = np.diff(time[order])[np.diff(numbers[order]) == 0]
        step = _usual_gap(np.diff(moments), is_date)
        is_unique = np.count_nonzero(gaps == 0) <= (1 - UNIQUE_SHARE) * len(time)
        n_even = np.count_nonzero(abs(gaps / step - 1) < 0.2)
        is_regular = bool(is_unique and n_even > _REGULAR_SHARE * len(gaps))
        if is_date:
            usual = [DAY, 7 * DAY, YEAR]
        elif _YEARS[0] < moments[0] < _YEARS[1] and step < 0.6:
            usual = [1.0]
        else:
            usual = _counted_period(moments, np.bincount(places, y) / np.bincount(places))
        periods = tuple(p for p in usual if 1.9 * step < p < span / FEWEST_CYCLES)
        n_cells = max(_MOST_CELLS, _CELLS_PER_ROW * len(time))
        most = _MOST_STEPS if is_regular else _MOST_IRREGULAR_STEPS
        step *= math.ceil(span / step / min(most, n_cells / (numbers.max() + 1)))
        back = np.round((moments[-1] - time) / step).astype(np.int64)
        used = (place for place, values in enumerate(columns.values) if values is not None)
        others = tuple(place for place in used if place != column and place not in keys)
        start, end, steps = float(moments[0]), float(moments[-1]), back.max() - back
        return cls(column, keys, others, is_regular, start, end, step, periods, numbers, steps)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.numbers.max()) + 1, int(self.steps.max()) + 1

    @property
    def cycles(self) -> list[float]:
        """The periods, in steps. Those that are too short for the grid are left to the networks."""
        lengths = (period / self.step for period in self.periods)
        return [round(n) if abs(round(n) - n) < 0.02 else n for n in lengths if n > 1.9]

    def sums(self, values: Array) -> Array:
        """Add up the rows' values in each cell of the grid."""
        n_series, n_steps = self.shape
        cells = self.numbers * n_steps + self.steps
        return np.bincount(cells, values, n_series * n_steps).reshape(self.shape)

    def views(self) -> list[Views]:
        """Return how late a time is, since the other columns' effects may change.

        It stops rising before the end, so a forecast's inputs are like those of training.
        """
        span = self.end - self.start
        rise = max(span - max(*self.periods, self.step, ORIGIN_SHARE * span), self.step)
        late = share_views(self.column, lambda z: maximum(0, minimum(z, 1)), self.start, rise, 1)
        return [late] if self.others else []


def timed_rows(problem: Problem, column: int) -> Array:
    """Return the rows in use that have a time near the others', in the table's order."""
    time = np.asarray(problem.columns.values[column])
    rows = np.sort(problem.rows[~np.isnan(time[problem.rows])])
    return rows[~np.isin(time[rows], isolated_times(np.unique(time[rows])))]


def _usual_gap(gaps: Array, is_date: bool) -> float:
    """Return the mean of the gaps that are near the median. Months get their exact mean length."""
    step = float(gaps[abs(gaps / np.quantile(gaps, 0.5, method="lower") - 1) < 0.2].mean())
    months = round(step / _MONTH) * _MONTH
    return months if is_date and abs(step - months) < 1.5 * DAY < step else step


def _counted_period(moments: Array, means: Array) -> list[float]:
    """Return the usual period, if any, after which the changes clearly repeat."""
    changes = np.diff(means) - np.diff(means).mean()
    changes = changes.clip(*np.quantile(changes, [0.02, 0.98]))
    repeats = {
        lag: changes[lag:] @ changes[:-lag] / (changes @ changes or 1)
        for lag in _COUNTED_PERIODS
        if 2 * lag <= len(changes)
    }
    best = max(repeats, key=repeats.__getitem__, default=0)
    if not best or repeats[best] < _REPEAT_ERRORS / len(changes) ** 0.5:
        return []
    # Weeks that are written as 202452 and 202501 have a period of 100.
    return [float(np.median(moments[best:] - moments[:-best]))]
