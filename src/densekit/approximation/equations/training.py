"""The training of one network on an equation: its scaling, its points and their weights."""

import math
from dataclasses import replace

import numpy as np

from densekit.approximation.equations.problem import Problem, Term
from densekit.approximation.equations.residuals import Candidate, Collocation, Rows
from densekit.approximation.scaling import WarpedScaling
from densekit.approximation.smooth.widening import STEPS, GrowingFit, initial
from densekit.errors import InputError
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.editing import rescaled
from densekit.training.driver import Work
from densekit.training.levenberg import FIRST_DAMPING, solver_threads

_LEAST_ROWS, _ROWS_PER_PARAMETER = 200, 1.5
_FACE_SHARE = 0.15  # A condition's points, as a share of the equation's.
_FRESH = 4  # A round's check takes this many times the points that it trained on.
_ADDED, _ROUNDS_KEPT = 0.15, 4  # The share of points that a round adds, and for how long.
_CONDITION_WEIGHT = 1.0
_PENALTY = 1e-3
_GAIN, _FIRST_AMPLITUDE = 1.0, 0.3
_WARM_WEIGHT = 0.01  # The equation's, in a first round that follows the data.
_DATA_PULL, _MOST_GAIN = 0.3, 100


class Training(GrowingFit):
    """A candidate, with the points that it is trained on and what fresh points say of it."""

    excess = math.inf  # The worst term's residual, in multiples of what `tol` allows.
    worst_term: Term
    worst_point: Array

    def __init__(
        self, problem: Problem, candidate: Candidate, tol: Array, rng: np.random.Generator
    ) -> None:
        super().__init__(candidate.network)
        self.candidate, self._problem, self._tol, self._rng = candidate, problem, tol, rng
        n_rows = _ROWS_PER_PARAMETER * candidate.network.architecture.n_parameters
        count = max(_LEAST_ROWS, n_rows / len(problem.outputs))
        shares = [1, *[_FACE_SHARE if t.region.given is None else 1 for t in problem.terms[1:]]]
        self._even = [
            term.region.draw(int(share * count), rng)
            for term, share in zip(problem.terms, shares, strict=True)
        ]
        self._added: list[list[Array]] = [[] for _ in problem.terms]
        self._pull, self._level = math.inf, 1.0
        self.misfit = 1.0

    @property
    def points(self) -> list[Array]:
        return [np.vstack([a, *b]) for a, b in zip(self._even, self._added, strict=True)]

    def rows(self, points: list[Array]) -> list[Rows]:
        """Weigh the terms at these points, so that each counts as an error in scaled outputs."""
        rows, candidate = [], self.candidate
        for number, (term, x) in enumerate(zip(self._problem.terms, points, strict=True)):
            x = x[np.isfinite(candidate.residuals(term, x)).all(axis=0)]
            sizes = candidate.sensitivities(term, x, candidate.outputs.scale)
            rows.append(Rows(term, x, (_CONDITION_WEIGHT if number else 1) / math.sqrt(len(x)) / sizes))
        return rows

    def even_data(self, weight: float) -> list[Rows]:
        """Return the data with each output's weighed like a condition's, times `weight`."""
        rows = []
        for term in self._problem.data:
            assert (x := term.region.given) is not None
            sizes = self.candidate.sensitivities(term, x, self.candidate.outputs.scale)
            rows.append(Rows(term, x, weight / math.sqrt(len(x)) / sizes))
        return rows

    def round(self, n_jobs: int | None) -> Work[None]:
        rows, units = self.rows(self.points), np.zeros(len(self._problem.constants))
        if self._problem.data and not self.losses:
            rows[0] = rows[0]._replace(weights=_WARM_WEIGHT * rows[0].weights)
            yield from self.descend(rows + self.even_data(1), units, n_jobs)
            rows = self.rows(self.points)
        self.data_rows = self._weighed_data()
        yield from self.descend(rows + self.data_rows, self.units(rows), n_jobs)
        self._check()

    def descend(self, rows: list[Rows], units: Array, n_jobs: int | None) -> Work[None]:
        size = self.network.architecture.n_parameters
        penalty = _PENALTY * min(self.losses, default=0) / size
        solver = Collocation(self.candidate, rows, units, penalty, self.damping)
        with solver_threads(n_jobs, len(solver.point.slopes), size):
            for _ in range(STEPS):
                if not (yield from solver.step()):
                    break
                self.damping = solver.damping
        self.candidate = solver.candidate(solver.point.parameters)

    def sizes(self) -> Array:
        """Return a typical size for each constant."""
        sizes = np.maximum(abs(self.candidate.constants), abs(self._problem.guesses))
        return np.where(sizes, sizes, 1)

    def units(self, rows: list[Rows]) -> Array:
        """Return the change in each constant that moves the weighted residuals by about 1."""
        squares = (10 * self.sizes()) ** -2
        for term, x, weights in rows:
            slopes = self.candidate.slopes(term, x)[:, : len(squares)] * weights[:, None]
            squares += (slopes**2).sum(axis=(0, 2))
        return np.asarray(squares**-0.5)

    def _weighed_data(self) -> list[Rows]:
        rows = self.even_data(1)
        if not rows:
            return rows
        scale = self.candidate.outputs.scale
        least = float((self._tol / scale).min())
        noises = [max(np.linalg.norm(self.candidate.residuals(t, x) * w), least) for t, x, w in rows]
        count, noise = sum(len(each.points) for each in rows), min(noises)
        level = max(self._level, least, 1e-4 * noise)
        pull = min(_DATA_PULL * level, math.sqrt(level * noise / _MOST_GAIN / math.sqrt(count)))
        self._pull = max(pull, min(self._pull, 3 * noise / math.sqrt(count)) / 3)
        return [
            Rows(term, x, weights * math.sqrt(len(x)) * self._pull / each)
            for (term, x, weights), each in zip(rows, noises, strict=True)
        ]

    def _check(self) -> None:
        """Measure the residuals on fresh points, and add points where they are large."""
        candidate, rng, loss, self.excess = self.candidate, self._rng, 0.0, -1.0
        self.fresh, worst = [], 0.0
        for term, even, added in zip(self._problem.terms, self._even, self._added, strict=True):
            fresh = term.region.draw(max(_FRESH * len(even), 2000 if len(self.fresh) == 0 else 500), rng)
            self.fresh.append(fresh)
            x = np.vstack([fresh, *[term.region.near(each, rng) for each in added]])
            residuals = np.nan_to_num(abs(candidate.residuals(term, x)), nan=1e100, posinf=1e100)
            scaled = (residuals / candidate.sensitivities(term, x, candidate.outputs.scale)) ** 2
            shares = (residuals / candidate.sensitivities(term, x, self._tol)).max(axis=0)
            is_equation = term is self._problem.terms[0]
            excess = math.sqrt(np.mean(shares[: len(fresh)] ** 2)) if is_equation else shares.max()
            if excess > self.excess:
                self.excess, self.worst_term, self.worst_point = excess, term, x[shares.argmax()]
            loss += scaled[:, : len(fresh)].sum(axis=0).mean()
            odds = scaled.sum(axis=0) ** POWER / rng.exponential(size=len(x))
            added[:] = [*added, x[np.argsort(-odds)[: int(_ADDED * len(even))]]][-_ROUNDS_KEPT:]
        self.losses.append(loss)
        self.worst.append(self.excess)
        self._level = math.sqrt(loss)
        misfits = [np.linalg.norm(candidate.residuals(t, x)) / math.sqrt(len(x)) for t, x, _ in self.data_rows]
        self.misfit = math.prod(max(each, self._tol.min()) ** (1 / len(misfits)) for each in misfits)

