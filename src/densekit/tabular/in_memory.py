"""A fit of a table that is held whole: encode, search, finish."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.messages import left_out
from densekit.spec.arrays import Array
from densekit.tables.preparation.training_set import TrainingSet
from densekit.tabular.finish.distillation import TrainingRows
from densekit.tabular.finish.record import (
    FINISH_SHARE,
    FitResult,
    HeldOut,
    SearchOutcome,
    finish_after,
)
from densekit.tabular.members.plan import choose_plan
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.problem.problem import Problem, digest
from densekit.tabular.search.data import TrainingData
from densekit.tabular.search.ensemble import Ensemble
from densekit.tabular.search.halving import ModelSearch
from densekit.validation import generator


@dataclass(frozen=True, eq=False)
class InMemoryFit:
    """A table that has been read, and can be trained on."""

    problem: Problem
    options: TabularOptions
    data: TrainingSet

    @property
    def n_rows(self) -> int:
        return len(self.data.features)

    @property
    def n_without_target(self) -> int:
        return self.data.n_without_target

    def run(self, resources: Resources) -> FitResult:
        problem, rng = self.problem, generator(self.options.random_state)
        data = TrainingData.of(problem, self.options, rng)
        plan = choose_plan(self.options.portfolio, data.layout, data.task, data.folds)
        if any(config.interactions for config in plan.configs):
            data = data.with_interactions(problem, plan.n_folds)
        searching, finishing = (int(seed) for seed in rng.integers(2**32, size=2))
        search = ModelSearch(data, plan, resources.leaving(FINISH_SHARE), searching)
        search.run()
        outcome, rest = partial(self._outcome, data, search), resources.part(1 - FINISH_SHARE, 1)
        result = finish_after(search.ending, outcome, self.options, rest, finishing)
        notices = (*problem.notices, *left_out(self.n_without_target), *result.notices)
        held_out = self._held_out(search.held_rows(), result.outputs)
        return result._replace(notices=notices, held_out=held_out)

    def report_rows(self) -> tuple[Any, Any]:
        """Return the features and the targets that a report on this fit is about."""
        return self.problem.columns, self.data.target

    def _outcome(self, data: TrainingData, search: ModelSearch) -> SearchOutcome:
        layout, folds, columns = data.layout, data.folds, self.problem.columns
        rows, weights = folds.rows, data.weights[folds.rows]
        mean = np.average(data.values[rows], axis=0, weights=weights)
        mixing = data.interactions, columns.without_bags(), data.encoding_folds
        table = TrainingRows(layout, data.inputs, rows, weights, len(rows), mean, *mixing)
        ensemble = Ensemble(layout, search.validation(), search.candidates(), not folds.in_time)
        held, saved = search.held_rows(), None
        if self.problem.given is None:
            values = columns.take(held).values
            saved = Encoder(layout.features)(values, range(len(held)), data.inputs.dtype)
        by_fold = search.held_by_fold()
        return SearchOutcome(ensemble, columns.schema, folds.method, table, by_fold, saved)

    def _held_out(self, rows: Array, outputs: Array) -> HeldOut:
        problem = self.problem
        own, places = np.full(len(problem.weights), -1), np.full(len(self.data.present), -1)
        own[rows] = np.arange(len(rows))
        places[self.data.present] = own[problem.originals]
        table = problem.given_columns or problem.columns
        first = len(problem.weights) - len(table)
        mark = digest(table, problem.target.values[first:])
        weights = problem.weights
        if problem.target.labels is not None:
            factors = problem.class_factors[problem.target.values]
            weights = weights / np.where(factors > 0, factors, 1)
        return HeldOut(rows - first, outputs, weights[first:], mark, places)
