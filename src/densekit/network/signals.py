"""A value part of the way through a network, and how each further operation builds layers from it.

An import follows another library's operations one by one. Scalings are folded into the weights
beside them, and all that is done to single values between two products becomes one activation.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.fork_safe import cached_property
from densekit.formulas.activations import ACTIVATIONS, CustomActivation
from densekit.formulas.expression import Value, trace
from densekit.spec.arrays import Array
from densekit.spec.details import Scaling
from densekit.spec.editing import LayerArrays

Layers = tuple[LayerArrays, ...]

_SUM = Value("input")  # A unit's weighted sum, as the input of a formula.
_BUILT_IN = {trace(activation.value): activation for activation in ACTIVATIONS.values()}


@dataclass(frozen=True, eq=False)
class Signal:
    """gain · value + shift for each unit, where `value` is a formula of the last layer's sums.

    With no layers yet, the sums are the network's inputs. An operation that no chain of layers can
    do raises an InputError, whose message is a clause that says why.
    """

    layers: Layers  # The last has no activation yet.
    gain: Array
    shift: Array
    value: Value = _SUM
    # The same `value` on a layer that has taken a scaling in, so that sin(30 z) is a plain sine.
    simpler: Signal | None = None
    softmax: str | None = None  # The name of the one that has ended the network.

    @classmethod
    def of(cls, layers: Layers, width: int, value: Value = _SUM) -> Signal:
        return cls(layers, np.ones(width), np.zeros(width), value)

    @property
    def width(self) -> int:
        return len(self.gain)

    def __add__(self, other: Signal | Array | float) -> Signal:
        if isinstance(other, Signal):
            return combined(operator.add, self, other)
        return self.scaled(1, other)

    def __mul__(self, other: Signal | Array | float) -> Signal:
        if isinstance(other, Signal):
            return combined(operator.mul, self, other)
        return self.scaled(other)

    def __rtruediv__(self, other: Signal | Array | float) -> Signal:
        return combined(lambda z: 1 / z, self) * other

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # So that an array on the left leaves these to this class.

    def times(self, weights: Array, bias: Array | None = None) -> Signal:
        """Return the sums of a new layer with these (inputs, outputs) weights."""
        shift = self.shift @ weights + (0 if bias is None else bias)
        layer = LayerArrays(self.gain[:, None] * weights, shift, has_bias=bias is not None)
        return Signal.of((*self._activated(), layer), weights.shape[1])

    def scaled(self, gain: Array | float, shift: Array | float = 0.0) -> Signal:
        result = replace(self, gain=self.gain * gain, shift=self.shift * gain + shift)
        # Folding at once lets z · sigmoid(2 z) see one z after a batch normalisation.
        is_sum = self.layers and self.value is _SUM
        return result.settled if is_sum and not result._is_even else result

    @cached_property
    def settled(self) -> Signal:
        """The same values as the bare sums of a layer, which is added if need be."""
        if self.value is not _SUM or not self.layers:
            return self.times(np.eye(self.width))
        last = self.layers[-1].rescaled(self.gain, self.shift)
        return Signal.of((*self.layers[:-1], last), self.width)

    def finished(self) -> Layers:
        """Return the layers that end in these values."""
        is_scaled = (self.gain != 1).any() or self.shift.any()
        return self.settled.layers if is_scaled else self._activated()

    def input_scaling(self) -> Scaling | None:
        """Return the scaling of the inputs, if any, given that no product has mixed them yet."""
        gain, shift = self.gain, self.shift
        if layers := self._activated():
            gain, shift = layers[0].weights.diagonal(), layers[0].bias
        gain = np.where(gain, gain, 1)
        return Scaling(-shift / gain, 1 / abs(gain)) if (gain != 1).any() or shift.any() else None

    def _activated(self) -> Layers:
        """Return the layers that end in `value`."""
        if self.simpler:
            return self.simpler._activated()
        if self.value is _SUM:
            return self.layers
        formula = trace(lambda _: self.value)
        activation = _BUILT_IN.get(formula) or CustomActivation(formula)
        *earlier, last = self.layers or [LayerArrays.linear(np.eye(self.width))]
        return *earlier, last._replace(activation=activation)

    @property
    def _is_even(self) -> bool:
        return not (np.ptp(self.gain) or np.ptp(self.shift))

    def _as_formula(self) -> tuple[Layers, Value]:
        """Return layers, and the one formula of their last sums that gives every unit's value."""
        if not self._is_even:
            return self.settled.layers, _SUM
        value = self.value if self.gain[0] == 1 else self.value * self.gain[0]
        return self.layers, value + self.shift[0] if self.shift[0] else value


def combined(function: Callable[..., Value], *operands: Any) -> Signal:
    """Apply a formula to each unit's values. An array among the operands has one for each unit."""
    formulas = {each: each._as_formula() for each in operands if isinstance(each, Signal)}
    first, (layers, _) = next(iter(formulas.items()))
    if any(others is not layers for others, _ in formulas.values()):
        raise InputError("joins the values of two layers, as a skip connection or a gate does")
    if any(np.ptp(each) for each in operands if isinstance(each, np.ndarray)):
        raise InputError("has a setting for each unit, but a layer's units share one activation")
    operands = tuple(each[0] if isinstance(each, np.ndarray) else each for each in operands)
    value = function(*(formulas[x][1] if x in formulas else x for x in operands))
    result = Signal.of(layers, first.width, value)
    if len(formulas) > 1 or first.value is not _SUM:
        return result
    value = function(*(_SUM if x is first else x for x in operands))
    return replace(result, simpler=Signal.of(first.settled.layers, first.width, value))
