"""The pass over a streamed table that counts its categories and samples its text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.parse.text import as_text
from densekit.tables.schema.categories import codes_of, extended
from densekit.tabular.features.target_encoding import CategoryStats
from densekit.tabular.features.text import FEWEST_BAG_ROWS, MOST_BAG_ROWS, Labelled, bag_sizes
from densekit.tabular.problem.privacy import Support, factorised, with_shared_values
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.splits import N_FOLDS, LabelledChunk, SplitPlan

_FEWEST_LEVELS, _MOST_LEVELS = 5_000, 200_000
_ENTRIES_PER_CHUNK_BYTE = 0.5  # Learning takes about 20 bytes for each entry of a bag.
_FEWEST_ENTRIES = 1_000_000
_ROW_ENTRIES = 16  # A row takes as much memory as so many entries, however short its text.


class SpellingStats(NamedTuple):
    """One category's statistics, by its cells' spellings, since the levels are not yet known."""

    spellings: pl.Series
    stats: CategoryStats
    support: Support


def category_places(split: SplitPlan) -> list[int]:
    columns = enumerate(split.schema.columns)
    return [place for place, own in columns if own.levels or own.kind is Kind.CATEGORY]


def count_levels(split: SplitPlan, labelled: LabelledChunk) -> list[SpellingStats]:
    counts = []
    targets = split.task.encoding_targets(labelled.values)
    each = Support.of_rows(labelled.identities)
    for place in category_places(split):
        name = labelled.table.require(split.schema.columns[place].name, "as in the others")
        spellings, codes = factorised(as_text(labelled.table.frame[name]))
        stats = CategoryStats.of(codes, len(spellings), labelled.folds, N_FOLDS, targets)
        counts.append(SpellingStats(spellings, stats, each.recoded(codes, len(spellings))))
    return counts


def merged_counts(split: SplitPlan, counts: Sequence[list[SpellingStats]]) -> list[SpellingStats]:
    """Past what memory allows, the rarest spellings so far are forgotten."""
    merged = []
    for parts in zip(*counts, strict=True):
        spellings, codes = factorised(pl.concat([part.spellings for part in parts]))
        every = CategoryStats(np.concatenate([part.stats.sums for part in parts]))
        support = Support(*np.concatenate([part.support for part in parts], axis=1))
        stats, support = (
            every.recoded(codes, len(spellings)),
            support.recoded(codes, len(spellings)),
        )
        allowed = split.job.chunk_bytes // (max(stats.sums[:1].nbytes, 1) * len(counts[0]))
        most = int(np.clip(allowed, _FEWEST_LEVELS, _MOST_LEVELS))
        kept = np.sort(np.argsort(-stats.counts, kind="stable")[:most])
        copied = spellings[kept] + ""  # Otherwise they point into the chunk, and keep it alive.
        merged.append(SpellingStats(copied, CategoryStats(stats.sums[kept]), support.take(kept)))
    return merged


def settled(
    split: SplitPlan, counts: list[SpellingStats]
) -> tuple[Schema, dict[int, CategoryStats]]:
    """Return the schema with the whole table's levels, and each category's statistics."""
    columns, categories = list(split.schema.columns), {}
    for place, (spellings, stats, support) in zip(category_places(split), counts, strict=True):
        # The sample's levels keep their codes, which a forecast's trend is stored by.
        column, known = extended(columns[place], spellings), columns[place].levels
        column = columns[place] = with_shared_values(column, spellings, support, known)
        categories[place] = stats.recoded(codes_of(spellings, column), column.n_codes)
    return replace(split.schema, columns=tuple(columns)), categories


class TextSample(NamedTuple):
    """The rows with the least random keys, with their folds, as many as memory allows."""

    rows: Labelled
    keys: Array
    sizes: Array

    @classmethod
    def of(cls, split: SplitPlan, chunk: LabelledChunk, number: int) -> "TextSample":
        places = split.schema.bag_places
        columns = read_columns(chunk.table, split.schema)
        sizes = np.sum([bag_sizes(columns.values[place]) for place in places], axis=0)
        sizes += _ROW_ENTRIES + len(columns.values)
        keys = split.job.rng(RngStream.TEXTS, number).random(len(columns))
        return cls(Labelled(columns, chunk.values, chunk.weights, chunk.folds), keys, sizes)

    @classmethod
    def merged(cls, split: SplitPlan, parts: Sequence["TextSample"]) -> "TextSample":
        keys, sizes = (np.concatenate(each) for each in zip(*(p[1:] for p in parts), strict=True))
        tables, *arrays = zip(*(part.rows for part in parts), strict=True)
        values: list[Any] = [
            None if own[0] is None else np.concatenate(own)
            for own in zip(*(table.values for table in tables), strict=True)
        ]
        columns = Columns(values, len(keys), split.schema)
        rows = Labelled(columns, *map(np.concatenate, arrays))
        order = np.argsort(keys)[:MOST_BAG_ROWS]
        most = max(_ENTRIES_PER_CHUNK_BYTE * split.job.chunk_bytes, _FEWEST_ENTRIES)
        count = int(np.searchsorted(np.cumsum(sizes[order]), most))
        kept = order[: max(count, FEWEST_BAG_ROWS)]
        return cls(rows.take(kept), keys[kept], sizes[kept])


@dataclass(frozen=True, eq=False)
class Census:
    """What some chunks hold of categories and of text. Two can be merged."""

    counts: list[SpellingStats]
    texts: TextSample | None = None

    @classmethod
    def of(cls, split: SplitPlan, chunk: Table, number: int) -> "Census":
        labelled = split.read(chunk, number)
        texts = TextSample.of(split, labelled, number) if split.schema.bag_places else None
        return cls(count_levels(split, labelled), texts)

    @classmethod
    def merged(cls, split: SplitPlan, parts: Sequence["Census"]) -> "Census":
        samples = [part.texts for part in parts if part.texts]
        texts = TextSample.merged(split, samples) if samples else None
        return cls(merged_counts(split, [part.counts for part in parts]), texts)


def needs_census(split: SplitPlan) -> bool:
    return bool(category_places(split) or split.schema.bag_places)
