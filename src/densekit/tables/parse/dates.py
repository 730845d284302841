"""Dates and times as people write them, as seconds since 1970. Offsets are converted to UTC."""

import polars as pl

from densekit.tables.parse.numbers import clock_seconds
from densekit.tables.parse.readings import Readings
from densekit.tables.parse.text import filled

DAY = 86_400
_SPREADSHEET_DAYS_TO_1970 = 25_569
_YEAR_100 = -1870 * 365 * DAY
_ISO = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for gap in " T" for end in ("", "Z", "%.f", "%.f%#z")),
)
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?<date>.+?)"
    r"(?:(?:t|,? (?:at )?)(?<time>[0-9]{1,2}:[0-9:.]+(?: ?[ap]m)?) ?(?:z|utc|gmt)?"
    r"(?:(?<sign>[-+])(?<hours>[0-9]{2}):?(?<minutes>[0-9]{2})?)?)?$"
)
_MONTHS = (
    "jan january januar janv janvier ene enero|feb february februar févr février febrero|"
    "mar march mär märz mrz mars marzo|apr april avr avril abr abril|may mai mayo|"
    "jun june juni juin junio|jul july juli juil juillet julio|aug august août ago agosto|"
    "sep sept september septembre septiembre|oct october okt oktober octobre octubre|"
    "nov november novembre noviembre|dec december dez dezember déc décembre dic diciembre"
)
_MONTH_NUMBERS = {
    name: str(number)
    for number, names in enumerate(_MONTHS.split("|"), start=1)
    for name in names.split()
}
_N, _WORD, _GAP = "[0-9]{1,2}", r"\pL{3,10}", r"(?:[-/., ]+(?:de |of )?)"
_DAY, _YEAR = rf"(?<day>{_N})(?:st|nd|rd|th)?", "(?<year>[0-9]{4}|[0-9]{2})"
_LONG_YEAR = "(?<year>[0-9]{4})"
_FORMS = (
    rf"^{_LONG_YEAR}[-/.年] ?(?<month>{_N}|{_WORD})[-/.月] ?{_DAY}[.日]?$",
    rf"^{_DAY}{_GAP}?(?<month>{_WORD}){_GAP}?{_YEAR}$",
    rf"^(?<month>{_WORD}){_GAP}{_DAY}{_GAP}{_YEAR}$",
    rf"^(?<day>)(?<month>{_WORD}){_GAP}{_LONG_YEAR}$",
    r"^(?<day>)(?<month>0[1-9]|1[0-2])/(?<year>(?:19|20)[0-9]{2})$",
)
_YEAR_AND_MONTH = r"^(?<year>(?:19|20)[0-9]{2})[-/](?<month>0[1-9]|1[0-2])(?<day>)$"
# With stops, a short year needs two-digit days and months: 1.2.10 is a version.
_EITHER_WAY = (
    rf"^(?<day>{_N})[-/](?<month>{_N})[-/]{_YEAR}$",
    rf"^(?<day>{_N})\. ?(?<month>{_N})\. ?{_LONG_YEAR}$",
    r"^(?<day>[0-9]{2})\.(?<month>[0-9]{2})\.(?<year>[0-9]{2})$",
)


def date_readings(text: pl.Series) -> Readings:
    """Tidy text read with the day first and with the month first."""
    if (seconds := _in_one_iso_form(text)) is not None:
        return Readings({"dmy": seconds, "mdy": seconds})
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    parts = plain.str.extract_groups(_PARTS).struct.unnest()
    dates = parts["date"].drop_nulls().unique()
    time = _time_of_day(parts)
    readings = {}
    for order, days in _days(dates).items():
        midnight = parts["date"].replace_strict(dates, days, default=None, return_dtype=pl.Int64)
        readings[order] = _from_microseconds(midnight * (DAY * 10**6) + time)
    return Readings(readings)


