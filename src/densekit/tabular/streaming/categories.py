"""Every level of every category in a streamed table, with its `CategoryStats`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables import read_columns
from densekit.tables.parse.text import as_text
from densekit.tables.schema.categories import extended
from densekit.tabular.streaming.splits import N_FOLDS, LabelledChunk, SplitPlan
from densekit.tabular.target_encoding import CategoryStats

_FEWEST_LEVELS, _MOST_LEVELS = 5_000, 200_000


class SpellingStats(NamedTuple):
    """One category's statistics, by its cells' spellings, since the levels are not yet known."""

    spellings: pl.Series
    stats: CategoryStats


def category_places(split: SplitPlan) -> list[int]:
    columns = split.schema.columns
    return [place for place, column in enumerate(columns) if column.levels]


def count_levels(split: SplitPlan, labelled: LabelledChunk) -> list[SpellingStats]:
    counts = []
    targets = split.task.encoding_targets(labelled.values)
    for place in category_places(split):
        name = labelled.table.require(split.schema.columns[place].name, "as in the others")
        spellings, codes = _factorised(as_text(labelled.table.frame[name]))
        stats = CategoryStats.of(codes, len(spellings), labelled.folds, N_FOLDS, targets)
        counts.append(SpellingStats(spellings, stats))
    return counts


def merged_counts(split: SplitPlan, counts: Sequence[list[SpellingStats]]) -> list[SpellingStats]:
    """Past what memory allows, the rarest spellings so far are forgotten."""
    merged = []
    for parts in zip(*counts, strict=True):
        spellings, codes = _factorised(pl.concat([part.spellings for part in parts]))
        every = CategoryStats(np.concatenate([part.stats.sums for part in parts]))
        stats = every.recoded(codes, len(spellings))
        allowed = split.job.chunk_bytes // (max(stats.sums[:1].nbytes, 1) * len(counts[0]))
        most = int(np.clip(allowed, _FEWEST_LEVELS, _MOST_LEVELS))
        kept = np.sort(np.argsort(-stats.counts, kind="stable")[:most])
        copied = spellings[kept] + ""  # Otherwise they point into the chunk, and keep it alive.
        merged.append(SpellingStats(copied, CategoryStats(stats.sums[kept])))
    return merged


def settled(
    split: SplitPlan, counts: list[SpellingStats]
) -> tuple[Schema, dict[int, CategoryStats]]:
    """Return the schema with the levels that the sample lacked, and each category's statistics."""
    columns, categories = list(split.schema.columns), {}
    for place, (spellings, stats) in zip(category_places(split), counts, strict=True):
        column = columns[place] = extended(columns[place], spellings)
        categories[place] = stats.recoded(_codes(spellings, column), column.n_codes)
    return replace(split.schema, columns=tuple(columns)), categories


def _factorised(text: pl.Series) -> tuple[pl.Series, Array]:
    text = text.fill_null("").alias("")
    spellings = text.unique(maintain_order=True)
    return spellings, text.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.int64)


def _codes(spellings: pl.Series, column: Column) -> Array:
    schema = Schema((replace(column, kind=Kind.CATEGORY),), named=False)
    return np.asarray(read_columns(spellings.to_frame("text"), schema).values[0])
