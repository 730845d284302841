"""A file's rows as the inputs of a model of any kind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from densekit.messages import Notice, counted
from densekit.spec.arrays import Array
from densekit.spec.details import DropInDetails
from densekit.spec.record import Classes, Record
from densekit.spec.schema import Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.io.joining import few_notes
from densekit.tables.io.memory import Budget, Limit
from densekit.tables.io.sources import Files, ahead
from densekit.tables.parse.conventions import ANY_NUMBER
from densekit.tables.schema.columns import DriftTally


class Pieces:
    """Reads the files in order, and gathers what there is to say about them."""

    def __init__(self, files: Files, memory_limit: Limit, record: Record) -> None:
        self._files, self._size, self._record = files, Budget.of(memory_limit).piece, record
        self._doubts = DriftTally()
        self.notes: tuple[Notice, ...] = ()
        self.n_rows = 0

    def __iter__(self) -> Iterator[Table]:
        for table in ahead(self._files.pieces(self._size)):
            self.notes = few_notes([*self.notes, *table.notes])
            self.n_rows += len(table)
            yield table

    def inputs(self, table: Table, extras: Sequence[str]) -> Columns | Array:
        """What a Predictor takes. `extras` are columns wanted for something else."""
        inputs = _model_inputs(self._record, table, extras)
        if isinstance(inputs, Columns):
            self._doubts.add(inputs)
        return inputs

    def notices(self) -> list[str]:
        return [notice.text for notice in self._doubts.notices()]


def _model_inputs(record: Record, table: Table, extras: Sequence[str]) -> Columns | Array:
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
        return columns
    matrix = np.array(columns.values).T
    if len(gaps := np.argwhere(np.isnan(matrix))):
        row, position = map(int, gaps[0])
        name = schema.columns[position].name if schema.named else table.names[position]
        raise table.error(f"the value is missing, and this {record.kind} needs all.", name, row)
    return matrix


def input_names(record: Record) -> list[str]:
    """The column names that a model of arrays was fitted with, if it was fitted on a frame."""
    attributes = record.details.attributes if isinstance(record.details, DropInDetails) else {}
    return [str(name) for name in attributes.get("feature_names_in_", ())]


def output_names(record: Record) -> list[str]:
    """The names of the training targets, if they had any."""
    target = record.target
    names = [target.name] if isinstance(target, Classes) else target.names if target else []
    return [name for name in names if name]


def _array_schema(record: Record) -> Schema:
    names = input_names(record)
    columns = [replace(ANY_NUMBER, name=name) for name in names or [""] * record.n_inputs]
    return Schema(tuple(columns), named=bool(names))
