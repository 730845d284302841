"""Whole columns of dates, as seconds since 1970 in UTC, and their zone and century."""

import datetime as dt
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.dates import ORDERS, WrittenDate, parse_date
from densekit.tables.parse.durations import DAY, clock_microseconds
from densekit.tables.parse.text import factorise, null_missing, per_row, sample_evenly
from densekit.tables.parse.zones import named_zone, offset_at, zone_of

_YEARS_AHEAD = 15  # A column of two-digit years begins less than this far in the future.
_ZONE_SAMPLE = 500
_MANY_CELLS = 200
_ISO_TEXT = (
    "^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}"
    r"(:[0-5][0-9](\.[0-9]+)?(Z| ?[-+][01][0-9](:?[0-5][0-9])?)?)?)?$"
)
_DAY_AND_CLOCK = (
    "^[0-9]+[-/.][0-9A-Za-z]+[-/.][0-9]+ [0-9]{1,2}:[0-9]{2}(:[0-9]{2})?( ?[AaPp][Mm])?$"
)
_ISO = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{gap}%H:%M{end}" for gap in " T" for end in ("", ":%S", ":%S%.f", ":%S%.f%#z")),
)


def date_candidates(text: pl.Series) -> ParseCandidates:
    """A stripped training column with the day first and with the month first."""
    if len(text) > _MANY_CELLS and (moments := iso_moments(text)) is not None:
        sample = [date for cell in sample_evenly(text, _ZONE_SAMPLE) if (date := parse_date(cell))]
        seconds = pl.Series(to_seconds(moments)).fill_nan(None)
        return ParseCandidates(dict.fromkeys(ORDERS, seconds), zone=_zone(sample, 0))
    text, clock = split_clock(text) or (text, 0.0)
    cells, positions = factorise(text)
    dates = list(map(parse_date, cells))
    found = [date for date in dates if date]
    first_year = _first_year(found)
    name = _zone(found, first_year or 0)
    zone = named_zone(name)
    by_order = {}
    for order in ORDERS:
        values = [date and date.seconds(order, first_year or 0, zone) for date in dates]
        by_order[order] = pl.Series(per_row(values, positions) + clock).fill_nan(None)
    return ParseCandidates(by_order, zone=name, first_year=first_year)


def iso_moments(text: pl.Series) -> pl.Series | None:
    """A stripped column as a typed one, if all of it has one ISO form. That is the usual case."""
    first = null_missing(text.head(100)).drop_nulls().head(1)
    for form in _ISO if first.str.contains("^[0-9]{4}-").any() else ():
        dtype = pl.Datetime("us") if "%H" in form else pl.Date()
        if first.str.strptime(dtype, form, strict=False).count():
            moments = text.str.strptime(dtype, form, strict=False, cache=False)
            complete = (
                moments.count() == text.count() or moments.count() == null_missing(text).count()
            )
            # polars takes more than ISO 8601, such as the day of "05-01-24" for the year 5.
            read = text.filter(moments.is_not_null()) if moments.has_nulls() else text
            return moments if complete and read.str.contains(_ISO_TEXT).all() else None
    return None


def split_clock(text: pl.Series) -> tuple[pl.Series, Array] | None:
    """A long column like "31/01/2024 9:30:15" as its days and its seconds from midnight.

    Nearly every such cell is different, but there are only so many days and times of day.
    """
    if len(text) <= _MANY_CELLS or not null_missing(text).str.contains(_DAY_AND_CLOCK).all():
        return None
    days, clocks = null_missing(text).str.splitn(" ", 2).struct.unnest()
    distinct, positions = factorise(clocks)
    times = [clock_microseconds(clock.lower()) for clock in distinct]
    if any(time is None or time > DAY * 10**6 for time in times):
        return None
    return days, per_row(times, positions) / 1e6


