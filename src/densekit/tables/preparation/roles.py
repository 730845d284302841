"""The roles that a fit gives to columns, and the reading of weights, groups and times."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables.frames import as_series
from densekit.tables.parse.text import (
    MISSING,
    as_text,
    find_levels,
    level_key,
    sample_evenly,
    strip,
)
from densekit.tables.schema.columns import read_columns
from densekit.tables.schema.inference import TIME_ADVICE, describe_column
from densekit.tables.table import Selection, Table, as_names
from densekit.validation import check_sample_weight

_MANY_GROUPS = 20
_GROUP_SAMPLE = 20_000  # Cells enough to show whether case or "NA" matters in a column of groups.
_PLAIN_KEY = r"^([0-9]*[A-Za-z][A-Za-z0-9_-]*|[1-9][0-9]*)$"  # Its `level_key` is its lower case.


class Role(StrEnum):
    """Each value is the argument of `fit`, and each name the command's option."""

    WEIGHT = "sample_weight"
    GROUP = "groups"
    TIME = "time"


@dataclass(frozen=True, eq=False)
class Roles:
    """The arguments of a fit that concern columns, as the user gave them.

    The target and each of `others` is a column's name, or holds a value for each row.
    """

    target: Any
    overrides: Mapping[str, Sequence[str | int]]  # By "categorical", "numeric", "text", "ignore".
    others: Mapping[Role, Any]
    keys: Sequence[str | int] | None = None  # Of a forecast's series. None means: find them.
    is_command: bool = False

    @classmethod
    def of(
        cls, target: Any, overrides: Mapping[str, Selection], keys: Selection = None, **others: Any
    ) -> "Roles":
        """`others` are sample_weight, groups and time."""
        listed = {option: as_names(names) for option, names in overrides.items()}
        given = {Role(role): value for role, value in others.items() if value is not None}
        return cls(target, listed, given, None if keys is None else as_names(keys))

    def option(self, role: str) -> str:
        """Return what the user calls a `Role`, "target" or an override."""
        return f"--{getattr(role, 'name', role).lower()}" if self.is_command else str(role)

    def targets_in(self, table: Table) -> list[str]:
        return column_names(table, as_names(self.target), self.option("target"))

    def require_names(self) -> None:
        """A table that is read from elsewhere has no rows yet to give values for."""
        if not (are_names(self.target) and all(isinstance(n, str) for n in self.others.values())):
            raise InputError(
                "With this kind of table, the target, sample_weight, groups and time are names of "
                'its columns, as in fit("sales.csv", "price").'
            )

    @property
    def texts(self) -> list[str]:
        """The columns of a file whose cells must be kept as they were written."""
        self.require_names()
        asked = (name for kind in ("categorical", "text") for name in self.overrides.get(kind, ()))
        names = *as_names(self.target), *asked, *(self.keys or ()), self.others.get(Role.GROUP)
        return [name for name in names if isinstance(name, str)]

    def columns(self, table: Table, rows: Array) -> dict[Role, Table]:
        """Return each of `others` as a table of one column, with the rows in a mask."""
        columns = {}
        for role, given in self.others.items():
            if isinstance(given, str):
                cells = table.frame[table.require(given, f"for {self.option(role)}")]
            elif role is Role.WEIGHT:
                cells = pl.Series(role, check_sample_weight(given, len(table)))
            else:
                cells = as_series(given, str(getattr(given, "name", None) or role))
                require_length(len(cells), len(table), role)
            columns[role] = replace(table, frame=cells.to_frame()).take(rows)
            columns[role].memo["whole"] = table.frame  # It may settle a doubtful date.
        return columns


def are_names(y: Any) -> bool:
    """A list of texts could also be labels, but those repeat."""
    texts = [y] if isinstance(y, str) else y if isinstance(y, list | tuple) else []
    return all(isinstance(text, str) for text in texts) and 0 < len(set(texts)) == len(texts)


def split_names(table: Table, given: Sequence[str | int] | None) -> list[str | int]:
    """Each use of a repeatable option may list several columns, with commas."""
    names: list[str | int] = []
    for name in given or []:
        names += name.split(",") if isinstance(name, str) and not table.find(name) else [name]
    return names


