"""New cells of a column that held numbers or dates in training."""

import datetime as dt
import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import UnavailableError
from densekit.messages import quoted
from densekit.spec.arrays import DAY, Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, plain
from densekit.tables.parse.conventions import in_doubt, is_text, unsure_number
from densekit.tables.parse.dates import WrittenDate, local_seconds, numbered_date, parse_date
from densekit.tables.parse.numbers import (
    CLOCK,
    LAP,
    LARGEST_LEAP,
    SECONDS,
    TWO_FIELDS,
    WrittenNumbers,
    clock_seconds,
    parse_number,
    parse_numbers,
    split_scale,
    unit_key,
)
from densekit.tables.parse.text import NO_VALUE, TRUTH, composed, sample_evenly, strip, trimmed
from densekit.tables.parse.times import from_local, iso_moments, split_clock, to_seconds
from densekit.tables.parse.zones import named_zone, offset_at
from densekit.tables.schema.readers import BadCellError, Finding, Reader, ReadState, long_series

_LARGEST_FRACTION = 2  # Training that stays within this may have held shares, as 0.25 for 25%.
_FLOAT32_ROUNDING = 1e-7
_LARGEST_FLOAT = sys.float_info.max
_YEAR = 366 * DAY


def _cell_text(cell: str, column: Column) -> str:
    """The models that predate `normalises` also took a superscript for one more digit."""
    return trimmed(cell) if column.normalises else composed(trimmed(cell))


