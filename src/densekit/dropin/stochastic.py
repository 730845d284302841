"""The solvers "adam" and "sgd": scikit-learn's options as a recipe for the training loop."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from densekit.dropin.optimizer import OptimizerState
from densekit.dropin.problem import Outcome, Problem
from densekit.dropin.sanity import is_full_fit, require_sane_fit
from densekit.dropin.stopping import (
    LEAST_RATE,
    Plateau,
    inverse_scaled_rate,
    schedule_of,
)
from densekit.dropin.validation import Validation, hold_out
from densekit.engine.samples import SparseRows
from densekit.errors import DivergenceError
from densekit.formulas.optimizers import Adam, Sgd
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.driver import Ending, complete, run
from densekit.training.loop import Fit, Rows
from densekit.training.trainer import Recipe, Trainer

if TYPE_CHECKING:
    from densekit.dropin.base import Perceptron

_AUTO_BATCH_SIZE = 200
_AT_FIRST: dict[str, Any] = {
    "best_loss_": None,
    "best_validation_score_": None,
    "validation_scores_": None,
    "validation_loss_curve_": None,
    "_no_improvement_count": 0,
}


def fit_stochastic(model: Perceptron, problem: Problem) -> Outcome:
    for name, value in _AT_FIRST.items():
        model.__dict__.setdefault(name, value)  # A warm start goes on from those that it finds.
    model.__dict__.setdefault("loss_curve_", [])
    rows, held = np.arange(len(problem.samples), dtype=np.int64), problem.validation
    if held is None and model.early_stopping:
        rows, held = hold_out(model, problem)
    validation = None if held is None else Validation(model, held, problem.network)
    rule = _rule(model, problem, len(rows), validation)
    trainer = _trainer(model, problem, len(rows))
    fit = Fit(lambda: trainer, _epochs(model, problem, rows), rule)
    try:
        outcome = _run(model, problem, fit, rule)
        if not (problem.incremental or outcome.interrupted):
            _require_sanity(model, problem, rows, trainer, rule)
    except Exception:
        model._optimizer.forget()
        raise
    model._optimizer.learning_rate = trainer.learning_rate
    if not (problem.incremental or model.warm_start):
        model._optimizer.release()
    model.loss_curve_ += fit.losses
    if validation:
        model.validation_scores_ = (model.validation_scores_ or []) + rule.scores
        model.validation_loss_curve_ = (model.validation_loss_curve_ or []) + rule.validation_losses
    return outcome


def _run(model: Perceptron, problem: Problem, fit: Fit, rule: Plateau) -> Outcome:
    try:
        ending = run([fit.work()])
    except DivergenceError as error:
        if rule.best_parameters is None:
            raise DivergenceError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                f"values and need to be preprocessed. {error}"
            ) from None
        model._optimizer.forget()
        model.n_iter_ += 1
        for curve in (fit.losses, rule.scores, rule.validation_losses):
            curve.append(math.nan)
        network = Network(problem.network.architecture, rule.best_parameters)
        return Outcome(network, f"{error} The best epoch before that is kept.")
    network = fit.network or problem.network
    if ending is Ending.INTERRUPTED or rule.stopped or problem.incremental:
        return Outcome(network, interrupted=ending is Ending.INTERRUPTED)
    return Outcome(
        network,
        f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached and the "
        "optimization hasn't converged yet.",
    )


def _require_sanity(
    model: Perceptron, problem: Problem, rows: Array, trainer: Trainer, rule: Plateau
) -> None:
    loss, n_batches = model.loss_, math.ceil(len(rows) / trainer.recipe.batch_size)
    if not is_full_fit(model.max_iter, n_batches):
        return
    if rule.best_parameters:  # No epoch's mean loss is that of the weights that it ended with.
        trainer.learner.write(rule.best_parameters)
        loss, n_batches = complete(trainer.mean_loss(problem.samples, rows)), 0
    require_sane_fit(model, problem, loss, rows, n_batches, model.learning_rate_init)


def _rule(
    model: Perceptron, problem: Problem, n_rows: int, validation: Validation | None
) -> Plateau:
    rule = Plateau(model, n_rows, validation)
    if model.early_stopping:
        model.best_loss_ = None
    if validation and model.best_validation_score_ is not None:
        # The old score came from other rows, or other weights, so it cannot be the one to beat.
        rule.best_parameters = dict(problem.network.parameters)
        score = validation.score(rule.best_parameters)
        if score != model.best_validation_score_:
            model._no_improvement_count = 0
        model.best_validation_score_ = score if math.isfinite(score) else None
    return rule


def _trainer(model: Perceptron, problem: Problem, n_rows: int) -> Trainer:
    state, initial = getattr(model, "_optimizer", None), float(model.learning_rate_init)
    if state is None or state.solver != model.solver:
        state = model._optimizer = OptimizerState(model.solver, initial, initial)
    spent = state.learning_rate <= LEAST_RATE and not problem.incremental
    if schedule_of(model) == "invscaling":
        state.learning_rate = inverse_scaled_rate(model)
    elif schedule_of(model) == "constant" or state.initial_rate != initial or spent:
        state.learning_rate = initial
    state.initial_rate = initial
    if model.dropout and state.seed is None:
        state.seed = int(problem.stream.state.randint(2**31 - 1))
    recipe = Recipe(
        problem.loss,
        _batch_size(model, n_rows),
        Adam(model.beta_1, model.beta_2, model.epsilon)
        if model.solver == "adam"
        else Sgd(model.momentum, bool(model.nesterovs_momentum)),
        alpha=model.alpha,
        dropout=model.dropout,
        weigh_per_batch=problem.mean_weight is None,
        bfloat16=model.precision == "bfloat16",
    )
    sparse = isinstance(problem.samples.inputs, SparseRows)
    trainer = state.trainer(
        problem.network, recipe, n_rows, sparse=sparse, device=model.device, n_jobs=model.n_jobs
    )
    trainer.mean_weight = problem.mean_weight
    return trainer


def _batch_size(model: Perceptron, n_rows: int) -> int:
    if model.batch_size == "auto":
        return min(_AUTO_BATCH_SIZE, n_rows)
    if int(model.batch_size) > n_rows:
        warnings.warn(
            f"Got `batch_size` larger than the {n_rows} training rows. It is going to be clipped.",
            stacklevel=2,
        )
    return min(int(model.batch_size), n_rows)


def _epochs(model: Perceptron, problem: Problem, rows: Array) -> Iterator[Rows]:
    """Each epoch shuffles the order of the one before, as scikit-learn's does."""
    for _ in range(1 if problem.incremental else model.max_iter):
        if model.shuffle and len(rows) > 1:
            rows = problem.stream.state.permutation(rows)
        yield problem.samples, rows
