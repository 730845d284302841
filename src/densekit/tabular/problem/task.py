"""What a model predicts, how that is scored, and the forms in which networks learn it.

A member's outputs lie in [0, 1]: probabilities, or the share of the way between a target's bounds.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from densekit import metrics
from densekit.formulas.losses import LOSSES
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.tabular.problem.transforms import TargetTransform

MOST_ENCODING_TARGETS = 8  # The classes or quantities that target encoding gives a mean of.
_MOST_SMOOTHED_CLASSES = 100  # Smoothed targets take a value per row and class.
_SMOOTHING, _SMOOTHING_GAIN = 0.1, 1.4  # Label smoothing, and the factor on logits that undoes it.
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
        return metrics.log_losses(statistic[..., 0])

    def gradients(self, statistic: Array, values: Array) -> Array:
        least = metrics.LEAST_PROBABILITY
        return (statistic > least) / -np.maximum(statistic, least)

    def excess_losses(self, outputs: Array, teacher: Array) -> Array:
        """The Kullback-Leibler divergence."""
        if self.n_outputs == 1:
            outputs, teacher = np.hstack([1 - outputs, outputs]), np.hstack([1 - teacher, teacher])
        rises = metrics.log_losses(outputs) - metrics.log_losses(teacher)
        return np.asarray((teacher * rises).sum(axis=1))
