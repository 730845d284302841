"""Numbers and durations as people write them: 1.234,5, (12), $5, 25%, 1.5M, 1:15 PM, 1h 30m.

The rules look only at a cell's pattern, which is its text with the digits 2 to 9 turned into 1.
A column has few patterns, so the same rules serve one cell in Python and a million in polars.
"""

import datetime as dt
import math
import re
from collections import Counter
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import DAY, Array
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.text import MONTH_NUMBERS, composed, factorise, null_missing, per_row

SURE_POINT = r"^[-+]?(?:0?|[0-9]{4,})\.|\.(?:[0-9]{1,2}|[0-9]{4,})$"
# A number with a scale may be this many times the largest without. Beyond that, 12B is a code.
LARGEST_LEAP = 100
# Superscripts, subscripts and circled numbers, which NFKC would make digits. Not that of "m²".
FOOTNOTE_MARK = re.compile("(?:^|[^m])[¹²³⁰-₉①-⓿]")

_LONGEST = 400  # Characters, which is enough for any float written in full.
_SIGNS = "$¢£¤¥֏؋৳฿៛\u20a0-\u20c0﷼"
_CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|Rs\.?"
_UNIT = rf"{_CURRENCY}|%|‰|°[CF]?|[kmcµμ]?[gm]|m?[sl]|min|h|lbs?|oz|ft|mph|km/h|kWh?|[KMGT]B"
_ALIASES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_LETTER = r"[^\W\d_]"
_SCALE_NAMES = {1e3: "k K thousand", 1e6: "M mn Mio million", 1e9: "B bn billion"}
_SCALES = {name: factor for factor, names in _SCALE_NAMES.items() for name in names.split()}
_WRITTEN = re.compile(
    rf"'?(?P<open>\()?(?P<before>[-+])? ?(?P<prefix>{_CURRENCY})? ?(?P<inner>[-+(])? ?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.])?(?:[eE][-+]?[0-9]+)?)(?P<after>[-)])?"
    rf"(?: ?(?P<suffix>{_UNIT})| ?(?P<scale>{'|'.join(_SCALES)})(?: (?P<money>{_CURRENCY}))?"
    rf"| (?P<word>{_LETTER}(?:{_LETTER}|/){{0,11}}))?(?P<close>[-)])?"
)
_WITH_EXPONENT = r"(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)[eE][-+]?[0-9]+"
_WITH_POINT = re.compile(
    r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|\.[0-9]+"
)
_WITH_COMMA = re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]+)?|,[0-9]+")
_INFINITE = re.compile("[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)

_LOOKALIKES = {"−": "-", "–": "-", "’": "'"}
_TO_ONES = dict.fromkeys("23456789", "1")
# What turns the digits into Python's syntax, under each decimal mark.
_REPLACEMENTS = {".": {" ": "", "'": "", ",": ""}, ",": {" ": "", "'": "", ".": "", ",": "."}}
_LOOKALIKE_TABLE, _ONES_TABLE = str.maketrans(_LOOKALIKES), str.maketrans(_TO_ONES)
_POINT_TABLE, _COMMA_TABLE = map(str.maketrans, _REPLACEMENTS.values())
_FEW_CELLS = 2_000  # Up to here, reading each cell is quicker than reading the patterns.

CLOCK = "h:mm"  # The unit of times of day and durations, which are read as seconds.
LAP = "m:ss"  # The same, in a column which shows that 1:23 is minutes and seconds.

_UNITS = {
    7 * DAY: "w wk wks week weeks",
    DAY: "d day days",
    3600: "h hr hrs hour hours",
    60: "m min mins minute minutes",
    1: "s sec secs second seconds",
    1e-3: "ms millisecond milliseconds",
    1e-6: "us μs microsecond microseconds",
}
SECONDS = {name: float(seconds) for seconds, names in _UNITS.items() for name in names.split()}
SECONDS[CLOCK] = SECONDS[LAP] = 1.0
LAP_TIME = re.compile(r"[0-9]{1,4}:[0-5][0-9][.,][0-9]+")
TWO_FIELDS = re.compile(r"([0-9]{1,4}):[0-5][0-9]")
_THREE_FIELDS = re.compile(rf"{TWO_FIELDS.pattern}:[0-5][0-9]")
_HOURS_APART = 10  # Times of day with and without seconds seldom differ by this factor.

_CLOCK = re.compile(
    r"(?:(?P<days>-?[0-9]{1,9}) ?(?:days?|d),? \+?|(?P<minus>-))?"
    r"(?P<hours>[0-9]{1,9}):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9])(?:[.,](?P<fraction>[0-9]+))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
)
_AMOUNT = r"[0-9]{1,12}(?:\.[0-9]+)?"
_TERM = re.compile(rf"({_AMOUNT}) ?([a-zμ]+)")
_TERMS = re.compile(rf"-?{_TERM.pattern}(?:,? ?{_TERM.pattern}){{1,6}}")
_ISO = re.compile(
    rf"-?p(?=t?[0-9])(?:{_AMOUNT}w)?(?:{_AMOUNT}d)?"
    rf"(?:t(?=[0-9])(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?(?:{_AMOUNT}s)?)?"
)


class WrittenNumber(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma. NaN if it cannot be."""

    point: float
    comma: float
    unit: str = ""  # It may end in a scale, as "$ M" does, which is not yet applied.


class WrittenNumbers(NamedTuple):
    """`WrittenNumber` for a column. Row i is written in the same way as examples[patterns[i]]."""

    point: Array
    comma: Array
    patterns: Array  # -1 for a null.
    examples: list[str]


class _Form(NamedTuple):
    """Where a pattern's digits are, and what the rest of it says."""

    start: int
    length: int
    point_sign: float  # 1 or -1, or NaN if the digits make no sense with a decimal point.
    comma_sign: float
    unit: str
    has_exponent: bool  # Then no mark separates thousands.


_NOT_A_NUMBER = WrittenNumber(math.nan, math.nan)
_NO_FORM = _Form(0, 0, math.nan, math.nan, "", False)


def parse_number(text: str) -> WrittenNumber:
    """One stripped cell under both decimal marks."""
    if len(text) > _LONGEST:
        return _NOT_A_NUMBER
    if not text.isascii():
        if FOOTNOTE_MARK.search(text):
            return _NOT_A_NUMBER
        text = composed(text).translate(_LOOKALIKE_TABLE)
    form = _form(text.translate(_ONES_TABLE))
    if form is _NO_FORM:
        return _parse_other(text)
    digits = text[form.start : form.start + form.length]
    if form.has_exponent:
        value = form.point_sign * float(digits.replace(",", "."))
        return WrittenNumber(value, value, form.unit)
    point, comma = form.point_sign, form.comma_sign
    if not math.isnan(point):
        point *= float(digits.translate(_POINT_TABLE))
    if not math.isnan(comma):
        comma *= float(digits.translate(_COMMA_TABLE))
    return WrittenNumber(point, comma, form.unit)


def _parse_other(text: str) -> WrittenNumber:
    """What has no form of its own: infinity, durations, and units with a digit, as in "5 m2"."""
    if _INFINITE.fullmatch(text):
        return WrittenNumber(float(text), float(text))
    if (seconds := parse_duration(text)) is not None:
        return WrittenNumber(seconds, seconds, CLOCK)
    if text.endswith(("m2", "m3")):
        number = parse_number(text[:-1])
        if number.unit not in ("", CLOCK) and text[:-1].endswith(number.unit):
            return number._replace(unit=number.unit + text[-1])
    return _NOT_A_NUMBER


@lru_cache(maxsize=2**14)
def _form(pattern: str) -> _Form:
    if len(pattern) > _LONGEST or (found := _WRITTEN.fullmatch(pattern)) is None:
        return _NO_FORM
    signs = "".join(filter(None, found.group("open", "before", "inner", "after", "close")))
    unit = next(filter(None, found.group("prefix", "suffix", "money", "word")), "")
    word = found["word"] or ""
    if signs not in ("", "+", "-", "()") or word in ("AM", "PM") or word.lower() in MONTH_NUMBERS:
        return _NO_FORM
    scale = "M" if found["prefix"] and found["suffix"] == "m" else found["scale"]  # As in "$5m".
    digits, sign = found["digits"], -1.0 if signs in ("-", "()") else 1.0
    has_exponent = re.fullmatch(_WITH_EXPONENT, digits) is not None
    point_sign = sign if has_exponent or _WITH_POINT.fullmatch(digits) else math.nan
    comma_sign = sign if has_exponent or _WITH_COMMA.fullmatch(digits) else math.nan
    if math.isnan(point_sign) and math.isnan(comma_sign):
        return _NO_FORM
    unit = " ".join(filter(None, [_ALIASES.get(unit, unit), scale]))
    return _Form(found.start("digits"), len(digits), point_sign, comma_sign, unit, has_exponent)


def parse_numbers(text: pl.Series) -> WrittenNumbers:
    """`parse_number` of every cell of a stripped column."""
    if len(text) <= _FEW_CELLS or 10 * text.head(_FEW_CELLS).n_unique() < _FEW_CELLS:
        return _one_by_one(text)
    plain = text
    if (text.str.len_bytes() != text.str.len_chars()).any():
        plain = text.str.replace(FOOTNOTE_MARK.pattern, "?")
        plain = plain.str.normalize("NFKC").str.replace_many(_LOOKALIKES)
    distinct, patterns = factorise(plain.str.replace_many(_TO_ONES))
    forms = [*map(_form, distinct), _NO_FORM]
    starts, lengths, point_signs, comma_signs, _, exponents = map(
        np.array, zip(*forms, strict=True)
    )
    digits = plain
    if any(0 < form.length < len(pattern) for form, pattern in zip(forms, distinct, strict=False)):
        digits = plain.str.slice(pl.Series(starts[patterns]), pl.Series(lengths[patterns]))
    present = set("".join(distinct))
    point = _floats(digits, ".", point_signs[patterns], present)
    comma = _floats(digits, ",", comma_signs[patterns], present)

    row_of_pattern = np.zeros(len(forms), np.int64)
    row_of_pattern[patterns] = np.arange(len(text))
    examples = text.gather(row_of_pattern[:-1]).to_list()
    is_special = (lengths == 0) | exponents  # Durations, for one, and 1,5E+03.
    if len(rows := np.flatnonzero(is_special[patterns] & (patterns >= 0))):
        others = _one_by_one(text.gather(rows))
        point[rows], comma[rows] = others.point, others.comma
        patterns = patterns.copy()
        patterns[rows] = len(examples) + others.patterns
        examples += others.examples
    return WrittenNumbers(point, comma, patterns, examples)


def _floats(digits: pl.Series, mark: str, signs: Array, characters: set[str]) -> Array:
    """`signs` is NaN where the digits make no sense with this mark."""
    if np.isnan(signs).all():
        return signs
    for old, new in _REPLACEMENTS[mark].items():
        if old in characters:
            digits = digits.str.replace_all(old, new, literal=True)
    values: Array = digits.cast(pl.Float64, strict=False).to_numpy() * signs
    return values


def _one_by_one(text: pl.Series) -> WrittenNumbers:
    cells, positions = factorise(text)
    numbers = list(map(parse_number, cells))
    point = per_row([number.point for number in numbers], positions)
    comma = per_row([number.comma for number in numbers], positions)
    return WrittenNumbers(point, comma, positions, cells)


def split_scale(unit: str) -> tuple[str, float]:
    """A unit without its scale, and the scale's factor: "$ M" is "$" and a million."""
    rest, _, last = unit.rpartition(" ")
    return (rest, _SCALES[last]) if last in _SCALES else (unit, 1.0)


def unit_key(unit: str) -> str:
    """The same for "month" and "months"."""
    return unit.removesuffix("s") if len(unit) > 2 else unit


def number_candidates(text: pl.Series) -> ParseCandidates:
    """A stripped training column under both decimal marks. Cells in another unit are null."""
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() > text.null_count():
        text = null_missing(text)
    if plain.count() >= text.count() and not (plain.is_null() & text.is_not_null()).any():
        if text.head(100).str.contains(SURE_POINT).any():
            return ParseCandidates({".": plain, ",": plain.clear(len(plain))}, is_plain=True)
        if not text.str.contains(".", literal=True).any():
            return ParseCandidates({".": plain, ",": plain}, is_plain=True)
    written = parse_numbers(null_missing(text))
    unit, factors = _in_one_unit(written)
    marks = {".": written.point, ",": written.comma}
    both = {mark: pl.Series(values * factors).fill_nan(None) for mark, values in marks.items()}
    return ParseCandidates(both, unit, is_plain=plain.count() >= text.count())


def _in_one_unit(written: WrittenNumbers) -> tuple[str, Array]:
    """The column's unit, and the factor that brings each row into it: NaN if there is none."""
    sizes = np.abs(np.fmin(written.point, written.comma))
    counts = np.bincount(written.patterns[~np.isnan(sizes)], minlength=len(written.examples))
    split = [split_scale(parse_number(example).unit) for example in written.examples]
    units, scales = [unit for unit, _ in split], per_row([x for _, x in split], written.patterns)
    plain, scaled = sizes[(scales == 1) & (sizes > 0)], (sizes * scales)[scales > 1]
    if len(plain) > len(scaled) > 0 and scaled.min() > LARGEST_LEAP * plain.max():
        scales[scales > 1] = np.nan
    by_unit: Counter[str] = Counter()
    for unit, count in zip(units, counts.tolist(), strict=True):
        by_unit[unit] += count
    n_bare = by_unit.pop("", 0)
    by_unit = +by_unit  # Without the units that no number has.
    numbers = compress(written.examples, counts)
    if n_bare and not by_unit and all(composed(cell).endswith(" K") for cell in numbers):
        return "K", np.ones(len(sizes))  # Kelvin, as nothing shows that it means thousands.
    keys = {unit_key(unit) for unit in by_unit}
    is_time = CLOCK in keys or (len(keys) > 1 and by_unit.keys() <= SECONDS.keys())
    if is_time and by_unit.total() > n_bare:
        seconds = [SECONDS.get(unit) for unit in units]
        if not _are_minutes_first(written.examples):
            return CLOCK, per_row(seconds, written.patterns)
        pairs = zip(written.examples, seconds, strict=True)
        seconds = [1 / 60 if TWO_FIELDS.fullmatch(cell) else length for cell, length in pairs]
        return LAP, per_row(seconds, written.patterns)
    chosen = min(by_unit, key=lambda unit: (-by_unit[unit], unit), default="")
    # A word beside a few of the numbers is a typo or a remark, as in "3 approx".
    if chosen == CLOCK or (chosen.isalpha() and by_unit.total() <= n_bare):
        chosen = ""
    allowed = {"", unit_key(chosen)}
    if chosen == "%" and n_bare:
        bare = sizes[(per_row([not unit for unit in units], written.patterns) == 1) & (sizes >= 0)]
        if ((bare > 0) & (bare < 1)).all():
            # 0.3 beside 25% could be 30% or 0.3%, so the rarer form is taken for a typo.
            allowed = {""} if n_bare > by_unit.total() else {"%"}
    # Beside 1.2m, which is read as metres, 500k shows that something else is meant.
    fits = [
        unit_key(unit) in allowed and (unit or scale == 1 or not chosen.isalpha())
        for unit, scale in split
    ]
    return chosen, scales * per_row([1.0 if fit else None for fit in fits], written.patterns)


def _are_minutes_first(cells: list[str]) -> bool:
    """Whether 58:10 is minutes and seconds, as it is beside 1:23.4 or 1:02:03."""
    short, long = (
        [int(found[1]) for found in map(form.fullmatch, cells) if found]
        for form in (TWO_FIELDS, _THREE_FIELDS)
    )
    if short and long and min(long) > 0 and _HOURS_APART * max(long) < max(short) < 60:
        return True
    return any(map(LAP_TIME.fullmatch, cells))


def parse_duration(text: str) -> float | None:
    """Seconds, or None. "3 days" is none, but a number with a unit."""
    text = text.lower()
    if LAP_TIME.fullmatch(text):
        minutes, seconds = text.split(":")
        text = f"{int(minutes) // 60}:{int(minutes) % 60:02}:{seconds}"
    if (microseconds := clock_microseconds(text)) is not None:
        return in_seconds(microseconds)
    if _ISO.fullmatch(text):
        text = text.replace("t", "")
    elif not _TERMS.fullmatch(text):
        return None
    terms = _TERM.findall(text)
    lengths = [SECONDS.get(unit, 0) for _, unit in terms]
    # The units run from long to short. In "2m 3d" the m is a month, which has no fixed length.
    if 0 in lengths or lengths != sorted(set(lengths), reverse=True):
        return None
    total = sum(float(amount) * SECONDS[unit] for amount, unit in terms)
    return in_seconds(round(1e6 * (-total if text.startswith("-") else total)))


def clock_microseconds(text: str) -> int | None:
    """Lower-case text of the form h:mm or h:mm:ss, perhaps after a number of days."""
    if (found := _CLOCK.fullmatch(text)) is None:
        return None
    days, minus, written_hours, minutes, seconds, fraction, half = found.groups("")
    hours = int(written_hours)
    if half:
        if hours > 23 or (hours > 12 and half == "a") or days or minus:
            return None
        hours = hours % 12 + (12 if half == "p" else 0)
    whole = DAY * int(days or 0) + 3600 * hours + 60 * int(minutes) + int(seconds or 0)
    microseconds = whole * 10**6 + int(fraction[:6].ljust(6, "0"))
    return -microseconds if minus else microseconds


def clock_seconds(value: dt.time | dt.timedelta) -> float:
    """A duration's length, or the time from midnight."""
    if isinstance(value, dt.timedelta):
        return DAY * value.days + value.seconds + value.microseconds / 1e6
    return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6


def in_seconds(microseconds: int) -> float:
    # Whole seconds stay exact, which a product with the inexact 1e-6 would not ensure.
    return microseconds // 10**6 + microseconds % 10**6 / 1e6
