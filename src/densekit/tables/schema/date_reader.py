"""New cells of a column that held dates in training."""

import datetime as dt
import math
from contextlib import suppress
from typing import Any

import polars as pl

from densekit.errors import UnavailableError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, plain
from densekit.tables.parse.conventions import is_text
from densekit.tables.parse.dates import WrittenDate, local_seconds, numbered_date, parse_date
from densekit.tables.parse.text import NO_VALUE, sample_evenly, strip, trimmed
from densekit.tables.parse.times import from_local, iso_moments, split_clock, to_seconds
from densekit.tables.parse.zones import named_zone, offset_at
from densekit.tables.schema.readers import BadCellError, Pass, Reader, WrongKindError, long_series

_FIRSTS = {"dmy": "day", "mdy": "month"}


class DateReader(Reader):
    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._zone = named_zone(column.zone)
        if self._zone is None and column.zone not in ("", "UTC"):
            raise UnavailableError(
                f"Column {quoted(column.name)} is in the time zone {quoted(column.zone)}, which "
                "this computer does not know. Install or upgrade the tzdata package."
            )

    def cell(self, value: Any, this: Pass) -> float:
        value = plain(value)
        if isinstance(value, str):
            return self._from_text(trimmed(value), this)
        if isinstance(value, dt.date):
            offset = value.utcoffset() if isinstance(value, dt.datetime) else None
            east = None if offset is None else offset.total_seconds()
            return self._in_utc(local_seconds(value), east, this)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return math.nan
        if not isinstance(value, int | float) or (numbered := numbered_date(value)) is None:
            raise WrongKindError("a date")
        way, seconds = numbered
        return seconds if way.endswith("seconds") else self._in_utc(seconds, None, this)

    def _in_utc(self, local: float, east: float | None, this: Pass) -> float:
        """`east` is the cell's own offset. Without one, it is in the zone of training."""
        if east is None:
            return local - offset_at(local, self._zone) if self._zone else local
        if east and not self.column.zone:
            this.met["zoned"] = True
        return local - east

    def _from_text(self, text: str, this: Pass) -> float:
        if (date := parse_date(text)) is not None:
            local = date.local(self._order(date, text, this), self.column.first_year)
            if local is not None:
                east = offset_at(local, date.zone) if date.zone else None
                return self._in_utc(local, east, this)
        elif text.lower() in NO_VALUE:
            return math.nan
        with suppress(ValueError):
            return self.cell(float(text.replace(",", ".")), this)
        raise WrongKindError("a date")

    def _order(self, date: WrittenDate, text: str, this: Pass) -> str:
        day = date.day
        if day.dmy == day.mdy:
            return "dmy"
        if day.dmy is None or day.mdy is None:
            order = "dmy" if day.dmy else "mdy"
            this.met.setdefault(("shown", order), text)
            return order
        if this.table.date_order:
            return this.table.date_order
        if not (order := self.column.convention or ("dmy" if day.has_stops else "")):
            raise BadCellError(
                f"{quoted(text)} could have the day or the month first, and the dates of training "
                "showed neither. Give --date-order dmy or --date-order mdy. In Python, convert "
                "the column to dates first, as read_table does."
            )
        this.met.setdefault(("settled", order), text)
        return order

    def shortcut(self, cells: Cells, this: Pass) -> Array | None:
        series = long_series(cells)
        if series is None:
            return None
        moments = iso_moments(strip(series)) if is_text(series) else series
        if moments is None and not self._zone and (parts := split_clock(strip(series))):
            days, clock = parts
            return self.by_distinct_values(days, this) + clock
        if moments is None or not isinstance(moments.dtype, pl.Date | pl.Datetime):
            return None
        seconds = to_seconds(moments)
        if getattr(moments.dtype, "time_zone", None) is None:
            return from_local(seconds, self._zone) if self._zone else seconds
        if not self.column.zone:
            for value in sample_evenly(series, 20):
                self.cell(value, this)
        return seconds

    def report(self, this: Pass, name: str) -> None:
        start = f"Column {quoted(self.column.name)}"
        if "zoned" in this.met:
            text = (
                f"{start} has a time zone, but had none in training, so its times were converted "
                "to UTC. If training had local times, remove the zone."
            )
            this.notices.append(Notice(text, "time zone"))
        for order, other in (("dmy", "mdy"), ("mdy", "dmy")):
            if ("settled", order) in this.met and ("shown", other) in this.met:
                text = (
                    f"{start} has {quoted(this.met['shown', other])}, but dates such as "
                    f"{quoted(this.met['settled', order])} were read with the {_FIRSTS[order]} "
                    f"first, as in training. If that is wrong, give --date-order {other} "
                    f'(date_order="{other}" in read_table).'
                )
                this.notices.append(Notice(text, "date order"))