def to_seconds(cells: pl.Series) -> pl.Series:
    """Dates, moments, durations or times of day, in seconds."""
    if cells.dtype == pl.Date:
        return cells.to_physical().cast(pl.Float64) * DAY
    if cells.dtype == pl.Time:
        return _from_microseconds(cells.to_physical() // 1000)
    if cells.dtype == pl.Duration:
        return _from_microseconds(cells.dt.total_microseconds())
    return _from_microseconds(cells.dt.epoch("us"))


def from_seconds(seconds: pl.Series) -> pl.Series:
    """Dates if every moment is a midnight, and otherwise moments."""
    days = (seconds / DAY).round()
    if (days * DAY == seconds).all():
        return days.cast(pl.Int32).cast(pl.Date)
    whole = seconds.floor()
    fraction = ((seconds - whole) * 1e6).round().cast(pl.Int64)
    return (whole.cast(pl.Int64) * 10**6 + fraction).cast(pl.Datetime("us"))


def numbered_dates(numbers: pl.Series) -> dict[str, pl.Series]:
    """The seconds that numbers stand for under each way of numbering dates; null if implausible."""
    values = numbers.cast(pl.Float64).fill_nan(None).to_frame("value")
    value = pl.col("value")
    compact = value.cast(pl.Int64, strict=False).cast(pl.String).str.to_date("%Y%m%d", strict=False)
    days = ((value - _SPREADSHEET_DAYS_TO_1970) * DAY).round(3)
    return values.select(
        pl.when(value.is_between(1e4, 8e4)).then(days).alias("spreadsheet day numbers"),
        pl.when(value.is_between(1.8e7, 2.2e7)).then(compact.dt.epoch("s") * 1.0).alias("yyyymmdd"),
        pl.when(value.is_between(1e8, 5e9)).then(value).alias("seconds"),
        pl.when(value.is_between(1e11, 5e12)).then(value / 1000).alias("milliseconds"),
    ).to_dict()


def _from_microseconds(microseconds: pl.Series) -> pl.Series:
    # Whole seconds stay exact, which a product with the inexact 1e-6 would not ensure.
    return (microseconds // 10**6).cast(pl.Float64) + (microseconds % 10**6) / 1e6


def _in_one_iso_form(text: pl.Series) -> pl.Series | None:
    """The usual case, which needs no taking apart."""
    first = filled(text.head(100)).drop_nulls().head(1)
    for form in _ISO if first.str.contains("^[0-9]{4}-").any() else ():
        dtype = pl.Datetime("us") if "%H" in form else pl.Date()
        if first.str.strptime(dtype, form, strict=False).count():
            seconds = to_seconds(text.str.strptime(dtype, form, strict=False, cache=False))
            complete = seconds.count() == text.count() or seconds.count() == filled(text).count()
            # The parser would take the day of "05-01-24" for the year 5.
            return seconds if complete and (seconds > _YEAR_100).all() else None
    return None


def _time_of_day(parts: pl.DataFrame) -> pl.Series:
    """Microseconds from midnight in UTC."""
    seconds = clock_seconds(pl.col("time").fill_null("0:00"))
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    offset = (3600 * hours + 60 * minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    moment = pl.when(seconds <= DAY).then((seconds - offset) * 1e6)
    return parts.select(moment.round().cast(pl.Int64)).to_series()


def _days(dates: pl.Series) -> dict[str, pl.Series]:
    """Days since 1970 under each order."""

    def fields(forms: tuple[str, ...]) -> pl.DataFrame:
        found = [dates.str.extract_groups(form).struct for form in forms]
        names = ("year", "month", "day")
        return pl.select(pl.coalesce(each.field(n) for each in found).alias(n) for n in names)

    def days(parts: pl.DataFrame, day: str, month: str) -> pl.Series:
        year = pl.col("year").cast(pl.Int32)
        year += pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
        pieces = year, pl.col(month).replace(_MONTH_NUMBERS), pl.col(day).replace("", "1")
        date = pl.concat_str(pieces, separator="-").str.to_date("%Y-%m-%d", strict=False)
        return parts.select(date.cast(pl.Int64)).to_series()

    seasons = dates.str.contains(r"^[0-9]{4}[-/](1[3-9]|[2-9][0-9]|00)$").any()  # As in 2012-13.
    fixed, unsure = (
        days(fields(_FORMS if seasons else (*_FORMS, _YEAR_AND_MONTH)), "day", "month"),
        fields(_EITHER_WAY),
    )
    return {
        "dmy": fixed.zip_with(fixed.is_not_null(), days(unsure, "day", "month")),
        "mdy": fixed.zip_with(fixed.is_not_null(), days(unsure, "month", "day")),
    }
