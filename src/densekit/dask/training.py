"""A tabular fit on a cluster: the steps of `tabular.streaming`, as Dask tasks.

The rows stay on the workers. Every task depends only on its arguments, so what a dead worker held
is simply computed again, with the same result.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import dask
import numpy as np
from distributed import Client, get_client

from densekit.dask.prediction import require_frame
from densekit.errors import InputError, UnavailableError
from densekit.formats.atomic import PathLike
from densekit.tables import Table, as_frame, as_series
from densekit.tables.preparation.roles import Roles
from densekit.tabular.estimators import TabularClassifier, TabularRegressor
from densekit.tabular.finish.record import Finished, FitResult
from densekit.tabular.fit import train
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.streaming.census import Census, needs_census
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.preprocessor import EncodedChunk, Preprocessor, RowTotals
from densekit.tabular.streaming.rounds import (
    RoundRequest,
    RoundResult,
    choose_schedule,
    train_round,
)
from densekit.tabular.streaming.sample import ReservoirSample
from densekit.tabular.streaming.search import StreamedSearch, monitoring_rows
from densekit.tabular.streaming.shards import RoundSchedule, Shard, run_bounds
from densekit.tabular.streaming.splits import SampledProblem, SplitPlan

Estimator = TypeVar("Estimator", TabularClassifier, TabularRegressor)

_MERGED_AT_ONCE = 4
_MOST_RUNS = 32  # The partitions that a shard draws on, if there are so many. Each takes a task.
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
    started, options = monotonic(), TabularOptions(**estimator.get_params(deep=False))
    roles = Roles.of(
        target, options.overrides, sample_weight=sample_weight, groups=groups, time=time
    )
    roles.require_names()
    roles.targets_in(as_frame(frame._meta))
    saved = Checkpoint(checkpoint, resume)
    job = StreamedJob.of("", roles, estimator.task, options, saved.open())
    with warnings.catch_warnings():
        # The weights travel inside their tasks: data that is scattered dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        result = train(
            _ClusterFit(client or _current_client(), frame, job, saved), options, started
        )
    return estimator.adopt(result)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError as error:
        raise UnavailableError(
            "There is no Dask cluster. Connect to one first, with distributed.Client(address), or "
            "start one on this machine with distributed.Client()."
        ) from error


@dataclass(frozen=True, eq=False)
class _ClusterFit:
    client: Client
    frame: Any
    job: StreamedJob
    checkpoint: Checkpoint

    def run(self, resources: Resources) -> FitResult:
        client, frame, job, checkpoint = self.client, self.frame, self.job, self.checkpoint
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except TimeoutError as error:
            raise UnavailableError("The Dask cluster has no workers. Start some.") from error
        chunks = chunks_of(frame, job)
        shared = preprocessor_of(client, chunks, job)
        preprocessor = shared.result()
        checkpoint.state(preprocessor.split)  # A mismatch is refused before the wait.
        client.wait_for_workers(1)  # The only one may be restarting.
        slots = _slots(client)
        schedule = choose_schedule(preprocessor, len(slots))
        encoded = [_task(Preprocessor.encode, shared, chunk, n) for n, chunk in enumerate(chunks)]
        shards, held, totals = _deal(client, encoded, schedule, slots)
        n_replicas = schedule.n_replicas
        monitored = [
            client.submit(monitoring_rows, held, replica, n_replicas, pure=False)
            for replica in range(n_replicas)
        ]
        search = StreamedSearch(preprocessor, schedule, totals, resources, checkpoint)
        return search.run(
            _ClusterExecutor(
                client, search, search.turns(), slots[:n_replicas], shared, shards, held, monitored
            )
        )


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _tree(merge: Callable[..., Any], parts: list[Any], *first: Any) -> Any:
    while True:
        starts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [_task(merge, *first, parts[i : i + _MERGED_AT_ONCE]) for i in starts]
        if len(parts) == 1:
            return parts[0]


def chunks_of(frame: Any, job: StreamedJob) -> list[Any]:
    """Return a task for each partition, which makes a `Table` of it."""
    return [_task(_as_chunk, part, n, job) for n, part in enumerate(frame.to_delayed())]


def _as_chunk(partition: Any, number: int, job: StreamedJob) -> Table:
    """Numbered labels stay numbers, even if they are declared as a category."""
    table = as_frame(partition)
    places = {name: table.names.index(name) for name in job.roles.targets_in(table)}
    targets = [as_series(partition.iloc[:, place], name) for name, place in places.items()]
    return replace(table, frame=table.frame.with_columns(targets), source=f"Partition {number}")


def preprocessor_of(client: Client, chunks: list[Any], job: StreamedJob) -> Any:
    """Even the sample stays on a worker."""
    reservoirs = [
        _task(partial(ReservoirSample.of, job=job), chunk, n) for n, chunk in enumerate(chunks)
    ]
    reservoir = client.compute(_tree(partial(ReservoirSample.merged, job=job), reservoirs))
    sample = client.submit(partial(SampledProblem.of, job=job), reservoir, pure=False)
    split = client.submit(partial(SplitPlan.of, job=job), reservoir, sample, pure=False)
    census: Any = Census([])
    if client.submit(needs_census, split, pure=False).result():
        parts = [_task(Census.of, split, chunk, n) for n, chunk in enumerate(chunks)]
        census = client.compute(_tree(Census.merged, parts, split))
    return client.submit(Preprocessor.of, split, sample, census, pure=False)


def _run(encoded: EncodedChunk, run: int, n_runs: int) -> Shard:
    start, end = run_bounds(len(encoded.training), n_runs)[run : run + 2]
    return encoded.training.take(np.arange(start, end))


def _deal(
    client: Client, encoded: list[Any], schedule: RoundSchedule, slots: list[str]
) -> tuple[list[Any], Any, RowTotals]:
    """Give every shard rows from all over the table, and put it where its replica will run."""
    runs: list[Any] = []
    numbers: list[int] = []
    most_runs = _MOST_RUNS * -(-schedule.n_shards // len(encoded))
    for number, chunk in enumerate(encoded):
        destinations = schedule.destinations(number, most_runs).tolist()
        runs += [_task(_run, chunk, run, len(destinations)) for run in range(len(destinations))]
        numbers += destinations
    held = _tree(Shard.joined, [chunk.validation for chunk in encoded])
    totals = _tree(RowTotals.merged, [chunk.totals for chunk in encoded])
    held, totals, *runs = client.compute([held, totals, *runs])
    members: list[list[Any]] = [[] for _ in range(schedule.n_shards)]
    for number, run in zip(numbers, runs, strict=True):
        members[number].append(run)
    shards = [
        client.submit(Shard.joined, own, **_at(slots[number % schedule.n_replicas]))
        for number, own in enumerate(members)
    ]
    return shards, held, totals.result()


def _slots(client: Client) -> list[str]:
    """A worker's address for each of its threads, with every worker's first thread first."""
    slots = [(n, address) for address, count in client.nthreads().items() for n in range(count)]
    return [address for _, address in sorted(slots)]


def _at(address: str) -> dict[str, Any]:
    return {"workers": [address], "allow_other_workers": True, "pure": False}


@dataclass(frozen=True, eq=False)
class _ClusterExecutor:
    client: Client
    search: StreamedSearch
    turns: Iterator[int]
    slots: list[str]  # By replica.
    # The rest are futures.
    preprocessor: Any
    shards: list[Any]
    held: Any
    monitored: list[Any]

    def train(self, request: RoundRequest) -> list[RoundResult]:
        schedule, turn = self.search.schedule, next(self.turns)
        self._reassign()
        # Clocks differ between machines, so the time limit is kept here, between rounds.
        resources = Resources(self.search.resources.device, 1)
        replicas = [
            self.client.submit(
                partial(
                    train_round,
                    schedule=schedule,
                    request=request,
                    replica=replica,
                    resources=resources,
                ),
                self.preprocessor,
                self.shards[turn * schedule.n_replicas + replica],
                rows,
                **_at(self.slots[replica]),
            )
            for replica, rows in enumerate(self.monitored)
        ]
        results: list[RoundResult] = self.client.gather(replicas)
        return results

    def _reassign(self) -> None:
        """Give the replicas of a worker that has died to one that has come in its place."""
        free, lost = _slots(self.client), []
        for replica, address in enumerate(self.slots):
            if address in free:
                free.remove(address)
            else:
                lost.append(replica)
        for replica, address in zip(lost, free, strict=False):
            self.slots[replica] = address

    def finish(self, task: Callable[..., Finished], resources: Resources) -> Finished:
        seconds = resources.deadline - monotonic()  # Clocks differ between machines.
        rows = self.preprocessor, self.held, self.shards[0] if seconds > 0 else None
        # One network is left to train, so it takes all of one worker's threads.
        worker = self.slots[0]
        own = Resources(resources.device, self.slots.count(worker))
        result: Finished = self.client.submit(
            _finish, task, own, seconds, *rows, **_at(worker)
        ).result()
        return result


def _finish(task: Callable[..., Finished], own: Resources, seconds: float, *rows: Any) -> Finished:
    return task(*rows, resources=replace(own, deadline=monotonic() + seconds))
