"""Optimisers: how one parameter and its state change, given its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, cast

from numpy.typing import NDArray

from densekit.formulas.expression import Formula, Value, trace
from densekit.formulas.functions import maximum, minimum, sqrt

N_COEFFICIENTS = 4
Coefficients = Sequence[float | NDArray[Any]]


@dataclass(frozen=True)
class Optimizer:
    """Its settings reach the formula as coefficients, so changing them compiles nothing."""

    n_states: ClassVar[int]

    def coefficients(self, step: NDArray[Any]) -> Coefficients:
        """Return up to N_COEFFICIENTS numbers for the given steps, which count from 1."""
        return ()

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        """Return the new weight, then the new state. `given` holds the coefficients."""
        raise NotImplementedError

    @cache  # noqa: B019 - optimisers are few and small
    def formula(self) -> Formula:
        """Return the whole update, with the L2 penalty and decoupled weight decay.

        Inputs: weight, gradient, rate, decay, l2, the coefficients, the state.
        Outputs: the new weight, the new state.
        """

        def regularised(
            weight: Value, gradient: Value, rate: Value, decay: Value, l2: Value, *rest: Value
        ) -> Sequence[Value]:
            given, state = rest[:N_COEFFICIENTS], rest[N_COEFFICIENTS:]
            decayed = weight * (1 - rate * decay)
            return self.update(decayed, gradient + l2 * weight, rate, state, *given)

        return trace(regularised, 5 + N_COEFFICIENTS + self.n_states)


@dataclass(frozen=True)
class Sgd(Optimizer):
    """Gradient descent with momentum. The state is the velocity."""

    n_states = 1
    momentum: float = 0.9
    nesterov: bool = True

    def coefficients(self, step: NDArray[Any]) -> Coefficients:
        return (self.momentum,)

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        momentum = given[0]
        velocity = momentum * state[0] - rate * gradient
        move = momentum * velocity - rate * gradient if self.nesterov else velocity
        return weight + move, velocity


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, or AdamW under weight decay. The state is the mean gradient and its mean square.

    As in scikit-learn, epsilon is added before the bias correction.
    """

    n_states = 2
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def coefficients(self, step: NDArray[Any]) -> Coefficients:
        correction = (1 - self.beta_2**step) ** 0.5 / (1 - self.beta_1**step)
        return 1 - self.beta_1, 1 - self.beta_2, self.epsilon, correction

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        gain_1, gain_2, epsilon, correction = given
        mean = state[0] + gain_1 * (gradient - state[0])
        square = state[1] + gain_2 * (gradient * gradient - state[1])
        return weight - rate * correction * (mean / (sqrt(square) + epsilon)), mean, square


class BoundedAdam(Adam):
    """Projected Adam. Two more states, which never change, hold each parameter's bounds."""

    n_states = 4

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        (moved, *moments), (low, high) = (
            super().update(weight, gradient, rate, state, *given),
            state[2:],
        )
        return maximum(low, minimum(moved, high)), *moments, low, high


@dataclass(frozen=True)
class Soap(Adam):
    """SOAP (Vyas et al., 2024): Adam in the eigenbases of the covariances of a layer's gradient.

    The gradient is a matrix of inputs by outputs, with the bias as one more input, and is rotated
    along `axes`. That takes all of it, so `update` only decays a weight and stores its gradient.
    """

    beta_2: float = 0.95  # A longer memory would keep the scales of earlier bases.
    axes: tuple[int, ...] = (0, 1)

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        return weight, gradient, state[1]

    @cache  # noqa: B019 - optimisers are few and small
    def direction(self) -> Formula:
        """Return Adam's rule for a rotated gradient.

        Inputs: the gradient, the state, the coefficients.
        Outputs: the move at a rate of 1, the new state.
        """

        def move(gradient: Value, mean: Value, square: Value, *given: Value) -> Sequence[Value]:
            zero, one = cast(tuple[Value, Value], (0, 1))
            return Adam.update(self, zero, gradient, one, (mean, square), *given)

        return trace(move, 3 + N_COEFFICIENTS)


class Accumulate(Optimizer):
    """Moves nothing and sums the gradients in its state: for L-BFGS and gradient checks."""

    n_states = 1

    def update(
        self, weight: Value, gradient: Value, rate: Value, state: Sequence[Value], *given: Value
    ) -> Sequence[Value]:
        return weight, state[0] + gradient
