"""A training column as numbers or dates: its convention, and the cells that follow none.

The whole column, and if need be the whole table, decide. Prediction decides nothing afresh: see
`schema.readers`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import counted, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.dates import numbered_date, parse_date
from densekit.tables.parse.durations import CLOCK
from densekit.tables.parse.numbers import number_candidates
from densekit.tables.parse.text import (
    TRUTH,
    as_text,
    factorise,
    null_missing,
    per_row,
    sample_evenly,
    strip,
)
from densekit.tables.parse.times import are_regular_months, date_candidates, to_seconds
from densekit.tables.parse.zones import parse_zone, zone_of
from densekit.tables.table import Table

PARSERS: dict[Kind, Callable[[pl.Series], ParseCandidates]] = {
    Kind.NUMBER: number_candidates,
    Kind.DATE: date_candidates,
}
# Stands in for the training column of a target, or of a model that recorded none.
ANY_NUMBER = Column("", Kind.NUMBER, low=-np.inf, high=np.inf)
_OVERRIDES = ", or name the column in --categorical or --ignore (categorical= or ignore= in Python)"


@dataclass(frozen=True, eq=False)
class Values:
    """A column's numbers, and what was decided in reading them, as in `Column`."""

    series: pl.Series  # Float64. Missing is null or NaN.
    convention: str = ""
    unit: str = ""
    zone: str = ""
    first_year: int | None = None


def is_text(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum)


def finite(table: Table, name: str, values: Array) -> Array:
    """The values, if none is infinite. NaN stands for a missing one."""
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        problem = f"the value is infinite ({values[row]}). Correct it or leave it empty."
        raise table.error(problem, name, row)
    return values


def read_values(table: Table, cells: pl.Series, kind: Kind, known: Column | None = None) -> Values:
    """Cells of any type as numbers, or as dates in seconds.

    `known` is ANY_NUMBER for a column that can be neither ignored nor a category, as a target.
    """
    if is_text(cells):
        return _from_text(table, strip(cells), kind, known)
    if isinstance(cells.dtype, pl.Date | pl.Datetime):
        zone = getattr(cells.dtype, "time_zone", None) or ""
        # polars may hold an offset, such as "+05:30", in place of a name.
        if zone.startswith(("+", "-")) and (fixed := parse_zone(zone)):
            zone = zone_of([(0, fixed)])
        return Values(pl.Series(to_seconds(cells)), zone=zone)
    if cells.dtype.is_temporal():
        return Values(pl.Series(to_seconds(cells)), unit=CLOCK)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        raise table.error(f"values of type {cells.dtype} are not {kind}s.", cells.name)
    numbers = cells.cast(pl.Float64)
    return Values(_dates_from_numbers(table, numbers, known) if kind is Kind.DATE else numbers)


def settle(
    table: Table, text: pl.Series, kind: Kind, found: ParseCandidates, known: Column | None = None
) -> Values:
    """The reading that the column, the user or the table show to be right."""
    choose = _decimal_mark if kind is Kind.NUMBER else _date_order
    convention = choose(table, text, found) if len(found.disputed) else found.evidence
    values = found.by_convention[convention] if convention else found.either
    if values.null_count() > text.null_count():
        wrong = (values.is_null() & null_missing(text).is_not_null()).arg_true()
        if len(wrong):
            is_unlike = found.either[wrong[0]] is not None or bool(found.unit)
            expected = f"a {kind} like the others" if is_unlike else f"a {kind}"
            raise _wrong_cells(table, text, wrong, expected, known)
    # A frame holds plain numbers with no text at all, and must give the same model as its file.
    if found.is_plain and convention == ".":
        convention = ""
    return Values(values, convention, found.unit, found.zone, found.first_year)


def numbered_dates(numbers: pl.Series) -> tuple[set[str], pl.Series]:
    """The ways in which these numbers number dates, and their seconds: null for no date."""
    distinct, positions = factorise(numbers.fill_nan(None))
    dates = list(map(numbered_date, distinct))
    seconds = per_row([date[1] if date else None for date in dates], positions)
    return {date[0] if date else "" for date in dates}, pl.Series(seconds).fill_nan(None)


