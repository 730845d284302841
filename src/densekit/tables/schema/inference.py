"""What each column of a training table means."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, quoted
from densekit.spec.schema import Column, Kind, Note, Schema
from densekit.tables.frames import as_frame
from densekit.tables.parse.conventions import Values, finite, is_text, read_values
from densekit.tables.parse.dates import numbered_date
from densekit.tables.parse.durations import CLOCK
from densekit.tables.parse.text import (
    as_text,
    factorise,
    per_row,
    strip,
    without_missing,
)
from densekit.tables.parse.times import century_around, year_of
from densekit.tables.schema.categories import describe_category
from densekit.tables.schema.identifiers import (
    CODE_NAME,
    has_identifier_name,
    identifier_note,
    is_personal,
    words_of,
)
from densekit.tables.schema.recognition import has_leading_zeros, recognise
from densekit.tables.schema.text import describe_text, reads_as_text
from densekit.tables.table import UNNAMED, Selection, Table

_DATE_NAME = re.compile(r"\b(date|datum|fecha|dob)\b|^(created|updated|modified)( at| on)?$")
_CONVENTIONS = {",": "decimal comma", "dmy": "day first", "mdy": "month first", "ymd": "year first"}


def infer_schema(
    X: Any,
    *,
    categorical: Selection = None,
    numeric: Selection = None,
    text: Selection = None,
    ignore: Selection = None,
) -> Schema:
    """Decide every column's kind. The overrides take names or positions."""
    table = as_frame(X)
    if not table.names:
        raise table.error(
            f"found 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. "
            "Give at least one column besides the target."
        )
    if not len(table):
        raise table.error(f"the table is empty (shape={table.shape}). Give at least one row.")
    asked = overrides(table, categorical, numeric, ignore, text)
    columns = [describe_column(table, cells, asked.get(cells.name)) for cells in table.frame]
    if all(column.kind is Kind.IGNORED for column in columns):
        reasons = "; ".join(f"{column.name}: {column.note}" for column in columns[:5])
        raise table.error(
            f"no column is left to learn from ({reasons}). Name one in --categorical, --numeric "
            "or --text (categorical=, numeric= or text= in Python), or add columns."
        )
    return Schema(tuple(columns), table.named, table.numbered)


def overrides(
    table: Table,
    categorical: Selection,
    numeric: Selection,
    ignore: Selection,
    text: Selection = None,
) -> dict[str, Kind]:
    asked: dict[str, Kind] = {}
    for selection, kind, purpose in (
        (categorical, Kind.CATEGORY, "to treat as categorical"),
        (numeric, Kind.NUMBER, "to treat as numeric"),
        (text, Kind.TEXT, "to treat as text"),
        (ignore, Kind.IGNORED, "to ignore"),
    ):
        for name in table.select(selection, purpose):
            if asked.setdefault(name, kind) is not kind:
                raise table.error("choose just one of categorical, numeric, text and ignore.", name)
    return asked


def describe_column(table: Table, cells: pl.Series, asked: Kind | None) -> Column:
    name = cells.name
    if asked is Kind.IGNORED:
        return Column(name, asked, Note.ASKED)
    if asked is Kind.NUMBER:
        return _measured(table, name, asked, read_values(table, cells), Note.ASKED)
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return Column(name, Kind.IGNORED, Note.NESTED)
    if asked is Kind.CATEGORY:
        return describe_category(cells, Note.ASKED)
    if asked is Kind.TEXT:
        return describe_text(cells, without_missing(strip(as_text(cells))).drop_nulls(), Note.ASKED)
    if (is_text(cells) or cells.dtype.is_numeric()) and is_personal(cells):
        return Column(name, Kind.IGNORED, Note.PERSONAL)
    if cells.dtype == pl.String:
        return _describe_text(table, cells)
    if is_text(cells) or cells.dtype == pl.Boolean:
        note = identifier_note(table, cells.drop_nulls())
        is_identifier = note and is_text(cells) and len(cells) >= 20
        return Column(name, Kind.IGNORED, note) if is_identifier else describe_category(cells)
    kind = Kind.DATE if isinstance(cells.dtype, pl.Date | pl.Datetime) else Kind.NUMBER
    return _describe_values(table, cells, kind, read_values(table, cells))


def _describe_text(table: Table, cells: pl.Series) -> Column:
    name, text = cells.name, strip(cells)
    if found := recognise(table, text):
        return _describe_values(table, cells, *found)
    # As in a frame, where the missing cells are null.
    present = without_missing(text).drop_nulls()
    if note := identifier_note(table, present):
        return Column(name, Kind.IGNORED, note)
    if reads_as_text(present):
        return describe_text(cells, present)
    if len(present) >= 20 and present.n_unique() > 0.95 * len(present):
        note = Note.PADDED_IDENTIFIER if has_leading_zeros(text) else Note.IDENTIFIER
        return Column(name, Kind.IGNORED, note)
    return describe_category(cells, Note.PADDED_CODES if has_leading_zeros(text) else Note.NONE)


