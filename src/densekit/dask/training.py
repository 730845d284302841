"""A tabular fit on a cluster: the steps of `tabular.streaming`, as Dask tasks.

The rows stay on the workers. Every task depends only on its arguments, so what a dead worker held
is simply computed again, with the same result.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import dask
from distributed import Client, get_client

from densekit.dask.prediction import require_frame
from densekit.errors import InputError, UnavailableError
from densekit.formats.atomic import PathLike
from densekit.tables import Table, as_frame, as_series
from densekit.tables.preparation.roles import Roles
from densekit.tables.table import Selection
from densekit.tabular.estimators import TabularClassifier, TabularRegressor
from densekit.tabular.finish.record import FitResult
from densekit.tabular.fit import train
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.preprocessor import Census, Preprocessor, RowTotals, needs_census
from densekit.tabular.streaming.rounds import RoundRequest, RoundResult, train_round
from densekit.tabular.streaming.sample import ReservoirSample, SampledProblem
from densekit.tabular.streaming.search import StreamedSearch, monitoring_rows
from densekit.tabular.streaming.shards import RoundSchedule, Shard
from densekit.tabular.streaming.splits import SplitPlan

Estimator = TypeVar("Estimator", TabularClassifier, TabularRegressor)

_MERGED_AT_ONCE = 4  # Parts, by one task.
_MOST_PIECES = 32  # The partitions that a shard draws on, if there are so many. Each takes a task.
_WAIT_SECONDS = 60  # For a first worker.


def fit(
    estimator: Estimator,
    frame: Any,
    target: str | Sequence[str],
    *,
    sample_weight: str | None = None,
    groups: str | None = None,
    time: str | None = None,
    keys: Selection = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    client: Client | None = None,
) -> Estimator:
    """Fit the estimator on a Dask data frame, and return it.

    `target`, `sample_weight`, `groups`, `time` and `keys` name columns. `checkpoint` is a file on
    this machine. `client` is by default the one that was made last.
    """
    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("Give a TabularClassifier or a TabularRegressor, then the frame.")
    require_frame(frame)
    started, options = monotonic(), TabularOptions(**estimator.get_params(deep=False))
    roles = Roles.of(
        target, options.overrides, keys, sample_weight=sample_weight, groups=groups, time=time
    )
    roles.require_names()
    roles.targets_in(as_frame(frame._meta))
    saved = Checkpoint(checkpoint, resume)
    job = StreamedJob("", roles, estimator.task, options, saved.open())
    with warnings.catch_warnings():
        # The weights travel inside their tasks: data that is scattered dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        prepared = ClusterFit(client or _current_client(), frame, job, saved)
        result = train(prepared, options, roles, started)
    return estimator.adopt(result)


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError as error:
        raise UnavailableError(
            "There is no Dask cluster. Connect to one first, with distributed.Client(address), or "
            "start one on this machine with distributed.Client()."
        ) from error


class ClusterFit:
    """A frame whose rows have been encoded and dealt to the workers, and can be trained on."""

    def __init__(self, client: Client, frame: Any, job: StreamedJob, saved: Checkpoint) -> None:
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except TimeoutError as error:
            raise UnavailableError("The Dask cluster has no workers. Start some.") from error
        self._client, chunks = client, chunks_of(frame, job)
        self._preprocessor = shared = preprocessor_of(client, chunks, job)
        preprocessor = shared.result()
        saved.state(preprocessor.split)  # A mismatch is refused before the wait.
        client.wait_for_workers(1)  # The only one may be restarting.
        slots = _slots(client)
        schedule = preprocessor.schedule(len(slots))
        self._slots = slots[: schedule.n_replicas]  # Where each replica runs.
        encoded = [_task(Preprocessor.encode, shared, chunk, n) for n, chunk in enumerate(chunks)]
        self._shards, self._held, totals = self._deal(encoded, schedule)
        self._monitored = [
            client.submit(monitoring_rows, self._held, replica, len(self._slots), pure=False)
            for replica in range(len(self._slots))
        ]
        self._search = StreamedSearch(preprocessor, schedule, totals.result(), saved)
        self._turns = self._search.turns()

    def run(self, resources: Resources) -> FitResult:
        return self._search.run(self._train, self._finish, resources)

    def _deal(self, encoded: list[Any], schedule: RoundSchedule) -> tuple[list[Any], Any, Any]:
        """Return futures of the shards, each on its replica's worker, the held rows and totals."""
        most = _MOST_PIECES * -(-schedule.n_shards // len(encoded))
        pieces, numbers = list[Any](), list[int]()
        for number, chunk in enumerate(encoded):
            rows, own = chunk.training, schedule.destinations(number, most)
            pieces += [_task(Shard.piece, rows, piece, len(own)) for piece in range(len(own))]
            numbers += own
        held = _tree(Shard.joined, [chunk.validation for chunk in encoded])
        totals = _tree(RowTotals.merged, [chunk.totals for chunk in encoded])
        held, totals, *pieces = self._client.compute([held, totals, *pieces])
        by_shard: list[list[Any]] = [[] for _ in range(schedule.n_shards)]
        for number, piece in zip(numbers, pieces, strict=True):
            by_shard[number].append(piece)
        shards = [self._submit(n, Shard.joined, own) for n, own in enumerate(by_shard)]
        return shards, held, totals

    def _submit(self, number: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Start a task on the worker of the replica that has shard `number`, if it is alive."""
        worker = self._slots[number % len(self._slots)]
        return self._client.submit(
            function, *arguments, workers=[worker], allow_other_workers=True, pure=False
        )

    def _train(self, request: RoundRequest, resources: Resources) -> list[RoundResult]:
        self._reassign()
        first, results = next(self._turns) * len(self._slots), []
        # Clocks differ between machines, so the time limit is kept here, between rounds.
        task = partial(train_round, request=request, resources=Resources(resources.device, 1))
        for replica, monitored in enumerate(self._monitored):
            rows = self._preprocessor, self._shards[first + replica], monitored
            results.append(self._submit(replica, partial(task, replica=replica), *rows))
        return list(self._client.gather(results))

    def _reassign(self) -> None:
        """Give the replicas of a worker that has died to one that has come in its place."""
        free, lost = _slots(self._client), []
        for replica, address in enumerate(self._slots):
            if address in free:
                free.remove(address)
            else:
                lost.append(replica)
        for replica, address in zip(lost, free, strict=False):
            self._slots[replica] = address

    def _finish(self, task: Callable[..., FitResult], resources: Resources) -> FitResult:
        # One network is left to train, so it takes all of one worker's threads.
        device, n_jobs = resources.device, self._slots.count(self._slots[0])
        seconds = resources.seconds_left  # Clocks differ between machines.

        def finish(*rows: Any) -> FitResult:
            return task(*rows, Resources(device, n_jobs, monotonic() + seconds))

        rows = self._preprocessor, self._held, self._shards[0] if seconds > 0 else None
        result: FitResult = self._submit(0, finish, *rows).result()
        return result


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
    parts = [_task(ReservoirSample.of, chunk, n, job) for n, chunk in enumerate(chunks)]
    reservoir = client.compute(_tree(partial(ReservoirSample.merged, job=job), parts))
    sample = client.submit(SampledProblem, reservoir, job, pure=False)
    split = client.submit(SplitPlan, sample, job, pure=False)
    census: Any = Census({})
    if client.submit(needs_census, split, pure=False).result():
        parts = [_task(Census.of, split, chunk, n) for n, chunk in enumerate(chunks)]
        census = client.compute(_tree(Census.merged, parts, split))
    return client.submit(Preprocessor, split, sample, census, pure=False)


def _slots(client: Client) -> list[str]:
    """A worker's address for each of its threads, with every worker's first thread first."""
    slots = [(n, address) for address, count in client.nthreads().items() for n in range(count)]
    return [address for _, address in sorted(slots)]
