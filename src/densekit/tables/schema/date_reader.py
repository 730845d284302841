"""New cells of a column that held dates in training."""

import datetime as dt
import math
from contextlib import suppress
from typing import Any

import polars as pl

from densekit.errors import UnavailableError
from densekit.messages import quoted
from densekit.spec.arrays import DAY, Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, plain
from densekit.tables.parse.conventions import in_doubt, is_text
from densekit.tables.parse.dates import WrittenDate, local_seconds, numbered_date, parse_date
from densekit.tables.parse.text import NO_VALUE, sample_evenly, strip, trimmed
from densekit.tables.parse.times import from_local, iso_moments, split_clock, to_seconds
from densekit.tables.parse.zones import named_zone, offset_at
from densekit.tables.schema.readers import BadCellError, Finding, Reader, ReadState, long_series

_YEAR = 366 * DAY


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
            return self._from_text(trimmed(value), state)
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
