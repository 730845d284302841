"""The one preparation of a table for training, whether it is a frame, a file or a stream's sample.

It sorts the columns into features, targets and other roles, leaves out the rows with no target,
and decides what every column means.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.schema import Kind, Schema
from densekit.tables.frames import as_frame
from densekit.tables.parse.conventions import is_text
from densekit.tables.parse.text import as_text
from densekit.tables.preparation.roles import (
    Role,
    RoleReader,
    Roles,
    RoleValues,
    are_names,
    require_length,
    split_names,
)
from densekit.tables.preparation.targets import Target, TaskName, read_target, target_columns
from densekit.tables.schema.columns import Columns, read_columns
from densekit.tables.schema.inference import describe_column, infer_schema, overrides
from densekit.tables.schema.sparse import NARROW, as_compressed, as_dense, sparse_schema
from densekit.tables.table import Table

_OVERRIDES = {
    "categorical": Kind.CATEGORY,
    "numeric": Kind.NUMBER,
    "ignore": Kind.IGNORED,
    "text": Kind.TEXT,
}
_MOST_LIKELY_CLASSES = 20  # More, with under two rows each, are probably the wrong column.


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows of a table that have a target."""

    present: Array  # Which of the given rows they are.
    features: Table
    matrix: Any  # The features as an array or a sparse matrix, if they came as one.
    schema: Schema
    target: Target
    reader: RoleReader
    roles: RoleValues

    @property
    def n_without_target(self) -> int:
        return len(self.present) - len(self.features)

    @property
    def notices(self) -> tuple[Notice, ...]:
        return *self.features.notes, *self.target.notices

    def complete(self, user: str) -> "TrainingSet":
        """Return only the rows that have every target, which `user` needs."""
        if (kept := self.target.is_whole).all():
            return self
        if not kept.any():
            raise InputError(f"{user} needs rows that have every target. Fit each target alone.")
        present, (weights, groups, times) = self.present.copy(), self.roles
        present[present] = kept
        groups = None if groups is None else groups.filter(kept)
        roles = RoleValues(weights[kept], groups, None if times is None else times[kept])
        matrix = None if self.matrix is None else self.matrix[kept]
        features, target = self.features.take(kept), self.target.take(kept)
        return TrainingSet(present, features, matrix, self.schema, target, self.reader, roles)

    def columns(self, schema: Schema) -> Columns:
        """An array is read as it is, so that its columns are views."""
        return read_columns(self.features if self.matrix is None else self.matrix, schema)


def prepare(X: Any, roles: Roles, task: TaskName | None) -> TrainingSet:
    """X is a `Table`, a frame, an array or a sparse matrix. With no `task`, the target decides."""
    if is_sparse(X):
        X = as_compressed(X) if X.shape[-1] > NARROW else as_dense(X)
    table = as_frame(np.zeros((X.shape[0], 1)) if is_sparse(X) else X)
    if is_sparse(X) and (given := [option for option, own in roles.overrides.items() if own]):
        raise InputError(f"{given[0]}= is not for a wide sparse matrix. Leave it out.")
    asked = overrides(table, *(split_names(table, roles.overrides.get(o)) for o in _OVERRIDES))

    table, targets = _with_time_as_text(table, roles), _target_names(table, roles)
    if ignored := [name for name in targets if asked.get(name) is Kind.IGNORED]:
        raise table.error("this is the target, so it cannot be ignored.", ignored[0])
    if task is None and targets[0] in asked:
        task = "regression" if asked[targets[0]] is Kind.NUMBER else "classification"
    target = read_target(_target_values(X, table, targets, task) if targets else roles.target, task)
    if table.names:  # A table without columns has no length, and is refused below.
        require_length(len(target.values), len(table), "y")
    present = target.present
    if task is None:
        _check_classes(table, target)

    taken = [*targets]
    for role, name in roles.others.items():
        if isinstance(name, str) and role is not Role.TIME:
            name = table.require(name, f"for {roles.option(role)}")
            taken += [name] if asked.get(name, Kind.IGNORED) is Kind.IGNORED else []
    features = table if present.all() else table.take(present)
    features = features.without(list(dict.fromkeys(taken))) if taken else features
    matrix = None
    if is_sparse(X) or (isinstance(X, np.ndarray) and not taken):
        matrix = X if present.all() else X[present]
    kinds = {
        option: [name for name, own in asked.items() if own is kind and name not in taken]
        for option, kind in _OVERRIDES.items()
    }
    reader = RoleReader.of(roles, table, present)
    schema = sparse_schema(matrix) if is_sparse(X) else infer_schema(features, **kinds)
    values = reader.read(table, present)
    return TrainingSet(present, features, matrix, schema, target.take(present), reader, values)


