"""Drops the levels and spellings of a category that would give one row away.

The dropped values share `UNSEEN_CODE`, so the model learns what a rare value means, and applies
that to new ones. A column that the user named in `categorical` keeps every value.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import FIRST_LEVEL_CODE, UNSEEN_CODE, Column, Kind, Note, Schema
from densekit.tables import Table
from densekit.tables.parse.text import as_text, composed
from densekit.tables.schema.categories import LONGEST_LEVEL, RARE_COUNT, codes_of


class Support(NamedTuple):
    """The rows that have each value: how many, and the least and greatest of their identities.

    An identity is a number that a row shares with its copies alone.
    """

    counts: Array
    least: Array
    greatest: Array

    @classmethod
    def of_rows(cls, identities: Array) -> "Support":
        return cls(np.ones(len(identities)), *[identities.astype(np.float64)] * 2)

    def recoded(self, codes: Array, n_codes: int) -> "Support":
        """Join the values that share a code."""
        least, greatest = np.full(n_codes, np.inf), np.full(n_codes, -np.inf)
        np.minimum.at(least, codes, self.least)
        np.maximum.at(greatest, codes, self.greatest)
        return Support(np.bincount(codes, self.counts, n_codes), least, greatest)

    def take(self, values: Array | slice) -> "Support":
        return Support(*(each[values] for each in self))


def factorised(text: pl.Series) -> tuple[pl.Series, Array]:
    """Return the distinct spellings, with "" for null, and each row's position among them."""
    text = text.fill_null("").alias("")
    spellings = text.unique(maintain_order=True)
    return spellings, text.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.int64)


def without_private_values(schema: Schema, table: Table, rows: Array) -> Schema:
    """Keep the values that several of these rows share. None of them may be a copy."""
    columns, each = list(schema.columns), Support.of_rows(rows)
    for place, column in enumerate(columns):
        if column.levels:
            spellings, codes = factorised(as_text(table.frame[column.name]))
            support = each.recoded(codes[rows], len(spellings))
            columns[place] = with_shared_values(column, spellings, support)
    return replace(schema, columns=tuple(columns))


def with_shared_values(
    column: Column, spellings: pl.Series, support: Support, known: Sequence[str] = ()
) -> Column:
    """Return the column with the levels and spellings that may be saved, and the `known` levels."""
    if column.kind is Kind.CATEGORY and column.note is Note.ASKED:
        return column
    texts = spellings.to_list()
    by_level = support.recoded(codes_of(texts, column), column.n_codes)
    kept = _safe_values(column.levels, by_level.take(slice(FIRST_LEVEL_CODE, None)), column.kind)
    kept.update(known)
    column = replace(column, levels=tuple(level for level in column.levels if level in kept))
    is_rare = codes_of(texts, column) == UNSEEN_CODE
    kept = _safe_values(texts, support, column.kind).difference(compress(texts, is_rare))
    others = tuple(sorted(kept.intersection(column.spellings)))
    return replace(column, spellings=others, has_rare=bool(is_rare.any()))


def _safe_values(values: Sequence[str], support: Support, kind: Kind) -> set[str]:
    """Return the values that are not in one row alone, nor in its copies alone.

    A long value must be common, as a survey's fixed answers are. In text, its words stand for it.
    """
    is_long = np.array([len(composed(value)) > LONGEST_LEVEL for value in values], bool)
    is_common = (support.counts >= RARE_COUNT) & (kind is not Kind.TEXT)
    return set(compress(values, (support.least < support.greatest) & (is_common | ~is_long)))
