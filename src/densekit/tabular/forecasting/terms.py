"""Writes a table of (series, steps) as a few products of a curve of the time and a loading."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from densekit.spec.arrays import Array
from densekit.spec.details import Term
from densekit.spec.features import Cross, Curve
from densekit.spec.schema import UNSEEN_CODE, Schema
from densekit.tables import Columns
from densekit.tabular.forecasting.series import Series
from densekit.tabular.problem.splits import ORIGIN_SHARE

_MOST_FACTORS, _MOST_LOADINGS = 24, 4_000_000  # For the past, and again for the future.
_LEAST_FACTOR = 0.002  # As a share of the noise's variance.
_PLATEAU = 0.45  # In steps. A curve is level so far on each side of a step, if the times vary.


class TermWriter:
    """Makes the curves and loadings of one table's series."""

    def __init__(self, series: Series, columns: Columns) -> None:
        self._series, self._n_steps = series, series.shape[1]
        self._shape = _shape(series.keys, columns.schema)
        rows = np.unique(series.numbers, return_index=True)[1]
        self._codes = tuple(np.asarray(columns.values[key])[rows] for key in series.keys)
        offsets = np.asarray(columns.values[series.column]) - self._times(series.steps)
        self._is_even = abs(offsets).max() < 1e-6 * series.step

    def terms(self, table: Array, noise: Array) -> Iterator[Term]:
        """Yield the series' mean, and then their departures from it: now, earlier and later.

        `noise` is each series' own, and sets how closely it must be followed.
        """
        count, steps = self._n_steps, np.arange(table.shape[1])
        yield Term(self._curve(steps, table.mean(axis=0)))
        if len(table) == 1:
            return
        departures = table - table.mean(axis=0)
        present = departures[:, count]
        yield self.by_series(present)
        most = int(np.clip(_MOST_LOADINGS // math.prod(self._shape), 1, _MOST_FACTORS))
        # The steps nearest the present matter most.
        closeness = 1 / (1 + abs(steps - count) / (ORIGIN_SHARE * count))
        for side, importance in (steps <= count, closeness**0.25), (steps >= count, closeness):
            changes = (departures[:, side] - present[:, None]) / noise[:, None]
            vectors, sizes, _ = randomized_svd(changes * importance[side], most, random_state=0)
            is_needed = sizes**2 > _LEAST_FACTOR * len(table) * np.sum(importance[side] ** 2)
            for vector in vectors.T[is_needed]:
                yield Term(
                    self._curve(steps[side], vector @ changes), self._loading(vector * noise)
                )

    def by_horizon(self, horizons: Array, values: Array, sizes: Array) -> Term:
        """Return each series' size times a curve that is zero over the training range."""
        start, end, away = self._series.start, self._series.end, horizons * self._series.step
        knots = np.concatenate([start - away[::-1], [start, end], end + away])
        both = np.concatenate([values[::-1], [0, 0], values])
        curve = Curve(self._series.column, knots, both, float(np.interp(end - start, away, values)))
        return Term(curve, self._loading(sizes, sizes.mean()))

    def by_series(self, values: Array, new: float | None = None) -> Term:
        """Return each series' value. Without `new`, a new one adds up its levels' mean values."""
        return Term(self._constant(1), self._loading(values, new))

    def _constant(self, value: float) -> Curve:
        return Curve(self._series.column, np.zeros(1), np.full(1, float(value)), float(value))

    def _loading(self, values: Array, new: float | None = None) -> Curve | Cross:
        if not self._shape:
            return self._constant(values[0])
        table = np.full(self._shape, new or 0.0)
        for axis, codes in enumerate(self._codes if new is None else ()):
            sums, counts = (np.bincount(codes, x, self._shape[axis]) for x in (values, None))
            table.swapaxes(axis, -1)[...] += sums / np.maximum(counts, 1)
        table[self._codes] = values
        return _cross(self._series.keys, table)

    def _times(self, steps: Array) -> Array:
        return np.asarray(self._series.end + (steps - self._n_steps + 1) * self._series.step)

    def _curve(self, steps: Array, values: Array) -> Curve:
        """A row with no time is taken to be of the first step ahead."""
        fill = float(values[steps == self._n_steps][0])
        if not self._is_even:
            steps, values = np.add.outer(steps, [-_PLATEAU, _PLATEAU]).ravel(), values.repeat(2)
        return Curve(self._series.column, self._times(steps), values, fill)


def scaled_term(term: Term, gain: float) -> Term:
    curve = term.curve
    return Term(replace(curve, values=gain * curve.values, fill=gain * curve.fill), term.loading)


def with_new_levels(term: Term, old: Schema, new: Schema) -> Term:
    """A streamed table may have levels that its sample lacked. To the baseline, they are unseen."""
    if not isinstance(cross := term.loading, Cross):
        return term
    shape, wanted = _shape(cross.columns, old), map(np.arange, _shape(cross.columns, new))
    places = (
        np.where(codes < n, codes, UNSEEN_CODE) for n, codes in zip(shape, wanted, strict=True)
    )
    return Term(term.curve, _cross(cross.columns, cross.values.reshape(shape)[np.ix_(*places)]))


def _shape(keys: tuple[int, ...], schema: Schema) -> tuple[int, ...]:
    return tuple(schema.columns[key].n_codes for key in keys)


def _cross(keys: tuple[int, ...], table: Array) -> Cross:
    multipliers = tuple(math.prod(table.shape[axis + 1 :]) for axis in range(table.ndim))
    return Cross(keys, multipliers, table.ravel())
