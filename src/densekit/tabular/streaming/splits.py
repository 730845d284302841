"""What a sample says of the whole table: its task, and how every chunk is dealt into folds."""

import hashlib
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Column, Kind, Schema
from densekit.tables import Table, read_columns
from densekit.tables.parse.text import as_text, strip
from densekit.tables.schema.inference import describe_column
from densekit.tables.schema.roles import TrainingSet, complete_column, prepare, role_column
from densekit.tabular import portfolio
from densekit.tabular.forecasting.backtest import Backtest
from densekit.tabular.forecasting.forecast import Forecast
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Resources
from densekit.tabular.problem import Problem, choose_task, digest, problem_of
from densekit.tabular.splits import IN_TIME, most_held, rolling_origins
from densekit.tabular.streaming.job import RngStream, StreamedJob
from densekit.tabular.streaming.sample import ReservoirSample
from densekit.tabular.streaming.trend import ChunkTrend
from densekit.tabular.task import Task

N_FOLDS = 6  # Fold 0 is held out. The others keep a row's own target out of its level's mean.
_METHODS = {
    None: "on rows held out at random",
    "group": "on groups held out at random",
    "time": IN_TIME,
}


class LabelledChunk(NamedTuple):
    """A chunk's rows that have a target and a weight above zero."""

    table: Table
    rows: Array  # Their positions in the chunk.
    values: Array  # As `Task.values` gives them.
    weights: Array
    folds: Array
    n_without_target: int
    offsets: Array | None  # A forecast's trend, which `values` are without.
    groups: Array | None


