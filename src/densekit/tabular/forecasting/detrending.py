"""Takes the trend out of a problem before the networks learn it, and puts it back afterwards."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from densekit.prediction.trend import trend_spreads, trend_values, without_trend
from densekit.spec.arrays import Array
from densekit.spec.details import Remainder, Term, Trend
from densekit.spec.features import PerLevel
from densekit.spec.record import Quantities, Record
from densekit.spec.schema import UNSEEN_CODE, Kind, Schema
from densekit.tabular.forecasting.carrying import TrendCarrier
from densekit.tabular.forecasting.series import FEWEST_MOMENTS, UNIQUE_SHARE, Series
from densekit.tabular.forecasting.trend import FittedTrend, TrendFitter
from densekit.tabular.problem.problem import Problem, rank_correlation
from densekit.tabular.problem.task import linear_widths
from densekit.training.blas import blas_threads

# Without `time`, a table gets a trend if it is a regular series or its target has the first rank
# correlation with a date, and if the trend and the seasons then explain the second share.
_CLEAR_TREND, _LEAST_TREND_SHARE = 0.3, 0.05
_STRAY_SHARE = 0.02  # Of the times at each end, which may lie far from the others.
_MOST_ZEROS, _LOG_GAIN = 0.2, 0.3  # For a trend that multiplies. The gain is per root of the rows.


@dataclass(frozen=True, eq=False)
class Detrending:
    """A problem's trend. The arrays have a column for each target."""

    series: Series
    trend: Trend
    rows: Array  # Those that it was fitted to,
    own: Array  # and how far each moved it.
    noise: Array
    extremes: Array  # The least and the greatest target.

    @classmethod
    def of(cls, problem: Problem, loss: str) -> "Detrending | None":
        """Return None unless the table is a series, has a clear trend, or was given a time."""
        if (found := _series(problem)) is None:
            return None
        series, rows = found
        y, is_wanted = problem.target.values[rows], problem.time_column is not None
        with blas_threads(1):
            fitter = TrendFitter.of(series, problem.columns.take(rows), problem.weights[rows])
            # A trend that is added would swamp the small rows of a target that spans magnitudes.
            multiplies = loss == "poisson" or bool(y.min() >= 0 and linear_widths(y).any())
            logs = _logs(fitter, y, multiplies)
            fits = [fitter.fit(each) for each in (y if logs is None else logs).T]
            if series.others and max(fit.share for fit in fits) < _LEAST_TREND_SHARE:
                if not is_wanted:
                    return None
                if logs is not None and not multiplies:  # Ratios would only reweigh the rows.
                    logs, fits = None, [fitter.fit(each) for each in y.T]
        if logs is not None:
            fits = [_with_damped_growth(fit, series.end) for fit in fits]
        terms, spreads, own, _, noise = zip(*fits, strict=True)
        trend, extremes = Trend(terms, spreads, logs is not None), [y.min(axis=0), y.max(axis=0)]
        return cls(series, trend, rows, np.column_stack(own), np.array(noise), np.array(extremes))

    def offsets(self, problem: Problem) -> Array:
        """Return the trend at each of the problem's rows, as it would be without that row."""
        tables = [each for each in (problem.columns, problem.given_columns) if each is not None]
        offsets = np.concatenate([trend_values(self.trend, each.values) for each in tables])
        offsets[self.rows] -= self.own
        return offsets

    def remainder(self, problem: Problem) -> Problem:
        values = without_trend(self.trend, self.offsets(problem), problem.target.values)
        views = {self.series.column: self.series.views()}
        return replace(problem, target=replace(problem.target, values=values), views=views)

    def restored(self, record: Record, target: Quantities) -> Record:
        """Turn a model of the remainder into one of `target`, whose bounds it widens."""
        remainder = record.target
        assert isinstance(remainder, Quantities) and record.schema is not None
        trend = _for_schema(self.trend, record.schema)
        target = self._with_wider_bounds(target)
        carrier = TrendCarrier(self._by_output(trend, target.quantiles), remainder, target)
        intervals = record.tabular.intervals
        if intervals:
            high, greatest = target.centre + target.scale, self.extremes[1]
            intervals = replace(
                intervals,
                remainder=Remainder(trend, remainder.centre, remainder.scale),
                upper_bounds=np.where(np.isclose(high, greatest, 1e-9, 0), greatest, high),
            )
        return replace(
            record,
            members=tuple(map(carrier.member, record.members)),
            target=target,
            features=(*record.features, *carrier.features),
            details=replace(record.tabular, intervals=intervals),
        )

    def _with_wider_bounds(self, target: Quantities) -> Quantities:
        """Make room for all that the trend may add. Zero, and a bound that rows pile on, stay."""
        (least, greatest), trend = self.extremes, self.trend
        pairs = zip(trend.terms, trend.spreads, strict=True)
        reach = np.array([_greatest_move(a) + 3 * _greatest_move(b) for a, b in pairs])
        low, high = target.centre, target.centre + target.scale
        is_top, is_floor = np.isclose(high, greatest, 1e-9, 0), low == least
        if trend.multiplies:
            low, high = 0 * low, np.where(is_top, high, high * np.exp(reach.clip(0, 20)))
        else:
            low = np.where(is_floor, low, (low - reach).clip(np.where(least < 0, -np.inf, 0)))
            ceiling = np.where(greatest > 0, np.inf, 0)
            high = np.where(is_top, high, np.minimum(high + reach, ceiling))
        return replace(target, centre=low, scale=np.where(high > low, high - low, 1))

    def _by_output(self, trend: Trend, levels: tuple[float, ...]) -> Trend:
        """Quantiles move away from the median as the trend grows less sure."""
        if not levels:
            return trend
        terms = []
        for (first, *rest), spreads, noise in zip(
            trend.terms, trend.spreads, self.noise, strict=True
        ):
            knots = first.curve.knots
            usual = tuple(_typical_spread(term) for term in spreads)
            spread = trend_spreads(Trend((), (usual,)), [knots] * (self.series.column + 1))[:, 0]
            for level in levels:
                values = first.curve.values + ndtri(level) * (np.hypot(noise, spread) - noise)
                terms.append((Term(replace(first.curve, values=values)), *rest))
        return replace(trend, terms=tuple(terms))


