"""A column of text read under each of two conventions, and what tells them apart."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl


@dataclass(frozen=True, eq=False)
class ParseCandidates:
    by_convention: dict[str, pl.Series]  # Null where a cell makes no sense under that convention.
    unit: str = ""
    is_plain: bool = False  # Numbers as a program writes them, which say nothing of other files.
    zone: str = ""  # Of dates, as in `Column`.
    first_year: int | None = None

    @cached_property
    def either(self) -> pl.Series:
        first, second = self.by_convention.values()
        return first.zip_with(first.is_not_null(), second) if first.has_nulls() else first

    @cached_property
    def disputed(self) -> pl.Series:
        """The rows that make sense under both conventions, with different values."""
        first, second = self.by_convention.values()
        return (first != second).arg_true()

    @cached_property
    def evidence(self) -> str:
        """The convention that makes sense of more cells, if there is one."""
        (first, a), (second, b) = self.by_convention.items()
        lead = b.null_count() - a.null_count()
        return "" if lead == 0 else first if lead > 0 else second

    @property
    def hangs_on_one_cell(self) -> bool:
        a, b = self.by_convention.values()
        return abs(b.null_count() - a.null_count()) == 1 and len(self.disputed) >= 30
