"""What a sample says of the whole table: its task, and how every chunk is dealt into folds."""

import hashlib
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.errors import InputError
from densekit.messages import Notice
from densekit.prediction.trend import trend_values, without_trend
from densekit.spec.arrays import Array
from densekit.spec.schema import Schema
from densekit.tables import Table, read_columns
from densekit.tables.preparation.roles import Role, RoleReader
from densekit.tables.preparation.training_set import TargetReader, TrainingSet, prepare
from densekit.tabular.forecasting.backtest import BACKTEST_SHARE, Backtest
from densekit.tabular.forecasting.detrending import Detrending
from densekit.tabular.forecasting.forecast import Forecast
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Resources
from densekit.tabular.problem.copies import CopyFinder, row_hashes
from densekit.tabular.problem.problem import Problem, choose_task, digest
from densekit.tabular.problem.splits import IN_TIME, ROWS_PER_CASE, most_held, rolling_origins
from densekit.tabular.problem.task import Task
from densekit.tabular.streaming.job import RngStream, StreamedJob
from densekit.tabular.streaming.sample import ReservoirSample


@dataclass(frozen=True, eq=False)
class ChunkTrend:
    """The sample's own rows are recognised in the chunks, and get the trend without themselves."""

    detrending: Detrending
    schema: Schema  # Reads only the time and the keys.
    marks: Array  # Of the rows that the trend was fitted to, in rising order.
    own: Array  # How far each of those moved it.

    @classmethod
    def of(cls, detrending: Detrending, sample: Problem) -> "ChunkTrend":
        series, rows = detrending.series, detrending.rows
        schema = sample.columns.schema.only((series.column, *series.keys))
        values = sample.columns.take(rows).values
        offsets = trend_values(detrending.trend, values)
        marks = _marks(np.asarray(values[series.column]), sample.target.values[rows], offsets)
        order = np.argsort(marks)
        return cls(detrending, schema, marks[order], detrending.own[order])

    def removed(self, chunk: Table, targets: Array) -> tuple[Array, Array]:
        """Return what the trend leaves of the chunk's targets, and the trend."""
        trend, values = self.detrending.trend, read_columns(chunk, self.schema).values
        offsets = trend_values(trend, values)
        marks = _marks(np.asarray(values[self.detrending.series.column]), targets, offsets)
        places = np.searchsorted(self.marks, marks).clip(0, len(self.marks) - 1)
        offsets -= self.own[places] * (self.marks[places] == marks)[:, None]
        return without_trend(trend, offsets, targets), offsets


def _marks(time: Array, targets: Array, offsets: Array) -> Array:
    """Tell rows apart by two numbers. Complex numbers sort by one part and then by the other."""
    return np.asarray(time + 1j * (targets - offsets).sum(axis=1))


N_FOLDS = 6  # Fold 0 is held out. The others keep a row's own target out of its level's mean.
_HELD_SHARE, _ENOUGH_HELD = 0.1, 50_000
_MOST_HELD_SHARE, _ENOUGH_CASES = 1 / 3, 400  # For a rare class.
_HELD_FOLDS = 5  # With many classes, as many rows are judged as in these folds of a fit in memory.


class LabelledChunk(NamedTuple):
    """A chunk's rows that have a target and a weight above zero."""

    table: Table
    rows: Array  # Their positions in the chunk.
    values: Array  # As `Task.values` gives them.
    weights: Array
    folds: Array
    n_without_target: int
    offsets: Array | None  # A forecast's trend, which `values` are without.
    identities: Array  # A number from 0 to 1, which a row shares with its copies.
    groups: Array  # The same, but a group's rows share one.


