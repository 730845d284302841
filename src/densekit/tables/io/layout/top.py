"""What the user says of a file, and what its top shows: its headings and the look of its data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from densekit.errors import InputError
from densekit.messages import Notice
from densekit.tables.parse.text import NO_VALUE
from densekit.tables.table import UNNAMED, usable_name

Row = list[str]
TOP_ROWS = 100  # How many rows the layout is judged by.
END_ROWS = 150  # The last rows of a file: its notes, and the data that they are compared with.
COLUMNS_JUDGED = 200
ROWS_LEFT_OUT = "rows left out"  # The two risks of telling data from the rest.
DOUBTFUL_ROWS = "rows that may not be data"

# A number or a date, with a few signs and letters around it. "2020=100" is the base of an index.
VALUE = re.compile(r"(?!.*\d ?= ?\d)[^\w#]{0,4}\d(?:[\W\d]*[^\W\d_]){0,4}[\W\d]*")
_WITHHELD = re.compile(
    r"(?i)[^\w%‰°$€£¥₹]{1,2}|\*{3}"
    r"|[(\[]?(?:[a-z]|x+|n[./]?[acdprs]\.?|suppressed|withheld|confidential|redacted)[)\]]?"
)


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file may leave open. `read_table` describes each."""

    sheet: str | int | None = None
    header_row: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    separator: str | None = None
    na_values: tuple[str, ...] = ()
    skip_rows: frozenset[int] = frozenset()
    is_shared: bool = False  # By several files, whose formats may differ.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal is {self.decimal!r}. Give "." or ",".')
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f'date_order is {self.date_order!r}. Give "dmy", "mdy" or "ymd".')
        if self.header_row is not None and self.header_row < 0:
            raise InputError("header_row counts from 1. Give 0 for a file without a header.")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', self.separator):
            raise InputError(f'separator is {self.separator!r}. Give one character, such as ";".')
        if not all(isinstance(row, Integral) and row > 0 for row in self.skip_rows):
            raise InputError("skip_rows takes the numbers of rows, which count from 1.")

    @property
    def n_top(self) -> int:
        """The rows that the layout needs."""
        return TOP_ROWS + (self.header_row or 0) + len(self.skip_rows)

    def with_gaps_marked(self, row: Row) -> Row:
        """The row with a well-known mark in place of the user's own for a missing value."""
        return ["n/a" if cell in self.na_values else cell for cell in row]


def is_value(cell: str) -> bool:
    return len(cell) < 100 and VALUE.fullmatch(cell) is not None


def is_withheld(cell: str) -> bool:
    """Whether a cell is a mark that data has in place of a value, such as "n/a", "**" or "(D)"."""
    return bool(cell) and (cell.lower() in NO_VALUE or _WITHHELD.fullmatch(cell) is not None)


def shape(cell: str) -> str:
    """The same for "P7" and "Q30", and for "3 May 2024" and "14 June 2023"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", cell))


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
