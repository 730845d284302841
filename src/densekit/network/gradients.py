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
_SHORTEST = 1 / 16  # Of an input's spread. Values that hardly vary must not silence the slopes.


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


def _spreads_and_rises(sample: Samples) -> tuple[Array, Array]:
    """Return each input's spread, and how far each output's slopes carry it over those."""
    assert sample.gradients is not None
    inputs = np.asarray(sample.inputs, float)
    spreads = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
    n_known = np.maximum((~np.isnan(sample.gradients)).sum(axis=0), 1)
    sizes = np.nansum(abs(sample.gradients), axis=0, dtype=float) / n_known
    return spreads, np.linalg.norm(sizes * spreads, axis=1)


def least_spreads(sample: Samples) -> Array | float:
    """Return the least that each output can be taken to vary by, given its slopes."""
    return 0.0 if sample.gradients is None else _SHORTEST * _spreads_and_rises(sample)[1]


def sobolev_loss(loss: Loss, sample: Samples) -> SobolevLoss:
    """Choose lengths with which all the slopes together count about as much as the values.

    Each is the same share of its input's spread, so an input that has no effect gains no weight.
    """
    (spreads, rises), y = _spreads_and_rises(sample), sample.targets.astype(float)
    variation = np.linalg.norm(abs(y - y.mean(axis=0)).mean(axis=0))
    share = np.clip(variation / np.linalg.norm(rises), _SHORTEST, 1) if rises.any() else 1
    return SobolevLoss(loss.setting, inner=loss, lengths=tuple((share * spreads).tolist()))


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
