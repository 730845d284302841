"""What a sheet holds besides data: blank rows and columns, repeated headers, notes and totals.

A decision rests on the layout, on the row itself, on the last rows of the file, or on a separate
pass over all of it. So the result is the same wherever the file is cut into chunks.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed, quoted
from densekit.spec.arrays import Array
from densekit.tables.io.layout.header import (
    COLUMNS_JUDGED,
    DOUBTFUL_ROWS,
    END_ROWS,
    ROWS_LEFT_OUT,
    Layout,
    Row,
    is_value,
    is_withheld,
    measured_columns,
    shape,
)
from densekit.tables.io.layout.totals import ROWS_SEARCHED, Amounts, Totals
from densekit.tables.parse.text import null_missing, strip, trimmed
from densekit.tables.table import LOOKS_DAMAGED, ReadOptions, Table, appended, first_damage

# Searching all the text of a large file would take as long as reading it.
_ROWS_PROOFREAD = 100_000
_CELLS_HELD = 1_000_000  # Of the top of a file, while it is searched for totals.

# Starts a pass over the file: its chunks of rows below the header, and its layout.
StartPass = Callable[[], tuple[Iterable[Table], Layout]]

_MOST_NOTES = 50
_NOTE = re.compile(
    r"(?i)//|```|[*†©]|[-=_]{4}|\(?\d+ (rows?|records?)\b|(sources?|notes?|quelle) ?:"
    r"|(generated|exported|printed|end of)\b"
)
_LIKE_VALUE = r"^[^\w#]{0,4}\d"


class _Extra(StrEnum):
    """The kinds of row that are not data."""

    NOTE = "a note"
    HEADER = "a repeated header"
    TOTAL = "totals"


def data_rows(read: StartPass, options: ReadOptions) -> Iterator[Table]:
    """Yield at least one chunk. The last carries the notices of what was left out."""
    tables, layout = read()
    sheet = _Sheet(read, layout, options)
    top, chunks = _with_top(sheet.without_remarks(tables))
    amounts = Amounts(layout, sheet.positions if top.frame.width > 1 else {})

    def add_up(anywhere: bool) -> Totals:
        again = _Sheet(read, layout, options, sheet.positions).without_remarks(read()[0])
        return amounts.find_totals((chunk for chunk, _ in again), anywhere)

    totals = None if amounts.marks else Totals([], [])
    if totals is None and len(top) <= _n_searched(top):
        totals = amounts.find_totals([top], anywhere=True)
    elif totals is None and amounts.start_with_totals(top.frame):
        totals = add_up(anywhere=True)
    del top  # It keeps the whole first chunk in memory.
    for table, is_end in chunks:
        if totals is None and is_end and amounts.end_with_totals(table.frame):
            totals = add_up(anywhere=False)
        if totals and totals.sure:
            table = sheet.leave_out(table, np.isin(table.row_numbers, totals.sure), _Extra.TOTAL)
        sheet.keep(table)
        if is_end:
            said = sheet.notices(totals.doubts if totals else [])
            table = replace(table, notes=(*layout.notes, *sheet.notes, *table.notes, *said))
        yield table


def without_skipped(table: Table, options: ReadOptions) -> Table:
    skipped = list(options.skip_rows)
    return _without_rows(table, np.isin(table.row_numbers, skipped)) if skipped else table


def _n_searched(table: Table) -> int:
    return max(min(ROWS_SEARCHED, _CELLS_HELD // table.frame.width), END_ROWS)


def _with_top(chunks: Iterator[tuple[Table, bool]]) -> tuple[Table, Iterator[tuple[Table, bool]]]:
    """The rows that are searched for totals and one more, and all the chunks."""
    held = [next(chunks)]
    n_rows = _n_searched(held[0][0]) + 1
    while not held[-1][1] and sum(len(table) for table, _ in held) < n_rows:
        held.append(next(chunks))
    top = appended([table for table, _ in held])
    top = replace(top, frame=top.frame.head(n_rows), rows=top.row_numbers[:n_rows])
    return top, chain(iter(held), chunks)


@dataclass
class _Sheet:
    """One pass over a file. What it keeps and leaves out is told once, at its end."""

    read: StartPass
    layout: Layout
    options: ReadOptions
    # The columns that are kept, which the first chunk settles.
    positions: dict[str, int] = field(default_factory=dict)
    notes: list[Notice] = field(default_factory=list)
    n_kept: int = 0
    last_kept: int = 0
    left_out: dict[_Extra, list[int]] = field(default_factory=dict)
    doubtful_notes: list[int] = field(default_factory=list)
    damage: str = ""  # The first word that looks damaged.

    def without_remarks(self, tables: Iterable[Table]) -> Iterator[tuple[Table, bool]]:
        """Yield each chunk with all but totals left out, and whether it is the last."""
        above = self.layout.start
        for table, is_end in _with_long_end(map(self._without_lines, tables)):
            if table.frame.width == 1:
                table = _with_blank_rows(table, above)
                above += len(table)
            elif is_end:
                notes, self.doubtful_notes = _find_footer(table, self.options)
                table = self.leave_out(table, notes, _Extra.NOTE)
            yield table, is_end

    def _without_lines(self, table: Table) -> Table:
        """Without the rows that can be judged one by one."""
        table = without_skipped(table, self.options)
        self.positions = self.positions or self._find_columns(table)
        if len(self.positions) < table.frame.width:
            table = replace(table, frame=pl.DataFrame([table.frame[n] for n in self.positions]))
        if table.frame.width == 1:
            return _without_rows(table, table.frame.to_series().is_null().to_numpy())
        table = _without_rows(table, _blank_rows(table.frame))
        headers = _find_repeated_headers(table.frame, self.layout, self.positions)
        if len(headers):
            self._check_order(table.take(headers))
        table = self.leave_out(table, headers, _Extra.HEADER)
        first = table.frame.to_series(0)
        if first.dtype != pl.String or self.layout.has_hashes:
            return table
        marked = first.str.starts_with("# ").arg_true()
        comments = [row for row in marked if self.layout.is_comment(_cells_of(table.frame, row))]
        return self.leave_out(table, np.array(comments, dtype=int), _Extra.NOTE)

    def _check_order(self, headers: Table) -> None:
        """Refuse repeated headers that have a heading above another column than its own."""
        headings = [heading.lower() for heading in self.layout.headings]
        for name, number in list(self.positions.items())[:COLUMNS_JUDGED]:
            cells = strip(headers.frame[name])
            others = list(set(headings).difference(headings[number : number + 1]))
            if len(rows := cells.str.to_lowercase().is_in(others).arg_true()):
                problem = f"a second header has {quoted(cells[rows[0]])} in this place."
                raise headers.error(f"{problem} Give every block the same order.", name, rows[0])

    def _find_columns(self, first: Table) -> dict[str, int]:
        """All but the margins: columns with no heading and nothing, or next to nothing, below."""
        headings, n_sampled = self.layout.headings, len(self.layout.sample)
        sampled = Counter(n for row in self.layout.sample for n, cell in enumerate(row) if cell)
        counts = {
            name: 0
            for number, name in enumerate(first.names)
            if not any(headings[number : number + 1]) and 10 * sampled[number] < max(n_sampled, 1)
        }
        n_rows = 0
        for table in self.read()[0] if counts else ():
            n_rows += len(table)
            for cells in without_skipped(table, self.options).frame:
                if cells.name in counts and cells.count():
                    counts[cells.name] += len(cells) - int(_is_blank(cells).sum())
        remarks = [name for name, n in counts.items() if headings and 0 < 10 * n < n_rows]
        if remarks:
            self.notes.append(Notice(f"Left out {listed(remarks)}: no heading, and almost empty."))
        margins = {*remarks, *(name for name, n in counts.items() if not n)}
        if len(margins) == len(first.names):
            raise first.error("the file is empty. Check that the export finished.")
        return {name: n for n, name in enumerate(first.names) if name not in margins}

    def leave_out(self, table: Table, rows: Array, what: _Extra) -> Table:
        """`rows` are positions or a mask."""
        if numbers := table.row_numbers[rows].tolist():
            self.left_out.setdefault(what, []).extend(numbers)
        return _without_rows(table, rows)

    def keep(self, table: Table) -> None:
        if not self.damage and self.n_kept < _ROWS_PROOFREAD:
            top = table.frame.head(_ROWS_PROOFREAD - self.n_kept)
            self.damage = first_damage(top, COLUMNS_JUDGED)
        if len(table):
            self.n_kept, self.last_kept = self.n_kept + len(table), table.row_number(len(table) - 1)

    def notices(self, doubtful_totals: list[int]) -> Iterator[Notice]:
        # Blank rows among the data are counted too, as they shift the rows of the output.
        n_blank = self.last_kept - self.layout.start - self.n_kept
        n_blank -= sum(self.layout.start < row < self.last_kept for row in self.options.skip_rows)
        for what, numbers in sorted(self.left_out.items()):
            n_blank -= sum(number < self.last_kept for number in numbers)
            yield Notice(f"Left out {_named(numbers)}: {what}.", ROWS_LEFT_OUT)
        if n_blank > 0:
            yield Notice(f"Left out {counted(n_blank, 'blank row')}.", ROWS_LEFT_OUT)
        for kind, rows in ("a total", doubtful_totals), ("a note", self.doubtful_notes):
            if rows:
                remedy = "If so, name it in --skip-rows (skip_rows= in read_table)."
                yield Notice(f"Kept {_named(rows)}, which may be {kind}. {remedy}", DOUBTFUL_ROWS)
        if self.damage:
            text = f"The text {quoted(self.damage)} {LOOKS_DAMAGED}"
            yield Notice(text, "damaged text", redacted=f"Some text {LOOKS_DAMAGED}")


def _named(rows: list[int]) -> str:
    more = f" and {counted(len(rows) - 1, 'more row')}" if len(rows) > 1 else ""
    return f"row {min(rows)}{more}"


def _without_rows(table: Table, rows: Array) -> Table:
    kept = np.ones(len(table), dtype=bool)
    kept[rows] = False
    return table if kept.all() else table.take(kept)


def _with_long_end(tables: Iterable[Table]) -> Iterator[tuple[Table, bool]]:
    """Yield chunks, each with whether it is the last, which has `END_ROWS` if the file does."""
    held: list[Table] = []
    coming: list[Table] = []
    for table in tables:
        coming.append(table)
        if sum(map(len, coming)) >= END_ROWS:
            if held:
                yield appended(held), False
            held, coming = coming, []
    yield appended(held + coming), True


def _with_blank_rows(table: Table, above: int) -> Table:
    """In a single column a blank line is a missing value, and its row must get a prediction."""
    numbers = table.row_numbers
    if not len(numbers) or numbers[-1] - above == len(numbers):
        return table
    cells, rows = table.frame.to_series(), np.arange(above + 1, numbers[-1] + 1)
    cells = cells.clear(len(rows)).scatter(numbers - above - 1, cells)
    return replace(table, frame=cells.to_frame(), rows=rows)


def _is_blank(cells: pl.Series) -> pl.Series:
    return (strip(cells) if cells.dtype == pl.String else cells).is_null()


def _blank_rows(frame: pl.DataFrame) -> Array:
    """Each column is asked only about the rows that are still blank, the quickest first."""
    first, *others = sorted(frame.get_columns(), key=lambda cells: cells.dtype == pl.String)
    rows = _is_blank(first).arg_true()
    for cells in others:
        if not len(rows):
            break
        rows = rows.filter(_is_blank(cells.gather(rows)))
    return rows.to_numpy()


def _cells_of(frame: pl.DataFrame, row: int) -> Row:
    return ["" if cell is None else trimmed(str(cell)) for cell in frame.row(row)]


def _find_repeated_headers(frame: pl.DataFrame, layout: Layout, positions: dict[str, int]) -> Array:
    """The positions of the rows that say what the header says, some of it perhaps in other words.

    `positions` gives each column's place in the layout.
    """
    headings = {
        name: heading
        for name, number in list(positions.items())[:COLUMNS_JUDGED]
        if (heading := "".join(layout.headings[number : number + 1]))
        # A survey's ticked box holds its own heading, so such a column shows nothing.
        and set(sample := layout.column(number)) != {heading}
        and 4 * sample.count(heading) <= len(layout.sample) + 4
    }
    measured = [name for name in headings if positions[name] in layout.measured]
    rows = pl.int_range(len(frame), eager=True)
    # Columns that arrived parsed are the quickest to rule out every row.
    for name in sorted(measured, key=lambda name: frame[name].dtype == pl.String):
        cells = frame[name] if len(rows) == len(frame) else frame[name].gather(rows)
        if not len(rows := rows.filter(_may_be_heading(cells, headings[name]))):
            return np.arange(0)
    same = np.zeros(len(rows))
    for name, heading in headings.items():
        same += _equals(frame[name].gather(rows), heading)
    has_words = not all(is_value(headings[name]) for name in measured)
    return rows.to_numpy()[same >= (1 if has_words else max(2, (len(headings) + 1) / 2))]


def _may_be_heading(cells: pl.Series, heading: str) -> Array:
    if is_value(heading) or cells.dtype != pl.String:
        return _equals(cells, heading)
    words = ~cells.str.contains(_LIKE_VALUE).fill_null(True)
    rows = words.arg_true()
    return words.scatter(rows, null_missing(strip(cells.gather(rows))).is_not_null()).to_numpy()


def _equals(cells: pl.Series, heading: str) -> Array:
    """Headings such as years arrive parsed in a column of plain numbers."""
    if cells.dtype == pl.String:
        same = strip(cells).is_in([heading, heading.lower(), heading.upper(), heading.title()])
    else:
        number = pl.Series([heading]).cast(pl.Float64, strict=False).fill_null(np.nan).item()
        same = cells.cast(pl.Float64) == number
    return same.fill_null(False).to_numpy()


def _find_footer(table: Table, options: ReadOptions) -> tuple[Array, list[int]]:
    """The positions of the notes that end a table, and the numbers of rows that may be notes."""
    frame = table.frame
    if len(table) < 2 or not _is_text_alone(options.with_gaps_marked(_cells_of(frame, -1))):
        return np.arange(0), []
    first = max(len(table) - END_ROWS, 0)
    rows = [options.with_gaps_marked(_cells_of(frame, row)) for row in range(first, len(table))]
    numbers = table.row_numbers[first:].tolist()
    start = len(rows)
    while start > max(len(rows) - _MOST_NOTES, 1) and _is_text_alone(rows[start - 1]):
        start -= 1
    data, measured = rows[:start], measured_columns(rows[:start])
    like_data = (n for n in range(start, len(rows)) if _is_like(rows[n], data, measured))
    end = max(like_data, default=start - 1) + 1
    has_gaps = 5 * np.count_nonzero(np.diff(numbers[:start]) > 1) > start
    # Whether rows without numbers are nothing unusual here.
    has_bare_rows = not measured or len(rows) > 2 * start or any(map(_is_text_alone, data))
    for n in range(end, len(rows)):
        follows_gap = numbers[n] > numbers[n - 1] + 1 and not has_gaps
        if _is_note(rows[n], data, measured, follows_gap, has_bare_rows):
            return np.arange(first + n, len(table)), [] if has_bare_rows else numbers[end:n]
    return np.arange(0), [] if has_bare_rows else numbers[end:]


def _is_text_alone(row: Row) -> bool:
    is_sparse = sum(map(bool, row)) <= max(2, len(row) / 2)
    return is_sparse and not any(is_value(cell) and not _NOTE.match(cell) for cell in row)


def _is_like(row: Row, data: list[Row], measured: set[int]) -> bool:
    """Whether a cell is one that data has: a known category, a code or a missing value."""
    for n, cell in enumerate(row):
        above = [other[n] for other in data] if cell else []
        is_code = "9" in shape(cell) and shape(cell) in map(shape, above)
        if cell in above or is_code or (n in measured and is_withheld(cell)):
            return True
    return all(row) and not measured


def _is_note(
    row: Row, data: list[Row], measured: set[int], is_apart: bool, has_bare_rows: bool
) -> bool:
    """Whether a row of text is marked as a note, is a sentence, or lacks the data's labels."""
    used = [n for n, cell in enumerate(row) if cell]
    labels = {n for n in range(len(row)) if n not in measured and all(other[n] for other in data)}
    lacks_labels = not labels or not labels <= set(used)
    text, above = row[used[0]], [other[used[0]] for other in data]
    is_marked = is_apart or (bool(_NOTE.match(text)) and not any(map(_NOTE.match, above)))
    most_words = max(1, *(len(cell.split()) for cell in above))
    is_sentence = len(used) == 1 and len(text.split()) > 2 * most_words
    if has_bare_rows:
        return (lacks_labels or bool(measured)) and (is_marked or (is_sentence and used == [0]))
    return is_marked or is_sentence or (lacks_labels and len(set(used) - measured) <= 1)
