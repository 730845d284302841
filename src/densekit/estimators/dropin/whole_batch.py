"""The solvers that take all rows in every step."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from densekit.errors import InputError
from densekit.estimators.dropin.problem import Outcome, Problem, is_full_fit
from densekit.training import lbfgs
from densekit.training.baseline import require_sane_loss
from densekit.training.driver import Ending

if TYPE_CHECKING:
    from densekit.estimators.dropin.base import Perceptron


def fit_whole_batch(model: Perceptron, problem: Problem) -> Outcome:
    if model.dropout or problem.validation is not None:
        raise InputError(
            f"solver={model.solver!r} takes no dropout and no X_val. Use 'adam' or 'sgd'."
        )
    solution = lbfgs.minimise(
        problem.network,
        problem.loss,
        problem.samples,
        alpha=model.alpha,
        max_iter=model.max_iter,
        max_fun=model.max_fun,
        tol=model.tol,
        device=model.device,
        n_jobs=model.n_jobs,
    )
    if solution.ending is Ending.INTERRUPTED and not solution.losses:
        raise KeyboardInterrupt
    model.n_iter_, model.loss_ = len(solution.losses) - 1, solution.losses[-1]
    if solution.ending is Ending.INTERRUPTED:
        return Outcome(solution.network, interrupted=True)
    if is_full_fit(model) and model.max_fun >= model.max_iter:
        rows = np.arange(len(problem.samples))
        require_sane_loss(model.loss_, problem.loss, (problem.samples, rows), 0)
    shortfall = solution.shortfall and (
        f"{model.solver} failed to converge after {model.n_iter_} iteration(s): "
        f"{solution.shortfall}. Raise max_iter if that was the limit, or scale the data."
    )
    return Outcome(solution.network, shortfall)
