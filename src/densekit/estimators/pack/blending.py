"""Weighs the designs, and calibrates them, by their outputs for held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from densekit.estimators.pack.goals import Goal, Labelling, linked
from densekit.formulas.losses import Link
from densekit.spec.architecture import Array

_PICKS = 16
_PARTS = 4
_DOUBT = 10.0  # The loss, summed over rows, that must be saved to change the sharpness e-fold.


class Entry(NamedTuple):
    """One design's raw outputs for the held-out rows."""

    link: Link
    outputs: Array


@dataclass(frozen=True, eq=False)
class Jury:
    """Held-out rows, in random order: their values as the goal sees them, and their weights."""

    goal: Goal
    values: Array
    weights: Array

    def shares(self, entries: Sequence[Entry], sharpness: float = 1.0) -> Array:
        """Return each entry's weight in the blend."""
        return self._picked(self._essences(entries, sharpness), self.weights)

    def loss(self, entries: Sequence[Entry], shares: Array, sharpness: float = 1.0) -> float:
        essence = np.tensordot(shares, self._essences(entries, sharpness), 1)
        return float(np.average(self.goal.losses(essence), weights=self.weights))

    def sharpness(self, entries: Sequence[Entry], shares: Array) -> float:
        """Return the factor for the raw outputs that calibrates the blend's probabilities."""
        if not isinstance(self.goal, Labelling):
            return 1.0
        chosen = [entry for entry, share in zip(entries, shares, strict=True) if share]

        def cost(log: float) -> float:
            loss = self.loss(chosen, shares[shares > 0], np.exp(log))
            return loss + _DOUBT * log**2 / len(self.values)

        return float(np.exp(minimize_scalar(cost, bounds=(-1, 1), options={"xatol": 0.01}).x))

    def fair_outputs(self, entries: Sequence[Entry], sharpness: float) -> Array:
        """Return the blend's outputs, each row's under weights that were chosen without it."""
        essences = self._essences(entries, sharpness)
        parts = np.arange(len(self.values)) % _PARTS
        shares = np.array(
            [self._picked(essences, self.weights * (parts != p)) for p in range(_PARTS)]
        )
        total = np.zeros(entries[0].outputs.shape)
        for entry, share in zip(entries, shares.T, strict=True):
            total += share[parts, None] * _predictions(entry, sharpness)
        return total

    def _essences(self, entries: Sequence[Entry], sharpness: float) -> Array:
        return np.array(
            [self.goal.essence(_predictions(e, sharpness), self.values) for e in entries]
        )

    def _picked(self, essences: Array, weights: Array) -> Array:
        """Pick entries one by one, with replacement, each time the one that most helps the mean."""
        counts, total = np.zeros(len(essences)), np.zeros_like(essences[0])
        for number in range(1, _PICKS + 1):
            best = np.argmin(self.goal.losses((total + essences) / number) @ weights)
            counts[best] += 1
            total += essences[best]
        return counts / _PICKS


def _predictions(entry: Entry, sharpness: float) -> Array:
    return linked(entry.link, sharpness * entry.outputs.astype(np.float64))
