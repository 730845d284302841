"""Trains ever wider networks until two of them, started independently, agree."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from densekit.approximation.equations.problem import Problem
from densekit.approximation.equations.residuals import Rows
from densekit.approximation.equations.stability import Stability, stability, standard_errors
from densekit.approximation.equations.training import Training, first_scaling, random_start
from densekit.approximation.measurement import Obstacle, scattered
from densekit.approximation.smooth.widening import STEPS, Widening, initial
from densekit.formulas.activations import Tanh
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.training.driver import Work

FIRST_WIDTH, MAX_WIDTH = 6, 44
_DEPTH = 3
_COMPARED = 20_000
_BASIS_WIDTH = 14
MOST_GAIN = 1e4
_BETTER = 10


class Search(Widening[Training]):
    """`best` has the least residuals, and `difference` compares it with the runner-up."""

    _patience, _window, _rounds_needed = 100, 3, 10

    def __init__(
        self,
        problem: Problem,
        tol: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        seconds_left: Callable[[], float],
        clock: Callable[[], float],
        report: Callable[["Search"], None],
    ) -> None:
        self.problem, self.tol, self._rng, self._n_jobs = problem, tol, rng, n_jobs
        self._left, self._clock, self._report = seconds_left, clock, report
        self._scaling = first_scaling(problem, self._architecture(1), tol, rng)
        self.fits: list[Training] = []
        self.converged, self.undetermined = False, []
        self.difference = np.full(len(tol), math.inf)

    @property
    def ranked(self) -> list[Training]:
        return sorted(self.fits, key=lambda fit: fit.excess * fit.misfit**5)

    def _architecture(self, width: int) -> Architecture:
        sizes = [self.problem.box.dimensions, *[width] * _DEPTH, len(self.tol)]
        return Architecture.chain(sizes, Tanh())

    def _start(self, width: int) -> Training:
        self._goal = 0.5
        if self.fits:
            best = self.ranked[0]
            self._goal = min(self._goal, best.excess / _BETTER) if best.excess < 1 else self._goal
            values = best.candidate.mlp()(best.fresh[0], 1)
            spread = np.maximum(values.std(axis=0), np.maximum(self.tol, self._scaling.scale / 10))
            self._scaling = replace(self._scaling, centre=values.mean(axis=0), scale=spread)
        start = random_start(self.problem, self._architecture(width), self._scaling, self._rng)
        self.fits.append(Training(self.problem, start, self.tol, self._rng))
        return self.fits[-1]

    def _advance(self, fit: Training) -> Work[bool]:
        start = self._clock()
        yield from fit.round(self._n_jobs)
        fit.step_seconds = (self._clock() - start) / STEPS
        if self.ranked[0].excess <= 1 and fit in self.ranked[:2] and fit.excess < 100:
            yield from self.judge()
        self._report(self)
        return self._met() or fit.excess <= self._goal

    def judge(self) -> Work[None]:
        best, *others = self.ranked
        if not others:
            return
        problem, rival = self.problem, copy.copy(others[0])
        apart = abs(best.candidate.constants - rival.candidate.constants)
        self.standard_errors = apart
        agreed = True
        if problem.data:
            errors = standard_errors(best, self.tol)
            agreed = (apart <= errors / 2).all()
            self.standard_errors = np.maximum(errors, apart)
            rival.candidate = replace(rival.candidate, constants=best.candidate.constants)
            data = [
                Rows(replace(term, measured=term.measured + best.candidate.residuals(term, x)[0]), x, w)
                for term, x, w in rival.even_data(0.03)
            ]
            yield from rival.descend(rival.rows(rival.points) + data, 0 * apart, self._n_jobs)
        x = problem.box.place(scattered(_COMPARED, problem.box.dimensions, self._rng))
        x = np.vstack([x[problem.domain.contains(x)], *best.fresh, *best.points, *rival.points])
        self.difference = abs(best.candidate.mlp()(x, 1) - rival.candidate.mlp()(x, 1)).max(axis=0)
        if best.excess <= 1 and others[0].excess <= 1 or (self.difference <= self.tol).all():
            x = best.fresh[0][:500]
            values = [Rows(t, x, np.full((1, len(x)), 1 / s / math.sqrt(len(x)))) for t, s in zip(problem.values, best.candidate.outputs.scale)]
            self.stability = found = stability(best, values, initial(self._architecture(_BASIS_WIDTH), self._rng, 1.0))
            gains = np.append(found.output_gains, found.constant_gains)
            self.undetermined = [n for n, g in zip(problem.outputs + problem.constants, gains) if g > MOST_GAIN]
            self.converged = bool(agreed and best.excess <= 1 and not self.undetermined and (np.maximum(self.difference, found.corrections) <= self.tol).all())

    def _polish(self, fit: Training, is_last: bool) -> Work[None]:
        yield

    def _met(self) -> bool:
        return self.converged or bool(self.undetermined)

    def _seconds_left(self) -> float:
        return self._left()

    def _next_width(self, width: int, max_width: int, fit: Training) -> int | Obstacle:
        return width if fit.excess <= self._goal else super()._next_width(width, max_width, fit)

    def _more_rows(self, width: int, wider: int) -> float | Obstacle:
        return self._size(wider) / self._size(width)
