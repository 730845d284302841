"""A streamed fit on one machine."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from time import monotonic
from typing import Any

from densekit.spec.arrays import Array
from densekit.tables import Table
from densekit.tables.io.sources import Source, ahead
from densekit.tables.table import joined, with_columns_of
from densekit.tabular.finish.record import Finished, FitResult
from densekit.tabular.options import Resources
from densekit.tabular.streaming.census import Census, needs_census
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.preprocessor import Preprocessor, RowTotals
from densekit.tabular.streaming.rounds import (
    RoundRequest,
    RoundResult,
    choose_schedule,
    train_round,
)
from densekit.tabular.streaming.sample import ReservoirSample
from densekit.tabular.streaming.search import StreamedSearch, monitoring_rows
from densekit.tabular.streaming.shards import Shard, Spill, spilling
from densekit.tabular.streaming.splits import SampledProblem, SplitPlan


class StreamedFit:
    """A source that has been read through once, so that a bad file is found before any training.

    `problem` is that of a sample. Rows without a target are counted, and leave `n_rows`, in `run`.
    """

    def __init__(self, source: Source, job: StreamedJob, checkpoint: Checkpoint) -> None:
        self._source, self._job, self._checkpoint = source, job, checkpoint
        reservoir = self._reservoir()
        self._sample = SampledProblem.of(reservoir, job)
        self.problem, self.n_rows, self.n_without_target = self._sample.problem, reservoir.n_rows, 0
        self.split = SplitPlan.of(reservoir, self._sample, job)
        checkpoint.state(self.split)  # A mismatch is refused before the wait.
        self._held_rows: list[Array] = []

    def run(self, resources: Resources) -> FitResult:
        preprocessor = Preprocessor.of(self.split, self._sample, self._census())
        schedule = choose_schedule(preprocessor, 1)
        held, totals = [], []
        with spilling(schedule, self.split.n_rows * preprocessor.row_bytes) as spill:
            for encoded in ahead(preprocessor.encode(chunk, n) for n, chunk in self.chunks()):
                spill.add(encoded.training)
                held.append(encoded.validation)
                totals.append(encoded.totals)
                self._held_rows.append(encoded.validation_rows)
                del encoded
            total = RowTotals.merged(totals)
            self.n_without_target = total.n_without_target
            self.n_rows -= total.n_without_target
            search = StreamedSearch(preprocessor, schedule, total, resources, self._checkpoint)
            with closing(ahead(map(spill.shard, search.turns()))) as shards:
                return search.run(_LocalExecutor(search, shards, spill, Shard.joined(held)))

    def report_rows(self) -> tuple[Any, Any]:
        """Read again the rows that gave the held-out score. Return them as X and y."""
        parts = [chunk.take(self._held_rows[n]).detached() for n, chunk in self.chunks()]
        table = joined([with_columns_of(parts[0], part) for part in parts], self._job.name)
        return table, list(self.problem.target.names)

    def chunks(self) -> Iterator[tuple[int, Table]]:
        return enumerate(ahead(self._source.chunks(self._job.chunk_bytes)))

    def _reservoir(self) -> ReservoirSample:
        parts: list[ReservoirSample] = []
        for number, chunk in self.chunks():
            parts.append(ReservoirSample.of(chunk, number, self._job, parts[0].cut if parts else 1))
            if sum(map(len, parts[1:])) >= len(parts[0]) / 2:
                parts = [ReservoirSample.merged(parts, self._job)]
        return ReservoirSample.merged(parts, self._job)

    def _census(self) -> Census:
        split = self.split
        parts: list[Census] = []
        for number, chunk in self.chunks() if needs_census(split) else ():
            parts = [Census.merged(split, [*parts, Census.of(split, chunk, number)])]
        return Census.merged(split, parts)


@dataclass(frozen=True, eq=False)
class _LocalExecutor:
    search: StreamedSearch
    shards: Iterator[Shard]
    spill: Spill
    held: Shard

    def train(self, request: RoundRequest) -> list[RoundResult]:
        search, rows = self.search, (next(self.shards), monitoring_rows(self.held, 0, 1))
        result = train_round(
            search.preprocessor,
            *rows,
            schedule=search.schedule,
            request=request,
            replica=0,
            resources=search.resources,
        )
        return [result]

    def finish(self, task: Callable[..., Finished], resources: Resources) -> Finished:
        shard = self.spill.shard(0) if monotonic() < resources.deadline else None
        return task(self.search.preprocessor, self.held, shard, resources=resources)
