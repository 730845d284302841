"""Forecasts of real series and panels, beside exponential smoothing, Theta and seasonal naive.

Each model forecasts the last steps of every series. Errors are scaled by the series' seasonal naive
error in training, and averaged over a panel's series. With --earlier N, so many horizons are
dropped first, which gives more cases to develop the method on.
"""

import itertools
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Literal

import joblib
import numpy as np
import pandas as pd
from scipy.stats import gmean
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.forecasting.theta import ThetaModel
from statsmodels.tsa.seasonal import STL

import densekit as dk
from benchmarks.accuracy.real_series import HALVES

COVERAGE = 0.9
LONGEST_SEASON = 24  # As in R's forecast, a longer one is taken out by STL. It cannot be estimated.


def exponential_smoothing(y, season, horizon):
    """Choose the error, the trend and the season by AICc, among the models that R's ets tries."""
    if season > LONGEST_SEASON:
        pattern = STL(y, season, seasonal=11, seasonal_deg=0).fit().seasonal
        ahead = np.resize(pattern[-season:], horizon)[:, None]
        return exponential_smoothing(y - pattern, 1, horizon) + ahead
    kinds = ["add", "mul"] if y.min() > 0 else ["add"]
    trends = [(None, False), ("add", False), ("add", True)]
    fits = [
        ETSModel(y, error, *trend, seasonal, season).fit(disp=False)
        for error, trend, seasonal in itertools.product(kinds, trends, [None, *kinds])
        if (error, seasonal) != ("add", "mul") and (seasonal is None or season > 1)
    ]
    best = min(fits, key=lambda fit: np.nan_to_num(fit.aicc, nan=np.inf))
    found = best.get_prediction(len(y), len(y) + horizon - 1, rng=np.random.default_rng(0))
    return found.summary_frame(1 - COVERAGE)[["mean", "pi_lower", "pi_upper"]].to_numpy()


def theta(y, season, horizon):
    fit = ThetaModel(y, period=season, deseasonalize=season > 1).fit()
    return np.column_stack([fit.forecast(horizon), fit.prediction_intervals(horizon, alpha=0.1)])


def seasonal_naive(y, season, horizon):
    y, cycles = y.to_numpy(), np.arange(horizon) // season + 1
    spread = np.sqrt(np.mean((y[season:] - y[:-season]) ** 2) * cycles)
    sides = np.outer(NormalDist().inv_cdf(0.5 + COVERAGE / 2) * spread, [0, -1, 1])
    return np.resize(y[-season:], horizon)[:, None] + sides


PEERS = {"ETS": exponential_smoothing, "Theta": theta, "naive": seasonal_naive}


def split(entry, earlier):
    """Return the training rows and the test rows. The horizon is at most a quarter of the dates."""
    frame = entry.frame()
    dates = np.sort(frame.date.unique())
    horizon = min(entry.frequency.horizon, len(dates) // 4)
    later = dates[: len(dates) - earlier * horizon][-horizon:]
    return frame[frame.date < later[0]], frame[frame.date.isin(later)]


def peer_forecasts(name, training, test, frequency):
    """Return (test rows, 3): the forecast and its bounds. The peers get gaps filled in."""
    found = pd.DataFrame(index=test.index, columns=range(3), dtype=float)
    for key, own in test.groupby("key"):
        y = training[training.key == key].set_index("date").y.asfreq(frequency.step).interpolate()
        dates = pd.date_range(y.index[-1], own.date.max(), freq=frequency.step)[1:]
        season = frequency.season if len(y) >= 2 * frequency.season + 10 else 1
        ahead = PEERS[name](y.reset_index(drop=True), season, len(dates))
        found.loc[own.index] = ahead[dates.get_indexer(own.date)]
    return found.to_numpy()


def own_forecasts(training, test, effort):
    model = dk.TabularRegressor(effort=effort, random_state=0, n_jobs=1)
    model.fit(training, "y", time="date")
    return np.column_stack([model.predict(test), model.predict_interval(test, COVERAGE)])


def scores(found, training, test, frequency):
    """Return the mean absolute scaled error, the coverage and the scaled interval score."""
    wide = training.pivot(index="date", columns="key", values="y")
    scale = test.key.map(wide.diff(frequency.season).abs().mean())
    forecast, lower, upper = found.T
    outside = np.maximum(lower - test.y, 0) + np.maximum(test.y - upper, 0)
    interval = upper - lower + 2 / (1 - COVERAGE) * outside
    return {
        "error": np.mean(abs(forecast - test.y) / scale),
        "covered": np.mean(outside == 0),
        "interval": np.mean(interval / scale),
    }


def main(
    *,
    half: Literal[*HALVES] = "development",
    earlier: Sequence[int] = (0,),
    effort: str = "default",
    only: Sequence[str] = (),
    cache: Path | None = None,
):
    """--cache names a folder that keeps the peers' forecasts, which take most of the time."""
    warnings.simplefilter("ignore")
    peers, rows, seconds = joblib.Memory(cache, verbose=0).cache(peer_forecasts), {}, 0.0
    for entry, number in itertools.product(HALVES[half], earlier):
        if only and entry.name not in only:
            continue
        training, test = split(entry, number)
        found = {name: peers(name, training, test, entry.frequency) for name in PEERS}
        started = time.process_time()
        found["densekit"] = own_forecasts(training, test, effort)
        seconds += time.process_time() - started
        for name, own in found.items():
            rows[name, entry.name, number] = scores(own, training, test, entry.frequency)
    table = pd.DataFrame(rows).T.sort_index()
    print(table.unstack(0).to_string(float_format="{:.2f}".format))
    print(f"densekit took {seconds:.0f} CPU seconds. Errors and interval scores over those of ETS:")
    for name in "densekit", *PEERS:
        ratios = table.loc[name] / table.loc["ETS"]
        print(
            f"{name:9} error {gmean(ratios.error):.3f}, over 1.25 on {sum(ratios.error > 1.25)} of "
            f"{len(ratios)}, at worst {ratios.error.max():.2f}; intervals cover "
            f"{table.loc[name].covered.mean():.1%}, and score {gmean(ratios.interval):.3f}"
        )
