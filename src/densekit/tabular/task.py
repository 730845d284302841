"""What a model predicts, how that is scored, and the forms in which networks learn it.

A member's outputs lie in [0, 1]: probabilities, or the share of the way between a target's bounds.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from densekit import metrics
from densekit.formulas import exp, maximum, minimum
from densekit.formulas.arrays import compute
from densekit.formulas.expression import trace
from densekit.formulas.losses import LOSSES, Huber, Link, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.tables import Target
from densekit.tabular import portfolio

_BOUNDED_LINK = Link(trace(lambda z: maximum(0, minimum(z, 1))))
_BOUNDED_EXP_LINK = Link(trace(lambda z: exp(minimum(z, 0))))


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """The form in which a network learns the target, and the way back from it.

    The network learns (values − centre) / scale under `loss`, starting from the outputs `start`.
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
    return compute(link.formula, link.argument(z))[0]


class Task(ABC):
    """Classification or regression, with all that is fixed once from the training targets.

    `transforms` always has "plain"; the others suit only some targets.
    """

    target: Classes | Quantities
    metric: str
    transforms: dict[str, TargetTransform]
    _centres: Array  # Of the encoding targets,
    _spreads: Array  # and their spreads.

    @property
    def n_outputs(self) -> int:
        return len(self.transforms["plain"].start)

    @abstractmethod
    def values(self, targets: Array) -> Array:
        """Turn a `Target`'s values into the (rows, k) that every other method takes."""

    def encoding_targets(self, values: Array) -> Array:
        """Return a few columns that stand for the target, with about mean 0 and spread 1."""
        standard: Array = (self._raw_encoding_targets(values) - self._centres) / self._spreads
        return standard

    @abstractmethod
    def _raw_encoding_targets(self, values: Array) -> Array: ...

    def _fit_encoding_targets(self, values: Array) -> None:
        raw = self._raw_encoding_targets(values)
        spreads = raw.std(axis=0)
        self._centres, self._spreads = raw.mean(axis=0), np.where(spreads > 0, spreads, 1)

    @abstractmethod
    def statistic(self, outputs: Array, values: Array) -> Array:
        """Return (rows, k) from which `losses` follow: residuals, or true-class probabilities.

        It is linear in the outputs, so that of a blend is the blend of the members'.
        """

    @abstractmethod
    def losses(self, statistic: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def gradients(self, statistic: Array) -> Array:
        """Return the derivatives of `losses`."""

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        """Return row weights under which a blend's `losses` are negative log-likelihoods."""
        return weights

    @abstractmethod
    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        """Return the metric, in the user's units."""


class Classification(Task):
    """Probabilities of labels, under log loss. Two labels have one output: the second's."""

    target: Classes
    metric = "log_loss"

    def __init__(self, target: Classes, codes: Array, weights: Array) -> None:
        self.target, n_classes = target, len(target.labels)
        shares = metrics.constant_guess(codes, weights, n_classes)
        logs = np.log(np.maximum(shares, 1e-3 / len(codes)))
        binary = n_classes == 2
        n_encoded = 1 if binary else portfolio.MOST_ENCODING_TARGETS
        self._commonest = np.argsort(-shares, kind="stable")[:n_encoded]
        self._fit_encoding_targets(self.values(codes))
        loss = LOSSES["binary_cross_entropy" if binary else "cross_entropy"]
        plain = TargetTransform(loss, loss.link, np.diff(logs) if binary else logs)
        self.transforms = {"plain": plain}
        # Smoothing stops a long training from making the logits ever larger; `gain` undoes it.
        if 2 < n_classes <= portfolio.MOST_SMOOTHED_CLASSES:
            self.transforms["smoothed"] = replace(
                plain, smoothing=portfolio.SMOOTHING, gain=portfolio.SMOOTHING_GAIN
            )

    def values(self, targets: Array) -> Array:
        return np.maximum(targets, 0)[:, None]

    def _raw_encoding_targets(self, values: Array) -> Array:
        return np.asarray(values == self._commonest)

    def statistic(self, outputs: Array, values: Array) -> Array:
        if self.n_outputs == 1:
            return np.where(values == 1, outputs, 1 - outputs)
        return np.take_along_axis(outputs, values, axis=1)

    def losses(self, statistic: Array) -> Array:
        return metrics.log_losses(statistic[..., 0])

    def gradients(self, statistic: Array) -> Array:
        least = metrics.LEAST_PROBABILITY
        return (statistic > least) / -np.maximum(statistic, least)

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        return float(np.average(self.losses(self.statistic(outputs, values)), weights=weights))


class Regression(Task):
    """The mean of one quantity or several, under squared error."""

    target: Quantities
    metric = "rmse"

    def __init__(self, target: Target, y: Array, weights: Array, known: Array) -> None:
        """`known` are the weights of the rows that decide the constant guess."""
        low, high = -_upper_bound(-y), _upper_bound(y)
        span = np.where(high > low, high - low, 1)
        self.target = Quantities(low, span, target.flat, target.names)
        values = self.values(y)
        ends = portfolio.ENCODING_CLIP, 1 - portfolio.ENCODING_CLIP
        self._clip = np.quantile(values[:, : portfolio.MOST_ENCODING_TARGETS], ends, axis=0)
        self._fit_encoding_targets(values)
        mean = metrics.constant_guess(values, known)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        self._spread = np.where(spread > 0, spread, 1)
        zero = np.zeros_like(mean)
        self.transforms = {
            "plain": TargetTransform(
                LOSSES["squared_error"], _BOUNDED_LINK, zero, mean, self._spread, spread, mean
            )
        }
        standard = (values - mean) / self._spread
        skew, kurtosis = (np.average(standard**n, axis=0, weights=weights) for n in (3, 4))
        # Effects on such a target tend to multiply. The loss is still least at the mean itself.
        is_skewed = (skew > portfolio.POISSON_SKEW) & (mean < portfolio.POISSON_MEAN * spread)
        if (is_skewed & (mean > 0)).all():
            self.transforms["poisson"] = TargetTransform(
                LOSSES["poisson"], _BOUNDED_EXP_LINK, zero, scale=mean, shift=np.log(mean)
            )
        lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        sides = np.sort([median - lower, upper - median], axis=0)
        if (kurtosis > portfolio.HUBER_KURTOSIS).any() and (sides > 0).all():
            # Huber's loss pulls towards the median, so a lopsided target gets little of it.
            loss, usual = Huber(float((sides[1] / sides[0]).max() ** 2)), (upper - lower) / 3
            self.transforms["robust"] = TargetTransform(
                loss, _BOUNDED_LINK, zero, median, usual, usual, median
            )

    def values(self, targets: Array) -> Array:
        shares: Array = np.nan_to_num((targets - self.target.centre) / self.target.scale)
        return shares

    def _raw_encoding_targets(self, values: Array) -> Array:
        # A few huge targets must not decide everything.
        clipped: Array = np.clip(values[:, : portfolio.MOST_ENCODING_TARGETS], *self._clip)
        return clipped

    def statistic(self, outputs: Array, values: Array) -> Array:
        """The residuals, in standard deviations, so that every target counts alike."""
        residuals: Array = (outputs - values) / self._spread
        return residuals

    def losses(self, statistic: Array) -> Array:
        losses: Array = np.square(statistic).sum(axis=-1)
        return losses

    def gradients(self, statistic: Array) -> Array:
        return 2 * statistic

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        """Weigh each row down by the usual error at its prediction, and wild misses further.

        Otherwise a few rows with large errors would choose the blend alone. The weights follow the
        prediction and not the target, so they do not bias it.
        """
        losses = self.losses(statistics)
        misses, usual = losses.min(axis=0) + 1e-30, np.empty(len(values))
        levels = (np.median(statistics, axis=0) + values / self._spread).sum(axis=1)
        typical = np.sqrt(np.median(losses, axis=0)) + 1e-15
        for rows in np.array_split(np.argsort(levels), int(np.clip(len(values) // 100, 1, 10))):
            usual[rows] = np.median(typical[rows]) + 0.1 * np.median(typical)
        misses /= usual**2
        weights = weights * np.minimum(np.quantile(misses, portfolio.TAME_QUANTILE) / misses, 1)
        weights *= usual.mean() / usual
        weights /= weights[weights > 0].mean()
        variance = np.average(losses, axis=1, weights=weights).min() / self.n_outputs
        return np.asarray(weights / (2 * variance + 1e-30))

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        scale = self.target.scale
        return metrics.score(self.metric, outputs * scale, values * scale, weights)


def _upper_bound(y: Array) -> Array:
    """A whole range above the greatest value, unless the values pile up there or keep to a sign."""
    top = y.max(axis=0)
    bound = top + np.ptp(y, axis=0)
    piled = (y == top).sum(axis=0) >= max(portfolio.PILED_SHARE * len(y), portfolio.PILED_ROWS)
    bound = np.where(top <= 0, np.minimum(bound, 0), bound)
    return np.asarray(np.where(piled, top, bound))


def choose_task(target: Target, rows: Array, weights: Array, earlier: Array | bool = True) -> Task:
    """`weights` and `earlier` follow `rows`. Only earlier rows decide the constant guess."""
    values, known = target.values[rows], weights * earlier
    if target.labels is None:
        return Regression(target, values, weights, known)
    return Classification(Classes(target.labels, name="".join(target.names)), values, known)
