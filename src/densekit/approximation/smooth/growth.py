"""Ever wider networks, each fitted by Levenberg-Marquardt to samples that follow its errors.

Each width starts afresh. A narrow network strains towards large weights, and a wider one that
inherits them stays stuck where a new one does not.
"""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import qmc

from densekit.approximation.measurement import Obstacle
from densekit.approximation.smooth.sample_set import Coordinates, SampleSet
from densekit.engine.samples import Samples
from densekit.formulas.activations import Activation
from densekit.formulas.losses import SquaredError
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import drawn, layers_of
from densekit.training.driver import Work
from densekit.training.levenberg import FIRST_DAMPING, MAX_PARAMETERS, Descent

_STEPS, _LAWSON_STEPS = 10, 3  # In a round, after which the network is judged.
_GROWTH = 1.4
_LEAST_ROWS, _ROWS_PER_PARAMETER = 512, 4
_STALLED = 1.5  # Two rounds that divide the squared error by less have stalled.
_ROUNDS_NEEDED = 6  # For a new network to overtake the last.
_PENALTY = 0.3
_LAWSON_GAIN = 3  # About the most by which reweighting divides the largest error.


@dataclass
class _GrowingFit:
    network: Network
    damping: float = FIRST_DAMPING
    losses: list[float] = field(default_factory=list)  # After each round,
    worst: list[float] = field(default_factory=list)  # as is the largest error.
    step_seconds: float = 0.0