def _describe_values(table: Table, cells: pl.Series, kind: Kind, values: Values) -> Column:
    """Only its name can tell that a column of numbers holds codes, identifiers or dates."""
    name, words = cells.name, words_of(cells.name)
    column = _measured(table, name, kind, values)
    if column.kind is not Kind.NUMBER or column.unit:
        return column
    if _DATE_NAME.search(words) and column.low >= 1e4 and column.high <= 2.2e7:
        distinct, positions = factorise(values.series.fill_nan(None))
        ways, seconds = zip(*(numbered_date(n) or ("", None) for n in distinct), strict=True)
        if set(ways) in ({Note.DAY_NUMBERS}, {Note.YYYYMMDD}):
            dates = Values(pl.Series(per_row(seconds, positions)))
            return _measured(table, name, Kind.DATE, dates, Note(ways[0]))
    is_first = name == f"{UNNAMED}1"
    hinted = has_identifier_name(name) or CODE_NAME.search(words) or is_first
    if hinted and column.whole and column.low >= 0:
        # Long identifiers differ in digits that a float does not hold.
        numbers = values.series.drop_nulls().drop_nans()
        exact = cells.drop_nulls() if column.high > 2**53 else numbers
        if is_first and _counts_rows(table, values.series):
            return Column(name, Kind.IGNORED, Note.IDENTIFIER)
        # "NO" is also nitric oxide, so it must number the rows with few gaps.
        is_sparse = name == "NO" and column.high - column.low > 2 * len(numbers)
        if not is_sparse and (note := identifier_note(table, exact.alias(name))):
            return Column(name, Kind.IGNORED, note)
        if CODE_NAME.search(words):
            return describe_category(cells, Note.CODES, numbers=True)
    return _if_constant(column, values.series)


def _counts_rows(table: Table, numbers: pl.Series) -> bool:
    """The table may be a sample, or come from files that each start counting afresh."""
    steps = np.diff(numbers.to_numpy())
    in_step = steps == 1 if table.rows is None else (steps == 1) | (steps == np.diff(table.rows))
    return len(steps) > 1 and bool(in_step.mean() > 0.9)


def _if_constant(column: Column, cells: pl.Series) -> Column:
    """A column that varies only by rounding is constant: scaling would blow the rounding up."""
    spread, size = column.high - column.low, max(abs(column.low), abs(column.high))
    if column.whole or spread == 0 or (spread > 1e-5 * size and size > 1e-9):
        return column
    numbers = cells.drop_nulls().drop_nans().to_numpy()
    if spread > 1e-5 * size:
        # What is left of a sum that should be zero has few significant bits; measurements have all.
        is_constant = (np.frexp(numbers)[0] * 2**16 % 1 == 0).all()
    elif size < 1e38 and (numbers.astype(np.float32) == numbers).all():
        is_constant = spread <= 4e-6 * size and spread < 1e-3
    else:
        is_constant = spread <= 1e-14 * size or (spread <= 1e-9 * size and spread < 1e-6)
    if not is_constant:
        return column
    middle = float(f"{np.median(numbers):.12g}")
    rounding = 4 * float(np.abs(numbers - middle).max())
    return replace(column, note=Note.ROUNDING, low=middle, high=middle, rounding=rounding)


def _measured(
    table: Table, name: str, kind: Kind, values: Values, note: Note = Note.NONE
) -> Column:
    numbers = finite(table, name, values.series.to_numpy())
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return Column(name, Kind.IGNORED, Note.EMPTY)
    low, high = float(numbers.min()), float(numbers.max())
    whole = bool((numbers == numbers.round()).all())
    column = Column(name, kind, note, (), low, high, whole, values.convention, values.unit)
    if kind is Kind.NUMBER:
        return column
    first_year = values.first_year or century_around(year_of(low), year_of(high))
    return replace(column, zone=values.zone, first_year=first_year)


def remark_on(column: Column) -> str:
    """A column's note and its way of writing, in words: "as asked, decimal comma, in kg"."""
    unit = "times, in seconds" if column.unit == CLOCK else column.unit and f"in {column.unit}"
    zone = f"in the zone {column.zone}" if column.zone and column.kind is Kind.DATE else ""
    return ", ".join(filter(None, [column.note, _CONVENTIONS.get(column.convention), unit, zone]))


def schema_notices(schema: Schema) -> list[Notice]:
    """What a fit should say of its columns: those that it ignores, and choices left in doubt."""
    notices = []
    for column in schema.columns:
        name = quoted(column.name)
        is_code = has_identifier_name(column.name) or CODE_NAME.search(words_of(column.name))
        advice = ""
        if column.note in (Note.PADDED_CODES, Note.PADDED_IDENTIFIER) and not is_code:
            advice = " If it is a quantity, name it in --numeric (numeric= in Python)."
        elif column.note in (Note.REPEATED_IDENTIFIER, Note.PERSONAL):
            advice = (
                " If rows that share a value belong together, name it in --group (groups= in "
                "Python), so that the score is not flattered. To learn from it, and so save its "
                "values in the model, name it in --categorical (categorical= in Python). To learn "
                "from its words, name it in --text (text= in Python)."
            )
        if column.kind is Kind.IGNORED:
            notices.append(Notice(f"Ignored column {name}: {column.note}.{advice}"))
        elif advice:
            notices.append(Notice(f"Column {name} has leading zeros, so it is a category.{advice}"))
    return notices
