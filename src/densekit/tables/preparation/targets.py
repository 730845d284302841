"""What a model is to predict: numbers, or labels in their own type, and which rows have one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.limits import MAX_CLASSES
from densekit.spec.schema import FIRST_LEVEL_CODE, Column, Kind
from densekit.tables.cells import (
    Cells,
    as_array,
    as_cells,
    is_arrow_array,
    is_arrow_backed,
    is_from,
    plain,
    unpack,
)
from densekit.tables.frames import as_frame, as_series
from densekit.tables.parse.conventions import finite, is_text, read_values
from densekit.tables.parse.text import as_text, find_levels, null_missing, spelling, strip
from densekit.tables.parse.times import from_seconds
from densekit.tables.schema.categories import CategoryReader
from densekit.tables.schema.inference import recognise
from densekit.tables.table import Table

TaskName = Literal["classification", "regression"]
_MOST_NUMBERED_CLASSES = 10
_MOST_DOUBTFUL_VALUES = 30  # A target with more whole numbers is plainly a quantity.
_PLAIN_INTEGER = r"^-?(0|[1-9][0-9]{0,14})(\.0+)?$"


@dataclass(frozen=True, eq=False)
class Target:
    """For labels, `values` has int32 codes, -1 if missing; for numbers, (rows, targets) float64.

    If `multilabel`, the numbers are 1 where a column's label applies and 0 where it does not.
    """

    values: Array
    present: Array  # Whether each row has any target.
    labels: Array | None
    names: tuple[str, ...] = ()
    flat: bool = True
    notices: tuple[Notice, ...] = ()  # Choices made where the values left a doubt.
    multilabel: bool = False

    @property
    def task(self) -> TaskName:
        return "classification" if self.labels is not None or self.multilabel else "regression"

    @property
    def is_whole(self) -> Array:
        """Whether each row has every target."""
        gaps = np.isnan(self.values).reshape(len(self.values), -1)
        return np.asarray(self.present & ~gaps.any(axis=1))

    def take(self, rows: Array) -> "Target":
        return replace(self, values=self.values[rows], present=self.present[rows])

    def in_order(self, names: Sequence[str]) -> "Target":
        """Put several targets in the order of these names, if they have just those."""
        if len(names) < 2 or sorted(names) != sorted(self.names):
            return self
        places = list(map(self.names.index, names))
        return replace(self, values=self.values[:, places], names=tuple(names))

    def recoded(self, labels: Array) -> tuple["Target", list[Any]]:
        """This target with the codes of known `labels`, and those of its own that they lack.

        A row with such a label gets the code -1, as a missing one does, but stays `present`.
        """
        assert self.labels is not None
        positions = positions_among(self.labels, labels)
        occurs = np.bincount(self.values[self.present], minlength=len(positions)) > 0
        unknown = self.labels[occurs & (positions < 0)]
        values = np.append(positions, np.int32(-1))[self.values]
        own = list(unknown) if unknown.dtype.kind in "mM" else unknown.tolist()
        return replace(self, values=values, labels=labels), own


def read_target(y: Any, task: TaskName | None = None) -> Target:
    """Labels are taken as they are given. If `task` is None, the values decide it."""
    if isinstance(y, Target):
        return y
    table, flat, given = _as_table(y)
    names = tuple(table.names) if table.named else ()
    columns = table.frame.get_columns()
    if not columns:
        raise table.error("the target has no columns.")
    is_quantity = (task or _infer_task(columns)) == "regression"
    if is_quantity or len(columns) > 1:
        read = _quantities if is_quantity else _flags
        values = np.column_stack([read(table, cells) for cells in columns])
        present = ~np.isnan(values).all(axis=1)
        target = Target(values, present, None, names, flat, multilabel=not is_quantity)
    else:
        codes, labels = encode_labels(table, columns[0], given)
        target = Target(codes, codes >= 0, labels, names, flat)
    if len(table) and not target.present.any():
        raise table.error("no row has a target: every value is missing or NaN.", table.names[0])
    return target if task else replace(target, notices=_task_notices(columns, target.task))


def target_columns(table: Table, names: list[str], task: TaskName | None) -> Table:
    """A table's target columns. In CSV and workbooks, text becomes numbers or labels spelt one way.

    Labels from anywhere else stay exactly as they are.
    """
    given = replace(table, frame=table.frame[names])
    if table.typed and task == "classification":
        return given
    columns = []
    for cells in given.frame:
        if cells.dtype == pl.String:
            cells = _from_text(table, strip(cells), task).alias(cells.name)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
            if ((cells % 1 == 0) & (cells.abs() < 2**53)).all():
                cells = cells.cast(pl.Int64)  # So that a class is 1, not 1.0.
        columns.append(cells)
    are_labels = table.typed and (task or _infer_task(columns)) == "classification"
    return given if are_labels else replace(table, frame=pl.DataFrame(columns))


def _from_text(table: Table, text: pl.Series, task: TaskName | None) -> pl.Series:
    if task is None and (found := recognise(table, text)):
        kind, values = found
        return from_seconds(values.series, values.zone) if kind is Kind.DATE else values.series
    if task == "regression" or null_missing(text).str.contains(_PLAIN_INTEGER).all():
        return read_values(table, text, is_target=True).series
    return text.replace_strict(
        find_levels(text, zeros_matter=True), default=None, return_dtype=pl.String
    )


def _as_table(y: Any) -> tuple[Table, bool, Cells]:
    """The target as a table, whether it is flat, and its first column as it was given."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, Table):
        return y, len(y.names) == 1, y.frame.to_series() if y.names else None
    y, name = y.toarray() if is_sparse(y) else y, getattr(y, "name", None)
    is_frame = isinstance(y, Mapping | pl.LazyFrame) or hasattr(y, "columns")
    if not (is_frame or hasattr(y, "isna") or isinstance(y, pl.Series) or is_arrow_array(y)):
        y = as_array(y)
    if not is_frame and getattr(y, "ndim", 1) == 1:
        named = isinstance(name, str) and name != ""
        cells = as_cells(y, "y")
        return Table(as_series(cells, str(name) if named else "y").to_frame(), named), True, cells
    y = y.collect() if isinstance(y, pl.LazyFrame) else y
    table, columns = as_frame(y), unpack(y).columns
    if len(columns) == 1:  # Numbered labels stay numbers, even if declared as a category.
        table = replace(table, frame=as_series(columns[0], table.names[0]).to_frame())
    return table, False, columns[0] if columns else None


