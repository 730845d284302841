"""A file of any supported format as a table of cells, whole or in chunks of bounded size."""

import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from polars.exceptions import DuplicateError, PanicException, PolarsError

from densekit.errors import InputError
from densekit.tables.forks import require_polars
from densekit.tables.frames import as_frame
from densekit.tables.io import delimited
from densekit.tables.io.delimited import AsText, DelimitedReader
from densekit.tables.io.excel import read_sheet
from densekit.tables.io.joining import appended
from densekit.tables.io.layout import TOP_ROWS, Layout
from densekit.tables.io.lines import (
    BLOCK_BYTES,
    Content,
    Decoder,
    blocks_of,
    check_lines,
    in_utf8,
    is_gzipped,
    line_chunks,
    with_lines_checked,
)
from densekit.tables.io.non_data_rows import data_rows
from densekit.tables.io.parquet import parquet_frames
from densekit.tables.io.records import JsonShape, read_json
from densekit.tables.table import Table

STANDARD_INPUT = "-"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xfe\xff\0"
_SWELLING = 6  # Text takes about this many times its size while it is parsed.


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
    origin = Table(
        pl.DataFrame(),
        source=title_of(name),
        decimal=options.decimal,
        date_order=options.date_order,
    )
    with _blaming(origin):
        content = _content(name)
        form = file_format(next(blocks_of(content, 64), b""))
        if form is Format.PARQUET:
            frames = parquet_frames(_unpacked(content), origin, size)
            yield from _numbered(frames, origin)
        elif form is Format.WORKBOOK:
            content = _unpacked(content)
            table, layout = read_sheet(content, origin, options.sheet, options.header_row)
            yield from data_rows(lambda: ([table], layout))
        else:
            text = _TextFile.of(content, form, origin, options, size)
            yield from text.delimited(as_text) if form is Format.DELIMITED else text.records()


def title_of(name: str) -> str:
    return "Standard input" if name == STANDARD_INPUT else name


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


@contextmanager
def _blaming(origin: Table) -> Iterator[None]:
    """Name the file in whatever goes wrong."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(origin.source):
            raise
        raise InputError(f"{origin.source}: {error}") from error
    except IsADirectoryError as error:
        raise origin.error("this is a folder. Name a file in it.") from error
    except FileNotFoundError as error:
        raise origin.error("there is no such file. Check the name and the folder.") from error
    except DuplicateError as error:
        raise origin.error(f"two columns have one name ({error}). Rename one.") from error
    except (OSError, EOFError, ValueError, zlib.error, PolarsError, PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise origin.error(f"the file cannot be read ({cause}). Check that it is whole.") from error


def _content(name: str) -> Content:
    if name == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    path = Path(name).expanduser()
    return path if path.is_file() else path.read_bytes()  # A pipe can be read only once.


def _unpacked(content: Content, checked_for: Table | None = None) -> Content:
    """With `checked_for`, a line over the limit stops the unpacking, and that file is blamed."""
    if not is_gzipped(content):
        return content
    blocks, whole = blocks_of(content, BLOCK_BYTES), io.BytesIO()
    whole.writelines(blocks if checked_for is None else with_lines_checked(blocks, checked_for))
    return whole.getvalue()


def _numbered(frames: Iterable[pl.DataFrame], origin: Table) -> Iterator[Table]:
    """Records are taken as they are: every one is a row of data."""
    above = 0
    for frame in frames:
        rows = np.arange(above + 1, above + frame.height + 1)
        yield replace(origin, frame=as_frame(frame).frame, rows=rows)
        above += frame.height


@dataclass(frozen=True)
class _TextFile:
    content: Content
    origin: Table
    options: ReadOptions
    size: int | None  # Of a chunk of text, if the file is not read whole.

    @classmethod
    def of(
        cls, content: Content, form: Format, origin: Table, options: ReadOptions, size: int | None
    ) -> "_TextFile":
        if form is Format.JSON:  # A list is often written on one line.
            return cls(_unpacked(content), origin, options, None)
        if size is not None:
            size = max(size // _SWELLING, delimited.SMALL_BYTES)
            n_bytes = content.stat().st_size if isinstance(content, Path) else len(content)
            if is_gzipped(content) or n_bytes > size:
                return cls(content, origin, options, size)
        content = _unpacked(content, origin)
        check_lines(content, origin)
        return cls(content, origin, options, None)

    def delimited(self, as_text: AsText) -> Iterator[Table]:
        def read() -> tuple[Iterable[Table], Layout]:
            chunks, decoder = self._chunks(has_quotes=True)
            reader = DelimitedReader(decoder, self.options.header_row, as_text)
            tables = reader.tables(chunks)
            # The first chunk sets the layout. A spent iterator lets go of it, unlike a list.
            rest = chain(iter([next(tables)]), tables)
            return list(rest) if self.size is None else rest, reader.dialect.layout

        return data_rows(cache(read) if self.size is None else read)

    def records(self) -> Iterator[Table]:
        chunks, decoder = self._chunks()
        frames = self._json_frames(chunks, decoder, JsonShape(self.origin))
        if self.size is not None:
            # A key may first appear on any line.
            names = dict.fromkeys(name for frame in frames for name in frame.columns)
            frames = (_with_all(names, f) for f in self._json_frames(*self._chunks(), None))
        return map(decoder.noted, _numbered(frames, self.origin))

    def _json_frames(
        self, chunks: Iterable[Content], decoder: Decoder, shape: JsonShape | None
    ) -> Iterator[pl.DataFrame]:
        n_lines = 0
        for text in map(decoder.decode, chunks):
            if shape is not None:
                shape.check(text)
            yield read_json(text, self.origin, n_lines)
            n_lines += text.count("\n")

    def _chunks(self, has_quotes: bool = False) -> tuple[Iterable[Content], Decoder]:
        encoding = self.options.encoding
        if self.size is None:
            return [self.content], Decoder(self.origin, encoding)
        blocks = in_utf8(self.content, min(self.size // 4, BLOCK_BYTES), encoding, self.origin)
        top_lines = TOP_ROWS + (self.options.header_row or 0)
        return line_chunks(blocks, self.size, top_lines, has_quotes), Decoder(self.origin)


def _with_all(names: Iterable[str], frame: pl.DataFrame) -> pl.DataFrame:
    empty = pl.Series([None] * frame.height)
    return pl.DataFrame([frame.get_column(name, default=empty.alias(name)) for name in names])
