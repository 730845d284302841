"""Chooses the probability above which the positive class is predicted, on held-out rows."""

from dataclasses import replace

import numpy as np

from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes
from densekit.tabular import portfolio
from densekit.tabular.blending import ValidationSet
from densekit.tabular.options import TabularOptions


def with_threshold(
    target: Classes, validation: ValidationSet, outputs: Array, options: TabularOptions
) -> tuple[Classes, list[Notice]]:
    """`outputs` are the held-out probabilities of the second of two labels."""
    codes, weights, second = validation.values[:, 0], validation.weights, outputs[:, 0]
    shares = np.bincount(codes, weights, 2) / weights.sum()
    positive = options.positive(target.labels)
    if positive is None:
        positive = 0 if options.threshold == "f1" and shares[1] > portfolio.COMMON_SHARE else 1
    chances, name = second if positive else 1 - second, quoted(target.texts[positive])
    if isinstance(options.threshold, str):
        threshold = best_threshold(options.threshold, chances, codes == positive, weights)
        text = (
            f"{name} is predicted above a probability of {threshold:.3g}, which gave the best "
            f"held-out {options.threshold.replace('_', ' ')}."
        )
        return replace(target, positive=positive, threshold=threshold), [Notice(text)]
    target, rare = (
        replace(target, positive=positive, threshold=float(options.threshold)),
        int(shares.argmin()),
    )
    found = ((second > 0.5) == rare)[codes == rare]
    if options.threshold != 0.5 or not len(found) or found.mean() >= portfolio.LOW_RECALL:
        return target, []
    text = (
        f"{quoted(target.texts[rare])} is {shares[rare]:.1%} of the rows and seldom the likelier "
        f"class, so predicting finds {found.mean():.0%} of them. To find more, use the "
        "probabilities, or a lower threshold: threshold='f1' (--threshold f1) chooses one."
    )
    return target, [Notice(text)]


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
