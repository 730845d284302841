"""Takes the baseline out of a table's targets for the networks, and puts it back afterwards."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from densekit.prediction.trend import trend_values, with_trend, without_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Remainder, Term, Trend
from densekit.spec.record import Quantities, Record
from densekit.spec.schema import Schema
from densekit.tables import Columns
from densekit.tabular.forecasting.baseline import Baseline, typical_sizes
from densekit.tabular.forecasting.carrying import TrendCarrier
from densekit.tabular.forecasting.effects import column_effects
from densekit.tabular.forecasting.outliers import outlying_values
from densekit.tabular.forecasting.series import Series
from densekit.tabular.forecasting.terms import TermWriter, scaled_term, with_new_levels
from densekit.training.blas import blas_threads

_REACH, _REACH_STEPS = 5, 2_000  # In training ranges and in steps, but at least one range.
_MOST_REFUNDS = 0.01  # An amount is negative in so few rows, or in one.
_LEAST_RATIO = 1.2  # Between targets, below which multiplying only loses float32's digits.
_LINEAR_WIDTH = 0.1  # Below this share of a series' median amount, differences count as they are.
_MOST_LOG_EFFECT = 5
_MOST_RATIO = 100  # Of an amount to its baseline, which may be all but zero.
_MOST_LOG_NOISE = 0.4  # Noise beyond this share of an amount does not compound with the horizon.
_LEAST_AMOUNT = 0.05  # Of a series' typical one. A smaller forecast is as uncertain as this.


class TargetBaseline(NamedTuple):
    """One target's baseline, as logarithms if it multiplies."""

    terms: tuple[Term, ...]
    spreads: tuple[Term, ...]  # The errors that forecasting adds to the noise.
    widening: Term  # How far the whole error exceeds the noise.
    narrowing: float  # The share of the noise that the next step's error has, if that is less.
    floor: Term  # An amount's error where its baseline is near zero.
    level: Term  # Each series' mean, or an amount's where it is not zero.
    extremes: Array
    is_outlier: Array  # For each row.


@dataclass(frozen=True, eq=False)
class Detrending:
    """The baseline of some rows, and the ways to and from what it leaves."""

    series: Series
    schema: Schema
    multiplies: bool
    targets: tuple[TargetBaseline, ...]

    @classmethod
    def of(
        cls, series: Series, columns: Columns, y: Array, weights: Array, is_deviance: bool
    ) -> "Detrending":
        """An amount's seasons and effects multiply its level. Those of any other target add."""
        is_amount = (y < 0).sum(axis=0) <= max(_MOST_REFUNDS * len(y), 1)
        varies = y.max(axis=0) > _LEAST_RATIO * y.min(axis=0).clip(0)
        multiplies = is_deviance or bool(is_amount.all() and varies.any())
        with blas_threads(1):
            targets = tuple(_fitted(series, columns, own, weights, multiplies) for own in y.T)
        return cls(series, columns.schema, multiplies, targets)

    def values(self, columns: Columns) -> Array:
        return trend_values([own.terms for own in self.targets], columns.values)

    def levels(self, columns: Columns) -> Array:
        return trend_values([[own.level] for own in self.targets], columns.values)

    def removed(self, columns: Columns, y: Array) -> tuple[Array, Array]:
        """Return what the baseline leaves of the targets, and a factor for each row's weight.

        A ratio to a baseline that is far below its series' level is mostly noise, and counts less.
        """
        values = self.values(columns)
        left = without_trend(self.multiplies, values, y)
        if not self.multiplies:
            return left, np.ones(len(y))
        factors = np.exp(np.minimum(values - self.levels(columns), 0)).mean(axis=1)
        return left.clip(-_MOST_RATIO, _MOST_RATIO), factors

    def restored(
        self, record: Record, target: Quantities, extremes: Array, stretch: float
    ) -> Record:
        """Turn a model of the remainder into one of `target`. `extremes` are the training rows'."""
        remainder, schema, intervals = record.target, record.schema, record.tabular.intervals
        assert isinstance(remainder, Quantities) and schema is not None

        def for_schema(sums: list[tuple[Term, ...]]) -> tuple[tuple[Term, ...], ...]:
            return tuple(
                tuple(with_new_levels(t, self.schema, schema) for t in own) for own in sums
            )

        # Quantiles move away from the median as the errors grow with the horizon.
        terms = [
            (*own.terms, scaled_term(own.widening, ndtri(level))) if level != 0.5 else own.terms
            for own in self.targets
            for level in (target.quantiles or [0.5])
        ]
        spreads = for_schema([own.spreads for own in self.targets])
        floors = for_schema([(own.floor,) for own in self.targets if self.multiplies])
        trend = Trend(for_schema(terms), spreads, self.multiplies, floors)
        target = self._with_wider_bounds(target, remainder, extremes)
        carrier = TrendCarrier(trend, remainder, target)
        if intervals:
            high = target.centre + target.scale
            intervals = replace(
                intervals,
                remainder=Remainder(trend, remainder.centre, remainder.scale),
                n_rows=record.tabular.validation.rows,
                stretch=stretch * max(own.narrowing for own in self.targets),
                upper_bounds=np.where(np.isclose(high, extremes[1], 1e-9, 0), extremes[1], high),
            )
        return replace(
            record,
            members=tuple(map(carrier.member, record.members)),
            target=target,
            features=(*record.features, *carrier.features),
            details=replace(record.tabular, intervals=intervals),
        )

    def _with_wider_bounds(
        self, target: Quantities, remainder: Quantities, extremes: Array
    ) -> Quantities:
        """Make room for the whole baseline. Zero, and a bound that rows pile on, stay."""
        (least, greatest), bounds = extremes, remainder.centre + np.outer([0, 1], remainder.scale)
        baselines = np.column_stack([own.extremes for own in self.targets])
        lowest, highest = with_trend(self.multiplies, baselines, bounds)
        low, high = target.centre, target.centre + target.scale
        lowest = np.minimum(low, lowest).clip(np.where(least < 0, -np.inf, 0))
        highest = np.maximum(high, highest).clip(None, np.where(greatest > 0, np.inf, 0))
        low = 0 * low if self.multiplies else np.where(low == least, low, lowest)
        high = np.where(np.isclose(high, greatest, 1e-9, 0), high, highest)
        return replace(target, centre=low, scale=np.where(high > low, high - low, 1))


