"""scikit-learn's solvers, on densekit's training loop. None of them writes to an estimator."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from densekit.dropin.problem import LEAST_RATE, History, Plateau, SolverOptions, TrainingProblem
from densekit.engine.cpu.training.shuffling import permutation
from densekit.errors import DivergenceError, InputError
from densekit.formulas.optimizers import Adam, Sgd, Soap
from densekit.messages import warn
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import OptimizerState
from densekit.training import lbfgs, levenberg
from densekit.training.divergence import check_against_constant, is_full_fit
from densekit.training.driver import Ending
from densekit.training.loop import Fit, TrainResult
from densekit.training.reuse import LiveOptimizer
from densekit.training.trainer import Recipe, Rows, Trainer

STOCHASTIC = ("adam", "soap", "sgd")
_AUTO_BATCH_SIZE = 200


class Solution(NamedTuple):
    """A solver's result, and what the estimator is to keep of it."""

    result: TrainResult  # Its message is to be given as a ConvergenceWarning.
    attributes: dict[str, Any]  # To assign.
    curves: dict[str, list[float] | None]  # To extend. None is for one that was not measured.


def solve_stochastic(
    problem: TrainingProblem, history: History, optimizer: LiveOptimizer | None
) -> Solution:
    """Run a solver of batches, going on from the history and the optimiser of earlier calls."""
    options, rule = problem.options, Plateau(problem, history)
    optimizer = _optimizer(problem, history, optimizer)
    trainer = _trainer(problem, optimizer, len(rule.rows))
    fit = Fit(lambda: trainer, _epochs(problem, rule.rows), rule)
    try:
        result = _train(problem, fit, rule, optimizer)
        n_batches = math.ceil(len(rule.rows) / trainer.recipe.batch_size)
        _check(problem, result, rule.rows, is_full_fit(options.max_iter, n_batches))
    except Exception:
        optimizer.forget()
        raise
    if trainer.learning_rate != optimizer.settings.learning_rate:
        optimizer.settings = replace(optimizer.settings, learning_rate=trainer.learning_rate)
    if not (problem.incremental or options.warm_start):
        optimizer.release()
    attributes = vars(rule.history) | {"n_iter_": len(result.losses), "_optimizer": optimizer}
    if finite := [loss for loss in result.losses if math.isfinite(loss)]:
        attributes["loss_"] = finite[-1]
    return Solution(result, attributes, {"loss_curve_": result.losses, **rule.curves()})


def _train(
    problem: TrainingProblem, fit: Fit, rule: Plateau, optimizer: LiveOptimizer
) -> TrainResult:
    try:
        result = fit.run(problem.network)
    except DivergenceError as error:
        if (best := rule.best.parameters()) is None:
            raise DivergenceError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                f"values and need to be preprocessed. {error}"
            ) from None
        optimizer.forget()
        for curve in (fit.losses, rule.scores, rule.losses):
            curve.append(math.nan)
        network = Network(problem.network.architecture, best)
        message = f"{error} The best epoch before that is kept."
        return TrainResult(network, fit.losses, Ending.FINISHED, message)
    if result.ending is Ending.INTERRUPTED or rule.stopped or problem.incremental:
        return result
    message = (
        f"Stochastic Optimizer: Maximum iterations ({problem.options.max_iter}) reached and the "
        "optimization hasn't converged yet."
    )
    return replace(result, message=message)


def _check(problem: TrainingProblem, result: TrainResult, rows: Array, is_full: bool) -> None:
    """A short fit may well be poor, but not one whose loss has stopped being finite."""
    blew_up = bool(result.losses) and math.isnan(result.losses[-1])
    if result.ending is Ending.FINISHED and (is_full or blew_up) and not problem.incremental:
        options = problem.options
        rate = options.learning_rate_init if options.solver in STOCHASTIC else 0.0
        # scikit-learn promises that a short fit survives under its own early stopping.
        strict = is_full or problem.validation is not None
        training, curve = (problem.samples, rows), result.losses
        check_against_constant(result.network, problem.loss, training, curve, rate, full=strict)


def _optimizer(
    problem: TrainingProblem, history: History, last: LiveOptimizer | None
) -> LiveOptimizer:
    """Return the last call's optimiser, or a new one, with the rate that this call starts at."""
    options, initial = problem.options, float(problem.options.learning_rate_init)
    if last is None or last.settings.solver != options.solver:
        last = LiveOptimizer(OptimizerState(options.solver, initial, initial))
    old, rate, seed = last.settings, last.settings.learning_rate, last.settings.seed
    spent = rate <= LEAST_RATE and not problem.incremental
    if options.schedule == "invscaling":
        rate = options.inverse_scaled_rate(history.t_)
    elif options.schedule == "constant" or old.initial_rate != initial or spent:
        rate = initial
    if options.dropout and seed is None:
        seed = int(problem.rng().randint(2**31 - 1))
    kept = old.step, old.moments, old.groups
    last.settings = OptimizerState(options.solver, initial, rate, seed, *kept)
    return last


