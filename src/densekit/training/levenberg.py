"""Levenberg-Marquardt: the most accurate solver for small networks and smooth targets.

A network's loss has long, curved valleys, and the usual straight step soon leaves them. So each
step is corrected several times, with the same Jacobian and factorisation, towards the outputs that
it was meant to give. The first correction is geodesic acceleration; the later ones are cheap too,
and gain about as much again.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples
from densekit.engine.threads import useful_threads
from densekit.errors import InputError
from densekit.formulas.arrays import compute
from densekit.formulas.expression import Formula, Value, trace
from densekit.formulas.functions import derivative, maximum
from densekit.formulas.losses import IDENTITY_LINK, Loss, SquaredError
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.spec.record import Member
from densekit.training.blas import blas_threads
from densekit.training.driver import Ending, Work, run
from densekit.training.jacobian import Jacobian, flatten, unflatten
from densekit.training.loop import TrainResult
from densekit.training.normal_equations import NormalEquations, normal_equations
from densekit.training.slopes import SlopeSamples, jacobian_of

MAX_PARAMETERS = 8_000  # The solver holds three square matrices of this size: 1.5 GB.
FIRST_DAMPING = 0.1
_LEAST_DAMPING, _MOST_DAMPING = 1e-16, 1e12
_CORRECTIONS = 6
_PATIENCE = 10
_WORK_PER_THREAD = 1e9  # Rows × parameters².


def minimise(
    network: Network,
    loss: Loss,
    samples: Samples,
    *,
    alpha: float | Array = 0.0,
    max_iter: int = 200,
    tol: float = 0.0,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    on_step: Callable[[Network, float], bool] | None = None,
) -> TrainResult:
    """Minimise (Σ weight · loss + ½ alpha Σ w²) / Σ weight, in float64.

    With `SlopeSamples`, the loss compares slopes as well as values.
    `alpha` may have one value for each parameter, in the order of `flatten`; biases go free.

    It has converged when no step lowers the loss, when ten gain less than the fraction `tol` of
    it, or when `on_step(network, loss)` returns true. Every step is a gain, so the network is the
    best so far even after Ctrl-C or the time limit. It comes back in its own dtype.
    """
    descent = Descent(network, loss, samples, alpha=alpha)
    losses: list[float] = []
    converged = False

    def latest() -> Network:
        return unflatten(network.architecture, descent.point.parameters.astype(network.dtype))

    def work() -> Work[None]:
        nonlocal converged
        while not converged and len(losses) < max_iter:
            moved = yield from descent.step()
            losses.append(descent.point.loss)
            earlier = losses[-1 - _PATIENCE] if len(losses) > _PATIENCE else math.inf
            stalled = not moved or earlier - losses[-1] < tol * abs(losses[-1])
            converged = bool(on_step and on_step(latest(), losses[-1])) or stalled

    with descent.threads(n_jobs):
        ending = run([work()], time_limit=time_limit)
    unfinished = ending is Ending.FINISHED and not converged
    message = "the loss was still falling" if unfinished else ""
    return TrainResult(latest(), losses, ending, message)


class Point(NamedTuple):
    parameters: Array
    loss: float
    slopes: Array  # The weighted loss's first derivative by each output of each row,
    curvatures: Array  # and what stands for its second.


class LevenbergMarquardt:
    """The solver's state and its step. A subclass says what is minimised."""

    point: Point
    damping: float  # Relative to the mean curvature along a parameter.
    equations: NormalEquations  # Those of the last step.
    _penalties: Array  # The loss includes ½ Σ penalty · parameter².

    def _evaluate(self, parameters: Array) -> Point:
        raise NotImplementedError

    def _jacobian(self, parameters: Array) -> Jacobian:
        raise NotImplementedError

    def step(self) -> Work[bool]:
        """Move to a point with a lower loss. Return false if there is none to be found."""
        start, growth = self.point, 2.0
        jacobian = self._jacobian(start.parameters)
        self.equations = yield from normal_equations(jacobian, start.curvatures)
        gradient = jacobian.pull_back(start.slopes) + self._penalties * start.parameters
        curvature = (self.equations.diagonal + self._penalties).mean() or 1
        while self.damping < _MOST_DAMPING and gradient.any():
            yield
            with np.errstate(all="ignore"):  # A wild trial may overflow; its loss rules it out.
                self.point, gain = self._attempt(gradient, self.damping * curvature)
            if gain > 0:
                shrink = max(1 / 3, 1 - (2 * min(gain, 1) - 1) ** 3)  # Nielsen's rule.
                self.damping = max(self.damping * shrink, _LEAST_DAMPING)
                return True
            growth *= 1.5
            self.damping *= growth
        return False

    def _attempt(self, gradient: Array, damping: float) -> tuple[Point, float]:
        """Return the best point found at this damping, and its gain as a share of the forecast."""
        start = best = self.point
        equations, penalties = self.equations, self._penalties
        if not equations.factorise(penalties + damping):
            return start, 0.0
        move = -equations.solve(start.slopes, penalties * start.parameters)
        forecast = float((damping * move - gradient) @ move) / 2
        least = math.inf
        for number in range(_CORRECTIONS + 1):
            trial = self._evaluate(start.parameters + move)
            best = trial if trial.loss < best.loss else best
            enough = number > 0 and start.loss - best.loss > 0.9 * forecast
            lost = not math.isfinite(trial.loss) or (number > 1 and trial.loss > 2 * abs(least))
            if enough or lost or number == _CORRECTIONS:
                break
            least = min(least, trial.loss)
            pull = penalties * trial.parameters + damping * move
            move = move - equations.solve(trial.slopes, pull)
        return best, 0.0 if best is start else (start.loss - best.loss) / max(forecast, 1e-300)


