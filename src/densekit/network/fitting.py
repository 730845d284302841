"""`MLP.fit`: turns its arguments into samples and a recipe, and runs the training loop."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Loss, LossLike, as_loss
from densekit.formulas.optimizers import Adam, Sgd
from densekit.network.data import checked_samples, usual_loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.baseline import require_sane_loss
from densekit.training.driver import Ending, run
from densekit.training.loop import Fit, KeepBest, Rows, epochs
from densekit.training.schedules import SCHEDULES
from densekit.training.trainer import Recipe, Trainer
from densekit.validation import PRECISIONS, Seed, amount, choice, count, generator, numbers

_RATES = {"adam": 3e-3, "adamw": 3e-3, "sgd": 1e-2}
# What `epochs=None` stands for.
_LEAST_EPOCHS, _LEAST_STEPS = 20, 2000
_ITERATIONS = {"lbfgs": 1000, "lm": 200}
_LEAST_JUDGED_EPOCHS = 10  # A shorter run may well end far worse than a constant guess.


@dataclass(frozen=True)
class FitOptions:
    """The keyword arguments of `MLP.fit`."""

    loss: LossLike | None
    solver: str
    epochs: int | None
    batch_size: int
    learning_rate: float | None
    schedule: str
    momentum: float
    weight_decay: float | None
    alpha: float
    dropout: float
    quantile: float
    delta: float
    sample_weight: Any
    early_stopping: bool
    validation_fraction: float
    X_val: Any
    y_val: Any
    patience: int
    shuffle: bool
    time_limit: float | None
    random_state: Seed
    precision: str | None
    n_jobs: int | None
    device: str


class Fitted(NamedTuple):
    network: Network
    losses: list[float]
    validation_losses: list[float]
    ending: Ending


def fit_network(network: Network, X: Any, y: Any, options: FitOptions) -> Fitted:
    check_n_jobs(options.n_jobs)
    if options.epochs is not None:
        count(options.epochs, "epochs")
    if options.time_limit is not None:
        amount(options.time_limit, "time_limit", zero=False)
    if options.precision is not None:
        dtype = PRECISIONS[choice(options.precision, "precision", PRECISIONS)]
        parameters = {name: values.astype(dtype) for name, values in network.parameters.items()}
        network = Network(network.architecture, parameters)
    y = numbers(y, "y")
    named = options.loss or usual_loss(y, network.architecture)
    loss = as_loss(named, quantile=options.quantile, delta=options.delta)
    samples = checked_samples(network, loss, X, y, options.sample_weight, "")
    in_batches = choice(options.solver, "solver", [*_RATES, "lbfgs", "lm"]) in _RATES
    fitted = (_fit_in_batches if in_batches else _fit_all_at_once)(network, loss, samples, options)
    if fitted.ending is Ending.INTERRUPTED:
        warnings.warn("Training was interrupted; the best weights so far are kept.", stacklevel=3)
    return fitted


def _fit_all_at_once(network: Network, loss: Loss, samples: Samples, options: FitOptions) -> Fitted:
    from densekit.training import lbfgs, levenberg  # They load SciPy.

    unusable = {
        "dropout": options.dropout,
        "weight_decay": options.weight_decay,
        "early_stopping": options.early_stopping,
        "X_val": options.X_val is not None,
        "device": options.solver == "lm" and options.device != "cpu",
    }
    for name, given in unusable.items():
        if given:
            raise InputError(
                f"solver={options.solver!r} cannot use {name}. Leave it out, or use 'adam'."
            )
    shared: dict[str, Any] = {
        "alpha": amount(options.alpha, "alpha"),
        "max_iter": options.epochs or _ITERATIONS[options.solver],
        "time_limit": options.time_limit,
        "n_jobs": options.n_jobs,
    }
    if options.solver == "lm":
        minimum = levenberg.minimise(network, loss, samples, **shared)
        return Fitted(minimum.network, minimum.losses, [], minimum.ending)
    limits = {"tol": 0, "least_gain": 0, "max_fun": 20 * shared["max_iter"]}
    solution = lbfgs.minimise(network, loss, samples, device=options.device, **shared, **limits)
    return Fitted(solution.network, solution.losses[1:], [], solution.ending)


def _fit_in_batches(network: Network, loss: Loss, samples: Samples, options: FitOptions) -> Fitted:
    rng = generator(options.random_state)
    rows, validation = _split(network, loss, samples, options, rng)
    recipe = _recipe(loss, len(rows), options)
    steps_per_epoch = math.ceil(len(rows) / recipe.batch_size)
    n_epochs = options.epochs or max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / steps_per_epoch))
    start = partial(
        Trainer,
        network,
        recipe,
        n_steps=n_epochs * steps_per_epoch,
        seed=int(rng.integers(2**32)),
        sparse=isinstance(samples.inputs, SparseRows),
        device=options.device,
        n_jobs=options.n_jobs,
    )
    patience = count(options.patience, "patience") if options.early_stopping else None
    rule = KeepBest(validation, patience)
    fit = Fit(start, epochs(samples, rows, n_epochs, rng if options.shuffle else None), rule)
    ending = run([fit.work()], time_limit=options.time_limit)
    if ending is Ending.FINISHED and n_epochs >= _LEAST_JUDGED_EPOCHS:
        # An epoch's mean loss lags behind its weights, so the next epoch speaks for them too.
        kept = min(fit.losses[rule.best_round :][:2])
        penalty = recipe.alpha * steps_per_epoch
        require_sane_loss(kept, network, loss, (samples, rows), penalty, recipe.learning_rate)
    return Fitted(fit.network or network, fit.losses, rule.losses, ending)


def _split(
    network: Network, loss: Loss, samples: Samples, options: FitOptions, rng: np.random.Generator
) -> tuple[Array, Rows | None]:
    """Return the rows to train on, and those to validate on."""
    rows = np.arange(len(samples), dtype=np.int64)
    if (options.X_val is None) != (options.y_val is None):
        raise InputError("Pass both X_val and y_val, or neither.")
    if options.X_val is not None:
        given = checked_samples(
            network, loss, options.X_val, numbers(options.y_val, "y_val"), None, "_val"
        )
        if not isinstance(given.inputs, SparseRows):
            require_finite(given.inputs, "X_val", network.dtype)
        return rows, (given, np.arange(len(given), dtype=np.int64))
    if not options.early_stopping:
        return rows, None
    fraction = amount(options.validation_fraction, "validation_fraction", 1, zero=False)
    counted = rng.permutation(rows if samples.weights is None else np.flatnonzero(samples.weights))
    n_held = math.ceil(fraction * len(counted))
    if n_held == len(counted):
        raise InputError(
            f"{len(counted)} row(s) are too few to hold some out. Turn early_stopping off."
        )
    return np.sort(counted[n_held:]), (samples, np.sort(counted[:n_held]))


def _recipe(loss: Loss, n_rows: int, options: FitOptions) -> Recipe:
    solver = options.solver
    rate = _RATES[solver] if options.learning_rate is None else options.learning_rate
    decay = options.weight_decay
    return Recipe(
        loss=loss,
        batch_size=min(count(options.batch_size, "batch_size"), n_rows),
        optimizer=Sgd(amount(options.momentum, "momentum", 1)) if solver == "sgd" else Adam(),
        learning_rate=amount(rate, "learning_rate", zero=False),
        alpha=amount(options.alpha, "alpha"),
        weight_decay=0.01 * (solver == "adamw") if decay is None else amount(decay, "weight_decay"),
        dropout=amount(options.dropout, "dropout", 1),
        schedule=SCHEDULES[choice(options.schedule, "schedule", SCHEDULES)],
        bfloat16=options.precision == "bfloat16",
    )
