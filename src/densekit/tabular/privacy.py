"""Drops the levels and spellings of a category that would give one row away.

The dropped values share `UNSEEN_CODE`, so the model learns what a rare value means, and applies
that to new ones. A column that the user named in `categorical` keeps every value.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import FIRST_LEVEL_CODE, UNSEEN_CODE, Column, Kind, Note, Schema
from densekit.tables import Table
from densekit.tables.parse.text import as_text, composed
from densekit.tables.schema.categories import codes_of, extended
from densekit.tables.schema.text import LONGEST_LEVEL, RARE_COUNT
from densekit.tabular.target_encoding import CategoryStats

_MOST_COPIES = 20  # More equal rows than this are separate observations.
_FEW_LEVELS = 20
_HASH_VALUES = 2**22  # So that the sums of squares of that many hashes are exact.


def row_hashes(table: Table, schema: Schema, targets: Array) -> Array:
    """Return (rows, 2): a hash of the columns that are used, and one of those and the targets."""
    used = [column.name for column in schema.columns if column.kind is not Kind.IGNORED]
    features = table.frame[[table.require(name, "as in the others") for name in used]].hash_rows()
    whole = pl.DataFrame(np.column_stack([targets])).with_columns(features=features)
    return np.asarray(np.column_stack([features, whole.hash_rows()]) % _HASH_VALUES, np.float64)


def factorised(text: pl.Series) -> tuple[pl.Series, Array]:
    """Return the distinct spellings, with "" for null, and each row's position among them."""
    text = text.fill_null("").alias("")
    spellings = text.unique(maintain_order=True)
    return spellings, text.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.int64)


def without_private_values(schema: Schema, table: Table, targets: Array, rows: Array) -> Schema:
    """Keep the values that several of the table's training `rows` share."""
    if not any(column.levels for column in schema.columns):
        return schema
    columns, hashes = list(schema.columns), row_hashes(table, schema, targets)[rows]
    for place, column in enumerate(columns):
        if column.levels:
            spellings, codes = factorised(as_text(table.frame[column.name]))
            stats = CategoryStats.of(codes[rows], len(spellings), np.zeros_like(rows), 1, hashes)
            columns[place] = _shared(column, schema, spellings, stats, Column("", column.kind))
    return replace(schema, columns=tuple(columns))


def with_shared_values(
    column: Column, schema: Schema, spellings: pl.Series, hashes: CategoryStats
) -> Column:
    """Add the values that several rows share to a column that was settled on a sample of them."""
    return _shared(extended(column, spellings), schema, spellings, hashes, column)


def _shared(
    column: Column, schema: Schema, spellings: pl.Series, hashes: CategoryStats, known: Column
) -> Column:
    """`hashes` sums the `row_hashes` of each spelling. What `known` holds is kept in any case."""
    if column.kind is Kind.CATEGORY and column.note is Note.ASKED:
        return column
    texts = spellings.to_list()
    by_level = hashes.recoded(codes_of(texts, column), column.n_codes)
    has_copies = _equal_rows_are_copies(column, schema, by_level)
    only_levels = CategoryStats(by_level.sums[FIRST_LEVEL_CODE:])
    kept = _safe_values(column.levels, only_levels, has_copies, column.kind).union(known.levels)
    column = replace(column, levels=tuple(level for level in column.levels if level in kept))
    is_rare = codes_of(texts, column) == UNSEEN_CODE
    kept = _safe_values(texts, hashes, has_copies, column.kind).difference(compress(texts, is_rare))
    others = tuple(sorted(kept.intersection(column.spellings).union(known.spellings)))
    return replace(column, spellings=others, has_rare=bool(is_rare.any()))


def _safe_values(
    values: Sequence[str], hashes: CategoryStats, has_copies: bool, kind: Kind
) -> set[str]:
    """Return the values that are not in one row alone, nor in its copies alone.

    A long value must be common, as a survey's fixed answers are. In text, its words stand for it.
    """
    counts = hashes.counts
    is_copied = has_copies & (counts <= _MOST_COPIES) & _are_equal(hashes)[:, 1]
    is_long = np.array([len(composed(value)) > LONGEST_LEVEL for value in values], bool)
    fewest = np.where(is_long, np.inf if kind is Kind.TEXT else RARE_COUNT, 2)
    return set(compress(values, (counts >= fewest) & ~is_copied))


def _equal_rows_are_copies(column: Column, schema: Schema, by_level: CategoryStats) -> bool:
    """Separate rows are often equal in a coarse table, such as products with their list prices.

    They are not if the column is text, if it has many levels beside several columns of numbers, or
    if most rows have a level whose rows do differ.
    """
    n_numbers = sum(each.kind is Kind.NUMBER for each in schema.columns)
    is_fine = column.kind is Kind.TEXT or (n_numbers > 1 and len(column.levels) > _FEW_LEVELS)
    return is_fine or bool(2 * by_level.counts @ _are_equal(by_level)[:, 0] < by_level.counts.sum())


def _are_equal(hashes: CategoryStats) -> Array:
    """Return (values, 2): whether all the rows of a value have one hash, which has no variance."""
    counts, sums, squares = hashes.sums.sum(axis=1).transpose(2, 0, 1)
    return np.asarray(np.isclose(counts * squares, sums**2, rtol=1e-10, atol=0))
