"""The inputs and the networks for a streamed table, and the encoding of a chunk."""

from typing import NamedTuple

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.spec.arrays import Array
from densekit.tables import Columns, Table, read_columns
from densekit.tabular.features.layout import RELEVANCE_ROWS, InputLayout, choose_features, relevance
from densekit.tabular.features.text import learn_bags
from densekit.tabular.finish.distillation import STUDENT_VIEWS
from densekit.tabular.members.network import architecture_of
from densekit.tabular.members.plan import streamed_configs
from densekit.tabular.problem.problem import class_factors
from densekit.tabular.streaming.census import Census
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.sample import SampledProblem
from densekit.tabular.streaming.shards import Shard
from densekit.tabular.streaming.splits import N_FOLDS, SplitPlan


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
        self.backtest = sample.backtest(split.job)

    @property
    def row_bytes(self) -> int:
        n_values = len(self.split.targets.columns.columns) * (2 if self.split.trend else 1)
        return 4 * len(self.layout.features) + 8 * n_values + 24

    def encode(self, table: Table, number: int) -> EncodedChunk:
        split, chunk = self.split, self.split.read(table, number)
        (values, offsets), folds = split.values(chunk), split.folds(chunk)
        columns, held = read_columns(chunk.table, self.schema), folds == 0
        inputs = _encoded(self.layout, columns)
        self._features.cross_fit(inputs, slice(None), columns, folds)
        shard = Shard(inputs, values, chunk.weights, held, chunk.groups, offsets)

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
