"""Telling a fit that blew up from one that is merely poor.

A loss that is not finite ends the loop at once. One that stayed finite is judged at the end, on
the very network that would be returned, against the best constant guess.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples, SparseRows
from densekit.errors import DivergenceError
from densekit.formulas.arrays import compute
from densekit.formulas.losses import (
    IDENTITY_LINK,
    LOGISTIC_LINK,
    SOFTMAX_LINK,
    CustomLoss,
    Loss,
    Quantile,
    SquaredError,
)
from densekit.messages import warn
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.operations import loss_formula
from densekit.spec.record import Member
from densekit.training.trainer import Rows, Trainer

_WORSE, _UNSTABLE, _ABSURD = 1.02, 3, 100  # Times the loss of a constant guess.
_LEAST_GAIN = 0.02  # Of the way from a constant guess's loss to a perfect one's. Less is none.
_WILD = 0.05  # The share of the rows that may be outliers.
_TINY = 1e-12  # Keeps the logarithms of perfect predictions finite.
_LARGE = 100  # Networks start out suited to values of about 1.
_ORDINARY = 10  # Targets within this factor of 1 need no scaling.
_SAMPLE_ROWS = 1000
_FULL_ITERATIONS = 50
_FEW_ITERATIONS, _MANY_STEPS = 10, 1000  # On a large table, fewer iterations make a full fit.


def diverged(trainer: Trainer, symptom: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {symptom} by step {trainer.step:,}. The learning rate "
        f"({trainer.learning_rate:g}) may be too high, or the inputs or targets too large. "
        "Lower the rate, or scale them to a spread of about 1."
    )


def is_full_fit(n_iterations: int, n_batches: int = 1) -> bool:
    """Whether a fit is long enough to be judged. A shorter one is meant to end early."""
    many_steps = n_iterations >= _FEW_ITERATIONS and n_iterations * n_batches >= _MANY_STEPS
    return n_iterations >= _FULL_ITERATIONS or many_steps


def check_against_constant(
    network: Network,
    loss: Loss,
    training: Rows,
    curve: Sequence[float],
    learning_rate: float = 0.0,
    *,
    full: bool = True,
    remedy: str | None = "scale them first, as StandardScaler does",
) -> None:
    """Warn if the network's loss is no lower than that of a constant guess, or barely so.

    `curve` has each epoch's mean training loss. After a `full` fit, a loss that is hundreds of
    times as high is an error. `remedy` is for rows of an awkward size, or None if they were
    standardised for the user.
    """
    samples, rows = training
    # A few rows may carry all the loss, so every row counts. The inputs are too large to copy yet.
    known = replace(samples, inputs=samples.targets[:, :0]).take(rows)
    constant, room = _constant_guess(loss, known)
    enough, sample = constant - _LEAST_GAIN * room, rows[:: max(1, len(rows) // _SAMPLE_ROWS)]
    # The last epoch has met every row, and a sample shows whether its last steps undid that.
    is_plain = bool(curve) and curve[-1] <= enough
    if is_plain and (not full or has_learnt(network, loss, samples.take(sample))):
        return
    reached = float(network_losses(network, loss, samples.take(rows)).sum())
    targets = known.targets[_shares(known) != 0]
    if reached <= enough or not constant > 0 or (targets == targets[:1]).all():
        return  # The fit is good, or there is no scale to judge a loss by.
    ratio = math.inf if math.isnan(reached) else reached / constant
    # However rare a class is, the loss of even odds is no sign of divergence.
    is_harmless = _classifies(loss) and reached <= network.architecture.n_outputs
    is_unstable = ratio > _UNSTABLE and not is_harmless
    cause = _likely_cause(samples.take(sample), loss, learning_rate, remedy, is_unstable)
    if ratio <= _WORSE:
        warn(
            f"Training ended no better than a constant guess, to within {_LEAST_GAIN:.0%}. {cause}"
        )
        return
    message = f"Training ended {ratio:.3g} times worse than a constant guess. {cause}"
    if full and ratio > _ABSURD and not is_harmless:
        raise DivergenceError(message)
    warn(message)


def has_learnt(network: Network, loss: Loss, samples: Samples) -> bool:
    """Whether the network's loss on these rows is below that of a constant guess."""
    constant, room = _constant_guess(loss, samples)
    return bool(network_losses(network, loss, samples).sum() <= constant - _LEAST_GAIN * room)


def _classifies(loss: Loss) -> bool:
    return loss.link in (LOGISTIC_LINK, SOFTMAX_LINK)