class Descent(LevenbergMarquardt):
    """The solver for a network's loss on samples."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        samples: Samples,
        *,
        alpha: float | Array = 0.0,
        damping: float = FIRST_DAMPING,
    ) -> None:
        architecture = network.architecture
        _require_solvable(architecture, loss)
        self.damping = damping
        self._architecture, self._loss, self._samples = architecture, loss, samples
        weights = np.ones(len(samples)) if samples.weights is None else samples.weights
        total = weights.sum(dtype=float)
        self._shares = (weights / total)[:, None].repeat(architecture.n_outputs, axis=1)
        self._penalties = np.full(architecture.n_parameters, alpha / total)
        for layer in layers_of(unflatten(architecture, self._penalties)):
            layer.bias[:] = 0
        # Two networks are made once and overwritten: a step's start, and the point being tried.
        self._start, self._trial = flatten(network), flatten(network)
        self._start_network = unflatten(architecture, self._start)
        self._trial_network = unflatten(architecture, self._trial)
        self._runner = Runner([Member(self._trial_network)], np.dtype(float))
        with np.errstate(all="ignore"):
            self.point = self._evaluate(flatten(network))
        if not math.isfinite(self.point.loss):
            raise InputError("The loss overflows at the start. Scale X and y to a spread of 1.")

    @property
    def network(self) -> Network:
        return unflatten(self._architecture, self.point.parameters)

    def threads(self, n_jobs: int | None) -> AbstractContextManager[Any]:
        return solver_threads(n_jobs, self._samples.targets.size, len(self._trial))

    def penalise(self, penalties: Array) -> None:
        """From now on, add ½ Σ penalty · parameter² to the mean loss."""
        self._penalties = penalties
        self.point = self._evaluate(self.point.parameters)

    def _jacobian(self, parameters: Array) -> Jacobian:
        self._start[:] = parameters
        return jacobian_of(self._start_network, self._samples)

    def _evaluate(self, parameters: Array) -> Point:
        self._trial[:] = parameters
        if isinstance(self._samples, SlopeSamples):
            outputs = jacobian_of(self._trial_network, self._samples).outputs()
        else:
            outputs = self._runner(self._samples.inputs, 1)
        targets = self._samples.targets
        if isinstance(self._loss, SquaredError):  # On few rows the formula would cost the most.
            residuals = outputs - targets
            slopes, curvatures = residuals * self._shares, self._shares
            total = np.vdot(slopes, residuals) / 2
        else:
            setting = np.array(self._loss.setting)
            terms = compute(_loss_formula(self._loss), outputs, targets, setting)
            values, slopes, curvatures = (term * self._shares for term in terms)
            total = values.sum()
        loss = total + self._penalties @ parameters**2 / 2
        return Point(parameters, float(loss), slopes, curvatures)


def solver_threads(n_jobs: int | None, rows: int, parameters: int) -> AbstractContextManager[Any]:
    """Return a context in which BLAS uses no more threads than are allowed and useful."""
    return blas_threads(useful_threads(n_jobs, rows * parameters**2 / _WORK_PER_THREAD))


@cache
def _loss_formula(loss: Loss) -> Formula:
    """Return (z, y, setting) → (value, slope, curvature)."""

    def terms(z: Value, y: Value, setting: Value) -> list[Value]:
        value, slope = loss.terms(z, y, setting)
        curvature = maximum(derivative(slope, z), 0)
        if loss.link == IDENTITY_LINK:
            # Where a loss is straight, the parabola with its slope and its least at y stands in.
            curvature = maximum(curvature, abs(slope) / (abs(z - y) + 1e-8))
        return [value, slope, curvature]

    return trace(terms, 3)


def _require_solvable(architecture: Architecture, loss: Loss) -> None:
    if loss.link.normalised:
        raise InputError(f"solver='lm' cannot minimise {loss.name}. Use solver='adam'.")
    if architecture.front or any(layer.blended for layer in architecture.layers):
        raise InputError("solver='lm' takes plain dense layers only. Use solver='adam'.")
    if architecture.n_parameters > MAX_PARAMETERS:
        raise InputError(
            f"solver='lm' takes at most {MAX_PARAMETERS:,} parameters, as its memory grows with "
            f"their square, and this network has {architecture.n_parameters:,}. "
            "Use narrower layers, such as two of 24 units, or solver='adam'."
        )
