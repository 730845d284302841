"""A candidate solution's residuals, their Jacobian, and the least squares that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.approximation.equations.problem import Term
from densekit.approximation.scaling import WarpedScaling, in_user_units
from densekit.formulas.arrays import compute
from densekit.network import MLP
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.training.jacobian import DenseJacobian, flatten, unflatten
from densekit.training.levenberg import LevenbergMarquardt, Point
from densekit.training.slopes import Jets

_BLOCK_ROWS = 512
WAVENUMBER = 3.0  # Of a typical error, in coordinates that run from −1 to 1.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network of scaled values, and the constants. Its methods work in the user's units."""

    network: Network
    constants: Array
    inputs: WarpedScaling
    outputs: WarpedScaling

    def mlp(self) -> MLP:
        layers = in_user_units(layers_of(self.network), self.inputs, self.outputs)
        return MLP._of(layers, np.dtype(float))

    def residuals(self, term: Term, points: Array) -> Array:
        """Return (residuals, points)."""
        found = np.hstack([compute(term.residuals, *x) for *_, x in self._passes(term, points)])
        if term.period is not None:
            found -= self.residuals(replace(term, period=None), points + term.period)
        return found if term.measured is None else found - term.measured

    def slopes(self, term: Term, points: Array) -> Array:
        """Return the residuals' derivatives, (residuals, constants and partials, points)."""
        found = np.hstack([compute(term.slopes, *x) for *_, x in self._passes(term, points)])
        return found.reshape(len(term.residuals.outputs), -1, len(points))

    def sensitivities(self, term: Term, points: Array, errors: Array) -> Array:
        """Return the residuals, (residuals, points), that smooth errors of these sizes would make.

        Dividing by them frees a residual of its units. None is below its median over the points,
        so that it does not vanish where the equation's coefficients do.
        """
        rates = WAVENUMBER / self.inputs.scale
        sizes = [errors[output] * rates[list(axes)].prod() for output, axes in term.partials]
        slopes = np.nan_to_num(self.slopes(term, points)[:, len(self.constants) :], posinf=0, neginf=0)
        found = np.hypot.reduce(slopes * np.array(sizes)[:, None], axis=1, initial=0)
        found = np.maximum(found, np.median(found, axis=1, keepdims=True))
        return np.where(found, found, found.max(axis=1, keepdims=True))

    def fill_jacobian(self, rows: "Rows", basis: Network | None, out: Array) -> None:
        """Write the weighted residuals' Jᵀ to `out`: (parameters and constants, residuals, points).

        With a `basis`, the outputs change as that network's would with its own parameters.
        """
        (term, points, weights), n_constants = rows, len(self.constants)
        for block, jets, places, inputs in self._passes(term, points):
            if basis:
                jets = next(replace(self, network=basis)._passes(term, points[block]))[1]
            slopes = np.reshape(compute(term.slopes, *inputs), (len(weights), -1, len(inputs[0])))
            for number, slope in enumerate(slopes * weights[:, None, block]):
                top, start = np.zeros_like(jets.outputs), 0
                top[places] = slope[n_constants:] * self.outputs.scale[places[1], None]
                for x, delta in jets.factors(top):
                    part = out[start : (start := start + len(x[0]) * len(delta[0])), number, block]
                    np.einsum("cir,cor->ior", x, delta, out=part.reshape(-1, *delta[0].shape))
                out[start:, number, block] = slope[:n_constants]
        if term.period is not None:
            further = np.empty_like(out)
            rows = Rows(replace(term, period=None), points + term.period, weights)
            self.fill_jacobian(rows, basis, further)
            out -= further

    def _passes(
        self, term: Term, points: Array
    ) -> Iterator[tuple[slice, Jets, tuple[list[int], list[int]], list[Array]]]:
        """Yield blocks of rows: their jets, the partials' places in those, and formulas' inputs."""
        channels = sorted({axes for _, axes in term.partials}, key=len)
        axes = sorted({axis for each in channels for axis in each})
        pairs = [(1 + axes.index(each[0]), 1 + axes.index(each[1])) for each in channels if each[1:]]
        channels = [(), *[(axis,) for axis in axes], *[each for each in channels if each[1:]]]
        places = [channels.index(each) for _, each in term.partials], [o for o, _ in term.partials]
        layers, directions = layers_of(self.network), np.diag(1 / self.inputs.scale)[axes, :, None]
        for start in range(0, len(points), _BLOCK_ROWS):
            block = points[rows := slice(start, start + _BLOCK_ROWS)]
            jets = Jets(layers, self.inputs(block).T, directions, pairs)
            values = jets.outputs * self.outputs.scale[:, None]
            values[0] += self.outputs.centre[:, None]
            yield rows, jets, places, [*block.T, *self.constants, *values[places]]


class Rows(NamedTuple):
    """A term at some points. `weights` is (residuals, points), and multiplies the residuals."""

    term: Term
    points: Array
    weights: Array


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


def weighted_jacobian(
    candidate: Candidate, rows: Sequence[Rows], units: Array, basis: Network | None = None
) -> Array:
    """Return that column's derivatives by the parameters of `Collocation`, (rows, parameters)."""
    size, start = (basis or candidate.network).architecture.n_parameters, 0
    columns = np.empty((size + len(units), sum(each.weights.size for each in rows)))
    for each in rows:
        part = columns[:, start : (start := start + each.weights.size)]
        candidate.fill_jacobian(each, basis, part.reshape(-1, *each.weights.shape))
    columns[size:] *= units[:, None]
    return columns.T
