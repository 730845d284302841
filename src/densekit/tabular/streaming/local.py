"""A streamed fit on one machine."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from densekit.spec.arrays import Array
from densekit.tables import Table
from densekit.tables.io.sources import Source, ahead
from densekit.tables.table import joined, with_columns_of
from densekit.tabular.finish.record import FitResult
from densekit.tabular.options import Resources
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.preprocessor import Census, Preprocessor, RowTotals, needs_census
from densekit.tabular.streaming.rounds import RoundRequest, RoundResult, train_round
from densekit.tabular.streaming.sample import ReservoirSample, SampledProblem
from densekit.tabular.streaming.search import StreamedSearch, monitoring_rows
from densekit.tabular.streaming.shards import Shard, Spill
from densekit.tabular.streaming.splits import SplitPlan


class StreamedFit:
    """A source that has been read through once, so that a bad file is found before any training.

    `problem` is that of a sample. Rows without a target are counted, and leave `n_rows`, in `run`.
    """

    def __init__(self, source: Source, job: StreamedJob, checkpoint: Checkpoint) -> None:
        self._source, self._job, self._checkpoint = source, job, checkpoint
        self._sample = sample = SampledProblem(self._reservoir(), job)
        self.problem, self.n_rows, self.n_without_target = sample.problem, sample.n_rows, 0
        self.split = SplitPlan(sample, job)
        checkpoint.state(self.split)  # A mismatch is refused before the wait.
        self._held_rows: list[Array] = []

    def run(self, resources: Resources) -> FitResult:
        preprocessor = Preprocessor(self.split, self._sample, self._census())
        schedule = preprocessor.schedule(1)
        spill = Spill(schedule, self.split.n_rows * preprocessor.row_bytes)

        def train(request: RoundRequest, own: Resources) -> list[RoundResult]:
            rows = next(shards), monitoring_rows(held, 0, 1)
            return [train_round(preprocessor, *rows, request=request, replica=0, resources=own)]

        def finish(task: Callable[..., FitResult], own: Resources) -> FitResult:
            return task(preprocessor, held, spill.shard(0) if own.seconds_left > 0 else None, own)

        with spill.file:
            held, totals = self._deal(preprocessor, spill)
            self.n_without_target = totals.n_without_target
            self.n_rows -= totals.n_without_target
            search = StreamedSearch(preprocessor, schedule, totals, self._checkpoint)
            with closing(ahead(map(spill.shard, search.turns()))) as shards:
                return search.run(train, finish, resources)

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

    def _deal(self, preprocessor: Preprocessor, spill: Spill) -> tuple[Shard, RowTotals]:
        """Put the training rows in the spill, and return the held-out ones and the totals."""
        held, totals = list[Shard](), list[RowTotals]()
        for encoded in ahead(preprocessor.encode(chunk, n) for n, chunk in self.chunks()):
            spill.add(encoded.training, len(held))
            held.append(encoded.validation)
            totals.append(encoded.totals)
            self._held_rows.append(encoded.validation_rows)
            del encoded
        return Shard.joined(held), RowTotals.merged(totals)
