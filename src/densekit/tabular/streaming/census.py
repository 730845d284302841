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
from densekit.tabular.streaming.splits import N_FOLDS, SplitPlan

_FEWEST_LEVELS, _MOST_LEVELS = 5_000, 200_000  # That a column's count may remember.
_ENTRIES_PER_CHUNK_BYTE = 0.5  # Learning takes about 20 bytes for each entry of a bag.
_FEWEST_ENTRIES = 1_000_000  # That the sample of text may hold.
_ROW_ENTRIES = 16  # A row takes as much memory as so many entries, however short its text.


class SpellingStats(NamedTuple):
    """One category's statistics, by its cells' spellings, since the levels are not yet known."""

    spellings: pl.Series
    stats: CategoryStats
    support: Support

    @classmethod
    def merged(cls, parts: Sequence["SpellingStats"], n_bytes: int) -> "SpellingStats":
        """Past what so many bytes can hold, the rarest spellings so far are forgotten."""
        spellings, codes = factorised(pl.concat([part.spellings for part in parts]))
        stats = CategoryStats(np.concatenate([part.stats.sums for part in parts]))
        support = Support(*np.concatenate([part.support for part in parts], axis=1))
        stats, support = (
            stats.recoded(codes, len(spellings)),
            support.recoded(codes, len(spellings)),
        )
        most = int(np.clip(n_bytes // max(stats.sums[:1].nbytes, 1), _FEWEST_LEVELS, _MOST_LEVELS))
        kept = np.sort(np.argsort(-stats.counts, kind="stable")[:most])
        copied = spellings[kept] + ""  # Otherwise they point into the chunk, and keep it alive.
        return cls(copied, CategoryStats(stats.sums[kept]), support.take(kept))


class TextSample(NamedTuple):
    """The rows with the least random keys, with their folds, as many as memory allows."""

    rows: Labelled
    keys: Array

    @classmethod
    def merged(cls, parts: Sequence["TextSample"], n_bytes: int) -> "TextSample":
        keys = np.concatenate([part.keys for part in parts])
        tables, *arrays = zip(*(part.rows for part in parts), strict=True)
        by_column = zip(*(table.values for table in tables), strict=True)
        values: list[Any] = [None if own[0] is None else np.concatenate(own) for own in by_column]
        schema, order = tables[0].schema, np.argsort(keys)[:MOST_BAG_ROWS]
        sizes = np.sum([bag_sizes(values[place]) for place in schema.bag_places], axis=0)
        totals = np.cumsum(sizes[order] + _ROW_ENTRIES + len(values))
        count = np.searchsorted(totals, max(_ENTRIES_PER_CHUNK_BYTE * n_bytes, _FEWEST_ENTRIES))
        kept = order[: max(int(count), FEWEST_BAG_ROWS)]
        rows = Labelled(Columns(values, len(keys), schema), *map(np.concatenate, arrays))
        return cls(rows.take(kept), keys[kept])


@dataclass(frozen=True, eq=False)
class Census:
    """What some chunks hold of categories, by each column's place, and of text."""

    counts: dict[int, SpellingStats]
    texts: TextSample | None = None

    @classmethod
    def of(cls, split: SplitPlan, table: Table, number: int) -> "Census":
        chunk, counts = split.read(table, number), {}
        (values, _), folds = split.values(chunk), split.folds(chunk)
        targets, each = split.task.encoding_targets(values), Support.of_rows(chunk.identities)
        for place in _category_places(split.schema):
            name = chunk.table.require(split.schema.columns[place].name, "as in the others")
            spellings, codes = factorised(as_text(chunk.table.frame[name]))
            stats = CategoryStats.of(codes, len(spellings), folds, N_FOLDS, targets)
            counts[place] = SpellingStats(spellings, stats, each.recoded(codes, len(spellings)))
        if not split.schema.bag_places:
            return cls(counts)
        rows = Labelled(read_columns(chunk.table, split.schema), values, chunk.weights, folds)
        keys = split.job.rng(RngStream.TEXTS, number).random(len(values))
        return cls(counts, TextSample(rows, keys))

    @classmethod
    def merged(cls, split: SplitPlan, parts: Sequence["Census"]) -> "Census":
        places, n_bytes = _category_places(split.schema), split.job.chunk_bytes
        counts = {
            place: SpellingStats.merged([p.counts[place] for p in parts], n_bytes // len(places))
            for place in places
        }
        samples = [part.texts for part in parts if part.texts]
        return cls(counts, TextSample.merged(samples, n_bytes) if samples else None)

    def settled(self, schema: Schema) -> tuple[Schema, dict[int, CategoryStats]]:
        """Return the schema with the whole table's levels, and each category's statistics."""
        columns, categories = list(schema.columns), {}
        for place, (spellings, stats, support) in self.counts.items():
            # The sample's levels keep their codes, which a forecast's trend is stored by.
            column, known = extended(columns[place], spellings), columns[place].levels
            column = columns[place] = with_shared_values(column, spellings, support, known)
            categories[place] = stats.recoded(codes_of(spellings, column), column.n_codes)
        return replace(schema, columns=tuple(columns)), categories


def needs_census(split: SplitPlan) -> bool:
    return bool(_category_places(split.schema) or split.schema.bag_places)


def _category_places(schema: Schema) -> list[int]:
    return [n for n, own in enumerate(schema.columns) if own.levels or own.kind is Kind.CATEGORY]
