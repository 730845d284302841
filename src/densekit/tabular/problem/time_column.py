"""Which column tells the time that a fit was given."""

from dataclasses import replace

import numpy as np
import polars as pl

from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Note, Schema
from densekit.tables import Columns, Table
from densekit.tables.schema.inference import describe_column

_LEAST_CORRELATION = 0.99  # In rank, with the time, of a column that tells it.
_SAMPLE_ROWS = 2_000  # Enough for a rank correlation.


def with_time_kept(schema: Schema, table: Table, times: Array) -> Schema:
    """A time that counts the rows looks like an identifier, but a forecast needs it."""
    columns = list(schema.columns)
    for place, cells in enumerate(table.frame.get_columns()):
        if columns[place].note in (Note.IDENTIFIER, Note.REPEATED_IDENTIFIER):
            numbers = cells.cast(pl.Float64, strict=False).to_numpy()
            if np.array_equal(numbers, times, equal_nan=True):
                columns[place] = describe_column(table, cells, Kind.NUMBER)
    return replace(schema, columns=tuple(columns))


def with_time_marked(columns: Columns, time: Array | None) -> tuple[Columns, int | None]:
    """Mark the columns that rise with `time`, and return the place of the closest."""
    if time is None:
        return columns, None
    described, closeness = list(columns.schema.columns), {}
    for place, (column, values) in enumerate(zip(described, columns.values, strict=True)):
        if values is not None and column.kind in (Kind.NUMBER, Kind.DATE):
            is_same = np.array_equal(values, time, equal_nan=True)
            if (own := is_same + rank_correlation(values, time)) > _LEAST_CORRELATION:
                described[place], closeness[place] = replace(column, is_time=True), own
    schema = replace(columns.schema, columns=tuple(described))
    return replace(columns, schema=schema), max(closeness, key=closeness.__getitem__, default=None)


def time_hint(schema: Schema, has_time: bool, is_quantity: bool) -> list[Notice]:
    """Return a hint for a fit that has dates and no `time`, or a time that is in no column."""
    if has_time:
        text = "No column in use tells the time, so no trend can be carried on."
        is_lost = is_quantity and not any(column.is_time for column in schema.columns)
        return [Notice(f"{text} Add one to forecast.")] if is_lost else []
    return [
        Notice(
            f"Column {quoted(column.name)} holds dates. To predict later dates, name it with "
            "--time (time= in Python), so that the score is measured on the latest rows."
        )
        for column in schema.columns
        if column.kind is Kind.DATE
    ][:1]


def rank_correlation(a: Array, b: Array) -> float:
    """Spearman's, on a sample of the rows that have both values; 0 if either is constant."""
    rows = np.flatnonzero(~np.isnan(a + b))
    rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    ranks = np.array([np.searchsorted(np.sort(x[rows]), x[rows]) for x in (a, b)])
    return float(np.corrcoef(ranks)[0, 1]) if len(rows) and ranks.max(axis=1).all() else 0.0
