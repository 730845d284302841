"""Fits the trend of a table's series: a curve that all share, and each key's departure from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.details import Term
from densekit.spec.features import Curve, PerLevel
from densekit.spec.schema import Kind
from densekit.tables import Columns
from densekit.tabular.forecasting.kriging import Smoothed, TimeGrid, smooth
from densekit.tabular.forecasting.series import Series
from densekit.tabular.problem.problem import rank_correlation
from densekit.tabular.problem.splits import ORIGIN_SHARE

_SPREAD_MARGIN = 1.25  # The trend's variance takes its parts' sizes as known, and they are not.
_FOLLOWS_TIME = 0.9  # A column with this rank correlation with the time is no covariate.
_MOST_COVARIATES, _COVARIATE_LEVELS, _ROWS_PER_COVARIATE = 64, 16, 8
_EFFECT_ROWS, _EFFECT_PENALTY = 50_000, 1.0  # Of the ridge regression on the covariates.
_MOST_TIME_BINS, _KRIGING_WORK = 300, 3e9  # The second bounds series times bins cubed.
_FEW_SERIES = 6  # Up to so many each get a trend of their own, and share none.
_MOST_LEVERAGE = 1 - 1e-9
_TREND_REACH = 5  # In training ranges. Beyond this, the trend is level.
_MOST_FACTORS, _LEAST_FACTOR = (8, 3), 0.01  # Of a key's past and future; as a share of the noise.
_N_AHEAD = 48  # Knots after the last row.
_BACKFITTING_ROUNDS = 4  # For the keys' levels.


class FittedTrend(NamedTuple):
    """One target's trend, on the scale on which it adds."""

    terms: tuple[Term, ...]  # The first has no loading.
    spreads: tuple[Term, ...]
    own: Array  # For each row: how far its own target moved the trend there.
    share: float  # Of the variance within the series, which the trend and the seasons explain.
    noise: float  # The standard deviation of what they leave.


