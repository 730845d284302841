"""The inputs and the networks for a table in pieces, and the encoding of a piece."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.engine.cpu.interpolation import interpolated
from densekit.spec.arrays import Array
from densekit.spec.features import PerLevel
from densekit.spec.record import Classes
from densekit.spec.schema import Schema
from densekit.tables import Columns, Table, read_columns
from densekit.tables.schema.encoding import Encoder
from densekit.tabular.designs import Design
from densekit.tabular.features import Layout, choose_features, level_code
from densekit.tabular.level_means import frequencies, means_from_sums
from densekit.tabular.relevance import MOST_ROWS, relevance
from densekit.tabular.streaming.blocks import Block
from densekit.tabular.streaming.census import Census, Tally
from densekit.tabular.streaming.job import Draw
from densekit.tabular.streaming.lineup import choose_lineup
from densekit.tabular.streaming.outline import N_FOLDS, Outline, Sample

_MANY_ROWS = 200_000


class Totals(NamedTuple):
    """What only all the pieces together can say."""

    n_rows: int
    n_without_target: int
    weights: Array  # For each class, or one value for quantities.

    @classmethod
    def merged(cls, parts: "list[Totals]") -> "Totals":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


class Encoded(NamedTuple):
    training: Block  # In random order.
    jury: Block
    totals: Totals
    jury_rows: Array  # Their positions in the piece.


@dataclass(frozen=True, eq=False)
class Syllabus:
    outline: Outline
    schema: Schema
    layout: Layout
    designs: tuple[Design, ...]
    relevance: Array
    crossed: dict[int, Array]  # For each input that is a level's mean: (folds, codes).

    @classmethod
    def of(cls, sample: Sample, census: Census, tallies: list[Tally]) -> "Syllabus":
        outline, goal, rows = census.outline, census.outline.goal, sample.rows
        schema, sums = census.settle(tallies)
        columns = read_columns(sample.data.features, schema)
        signals = goal.signals(goal.values(sample.problem.target.values[rows]))
        n_views = 2 if outline.n_rows > _MANY_ROWS else 0
        layout = choose_features(_with_every_level(columns, rows, sums), rows, signals, n_views)
        layout, crossed = _with_census(layout, sums)

        designs = choose_lineup(outline.job.effort, layout, goal, outline.n_rows)
        some = columns.take(rows[:MOST_ROWS])
        inputs = Encoder(layout.features)(some.values, range(len(some)), np.dtype(np.float32))
        hints = relevance(layout, inputs, np.arange(len(some)), signals[:MOST_ROWS])
        # Every view of the numbers costs time and disk, so those that nothing reads are cut off.
        width = max(b.start + b.count for d in designs for b in d.architecture(layout, 1).front)
        n_views = max((width - layout.start("scaled")) // max(layout.n_numbers, 1), 1)
        layout = replace(layout, features=layout.features[:width], n_views=n_views)
        return cls(outline, schema, layout, designs, hints[:width], crossed)

    @property
    def row_bytes(self) -> int:
        return 4 * len(self.layout.features) + 8 * len(self.outline.targets.columns) + 16

    def encode(self, piece: Table, number: int) -> Encoded:
        outline, features = self.outline, self.layout.features
        lot = outline.read(piece, number)
        columns = read_columns(lot.table, self.schema)
        encoder = Encoder(features, interpolated)
        inputs = encoder(columns.values, range(len(columns)), np.dtype(np.float32))
        for place, means in self.crossed.items():
            inputs[:, place] = means[lot.folds, columns.values[features[place].column]]
        held = lot.folds == 0
        block = Block.of(inputs, lot.values, lot.weights, held)

        rng = outline.job.chance(Draw.DEAL, number)
        training = rng.permutation(np.flatnonzero(~held | outline.in_time))
        jury = np.flatnonzero(held)
        jury = jury[rng.random(len(jury)) < outline.jury_share]
        target = outline.goal.target
        n_classes = len(target.labels) if isinstance(target, Classes) else 1
        weights = np.bincount(block.classes(n_classes), lot.weights, n_classes)
        totals = Totals(len(block), lot.n_without_target, weights)
        return Encoded(block.take(training), block.take(jury), totals, lot.rows[jury])


def _with_every_level(columns: Columns, rows: Array, sums: dict[int, Array]) -> Columns:
    """Which inputs a category gets depends on the levels that occur, so let those of all do."""
    values = list(columns.values)
    for place, own in sums.items():
        codes = values[place] = np.zeros(len(columns), np.int32)
        codes[rows] = np.resize(np.flatnonzero(own[:, :, 0, 0].any(axis=1)), len(rows))
    return replace(columns, values=values)


def _with_census(layout: Layout, sums: dict[int, Array]) -> tuple[Layout, dict[int, Array]]:
    """Fill in the categories' inputs from all the rows. Also return `Syllabus.crossed`."""
    features, crossed, levels = list(layout.features), {}, []
    for number, place in enumerate(layout.means):
        column = features[place].column
        by_fold = sums[column][:, :, number % sums[column].shape[2]]
        total = by_fold.sum(axis=1)
        others = [total - by_fold[:, fold] for fold in range(N_FOLDS)]
        crossed[place] = np.array([means_from_sums(*rest.T) for rest in others], np.float32)
        features[place] = PerLevel(column, means_from_sums(*total.T))
        if place + 1 not in layout.means:
            features[place + 1] = PerLevel(column, frequencies(total[:, 0]))
    for place in range(layout.n_flags, layout.start("scaled")):
        column = features[place].column
        code = features[place] = level_code(column, sums[column][:, :, 0, 0].sum(axis=1))
        levels.append(int(code.values.max()) + 1)
    return replace(layout, features=tuple(features), levels=tuple(levels)), crossed
