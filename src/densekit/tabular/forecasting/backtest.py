"""Scores a forecast on rolling origins (Tashman, 2000), beside the seasonal naive forecast."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from densekit import metrics
from densekit.prediction import Predictor
from densekit.spec.arrays import Array
from densekit.spec.record import Quantities, Record
from densekit.tabular.forecasting.series import Series
from densekit.tabular.forecasting.smoothing import latest_steps
from densekit.tabular.options import Resources
from densekit.tabular.problem.problem import Problem
from densekit.tabular.problem.splits import rolling_origins

_CHECKED_COVERAGE, _MOST_STRETCH = 0.9, 4  # Intervals are scaled to cover this, within a limit.
_PRIOR_ROWS = 200  # Of the test, that the baseline's own measure of its errors is worth.
_LEAST_NAIVE = 0.1  # As a share of the mean: under a deviance, a forecast of 0 has no score.


class HeldOutForecasts(NamedTuple):
    """Predictions of some of a problem's rows. Values are (rows, outputs), in the user's units."""

    method: str
    rows: Array
    predicted: Array
    constant: Array  # The best constant guess from the training rows.
    naive: Array | None = None  # Only regular series have these, and the steps ahead of each row.
    horizons: Array | None = None
    stretch: float = 1.0  # What the intervals' widths should be multiplied by.


def backtest(
    problem: Problem,
    series: Series,
    fit: Callable[[Array, Resources], Record],
    resources: Resources,
) -> HeldOutForecasts | None:
    """Go back from the latest origin until the time is over or Ctrl-C is pressed.

    `series` follows the problem's rows in sorted order. `fit` trains a model on some of them.
    """
    origins = rolling_origins(problem, rows := np.sort(problem.rows))
    parts: list[tuple[Array, ...]] = []
    y, weights = problem.target.values, problem.weights
    with suppress(KeyboardInterrupt):
        for number in range(count := origins.n_distinct):
            earlier, later, _ = origins.split(number)
            if parts and (resources.seconds_left < 0 or len(earlier) < 2):
                break
            record = fit(earlier, resources.part(number / count, (number + 1) / count))
            assert isinstance(record.target, Quantities)
            levels = record.target.quantiles
            guess = metrics.constant_guess(y[earlier], weights[earlier], levels=levels)
            predicted, misses = _forecast(record, problem, later, resources.n_jobs)
            before, after = np.searchsorted(rows, earlier), np.searchsorted(rows, later)
            naive = _seasonal_naive(series, y[rows], before, after, levels)
            if record.tabular.validation.metric.endswith(metrics.DEVIANCE):
                naive = np.maximum(naive, _LEAST_NAIVE * guess)
            horizons = series.steps[after] - series.steps[before].max()
            parts.append((later, predicted, guess + 0 * predicted, naive, horizons, misses))
    if not parts:
        return None
    later, predicted, constant, naive, horizons, misses = map(
        np.concatenate, zip(*parts, strict=True)
    )
    needed = np.clip(np.quantile(misses, _CHECKED_COVERAGE), 1 / _MOST_STRETCH, _MOST_STRETCH)
    # The baseline has measured its errors on more origins, but without the other columns.
    stretch = float(needed ** (len(later) / (len(later) + _PRIOR_ROWS))) if series.others else 1.0
    found = HeldOutForecasts(origins.method, later, predicted, constant, stretch=stretch)
    is_series = series.is_regular and problem.groups is None
    return found._replace(naive=naive, horizons=horizons.clip(1)) if is_series else found


def _forecast(
    record: Record, problem: Problem, rows: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the predictions, and how far each target lay from its interval's middle, in halves."""
    predictor, columns = Predictor(record, n_jobs), problem.columns.take(rows)
    predicted = predictor.predict(columns).reshape(len(rows), -1)
    coverage, n_held = _CHECKED_COVERAGE, record.tabular.validation.rows
    if record.tabular.intervals is None or coverage > n_held / (n_held + 1):
        return predicted, np.ones_like(predicted)
    bounds = predictor.interval(columns, coverage).reshape(len(rows), -1, 2)
    lower, upper = np.moveaxis(bounds, 2, 0)
    distances = abs(2 * problem.target.values[rows] - lower - upper)
    return predicted, distances / np.maximum(upper - lower, 1e-100)


def _seasonal_naive(
    series: Series, y: Array, earlier: Array, later: Array, levels: tuple[float, ...]
) -> Array:
    """Return each later row's latest earlier target at the same point of the shortest season.

    Without one, it is the series' latest target, and for a new series the mean of all. A quantile
    adds that of the changes from season to season.
    """
    grid, found = np.full(series.shape, -1), np.full(len(y), -1)
    grid[series.numbers[earlier], series.steps[earlier]] = earlier
    for period in 1, round(min(series.cycles, default=1)):
        shifted = np.pad(grid, [(0, 0), (period, -grid.shape[1] % period)], constant_values=-1)
        cycles = shifted.reshape(len(grid), -1, period)
        latest = np.take_along_axis(cycles, latest_steps(cycles >= 0, 1).clip(0), 1)
        own = latest.reshape(len(grid), -1)[series.numbers, series.steps]
        found = np.where(own < 0, found, own)
    naive = np.where(found[:, None] < 0, y[earlier].mean(axis=0), y[found])
    changes = (y - naive)[earlier]
    shifts = metrics.constant_guess(changes, np.ones(len(changes)), levels=levels) if levels else 0
    return np.asarray(naive[later] + shifts)