def _shares(samples: Samples) -> Array:
    weights = np.ones(len(samples)) if samples.weights is None else samples.weights.astype(float)
    return weights / (weights.sum() or 1)


def mean_loss(loss: Loss, outputs: Array, samples: Samples) -> float:
    return float(_losses_by_output(loss, outputs, samples).sum())


def network_losses(network: Network, loss: Loss, samples: Samples) -> Array:
    """Return each output's mean loss, in float64."""
    outputs = Runner([Member(network)], network.dtype)(samples.inputs, 1)
    return _losses_by_output(loss, outputs, samples)


def _losses_by_output(loss: Loss, outputs: Array, samples: Samples) -> Array:
    """Return the mean loss of each column of raw outputs, in float64."""
    with np.errstate(all="ignore"):
        losses: Array = _shares(samples) @ _losses(loss, outputs, samples.targets.astype(float))
    return losses


def _losses(loss: Loss, outputs: Array, y: Array) -> Array:
    """Return the loss of each target. One row of raw outputs stands for all."""
    z = loss.link.argument(np.atleast_2d(outputs).astype(float))
    z = np.broadcast_to(z, (len(y), z.shape[1]))
    if y.shape != z.shape:  # Class numbers.
        z, y = np.take_along_axis(z, y.astype(int), axis=1), np.ones_like(y)
    return compute(loss_formula(loss), z, y, np.array(loss.setting))[0]


@np.errstate(all="ignore")
def _constant_guess(loss: Loss, samples: Samples) -> tuple[float, float]:
    """Return about the least mean loss of a constant guess, and the room to improve on it.

    The room ends at the loss of perfect predictions, which need not be 0. A few wild targets,
    which a robust loss is right to miss, add little to it.
    """
    y, weights = samples.targets.astype(float), _shares(samples)
    if loss.link.normalised and y.shape[1] == 1:  # Class numbers.
        shares = np.bincount(y[:, 0].astype(int), weights, minlength=2)
        guesses, least = [np.log(shares.clip(_TINY))], np.zeros_like(y)
    elif loss.link.normalised:
        guesses, least = [np.log((weights @ y).clip(_TINY))], -y * np.log(y.clip(_TINY))
    else:
        guesses = _raw_outputs(loss, weights @ y)
        if not isinstance(loss, SquaredError):
            level = loss.setting if isinstance(loss, Quantile) else 0.5
            quantiles = np.quantile(y, level, axis=0)
            guesses.insert(0, quantiles.diagonal() if quantiles.ndim > 1 else quantiles)
        least = np.fmin.reduce([_losses(loss, z, y) for z in _raw_outputs(loss, y)])
    tried = np.array([_losses(loss, z, y) for z in guesses])
    best = np.nan_to_num(weights @ tried, nan=np.inf).argmin(axis=0)
    losses = np.take_along_axis(tried, best[None, None], axis=0)[0].sum(axis=1)
    rooms = (losses - least.sum(axis=1)).clip(0)
    return float(weights @ losses), float(weights @ rooms.clip(0, np.quantile(rooms, 1 - _WILD)))


def _raw_outputs(loss: Loss, y: Array) -> list[Array]:
    """Return the outputs that predict y, if a loss takes them for y, its logarithm or its logit."""
    if loss.link == IDENTITY_LINK and not isinstance(loss, CustomLoss):
        return [y]
    share = y.clip(_TINY, 1 - _TINY)
    return [y, np.log(y.clip(_TINY)), np.log(share / (1 - share))]


def _likely_cause(
    samples: Samples, loss: Loss, learning_rate: float, remedy: str | None, is_unstable: bool
) -> str:
    inputs, targets = samples.inputs, samples.targets
    largest = np.abs(inputs.values if isinstance(inputs, SparseRows) else inputs).max(initial=0)
    if largest > _LARGE and remedy:
        return f"The inputs reach {largest:.3g}: {remedy}."
    if learning_rate >= 0.1:
        return f"The learning rate, {learning_rate:g}, is probably too high: try 0.001."
    if remedy and not (_classifies(loss) or 1 / _ORDINARY < np.abs(targets).max() < _ORDINARY):
        mean, spread = targets.mean(), targets.std()
        return f"The targets have mean {mean:.3g} and spread {spread:.3g}: {remedy}."
    if is_unstable:
        return "The steps may be unstable: try a lower learning rate, or the solver's defaults."
    return "Train for longer, try another learning rate, or check that X can predict y."