def column_names(table: Table, given: Sequence[str | int] | None, option: str) -> list[str]:
    """Return the columns that an option names."""
    return list(dict.fromkeys(table.select(split_names(table, given), f"for {option}")))


def require_length(found: int, n_rows: int, name: str) -> None:
    if found != n_rows:
        raise InputError(f"The table has {n_rows} rows but {name} has {found}. Give one per row.")


class RoleValues(NamedTuple):
    """Each row's weight, group and time. A group is a text, or null for a row that has none."""

    weights: Array
    groups: pl.Series | None
    times: Array | None


@dataclass(frozen=True, eq=False)
class RoleReader:
    """Reads weights, groups and times as one table decided, from it or from any chunk like it."""

    roles: Roles
    measures: Mapping[Role, Column]  # For the weight and the time.
    group_keys: Mapping[str, str]  # By spelling.

    @classmethod
    def of(cls, roles: Roles, table: Table, rows: Array) -> "RoleReader":
        """`rows` is a mask of those that have a target."""
        columns = roles.columns(table, rows)
        groups = columns.pop(Role.GROUP, None)
        measures = {}
        for role, own in columns.items():
            measures[role] = describe_column(own, cells := own.frame.to_series(), None)
            if measures[role].kind is not Kind.DATE:
                try:
                    measures[role] = describe_column(own, cells, Kind.NUMBER)
                except InputError as error:
                    raise (
                        InputError(f"{error} {TIME_ADVICE}") if role is Role.TIME else error
                    ) from None
        return cls(roles, measures, {} if groups is None else _group_keys(groups.frame.to_series()))

    def read(self, table: Table, rows: Array) -> RoleValues:
        """Return the values of the rows in a mask."""
        columns = self.roles.columns(table, rows)
        weights, groups, times = np.ones(np.count_nonzero(rows)), None, None
        if Role.WEIGHT in columns:
            weights = self._numbers(Role.WEIGHT, columns[Role.WEIGHT])
            if (weights < 0).any():
                problem = "the weight is negative. Give every row a weight of 0 or more."
                column = columns[Role.WEIGHT]
                raise column.error(problem, column.names[0], int(np.argmax(weights < 0)))
        if Role.GROUP in columns:
            groups = self._groups(columns[Role.GROUP].frame.to_series())
        if Role.TIME in columns:
            times = self._numbers(Role.TIME, columns[Role.TIME], weights > 0)
        return RoleValues(weights, groups, times)

    def _numbers(self, role: Role, column: Table, needed: Array | bool = True) -> Array:
        [values] = read_columns(column, Schema((self.measures[role],))).values
        values = np.full(len(column), np.nan) if values is None else values
        if (absent := np.isnan(values) & needed).any():
            problem = f"the {role.name.lower()} is missing. Fill it in or drop the row."
            raise column.error(problem, column.names[0], int(absent.argmax()))
        return values

    def _groups(self, cells: pl.Series) -> pl.Series:
        """Spellings match as a category's do. Most need no Python, which is slow for millions."""
        text = strip(as_text(cells))
        lower = text.str.to_lowercase()
        others = text.filter(~text.str.contains(_PLAIN_KEY) | lower.is_in(MISSING)).unique()
        keys = {cell: None if cell.lower() in MISSING else level_key(cell) for cell in others}
        return text.replace_strict(keys | dict(self.group_keys), default=lower)


def _group_keys(cells: pl.Series) -> dict[str, str]:
    """A level that differs from another only in case, as "Aa" from "AA", is its own key.

    Among many groups it is not, since joining two costs little and splitting one flatters a score.
    """
    levels = find_levels(strip(as_text(sample_evenly(cells, _GROUP_SAMPLE))))
    keys = {level: level_key(level) for level in levels.values()}
    counts = Counter(keys.values())
    apart = {own for own, key in keys.items() if counts[key] > 1 and len(counts) < _MANY_GROUPS}
    return {text: own if own in apart else keys[own] for text, own in levels.items()}
