"""What the linearised problem says: whether it fixes the solution, and how far off that may be."""

import math

import numpy as np

from densekit.approximation.equations.residuals import weighted_jacobian, weighted_residuals
from densekit.approximation.equations.training import Checked
from densekit.approximation.equations.units import (
    constant_sizes,
    constant_units,
    data_rows,
    equation_rows,
    weighed,
)
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.driver import complete
from densekit.training.jacobian import DenseJacobian
from densekit.training.normal_equations import NormalEquations

WEAK = 0.03  # The weight of data that are only to fix what the conditions leave free.
_LEAST_DAMPING = 1e-15
_POINTS = 500


def stability(checked: Checked, basis: Network) -> tuple[Array, Array]:
    """Solve the linearised problem among the functions that `basis` gives as its weights change.

    Return the gain of each output and constant: how far it can move, against its own size, for a
    unit of residual. Return too the largest change that a Newton step would make in each output,
    which shows an error that all networks share because its residual is small.
    """
    candidate, size = checked.candidate, basis.architecture.n_parameters
    rows, n_outputs = equation_rows(candidate, checked.fresh), len(candidate.scale)
    units = constant_units(candidate, rows)
    values = weighed(candidate, candidate.problem.values, checked.fresh[0][:_POINTS])
    moves = weighted_jacobian(candidate, [values], 0 * units, basis)
    system = _factorised(weighted_jacobian(candidate, rows + data_rows(candidate), units, basis))
    constants = np.eye(len(units), size + len(units), size)
    gains = np.append(
        np.linalg.norm(system.whitened(moves).reshape(n_outputs, -1), axis=1),
        np.linalg.norm(system.whitened(constants), axis=1) * units / constant_sizes(candidate),
    )
    residuals = weighted_residuals(candidate, rows)
    if data := data_rows(candidate, WEAK):  # The constants stay, and the noise is no error.
        system = _factorised(weighted_jacobian(candidate, rows + data, 0 * units, basis))
        residuals = np.vstack([residuals, 0 * weighted_residuals(candidate, data)])
    step = moves @ system.solve(residuals, np.zeros(size + len(units)))
    return gains, abs(step.reshape(n_outputs, -1) / values.weights).max(axis=1)


def standard_errors(checked: Checked, errors: Array) -> Array:
    """Return the constants' standard errors, from how each measurement moves them.

    It is the largest of three: the usual one of least squares, the HC3 sandwich for noise that
    varies, and the most that `errors` in the outputs could do, which counts if there is no noise.
    """
    candidate, data = checked.candidate, checked.data
    rows = equation_rows(candidate, checked.points)
    units, misfits = constant_units(candidate, rows), weighted_residuals(candidate, data)[:, 0]
    jacobian = weighted_jacobian(candidate, rows + data, units)
    system, size = _factorised(jacobian), jacobian.shape[1]
    measured = system.whitened(jacobian[-len(misfits) :])
    constants = np.eye(len(units), size, size - len(units)) * units[:, None]
    influences = system.whitened(constants) @ measured.T
    freedoms = np.maximum(1 - (measured**2).sum(axis=1), 1e-6)  # One less each leverage.
    if freedoms.sum() < 0.5:  # The fit passes through every measurement, so the noise is unknown.
        return units + math.inf
    pooled = (influences**2).sum(axis=1) * (misfits @ misfits) / freedoms.sum()
    robust = influences**2 @ (misfits / freedoms) ** 2
    shifts = np.concatenate([weights[0] * errors[term.output] for term, _, weights in data])
    return np.asarray(np.maximum(np.sqrt(np.maximum(pooled, robust)), abs(influences) @ shifts))


def _factorised(matrix: Array) -> NormalEquations:
    jacobian = DenseJacobian(np.nan_to_num(matrix, copy=False, posinf=0, neginf=0))
    system = NormalEquations(jacobian, complete(jacobian.gram(np.ones((len(matrix), 1)))))
    damping = np.full(jacobian.n_parameters, _LEAST_DAMPING * (system.diagonal.mean() or 1))
    while not system.factorise(damping):
        damping *= 10
    return system
