"""From a problem to a fitted record."""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.record import Record
from densekit.tables import Columns
from densekit.tables.schema.encoding import Encoder
from densekit.tabular.assembly import HeldOut, assemble
from densekit.tabular.features import Layout, choose_features
from densekit.tabular.goals import choose_goal
from densekit.tabular.level_means import crossed_means
from densekit.tabular.plans import choose_plan
from densekit.tabular.problem import Problem
from densekit.tabular.race import Course, Limits, Race
from densekit.tabular.splits import Folds, choose_folds
from densekit.training.driver import Ending


class Fitted(NamedTuple):
    record: Record
    held_out: HeldOut
    ending: Ending


def fit_pack(
    problem: Problem, kind: str, effort: str, limits: Limits, rng: np.random.Generator
) -> Fitted:
    folds = choose_folds(problem, rng)
    earlier = folds.numbers > 0 if folds.in_time else True
    goal = choose_goal(problem.target, folds.rows, problem.weights[folds.rows], earlier)
    values = goal.values(problem.target.values)
    signals = goal.signals(values[folds.rows])
    layout = choose_features(problem.columns, folds.rows, signals)
    inputs = _encoded(problem, layout)
    _cross_means(inputs, problem.columns, layout, folds, signals)
    course = Course(layout, goal, folds, inputs, values, problem.weights)
    plan = choose_plan(effort, layout, goal, folds)
    race = Race(course, plan, limits, int(rng.integers(2**32)))
    race.run()
    try:
        verdict, held_out = assemble(race, problem)
    except KeyboardInterrupt:  # It takes a moment, and without it all the training is lost.
        verdict, held_out = assemble(race, problem)
    schema = problem.columns.schema
    record = Record(kind, verdict.members(), goal.target, schema, layout.features, verdict.details)
    return Fitted(record, held_out, race.ending)


def _encoded(problem: Problem, layout: Layout) -> Array:
    encoder, start = Encoder(layout.features), 0
    inputs = np.empty((len(problem.weights), len(layout.features)), np.float32)
    for columns in (problem.columns, problem.given_columns):
        if columns is not None:
            encoder.fill(inputs[start : start + len(columns)], columns.values)
            start += len(columns)
    return inputs


def _cross_means(
    inputs: Array, columns: Columns, layout: Layout, folds: Folds, signals: Array
) -> None:
    """Replace the training rows' level means, which hold their own targets."""
    for place, signal in zip(layout.means, cycle(signals.T)):
        column = layout.features[place].column
        codes, n_codes = columns.values[column], columns.schema.columns[column].n_codes
        assert codes is not None
        inputs[folds.rows, place] = crossed_means(codes[folds.rows], n_codes, signal, folds.numbers)