@dataclass(frozen=True, eq=False)
class SampledProblem:
    """A reservoir's rows, read as an in-memory fit reads a table."""

    data: TrainingSet
    given: Problem
    forecast: Forecast | None
    problem: Problem  # As the networks learn it.
    rows: Array  # Those to learn from, in random order.
    shares: Array  # How many rows of the whole each one of the problem stands for.

    @classmethod
    def of(cls, reservoir: ReservoirSample, job: StreamedJob) -> "SampledProblem":
        if job.roles.group is not None and job.roles.time is not None:
            raise InputError("A table read in chunks is split by group or by time. Leave one out.")
        data = prepare(reservoir.table, job.roles, job.task)
        if data.target.labels is None and len(plain := reservoir.without_labels()) < len(reservoir):
            reservoir, data = plain, prepare(plain.table, job.roles, "regression")
        problem = problem_of(data, job.options)
        shares = np.where(reservoir.sampled, reservoir.n_rows / reservoir.sampled.sum(), 1)[
            data.present
        ]
        rows = job.rng(RngStream.START).permutation(np.flatnonzero(problem.weights))
        if (forecast := Forecast.of(problem, job.options)) is None:
            return cls(data, problem, None, problem, rows, shares)
        return cls(data, problem, forecast, forecast.for_networks(problem), rows, shares)

    def backtest(self, job: StreamedJob) -> Backtest | None:
        """Score a forecast on the sample, since the whole table would be read for each origin."""
        if self.forecast is None or self.given.time is None:
            return None
        seconds = portfolio.BACKTEST_SHARE * (job.options.time_limit or math.inf)
        resources = Resources(n_jobs=job.options.n_jobs, deadline=time.monotonic() + seconds)
        origins, rng = rolling_origins(self.given, self.rows), job.rng(RngStream.BACKTEST)
        return InMemoryFit(self.given, job.options, 0).backtest(origins, resources, rng)


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """Reads any chunk's targets, weights and folds as the sample's were read."""

    job: StreamedJob
    schema: Schema
    task: Task
    targets: Schema
    roles: dict[str, Column]  # By "weight", "group" and "time".
    cuts: Array  # The greatest key of each fold but the last.
    validation_share: float  # Of the held-out rows, to keep for judging.
    n_rows: int  # About how many there are to train on.
    notices: tuple[Notice, ...]
    fingerprint: str
    forecast: Forecast | None
    trend: ChunkTrend | None

    @classmethod
    def of(
        cls, reservoir: ReservoirSample, sample: SampledProblem, job: StreamedJob
    ) -> "SplitPlan":
        data, problem, rows = sample.data, sample.problem, sample.rows
        roles = {
            role: role_column(data.table, name, role)
            for role, name in job.roles.others_in(data.table).items()
            # A forecast is scored by its backtest, so its networks hold out rows at random.
            if role != "time" or sample.forecast is None
        }
        n_rows = float(sample.shares[rows].sum())
        held = min(portfolio.STREAMED_HELD_SHARE, portfolio.STREAMED_ENOUGH_HELD / n_rows)
        cuts = np.linspace(held, 1, N_FOLDS)[:-1]
        earlier: Array | bool = True
        if (keys := _keys(data.table.take(rows), roles, job)) is not None:
            cuts = _cuts(keys, cuts, "group" if "group" in roles else "time")
            held = float(np.mean(keys <= cuts[0]))
            earlier = (keys > cuts[0]) | ("time" not in roles)
        task = choose_task(
            problem.target, rows, (problem.weights * sample.shares)[rows], earlier, job.options
        )
        n_kept = min(
            portfolio.STREAMED_ENOUGH_HELD,
            portfolio.STREAMED_HELD_FOLDS * most_held(problem.target.labels),
        )
        detrending, targets = sample.forecast and sample.forecast.detrending, sample.given.target
        facts = job.identity(), reservoir.n_rows, digest(problem.columns, targets.values)
        return cls(
            job,
            problem.columns.schema,
            task,
            _target_columns(data),
            roles,
            cuts,
            min(n_kept / (held * n_rows), 1),
            max(round((1 - held) * n_rows), 1),
            problem.notices,
            hashlib.sha256(repr(facts).encode()).hexdigest(),
            sample.forecast,
            ChunkTrend.of(detrending, sample.given) if detrending else None,
        )

    @property
    def in_time(self) -> bool:
        return "time" in self.roles

    @property
    def method(self) -> str:
        return _METHODS[next((role for role in self.roles if role in _METHODS), None)]

    def read(self, chunk: Table, number: int) -> LabelledChunk:
        targets = self._targets(chunk)
        present = targets >= 0 if targets.ndim == 1 else ~np.isnan(targets.sum(axis=1))
        if len(rows := np.flatnonzero(present)) < len(chunk):
            chunk, targets = chunk.take(rows), targets[rows]
        weights = np.ones(len(chunk))
        if "weight" in self.roles:
            weights = complete_column(chunk, self.roles["weight"], "weight", self.job.roles)
            if not (used := weights > 0).all():
                chunk = chunk.take(used)
                rows, targets, weights = rows[used], targets[used], weights[used]
        keys = _keys(chunk, self.roles, self.job)
        if keys is None:
            keys = self.job.rng(RngStream.FOLDS, number).random(len(chunk))
        folds = np.searchsorted(self.cuts, keys).astype(np.int8)
        targets, offsets = self.trend.removed(chunk, targets) if self.trend else (targets, None)
        values = self.task.values(targets)
        n_missing, groups = int((~present).sum()), keys if "group" in self.roles else None
        return LabelledChunk(chunk, rows, values, weights, folds, n_missing, offsets, groups)

    def _targets(self, chunk: Table) -> Array:
        """As in a `Target`: codes with -1 for a missing label, or a column for each quantity."""
        columns = read_columns(chunk, self.targets)
        values = np.column_stack([np.asarray(column) for column in columns.values])
        if not isinstance(self.task.target, Classes):
            return values
        codes = values[:, 0]
        for name, spellings in columns.unseen.items():
            problem = f"{quoted(spellings[0])} is not one of the classes. Correct it."
            raise chunk.error(problem, name, int(np.argmax(codes == UNSEEN_CODE)))
        return np.where(codes == MISSING_CODE, -1, codes - FIRST_LEVEL_CODE)


def _target_columns(data: TrainingSet) -> Schema:
    names, table = data.y.names, data.table
    if data.target.labels is None:
        return Schema(tuple(describe_column(table, table.frame[n], Kind.NUMBER) for n in names))
    levels = tuple(Classes(data.target.labels).texts)
    return Schema((Column(names[0], Kind.CATEGORY, levels=levels),))


def _keys(table: Table, roles: dict[str, Column], job: StreamedJob) -> Array | None:
    """Rows with one key share a fold, and those with the least are held out."""
    if "time" in roles:
        return -complete_column(table, roles["time"], "time", job.roles)
    if "group" not in roles:
        return None
    names = strip(as_text(table.frame[str(table.find(roles["group"].name))])).str.to_lowercase()
    # A row with no group is a group of its own.
    own = pl.int_range(len(names), eager=True).hash(job.seed + 1)
    return names.hash(job.seed).zip_with(names.is_not_null(), own).cast(pl.Float64).to_numpy()


def _cuts(keys: Array, shares: Array, role: str) -> Array:
    distinct = np.unique(keys)
    if len(distinct) < 2:
        raise InputError(f"Every row has the same {role}, so none can be held out. Leave it out.")
    cuts: Array = np.quantile(keys, shares, method="inverted_cdf")
    cuts[0] = min(cuts[0], distinct[-2])
    return cuts
