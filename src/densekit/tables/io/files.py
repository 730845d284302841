"""A file of any supported format, as a table of cells or as a frame of typed columns."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from polars.exceptions import PanicException, PolarsError

from densekit.errors import InputError
from densekit.spec.schema import Kind
from densekit.tables.frames import as_frame
from densekit.tables.io.delimited import Content, decode, opened, read_delimited
from densekit.tables.io.excel import read_sheet
from densekit.tables.io.non_data_rows import without_clutter, without_totals
from densekit.tables.parse.conventions import Values, read_values
from densekit.tables.parse.durations import CLOCK
from densekit.tables.parse.text import as_text, null_missing, strip, without_missing
from densekit.tables.parse.times import from_seconds
from densekit.tables.schema.inference import overrides, recognise
from densekit.tables.table import Selection, Table, check_width

STANDARD_INPUT = "-"
_MANY_ROWS = 10_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xfe\xff\0"


class Format(Enum):
    PARQUET = auto()
    WORKBOOK = auto()
    JSON = auto()
    JSON_LINES = auto()
    DELIMITED = auto()


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file may leave open. `read_table` describes each."""

    sheet: str | int | None = None
    header_row: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal is {self.decimal!r}. Give "." or ",".')
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f'date_order is {self.date_order!r}. Give "dmy" or "mdy".')
        if self.header_row is not None and self.header_row < 0:
            raise InputError("header_row counts from 1. Give 0 for a file without a header.")


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    header_row: int | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    categorical: Selection = None,
    numeric: Selection = None,
    ignore: Selection = None,
) -> pl.DataFrame:
    """Read CSV, TSV, Excel, Parquet or JSON Lines, gzipped or not; "-" is standard input.

    Titles, blank rows and totals are left out. Numbers, dates and true or false become typed
    columns however they are written, and codes with leading zeros stay text.

    `sheet` is a name or a number from 1. `header_row` counts from 1, and 0 means no header.
    `decimal` and `date_order` settle cells such as "1,234" and "01/02/2024" where the file does
    not. Columns named in `categorical` and `numeric` are read as such; those in `ignore` are
    left out.
    """
    options = ReadOptions(sheet, header_row, decimal, date_order, encoding)
    table = load_table(path, options, as_text=lambda _: categorical is not None)
    asked = overrides(table, categorical, numeric, ignore)
    wanted = [cells for cells in table.frame if asked.get(cells.name) is not Kind.IGNORED]
    with ThreadPoolExecutor(pl.thread_pool_size() if len(table) > _MANY_ROWS else 1) as pool:
        return pl.DataFrame(list(pool.map(lambda c: _typed(table, c, asked.get(c.name)), wanted)))


def load_table(
    path: str | os.PathLike[str],
    options: ReadOptions,
    as_text: Callable[[str], bool] = lambda _: False,
) -> Table:
    """A file's rows of data, with its cells as written.

    In a large text file, columns of plain numbers arrive parsed, unless `as_text` names them.
    """
    name = os.fspath(path)
    with reading(name, options) as origin:
        return _load(_content(name), origin, options, as_text)


def title_of(name: str) -> str:
    return "Standard input" if name == STANDARD_INPUT else name


