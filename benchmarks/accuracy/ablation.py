"""What each member adds to the teacher: its test loss alone, and the blend's without it.

Members train on folds 2-4 and are tested on fold 1, at the default effort's length.
Losses are multiples of that of the blend of all the members.
"""

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.options import TableFolder, TableNames
from benchmarks.table_folder import read, read_index
from densekit.engine.cpu.inference.encoder import Encoder
from densekit.tables.preparation.roles import Roles
from densekit.tables.preparation.training_set import read_more
from densekit.tabular.fit import prepare_table
from densekit.tabular.members.plan import choose_plan
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.portfolio import NETWORKS, TREES, Portfolio
from densekit.tabular.search.data import TrainingData
from densekit.tabular.search.ensemble import Ensemble
from densekit.tabular.search.halving import ModelSearch

EVERY_MEMBER = Portfolio(networks=NETWORKS, trees=TREES, final_rows=3_000, growth=0)


def ablate(X, y, training, task):
    """Yield each member's name, its loss alone, and the loss without it."""
    options = TabularOptions()
    problem = prepare_table(X[training], Roles.of(y[training], {}), task, options).problem
    data = TrainingData.of(problem, options, np.random.default_rng(0))
    plan = choose_plan(EVERY_MEMBER, data.layout, data.task, data.folds)
    data, every = data.with_interactions(problem, plan.n_folds), []
    for seed, config in enumerate(plan.configs):  # A search of several would drop the weaker.
        alone = plan._replace(configs=[config], n_screening_folds=plan.n_folds)
        search = ModelSearch(data, alone, Resources(n_jobs=1), seed)
        search.run()
        every += search.candidates()
    schema, labels = problem.columns.schema, problem.target.labels
    columns, target, _ = read_more(X[~training], y[~training], schema, labels, 1, "y")
    inputs = Encoder(data.layout.features)(columns.values, range(len(columns)), np.dtype("f4"))

    def loss(candidates):
        outputs = Ensemble(data.layout, search.validation(), candidates).teacher(1)(inputs)
        return data.task.score(outputs, data.task.values(target.values), np.ones(len(inputs)))

    whole = loss(every)
    for own in every:
        others = [each for each in every if each is not own]
        yield own.config.name, loss([own]) / whole, loss(others) / whole


def main(folder: TableFolder, *, tables: TableNames = ()):
    rows = []
    for table in read_index(folder, tables):
        task = "regression" if table["task"] == "regression" else "classification"
        rows += ablate(*read(folder, table, tuning=True), task)
    results = pd.DataFrame(rows, columns=["member", "alone", "without"])
    summary = {"alone": ["count", "median"], "without": [gmean, "max"]}
    print(results.groupby("member", sort=False).agg(summary).round(3).to_string())
