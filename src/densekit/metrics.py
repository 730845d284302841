"""Every score that densekit reports, written once.

The functions take whole arrays. The tallies take rows in chunks, and need the same memory for any
number of them.
"""

from collections.abc import Sequence

import numpy as np

from densekit.spec.arrays import Array

Result = dict[str, dict[str, float]]  # "model" and "constant", each with its metrics.

_MOST_POINTS = 2**20
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)

NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "pinball_loss": "pinball loss",
    "poisson_deviance": "Poisson deviance",
    "r2": "R²",
}


def log_losses(true_probabilities: Array) -> Array:
    """Return each row's log loss, from the probability that was given to its true class."""
    losses: Array = -np.log(np.maximum(true_probabilities, LEAST_PROBABILITY))
    return losses


def pinball_losses(residuals: Array, levels: Array) -> Array:
    """Return the quantile loss of each prediction − truth, with a level for each column."""
    return np.asarray(np.maximum(-levels * residuals, (1 - levels) * residuals))


def poisson_deviances(predicted: Array, truth: Array) -> Array:
    ratios = np.where(truth > 0, truth, 1) / np.maximum(predicted, np.finfo(np.float64).tiny)
    return np.asarray(2 * (truth * np.log(ratios) - truth + predicted))


def score(
    metric: str, predicted: Array, truth: Array, weights: Array, levels: Sequence[float] = ()
) -> float:
    """Return a weighted metric of (rows, outputs) predictions, averaged over the outputs.

    For "log_loss" there is an output for each class, and `truth` holds class numbers.
    "pinball_loss" takes the quantiles' `levels`.
    """
    if metric == "log_loss":
        losses = log_losses(predicted[np.arange(len(truth)), truth.ravel()])
    elif metric == "pinball_loss":
        losses = pinball_losses(predicted - truth, np.array(levels))
    elif metric == "poisson_deviance":
        losses = poisson_deviances(predicted, truth)
    else:
        losses = np.abs(predicted - truth) ** {"mae": 1, "rmse": 2}[metric]
    means = np.average(losses, axis=0, weights=weights)
    return float(np.mean(np.sqrt(means) if metric == "rmse" else means))


def constant_guess(
    truth: Array, weights: Array, n_classes: int = 0, levels: Sequence[float] | Array = ()
) -> Array:
    """Return the one prediction that scores best: the classes' shares, quantiles, or the mean."""
    if n_classes:
        return np.bincount(truth.ravel(), weights, n_classes) / float(weights.sum())
    if not len(levels):
        return np.asarray(np.average(truth, axis=0, weights=weights))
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


class ClassTally:
    """Running scores of predicted probabilities, beside those of the best constant guess."""

    def __init__(self, n_classes: int) -> None:
        # The last place is for classes that the model does not know.
        self._rows, self._right = np.zeros((2, n_classes + 1))
        self._loss = 0.0
        self._chances = Histogram(2) if n_classes == 2 else None

    def add(self, y: Array, probabilities: Array) -> None:
        """A negative y is a class that the model does not know."""
        size = len(self._rows)
        self._rows += np.bincount(y % size, minlength=size)
        self._right += np.bincount(y[y == probabilities.argmax(axis=1)], minlength=size)
        known = np.flatnonzero(y >= 0)
        self._loss += float(log_losses(probabilities[known, y[known]]).sum())
        if self._chances and len(known):
            self._chances.add(probabilities[known, 1], y[known] == 0, y[known] == 1)

    def result(self) -> Result:
        known = self._rows[:-1]
        guessed = np.where(np.arange(len(self._rows)) == known.argmax(), self._rows, 0)
        model, constant = self._accuracies(self._right), self._accuracies(guessed)
        if len(known) > 1:
            shares = known[known > 0] / known.sum()
            model["log_loss"] = self._loss / known.sum()
            constant["log_loss"] = float(-shares @ np.log(shares)) + 0.0
        if self._chances and known.all():
            negatives, positives = self._chances.counts
            beaten = np.cumsum(negatives) - negatives / 2
            model["roc_auc"], constant["roc_auc"] = float(positives @ beaten / known.prod()), 0.5
        return {"model": model, "constant": constant}

    def _accuracies(self, right: Array) -> dict[str, float]:
        seen = self._rows > 0
        return {
            "accuracy": float(right.sum() / self._rows.sum()),
            "balanced_accuracy": float(np.mean(right[seen] / self._rows[seen])),
        }


class NumberTally:
    """Running scores of one predicted quantity, beside those of its mean."""

    def __init__(self) -> None:
        self._n_rows = 0
        self._squared = self._absolute = 0.0
        self._mean = self._spread = 0.0  # The spread is the sum of squares about the mean.
        self._truth = Histogram(1)

    def add(self, y: Array, predictions: Array) -> None:
        if not len(y):
            return
        self._squared += float(np.square(y - predictions).sum())
        self._absolute += float(np.abs(y - predictions).sum())
        total, shift = self._n_rows + len(y), float(y.mean()) - self._mean
        self._spread += float(y.var()) * len(y) + shift**2 * self._n_rows * len(y) / total
        self._n_rows, self._mean = total, self._mean + shift * len(y) / total
        self._truth.add(y, np.ones(len(y)))

    def result(self) -> Result:
        deviation = float(np.abs(self._truth.values - self._mean) @ self._truth.counts[0])

        def scores(squared: float, absolute: float) -> dict[str, float]:
            found = {"rmse": (squared / self._n_rows) ** 0.5, "mae": absolute / self._n_rows}
            varies = len(self._truth.values) > 1
            return found | ({"r2": round(1 - squared / self._spread, 12) + 0.0} if varies else {})

        return {
            "model": scores(self._squared, self._absolute),
            "constant": scores(self._spread, deviation),
        }
