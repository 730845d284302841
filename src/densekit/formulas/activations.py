"""Activations, each beside its derivative. Listing one in ACTIVATIONS enrols it in every test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from densekit.errors import InputError
from densekit.formulas import cos, erf, exp, select, sigmoid, sin, softplus, tanh
from densekit.formulas.expression import Formula, Operand, Value, as_value, trace_users
from densekit.formulas.functions import derivative


@dataclass(frozen=True)
class Activation:
    """An element-wise function φ."""

    name: ClassVar[str]
    # True if φ(0) = 0 and φ′(z) = φ′(φ(z)), so that training need not keep z or the slope.
    rectifier: ClassVar[bool] = False

    def value(self, z: Value) -> Value:
        raise NotImplementedError

    def slope(self, z: Value) -> Value:
        return derivative(self.value(z), z)


class Identity(Activation):
    name = "identity"
    rectifier = True

    def value(self, z: Value) -> Value:
        return z

    def slope(self, z: Value) -> Value:
        return as_value(1)


class Relu(Activation):
    name = "relu"
    rectifier = True

    def value(self, z: Value) -> Value:
        return select(z < 0, 0, z)  # Unlike a maximum, this passes NaN on in every back end.

    def slope(self, z: Value) -> Value:
        return select(z > 0, 1, 0)


class LeakyRelu(Activation):
    name = "leaky_relu"
    rectifier = True
    leak = 0.01

    def value(self, z: Value) -> Value:
        return select(z < 0, self.leak * z, z)

    def slope(self, z: Value) -> Value:
        return select(z > 0, 1, self.leak)


class Tanh(Activation):
    name = "tanh"

    def value(self, z: Value) -> Value:
        return tanh(z)

    def slope(self, z: Value) -> Value:
        return 1 - tanh(z) ** 2


class Logistic(Activation):
    name = "logistic"

    def value(self, z: Value) -> Value:
        return sigmoid(z)

    def slope(self, z: Value) -> Value:
        return sigmoid(z) * (1 - sigmoid(z))


class Silu(Activation):
    name = "silu"

    def value(self, z: Value) -> Value:
        return z * sigmoid(z)

    def slope(self, z: Value) -> Value:
        gate = sigmoid(z)
        return gate * (1 + z * (1 - gate))


class Gelu(Activation):
    """The exact form, z·Φ(z)."""

    name = "gelu"

    def value(self, z: Value) -> Value:
        return z * self._normal_below(z)

    def slope(self, z: Value) -> Value:
        x = z * math.sqrt(0.5)  # erf(x) needs exp(−x²) too, so a compiler computes it once.
        return self._normal_below(z) + z * exp(-(x * x)) * (1 / math.sqrt(2 * math.pi))

    def _normal_below(self, z: Value) -> Value:
        return 0.5 + 0.5 * erf(z * math.sqrt(0.5))


class Elu(Activation):
    name = "elu"

    def value(self, z: Value) -> Value:
        # exp z − 1 = 2t / (1 − t) with t = tanh(z / 2), which keeps its digits near zero.
        half = tanh(0.5 * select(z < 0, z, 0))
        return select(z < 0, 2 * half / (1 - half), z)

    def slope(self, z: Value) -> Value:
        return exp(select(z < 0, z, 0))


class Softplus(Activation):
    name = "softplus"

    def value(self, z: Value) -> Value:
        return softplus(z)

    def slope(self, z: Value) -> Value:
        return sigmoid(z)


class Sine(Activation):
    name = "sine"

    def value(self, z: Value) -> Value:
        return sin(z)

    def slope(self, z: Value) -> Value:
        return cos(z)


@dataclass(frozen=True)
class CustomActivation(Activation):
    """A user's formula; its slope is derived."""

    name = "custom"
    formula: Formula

    def value(self, z: Value) -> Value:
        return self.formula(z)


ACTIVATIONS: dict[str, Activation] = {
    kind.name: kind()
    for kind in (Identity, Relu, LeakyRelu, Tanh, Logistic, Silu, Gelu, Elu, Softplus, Sine)
}
_ALIASES = {"linear": "identity", "sigmoid": "logistic", "swish": "silu", "sin": "sine"}
ActivationLike = str | Activation | Callable[[Value], Operand]


def as_activation(activation: ActivationLike) -> Activation:
    """Look a name up, or trace a user's function of one value."""
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        return CustomActivation(trace_users(activation, 1, "activation"))
    name = _ALIASES.get(activation, activation) if isinstance(activation, str) else None
    if name in ("softmax", "log_softmax"):
        raise InputError(
            f"{name} can only end a network. Use it as the output_activation of an MLP, and "
            f"here one of {', '.join(ACTIVATIONS)}."
        )
    if name not in ACTIVATIONS:
        raise InputError(
            f"activation={activation!r} is not known. Use one of {', '.join(ACTIVATIONS)}, "
            "or a function written with densekit.formulas."
        )
    return ACTIVATIONS[name]
