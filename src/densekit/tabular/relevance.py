"""How much each input says about the target by itself, as a hint for where a network starts."""

import numpy as np

from densekit.spec.arrays import Array
from densekit.tabular.features import Layout

MOST_ROWS = 10_000
_BINS = 6


def relevance(layout: Layout, inputs: Array, rows: Array, signals: Array) -> Array:
    """Return the share of the signals' variance, beyond chance, that each input explains."""
    signals = signals - signals.mean(axis=0)
    total = np.square(signals).sum() or 1
    first, n_leading = layout.start("position"), layout.start("scaled")
    shares = []
    for place in (*range(n_leading), *range(first, first + layout.n_numbers)):
        x = inputs[rows, place]
        if place < layout.n_flags:
            x = np.clip(2 * x, -3, 3) + 3.5
        elif place >= n_leading:
            x = x * (_BINS - 0.01)
        bins = x.astype(np.int64)
        counts = np.bincount(bins)
        between = sum(np.bincount(bins, s) ** 2 for s in signals.T) @ (1 / np.maximum(counts, 1))
        # Chance alone gives 1 / rows for each bin after the first, give or take as much again.
        shares.append(max(between / total - 2 * (np.count_nonzero(counts) - 1) / len(rows), 0))
    return np.array(shares[:n_leading] + shares[n_leading:] * layout.n_views)
