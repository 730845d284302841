"""What each column of a training table means."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, quoted
from densekit.spec.schema import Column, Kind, Note, Schema
from densekit.tables.frames import as_frame
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.conventions import PARSERS, Values, finite, is_text, read_values, settle
from densekit.tables.parse.dates import numbered_date, parse_date
from densekit.tables.parse.numbers import CLOCK, parse_number, split_scale, unit_key
from densekit.tables.parse.text import (
    as_text,
    factorise,
    null_missing,
    per_row,
    sample_evenly,
    strip,
    without_missing,
)
from densekit.tables.parse.times import are_regular_months, century_around
from densekit.tables.schema.categories import describe_category, describe_text, reads_as_text
from densekit.tables.schema.identifiers import (
    CODE_NAME,
    has_identifier_name,
    identifier_note,
    is_personal,
    looks_personal,
    words_of,
)
from densekit.tables.schema.vectors import describe_vectors
from densekit.tables.table import UNNAMED, Selection, Table

_DATE_NAME = re.compile(r"\b(date|datum|fecha|dob)\b|^(created|updated|modified)( at| on)?$")
TIME_ADVICE = "Write days as 2010-01-31, months as 2010-01 and weeks as 2010-W05."
_CALENDAR_NUMBERS = Note.YYYYMMDD, Note.YYYYMM
_CONVENTIONS = {",": "decimal comma", "dmy": "day first", "mdy": "month first", "ymd": "year first"}

# Where not every cell is a number, 01.1 and 207a show that none is.
_CODE = r"^(0[0-9]+\.[0-9]+|[0-9]+[aA])$"
_LETTERED = "^[0-9]+ ?([A-Z]|[A-F]+)$"  # A size, a seat or a flat, as 32DD and 14C are.
_AMOUNT = r"[.,][0-9]{2}|\p{Sc}"
_FEW_VALUES = 20  # Up to this many different values make a useful category.
_MANY_VALUES, _FEW_ROWS_EACH = 50, 10  # More values than this, or fewer rows for each, do not.
_NEARLY_ALL = 0.8
_MOST_UNITS = 6  # With more, the words beside the numbers are names, as of streets.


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
        return Column(name, Kind.IGNORED, Note.NESTED) if asked else describe_vectors(cells)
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
    ways = *_CALENDAR_NUMBERS, Note.DAY_NUMBERS
    if _DATE_NAME.search(words) and (dates := _as_dates(table, column, values, ways)):
        return dates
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


def describe_time(table: Table, cells: pl.Series) -> Column:
    """Describe numbers that are known to tell the time. Those like 201801 or 20240131 are dates."""
    values = read_values(table, cells)
    column = _measured(table, cells.name, Kind.NUMBER, values)
    whole, part = np.divmod(values.series.drop_nulls().drop_nans().to_numpy(), 1)
    for months, years in (whole, (part * 1e4).round(4)), ((part * 100).round(4), whole):
        is_dated = np.isin(months, range(1, 13)) & np.isin(years, range(1700, 2200))
        if is_dated.all() and len(np.unique(months)) > 3:
            problem = "a time such as 01.2010 or 2010.01 may be a month or a number."
            raise table.error(f"{problem} {TIME_ADVICE}", cells.name)
    return _as_dates(table, column, values, _CALENDAR_NUMBERS) or column


def _as_dates(table: Table, column: Column, values: Values, ways: Sequence[Note]) -> Column | None:
    """Return the column as dates, if all its numbers are dates in one of these ways."""
    if not 1e4 <= column.low <= column.high <= 2.2e7:
        return None
    distinct, positions = factorise(values.series.fill_nan(None))
    found, seconds = zip(*(numbered_date(n) or ("", None) for n in distinct), strict=True)
    if len(set(found)) > 1 or found[0] not in ways:
        return None
    dates = Values(pl.Series(per_row(seconds, positions)))
    return _measured(table, column.name, Kind.DATE, dates, Note(found[0]))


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
    years = 1970 + np.array([int(low), int(high)], "M8[s]").astype("M8[Y]").astype(np.int64)
    first_year = values.first_year or century_around(*years.tolist())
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


def recognise(table: Table, text: pl.Series) -> tuple[Kind, Values] | None:
    """Stripped text as numbers or dates, if that is what it holds. A stray cell is an error."""
    sample = null_missing(sample_evenly(text))
    kind, n_read = Kind.NUMBER, PARSERS[Kind.NUMBER](sample).either.count()
    if 2 * n_read <= sample.count() and (n := PARSERS[Kind.DATE](sample).either.count()) > n_read:
        kind, n_read = Kind.DATE, n
    if 2 * n_read < sample.count() and not (n_read and _are_measurements(text, sample)):
        return None
    if kind is Kind.NUMBER and (has_leading_zeros(text) or looks_personal(sample)):
        return None
    found = PARSERS[kind](text)
    understood = found.either.is_not_null()
    strays = null_missing(text.filter(~understood)).drop_nulls()
    if kind is Kind.NUMBER and _are_codes(text, sample, strays):
        return None
    if kind is Kind.DATE and _only_resemble_months(text, sample, found):
        return None
    if text.count() and not understood.any():
        return None
    if (
        not len(strays)
        or _are_typos(text.filter(understood), strays)
        or _are_measurements(text, sample)
    ):
        return kind, settle(table, text, kind, found)
    return None


def _only_resemble_months(text: pl.Series, sample: pl.Series, found: ParseCandidates) -> bool:
    if sample.str.contains("^[0-9]{4}[-/_][0-9]{1,2}$").any():
        year, after = text.str.extract_groups("^([0-9]{4})[-/_]([0-9]+)$").struct.unnest()
        month, next_year = after.cast(pl.Float64), (year.cast(pl.Float64) + 1) % 100
        are_seasons = (month == next_year).all() or not month.is_between(1, 12).all()  # 2011-12.
        are_terms = after.is_in(["1", "2", "3", "4"]).all()  # As in 2012-1 and 2012-2.
        return are_seasons or are_terms
    if sample.str.contains(r"^\pL+\.?[- ]?[0-9]{2}$").any():  # "Mar 15" may be a day with no year.
        days = text.str.extract("([0-9]+)$").drop_nulls().cast(pl.Float64)
        # Spreadsheets write a month as Mar-15, so there it takes a whole month of days.
        are_months = sample.str.contains("-").any() or are_regular_months(found.either)
        return days.is_between(1, 31).all() and (days.n_unique() >= 30 or not are_months)
    return False


def has_leading_zeros(text: pl.Series) -> bool:
    if not text.str.starts_with("0").any() and not text.str.contains("^['=]").any():
        return False
    padded = text.str.contains(r"""^(?:'|=")?0[0-9]+"?$""").sum()
    if not padded or text.str.contains(r"^-|[.,][0-9]*[1-9]").any():
        return False
    return padded > 1 or null_missing(text).str.len_bytes().drop_nulls().n_unique() == 1


def _are_codes(text: pl.Series, sample: pl.Series, strays: pl.Series) -> bool:
    """Whether cells that read as numbers are codes. `strays` are the cells that do not."""
    # Under a name like "zip", a few cells such as "K1A 0B1" are codes too, and not typos.
    hinted = CODE_NAME.search(words_of(text.name)) or has_identifier_name(text.name)
    if hinted and null_missing(text).str.contains(r"\pL|[0-9][- ][0-9]").any():
        return True
    if sample.str.contains("^[0-9]+-$").sum() > _NEARLY_ALL * sample.count():
        return text.n_unique() <= _FEW_VALUES  # Bands of age, such as 25- and 30-.
    if sample.str.contains("[0-9] ?[kKMB]$").sum() > 1 and not sample.str.contains(_AMOUNT).any():
        # 2.7K and 4K are too few for amounts, and 34B is a size if 34C is there too.
        is_lettered = strays.str.contains(_LETTERED).sum() > 1
        if text.n_unique() <= _FEW_VALUES or (is_lettered and not sample.str.contains(r"\.").any()):
            return True
    return len(strays) > 0 and text.str.contains(_CODE).sum() > 1


def _are_typos(good: pl.Series, strays: pl.Series) -> bool:
    """Whether the cells that were not understood are mistakes, and not categories like "5+"."""
    share, kinds = len(strays) / (len(good) + len(strays)), strays.n_unique()
    if len(strays) == 1 or (kinds == len(strays) and share <= 0.05):
        return len(good) > 1
    return good.n_unique() > _FEW_VALUES and (share <= 0.1 or (kinds <= 3 and share <= 0.5))


def _are_measurements(text: pl.Series, sample: pl.Series) -> bool:
    """Whether too many values for a category are nearly all dates or numbers, in whatever unit.

    Bare digits count neither for nor against, since codes have them too.
    """
    if text.n_unique() <= np.clip(text.count() / _FEW_ROWS_EACH, _FEW_VALUES, _MANY_VALUES):
        return False
    cells = sample.filter(~sample.str.contains("^[0-9]+$"))
    units = []
    for cell in cells.filter(~cells.str.contains(_LETTERED)):
        point, comma, unit = parse_number(cell)
        if not np.isnan([point, comma]).all() or parse_date(cell):
            units.append(unit_key(split_scale(unit)[0]))
    return len(units) > _NEARLY_ALL * len(cells) and len(set(units)) <= _MOST_UNITS
