"""A table read by a schema: float64 for numbers and dates, int32 codes for categories."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed, quoted
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.schema import (
    MISSING_CODE,
    TEXT,
    UNSEEN_CODE,
    Column,
    Kind,
    Schema,
    are_gaps,
    level_codes,
)
from densekit.tables.cells import column_names, is_one_row, scalars, unpack
from densekit.tables.frames import CONVERSION_ERRORS
from densekit.tables.schema.categories import CategoryReader, TextReader
from densekit.tables.schema.readers import BadCellError, Reader, ReadState
from densekit.tables.schema.sparse import as_dense, read_sparse
from densekit.tables.schema.value_readers import DateReader, NumberReader
from densekit.tables.schema.vectors import VectorReader
from densekit.tables.table import Table

_MOST_UNSEEN = 100_000
_MOST_HEADERS = 32
_MANY_ROWS = 10_000  # From here, finding the extremes is quicker than testing each value.
_BATCH_ROWS = 20  # If most of so many rows have a new category, its codes may have changed.
_DATE_MARGIN = 0.1
_ANY_RANGE = -math.inf, math.inf
_READERS: dict[Kind, type[Reader]] = {
    Kind.NUMBER: NumberReader,
    Kind.DATE: DateReader,
    Kind.CATEGORY: CategoryReader,
    Kind.TEXT: TextReader,
    Kind.VECTOR: VectorReader,
}


@dataclass(frozen=True, eq=False)
class Columns:
    values: list[Array | None]  # One for each column of the schema; None if it is ignored.
    n_rows: int
    schema: Schema
    unseen: dict[str, list[str]] = field(default_factory=dict)  # New categories, by column.
    warnings: list[Notice] = field(default_factory=list)  # Cells that may have been misread.

    def __len__(self) -> int:
        return self.n_rows

    def take(self, rows: Array | slice) -> "Columns":
        values = [None if column is None else column[rows] for column in self.values]
        if isinstance(rows, slice):
            n_rows = len(range(self.n_rows)[rows])
        else:
            n_rows = int(rows.sum()) if rows.dtype == bool else len(rows)
        return replace(self, values=values, n_rows=n_rows)

    def without_bags(self) -> "Columns":
        """Text is shown as a category if it is one. Other bags are ignored."""
        columns, values = list(self.schema.columns), list(self.values)
        for place, column in enumerate(columns):
            if column.is_bag:
                kind = Kind.CATEGORY if column.levels else Kind.IGNORED
                columns[place] = replace(column, kind=kind)
                values[place] = level_codes(values[place]).copy() if column.levels else None
        return replace(self, values=values, schema=replace(self.schema, columns=tuple(columns)))

    def notices(self) -> list[Notice]:
        """Sentences on whatever makes predictions for these rows less sure."""
        return DoubtTally().add(self).notices()


class DoubtTally:
    """Whatever makes predictions less sure, gathered over the chunks of a table."""

    def __init__(self) -> None:
        self._warnings: dict[tuple[str, str], Notice] = {}
        self._found: dict[str, tuple[Column, int, list[str]]] = {}
        self._gaps: dict[str, int] = {}  # In columns that had none in training.
        self._n_rows = 0

    def add(self, columns: Columns) -> "DoubtTally":
        for notice in columns.warnings:
            self._warnings.setdefault((notice.risk, notice.column), notice)
        self._n_rows += columns.n_rows
        for place, usual in _SchemaReader.of(columns.schema).usual_ranges.items():
            column, values = columns.schema.columns[place], columns.values[place]
            assert values is not None
            if column.kind is Kind.TEXT:
                values = values["code"]
            elif column.kind is Kind.VECTOR:
                values = np.where(are_gaps(column, values), np.nan, 0)
            if columns.n_rows == 1:  # NumPy takes longer to start than Python to finish.
                value = values.item()
                count, n_gaps = _is_unusual(value, usual), column.complete and _is_gap(value, usual)
            elif usual and len(values) > _MANY_ROWS and _lies_within(values, *usual, column):
                continue
            else:
                count = np.count_nonzero(_is_unusual(values, usual))
                n_gaps = column.complete and np.count_nonzero(_is_gap(values, usual))
            if n_gaps:
                self._gaps[column.name] = self._gaps.get(column.name, 0) + int(n_gaps)
            if count and column.kind is not Kind.TEXT:  # A new text is nothing unusual.
                _, before, known = self._found.get(column.name, (column, 0, []))
                if len(known) < _MOST_UNSEEN:
                    known = sorted({*known, *columns.unseen.get(column.name, ())})
                self._found[column.name] = column, before + int(count), known
        return self

    def notices(self) -> list[Notice]:
        notices = list(self._warnings.values())
        for column, count, new in self._found.values():
            start = f"Column {quoted(column.name)} has {counted(count, 'row')}"
            if column.kind is Kind.CATEGORY:
                what = "that was rare or unseen" if column.has_rare else "unseen"
                text = f"{start} with a category {what} in training: {listed(new)}."
                is_most = 2 * count > self._n_rows >= _BATCH_ROWS and not column.has_rare
                notices.append(Notice(text, "drift" * is_most))
            else:
                text = f"{start} far outside the training range, {span(column)}."
                if column.kind is Kind.DATE and not column.is_time:
                    text += " To forecast, fit with --time (time= in Python)."
                notices.append(Notice(text, "out of range"))
        for name, count in self._gaps.items():
            text = (
                f"Column {quoted(name)} is empty in {counted(count, 'row')}, "
                f"but never was in training, so those predictions are less sure."
            )
            notices.append(Notice(text, "empty column" if 2 * count > self._n_rows else ""))
        return notices


def _varies(column: Column) -> bool:
    if column.kind in (Kind.NUMBER, Kind.DATE):
        return column.low < column.high
    return column.kind in (Kind.TEXT, Kind.VECTOR) or len(column.levels) > column.complete


def _usual_range(column: Column) -> tuple[float, float] | None:
    """The training range with its own length added at either end. A category has none.

    A date has only a tenth added, unless the model was fitted to forecast it.
    """
    if column.kind in (Kind.CATEGORY, Kind.TEXT):
        return None
    margin = column.high - column.low
    if column.kind is Kind.DATE and not column.is_time:
        margin *= _DATE_MARGIN
    return column.low - margin, column.high + margin


def _lies_within(values: Array, low: float, high: float, column: Column) -> bool:
    """A gap lies within the range only if training had some."""
    least = np.minimum if column.complete else np.fmin
    return bool(least.reduce(values) >= low and np.fmax.reduce(values) <= high)


def _is_unusual(values: Any, usual: tuple[float, float] | None) -> Any:
    """For one value or an array."""
    return values == UNSEEN_CODE if usual is None else (values < usual[0]) | (values > usual[1])


def _is_gap(values: Any, usual: tuple[float, float] | None) -> Any:
    """For one value or an array."""
    return values == MISSING_CODE if usual is None else values != values


def with_completeness(columns: Columns) -> Columns:
    """Return training's columns, with a schema that says which of them have no gaps."""
    described = []
    for column, values in zip(columns.schema.columns, columns.values, strict=True):
        is_read = column.kind not in (Kind.IGNORED, Kind.SPARSE)
        complete = is_read and not are_gaps(column, values).any()
        described.append(replace(column, complete=complete))
    return replace(columns, schema=replace(columns.schema, columns=tuple(described)))


