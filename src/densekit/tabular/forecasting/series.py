"""Finds the series in a table: its time, its step, its keys and its cycles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from densekit.formulas import Value, floor, maximum, minimum
from densekit.formulas.expression import trace
from densekit.spec.arrays import DAY, Array
from densekit.spec.features import Scaled
from densekit.spec.schema import Kind
from densekit.tables import Columns
from densekit.tabular.problem.problem import Views
from densekit.tabular.problem.splits import ORIGIN_SHARE

UNIQUE_SHARE, _REGULAR_SHARE = 0.95, 0.6  # Of a regular series' rows, and of its steps.
FEWEST_MOMENTS, _FEWEST_CYCLES, _FEWEST_MONTHS = 6, 1.5, 12  # For a trend, a season, a monthly one.
_MOST_KEYS, _MOST_SERIES = 3, 20_000
_EVEN_KEYS = 0.7  # A numbered key's median level has this share of the commonest one's rows.
_KEY_ROWS, _KEY_MOMENTS = 20_000, 50  # Enough to find the keys in.
_MONTH, _YEAR = 365.2425 / 12 * DAY, 365.2425 * DAY
_COUNTED_PERIODS = 4, 7, 12, 24, 52  # Of a time that only counts its steps.
_REPEAT_ERRORS = 3.5  # The standard errors of autocorrelation that show such a period.
_YEARS = 1_000, 3_000  # A time between these, with steps under a year, is in years.


def _day_of_year(days: Value) -> Value:
    """The days since 1 March, so that a leap day moves no other day."""
    days = floor(days) + 719_468  # Since 1 March of the year 0.
    days = days - floor(146_097 * floor((4 * days + 3.5) / 146_097) / 4)
    return days - floor(1_461 * floor((4 * days + 3.5) / 1_461) / 4)


def _year_phase(days: Value) -> Value:
    return (_day_of_year(days) + 0.5) / 366


def _month_phase(days: Value) -> Value:
    day = _day_of_year(days)
    return (day - floor((153 * floor((5 * day + 2.5) / 153) + 2.5) / 5) + 0.5) / 31


def _phase(cycles: Value) -> Value:
    return cycles - floor(cycles)


def _progress(share: Value) -> Value:
    return maximum(0, minimum(share, 1))


@dataclass(frozen=True, eq=False)
class Series:
    """The columns that make a table one series or several. Times are in the column's own unit."""

    column: int
    is_date: bool
    start: float
    end: float
    step: float
    n_moments: int
    keys: tuple[int, ...]  # The columns that, with the time, tell the rows apart.
    is_regular: bool  # Whether each series has one row at even steps.
    others: tuple[int, ...]
    periods: tuple[float, ...]

    @classmethod
    def of(cls, columns: Columns, column: int, y: Array, with_keys: bool) -> "Series":
        """Every row must have a time. `y` only serves to find the period of a counted time."""
        time = np.asarray(columns.values[column])
        moments, numbers = np.unique(time, return_inverse=True)
        gaps = np.diff(moments)
        is_usual = abs(gaps / np.quantile(gaps, 0.5, method="lower") - 1) < 0.2
        step = float(gaps[is_usual].mean())
        # Some of the moments, each with all its rows, show the keys as well as all would.
        stride = min(len(time) // _KEY_ROWS, len(moments) // _KEY_MOMENTS) + 1
        some = np.flatnonzero(numbers % stride == 0)
        keys, is_unique = _keys(columns.take(some), column, numbers[some] // stride, with_keys)
        is_date = columns.schema.columns[column].kind is Kind.DATE
        if is_date:
            periods = [DAY, 7 * DAY, _YEAR]
        elif _YEARS[0] < moments[0] < _YEARS[1] and step < 0.6:
            periods = [1.0]
        else:
            means = np.bincount(numbers, y) / np.bincount(numbers)
            periods = [step * n for n in _counted_period(means)]
        span = moments[-1] - moments[0]
        by_series = np.lexsort([numbers, *(np.asarray(columns.values[key]) for key in keys)])
        skips = np.diff(numbers[by_series])  # Negative where the next series begins.
        is_even = min(is_usual.mean(), (skips[skips > 0] == 1).mean()) > _REGULAR_SHARE
        used = [place for place, values in enumerate(columns.values) if values is not None]
        return cls(
            column,
            is_date,
            float(moments[0]),
            float(moments[-1]),
            step,
            len(moments),
            keys,
            bool(is_unique and is_even),
            tuple(place for place in used if place != column and place not in keys),
            tuple(p for p in periods if 1.9 * step < p < span / _FEWEST_CYCLES),
        )

    def views(self) -> list[Views]:
        """Return the time as the networks see it: its place in each cycle, and how late it is.

        The latest cycle and all that follows are equally late, so each input of a forecast is one
        that the networks were trained on.
        """
        span = self.end - self.start
        present = max(*self.periods, self.step, 0 if self.others else ORIGIN_SHARE * span)
        views = [self._view(_progress, self.start, max(span - present, self.step), 1.0)]
        for period in self.periods:
            if self.is_date and period == _YEAR:
                views.append(self._view(_year_phase, -0.5, DAY))
            else:
                # A little early, so that no time lies where the phase wraps round.
                early = -0.5 if self.is_date else self.start - self.step / 2
                views.append(self._view(_phase, early, period))
        if self.is_date and self.step < 1.5 * DAY and span > _FEWEST_MONTHS * _MONTH:
            views.append(self._view(_month_phase, -0.5, DAY))
        return views

    def _view(
        self, share: Callable[[Value], Value], centre: float, scale: float, fill: float = 0.5
    ) -> Views:
        feature = partial(Scaled, self.column, centre, scale)
        centred = feature(trace(lambda z: 3 * share(z) - 1.5), 3 * fill - 1.5)
        return Views(centred, feature(trace(share), fill), centred)


def _keys(
    columns: Columns, column: int, moments: Array, wanted: bool
) -> tuple[tuple[int, ...], bool]:
    """Return the fewest columns that tell a moment's rows apart, and whether anything does."""
    enough, keys = UNIQUE_SHARE * len(moments), list[int]()
    candidates = dict(_possible_keys(columns, column)) if wanted and moments.max() < enough else {}

    def n_cells(places: Sequence[int], cells: Array = moments) -> int:
        for codes in map(candidates.__getitem__, places):
            cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1]
        return int(cells.max()) + 1

    while n_cells(keys) < enough:
        if len(keys) == min(len(candidates), _MOST_KEYS):
            return (), False
        others = [place for place in candidates if place not in keys]
        keys.append(max(others, key=lambda p: (n_cells([*keys, p]), -candidates[p].max())))
    for key in keys[:-1]:  # A column of many random values looks like a key until the real ones.
        if n_cells(rest := [other for other in keys if other != key]) >= n_cells(keys):
            keys = rest
    if n_cells(keys, 0 * moments) * FEWEST_MOMENTS > len(moments):
        return (), False
    return tuple(keys), True


def _possible_keys(columns: Columns, column: int) -> Iterator[tuple[int, Array]]:
    """Yield the categories with rows enough for each level, and whole numbers that number them."""
    most = min(len(columns) // FEWEST_MOMENTS, _MOST_SERIES)
    for place, (own, values) in enumerate(zip(columns.schema.columns, columns.values, strict=True)):
        if values is None or place == column:
            continue
        is_whole = own.kind is Kind.NUMBER and own.whole and not np.isnan(values).any()
        if is_whole or own.kind is Kind.CATEGORY:
            _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
            # Numbered shops each have about as many rows, which amounts and counts do not.
            is_even = np.median(counts) > _EVEN_KEYS * counts.max()
            if 1 < len(counts) <= most and (is_even or not is_whole):
                yield place, codes


def _counted_period(means: Array) -> list[int]:
    """Return the usual period, if any, after which the changes clearly repeat."""
    changes = np.diff(means) - np.diff(means).mean()
    repeats = {
        lag: changes[lag:] @ changes[:-lag] / (changes @ changes or 1)
        for lag in _COUNTED_PERIODS
        if 2 * lag <= len(changes)
    }
    best = max(repeats, key=repeats.__getitem__, default=0)
    return [best] if best and repeats[best] > _REPEAT_ERRORS / len(changes) ** 0.5 else []
