"""A training column as numbers or dates: its convention, and the cells that follow none.

The whole column, and if need be the whole table, decide. Prediction decides nothing afresh: see
`schema.readers`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from densekit.messages import counted, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.dates import parse_date
from densekit.tables.parse.numbers import CLOCK, number_candidates
from densekit.tables.parse.text import TRUTH, null_missing, sample_evenly, strip
from densekit.tables.parse.times import (
    are_regular_months,
    date_candidates,
    to_seconds,
    year_first_ratio,
)
from densekit.tables.table import Table

PARSERS: dict[Kind, Callable[[pl.Series], ParseCandidates]] = {
    Kind.NUMBER: number_candidates,
    Kind.DATE: date_candidates,
}
# Stands in for the training column of a target, or of a model that recorded none.
ANY_NUMBER = Column("", Kind.NUMBER, low=-np.inf, high=np.inf)
# Each convention in words, and the option that asks for it.
CONVENTIONS = {
    ".": ("a decimal point", '--decimal point (decimal="." in read_table)'),
    ",": ("a decimal comma", '--decimal comma (decimal="," in read_table)'),
    "dmy": ("the day first", '--date-order dmy (date_order="dmy" in read_table)'),
    "mdy": ("the month first", '--date-order mdy (date_order="mdy" in read_table)'),
    "ymd": ("the year first", '--date-order ymd (date_order="ymd" in read_table)'),
}
_MANY_DISPUTED = 30  # One cell alone does not decide what this many others mean.
_OVERRIDES = (
    ", give --na-values or --skip-rows (na_values= or skip_rows= in read_table), "
    "or name the column in --categorical or --ignore (categorical= or ignore= in Python)"
)


@dataclass(frozen=True, eq=False)
class Values:
    """A column's numbers, and what was decided in reading them, as in `Column`."""

    series: pl.Series  # Float64. Missing is null or NaN.
    convention: str = ""
    unit: str = ""
    zone: str = ""
    first_year: int = 0


def is_text(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum)


def finite(table: Table, name: str, values: Array) -> Array:
    """The values, if none is infinite. NaN stands for a missing one."""
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        problem = f"the value is infinite ({values[row]}). Correct it or leave it empty."
        raise table.error(problem, name, row)
    return values


def read_values(table: Table, cells: pl.Series, is_target: bool = False) -> Values:
    """Cells of any type as numbers. Typed dates and times become seconds."""
    if is_text(cells):
        found = number_candidates(text := strip(cells))
        if not is_target and found.either.null_count() > text.null_count():
            truths = text.str.to_lowercase().replace_strict(TRUTH, default=None).cast(pl.String)
            found = number_candidates(truths.zip_with(truths.is_not_null(), text))
        return settle(table, text, Kind.NUMBER, found, is_target)
    if isinstance(cells.dtype, pl.Date | pl.Datetime):
        zone = getattr(cells.dtype, "time_zone", None) or ""
        return Values(pl.Series(to_seconds(cells)), zone=zone)
    if cells.dtype.is_temporal():
        return Values(pl.Series(to_seconds(cells)), unit=CLOCK)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        raise table.error(f"values of type {cells.dtype} are not numbers.", cells.name)
    return Values(cells.cast(pl.Float64))


def settle(
    table: Table, text: pl.Series, kind: Kind, found: ParseCandidates, is_target: bool = False
) -> Values:
    """The reading that the column, the user or the table show to be right."""
    choose = _decimal_mark if kind is Kind.NUMBER else _date_order
    if _is_year_first(table, text, found):
        convention = "ymd"
    else:
        found = replace(found, by_convention=found.rivals)
        convention = choose(table, text, found) if len(found.disputed) else found.evidence
    values = found.by_convention[convention] if convention else found.either
    if values.null_count() > text.null_count():
        wrong = (values.is_null() & null_missing(text).is_not_null()).arg_true()
        if len(wrong):
            is_unlike = found.either[wrong[0]] is not None or bool(found.unit)
            expected = f"a {kind} like the others" if is_unlike else f"a {kind}"
            remedy = "" if is_target else _OVERRIDES  # A target is no category, and is not ignored.
            problem = wrong_cell(text[wrong[0]], len(wrong), expected, remedy)
            raise table.error(problem, text.name, wrong[0])
    # A frame holds plain numbers with no text at all, and must give the same model as its file.
    if found.is_plain and convention == ".":
        convention = ""
    first_year = found.first_years.get(convention or "dmy", 0)
    return Values(values, convention, found.unit, found.zone, first_year)


