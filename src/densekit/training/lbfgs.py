"""L-BFGS on all rows at once: SciPy's optimiser over the engine's loss and gradient."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

from densekit.engine.samples import Samples
from densekit.errors import DivergenceError
from densekit.formulas.losses import Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.blas import blas_threads
from densekit.training.driver import Ending
from densekit.training.jacobian import flatten, unflatten
from densekit.training.loop import TrainResult
from densekit.training.trainer import Objective

_LEAST_GAIN = 1e7 * np.finfo(float).eps  # SciPy's default.


def minimise(
    network: Network,
    loss: Loss,
    samples: Samples,
    *,
    alpha: float | Array = 0.0,
    max_iter: int = 200,
    max_fun: int = 15_000,
    tol: float = 1e-4,
    least_gain: float = _LEAST_GAIN,
    time_limit: float | None = None,
    device: str = "cpu",
    n_jobs: int | None = 1,
    movable: Array | None = None,
    on_step: Callable[[Network, float], bool] | None = None,
) -> TrainResult:
    """Minimise (Σ weight · loss + ½ alpha Σ w²) / Σ weight, from the network's parameters.

    It has converged when no slope exceeds `tol`, or an iteration gains less than `least_gain`
    times max(loss, 1). Ctrl-C and the time limit keep the last iteration, which is the best.
    The losses are that at the start, then that after each iteration.

    `alpha` may hold one number for each parameter, in the order of `flatten`, and `movable` says
    in that order which may change. `on_step(network, loss)` ends the fit by returning true.
    """
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    uniform, penalties = (0.0, alpha) if isinstance(alpha, np.ndarray) else (alpha, None)
    objective = Objective(network, loss, samples, alpha=uniform, device=device, n_jobs=n_jobs)
    total_weight = samples.total_weight(np.arange(len(samples)))
    architecture = network.architecture

    def network_at(point: Array) -> Network:
        return unflatten(architecture, point.astype(network.dtype))

    best, stopped = flatten(network), False
    losses: list[float] = []

    def evaluate(point: Array) -> tuple[float, Array]:
        if losses and time.monotonic() > deadline:
            raise TimeoutError
        value, by_name = objective(network_at(point).parameters)
        gradient = flatten(Network(architecture, by_name))
        if penalties is not None:
            pull = penalties * point / total_weight
            value, gradient = value + float(pull @ point) / 2, gradient + pull
        if not losses:
            if not math.isfinite(value):
                raise DivergenceError(
                    f"The loss is {value} before the first step. The inputs or targets are too "
                    "large: scale them to a spread of about 1."
                )
            losses.append(value)
        return value, gradient if movable is None else gradient * movable

    def keep(intermediate_result: Any) -> None:  # SciPy goes by the argument's name.
        nonlocal best, stopped
        if intermediate_result.fun <= losses[-1]:
            best = intermediate_result.x.copy()
        losses.append(float(np.fmin(intermediate_result.fun, losses[-1])))
        if on_step and on_step(network_at(best), losses[-1]):
            stopped = True
            raise StopIteration  # SciPy's sign to stop.

    options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol, "ftol": least_gain}
    ending, message = Ending.FINISHED, ""
    try:
        # A trial step may overshoot float32. And between SciPy's calls, idle BLAS threads would
        # spin on the cores that the engine needs.
        with np.errstate(over="ignore"), blas_threads(1):
            result = minimize(
                evaluate, best.copy(), method="L-BFGS-B", jac=True, callback=keep, options=options
            )
        message = str(result.message) if result.status and not stopped else ""
    except KeyboardInterrupt:
        ending = Ending.INTERRUPTED
    except TimeoutError:
        ending = Ending.OUT_OF_TIME
    return TrainResult(network_at(best), losses, ending, message=message)