@contextmanager
def reading(name: str, options: ReadOptions) -> Iterator[Table]:
    """Yield an empty table that carries the file's name, and blame the file for what goes wrong."""
    origin = Table(
        pl.DataFrame(),
        source=title_of(name),
        decimal=options.decimal,
        date_order=options.date_order,
    )
    try:
        yield origin
    except IsADirectoryError as error:
        raise origin.error("this is a folder. Name a file in it.") from error
    except FileNotFoundError as error:
        raise origin.error("there is no such file. Check the name and the folder.") from error
    except (OSError, EOFError, zlib.error, PolarsError, PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise origin.error(f"the file cannot be read ({cause}). Check that it is whole.") from error


def _content(name: str) -> Content:
    path = Path(name).expanduser()
    content: Content = path
    if name == STANDARD_INPUT:
        content = sys.stdin.buffer.read()
    elif not path.is_file():
        content = path.read_bytes()  # A pipe can be read only once.
    if not is_packed(content):
        return content
    with opened(content) as file:
        return gzip.GzipFile(fileobj=file).read()


def is_packed(content: Content) -> bool:
    with opened(content) as file:
        return file.read(2) == b"\x1f\x8b"


def file_format(start: bytes) -> Format:
    """The format is told by the first bytes, since standard input has no name and names can lie."""
    if start.startswith(b"PAR1") and not start[4:5].isalnum() and start[4:5] not in b",;|\t":
        return Format.PARQUET
    if start.startswith(_WORKBOOKS):
        return Format.WORKBOOK
    bare = b"".join(start.translate(None, _BYTE_ORDER_MARKS).split())
    if bare.startswith(b'{"'):
        return Format.JSON_LINES
    return Format.JSON if bare.startswith(b'[{"') else Format.DELIMITED


def _load(
    content: Content, origin: Table, options: ReadOptions, as_text: Callable[[str], bool]
) -> Table:
    with opened(content) as file:
        form = file_format(file.read(64))
        file.seek(0)
        if form is Format.PARQUET:
            check_width(len(pl.read_parquet_schema(file)))
            file.seek(0)
            return from_records(pl.read_parquet(file), origin)
    if form is Format.WORKBOOK:
        table, layout = read_sheet(content, origin, options.sheet, options.header_row)
    elif form is Format.DELIMITED:
        table, dialect = read_delimited(
            content, origin, options.encoding, options.header_row, as_text
        )
        layout = dialect.layout
    else:
        text, origin = decode(content, origin, options.encoding)
        return from_records(read_json(text, origin), origin)
    table = without_clutter(table.noting(*layout.notes), layout)
    if not table.names:
        raise origin.error("the file is empty. Check that the export finished.")
    return table


def from_records(frame: pl.DataFrame, origin: Table, above: int = 0, is_end: bool = True) -> Table:
    """In a piece of a file, there may be rows `above` these, and more below."""
    rows = np.arange(above + 1, above + frame.height + 1)
    table = replace(origin, frame=as_frame(frame).frame, rows=rows)
    return without_totals(table, not above, is_end)


def read_json(text: str, origin: Table, lines_above: int = 0) -> pl.DataFrame:
    """One object a line, or a list of objects."""
    lines = not text.lstrip().startswith("[")
    try:
        read = pl.read_ndjson if lines else pl.read_json
        return read(text.encode(), infer_schema_length=None)
    except PolarsError:
        # polars does not say where, and takes neither NaN nor columns of mixed types.
        pieces = io.StringIO(text, newline=None) if lines else [text]
        records = []
        for number, piece in enumerate(pieces, lines_above):
            try:
                records += [json.loads(piece)] if piece.strip() else []
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{origin.source}, line {number + (1 if lines else error.lineno)}: this is not "
                    f"JSON ({error.msg}). Write one whole object on each line."
                ) from error
    records = records if lines else records[0]
    if not all(isinstance(record, dict) for record in records):
        raise origin.error("not every JSON value is an object. Write one object for each row.")
    return as_frame(records).frame


def _typed(table: Table, cells: pl.Series, asked: Kind | None) -> pl.Series:
    if asked is Kind.NUMBER:
        return read_values(table, cells, asked).series.fill_nan(None).alias(cells.name)
    if cells.dtype != pl.String and asked is None:
        return cells.fill_nan(None) if cells.dtype.is_float() and cells.is_nan().any() else cells
    text = strip(as_text(cells))
    if asked is None and (found := recognise(table, text)):
        return _typed_values(text, *found).alias(cells.name)
    text = without_missing(text)
    if asked is not None:
        return text.cast(pl.Categorical)
    truths = (part.str.contains("(?i)^(true|false)$").all() for part in (text.head(100), text))
    return text.str.len_bytes() == len("true") if text.count() and all(truths) else text


def _typed_values(text: pl.Series, kind: Kind, values: Values) -> pl.Series:
    if kind is Kind.DATE:
        return from_seconds(values.series, values.zone)
    numbers = values.series.fill_nan(None)
    if values.unit == CLOCK:
        return (numbers * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    if (numbers.abs() >= 2**53).any() and null_missing(text).str.contains("^[-+]?[0-9]+$").all():
        # These have more digits than a float holds.
        whole = text.cast(pl.Int64, strict=False)
        return whole if whole.count() == numbers.count() else text
    is_whole = (numbers % 1 == 0).all() and (numbers.abs() < 2**53).all()
    written_whole = is_whole and not text.head(100).str.contains(r"[.,][0-9]{1,2}\b").any()
    return numbers.cast(pl.Int64) if written_whole else numbers
