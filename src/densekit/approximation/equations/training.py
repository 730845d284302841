"""The training of one network on an equation, in rounds that end with a check on fresh points."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.approximation.equations.problem import Term
from densekit.approximation.equations.residuals import (
    Candidate,
    Collocation,
    Rows,
    weighted_residuals,
)
from densekit.approximation.equations.units import constant_units, data_rows, equation_rows, weighed
from densekit.approximation.smooth.widening import STEPS, GrowingFit
from densekit.errors import InputError
from densekit.formulas.activations import Activation
from densekit.spec.arrays import Array
from densekit.spec.editing import rescaled
from densekit.training.driver import Work
from densekit.training.levenberg import solver_threads

_LEAST_ROWS, _ROWS_PER_PARAMETER = 200, 1.5
_FACE_SHARE = 0.15  # A condition's points, as a share of the equation's.
_FRESH, _LEAST_FRESH = 4, 500  # A check takes this many times the even points of training.
_ADDED, _ROUNDS_KEPT = 0.15, 4  # The share of points that a round adds, and for how long.
_PEAK = 1e3  # The equation's largest residual may be this many times what its mean may be.
_HUGE = 1e100  # Stands for a residual that is not finite.
_PENALTY = 1e-3  # On the mean squared weight, in multiples of the least loss so far.
_WARM_WEIGHTS = 0.01, 0.03, 0.2  # The equation's, while a new network follows the data.
_USUAL_GAIN = 100  # At most about this much error comes from a unit of residual.
_EASING = 3  # The most that a round divides the data's weight by, unless the data are fitted.
_MISFIT_POWER = 5
_LONGEST_STRIDE, _SHORTEST_STRIDE = 1 / 8, 1 / 100  # Of a march, as shares of the whole time.
_STRIDE_DAMPING = 1e-3
_LOST = 0.03  # A stride that leaves a higher level is halved.
_BIAS = 6  # A residual of one sign adds up, so it counts this many times.


class Recipe(NamedTuple):
    activation: Activation
    marches: bool


@dataclass(frozen=True, eq=False)
class Checked:
    """A candidate after a round, and what fresh points say of it. Lists follow the terms."""

    candidate: Candidate
    points: list[Array]  # Those that it was trained on,
    data: list[Rows]  # with the data as they were weighed.
    fresh: list[Array]
    level: float  # The norm of the weighted residuals.
    excess: float  # The worst term's residual, in multiples of what `tol` allows.
    worst_term: Term
    worst_point: Array
    noise: Array  # The root mean square distance from each measured output, in scaled units.

    @property
    def rank(self) -> float:
        """Lower is better. Wrong constants can fit the equation, so the data count for much.

        A candidate gets no credit for coming nearer to the data than its residuals justify.
        """
        scale = self.candidate.scale[[term.output for term in self.candidate.problem.data]]
        misfits = np.log(np.hypot(self.noise, self.level) * scale + 1e-300)
        return math.log(self.excess + 1e-300) + _MISFIT_POWER * float(
            misfits.mean() if len(scale) else 0
        )


class Training(GrowingFit):
    """A candidate and its points: an even cover, and more where the residuals have been large."""

    def __init__(
        self,
        start: Candidate,
        recipe: Recipe,
        tol: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        super().__init__(start.network)
        self._problem, self._tol, self._rng, self._n_jobs = start.problem, tol, rng, n_jobs
        self.recipe, self._size = recipe, start.network.architecture.n_parameters
        count = max(_LEAST_ROWS, _ROWS_PER_PARAMETER * self._size / len(tol))
        regions = [term.region for term in self._problem.terms]
        shares = [1, *[_FACE_SHARE if each.given is None else 1 for each in regions[1:]]]
        self._even = [
            region.draw(int(share * count), rng)
            for region, share in zip(regions, shares, strict=True)
        ]
        self._added: list[list[Array]] = [[] for _ in regions]
        self._pull = math.inf
        self.latest = self.best = self._check(self._finite(start), self._even, [])
        self._added = [[] for _ in regions]

    def round(self) -> Work[None]:
        candidate = self.latest.candidate
        points = [np.vstack([a, *b]) for a, b in zip(self._even, self._added, strict=True)]
        if not self.losses and self.recipe.marches:
            candidate = yield from self._march(candidate)
        elif not self.losses and self._problem.data:
            candidate = yield from self._follow_data(candidate)
        rows = equation_rows(candidate, points)
        data, units = self._weighed_data(candidate), constant_units(candidate, rows)
        candidate = yield from self.descend(candidate, rows + data, units)
        self.latest = self._check(_with_guessed_signs(candidate, rows), points, data)
        if not self.losses or self.latest.rank < self.best.rank:
            self.best = self.latest
        self.losses.append(self.latest.level**2)
        self.worst.append(self.latest.excess)

    def descend(
        self, start: Candidate, rows: list[Rows], units: Array | None = None
    ) -> Work[Candidate]:
        """Take a round's steps. The constants move only if they are given `units`."""
        units = 0 * start.constants if units is None else units
        penalty = _PENALTY * min(self.losses, default=0) / self._size
        solver = Collocation(start, rows, units, penalty, self.damping)
        with solver_threads(self._n_jobs, len(solver.point.slopes), self._size):
            for _ in range(STEPS):
                if not (yield from solver.step()):
                    break
                self.damping = solver.damping
        return solver.candidate(solver.point.parameters)

    def _follow_data(self, candidate: Candidate) -> Work[Candidate]:
        """Fit the data first, since the guessed constants would mislead; then add the equation."""
        for number, weight in enumerate(_WARM_WEIGHTS):
            equation, *conditions = equation_rows(candidate, self._even)
            rows = [equation._replace(weights=weight * equation.weights), *conditions]
            units = constant_units(candidate, rows) if number else None
            candidate = yield from self.descend(candidate, rows + data_rows(candidate), units)
        return candidate

    def _march(self, candidate: Candidate) -> Work[Candidate]:
        """Solve an initial value problem over ever longer times, each anchored to the last.

        Trained on all times at once, a network may sooner break with its start and settle on an
        equilibrium. The scale grows with the solution.
        """
        assert self._problem.time
        (axis, start), anchors = self._problem.time, list[Rows]()
        both = [np.vstack(pair) for pair in zip(self._even, self.latest.fresh, strict=True)]
        ages = [abs(x[:, axis] - start) / abs(both[0][:, axis] - start).max() for x in both]
        done, stride = 0.0, _LONGEST_STRIDE
        while done < 1 and stride >= _SHORTEST_STRIDE:
            points = [
                x[age <= done + stride][: len(even)]
                for x, age, even in zip(both, ages, self._even, strict=True)
            ]
            rows, self.damping = equation_rows(candidate, points), _STRIDE_DAMPING
            candidate = yield from self.descend(candidate, rows + anchors)
            if (
                np.linalg.norm(weighted_residuals(candidate, equation_rows(candidate, points)))
                > _LOST
            ):
                stride /= 2
                continue
            values = candidate.values(points[0])
            scale = np.maximum(candidate.scale, values.std(axis=1))
            network = rescaled(candidate.network, candidate.scale / scale)
            candidate = replace(candidate, network=network, scale=scale)
            anchors = [
                weighed(candidate, replace(self._problem.values, measured=values), points[0])
            ]
            done, stride = done + stride, min(1.5 * stride, _LONGEST_STRIDE)
        return candidate

    def _finite(self, start: Candidate) -> Candidate:
        """Flatten and move the first network as far as it takes to make the residuals finite."""
        for gain, shift in (1, 0), (0.01, 0), (0.01, 0.5), (0.01, -0.5):
            moved = replace(start, network=rescaled(start.network, gain, shift))
            failures = [
                f"{term.name} is not finite at {term.region.describe(point)}"
                for term, x in zip(self._problem.terms, self._even, strict=True)
                for point in x[~np.isfinite(moved.residuals(term, x)).all(axis=0)][:1]
            ]
            if not failures:
                return moved
        raise InputError(
            f"{failures[0]}, with the outputs near {start.centre} and the constants as guessed. "
            "Narrow the domain, or write it without the division, root or logarithm."
        )

    def _weighed_data(self, candidate: Candidate) -> list[Rows]:
        """Weigh each output by its own noise, and all so lightly that the equation still holds.

        This is a penalty method for least squares under the equation as a constraint. `_pull` is
        the weighted residual of a measurement that is off by its noise. The residual that the noise
        forces on the equation goes with its square, and is kept below the residual already there.
        """
        if not (rows := data_rows(candidate)):
            return rows
        least = float((self._tol / candidate.scale).min()) / _USUAL_GAIN
        noises = np.maximum(_distances(candidate), least)
        error = noises.min() / math.sqrt(sum(len(each.points) for each in rows))
        wanted = math.sqrt(max(self.latest.level, least) * error / _USUAL_GAIN)
        self._pull = min(max(wanted, self._pull / _EASING), self._pull, error / _EASING)
        return [
            Rows(term, x, weights * math.sqrt(len(x)) * self._pull / noise)
            for (term, x, weights), noise in zip(rows, noises, strict=True)
        ]

    def _check(self, candidate: Candidate, points: list[Array], data: list[Rows]) -> Checked:
        """Measure the residuals on fresh points, and add points where they are large.

        A condition is judged by its largest residual, and the equation by its mean, since a narrow
        peak does little harm. Points near the conditions and near earlier peaks seek out a jump
        that the network has hidden between its points.
        """
        terms, rng, loss, worst = self._problem.terms, self._rng, 0.0, []
        fresh = [
            term.region.draw(max(_FRESH * len(even), _LEAST_FRESH), rng)
            for term, even in zip(terms, self._even, strict=True)
        ]
        for term, x, even, added in zip(terms, fresh, self._even, self._added, strict=True):
            count, is_equation = len(x), term is terms[0]
            edges = [rng.choice(each, _LEAST_ROWS // 4) for each in fresh[1:] if is_equation]
            x = np.vstack([x, *[term.region.near(each, rng) for each in added + edges]])
            sizes = candidate.sensitivities(term, x, candidate.scale, self._tol)
            found = candidate.residuals(term, x)
            scaled, shares = np.nan_to_num(np.where(found == 0, 0, found / sizes), nan=_HUGE).clip(
                -_HUGE, _HUGE
            )
            bias = _BIAS * abs(shares[:, :count].mean(axis=1)).max() * is_equation
            squares, shares = (scaled**2).sum(axis=0), abs(shares).max(axis=0)
            excess = max(shares[:count].mean(), bias, shares.max() / (_PEAK if is_equation else 1))
            worst.append((float(excess), term, x[shares.argmax()]))
            loss += squares[:count].mean()
            chosen = np.argsort(-squares / rng.exponential(size=len(x)))[: int(_ADDED * len(even))]
            added[:] = [*added, x[chosen]][-_ROUNDS_KEPT:]
        highest = max(worst, key=lambda each: each[0])
        level, noise = math.sqrt(loss), _distances(candidate)
        return Checked(candidate, points, data, fresh, level, *highest, noise)


def _with_guessed_signs(candidate: Candidate, rows: list[Rows]) -> Candidate:
    """Give a constant whose sign makes no difference, as in w², that of its guess."""
    for is_own in np.diag(candidate.constants * candidate.problem.guesses < 0):
        if is_own.any():
            other = replace(candidate, constants=np.where(is_own, -1, 1) * candidate.constants)
            if (weighted_residuals(candidate, rows) == weighted_residuals(other, rows)).all():
                candidate = other
    return candidate


def _distances(candidate: Candidate) -> Array:
    rows = data_rows(candidate)
    return np.array([np.linalg.norm(candidate.residuals(term, x) * w) for term, x, w in rows])
