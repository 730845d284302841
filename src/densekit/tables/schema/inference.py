"""What each column of a training table means."""

import re
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, quoted
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables.frames import as_frame
from densekit.tables.parse.conventions import READERS, Values, finite, is_text, read_values, settle
from densekit.tables.parse.dates import numbered_dates
from densekit.tables.parse.numbers import CLOCK
from densekit.tables.parse.text import as_text, filled, find_levels, is_true_or_false, spread, tidy
from densekit.tables.table import UNNAMED, Selection, Table

ASKED = "as asked"

_CODE_NAME = re.compile(
    r"\b(id|(?<!of )code|zip|zipcode|postcode|postalcode|postal|plz|postleitzahl|fips|sku)$"
)
_IDENTIFIER_NAME = re.compile(
    r"\b(id|uuid|guid|key|no|nr|ref|(row|order|invoice|serial|account|customer|case) ?num(ber)?)$"
    r"|^(id\b.*|index|idx|row|rownames|#|unnamed 0|index level 0|(user|customer|order|row)id|)$"
)
_DATE_NAME = re.compile(r"\b(date|datum|fecha|dob)\b|^(created|updated|modified)( at| on)?$")
_CONVENTIONS = {",": "decimal comma", "dmy": "day first", "mdy": "month first"}


def infer_schema(
    X: Any, *, categorical: Selection = None, numeric: Selection = None, ignore: Selection = None
) -> Schema:
    """Decide every column's kind. The three overrides take names or positions."""
    table = as_frame(X)
    if not table.names:
        raise table.error(
            f"found 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. "
            "Give at least one column besides the target."
        )
    if not len(table):
        raise table.error(f"the table is empty (shape={table.shape}). Give at least one row.")
    asked = overrides(table, categorical, numeric, ignore)
    columns = []
    for cells in table.frame:
        key = cells.name, asked.get(cells.name)
        if key not in table.memo:
            table.memo[key] = describe_column(table, cells, asked.get(cells.name))
        columns.append(table.memo[key])
    if all(column.kind is Kind.IGNORED for column in columns):
        reasons = "; ".join(f"{column.name}: {column.note}" for column in columns[:5])
        raise table.error(
            f"no column is left to learn from ({reasons}). Name one in --categorical or "
            "--numeric (categorical= or numeric= in Python), or add columns."
        )
    return Schema(tuple(columns), table.named)


def overrides(
    table: Table, categorical: Selection, numeric: Selection, ignore: Selection
) -> dict[str, Kind]:
    asked: dict[str, Kind] = {}
    for selection, kind, purpose in (
        (categorical, Kind.CATEGORY, "to treat as categorical"),
        (numeric, Kind.NUMBER, "to treat as numeric"),
        (ignore, Kind.IGNORED, "to ignore"),
    ):
        for name in table.select(selection, purpose):
            if asked.setdefault(name, kind) is not kind:
                raise table.error("choose just one of categorical, numeric and ignore.", name)
    return asked


def recognise(table: Table, text: pl.Series) -> tuple[Kind, Values] | None:
    """Tidy text as numbers or dates, if that is what it holds."""
    sample = filled(spread(text))
    for kind, reader in READERS.items():
        if 2 * reader(sample).either.count() < sample.count():
            continue
        if kind is Kind.NUMBER and (_has_leading_zeros(text) or _are_mixed_codes(text)):
            return None
        readings = reader(text)
        understood = readings.either
        if understood.count() == text.count() or _are_slips(text, understood.is_not_null()):
            return kind, settle(table, text, kind, readings)
    return None


def _has_leading_zeros(text: pl.Series) -> bool:
    if not text.str.starts_with("0").any() and not text.str.contains("^['=]").any():
        return False
    padded = text.str.contains(r"""^(?:'|=")?0[0-9]+"?$""").sum()
    if not padded or text.str.contains(r"^-|[.,][0-9]*[1-9]").any():
        return False
    return padded > 1 or filled(text).str.len_bytes().drop_nulls().n_unique() == 1


def _are_mixed_codes(text: pl.Series) -> bool:
    """Under a name like "zip", a few cells such as "K1A 0B1" are codes too, and not slips."""
    words = _words(text.name)
    hinted = _CODE_NAME.search(words) or _IDENTIFIER_NAME.search(words)
    return bool(hinted and filled(text).str.contains(r"\pL|[0-9][- ][0-9]").any())


def _are_slips(text: pl.Series, understood: pl.Series) -> bool:
    """Whether the cells that were not understood are mistakes, and not categories like "5+"."""
    good, bad = text.filter(understood), filled(text.filter(~understood)).drop_nulls()
    if not len(bad):
        return len(good) > 0
    share, kinds = len(bad) / (len(good) + len(bad)), bad.n_unique()
    if len(bad) == 1 or (kinds == len(bad) and share <= 0.05):
        return len(good) > 1
    # Numbers with so many values would make a useless category.
    return good.n_unique() > 20 and (share <= 0.1 or (kinds <= 3 and share <= 0.5))


