"""A fit of a table that is held whole: encode, search, blend."""

from dataclasses import dataclass

from densekit.messages import left_out
from densekit.tables import Table
from densekit.tabular.data import TrainingData
from densekit.tabular.ensemble import Ensemble, FitResult, FoldEnsemble, HeldOut
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.plan import choose_plan
from densekit.tabular.problem import Problem, digest
from densekit.tabular.search import ModelSearch
from densekit.validation import generator


@dataclass(frozen=True, eq=False)
class InMemoryFit:
    """A table that has been read, and can be trained on."""

    problem: Problem
    options: TabularOptions
    n_without_target: int
    rows: tuple[Table, Table] | None = None  # The features and the targets, if read from a source.

    @property
    def n_rows(self) -> int:
        return int(self.problem.target.present.sum())

    def run(self, resources: Resources) -> FitResult:
        rng = generator(self.options.random_state)
        data = TrainingData.of(self.problem, rng)
        plan = choose_plan(self.options.effort, data.layout, data.task, data.folds)
        search = ModelSearch(data, plan, resources, int(rng.integers(2**32)))
        search.run()
        try:
            return self._finish(data, search)
        except KeyboardInterrupt:  # It takes a moment, and without it all the training is lost.
            return self._finish(data, search)

    def report_rows(self) -> tuple[Table, Table]:
        """Return the features and the targets that a report on this fit is about."""
        assert self.rows is not None
        return self.rows

    def _finish(self, data: TrainingData, search: ModelSearch) -> FitResult:
        problem, folds = self.problem, data.folds
        ensemble = Ensemble(
            data.layout, search.validation(), search.candidates(), not folds.in_time
        )
        table = problem.given_columns or problem.columns
        first = len(problem.weights) - len(table)
        by_fold = [
            FoldEnsemble(rows - first, ensemble.members(search.fold_networks(number)))
            for number, rows in enumerate(search.held_rows())
        ]
        mark = digest(table, problem.target.values[first:])
        return FitResult(
            ensemble.record(problem.columns.schema, folds.method),
            search.ending,
            (*problem.notices, *left_out(self.n_without_target)),
            HeldOut(by_fold, ensemble.outputs, problem.weights[first:], mark),
        )
