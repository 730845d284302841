"""A fit on one machine, from a source that is read in pieces."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from densekit.spec.arrays import Array
from densekit.spec.record import Record
from densekit.tables import Table
from densekit.tables.io.joining import joined, with_columns_of
from densekit.tables.io.sources import Source, ahead
from densekit.tabular.race import Limits
from densekit.tabular.streaming.blocks import Block
from densekit.tabular.streaming.census import Census, Tally
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import Job
from densekit.tabular.streaming.lesson import Learnt, Lesson, judges
from densekit.tabular.streaming.outline import Outline, Sample
from densekit.tabular.streaming.progress import Progress, conclude
from densekit.tabular.streaming.rounds import Outcome, Round, choose_timetable, train_round
from densekit.tabular.streaming.spill import spilling
from densekit.tabular.streaming.survey import Survey
from densekit.tabular.streaming.syllabus import Syllabus, Totals


class StreamedFit:
    """Making one reads the source through, so that a bad file is found before any training."""

    def __init__(self, source: Source, job: Job, checkpoint: Checkpoint) -> None:
        self._source, self._job, self._checkpoint = source, job, checkpoint
        survey = self._survey()
        self.sample = Sample.of(survey, job)
        self.n_rows, self.n_without_target = survey.n_rows, 0  # The second is known after `run`.
        self._outline = Outline.of(survey, self.sample, job)
        checkpoint.progress(self._outline)  # A mismatch is refused before the wait.
        self._held_rows: list[Array] = []

    def run(self, limits: Limits) -> Learnt:
        census = Census.of(self._outline, self.sample)
        syllabus = Syllabus.of(self.sample, census, self._count(census))
        timetable = choose_timetable(syllabus, 1)
        held, totals = [], []
        with spilling(timetable, self._outline.n_rows * syllabus.row_bytes) as spill:
            for encoded in ahead(syllabus.encode(piece, n) for n, piece in self._pieces()):
                spill.add(encoded.training)
                held.append(encoded.jury)
                totals.append(encoded.totals)
                self._held_rows.append(encoded.jury_rows)
                del encoded
            self.n_without_target = (total := Totals.merged(totals)).n_without_target
            lesson = Lesson(syllabus, timetable, total, limits, self._checkpoint)
            with closing(ahead(map(spill.block, lesson.turns()))) as blocks:
                return lesson.run(_Machine(lesson, blocks, Block.joined(held)))

    def held_out(self) -> Table:
        """The rows that gave the held-out score, which are read again."""
        parts = [piece.take(self._held_rows[n]).detached() for n, piece in self._pieces()]
        return joined([with_columns_of(parts[0], part) for part in parts], self._job.name)

    def _pieces(self) -> Iterator[tuple[int, Table]]:
        return enumerate(ahead(self._source.pieces(self._job.piece_bytes)))

    def _survey(self) -> Survey:
        parts: list[Survey] = []
        for number, piece in self._pieces():
            parts.append(Survey.of(piece, number, self._job, parts[0].cut if parts else 1))
            if sum(map(len, parts[1:])) >= len(parts[0]) / 2:
                parts = [Survey.merged(parts, self._job)]
        return Survey.merged(parts, self._job)

    def _count(self, census: Census) -> list[Tally]:
        tallies: list[list[Tally]] = []
        for number, piece in self._pieces() if census.places else ():
            tallies = [census.merged([*tallies, census.count(piece, number)])]
        return census.merged(tallies)


@dataclass(frozen=True, eq=False)
class _Machine:
    lesson: Lesson
    blocks: Iterator[Block]
    held: Block

    def train(self, round_: Round) -> list[Outcome]:
        lesson, jury = self.lesson, judges(self.held, 0, 1)
        block = next(self.blocks)
        return [
            train_round(lesson.syllabus, block, jury, lesson.timetable, round_, 0, lesson.limits)
        ]

    def conclude(self, progress: Progress) -> Record:
        return conclude(self.lesson.syllabus, self.held, progress, self.lesson.factors)