def describe_column(table: Table, cells: pl.Series, asked: Kind | None) -> Column:
    name = cells.name
    if asked is Kind.IGNORED:
        return Column(name, asked, ASKED)
    if asked is Kind.NUMBER:
        return _measured(table, name, asked, read_values(table, cells, asked), ASKED)
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return Column(name, Kind.IGNORED, "not single values")
    if asked is Kind.CATEGORY:
        return _category(tidy(as_text(cells)), ASKED)
    if cells.dtype == pl.String:
        return _describe_text(table, tidy(cells))
    if is_text(cells) or cells.dtype == pl.Boolean:
        return _category(tidy(cells))
    kind = Kind.DATE if isinstance(cells.dtype, pl.Date | pl.Datetime) else Kind.NUMBER
    return _describe_values(table, cells, kind, read_values(table, cells, kind))


def _describe_text(table: Table, text: pl.Series) -> Column:
    if found := recognise(table, text):
        return _describe_values(table, text, *found)
    n_filled, n_distinct = text.count(), text.drop_nulls().n_unique()
    if _is_identifier(text.name, n_filled, n_distinct):
        return Column(text.name, Kind.IGNORED, "an identifier")
    if n_filled >= 20 and 2 * n_distinct > n_filled:
        length = float(spread(text).str.count_matches(r"\S+").to_numpy().mean())
        if length >= 4 or n_distinct > 0.95 * n_filled:
            return Column(text.name, Kind.IGNORED, "free text" if length >= 3 else "an identifier")
    return _category(text, "codes with leading zeros" if _has_leading_zeros(text) else "")


def _describe_values(table: Table, cells: pl.Series, kind: Kind, values: Values) -> Column:
    """Only its name can tell that a column of numbers holds codes, identifiers or dates."""
    name, words = cells.name, _words(cells.name)
    column = _measured(table, name, kind, values)
    if column.kind is not Kind.NUMBER or column.unit:
        return column
    if _DATE_NAME.search(words):
        for way, seconds in list(numbered_dates(values.series).items())[:2]:
            if seconds.count() == values.series.drop_nans().count():
                return _measured(table, name, Kind.DATE, Values(seconds), way)
    hinted = _IDENTIFIER_NAME.search(words) or _CODE_NAME.search(words) or name == f"{UNNAMED}1"
    if hinted and column.whole and column.low >= 0:
        # Long identifiers differ in digits that a float does not hold.
        numbers = values.series.drop_nulls().drop_nans()
        exact = cells.drop_nulls() if column.high > 2**53 else numbers
        if (name == f"{UNNAMED}1" and _counts_rows(table, values.series)) or _is_identifier(
            name, len(exact), exact.n_unique()
        ):
            return Column(name, Kind.IGNORED, "an identifier")
        if _CODE_NAME.search(words):
            return _category(filled(tidy(as_text(cells))), "codes")
    return column


def _counts_rows(table: Table, numbers: pl.Series) -> bool:
    """The table may be a sample, or come from files that each start counting afresh."""
    steps = np.diff(numbers.to_numpy())
    in_step = steps == 1 if table.rows is None else (steps == 1) | (steps == np.diff(table.rows))
    return len(steps) > 1 and bool(in_step.mean() > 0.9)


def _is_identifier(name: str, n_filled: int, n_distinct: int) -> bool:
    hinted = _IDENTIFIER_NAME.search(_words(name)) is not None
    return hinted and n_filled > 1 and n_distinct > 0.95 * n_filled


def _words(name: str) -> str:
    """A name such as "CustomerID" or "customer_id" as "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced)).lower()


def _measured(table: Table, name: str, kind: Kind, values: Values, note: str = "") -> Column:
    numbers = finite(table, name, values.series.to_numpy())
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return Column(name, Kind.IGNORED, "empty")
    unit = "times, in seconds" if values.unit == CLOCK else values.unit and f"in {values.unit}"
    note = ", ".join(filter(None, [note, _CONVENTIONS.get(values.convention), unit]))
    low, high = float(numbers.min()), float(numbers.max())
    whole = bool((numbers == numbers.round()).all())
    return Column(name, kind, note, (), low, high, whole, values.convention, values.unit)


def _category(text: pl.Series, note: str = "") -> Column:
    levels = tuple(dict.fromkeys(find_levels(text).values()))
    if not levels:
        return Column(text.name, Kind.IGNORED, "empty")
    note = note or ("true or false" if is_true_or_false(levels) else "")
    return Column(text.name, Kind.CATEGORY, note, levels)


def schema_notices(schema: Schema) -> list[Notice]:
    """What a fit should say of its columns."""
    ignored = [column for column in schema.columns if column.kind is Kind.IGNORED]
    return [Notice(f"Ignored column {quoted(column.name)}: {column.note}.") for column in ignored]
