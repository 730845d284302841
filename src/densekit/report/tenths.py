"""The actual and the expected mean in each tenth of the rows, as the model ranks them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densekit.spec.arrays import Array

_N_PARTS, _FEWEST_ROWS = 10, 10  # A short table has fewer parts, each of so many rows.


class Tenths(NamedTuple):
    """Parts of equal weight, from the lowest predictions up. Equal predictions stay together."""

    n_rows: Array
    expected: Array
    actual: Array

    @classmethod
    def of(cls, predicted: Array, truth: Array, weights: Array) -> "Tenths":
        predicted, truth, weights = (x[weights > 0] for x in (predicted, truth, weights))
        count = np.clip(len(predicted) // _FEWEST_ROWS, 1, _N_PARTS)
        ranks = np.unique(predicted, return_inverse=True)[1]
        shares = np.bincount(ranks, weights) / weights.sum()
        parts = np.unique((np.cumsum(shares) - shares / 2) * count // 1, return_inverse=True)[1]
        totals, *sums = (np.bincount(parts[ranks], weights * x) for x in (1, predicted, truth))
        return cls(np.bincount(parts[ranks]), sums[0] / totals, sums[1] / totals)

    def in_words(self, written: Callable[[float], str]) -> str:
        if len(self.actual) == 1:
            return "The rows are too few or too alike for the model to rank."
        part = "tenth" if len(self.actual) == _N_PARTS else "part"
        return (
            f"In the {part} that the model ranks highest, that is {written(self.actual[-1])}. "
            f"In the lowest, it is {written(self.actual[0])}."
        )
