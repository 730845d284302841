"""What a model predicts, how that is scored, and the forms in which networks learn it.

A member's outputs lie in [0, 1]: probabilities, or the share of the way between a target's bounds.
Of several targets, a row may lack some. Those are NaN, and add nothing to any loss or score.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from densekit import metrics
from densekit.engine.samples import Samples
from densekit.formulas import Value, exp, maximum, minimum
from densekit.formulas.activations import Relu, as_activation
from densekit.formulas.arrays import compute
from densekit.formulas.losses import LOSSES, Link, Loss
from densekit.prediction.intervals import GREATEST_ASINH, compressed, expanded
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of, rescaled, with_layers
from densekit.spec.record import Classes, Quantities

_CROWDING_POWER = 1.5  # Above 1, so that values which are spread evenly near zero are no crowd.
_FEWEST_CROWDED_ROWS = 10  # Fewer small targets are no crowd.
_WIDTH_SHARE = 0.25  # Of the crowded size, so that the rows below it are compressed too.
_LEAST_WIDTH = 1e-7  # As a share of the median size. Smaller values are rounding errors.
MOST_ENCODING_TARGETS = 8  # The classes or quantities that target encoding gives a mean of.
_MOST_SMOOTHED_CLASSES = 100  # Smoothed targets take a value per row and class.
_SMOOTHING, _SMOOTHING_GAIN = 0.1, 1.4  # Label smoothing, and the factor on logits that undoes it.


@dataclass(frozen=True, eq=False)
class Compression:
    """An asinh scale for each value that has a width, as in `prediction.intervals.compressed`.

    Quantiles commute with it, since it is monotone. Means do not.
    """

    zeros: Array  # The values that stand for a target of 0.
    widths: Array

    def of(self, values: Array) -> Array:
        return compressed(values - self.zeros, self.widths)

    def undone(self, network: Network) -> Network:
        """Turn a network that gives compressed values into one that gives the values."""
        (*hidden, last), is_wide = layers_of(network), self.widths > 0
        last = last._replace(activation=as_activation(_sinh), blend=is_wide)
        scaling = LayerArrays(np.diag(np.where(is_wide, self.widths, 1)), self.zeros)
        return with_layers(network, [*hidden, last, scaling])


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """The form in which a network learns the target, and the way back from it.

    The network learns (values − centre) / scale under `loss`, starting from the outputs `start`.
    Its outputs z then become a member's as link(gain · z + shift). Any `compression` is applied
    to the values first, and is undone just before the link.
    """

    loss: Loss
    link: Link
    start: Array
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    gain: Array | float = 1.0
    shift: Array | float = 0.0
    smoothing: float = 0.0  # The share of a label's probability that is spread as `start` says.
    compression: Compression | None = None

    def targets(self, values: Array) -> Array:
        if self.smoothing:
            spread = (self.smoothing * linked(self.link, self.start[None])).astype(np.float32)
            true = values == np.arange(len(self.start))
            return np.where(true, spread + (1 - self.smoothing), spread)
        values = self.compression.of(values) if self.compression else values
        return np.asarray((values - self.centre) / self.scale, np.float32)

    def samples(self, inputs: Array, values: Array, weights: Array | None = None) -> Samples:
        return Samples.of(inputs, self.targets(values), weights, inputs.dtype, self.loss.masked)

    def finished(self, network: Network) -> Network:
        network = rescaled(network, self.gain, self.shift)
        return self.compression.undone(network) if self.compression else network

    def outputs_at(self, learnt: Array | float = 0.0) -> Array:
        """Return the raw outputs of a finished model whose own are so far from `start`."""
        z, scale = self.gain * (self.start + learnt) + self.shift, self.compression
        return scale.zeros + expanded(z, scale.widths) if scale else z


def _sinh(z: Value) -> Value:
    growth = exp(maximum(-GREATEST_ASINH, minimum(z, GREATEST_ASINH)))
    return (growth - 1 / growth) / 2


def linear_widths(y: Array) -> Array:
    """Return each target's width for `compressed`: 0 unless it spans orders of magnitude.

    The targets crowd most below the size at which size / rank^1.5 is least. A target spans orders
    of magnitude if that is below its median size, which a normal or uniform one's seldom is.
    """
    widths = np.zeros(y.shape[1])
    for number, own in enumerate(y.T):
        sizes = np.sort(abs(own[own != 0]))
        ranks = np.arange(_FEWEST_CROWDED_ROWS, len(sizes))
        if len(ranks):
            crowded = sizes[ranks[np.argmin(sizes[ranks] / ranks**_CROWDING_POWER)]]
            if crowded < (median := np.median(sizes)):
                width = max(_WIDTH_SHARE * crowded, _LEAST_WIDTH * median)
                widths[number] = 2 ** np.round(np.log2(width))  # So that it is no row's own target.
    return widths


def filled(y: Array) -> Array:
    """Fill each column's gaps with its known values in turn, which keeps its distribution."""
    y = y.copy()
    for column, gaps in zip(y.T, np.isnan(y).T, strict=True):
        column[gaps] = np.resize(column[~gaps], gaps.sum())
    return y


def known_means(y: Array, weights: Array) -> Array:
    """Return each column's weighted mean without its gaps. If all its weight is there, 0."""
    totals = np.einsum("r,rc", weights, ~np.isnan(y))
    return np.asarray(np.einsum("r,rc", weights, np.nan_to_num(y)) / np.where(totals, totals, 1))


def linked(link: Link, z: Array) -> Array:
    return compute(link.formula, link.argument(z))[0]


