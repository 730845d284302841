"""The series of rounds, wherever they run: schedule, time limit, Ctrl-C and checkpoints."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from densekit.errors import InputError
from densekit.messages import counted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Record
from densekit.tables import Target
from densekit.tabular.designs import N_ROUNDS
from densekit.tabular.problem import class_factors
from densekit.tabular.race import Limits
from densekit.tabular.streaming.blocks import Block, Timetable
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import Draw
from densekit.tabular.streaming.progress import Progress
from densekit.tabular.streaming.rounds import Outcome, Round, first_states
from densekit.tabular.streaming.syllabus import Syllabus, Totals
from densekit.training.driver import Ending

_JUDGES = 10_000  # Held-out rows enough to follow the training.


class Learnt(NamedTuple):
    record: Record
    ending: Ending


class Venue(Protocol):
    """Holds the blocks and the held-out rows."""

    def train(self, round_: Round) -> list[Outcome]:
        """Run a round on each lane's block of the next of `Lesson.turns`."""

    def conclude(self, progress: Progress) -> Record: ...


class Lesson:
    def __init__(
        self,
        syllabus: Syllabus,
        timetable: Timetable,
        totals: Totals,
        limits: Limits,
        checkpoint: Checkpoint,
    ) -> None:
        self.syllabus, self.timetable = syllabus, timetable
        earliest = time.monotonic() + syllabus.outline.job.least_seconds
        self.limits = replace(limits, deadline=max(limits.deadline, earliest))
        self.factors = _factors(syllabus, totals)
        self._totals, self._checkpoint = totals, checkpoint
        self._start = checkpoint.progress(syllabus.outline) or Progress.starting(
            first_states(syllabus)
        )

    def run(self, venue: Venue) -> Learnt:
        whole = progress = self._start
        seconds, ending = 0.0, Ending.FINISHED
        try:
            while progress.done < 1 and ending is Ending.FINISHED:
                if whole is not self._start and self._checkpoint.is_due:
                    self._checkpoint.write(venue.conclude, whole, self.syllabus.outline)
                started, round_ = time.monotonic(), self._next(progress, seconds)
                lanes = venue.train(round_)
                progress, ending = progress.after(lanes, round_.done), lanes[0].ending
                # A round that was cut short counts for the model, but cannot be resumed from.
                whole = progress if ending is Ending.FINISHED else whole
                seconds = time.monotonic() - started
                if self.limits.on_progress:
                    self.limits.on_progress(progress.done)
        except KeyboardInterrupt:
            ending = Ending.INTERRUPTED
        if ending is Ending.INTERRUPTED:
            self._checkpoint.write(venue.conclude, whole, self.syllabus.outline)
        record, notices = venue.conclude(progress), self.syllabus.outline.notices
        notices = [*notices, *left_out(self._totals.n_without_target)]
        return Learnt(
            replace(record, details=replace(record.tabular, notices=tuple(notices))), ending
        )

    def _next(self, progress: Progress, seconds: float) -> Round:
        """If the last round's `seconds` say that time is short, the schedule is hurried along."""
        left, before = self.limits.deadline - time.monotonic(), progress.done
        n_left = min(round((1 - before) * self.timetable.n_rounds), left / max(seconds, 1e-9))
        done = 1.0 if n_left < 2 else before + (1 - before) / int(n_left)
        judged = before > 0 and int(done * N_ROUNDS + 1e-9) > int(before * N_ROUNDS + 1e-9)
        return Round(progress.n_rounds, done, judged, progress.states, self.factors)

    def turns(self) -> Iterator[int]:
        """Each pass takes a lane's blocks in a new order."""
        first = self._start.n_rounds
        per_lane = self.timetable.n_blocks // self.timetable.n_lanes
        for number in count(first // per_lane):
            order = self.syllabus.outline.job.chance(Draw.BLOCKS, number).permutation(per_lane)
            yield from order[max(first - number * per_lane, 0) :].tolist()


def left_out(n_rows: int) -> list[str]:
    return [f"Left out {counted(n_rows, 'row')} with no target."] if n_rows else []


def judges(held: Block, lane: int, n_lanes: int) -> Block:
    """A lane's part of the held-out rows that follow the training, from all over the table."""
    if not len(held):
        raise InputError("No row could be held out, as there are so few. Fit the table in memory.")
    return held.take(np.arange(0, len(held), -(-len(held) // _JUDGES))[lane::n_lanes])


def _factors(syllabus: Syllabus, totals: Totals) -> Array:
    """Class weights, scaled so that a row weighs 1 on average."""
    target, class_weight = syllabus.outline.goal.target, syllabus.outline.job.class_weight
    factors = np.ones(len(totals.weights))
    if isinstance(target, Classes) and class_weight is not None:
        each = Target(np.arange(len(factors)), factors > 0, target.labels)
        factors = class_factors(class_weight, each, totals.weights)
    return factors * (totals.n_rows / float(factors @ totals.weights))
