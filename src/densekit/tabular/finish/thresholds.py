"""Chooses the probability above which the positive class is predicted, on held-out rows."""

from dataclasses import replace

import numpy as np

from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes
from densekit.tabular.options import TabularOptions
from densekit.tabular.search.ensemble import ValidationSet

_LOW_RECALL = 0.1  # A class of which less is found gets a notice.
_COMMON_SHARE = 2 / 3  # The F1 score of a class with more of the rows says little.


def with_threshold(
    target: Classes, validation: ValidationSet, outputs: Array, options: TabularOptions
) -> tuple[Classes, list[Notice]]:
    """`outputs` are the held-out probabilities of the second of two labels."""
    codes, second = validation.values[:, 0], outputs[:, 0]
    weights = validation.sample_weights  # Users measure decisions without the class weights.
    shares = np.bincount(codes, weights, 2) / weights.sum()
    positive = options.positive(target.labels)
    if positive is None:
        # Constraints are given for the positive class, so it cannot then follow the data.
        is_free = options.threshold == "f1" and not options.is_monotone
        positive = 0 if is_free and shares[1] > _COMMON_SHARE else 1
    chances, name = second if positive else 1 - second, quoted(target.texts[positive])
    if isinstance(options.threshold, str):
        threshold = best_threshold(options.threshold, chances, codes == positive, weights)
        text = (
            f"{name} is predicted above a probability of {threshold:.3g}, which gave the best "
            f"held-out {options.threshold.replace('_', ' ')}."
        )
        return replace(target, positive=positive, threshold=threshold), [Notice(text)]
    target = replace(target, positive=positive, threshold=float(options.threshold))
    predicted = np.where(chances > target.threshold, positive, 1 - positive)
    return target, _missed_class(target, codes, predicted, shares)


def with_thresholds(
    target: Classes, validation: ValidationSet, outputs: Array, options: TabularOptions
) -> Classes:
    """Give each of several labels its own threshold."""
    rule, weights, values = options.threshold, validation.weights, validation.values
    thresholds = (
        best_threshold(rule, chances, y == 1, weights * ~np.isnan(y))
        if isinstance(rule, str)
        else float(rule)
        for chances, y in zip(outputs.T, values.T, strict=True)
    )
    return replace(target, thresholds=tuple(thresholds))


def _missed_class(target: Classes, codes: Array, predicted: Array, shares: Array) -> list[Notice]:
    """Tell of a class whose held-out rows are seldom found."""
    if not shares.all():
        return []
    recalls = np.bincount(codes, predicted == codes) / np.bincount(codes)
    missed = int(recalls.argmin())
    if recalls[missed] >= _LOW_RECALL:
        return []
    name, found = quoted(target.texts[missed]), f"{recalls[missed]:.0%}"
    if target.threshold == 0.5:
        text = (
            f"{name} is {shares[missed]:.1%} of the rows and seldom the likelier class, so "
            f"predicting finds {found} of them. To find more, use the probabilities, or a lower "
            "threshold: threshold='f1' (--threshold f1) chooses one."
        )
        return [Notice(text)]
    text = (
        f"With threshold={target.threshold:g}, predicting finds {found} of the rows of {name}. "
        f"The threshold is for the probability of {quoted(target.texts[target.positive])}. "
        "Change it, or name the other class in pos_label (--positive)."
    )
    # A high threshold may be meant to pick only a few sure cases of the positive class.
    is_meant = missed == target.positive and (predicted == missed).any()
    return [] if is_meant else [Notice(text, "class not predicted")]


def best_threshold(metric: str, chances: Array, is_positive: Array, weights: Array) -> float:
    """Return the point between two neighbouring probabilities where the metric is greatest."""
    distinct, places = np.unique(chances, return_inverse=True)
    # The weight of each class at or above each distinct probability.
    true, false = (
        np.bincount(places, weights * own)[::-1].cumsum()[::-1]
        for own in (is_positive, ~is_positive)
    )
    if not (true[0] and false[0]):
        return 0.5
    scores = (
        true / (true + false + true[0]) if metric == "f1" else true / true[0] - false / false[0]
    )
    best = int(scores.argmax())
    return float(distinct[best] + (distinct[best - 1] if best else 0)) / 2
