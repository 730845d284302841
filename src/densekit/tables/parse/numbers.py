"""Numbers as people write them: 1,234.5 and 1.234,5, (12), $5, 25%, 3 kg, 1:30:00."""

import polars as pl

from densekit.tables.parse.readings import Readings
from densekit.tables.parse.text import filled

CLOCK = "h:mm"  # The unit of times of day and durations, which are read as seconds.

_CURRENCY = r"(?:[A-Z]{1,2})?\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|Rs\.?"
_UNIT = rf"{_CURRENCY}|%|‰|°[CF]?|[kmcµμ]?[gm][23]?|m?[sl]|min|h|lbs?|oz|ft|mph|km/h|kWh?|[KMGT]B"
_ALIASES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_WRITTEN = (
    rf"^'?(?<open>\()?(?<before>[-+])? ?(?<prefix>{_CURRENCY})? ?(?<inner>[-+(])? ?"
    r"(?<digits>[0-9.,](?:[0-9.,' ]*[0-9.])?(?:[eE][-+]?[0-9]+)?)(?<after>[-)])?"
    rf"(?: ?(?<suffix>{_UNIT})| (?<word>\pL[\pL/]{{0,11}}))?(?<close>[-)])?$"
)
_SCALES = ["k", "K", "M", "B", "bn", "mn", "thousand", "million", "billion", "Mio", "AM", "PM"]
_EXPONENT = r"[0-9]*[.,]?[0-9]*[eE][-+]?[0-9]+"
_VALID = {
    ".": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?",
    ",": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]+)?",
}
_CLOCK = r"(?i)^([0-9]{1,3}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))? ?([ap]m)?$"
SURE_POINT = r"^[-+]?(?:0?|[0-9]{4,})\.|\.(?:[0-9]{1,2}|[0-9]{4,})$"


def number_readings(text: pl.Series) -> Readings:
    """Tidy text read with a decimal point and with a decimal comma."""
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() > text.null_count():
        text = filled(text)
    if plain.count() >= text.count() and not (plain.is_null() & text.is_not_null()).any():
        if text.head(100).str.contains(SURE_POINT).any():
            return Readings({".": plain, ",": plain.clear(len(plain))})
        if not text.str.contains(".", literal=True).any():
            return Readings({".": plain, ",": plain})
    if text.str.contains(":", literal=True).sum() > text.count() / 2:
        seconds = text.to_frame("text").select(clock_seconds(pl.col("text"))).to_series()
        return Readings({".": seconds, ",": seconds}, CLOCK)
    parts, unit = _split(text)
    # What is left of "inf" and "nan" after splitting is nothing, so they are taken as they are.
    special = pl.when(~pl.lit(plain).is_finite()).then(pl.lit(plain))
    both = parts.select(_value(mark).fill_null(special).alias(mark) for mark in _VALID)
    return Readings(both.to_dict(), unit)


def clock_seconds(text: pl.Expr) -> pl.Expr:
    hours, minutes, seconds, half = (text.str.extract(_CLOCK, group) for group in range(1, 5))
    hour = hours.cast(pl.Float64)
    afternoon = half.str.to_lowercase() == "pm"
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * afternoon)
    return 3600 * hour + 60 * minutes.cast(pl.Float64) + seconds.cast(pl.Float64).fill_null(0)


def _split(text: pl.Series) -> tuple[pl.DataFrame, str]:
    """Each cell's digits and sign, and the column's unit. A cell in another unit has no digits."""
    if not text.str.contains(r"[^-+0-9.,]|.[-+]").any():
        return pl.DataFrame({"digits": text}).with_columns(negative=False), ""
    plain = text.str.normalize("NFKC").str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    parts = plain.str.extract_groups(_WRITTEN).struct.unnest()
    signs = pl.concat_str("open", "before", "inner", "after", "close", ignore_nulls=True)
    parts = parts.select(
        "digits", signs=signs, unit=pl.coalesce("prefix", "suffix", "word").replace(_ALIASES)
    )
    units = parts["unit"].drop_nulls()
    unit = str(units.mode().min()) if len(units) else ""
    # A word beside a few of the numbers is a slip or a remark, as in "12 k" and "3 approx".
    if unit in _SCALES or (unit.isalpha() and 2 * len(units) <= parts["digits"].count()):
        unit = ""
    sound = pl.col("signs").is_in(["", "+", "-", "()"]) & (pl.col("unit").fill_null(unit) == unit)
    bare = parts.filter(pl.col("unit").is_null())["digits"].drop_nulls()
    if unit == "%" and len(bare) and bare.str.contains(r"^0?[.,][0-9]*[1-9]").all():
        # 0.3 beside 25% could be 30% or 0.3%, so the rarer form is taken for a slip.
        sound &= pl.col("unit").is_null() == (len(bare) > len(units))
    digits = pl.when(sound).then("digits")
    return parts.select(digits, negative=pl.col("signs").is_in(["-", "()"])), unit


def _value(mark: str) -> pl.Expr:
    digits = pl.col("digits")
    grouping = [" ", "'", "," if mark == "." else "."]
    bare = (
        pl.when(digits.str.contains(rf"^[-+]?{_VALID[mark]}$"))
        .then(digits.str.replace_many(grouping, [""] * len(grouping)))
        .when(digits.str.contains(rf"^[-+]?{_EXPONENT}$"))
        .then(digits)
    )
    value = bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when("negative").then(-value).otherwise(value)
