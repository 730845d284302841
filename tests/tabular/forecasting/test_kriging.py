"""The split of a series into trend, seasons and noise, on series whose parts are known."""

import numpy as np

from densekit.tabular.forecasting.kriging import TimeGrid, smooth

N_BINS, AHEAD = 96, np.arange(96, 120)
TIME = np.arange(120)


def smoothed(y, periods=(), counts=None):
    y = np.atleast_2d(y)[:, :N_BINS]
    return smooth(
        TimeGrid(N_BINS, AHEAD, 1, periods), y, np.ones(y.shape) if counts is None else counts
    )


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, len(TIME)))


def test_a_season_that_ends_on_its_peak_stays_out_of_the_trend():
    found = smoothed(0.5 * TIME + 20 * np.cos(2 * np.pi * (TIME - 95) / 12) + noise(), (12,))
    assert abs(found.trend[0] - 0.5 * TIME).max() < 1.5


def test_a_wild_last_value_moves_no_forecast():
    found = smoothed(noise() + 8 * (TIME == N_BINS - 1))
    assert abs(found.trend[0, N_BINS:]).max() < 1


def test_random_walks_go_on_from_their_ends_with_a_variance_that_grows_with_time():
    walks = noise(60).cumsum(axis=1)
    found = smoothed(walks)
    assert abs(found.trend[:, N_BINS] - walks[:, N_BINS - 1]).mean() < 0.3
    np.testing.assert_allclose(found.variance.mean(axis=0)[[3, 15]], [4, 16], rtol=0.4)


def test_series_with_gaps_or_one_value_are_smoothed_beside_full_ones():
    counts = np.ones((3, N_BINS))
    counts[1, 30:70], counts[2, 1:] = 0, 0
    y = TIME + 0.1 * noise(3)
    found = smoothed(y, counts=counts)
    assert abs(found.trend[:2] - TIME).max() < 0.5
    np.testing.assert_allclose(found.trend[2], y[2, 0], atol=1e-6)
