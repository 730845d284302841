"""Runs a plan: heats for every design, the other folds for the finalists, then all the rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from densekit.engine.samples import Samples
from densekit.engine.threads import thread_count
from densekit.estimators.pack.blending import Entry, Jury
from densekit.estimators.pack.designs import Design
from densekit.estimators.pack.features import Layout
from densekit.estimators.pack.goals import Goal
from densekit.estimators.pack.plans import Plan
from densekit.estimators.pack.relevance import MOST_ROWS, relevance
from densekit.estimators.pack.splits import Folds, Split
from densekit.estimators.pack.trials import Trial
from densekit.spec.architecture import Array
from densekit.training.driver import Ending, run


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
    deadline: float | None = None  # By time.monotonic.
    on_progress: Callable[[float], None] | None = None  # Takes the share of the work that is done.


class Race:
    """`trials[design][number]` holds out that split; `refits[design]` hold out nothing."""

    def __init__(self, course: Course, plan: Plan, limits: Limits, seed: int) -> None:
        self.course, self.plan, self._limits, self._seed = course, plan, limits, seed
        self.ending = Ending.FINISHED
        self.trials: dict[Design, dict[int, Trial]] = {design: {} for design in plan.designs}
        self.refits: dict[Design, list[Trial]] = {design: [] for design in plan.designs}
        self.contenders = list(plan.designs)
        self._samples = {head: course.samples(head) for head in {d.head for d in plan.designs}}
        self._done = 0.0

    def run(self) -> None:
        try:
            self._run_stages()
        except KeyboardInterrupt:
            self.ending = Ending.INTERRUPTED

    def _run_stages(self) -> None:
        plan, folds = self.plan, self.course.folds
        # With no network that has seen the latest rows, a forecast would be out of date.
        n_refits = max(plan.n_refits, plan.n_folds) if folds.in_time else plan.n_refits
        n_folds = plan.n_heats if folds.in_time else plan.n_folds
        if folds.given is None:
            n_folds = min(n_folds, folds.count)
        n_heats = min(plan.n_heats, n_folds)
        n_trials = n_heats * len(plan.designs) + (n_folds - n_heats) * plan.n_finalists + n_refits
        if not self._run(self._enter(range(n_heats)), n_trials):
            return
        self.contenders = self._finalists()
        if self._run(self._enter(range(n_heats, n_folds)), n_trials) and n_refits:
            self._run(self._refits(n_refits), n_trials)

    def _enter(self, numbers: range) -> list[Trial]:
        for number in numbers:
            for design in self.contenders:
                split = partial(self.course.folds.split, number)
                self.trials[design][number] = self._trial(design, split, number)
        return [self.trials[design][number] for number in numbers for design in self.contenders]

    def _trial(self, design: Design, split: Callable[[], Split], number: int) -> Trial:
        course, key = self.course, (self._seed, self.plan.designs.index(design), number)
        return Trial(
            design,
            course.layout,
            course.goal.heads[design.head],
            self._samples[design.head],
            split,
            int(np.random.default_rng(key).integers(2**32)),
            course.relevance,
            device=self._limits.device,
        )

    def _finalists(self) -> list[Design]:
        """The designs with the greatest shares in a blend; of those with none, the best alone."""
        jury, entries, _ = self.results(self.contenders)
        alone = [jury.loss([entry], np.ones(1)) for entry in entries]
        order = np.lexsort((alone, -jury.shares(entries)))
        return [self.contenders[place] for place in order[: self.plan.n_finalists]]

    def _refits(self, count: int) -> list[Trial]:
        """Share the networks out as the blend would, each stopping where its folds did best."""
        jury, entries, _ = self.results(self.contenders)
        shares, rows = jury.shares(entries), self.course.folds.rows
        entered = []
        for number in range(count):
            have = np.array([len(self.refits[design]) for design in self.contenders])
            design = self.contenders[np.argmax(shares / (have + 0.5))]
            curve = np.mean([trial.losses for trial in self.trials[design].values()], axis=0)
            trial = self._trial(design, lambda: Split(rows, rows[:0]), self.plan.n_folds + number)
            entered.append(replace(trial, n_rounds=int(np.argmin(curve)) + 1))
            self.refits[design].append(entered[-1])
        return entered

    def _run(self, trials: list[Trial], n_trials: int) -> bool:
        """Return whether the race goes on."""
        if not trials:
            return True
        limits = self._limits
        for trial in trials:
            trial.n_jobs = max(thread_count(limits.n_jobs) // len(trials), 1)

        def report() -> None:
            if limits.on_progress:
                limits.on_progress((self._done + sum(trial.done for trial in trials)) / n_trials)

        self.ending = run(
            [trial.work() for trial in trials],
            n_jobs=limits.n_jobs,
            together=limits.device != "cpu",
            time_limit=None if limits.deadline is None else limits.deadline - time.monotonic(),
            on_progress=report,
        )
        self._done += len(trials)
        return self.ending is Ending.FINISHED

    def finished(self, design: Design) -> dict[int, Trial]:
        return {n: trial for n, trial in self.trials[design].items() if trial.network is not None}

    def ranked(self) -> list[Design]:
        """The contenders that can be judged. If none has a whole network, part of one will do."""
        if not any(map(self.finished, self.contenders)):
            begun = [trials[0] for trials in self.trials.values() if trials]
            for trial in sorted(begun, key=lambda trial: -trial.done)[:1]:
                trial.finish()
        return [design for design in self.contenders if 0 in self.finished(design)]

    def panels(self, designs: Sequence[Design]) -> list[list[int]]:
        """Group the splits that all these designs have finished by the rows that they hold out."""
        panels: dict[int, list[int]] = {}
        for number in range(self.plan.n_folds):
            if number == 0 or (designs and all(number in self.finished(d) for d in designs)):
                panels.setdefault(self.course.folds.held_fold(number), []).append(number)
        return list(panels.values())

    def results(self, designs: Sequence[Design]) -> tuple[Jury, list[Entry], Array]:
        """Return the held-out rows' jury, each design's outputs for them, and their positions."""
        course, panels = self.course, self.panels(designs)
        rows = np.concatenate([course.folds.split(numbers[0]).held for numbers in panels])
        entries = []
        for design in designs:
            trials = self.trials[design]
            parts = [np.mean([trials[n].outputs for n in numbers], axis=0) for numbers in panels]
            entries.append(Entry(trials[0].head.link, np.concatenate(parts)))
        return Jury(course.goal, course.values[rows], course.weights[rows]), entries, rows
