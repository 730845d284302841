"""Every score that densekit reports, written once.

The functions take whole arrays. The tallies take rows in chunks, and need the same memory for any
number of them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from densekit.spec.arrays import Array

Result = dict[str, dict[str, float]]  # "model" and "constant", each with its metrics.

_MOST_POINTS = 2**20
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)  # Stands for zero in a deviance.
DEVIANCE = "_deviance"  # After the name of a loss, it makes that of its metric.

_SPELLINGS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "roc_auc": "ROC AUC"}
_COVERAGE = "coverage_"  # With a quantile's level: the share of the targets at or below it.


def name_of(metric: str) -> str:
    """Return a key of a `Result` in words."""
    words = metric.replace(_COVERAGE, "share at or below quantile ")
    words = words.replace("poisson", "Poisson").replace("tweedie", "Tweedie")
    return _SPELLINGS.get(metric, words.replace("_", " "))


def log_losses(true_probabilities: Array) -> Array:
    """Return each row's log loss, from the probability that was given to its true class."""
    losses: Array = -np.log(np.maximum(true_probabilities, LEAST_PROBABILITY))
    return losses


def pinball_losses(residuals: Array, levels: Array) -> Array:
    """Return the quantile loss of each prediction − truth, with a level for each column."""
    return np.asarray(np.maximum(-levels * residuals, (1 - levels) * residuals))


def deviances(predicted: Array, truth: Array, power: float) -> Array:
    """Return each value's Tweedie deviance. A power of 1 gives Poisson's, and 2 the gamma's."""
    predicted, low, high = np.maximum(predicted, _TINY, dtype=float), 1 - power, 2 - power
    logs = np.log(np.maximum(truth, _TINY, dtype=float)) - np.log(predicted)
    if power == 2:
        return np.asarray(2 * (np.expm1(logs.clip(max=700)) - logs))
    rises = np.expm1(low * logs * (truth > 0)) / low if low else logs
    return np.asarray(2 * (truth * predicted**low * (rises - 1) + predicted**high) / high)


def score(
    metric: str,
    predicted: Array,
    truth: Array,
    weights: Array,
    levels: Sequence[float] = (),
    power: float = 1.0,
) -> float:
    """Return a weighted metric of (rows, outputs) predictions, averaged over the outputs.

    For "log_loss" there is an output for each class, and `truth` holds class numbers.
    "pinball_loss" takes the quantiles' `levels`, and a deviance its `power`. A NaN in `truth` is
    left out.
    """
    if metric == "log_loss":
        losses = log_losses(predicted[np.arange(len(truth)), truth.ravel()])
    elif metric == "pinball_loss":
        losses = pinball_losses(predicted - truth, np.array(levels))
    elif metric.endswith(DEVIANCE):
        losses = deviances(predicted, truth, power)
    else:
        losses = predicted - truth
    losses, order = losses.reshape(len(losses), -1), 2 if metric == "rmse" else 1
    known = np.broadcast_to(~np.isnan(truth).reshape(len(losses), -1), losses.shape)
    pairs = zip(losses.T, known.T, strict=True)
    found = [_power_mean(each[rows], weights[rows], order) for each, rows in pairs if rows.any()]
    return sum(each / len(found) for each in found)


def constant_guess(
    truth: Array, weights: Array, n_classes: int = 0, levels: Sequence[float] | Array = ()
) -> Array:
    """Return the one prediction that scores best: the classes' shares, quantiles, or the mean."""
    if n_classes:
        return np.bincount(truth.ravel(), weights, n_classes) / float(weights.sum())
    if not len(levels):
        return np.asarray(np.average(truth, axis=0, weights=weights / weights.sum()))
    pairs = zip(*np.broadcast_arrays(truth.T, np.array(levels)[:, None]), strict=True)
    return np.array(
        [np.quantile(y, q[0], weights=weights, method="inverted_cdf") for y, q in pairs]
    )


