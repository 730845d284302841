"""New cells read by what training decided. A cell's value depends on it and the model alone.

Each reader has one method, `cell`, that holds its rules. A long column goes through it one
distinct value at a time, or takes a shortcut that the tests hold to the same results.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import polars as pl

from densekit.errors import DensekitError
from densekit.messages import Notice
from densekit.spec.arrays import Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, distinct, scalars
from densekit.tables.forks import polars_works
from densekit.tables.parse.conventions import wrong_cell
from densekit.tables.series import CONVERSION_ERRORS, as_series, unreadable
from densekit.tables.table import Table

_FEW_ROWS = 16  # Up to here, nothing is quicker than reading each cell.
_MANY_ROWS = 200  # From here, a polars query pays for starting it.


class BadCellError(Exception):
    """What is wrong with a cell. `Reader.read` adds the place."""


class WrongKindError(BadCellError):
    """A cell that is not what the argument says, such as "a number"."""


@dataclass(slots=True)
class Pass:
    """One pass over a table: the user's answers, and what was met in the column being read.

    What was met can lead to a warning or an error, but never changes a value.
    """

    table: Table
    met: dict[Any, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    unseen: dict[str, list[str]] = field(default_factory=dict)


class Reader:
    """Reads one column of a schema."""

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)

    def __init__(self, column: Column) -> None:
        self.column = column

    def cell(self, value: Any, this: Pass) -> float:
        raise NotImplementedError

    def shortcut(self, cells: Cells, this: Pass) -> Array | None:
        """The values of a long column, if there is a quicker way than one by one."""
        return None

    def report(self, this: Pass, name: str) -> None:
        """Turn what was met into notices, or into an error."""

    def read(self, cells: Cells, name: str, this: Pass) -> Array:
        """`name` is the column's in the table, which may differ a little from that in training."""
        try:
            if len(cells) <= _FEW_ROWS:
                values = self.few(cells, this)
            else:
                quick = self.shortcut(cells, this)
                values = self.by_distinct_values(cells, this) if quick is None else quick
        except BadCellError:
            raise self._first_error(cells, name, this) from None
        except DensekitError:
            raise
        except CONVERSION_ERRORS as error:
            raise this.table.error(unreadable(cells, error), name) from error
        if this.met:
            self.report(this, name)
            this.met = {}
        return values

    def few(self, cells: Cells, this: Pass) -> Array:
        return np.array([self.cell(value, this) for value in scalars(cells)], self.dtype)

    def by_distinct_values(self, cells: Cells, this: Pass) -> Array:
        values, positions = distinct(cells)
        if positions is None:
            return np.array([self.cell(value, this) for value in values], self.dtype)
        # A pandas category keeps the values that its rows no longer have.
        used = np.zeros(len(values) + 1, bool)
        used[positions] = True
        results = [
            self.cell(value if is_used else None, this)
            for value, is_used in zip([*values, None], used.tolist(), strict=True)
        ]
        return np.array(results, self.dtype).take(positions)

    def _first_error(self, cells: Cells, name: str, this: Pass) -> Exception:
        values = scalars(cells)
        errors: list[tuple[int, BadCellError]] = []
        for row, value in enumerate(values):
            try:
                self.cell(value, this)
            except BadCellError as error:
                errors.append((row, error.with_traceback(None)))
                if not isinstance(errors[0][1], WrongKindError):
                    break
        row, first = errors[0]
        if isinstance(first, WrongKindError):
            return this.table.error(wrong_cell(values[row], len(errors), str(first)), name, row)
        return this.table.error(str(first), name, row)


def long_series(cells: Cells) -> pl.Series | None:
    """A column as polars holds it, if it is long enough to gain by that and has a single type."""
    if len(cells) < _MANY_ROWS or not polars_works():
        return None
    if isinstance(cells, list) or (isinstance(cells, np.ndarray) and cells.dtype == object):
        types = set(map(type, cells)) - {type(None)}
        if types != {str} and not types <= {int, float}:
            return None
    return as_series(cells)