@dataclass(frozen=True, eq=False)
class TrendFitter:
    """Rows of a table, each with a time, sorted into even bins of time."""

    series: Series
    columns: Columns
    weights: Array
    grid: TimeGrid
    bins: Array  # Each row's.
    knots: Array  # The time of each bin, and then of the bins ahead.
    levels: tuple[tuple[Array, Array], ...]  # For each key: its values, and each row's among them.
    order: Array  # Of the rows: by series, and then by time.
    covariates: Array  # (rows, k), standardised.

    @classmethod
    def of(cls, series: Series, columns: Columns, weights: Array) -> "TrendFitter":
        time = np.asarray(columns.values[series.column])
        levels = tuple(
            np.unique(np.asarray(columns.values[key]), return_inverse=True) for key in series.keys
        )
        n_series = max((len(values) for values, _ in levels), default=1)
        most = min(_MOST_TIME_BINS, (_KRIGING_WORK / n_series) ** (1 / 3))
        steps = np.ceil(((series.end - series.start) / series.step + 1) / most)
        periods = [period / series.step for period in series.periods]
        periods = [round(p) if abs(round(p) / p - 1) < 0.002 else p for p in periods]
        whole = round(max((p for p in periods if p < 1.5 * steps), default=1))
        steps = whole * np.ceil(steps / whole)  # A bin of whole weeks has no weekly season.
        back = (np.round((series.end - time) / series.step) // steps).astype(np.int64)
        bins, count = back.max() - back, int(back.max()) + 1
        horizons = np.unique(np.geomspace(1, _TREND_REACH * count, _N_AHEAD).round())
        ahead = count - 1 + horizons.astype(np.int64)
        seen = np.unique(bins)
        centres = np.bincount(bins, time - series.end)[seen] / np.bincount(bins)[seen]
        later = centres[-1] + (ahead - count + 1) * steps * series.step
        knots = series.end + np.append(np.interp(range(count), seen, centres), later)
        grid, order = TimeGrid(count, ahead, steps, tuple(periods)), [time, *(c for _, c in levels)]
        covariates = _covariates(series, columns, time)
        return cls(
            series, columns, weights, grid, bins, knots, levels, np.lexsort(order), covariates
        )

    def effects(self, y: Array) -> tuple[Array, float]:
        """Return the other columns' linear effects, and the usual change that is then left.

        They are fitted to the changes from row to row, which hold no trend (Yatchew, 1997).
        """
        order = self.order
        within = np.ones(len(order) - 1, bool)
        for _, codes in self.levels:
            within &= np.diff(codes[order]) == 0
        pairs = np.flatnonzero(within)
        pairs = pairs[:: len(pairs) // _EFFECT_ROWS + 1]
        before, after = order[pairs], order[pairs + 1]
        changes, design = y[after] - y[before], self.covariates[after] - self.covariates[before]
        changes, design = changes - changes.mean(), design - design.mean(axis=0)
        gram = design.T @ design + _EFFECT_PENALTY * np.eye(design.shape[1])
        slopes = np.linalg.solve(gram, design.T @ changes)
        return self.covariates @ slopes, float(abs(changes - design @ slopes).mean())

    def fit(self, y: Array) -> FittedTrend:
        keys = [codes for _, codes in self.levels]
        series = [np.unique(keys, axis=1, return_inverse=True)[1]] if keys else []
        variance = (y - self._levels(y, series).sum(axis=0)).var()
        left, own = y - self.effects(y)[0], np.zeros(len(y))
        # Each series' level comes out first, so that its gaps move no trend. A key's part of it
        # goes back into that key's trend, and the networks learn the rest.
        key_levels, left = self._levels(left, keys), left - self._levels(left, series).sum(axis=0)
        shared, spreads, terms = np.zeros(len(self.knots)), list[Term](), list[Term]()
        explained = np.zeros(len(y))
        # A few series may have nothing in common. Many are better known together.
        if not self.levels or len(self.levels[0][0]) > _FEW_SERIES:
            none = np.zeros(len(y), np.int64)
            smoothed, own = self._smoothed(left, none, 1)
            shared, explained = smoothed.trend[0], smoothed.fitted[0, self.bins]
            spreads.append(Term(self._spread(smoothed.variance[0])))
            left = left - explained
        for key, (values, codes), level in zip(
            self.series.keys, self.levels, key_levels, strict=True
        ):
            left = left + level
            smoothed, moved = self._smoothed(left, codes, len(values))
            fitted = smoothed.fitted[codes, self.bins]
            left, own = left - fitted, own + moved
            explained = explained + fitted - self._means(fitted, codes)[codes]
            mean = smoothed.trend.mean(axis=0)
            shared = shared + mean
            departures = smoothed.trend - mean
            terms += [
                Term(self._curve(curve), self._loading(key, values, loadings))
                for loadings, curve in self._factors(departures, left.var())
            ]
            spreads += self._key_spreads(key, values, smoothed.variance, departures)
        share = explained.var() / variance if variance else 0.0
        noise = float((left + own).std())
        return FittedTrend((Term(self._curve(shared)), *terms), tuple(spreads), own, share, noise)

    def _means(self, y: Array, cells: Array, size: int = 0) -> Array:
        totals = np.bincount(cells, self.weights, size)
        return np.asarray(np.bincount(cells, self.weights * y, size) / np.where(totals, totals, 1))

    def _levels(self, y: Array, keys: list[Array]) -> Array:
        """Return (keys, rows): each row's level by each key, apart from what its time adds."""
        groups = [*keys, self.bins]
        effects = np.zeros((len(groups), len(y)))
        for _ in range(_BACKFITTING_ROUNDS if keys else 0):
            for effect, codes in zip(effects, groups, strict=True):
                effect += self._means(y - effects.sum(axis=0), codes)[codes]
        return effects[:-1]

    def _smoothed(self, y: Array, codes: Array, count: int) -> tuple[Smoothed, Array]:
        """Smooth each level's series. Also return how far each row moved its own trend."""
        shape = count, self.grid.n_bins
        cells = codes * self.grid.n_bins + self.bins
        means = self._means(y, cells, count * shape[1]).reshape(shape)
        totals = np.bincount(cells, self.weights, means.size).reshape(shape)
        # Many series are departures from a shared trend, which has been shrunk already.
        is_few = count <= _FEW_SERIES
        pools = np.array_split(np.arange(count), count if is_few else 1)
        parts = [smooth(self.grid, means[pool], totals[pool], is_few) for pool in pools]
        smoothed = Smoothed(*map(np.concatenate, zip(*parts, strict=True)))
        leverage = smoothed.leverage.ravel()[cells] * self.weights / totals.ravel()[cells]
        leverage = leverage.clip(0, _MOST_LEVERAGE)
        return smoothed, smoothed.residuals.ravel()[cells] * leverage / (1 - leverage)

    def _factors(self, departures: Array, noise: float) -> Iterator[tuple[Array, Array]]:
        """Write (levels, knots) as a few products: the present level, the future and the past."""
        count = self.grid.n_bins
        present = departures[:, count - 1]
        yield present, np.ones(len(self.knots))
        # The bins nearest the present matter most, and each product must be worth its units.
        away = abs(np.append(range(count), self.grid.ahead) - count + 1) / count
        importance = 1 / (1 + away / ORIGIN_SHARE)
        is_past = np.arange(len(away)) < count
        for side, most in zip((is_past, ~is_past), _MOST_FACTORS, strict=True):
            changes = (departures - present[:, None]) * side
            vectors, sizes, _ = np.linalg.svd(changes * importance, full_matrices=False)
            worth = sizes**2 / (len(changes) * importance**2 @ side) > _LEAST_FACTOR * noise
            for vector in vectors.T[worth & (sizes > 1e-9 * sizes[0])][:most]:
                yield vector, vector @ changes

    def _key_spreads(
        self, key: int, values: Array, variance: Array, departures: Array
    ) -> list[Term]:
        """Return each level's uncertainty. A new level may be like any of the others."""
        near = np.searchsorted(self.grid.ahead, (1 + ORIGIN_SHARE) * self.grid.n_bins)
        sizes = variance[:, near] + 1e-300
        shape = (variance / sizes[:, None]).mean(axis=0)
        unknown = float(departures[:, self.grid.n_bins - 1].std())
        growing = self._loading(key, values, sizes**0.5, sizes.mean() ** 0.5)
        constant, if_new = np.ones(len(self.knots)), self._loading(key, values, 0 * sizes, unknown)
        return [Term(self._spread(shape), growing), Term(self._curve(constant), if_new)]

    def _curve(self, values: Array) -> Curve:
        """A row with no time is taken to be of the present."""
        return Curve(self.series.column, self.knots, values, float(values[self.grid.n_bins - 1]))

    def _spread(self, variance: Array) -> Curve:
        """Zero over the training range, and growing away from it on both sides."""
        start, end = self.series.start, self.series.end
        away = self.knots[self.grid.n_bins :] - end
        spread = _SPREAD_MARGIN * np.sqrt(variance)
        knots = np.concatenate([start - away[::-1], [start, end], end + away])
        values = np.concatenate([spread[::-1], [0, 0], spread])
        return Curve(self.series.column, knots, values, float(np.interp(end - start, away, spread)))

    def _loading(
        self, key: int, levels: Array, values: Array, new: float = 0.0
    ) -> Curve | PerLevel:
        column = self.columns.schema.columns[key]
        if column.kind is not Kind.CATEGORY:
            # The whole numbers next to the known ones are new levels, and so are all between.
            knots = np.unique([levels - 1, levels, levels + 1])
            table = np.full(len(knots), new)
            table[np.searchsorted(knots, levels)] = values
            return Curve(key, knots, table, new)
        table = np.full(column.n_codes, new)
        table[levels] = values
        return PerLevel(key, table)


def _covariates(series: Series, columns: Columns, time: Array) -> Array:
    """Return the other numbers and the commonest levels. Leave out what follows the time."""
    found: list[Array] = []
    for place in series.others:
        kind, x = columns.schema.columns[place].kind, np.asarray(columns.values[place])
        is_number = kind is Kind.NUMBER and not np.isnan(x).all()
        if len(found) >= min(_MOST_COVARIATES, len(time) / _ROWS_PER_COVARIATE):
            break
        if kind is Kind.CATEGORY:
            counts = np.bincount(x)
            common = np.argsort(-counts, kind="stable")[1:_COVARIATE_LEVELS]
            found += [x == code for code in common if counts[code] >= _ROWS_PER_COVARIATE]
        elif is_number and abs(rank_correlation(x, time)) < _FOLLOWS_TIME:
            low, middle, high = np.nanquantile(x, [0.001, 0.5, 0.999])
            found.append(np.nan_to_num(x - middle).clip(low - middle, high - middle))
    standard = [((x - x.mean()) / x.std()).astype(np.float32) for x in found if x.std() > 0]
    return np.array(standard, np.float32).reshape(-1, len(time)).T
