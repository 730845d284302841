"""New rows, from a frame or in chunks from files, as the inputs of a model of any kind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from densekit.messages import Notice, counted, listed
from densekit.prediction.drift import ShiftTally
from densekit.spec.arrays import Array
from densekit.spec.details import DropInDetails, SurrogateDetails
from densekit.spec.record import Classes, Record
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.io.memory import Budget, Limit
from densekit.tables.io.sources import Source, ahead, is_source, open_source
from densekit.tables.parse.conventions import ANY_NUMBER
from densekit.tables.schema.columns import DoubtTally, category_names
from densekit.tables.table import few_notes

_BYTES_PER_OUTPUT = 32  # An output is held in several forms before it is written.


class InputReader:
    """Reads rows for a model, and gathers what there is to say about them."""

    def __init__(self, record: Record, memory_limit: Limit = None) -> None:
        self._record, self._memory_limit = record, memory_limit
        self._doubts, self._shifts = DoubtTally(), ShiftTally(record)
        self._notes: tuple[Notice, ...] = ()
        self.n_rows = 0

    @property
    def texts(self) -> list[str]:
        """The columns of a file that must be read as they were written."""
        return category_names(self._record.schema or array_schema(self._record))

    def read(self, X: Any) -> Iterator[Any]:
        """Yield what a `Predictor` takes, for whatever a tabular model's `predict` does."""
        schema = self._record.schema
        assert schema is not None
        if is_source(X):
            yield from map(self.inputs, self.tables(open_source(X, self.texts)))
        else:
            yield self._tallied(read_columns(X, schema))

    def tables(self, source: Source, most_rows: int | None = None) -> Iterator[Table]:
        """Yield the rows in order, so few at a time that their outputs keep to the limit too."""
        size = Budget.of(self._memory_limit).chunk
        fitting = max(size // (_BYTES_PER_OUTPUT * self._record.n_outputs), 1)
        most_rows = min(most_rows or fitting, fitting)
        for table in ahead(source.chunks(size)):
            self._notes = few_notes([*self._notes, *table.notes])
            self.n_rows += len(table)
            if (n_parts := -(-len(table) // most_rows)) > 1:
                yield from map(table.take, np.array_split(np.arange(len(table)), n_parts))
            else:
                yield table

    def inputs(self, table: Table, extras: Sequence[str] = ()) -> Columns | Array:
        """Return what a `Predictor` takes. `extras` are columns wanted for something else."""
        schema = self._record.schema or array_schema(self._record)
        if not schema.named:
            table = table if len(table.names) == len(schema.columns) else table.without(extras)
            if len(table.names) != len(schema.columns):
                raise table.error(
                    f"the model takes {counted(len(schema.columns), 'column')} by position, and "
                    f"the table has {len(table.names)}. Give those of training, in the same order."
                )
        columns = self._tallied(read_columns(table, schema))
        return columns if self._record.schema else input_matrix(columns, table, self._record.kind)

    def notices(self) -> list[Notice]:
        return [*self._notes, *self._doubts.notices(), *self._shifts.notices()]

    def _tallied(self, columns: Columns) -> Columns:
        self._doubts.add(columns)
        if self._record.schema:
            self._shifts.add(columns)
        return columns


def input_matrix(columns: Columns, table: Table, kind: str) -> Array:
    """Return the inputs of a model of arrays. A category becomes one input for each level."""
    schema, parts = columns.schema, []
    for place, (column, values) in enumerate(zip(schema.columns, columns.values, strict=True)):
        assert values is not None
        name = column.name if schema.named else table.names[place]
        if (gaps := values == MISSING_CODE if column.has_codes else np.isnan(values)).any():
            problem = f"the value is missing or NaN, and this {kind} needs all. Fill it in."
            raise table.error(problem, name, int(gaps.argmax()))
        if column.has_codes:
            if (unseen := values == UNSEEN_CODE).any():
                problem = f"training had no such category. Give one of {listed(column.levels, 8)}."
                raise table.error(problem, name, int(unseen.argmax()))
            values = values[:, None] == np.arange(FIRST_LEVEL_CODE, column.n_codes)
        parts.append(values)
    return np.column_stack(parts).astype(float, copy=False)


def joined(results: list[Array]) -> Array:
    """Concatenate the chunks' results, and empty the list as it goes so that none is held twice."""
    if len(results) == 1:
        return results.pop()
    end = sum(map(len, results))
    out = np.empty((end, *results[0].shape[1:]), results[0].dtype)
    while results:
        last = results.pop()
        out[end - len(last) : end] = last
        end -= len(last)
    return out


def output_names(record: Record) -> list[str]:
    """The names of the training targets, if they had any."""
    target = record.target
    if isinstance(target, Classes) and target.multilabel and record.schema:
        return [label for label in target.labels.tolist() if isinstance(label, str)]
    names = [target.name] if isinstance(target, Classes) else target.names if target else []
    return [name for name in names if name]


def array_schema(record: Record) -> Schema:
    """The columns of a model of arrays. They are named if it was fitted on a frame."""
    if isinstance(record.details, SurrogateDetails):
        return record.details.inputs
    attributes = record.details.attributes if isinstance(record.details, DropInDetails) else {}
    named = [replace(ANY_NUMBER, name=str(n)) for n in attributes.get("feature_names_in_", ())]
    return Schema(tuple(named or [replace(ANY_NUMBER, name="")] * record.n_inputs), bool(named))