def _from_text(table: Table, text: pl.Series, kind: Kind, known: Column | None) -> Values:
    found = PARSERS[kind](text)
    if found.either.null_count() > text.null_count():
        if kind is Kind.DATE and not found.either.count():
            numbers = null_missing(text).str.replace(",", ".").cast(pl.Float64, strict=False)
            if numbers.count() == null_missing(text).count():
                return Values(_dates_from_numbers(table, numbers, known))
        if kind is Kind.NUMBER and known is None:
            truths = text.str.to_lowercase().replace_strict(TRUTH, default=None).cast(pl.String)
            found = number_candidates(truths.zip_with(truths.is_not_null(), text))
    return settle(table, text, kind, found, known)


def _dates_from_numbers(table: Table, numbers: pl.Series, known: Column | None) -> pl.Series:
    _, seconds = numbered_dates(numbers)
    if len(wrong := (seconds.is_null() & numbers.fill_nan(None).is_not_null()).arg_true()):
        raise _wrong_cells(table, as_text(numbers), wrong, "a date", known)
    return seconds


def _wrong_cells(
    table: Table, cells: pl.Series, rows: pl.Series, expected: str, known: Column | None
) -> InputError:
    problem = wrong_cell(cells[rows[0]], len(rows), expected, "" if known else _OVERRIDES)
    return table.error(problem, cells.name, rows[0])


def wrong_cell(cell: object, count: int, expected: str, other_remedy: str = "") -> str:
    """The problem with the first of `count` cells that are not what is `expected`."""
    more = f" (and {counted(count - 1, 'more cell')})" if count > 1 else ""
    remedy = f"Correct it or leave the cell empty{other_remedy}."
    return f"{quoted(cell)}{more} is not {expected}. {remedy}"


def unsure_number(cell: str, point: float, comma: float) -> str:
    return (
        f"{quoted(cell)} could be {point:.12g} or {comma:.12g}. Give --decimal point for the "
        'first or --decimal comma for the second (decimal="." or "," in read_table).'
    )


def _decimal_mark(table: Table, text: pl.Series, found: ParseCandidates) -> str:
    if mark := _shown(text, found) or table.decimal or _table_evidence(table, Kind.NUMBER):
        return mark
    row = found.disputed[0]
    if "." in text[row] and table.separator != ";":
        return "."
    point, comma = (values[row] for values in found.by_convention.values())
    raise table.error(unsure_number(text[row], point, comma), text.name, row)


def _shown(text: pl.Series, found: ParseCandidates) -> str:
    """The convention that a column's own cells show beyond doubt."""
    # One typo, such as 1,23 among 1,234 and 5,678, must not change what all the rest mean.
    if found.evidence and not found.hangs_on_one_cell:
        return found.evidence
    if len(found.disputed) and text.str.contains(r"^\D*[0-9]{3}\D*$").any():
        # Whatever writes 12.500 for twelve and a half writes 987.000, not 987.
        for thousands, decimal in (".,", ",."):
            if text.str.contains(rf"[{thousands}][0-9]{{2}}0\b").sum() > 1:
                return decimal
    return ""


def _date_order(table: Table, text: pl.Series, found: ParseCandidates) -> str:
    if order := table.date_order or found.evidence:
        return order
    row = found.disputed[0]
    if (date := parse_date(text[row])) and date.day.has_stops:
        return "dmy"  # Nobody who writes 01.02.2024 means January.
    for order, seconds in found.by_convention.items():
        if are_regular_months(seconds):  # As against the first twelve days of every January.
            return order
    if order := _table_evidence(table, Kind.DATE):
        return order
    raise table.error(
        f"{quoted(text[row])} could have the day or the month first. Give --date-order dmy "
        'or --date-order mdy (date_order="dmy" or "mdy" in read_table).',
        text.name,
        row,
    )


def _table_evidence(table: Table, kind: Kind) -> str:
    """The convention that the table's columns show, if they agree."""
    if kind not in table.memo:
        shown = set()
        for cells in table.memo.get("whole", table.frame):
            if cells.dtype == pl.String:
                sample = null_missing(strip(sample_evenly(cells)))
                found = PARSERS[kind](sample)
                if found.either.count() > 0.9 * sample.count():
                    shown.add(_shown(sample, found))
            elif kind is Kind.NUMBER and cells.dtype.is_float():
                shown.add("." if (sample_evenly(cells).fill_nan(0) % 1 != 0).any() else "")
        shown.discard("")
        table.memo[kind] = shown.pop() if len(shown) == 1 else ""
    return str(table.memo[kind])
