"""What a model is to predict: labels or numbers, and which rows have one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_CLASSES
from densekit.spec.schema import Kind
from densekit.tables.frames import as_array, as_frame, as_series
from densekit.tables.parse.conventions import ANY_NUMBER, finite, is_text, read_values
from densekit.tables.parse.dates import from_seconds
from densekit.tables.parse.text import as_text, filled, find_levels, tidy
from densekit.tables.schema.inference import recognise
from densekit.tables.table import Table

Task = Literal["classification", "regression"]
_MOST_NUMBERED_CLASSES = 10
_PLAIN_INTEGER = r"^-?(0|[1-9][0-9]{0,14})(\.0+)?$"


@dataclass(frozen=True, eq=False)
class Target:
    """For labels, `values` has int32 codes, -1 if missing; for numbers, (rows, targets) float64."""

    values: Array
    present: Array  # Whether each row has every target.
    labels: Array | None
    names: tuple[str, ...] = ()
    flat: bool = True
    notices: tuple[Notice, ...] = ()  # Choices made where the values left a doubt.

    @property
    def task(self) -> Task:
        return "regression" if self.labels is None else "classification"

    def take(self, rows: Array) -> "Target":
        return replace(self, values=self.values[rows], present=self.present[rows])


def read_target(y: Any, task: Task | None = None) -> Target:
    """Labels are taken as they are given. If `task` is None, the values decide it."""
    table, flat = _as_table(y)
    names = tuple(table.names) if table.named else ()
    columns = table.frame.get_columns()
    if not columns:
        raise table.error("the target has no columns.")
    if (task or _infer_task(columns)) == "regression":
        values = np.column_stack([_quantities(table, cells) for cells in columns])
        target = Target(values, ~np.isnan(values).any(axis=1), None, names, flat)
    elif len(columns) > 1:
        raise table.error(
            f"classification takes one target, but y has shape {table.shape}. Fit a model for each."
        )
    else:
        codes, labels = _classes(table, columns[0])
        target = Target(codes, codes >= 0, labels, names, flat)
    if len(table) and not target.present.any():
        raise table.error("no row has a target: every value is missing or NaN.", table.names[0])
    return target


def target_columns(table: Table, names: list[str], task: Task | None) -> Table:
    """A file's target columns, with text read as numbers or with labels spelt one way."""
    columns = []
    for cells in map(table.frame.get_column, names):
        if cells.dtype == pl.String:
            cells = _from_text(table, tidy(cells), task).alias(cells.name)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
            if ((cells % 1 == 0) & (cells.abs() < 2**53)).all():
                cells = cells.cast(pl.Int64)  # So that a class is 1, not 1.0.
        columns.append(cells)
    return replace(table, frame=pl.DataFrame(columns))


def _from_text(table: Table, text: pl.Series, task: Task | None) -> pl.Series:
    if task is None and (found := recognise(table, text)):
        kind, values = found
        return from_seconds(values.series) if kind is Kind.DATE else values.series
    if task == "regression" or filled(text).str.contains(_PLAIN_INTEGER).all():
        return read_values(table, text, Kind.NUMBER, ANY_NUMBER).series
    return text.replace_strict(find_levels(text), default=None, return_dtype=pl.String)


def _as_table(y: Any) -> tuple[Table, bool]:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, Table):
        return y, len(y.names) == 1
    if hasattr(y, "iloc") and y.shape[1:] == (1,):  # As a Series, numbered labels stay numbers.
        return _as_table(y.iloc[:, 0])[0], False
    if isinstance(y, Mapping | pl.LazyFrame) or hasattr(y, "columns"):
        return as_frame(y), False
    name = getattr(y, "name", None)
    if name is None or not hasattr(y, "dtype"):
        y = y if hasattr(y, "isna") else as_array(y)
        if y.ndim != 1:
            return as_frame(y), False
    named = isinstance(name, str) and name != ""
    return Table(as_series(y, str(name) if named else "y").to_frame(), named), True


def _infer_task(columns: list[pl.Series]) -> Task:
    """Whole numbers are classes if there are two, or a few that count up from 0 or 1."""
    cells = columns[0]
    if len(columns) > 1 or cells.dtype.is_temporal():
        return "regression"
    if not cells.dtype.is_numeric():
        return "classification"
    numbers = cells.cast(pl.Float64).drop_nulls().drop_nans()
    values = numbers.unique().sort().to_numpy()
    if not 1 < len(values) <= _MOST_NUMBERED_CLASSES or (values != np.round(values)).any():
        return "regression"
    numbered = values[0] in (-1, 0, 1) and (np.diff(values) == 1).all()
    repeated = len(numbers) >= 2 * len(values)
    return "classification" if (len(values) == 2 or numbered) and repeated else "regression"


def _quantities(table: Table, cells: pl.Series) -> Array:
    if isinstance(cells.dtype, pl.Date | pl.Datetime):
        raise table.error("dates cannot be a target. Predict a number of days.", cells.name)
    values = read_values(table, cells, Kind.NUMBER, ANY_NUMBER).series
    return finite(table, cells.name, values.to_numpy())


def _classes(table: Table, cells: pl.Series) -> tuple[Array, Array]:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        finite(table, cells.name, cells.to_numpy())
        if len(rows := (cells % 1 != 0).arg_true()):
            problem = (
                f"Unknown label type: continuous. {quoted(cells[rows[0]])} is not a class. "
                "Use regression, or write the labels as text."
            )
            raise table.error(problem, cells.name, rows[0])
    elif cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise table.error(f"Unknown label type: {cells.dtype}. Give one label a row.", cells.name)
    elif not (cells.dtype.is_integer() or cells.dtype == pl.Boolean):
        cells = cells.cast(pl.String) if is_text(cells) else as_text(cells)
        cells = cells.set(tidy(cells).is_null(), None)
    labels = cells.drop_nulls().unique().sort()
    if len(labels) > MAX_CLASSES:
        problem = (
            f"there are {len(labels):,} classes and the limit is {MAX_CLASSES:,}. "
            "Check that this is the target, or use regression."
        )
        raise table.error(problem, cells.name)
    codes = cells.replace_strict(labels, range(len(labels)), default=-1, return_dtype=pl.Int32)
    return codes.to_numpy(), labels.to_numpy()
