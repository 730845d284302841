"""A forecast's trend and its uncertainty for some rows, and the way to and from its remainder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.details import Term, Trend
from densekit.spec.features import Curve, PerLevel


def trend_values(trend: Trend, columns: Sequence[Any]) -> Array:
    """Return (rows, targets), as logarithms if it multiplies. `columns` follow the schema."""
    return np.column_stack([sum(_product(term, columns) for term in own) for own in trend.terms])


def trend_spreads(trend: Trend, columns: Sequence[Any]) -> Array:
    """Return the standard deviations of `trend_values`."""
    variances = [sum(_product(term, columns) ** 2 for term in own) for own in trend.spreads]
    return np.asarray(np.sqrt(np.column_stack(variances)))


def without_trend(trend: Trend, values: Array, y: Array) -> Array:
    return np.asarray(y * np.exp(-values) if trend.multiplies else y - values)


def with_trend(trend: Trend, values: Array, remainder: Array) -> Array:
    return np.asarray(remainder * np.exp(values) if trend.multiplies else remainder + values)


def _product(term: Term, columns: Sequence[Any]) -> Array:
    return np.asarray(np.prod([_values(factor, columns) for factor in term.factors], axis=0))


def _values(feature: Curve | PerLevel, columns: Sequence[Any]) -> Array:
    x = columns[feature.column]
    if isinstance(feature, PerLevel):
        return np.asarray(feature.values[x])
    return np.where(np.isnan(x), feature.fill, np.interp(x, feature.knots, feature.values))