class Growth:
    """The search over widths. A network gets `patience` rounds, and as many of reweighting."""

    def __init__(
        self, known: SampleSet, coordinates: Coordinates, activation: Activation, patience: int
    ) -> None:
        self._known, self._activation = known, activation
        self._coordinates, self._patience = coordinates, patience
        self._function = known.function
        self._sobol = qmc.Sobol(self._function.box.dimensions, seed=known.request.rng)
        self._rows = np.arange(0)  # The known points that are trained on.

    def work(self, max_width: int) -> Work[Obstacle]:
        known = self._known
        while max_width > 1 and self._size(max_width) > MAX_PARAMETERS:
            max_width -= 1
        width = min(2 * min(self._function.box.dimensions, 2), max_width)
        while True:
            self._draw(self._rows_for(width) - len(self._rows))
            fit = _GrowingFit(_initial(self._architecture(width), known.request.rng))
            yield from self._train(fit)
            wider = self._next_width(width, max_width, fit)
            if isinstance(wider, Obstacle) or min(fit.worst) < _LAWSON_GAIN * known.goal:
                yield from self._reweight(fit)
            if isinstance(wider, Obstacle) or known.met:
                return wider if isinstance(wider, Obstacle) else Obstacle.WIDTH
            width = wider

    def _architecture(self, width: int) -> Architecture:
        n_inputs = self._function.box.dimensions
        sizes = [n_inputs, *[width] * min(n_inputs, 2), self._function.n_outputs]
        return Architecture.chain(sizes, self._activation)

    def _size(self, width: int) -> int:
        return self._architecture(width).n_parameters

    def _rows_for(self, width: int) -> int:
        return max(_LEAST_ROWS, len(self._rows), _ROWS_PER_PARAMETER * self._size(width))

    def _train(self, fit: _GrowingFit) -> Work[None]:
        """Minimise the squared error until it stalls, or only the time for reweighting is left."""
        losses, worst = fit.losses, fit.worst
        for _ in range(self._patience):
            yield from self._round(fit, _STEPS, np.ones(0))
            # New samples raise the loss, so a largest error that still falls counts as progress.
            stalled = len(losses) > 2 and losses[-3] <= _STALLED * losses[-1]
            stalled = stalled and min(worst[:-2]) <= _STALLED * min(worst[-2:])
            ending = self._function.seconds_left < 3 * _STEPS * fit.step_seconds
            if self._known.met or stalled or ending:
                return

    def _reweight(self, fit: _GrowingFit) -> Work[None]:
        """Turn least squares towards the least largest error, by Lawson's reweighting."""
        emphasis = np.ones(0)
        for number in range(self._patience):
            stalled = number > 6 and min(fit.worst[-6:]) > min(fit.worst[-number:-6])
            if self._known.met or stalled:
                return
            errors, emphasis = yield from self._round(fit, _LAWSON_STEPS, emphasis)
            emphasis = emphasis * (errors + 0.1 * errors.max() + 1e-300)
            emphasis = np.maximum(emphasis / emphasis.mean(), 0.05)

    def _round(self, fit: _GrowingFit, n_steps: int, emphasis: Array) -> Work[tuple[Array, Array]]:
        """Step, judge the network and add samples. Return the errors and weights of the rows."""
        known, rows = self._known, self._rows
        emphasis = np.pad(emphasis, (0, len(rows) - len(emphasis)), constant_values=1)
        inputs, targets, costs = self._coordinates.scaled(rows)
        weights = emphasis * (costs / np.median(costs)) ** 2
        samples = Samples.of(inputs, targets, weights, np.dtype(float))
        # A penalty in step with the error keeps the weights small, yet sets the error no floor.
        alpha = _PENALTY * min(fit.losses, default=0)
        alpha = max(alpha, len(rows) * (known.request.epsilon / 2) ** 2)  # Weights also round.
        descent = Descent(fit.network, SquaredError(), samples, alpha=alpha, damping=fit.damping)
        start = self._function.clock()
        with descent.threads(known.request.n_jobs):
            for _ in range(n_steps):
                if not (yield from descent.step()):
                    break
                fit.damping = descent.damping
        fit.network, fit.step_seconds = descent.network, (self._function.clock() - start) / n_steps
        errors = known.judge(self._coordinates.proposal(layers_of(fit.network), rows))
        fit.losses.append(descent.point.loss)
        fit.worst.append(errors.max())
        self._follow(errors)
        return errors[rows], emphasis

    def _next_width(self, width: int, max_width: int, fit: _GrowingFit) -> int | Obstacle:
        """Return the widest next try that there is time for, or what rules one out."""
        known, function = self._known, self._function
        if min(fit.worst) < self._coordinates.noise:
            return Obstacle.ROUNDING
        if width == max_width:
            return Obstacle.WIDTH
        obstacle = Obstacle.TIME
        for wider in range(min(math.ceil(_GROWTH * width), max_width), width - 1, -1):
            lacking = self._rows_for(wider) - len(self._rows)
            n_rows = len(self._rows) + known.affordable(0.5, lacking)
            slower = (self._size(wider) / self._size(width)) ** 1.5 * n_rows / len(self._rows)
            if n_rows * function.n_outputs < 1.5 * self._size(wider):
                obstacle = known.request.scarcity()
            elif _ROUNDS_NEEDED * _STEPS * slower * fit.step_seconds < function.seconds_left:
                return obstacle if wider == width and obstacle is Obstacle.EVALUATIONS else wider
        return obstacle

    def _draw(self, wanted: int) -> None:
        """Top the samples up, more densely near the boundary, where errors tend to peak."""
        count = self._known.affordable(0.5, wanted)
        with warnings.catch_warnings(action="ignore"):  # Sobol prefers powers of two.
            units = -np.cos(np.pi * self._sobol.random(count))
        new = self._known.evaluate(self._function.box.place(units))
        self._rows = np.append(self._rows, new)
        if len(self._rows) < 8:  # The budget is spent already.
            self._rows = np.arange(len(self._known.points))

    def _follow(self, errors: Array) -> None:
        """Train on the worst point, and on some of the others that are worse than any sample."""
        worse = np.flatnonzero(errors > errors[self._rows].max())
        worse = self._known.request.rng.permutation(worse)
        chosen = np.append(worse[: len(self._rows) // 8], errors.argmax())
        self._rows = np.append(self._rows, np.setdiff1d(chosen, self._rows))


def _initial(architecture: Architecture, rng: np.random.Generator) -> Network:
    """Draw weights, and biases too: with none, every unit would bend at the domain's centre."""
    return drawn(
        architecture,
        lambda layer, shape: rng.normal(0, 0.5 / math.sqrt(layer.n_inputs + 1), shape),
        np.float64,
    )
