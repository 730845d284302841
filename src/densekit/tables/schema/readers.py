"""New cells read by what training decided. A cell's value depends on it and the model alone.

Each reader has one method, `cell`, that holds its rules. A long column goes through it one
distinct value at a time, or takes a shortcut that the tests hold to the same results.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np
import polars as pl

from densekit.errors import DensekitError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, distinct, scalars
from densekit.tables.forks import polars_works
from densekit.tables.frames import CONVERSION_ERRORS, as_series, unreadable
from densekit.tables.parse.conventions import CONVENTIONS, wrong_cell
from densekit.tables.table import Table

_FEW_ROWS = 16  # Up to here, nothing is quicker than reading each cell.
_MANY_ROWS = 200  # From here, a polars query pays for starting it.


class BadCellError(Exception):
    """A cell's problem, or what it is not, such as "a number". `Reader.read` adds the place."""

    def __init__(self, problem: str = "", expected: str = "") -> None:
        self.problem, self.expected = problem, expected


class Finding(Enum):
    """What a reader notes of a cell. It can lead to a warning or an error, but changes no value."""

    UNSEEN = auto()  # A category that training lacked.
    ASSUMED = auto()  # The convention by which a cell with two readings was read.
    SHOWN = auto()  # A convention that a cell points to by itself.
    UNIT = auto()  # A unit, where training had none.
    ZONE = auto()  # A time zone, where training had none.
    FRACTION = auto()  # A small plain number, where training had percentages.
    PERCENTAGE = auto()  # A larger one.


@dataclass(slots=True)
class ReadState:
    """The table being read, which holds the user's options, and what has been found in it."""

    table: Table
    # In the present column: for each kind of finding, its subjects and the first example of each.
    findings: dict[Finding, dict[str, str]] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    unseen: dict[str, list[str]] = field(default_factory=dict)

    def note(self, finding: Finding, subject: str = "", example: str = "") -> None:
        self.findings.setdefault(finding, {}).setdefault(subject, example)


class Reader:
    """Reads one column of a schema."""

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)

    def __init__(self, column: Column) -> None:
        self.column = column

    def cell(self, value: Any, state: ReadState) -> float:
        raise NotImplementedError

    def shortcut(self, cells: Cells, state: ReadState) -> Array | None:
        """The values of a long column, if there is a quicker way than one by one."""
        return None

    def report(self, state: ReadState, name: str) -> None:
        """Turn the findings into notices, or into an error."""

    def warn(self, state: ReadState, risk: str, predicate: str) -> None:
        name = self.column.name
        state.notices.append(Notice(f"Column {quoted(name)} {predicate}", risk, column=name))

    def warn_of_conventions(self, state: ReadState, risk: str) -> None:
        """Warn if some cells were read by one convention and others point to another."""
        for used, example in state.findings.get(Finding.ASSUMED, {}).items():
            for other in sorted(state.findings.get(Finding.SHOWN, {}).keys() - {used}):
                predicate = (
                    f"has cells such as {quoted(example)} that can be read in two ways, and were "
                    f"read with {CONVENTIONS[used][0]}. If that is wrong, give "
                    f"{CONVENTIONS[other][1]}."
                )
                self.warn(state, risk, predicate)

    def read(self, cells: Cells, name: str, state: ReadState) -> Array:
        """`name` is the column's in the table, which may differ a little from that in training."""
        try:
            if len(cells) <= _FEW_ROWS:
                values = self.each(scalars(cells), state)
            else:
                quick = self.shortcut(cells, state)
                values = self.by_distinct_values(cells, state) if quick is None else quick
        except BadCellError:
            raise self._first_error(cells, name, state) from None
        except DensekitError:
            raise
        except CONVERSION_ERRORS as error:
            raise state.table.error(unreadable(cells, error), name) from error
        if state.findings:
            self.report(state, name)
            state.findings = {}
        return values

    def each(self, values: Iterable[Any], state: ReadState) -> Array:
        return np.array([self.cell(value, state) for value in values], self.dtype)

    def by_distinct_values(self, cells: Cells, state: ReadState) -> Array:
        values, positions = distinct(cells)
        if positions is None:
            return self.each(values, state)
        # A pandas category keeps the values that its rows no longer have.
        used = np.zeros(len(values) + 1, bool)
        used[positions] = True
        pairs = zip([*values, None], used.tolist(), strict=True)
        return self.each((v if is_used else None for v, is_used in pairs), state).take(positions)

    def _first_error(self, cells: Cells, name: str, state: ReadState) -> Exception:
        values = scalars(cells)
        wrong: dict[int, str] = {}
        for row, value in enumerate(values):
            try:
                self.cell(value, state)
            except BadCellError as error:
                if error.problem and not wrong:
                    return state.table.error(error.problem, name, row)
                wrong[row] = error.expected
        row = min(wrong)
        return state.table.error(wrong_cell(values[row], len(wrong), wrong[row]), name, row)


def long_series(cells: Cells) -> pl.Series | None:
    """A column as polars holds it, if it is long enough to gain by that and has a single type."""
    if len(cells) < _MANY_ROWS or not polars_works():
        return None
    if isinstance(cells, list) or (isinstance(cells, np.ndarray) and cells.dtype == object):
        types = set(map(type, cells)) - {type(None)}
        if types != {str} and not types <= {int, float}:
            return None
    return as_series(cells)
