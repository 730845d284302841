"""The baseline on grids whose trend, season and noise are known."""

import numpy as np
import pytest

from densekit.tabular.forecasting.baseline import Baseline
from densekit.tabular.forecasting.outliers import isolated_times, outlying_values
from densekit.tabular.forecasting.smoothing import local_line


def test_a_local_line_is_the_weighted_regression_on_the_other_steps():
    rng, t = np.random.default_rng(0), np.arange(60)
    x, weights = rng.normal(size=60).cumsum(), rng.random(60) * (rng.random(60) < 0.8)
    found = local_line(x[None], weights[None], 0.8)[0]
    for step in 0, 17, 59:
        own = weights * 0.8 ** abs(t - step) * (t != step)
        (variance, covariance), _ = np.cov(t, x, aweights=own, bias=True)
        distance = step - np.average(t, weights=own)
        expected = np.average(x, weights=own) + covariance / (variance + 0.1 * 5**2) * distance
        assert found[step] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("multiplies", [False, True])
def test_a_trend_and_a_season_carry_on_through_gaps(multiplies):
    rng, t = np.random.default_rng(0), np.arange(140)
    wave = np.sin(2 * np.pi * t / 12)
    mean = (100 + t) * (1 + 0.2 * wave) if multiplies else t - 50 + 20 * wave
    y, weights = mean[:120] + rng.normal(size=(3, 120)), 1.0 * (rng.random((3, 120)) < 0.8)
    table = Baseline([12], multiplies).fit(y * weights, weights, 20)[0]
    assert abs(table - mean)[:, 12:].max() < 4


def test_errors_grow_as_a_random_walks_do_and_not_at_all_for_noise():
    steps, ones = np.random.default_rng(0).normal(size=(60, 150)), np.ones((60, 150))
    baseline = Baseline([], False)
    for y, expected in (steps.cumsum(axis=1), np.sqrt), (steps, np.ones_like):
        errors = baseline.errors(y, ones, *baseline.fit(y, ones, 30))
        ratios = errors.noise.mean() * errors.growth / expected(errors.horizons)
        assert ratios.min() > 0.95 and ratios.max() < 1.5


def test_a_lone_spike_is_an_outlier_but_a_new_level_and_a_recurring_spike_are_not():
    t = np.arange(200)
    y = np.random.default_rng(0).normal(size=200) + 30 * (t >= 120) + 40 * (t % 50 == 7)
    y[[33, 199]] += 25, -25
    y[60:70] = np.nan
    assert np.flatnonzero(outlying_values(y, [50])).tolist() == [33, 199]


def test_normal_noise_and_rare_sales_seldom_have_outliers():
    rng = np.random.default_rng(0)
    series = [*rng.normal(size=(200, 60)), *rng.normal(size=(200, 60)).cumsum(1)]
    series += list(1.0 * rng.poisson(0.05, (200, 60)))
    assert sum(outlying_values(y, [12]).any() for y in series) <= 6


def test_only_a_lone_far_time_is_isolated():
    moments = np.array([-500, *range(100), *range(400, 403), 900.0])
    assert isolated_times(moments).tolist() == [-500, 900]


def test_a_jump_is_a_new_level_and_no_slope():
    y = np.random.default_rng(0).normal(100, 3, (1, 100)) + 100 * (np.arange(100) >= 85)
    table, _ = Baseline([], False).fit(y, np.ones(y.shape), 20)
    assert table[0, 100:] == pytest.approx(200, rel=0.1)
