"""Checks the rows and targets that `MLP.fit` is given."""

from typing import Any

import numpy as np

from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.losses import LOSSES, Loss
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.validation import check_sample_weight, check_some_weight, numbers


def usual_loss(y: Array, architecture: Architecture) -> str:
    if y.shape[1:] in ((), (1,)) and architecture.n_outputs > 1 and y.dtype.kind in "biu":
        return "cross_entropy"
    raw = architecture.layers[-1].activation.name == "identity"
    return "binary_cross_entropy" if y.dtype == bool and raw else "squared_error"


def checked_samples(
    network: Network, loss: Loss, X: Any, y: Array, weights: Any, suffix: str
) -> Samples:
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
        weights = check_sample_weight(weights, X.shape[0])
        check_some_weight(weights)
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
