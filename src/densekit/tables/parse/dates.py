"""Dates as people write them. A month, a quarter, a week or another period stands for its start."""

import datetime as dt
import re
from functools import lru_cache
from typing import NamedTuple

from densekit.spec.arrays import DAY
from densekit.tables.parse.numbers import FOOTNOTE_MARK, clock_microseconds, in_seconds
from densekit.tables.parse.text import MONTH_NUMBERS, composed
from densekit.tables.parse.zones import EPOCH, offset_at, parse_zone

_EPOCH_DAY = EPOCH.toordinal()
_LONGEST = 100
_SPREADSHEET_DAYS_TO_1970 = 25_569
_TIME = re.compile(
    r"(?:(?<=[0-9])[t:]|,? (?:at |- )?)"
    r"(?P<clock>[0-9]{1,2}:[0-9]{1,2}(?::[0-9]{1,2}(?:[.,][0-9]+)?)?(?: ?[ap]\.?m\b\.?)?)"
    r"(?: ?(?P<zone>[^0-9 :.].*?))??(?P<year> [12][0-9]{3})?$",
    re.IGNORECASE | re.ASCII,
)
_ONE_DIGIT = re.compile(":(?=[0-9](?![0-9]))")  # As in 8:5:3.
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_N, _WORD, _GAP = "[0-9]{1,2}", r"[^\W\d_]{3,10}", r"(?:[-/., ]{1,3}(?:de |of )?)"
_DAY, _YEAR = rf"(?P<day>{_N})(?:st|nd|rd|th)?", "(?P<year>[0-9]{4}|[0-9]{2})"
_LONG_YEAR = "(?P<year>[0-9]{4})"
# With no day beside it, a number is a year only if it is a likely one: 1234-05 is a code.
_LIKELY_YEAR = "(?P<year>(?:1[7-9]|2[01])[0-9]{2})"
_PERIOD_YEAR = "(?P<year>(?:1[7-9]|2[01])?[0-9]{2})"
_PART = r"(?:(?:q|qtr|quarter)\.? ?0?(?P<quarter>[1-4])|[hs](?P<half>[12]))"
_WEEK = rf"(?:w|wk|week|kw|cw) ?(?P<week>{_N})"
_ONE_WAY = (
    rf"{_LONG_YEAR}[-/.年] ?(?P<month>{_N}|{_WORD})[-/.月] ?{_DAY}[.日]?",
    rf"{_LONG_YEAR} (?P<month>{_WORD})\.? {_DAY}",
    rf"{_DAY}{_GAP}?(?P<month>{_WORD}){_GAP}?{_YEAR}",
    rf"(?P<month>{_WORD}){_GAP}{_DAY}{_GAP}{_YEAR}",
    # Months.
    rf"(?P<month>{_WORD}){_GAP}?{_LONG_YEAR}",
    rf"(?P<month>{_WORD})\.?(?:[-/ ]| ?['’])?(?P<year>[0-9]{{2}})",
    rf"{_LONG_YEAR}[-/._, ]{{0,2}}(?P<month>{_WORD})\.?",
    rf"{_LIKELY_YEAR}(?:[-/_]|[-_ ]?m|年)(?P<month>{_N})月?",
    rf"m?(?P<month>{_N})[-/]{_LIKELY_YEAR}",
    # Quarters, half years and weeks.
    rf"(?:fy ?)?{_LIKELY_YEAR}[-/.:_ ]{{0,3}}{_PART}",
    rf"{_PART}[-/._, ]{{0,3}}(?:fy ?)?{_LIKELY_YEAR}",
    r"q(?P<quarter>[1-4])(?:[-/ ]| ?['’]| ?fy ?)(?P<year>[0-9]{2})",
    rf"(?P<quarter>[1-4])(?:q|(?:st|nd|rd|th) (?:quarter|qtr\.?))[-' ]?{_PERIOD_YEAR}",
    r"(?:fy)?(?P<year>[0-9]{2})[- ]?q(?P<quarter>[1-4])",
    rf"{_LIKELY_YEAR}[-/_ ]?{_WEEK}(?:-(?P<weekday>[1-7]))?",
    rf"{_WEEK}[-/, ]{{1,2}}{_LIKELY_YEAR}",
    rf"{_LONG_YEAR}-(?P<month>{_N})-(?P<day>{_N})/[0-9]{{4}}-{_N}-{_N}",
)
# With stops, a short year needs two-digit days and months: 1.2.10 is a version.
_EITHER_WAY = (
    rf"(?P<day>{_N})[-/](?P<month>{_N})[-/]{_YEAR}",
    rf"(?P<day>{_N})\. ?(?P<month>{_N})\. ?{_LONG_YEAR}",
    r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.(?P<year>[0-9]{2})",
)
_FORMS = [(re.compile(form), form in _EITHER_WAY) for form in (*_ONE_WAY, *_EITHER_WAY)]
# With dashes, a day needs two digits: 10-5-1 is a team's wins, losses and ties.
_YEAR_FIRST = re.compile(
    rf"[0-9]{{2}}(?:/{_N}/{_N}|(?:-{_N}-|\.[0-9]{{2}}\.|[-/. ]?{_WORD}[-/. ]?)[0-9]{{2}})"
)


class WrittenDay(NamedTuple):
    """A day under each order of its fields; None where there is no such day."""

    dmy: dt.date | None
    mdy: dt.date | None
    ymd: dt.date | None
    has_century: bool  # If not, these are in the years 2000 to 2099.
    has_stops: bool


