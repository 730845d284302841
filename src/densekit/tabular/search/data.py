"""A table in memory, encoded once for all the networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind
from densekit.tabular.features.interactions import Interaction, InteractionFinder
from densekit.tabular.features.layout import RELEVANCE_ROWS, InputLayout, choose_features, relevance
from densekit.tabular.features.target_encoding import CategoryStats
from densekit.tabular.features.text import MOST_BAG_ROWS, BagEncoding, Labelled, learn_bags
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.problem import Problem
from densekit.tabular.problem.regression import choose_task
from densekit.tabular.problem.splits import Folds, choose_folds
from densekit.tabular.problem.task import TargetTransform, Task

_MOST_ENCODING_FOLDS = 10  # More folds share their sums, which keeps those small.


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The arrays cover every row of the problem. `values` are as `Task.values` gives them."""

    layout: InputLayout
    task: Task
    folds: Folds
    inputs: Array
    values: Array
    weights: Array
    class_factors: Array
    interactions: Sequence[Interaction] = ()  # The layout's last features.
    offers: Sequence[range] = ()  # For each fold, the places of those that it found.

    @classmethod
    def of(
        cls, problem: Problem, options: TabularOptions, rng: np.random.Generator
    ) -> "TrainingData":
        folds, columns = choose_folds(problem, options.portfolio.least_folds, rng), problem.columns
        rows, earlier = folds.rows, folds.numbers > 0 if folds.in_time else True
        task = choose_task(problem.target, rows, problem.weights[rows], earlier, options)
        values = task.values(problem.target.values)
        targets, numbers = task.encoding_targets(values[rows]), folds.numbers % _MOST_ENCODING_FOLDS
        n_folds, plain = int(numbers.max()) + 1, columns.without_bags()
        categories = {
            place: CategoryStats.of(codes[rows], column.n_codes, numbers, n_folds, targets)
            for place, (column, codes) in enumerate(
                zip(plain.schema.columns, plain.values, strict=True)
            )
            if codes is not None and column.kind is Kind.CATEGORY
        }
        bags: list[BagEncoding] = []
        if columns.schema.bag_places:
            some = slice(MOST_BAG_ROWS)
            own = rows[some]
            labelled = Labelled(columns.take(own), values[own], problem.weights[own], numbers[some])
            bags += learn_bags(labelled, n_folds, task, options)
        chosen = choose_features(columns, rows, categories, len(rows), problem.views, bags)
        encoder = Encoder(chosen.layout.features)
        inputs = np.empty((len(values), len(chosen.layout.features)), np.float32)
        encoder.fill(inputs[: len(columns)], columns.values)
        if problem.given_columns is not None:
            encoder.fill(inputs[len(columns) :], problem.given_columns.values)
        chosen.cross_fit(inputs, rows, columns, numbers)
        weights, factors = problem.weights, problem.class_factors
        return cls(chosen.layout, task, folds, inputs, values, weights, factors)

    @property
    def encoding_folds(self) -> Array:
        """The fold of each of `folds.rows`, whose own targets its target means leave out."""
        return self.folds.numbers % _MOST_ENCODING_FOLDS

    def with_interactions(self, problem: Problem, n_folds: int) -> "TrainingData":
        """Append the interactions that each of the first folds finds on its training rows."""
        folds, rows, columns = self.folds, self.folds.rows, problem.columns.without_bags()
        targets = self.task.encoding_targets(self.values[rows])
        finder = InteractionFinder(columns, rows, targets, self.encoding_folds)
        by_fold = [finder.find(folds.is_training(n)) for n in range(n_folds)]
        found, first = [each for own in by_fold for each in own], self.layout.n_inputs
        if not found:
            return self
        extra = np.zeros((len(self.inputs), len(found)), np.float32)
        if (given := problem.given_columns) is not None:
            Encoder([each.feature for each in found]).fill(extra[len(columns) :], given.values)
        training = columns.take(rows).values
        extra[rows] = np.array([each.inputs(training, self.encoding_folds) for each in found]).T
        ends = accumulate(map(len, by_fold), initial=first)
        offers = [range(*pair) for pair in pairwise(ends)]
        features = (*self.layout.features, *(each.feature for each in found))
        layout, inputs = replace(self.layout, features=features), np.hstack([self.inputs, extra])
        return replace(self, layout=layout, inputs=inputs, interactions=found, offers=offers)

    def samples(self, transform: TargetTransform) -> Samples:
        used = self.weights[self.weights > 0]
        weights = self.weights / used.mean() if np.ptp(used) else None
        return transform.samples(self.inputs, self.values, weights)

    def relevance(self, rows: Array) -> Array:
        rows = rows[:RELEVANCE_ROWS]
        targets = self.task.encoding_targets(self.values[rows])
        return relevance(self.layout, self.inputs[rows], targets)
