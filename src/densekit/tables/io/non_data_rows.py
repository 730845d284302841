"""What a sheet holds besides data: blank rows and columns, repeated headers, notes and totals.

A decision rests on the layout, on the row itself, on the last rows of the file, or on a separate
pass over all of it. So the result is the same wherever the file is cut into chunks.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed, quoted
from densekit.spec.arrays import Array
from densekit.tables.io.joining import appended
from densekit.tables.io.layout import COLUMNS_JUDGED, DOUBTFUL_ROWS, ROWS_LEFT_OUT, Layout
from densekit.tables.io.remarks import END_ROWS, find_comments, find_footer, find_repeated_headers
from densekit.tables.io.totals import Totals, columns_to_sum, find_totals, has_total_label
from densekit.tables.parse.text import strip
from densekit.tables.table import DAMAGED_TEXT, LOOKS_DAMAGED, Table, damaged_word

# Searching all the text of a large file would take as long as reading it.
ROWS_SEARCHED = 100_000

# Starts a pass over the file: its chunks of rows below the header, and its layout.
Reader = Callable[[], tuple[Iterable[Table], Layout]]


def data_rows(read: Reader) -> Iterator[Table]:
    """Yield at least one chunk. The last carries the notices of what was left out."""
    tables, layout = read()
    sheet, tally = _Sheet(read, layout), _Tally(layout.start)
    totals: Totals | None = None
    for table, is_end in sheet.without_remarks(tables, tally):
        if totals is None:
            top = table.frame.head(max(ROWS_SEARCHED - tally.n_kept, 0))
            is_labelled = has_total_label(top)
            summed = None
            if is_labelled:
                summed = sheet.summed
            elif is_end:
                summed = columns_to_sum(table.frame, sheet.summed)
            if summed is not None:
                is_whole = is_end and not tally.n_kept
                again = [(table, True)] if is_whole else sheet.without_remarks(read()[0], _Tally(0))
                totals = find_totals((chunk for chunk, _ in again), summed, is_labelled)
        if totals is not None:
            table = tally.leave_out(table, np.isin(_numbers(table), totals.sure), "totals")
        tally.keep(table)
        if is_end:
            doubts = totals.doubts if totals else []
            notes = (*layout.notes, *sheet.notes, *table.notes, *tally.notices(doubts))
            table = replace(table, notes=notes)
        yield table


def _numbers(table: Table) -> Array:
    assert table.rows is not None
    return table.rows


@dataclass
class _Tally:
    """What one pass has kept and left out, to be told once at its end."""

    start: int  # The number of the row above the data.
    n_kept: int = 0
    last_kept: int = 0
    left_out: dict[str, list[Array]] = field(default_factory=dict)
    doubtful_notes: list[int] = field(default_factory=list)
    damage: str = ""  # The first word that looks damaged.

    def leave_out(self, table: Table, rows: Array, what: str) -> Table:
        """`rows` are positions or a mask."""
        if not len(numbers := _numbers(table)[rows]):
            return table
        self.left_out.setdefault(what, []).append(numbers)
        return _without_rows(table, rows)

    def keep(self, table: Table) -> None:
        if not self.damage and self.n_kept < ROWS_SEARCHED:
            self.damage = _first_damage(table.frame.head(ROWS_SEARCHED - self.n_kept))
        if len(table):
            self.n_kept, self.last_kept = self.n_kept + len(table), table.row_number(len(table) - 1)

    def notices(self, doubtful_totals: list[int]) -> Iterator[Notice]:
        # Blank rows among the data are counted too, as they shift the rows of the output.
        n_blank = self.last_kept - self.start - self.n_kept
        for what, parts in sorted(self.left_out.items()):
            numbers = np.sort(np.concatenate(parts))
            n_blank -= int(np.count_nonzero(numbers < self.last_kept))
            yield Notice(f"Left out {_named(numbers.tolist())}: {what}.", ROWS_LEFT_OUT)
        if n_blank > 0:
            yield Notice(f"Left out {counted(n_blank, 'blank row')}.", ROWS_LEFT_OUT)
        for what, rows in ("a total", doubtful_totals), ("a note", self.doubtful_notes):
            if rows:
                text = f"Kept {_named(rows)}, which may be {what}. If so, delete it from the file."
                yield Notice(text, DOUBTFUL_ROWS)
        if self.damage:
            text = f"The text {quoted(self.damage)} {LOOKS_DAMAGED}"
            yield Notice(text, "damaged text", f"Some text {LOOKS_DAMAGED}")


def _named(rows: list[int]) -> str:
    more = f" and {counted(len(rows) - 1, 'more row')}" if len(rows) > 1 else ""
    return f"row {rows[0]}{more}"


def _without_rows(table: Table, rows: Array) -> Table:
    if not len(rows):
        return table
    kept = np.ones(len(table), dtype=bool)
    kept[rows] = False
    return table if kept.all() else table.take(kept)


def _first_damage(frame: pl.DataFrame) -> str:
    if damaged := damaged_word(" ".join(frame.columns)):
        return damaged
    found = [
        (rows[0], cells[rows[0]])
        for cells in frame[:, :COLUMNS_JUDGED]
        if cells.dtype == pl.String and (cells.str.len_bytes() > cells.str.len_chars()).any()
        if len(rows := cells.str.contains(DAMAGED_TEXT).arg_true())
    ]
    return damaged_word(min(found)[1]) if found else ""


@dataclass
class _Sheet:
    """The columns of a file that are kept, which its first chunk settles."""

    read: Reader
    layout: Layout
    positions: dict[str, int] = field(default_factory=dict)
    notes: list[Notice] = field(default_factory=list)

    @property
    def summed(self) -> list[str]:
        """The columns that may hold amounts."""
        return [
            name
            for name, number in list(self.positions.items())[:COLUMNS_JUDGED]
            if not (cells := self.layout.column(number))
            or 2 * sum(any(map(str.isdigit, cell)) for cell in cells) >= len(cells)
        ]

    def without_remarks(
        self, tables: Iterable[Table], tally: _Tally
    ) -> Iterator[tuple[Table, bool]]:
        """Yield each chunk with all but totals left out, and whether it is the last."""
        above = self.layout.start
        for table, is_end in _with_long_end(self._without_lines(t, tally) for t in tables):
            if table.frame.width == 1:
                table = _with_blank_rows(table, above)
                above += len(table)
            elif is_end:
                notes, tally.doubtful_notes = find_footer(table)
                table = tally.leave_out(table, notes, "a note")
            yield table, is_end

    def _without_lines(self, table: Table, tally: _Tally) -> Table:
        """Without the rows that can be judged one by one."""
        self.positions = self.positions or self._find_columns(table)
        if len(self.positions) < table.frame.width:
            table = replace(table, frame=pl.DataFrame([table.frame[n] for n in self.positions]))
        if table.frame.width == 1:
            return _without_rows(table, table.frame.to_series().is_null().to_numpy())
        table = _without_rows(table, _blank_rows(table.frame))
        headers = find_repeated_headers(table.frame, self.layout, self.positions)
        table = tally.leave_out(table, headers, "a repeated header")
        return tally.leave_out(table, find_comments(table.frame, self.layout), "a note")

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
            for cells in table.frame:
                if cells.name in counts and cells.count():
                    counts[cells.name] += len(cells) - int(_is_blank(cells).sum())
        remarks = [name for name, n in counts.items() if headings and 0 < 10 * n < n_rows]
        if remarks:
            self.notes.append(Notice(f"Left out {listed(remarks)}: no heading, and almost empty."))
        margins = {*remarks, *(name for name, n in counts.items() if not n)}
        if len(margins) == len(first.names):
            raise first.error("the file is empty. Check that the export finished.")
        return {name: n for n, name in enumerate(first.names) if name not in margins}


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
    numbers = _numbers(table)
    if not len(numbers) or numbers[-1] - above == len(numbers):
        return table
    places = pl.repeat(None, int(numbers[-1]) - above, dtype=pl.Int64, eager=True)
    places = places.scatter(numbers - above - 1, np.arange(len(numbers)))
    frame = table.frame.to_series().gather(places).to_frame()
    return replace(table, frame=frame, rows=np.arange(above + 1, numbers[-1] + 1))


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