def empty_values(schema: Schema) -> list[Any]:
    """Return the values of one row in which every cell is missing."""
    empty, gap = {Kind.CATEGORY: np.array([MISSING_CODE], np.int32)}, np.array([np.nan])
    empty[Kind.TEXT] = np.array([(MISSING_CODE, "")], TEXT)
    if schema.sparse_width:
        empty[Kind.SPARSE] = read_sparse(np.zeros((1, schema.sparse_width), bool), schema)[-1]
    return [
        np.array([[0] * len(own.means) + [1]], "f4") if own.means else empty.get(own.kind, gap)
        for own in schema.columns
    ]


def category_names(schema: Schema | None) -> list[str]:
    """The columns whose cells must be kept as they were written.

    Those are categories and text, and numbers with a decimal comma, among which 1.234 is 1234.
    """
    columns = schema.columns if schema else ()
    return [c.name for c in columns if c.kind in (Kind.CATEGORY, Kind.TEXT) or c.convention == ","]


def span(column: Column) -> str:
    ends = column.low, column.high
    if column.kind is Kind.DATE:
        return " to ".join(str(np.datetime64(int(end), "s").astype("M8[D]")) for end in ends)
    # Enough digits to tell the ends apart, and to write millions in full.
    apart = next((n for n in range(4, 16) if f"{ends[0]:.{n}g}" != f"{ends[1]:.{n}g}"), 4)
    whole = [len(f"{abs(end):.0f}") for end in ends if abs(end) < 1e15]
    return " to ".join(f"{end:,.{max([apart + 2, *whole])}g}" for end in ends)


def read_columns(X: Any, schema: Schema) -> Columns:
    """Columns are matched by name if both sides have names, and otherwise by position.

    X is a `Table`, a frame of any library, an array, a list of rows, or one record as a mapping.
    """
    if isinstance(X, Columns):
        return X
    if schema.sparse_width:
        values = read_sparse(X, schema)
        return Columns(values, values[-1].shape[0], schema)
    X, reader = as_dense(X) if is_sparse(X) else X, _SchemaReader.of(schema)
    if type(X) is np.ndarray and X.dtype.kind in "fiub" and X.shape[1:] == reader.plain_shape:
        matrix = X.astype(np.float64, copy=False)
        if not np.isinf(matrix).any():
            return Columns(list(matrix.T), len(matrix), schema)
    columns: Sequence[Any]
    if isinstance(X, Table):
        table, places = X, _match(X, schema)
        columns, n_rows = X.frame.get_columns(), len(X)
    else:
        labels, columns, n_rows = unpack(X)
        table, places = reader.match(labels, len(columns), schema)
    state, names = ReadState(table), table.names
    values = [
        None if own is None else own.read(columns[place], names[place], state)
        for own, place in zip(reader.readers, places, strict=True)
    ]
    return Columns(values, n_rows, schema, state.unseen, state.notices)


