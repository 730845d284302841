"""Losses, each beside its derivative. Listing one in LOSSES enrols it in every test.

A loss compares one raw output z with one target y; a row's loss is the sum over its outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from densekit.errors import InputError
from densekit.formulas import exp, log, maximum, minimum, select, sigmoid, sign, softplus
from densekit.formulas.expression import Formula, Operand, Value, trace, trace_users
from densekit.formulas.functions import derivative


@dataclass(frozen=True)
class Link:
    """Turns raw outputs into predictions: `formula(z)`, after normalising if `normalised`.

    To normalise is to subtract log Σ exp z from each row's outputs.
    """

    formula: Formula
    normalised: bool = False

    def argument(self, z: NDArray[Any]) -> NDArray[Any]:
        """Return raw outputs (rows, outputs) as the formula, and the link's loss, take them."""
        if not self.normalised:
            return z
        shifted: NDArray[Any] = z - z.max(axis=1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


IDENTITY_LINK = Link(trace(lambda z: z))
EXP_LINK = Link(trace(exp))
LOGISTIC_LINK = Link(trace(sigmoid))
SOFTMAX_LINK = Link(trace(exp), normalised=True)
LOG_SOFTMAX_LINK = Link(IDENTITY_LINK.formula, normalised=True)
SOFTMAXES = {"softmax": SOFTMAX_LINK, "log_softmax": LOG_SOFTMAX_LINK}  # As a last activation.


@dataclass(frozen=True)
class Loss:
    """If `link.normalised`, z is normalised, and `slope` is with respect to the raw output.

    `setting` is the loss's one free number, or one for each output. It is an input, so changing
    it compiles nothing. If `masked`, a target that is not finite is unknown, and adds nothing.
    """

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY_LINK
    setting: float | tuple[float, ...] = 0.0
    masked: bool = field(default=False, kw_only=True)

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        raise NotImplementedError

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return derivative(self.value(z, y, setting), z)

    def terms(self, z: Value, y: Value, setting: Value) -> list[Value]:
        """Return the value and the slope, as training takes them."""
        both = [self.value(z, y, setting), self.slope(z, y, setting)]
        return [select(y - y < 1, each, 0) for each in both] if self.masked else both


class SquaredError(Loss):
    name = "squared_error"

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return 0.5 * (z - y) ** 2

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return z - y


class AbsoluteError(Loss):
    name = "absolute_error"

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return abs(z - y)

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return sign(z - y)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared up to an error of `setting`, and linear beyond."""

    name = "huber"
    setting: float = 1.0

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        inner = minimum(abs(z - y), setting)
        return inner * (abs(z - y) - 0.5 * inner)

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return maximum(-setting, minimum(z - y, setting))


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, least at the `setting` quantile."""

    name = "quantile"
    setting: float | tuple[float, ...] = 0.5

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return (z - y) * self.slope(z, y, setting)

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return select(z < y, -setting, 1 - setting)


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance of the mean exp z, where the variance grows as the mean to a power.

    `setting` is that power, between 1 and 2. `Poisson` and `Gamma` are the limits at its two ends.
    """

    name = "tweedie"
    link = EXP_LINK
    setting: float = 1.5

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        low, high = 1 - setting, 2 - setting
        at_best = y * select(y > 0, y, 1) ** low / (low * high)
        return at_best - y * exp(low * z) / low + exp(high * z) / high

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return exp((2 - setting) * z) - y * exp((1 - setting) * z)


@dataclass(frozen=True)
class Poisson(Tweedie):
    name = "poisson"
    setting: float = 1.0

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return y * (log(select(y > 0, y, 1)) - z) - y + exp(z)

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return exp(z) - y


@dataclass(frozen=True)
class Gamma(Tweedie):
    name = "gamma"
    setting: float = 2.0

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return z - log(select(y > 0, y, 1)) + y * exp(-z) - 1

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return 1 - y * exp(-z)


class BinaryCrossEntropy(Loss):
    name = "binary_cross_entropy"
    link = LOGISTIC_LINK

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return softplus(z) - y * z

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return sigmoid(z) - y


class CrossEntropy(Loss):
    name = "cross_entropy"
    link = SOFTMAX_LINK

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return -y * z

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return exp(z) - y


@dataclass(frozen=True, kw_only=True)
class CustomLoss(Loss):
    """A user's formula of (prediction, target); its slope is derived."""

    name = "custom"
    formula: Formula

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return self.formula(z, y)


class GivenGradient(Loss):
    """z · y. With ∂loss/∂z as the targets, it carries any loss's gradient into the network."""

    name = "output_gradient"

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return z * y

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return y


_FOR_QUANTITIES = SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie
LOSSES: dict[str, Loss] = {
    kind.name: kind() for kind in (*_FOR_QUANTITIES, BinaryCrossEntropy, CrossEntropy)
}
_ALIASES = {"mse": "squared_error", "mae": "absolute_error", "bce": "binary_cross_entropy"}
_ONE_OUTPUT = (
    " A loss is given one output and its target at a time. If yours indexes or combines outputs, "
    "give its gradient to MLP.partial_fit as output_gradient."
)
LossLike = str | Loss | Callable[[Value, Value], Operand]


def as_loss(
    loss: LossLike,
    *,
    quantile: float | tuple[float, ...] = 0.5,
    delta: float = 1.0,
    power: float = Tweedie.setting,
) -> Loss:
    """Look a name up, or trace a user's function of (prediction, target)."""
    if power != Tweedie.setting and loss != "tweedie":
        raise InputError(f"power={power!r} needs loss='tweedie'. Add that, or leave it out.")
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return CustomLoss(formula=trace_users(loss, 2, "loss", _ONE_OUTPUT))
    if loss == "quantile":
        levels = quantile if isinstance(quantile, tuple) else [quantile]
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
            raise InputError(f"quantile={quantile!r} must lie between 0 and 1, such as 0.9.")
        return Quantile(quantile)
    if loss == "huber":
        if not (isinstance(delta, Real) and delta > 0):
            raise InputError(f"delta={delta!r} must be above 0, in the units of the target.")
        return Huber(delta)
    if loss == "tweedie":
        if not (isinstance(power, Real) and 1 <= float(power) <= 2):
            raise InputError(f"power={power!r} must be from 1 (Poisson) to 2 (gamma), such as 1.5.")
        return Poisson() if power == 1 else Gamma() if power == 2 else Tweedie(float(power))
    name = _ALIASES.get(loss, loss) if isinstance(loss, str) else None
    if name not in LOSSES:
        raise InputError(
            f"loss={loss!r} is not known. Use one of {', '.join(LOSSES)}, "
            "or a function written with densekit.formulas."
        )
    return LOSSES[name]