def _trainer(problem: TrainingProblem, optimizer: LiveOptimizer, n_rows: int) -> Trainer:
    options = problem.options
    rules = {
        "adam": Adam(options.beta_1, options.beta_2, options.epsilon),
        "soap": Soap(),  # As in scikit-learn, the betas and epsilon are for "adam" alone.
        "sgd": Sgd(options.momentum, bool(options.nesterovs_momentum)),
    }
    recipe = Recipe(
        problem.loss,
        _batch_size(options, n_rows),
        rules[options.solver],
        alpha=options.alpha,
        dropout=options.dropout,
        schedule=_soap_boost if options.solver == "soap" else None,
        weigh_per_batch=problem.mean_weight is None,
        bfloat16=options.precision == "bfloat16",
    )
    sparse, settings = problem.samples.is_sparse, optimizer.settings
    trainer = optimizer.trainer(
        problem.network, recipe, n_rows, sparse=sparse, device=options.device, n_jobs=options.n_jobs
    )
    trainer.learning_rate, trainer.seed = settings.learning_rate, settings.seed or 0
    trainer.learner.write(problem.network.parameters)
    trainer.mean_weight = problem.mean_weight
    return trainer


def _soap_boost(done: Array) -> Array:
    """SOAP moves less than Adam at the same rate, so it trains at three times the estimator's."""
    return np.full_like(done, 3.0)


def _batch_size(options: SolverOptions, n_rows: int) -> int:
    if options.batch_size == "auto":
        return min(_AUTO_BATCH_SIZE, n_rows)
    if int(options.batch_size) > n_rows:
        warn(f"Got `batch_size` larger than the {n_rows} training rows. It is going to be clipped.")
    return min(int(options.batch_size), n_rows)


def _epochs(problem: TrainingProblem, rows: Array) -> Iterator[Rows]:
    """Yield each epoch's rows: a shuffle of the epoch before, as in scikit-learn."""
    options = problem.options
    for _ in range(1 if problem.incremental else options.max_iter):
        if options.shuffle and len(rows) > 1:
            rows = permutation(rows, problem.rng())
        yield problem.samples, rows


def solve_whole_batch(problem: TrainingProblem) -> Solution:
    """Run "lbfgs" or "lm", which take all the rows in every step."""
    options, network, samples = problem.options, problem.network, problem.samples
    if options.dropout:
        raise InputError(f"solver={options.solver!r} takes no dropout. Use 'adam' or 'sgd'.")
    limits = {name: getattr(options, name) for name in ("alpha", "max_iter", "tol", "n_jobs")}
    if options.solver == "lbfgs":  # As in scikit-learn, it ignores early_stopping and has no curve.
        if problem.validation is not None:
            raise InputError("solver='lbfgs' takes no X_val. Use 'adam', 'sgd' or 'lm'.")
        limits |= {"max_fun": options.max_fun, "device": options.device}
        result = lbfgs.minimise(network, problem.loss, samples, **limits)
        rows = np.arange(len(samples))
        attributes: dict[str, Any] = {"n_iter_": len(result.losses) - 1}
    else:
        if options.device != "cpu":
            raise InputError(f"solver='lm' does not run on device={options.device!r}. Use 'cpu'.")
        rule = Plateau(problem, History())
        rows = rule.rows
        training = samples if len(rows) == len(samples) else samples.take(rows)
        result = levenberg.minimise(network, problem.loss, training, **limits, on_step=rule.on_step)
        if best := rule.best.parameters():
            result = replace(result, network=Network(network.architecture, best))
        attributes = {"n_iter_": len(result.losses), "loss_curve_": result.losses, **rule.curves()}
        attributes["best_validation_score_"] = rule.history.best_validation_score_
    if not result.losses:
        raise KeyboardInterrupt  # It came before there was anything to keep.
    _check(problem, result, rows, is_full_fit(min(options.max_iter, options.max_fun)))
    if result.message and result.ending is Ending.FINISHED:
        message = (
            f"{options.solver} failed to converge after {attributes['n_iter_']} iteration(s): "
            f"{result.message}. Raise max_iter if that was the limit, or scale the data."
        )
        result = replace(result, message=message)
    return Solution(result, attributes | {"loss_": result.losses[-1]}, {})
