"""A table's columns sorted into features, targets, weights, groups and times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.schema import MISSING_CODE, Column, Kind, Schema
from densekit.tables.frames import as_frame
from densekit.tables.schema.columns import read_columns
from densekit.tables.schema.inference import describe_column, infer_schema
from densekit.tables.schema.targets import Target, TaskName, read_target, target_columns
from densekit.tables.table import Selection, Table

_ARGUMENTS = {"weight": "sample_weight", "group": "groups", "time": "time"}
Names = Sequence[str | int]


@dataclass(frozen=True)
class Roles:
    """Column names as the user gave them, to the command or to `fit`."""

    target: Names
    categorical: Names = ()
    numeric: Names = ()
    ignore: Names = ()
    text: Names = ()
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    is_command: bool = False

    @classmethod
    def of(cls, target: Any, overrides: Mapping[str, Selection], **others: Any) -> "Roles":
        """Take the arguments of `fit`. `others` are sample_weight, groups and time."""
        if not (are_names(target) and all(isinstance(n, str | None) for n in others.values())):
            raise InputError(
                "With this kind of table, the target, sample_weight, groups and time are names of "
                'its columns, as in fit("sales.csv", "price").'
            )
        given: dict[str, Any] = {role: _listed(names) for role, names in overrides.items()}
        given |= {role: others[argument] for role, argument in _ARGUMENTS.items()}
        return cls(_listed(target), **given)

    def option(self, role: str) -> str:
        """What the user calls this role."""
        return f"--{role}" if self.is_command else _ARGUMENTS.get(role, role)

    def targets_in(self, table: Table) -> list[str]:
        return column_names(table, self.target, self.option("target"))

    def others_in(self, table: Table) -> dict[str, str]:
        """The columns for "weight", "group" and "time", where there are any."""
        given = {role: name for role in _ARGUMENTS if (name := getattr(self, role)) is not None}
        return {role: table.require(n, f"for {self.option(role)}") for role, n in given.items()}

    @property
    def texts(self) -> list[str]:
        """The columns whose cells must be kept as they were written."""
        names = *self.target, *self.categorical, *self.text, self.group
        return [name for name in names if isinstance(name, str)]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A table whose columns have been given their roles."""

    table: Table  # The rows that have a target.
    present: Array  # Which rows those were.
    features: Table
    y: Table
    target: Target
    schema: Schema
    fit_arguments: dict[str, Array]


def are_names(y: Any) -> bool:
    """A list of texts could also be labels, but those repeat."""
    texts = [y] if isinstance(y, str) else y if isinstance(y, list | tuple) else []
    return all(isinstance(text, str) for text in texts) and 0 < len(set(texts)) == len(texts)


def _listed(selection: Selection) -> tuple[str | int, ...]:
    if selection is None:
        return ()
    return (selection,) if isinstance(selection, str | int) else tuple(selection)


def split_frame(
    X: Any, y: Any, arguments: Mapping[str, Any], overrides: Mapping[str, Selection]
) -> tuple[Any, Any, dict[str, Any]]:
    """Take the columns that `y` and the arguments of `fit` name out of a frame, as from a file."""
    named = {key: name for key, name in arguments.items() if isinstance(name, str)}
    if not (named or are_names(y)):
        return X, y, dict(arguments)
    table, taken = as_frame(X), []
    if isinstance(y, str) or (are_names(y) and all(map(table.find, y))):
        taken = table.select(y, "for the target")
        # The frame's own column keeps the type of its labels.
        own = len(taken) == 1 and taken[0] in list(getattr(X, "columns", ()))
        y = X[taken[0]] if own else replace(table, frame=table.frame[taken])
    kept = {n for names in overrides.values() for n in _listed(names)}
    values = dict(arguments)
    for key, name in named.items():
        found = table.require(name, f"for {key}")
        values[key] = table.frame[found]
        if key != "time" and not kept & {name, found}:
            taken.append(found)
    return (table.without(taken) if taken else X), y, values


def column_names(table: Table, given: Names | None, option: str) -> list[str]:
    """The columns named by a repeatable option, each use of which may list several with commas."""
    names: list[str | int] = []
    for name in given or []:
        names += name.split(",") if isinstance(name, str) and not table.find(name) else [name]
    return list(dict.fromkeys(table.select(names, f"for {option}")))


def prepare(table: Table, roles: Roles, task: TaskName | None) -> TrainingSet:
    targets = roles.targets_in(table)
    overrides = {
        role: column_names(table, getattr(roles, role), roles.option(role))
        for role in ("categorical", "numeric", "text", "ignore")
    }
    if clash := set(targets) & set(overrides["ignore"]):
        raise table.error("this is the target, so it cannot be ignored.", min(clash))
    if task is None and targets[0] in overrides["categorical"] + overrides["numeric"]:
        task = "regression" if targets[0] in overrides["numeric"] else "classification"
    y = target_columns(table, targets, task)
    target = read_target(y, task)
    if not (present := target.present).all():
        table, y, target = table.take(present), y.take(present), target.take(present)
    _check_classes(y, target, inferred=task is None)

    arguments, others = {}, list(targets)
    for role, name in roles.others_in(table).items():
        column = role_column(table, name, role)
        arguments[_ARGUMENTS[role]] = complete_column(table, column, role, roles)
        is_kept = any(name in overrides[kind] for kind in ("categorical", "numeric", "text"))
        if role != "time" and not is_kept:
            others.append(name)
    features = table.without(others)
    overrides = {key: [n for n in names if n not in others] for key, names in overrides.items()}
    schema = infer_schema(features, **overrides)
    return TrainingSet(table, present, features, y, target, schema, arguments)


def _check_classes(y: Table, target: Target, inferred: bool) -> None:
    n_classes = 0 if target.labels is None else len(target.labels)
    if inferred and n_classes > 20 and 2 * n_classes > len(y):
        raise y.error(
            f"{n_classes:,} different texts in {len(y):,} rows are unlikely to be classes. Check "
            "that this is the target, and give --task classification or --task regression.",
            y.names[0],
        )


def role_column(table: Table, name: str, role: str) -> Column:
    cells = table.frame[name]
    column = describe_column(table, cells, Kind.CATEGORY if role == "group" else None)
    if role != "group" and column.kind is not Kind.DATE:
        column = describe_column(table, cells, Kind.NUMBER)
    return column


def complete_column(table: Table, column: Column, role: str, roles: Roles) -> Array:
    """Return a column's values, which every row must have, or its groups' codes, NaN for none."""
    [values] = read_columns(table, Schema((column,))).values
    if values is None:
        raise table.error(f"the column for {roles.option(role)} is empty.", column.name)
    if role == "group":
        return np.where(values == MISSING_CODE, np.nan, values)
    unusable = np.isnan(values)
    if role == "weight":
        unusable |= values < 0
    if unusable.any():
        wanted = "a weight of 0 or more" if role == "weight" else f"a {role}"
        problem = f"{roles.option(role)} needs {wanted} in every row."
        raise table.error(problem, column.name, int(unusable.argmax()))
    return values
