"""The runs that a surrogate is fitted to, read from arrays, a frame or a file."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.engine.samples import checked_gradients
from densekit.errors import InputError
from densekit.messages import Notice, counted, left_out, listed, quoted
from densekit.prediction.inputs import input_matrix
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_COLUMNS
from densekit.spec.schema import MISSING_CODE, Column, Kind, Note, Schema
from densekit.tables import Table, infer_schema, read_columns
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Source
from densekit.tables.preparation.roles import Roles
from densekit.tables.preparation.training_set import TrainingSet, prepare
from densekit.tables.schema.categories import describe_category
from densekit.tables.schema.inference import schema_notices
from densekit.tables.table import joined, name_key
from densekit.validation import in_order

MAX_RUNS, MAX_INPUTS = 10_000, 200
_RUN_NAMES = {
    noun + ending
    for noun in ("run", "case", "sample", "sim", "simulation", "experiment", "trial", "designpoint")
    for ending in ("", "#", "number")
}
_LEAVE_OUT = "Leave the column out (--ignore in the command)"


@dataclass(frozen=True, eq=False)
class Runs:
    """Finite inputs X, (runs, inputs), and outputs Y, (runs, outputs), with their names.

    A category is one-hot in X. `rows` has each run's number as the user knows it.
    """

    X: Array
    Y: Array
    rows: Array
    inputs: Schema
    output_names: tuple[str, ...] = ()
    flat: bool = False  # One output, given with shape (runs,).
    notices: tuple[Notice, ...] = ()
    gradients: Array | None = None  # (runs, outputs, inputs), with NaN where unknown.

    def __post_init__(self) -> None:
        _check_count(len(self.X), MAX_RUNS, "runs", "Use TabularRegressor, or MLP with 'adam'.")
        _check_count(self.X.shape[1], MAX_INPUTS, "inputs or levels", "Leave some out.")
        _check_count(self.Y.shape[1], MAX_COLUMNS, "outputs", "Fit a model for each part.")
        if not np.ptp(self.X, axis=0).any():
            raise InputError(
                f"No input varies among the {counted(len(self.X), 'sample')}. "
                "Give runs at different inputs."
            )


def _check_count(count: int, limit: int, noun: str, remedy: str) -> None:
    if count > limit:
        raise InputError(
            f"A surrogate takes at most {limit:,} {noun}, and there are more. {remedy}"
        )


def runs_of_source(source: Source, roles: Roles, gradients: Any = None) -> Runs:
    """Read a file or a query, which is refused as soon as it proves too long."""
    chunks: list[Table] = []
    for chunk in source.chunks(Budget.of(None).chunk):
        chunks.append(chunk)
        _check_count(sum(map(len, chunks)), MAX_RUNS, "runs", "Use a tabular model.")
    table = joined(chunks, source.name) if chunks[1:] else chunks[0]
    return runs_of_table(table, roles, gradients)


def runs_of_table(X: Any, roles: Roles, gradients: Any = None) -> Runs:
    """Identifiers and constant text are left out. The rest must have a value in every row."""
    data = prepare(X, roles, "regression").complete("A surrogate")
    table, schema, target = data.features, data.schema, data.target
    schema = replace(schema, columns=tuple(_as_input(table, column) for column in schema.columns))
    columns = [column for column in schema.columns if column.kind is not Kind.IGNORED]
    if not columns:
        raise table.error("no column is left to be an input. Give numbers or categories.")
    inputs = replace(schema, columns=tuple(columns))
    used = table.without([c.name for c in schema.columns if c.kind is Kind.IGNORED])
    X = input_matrix(read_columns(used, inputs), used, "surrogate")
    notices = (*data.notices, *left_out(data.n_without_target), *schema_notices(schema))
    rows = np.array([table.row_number(row) for row in range(len(X))])
    if gradients is not None:
        gradients = _read_gradients(gradients, data, inputs)
    return Runs(X, target.values, rows, inputs, target.names, target.flat, notices, gradients)


def _read_gradients(given: Any, data: TrainingSet, inputs: Schema) -> Array:
    """Return the slopes by each input of the network. Those by a category's levels are unknown."""
    names = [column.name for column in inputs.columns]
    given = in_order(given, names) if inputs.named else given
    shape = len(data.present), data.target.values.shape[1], len(names)
    gradients = checked_gradients(given, shape, float, f" The inputs are {listed(names, 8)}.")
    is_number = [not column.has_codes for column in inputs.columns]
    gradients = np.where(is_number, gradients[data.present], np.nan)
    return gradients.repeat(list(map(len, inputs.one_hot_places)), axis=2)


def _as_input(table: Table, column: Column) -> Column:
    """Return the column as numbers, categories or ignored. Codes and true or false are numbers."""
    cells = table.frame[[column.name]]
    numbers_runs = name_key(column.name) in _RUN_NAMES and column.whole
    if numbers_runs and cells.n_unique() == len(cells):
        return Column(column.name, Kind.IGNORED, Note.RUN_NUMBER)
    if column.kind is Kind.DATE:
        raise table.error(f"a surrogate takes no dates. {_LEAVE_OUT}.", column.name)
    if column.kind is Kind.VECTOR:
        return Column(column.name, Kind.IGNORED, Note.NESTED)
    if column.kind is Kind.TEXT and not column.levels:
        return Column(column.name, Kind.IGNORED, Note.FREE_TEXT)
    if column.kind is Kind.TEXT:
        column = describe_category(cells.to_series())
    if column.kind is not Kind.CATEGORY:
        return column
    if len(column.levels) == 1:
        return Column(column.name, Kind.IGNORED, Note.ONE_VALUE)
    if column.note is Note.ASKED:
        return column
    with suppress(InputError):
        return infer_schema(replace(table, frame=cells), numeric=0).columns[0]
    codes = np.asarray(read_columns(cells, Schema((column,))).values[0])
    # The model would hold that run's text, and could learn nothing of the level but its output.
    if len(lone := np.flatnonzero((np.bincount(codes)[codes] == 1) & (codes != MISSING_CODE))):
        problem = (
            f"no other run has the category {quoted(cells[int(lone[0]), 0])}. Correct it, leave "
            "the column out, or name the column in --categorical (categorical= in Python)."
        )
        raise table.error(problem, column.name, int(lone[0]))
    return column
