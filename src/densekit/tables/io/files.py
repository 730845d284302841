"""A file of any supported format as a table of cells, whole or in chunks of bounded size."""

import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum
from functools import cache, partial
from lzma import LZMAError
from pathlib import Path
from tarfile import TarError
from zipfile import BadZipFile

import numpy as np
import polars as pl
from polars.exceptions import DuplicateError, PanicException, PolarsError

from densekit.errors import InputError
from densekit.tables.forks import require_polars
from densekit.tables.frames import as_frame
from densekit.tables.io.content import Content, TextFile, size_of, unpacking, whole
from densekit.tables.io.formats import delimited
from densekit.tables.io.formats.delimited import AsText
from densekit.tables.io.formats.excel import read_sheet
from densekit.tables.io.formats.parquet import parquet_frames
from densekit.tables.io.formats.records import json_frames
from densekit.tables.io.layout.non_data_rows import data_rows, without_skipped
from densekit.tables.parse.conventions import is_text
from densekit.tables.parse.numbers import CLOCK, LAP, number_candidates
from densekit.tables.parse.text import null_missing, sample_evenly, strip
from densekit.tables.table import ReadOptions as ReadOptions
from densekit.tables.table import Table, appended

STANDARD_INPUT = "-"
_SWELLING = 6  # Text takes about this many times its size while it is parsed.
_PADDING = rb"[\s\0\xef\xbb\xbf\xfe\xff]*+"  # With byte order marks and the zeros of UTF-16.
_COMMENTS = rb"(?:[#/`].*\n)*+"  # JSON has none, but a file with some is no CSV either.
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, PolarsError, PanicException)
_BAD_PACKING = (zlib.error, LZMAError, BadZipFile, TarError)


class Format(Enum):
    """Each is told by its first bytes, since standard input has no name and names can lie."""

    PARQUET = rb"PAR1(?![\w,;|\t])"
    WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
    JSON = _PADDING.join([b"", _COMMENTS, rb"\[", rb"\{", b'"'])
    JSON_LINES = _PADDING.join([b"", _COMMENTS, rb"\{", b'"'])
    DELIMITED = b""


_OPTION_FORMATS = {
    "sheet": [Format.WORKBOOK],
    "separator": [Format.DELIMITED],
    "header_row": [Format.DELIMITED, Format.WORKBOOK],
}
_NOT_READ = {
    "Weka's ARFF": rb"(?i)(?:\s|\xef\xbb\xbf|%.*)*+@relation\s",
    "SPSS": rb"\$FL[23]@",
    "Stata": rb"<stata_dta>|[n-s][\x01\x02]\x01\0",
    "SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "R's RDS or RData": rb"X\n\0\0\0|RD[AX][23]\n",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "SQLite": rb"SQLite format 3\0",
    "Access": rb"\0\x01\0\0Standard (?:Jet|ACE) DB",
    "HDF5": rb"\x89HDF\r\n",
    "Arrow or Feather": rb"ARROW1\0|FEA1\0",
    "NumPy": rb"\x93NUMPY",
    "Python's pickle": rb"\x80[\x04\x05]\x95",
    "PDF": rb"%PDF-",
    "HTML or XML": rb"(?i)" + _PADDING + rb"<(?:\?xml|!doctype|html|table[\s>])",
    "7-Zip, RAR or Zstandard": rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
}


def load_table(
    path: str | os.PathLike[str], options: ReadOptions, as_text: AsText = lambda _: False
) -> Table:
    """A file's rows of data, with its cells as written.

    In a large text file, columns of plain numbers arrive parsed, unless `as_text` names them.
    """
    return appended(list(read_chunks(path, options, as_text, None)))


def read_chunks(
    path: str | os.PathLike[str], options: ReadOptions, as_text: AsText, size: int | None
) -> Iterator[Table]:
    """Yield at least one table, each of about `size` bytes, or of any size for None.

    The rows do not depend on `size`. Workbooks and JSON lists come whole.
    """
    require_polars()
    name = os.fspath(path)
    origin = Table(pl.DataFrame(), source=title_of(name))
    origin = replace(origin, decimal=options.decimal, date_order=options.date_order)
    try:
        for table in _read(_content(name), origin, options, as_text, size):
            yield _with_nulls(without_skipped(table, options), options.na_values)
    except InputError as error:
        if str(error).startswith(origin.source):
            raise
        raise InputError(f"{origin.source}: {error}") from error
    except PermissionError as error:
        remedy = "Close it in Excel or any other program, and check that you may read it."
        raise origin.error(f"the file cannot be opened. {remedy}") from error
    except FileNotFoundError as error:
        raise origin.error("there is no such file. Check the name and the folder.") from error
    except DuplicateError as error:
        raise origin.error(f"two columns have one name ({error}). Rename one.") from error
    except _DAMAGE + _BAD_PACKING as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise origin.error(f"the file cannot be read ({cause}). Check that it is whole.") from error


