"""A table read by a schema: float64 for numbers and dates, int32 codes for categories."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import (
    FIRST_LEVEL_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    Column,
    Kind,
    Schema,
)
from densekit.tables.frames import as_frame
from densekit.tables.parse.conventions import finite, read_values
from densekit.tables.parse.text import NO_VALUE, TRUTH, as_text, level_key, trimmed
from densekit.tables.table import Table

_MOST_UNSEEN = 100_000
_FEW_ROWS = 256  # Up to here, a dictionary is quicker than starting a query.


@dataclass(frozen=True, eq=False)
class Columns:
    values: list[Array | None]  # One for each column of the schema; None if it is ignored.
    n_rows: int
    schema: Schema
    unseen: dict[str, list[str]] = field(default_factory=dict)  # New categories, by column.
    conversions: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return self.n_rows

    def take(self, rows: Array | slice) -> "Columns":
        values = [None if column is None else column[rows] for column in self.values]
        return replace(self, values=values, n_rows=len(np.empty(self.n_rows, "V0")[rows]))

    def notices(self) -> list[Notice]:
        """Sentences on whatever makes predictions for these rows less sure."""
        return DriftTally().add(self).notices()


class DriftTally:
    """Whatever makes predictions less sure, gathered over the pieces of a table."""

    def __init__(self) -> None:
        self._conversions: dict[str, None] = {}
        self._found: dict[str, tuple[Column, int, list[str]]] = {}

    def add(self, columns: Columns) -> "DriftTally":
        self._conversions |= dict.fromkeys(columns.conversions)
        for column, values in zip(columns.schema.columns, columns.values, strict=True):
            if values is None:
                continue
            is_category = column.kind is Kind.CATEGORY
            if count := np.count_nonzero(
                values == UNSEEN_CODE if is_category else _far_outside(values, column)
            ):
                _, before, known = self._found.get(column.name, (column, 0, []))
                if len(known) < _MOST_UNSEEN:
                    known = sorted({*known, *columns.unseen.get(column.name, ())})
                self._found[column.name] = column, before + int(count), known
        return self

    def notices(self) -> list[Notice]:
        notices = [Notice(text, "converted") for text in self._conversions]
        for column, count, new in self._found.values():
            start = f"Column {quoted(column.name)} has {counted(count, 'row')}"
            if column.kind is Kind.CATEGORY:
                notices.append(
                    Notice(f"{start} with a category unseen in training: {listed(new)}.")
                )
            else:
                text = f"{start} far outside the training range, {span(column)}."
                notices.append(Notice(text, "out of range"))
        return notices


def category_names(schema: Schema | None) -> list[str]:
    """The columns whose cells must be kept as they were written."""
    return [c.name for c in (schema.columns if schema else ()) if c.kind is Kind.CATEGORY]


def span(column: Column) -> str:
    ends = column.low, column.high
    if column.kind is Kind.DATE:
        return " to ".join(str(np.datetime64(int(end), "s").astype("M8[D]")) for end in ends)
    # Enough digits to tell the ends apart, and to write millions in full.
    apart = next((n for n in range(4, 16) if f"{ends[0]:.{n}g}" != f"{ends[1]:.{n}g}"), 4)
    whole = [len(f"{abs(end):.0f}") for end in ends if abs(end) < 1e15]
    return " to ".join(f"{end:,.{max([apart + 2, *whole])}g}" for end in ends)


def read_columns(X: Any, schema: Schema) -> Columns:
    """Columns are matched by name if both sides have names, and otherwise by position."""
    if isinstance(X, Columns):
        return X
    reader = _Reader.of(schema)
    if type(X) is np.ndarray and X.dtype.kind in "fiub" and X.shape[1:] == reader.plain_shape:
        matrix = X.astype(np.float64, copy=False)
        if not np.isinf(matrix).any():
            return Columns(list(matrix.T), len(matrix), schema)
    table = as_frame(X)
    result = Columns([], len(table), schema)
    for column, cells, codes in zip(
        schema.columns, _match(table, schema), reader.codes, strict=True
    ):
        if cells is None:
            result.values.append(None)
        elif column.kind is Kind.CATEGORY:
            result.values.append(codes.read(table, cells, result.unseen))
        else:
            result.values.append(_read_measure(table, cells, column, result.conversions))
    return result


def _far_outside(values: Array, column: Column) -> Array:
    """More than the training range's own length beyond either end of it."""
    margin = column.high - column.low
    return (values < column.low - margin) | (values > column.high + margin)


