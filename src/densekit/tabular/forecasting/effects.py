"""A rough, additive fit of the other columns' effects, which keeps them out of the baseline."""

from collections.abc import Iterator

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.schema import Kind
from densekit.tables import Columns
from densekit.tabular.forecasting.series import Series
from densekit.tabular.problem.problem import rank_correlation

_FOLLOWS_TIME = 0.9  # A column with this rank correlation with the time is left out.
_MOST_INPUTS, _ROWS_PER_INPUT, _MOST_LEVELS = 64, 8, 16
_HINGES, _HINGE_ROWS = (0.3, 0.7), 200  # The quantiles at which an effect may bend, given the rows.
_MOST_PAIRS, _PENALTY = 50_000, 1.0
_HUBER_ROUNDS, _HUBER_MEDIANS = 6, 3  # A miss beyond so many median misses counts less.


def column_effects(series: Series, columns: Columns, y: Array) -> Array:
    """Return what the other columns add to each row, by a robust ridge regression.

    It is fitted to the changes from row to row, which hold no trend (Yatchew, 1997).
    """
    inputs: list[Array] = []
    for x in _inputs(series, columns):
        if len(inputs) >= min(_MOST_INPUTS, len(y) / _ROWS_PER_INPUT):
            break
        inputs += [((x - x.mean()) / x.std()).astype(np.float32)] if np.ptp(1.0 * x) else []
    order = np.lexsort([series.steps, series.numbers])
    pairs = np.flatnonzero(np.diff(series.numbers[order]) == 0)
    if not (inputs and len(pairs)):
        return np.zeros(len(y))
    pairs, X = pairs[:: len(pairs) // _MOST_PAIRS + 1], np.array(inputs).T
    before, after = order[pairs], order[pairs + 1]
    changes, design = y[after] - y[before], X[after].astype(np.float64) - X[before]
    changes, weights = changes - np.median(changes), np.ones(len(pairs))
    for _ in range(_HUBER_ROUNDS):
        weighted = design.T * weights
        gram = weighted @ design + _PENALTY * np.eye(len(inputs))
        slopes = np.linalg.solve(gram, weighted @ changes)
        misses = abs(changes - design @ slopes)
        limit = _HUBER_MEDIANS * max(np.median(misses), 0.1 * misses.mean(), 1e-300)
        weights = limit / np.maximum(misses, limit)
    return np.asarray(X @ slopes)


def _inputs(series: Series, columns: Columns) -> Iterator[Array]:
    """Yield each category's commoner levels as flags, and each number with its hinges."""
    time = np.asarray(columns.values[series.column])
    for place in series.others:
        kind, x = columns.schema.columns[place].kind, np.asarray(columns.values[place])
        if kind is Kind.CATEGORY:
            common = np.argsort(-np.bincount(x), kind="stable")[1:_MOST_LEVELS]
            yield from (x == code for code in common)
        elif kind is Kind.NUMBER and not np.isnan(x).all():
            x = np.nan_to_num(x - np.nanmedian(x))
            if abs(rank_correlation(x, time)) < _FOLLOWS_TIME:
                yield x
                knots = np.unique(np.quantile(x, _HINGES)) if len(x) >= _HINGE_ROWS else ()
                yield from (np.maximum(x, knot) for knot in knots if knot > x.min())
