"""Whole columns of dates, as seconds since 1970 in UTC, and their order, zone and century."""

import datetime as dt
from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from densekit.spec.arrays import DAY, Array
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.dates import WrittenDate, WrittenDay, parse_date
from densekit.tables.parse.numbers import clock_microseconds
from densekit.tables.parse.text import factorise, null_missing, per_row, sample_evenly
from densekit.tables.parse.zones import named_zone, offset_at, zone_of

_YEARS_AHEAD = 15  # Two-digit years are likely from a century ago to under this far ahead,
_LONGEST_TERM = 40  # or up to this long after the column's first, as bonds' maturities are.
_ZONE_SAMPLE = 500
_MANY_CELLS = 200
# What one step of a monthly or yearly series counts as, in days. Series on the first or last of
# the month are a little likelier than runs of days, and those on another day a little less so.
_STEP_AT_MONTH_EDGE, _STEP_WITHIN_MONTH = 0.9, 1.1
_DAYS_AS_YEARS = 27 * 365  # The days of a month span at least this when they are taken for years.
_TYPO_SHARE = 0.1  # A reading may fail on this share of the cells, and still be the right one.
# A span is clearly shorter if it is so by this factor, with enough days to rule out chance.
_CLEARLY_SHORTER, _FEWEST_DAYS, _ODDS_AGAINST_CHANCE = 1.5, 6, 1000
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
    """A stripped training column with the day first, the month first and perhaps the year."""
    if len(text) > _MANY_CELLS and (moments := iso_moments(text)) is not None:
        sample = [date for cell in sample_evenly(text, _ZONE_SAMPLE) if (date := parse_date(cell))]
        seconds = pl.Series(to_seconds(moments)).fill_nan(None)
        return ParseCandidates({"dmy": seconds, "mdy": seconds}, zone=_zone(sample, 0))
    text, clock = split_clock(text) or (text, 0.0)
    cells, positions = factorise(text)
    dates = list(map(parse_date, cells))
    found = [date for date in dates if date]
    days = {date.day for date in found}
    first_years = dict.fromkeys(["dmy", "mdy"], _first_year(days, lambda day: day.dmy or day.mdy))
    if any(day.ymd and not day.ymd == day.dmy == day.mdy for day in days):
        first_years["ymd"] = _first_year(days, lambda day: day.ymd)
    name = _zone(found, first_years["dmy"])
    zone = named_zone(name)
    by_order = {}
    for order, first_year in first_years.items():
        values = [date and date.seconds(order, first_year, zone) for date in dates]
        by_order[order] = pl.Series(per_row(values, positions) + clock).fill_nan(None)
    return ParseCandidates(by_order, zone=name, first_years=first_years)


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
        local = date.local("dmy" if date.day.dmy else "mdy" if date.day.mdy else "ymd", first_year)
        if local is not None and date.zone is not None:
            times.append((local, date.zone))
    return zone_of(times)


def _first_year(days: set[WrittenDay], reading: Callable[[WrittenDay], dt.date | None]) -> int:
    """The first of the hundred years in which two-digit years lie; 0 if there are none."""
    short = {day.year for each in days if not each.has_century and (day := reading(each))}
    full = {day.year for each in days if each.has_century and (day := reading(each))}
    return choose_century(short, full, dt.date.today().year) if short else 0


def choose_century(short: Collection[int], full: Collection[int], this_year: int) -> int:
    """The first of the hundred years that give a column its shortest span.

    Years beyond the likely ones count twice, and the latest of equal spans wins.
    Of the years in `short` only the last two digits count. Those in `full` are known.
    """
    digits = {year % 100 for year in short}
    ends = [min(full), max(full)] if full else []
    latest = this_year + _YEARS_AHEAD - 1
    earliest = max(min([this_year - 100, *ends]) - 100, 100)
    choices = []
    for start in (year for year in range(earliest, latest + 1) if year % 100 in digits):
        end = start + max((two - start) % 100 for two in digits)
        low, high = min([start, *ends]), max([end, *ends])
        beyond = max(high - max(latest, low + _LONGEST_TERM), this_year - 100 - low, 0)
        choices.append((-(high - low + beyond), start, end))
    _, start, end = max(choices)
    return century_around(start, end)


def century_around(first: int, last: int) -> int:
    """The first of a hundred years, with as many before `first` as after `last`."""
    spare = 99 - (last - first)
    return last + (spare // 2 if spare >= 0 else _YEARS_AHEAD) - 99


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


def year_first_ratio(found: ParseCandidates) -> tuple[float, bool]:
    """The column's span with the year last over that with the year first, and if that is clear.

    Days that are taken for years scatter a column over thirty years. A reading that fails on more
    cells than typos explain has an infinite span.
    """
    if "ymd" not in found.by_convention:
        return 0, True
    most = max(seconds.count() for seconds in found.by_convention.values())
    spans, n_days = dict.fromkeys(["dmy", "mdy", "ymd"], np.inf), 0
    for order, seconds in found.by_convention.items():
        if seconds.count() >= max(most - max(_TYPO_SHARE * most, 1), 1):
            days = _distinct_days(seconds)
            spans[order], n_days = max(_calendar_span(days), 0.5), len(days)
    ratio = min(spans["dmy"], spans["mdy"]) / spans["ymd"]
    needed = np.inf
    if n_days >= _FEWEST_DAYS:  # By chance, n days lie in a span r times shorter once in r^(n-1).
        needed = max(_CLEARLY_SHORTER, _ODDS_AGAINST_CHANCE ** (1 / (n_days - 1)))
    return ratio, not 1 / needed < ratio < needed


def _distinct_days(seconds: pl.Series) -> Array:
    return np.unique(seconds.drop_nulls().to_numpy() // DAY).astype("M8[D]")


def _calendar_span(days: Array) -> float:
    """How far sorted days reach: in days, or in steps if they are a monthly or yearly series.

    In days alone, the year ends 31/12/01 to 31/12/20 would pass for three weeks of December 2031.
    """
    length = float(np.ptp(days).astype(int))
    months = days.astype("M8[M]")
    gaps = np.diff(months).astype(int)
    if not gaps.any():
        return length
    # A second date in one month tells against a series as much as two missing months do.
    steps = float(gaps.sum() / np.gcd.reduce(gaps) + 2 * np.count_nonzero(gaps == 0))
    if (days == months).all() or (days + 1 == months + 1).all():
        return _STEP_AT_MONTH_EDGE * steps
    is_series = 2 < len(days) <= 2 * len(np.unique(months)) and steps <= 2 * len(days)
    if is_series and length < _DAYS_AS_YEARS:
        return min(_STEP_WITHIN_MONTH * steps, length)
    return length


def are_regular_months(seconds: pl.Series) -> bool:
    """Whether dates fall on one day of evenly spaced months, through the end of a year."""
    days = _distinct_days(seconds)
    months = days.astype("M8[M]")
    if len(days) < 3 or len(np.unique(days - months)) > 1:
        return False
    steps = np.diff(months.astype(np.int64))
    usual = steps == steps.min()
    into_a_new_year = np.diff(days.astype("M8[Y]").astype(np.int64)) > 0
    return bool(steps.min() < 12 and usual.mean() >= 0.8 and (usual & into_a_new_year).any())
