"""Fitting slopes as well as values, or Sobolev training (Czarnecki et al., 2017).

An error in a slope, times a length along its input, is an error in the output's units. So one
length for each input weighs slopes against values, whatever the units.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples, checked_gradients
from densekit.errors import InputError
from densekit.formulas.arrays import compute
from densekit.formulas.losses import AbsoluteError, Huber, Loss, SquaredError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.operations import SobolevLoss
from densekit.spec.record import Member
from densekit.training.slopes import SlopeSamples

_LOSSES = SquaredError, AbsoluteError, Huber
_SHORTEST = 1 / 16  # Of an input's spread. Values that hardly vary must not silence usual slopes.


def with_gradients(samples: Samples, gradients: Any, loss: Loss, used: dict[str, Any]) -> Samples:
    """Check a user's gradients. `used` says which of the options that rule them out are set."""
    if not isinstance(loss, _LOSSES):
        raise InputError(
            f"gradients cannot be used with loss={loss.name!r}, which cannot compare slopes. Use "
            "loss='squared_error', 'absolute_error' or 'huber'."
        )
    if samples.is_sparse:
        raise InputError("gradients cannot be used with a sparse X. Pass X.toarray().")
    if names := [name for name, is_set in used.items() if is_set]:
        raise InputError(f"gradients cannot be used with {names[0]}. Leave one of them out.")
    shape = *samples.targets.shape, samples.inputs.shape[1]
    return replace(samples, gradients=checked_gradients(gradients, shape, samples.targets.dtype))


def _spreads(sample: Samples) -> Array:
    inputs = np.asarray(sample.inputs, float)
    return np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)


def _rises(sample: Samples) -> Array:
    """Return how far each slope carries its output over its input's spread. Unknown ones are 0."""
    assert sample.gradients is not None
    return np.asarray(np.fmax(abs(sample.gradients), 0) * _spreads(sample))


def least_spreads(sample: Samples) -> Array | float:
    """Return the least that each output can be taken to vary by, given its usual slopes."""
    if sample.gradients is None:
        return 0.0
    steepest = _rises(sample).max(axis=2).T
    return np.array([_SHORTEST * np.median(own[own > 0]) if own.any() else 0 for own in steepest])


def sobolev_loss(loss: Loss, sample: Samples) -> SobolevLoss:
    """Choose lengths with which a constant guess loses as much on the slopes as on the values.

    Each is the same share of its input's spread, so an input that has no effect gains no weight.
    """
    power, y = 2 if isinstance(loss, SquaredError) else 1, sample.targets.astype(float)
    of_values = (abs(y - y.mean(axis=0)) ** power).mean(axis=0)
    of_values = np.maximum(of_values, least_spreads(sample) ** power).sum()
    of_slopes = (_rises(sample) ** power).sum() / len(y)
    share = (of_values / of_slopes) ** (1 / power) if of_slopes > of_values else 1
    lengths = share * _spreads(sample)
    return SobolevLoss(loss.setting, inner=loss, lengths=tuple(lengths.tolist()))


def slope_losses(network: Network, loss: Loss, samples: Samples) -> Array | float:
    """Return the slopes' part of each output's mean loss."""
    if samples.gradients is None or not isinstance(loss, SobolevLoss):
        return 0.0
    slopes = Runner([Member(network)], network.dtype).jacobian(samples.inputs, 1).astype(float)
    given = samples.gradients, np.array(loss.setting), np.array(loss.lengths)
    losses = compute(loss.of_slopes(), slopes, *given)[0].sum(axis=2)
    return np.asarray(np.average(losses, axis=0, weights=samples.weights))


def observations(samples: Samples, loss: Loss) -> Samples:
    """Return Levenberg-Marquardt's rows: one for each value, and one for each slope."""
    if samples.gradients is None or not isinstance(loss, SobolevLoss):
        return samples
    slopes = samples.gradients * np.array(loss.lengths)
    # NaN would drop a slope for every output. The loss passes over infinity, one output at a time.
    unknown = np.isnan(slopes)
    slopes[unknown & ~unknown.all(axis=1, keepdims=True)] = np.inf
    rows = SlopeSamples.of_gradients(samples, slopes)
    return replace(rows, terms=rows.terms * [1, *loss.lengths])
