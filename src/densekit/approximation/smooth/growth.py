"""Ever wider networks, each fitted by Levenberg-Marquardt to samples that follow its errors."""

import warnings

import numpy as np
from scipy.stats import qmc

from densekit.approximation.measurement import Obstacle
from densekit.approximation.smooth.sample_set import Coordinates, Proposal, SampleSet
from densekit.approximation.smooth.stochastic import StochasticSearch
from densekit.approximation.smooth.widening import STEPS, GrowingFit, Widening, initial
from densekit.formulas.activations import Activation
from densekit.formulas.losses import SquaredError
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.training.driver import Work
from densekit.training.levenberg import Descent

_LAWSON_STEPS = 3  # In a round of reweighting.
_LEAST_ROWS, _ROWS_PER_PARAMETER = 512, 4
_PENALTY = 0.3
_LAWSON_GAIN = 3  # About the most by which reweighting divides the largest error.


class Growth(Widening[GrowingFit]):
    """The search over widths. A network gets `patience` rounds, and as many of reweighting."""

    _latest: Proposal

    def __init__(
        self, known: SampleSet, coordinates: Coordinates, activation: Activation, patience: int
    ) -> None:
        self._known, self._activation = known, activation
        self._coordinates, self._patience = coordinates, patience
        self._function = known.function
        self._sobol = qmc.Sobol(self._function.box.dimensions, seed=known.request.rng)
        self._rows = np.arange(0)  # The known points that are trained on.
        self._rival, self._work = StochasticSearch(known, coordinates, activation), 0.0

    def _start(self, width: int) -> GrowingFit:
        self._draw(self._rows_for(width) - len(self._rows))
        return GrowingFit(initial(self._architecture(width), self._known.request.rng))

    def _met(self) -> bool:
        return self._known.met

    def _seconds_left(self) -> float:
        return self._function.seconds_left

    def _architecture(self, width: int) -> Architecture:
        n_inputs = self._function.box.dimensions
        sizes = [n_inputs, *[width] * min(n_inputs, 2), self._function.n_outputs]
        return Architecture.chain(sizes, self._activation)

    def _rows_for(self, width: int) -> int:
        return max(_LEAST_ROWS, len(self._rows), _ROWS_PER_PARAMETER * self._size(width))

    def _train(self, fit: GrowingFit) -> Work[None]:
        yield from super()._train(fit)
        n_steps, n_residuals = STEPS * len(fit.losses), len(self._rows) * self._function.n_outputs
        self._work += n_steps * n_residuals * fit.network.architecture.n_parameters**2
        yield from self._rival.keep_up(self._latest, self._work)

    def _advance(self, fit: GrowingFit) -> Work[bool]:
        yield from self._round(fit, STEPS, np.ones(0))
        # The last of the time is left for reweighting.
        return self._known.met or self._function.seconds_left < 3 * STEPS * fit.step_seconds

    def _polish(self, fit: GrowingFit, is_last: bool) -> Work[None]:
        """Turn least squares towards the least largest error, by Lawson's reweighting."""
        assert self._known.best is not None
        to_beat = self._known.errors(self._known.best).max() if is_last else self._known.goal
        if min(fit.worst) >= _LAWSON_GAIN * to_beat:
            return
        emphasis = np.ones(0)
        for number in range(self._patience):
            stalled = number > 6 and min(fit.worst[-6:]) > min(fit.worst[-number:-6])
            if self._known.met or stalled:
                return
            errors, emphasis = yield from self._round(fit, _LAWSON_STEPS, emphasis)
            emphasis = emphasis * (errors + 0.1 * errors.max() + 1e-300)
            emphasis = np.maximum(emphasis / emphasis.mean(), 0.05)

    def _round(self, fit: GrowingFit, n_steps: int, emphasis: Array) -> Work[tuple[Array, Array]]:
        """Step, judge the network and add samples. Return the errors and weights of the rows."""
        known, rows = self._known, self._rows
        emphasis = np.pad(emphasis, (0, len(rows) - len(emphasis)), constant_values=1)
        samples = self._coordinates.samples(rows, "float64", emphasis)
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
        self._latest = self._coordinates.proposal(layers_of(fit.network), rows)
        errors = known.judge(self._latest)
        fit.losses.append(descent.point.loss)
        fit.worst.append(errors.max())
        self._follow(errors)
        return errors[rows], emphasis

    def _next_width(self, width: int, max_width: int, fit: GrowingFit) -> int | Obstacle:
        if min(fit.worst) < self._coordinates.noise:
            return Obstacle.ROUNDING
        return super()._next_width(width, max_width, fit)

    def _more_rows(self, width: int, wider: int) -> float | Obstacle:
        lacking = self._rows_for(wider) - len(self._rows)
        n_rows = len(self._rows) + self._known.affordable(0.5, lacking)
        if n_rows * self._function.n_outputs < 1.5 * self._size(wider):
            return self._known.request.scarcity()
        return n_rows / len(self._rows)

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