def without_crossing(network: Network, order: Array) -> Network:
    """Make the outputs rise in this order, whatever the inputs.

    The last layer now gives each output's step above the one before it, through a ReLU, and a
    fixed layer adds the steps up. So the result is still an ordinary network.
    """
    (*hidden, last), places = layers_of(network), np.arange(len(order))
    weights, bias = (np.diff(values[..., order], prepend=0) for values in (last.weights, last.bias))
    steps = LayerArrays(weights, bias, Relu(), blend=places > 0)
    sums = LayerArrays.linear(places[:, None] <= np.argsort(order))
    return with_layers(network, [*hidden, steps, sums])


Transforms = dict[str, TargetTransform]


class Task(ABC):
    """Classification or regression, with all that is fixed once from the training targets.

    `transforms` always has "plain"; the others suit only some targets.
    """

    target: Classes | Quantities
    metric: str
    transforms: Transforms
    student_transform: TargetTransform  # The form in which a network learns another's outputs.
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
        standard = (self._raw_encoding_targets(values) - self._centres) / self._spreads
        return np.where(np.isnan(standard), 0, standard)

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
    def losses(self, statistic: Array, values: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def gradients(self, statistic: Array, values: Array) -> Array:
        """Return the derivatives of `losses`."""

    def row_losses(self, outputs: Array, values: Array) -> Array:
        return self.losses(self.statistic(outputs, values), values)

    @abstractmethod
    def excess_losses(self, outputs: Array, teacher: Array) -> Array:
        """Return each row's expected rise in `losses`, if the teacher's outputs are the truth."""

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        """Return row weights under which a blend's `losses` are negative log-likelihoods."""
        return weights

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        """Return the metric, in the user's units."""
        return float(np.average(self.row_losses(outputs, values), weights=weights))


class Classification(Task):
    """Probabilities of labels, under log loss. Two labels have one output: the second's."""

    target: Classes
    metric = "log_loss"

    def __init__(self, target: Classes, codes: Array, weights: Array) -> None:
        self.target, n_classes = target, len(target.labels)
        shares = metrics.constant_guess(codes, weights, n_classes)
        logs = np.log(np.maximum(shares, 1e-3 / len(codes)))
        binary = n_classes == 2
        n_encoded = 1 if binary else MOST_ENCODING_TARGETS
        self._commonest = np.argsort(-shares, kind="stable")[:n_encoded]
        self._fit_encoding_targets(self.values(codes))
        loss = LOSSES["binary_cross_entropy" if binary else "cross_entropy"]
        plain = TargetTransform(loss, loss.link, np.diff(logs) if binary else logs)
        self.transforms, self.student_transform = {"plain": plain}, plain
        # Smoothing stops a long training from making the logits ever larger.
        if 2 < n_classes <= _MOST_SMOOTHED_CLASSES:
            self.transforms["smoothed"] = replace(plain, smoothing=_SMOOTHING, gain=_SMOOTHING_GAIN)

    def values(self, targets: Array) -> Array:
        return np.maximum(targets, 0)[:, None]

    def _raw_encoding_targets(self, values: Array) -> Array:
        return np.asarray(values == self._commonest)

    def statistic(self, outputs: Array, values: Array) -> Array:
        if self.n_outputs == 1:
            return np.where(values == 1, outputs, 1 - outputs)
        return np.take_along_axis(outputs, values, axis=1)

    def losses(self, statistic: Array, values: Array) -> Array:
        return np.asarray(metrics.log_losses(statistic).sum(axis=-1))

    def gradients(self, statistic: Array, values: Array) -> Array:
        least = metrics.LEAST_PROBABILITY
        return (statistic > least) / -np.maximum(statistic, least)

    def excess_losses(self, outputs: Array, teacher: Array) -> Array:
        """The Kullback-Leibler divergence."""
        if self.n_outputs == 1:
            outputs, teacher = np.hstack([1 - outputs, outputs]), np.hstack([1 - teacher, teacher])
        rises = metrics.log_losses(outputs) - metrics.log_losses(teacher)
        return np.asarray((teacher * rises).sum(axis=1))


class Multilabel(Classification):
    """The probability of each of several labels, any number of which may apply to a row."""

    def __init__(self, target: Classes, y: Array, weights: Array) -> None:
        self.target, least = target, 1e-3 / len(y)
        shares = known_means(y, weights).clip(least, 1 - least)
        self._commonest = np.argsort(abs(shares - 0.5), kind="stable")[:MOST_ENCODING_TARGETS]
        self._fit_encoding_targets(filled(y))
        loss = replace(LOSSES["binary_cross_entropy"], masked=True)
        self.student_transform = TargetTransform(loss, loss.link, np.log(shares / (1 - shares)))
        self.transforms = {"plain": self.student_transform}

    def values(self, targets: Array) -> Array:
        return targets

    def _raw_encoding_targets(self, values: Array) -> Array:
        return values[:, self._commonest]

    def statistic(self, outputs: Array, values: Array) -> Array:
        return np.where(values == 1, outputs, np.where(values == 0, 1 - outputs, 1))

    def excess_losses(self, outputs: Array, teacher: Array) -> Array:
        return super().excess_losses(
            np.hstack([1 - outputs, outputs]), np.hstack([1 - teacher, teacher])
        )

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        """Return the mean of the labels' log losses."""
        losses = metrics.log_losses(self.statistic(outputs, values))
        return float(known_means(np.where(np.isnan(values), np.nan, losses), weights).mean())
