"""Text with separators. polars splits a large, regular file, and the csv module any other."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import counted
from densekit.tables.io.header import TOP_ROWS, Layout, Row, find_layout
from densekit.tables.parse.numbers import SURE_POINT
from densekit.tables.table import Table

Content = Path | bytes

SMALL_BYTES = 2**18
_SEPARATORS = "\t;|,"  # The first wins a tie: cells hold commas more often than the others.
_SHORT_LINE = 500
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)?(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BATCH_CELLS = 500_000
# Among many numbers, a few accents are too little for a guess between one-byte encodings.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True)
class Dialect:
    """All that the top of a file says about splitting the rest."""

    separator: str
    layout: Layout
    width: int
    skip_lines: int  # Lines above the data, which can be more than rows.
    sample: list[Row]  # The rows of data that were seen.


def opened(content: Content) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


@contextmanager
def decoding(origin: Table) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise origin.error(
            f"this is not a table in a known format, or its text cannot be decoded ({error}). "
            "Save it as CSV in UTF-8, or name its encoding with --encoding."
        ) from error


def decode(content: Content, origin: Table, encoding: str | None) -> tuple[str, Table]:
    import chardet

    with opened(content) as file:
        data = file.read()
    found = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    with decoding(origin):
        text = data.decode(found or "utf-8").removeprefix("\ufeff")
    if found == "Windows-1252" and not encoding and not text.isascii():
        origin = origin.noting("Read as Windows-1252. If letters look wrong, give --encoding.")
    return text, origin


def read_delimited(
    content: Content,
    origin: Table,
    encoding: str | None,
    header_row: int | None,
    as_text: Callable[[str], bool],
    known: Dialect | None = None,
) -> tuple[Table, Dialect]:
    """The rows below the header. `origin` is an empty table that carries the file's name.

    For a later piece of a file, the dialect is `known`.
    """

    def dialect_of(lines: list[str]) -> Dialect:
        return known or find_dialect(lines, origin.source, header_row)

    csv.field_size_limit(2**31 - 1)
    if encoding is None and (found := _read_regular(content, origin, dialect_of, as_text)):
        return found
    text, origin = decode(content, origin, encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if found := _read_regular(text.encode(), origin, dialect_of, as_text):
        return found
    lines = list(io.StringIO(text))
    return _read_any(lines, origin, dialect_of(lines[: 10 * TOP_ROWS + (header_row or 0)]))


def find_dialect(lines: list[str], source: str, header_row: int | None) -> Dialect:
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines = hint[1], ["\n", *lines[1:]]
    else:
        spaced = source.lower().removesuffix(".gz").endswith((".txt", ".dat", ".data"))
        separator = _find_separator(lines[: TOP_ROWS * 2], _SEPARATORS + " " * spaced)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    layout = find_layout(rows[: max(TOP_ROWS, header_row or 0)], header_row)
    sample = [row for row in rows[layout.start :] if any(row)]
    width = len(layout.headings) or max(map(len, sample[:TOP_ROWS]), default=0)
    # R gives its row names no heading. With commas, an unquoted decimal comma looks the same.
    longer = all(len(row) == width + 1 for row in sample) and any(row[-1] for row in sample)
    if longer and separator != "," and len({row[0] for row in sample}) == len(sample):
        layout, width = replace(layout, headings=["", *layout.headings]), width + 1
    return Dialect(separator, layout, width, ends[min(layout.start, len(rows))], sample)


def _find_separator(lines: list[str], candidates: str) -> str:
    """The one that splits most rows into equally many cells."""
    lines = [line for line in lines if line.strip()] or [""]

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows)
        if 3 * widths.pop(1, 0) > 2 * len(lines) + 6:
            return 0
        return max(widths.values(), default=0)

    best = max(candidates, key=agreement)
    if best == "," and "," not in lines[0]:
        decimals = all(re.fullmatch(r"\W*[\d. ]+(,\d+)?\W*", line) for line in lines[1:])
        best = ";" if decimals else best
    # In a file of one column, a comma is part of the cell.
    return best if agreement(best) or best == ";" else "\t"


def _read_regular(
    content: Content,
    origin: Table,
    dialect_of: Callable[[list[str]], Dialect],
    as_text: Callable[[str], bool],
) -> tuple[Table, Dialect] | None:
    """None unless the file is long or wide, in UTF-8, and quoted by the book."""
    with opened(content) as file:
        head = file.read(SMALL_BYTES) + b"".join(islice(file, TOP_ROWS))
    if len(head) <= SMALL_BYTES and max(map(len, head.splitlines()), default=0) <= _SHORT_LINE:
        return None
    try:
        text = head.decode("utf-8-sig")
    except UnicodeError:
        return None
    if re.search(r'\r(?!\n)|\0|[,;|\t] +"', text):
        return None
    dialect = dialect_of(list(io.StringIO(text)))
    if not dialect.sample or dialect.separator == " " or not dialect.separator.isascii():
        return None
    names = dialect.layout.names(dialect.width)
    sample = dict(zip(names, zip_longest(*dialect.sample, fillvalue=""), strict=False))
    plain = {name: _plain_type(cells) for name, cells in sample.items() if not as_text(name)}

    def split(types: dict[str, pl.DataType]) -> pl.DataFrame | None:
        with opened(content) as file, suppress(pl.exceptions.PolarsError):
            return pl.read_csv(
                file,
                has_header=False,
                separator=dialect.separator,
                skip_lines=dialect.skip_lines,
                schema=dict.fromkeys(names, pl.String()) | types,
                missing_columns="insert",
            )
        return None

    frame = split(plain)
    if frame is None:
        frame = split({})
    elif doubtful := {name for name in plain if _may_have_lost_zeros(frame[name], sample[name])}:
        frame = split({name: dtype for name, dtype in plain.items() if name not in doubtful})
    return None if frame is None else (_as_table(frame, origin, dialect), dialect)


def _plain_type(sample: tuple[str, ...]) -> pl.DataType:
    """The type that polars may parse. Not dates: it would guess the order of day and month."""
    cells = set(sample) - {""}
    if cells and all(map(_INTEGER.fullmatch, cells)):
        return pl.Int64()
    if all(map(_DECIMAL.fullmatch, cells)) and any(re.search(SURE_POINT, cell) for cell in cells):
        return pl.Float64()
    truths = cells and {cell.lower() for cell in cells} <= {"true", "false"}
    return pl.Boolean() if truths else pl.String()


def _may_have_lost_zeros(parsed: pl.Series, sample: tuple[str, ...]) -> bool:
    """Codes have one length, so one with a leading zero shows as a shorter number."""
    lengths = set(map(len, sample)) - {0}
    if parsed.dtype != pl.Int64 or len(lengths) > 1 or lengths == {1}:
        return False
    return bool((parsed < 10 ** (min(lengths) - 1)).any())


def _read_any(lines: list[str], origin: Table, dialect: Dialect) -> tuple[Table, Dialect]:
    names = dialect.layout.names(dialect.width)
    short: list[int] = []
    rows = _checked_rows(lines[dialect.skip_lines :], dialect, origin, short)
    batches = iter(lambda: list(islice(rows, _BATCH_CELLS // max(len(names), 1))), [])
    frame = pl.concat(_to_frame(batch, names) for batch in chain([[]], batches))
    if short:
        origin = origin.noting(
            f"Found too few cells in {counted(len(short), 'row')}, first in row {short[0]}, and "
            "took the last cells to be empty."
        )
    return _as_table(frame, origin, dialect), dialect


def _checked_rows(
    lines: list[str], dialect: Dialect, origin: Table, short: list[int]
) -> Iterator[Row]:
    """Rows of exactly the header's width. The numbers of those that were padded join `short`."""
    width, separator = dialect.width, dialect.separator
    # After the last line comes a blank one, which a quote that is never closed will swallow.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    end = 0
    for number, row in enumerate(reader, start=dialect.layout.start + 1):
        start, end = end, reader.line_num
        if end - start > 1:
            try:
                next(
                    csv.reader(
                        lines[start:end], delimiter=separator, skipinitialspace=True, strict=True
                    )
                )
            except csv.Error:
                problem = 'a cell opens with " and is not closed. Close it or remove the quote.'
                raise InputError(f"{origin.source}, row {number}: {problem}") from None
        if len(row) != width:
            if row and row[0].startswith("#"):
                row = [separator.join(row)]
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{origin.source}, row {number}: there are {len(row)} cells but {width} "
                    f'columns. Put quotes around any cell that holds "{separator}", or give '
                    "--header-row if the header was mistaken."
                )
            if len(row) > 1 and any(row) and any(dialect.layout.headings[len(row) :]):
                short.append(number)
            row = (row + [""] * width)[:width]
        if start < len(lines):
            yield row


def _to_frame(rows: list[Row], names: list[str]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")


def _as_table(frame: pl.DataFrame, origin: Table, dialect: Dialect) -> Table:
    first = dialect.layout.start + 1
    rows = np.arange(first, first + frame.height)
    return replace(origin, frame=frame, rows=rows, separator=dialect.separator)
