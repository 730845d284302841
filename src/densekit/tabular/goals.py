"""What the pack predicts, how that is scored, and the heads through which networks learn it.

A member's outputs lie in [0, 1]: probabilities, or the share of the way between a target's bounds.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from densekit.formulas import exp, maximum, minimum
from densekit.formulas.arrays import compute
from densekit.formulas.expression import trace
from densekit.formulas.losses import LOSSES, Huber, Link, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.tables import Target

_BOUNDED_LINK = Link(trace(lambda z: maximum(0, minimum(z, 1))))
_BOUNDED_EXP_LINK = Link(trace(lambda z: exp(minimum(z, 0))))
_LEAST_PROBABILITY = 1e-12
_MOST_SIGNALS = 8
_MOST_SMOOTHED = 100  # Smoothed targets take a value per row and class.
_TAME = 0.995
_PILE = 0.02  # With this share of the rows on it, the least or greatest target is a real bound.


@dataclass(frozen=True, eq=False)
class Head:
    """A network learns (values − centre) / scale under `loss`, starting from the outputs `start`.

    Its outputs z then become a member's as link(gain · z + shift).
    """

    loss: Loss
    link: Link
    start: Array
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    gain: Array | float = 1.0
    shift: Array | float = 0.0
    smoothing: float = 0.0  # The share of a label's probability that is spread as `start` says.

    def targets(self, values: Array) -> Array:
        if self.smoothing:
            spread = (self.smoothing * linked(self.link, self.start[None])).astype(np.float32)
            true = values == np.arange(len(self.start))
            return np.where(true, spread + (1 - self.smoothing), spread)
        return np.asarray((values - self.centre) / self.scale, np.float32)

    def finished(self, network: Network) -> Network:
        return rescaled(network, self.gain, self.shift)


def rescaled(network: Network, gain: Array | float, shift: Array | float = 0.0) -> Network:
    """Fold gain · outputs + shift into the last layer."""
    last = f"layer{len(network.architecture.layers) - 1}."
    parameters = dict(network.parameters)
    for name, added in (last + "weights", 0.0), (last + "bias", shift):
        parameters[name] = np.asarray(parameters[name] * gain + added, network.dtype)
    return Network(network.architecture, parameters)


def linked(link: Link, z: Array) -> Array:
    return compute(link.formula, z - logsumexp(z, 1, keepdims=True) if link.normalised else z)[0]


class Goal(ABC):
    """Learnt from some rows of a target. `heads` always has "plain"; others suit only some data."""

    target: Classes | Quantities
    metric: str
    heads: dict[str, Head]

    @property
    def n_outputs(self) -> int:
        return len(self.heads["plain"].start)

    @abstractmethod
    def values(self, targets: Array) -> Array:
        """Turn a `Target`'s values into (rows, k) for the heads and for `losses`."""

    @abstractmethod
    def signals(self, values: Array) -> Array:
        """Return a few columns that stand for the target, with about mean 0 and spread 1."""

    @abstractmethod
    def essence(self, outputs: Array, values: Array) -> Array:
        """Return (rows, k), linear in the outputs, from which `losses` follow."""

    @abstractmethod
    def losses(self, essence: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def slopes(self, essence: Array) -> Array:
        """Return the derivatives of `losses`."""

    def evidence(self, essences: Array, values: Array, weights: Array) -> Array:
        """Return row weights under which a blend's `losses` are negative log-likelihoods."""
        return weights

    @abstractmethod
    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        """Return the metric, in the user's units."""


class Labelling(Goal):
    target: Classes
    metric = "log_loss"

    def __init__(self, labels: Array, name: str, codes: Array, weights: Array) -> None:
        self.target = Classes(labels, name=name)
        totals = np.bincount(codes, weights, len(labels))
        odds = np.log(np.maximum(totals / totals.sum(), 1e-3 / len(codes)))
        binary = len(labels) == 2
        self._commonest = np.argsort(-totals, kind="stable")[: 1 if binary else _MOST_SIGNALS]
        loss = LOSSES["binary_cross_entropy" if binary else "cross_entropy"]
        self.heads = {"plain": Head(loss, loss.link, np.diff(odds) if binary else odds)}
        # Smoothing stops a long training from making the logits ever larger; `gain` undoes it.
        if 2 < len(labels) <= _MOST_SMOOTHED:
            self.heads["smoothed"] = replace(self.heads["plain"], smoothing=0.1, gain=1.4)

    def values(self, targets: Array) -> Array:
        return np.maximum(targets, 0)[:, None]

    def signals(self, values: Array) -> Array:
        return _standardised(values == self._commonest)

    def essence(self, outputs: Array, values: Array) -> Array:
        """The probability of the true label."""
        if self.n_outputs == 1:
            return np.where(values == 1, outputs, 1 - outputs)
        return np.take_along_axis(outputs, values, axis=1)

    def losses(self, essence: Array) -> Array:
        losses: Array = -np.log(np.maximum(essence[..., 0], _LEAST_PROBABILITY))
        return losses

    def slopes(self, essence: Array) -> Array:
        return (essence > _LEAST_PROBABILITY) / -np.maximum(essence, _LEAST_PROBABILITY)

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        return float(np.average(self.losses(self.essence(outputs, values)), weights=weights))


class Measuring(Goal):
    target: Quantities
    metric = "rmse"

    def __init__(self, target: Target, y: Array, weights: Array, known: Array) -> None:
        low, high = -_upper_bound(-y), _upper_bound(y)
        self.target = Quantities(
            low, np.where(high > low, high - low, 1), target.flat, target.names
        )
        values = self.values(y)
        mean = np.average(values, axis=0, weights=known)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        self._spread = np.where(spread > 0, spread, 1)
        zero = np.zeros_like(mean)
        self.heads = {
            "plain": Head(
                LOSSES["squared_error"], _BOUNDED_LINK, zero, mean, self._spread, spread, mean
            )
        }
        standard = (values - mean) / self._spread
        skew, kurtosis = (np.average(standard**n, axis=0, weights=weights) for n in (3, 4))
        # Effects on such a target tend to multiply. The loss is still least at the mean itself.
        if ((skew > 0.75) & (mean > 0) & (mean < 5 * spread)).all():
            self.heads["poisson"] = Head(
                LOSSES["poisson"], _BOUNDED_EXP_LINK, zero, scale=mean, shift=np.log(mean)
            )
        lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        sides = np.sort([median - lower, upper - median], axis=0)
        if (kurtosis > 15).any() and (sides > 0).all():
            # Huber's loss pulls towards the median, so a lopsided target gets little of it.
            loss, usual = Huber(float((sides[1] / sides[0]).max() ** 2)), (upper - lower) / 3
            self.heads["robust"] = Head(loss, _BOUNDED_LINK, zero, median, usual, usual, median)

    def values(self, targets: Array) -> Array:
        shares: Array = np.nan_to_num((targets - self.target.centre) / self.target.scale)
        return shares

    def signals(self, values: Array) -> Array:
        # A few huge targets must not decide everything.
        some = values[:, :_MOST_SIGNALS]
        return _standardised(np.clip(some, *np.quantile(some, [0.002, 0.998], axis=0)))

    def essence(self, outputs: Array, values: Array) -> Array:
        """The errors, in standard deviations, so that every target counts alike."""
        errors: Array = (outputs - values) / self._spread
        return errors

    def losses(self, essence: Array) -> Array:
        losses: Array = np.square(essence).sum(axis=-1)
        return losses

    def slopes(self, essence: Array) -> Array:
        return 2 * essence

    def evidence(self, essences: Array, values: Array, weights: Array) -> Array:
        """Rows count less where errors run large, or a few of them would decide alone.

        That is judged by the prediction, which biases nothing. Only wild misses count less still.
        """
        losses = self.losses(essences)
        misses, usual = losses.min(axis=0) + 1e-30, np.empty(len(values))
        levels = (np.median(essences, axis=0) + values / self._spread).sum(axis=1)
        typical = np.sqrt(np.median(losses, axis=0)) + 1e-15
        for rows in np.array_split(np.argsort(levels), int(np.clip(len(values) // 100, 1, 10))):
            usual[rows] = np.median(typical[rows]) + 0.1 * np.median(typical)
        misses /= usual**2
        weights = weights * np.minimum(np.quantile(misses, _TAME) / misses, 1)
        weights *= usual.mean() / usual
        weights /= weights[weights > 0].mean()
        variance = np.average(losses, axis=1, weights=weights).min() / self.n_outputs
        return np.asarray(weights / (2 * variance + 1e-30))

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        errors = np.sqrt(np.average((outputs - values) ** 2, axis=0, weights=weights))
        return float(np.mean(errors * self.target.scale))


def _standardised(columns: Array) -> Array:
    spread = columns.std(axis=0)
    standard: Array = (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return standard


def _upper_bound(y: Array) -> Array:
    """A whole range above the greatest value, unless the values pile up there or keep to a sign."""
    top = y.max(axis=0)
    bound = top + np.ptp(y, axis=0)
    piled = (y == top).sum(axis=0) >= max(_PILE * len(y), 10)
    bound = np.where(top <= 0, np.minimum(bound, 0), bound)
    return np.asarray(np.where(piled, top, bound))


def choose_goal(target: Target, rows: Array, weights: Array, earlier: Array | bool = True) -> Goal:
    """`weights` and `earlier` follow `rows`. Only earlier rows decide the constant guess."""
    values, known = target.values[rows], weights * earlier
    if target.labels is None:
        return Measuring(target, values, weights, known)
    return Labelling(target.labels, "".join(target.names), values, known)
