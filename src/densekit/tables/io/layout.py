"""What the top of a sheet or text file shows: its headings, and what its data looks like."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from densekit.messages import Notice
from densekit.tables.parse.text import NO_VALUE
from densekit.tables.table import UNNAMED, usable_name

Row = list[str]
TOP_ROWS = 100  # How many rows the layout is judged by.
COLUMNS_JUDGED = 200
ROWS_LEFT_OUT = "rows left out"  # The two risks of telling data from the rest.
DOUBTFUL_ROWS = "rows that may not be data"

# A number or a date, with a few signs and letters around it.
VALUE = re.compile(r"[^\w#]{0,4}\d(?:[\W\d]*[^\W\d_]){0,4}[\W\d]*")
_WITHHELD = re.compile(
    r"(?i)\W{1,2}|\*{3}"
    r"|[(\[]?(?:[a-z]|x+|n[./]?[acdprs]\.?|suppressed|withheld|confidential|redacted)[)\]]?"
)


def is_value(cell: str) -> bool:
    return len(cell) < 100 and VALUE.fullmatch(cell) is not None


def is_withheld(cell: str) -> bool:
    """Whether a cell is a mark that data has in place of a value, such as "n/a", "**" or "(D)"."""
    return bool(cell) and (cell.lower() in NO_VALUE or _WITHHELD.fullmatch(cell) is not None)


def measured_columns(rows: Sequence[Row]) -> set[int]:
    """The positions of the columns that hold more numbers and dates than words."""
    lead: Counter[int] = Counter()
    for row in rows:
        for number, cell in enumerate(row[:COLUMNS_JUDGED]):
            if cell and cell.lower() not in NO_VALUE:
                lead[number] += 1 if is_value(cell) else -1
    return {number for number, count in lead.items() if count > 0}


@dataclass(frozen=True)
class Layout:
    headings: Row  # One for each cell of the header row; empty if there is no such row.
    start: int  # The position of the first row of data.
    sample: Sequence[Row] = ()  # The first rows from there on that are not blank.
    notes: tuple[Notice, ...] = ()

    def names(self, width: int) -> list[str]:
        """A different name for each column."""
        names: dict[str, None] = {}
        repeats: Counter[str] = Counter()
        for number, heading in enumerate([*self.headings, *[""] * width][:width], start=1):
            name = stem = usable_name(" ".join(heading.split()) or f"{UNNAMED}{number}")
            while name in names:
                repeats[stem] += 1
                name = f"{stem}_{repeats[stem] + 1}"
            names[name] = None
        return list(names)

    @cached_property
    def measured(self) -> set[int]:
        return measured_columns([row for row in self.sample if row != self.headings])

    def column(self, number: int) -> list[str]:
        """A column's filled cells in the sample."""
        return [row[number] for row in self.sample if number < len(row) and row[number]]

    def is_comment(self, row: Row) -> bool:
        """Whether a row that starts with "# " has text alone."""
        is_short = len(row) > len(self.headings) > 0 or 2 * sum(map(bool, row)) <= max(len(row), 2)
        return not any(map(is_value, row[1:])) and (is_short or bool(self.measured))

    @cached_property
    def has_hashes(self) -> bool:
        """Whether rows of data start with "# ", as the flat "# 12" does."""
        return any(
            row[0].startswith("# ") and len(row) <= len(self.headings) and not self.is_comment(row)
            for row in self.sample
        )