def read_row(X: Any, schema: Schema) -> list[float | None] | None:
    """Return the number or code in each column of one record or one-row table, with no arrays.

    Return None for any other X, and for a row that calls for an error or a warning. Those are for
    `read_columns`, which has the words for them.
    """
    if not is_one_row(X) or not (reader := _SchemaReader.of(schema)).has_single_values:
        return None
    labels, columns, _ = unpack(X)
    table, places = reader.match(labels, len(columns), schema)
    state = ReadState(table)
    values: list[float | None] = [None] * len(places)
    try:
        for position, own, low, high, gap in reader.by_cell:
            [cell] = scalars(columns[places[position]])
            values[position] = value = own.cell(cell, state)
            if state.findings:
                own.report(state, table.names[places[position]])
                state.findings = {}
            if value < low or value > high or (gap and gap(value)):
                return None
    except (BadCellError, *CONVERSION_ERRORS):
        return None
    return None if state.notices else values


def _match(table: Table, schema: Schema) -> Sequence[int]:
    """For each column of the schema, its position in the table; -1 if it is ignored."""
    trained = [column.name for column in schema.columns]
    # Default labels are no names, but are still labels if the other side has them in a new order.
    defaults = [str(place) for place in range(len(trained))]
    if schema.numbered and sorted(table.names) == sorted(defaults):
        trained = defaults
    elif schema.named and not table.named and len(table.names) == len(trained):
        is_reordered = table.numbered and sorted(trained) == sorted(defaults)
        return list(map(int, trained)) if is_reordered else range(len(trained))
    elif not (table.named and schema.named):
        if len(table.names) != len(trained):
            raise table.error(
                f"X has {len(table.names)} features, but densekit is expecting {len(trained)} "
                "features as input. Without names, give the same columns as in training, in the "
                "same order."
            )
        return range(len(trained))
    used = [column.kind is not Kind.IGNORED for column in schema.columns]
    found = [table.find(name) if use else None for name, use in zip(trained, used, strict=True)]
    # With both "a" and "A" in training, one cannot stand in for the other.
    taken = set(trained)
    absent = [
        name
        for name, match, use in zip(trained, found, used, strict=True)
        if use and match != name and (match is None or match in taken)
    ]
    if absent:
        raise table.error(
            f"the model needs {listed(absent, 8)}, which the table lacks. {table.hint(absent[0])}"
        )
    return [-1 if name is None else table.places[name] for name in found]


class _SchemaReader:
    """What is worked out once for a schema, and kept for as long as the schema lives."""

    _known: "dict[int, _SchemaReader]" = {}  # noqa: RUF012

    def __init__(self, schema: Schema) -> None:
        self.readers = [
            _READERS[column.kind](column) if column.kind in _READERS else None
            for column in schema.columns
        ]
        self.has_single_values = not (schema.sparse_width or any(c.means for c in schema.columns))
        # For the columns that vary, since any other has no effect.
        self.usual_ranges = {
            # A sparse matrix's counts and weights have long tails, and are many.
            place: _ANY_RANGE if schema.sparse_width and not column.low else _usual_range(column)
            for place, column in enumerate(schema.columns)
            if _varies(column)
        }
        # For `read_row`: each column's position, reader, usual range and test for a new gap.
        self.by_cell: list[tuple[int, Reader, float, float, Any]] = []
        for place, own in enumerate(self.readers):
            if own is not None:
                usual, had_gaps = self.usual_ranges.get(place), not own.column.complete
                is_gap = math.isnan if usual else MISSING_CODE.__eq__
                is_new_gap = None if had_gaps or place not in self.usual_ranges else is_gap
                self.by_cell.append((place, own, *(usual or _ANY_RANGE), is_new_gap))
        plain = all(isinstance(r, NumberReader) and r.takes_numbers_as_given for r in self.readers)
        self.plain_shape = (len(schema.columns),) if plain else None
        self._matches: dict[object, tuple[Table, Sequence[int]]] = {}

    @classmethod
    def of(cls, schema: Schema) -> "_SchemaReader":
        # By identity: hashing a schema would visit every level of every category.
        if (reader := cls._known.get(id(schema))) is None:
            reader = cls._known[id(schema)] = cls(schema)
            weakref.finalize(schema, cls._known.pop, id(schema), None)
        return reader

    def match(
        self, labels: Sequence[Any] | None, width: int, schema: Schema
    ) -> tuple[Table, Sequence[int]]:
        """A table of no rows with these labels, for errors to come from, and its `_match`."""
        key = width if labels is None else tuple(labels)
        if (found := self._matches.get(key)) is None:
            names, named = column_names(labels, width)
            frame = pl.DataFrame([pl.Series(name, []) for name in names])
            header = Table(frame, named, numbered=bool(labels) and not named)
            if len(self._matches) >= _MOST_HEADERS:
                self._matches.clear()
            found = self._matches[key] = header, _match(header, schema)
        return found