class WrittenDate(NamedTuple):
    day: WrittenDay
    microseconds: int = 0  # From midnight.
    zone: dt.tzinfo | None = None

    def local(self, order: str, first_year: int) -> float | None:
        """Seconds since 1970 on the writer's clock. A short year is `first_year` or later."""
        day = getattr(self.day, order)
        if day is not None and not self.day.has_century:
            day = _date(first_year + (day.year - first_year) % 100, day.month, day.day)
        if day is None:
            return None
        return in_seconds((day.toordinal() - _EPOCH_DAY) * DAY * 10**6 + self.microseconds)

    def seconds(self, order: str, first_year: int, zone: dt.tzinfo | None) -> float | None:
        """Seconds since 1970 in UTC. `zone` applies if the text names none."""
        local, zone = self.local(order, first_year), self.zone or zone
        return local if local is None or zone is None else local - offset_at(local, zone)


def parse_date(text: str) -> WrittenDate | None:
    """One stripped cell: a day or a period, perhaps with a time and a zone."""
    if len(text) > _LONGEST or (not text.isascii() and FOOTNOTE_MARK.search(text)):
        return None
    text = " ".join(composed(text).split())
    if ":" not in text or (time := _TIME.search(text)) is None:
        day = _parse_day(text)
        return day and WrittenDate(day)
    # Unix puts the year last: Wed Jan 31 10:00:00 UTC 2024.
    day = _parse_day(text[: time.start()] + (time["year"] or ""))
    microseconds = clock_microseconds(_ONE_DIGIT.sub(":0", time["clock"].lower()))
    zone = parse_zone(time["zone"]) if time["zone"] else None
    if day is None or microseconds is None or microseconds > DAY * 10**6:
        return None
    return None if time["zone"] and zone is None else WrittenDate(day, microseconds, zone)


@lru_cache(maxsize=2**15)
def _parse_day(text: str) -> WrittenDay | None:
    text = _WEEKDAY.sub("", text.lower())
    ymd = None
    if year_first := _YEAR_FIRST.fullmatch(text):
        first, month, day = re.findall(f"{_N}|{_WORD}", text)
        ymd = _start(2000 + int(first), {"month": month, "day": day})
    for form, either_way in _FORMS:
        if (found := form.fullmatch(text)) is None:
            continue
        fields = {name: value for name, value in found.groupdict().items() if value}
        has_century = len(fields["year"]) == 4
        year = int(fields["year"]) + (0 if has_century else 2000)
        dmy = mdy = _start(year, fields)
        if either_way:
            mdy = _date(year, int(fields["day"]), int(fields["month"]))
        if dmy or mdy:
            ymd = ymd if either_way or year_first else dmy
            return WrittenDay(dmy, mdy, ymd, has_century, "." in text)
    return WrittenDay(None, None, ymd, False, "." in text) if ymd else None


def _start(year: int, fields: dict[str, str]) -> dt.date | None:
    """The first day of what a form's fields describe."""
    if "week" in fields:
        # Counted from ISO week 1, which also suits the weeks 0 and 53 of other calendars.
        days = 7 * (int(fields["week"]) - 1) + int(fields.get("weekday", 1)) - 1
        first = dt.date.fromisocalendar(year, 1, 1)
        return first + dt.timedelta(days) if int(fields["week"]) <= 53 else None
    if "quarter" in fields:
        return _date(year, 3 * int(fields["quarter"]) - 2, 1)
    if "half" in fields:
        return _date(year, 6 * int(fields["half"]) - 5, 1)
    month = fields["month"]
    number = int(month) if month.isascii() and month.isdigit() else MONTH_NUMBERS.get(month, 0)
    return _date(year, number, int(fields.get("day", 1)))


def _date(year: int, month: int, day: int) -> dt.date | None:
    try:
        return dt.date(year, month, day)
    except ValueError:
        return None


def local_seconds(moment: dt.date) -> float:
    """Seconds since 1970 on the clock of a date or datetime, whatever its zone."""
    midnight = float((moment.toordinal() - _EPOCH_DAY) * DAY)
    if not isinstance(moment, dt.datetime):
        return midnight
    whole = midnight + 3600 * moment.hour + 60 * moment.minute + moment.second
    return whole + moment.microsecond / 1e6


def numbered_date(number: float) -> tuple[str, float] | None:
    """The way of numbering dates that a number suits, and its seconds since 1970."""
    if 1e4 <= number <= 8e4:
        return "spreadsheet day numbers", round((number - _SPREADSHEET_DAYS_TO_1970) * DAY, 3)
    if 1e8 <= number <= 5e9:
        return "seconds", number
    if 1e11 <= number <= 5e12:
        return "milliseconds", number / 1000
    if 1.8e7 <= number <= 2.2e7:
        whole = int(number)
        way, day = "yyyymmdd", _date(whole // 10_000, whole // 100 % 100, whole % 100)
    elif 1.8e5 <= number <= 2.2e5 and number % 1 == 0:
        way, day = "yyyymm", _date(int(number) // 100, int(number) % 100, 1)
    elif 1700 <= number < 2200 and number % 1 == 0:
        way, day = "years", dt.date(int(number), 1, 1)
    else:
        return None
    return None if day is None else (way, local_seconds(day))
