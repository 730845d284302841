"""The columns of a training table, and what each was taken to mean.

Read by its schema, a number column becomes float64 with NaN for missing, a date column float64
seconds since 1970, and a category column int32 codes. A text column has a code and a text for each
row, as `TEXT`. A sparse column is a SciPy matrix of compressed rows. A column of vectors is a
matrix, as `tables.schema.vectors` describes.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

MISSING_CODE = 0
UNSEEN_CODE = 1
FIRST_LEVEL_CODE = 2
TEXT = np.dtype([("code", np.int32), ("text", object)], align=True)


class Kind(StrEnum):
    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    TEXT = "text"  # With levels, it is a category as well.
    SPARSE = "sparse"
    VECTOR = "vector"
    IGNORED = "ignored"


class Note(StrEnum):
    """Why a column has its kind. A model file holds the name, and the user reads the value."""

    NONE = ""
    ASKED = "as asked"
    TRUE_OR_FALSE = "true or false"
    CODES = "codes"
    PADDED_CODES = "codes with leading zeros"
    DAY_NUMBERS = "spreadsheet day numbers"
    YYYYMMDD = "yyyymmdd"
    YYYYMM = "yyyymm"
    ROUNDING = "constant but for rounding"
    # The rest are reasons to ignore a column.
    EMPTY = "empty"
    NESTED = "not single values"
    IDENTIFIER = "an identifier"
    PADDED_IDENTIFIER = "an identifier with leading zeros"
    REPEATED_IDENTIFIER = "an identifier that repeats"
    PERSONAL = "an identifier of people or accounts"
    RUN_NUMBER = "it numbers the runs"
    FREE_TEXT = "free text"
    ONE_VALUE = "it has one value"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    note: Note = Note.NONE
    levels: tuple[str, ...] = ()  # A category's values; levels[i] has code FIRST_LEVEL_CODE + i.
    low: float = 0.0  # The least and greatest number or date seen in training.
    high: float = 0.0
    whole: bool = False  # Whether every number in training was a whole number.
    convention: str = ""  # What training text showed: decimal "." or ",", dates "dmy" or "mdy".
    unit: str = ""  # What stood beside the numbers: "$", "%", "kg".
    spellings: tuple[str, ...] = ()  # How else training wrote the levels and the missing cells.
    zone: str = ""  # The zone of times that name none. Empty if no time in training named one.
    first_year: int = 1969  # A two-digit year lies in the hundred years from this one.
    complete: bool = False  # Whether training had a value in every row.
    rounding: float = 0.0  # A column that is constant but for rounding: how far from `low` it is.
    percent_as_fraction: bool = False  # Whether "25%" is 0.25 if training had only small numbers.
    is_time: bool = False  # Whether it rises with a forecast's `time`, so later values are usual.
    has_rare: bool = False  # Whether training had values too rare to save, all with UNSEEN_CODE.
    normalises: bool = True  # Whether levels are matched by their `ngrams.normalised` text.
    means: tuple[float, ...] = ()  # Of each of a vector's elements in training.

    @property
    def n_codes(self) -> int:
        return FIRST_LEVEL_CODE + len(self.levels)

    @property
    def has_codes(self) -> bool:
        return self.kind in (Kind.CATEGORY, Kind.TEXT)

    @property
    def is_bag(self) -> bool:
        """Whether the column reaches a network through a `Projection`."""
        return self.kind in (Kind.TEXT, Kind.SPARSE, Kind.VECTOR)

    @property
    def is_measure(self) -> bool:
        """Whether the column is read as one float64 for each row."""
        return self.kind in (Kind.NUMBER, Kind.DATE)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool = True  # False if fitted on an array, whose columns are matched by position.
    numbered: bool = False  # Not named, but fitted on a frame whose columns are labelled 0, 1, 2...
    # Fitted on a sparse matrix this wide. The columns are those at these places, then all of it.
    sparse_width: int = 0
    sparse_numbers: tuple[int, ...] = ()

    @property
    def bag_places(self) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.is_bag]

    @property
    def one_hot_places(self) -> list[range]:
        """Each column's places in a matrix with one for a number, and one for each level."""
        widths = (len(column.levels) if column.has_codes else 1 for column in self.columns)
        return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]

    def only(self, places: Collection[int]) -> "Schema":
        """Return a schema that ignores every other column."""
        columns = (
            column if place in places else Column(column.name, Kind.IGNORED)
            for place, column in enumerate(self.columns)
        )
        return replace(self, columns=tuple(columns))


def level_codes(values: Any) -> Any:
    """Return the codes of a text column. The values of any other are returned as they are."""
    return values["code"] if values is not None and values.dtype.names else values


def are_gaps(column: Column, values: Any) -> Any:
    """Return whether each of a column's cells is missing."""
    if column.has_codes:
        return level_codes(values) == MISSING_CODE
    return values[:, -1] > 0 if column.kind is Kind.VECTOR else np.isnan(values)
