"""`read_table`: a file as a frame of typed columns."""

import datetime as dt
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import polars as pl

from densekit.errors import InputError
from densekit.messages import warn_of
from densekit.spec.schema import Kind
from densekit.tables.io.files import ReadOptions, load_table
from densekit.tables.parse.conventions import PARSERS, Values, read_values
from densekit.tables.parse.numbers import CLOCK, LAP
from densekit.tables.parse.text import as_text, null_missing, sample_evenly, strip, without_missing
from densekit.tables.parse.times import from_seconds
from densekit.tables.schema.inference import overrides, recognise
from densekit.tables.table import Selection, Table

_MANY_ROWS = 10_000
_ISO_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_TRUTH = "(?i)^(true|false)$"


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    header_row: int | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    na_values: Iterable[str | float] | str | float | None = None,
    skip_rows: Iterable[int] | None = None,
    categorical: Selection = None,
    numeric: Selection = None,
    ignore: Selection = None,
) -> pl.DataFrame:
    """Read CSV, TSV, Excel, Parquet or JSON Lines, compressed or not; "-" is standard input.

    In CSV and workbooks, titles and blank rows are left out, and so are notes and totals, with a
    `DensekitWarning`. Numbers, dates and true or false become typed columns however they are
    written, and codes with leading zeros stay text.

    `sheet` is a name or a number from 1. `header_row` counts from 1, and 0 means no header.
    `decimal` and `date_order` settle cells such as "1,234" and "01/02/2024" where the file does
    not. `separator` is the character between cells, `na_values` are further ways of writing a
    missing value, and `skip_rows` lists rows to leave out, numbered as in errors. Columns named in
    `categorical` and `numeric` are read as such; those in `ignore` are left out.
    """
    if not isinstance(skip_rows, Iterable | None):
        raise InputError(f"skip_rows is {skip_rows!r}. Give a list of row numbers, such as [2, 3].")
    if isinstance(na_values, Mapping):
        raise InputError("na_values is a dict. Give one list for all columns, such as [-999].")
    if isinstance(na_values, str) or not isinstance(na_values, Iterable):
        na_values = [] if na_values is None else [na_values]
    missing = tuple(str(value).strip() for value in na_values)
    skipped = frozenset(() if skip_rows is None else skip_rows)
    options = ReadOptions(
        sheet, header_row, decimal, date_order, encoding, separator, missing, skipped
    )
    table = load_table(path, options, as_text=lambda _: categorical is not None)
    warn_of(table.notes)
    asked = overrides(table, categorical, numeric, ignore)
    wanted = [cells for cells in table.frame if asked.get(cells.name) is not Kind.IGNORED]
    with ThreadPoolExecutor(pl.thread_pool_size() if len(table) > _MANY_ROWS else 1) as pool:
        return pl.DataFrame(list(pool.map(lambda c: _typed(table, c, asked.get(c.name)), wanted)))


def _typed(table: Table, cells: pl.Series, asked: Kind | None) -> pl.Series:
    if asked is Kind.NUMBER:
        return read_values(table, cells).series.fill_nan(None).alias(cells.name)
    if cells.dtype != pl.String and asked is None:
        return cells.fill_nan(None) if cells.dtype.is_float() and cells.is_nan().any() else cells
    if asked is None and len(cells) > _MANY_ROWS and (clean := _if_clean(cells)) is not None:
        return clean
    text = strip(as_text(cells))
    if asked is None and (found := recognise(table, text)):
        return _typed_values(text, *found).alias(cells.name)
    text = without_missing(text)
    if asked is not None:
        return text.cast(pl.Categorical)
    truths = (part.str.contains(_TRUTH).all() for part in (text.head(100), text))
    return text.str.len_bytes() == len("true") if text.count() and all(truths) else text


def _if_clean(cells: pl.Series) -> pl.Series | None:
    """A shortcut for two kinds of long column: ISO dates, and categories that need no tidying."""
    sample = cells.gather_every(len(cells) // _MANY_ROWS).drop_nulls()
    if len(sample) and sample.str.contains(_ISO_DATE).all():
        dates = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
        # The parser would take the day of "05-01-24" for the year 5.
        is_whole = dates.count() == cells.count() and (dates >= dt.date(1000, 1, 1)).all()
        return dates if is_whole else None
    if sample.n_unique() > 0.9 * len(sample):
        return None
    distinct, seen = cells.unique().drop_nulls(), null_missing(strip(sample_evenly(cells)))
    if any(2 * parse(seen).either.count() >= seen.count() for parse in PARSERS.values()):
        return None
    is_tidy = null_missing(strip(distinct)).equals(distinct)
    return cells if is_tidy and not distinct.str.contains(_TRUTH).all() else None


def _typed_values(text: pl.Series, kind: Kind, values: Values) -> pl.Series:
    if kind is Kind.DATE:
        return from_seconds(values.series, values.zone)
    numbers = values.series.fill_nan(None)
    if values.unit in (CLOCK, LAP):
        return (numbers * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    if (numbers.abs() >= 2**53).any() and null_missing(text).str.contains("^[-+]?[0-9]+$").all():
        # These have more digits than a float holds.
        whole = text.cast(pl.Int64, strict=False)
        return whole if whole.count() == numbers.count() else text
    is_whole = (numbers % 1 == 0).all() and (numbers.abs() < 2**53).all()
    written_whole = is_whole and not text.head(100).str.contains(r"[.,][0-9]{1,2}\b").any()
    return numbers.cast(pl.Int64) if written_whole else numbers
