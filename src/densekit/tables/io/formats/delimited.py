"""Text with separators. polars splits a large, regular file, and the csv module any other."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import counted
from densekit.spec.limits import MAX_LINE_BYTES
from densekit.tables.io.content import Content, TextFile, opened
from densekit.tables.io.layout.header import Layout, Row, find_layout
from densekit.tables.parse.numbers import SURE_POINT
from densekit.tables.table import TOP_ROWS, ReadOptions, Table, check_width

AsText = Callable[[str], bool]

SMALL_BYTES = 2**18
_SHORT_LINE = 500
_SEPARATORS = "\t;|,"  # The first wins a tie: cells hold commas more often than the others.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)?(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BATCH_CELLS = 500_000


def _own_csv_module() -> Any:
    """A second instance of csv's C module, whose limit on a cell is not the whole process's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _own_csv_module()


def _split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return _csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


@dataclass(frozen=True)
class Dialect:
    """All that the top of a file says about splitting the rest."""

    separator: str
    layout: Layout
    width: int
    skip_lines: int  # Lines above the data, which can be more than rows.
    sample: list[Row]  # The rows of data that were seen.


class _OpenQuoteError(InputError):
    """The text ends inside a quoted cell, which the next chunk may close."""

    n_lines = 0  # Of the unfinished row.


def read_delimited(file: TextFile, as_text: AsText) -> tuple[Iterable[Table], Layout]:
    """Start a pass over the rows below the header."""
    splitter = _Splitter(file, as_text)
    tables = splitter.tables()
    # The first chunk sets the layout. A spent iterator lets go of it, unlike a list.
    rest = chain(iter([next(tables)]), tables)
    return rest if file.size else list(rest), splitter.dialect.layout


