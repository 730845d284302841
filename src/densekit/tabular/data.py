"""A table in memory, encoded once for all the networks."""

from dataclasses import dataclass

import numpy as np

from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind
from densekit.tables.schema.encoding import Encoder
from densekit.tabular import portfolio
from densekit.tabular.features import InputLayout, choose_features, relevance
from densekit.tabular.problem import Problem
from densekit.tabular.splits import Folds, choose_folds
from densekit.tabular.target_encoding import CategoryStats
from densekit.tabular.task import TargetTransform, Task, choose_task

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

    @classmethod
    def of(cls, problem: Problem, rng: np.random.Generator) -> "TrainingData":
        folds, columns = choose_folds(problem, rng), problem.columns
        rows, earlier = folds.rows, folds.numbers > 0 if folds.in_time else True
        task = choose_task(problem.target, rows, problem.weights[rows], earlier)
        values = task.values(problem.target.values)
        targets, numbers = task.encoding_targets(values[rows]), folds.numbers % _MOST_ENCODING_FOLDS
        categories = {
            place: CategoryStats.of(
                codes[rows], column.n_codes, numbers, numbers.max() + 1, targets
            )
            for place, (column, codes) in enumerate(
                zip(columns.schema.columns, columns.values, strict=True)
            )
            if codes is not None and column.kind is Kind.CATEGORY
        }
        chosen = choose_features(columns, rows, categories, len(rows))
        encoder = Encoder(chosen.layout.features)
        inputs = np.empty((len(values), len(chosen.layout.features)), np.float32)
        encoder.fill(inputs[: len(columns)], columns.values)
        if problem.given_columns is not None:
            encoder.fill(inputs[len(columns) :], problem.given_columns.values)
        chosen.cross_fit(inputs, rows, columns, numbers)
        return cls(chosen.layout, task, folds, inputs, values, problem.weights)

    def samples(self, transform: TargetTransform) -> Samples:
        used = self.weights[self.weights > 0]
        weights = self.weights / used.mean() if np.ptp(used) else None
        return Samples.of(self.inputs, transform.targets(self.values), weights, self.inputs.dtype)

    def relevance(self, rows: Array) -> Array:
        rows = rows[: portfolio.RELEVANCE_ROWS]
        targets = self.task.encoding_targets(self.values[rows])
        return relevance(self.layout, self.inputs[rows], targets)
