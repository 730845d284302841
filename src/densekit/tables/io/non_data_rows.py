"""What a sheet holds besides data: blank rows and columns, notes, repeated headers and totals."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from densekit.messages import counted, listed
from densekit.spec.arrays import Array
from densekit.tables.io.header import Layout
from densekit.tables.parse.numbers import number_candidates
from densekit.tables.parse.text import null_missing, strip, trimmed
from densekit.tables.table import UNNAMED, Table

_NOTE = re.compile(
    r"(?i)#\s|//|```|\*|\(?\d+ (rows?|records?)\b|(sources?|notes?|quelle|generated|exported)\b"
)
_TOTAL = (
    r"(?i)\b(?:(?:sub-?)?totals?|totale|totaal|sum|(?:gesamt|zwischen)?summe|(?:ins)?gesamt)\b"
    "|合計|合计|итого"
)
_SUMMARY = r"(?i)^\W*(?:average|avg|mean|median|min|max|minimum|maximum|count|mittelwert)\W*$"
_LAST_ROWS = 20
_ROWS_SEARCHED = 50_000  # A longer table is searched for subtotals only if it ends with some.
_COLUMNS_SUMMED = 30


def without_clutter(
    table: Table, layout: Layout, above: list[str] | None = None, is_end: bool = True
) -> Table:
    """For a piece of a file: the columns kept `above` it, and whether no rows follow it."""
    if above is None:
        table = _without_margins(table, layout)
    else:
        table = replace(table, frame=pl.DataFrame([table.frame[name] for name in above]))
    if table.frame.width < 2:
        # In a single column a blank line is a missing value, and its row must get a prediction.
        used = np.flatnonzero([~_is_blank(cells).to_numpy() for cells in table.frame])
        first, last = used[[0, -1]] if len(used) else (0, -1)
        return table.take(np.arange(0 if above else first, last + 1 if is_end else len(table)))
    columns = table.frame.get_columns()
    blank = _rows_where(columns, _is_blank)
    headers = _rows_where(columns, _repeats_heading) if layout.headings else blank[:0]
    notes = _find_notes(table.frame, is_end)
    table = _leave_out(table, {"a repeated header": headers, "a note": notes}, blank)
    return without_totals(table, above is None, is_end)


def without_totals(table: Table, is_start: bool = True, is_end: bool = True) -> Table:
    totals = _find_totals(table.frame[:, :_COLUMNS_SUMMED], is_start, is_end)
    return _leave_out(table, {"totals": totals}, totals[:0])


def _leave_out(table: Table, found: dict[str, Array], blank: Array) -> Table:
    """Blank rows between rows of data are counted too, as they shift the rows of the output."""
    dropped = np.concatenate([blank, *found.values()])
    if not len(dropped):
        return table
    kept = np.ones(len(table), dtype=bool)
    kept[dropped] = False
    notes = []
    for what, rows in found.items():
        if len(rows):
            more = f" and {counted(len(rows) - 1, 'more row')}" if len(rows) > 1 else ""
            notes.append(f"Left out row {table.row_number(rows[0])}{more}: {what}.")
    if kept.any() and (inner := np.count_nonzero(blank < np.flatnonzero(kept)[-1])):
        notes.append(f"Left out {counted(int(inner), 'blank row')}.")
    return table.take(kept).noting(*notes, risk="rows left out")


def _without_margins(table: Table, layout: Layout) -> Table:
    """Without the columns that have no heading and nothing, or next to nothing, below."""
    blank, remarks = [], []
    for number, cells in enumerate(table.frame):
        if not any(layout.headings[number : number + 1]):
            count = len(cells) - _is_blank(cells).sum()
            if count == 0:
                blank.append(cells.name)
            elif layout.headings and 10 * count < len(cells):
                remarks.append(cells.name)
    if remarks:
        table = table.noting(f"Left out {listed(remarks)}: no heading, and almost empty.")
    return replace(table, frame=table.without(blank + remarks).frame)


def _is_blank(cells: pl.Series) -> pl.Series:
    return (strip(cells) if cells.dtype == pl.String else cells).is_null()


def _repeats_heading(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return pl.repeat(False, len(cells), eager=True)
    return strip(cells).eq_missing(cells.name) | (cells.name.startswith(UNNAMED) & _is_blank(cells))


def _rows_where(columns: list[pl.Series], test: Callable[[pl.Series], pl.Series]) -> Array:
    """The rows whose every cell passes. Each column is asked only about the rows still left."""
    first, *others = sorted(columns, key=lambda cells: cells.dtype == pl.String)
    rows = test(first).arg_true()
    for cells in others:
        if not len(rows):
            break
        rows = rows.filter(test(cells.gather(rows)))
    return rows.to_numpy().astype(np.int64)


def _find_notes(frame: pl.DataFrame, is_end: bool) -> Array:
    """Comment lines anywhere, and the remarks below the data."""
    first, last = frame.to_series(0), frame.to_series(-1)
    if first.dtype != pl.String:
        return np.arange(0)
    marked = first.str.starts_with("# ").arg_true()
    notes = set(marked.filter(_is_blank(last.gather(marked))))
    if not is_end:
        return np.array(sorted(notes), dtype=np.int64)
    dated_or_numbered = _starts_with_digits(
        first.head(max(len(first) - _LAST_ROWS, len(first) // 2))
    )
    end: list[tuple[int, list[str]]] = []  # The last rows, as far up as they are unlike data.
    for row in range(frame.height - 1, max(frame.height - _LAST_ROWS, 0), -1):
        cells = [text for text in map(_text, frame.row(row)) if text]
        worded = dated_or_numbered and _text(first[row])[:1].isalpha()
        if 2 * len(cells) > frame.width and not worded:
            break
        end.insert(0, (row, cells))
    gap = False
    for row, cells in end:
        gap |= not cells
        if cells and not cells[0][0].isdigit() and not re.search(_TOTAL, cells[0]):
            sentence = dated_or_numbered and " " in cells[0] and 2 * len(cells) <= frame.width
            apart = gap and (dated_or_numbered or len(cells) <= 2)
            if sentence or apart or _NOTE.match(cells[0]):
                notes.add(row)
    return np.array(sorted(notes), dtype=np.int64)


def _starts_with_digits(cells: pl.Series) -> bool:
    text = null_missing(strip(cells.tail(100)))
    return text.count() > 0 and text.str.contains(r"^\W*\d").all()


def _text(cell: object) -> str:
    return "" if cell is None else trimmed(str(cell))


def _find_totals(frame: pl.DataFrame, is_start: bool, is_end: bool) -> Array:
    """Rows with a label such as "Total" that are no ordinary rows, and a last row of sums."""
    if frame.height < 2:
        return np.arange(0)
    labelled: dict[int, pl.Series] = {}
    for cells in [cells for cells in frame if cells.dtype == pl.String][:3]:
        searched = cells if cells.tail(_ROWS_SEARCHED).str.contains(_TOTAL).any() else cells[:0]
        rows = searched.str.contains(_TOTAL).arg_true().to_list()
        start = max(len(cells) - _LAST_ROWS, 0)
        rows += (cells.slice(start).str.contains(_SUMMARY).arg_true() + start).to_list()
        if 2 * len(rows) <= frame.height:
            labelled |= dict.fromkeys(rows, cells)
    if not labelled and not (is_end and _last_row_stands_out(frame)):
        return np.arange(0)
    sums = _Sums(frame, sorted(labelled))
    totals: list[int] = []
    at_end = is_end
    for row in sorted(labelled, reverse=True):
        at_end = at_end and row == frame.height - 1 - len(totals)
        label = labelled[row]
        once = at_end and (label == label[row]).sum() == 1
        total = re.search(_TOTAL, label[row]) is not None
        if (total and sums.adds_up(row)) or (once and sums.is_no_ordinary_row(row, label, total)):
            totals.append(row)
    if (
        is_end
        and not totals
        and frame.height >= 5
        and sums.is_unlabelled_total(frame.height - 1, is_start)
    ):
        totals.append(frame.height - 1)
    return np.array(sorted(totals), dtype=np.int64)


def _as_numbers(cells: pl.Series) -> pl.Series | None:
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64) if cells.dtype.is_numeric() else None
    if not cells.tail(100).str.contains(r"^\W*\d").any():
        return None
    readings = number_candidates(strip(cells))
    return readings.by_convention[readings.evidence] if readings.evidence else readings.either


def _last_row_stands_out(frame: pl.DataFrame) -> bool:
    """A quick look at the end, so that whole columns are seldom summed."""
    ends = [_as_numbers(cells) for cells in frame.tail(100)]
    sizes = [np.abs(end.fill_null(0).to_numpy()) for end in ends if end is not None]
    return any(size[-1] > 1.5 * size[:-1].max() for size in sizes)


class _Sums:
    """A table's numbers, to compare a row with the rows that it may add up."""

    def __init__(self, frame: pl.DataFrame, labelled: list[int]) -> None:
        self.frame, self.labelled = frame, np.array(labelled, dtype=np.int64)
        columns = [values for cells in frame if (values := _as_numbers(cells)) is not None]
        self.numbers = np.array([c.to_numpy() for c in columns]).reshape(-1, frame.height).T
        self.numbers[np.isinf(self.numbers)] = np.nan
        self.ordinary = np.ones(frame.height, dtype=bool)
        self.ordinary[self.labelled] = False
        amounts = np.nan_to_num(self.numbers) * self.ordinary[:, None]
        self.running = np.cumsum(np.vstack([amounts[:1] * 0, amounts]), axis=0)

    def adds_up(self, row: int) -> bool:
        """Whether it sums the whole table, or the rows since the label before."""
        before = np.searchsorted(self.labelled, row)
        start = self.labelled[before - 1] + 1 if before else 0
        group = self.running[row] - self.running[start]
        return self._matches(row, self.running[-1]) >= 0.5 or self._matches(row, group) >= 0.5

    def is_no_ordinary_row(self, row: int, label: pl.Series, total: bool) -> bool:
        others = self.numbers[self.ordinary]
        largest = np.abs(np.nan_to_num(others)).max(axis=0, initial=0)
        counts = np.count_nonzero(~np.isnan(others), axis=0)
        among_values = _starts_with_digits(label.filter(self.ordinary))
        if among_values or (total and self._has_gaps(row)):
            return True
        if total:
            return bool((np.abs(self.numbers[row]) > 3 * largest).any())
        return self._has_gaps(row) or self._matches(row, self.running[-1] / counts.clip(1)) > 0.5

    def is_unlabelled_total(self, row: int, is_whole: bool) -> bool:
        """In the last piece of a file the sums are unknown, but they dwarf all that they add up."""
        sizes = np.abs(np.nan_to_num(self.numbers))
        dwarfing = np.where(sizes[row] > 5 * sizes[:row].max(axis=0), self.numbers[row], 0)
        share = self._matches(row, self.running[row] if is_whole else dwarfing, 1e-4)
        filled_cells = int(np.count_nonzero(np.nan_to_num(self.numbers[row])))
        return share >= 0.5 and (share * filled_cells >= 2 or self._has_gaps(row))

    def _matches(self, row: int, expected: Array, tolerance: float = 0.005) -> float:
        """The share of a row's non-zero numbers that are as expected."""
        found = np.nan_to_num(self.numbers[row])
        close = np.isclose(found, expected, rtol=tolerance, atol=0)
        return float(close[found != 0].mean()) if found.any() else 0.0

    def _has_gaps(self, row: int) -> bool:
        """Whether it is blank where the rows above it never are."""
        above = self.frame[np.flatnonzero(self.ordinary[:row])[-1000:]]
        return any(
            _is_blank(cells[row : row + 1]).item() and not _is_blank(above[cells.name]).any()
            for cells in self.frame
        )
