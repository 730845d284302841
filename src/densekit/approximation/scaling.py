"""Maps between the user's units and values of size about 1, and the layers that compute them.

A column that spans decades goes through asinh(value / knee), which is straight below the knee and
a logarithm above it. Unlike a logarithm it is defined everywhere, and one layer of it can take the
logarithm of some columns and leave the others as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from densekit.formulas import Value, exp, log1p, select, sqrt, tanh
from densekit.formulas.activations import as_activation
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays

_FAR = 100  # In units of scale. Beyond, folding a centre into a bias would cost too many digits.
_STRAIGHT = 2.0**-17  # Up to here, asinh and sinh are straight to 1e-11.
_LOG_KNEE = 1e-3  # A knee at this share of the least value leaves a logarithm.


def _asinh(z: Value) -> Value:
    size = select(z < 0, -z, z)
    result = log1p(size + size * (size / (1 + sqrt(1 + size * size))))
    return select(z < 0, -result, result)


def _sinh(z: Value) -> Value:
    return tanh(z) * (exp(z) + exp(-z)) / 2  # A difference would lose the small values.


ASINH, SINH = as_activation(_asinh), as_activation(_sinh)


@dataclass(frozen=True, eq=False)
class WarpedScaling:
    """(warped − centre) / scale for each column. A knee of zero leaves the column unwarped."""

    knee: Array
    centre: Array
    scale: Array

    @classmethod
    def standardising(cls, values: Array, knee: Array) -> Self:
        warped = _warped(values, knee)
        centre = np.where(np.ptp(warped, axis=0), warped.mean(axis=0), warped[0])
        size = abs(warped - centre).max(axis=0)  # Squares of the values themselves may overflow.
        spread = size * ((warped - centre) / np.where(size, size, 1)).std(axis=0)
        return cls(knee, centre, np.where(spread, spread, 1))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*np.hstack([[part.knee, part.centre, part.scale] for part in parts]))

    def __call__(self, values: Array) -> Array:
        scaled: Array = (_warped(values, self.knee) - self.centre) / self.scale
        return scaled

    def __getitem__(self, columns: Any) -> "WarpedScaling":
        return WarpedScaling(self.knee[columns], self.centre[columns], self.scale[columns])

    def restored(self, scaled: Array) -> Array:
        """Return the values that scale to these."""
        warped = self.centre + self.scale * scaled
        return np.where(self.knee, self.knee * np.sinh(np.where(self.knee, warped, 0)), warped)

    def slopes(self, values: Array) -> Array:
        """Return how far each value moves for a unit of its scaled form."""
        slopes: Array = self.scale * np.where(self.knee, np.hypot(self.knee, values), 1)
        return slopes


def log_knees(values: Array) -> Array:
    """Return knees that take the logarithm of each column of one sign, and zero for the others."""
    one_sign = (values > 0).all(axis=0) | (values < 0).all(axis=0)
    return np.where(one_sign, _LOG_KNEE * abs(values).min(axis=0), 0)


def _warped(values: Array, knee: Array) -> Array:
    return np.where(knee, np.arcsinh(values / np.where(knee, knee, 1)), values)


def in_user_units(
    layers: Sequence[LayerArrays],
    inputs: WarpedScaling,
    outputs: WarpedScaling,
    picks: Array | None = None,
) -> list[LayerArrays]:
    """Wrap a network of scaled values, whose last layer is linear, in the two scalings.

    `picks` is a matrix of zeros and ones that copies the user's columns to those of `inputs`.
    """
    picks = np.eye(len(inputs.knee)) if picks is None else picks
    *front, scale_inputs = _scaling_layers(inputs, picks)
    layers = [layers[0].after(scale_inputs), *layers[1:]]
    scale_outputs, *back = _unscaling_layers(outputs)
    return [*front, *layers[:-1], scale_outputs.after(layers[-1]), *back]


def _scaling_layers(scaling: WarpedScaling, picks: Array) -> list[LayerArrays]:
    """The last layer is linear."""
    knee, centre, scale = scaling.knee, scaling.centre, scaling.scale
    warped = knee > 0
    offset = np.where(warped, 0, centre)
    front = []
    if (abs(offset) > _FAR * scale).any():
        front, picks, offset = [LayerArrays(picks, -offset)], np.eye(len(knee)), 0 * offset
    if not warped.any():
        return [*front, LayerArrays(picks / scale, -offset / scale)]
    gain = 1 / np.where(warped, knee, scale / _STRAIGHT)
    last = LayerArrays(np.diag(1 / np.where(warped, scale, _STRAIGHT)), -centre / scale * warped)
    return [*front, LayerArrays(picks * gain, -offset * gain, ASINH), last]


def _unscaling_layers(scaling: WarpedScaling) -> list[LayerArrays]:
    knee, centre, scale = scaling.knee, scaling.centre, scaling.scale
    warped = knee > 0
    if not warped.any():
        return [LayerArrays(np.diag(scale), centre)]
    return [
        LayerArrays(np.diag(np.where(warped, scale, _STRAIGHT)), centre * warped, SINH),
        LayerArrays(np.diag(np.where(warped, knee, scale / _STRAIGHT)), centre * ~warped),
    ]
