"""The pass over a streamed table that counts its categories and samples its text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from densekit.spec.arrays import Array
from densekit.tables import Columns, Table, read_columns
from densekit.tabular import portfolio
from densekit.tabular.bags import bag_places, bag_sizes
from densekit.tabular.streaming.categories import (
    SpellingStats,
    category_places,
    count_levels,
    merged_counts,
)
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.splits import LabelledChunk, SplitPlan
from densekit.tabular.text import Labelled

_ENTRIES_PER_CHUNK_BYTE = 0.5  # Learning takes about 20 bytes for each entry of a bag.
_FEWEST_ENTRIES = 1_000_000
_ROW_ENTRIES = 16  # A row takes as much memory as so many entries, however short its text.


class TextSample(NamedTuple):
    """The rows with the least random keys, with their folds, as many as memory allows."""

    rows: Labelled
    keys: Array
    sizes: Array

    @classmethod
    def of(cls, split: SplitPlan, chunk: LabelledChunk, number: int) -> "TextSample":
        places = bag_places(split.schema)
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
        order = np.argsort(keys)[: portfolio.MOST_BAG_ROWS]
        most = max(_ENTRIES_PER_CHUNK_BYTE * split.job.chunk_bytes, _FEWEST_ENTRIES)
        count = int(np.searchsorted(np.cumsum(sizes[order]), most))
        kept = order[: max(count, portfolio.FEWEST_BAG_ROWS)]
        return cls(rows.take(kept), keys[kept], sizes[kept])


@dataclass(frozen=True, eq=False)
class Census:
    """What some chunks hold of categories and of text. Two can be merged."""

    counts: list[SpellingStats]
    texts: TextSample | None = None

    @classmethod
    def of(cls, split: SplitPlan, chunk: Table, number: int) -> "Census":
        labelled = split.read(chunk, number)
        texts = TextSample.of(split, labelled, number) if bag_places(split.schema) else None
        return cls(count_levels(split, labelled), texts)

    @classmethod
    def merged(cls, split: SplitPlan, parts: Sequence["Census"]) -> "Census":
        samples = [part.texts for part in parts if part.texts]
        texts = TextSample.merged(split, samples) if samples else None
        return cls(merged_counts(split, [part.counts for part in parts]), texts)


def needs_census(split: SplitPlan) -> bool:
    return bool(category_places(split) or bag_places(split.schema))
