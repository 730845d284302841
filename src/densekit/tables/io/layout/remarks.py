"""Rows of text alone in a sheet: comments, repeated headers, and the notes below the data."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.tables.io.layout.top import (
    COLUMNS_JUDGED,
    END_ROWS,
    Layout,
    ReadOptions,
    Row,
    is_value,
    is_withheld,
    measured_columns,
    shape,
)
from densekit.tables.parse.text import null_missing, strip, trimmed
from densekit.tables.table import Table

_MOST_NOTES = 50
_NOTE = re.compile(
    r"(?i)//|```|[*†©]|[-=_]{4}|\(?\d+ (rows?|records?)\b|(sources?|notes?|quelle) ?:"
    r"|(generated|exported|printed|end of)\b"
)
_LIKE_VALUE = r"^[^\w#]{0,4}\d"


def cells_of(frame: pl.DataFrame, row: int) -> Row:
    return ["" if cell is None else trimmed(str(cell)) for cell in frame.row(row)]


def find_comments(frame: pl.DataFrame, layout: Layout) -> Array:
    """The positions of the rows that start with "# " and have text alone."""
    first = frame.to_series(0)
    if first.dtype != pl.String or layout.has_hashes:
        return np.arange(0)
    marked = first.str.starts_with("# ").arg_true()
    return np.array([row for row in marked if layout.is_comment(cells_of(frame, row))], dtype=int)


def find_repeated_headers(frame: pl.DataFrame, layout: Layout, positions: dict[str, int]) -> Array:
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
    same = sum(
        (_equals(frame[n].gather(rows), h) for n, h in headings.items()), np.zeros(len(rows))
    )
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


def find_footer(table: Table, options: ReadOptions) -> tuple[Array, list[int]]:
    """The positions of the notes that end a table, and the numbers of rows that may be notes."""
    frame = table.frame
    if len(table) < 2 or not _is_sparse(cells_of(frame, -1)):
        return np.arange(0), []
    first = max(len(table) - END_ROWS, 0)
    rows = [options.with_gaps_marked(cells_of(frame, row)) for row in range(first, len(table))]
    numbers = table.row_numbers[first:].tolist()
    start = len(rows)
    while start > max(len(rows) - _MOST_NOTES, 1) and _is_text_alone(rows[start - 1]):
        start -= 1
    data = _Data(rows[:start], numbers[:start], len(rows) - start)
    start = 1 + max((n for n in range(start, len(rows)) if data.has(rows[n])), default=start - 1)
    for n in range(start, len(rows)):
        if data.ends_before(rows[n], numbers[n] > numbers[n - 1] + 1):
            break
    else:
        n = len(rows)
    return np.arange(first + n, len(table)), [] if data.has_bare_rows else numbers[start:n]


def _is_sparse(row: Row) -> bool:
    return sum(map(bool, row)) <= max(2, len(row) / 2)


def _is_text_alone(row: Row) -> bool:
    values = [cell for cell in row if is_value(cell) and not _NOTE.match(cell)]
    return _is_sparse(row) and not values


class _Data:
    """The last rows of data, as a standard for the rows of text below them."""

    def __init__(self, rows: Sequence[Row], numbers: Sequence[int], n_below: int) -> None:
        self.rows = rows
        self.measured = measured_columns(rows)
        self.labels = {
            n for n in range(len(rows[0])) if n not in self.measured and all(r[n] for r in rows)
        }
        self.has_gaps = 5 * int(np.count_nonzero(np.diff(numbers) > 1)) > len(rows)
        # Whether rows without numbers are nothing unusual here.
        self.has_bare_rows = (
            not self.measured or n_below > len(rows) or any(map(_is_text_alone, rows))
        )

    def has(self, row: Row) -> bool:
        """Whether a cell is one that data has: a known category, a code or a missing value."""
        if all(row) and not self.measured:
            return True
        for n, cell in enumerate(row):
            if cell and n in self.measured and is_withheld(cell):
                return True
            above = [other[n] for other in self.rows] if cell else []
            if cell in above or ("9" in shape(cell) and shape(cell) in map(shape, above)):
                return True
        return False

    def ends_before(self, row: Row, follows_gap: bool) -> bool:
        used = [n for n, cell in enumerate(row) if cell]
        lacks_labels = not self.labels or not self.labels <= set(used)
        if not lacks_labels and not self.measured:
            return False
        above = [other[used[0]] for other in self.rows]
        is_marked = bool(_NOTE.match(row[used[0]])) and not any(map(_NOTE.match, above))
        most_words = max(len(cell.split()) for cell in above)
        is_sentence = len(used) == 1 and len(row[used[0]].split()) > 2 * max(most_words, 1)
        if is_marked or (follows_gap and not self.has_gaps):
            return True
        if self.has_bare_rows:
            return is_sentence and used == [0]
        return is_sentence or (lacks_labels and len(set(used) - self.measured) <= 1)
