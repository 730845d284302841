"""From a problem to a fitted record."""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from densekit.estimators.pack.assembly import HeldOut, assemble
from densekit.estimators.pack.features import Layout, choose_features
from densekit.estimators.pack.goals import choose_goal
from densekit.estimators.pack.level_means import crossed_means
from densekit.estimators.pack.plans import choose_plan
from densekit.estimators.pack.problem import Problem
from densekit.estimators.pack.race import Course, Limits, Race
from densekit.estimators.pack.splits import Folds, choose_folds
from densekit.spec.architecture import Array
from densekit.spec.record import Record
from densekit.tables import Columns
from densekit.tables.encoding import Encoder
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