def _match(table: Table, schema: Schema) -> Sequence[pl.Series | None]:
    cells = table.frame.get_columns()
    used = [column.kind is not Kind.IGNORED for column in schema.columns]
    if not (table.named and schema.named):
        if len(cells) != len(used):
            raise table.error(
                f"X has {len(cells)} features, but densekit is expecting {len(used)} features as "
                "input. Without names, give the same columns as in training, in the same order."
            )
        return [column if wanted else None for column, wanted in zip(cells, used, strict=True)]
    by_name = dict(zip(table.names, cells, strict=True))
    trained = [column.name for column in schema.columns]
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
    return [None if name is None else by_name[name] for name in found]


def _read_measure(table: Table, cells: pl.Series, column: Column, conversions: list[str]) -> Array:
    unit = ""
    if column.kind is Kind.NUMBER and isinstance(cells.dtype, pl.Float64 | pl.Int64):
        values = cells.to_numpy().astype(np.float64, copy=False)
    else:
        found = read_values(table, cells, column.kind, column)
        values, unit = found.series.to_numpy(), found.unit
    finite(table, cells.name, values)
    if unit == column.unit:
        return values
    if unit and column.unit:
        problem = f"the values are in {unit}, but were in {column.unit} in training. Convert them."
        raise table.error(problem, cells.name)
    if "%" in (unit, column.unit) and (factor := _percent_factor(values, column)) != 1:
        conversions.append(
            f"Column {quoted(column.name)} was multiplied by {factor:g}, since training wrote "
            f"25% as {'0.25' if unit else '25%'}."
        )
        return values * 100 if factor > 1 else values / 100
    return values


def _percent_factor(values: Array, column: Column) -> float:
    """A spreadsheet stores 25% as 0.25 and exports it as "25%", so one table can have both."""
    trained = max(abs(column.low), abs(column.high))
    sizes = np.abs(values[~np.isnan(values)])
    largest = sizes.max(initial=0)
    if column.unit != "%":
        return 0.01 if trained <= 2 and largest > 2 * trained else 1
    return 100 if len(sizes) >= 5 and 0 < largest <= trained / 50 else 1


class _Codes:
    """One category's codes, for its own spellings and for others that mean the same."""

    def __init__(self, column: Column) -> None:
        self.name = column.name
        self.exact = {level: code for code, level in enumerate(column.levels, FIRST_LEVEL_CODE)}

    @cached_property
    def by_key(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for level, code in self.exact.items():
            key = level_key(level)
            codes[key] = UNSEEN_CODE if key in codes else code
        if codes.keys() <= TRUTH.keys():
            meant = {TRUTH[key]: code for key, code in codes.items()}
            codes = {word: meant[value] for word, value in TRUTH.items() if value in meant} | codes
        return codes

    def code(self, text: str | None) -> int:
        if text is None:
            return MISSING_CODE
        if code := self.exact.get(text) or self.exact.get(trimmed(text)):
            return code
        otherwise = MISSING_CODE if trimmed(text).lower() in NO_VALUE else UNSEEN_CODE
        return self.by_key.get(level_key(text), otherwise)

    def read(self, table: Table, cells: pl.Series, unseen: dict[str, list[str]]) -> Array:
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
            raise table.error(f"values of type {cells.dtype} are not categories.", cells.name)
        few = len(cells) <= _FEW_ROWS
        distinct = cells if few else cells.unique()
        spellings = (distinct if distinct.dtype == pl.String else as_text(distinct)).to_list()
        codes = [self.code(text) for text in spellings]
        if UNSEEN_CODE in codes:
            pairs = zip(spellings, codes, strict=True)
            unseen[self.name] = sorted({text for text, code in pairs if code == UNSEEN_CODE})
        if few:
            return np.array(codes, dtype=np.int32)
        if cells.dtype == pl.String:  # Three times as quick as the general way.
            positions = cells.cast(pl.Enum(distinct.drop_nulls())).to_physical().cast(pl.Int32)
            known = [code for text, code in zip(spellings, codes, strict=True) if text is not None]
            return np.array([*known, MISSING_CODE], np.int32).take(
                positions.fill_null(-1).to_numpy()
            )
        return cells.replace_strict(distinct, codes, return_dtype=pl.Int32).to_numpy()


class _Reader:
    """What is worked out once for a schema, and kept for as long as the schema lives."""

    _known: "dict[int, _Reader]" = {}  # noqa: RUF012

    def __init__(self, schema: Schema) -> None:
        self.codes = [_Codes(column) for column in schema.columns]
        plain = all(c.kind is Kind.NUMBER and c.unit != "%" for c in schema.columns)
        self.plain_shape = (len(schema.columns),) if plain else None

    @classmethod
    def of(cls, schema: Schema) -> "_Reader":
        # By identity: hashing a schema would visit every level of every category.
        if (reader := cls._known.get(id(schema))) is None:
            reader = cls._known[id(schema)] = cls(schema)
            weakref.finalize(schema, cls._known.pop, id(schema), None)
        return reader