POWER = 1.0

def random_start(
    problem: Problem, architecture: Architecture, outputs: WarpedScaling, rng: np.random.Generator
) -> Candidate:
    """Draw a network, and flatten it as far as it takes to make the residuals finite."""
    inputs = WarpedScaling(0 * problem.box.radius, problem.box.centre, problem.box.radius)
    network = rescaled(initial(architecture, rng, _GAIN), _FIRST_AMPLITUDE)
    points = [term.region.draw(_LEAST_ROWS, rng) for term in problem.terms]
    for gain, shift in (1, 0), (0.01, 0), (0.01, 0.5), (0.01, -0.5):
        start = Candidate(rescaled(network, gain, shift), problem.guesses, inputs, outputs)
        failures = [
            f"{term.name} is not finite at {term.region.describe(point)}"
            for term, x in zip(problem.terms, points, strict=True)
            for point in x[~np.isfinite(start.residuals(term, x)).all(axis=0)][:1]
        ]
        if not failures:
            return start
    raise InputError(
        f"{failures[0]}, with the outputs near {outputs.centre} and the constants as guessed. "
        "Narrow the domain, or write it without the division, root or logarithm."
    )


def first_scaling(
    problem: Problem, architecture: Architecture, tol: Array, rng: np.random.Generator
) -> WarpedScaling:
    """Guess each output's centre from its known values, and its spread from the residuals there."""
    n, box = len(tol), problem.box
    network = rescaled(initial(architecture, rng), 0)
    inputs, unit = WarpedScaling(0 * box.radius, box.centre, box.radius), np.ones(n)
    flat = Candidate(network, problem.guesses, inputs, WarpedScaling(0 * unit, 0 * unit, unit))
    terms = [(term, term.region.draw(_LEAST_ROWS, rng)) for term in problem.terms]
    terms += [(term, term.region.given) for term in problem.data]
    known: list[list[float]] = [[] for _ in range(n)]
    spreads: list[list[float]] = [[] for _ in range(n)]
    with np.errstate(all="ignore"):
        for term, x in terms[1:]:
            slopes = flat.slopes(term, x)[:, len(problem.constants) :]
            for residual, slope in zip(flat.residuals(term, x), slopes, strict=True):
                used = np.flatnonzero(slope.any(axis=1))
                if len(used) == 1 and used[0] < n and term.period is None:
                    known[used[0]].append(np.mean(-residual / slope[used[0]]))
        centre = np.nan_to_num([np.mean(each or 0) for each in known], posinf=0, neginf=0)
        flat = replace(flat, outputs=replace(flat.outputs, centre=centre))
        for term, x in terms:
            sizes = np.hypot.reduce(flat.residuals(term, x), axis=1, initial=0) / math.sqrt(len(x))
            for output, errors in enumerate(np.diag(tol)):
                found = sizes / np.mean(flat.sensitivities(term, x, errors), axis=1)
                spreads[output] += [each for each in found if 1 < each < math.inf]
    usual = np.median([each for found in spreads for each in found] or 1e3)
    return WarpedScaling(0 * unit, centre, tol * [np.median(each or usual) for each in spreads])