class NumberReader(Reader):
    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._largest = max(abs(column.low), abs(column.high))
        self._takes_truths = {column.low, column.high} <= {0, 1}
        self._had_fractions = not column.unit and self._largest <= _LARGEST_FRACTION
        # Whether a typed number needs nothing but a check that it is finite.
        self.takes_numbers_as_given = column.unit != "%" and not column.rounding

    def cell(self, value: Any, state: ReadState) -> float:
        number: float
        unit = ""
        if type(value) is float or type(value) is int:
            number = value
        else:
            number, unit = self._number_and_unit(plain(value), state)
        if abs(number) > _LARGEST_FLOAT:
            raise BadCellError("the value is infinite. Correct it or leave it empty.")
        if unit:
            number = self._in_own_unit(number, unit, state)
        elif self.takes_numbers_as_given:
            return number
        elif self.column.unit == "%" and abs(number) > 0:
            is_small = abs(number) <= min(self._largest / 50, _LARGEST_FRACTION)
            state.note(Finding.FRACTION if is_small else Finding.PERCENTAGE)
        return self.column.low if self._is_rounding(number) else number

    def _is_rounding(self, number: Any) -> Any:
        low, rounding = self.column.low, self.column.rounding
        return rounding and abs(number - low) <= rounding + _FLOAT32_ROUNDING * abs(low)

    def _number_and_unit(self, value: Any, state: ReadState) -> tuple[float, str]:
        if isinstance(value, str):
            return self._from_text(_cell_text(value, self.column), state)
        if value is None:
            return math.nan, ""
        if isinstance(value, int | float):
            return value, ""
        if isinstance(value, dt.timedelta | dt.time):
            return clock_seconds(value), CLOCK
        if isinstance(value, dt.date):
            raise BadCellError("it holds dates, but held numbers in training.")
        raise BadCellError(expected="a number")

    def _from_text(self, text: str, state: ReadState) -> tuple[float, str]:
        point, comma, unit = parse_number(text)
        if point == comma:
            is_lap = self.column.unit == LAP and TWO_FIELDS.fullmatch(text)
            return point * (1 / 60) if is_lap else point, unit
        if math.isnan(point) and math.isnan(comma):
            if text.lower() in NO_VALUE:
                return math.nan, ""
            if self._takes_truths and text.lower() in TRUTH:
                return TRUTH[text.lower()], ""
            raise BadCellError(expected="a number")
        if math.isnan(point) or math.isnan(comma):
            mark = "," if math.isnan(point) else "."
            state.note(Finding.SHOWN, mark)
        else:
            mark = state.table.decimal or self._settle(text, point, comma, state)
        return point if mark == "." else comma, unit

    def _settle(self, text: str, point: float, comma: float, state: ReadState) -> str:
        """The decimal mark of a cell such as 1,234. Without a saved one, its size may tell."""
        mark = self.column.convention
        if not mark and "," not in text:
            # 1.234 is what any other reader of the file would make of it, whatever its size.
            if self._is_like_training(comma) and not self._is_like_training(point):
                state.note(Finding.SHOWN, ",")
        elif not mark:
            if self._is_like_training(point) != self._is_like_training(comma):
                return "." if self._is_like_training(point) else ","
            if math.isinf(self._largest):
                raise BadCellError(unsure_number(text, point, comma))
            state.note(Finding.SHOWN, ",")
        state.note(Finding.ASSUMED, mark or ".", text)
        return mark or "."

    def _is_like_training(self, number: Any) -> Any:
        """Within ten times the training range. For one number or an array."""
        size, column = abs(number), self.column
        near = (size >= max(column.low, 0) / 10) & (size <= 10 * self._largest)
        return near & (size % 1 == 0) if column.whole else near

    def _in_own_unit(self, number: Any, unit: str, state: ReadState) -> Any:
        """For one number or an array."""
        own = self.column.unit
        rest, scale = split_scale(unit)
        if scale > 1 and (rest or not own.isalpha()):  # As in training, and the unit may be "M".
            unit, number = rest, number * scale
            if abs(number) > LARGEST_LEAP * self._largest:
                raise BadCellError(expected="a number like those of training")
        if unit in ("", own):
            return number
        if not own:
            state.note(Finding.UNIT, unit_key(unit), unit)
            is_fraction = unit == "%" and self._had_fractions and self.column.percent_as_fraction
            return number / 100 if is_fraction else number
        if unit_key(unit) == unit_key(own):
            return number
        # On its own, "m" is more likely metres than minutes.
        if unit in SECONDS and own in SECONDS and (CLOCK in (unit, own) or "m" not in (unit, own)):
            return number * SECONDS[unit] / SECONDS[own]
        raise BadCellError(
            f"the values are in {unit}, but were in {own} in training. Convert them."
        )

    def shortcut(self, cells: Cells, state: ReadState) -> Array | None:
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return self._from_numbers(cells.astype(np.float64, copy=False), state)
        if (series := long_series(cells)) is None:
            return None
        if series.dtype.is_numeric() or series.dtype == pl.Boolean:
            return self._from_numbers(series.cast(pl.Float64).to_numpy(), state)
        if self.column.rounding:
            return None
        if series.dtype == pl.Duration and series.count():
            seconds: Array = self._in_own_unit(to_seconds(series), CLOCK, state)
            return seconds
        return self._from_column_of_text(strip(series), state) if is_text(series) else None

    def _from_numbers(self, numbers: Array, state: ReadState) -> Array:
        for extreme in (np.fmin.reduce(numbers), np.fmax.reduce(numbers)):
            self.cell(float(extreme), state)
        if self.column.rounding:
            return np.where(self._is_rounding(numbers), self.column.low, numbers)
        return numbers

    def _from_column_of_text(self, text: pl.Series, state: ReadState) -> Array | None:
        """The cells that need no thought are read together, and the others one by one."""
        mark = state.table.decimal or self.column.convention
        values = text.cast(pl.Float64, strict=False).to_numpy(writable=True)
        is_plain = mark != "," and self.takes_numbers_as_given and np.isfinite(values).any()
        if is_plain and not text.filter(np.isnan(values)).str.contains("[0-9]").any():
            others = ~np.isfinite(values)
            if not mark and text.str.contains(r"\.[0-9]{3}$").any():
                others |= ~self._is_like_training(np.where(others, 0, values))
        else:
            values, others = self._from_patterns(parse_numbers(text), mark, state)
        if len(rows := np.flatnonzero(others)):
            values[rows] = self.by_distinct_values(text.gather(rows), state)
        return values

    def _from_patterns(
        self, written: WrittenNumbers, mark: str, state: ReadState
    ) -> tuple[Array, Array]:
        """The values, and which rows still need a conversion, a decision or an error."""
        own, as_written = self.column.unit, []
        for example in written.examples:
            self.cell(example, state)
            unit = parse_number(example).unit
            is_converted = "%" in (unit, own) or (unit and own) or split_scale(unit)[1] > 1
            as_written.append(unit == own or not is_converted)
        point, comma = written.point, written.comma
        first, second = (comma, point) if mark == "," else (point, comma)
        values = np.where(np.isnan(first), second, first)
        others = ~np.isfinite(values) | ~np.array([*as_written, True])[written.patterns]
        if not mark:
            others |= (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
        return values, others

    def report(self, state: ReadState, name: str) -> None:
        findings, column = state.findings, self.column
        units = list(findings.get(Finding.UNIT, {}).values())
        if len(units) > 1:
            problem = f"some values are in {units[0]} and some in {units[1]}. Convert them."
            raise state.table.error(problem, name)
        if units == ["%"] and self._had_fractions and not column.percent_as_fraction:
            predicate = (
                "has percentages, and 25% is read as 25, but training had numbers up to "
                f"{column.high:.3g}. If those were fractions, write 25% as 0.25."
            )
            self.warn(state, "fractions", predicate)
        if Finding.FRACTION in findings and Finding.PERCENTAGE not in findings:
            predicate = (
                "held percentages in training and now has small plain numbers, which are read as "
                "they are: 0.25 is 0.25%. If they are fractions, multiply them by 100."
            )
            self.warn(state, "fractions", predicate)
        self.warn_of_conventions(state, "decimal mark")


class DateReader(Reader):
    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._zone = named_zone(column.zone)
        if self._zone is None and column.zone not in ("", "UTC"):
            raise UnavailableError(
                f"Column {quoted(column.name)} is in the time zone {quoted(column.zone)}, which "
                "this computer does not know. Install or upgrade the tzdata package."
            )

    def cell(self, value: Any, state: ReadState) -> float:
        value = plain(value)
        if isinstance(value, str):
            return self._from_text(_cell_text(value, self.column), state)
        if isinstance(value, dt.date):
            offset = value.utcoffset() if isinstance(value, dt.datetime) else None
            east = None if offset is None else offset.total_seconds()
            return self._in_utc(local_seconds(value), east, state)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return math.nan
        if not isinstance(value, int | float) or (numbered := numbered_date(value)) is None:
            raise BadCellError(expected="a date")
        way, seconds = numbered
        return seconds if way.endswith("seconds") else self._in_utc(seconds, None, state)

    def _in_utc(self, local: float, east: float | None, state: ReadState) -> float:
        """`east` is the cell's own offset. Without one, it is in the zone of training."""
        if east is None:
            return local - offset_at(local, self._zone) if self._zone else local
        if east and not self.column.zone:
            state.note(Finding.ZONE)
        return local - east

    def _from_text(self, text: str, state: ReadState) -> float:
        if (date := parse_date(text)) is not None:
            local = date.local(self._order(date, text, state), self.column.first_year)
            if local is not None:
                east = offset_at(local, date.zone) if date.zone else None
                return self._in_utc(local, east, state)
        elif text.lower() in NO_VALUE:
            return math.nan
        with suppress(ValueError):
            return self.cell(float(text.replace(",", ".")), state)
        raise BadCellError(expected="a date")

    def _order(self, date: WrittenDate, text: str, state: ReadState) -> str:
        """The year is first only if the user or training says so: 31/02/24 is a typo."""
        day, given = date.day, state.table.date_order
        if day.dmy == day.mdy == day.ymd:
            return "dmy"
        usual = given or self.column.convention
        order = "dmy" if day.dmy else "mdy"
        if day.ymd and usual == "ymd":
            state.note(Finding.ASSUMED, usual, text)
            return usual
        if not usual and self._is_near(date, "ymd") and not self._is_near(date, order):
            state.note(Finding.ASSUMED, order, text)
            state.note(Finding.SHOWN, "ymd")
        if day.dmy is None or day.mdy is None:
            state.note(Finding.SHOWN, order)
        elif day.dmy != day.mdy:
            order = self.column.convention if given == "ymd" else usual
            order = order or ("dmy" if day.has_stops else "")
            if order not in ("dmy", "mdy"):
                raise BadCellError(f"{in_doubt(text, 'dmy', 'mdy')} Training showed neither.")
            state.note(Finding.ASSUMED, order, text)
        return order

    def _is_near(self, date: WrittenDate, order: str) -> bool:
        """Whether a reading lies within a year of the dates of training."""
        local = date.local(order, self.column.first_year)
        return local is not None and self.column.low - _YEAR < local < self.column.high + _YEAR

    def shortcut(self, cells: Cells, state: ReadState) -> Array | None:
        series = long_series(cells)
        if series is None:
            return None
        moments = iso_moments(strip(series)) if is_text(series) else series
        if moments is None and not self._zone and (parts := split_clock(strip(series))):
            days, clock = parts
            return self.by_distinct_values(days, state) + clock
        if moments is None or not isinstance(moments.dtype, pl.Date | pl.Datetime):
            return None
        seconds = to_seconds(moments)
        if getattr(moments.dtype, "time_zone", None) is None:
            return from_local(seconds, self._zone) if self._zone else seconds
        if not self.column.zone:
            for value in sample_evenly(series, 20):
                self.cell(value, state)
        return seconds

    def report(self, state: ReadState, name: str) -> None:
        if Finding.ZONE in state.findings:
            predicate = (
                "has a time zone, but had none in training, so its times were converted to UTC. "
                "If training had local times, remove the zone."
            )
            self.warn(state, "time zone", predicate)
        if not state.table.date_order:
            self.warn_of_conventions(state, "date order")
