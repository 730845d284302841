"""Reads any chunk as the sample was read: its targets, weights and folds."""

import hashlib
from typing import NamedTuple

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.tables import Table
from densekit.tables.preparation.roles import Role
from densekit.tables.preparation.training_set import TargetReader
from densekit.tabular.problem.copies import row_hashes
from densekit.tabular.problem.problem import check_in_range, digest
from densekit.tabular.problem.regression import choose_task
from densekit.tabular.problem.splits import IN_TIME, ROWS_PER_CASE, most_held
from densekit.tabular.streaming.job import RngStream, StreamedJob
from densekit.tabular.streaming.sample import SampledProblem

N_FOLDS = 6  # Fold 0 is held out. The others keep a row's own target out of its level's mean.
_HELD_SHARE, _ENOUGH_HELD = 0.1, 50_000  # The second is in rows.
_MOST_HELD_SHARE, _ENOUGH_CASES = 1 / 3, 400  # To hold out for a rare class.
_HELD_FOLDS = 5  # With many classes, as many rows are judged as in these folds of a fit in memory.


class LabelledChunk(NamedTuple):
    """A chunk's rows that have a target and a weight above zero."""

    table: Table
    rows: Array  # Their positions in the chunk.
    targets: Array
    weights: Array
    identities: Array  # A number from 0 to 1, which a row shares with its copies.
    groups: Array  # The same, but a group's rows share one.
    keys: Array  # The rows with the least are held out. Equal keys share a fold.
    n_without_target: int


class SplitPlan:
    """What the sample decides for the whole table: its task, and the cuts between its folds."""

    def __init__(self, sample: SampledProblem, job: StreamedJob) -> None:
        problem, rows, labels = sample.problem, sample.rows, sample.problem.target.labels
        self.job, self.forecast = job, sample.forecast
        self.schema, self.notices = problem.columns.schema, problem.notices
        # A forecast is scored by its backtest, so its networks hold out rows at random.
        self.in_time = problem.time is not None
        self.targets = TargetReader.of(sample.table, sample.data)
        self._roles, self._copies = sample.data.reader, problem.copies
        given = sample.given.target
        facts: tuple[object, ...] = (
            job.identity(),
            given.names,
            sample.n_rows,
            digest(problem.columns, given.values),
        )
        facts += (self.forecast.summary,) if self.forecast else ()
        self.fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()

        sampled, shares = self.read(sample.table, 0), sample.shares[sample.data.roles.weights > 0]
        counts = np.array([shares.sum()])
        if labels is not None:
            counts = np.bincount(sampled.targets, shares, len(labels))
        self._cuts = _cuts(sampled.keys, _held_share(counts), "time" if self.in_time else "group")
        held = float(np.mean(sampled.keys <= self._cuts[0]))
        self.n_rows = max(round((1 - held) * float(shares.sum())), 1)  # About so many train.
        # Of each class's held-out rows, these shares are kept for judging.
        self.kept_shares = np.minimum(_judged_shares(counts, labels) / held, 1)
        earlier = True if problem.time is None else -problem.time[rows] > self._cuts[0]
        weights = (problem.weights * sample.shares)[rows]
        self.task = choose_task(problem.target, rows, weights, earlier, job.options)

    @property
    def method(self) -> str:
        what = "groups" if Role.GROUP in self.job.roles.others else "rows"
        return IN_TIME if self.in_time else f"on {what} held out at random"

    def read(self, chunk: Table, number: int) -> LabelledChunk:
        targets, present = self.targets.read(chunk)
        weights, names, times = self._roles.read(chunk, present)
        rows = np.flatnonzero(present)[used := weights > 0]
        chunk, targets = chunk if len(rows) == len(chunk) else chunk.take(rows), targets[rows]
        names_of_targets = [column.name for column in self.targets.columns.columns]
        check_in_range(chunk, targets, names_of_targets, self.job.options.deviance, weights[used])
        drawn = self.job.rng(RngStream.FOLDS, number).random(len(rows))
        identities = groups = self._hashed(self._copies.keys(chunk, targets), drawn)
        if names is not None:
            hashes = names.hash(0) * names.is_not_null()
            groups = self._hashed(hashes.to_numpy()[used], identities)
        keys = -times[used] if self.in_time and times is not None else groups
        weights, n_missing = weights[used], int((~present).sum())
        if self.forecast:
            targets, weights = self.forecast.left_in(chunk, targets, weights)
        return LabelledChunk(chunk, rows, targets, weights, identities, groups, keys, n_missing)

    def folds(self, chunk: LabelledChunk) -> Array:
        return np.searchsorted(self._cuts, chunk.keys).astype(np.int8)

    def _hashed(self, keys: Array, others: Array) -> Array:
        """Return a random number from 0 to 1 for each key, or `others` where the key is 0."""
        return np.where(keys, row_hashes([np.full(len(keys), self.job.seed), keys]) / 2**64, others)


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


def _cuts(keys: Array, held: float, role: str) -> Array:
    """Return each fold's greatest key. The first has this share, and the others share the rest."""
    distinct = np.unique(keys)
    if len(distinct) < 2:
        raise InputError(f"Every row has the same {role}, so none can be held out. Leave it out.")
    cuts: Array = np.quantile(keys, np.linspace(held, 1, N_FOLDS)[:-1], method="inverted_cdf")
    cuts[0] = min(cuts[0], distinct[-2])
    return cuts
