"""Whether the conditions fix the solution, and how far a small residual may leave it off.

Networks cannot tell: they all continue a smooth solution in the same way past a missing condition,
and all take the same short cut where a small residual hides a large error. So the problem is
linearised at a candidate, and solved for a change that is a sum of Chebyshev polynomials.
"""

import math
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebvander
from scipy.linalg import solve_triangular

from densekit.approximation.equations.residuals import Candidate, Rows, weighted_residuals
from densekit.approximation.equations.units import constant_sizes, data_rows, equation_rows, weighed
from densekit.spec.arrays import Array

WEAK = 0.03  # The weight of data that are only to fix what the conditions leave free.
_MOST_DEGREE, _MOST_POLYNOMIALS, _MOST_COLUMNS = 80, 500, 1200
_ROWS_PER_POLYNOMIAL, _POINTS = 3, 400
_COSINE, _FACE_DEGREE = -1, 14  # The cosine that is zero at both ends, in place of a degree.
_RIDGE = 1e-9
# A gain is how far something can move, against its own size, for a unit of residual. It counts as
# not determined above the first limit. With several coordinates, polynomials only approach a free
# change, so the second limit applies if half the degree gives far less.
_MOST_GAIN, _HIGH_GAIN, _MOST_GROWTH = 1e6, 300, 20


class Stability(NamedTuple):
    undetermined: list[str]  # The names of outputs and constants.
    corrections: Array  # The largest change that a Newton step would make in each output.


def stability(candidate: Candidate, rng: np.random.Generator) -> Stability:
    problem, n_outputs = candidate.problem, len(candidate.scale)
    degrees = _degrees(problem.box.dimensions, min(_MOST_POLYNOMIALS, _MOST_COLUMNS // n_outputs))
    counts = [max(_POINTS, _ROWS_PER_POLYNOMIAL * len(degrees)), *[_POINTS] * len(problem.terms)]
    points = [term.region.draw(n, rng) for term, n in zip(problem.terms, counts, strict=False)]
    rows, size = equation_rows(candidate, points), n_outputs * len(degrees)
    matrix = np.vstack(
        [_linearised(candidate, r, degrees) for r in rows + data_rows(candidate, WEAK)]
    )
    residuals = weighted_residuals(candidate, rows)
    residuals = np.pad(residuals, [(0, len(matrix) - len(residuals)), (0, 0)])  # Noise is no error.
    n = matrix.shape[1]
    ridged = np.vstack([np.hstack([matrix, residuals]), _RIDGE * np.eye(n, n + 1)])
    factor = np.asarray(np.linalg.qr(ridged, "r"))
    values = weighed(candidate, problem.values, points[0][:_POINTS])
    moves = np.vstack([_linearised(candidate, values, degrees), np.eye(n - size, n, size)])
    # Column j has what unknown j adds to each move, so the first few stand for a lower degree.
    added = solve_triangular(factor[:n, :n], moves.T, "T", check_finite=False).T
    free = size if problem.data else n  # With data, `tol` concerns the constants as they are.
    changes = added[: values.weights.size, :free].reshape(n_outputs, -1, free)
    totals = degrees[degrees.min(axis=1) >= 0].sum(axis=1)
    n_coarse = n_outputs * (totals <= totals.max() // 2).sum()
    gains, coarse = (np.linalg.norm(changes[..., :end], axis=(1, 2)) for end in (free, n_coarse))
    least = _HIGH_GAIN if problem.box.dimensions > 1 else _MOST_GAIN
    loose = gains > np.clip(_MOST_GROWTH * coarse, least, _MOST_GAIN)
    loose = np.append(loose, np.linalg.norm(added[values.weights.size :], axis=1) > _MOST_GAIN)
    names = np.array(problem.outputs + problem.constants)[loose].tolist()
    return Stability(names, abs(changes @ factor[:free, n] / values.weights).max(axis=1))


def _degrees(dimensions: int, most: int) -> Array:
    """Return each polynomial's degree in each coordinate, by rising total degree.

    In many dimensions that degree is too low to make a change that is zero on all faces but one.
    So last come polynomials in one coordinate, times a cosine in each of the others.
    """
    found: list[Array] = []
    for total in range(_MOST_DEGREE + 1):
        if total > 1 and math.comb(total + dimensions, total) > most:
            break
        for axes in combinations_with_replacement(range(dimensions), total):
            found.append(np.bincount(np.array(axes, int), minlength=dimensions))
    for axis in np.eye(dimensions, dtype=bool) if dimensions > 1 else ():
        found += [np.where(axis, k, _COSINE) for k in range(min(_FACE_DEGREE, most // dimensions))]
    return np.array(found)


def _linearised(candidate: Candidate, rows: Rows, degrees: Array) -> Array:
    """Return the weighted residuals' derivatives, (residuals × points, unknowns).

    The unknowns are each polynomial's coefficient in each scaled output, and then each constant's
    relative change.
    """
    (term, x, weights), box, top = rows, candidate.problem.box, int(degrees.max())
    slopes, n_constants = candidate.slopes(term, x) * weights[:, None], len(candidate.constants)
    units, tables = box.units(x).T, []  # By order of derivative, coordinate, point and degree.
    for order in range(3):
        polynomials = chebvander(units, top + 2 - order) @ chebder(np.eye(top + 3), order)
        cosine = (np.pi / 2) ** order * np.cos(np.pi / 2 * (units + order))
        tables.append(np.dstack([polynomials, cosine]))
    found = np.zeros((*weights.shape, len(degrees), len(candidate.scale)))
    for number, (output, axes) in enumerate(term.partials, n_constants):
        if slopes[:, number].any():
            part = candidate.scale[output] / box.radius[list(axes)].prod()
            for axis, each in enumerate(degrees.T):
                part = part * tables[axes.count(axis)][axis][:, each]
            found[..., output] += slopes[:, number, :, None] * part
    by_constants = np.hstack(list(slopes[:, :n_constants])).T * constant_sizes(candidate)
    matrix = np.hstack([found.reshape(weights.size, -1), by_constants])
    if term.period is None:
        return matrix
    further = Rows(replace(term, period=None), x + term.period, weights)
    return np.asarray(matrix - _linearised(candidate, further, degrees))
