"""`MLP.fit`: turns its arguments into samples and a recipe, and runs the training loop."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import LOSSES, Loss, LossLike, as_loss
from densekit.formulas.optimizers import Adam, Sgd
from densekit.network.arguments import Seed, amount, choice, count, generator, numbers
from densekit.spec.architecture import Architecture, Array, Network
from densekit.training.baseline import require_sane_loss
from densekit.training.driver import Ending, run
from densekit.training.loop import Fit, KeepBest, Rows, epochs
from densekit.training.schedules import SCHEDULES
from densekit.training.trainer import Recipe, Trainer

_RATES = {"adam": 3e-3, "adamw": 3e-3, "sgd": 1e-2}
_LEAST_EPOCHS, _LEAST_STEPS = 20, 2000  # What `epochs=None` stands for.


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
    n_jobs: int | None
    device: str


class Fitted(NamedTuple):
    network: Network
    losses: list[float]
    validation_losses: list[float]


def fit_network(network: Network, X: Any, y: Any, options: FitOptions) -> Fitted:
    check_n_jobs(options.n_jobs)
    y = numbers(y, "y")
    loss = as_loss(
        options.loss or _usual_loss(y, network.architecture),
        quantile=options.quantile,
        delta=options.delta,
    )
    samples = _samples(network, loss, X, y, options.sample_weight, "")
    rng = generator(options.random_state)
    rows, validation = _split(network, loss, samples, options, rng)
    recipe = _recipe(loss, len(rows), options)
    steps_per_epoch = math.ceil(len(rows) / recipe.batch_size)
    usual_epochs = max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / steps_per_epoch))
    n_epochs = usual_epochs if options.epochs is None else count(options.epochs, "epochs")
    seed = int(rng.integers(2**32))

    def start() -> Trainer:
        return Trainer(
            network,
            recipe,
            n_steps=n_epochs * steps_per_epoch,
            seed=seed,
            sparse=isinstance(samples.inputs, SparseRows),
            device=options.device,
            n_jobs=options.n_jobs,
        )

    rule = KeepBest(
        validation, count(options.patience, "patience") if options.early_stopping else None
    )
    fit = Fit(start, epochs(samples, rows, n_epochs, rng if options.shuffle else None), rule)
    time_limit = (
        None if options.time_limit is None else amount(options.time_limit, "time_limit", zero=False)
    )
    ending = run([fit.work()], time_limit=time_limit)
    if ending is Ending.INTERRUPTED:
        warnings.warn("Training was interrupted; the best weights so far are kept.", stacklevel=3)
    elif ending is Ending.FINISHED and n_epochs >= _LEAST_EPOCHS // 2:
        # An epoch's mean loss lags behind its weights, so the next epoch speaks for them too.
        kept = min(fit.losses[rule.best_round :][:2])
        require_sane_loss(kept, loss, (samples, rows), recipe.learning_rate)
    return Fitted(fit.network or network, fit.losses, rule.losses)


def _usual_loss(y: Array, architecture: Architecture) -> str:
    if y.shape[1:] in ((), (1,)) and architecture.n_outputs > 1 and y.dtype.kind in "biu":
        return "cross_entropy"
    raw = architecture.layers[-1].activation.name == "identity"
    return "binary_cross_entropy" if y.dtype == bool and raw else "squared_error"


def _samples(network: Network, loss: Loss, X: Any, y: Array, weights: Any, suffix: str) -> Samples:
    """`suffix` completes the arguments' names in errors."""
    n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
    if not hasattr(X, "tocsr"):
        X = numbers(X, f"X{suffix}")
        X = X[:, None] if X.ndim == 1 and n_inputs == 1 else X
    if X.ndim != 2 or X.shape[1] != n_inputs or not X.shape[0]:
        raise InputError(
            f"X{suffix} has shape {X.shape}. Give one or more rows of {n_inputs} inputs."
        )
    y = y[:, None] if y.ndim == 1 else y
    numbered = loss.link.normalised and y.shape[1:] == (1,)
    if y.shape != (X.shape[0], 1 if numbered else n_outputs):
        raise InputError(
            f"y{suffix} has shape {y.shape}, but {X.shape[0]} rows of {n_outputs} output(s) need "
            f"{(X.shape[0], n_outputs)}, or class numbers with loss='cross_entropy'."
        )
    if weights is not None:
        weights = numbers(weights, "sample_weight")
        if (weights < 0).any() or not weights.any():
            raise InputError("sample_weight must have no negative value, and some above zero.")
    samples = Samples.of(X, y, weights, network.dtype)
    _check_targets(samples.targets, loss, n_outputs, f"y{suffix}")
    return samples


def _check_targets(y: Array, loss: Loss, n_outputs: int, name: str) -> None:
    if loss.link.normalised and n_outputs == 1:
        raise InputError("cross_entropy needs an output per class. Use binary_cross_entropy.")
    if loss.link.normalised and y.shape[1] == 1:
        wrong, rule = (
            (y < 0) | (y >= n_outputs) | (y % 1 != 0),
            f"class numbers from 0 to {n_outputs - 1}",
        )
    elif loss.link.normalised:
        wrong, rule = (
            (y < 0) | (abs(y.sum(1, keepdims=True) - 1) > 1e-3),
            "probabilities that sum to 1",
        )
    elif loss == LOSSES["binary_cross_entropy"]:
        wrong, rule = (y < 0) | (y > 1), "targets from 0 to 1"
    elif loss == LOSSES["poisson"]:
        wrong, rule = y < 0, "targets of 0 or more"
    else:
        return
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}, row {row} holds {y[row, column]:g}, but {loss.name} needs {rule}."
        )


def _split(
    network: Network, loss: Loss, samples: Samples, options: FitOptions, rng: np.random.Generator
) -> tuple[Array, Rows | None]:
    """Return the rows to train on, and those to validate on."""
    rows = np.arange(len(samples), dtype=np.int64)
    if (options.X_val is None) != (options.y_val is None):
        raise InputError("Pass both X_val and y_val, or neither.")
    if options.X_val is not None:
        given = _samples(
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
    solver = choice(options.solver, "solver", _RATES)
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
    )
