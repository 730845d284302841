"""What the linearised problem says: is the solution fixed, how far off, and the constants' errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densekit.approximation.equations.residuals import (
    Candidate,
    Rows,
    weighted_jacobian,
    weighted_residuals,
)
from densekit.approximation.equations.training import Training
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.driver import complete
from densekit.training.jacobian import DenseJacobian
from densekit.training.normal_equations import NormalEquations

_LEAST_DAMPING = 1e-15
_WEAK = 0.03


class Stability(NamedTuple):
    """A gain is how far something may move, against its own size, for a unit of residual."""

    output_gains: Array
    constant_gains: Array
    corrections: Array  # The largest change in each output that a Newton step would make.


def stability(fit: Training, values: list[Rows], basis: Network) -> Stability:
    """Solve the linearised problem among the functions that `basis` gives as its weights change."""
    candidate, rows = fit.candidate, fit.rows(fit.fresh)
    units, size = fit.units(rows), basis.architecture.n_parameters
    moves = [weighted_jacobian(candidate, [each], 0 * units, basis) for each in values]
    free = _factorised(weighted_jacobian(candidate, rows + fit.even_data(1), units, basis))
    gains = np.array([np.linalg.norm(free.whitened(each)) for each in moves])
    constants = np.eye(len(units), size + len(units), size)
    constant_gains = np.linalg.norm(free.whitened(constants), axis=1) * units / fit.sizes()
    residuals = weighted_residuals(candidate, rows)
    if data := fit.even_data(_WEAK):
        free = _factorised(weighted_jacobian(candidate, rows + data, 0 * units, basis))
        residuals = np.vstack([residuals, 0 * weighted_residuals(candidate, data)])
    step = free.solve(residuals, np.zeros(size + len(units)))
    corrections = [abs(move @ step / each.weights).max() for move, each in zip(moves, values, strict=True)]
    return Stability(gains, constant_gains, np.array(corrections))


def standard_errors(fit: Training, tol: Array) -> Array:
    """Return the constants' standard errors, from how the noise in the data moves them."""
    candidate, rows, data = fit.candidate, fit.rows(fit.points), fit.data_rows
    units, misfits = fit.units(rows), weighted_residuals(candidate, data)[:, 0]
    jacobian = weighted_jacobian(candidate, rows + data, units)
    system = _factorised(jacobian)
    measured = system.whitened(jacobian[-len(misfits) :])
    constants = np.eye(jacobian.shape[1])[jacobian.shape[1] - len(units) :] * units[:, None]
    influences = system.whitened(constants) @ measured.T
    freedoms = np.maximum(1 - (measured**2).sum(axis=1), 1e-6)
    pooled = (influences**2).sum(axis=1) * (misfits @ misfits) / freedoms.sum()
    robust = influences**2 @ (misfits / freedoms) ** 2
    allowed = [w * candidate.sensitivities(term, x, tol) for term, x, w in data]
    numerical = abs(influences) @ np.concatenate(allowed, axis=None)
    errors = np.maximum(np.sqrt(np.maximum(pooled, robust)), numerical)
    return errors if freedoms.sum() > 0.5 else errors + math.inf


def _factorised(matrix: Array) -> NormalEquations:
    jacobian = DenseJacobian(np.nan_to_num(matrix, copy=False, posinf=0, neginf=0))
    system = NormalEquations(jacobian, complete(jacobian.gram(np.ones((len(matrix), 1)))))
    damping = np.full(jacobian.n_parameters, _LEAST_DAMPING * (system.diagonal.mean() or 1))
    while not system.factorise(damping):
        damping *= 10
    return system
