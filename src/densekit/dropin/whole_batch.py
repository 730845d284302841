"""The solvers that take all rows in every step."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from densekit.dropin.problem import Outcome, Problem
from densekit.dropin.sanity import is_full_fit, require_sane_fit
from densekit.errors import InputError
from densekit.spec.architecture import Network
from densekit.training import lbfgs, levenberg
from densekit.training.driver import Ending

if TYPE_CHECKING:
    from densekit.dropin.base import Perceptron

T = TypeVar("T")


def fit_whole_batch(model: Perceptron, problem: Problem) -> Outcome:
    if model.dropout or problem.validation is not None:
        raise InputError(
            f"solver={model.solver!r} takes no dropout and no X_val. Use 'adam' or 'sgd'."
        )
    solve = _lbfgs if model.solver == "lbfgs" else _levenberg
    network, losses, ending, shortfall = solve(model, problem)
    if not losses:
        raise KeyboardInterrupt  # It came before there was anything to keep.
    model.loss_ = losses[-1]
    if model.solver == "lm":  # As in scikit-learn, L-BFGS leaves no curve.
        model.loss_curve_ = losses
    if ending is Ending.INTERRUPTED:
        return Outcome(network, interrupted=True)
    if is_full_fit(min(model.max_iter, model.max_fun)):
        require_sane_fit(model, problem, model.loss_, np.arange(len(problem.samples)), 1)
    warning = (
        f"{model.solver} failed to converge after {model.n_iter_} iteration(s): {shortfall}. "
        "Raise max_iter if that was the limit, or scale the data."
    )
    return Outcome(network, warning if shortfall else "")


def _call(minimise: Callable[..., T], model: Perceptron, problem: Problem, **own: Any) -> T:
    shared = {name: getattr(model, name) for name in ("alpha", "max_iter", "tol", "n_jobs")}
    return minimise(problem.network, problem.loss, problem.samples, **shared, **own)


def _lbfgs(model: Perceptron, problem: Problem) -> lbfgs.Solution:
    solution = _call(lbfgs.minimise, model, problem, max_fun=model.max_fun, device=model.device)
    model.n_iter_ = len(solution.losses) - 1
    return solution


def _levenberg(model: Perceptron, problem: Problem) -> lbfgs.Solution:
    if model.device != "cpu":
        raise InputError(f"solver='lm' does not run on device={model.device!r}. Use 'cpu'.")

    def count(network: Network, loss: float) -> bool:
        model.n_iter_ += 1
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8g}")
        return False

    found = _call(levenberg.minimise, model, problem, on_step=count)
    shortfall = "" if found.converged else "the loss was still falling"
    return lbfgs.Solution(found.network, found.losses, found.ending, shortfall)
