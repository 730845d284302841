"""Which fits are refused for ending far worse than a constant guess."""

from typing import Any

from densekit.dropin.problem import Problem
from densekit.spec.arrays import Array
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
    alpha = model.alpha * n_penalties
    require_sane_loss(loss, problem.network, problem.loss, (problem.samples, rows), alpha, rate)