def _infer_task(columns: list[pl.Series]) -> TaskName:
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


def _task_notices(columns: list[pl.Series], task: TaskName) -> tuple[Notice, ...]:
    """A few whole numbers may be counts or classes, whichever they were taken for."""
    cells = columns[0]
    if len(columns) > 1 or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return ()
    numbers = cells.drop_nulls().cast(pl.Float64, strict=False).drop_nans()
    values = numbers.unique()
    if values.has_nulls() or (values % 1 != 0).any():
        return ()
    if task == "classification":
        is_doubtful = len(values) > 2 or not values.is_in([-1.0, 0.0, 1.0]).all()
        choice, other = "classes", "a count or another quantity, give --task regression"
    else:
        is_doubtful = 1 < len(values) <= min(_MOST_DOUBTFUL_VALUES, len(numbers) / 2)
        choice, other = "a quantity", "classes, give --task classification"
    text = (
        f"The target {quoted(cells.name)} has {len(values):,} different whole numbers, which were "
        f"taken as {choice}. If they are {other}."
    )
    return (Notice(text),) if is_doubtful else ()


def _quantities(table: Table, cells: pl.Series) -> Array:
    if isinstance(cells.dtype, pl.Date | pl.Datetime):
        raise table.error("dates cannot be a target. Predict a number of days.", cells.name)
    values = read_values(table, cells, is_target=True).series
    return finite(table, cells.name, values.to_numpy())


def _flags(table: Table, cells: pl.Series) -> Array:
    with suppress(InputError):
        values = read_values(table, cells).series.to_numpy()
        if np.isin(values[~np.isnan(values)], (0, 1)).all():
            return values
    problem = (
        "with several targets, a classifier takes one column for each label, of 0 and 1 or true "
        "and false. For targets with other classes, fit a model for each."
    )
    raise table.error(problem, cells.name)


