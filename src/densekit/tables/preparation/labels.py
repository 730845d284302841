"""A classifier's labels: found in a column, kept in their own type, and matched with known ones."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import quoted
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_CLASSES
from densekit.spec.schema import FIRST_LEVEL_CODE, Column, Kind
from densekit.tables.cells import Cells, as_cells, is_arrow_array, is_arrow_backed, is_from, plain
from densekit.tables.frames import as_series
from densekit.tables.parse.conventions import finite, is_text
from densekit.tables.parse.text import as_text, spelling, strip
from densekit.tables.schema.categories import CategoryReader
from densekit.tables.table import Table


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