def _series(problem: Problem) -> tuple[Series, Array] | None:
    """Return the table's series and the rows that have a time. Without `time`, try each date."""
    columns, y, is_wanted = problem.columns, problem.target.values, problem.time_column is not None
    dates = [place for place, each in enumerate(columns.schema.columns) if each.kind is Kind.DATE]
    if problem.groups is not None and not is_wanted:
        # A trend learns a held-out group's level from its dates, and only a backtest is proof
        # against that.
        return None
    found = []
    for place in dates if problem.time_column is None else [problem.time_column]:
        time = np.asarray(columns.values[place])
        rows = np.sort(problem.rows[~np.isnan(time[problem.rows])])
        if len(rows) < UNIQUE_SHARE * len(problem.rows):
            continue
        # A stray date, such as 1970 for none, would squeeze all the others into a few bins.
        low, high = np.quantile(time[rows], [_STRAY_SHARE, 1 - _STRAY_SHARE])
        rows = rows[abs(time[rows] - (low + high) / 2) <= high - low]
        if len(np.unique(time[rows])) < FEWEST_MOMENTS:
            continue
        # A new group has no level of its own, so with groups no column is a key.
        timed = columns if len(rows) == len(columns) else columns.take(rows)
        series = Series.of(timed, place, y[rows, 0], problem.groups is None)
        if series.keys and not (series.is_regular or is_wanted):
            # Between a key's few dates, its own trend is a worse guide than the networks are.
            series = Series.of(timed, place, y[rows, 0], False)
        strength = max(abs(rank_correlation(time[rows], each)) for each in y[rows].T)
        if is_wanted or series.is_regular or not series.others or strength > _CLEAR_TREND:
            found.append(((series.is_regular, strength), series, rows))
    return max(found, key=lambda each: each[0])[1:] if found else None


def _logs(fitter: TrendFitter, y: Array, is_needed: bool) -> Array | None:
    """Return the targets' logarithms, if their changes are likelier on that scale (Box and Cox)."""
    zeros = (y == 0).mean(axis=0)
    if not is_needed and (y.min() < 0 or zeros.max() > _MOST_ZEROS):
        return None
    logs: Array = np.log(y + np.sqrt(zeros) * y.mean(axis=0) + (zeros == 1))
    plain, logged = (
        np.array([fitter.effects(each)[1] for each in x.T]) + 1e-300 for x in (y, logs)
    )
    gain = np.mean(np.log(plain) - np.log(logged) - logs.mean(axis=0))
    return logs if is_needed or gain > _LOG_GAIN / len(y) ** 0.5 else None


def _with_damped_growth(fit: FittedTrend, end: float) -> FittedTrend:
    """Make a multiplicative trend grow quadratically after `end`, not exponentially.

    Real series seldom keep a constant growth rate, and the error of assuming one compounds.
    """
    curve = fit.terms[0].curve
    rise = np.maximum(curve.values - curve.fill, 0) * (curve.knots > end)
    values = curve.values - rise + 2 * np.log1p(rise / 2)
    return fit._replace(terms=(Term(replace(curve, values=values)), *fit.terms[1:]))


def _greatest_move(terms: tuple[Term, ...]) -> float:
    """Return a bound on how far the sum of the terms moves in time."""
    sizes = [1 if term.loading is None else abs(term.loading.values).max() for term in terms]
    return float(np.dot(sizes, [np.ptp(term.curve.values) for term in terms]))


def _typical_spread(term: Term) -> Term:
    """Return the spread of a typical level. A constant one is only for new levels."""
    if term.loading is None:
        return term
    size = np.median(term.loading.values) if np.ptp(term.curve.values) else 0
    return Term(replace(term.curve, values=size * term.curve.values))


def _for_schema(trend: Trend, schema: Schema) -> Trend:
    """A streamed table may have levels that its sample lacked. To the trend, they are new."""

    def extended(term: Term) -> Term:
        if not isinstance(loading := term.loading, PerLevel):
            return term
        values = np.full(schema.columns[loading.column].n_codes, loading.values[UNSEEN_CODE])
        values[: len(loading.values)] = loading.values
        return Term(term.curve, replace(loading, values=values))

    terms, spreads = (
        tuple(tuple(map(extended, own)) for own in each) for each in (trend.terms, trend.spreads)
    )
    return replace(trend, terms=terms, spreads=spreads)
