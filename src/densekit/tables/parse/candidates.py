"""A column of text read under each convention, and what tells them apart."""

from dataclasses import dataclass, field

import polars as pl

from densekit.fork_safe import cached_property


@dataclass(frozen=True, eq=False)
class ParseCandidates:
    """Two rival readings of a column. Dates that may have the year first have a third, "ymd"."""

    by_convention: dict[str, pl.Series]  # Null where a cell makes no sense under that convention.
    unit: str = ""
    is_plain: bool = False  # Numbers as a program writes them, which say nothing of other files.
    zone: str = ""  # Of dates, as in `Column`.
    first_years: dict[str, int] = field(default_factory=dict)  # By convention.

    @property
    def rivals(self) -> dict[str, pl.Series]:
        return {name: values for name, values in self.by_convention.items() if name != "ymd"}

    @cached_property
    def either(self) -> pl.Series:
        """Each cell under the first convention that makes sense of it."""
        values, *others = self.by_convention.values()
        for other in others if values.has_nulls() else ():
            values = values.zip_with(values.is_not_null(), other)
        return values

    @cached_property
    def disputed(self) -> pl.Series:
        """The rows that make sense under both rivals, with different values."""
        first, second = self.rivals.values()
        return (first != second).arg_true()

    @cached_property
    def evidence(self) -> str:
        """The rival that makes sense of more cells, if there is one."""
        (first, a), (second, b) = self.rivals.items()
        lead = b.null_count() - a.null_count()
        return "" if lead == 0 else first if lead > 0 else second