@dataclass
class _Splitter:
    """One pass over a file. Its first chunk sets the `dialect`."""

    file: TextFile
    as_text: AsText
    dialect: Dialect = field(init=False)
    _n_rows: int | None = None  # Those already read, counted from the top of the file.
    _short_rows: list[int] = field(default_factory=list)

    def tables(self) -> Iterator[Table]:
        """Yield the rows below the header, then a table of no rows with the notices."""
        rest, failure = b"", None
        for chunk in self.file.chunks(has_quotes=True):
            content = rest + chunk if rest and isinstance(chunk, bytes) else chunk
            try:
                table, rest, failure = self._table(content), b"", None
            except _OpenQuoteError as error:
                failure = InputError(str(error))
                lines = content.splitlines(keepends=True) if isinstance(content, bytes) else []
                rest = b"".join(lines[-error.n_lines :])
                if not rest or len(rest) > MAX_LINE_BYTES:
                    break
                if len(lines) <= error.n_lines:
                    continue
                table = self._table(b"".join(lines[: -error.n_lines]))
            yield table
        if failure is not None:
            raise failure
        end = self.file.noted(table.take(np.arange(0)))
        if short := self._short_rows:
            end = end.noting(
                f"Found too few cells in {counted(len(short), 'row')}, first in row {short[0]}, "
                "and took the last cells to be empty."
            )
        yield end

    def _table(self, content: Content) -> Table:
        frame = self._regular(content) if self.file.encoding in (None, "utf-8") else None
        if frame is not None and isinstance(content, bytes) and not content.isascii():
            self.file.found = "utf-8"  # No later chunk may be read in another way.
        elif frame is None:
            text = self.file.decode(content).replace("\r\n", "\n")
            # Among line feeds, a carriage return is a cell's own, which pandas does not quote.
            text = text.replace("\r", "\n" if text.count("\r") >= text.count("\n") else " ")
            frame = self._regular(text.encode())
            frame = self._irregular(text) if frame is None else frame
        above = self._n_rows or self.dialect.layout.start
        self._n_rows = above + frame.height
        rows = np.arange(above + 1, self._n_rows + 1, dtype=np.int32 if above < 2**30 else int)
        separator = self.dialect.separator
        return replace(self.file.origin, frame=frame, rows=rows, separator=separator, typed=False)

    def _dialect_of(self, top: str) -> Dialect:
        if self._n_rows is None:
            lines = list(islice(io.StringIO(top), 9 * TOP_ROWS + self.file.options.n_top))
            self.dialect = _find_dialect(lines, self.file.origin.source, self.file.options)
            return self.dialect
        return replace(self.dialect, skip_lines=0)

    def _top(self, content: Content) -> bytes:
        with opened(content) as file:
            return file.read(SMALL_BYTES) + b"".join(islice(file, self.file.options.n_top))

    def _regular(self, content: Content) -> pl.DataFrame | None:
        """None unless the file is long or wide, in UTF-8, and quoted by the book."""
        top = self._top(content)
        if len(top) <= SMALL_BYTES and max(map(len, top.splitlines()), default=0) <= _SHORT_LINE:
            return None
        try:
            text = top.decode("utf-8-sig")
        except UnicodeError:
            return None
        has_padded_quotes = ' "' in text and re.search(r'[,;|\t] +"', text)
        if "\0" in text or re.search(r"\r(?!\n)", text) or has_padded_quotes:
            return None
        return _read_with_polars(content, self._dialect_of(text), self.as_text)

    def _irregular(self, text: str) -> pl.DataFrame:
        dialect = self._dialect_of(self._top(text.encode()).decode())
        names, short = dialect.layout.names(dialect.width), list[int]()
        lines = list(io.StringIO(text))[dialect.skip_lines :]
        rows = self._checked_rows(lines, short)
        batches = iter(lambda: list(islice(rows, _BATCH_CELLS // max(len(names), 1))), [])
        schema = dict.fromkeys(names, pl.String)
        frame = pl.concat(pl.DataFrame(b, schema, orient="row") for b in chain([[]], batches))
        self._short_rows += short
        return frame

    def _checked_rows(self, lines: list[str], short: list[int]) -> Iterator[list[Any]]:
        """Rows of exactly the header's width. The numbers of the padded ones join `short`."""
        dialect, source = self.dialect, self.file.origin.source
        width, separator = dialect.width, dialect.separator
        # After the last line comes a blank one, which a quote that is never closed will swallow.
        reader = _split_rows([*lines, "\n"], separator)
        end = 0
        for number, row in enumerate(reader, start=(self._n_rows or dialect.layout.start) + 1):
            start, end = end, reader.line_num
            if end - start > 1:
                try:
                    next(_split_rows(lines[start:end], separator, strict=True))
                except _csv.Error:
                    problem = 'a cell opens with " and is not closed. Close it or remove the quote.'
                    error = _OpenQuoteError(f"{source}, row {number}: {problem}")
                    error.n_lines = len(lines) - start
                    raise (error if end > len(lines) else InputError(str(error))) from None
            row = [] if number in self.file.options.skip_rows else row
            if len(row) != width:
                if len(row) > width and row[0].startswith("# ") and not dialect.layout.has_hashes:
                    row = [separator.join(row)]
                if any(map(str.strip, row[width:])):
                    raise InputError(
                        f"{source}, row {number}: there are {len(row)} cells but {width} "
                        f'columns. Put quotes around any cell that holds "{separator}", or give '
                        "--skip-rows, --separator or --header-row."
                    )
                is_data = len(row) > 1 and any(row) and not row[0].startswith("# ")
                if is_data and any(dialect.layout.headings[len(row) :]):
                    short.append(number)
                row = (row + [None] * width)[:width]
            if start < len(lines):
                yield row


def _find_dialect(lines: list[str], source: str, options: ReadOptions) -> Dialect:
    separator, skipped = options.separator, options.skip_rows
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines = separator or hint[1], ["\n", *lines[1:]]
    if separator is None:
        spaced = re.search(r"(?i)\.(txt|dat|data)(\.(gz|bz2|xz))?$", source) is not None
        top = [line for number, line in enumerate(lines, start=1) if number not in skipped]
        separator = _find_separator(top[: TOP_ROWS * 2], _SEPARATORS + " " * spaced)
    check_width(max((line.count(separator) for line in lines if '"' not in line), default=0) + 1)
    reader = _split_rows(lines, separator)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    layout = find_layout(rows[: options.n_top], options)
    sample = [r for n, r in enumerate(rows, 1) if n > layout.start and n not in skipped and any(r)]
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
        # A space after another separator is only padding.
        own = [line for line in lines if separator != " " or not re.search("[,;|] ", line)]
        widths = Counter(map(len, _split_rows(own, separator)))
        if 3 * (widths.pop(1, 0) + len(lines) - len(own)) > 2 * len(lines) + 6:
            return 0
        return max(widths.values(), default=0)

    best = max(candidates, key=agreement)
    if best == "," and "," not in lines[0]:
        decimals = all(re.fullmatch(r"\W*[\d. ]+(,\d+)?\W*", line) for line in lines[1:])
        best = ";" if decimals else best
    # In a file of one column, a comma is part of the cell.
    return best if agreement(best) or best == ";" else "\t"


def _read_with_polars(content: Content, dialect: Dialect, as_text: AsText) -> pl.DataFrame | None:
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

    if (frame := split(plain)) is None:
        return split({})
    sure = {n: t for n, t in plain.items() if not _may_have_lost_zeros(frame[n], sample[n])}
    return frame if sure == plain else split(sure)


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
