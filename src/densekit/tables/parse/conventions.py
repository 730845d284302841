"""One column as numbers or dates: which convention it follows, and which cells follow none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import counted, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind
from densekit.tables.parse.dates import date_readings, numbered_dates, to_seconds
from densekit.tables.parse.numbers import number_readings
from densekit.tables.parse.readings import Readings
from densekit.tables.parse.text import TRUTH, as_text, filled, spread, tidy
from densekit.tables.table import Table

READERS: dict[Kind, Callable[[pl.Series], Readings]] = {
    Kind.NUMBER: number_readings,
    Kind.DATE: date_readings,
}
# Stands in for the training column of a target, or of a model that recorded none.
ANY_NUMBER = Column("", Kind.NUMBER, low=-np.inf, high=np.inf)
_OVERRIDES = ", or name the column in --categorical or --ignore (categorical= or ignore= in Python)"


@dataclass(frozen=True, eq=False)
class Values:
    series: pl.Series  # Float64. Missing is null or NaN.
    convention: str = ""
    unit: str = ""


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
    """Cells of any type as numbers, or as dates in seconds. `known` is the training column."""
    dated = isinstance(cells.dtype, pl.Date | pl.Datetime)
    if is_text(cells):
        return _from_text(table, tidy(cells), kind, known)
    if dated and known is not None and kind is Kind.NUMBER and known.high < 1e8:
        raise table.error("it holds dates, but held numbers in training.", cells.name)
    if cells.dtype.is_temporal():
        return Values(to_seconds(cells))
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        raise table.error(f"values of type {cells.dtype} are not {kind}s.", cells.name)
    numbers = cells.cast(pl.Float64)
    return Values(_dates_from_numbers(table, numbers, known) if kind is Kind.DATE else numbers)


def settle(
    table: Table, text: pl.Series, kind: Kind, readings: Readings, known: Column | None = None
) -> Values:
    """The reading that the column, the user, the table or the training data show to be right."""
    choose = _decimal_mark if kind is Kind.NUMBER else _date_order
    convention = choose(table, text, readings, known) if len(readings.disputed) else ""
    convention = convention or readings.evidence
    values = readings.by_convention[convention] if convention else readings.either
    if values.null_count() > text.null_count():
        wrong = (values.is_null() & filled(text).is_not_null()).arg_true()
        if len(wrong):
            like = readings.either[wrong[0]] is not None or bool(readings.unit)
            raise _wrong_cells(table, text, wrong, f"a {kind}{' like the others' * like}", known)
    return Values(values, convention, readings.unit)


def _from_text(table: Table, text: pl.Series, kind: Kind, known: Column | None) -> Values:
    readings = READERS[kind](text)
    if readings.either.null_count() > text.null_count():
        if kind is Kind.DATE and not readings.either.count():
            numbers = filled(text).str.replace(",", ".").cast(pl.Float64, strict=False)
            if numbers.count() == filled(text).count():
                return Values(_dates_from_numbers(table, numbers, known))
        if kind is Kind.NUMBER and (known is None or {known.low, known.high} <= {0, 1}):
            truths = text.str.to_lowercase().replace_strict(TRUTH, default=None).cast(pl.String)
            readings = number_readings(truths.zip_with(truths.is_not_null(), text))
    return settle(table, text, kind, readings, known)


def _dates_from_numbers(table: Table, numbers: pl.Series, known: Column | None) -> pl.Series:
    numbers = numbers.fill_nan(None)
    seconds = max(numbered_dates(numbers).values(), key=pl.Series.count)
    if len(wrong := (seconds.is_null() & numbers.is_not_null()).arg_true()):
        raise _wrong_cells(table, as_text(numbers), wrong, "a date", known)
    return seconds


def _wrong_cells(
    table: Table, cells: pl.Series, rows: pl.Series, expected: str, known: Column | None
) -> InputError:
    more = f" (and {counted(len(rows) - 1, 'more cell')})" if len(rows) > 1 else ""
    return table.error(
        f"{quoted(cells[rows[0]])}{more} is not {expected}. "
        f"Correct it or leave the cell empty{'' if known else _OVERRIDES}.",
        cells.name,
        rows[0],
    )


def _decimal_mark(table: Table, text: pl.Series, readings: Readings, known: Column | None) -> str:
    shown = _shown(text, readings) or table.decimal or _table_evidence(table, Kind.NUMBER)
    if mark := shown or (_only_one_like_training(readings, known) if known else ""):
        return mark
    row = readings.disputed[0]
    learnt = known.convention if known else ""
    if "." in text[row] and table.separator != ";":
        return learnt or "."
    if learnt:
        return learnt
    point, comma = (values[row] for values in readings.by_convention.values())
    raise table.error(
        f"{quoted(text[row])} could be {point:.12g} or {comma:.12g}. Give --decimal point for the "
        'first or --decimal comma for the second (decimal="." or "," in read_table).',
        text.name,
        row,
    )


def _shown(text: pl.Series, readings: Readings) -> str:
    """The convention that a column's own cells show beyond doubt."""
    # One slip, such as 1,23 among 1,234 and 5,678, must not change what all the rest mean.
    if readings.evidence and not readings.hangs_on_one_cell:
        return readings.evidence
    if len(readings.disputed) and text.str.contains(r"^\D*[0-9]{3}\D*$").any():
        # Whatever writes 12.500 for twelve and a half writes 987.000, not 987.
        for thousands, decimal in (".,", ",."):
            if text.str.contains(rf"[{thousands}][0-9]{{2}}0\b").sum() > 1:
                return decimal
    return ""


def _only_one_like_training(readings: Readings, known: Column) -> str:
    fitting = []
    for mark, values in readings.by_convention.items():
        sizes = values.gather(readings.disputed).abs()
        near = sizes.is_between(max(known.low, 0) / 10, 10 * max(known.high, -known.low))
        if near.all() and not (known.whole and (sizes % 1 != 0).any()):
            fitting.append(mark)
    return fitting[0] if len(fitting) == 1 else ""


def _date_order(table: Table, text: pl.Series, readings: Readings, known: Column | None) -> str:
    row = readings.disputed[0]
    stops = text[row].split()[0].count(".") > 0  # Nobody who writes 01.02.2024 means January.
    order = (
        table.date_order
        or readings.evidence
        or ("dmy" if stops else "")
        or _table_evidence(table, Kind.DATE)
        or (known.convention if known else "")
    )
    if not order:
        raise table.error(
            f"{quoted(text[row])} could have the day or the month first. Give --date-order dmy "
            'or --date-order mdy (date_order="dmy" or "mdy" in read_table).',
            text.name,
            row,
        )
    return order


def _table_evidence(table: Table, kind: Kind) -> str:
    """The convention that the table's columns show, if they agree."""
    if kind not in table.memo:
        shown = set()
        for cells in table.memo.get("whole", table.frame):
            if cells.dtype == pl.String:
                sample = filled(tidy(spread(cells)))
                readings = READERS[kind](sample)
                if readings.either.count() > 0.9 * sample.count():
                    shown.add(_shown(sample, readings))
            elif kind is Kind.NUMBER and cells.dtype.is_float():
                shown.add("." if (spread(cells).fill_nan(0) % 1 != 0).any() else "")
        shown.discard("")
        table.memo[kind] = shown.pop() if len(shown) == 1 else ""
    return str(table.memo[kind])
