"""A tabular fit on a cluster: the steps of `estimators.streaming`, as Dask tasks.

The rows stay on the workers. Every task depends only on its arguments, so what a dead worker held
is simply computed again, with the same result.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import dask
import numpy as np
from distributed import Client, get_client

from densekit.dask.prediction import require_frame
from densekit.errors import InputError, UnavailableError
from densekit.formats.atomic import PathLike
from densekit.spec.record import Record
from densekit.tables import Table, as_frame
from densekit.tabular.estimators import TabularClassifier, TabularRegressor
from densekit.tabular.race import Limits
from densekit.tabular.streaming.blocks import Block, Timetable, run_bounds
from densekit.tabular.streaming.census import Census
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import Job
from densekit.tabular.streaming.lesson import Learnt, Lesson, judges
from densekit.tabular.streaming.outline import Outline, Sample
from densekit.tabular.streaming.progress import Progress, conclude
from densekit.tabular.streaming.rounds import Outcome, Round, choose_timetable, train_round
from densekit.tabular.streaming.survey import Survey
from densekit.tabular.streaming.syllabus import Encoded, Syllabus, Totals

Estimator = TypeVar("Estimator", TabularClassifier, TabularRegressor)

_MERGED_AT_ONCE = 4
_MOST_RUNS = 32  # The partitions that a block draws on, if there are so many. Each takes a task.
_WAIT_SECONDS = 60


def fit(
    estimator: Estimator,
    frame: Any,
    target: str | Sequence[str],
    *,
    sample_weight: str | None = None,
    groups: str | None = None,
    time: str | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    client: Client | None = None,
) -> Estimator:
    """Fit the estimator on a Dask data frame, and return it.

    `target`, `sample_weight`, `groups` and `time` name columns. `checkpoint` is a file on this
    machine. `client` is by default the one that was made last.
    """
    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("Give a TabularClassifier or a TabularRegressor, then the frame.")
    require_frame(frame)
    roles = estimator._roles(target, sample_weight, groups, time)
    roles.targets_in(as_frame(frame._meta))
    saved, deadline = Checkpoint(checkpoint, resume), estimator._deadline()
    job = Job.of("", roles, estimator._task, estimator.get_params(), saved.seed)
    with warnings.catch_warnings():
        # The weights travel inside their tasks: data that is scattered dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        estimator._learn(partial(_learn, client or _current_client(), frame, job, saved), deadline)
    return estimator


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError as error:
        raise UnavailableError(
            "There is no Dask cluster. Connect to one first, with distributed.Client(address), or "
            "start one on this machine with distributed.Client()."
        ) from error


def _learn(client: Client, frame: Any, job: Job, checkpoint: Checkpoint, limits: Limits) -> Learnt:
    try:
        client.wait_for_workers(1, timeout=_WAIT_SECONDS)
    except TimeoutError as error:
        raise UnavailableError("The Dask cluster has no workers. Start some.") from error
    pieces = [_task(_as_piece, part, n) for n, part in enumerate(frame.to_delayed())]
    shared = _syllabus(client, pieces, job)
    syllabus = shared.result()
    checkpoint.progress(syllabus.outline)  # A mismatch is refused before the wait.
    client.wait_for_workers(1)  # The only one may be restarting.
    seats = _seats(client)
    timetable = choose_timetable(syllabus, len(seats))
    encoded = [_task(Syllabus.encode, shared, piece, n) for n, piece in enumerate(pieces)]
    blocks, held, totals = _deal(client, encoded, timetable, seats)
    n_lanes = timetable.n_lanes
    juries = [client.submit(judges, held, lane, n_lanes, pure=False) for lane in range(n_lanes)]
    lesson = Lesson(syllabus, timetable, totals, limits, checkpoint)
    return lesson.run(
        _Cluster(client, lesson, lesson.turns(), seats[:n_lanes], shared, blocks, held, juries)
    )


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _tree(merge: Callable[..., Any], parts: list[Any], *first: Any) -> Any:
    while True:
        starts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [_task(merge, *first, parts[i : i + _MERGED_AT_ONCE]) for i in starts]
        if len(parts) == 1:
            return parts[0]


def _as_piece(partition: Any, number: int) -> Table:
    return replace(as_frame(partition), source=f"Partition {number}")


def _syllabus(client: Client, pieces: list[Any], job: Job) -> Any:
    """Even the sample stays on a worker."""
    surveys = [_task(partial(Survey.of, job=job), piece, n) for n, piece in enumerate(pieces)]
    survey = client.compute(_tree(partial(Survey.merged, job=job), surveys))
    sample = client.submit(partial(Sample.of, job=job), survey, pure=False)
    outline = client.submit(partial(Outline.of, job=job), survey, sample, pure=False)
    census = client.submit(Census.of, outline, sample, pure=False)
    tallies: Any = []
    if client.submit(attrgetter("places"), census, pure=False).result():
        counts = [_task(Census.count, census, piece, n) for n, piece in enumerate(pieces)]
        tallies = client.compute(_tree(Census.merged, counts, census))
    return client.submit(Syllabus.of, sample, census, tallies, pure=False)


def _run(encoded: Encoded, run: int, n_runs: int) -> Block:
    start, end = run_bounds(len(encoded.training), n_runs)[run : run + 2]
    return encoded.training.take(np.arange(start, end))


def _deal(
    client: Client, encoded: list[Any], timetable: Timetable, seats: list[str]
) -> tuple[list[Any], Any, Totals]:
    """Give every block rows from all over the table, and put it where its lane will run."""
    runs: list[Any] = []
    numbers: list[int] = []
    most_runs = _MOST_RUNS * -(-timetable.n_blocks // len(encoded))
    for number, piece in enumerate(encoded):
        destinations = timetable.destinations(number, most_runs).tolist()
        runs += [_task(_run, piece, run, len(destinations)) for run in range(len(destinations))]
        numbers += destinations
    held = _tree(Block.joined, [piece.jury for piece in encoded])
    totals = _tree(Totals.merged, [piece.totals for piece in encoded])
    held, totals, *runs = client.compute([held, totals, *runs])
    members: list[list[Any]] = [[] for _ in range(timetable.n_blocks)]
    for number, run in zip(numbers, runs, strict=True):
        members[number].append(run)
    blocks = [
        client.submit(Block.joined, own, **_at(seats[number % timetable.n_lanes]))
        for number, own in enumerate(members)
    ]
    return blocks, held, totals.result()


def _seats(client: Client) -> list[str]:
    """A worker's address for each of its threads, with every worker's first thread first."""
    seats = [(n, address) for address, count in client.nthreads().items() for n in range(count)]
    return [address for _, address in sorted(seats)]


def _at(address: str) -> dict[str, Any]:
    return {"workers": [address], "allow_other_workers": True, "pure": False}


@dataclass(frozen=True, eq=False)
class _Cluster:
    client: Client
    lesson: Lesson
    turns: Iterator[int]
    seats: list[str]  # By lane.
    # The rest are futures.
    syllabus: Any
    blocks: list[Any]
    held: Any
    juries: list[Any]

    def train(self, round_: Round) -> list[Outcome]:
        timetable, turn = self.lesson.timetable, next(self.turns)
        self._reseat()
        # Clocks differ between machines, so the time limit is kept here, between rounds.
        limits = Limits(self.lesson.limits.device, 1)
        lanes = [
            self.client.submit(
                partial(train_round, timetable=timetable, round_=round_, lane=lane, limits=limits),
                self.syllabus,
                self.blocks[turn * timetable.n_lanes + lane],
                jury,
                **_at(self.seats[lane]),
            )
            for lane, jury in enumerate(self.juries)
        ]
        outcomes: list[Outcome] = self.client.gather(lanes)
        return outcomes

    def _reseat(self) -> None:
        """Give the lanes of a worker that has died to one that has come in its place."""
        free, lost = _seats(self.client), []
        for lane, address in enumerate(self.seats):
            if address in free:
                free.remove(address)
            else:
                lost.append(lane)
        for lane, address in zip(lost, free, strict=False):
            self.seats[lane] = address

    def conclude(self, progress: Progress) -> Record:
        task = partial(conclude, progress=progress, factors=self.lesson.factors)
        record: Record = self.client.submit(task, self.syllabus, self.held, pure=False).result()
        return record
