"""Frees a problem of its units: scales for outputs, weights for residuals, steps for constants."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densekit.approximation.equations.problem import Problem, Term
from densekit.approximation.equations.residuals import Candidate, Rows
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import rescaled

_POINTS = 200
_LEAST_MOVES = 1, 1e-6  # A move within `tol` counts if there is no other, as it may be a seed.
_USUAL_SCALE = 1e3  # In multiples of `tol`, where nothing in the problem suggests one.
_LONGEST_STEP = 10  # Of a constant, in multiples of its size.


def first_scaling(
    problem: Problem, network: Network, tol: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Guess each output's centre from its known values, and its scale from the residuals there."""
    flat = Candidate(problem, rescaled(network, 0), problem.guesses, 0 * tol, tol)
    terms = [(term, term.region.draw(_POINTS, rng)) for term in problem.terms]
    terms += [(term, np.asarray(term.region.given)) for term in problem.data]
    known: list[list[float]] = [[] for _ in tol]
    for term, x in terms[1:]:
        slopes = flat.slopes(term, x)[:, len(problem.constants) :]
        for residual, slope in zip(flat.residuals(term, x), slopes, strict=True):
            used = np.flatnonzero(slope.any(axis=1))
            if len(used) == 1 and used[0] < len(tol) and term.period is None:
                known[used[0]].append(np.mean(-residual / slope[used[0]]))
    centre = np.nan_to_num([np.mean(each or 0) for each in known], posinf=0, neginf=0)
    flat, largest = replace(flat, centre=centre), np.zeros((len(_LEAST_MOVES), len(tol)))
    for term, x in terms:
        # How far each output alone must move to cancel each residual, in multiples of `tol`.
        moves = abs(flat.residuals(term, x)).mean(axis=1)
        moves = moves / flat.sensitivities(term, x, *np.diag(tol)).mean(axis=2)
        # If some of the residuals have its derivatives, those are the ones that govern it.
        reads = flat.slopes(term, x)[:, len(problem.constants) :].any(axis=2)
        derived = np.array(
            [[bool(by) and k == n for k, by in term.partials] for n in range(len(tol))]
        )
        governs = derived @ reads.T
        governs |= ~governs.any(axis=1, keepdims=True)
        for own, floor in zip(largest, _LEAST_MOVES, strict=True):
            least = moves.min(axis=1, initial=math.inf, where=governs & (moves > floor))
            own[:] = np.maximum(own, np.nan_to_num(least, posinf=0))
    sizes = largest[largest.any(axis=1).argmax()]
    return centre, tol * np.where(sizes, sizes, sizes.max() or _USUAL_SCALE)


def weighed(candidate: Candidate, term: Term, points: Array, weight: float = 1.0) -> Rows:
    """Weigh a term so that its norm stands for a root mean square error in the scaled outputs."""
    sizes = candidate.sensitivities(term, points, candidate.scale)[0]
    return Rows(term, points, np.where(sizes, weight / math.sqrt(len(points)) / sizes, 0))


def equation_rows(candidate: Candidate, points: Sequence[Array]) -> list[Rows]:
    """Weigh the equation and each condition, at those of its points where it is finite."""
    return [
        weighed(candidate, term, x[finite])
        for term, x in zip(candidate.problem.terms, points, strict=True)
        if len(x) and (finite := np.isfinite(candidate.residuals(term, x)).all(axis=0)).any()
    ]


def data_rows(candidate: Candidate, weight: float = 1.0) -> list[Rows]:
    """Weigh each output's measurements like a condition, times `weight`."""
    terms = candidate.problem.data
    return [weighed(candidate, term, np.asarray(term.region.given), weight) for term in terms]


def constant_sizes(candidate: Candidate) -> Array:
    sizes = np.maximum(abs(candidate.constants), abs(candidate.problem.guesses))
    return np.where(sizes, sizes, 1)


def constant_units(candidate: Candidate, rows: Sequence[Rows]) -> Array:
    """Return the change in each constant that moves the weighted residuals by about 1."""
    squares = (_LONGEST_STEP * constant_sizes(candidate)) ** -2
    for term, x, weights in rows if len(squares) else ():
        slopes = candidate.slopes(term, x)[:, : len(squares)] * weights[:, None]
        squares += (slopes**2).sum(axis=(0, 2))
    return np.asarray(squares**-0.5)
