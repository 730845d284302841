"""The scaled coordinates in which a network is fitted to a cheap function."""

from collections.abc import Sequence

import numpy as np

from densekit.approximation.relu_basis import EPSILON
from densekit.approximation.sample_set import Proposal, SampleSet
from densekit.approximation.scaling import Scaling, in_user_units, log_knees
from densekit.approximation.tolerance import Tolerance
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays

_WIDE_SPAN = 4  # A ratio of greatest to least, beyond which a logarithm is worth its layer.
_TRIAL_POINTS = 2000


class Coordinates:
    """Inputs in about [−1, 1], and outputs of size about 1 whose errors all count alike.

    Under a relative tolerance, an output that spans decades is fitted by its logarithm.
    """

    def __init__(self, known: SampleSet) -> None:
        self._known, self._tolerance = known, known.request.tolerance
        values, box = known.values, known.function.box
        outputs = Scaling.standardising(values, _output_knees(values, self._tolerance))
        costs = np.median(outputs.slopes(values) / self._tolerance.units(values), axis=0)
        greatest = costs[np.ptp(values, axis=0) > 0].max(initial=0) or costs.max()
        self._outputs = Scaling(outputs.knee, outputs.centre, outputs.scale * (greatest / costs))
        self._inputs = Scaling(np.zeros(box.dimensions), box.centre, box.radius)
        if outputs.knee.any() and box.dimensions > 1:
            ends = np.array([box.low, box.high])
            wide = abs(ends).max(axis=0) > _WIDE_SPAN * abs(ends).min(axis=0)
            logarithmic = Scaling.standardising(ends, log_knees(ends) * wide)
            self._inputs = min(self._inputs, logarithmic, key=self._misfit)

    def _misfit(self, inputs: Scaling) -> float:
        """Return how far the outputs are from a sum of parabolas in these inputs."""
        x = inputs(self._known.points[:_TRIAL_POINTS])
        y = self._outputs(self._known.values[:_TRIAL_POINTS])
        columns = np.hstack([np.ones((len(x), 1)), x, x**2])
        return float(np.linalg.norm(columns @ np.linalg.lstsq(columns, y)[0] - y))

    def scaled(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return inputs, targets, and the error that a unit of residual stands for in each row."""
        values = self._known.values[rows]
        costs = (self._outputs.slopes(values) / self._tolerance.units(values)).max(axis=1)
        return self._inputs(self._known.points[rows]), self._outputs(values), costs

    @property
    def noise(self) -> float:
        """An error this small may be rounding alone: the solvers', the network's, or f's own."""
        known = self._known
        sizes = 1e5 * self._outputs.slopes(known.values) + 8 * abs(known.values)
        rounding = 2 * known.best.rounding.max() if known.best else 0
        return float(max(EPSILON * self._tolerance.errors(sizes, known.values).max(), rounding))

    def proposal(self, layers: Sequence[LayerArrays], training: Array) -> Proposal:
        """Return a network of scaled values as one in f's own units."""
        wrapped = in_user_units(layers, self._inputs, self._outputs)
        network = MLP._of(wrapped, self._known.request.dtype)
        return self._known.propose(network, len(layers[-1].weights), training)


def _output_knees(values: Array, tolerance: Tolerance) -> Array:
    """The error allowed is even below absolute / relative, and in proportion to f above it."""
    units = tolerance.units(values)
    wide = units.max(axis=0) > _WIDE_SPAN * units.min(axis=0)
    turning = tolerance.absolute / np.where(wide, tolerance.relative, 1)
    # Where f crosses zero, a low knee would turn the crossing into a cliff.
    crosses = (values.min(axis=0) < 0) & (values.max(axis=0) > 0)
    least = np.where(crosses, np.quantile(abs(values), 0.25, axis=0), log_knees(values))
    return np.where(wide, np.maximum(turning, least), 0)
