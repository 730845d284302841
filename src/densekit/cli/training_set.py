"""A file's columns sorted into features, targets, weights, groups and times."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from densekit.cli.describe import column_facts, say_columns
from densekit.cli.options import column_names
from densekit.cli.output import say, warn
from densekit.spec.architecture import Array
from densekit.spec.schema import MISSING_CODE, Kind, Schema
from densekit.tables import Table, Target, find_giveaways, infer_schema, read_columns, read_target
from densekit.tables.inference import describe_column
from densekit.tables.table import counted, listed
from densekit.tables.targets import Task, target_columns


@dataclass(frozen=True)
class Roles:
    """Column names as the user gave them."""

    target: list[str]
    categorical: list[str] | None
    numeric: list[str] | None
    ignore: list[str] | None
    group: str | None
    time: str | None
    weight: str | None


@dataclass(frozen=True, eq=False)
class TrainingSet:
    features: Table
    y: Table
    target: Target
    schema: Schema
    overrides: dict[str, list[str]]
    fit_arguments: dict[str, Array]
    n_without_target: int
    warnings: list[str]

    def facts(self) -> dict[str, Any]:
        return {
            "task": self.target.task,
            "target": self.y.names,
            "classes": self.target.labels,
            "rows": len(self.features),
            "rows_without_target": self.n_without_target,
            "columns": column_facts(self.schema),
            "notices": [*self.features.notes, *self.warnings],
        }


def prepare(table: Table, roles: Roles, task: Task | None) -> TrainingSet:
    targets = column_names(table, roles.target, "--target")
    overrides = {
        option: column_names(table, getattr(roles, option), f"--{option}")
        for option in ("categorical", "numeric", "ignore")
    }
    if clash := set(targets) & set(overrides["ignore"]):
        raise table.error("this is the target, so it cannot be ignored.", min(clash))
    if task is None and targets[0] in overrides["categorical"] + overrides["numeric"]:
        task = "regression" if targets[0] in overrides["numeric"] else "classification"
    y = target_columns(table, targets, task)
    target = read_target(y, task)
    if n_without := int(np.count_nonzero(~target.present)):
        table, y = table.take(target.present), y.take(target.present)
        target = target.take(target.present)
    _check_classes(y, target, inferred=task is None)

    arguments, others = {}, list(targets)
    for option, argument in (("weight", "sample_weight"), ("group", "groups"), ("time", "time")):
        if (given := getattr(roles, option)) is not None:
            name = table.require(given, f"for --{option}")
            arguments[argument] = _complete_column(table, name, option)
            if option != "time" and name not in overrides["categorical"] + overrides["numeric"]:
                others.append(name)
    features = table.without(others)
    overrides = {key: [n for n in names if n not in others] for key, names in overrides.items()}
    schema = infer_schema(features, **overrides)
    giveaways = find_giveaways(read_columns(features, schema), schema, target)
    return TrainingSet(features, y, target, schema, overrides, arguments, n_without, giveaways)


def announce(data: TrainingSet, aside: bool) -> None:
    """Print every decision before the wait for training, so that a wrong one costs no time."""
    say(f"{data.features.source}: training on {counted(len(data.features), 'row')}.", aside=aside)
    for note in data.features.notes:
        say(note, aside=aside)
    if data.n_without_target:
        say(f"Left out {counted(data.n_without_target, 'row')} without a target.", aside=aside)
    labels = data.target.labels
    among = "" if labels is None else f" among {listed(labels.tolist(), 5)}"
    say(f"Target: {listed(data.y.names, 5)}, {data.target.task}{among}.", aside=aside)
    say(aside=aside)
    say_columns(data.schema, aside=aside)
    for message in data.warnings:
        warn(message)


def _check_classes(y: Table, target: Target, inferred: bool) -> None:
    n_classes = 0 if target.labels is None else len(target.labels)
    if inferred and n_classes > 20 and 2 * n_classes > len(y):
        raise y.error(
            f"{n_classes:,} different texts in {len(y):,} rows are unlikely to be classes. Check "
            "that this is the target, and give --task classification or --task regression.",
            y.names[0],
        )


def _complete_column(table: Table, name: str, option: str) -> Array:
    """A column's values, or a group's codes, which must be there for every row."""
    cells = table.frame[name]
    column = describe_column(table, cells, Kind.CATEGORY if option == "group" else None)
    if option != "group" and column.kind is not Kind.DATE:
        column = describe_column(table, cells, Kind.NUMBER)
    [values] = read_columns(table, Schema((column,))).values
    if values is None:
        raise table.error(f"the column for --{option} is empty.", name)
    unusable = values == MISSING_CODE if option == "group" else np.isnan(values)
    if option == "weight":
        unusable |= values < 0
    if unusable.any():
        wanted = "a weight of 0 or more" if option == "weight" else f"a {option}"
        raise table.error(f"--{option} needs {wanted} in every row.", name, int(unusable.argmax()))
    return values
