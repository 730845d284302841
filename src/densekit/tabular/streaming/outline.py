"""What a sample says of the whole table, and how any piece is read in that light."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import quoted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Column, Kind, Schema
from densekit.tables import Table, read_columns
from densekit.tables.parse.text import as_text, tidy
from densekit.tables.schema.inference import describe_column
from densekit.tables.schema.roles import TrainingSet, complete_column, prepare, role_column
from densekit.tabular.goals import Goal, choose_goal
from densekit.tabular.problem import Problem, digest, read_problem
from densekit.tabular.streaming.job import Draw, Job
from densekit.tabular.streaming.survey import Survey

N_FOLDS = 6  # Fold 0 is held out. The others keep a row's own target out of its level's mean.
_HELD_SHARE, _ENOUGH_HELD = 0.1, 50_000
_METHODS = {
    None: "on rows held out at random",
    "group": "on groups held out at random",
    "time": "on the latest rows, by networks trained on earlier ones",
}


class Lot(NamedTuple):
    """A piece's rows that have a target and a weight above zero."""

    table: Table
    rows: Array  # Their positions in the piece.
    values: Array  # As `Goal.values` gives them.
    weights: Array
    folds: Array
    n_without_target: int


@dataclass(frozen=True, eq=False)
class Sample:
    """A survey's rows, read as an in-memory fit reads a table."""

    data: TrainingSet
    problem: Problem
    rows: Array  # Those to learn from, in random order.
    shares: Array  # How many rows of the whole each one of the problem stands for.

    @classmethod
    def of(cls, survey: Survey, job: Job) -> "Sample":
        if job.roles.group is not None and job.roles.time is not None:
            raise InputError("A table read in pieces is split by group or by time. Leave one out.")
        data = prepare(survey.table, job.roles, job.task)
        if data.target.labels is None and len(plain := survey.without_labels()) < len(survey):
            survey, data = plain, prepare(plain.table, job.roles, "regression")
        problem = read_problem(
            data.features,
            data.y,
            data.target.task,
            overrides=data.overrides,
            class_weight=job.class_weight,
            **data.fit_arguments,
        )
        shares = np.where(survey.sampled, survey.n_rows / survey.sampled.sum(), 1)[data.present]
        rows = job.chance(Draw.START).permutation(np.flatnonzero(problem.weights))
        return cls(data, problem, rows, shares)


@dataclass(frozen=True, eq=False)
class Outline:
    job: Job
    schema: Schema
    goal: Goal
    targets: Schema
    roles: dict[str, Column]  # By "weight", "group" and "time".
    cuts: Array  # The greatest key of each fold but the last.
    jury_share: float  # Of the held-out rows, to keep for judging.
    n_rows: int  # About how many there are to train on.
    notices: list[str]
    fingerprint: str

    @classmethod
    def of(cls, survey: Survey, sample: Sample, job: Job) -> "Outline":
        data, problem, rows = sample.data, sample.problem, sample.rows
        roles = {
            role: role_column(data.table, name, role)
            for role, name in job.roles.others_in(data.table).items()
        }
        n_rows = float(sample.shares[rows].sum())
        held = min(_HELD_SHARE, _ENOUGH_HELD / n_rows)
        cuts = np.linspace(held, 1, N_FOLDS)[:-1]
        earlier: Array | bool = True
        if (keys := _keys(data.table.take(rows), roles, job)) is not None:
            cuts = _cuts(keys, cuts, "group" if "group" in roles else "time")
            held = float(np.mean(keys <= cuts[0]))
            earlier = (keys > cuts[0]) | ("time" not in roles)
        goal = choose_goal(problem.target, rows, (problem.weights * sample.shares)[rows], earlier)
        facts = replace(job, name=""), survey.n_rows, digest(problem.columns, problem.target.values)
        return cls(
            job,
            data.schema,
            goal,
            _target_columns(data),
            roles,
            cuts,
            min(_ENOUGH_HELD / (held * n_rows), 1),
            max(round((1 - held) * n_rows), 1),
            problem.notices,
            hashlib.sha256(repr(facts).encode()).hexdigest(),
        )

    @property
    def in_time(self) -> bool:
        return "time" in self.roles

    @property
    def method(self) -> str:
        return _METHODS[next((role for role in self.roles if role in _METHODS), None)]

    def read(self, piece: Table, number: int) -> Lot:
        targets = self._targets(piece)
        present = targets >= 0 if targets.ndim == 1 else ~np.isnan(targets.sum(axis=1))
        if len(rows := np.flatnonzero(present)) < len(piece):
            piece, targets = piece.take(rows), targets[rows]
        weights = np.ones(len(piece))
        if "weight" in self.roles:
            weights = complete_column(piece, self.roles["weight"], "weight", self.job.roles)
            if not (used := weights > 0).all():
                piece = piece.take(used)
                rows, targets, weights = rows[used], targets[used], weights[used]
        keys = _keys(piece, self.roles, self.job)
        if keys is None:
            keys = self.job.chance(Draw.FOLDS, number).random(len(piece))
        folds = np.searchsorted(self.cuts, keys).astype(np.int8)
        return Lot(piece, rows, self.goal.values(targets), weights, folds, int((~present).sum()))

    def _targets(self, piece: Table) -> Array:
        """As in a `Target`: codes with -1 for a missing label, or a column for each quantity."""
        columns = read_columns(piece, self.targets)
        values = np.column_stack([np.asarray(column) for column in columns.values])
        if not isinstance(self.goal.target, Classes):
            return values
        codes = values[:, 0]
        for name, spellings in columns.unseen.items():
            problem = f"{quoted(spellings[0])} is not one of the classes. Correct it."
            raise piece.error(problem, name, int(np.argmax(codes == UNSEEN_CODE)))
        return np.where(codes == MISSING_CODE, -1, codes - FIRST_LEVEL_CODE)


def _target_columns(data: TrainingSet) -> Schema:
    names, table = data.y.names, data.table
    if data.target.labels is None:
        return Schema(tuple(describe_column(table, table.frame[n], Kind.NUMBER) for n in names))
    levels = tuple(map(str, data.target.labels.tolist()))
    return Schema((Column(names[0], Kind.CATEGORY, levels=levels),))


def _keys(table: Table, roles: dict[str, Column], job: Job) -> Array | None:
    """Rows with one key share a fold, and those with the least are held out."""
    if "time" in roles:
        return -complete_column(table, roles["time"], "time", job.roles)
    if "group" not in roles:
        return None
    complete_column(table, roles["group"], "group", job.roles)
    names = tidy(as_text(table.frame[str(table.find(roles["group"].name))])).str.to_lowercase()
    return names.hash(job.seed).cast(pl.Float64).to_numpy()


def _cuts(keys: Array, shares: Array, role: str) -> Array:
    distinct = np.unique(keys)
    if len(distinct) < 2:
        raise InputError(f"Every row has the same {role}, so none can be held out. Leave it out.")
    cuts: Array = np.quantile(keys, shares, method="inverted_cdf")
    cuts[0] = min(cuts[0], distinct[-2])
    return cuts
