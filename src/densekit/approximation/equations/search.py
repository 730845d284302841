"""Trains ever wider networks until two of them, started independently, agree."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from densekit.approximation.equations.problem import Problem
from densekit.approximation.equations.residuals import Candidate, Rows
from densekit.approximation.equations.stability import WEAK, Stability, stability
from densekit.approximation.equations.training import Checked, Recipe, Training
from densekit.approximation.equations.uncertainty import standard_errors
from densekit.approximation.equations.units import (
    constant_sizes,
    data_rows,
    equation_rows,
    first_scaling,
)
from densekit.approximation.measurement import Obstacle, scattered
from densekit.approximation.smooth.widening import STEPS, Widening, initial
from densekit.formulas.activations import Activation, Sine, Tanh
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import rescaled
from densekit.training.blas import blas_threads
from densekit.training.driver import Work

FIRST_WIDTH, MAX_WIDTH = 8, 44
_DEPTH = 3
_GAIN, _FIRST_AMPLITUDE = 1.0, 0.3  # Of the first weights, and of the first scaled outputs.
_FIRST_GOAL, _BETTER = 0.5, 10  # The excess to train for. If that is not enough, it is divided.
_FAR = 30  # A network with more excess is not worth comparing, or a long trial.
# Sines suit waves and most smooth solutions, and tanh suits fronts.
_RECIPES = [Recipe(kind(), marches) for marches in (False, True) for kind in (Sine, Tanh)]
_NEAR = 1e-3  # A candidate with a lower level is taken to be near a solution.
_TRIAL_ROUNDS = 8
_COMPARED = 20_000
# Freedom may be that of a wrong solution, such as an equilibrium, so it must be found this often.
_DOUBTS = 4
_LOOSE = 100  # A constant whose standard error is this many times its size is free.
_STRAY = 100  # After a doubt, networks start from guesses up to this many times larger or smaller.


class Search(Widening[Training]):
    """The search over widths. `deadline` is a time on `clock`, and `report` follows each round."""

    _patience, _window, _rounds_needed = 100, 3, 10

    def __init__(
        self,
        problem: Problem,
        tol: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        clock: Callable[[], float],
        deadline: float,
        report: Callable[["Search"], None],
    ) -> None:
        self.problem, self.tol, self._rng, self._n_jobs = problem, tol, rng, n_jobs
        self._clock, self._deadline, self._report = clock, deadline, report
        self._first_scaling = first_scaling(problem, self._drawn(1, Tanh()), tol, rng)
        self._centre, self._scale = self._first_scaling
        self._recipes = _RECIPES if problem.time and not problem.data else _RECIPES[:2]
        self._goal, self._n_trials = _FIRST_GOAL, 0
        self.fits: list[Training] = []
        self.agreement: Array | None = None  # Each output's difference, once it has converged.
        self.stability = Stability([], 0 * tol)  # As last examined.
        self._refuted: set[Checked] = set()
        self._doubted: set[int] = set()  # The counts of networks at which something was free.

    @property
    def ranked(self) -> list[Training]:
        return sorted(self.fits, key=lambda fit: (fit.best in self._refuted, fit.best.rank))

    @property
    def best(self) -> Checked:
        return self.ranked[0].best

    def difference(self, rival: Candidate) -> Array:
        """Return each output's largest difference from the best, on fresh points and hard ones."""
        best, box, domain = self.best, self.problem.box, self.problem.domain
        x = box.place(scattered(_COMPARED, box.dimensions, self._rng))
        hard = [each for fit in self.ranked[:2] for each in fit.best.points]
        x = np.vstack([x[domain.contains(x)], *best.fresh, *hard, domain.near(hard[0], self._rng)])
        return np.asarray(abs(best.candidate.values(x) - rival.values(x)).max(axis=1))

    def constant_errors(self, errors: Array) -> Array:
        """Return the standard errors if there are data, or else the two best networks' gap.

        `errors` estimates how far each output is from solving the equation.
        """
        best, *others = (fit.best for fit in self.ranked)
        if best.data and self.problem.constants:
            with blas_threads(1):
                return standard_errors(best, np.minimum(errors, self.tol * max(best.excess, 1)))
        rival = others[0].candidate.constants if others else math.inf
        return np.asarray(abs(best.candidate.constants - rival))

    def examine(self) -> bool:
        """Return whether the best is determined, and a Newton step would keep it within `tol`."""
        if self.best.excess > 1 and self.best.level > _NEAR:
            return False
        self.stability = self._stability(best := self.best)
        if is_free := bool(self.stability.undetermined):
            self._doubted.add(len(self.fits))
        is_sound = best not in self._refuted and (self.stability.corrections <= self.tol).all()
        return bool(is_sound and not is_free)

    def _stability(self, checked: Checked) -> Stability:
        """Also refute a candidate with small residuals that is no solution, or not the only one."""
        with blas_threads(1):
            free, corrections = stability(checked.candidate, self._rng)
            if checked.data and self.problem.constants:  # One may be on its way to infinity.
                errors = standard_errors(checked, 0 * self.tol) / constant_sizes(checked.candidate)
                loose = np.compress(errors > _LOOSE, self.problem.constants).tolist()
                free += [name for name in loose if name not in free]
        if free or (corrections > _FAR * self.tol).any():
            self._refuted.add(checked)
        # Far from a solution, the freedom may be the candidate's and not the problem's.
        return Stability(free if checked.level < _NEAR else [], corrections)

    def _architecture(self, width: int, activation: Activation | None = None) -> Architecture:
        sizes = [self.problem.box.dimensions, *[width] * _DEPTH, len(self.tol)]
        return Architecture.chain(sizes, activation or Tanh())

    def _drawn(self, width: int, activation: Activation) -> Network:
        network = initial(self._architecture(width, activation), self._rng, _GAIN)
        return rescaled(network, _FIRST_AMPLITUDE)

    def _has_trials_left(self) -> bool:
        """The first networks, which are cheap, each try a recipe."""
        count = len(self.fits)
        if count > self._n_trials or count == len(self._recipes):
            return False
        return not count or self.best.level > _NEAR or (count == 1 and self.best.excess > 1)

    def _next_recipe(self) -> Recipe:
        """After the trials, take the best, or the next for each network that gained nothing."""
        if self._has_trials_left():
            self._n_trials += 1
            return self._recipes[len(self.fits)]
        order = list(dict.fromkeys([fit.recipe for fit in self.ranked] + self._recipes))
        failures = len(self.fits) - max(self._n_trials, 1 + self.fits.index(self.ranked[0]))
        return order[failures % len(order)]

    def _start(self, width: int) -> Training:
        """Draw new weights. Only the outputs' mean and spread come from earlier networks."""
        if self.fits:
            best = self.best
            self._goal = min(_FIRST_GOAL, best.excess / _BETTER)
            values = best.candidate.values(best.fresh[0])
            least = np.maximum(self.tol, self._scale / 10)
            self._centre, self._scale = values.mean(axis=1), np.maximum(values.std(axis=1), least)
        recipe = self._next_recipe()
        network = self._drawn(width, recipe.activation)
        guesses = self.problem.guesses
        if self._refuted:
            guesses = guesses * _STRAY ** self._rng.uniform(-1, 1, len(guesses))
        # A march must see the start on its own scale, which may be far below the solution's.
        scaling = self._first_scaling if recipe.marches else (self._centre, self._scale)
        start = Candidate(self.problem, network, guesses, *scaling)
        self.fits.append(Training(start, recipe, self.tol, self._rng, self._n_jobs))
        return self.fits[-1]

    def _advance(self, fit: Training) -> Work[bool]:
        start = self._clock()
        yield from fit.round()
        fit.step_seconds = (self._clock() - start) / STEPS
        first, *others = self.ranked
        is_news = others and fit in (first, others[0]) and fit.best is fit.latest
        if is_news and first.best.excess <= 1 and others[0].best.excess < _FAR:
            yield from self._judge(others[0])
        self._report(self)
        is_trial = len(self.fits) == self._n_trials and len(fit.losses) >= _TRIAL_ROUNDS
        return (
            self._met() or fit.latest.excess < self._goal or (is_trial and fit.best.excess > _FAR)
        )

    def _judge(self, runner_up: Training) -> Work[None]:
        """Set `agreement` if the best has converged."""
        best, rival = self.best.candidate, runner_up.best.candidate
        apart = abs(best.constants - rival.constants)
        if self.problem.data:
            # The rival solves the equation at the best's constants. What the conditions leave free,
            # such as an unknown initial state, it takes from the best's values at the data.
            rival = replace(rival, constants=best.constants)
            rows = equation_rows(rival, runner_up.best.points) + [
                Rows(replace(term, measured=best.values(x)[term.output]), x, weights)
                for term, x, weights in data_rows(rival, WEAK)
            ]
            rival = yield from runner_up.descend(rival, rows)
        difference = self.difference(rival)
        agreed = (difference <= self.tol).all() and (apart <= self.constant_errors(self.tol)).all()
        if agreed and self.examine():
            self.agreement = difference
        elif (difference > _FAR * self.tol).any() and runner_up.best.excess <= 1:
            self._stability(runner_up.best)  # One of the two is false.
            self.examine()

    def _polish(self, fit: Training, is_last: bool) -> Work[None]:
        """Spend the last of the time on the best network, or on its rival if the best will do."""
        if not self._met() and self.fits[1:] and self.best.excess <= 1:
            self.examine()
        for _ in range(self._patience if is_last and self._deadline < math.inf else 0):
            if not self._met():
                pair = self.ranked[:2]
                yield from self._advance(pair[-1] if self.best.excess < _FIRST_GOAL else pair[0])

    def _met(self) -> bool:
        return self.agreement is not None or len(self._doubted) >= _DOUBTS

    def _seconds_left(self) -> float:
        return self._deadline - self._clock()

    def _next_width(self, width: int, max_width: int, fit: Training) -> int | Obstacle:
        if fit.latest.excess < self._goal or self._has_trials_left():
            return width
        return super()._next_width(width, max_width, fit)

    def _more_rows(self, width: int, wider: int) -> float | Obstacle:
        return self._size(wider) / self._size(width)
