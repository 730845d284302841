"""The standard errors of constants that were found from data."""

import math

import numpy as np

from densekit.approximation.equations.residuals import weighted_jacobian, weighted_residuals
from densekit.approximation.equations.training import Checked
from densekit.approximation.equations.units import constant_units, equation_rows
from densekit.spec.arrays import Array
from densekit.training.driver import complete
from densekit.training.jacobian import DenseJacobian
from densekit.training.normal_equations import NormalEquations

_LEAST_DAMPING = 1e-15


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
