"""Rows of text alone in a sheet: comments, repeated headers, and the notes below the data."""

import re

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


def _find_footer(table: Table, options: ReadOptions) -> tuple[Array, list[int]]:
    """The positions of the notes that end a table, and the numbers of rows that may be notes."""
    frame = table.frame
    if len(table) < 2 or not _is_sparse(_cells_of(frame, -1)):
        return np.arange(0), []
    first = max(len(table) - END_ROWS, 0)
    rows = [options.with_gaps_marked(_cells_of(frame, row)) for row in range(first, len(table))]
    numbers = table.row_numbers[first:].tolist()
    start = len(rows)
    while start > max(len(rows) - _MOST_NOTES, 1) and _is_text_alone(rows[start - 1]):
        start -= 1
    data, measured = rows[:start], measured_columns(rows[:start])
    end = max(
        (n + 1 for n in range(start, len(rows)) if _is_like(rows[n], data, measured)), default=start
    )
    has_gaps = 5 * np.count_nonzero(np.diff(numbers[:start]) > 1) > start
    # Whether rows without numbers are nothing unusual here.
    has_bare_rows = not measured or len(rows) > 2 * start or any(map(_is_text_alone, data))
    for n in range(end, len(rows)):
        follows_gap = numbers[n] > numbers[n - 1] + 1 and not has_gaps
        if _is_note(rows[n], data, measured, follows_gap, has_bare_rows):
            return np.arange(first + n, len(table)), [] if has_bare_rows else numbers[end:n]
    return np.arange(0), [] if has_bare_rows else numbers[end:]


def _is_sparse(row: Row) -> bool:
    return sum(map(bool, row)) <= max(2, len(row) / 2)


def _is_text_alone(row: Row) -> bool:
    values = [cell for cell in row if is_value(cell) and not _NOTE.match(cell)]
    return _is_sparse(row) and not values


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
