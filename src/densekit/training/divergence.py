"""Telling a fit that blew up from one that is merely poor.

A loss that is not finite ends the loop at once. One that stayed finite is judged at the end, on
the very network that would be returned, against the best constant guess.
"""

import math
from dataclasses import replace

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples, SparseRows
from densekit.errors import DivergenceError
from densekit.formulas.arrays import compute
from densekit.formulas.losses import LOGISTIC_LINK, SOFTMAX_LINK, Loss
from densekit.messages import warn
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.operations import loss_formula
from densekit.spec.record import Member
from densekit.training.trainer import Rows, Trainer

_WORSE, _ABSURD = 1.02, 100  # Times the loss of a constant guess.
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
    learning_rate: float = 0.0,
    *,
    full: bool = True,
    standardised: bool = False,
) -> None:
    """Warn if the network's loss is above that of a constant guess.

    After a `full` fit, a loss that is hundreds of times as high is an error. If the rows were
    `standardised` for the user, their size is not given as the cause.
    """
    samples, rows = training
    # A sample settles most cases. It can miss rare targets, so only all the rows can fail a fit.
    sample = _sample(rows)
    for chosen in [sample, rows] if len(sample) < len(rows) else [rows]:
        some = samples.take(chosen)
        reached = float(network_losses(network, loss, some).sum())
        constant = _constant_loss(loss, some)
        if reached <= _WORSE * constant:
            return
    if not constant > 0 or (some.targets == some.targets[0]).all():
        return  # There is no scale to judge a loss by.
    ratio = math.inf if math.isnan(reached) else reached / constant
    cause = _likely_cause(samples.take(sample), loss, learning_rate, standardised)
    message = f"Training ended {ratio:.3g} times worse than a constant guess. {cause}"
    # However rare a class is, the loss of even odds is no sign of divergence.
    harmless = network.architecture.n_outputs if _classifies(loss) else -math.inf
    if full and ratio > _ABSURD and not reached <= harmless:
        raise DivergenceError(message)
    warn(message)


def beats_constant(reached: float, loss: Loss, training: Rows) -> bool:
    """Judge a mean loss that is already known, which saves running the network."""
    samples, rows = training
    targets = replace(samples, inputs=samples.targets[:, :0])  # Copying inputs would take longer.
    return reached <= _WORSE * _constant_loss(loss, targets.take(_sample(rows)))


def _sample(rows: Array) -> Array:
    return rows[:: max(1, len(rows) // _SAMPLE_ROWS)]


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
    y, setting = samples.targets.astype(float), np.array(loss.setting)
    with np.errstate(all="ignore"):
        z = loss.link.argument(outputs.astype(float))
        if y.shape != z.shape:  # Class numbers.
            z, y = np.take_along_axis(z, y.astype(int), axis=1), np.ones_like(y)
        losses: Array = _shares(samples) @ compute(loss_formula(loss), z, y, setting)[0]
    return losses


def _constant_loss(loss: Loss, samples: Samples) -> float:
    """Return about the least mean loss that a constant guess has."""
    y, weights = samples.targets.astype(float), _shares(samples)
    if loss.link.normalised:
        shares = weights @ y if y.shape[1] > 1 else np.bincount(y[:, 0].astype(int), weights)
        return float(-shares[shares > 0] @ np.log(shares[shares > 0]))
    mean = weights @ y
    with np.errstate(all="ignore"):
        guesses = mean, np.median(y, axis=0), np.log(mean), np.log(mean / (1 - mean))
    losses = [_losses_by_output(loss, np.broadcast_to(z, y.shape), samples) for z in guesses]
    return float(np.fmin.reduce(losses).sum())


def _likely_cause(samples: Samples, loss: Loss, learning_rate: float, standardised: bool) -> str:
    inputs, targets = samples.inputs, samples.targets
    largest = np.abs(inputs.values if isinstance(inputs, SparseRows) else inputs).max(initial=0)
    if largest > _LARGE and not standardised:
        return f"The inputs reach {largest:.3g}: scale them first, as StandardScaler does."
    if learning_rate >= 0.1:
        return f"The learning rate, {learning_rate:g}, is probably too high: try 0.001."
    if standardised or _classifies(loss) or 1 / _ORDINARY < np.abs(targets).max() < _ORDINARY:
        return "Train for longer, or try another learning rate."
    return (
        f"The targets have mean {targets.mean():.3g} and spread {targets.std():.3g}: "
        "centre and scale them to about 1, or train for longer."
    )