class Histogram:
    """Distinct values in order, with counts. Past about a million, neighbours are merged."""

    def __init__(self, n_counts: int) -> None:
        self.values, self.counts = np.empty(0), np.empty((n_counts, 0))

    def add(self, values: Array, *counts: Array) -> None:
        distinct, places = np.unique(np.concatenate([self.values, values]), return_inverse=True)
        every = np.hstack([self.counts, counts])
        self.values, self.counts = distinct, np.array([np.bincount(places, c) for c in every])
        if len(distinct) > 2 * _MOST_POINTS:
            sizes = self.counts.sum(axis=0)
            bins = (np.cumsum(sizes) - sizes) * _MOST_POINTS // sizes.sum()
            starts = np.flatnonzero(np.diff(bins, prepend=-1))
            self.values = np.add.reduceat(distinct * sizes, starts) / np.add.reduceat(sizes, starts)
            self.counts = np.add.reduceat(self.counts, starts, axis=1)


class ThresholdCurves(NamedTuple):
    """What predicting the positive class gives at each threshold, from the highest down."""

    selected: Array  # The share of the rows that are predicted positive.
    recall: Array
    precision: Array
    false_positive_rate: Array


class ClassTally:
    """Running scores of predicted classes, beside those of the best constant guess.

    Precision, recall and the curves are those of the class `positive` against all the others.
    """

    def __init__(self, n_classes: int, positive: int | None = None) -> None:
        # The last place is for classes that the model does not know.
        self._rows, self._right, self._predicted = np.zeros((3, n_classes + 1))
        self._loss = 0.0
        self._positive, self._chances = positive, Histogram(2)

    def add(
        self, y: Array, probabilities: Array, predicted: Array, weights: Array | None = None
    ) -> None:
        """`y` and `predicted` are class numbers. A negative y is one that the model lacks."""
        size, weights = len(self._rows), np.ones(len(y)) if weights is None else weights
        self._rows += np.bincount(y % size, weights, size)
        self._right += np.bincount(y % size, weights * (y == predicted), size)
        self._predicted += np.bincount(predicted, weights, size)
        known = np.flatnonzero(y >= 0)
        self._loss += float(weights[known] @ log_losses(probabilities[known, y[known]]))
        if self._positive is not None and len(y):
            is_positive = y == self._positive
            chances = probabilities[:, self._positive]
            self._chances.add(chances, weights * ~is_positive, weights * is_positive)

    def result(self) -> Result:
        known = self._rows[:-1]
        is_guess = np.arange(len(self._rows)) == known.argmax()
        model, constant = self._accuracies(self._right), self._accuracies(is_guess * self._rows)
        if len(known) > 1:
            shares = known[known > 0] / known.sum()
            model["log_loss"] = self._loss / known.sum()
            constant["log_loss"] = float(-shares @ np.log(shares)) + 0.0
        if (curves := self.curves()) and (own := self._positive) is not None:
            share, (precisions, recalls) = float(curves.precision[-1]), self.by_class()
            recall, mistaken = np.append(0, curves.recall), np.append(0, curves.false_positive_rate)
            model["roc_auc"] = float(np.trapezoid(recall, mistaken))
            model["average_precision"] = float(np.diff(recall) @ curves.precision)
            model |= {"precision": float(precisions[own]), "recall": float(recalls[own])}
            constant |= {"roc_auc": 0.5, "average_precision": share}
            constant |= {"precision": share * bool(is_guess[own]), "recall": float(is_guess[own])}
        return {"model": model, "constant": constant}

    def by_class(self) -> tuple[Array, Array]:
        """Return each class's precision and recall. As in scikit-learn, 0 of 0 is 0."""
        totals = np.array([self._predicted, self._rows])
        precisions, recalls = (self._right / np.where(totals > 0, totals, 1))[:, :-1]
        return precisions, recalls

    def curves(self) -> ThresholdCurves | None:
        """There are none unless both the positive class and another have occurred."""
        if not self._chances.counts.sum(axis=1).all():
            return None
        false, true = self._chances.counts[:, ::-1].cumsum(axis=1)
        every = false + true
        return ThresholdCurves(every / every[-1], true / true[-1], true / every, false / false[-1])

    def _accuracies(self, right: Array) -> dict[str, float]:
        seen = self._rows > 0
        return {
            "accuracy": float(right.sum() / self._rows.sum()),
            "balanced_accuracy": float(np.mean(right[seen] / self._rows[seen])),
        }