def title_of(name: str) -> str:
    return "Standard input" if name == STANDARD_INPUT else name


def _read(
    content: Content, origin: Table, options: ReadOptions, as_text: AsText, size: int | None
) -> Iterator[Table]:
    with unpacking(content) as (file, member):
        form = _format(file.read(2**16), options)
    origin = replace(origin, source=f"{origin.source}/{member}") if member else origin
    is_lines = form in (Format.DELIMITED, Format.JSON_LINES)
    text_size = size and max(size // _SWELLING, delimited.SMALL_BYTES)
    if not (is_lines and text_size and (member is not None or size_of(content) > text_size)):
        content, text_size = whole(content, origin, member is not None, is_lines), None
    if form is Format.PARQUET:
        return numbered(parquet_frames(content, origin, size), origin)
    if form is Format.WORKBOOK:
        sheet = read_sheet(content, origin, options)
        return data_rows(lambda: sheet, options)
    text = TextFile(content, origin, options, text_size)
    if form is Format.DELIMITED:
        read = partial(delimited.read_delimited, text, as_text)
        return data_rows(read if text_size else cache(read), options)
    return map(text.noted, numbered(json_frames(text), origin))


def _format(start: bytes, options: ReadOptions) -> Format:
    for name, mark in _NOT_READ.items():
        if re.match(mark, start):
            raise InputError(f"its format is {name}, which is not read. Save it as CSV or Parquet.")
    form = next(form for form in Format if re.match(form.value, start))
    for name, forms in _OPTION_FORMATS.items():
        if getattr(options, name) is not None and form not in forms and not options.is_shared:
            option = f"--{name.replace('_', '-')} ({name}= in read_table)"
            raise InputError(f"a file of this format has no use for {option}. Leave it out.")
    return form


def _with_nulls(table: Table, na_values: tuple[str, ...]) -> Table:
    """A number among `na_values` matches however it is written: -999 is also -999,0 and -999%."""
    if not na_values:
        return table
    numbers = pl.Series(na_values).cast(pl.Float64, strict=False).drop_nulls().to_list()
    columns = table.frame.get_columns()
    for position, cells in enumerate(columns):
        if is_text(cells) or cells.dtype.is_numeric():
            text = strip(cells)
            absent = text.is_in(na_values).fill_null(False)
            if numbers:
                values = _numbers_in(text.set(absent, None), table) if is_text(cells) else text
                absent |= values.cast(float).is_in(numbers)
            columns[position] = cells.zip_with(~absent.fill_null(False), cells.clear(len(cells)))
    return replace(table, frame=pl.DataFrame(columns))


def _numbers_in(text: pl.Series, table: Table) -> pl.Series:
    """Among words or times only plain numbers count: "99 Broadway" is not 99, nor "0:00" 0."""
    plain, sample = text.cast(float, strict=False), null_missing(sample_evenly(text))
    seen = number_candidates(sample)
    if 2 * seen.either.count() <= sample.count() or seen.unit in (CLOCK, LAP):
        return plain
    found = number_candidates(text)
    mark = table.decimal or found.evidence or ("," if table.separator == ";" else ".")
    return found.by_convention[mark].fill_null(found.either).fill_null(plain)


def _content(name: str) -> Content:
    if name == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    path = Path(name).expanduser()
    if path.is_dir():
        raise InputError("this is a folder. Name a file in it.")
    return path if path.is_file() else path.read_bytes()  # A pipe can be read only once.


def numbered(frames: Iterable[pl.DataFrame], origin: Table, first: int = 1) -> Iterator[Table]:
    """Records are taken as they are: every one is a row of data."""
    for frame in frames:
        rows = np.arange(first, first + frame.height)
        yield replace(origin, frame=as_frame(frame).frame, rows=rows)
        first += frame.height
