"""One file as a series of tables of bounded size, each read as `load_table` reads a whole file."""

import codecs
import gzip
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from densekit.tables.io.delimited import SMALL_BYTES, decode, decoding, read_delimited
from densekit.tables.io.files import (
    Format,
    ReadOptions,
    file_format,
    from_records,
    is_packed,
    load_table,
    read_json,
    reading,
)
from densekit.tables.io.non_data_rows import without_clutter
from densekit.tables.table import Table, check_width

AsText = Callable[[str], bool]

_SWELLING = 6  # Text takes about this many times its size while it is parsed.
_GLANCE = 1024
_LINES_SEARCHED = 10_000


def read_pieces(path: Path, options: ReadOptions, as_text: AsText, size: int) -> Iterator[Table]:
    """Yield at least one table, each of about `size` bytes. Workbooks and pipes come whole."""
    with reading(str(path), options) as origin:
        packed, form = _inspect(path)
        chunk = max(size // _SWELLING, SMALL_BYTES)
        is_long = form is not None and (packed or path.stat().st_size > chunk)
        if form is Format.PARQUET and not packed:
            yield from _parquet_pieces(path, origin, size)
        elif is_long and form in (Format.DELIMITED, Format.JSON_LINES):
            recoded = options.encoding or _wide_encoding(path, packed)
            chunks = _Chunks(origin, packed, recoded, chunk, quoted=form is Format.DELIMITED)
            if form is Format.JSON_LINES:
                yield from _json_pieces(chunks)
            else:
                yield from _delimited_pieces(chunks, options.header_row, as_text)
        else:
            yield load_table(path, options, as_text)


def _open(path: Path, packed: bool) -> io.BufferedIOBase:
    return gzip.open(path) if packed else path.open("rb")


def _inspect(path: Path) -> tuple[bool, Format | None]:
    if not path.is_file():
        return False, None
    packed = is_packed(path)
    with _open(path, packed) as file:
        return packed, file_format(file.read(64))


def _wide_encoding(path: Path, packed: bool) -> str | None:
    """In UTF-16 and UTF-32, a line feed's byte is also a part of other letters."""
    import chardet

    with _open(path, packed) as file:
        head = file.read(SMALL_BYTES)
    wide = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    found = chardet.detect(head, include_encodings=wide)["encoding"] if b"\0" in head else None
    return found if found and found.lower() != "utf-8" else None


def _parquet_pieces(path: Path, origin: Table, size: int) -> Iterator[Table]:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    check_width(scan.collect_schema().len())
    step = rows_per_piece(scan, size)
    for number, (frame, is_end) in enumerate(slices(scan, step)):
        yield from_records(frame, origin, number * step, is_end)


def slices(scan: pl.LazyFrame, step: int) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Yield at least one frame, each with whether it is the last."""
    n_rows = scan.select(pl.len()).collect().item()
    for start in range(0, max(n_rows, 1), step):
        yield scan.slice(start, step).collect(), start + step >= n_rows


def rows_per_piece(scan: pl.LazyFrame, size: int) -> int:
    """A power of two, as row groups often are, so that few are decoded twice."""
    glance = scan.head(_GLANCE).collect()
    per_row = max(glance.estimated_size() / max(glance.height, 1), 8 * glance.width, 64)
    return 1 << max(round(np.log2(size / per_row) - 0.1), 8)


@dataclass(frozen=True)
class _Chunks:
    """A text file's bytes in runs of whole rows; in UTF-8, if `encoding` is given."""

    origin: Table
    packed: bool
    encoding: str | None
    size: int
    quoted: bool

    def __iter__(self) -> Iterator[bytes]:
        blocks, rest = self._blocks(), b""
        # The last block is never left alone, as the rows above a footer help to tell it.
        for block, following in pairwise(chain(blocks, [b""])):
            rest += block
            if len(following) >= self.size // 4 and (end := self._last_row_end(rest)):
                chunk, rest = rest[:end], rest[end:]
                yield chunk
        yield rest

    def _blocks(self) -> Iterator[bytes]:
        with _open(Path(self.origin.source), self.packed) as file:
            blocks = iter(lambda: file.read(self.size), b"")
            if self.encoding is None:
                yield from blocks
            else:
                with decoding(self.origin):
                    yield from map(str.encode, codecs.iterdecode(blocks, self.encoding))

    def _last_row_end(self, text: bytes) -> int:
        """The last line end outside quotes. After a stray quote, as in 5", simply the last."""
        ending = b"\n" if b"\n" in text else b"\r"
        end = last = text.rfind(ending) + 1
        n_quotes = text.count(b'"', 0, end) if self.quoted and b'"' in text else 0
        for _ in range(_LINES_SEARCHED):
            if n_quotes % 2 == 0:
                break
            start = text.rfind(ending, 0, end - 1) + 1
            n_quotes, end = n_quotes - text.count(b'"', start, end), start
        return last if n_quotes % 2 or not end else end


def _with_ends(chunks: _Chunks) -> Iterator[tuple[bytes, bool]]:
    for chunk, following in pairwise(chain(chunks, [None])):
        assert chunk is not None
        yield chunk, following is None


def _delimited_pieces(chunks: _Chunks, header_row: int | None, as_text: AsText) -> Iterator[Table]:
    dialect, names = None, None
    for chunk, is_end in _with_ends(chunks):
        table, dialect = read_delimited(chunk, chunks.origin, None, header_row, as_text, dialect)
        layout, n_rows = dialect.layout, len(table)
        if names is None and not (is_end or layout.headings):
            names = table.names  # A column that is blank so far may be filled further down.
        table = without_clutter(table.noting(*layout.notes), layout, names, is_end=is_end)
        names = table.names
        yield table
        layout = replace(layout, start=layout.start + n_rows, notes=())
        dialect = replace(dialect, layout=layout, skip_lines=0)


def _json_pieces(chunks: _Chunks) -> Iterator[Table]:
    def frames() -> Iterator[tuple[pl.DataFrame, bool]]:
        n_lines = 0
        for chunk, is_end in _with_ends(chunks):
            yield read_json(*decode(chunk, chunks.origin, None), n_lines), is_end
            n_lines += chunk.count(b"\n")

    # A key may first appear on any line.
    names = dict.fromkeys(name for frame, _ in frames() for name in frame.columns)
    start = 0
    for frame, is_end in frames():
        cells = [frame.get_column(n, default=pl.Series(n, [None] * frame.height)) for n in names]
        yield from_records(pl.DataFrame(cells), chunks.origin, start, is_end=is_end)
        start += frame.height
