"""The streamed search: its series of rounds, with the time limit, Ctrl-C and checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from densekit.errors import InputError
from densekit.messages import left_out
from densekit.spec.arrays import Array
from densekit.spec.details import TrainingState
from densekit.spec.record import Record
from densekit.tabular.finish.record import FINISH_SHARE, NO_TIME, Finished, FitResult
from densekit.tabular.members.portfolio import N_ROUNDS
from densekit.tabular.options import Resources
from densekit.tabular.problem.problem import class_factors
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.preprocessor import Preprocessor, RowTotals
from densekit.tabular.streaming.rounds import RoundRequest, RoundResult
from densekit.tabular.streaming.shards import RoundSchedule, Shard
from densekit.tabular.streaming.state import after_round, finished, starting_state
from densekit.training.driver import Ending

_MONITORING_ROWS = 10_000  # Held-out rows enough to follow a streamed training.


class Executor(Protocol):
    """Holds the shards and the held-out rows, on one machine or on a cluster."""

    def train(self, request: RoundRequest) -> list[RoundResult]:
        """Run a round on each replica, with its shard of the next of `StreamedSearch.turns`."""

    def finish(self, task: Callable[..., Finished], resources: Resources) -> Finished:
        """Run `state.finished` where the rows are, with the first shard if there is time for it."""


class StreamedSearch:
    """Trains a fixed set of networks in rounds, and validates them on one held-out set."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        schedule: RoundSchedule,
        totals: RowTotals,
        resources: Resources,
        checkpoint: Checkpoint,
    ) -> None:
        self.preprocessor, self.schedule, self._split = preprocessor, schedule, preprocessor.split
        earliest = time.monotonic() + self._split.job.least_seconds
        self._resources = replace(resources, deadline=max(resources.deadline, earliest))
        self.resources = self._resources.leaving(FINISH_SHARE)  # For the rounds.
        self.class_factors = self._class_factors(totals)
        self._totals, self._checkpoint = totals, checkpoint
        self._start = checkpoint.state(self._split) or starting_state(preprocessor)

    def run(self, executor: Executor) -> FitResult:
        whole = state = self._start
        seconds, ending = 0.0, Ending.FINISHED
        try:
            while state.done < 1 and ending is Ending.FINISHED:
                if whole is not self._start and self._checkpoint.is_due:
                    self._checkpoint.write(partial(self._interim, executor), whole, self._split)
                started, request = time.monotonic(), self._next(state, seconds)
                replicas = executor.train(request)
                state, ending = after_round(state, replicas, request.done), replicas[0].ending
                # A round that was cut short counts for the model, but cannot be resumed from.
                whole = state if ending is Ending.FINISHED else whole
                seconds = time.monotonic() - started
                self.resources.report(state.done)
        except KeyboardInterrupt:
            ending = Ending.INTERRUPTED
        if ending is Ending.INTERRUPTED:
            self._checkpoint.write(partial(self._interim, executor), whole, self._split)
        rest = self._resources.part(1 - FINISH_SHARE, 1)
        result = executor.finish(self._finish(state, ending), rest)
        without = left_out(self._totals.n_without_target)
        return FitResult(
            result.record, result.ending, (*self._split.notices, *without, *result.notices)
        )

    def _finish(self, state: TrainingState, ending: Ending) -> Callable[..., Finished]:
        return partial(
            finished,
            state=state,
            ending=ending,
            totals=self._totals,
            class_factors=self.class_factors,
        )

    def _interim(self, executor: Executor, state: TrainingState) -> Record:
        """Return the blend of the networks as they stand, with no student."""
        return executor.finish(self._finish(state, Ending.FINISHED), NO_TIME).record

    def _next(self, state: TrainingState, seconds: float) -> RoundRequest:
        """If the last round's `seconds` say that time is short, the schedule is hurried along."""
        left, before = self.resources.deadline - time.monotonic(), state.done
        n_left = min(round((1 - before) * self.schedule.n_rounds), left / max(seconds, 1e-9))
        done = 1.0 if n_left < 2 else before + (1 - before) / int(n_left)
        validate = before > 0 and int(done * N_ROUNDS + 1e-9) > int(before * N_ROUNDS + 1e-9)
        return RoundRequest(state.n_rounds, done, validate, state.states, self.class_factors)

    def turns(self) -> Iterator[int]:
        """Yield which of its shards a replica takes in each round. Each pass has a new order."""
        first = self._start.n_rounds
        each = self.schedule.n_shards // self.schedule.n_replicas
        for number in count(first // each):
            order = self._split.job.rng(RngStream.SHARDS, number).permutation(each)
            yield from order[max(first - number * each, 0) :].tolist()

    def _class_factors(self, totals: RowTotals) -> Array:
        """Return the class weights, scaled so that a row weighs 1 on average."""
        labels = getattr(self._split.task.target, "labels", None)
        factors = class_factors(labels, totals.weights, self._split.job.options.class_weight)
        return factors * (totals.n_rows / float(factors @ totals.weights))


def monitoring_rows(held: Shard, replica: int, n_replicas: int) -> Shard:
    """Return a replica's part of the held-out rows that follow the training."""
    if not len(held):
        raise InputError("No row could be held out, as there are so few. Fit the table in memory.")
    spaced = np.arange(0, len(held), -(-len(held) // _MONITORING_ROWS))
    return held.take(spaced[replica::n_replicas])