def encode_labels(table: Table, cells: pl.Series, given: Cells) -> tuple[Array, Array]:
    """Each row's int32 code, -1 if missing, and the sorted labels in the type of `given`.

    `given` is the column as the user passed it, and `cells` the same as a Series.
    """
    cells = _checked(table, cells)
    firsts = cells.arg_unique()
    firsts = firsts.filter(cells.gather(firsts).is_not_null())
    if len(firsts) > MAX_CLASSES:
        problem = (
            f"there are {len(firsts):,} classes and the limit is {MAX_CLASSES:,}. "
            "Check that this is the target, or use regression."
        )
        raise table.error(problem, cells.name)
    firsts = firsts.gather(cells.gather(firsts).arg_sort())
    labels = _labels_at(firsts.to_numpy(), cells, given)
    with suppress(TypeError):  # Labels of mixed types keep the order of their texts.
        order = np.argsort(labels, kind="stable")
        labels, firsts = labels[order], firsts.gather(order)
    numbers = pl.Series(np.arange(len(labels), dtype=np.int32))
    codes = cells.replace_strict(cells.gather(firsts), numbers, default=-1, return_dtype=pl.Int32)
    return codes.to_numpy(), labels


def _checked(table: Table, cells: pl.Series) -> pl.Series:
    """The cells with null for every missing label."""
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise table.error(f"Unknown label type: {cells.dtype}. Give one label a row.", cells.name)
    if is_text(cells) or cells.dtype == pl.Null:
        text = cells.cast(pl.String)
        return text.set(strip(text).is_null(), None)
    if cells.dtype.is_float():
        cells = cells.cast(pl.Float64).fill_nan(None)
        finite(table, cells.name, cells.to_numpy())
        if len(rows := (cells % 1 != 0).arg_true()):
            problem = (
                f"Unknown label type: continuous. {quoted(cells[rows[0]])} is not a class. "
                "Use regression, or write the labels as text."
            )
            raise table.error(problem, cells.name, rows[0])
    return cells


def _labels_at(rows: Array, cells: pl.Series, given: Cells) -> Array:
    """NumPy's own types where they hold the labels, and otherwise the objects themselves."""
    if is_from("pandas", given, "Categorical"):
        given, cells = as_cells(given.categories, "")[given.codes[rows]], cells.gather(rows)
        rows = np.arange(len(rows))
    if isinstance(given, np.ndarray) and given.dtype.kind in "biufmM":
        labels: Array = given[rows]
        return labels
    if isinstance(given, pl.Series) or is_arrow_array(given) or is_arrow_backed(given):
        is_own = isinstance(given, pl.Series) and given.dtype.is_float()
        found = (given if is_own else cells).gather(rows)
        if found.dtype != pl.Decimal and getattr(found.dtype, "time_zone", None) is None:
            return found.to_numpy()
        values = found.to_list()
    elif isinstance(getattr(given, "dtype", None), np.dtype) and given.dtype.kind in "mM":
        return np.asarray(given)[rows]
    else:
        values = [given[row] for row in rows.tolist()]
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        numbers = np.array(values)
        if numbers.dtype.kind in "biufm":
            return numbers
    if values and all(isinstance(value, np.datetime64) for value in values):
        return np.array(values)
    objects = (value.item() if isinstance(value, np.generic) else value for value in values)
    return np.fromiter(objects, object, len(values))


def positions_among(labels: Array, known: Array) -> Array:
    """Each label's int32 position among the known ones, or -1.

    Labels match by value, or else as the spellings of a category do. So the text of a file finds
    labels of any type.
    """
    values = list(map(plain, known))
    by_value = {value: position for position, value in enumerate(values)}
    by_text = {str(label): position for position, label in enumerate(known)}
    levels = tuple(spelling(value) or "" for value in values)
    reader = CategoryReader(Column("", Kind.CATEGORY, levels=levels))

    def position(label: Any) -> int:
        value = plain(label)
        found = by_value.get(value, by_text.get(str(label)))
        return max(reader.code(spelling(value)) - FIRST_LEVEL_CODE, -1) if found is None else found

    return np.array([position(label) for label in labels], np.int32)


def as_column(predictions: Array) -> pl.Series:
    """Predictions in a type that every format can write. Labels that have none become text."""
    if predictions.dtype.kind in "biufU" or predictions.dtype == "M8[D]":
        return pl.Series(predictions)
    column = as_series(predictions)
    return as_text(column) if column.dtype == pl.Duration else column
