"""What a report says of a regressor: its scores and its errors, for each target."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from densekit.plots.numbers import percentage, plain_number
from densekit.prediction.evaluation import number_tallies
from densekit.report import charts
from densekit.report.evidence import Evidence
from densekit.report.markup import figure, score_table, side_by_side, tag
from densekit.spec.arrays import Array
from densekit.spec.record import Quantities

_MOST_TARGETS = 10


class QuantitySections:
    def __init__(self, evidence: Evidence, target: Quantities) -> None:
        self._evidence, self._levels = evidence, np.array(target.quantiles)
        n_rows, count = evidence.truth.shape
        self._names = target.names or [f"Target {number + 1}" for number in range(count)]
        # For each target that is shown: its true values, and its (rows, levels) predictions.
        predicted = evidence.predicted.reshape(n_rows, count, -1).swapaxes(0, 1)
        self._pairs = list(zip(evidence.truth.T, predicted, strict=True))[:_MOST_TARGETS]
        self._results = []
        for tally, pair in zip(number_tallies(evidence.record), self._pairs, strict=False):
            tally.add(*pair, evidence.weights)
            self._results.append(tally.result())
        # Effects are drawn for the first target, or for the quantile nearest the median.
        self.output = int(np.abs(self._levels - 0.5).argmin()) if len(self._levels) else 0

    def summary(self) -> str:
        (truth, predicted), weights = self._pairs[0], self._evidence.weights
        model, constant = self._results[0]["model"], self._results[0]["constant"]
        start = f"For {self._names[0]}, the" if len(self._names) > 1 else "The"
        if "mae" in model:
            return (
                f"{start} predictions are off by {plain_number(model['mae'])} on average. Always "
                f"guessing the {'median' if len(self._levels) else 'mean'} would be off by "
                f"{plain_number(constant['mae'])}."
            )
        low, high = self._levels.min(), self._levels.max()
        is_inside = truth <= predicted.max(axis=1)
        if low == high:
            aim = (
                f"predictions should be at or above the actual value in {100 * high:g}% of the rows"
            )
        else:
            is_inside &= truth >= predicted.min(axis=1)
            aim = (
                f"range from the {100 * low:g}% to the {100 * high:g}% quantile should hold "
                f"the actual value in {100 * (high - low):g}% of the rows"
            )
        share = percentage(float(np.average(is_inside, weights=weights)))
        return f"{start} {aim}. That is so in {share}."

    def scores(self) -> Iterator[Element]:
        if len(self._names) > _MOST_TARGETS:
            yield tag("p", f"These are the first {_MOST_TARGETS} of {len(self._names):,} targets.")
        for name, result in zip(self._names, self._results, strict=False):
            if len(self._names) > 1:
                yield tag("h3", name)
            yield score_table(result)

    def details(self) -> Iterator[Iterator[Element]]:
        yield self._errors()

    def _errors(self) -> Iterator[Element]:
        yield tag("h2", "Predictions and errors")
        for name, pair in zip(self._names, self._pairs, strict=False):
            if len(self._names) > 1:
                yield tag("h3", name)
            yield side_by_side(self._figures(*pair))

    def _figures(self, truth: Array, predicted: Array) -> Iterator[Element]:
        own, levels = predicted[:, self.output], self._levels
        weights = None if len(levels) else self._evidence.weights
        words = "Each blue dot is a row."
        if len(levels):
            words += f" {100 * levels[self.output]:g}% of the dots should lie on or below the line."
        cloud = partial(charts.predictions, predicted=own, truth=truth, weights=weights)
        yield figure(charts.svg(cloud), "Actual against predicted", words)
        if len(levels) > 1:
            low, high = predicted.min(axis=1), predicted.max(axis=1)
            band = partial(charts.quantile_band, low=low, high=high, truth=truth)
            words = "Each line runs from a row's lowest quantile to its highest."
            yield figure(charts.svg(band), "Predicted ranges", words)
        else:
            heap = partial(charts.errors, predicted=own, truth=truth)
            words = "To the right, the model guessed too low. The end bars include all beyond them."
            yield figure(charts.svg(heap), "Errors", words)
