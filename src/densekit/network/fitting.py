"""`MLP.fit`: turns its arguments into samples and a recipe, and runs the training loop."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Loss, LossLike, as_loss
from densekit.formulas.optimizers import Adam, Sgd
from densekit.messages import warn
from densekit.network.data import checked_samples, usual_loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.training.divergence import check_against_constant, is_full_fit
from densekit.training.driver import Ending
from densekit.training.loop import Fit, TrainResult, epochs
from densekit.training.schedules import SCHEDULES
from densekit.training.stopping import EarlyStopping
from densekit.training.trainer import Recipe, Rows, Trainer
from densekit.validation import (
    PRECISIONS,
    Seed,
    amount,
    choice,
    count,
    generator,
    has_validation_rows,
    numbers,
)

_RATES = {"adam": 3e-3, "adamw": 3e-3, "sgd": 1e-2}
# What `epochs=None` stands for.
_LEAST_EPOCHS, _LEAST_STEPS = 20, 2000
_ITERATIONS = {"lbfgs": 1000, "lm": 200}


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


def fit_network(network: Network, X: Any, y: Any, options: FitOptions) -> TrainResult:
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
        warn("Training was interrupted; the best weights so far are kept.")
    return fitted


def _fit_all_at_once(
    network: Network, loss: Loss, samples: Samples, options: FitOptions
) -> TrainResult:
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
        result = levenberg.minimise(network, loss, samples, **shared)
    else:
        limits = {"tol": 0, "least_gain": 0, "max_fun": 20 * shared["max_iter"]}
        result = lbfgs.minimise(network, loss, samples, device=options.device, **shared, **limits)
        result = replace(result, losses=result.losses[1:])
    if result.ending is Ending.FINISHED and is_full_fit(shared["max_iter"]):
        check_against_constant(result.network, loss, (samples, np.arange(len(samples))))
    return result


def _fit_in_batches(
    network: Network, loss: Loss, samples: Samples, options: FitOptions
) -> TrainResult:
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
    patience = count(options.patience, "patience") if options.early_stopping else math.inf
    rule = EarlyStopping(validation, patience) if validation else None
    fit = Fit(start, epochs(samples, rows, n_epochs, rng if options.shuffle else None), rule)
    result = fit.run(network, options.time_limit)
    if result.ending is Ending.FINISHED and is_full_fit(n_epochs, steps_per_epoch):
        check_against_constant(result.network, loss, (samples, rows), recipe.learning_rate)
    return result


def _split(
    network: Network, loss: Loss, samples: Samples, options: FitOptions, rng: np.random.Generator
) -> tuple[Array, Rows | None]:
    """Return the rows to train on, and those to validate on."""
    rows = np.arange(len(samples), dtype=np.int64)
    if has_validation_rows(options.X_val, options.y_val):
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