@dataclass(frozen=True, eq=False)
class SampledProblem:
    """A reservoir's rows, read as an in-memory fit reads a table."""

    table: Table
    data: TrainingSet
    given: Problem
    forecast: Forecast | None
    problem: Problem  # As the networks learn it.
    rows: Array  # Those to learn from, in random order.
    shares: Array  # How many rows of the whole each one of the problem stands for.

    @classmethod
    def of(cls, reservoir: ReservoirSample, job: StreamedJob) -> "SampledProblem":
        if {Role.GROUP, Role.TIME} <= job.roles.others.keys():
            raise InputError("A table read in chunks is split by group or by time. Leave one out.")
        data = prepare(reservoir.table, job.roles, job.task)
        if data.target.labels is None and len(plain := reservoir.without_labels()) < len(reservoir):
            reservoir, data = plain, prepare(plain.table, job.roles, "regression")
        given = Problem.of(data, job.options)
        shares = np.where(reservoir.sampled, reservoir.n_rows / reservoir.sampled.sum(), 1)
        rows = job.rng(RngStream.START).permutation(np.flatnonzero(given.weights))
        forecast = Forecast.of(given, job.options)
        problem = forecast.for_networks(given) if forecast else given
        return cls(reservoir.table, data, given, forecast, problem, rows, shares[data.present])

    def backtest(self, job: StreamedJob) -> Backtest | None:
        """Score a forecast on the sample, since the whole table would be read for each origin."""
        if self.forecast is None or self.given.time is None:
            return None
        seconds = BACKTEST_SHARE * (job.options.time_limit or math.inf)
        resources = Resources(n_jobs=job.options.n_jobs, deadline=time.monotonic() + seconds)
        origins, rng = rolling_origins(self.given, self.rows), job.rng(RngStream.BACKTEST)
        return InMemoryFit(self.given, job.options, self.data).backtest(origins, resources, rng)


class ChunkRows(NamedTuple):
    """The rows of a chunk to learn from, before they are dealt. Equal keys share a fold."""

    table: Table
    rows: Array
    targets: Array
    weights: Array
    identities: Array
    groups: Array
    keys: Array  # The rows with the least are held out.
    n_without_target: int


