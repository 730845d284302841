"""The inputs and the networks for a streamed table, and the encoding of a chunk."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.spec.arrays import Array
from densekit.spec.schema import Schema
from densekit.tables import Table, read_columns
from densekit.tabular.features.layout import (
    RELEVANCE_ROWS,
    ChosenFeatures,
    InputLayout,
    choose_features,
    relevance,
)
from densekit.tabular.features.text import learn_bags
from densekit.tabular.forecasting.backtest import Backtest
from densekit.tabular.members.network import architecture_of
from densekit.tabular.members.plan import STUDENT_VIEWS, Configs, streamed_configs
from densekit.tabular.streaming.census import Census, settled
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.shards import Shard
from densekit.tabular.streaming.splits import N_FOLDS, SampledProblem, SplitPlan


class RowTotals(NamedTuple):
    """What only all the chunks together can say."""

    n_rows: int
    n_without_target: int
    weights: Array  # For each class, or one value for quantities.
    sums: Array  # Of weight · value, for each quantity.

    @classmethod
    def merged(cls, parts: "list[RowTotals]") -> "RowTotals":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


class EncodedChunk(NamedTuple):
    """A chunk's rows as the networks take them."""

    training: Shard  # In random order.
    validation: Shard
    totals: RowTotals
    validation_rows: Array  # The positions in the chunk of an even sample of those.


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """All that is fixed before a streamed training begins. Every worker gets it once."""

    split: SplitPlan
    schema: Schema
    features: ChosenFeatures
    configs: Configs
    relevance: Array
    backtest: Backtest | None

    @classmethod
    def of(cls, split: SplitPlan, sample: SampledProblem, census: Census) -> "Preprocessor":
        schema, categories = settled(split, census.counts)
        columns = read_columns(sample.data.features, schema)
        texts, options = census.texts, split.job.options
        bags = list(learn_bags(texts.rows, N_FOLDS, split.task, options)) if texts else []
        chosen = choose_features(
            columns, sample.rows, categories, split.n_rows, sample.problem.views, bags
        )
        layout, task = chosen.layout, split.task
        configs = streamed_configs(split.job.options.effort, layout, task, split.n_rows)

        rows = sample.rows[:RELEVANCE_ROWS]
        some = columns.take(rows)
        inputs = Encoder(layout.features)(some.values, range(len(some)), np.dtype(np.float32))
        targets = task.encoding_targets(task.values(sample.problem.target.values[rows]))
        hints = relevance(layout, inputs, targets)
        # Every view of the numbers costs time and disk, so those that nothing reads are cut off.
        blocks = [block for each in configs for block in architecture_of(each, layout, 1).front]
        width = max(block.start + block.count for block in blocks)
        n_views = max((width - layout.start("scaled")) // max(layout.n_numbers, 1), 1)
        layout, _ = layout.narrowed(max(n_views, STUDENT_VIEWS), range(layout.n_numbers), ())
        chosen, hints = chosen._replace(layout=layout), hints[: layout.n_inputs]
        return cls(split, schema, chosen, configs, hints, sample.backtest(split.job))

    @property
    def layout(self) -> InputLayout:
        return self.features.layout

    @property
    def row_bytes(self) -> int:
        n_values = len(self.split.reader.targets.columns.columns) * (2 if self.split.trend else 1)
        return 4 * len(self.layout.features) + 8 * n_values + 24

    def encode(self, chunk: Table, number: int) -> EncodedChunk:
        split = self.split
        labelled = split.read(chunk, number)
        columns = read_columns(labelled.table, self.schema)
        encoder = Encoder(self.layout.features)
        inputs = encoder(columns.values, range(len(columns)), np.dtype(np.float32))
        self.features.cross_fit(inputs, slice(None), columns, labelled.folds)
        held = labelled.folds == 0
        extras = {"trend": labelled.offsets, "group": labelled.groups}
        shard = Shard.of(inputs, labelled.values, labelled.weights, held, **extras)

        rng = split.job.rng(RngStream.DEAL, number)
        training = rng.permutation(np.flatnonzero(~held | split.in_time))
        classes = shard.classes(len(split.kept_shares))
        draws, shares = rng.random(len(shard)), split.kept_shares[classes]
        kept = np.flatnonzero(held & (draws < shares))
        validation = shard.take(kept)
        validation.targets["weight"] *= split.kept_shares.min() / shares[kept]
        even = labelled.rows[held & (draws < split.kept_shares.min())]
        weights = np.bincount(classes, labelled.weights, len(split.kept_shares))
        totals = RowTotals(
            len(shard), labelled.n_without_target, weights, labelled.weights @ labelled.values
        )
        return EncodedChunk(shard.take(training), validation, totals, even)