def _zone(dates: Sequence[WrittenDate], first_year: int) -> str:
    zoned = [date for date in dates if date.zone]
    # A day that can be read in two ways may be in either season.
    sure = [d for d in zoned if d.day.dmy == d.day.mdy or None in (d.day.dmy, d.day.mdy)] or zoned
    times = []
    for date in sure[:: len(sure) // _ZONE_SAMPLE + 1]:
        local = date.local("dmy" if date.day.dmy else "mdy", first_year)
        if local is not None and date.zone is not None:
            times.append((local, date.zone))
    return zone_of(times) if times else ""


def _first_year(dates: Sequence[WrittenDate]) -> int | None:
    """The first of the hundred years in which two-digit years lie, if there are any."""
    short: set[int] = set()
    full: set[int] = set()
    for written in {date.day for date in dates}:
        if day := written.dmy or written.mdy:
            (full if written.has_century else short).add(day.year)
    return choose_century(short, full, dt.date.today().year) if short else None


def choose_century(short: Collection[int], full: Collection[int], this_year: int) -> int:
    """The first of the hundred years that give a column its shortest span, and then its latest.

    Of the years in `short` only the last two digits count. Those in `full` are known.
    """
    digits = {year % 100 for year in short}
    ends = [min(full), max(full)] if full else []
    latest = this_year + _YEARS_AHEAD - 1
    earliest = max(min([latest, *ends]) - 100, 100)
    choices = []
    for start in (year for year in range(earliest, latest + 1) if year % 100 in digits):
        end = start + max((two - start) % 100 for two in digits)
        span = max([end, *ends]) - min([start, *ends])
        choices.append((-span, start, end))
    _, start, end = max(choices)
    return century_around(start, end)


def century_around(first: int, last: int) -> int:
    """The first of a hundred years, with as many before `first` as after `last`."""
    spare = 99 - (last - first)
    return last + (spare // 2 if spare >= 0 else _YEARS_AHEAD) - 99


def year_of(seconds: float) -> int:
    return 1970 + int(np.datetime64(int(seconds), "s").astype("M8[Y]").astype(np.int64))


def to_seconds(cells: pl.Series) -> Array:
    """Typed dates, moments, durations or times of day in seconds, with NaN for missing."""
    ticks = cells.to_physical().fill_null(0).to_numpy().astype(np.int64, copy=False)
    if cells.dtype == pl.Date:
        seconds = ticks * float(DAY)
    else:
        unit = getattr(cells.dtype, "time_unit", "ns")
        per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
        whole, rest = np.divmod(ticks, per_second)
        seconds = whole + rest * 10**6 // per_second / 1e6
    return np.where(cells.is_null().to_numpy(), np.nan, seconds) if cells.has_nulls() else seconds


def from_local(seconds: Array, zone: dt.tzinfo) -> Array:
    """Times on a zone's clocks as UTC."""
    minutes, positions = np.unique(np.nan_to_num(seconds // 60), return_inverse=True)
    offsets = np.array([offset_at(60 * minute, zone) for minute in minutes.tolist()])
    utc: Array = seconds - offsets[positions]
    return utc


def from_seconds(seconds: pl.Series, zone: str = "") -> pl.Series:
    """Moments in the zone if there is one. Otherwise dates, if every moment is a midnight."""
    days = (seconds / DAY).round()
    if not zone and (days * DAY == seconds).all():
        return days.cast(pl.Int32).cast(pl.Date)
    whole = seconds.floor()
    fraction = ((seconds - whole) * 1e6).round().cast(pl.Int64)
    return (whole.cast(pl.Int64) * 10**6 + fraction).cast(pl.Datetime("us", zone or None))


def are_regular_months(seconds: pl.Series) -> bool:
    """Whether dates fall on one day of evenly spaced months, through the end of a year."""
    days = np.unique(seconds.drop_nulls().to_numpy() // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    if len(days) < 3 or len(np.unique(days - months)) > 1:
        return False
    steps = np.diff(months.astype(np.int64))
    usual = steps == steps.min()
    into_a_new_year = np.diff(days.astype("M8[Y]").astype(np.int64)) > 0
    return bool(steps.min() < 12 and usual.mean() >= 0.8 and (usual & into_a_new_year).any())