@dataclass(frozen=True, eq=False)
class ChunkReader:
    """Reads any chunk's targets, weights, groups and copies as the sample's were read."""

    job: StreamedJob
    targets: TargetReader
    roles: RoleReader
    copies: CopyFinder
    in_time: bool  # A forecast is scored by its backtest, so its networks hold out rows at random.

    @classmethod
    def of(cls, sample: SampledProblem, job: StreamedJob) -> "ChunkReader":
        targets, problem = TargetReader.of(sample.table, sample.data), sample.problem
        return cls(job, targets, sample.data.reader, problem.copies, problem.time is not None)

    def read(self, chunk: Table, number: int) -> ChunkRows:
        targets, present = self.targets.read(chunk)
        weights, names, times = self.roles.read(chunk, present)
        rows = np.flatnonzero(present)[used := weights > 0]
        chunk, targets = chunk if len(rows) == len(chunk) else chunk.take(rows), targets[rows]
        drawn = self.job.rng(RngStream.FOLDS, number).random(len(rows))
        identities = groups = self._hashed(self.copies.keys(chunk, targets), drawn)
        if names is not None:
            hashes = names.hash(0) * names.is_not_null()
            groups = self._hashed(hashes.to_numpy()[used], identities)
        keys = -times[used] if self.in_time and times is not None else groups
        n_missing = int((~present).sum())
        return ChunkRows(chunk, rows, targets, weights[used], identities, groups, keys, n_missing)

    def _hashed(self, keys: Array, others: Array) -> Array:
        """Return a random number from 0 to 1 for each key, or `others` where the key is 0."""
        return np.where(keys, row_hashes([np.full(len(keys), self.job.seed), keys]) / 2**64, others)


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """Deals any chunk's rows into folds, by cuts that the sample decided."""

    job: StreamedJob
    schema: Schema
    task: Task
    reader: ChunkReader
    cuts: Array  # The greatest key of each fold but the last.
    kept_shares: Array  # Of each class's held-out rows, to keep for judging.
    n_rows: int  # About how many there are to train on.
    notices: tuple[Notice, ...]
    fingerprint: str
    forecast: Forecast | None
    trend: ChunkTrend | None

    @classmethod
    def of(
        cls, reservoir: ReservoirSample, sample: SampledProblem, job: StreamedJob
    ) -> "SplitPlan":
        problem, rows, reader = sample.problem, sample.rows, ChunkReader.of(sample, job)
        sampled, labels = reader.read(sample.table, 0), problem.target.labels
        shares = sample.shares[sample.data.roles.weights > 0]
        n_rows = float(shares.sum())
        counts = np.array([n_rows])
        if labels is not None:
            counts = np.bincount(sampled.targets, shares, len(labels))
        cuts = _cuts(sampled.keys, _held_share(counts), reader)
        held = float(np.mean(sampled.keys <= cuts[0]))
        earlier = True if problem.time is None else -problem.time[rows] > cuts[0]
        task = choose_task(
            problem.target, rows, (problem.weights * sample.shares)[rows], earlier, job.options
        )
        detrending, targets = sample.forecast and sample.forecast.detrending, sample.given.target
        facts = (
            job.identity(),
            targets.names,
            reservoir.n_rows,
            digest(problem.columns, targets.values),
        )
        return cls(
            job,
            problem.columns.schema,
            task,
            reader,
            cuts,
            np.minimum(_judged_shares(counts, labels) / held, 1),
            max(round((1 - held) * n_rows), 1),
            problem.notices,
            hashlib.sha256(repr(facts).encode()).hexdigest(),
            sample.forecast,
            ChunkTrend.of(detrending, sample.given) if detrending else None,
        )

    @property
    def in_time(self) -> bool:
        return self.reader.in_time

    @property
    def method(self) -> str:
        what = "groups" if Role.GROUP in self.job.roles.others else "rows"
        return IN_TIME if self.in_time else f"on {what} held out at random"

    def read(self, chunk: Table, number: int) -> LabelledChunk:
        table, rows, targets, weights, *sharing, keys, n_missing = self.reader.read(chunk, number)
        folds = np.searchsorted(self.cuts, keys).astype(np.int8)
        targets, offsets = self.trend.removed(table, targets) if self.trend else (targets, None)
        values = self.task.values(targets)
        return LabelledChunk(table, rows, values, weights, folds, n_missing, offsets, *sharing)


def _held_share(counts: Array) -> float:
    """Return the share of the rows to hold out. `counts` has the rows of each class."""
    n_rows, n_cases = counts.sum(), counts.sum() - counts.max()
    share = min(_HELD_SHARE, _ENOUGH_HELD / n_rows)
    if 0 < ROWS_PER_CASE * n_cases < n_rows:
        share = max(share, min(_MOST_HELD_SHARE, _ENOUGH_CASES / n_cases))
    return float(share)


def _judged_shares(counts: Array, labels: Array | None) -> Array:
    """Return the share of each class's rows that is enough to judge by: more of a rare one."""
    n_judged = min(_ENOUGH_HELD, _HELD_FOLDS * most_held(labels))
    n_each = min(_ENOUGH_CASES, n_judged / len(counts))
    return np.asarray(np.maximum(n_judged / counts.sum(), n_each / np.maximum(counts, 1)))


def _cuts(keys: Array, held: float, reader: ChunkReader) -> Array:
    """The first fold has this share of the keys, and the others share the rest."""
    distinct = np.unique(keys)
    if len(distinct) < 2:
        role = "time" if reader.in_time else "group"
        raise InputError(f"Every row has the same {role}, so none can be held out. Leave it out.")
    cuts: Array = np.quantile(keys, np.linspace(held, 1, N_FOLDS)[:-1], method="inverted_cdf")
    cuts[0] = min(cuts[0], distinct[-2])
    return cuts