def read_more(
    X: Any,
    y: Any,
    schema: Schema,
    labels: Array | None,
    n_targets: int,
    name: str,
    multilabel: bool = False,
) -> tuple[Columns, Target, Array]:
    """Read the rows that have a target, by a schema and labels that other rows have fixed.

    `y` may name columns of X. `name` is y's, for errors. The last result is a mask of those rows.
    """
    task: TaskName = "regression" if labels is None and not multilabel else "classification"
    if are_names(y) and (targets := _target_names(table := as_frame(X), Roles.of(y, {}))):
        X, y = table.without(targets), _target_values(X, table, targets, task)
    columns, target = read_columns(X, schema), read_target(y, task)
    require_length(len(target.values), len(columns), name)
    if not len(columns) or (labels is None and target.values.shape[1:] != (n_targets,)):
        raise InputError(
            f"{name} has shape {target.values.shape}. Give rows like those trained on."
        )
    if labels is not None:
        target, new = target.recoded(labels)
        if new:
            problem = f"{name} has the class {quoted(new[0])}, which training lacks. Drop it."
            raise InputError(problem)
    return columns.take(target.present), target.take(target.present), target.present


def _with_time_as_text(table: Table, roles: Roles) -> Table:
    """A categorical type says that a column holds no dates, unless it is named as the time."""
    name = roles.others.get(Role.TIME)
    if not (isinstance(name, str) and (name := table.find(name)) and is_text(table.frame[name])):
        return table
    return replace(table, frame=table.frame.with_columns(as_text(table.frame[name])))


def _target_names(table: Table, roles: Roles) -> list[str]:
    """Return none if the target is given as values. A few different labels may look like names."""
    y = roles.target
    is_labels = isinstance(y, list | tuple) and len(y) == len(table) and not roles.is_command
    if not are_names(y) or (is_labels and not all(map(table.find, y))):
        return []
    return roles.targets_in(table)


def _target_values(X: Any, table: Table, names: list[str], task: TaskName | None) -> Any:
    """A frame's own column keeps the type of its labels."""
    if len(names) == 1 and names[0] in list(getattr(X, "columns", ())):
        return X[names[0]]
    return target_columns(table, names, task)


def _check_classes(table: Table, target: Target) -> None:
    n_classes, n_rows = 0 if target.labels is None else len(target.labels), target.present.sum()
    if n_classes > _MOST_LIKELY_CLASSES and 2 * n_classes > n_rows:
        raise table.error(
            f"{n_classes:,} different texts in {n_rows:,} rows are unlikely to be classes. Check "
            "that this is the target, and give --task classification or --task regression.",
            target.names[0],
        )


@dataclass(frozen=True, eq=False)
class TargetReader:
    """Reads the targets of any chunk of a table as those of its sample were read."""

    columns: Schema  # Of the quantities, or just the labels' name.
    codes: dict[str, int] | None  # By spelling, with -1 for a missing label.

    @classmethod
    def of(cls, sample: Table, data: TrainingSet) -> "TargetReader":
        """`data` is the prepared sample, which has a row for each spelling of a label."""
        targets = [sample.frame[name] for name in data.target.names]
        if data.target.labels is None:
            quantities = tuple(describe_column(sample, y, Kind.NUMBER) for y in targets)
            return cls(Schema(quantities), None)
        codes = np.full(len(sample), -1)
        codes[data.present] = data.target.values
        spelt = dict(zip(as_text(targets[0]).fill_null(""), codes.tolist(), strict=True))
        return cls(Schema((describe_column(sample, targets[0], Kind.IGNORED),)), spelt)

    def read(self, chunk: Table) -> tuple[Array, Array]:
        """Return a `Target`'s values, and whether each row has any."""
        if self.codes is None:
            values = np.column_stack(read_columns(chunk, self.columns).values)  # type: ignore[arg-type]
            return values, ~np.isnan(values).all(axis=1)
        name = chunk.require(self.columns.columns[0].name, "for the target")
        text = as_text(chunk.frame[name]).fill_null("")
        codes = text.replace_strict(self.codes, default=None, return_dtype=pl.Int32)
        if len(rows := codes.is_null().arg_true()):
            problem = f"{quoted(text[rows[0]])} is not one of the classes. Correct it."
            raise chunk.error(problem, name, rows[0])
        return codes.to_numpy(), codes.to_numpy() >= 0
