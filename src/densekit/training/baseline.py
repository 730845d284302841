"""Telling a fit that blew up, with a loss that is still finite, from one that is merely poor."""

import numpy as np

from densekit.engine.samples import Samples, SparseRows
from densekit.errors import DivergenceError
from densekit.formulas.arrays import compute
from densekit.formulas.losses import LOGISTIC_LINK, SOFTMAX_LINK, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.operations import loss_formula
from densekit.training.loop import Rows

_ABSURD = 100
_LARGE = 100  # Networks start out suited to values of about 1.
_GLANCE = 1000


def constant_loss(loss: Loss, samples: Samples, rows: Array) -> float:
    """Return about the least mean loss that a constant guess has on these rows."""
    y = samples.targets[rows].astype(float)
    weights = np.ones(len(y)) if samples.weights is None else samples.weights[rows].astype(float)
    weights /= weights.sum() or 1
    if loss.link.normalised:
        shares = weights @ y if y.shape[1] > 1 else np.bincount(y[:, 0].astype(int), weights)
        return float(-shares[shares > 0] @ np.log(shares[shares > 0]))
    mean = weights @ y
    with np.errstate(all="ignore"):
        guesses = mean, np.median(y, axis=0), np.log(mean), np.log(mean / (1 - mean))
        values = [
            weights @ compute(loss_formula(loss), guess + 0 * y, y, np.array(loss.setting))[0]
            for guess in guesses
        ]
    return float(np.fmin.reduce(values).sum())


def require_sane_loss(
    reached: float, start: Network, loss: Loss, training: Rows, alpha: float, learning_rate: float
) -> None:
    """Raise an error if the mean loss `reached` is hundreds of times a constant guess's.

    `reached` includes ½ alpha Σ w² / Σ weight, and `start` is the network before training.
    """
    samples, rows = training
    if alpha:  # A strong penalty on weights of the size that they started with is no fault.
        weights = (v for name, v in start.parameters.items() if name.endswith(".weights"))
        squares = sum(float(np.vdot(values, values)) for values in weights)
        reached -= 0.5 * alpha * squares / abs(samples.total_weight(rows) or 1)
    classifies = loss.link in (LOGISTIC_LINK, SOFTMAX_LINK)
    if classifies and reached <= start.architecture.n_outputs:
        return  # Nor is about the loss of even odds, however rare a class is.
    glance = rows[:: max(1, len(rows) // _GLANCE)]
    if reached <= _ABSURD * constant_loss(loss, samples, glance):
        return
    # A glance can miss rare targets. If all are equal, there is no scale to judge a loss by.
    constant = constant_loss(loss, samples, rows)
    if (
        not 0 < _ABSURD * constant < reached
        or (samples.targets[rows] == samples.targets[rows[0]]).all()
    ):
        return
    inputs = (
        samples.inputs.values if isinstance(samples.inputs, SparseRows) else samples.inputs[glance]
    )
    largest, targets = np.abs(inputs).max(initial=0), samples.targets[glance]
    if largest > _LARGE:
        cause = f"The inputs reach {largest:.3g}: scale them first, as StandardScaler does."
    elif learning_rate >= 0.1:
        cause = f"The learning rate, {learning_rate:g}, is probably too high: try 0.001."
    elif classifies:
        cause = "Lower the learning rate, or scale the inputs as StandardScaler does."
    else:
        cause = (
            f"The targets have mean {targets.mean():.3g} and spread {targets.std():.3g}: "
            "centre and scale them to about 1, or train for longer."
        )
    raise DivergenceError(
        f"Training ended {reached / constant:.3g} times worse than a constant guess. {cause}"
    )
