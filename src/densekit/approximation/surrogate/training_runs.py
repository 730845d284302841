"""The runs that a surrogate is fitted to, read from arrays, a frame or a file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.messages import Notice, counted, left_out, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind, Note, Schema
from densekit.tables import Table, infer_schema, read_columns
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Source
from densekit.tables.preparation.roles import Roles
from densekit.tables.preparation.training_set import prepare
from densekit.tables.schema.inference import schema_notices
from densekit.tables.table import joined, name_key

MAX_RUNS, MAX_INPUTS, MAX_OUTPUTS = 10_000, 200, 100
_RUN_NAMES = {
    noun + ending
    for noun in ("run", "case", "sample", "sim", "simulation", "experiment", "trial", "designpoint")
    for ending in ("", "#", "number")
}
_LEAVE_OUT = "Leave the column out (--ignore in the command)"


@dataclass(frozen=True, eq=False)
class Runs:
    """Finite inputs X, (runs, inputs), and outputs Y, (runs, outputs), with their names."""

    X: Array
    Y: Array
    inputs: Schema
    output_names: tuple[str, ...] = ()
    flat: bool = False  # One output, given with shape (runs,).
    notices: tuple[Notice, ...] = ()

    def __post_init__(self) -> None:
        _check_count(len(self.X), MAX_RUNS, "runs", "Use TabularRegressor, or MLP with 'adam'.")
        _check_count(self.X.shape[1], MAX_INPUTS, "inputs", "Leave some out.")
        _check_count(self.Y.shape[1], MAX_OUTPUTS, "outputs", "Fit their principal components.")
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


def runs_of_source(source: Source, roles: Roles) -> Runs:
    """Read a file or a query, which is refused as soon as it proves too long."""
    chunks: list[Table] = []
    for chunk in source.chunks(Budget.of(None).chunk):
        chunks.append(chunk)
        _check_count(sum(map(len, chunks)), MAX_RUNS, "runs", "Use a tabular model.")
    table = joined(chunks, source.name) if chunks[1:] else chunks[0]
    return runs_of_table(table, roles)


def runs_of_table(X: Any, roles: Roles) -> Runs:
    """Identifiers and constant text are left out. The rest must have a number in every row."""
    data = prepare(X, roles, "regression")
    table, schema, target = data.features, data.schema, data.target
    schema = replace(schema, columns=tuple(_as_input(table, column) for column in schema.columns))
    columns = [column for column in schema.columns if column.kind is Kind.NUMBER]
    if not columns:
        raise table.error("no column is left to be an input. Give columns of numbers.")
    inputs = replace(schema, columns=tuple(columns))
    used = table.without([c.name for c in schema.columns if c.kind is Kind.IGNORED])
    X = np.array(read_columns(used, inputs).values).T
    if len(gaps := np.argwhere(np.isnan(X))):
        row, position = map(int, gaps[0])
        problem = "the value is missing or NaN. Fill it in, or leave this run out."
        raise table.error(problem, columns[position].name, row)
    notices = (*data.notices, *left_out(data.n_without_target), *schema_notices(schema))
    return Runs(X, target.values, inputs, target.names, target.flat, notices)


def _as_input(table: Table, column: Column) -> Column:
    """Return the column as numbers or as ignored. Codes and true or false are numbers too."""
    cells = table.frame[[column.name]]
    numbers_runs = name_key(column.name) in _RUN_NAMES and column.whole
    if numbers_runs and cells.n_unique() == len(cells):
        return Column(column.name, Kind.IGNORED, Note.RUN_NUMBER)
    if column.kind is Kind.DATE:
        raise table.error(f"a surrogate takes no dates. {_LEAVE_OUT}.", column.name)
    if column.kind is Kind.TEXT and not column.levels:
        return Column(column.name, Kind.IGNORED, Note.FREE_TEXT)
    if column.kind not in (Kind.CATEGORY, Kind.TEXT):
        return column
    if len(column.levels) == 1:
        return Column(column.name, Kind.IGNORED, Note.ONE_VALUE)
    try:
        return infer_schema(replace(table, frame=cells), numeric=0).columns[0]
    except InputError as error:
        raise table.error(
            f"a surrogate takes numbers, not text such as {quoted(column.levels[0])}. "
            f"{_LEAVE_OUT}, code it as numbers, or fit a tabular model.",
            column.name,
        ) from error
