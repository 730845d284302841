"""A candidate solution's residuals, their Jacobian, and the least squares that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.approximation.equations.problem import Problem, Term
from densekit.approximation.scaling import WarpedScaling, in_user_units
from densekit.fork_safe import cached_property
from densekit.formulas.arrays import compute
from densekit.network import MLP
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of
from densekit.training.jacobian import DenseJacobian, flatten, unflatten
from densekit.training.levenberg import LevenbergMarquardt, Point
from densekit.training.slopes import Jets

_BLOCK_ROWS = 512
_WAVENUMBER = 3.0  # Of a typical error, in coordinates that run from −1 to 1.


class Rows(NamedTuple):
    """A term at some points. `weights` is (residuals, points), and multiplies the residuals."""

    term: Term
    points: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network of scaled values, and the constants. Its methods work in the user's units."""

    problem: Problem
    network: Network
    constants: Array
    centre: Array  # (outputs,): the network's outputs are multiplied by `scale`, and this is added.
    scale: Array

    @cached_property
    def _layers(self) -> list[LayerArrays]:
        return layers_of(self.network)

    def mlp(self) -> MLP:
        box = self.problem.box
        inputs = WarpedScaling(0 * box.radius, box.centre, box.radius)
        outputs = WarpedScaling(0 * self.scale, self.centre, self.scale)
        return MLP._of(in_user_units(self._layers, inputs, outputs), np.dtype(float))

    def values(self, points: Array) -> Array:
        """Return (outputs, points)."""
        return self.residuals(self.problem.values, points)

    def residuals(self, term: Term, points: Array) -> Array:
        """Return (residuals, points)."""
        found = np.hstack([compute(term.residuals, *x) for *_, x in self._passes(term, points)])
        if term.period is not None:
            found -= self.residuals(replace(term, period=None), points + term.period)
        return found if term.measured is None else found - term.measured

    def slopes(self, term: Term, points: Array) -> Array:
        """Return the residuals' derivatives, (residuals, constants and partials, points)."""
        return np.concatenate([_slopes(term, x) for *_, x in self._passes(term, points)], axis=2)

    def sensitivities(self, term: Term, points: Array, *errors: Array) -> Array:
        """Return the residuals that smooth errors would make, (errors, residuals, points).

        Each of `errors` has a size for each output. Dividing by the result frees a residual of its
        units. None is below its median over the points, so that it does not vanish where the
        equation's coefficients do.
        """
        rates = _WAVENUMBER / self.problem.box.radius
        sizes = [np.array(errors)[:, k] * rates[list(axes)].prod() for k, axes in term.partials]
        slopes = self.slopes(term, points)[:, len(self.constants) :]
        found = np.sqrt(np.einsum("rpx,pe->erx", slopes**2, np.square(sizes)))
        found = np.maximum(found, np.median(found, axis=2, keepdims=True))
        return np.asarray(np.where(found, found, found.max(axis=2, keepdims=True)))

    def fill_jacobian(self, rows: Rows, out: Array) -> None:
        """Write the weighted Jᵀ to `out`: (parameters and constants, residuals, points)."""
        (term, points, weights), n_constants = rows, len(self.constants)
        for block, jets, inputs in self._passes(term, points):
            for number, slope in enumerate(_slopes(term, inputs) * weights[:, None, block]):
                top, start = np.zeros_like(jets.outputs), 0
                top[term.channels.places] = slope[n_constants:]
                for x, delta in jets.factors(top * self.scale[:, None]):
                    part = out[start : (start := start + len(x[0]) * len(delta[0])), number, block]
                    np.einsum("cir,cor->ior", x, delta, out=part.reshape(-1, *delta[0].shape))
                out[start:, number, block] = slope[:n_constants]
        if term.period is not None:
            further = Rows(replace(term, period=None), points + term.period, weights)
            self.fill_jacobian(further, subtracted := np.empty_like(out))
            out -= subtracted

    def _passes(self, term: Term, points: Array) -> Iterator[tuple[slice, Jets, list[Array]]]:
        """Yield blocks of rows, each with its jets and the inputs of the term's formulas."""
        box, (axes, pairs, places) = self.problem.box, term.channels
        directions = np.diag(1 / box.radius)[axes, :, None]
        for start in range(0, len(points), _BLOCK_ROWS):
            block = points[rows := slice(start, start + _BLOCK_ROWS)]
            jets = Jets(self._layers, box.units(block).T, directions, pairs)
            values = jets.outputs * self.scale[:, None]
            values[0] += self.centre[:, None]
            yield rows, jets, [*block.T, *self.constants, *values[places]]


def _slopes(term: Term, inputs: list[Array]) -> Array:
    """A slope that is not finite, as that of a root at zero, counts as none."""
    found = np.reshape(compute(term.slopes, *inputs), (term.size, -1, len(inputs[0])))
    return np.where(np.isfinite(found), found, 0)


class Collocation(LevenbergMarquardt):
    """Minimises half the sum of the squared, weighted residuals.

    The parameters are the network's, and then each constant's change in multiples of its entry in
    `units`. A unit of zero holds it fixed. `penalty` applies to the network's parameters.
    """

    def __init__(
        self, start: Candidate, rows: Sequence[Rows], units: Array, penalty: float, damping: float
    ) -> None:
        self._start, self._rows, self._units, self.damping = start, rows, units, damping
        parameters = flatten(start.network)
        self._size = len(parameters)
        self._penalties = np.append(np.full(self._size, penalty), 0 * units)
        self.point = self._evaluate(np.append(parameters, 0 * units))

    def candidate(self, parameters: Array) -> Candidate:
        network = unflatten(self._start.network.architecture, parameters[: self._size])
        constants = self._start.constants + self._units * parameters[self._size :]
        return replace(self._start, network=network, constants=constants)

    def _evaluate(self, parameters: Array) -> Point:
        residuals = weighted_residuals(self.candidate(parameters), self._rows)
        loss = (np.vdot(residuals, residuals) + self._penalties @ parameters**2) / 2
        return Point(parameters, float(loss), residuals, np.ones_like(residuals))

    def _jacobian(self, parameters: Array) -> DenseJacobian:
        return DenseJacobian(weighted_jacobian(self.candidate(parameters), self._rows, self._units))


def weighted_residuals(candidate: Candidate, rows: Sequence[Rows]) -> Array:
    """Return one column with every residual of every term."""
    parts = [candidate.residuals(term, points) * weights for term, points, weights in rows]
    return np.concatenate(parts, axis=None)[:, None]


def weighted_jacobian(candidate: Candidate, rows: Sequence[Rows], units: Array) -> Array:
    """Return that column's derivatives by the parameters of `Collocation`, (rows, parameters)."""
    size, start = candidate.network.architecture.n_parameters, 0
    columns = np.empty((size + len(units), sum(each.weights.size for each in rows)))
    for each in rows:
        part = columns[:, start : (start := start + each.weights.size)]
        candidate.fill_jacobian(each, part.reshape(-1, *each.weights.shape))
    columns[size:] *= units[:, None]
    return columns.T