class NumberTally:
    """Running scores of one predicted quantity, beside those of the best constant guess.

    `metric` is that of the model's loss, with the `levels` or the `power` that `score` takes.
    """

    def __init__(
        self,
        metric: str = "rmse",
        levels: Sequence[float] = (),
        power: float = 1.0,
        with_r2: bool = True,
    ) -> None:
        self._metric, self._levels, self._with_r2 = metric, tuple(levels), with_r2
        self._score = partial(score, levels=levels, power=power)
        # The distance from any quantile but the median says nothing about its quality.
        usual = ["rmse", "mae"] if self._levels in ((), (0.5,)) else []
        self._scores = dict.fromkeys([metric, *usual], 0.0)
        self._weight = self._mean = self._deviation = 0.0
        self._at_or_below = np.zeros(len(levels))
        self._truth = Histogram(1)

    def add(self, y: Array, predictions: Array, weights: Array | None = None) -> None:
        """`predictions` has a value for each row, or one for each of the levels."""
        if not len(y):
            return
        weights, truth = np.ones(len(y)) if weights is None else weights, y[:, None]
        predictions = predictions.reshape(len(y), -1)
        is_undefined = y.min() <= 0 if self._metric == "gamma_deviance" else y.min() < 0
        if is_undefined and self._metric.endswith(DEVIANCE):
            self._scores.pop(self._metric, None)
        shares = np.array([self._weight, weights.sum()]) / (self._weight + weights.sum())
        for metric, before in self._scores.items():
            both = np.array([before, self._score(metric, predictions, truth, weights)])
            self._scores[metric] = _power_mean(both, shares, 2 if metric == "rmse" else 1)
        # The variance is that within the two parts plus that between them.
        mean = float(y @ (weights / weights.sum()))
        parts = np.array([self._deviation, _power_mean(y - mean, weights, 2), mean - self._mean])
        self._deviation = float(np.hypot.reduce(parts * np.sqrt([*shares, shares.prod()])))
        self._mean = float(shares @ [self._mean, mean])
        self._weight += float(weights.sum())
        if self._levels:
            self._at_or_below += weights @ (truth <= predictions)
        self._truth.add(y, weights)

    def result(self) -> Result:
        truth, [counts] = self._truth.values[:, None], self._truth.counts
        guess = constant_guess(truth, counts, levels=self._levels)
        model = dict(self._scores)
        constant = {metric: self._score(metric, guess[None], truth, counts) for metric in model}
        if "rmse" in model:
            constant["rmse"] = self._deviation
            if len(truth) > 1 and self._with_r2:
                ratio = model["rmse"] / self._deviation
                model["r2"], constant["r2"] = round(1 - ratio * ratio, 12) + 0.0, 0.0
        if "pinball_loss" in model:
            for scores, below in (model, self._at_or_below), (constant, counts @ (truth <= guess)):
                pairs = zip(self._levels, (below / self._weight).tolist(), strict=True)
                scores |= {f"{_COVERAGE}{level:g}": share for level, share in pairs}
        return {"model": model, "constant": constant}


def _power_mean(values: Array, weights: Array, power: int) -> float:
    """Return the weighted mean of |values|, or its root mean square, with no overflow."""
    largest = float(np.abs(values).max())
    if not 0 < largest < np.inf:
        return largest
    mean = np.average(np.abs(values / largest) ** power, weights=weights)
    return largest * float(mean ** (1 / power))
