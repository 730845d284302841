"""Chooses the loss for a network's targets, and checks the rows and targets against it."""

from dataclasses import replace
from typing import Any

import numpy as np

from densekit.engine.samples import Samples, require_finite
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, Logistic
from densekit.formulas.losses import EXP_LINK, LOGISTIC_LINK, LOSSES, Loss, as_loss
from densekit.network.options import LossOptions
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.record import Member
from densekit.validation import (
    check_sample_weight,
    check_some_weight,
    numbers,
)


def loss_and_network(model: Member, y: Array, options: LossOptions) -> tuple[Loss, Network]:
    """Return the loss, and the network whose outputs it takes. That shares the model's arrays.

    A cross-entropy applies the logistic function or the softmax itself, and so takes the network
    without it.
    """
    network, architecture = model.network, model.network.architecture
    *hidden, last = architecture.layers
    named = options.loss or _usual_loss(y, model)
    loss = as_loss(named, quantile=options.quantile, delta=options.delta)
    if model.link.normalised and not loss.link.normalised:
        raise InputError(
            f"A softmax output is fitted by cross_entropy, not by loss={loss.name!r}. For any "
            "other loss, give its gradient to partial_fit as output_gradient."
        )
    if isinstance(last.activation, Logistic) and loss.link.normalised:
        raise InputError(
            "cross_entropy would squash a logistic output twice. Use output_activation='softmax', "
            "or loss='binary_cross_entropy'."
        )
    if isinstance(last.activation, Logistic) and loss.link == LOGISTIC_LINK:
        layers = (*hidden, replace(last, activation=ACTIVATIONS["identity"]))
        network = Network(replace(architecture, layers=layers), network.parameters)
    return loss, network


def _usual_loss(y: Array, model: Member) -> str:
    architecture = model.network.architecture
    output = architecture.layers[-1].activation.name
    if output == "logistic":
        return "binary_cross_entropy"
    if model.link.normalised or _holds_class_numbers(y, architecture):
        return "cross_entropy"
    return "binary_cross_entropy" if y.dtype == bool and output == "identity" else "squared_error"


def _holds_class_numbers(y: Array, architecture: Architecture) -> bool:
    return y.shape[1:] in ((), (1,)) and architecture.n_outputs > 1 and y.dtype.kind in "biu"


def checked_samples(
    network: Network, loss: Loss, X: Any, y: Array, weights: Any, suffix: str = ""
) -> Samples:
    """Check rows against the network and its loss. Errors add `suffix` to X's and y's names."""
    n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
    if not is_sparse(X):
        X = numbers(X, f"X{suffix}")
        X = X[:, None] if X.ndim == 1 and n_inputs == 1 else X
    if X.ndim != 2 or X.shape[1] != n_inputs or not X.shape[0]:
        raise InputError(
            f"X{suffix} has shape {X.shape}. Give one or more rows of {n_inputs} inputs."
        )
    y = y[:, None] if y.ndim == 1 else y
    if loss.link == LOGISTIC_LINK and _holds_class_numbers(y, network.architecture):
        check_targets(y, LOSSES["cross_entropy"], n_outputs, f"y{suffix}")
        y = y == np.arange(n_outputs)  # Each class against the rest.
    numbered = loss.link.normalised and y.shape[1:] == (1,)
    if y.shape != (X.shape[0], 1 if numbered else n_outputs):
        raise InputError(
            f"y{suffix} has shape {y.shape}, but {X.shape[0]} rows of {n_outputs} output(s) need "
            f"{(X.shape[0], n_outputs)}, or class numbers with loss='cross_entropy'."
        )
    if weights is not None:
        weights = check_sample_weight(weights, X.shape[0])
        check_some_weight(weights)
    samples = Samples.of(X, y, weights, network.dtype)
    check_targets(samples.targets, loss, n_outputs, f"y{suffix}")
    return samples


def checked_gradient(
    gradient: Array, leading: tuple[int, ...], n_outputs: int, name: str, dtype: np.dtype[Any]
) -> Array:
    """Return a gradient at the outputs as (rows, outputs). `leading` is the shape of X's rows."""
    shape = (*leading, n_outputs)
    if gradient.shape != shape and (n_outputs > 1 or gradient.shape != leading):
        raise InputError(f"{name} has shape {gradient.shape}. Give the outputs' shape, {shape}.")
    gradient = gradient.reshape(-1, n_outputs)
    require_finite(gradient, name, dtype)
    return gradient


def check_targets(y: Array, loss: Loss, n_outputs: int, name: str) -> None:
    if loss.link.normalised and n_outputs == 1:
        raise InputError("cross_entropy needs an output per class. Use binary_cross_entropy.")
    if loss.link.normalised and y.shape[1] == 1:
        wrong = (y < 0) | (y >= n_outputs) | (y % 1 != 0)
        rule = f"class numbers from 0 to {n_outputs - 1}"
    elif loss.link.normalised:
        wrong = (y < 0) | (abs(y.sum(1, keepdims=True) - 1) > 1e-3)
        rule = "probabilities that sum to 1"
    elif loss.link is LOGISTIC_LINK:
        wrong, rule = (y < 0) | (y > 1), "targets from 0 to 1"
    elif loss.link is EXP_LINK:
        wrong, rule = y < 0, "targets of 0 or more"
    else:
        return
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}, row {row} holds {y[row, column]:g}, but {loss.name} needs {rule}."
        )