def wrong_cell(cell: object, count: int, expected: str, other_remedy: str = "") -> str:
    """The problem with the first of `count` cells that are not what is `expected`."""
    more = f" (and {counted(count - 1, 'more cell')})" if count > 1 else ""
    remedy = f"Correct it or leave the cell empty{other_remedy}."
    return f"{quoted(cell)}{more} is not {expected}. {remedy}"


def in_doubt(cell: str, *conventions: str) -> str:
    """The problem with a cell that each of these conventions reads in its own way."""
    meanings, options = zip(*map(CONVENTIONS.__getitem__, conventions), strict=True)
    return f"{quoted(cell)} could have {' or '.join(meanings)}. Give {' or '.join(options)}."


def unsure_number(cell: str, point: float, comma: float) -> str:
    return (
        f"{quoted(cell)} could be {point:.12g} or {comma:.12g}. Give --decimal point for the "
        'first or --decimal comma for the second (decimal="." or "," in read_table).'
    )


def _decimal_mark(table: Table, text: pl.Series, found: ParseCandidates) -> str:
    if mark := _shown(text, found) or table.decimal:
        return mark
    if len(marks := _shown_by_table(table, Kind.NUMBER)) == 1:
        return min(marks)
    row = found.disputed[0]
    if "." in text[row] and table.separator != ";":
        return "."
    point, comma = (values[row] for values in found.rivals.values())
    raise table.error(unsure_number(text[row], point, comma), text.name, row)


def _shown(text: pl.Series, found: ParseCandidates) -> str:
    """The convention that a column's own cells show beyond doubt."""
    ratio, is_clear = year_first_ratio(found)
    if ratio > 1:
        return "ymd" if is_clear else ""
    first, second = found.rivals.values()
    # One typo, such as 1,23 among 1,234 and 5,678, must not change what all the rest mean.
    if abs(first.count() - second.count()) > (len(found.disputed) >= _MANY_DISPUTED):
        return found.evidence
    if len(found.disputed) and text.str.contains(r"^\D*[0-9]{3}\D*$").any():
        # Whatever writes 12.500 for twelve and a half writes 987.000, not 987.
        for thousands, decimal in (".,", ",."):
            if text.str.contains(rf"[{thousands}][0-9]{{2}}0\b").sum() > 1:
                return decimal
    return ""


def _date_order(table: Table, text: pl.Series, found: ParseCandidates) -> str:
    """Whether the day or the month comes first."""
    if order := table.date_order if table.date_order in found.by_convention else found.evidence:
        return order
    row = found.disputed[0]
    if (date := parse_date(text[row])) and date.day.has_stops:
        return "dmy"  # Nobody who writes 01.02.2024 means January.
    for order, seconds in found.by_convention.items():
        if are_regular_months(seconds):  # As against the first twelve days of every January.
            return order
    if len(orders := _shown_by_table(table, Kind.DATE) - {"ymd"}) == 1:
        return min(orders)
    raise table.error(in_doubt(text[row], "dmy", "mdy"), text.name, row)


def _is_year_first(table: Table, text: pl.Series, found: ParseCandidates) -> bool:
    """Whether 24/03/05 is in 2024. Far more files have the year last, so that wins a tie."""
    ratio, is_clear = year_first_ratio(found)
    if table.date_order:
        return ratio > 0 if table.date_order == "ymd" else ratio == np.inf
    if is_clear:
        return ratio > 1
    shown = _shown_by_table(table, Kind.DATE)
    if ratio > 1 and not shown:
        row = found.by_convention["ymd"].is_not_null().arg_true()[0]
        if not re.match(r"[0-9]+\W?[^\W\d]", text[row]):  # 24-Mar-01 seldom has the year first.
            raise table.error(in_doubt(text[row], found.evidence or "dmy", "ymd"), text.name, row)
    return "ymd" in shown


def _shown_by_table(table: Table, kind: Kind) -> set[str]:
    """The conventions that the table's columns show."""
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
        table.memo[kind] = shown - {""}
    return set(table.memo[kind])
