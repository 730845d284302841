"""The known values of f, the coordinates that they are fitted in, and the best network so far.

Networks are judged in f's own units and in their own dtype, exactly as the user will run them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from densekit.approximation import measurement
from densekit.approximation.function import Tolerance
from densekit.approximation.measurement import LEAST_COUNT, Obstacle, Request, SearchResult
from densekit.approximation.scaling import WarpedScaling, in_user_units, log_knees
from densekit.engine.samples import Samples
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays

_FIRST_POINTS = 10_000
_QUICK_COUNT, _WORST_KEPT = 2000, 100
# Up to this many evaluations are scarce: in one dimension, and in several.
_SCARCE_COUNTS = 300, 5000
_CHECKED_SHARE, _SCARCE_CHECKED_SHARE = 0.1, 0.2
_WIDE_SPAN = 4  # A ratio of greatest to least, beyond which a logarithm is worth its layer.
_TRIAL_POINTS = 2000


@dataclass(eq=False)
class Proposal:
    """A network, and what is known of its errors."""

    network: MLP
    width: int
    training: Array  # The rows that it was fitted to.
    rounding: Array  # The allowance for each output, in the tolerance's units.
    errors: Array = field(default_factory=lambda: np.empty(0))  # At the first so many rows.
    n_checked: int = 0


class SampleSet:
    """Points with f's values. It shares out the evaluations between fitting and checking."""

    best: Proposal | None = None
    met = False  # Whether the network judged last is good enough to end the search.

    def __init__(self, request: Request) -> None:
        self.request, self.function = request, request.function
        function, box = self.function, self.function.box
        count = max(8, function.affordable(0.1, _FIRST_POINTS))
        self.points = box.place(measurement.scattered(count, box.dimensions, request.rng))
        self.values = function(self.points)
        self.history: dict[int, float] = {}
        self.total = total = count + function.affordable(1)
        self.scarce = total <= _SCARCE_COUNTS[box.dimensions > 1]
        share = _SCARCE_CHECKED_SHARE if self.scarce else _CHECKED_SHARE
        # So many points are kept back for the last check, whatever the search would like.
        self.reserve = int(np.clip(share * total, LEAST_COUNT, function.full_count))
        self.goal = request.goal(self.reserve)

    def affordable(self, share: float, wanted: float = 2**62) -> int:
        """Return how many of the points wanted fit in this share of what the last check leaves."""
        return int(min(share * max(self.function.affordable(1) - self.reserve, 0), wanted))

    def evaluate(self, points: Array) -> Array:
        """Return the rows of the new points."""
        self._add(points, self.function(points))
        return np.arange(len(self.points) - len(points), len(self.points))

    def propose(self, network: MLP, width: int, training: Array) -> Proposal:
        rounding = np.zeros(network.n_outputs)
        if network.dtype != np.float64:
            rounding = measurement.rounding_of(
                self.request, network, lambda points: network(points, 1)
            )
        return Proposal(network, width, training, rounding)

    def judge(self, proposal: Proposal) -> Array:
        """Return the error at every known point, after looking for worse ones; keep the best."""
        # A larger network hides its errors better, and its training dwarfs a longer search.
        wanted = max(_QUICK_COUNT, 50 * proposal.network.n_parameters)
        if (count := self.affordable(0.005, wanted)) > _WORST_KEPT:
            self._search(proposal, count)
        # If no check can be spared, the search ends here and the last check decides.
        count = self.affordable(0.5, self.function.full_count)
        if self.errors(proposal).max() <= self.goal and count >= self.reserve:
            self.check(proposal, count)
        self.met = self.errors(proposal).max() <= self.goal
        self.record(proposal)
        return proposal.errors

    def record(self, proposal: Proposal) -> None:
        error = float(self.errors(proposal).max())
        if self.best is None or self.met or error < self.errors(self.best).max():
            self.best = proposal
        self.history[proposal.width] = min(error, self.history.get(proposal.width, math.inf))
        self.request.report(proposal.width, float(self.best.errors.max()))

    def errors(self, proposal: Proposal) -> Array:
        """Return the error at every known point."""
        if len(proposal.errors) < len(self.points):
            new = self._measured(proposal, slice(len(proposal.errors), None))
            proposal.errors = np.append(proposal.errors, new.errors)
        return proposal.errors

    def check(self, proposal: Proposal, count: int, suspects: Array | None = None) -> None:
        """Compare the network with f on fresh points, which are known from then on."""
        self._search(proposal, count, suspects)
        proposal.n_checked += count

    def result(self, obstacle: Obstacle) -> SearchResult:
        """Return the best network, after the last check if it has had none."""
        best, function = self.best, self.function
        assert best is not None
        if not best.n_checked:
            # A limit on time is an estimate, so some is left over; one on evaluations is exact.
            share = 0.8 if function.short_of_time() else 1
            count = max(function.affordable(share, function.full_count), LEAST_COUNT)
            self.check(best, int(min(count, function.evaluations_left)))
        measured = self._measured(best, slice(None))
        if self.met:  # The search was content, so only a fuller check could have helped.
            obstacle = self.request.scarcity()
        if best.rounding.max() > max(self.request.tolerance.level, measured.error) / 2:
            obstacle = Obstacle.ROUNDING
        history = dict(sorted({**self.history, best.width: measured.error}.items()))
        points = self.points[best.training]
        return SearchResult(
            best.network, best.width, measured, best.n_checked, points, history, obstacle
        )

    def _search(self, proposal: Proposal, count: int, suspects: Array | None = None) -> None:
        rng = self.request.rng
        if suspects is None and self.function.box.dimensions == 1:
            # Random points would miss the narrow gaps where the network has its finest detail.
            x = np.unique(self.points)
            gaps = np.argsort(np.diff(x) * rng.random(len(x) - 1))
            suspects = (x[gaps] + np.diff(x)[gaps] * rng.random(len(gaps)))[:, None]
        found = measurement.measure(self.request, lambda x: proposal.network(x, 1), count, suspects)
        rows = np.arange(len(found.points))
        if not self.scarce:
            ranks = np.geomspace(1, max(count // 10, 8), _WORST_KEPT).astype(int) - 1
            worst = [
                each.argmax(axis=0)
                for each in (found.deviations, measurement.relative_errors(found))
            ]
            rows = np.unique(np.concatenate([ranks, *worst]))
        self._add(found.points[rows], found.values[rows])

    def _add(self, points: Array, values: Array) -> None:
        self.points = np.vstack([self.points, points])
        self.values = np.vstack([self.values, values])

    def _measured(self, proposal: Proposal, rows: slice) -> measurement.Measured:
        points, values = self.points[rows], self.values[rows]
        deviations = abs(proposal.network(points, 1) - values)
        return measurement.with_rounding(
            self.request, points, values, deviations, proposal.rounding
        )


class Coordinates:
    """Inputs in about [−1, 1], and outputs of size about 1 whose errors all count alike.

    Under a relative tolerance, an output that spans decades is fitted by its logarithm.
    """

    def __init__(self, known: SampleSet) -> None:
        self._known, self._tolerance = known, known.request.tolerance
        values, box = known.values, known.function.box
        outputs = WarpedScaling.standardising(values, _output_knees(values, self._tolerance))
        costs = np.median(outputs.slopes(values) / self._tolerance.units(values), axis=0)
        greatest = costs[np.ptp(values, axis=0) > 0].max(initial=0) or costs.max()
        self._outputs = replace(outputs, scale=outputs.scale * (greatest / costs))
        self._inputs = WarpedScaling(np.zeros(box.dimensions), box.centre, box.radius)
        if outputs.knee.any() and box.dimensions > 1:
            ends = np.array([box.low, box.high])
            wide = abs(ends).max(axis=0) > _WIDE_SPAN * abs(ends).min(axis=0)
            logarithmic = WarpedScaling.standardising(ends, log_knees(ends) * wide)
            self._inputs = min(self._inputs, logarithmic, key=self._misfit)

    def _misfit(self, inputs: WarpedScaling) -> float:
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

    def samples(self, rows: Array, dtype: str, emphasis: Array | float = 1.0) -> Samples:
        """Return the rows for least squares, weighted so that their errors count alike."""
        inputs, targets, costs = self.scaled(rows)
        weights = emphasis * (costs / np.median(costs)) ** 2
        return Samples.of(inputs, targets, weights, np.dtype(dtype))

    @property
    def noise(self) -> float:
        """An error this small may be rounding alone: the solvers', the network's, or f's own."""
        known = self._known
        sizes = 1e5 * self._outputs.slopes(known.values) + 8 * abs(known.values)
        rounding = 2 * known.best.rounding.max() if known.best else 0
        in_float64 = np.finfo(float).eps * self._tolerance.errors(sizes, known.values).max()
        return float(max(in_float64, rounding))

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