def _fitted(
    series: Series, columns: Columns, y: Array, weights: Array, multiplies: bool
) -> TargetBaseline:
    z = _logs(series, y) if multiplies else y
    effects, totals = column_effects(series, columns, z), series.sums(weights)
    cells = series.sums(weights * (z - effects)) / np.where(totals, totals, np.nan)
    is_outlier = np.array([outlying_values(own, series.cycles) for own in cells])
    if multiplies:  # The effects are exposures, so a day on which a shop is shut counts for little.
        exposures = series.sums(weights * np.exp(effects.clip(-_MOST_LOG_EFFECT, _MOST_LOG_EFFECT)))
        sums, totals = series.sums(weights * y), exposures
    else:
        sums = series.sums(weights * (y - effects))
    means, totals = sums / np.where(totals, totals, 1) * ~is_outlier, totals * ~is_outlier
    baseline, n_steps = Baseline(series.cycles, multiplies), series.shape[1]
    table, surprises = baseline.fit(
        means, totals, max(n_steps, min(_REACH * n_steps, _REACH_STEPS))
    )
    errors = baseline.errors(means, totals, table, surprises)
    levels, noise, sizes = (
        table[:, :n_steps].mean(axis=1),
        errors.noise,
        typical_sizes(means, totals)[:, 0],
    )
    if multiplies:
        table, levels, noise = np.log(table), np.log(sizes), np.minimum(noise, _MOST_LOG_NOISE)

    writer, narrowing = TermWriter(series, columns), min(errors.growth[0], 1)
    added = np.sqrt(np.maximum((errors.growth / narrowing) ** 2 - 1, 0))
    reach = 3 * noise.max() * errors.growth.max()
    return TargetBaseline(
        tuple(writer.terms(table, errors.noise)),
        # A new series may be like any of the others.
        (
            writer.by_horizon(errors.horizons, added, noise),
            writer.by_series(errors.doubt, levels.std()),
        ),
        writer.by_horizon(errors.horizons, errors.growth - 1, noise),
        narrowing,
        writer.by_horizon(errors.horizons, errors.growth, _LEAST_AMOUNT * sizes * errors.noise),
        writer.by_series(levels, levels.mean()),
        np.array([table.min() - reach, table.max() + (min(reach, 5) if multiplies else reach)]),
        is_outlier[series.numbers, series.steps],
    )


def _logs(series: Series, y: Array) -> Array:
    """Return asinh(y / width): a logarithm that also takes zero. Each series has its own width."""
    order = np.argsort(series.numbers, kind="stable")
    parts = np.split(y[order], np.cumsum(np.bincount(series.numbers))[:-1])
    medians = np.array([np.median(own[own > 0]) if own.max() > 0 else 1 for own in parts])
    return np.asarray(np.arcsinh(y / (_LINEAR_WIDTH * medians[series.numbers])))
