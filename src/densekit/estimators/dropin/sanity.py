"""Which fits are refused for ending far worse than a constant guess."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from densekit.estimators.dropin.problem import Problem
from densekit.estimators.dropin.weights import by_layer
from densekit.spec.architecture import Array
from densekit.training.baseline import require_sane_loss

_FULL_ITERATIONS = 50
_FEW_ITERATIONS, _MANY_STEPS = 10, 1000  # On a large table, fewer iterations make a full fit.


def is_full_fit(max_iter: int, n_batches: int = 1) -> bool:
    """A fit that is given only a few iterations is meant to end early, however poor it is."""
    many_steps = max_iter >= _FEW_ITERATIONS and max_iter * n_batches >= _MANY_STEPS
    return max_iter >= _FULL_ITERATIONS or many_steps


def require_sane_fit(
    model: Any, problem: Problem, loss: float, rows: Array, n_penalties: int, rate: float = 0
) -> None:
    """`loss` is a mean over `rows` that counts the L2 penalty `n_penalties` times: once a batch."""
    # A strong penalty on weights of the size that they started with is no sign of trouble.
    coefs, _ = by_layer(problem.network.parameters)
    penalty = 0.5 * model.alpha * sum(float(np.vdot(values, values)) for values in coefs)
    loss -= penalty * n_penalties / abs(problem.samples.total_weight(rows) or 1)
    # Nor is about the loss of even odds, though beside a very rare class a constant has far less.
    if not (is_classifier(model) and loss <= model.n_outputs_):
        require_sane_loss(loss, problem.loss, (problem.samples, rows), rate)
