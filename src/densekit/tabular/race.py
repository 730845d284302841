"""Runs a plan: heats for every design, the other folds for the finalists, then all the rows."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product, takewhile
from statistics import fmean

import numpy as np

from densekit.engine.samples import Samples
from densekit.engine.threads import thread_count
from densekit.errors import DivergenceError
from densekit.spec.arrays import Array
from densekit.tabular.blending import Entry, Jury
from densekit.tabular.designs import N_ROUNDS, Design
from densekit.tabular.features import Layout
from densekit.tabular.goals import Goal
from densekit.tabular.plans import Plan, grown
from densekit.tabular.relevance import MOST_ROWS, relevance
from densekit.tabular.remote import has_cluster, run_remotely
from densekit.tabular.splits import Folds, Split
from densekit.tabular.trials import Trial
from densekit.training.driver import Ending, run

_CLEAR_GAIN = 0.85
_LATE_ROUND = 0.6 * N_ROUNDS


@dataclass(frozen=True, eq=False)
class Course:
    """What all the trials share. The arrays cover every row."""

    layout: Layout
    goal: Goal
    folds: Folds
    inputs: Array
    values: Array
    weights: Array

    def samples(self, head: str) -> Samples:
        used = self.weights[self.weights > 0]
        weights = self.weights / used.mean() if np.ptp(used) else None
        targets = self.goal.heads[head].targets(self.values)
        return Samples.of(self.inputs, targets, weights, self.inputs.dtype)

    def relevance(self, rows: Array) -> Array:
        rows = rows[:MOST_ROWS]
        return relevance(self.layout, self.inputs, rows, self.goal.signals(self.values[rows]))


@dataclass(frozen=True)
class Limits:
    device: str = "cpu"
    n_jobs: int | None = None
    deadline: float = math.inf  # By time.monotonic.
    on_progress: Callable[[float], None] | None = None  # Takes the share of the work that is done.


class Race:
    """`trials[design][number]` holds out that split; `refits[design]` hold out nothing."""

    def __init__(self, course: Course, plan: Plan, limits: Limits, seed: int) -> None:
        self.course, self._plan, self._limits = course, plan, limits
        self.ending = Ending.FINISHED
        self.trials: dict[Design, list[Trial]] = defaultdict(list)
        self.refits: dict[Design, list[Trial]] = defaultdict(list)
        self._contenders = list(plan.designs)
        self._samples = cache(course.samples)
        self._rng = np.random.default_rng(seed)
        self._done = 0.0

    def run(self) -> None:
        plan, in_time = self._plan, self.course.folds.in_time
        deadline = self._limits.deadline
        # A forecast needs networks that have seen the latest rows, so time is kept for them.
        early = (time.monotonic() + deadline) / 2 if in_time else deadline
        stages: Sequence[tuple[Callable[[], list[Trial]], float]] = (
            (lambda: self._enter(plan.designs, plan.n_heats), 0.3),
            (self._grow, 0.45),
            (self._finals, 0.75),
        )
        try:
            for enter, done in stages:
                if self.ending is Ending.FINISHED:
                    self._run(enter(), early, done)
            if self.ending is Ending.FINISHED or (in_time and self.ending is Ending.OUT_OF_TIME):
                self._run(self._refits(), deadline, 1)
        except KeyboardInterrupt:
            self.ending = Ending.INTERRUPTED
        if not self.ranked():  # With no whole network, part of one will do.
            begun = [trials[0] for trials in self.trials.values() if trials]
            for trial in sorted(begun, key=lambda trial: -trial.done)[:1]:
                trial.finish()

    def _enter(self, designs: Sequence[Design], n_splits: int) -> list[Trial]:
        """Return the trials that these designs still lack, split by split."""
        entered = []
        for number, design in product(range(n_splits), designs):
            if number == len(self.trials[design]):
                entered.append(self._trial(design, partial(self.course.folds.split, number)))
                self.trials[design].append(entered[-1])
        return entered

    def _trial(self, design: Design, split: Callable[[], Split]) -> Trial:
        course = self.course
        return Trial(
            design,
            course.layout,
            course.goal.heads[design.head],
            self._samples(design.head),
            split,
            int(self._rng.integers(2**32)),
            course.relevance,
            device=self._limits.device,
        )

    def _grow(self) -> list[Trial]:
        """Try a larger network if the best was still learning, and more than a sum of effects."""
        if not self._plan.growth:
            return []
        designs, jury, predictions = self._standings()
        losses = dict(zip(designs, map(jury.loss, predictions), strict=True))
        best = min(designs, key=losses.__getitem__)
        additive = min((loss for d, loss in losses.items() if not d.hidden), default=math.inf)
        if losses[best] >= _CLEAR_GAIN * additive or self._best_round(best) < _LATE_ROUND:
            return []
        larger = grown(best, self.course.layout, self.course.goal, self._plan.growth)
        self._contenders.append(larger)
        return self._enter([larger], self._plan.n_heats)

    def _finals(self) -> list[Trial]:
        designs, jury, predictions = self._standings()
        shares = jury.shares(predictions)
        order = np.argsort(-shares, kind="stable")[: self._plan.n_finalists]
        self._contenders = [designs[place] for place in order if shares[place]]
        return self._enter(self._contenders, self._plan.n_folds)

    def _refits(self) -> list[Trial]:
        """Share the networks out as the blend would, each stopping where its folds did best."""
        if not (self._plan.n_refits and self.ranked()):
            return []
        designs, jury, predictions = self._standings()
        shares, rows = jury.shares(predictions), self.course.folds.rows
        entered = []
        for _ in range(self._plan.n_refits):
            have = np.array([len(self.refits[design]) for design in designs])
            design = designs[np.argmax(shares / (have + 0.5))]
            entered.append(self._trial(design, lambda: Split(rows, rows[:0])))
            entered[-1].n_rounds = self._best_round(design) + 1
            self.refits[design].append(entered[-1])
        return entered

    def _best_round(self, design: Design) -> int:
        return int(np.argmin(np.mean([trial.losses for trial in self.finished(design)], axis=0)))

    def _standings(self) -> tuple[list[Design], Jury, list[Array]]:
        if not (designs := self.ranked()):
            raise DivergenceError("Every network diverged. Check the weights and the target.")
        jury, entries, _ = self.results(designs)
        return designs, jury, [jury.calibrated(entry) for entry in entries]

    def _run(self, trials: list[Trial], deadline: float, done: float) -> None:
        """`done` is about the share of the whole race that is over once these trials are."""
        limits, before, self._done = self._limits, self._done, done
        for trial in trials:
            trial.n_jobs = max(thread_count(limits.n_jobs) // len(trials), 1)

        def report() -> None:
            if limits.on_progress:
                limits.on_progress(before + (done - before) * fmean(t.done for t in trials))

        if trials and has_cluster():
            self.ending = run_remotely(trials, deadline, report, not self.ranked())
        elif trials:
            self.ending = run(
                [trial.work() for trial in trials],
                n_jobs=limits.n_jobs,
                together=limits.device != "cpu",
                time_limit=deadline - time.monotonic(),
                on_progress=report,
            )

    def finished(self, design: Design) -> list[Trial]:
        """The design's trials, up to the first that has no network."""
        return list(takewhile(lambda trial: trial.network is not None, self.trials[design]))

    def ranked(self) -> list[Design]:
        """The contenders that can be judged."""
        return list(filter(self.finished, self._contenders))

    def results(self, designs: Sequence[Design]) -> tuple[Jury, list[Entry], list[Array]]:
        """Return a jury, each design's outputs for its rows, and those rows split by split."""
        course, teams = self.course, [self.finished(design) for design in designs]
        count = min(map(len, teams), default=1)
        held = [course.folds.split(number).held for number in range(count)]
        entries = [
            Entry(team[0].head.link, np.concatenate([trial.outputs for trial in team[:count]]))
            for team in teams
        ]
        rows = np.concatenate(held)
        return Jury(course.goal, course.values[rows], course.weights[rows]), entries, held
