"""A forecast's trend and its uncertainty for some rows, and its series in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densekit.messages import listed, quoted
from densekit.spec.arrays import DAY, YEAR, Array
from densekit.spec.details import Term, Trend
from densekit.spec.features import Cross, Curve, PerLevel
from densekit.spec.record import Record
from densekit.spec.schema import Kind, level_codes

_UNITS = {YEAR: "year", YEAR / 12: "month", 7 * DAY: "week", DAY: "day", 3600: "hour", 60: "minute"}


def describe_series(record: Record) -> dict[str, Any]:
    """Return facts about a forecast's series, with a "text" of them. Other models have none."""
    if record.schema is None or (series := record.tabular.series) is None:
        return {}
    time, keys = record.columns[series.time], [record.columns[key].name for key in series.keys]
    step, *seasons = (_length(x, time.kind is Kind.DATE) for x in (series.step, *series.periods))
    which = f"{series.count:,} series, told apart by {listed(keys, 10)}," if keys else "one series"
    text = (
        f"Forecasts {which} along {quoted(time.name)} in steps of {step}. "
        f"Seasons: {', '.join(seasons) or 'none'}."
    )
    facts = {"time": time.name, "keys": keys, "count": series.count}
    return facts | {"step": step, "seasons": seasons, "text": text}


def _length(length: float, is_date: bool) -> str:
    if not is_date:
        return f"{length:.4g}"
    unit = next((unit for unit in _UNITS if length >= 0.99 * unit), 1)
    count = f"{length / unit:.3g}"
    return f"{count} {_UNITS.get(unit, 'second')}{'s' * (count != '1')}"


def trend_values(terms: Sequence[Sequence[Term]], columns: Sequence[Any]) -> Array:
    """Return (rows, targets): the sum of each target's terms. `columns` follow the schema."""
    return np.column_stack([sum(_product(term, columns) for term in own) for own in terms])


def trend_spreads(trend: Trend, columns: Sequence[Any]) -> Array:
    """Return the standard deviations of the trend's values."""
    variances = [sum(_product(term, columns) ** 2 for term in own) for own in trend.spreads]
    return np.asarray(np.sqrt(np.column_stack(variances)))


def without_trend(multiplies: bool, values: Array, y: Array) -> Array:
    return np.asarray(y * np.exp(-values) if multiplies else y - values)


def with_trend(multiplies: bool, values: Array, remainder: Array) -> Array:
    return np.asarray(remainder * np.exp(values) if multiplies else remainder + values)


def _product(term: Term, columns: Sequence[Any]) -> Array:
    return np.asarray(np.prod([_values(factor, columns) for factor in term.factors], axis=0))


def _values(feature: Curve | PerLevel | Cross, columns: Sequence[Any]) -> Array:
    if isinstance(feature, Cross):
        pairs = zip(feature.columns, feature.multipliers, strict=True)
        cells = sum(level_codes(columns[place]).astype(np.int64) * step for place, step in pairs)
        return np.asarray(feature.values[cells % len(feature.values)])
    x = columns[feature.column]
    if isinstance(feature, PerLevel):
        return np.asarray(feature.values[x])
    return np.where(np.isnan(x), feature.fill, np.interp(x, feature.knots, feature.values))
