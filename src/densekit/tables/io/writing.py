"""Writing a table in the format that its file's suffix names. Text stays text in a spreadsheet."""

import datetime as dt
import gzip
import io
import math
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
from polars.io.plugins import register_io_source

from densekit.errors import InputError
from densekit.messages import quoted
from densekit.tables.io.formats.excel import clock_text

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson", ".xlsx", "")
# polars holds a few row groups at a time, and 3.5 kB for each column of each until the end.
_ROW_GROUP_BYTES, _MOST_GROUP_ROWS = 40_000_000, 2**17
_NOT_JSON = r"^Duration|\b(Binary|Object)\b"  # JSON has no durations, and no bytes at any depth.
_FORMULA = r"^\s*[-+=@]"
# A spreadsheet computes nothing from a signed number or a lone sign.
_NUMBER = r"^\s*[-+]+\s*$|^[-+][0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"
# Nor can these call anything, so as identifiers they are left exactly as they were.
_HARMLESS = r"^[-+](?:[\w .-]*|[0-9 ()./-]*)$"

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
_MOST_DIGITS = 15
# Excel has no dates before 1900, and counts a 29 February in that year which others do not.
_FIRST_DAY, _LAST_DAY = dt.date(1900, 3, 1), dt.date(9999, 12, 31)
_FORMATS = {
    dt.date: "yyyy-mm-dd",
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def output_format(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"{path}: cannot write {suffix} files. Use {', '.join(_SUFFIXES[:-1])}.")
    return suffix


def write_table(
    frames: Iterator[pl.DataFrame], file: IO[bytes], path: Path, kept: list[str]
) -> None:
    """`frames` are its chunks and `path` gives the format. `kept` names columns of identifiers."""
    suffix = output_format(path)
    if path.suffix.lower() == ".gz":
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as packed:
            write_table(frames, packed, path.with_suffix(""), kept)  # type: ignore[arg-type]
    elif suffix == ".parquet":
        _write_parquet(frames, file, path)
    elif suffix == ".xlsx":
        plain = ([c if c.dtype == pl.Duration else _as_cells(c) for c in f] for f in frames)
        file.write(_workbook_bytes(plain, path))
    else:
        for number, frame in enumerate(frames):
            text = io.BytesIO()  # Written by Python, a closed pipe ends a command quietly.
            if suffix in (".jsonl", ".ndjson"):
                own = [_as_cells(c) if re.search(_NOT_JSON, str(c.dtype)) else c for c in frame]
                pl.DataFrame(own).write_ndjson(text)
            else:
                safe = pl.DataFrame([_as_inert(_as_cells(c), c.name in kept) for c in frame])
                safe.columns = _as_inert(pl.Series(frame.columns), False).to_list()
                separator = "\t" if suffix == ".tsv" else ","
                safe.write_csv(text, separator=separator, include_header=number == 0)
            file.write(text.getbuffer())


class _Relay(io.RawIOBase):
    """Keeps the errors that polars would pass on only as text, such as a full disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.failures: list[BaseException] = []

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failures else self.file.write(data)
        except OSError as error:
            self.failures.append(error)
            return len(data)


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes], path: Path) -> None:
    first, *second = islice(frames, 2)
    schema = {n: pl.String() if t == pl.Null and second else t for n, t in first.schema.items()}
    relay = _Relay(file)

    def chunks(*_: object) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first], second, frames):
                if relay.failures:
                    return
                yield pl.DataFrame([_as_type(cells, schema[cells.name], path) for cells in frame])
        except BaseException as error:
            relay.failures.append(error)

    query = register_io_source(chunks, schema=schema) if second else first.lazy()
    row_bytes = max(first.estimated_size() // max(first.height, 1), 1)
    n_rows = min(max(int(_ROW_GROUP_BYTES // row_bytes), first.height, 1), _MOST_GROUP_ROWS)
    sink = cast("IO[bytes]", relay)
    # Python acts on a signal only in the main thread, so that one must not be held by polars.
    with ThreadPoolExecutor(1, "densekit-writer") as writer:
        try:
            writer.submit(query.sink_parquet, sink, row_group_size=n_rows).result()
        except BaseException as error:
            relay.failures.append(error)
    if relay.failures:
        raise relay.failures[0]


def _as_type(cells: pl.Series, dtype: pl.DataType, path: Path) -> pl.Series:
    with suppress(pl.exceptions.PolarsError):
        if cells.dtype == dtype or cells.cast(dtype).cast(cells.dtype).equals(cells):
            return cells.cast(dtype)
    raise InputError(
        f'{path}: column "{cells.name}" is {dtype} in some files and {cells.dtype} in others. '
        "Write CSV instead."
    )


def _as_cells(cells: pl.Series) -> pl.Series:
    """A cell cannot hold a list, a duration or bytes, except as text."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        spell: Any = clock_text if cells.dtype == pl.Duration else str
        texts = [None if value is None else spell(value) for value in cells.to_list()]
        return pl.Series(cells.name, texts, dtype=pl.String)
    return cells


def _as_inert(cells: pl.Series, identifiers: bool) -> pl.Series:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return cells
    text = cells.cast(pl.String)
    exempt = f"{_NUMBER}|{_HARMLESS}" if identifiers else _NUMBER
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(exempt)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(cells.name) if risky.any() else text


class _AllDigits(float):
    """xlsxwriter formats a number with 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def _workbook_bytes(chunks: Iterable[list[pl.Series]], path: Path) -> bytes:
    """Each chunk is a list of columns. A value that a cell would change is written as text."""
    import xlsxwriter

    parts, height = [], 0
    for columns in chunks:
        parts.append(columns)
        height += len(columns[0]) if columns else 0
        if height >= _MOST_ROWS or len(columns) > _MOST_COLUMNS:
            raise InputError(f"{path}: the table is too large for a sheet. Use .csv or .parquet.")
    # In memory, so that a full disk is met by one plain write.
    file = io.BytesIO()
    book = xlsxwriter.Workbook(file, {"in_memory": True})
    sheet = book.add_worksheet()
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
    for number, cells in enumerate(zip(*parts, strict=True)):
        values = [cells[0].name, *(value for part in cells for value in _values(part))]
        for row, value in enumerate(values):
            if not isinstance(value, str):
                sheet.write(row, number, value, formats.get(type(value)))
            # `write` would take some strings for formulas or links.
            elif sheet.write_string(row, number, value):
                raise InputError(
                    f"{path}, row {row + 1}, column {quoted(cells[0].name)}: a workbook's cell "
                    f"holds {_MOST_CHARACTERS:,} characters, and this has more. Use .csv or "
                    ".parquet."
                )
    book.close()
    return file.getvalue()


def _values(cells: pl.Series) -> list[Any]:
    if not cells.dtype.is_temporal():
        return [_number(v) if isinstance(v, int | float | Decimal) else v for v in cells.to_list()]
    if cells.dtype == pl.Duration:  # Excel shows a negative one as #####.
        return [clock_text(v) if v and v.days < 0 else v for v in cells.to_list()]
    # A cell has no zone, and its times go down to milliseconds.
    fits = pl.repeat(getattr(cells.dtype, "time_zone", None) is None, len(cells), eager=True)
    if cells.dtype != pl.Time:
        fits &= cells.dt.date().is_between(_FIRST_DAY, _LAST_DAY)
    if cells.dtype != pl.Date:
        fits &= cells.dt.nanosecond() % 10**6 == 0
    fits = fits.fill_null(False)
    moments = cells.zip_with(fits, cells.clear(len(cells))).to_list()
    texts = cells.dt.to_string().to_list()
    return [text if moment is None else moment for moment, text in zip(moments, texts, strict=True)]


def _number(value: int | float | Decimal) -> object:
    if isinstance(value, bool):
        return value
    if isinstance(value, float):
        return _AllDigits(value) if math.isfinite(value) else None if value != value else str(value)
    text = format(Decimal(value), "f")
    digits = (text.rstrip("0") if "." in text else text).replace(".", "").lstrip("-0")
    return text if len(digits) > _MOST_DIGITS else float(value)
