"""A streamed table's inputs: a census of its categories and text decides them, and the
preprocessor encodes each chunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.parse.text import as_text
from densekit.tables.schema.categories import codes_of, extended
from densekit.tabular.features.layout import RELEVANCE_ROWS, InputLayout, choose_features, relevance
from densekit.tabular.features.target_encoding import CategoryStats
from densekit.tabular.features.text import (
    FEWEST_BAG_ROWS,
    MOST_BAG_ROWS,
    Labelled,
    bag_sizes,
    learn_bags,
)
from densekit.tabular.finish.distillation import STUDENT_VIEWS
from densekit.tabular.members.network import architecture_of
from densekit.tabular.members.plan import streamed_configs
from densekit.tabular.problem.privacy import Support, factorised, with_shared_values
from densekit.tabular.problem.problem import class_factors
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.sample import SampledProblem
from densekit.tabular.streaming.shards import RoundSchedule, Shard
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
        values, folds = split.task.values(chunk.targets), split.folds(chunk)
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


class RowTotals(NamedTuple):
    """What only all the chunks together can say."""

    n_rows: int
    n_without_target: int
    weights: Array  # For each class, or one value for quantities.
    sums: Array  # Of weight · value, for each quantity.

    @classmethod
    def merged(cls, parts: "list[RowTotals]") -> "RowTotals":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]

    def class_factors(self, split: SplitPlan) -> Array:
        """Return the class weights, scaled so that a row weighs 1 on average."""
        labels = getattr(split.task.target, "labels", None)
        factors = class_factors(labels, self.weights, split.job.options.class_weight)
        return factors * (self.n_rows / float(factors @ self.weights))


class EncodedChunk(NamedTuple):
    """A chunk's rows as the networks take them."""

    training: Shard  # In random order.
    validation: Shard
    totals: RowTotals
    validation_rows: Array  # The positions in the chunk of an even sample of those.


class Preprocessor:
    """All that is fixed before a streamed training begins. Every worker gets it once."""

    def __init__(self, split: SplitPlan, sample: SampledProblem, census: Census) -> None:
        self.split, task, options, n_rows = split, split.task, split.job.options, split.n_rows
        self.schema, categories = census.settled(split.schema)
        columns, views = read_columns(sample.data.features, self.schema), sample.problem.views
        bags = list(learn_bags(census.texts.rows, N_FOLDS, task, options)) if census.texts else []
        chosen = choose_features(columns, sample.rows, categories, n_rows, views, bags)
        layout = chosen.layout
        self.configs = streamed_configs(options.portfolio, layout, task, n_rows)

        rows = sample.rows[:RELEVANCE_ROWS]
        targets = task.encoding_targets(task.values(sample.problem.target.values[rows]))
        shares = relevance(layout, _encoded(layout, columns.take(rows)), targets)
        # Every view of the numbers costs time and disk, so those that nothing reads are cut off.
        fronts = [architecture_of(each, layout, 1).front for each in self.configs]
        width = max(block.start + block.count for front in fronts for block in front)
        n_views = (width - layout.start("scaled")) // max(layout.n_numbers, 1)
        self.layout, _ = layout.narrowed(max(n_views, STUDENT_VIEWS), range(layout.n_numbers), ())
        self._features, self.relevance = chosen, shares[: self.layout.n_inputs]
        self.forecast = sample.forecast.backtested() if sample.forecast else None

    @property
    def row_bytes(self) -> int:
        n_values = len(self.split.targets.columns.columns)
        return 4 * len(self.layout.features) + 8 * n_values + 24

    def schedule(self, most_replicas: int) -> RoundSchedule:
        longest = max(self.configs, key=lambda config: config.n_seen)
        shard_rows = self.split.job.chunk_bytes // self.row_bytes
        return RoundSchedule.of(longest, self.split.n_rows, shard_rows, most_replicas)

    def encode(self, table: Table, number: int) -> EncodedChunk:
        split, chunk = self.split, self.split.read(table, number)
        values, folds = split.task.values(chunk.targets), split.folds(chunk)
        columns, held = read_columns(chunk.table, self.schema), folds == 0
        inputs = _encoded(self.layout, columns)
        self._features.cross_fit(inputs, slice(None), columns, folds)
        shard = Shard(inputs, values, chunk.weights, held, chunk.groups)

        rng = split.job.rng(RngStream.DEAL, number)
        training = rng.permutation(np.flatnonzero(~held | split.in_time))
        classes = shard.classes(len(split.kept_shares))
        draws, shares = rng.random(len(shard)), split.kept_shares[classes]
        kept = np.flatnonzero(held & (draws < shares))
        validation = shard.take(kept)
        validation.weights[:] *= split.kept_shares.min() / shares[kept]
        even = chunk.rows[held & (draws < split.kept_shares.min())]
        weights = np.bincount(classes, chunk.weights, len(split.kept_shares))
        totals = RowTotals(len(shard), chunk.n_without_target, weights, chunk.weights @ values)
        return EncodedChunk(shard.take(training), validation, totals, even)


def _encoded(layout: InputLayout, columns: Columns) -> Array:
    return Encoder(layout.features)(columns.values, range(len(columns)), np.dtype(np.float32))
