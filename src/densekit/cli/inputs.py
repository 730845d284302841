"""A file's rows as the inputs of a model of any kind."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densekit.spec.architecture import Array
from densekit.spec.record import Classes, Record
from densekit.spec.schema import Kind, Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.files import ReadOptions, load_table
from densekit.tables.table import counted, name_key
from densekit.tables.values import ANY_NUMBER


def load_rows(file: str, options: ReadOptions, as_text: Sequence[str] = ()) -> Table:
    """Columns that `as_text` may name keep their cells exactly as written."""
    keys = {name_key(part) for name in as_text for part in (name, *name.split(","))}
    table = load_table(file, options, lambda name: name_key(name) in keys)
    if not len(table):
        raise table.error("the table is empty: there are no rows below its header.")
    return table


def model_inputs(
    record: Record, table: Table, extras: Sequence[str]
) -> tuple[Columns | Array, list[str]]:
    """What a Predictor takes, and notices. `extras` are columns wanted for something else."""
    schema = record.schema or _array_schema(record)
    if not schema.named:
        table = table if len(table.names) == len(schema.columns) else table.without(extras)
        if len(table.names) != len(schema.columns):
            raise table.error(
                f"the model takes {counted(len(schema.columns), 'column')} by position, and the "
                f"table has {len(table.names)}. Give the columns of training, in the same order."
            )
    columns = read_columns(table, schema)
    if record.schema:
        return columns, columns.notices()
    matrix = np.array(columns.values).T
    if len(gaps := np.argwhere(np.isnan(matrix))):
        row, position = map(int, gaps[0])
        name = schema.columns[position].name if schema.named else table.names[position]
        raise table.error(f"the value is missing, and this {record.kind} needs all.", name, row)
    return matrix, []


def category_names(record: Record) -> list[str]:
    columns = record.schema.columns if record.schema else ()
    return [column.name for column in columns if column.kind is Kind.CATEGORY]


def input_names(record: Record) -> list[str]:
    """The column names that a model of arrays was fitted with, if it was fitted on a frame."""
    return [str(name) for name in record.details.get("feature_names_in_", ())]


def output_names(record: Record) -> list[str]:
    """The names of the training targets, if they had any."""
    target = record.target
    names = [target.name] if isinstance(target, Classes) else target.names if target else []
    return [name for name in names if name]


def _array_schema(record: Record) -> Schema:
    names = input_names(record)
    columns = [replace(ANY_NUMBER, name=name) for name in names or [""] * record.n_inputs]
    return Schema(tuple(columns), named=bool(names))
