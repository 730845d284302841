"""Series with mistakes, closed days, gaps and late starts, whose future is known."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from quick_fits import regressor

import densekit as dk


def days(y):
    return pd.DataFrame({"day": pd.date_range("2022-01-01", periods=len(y)), "y": y})


def forecast(table, n_known, **options):
    return regressor(**options).fit(table[:n_known], "y", time="day").predict(table[n_known:])


def growing(n_days=430):
    noise = 0.02 * np.random.default_rng(0).normal(size=n_days)
    return days(100 * np.exp(np.arange(n_days) / 300 + noise))


def random_series(rng):
    """Return a table with a trend, a season and noise of 3%, and how many rows are known."""
    step, period = [("D", 7), ("MS", 12), ("QS", 4), ("YS", 1)][rng.integers(4)]
    n_known = int(rng.integers(50, 120))
    t = np.arange(n_known + 8)
    season = rng.uniform(0, 0.2) * rng.normal(size=period)[t % period]
    y = (
        100
        * (1 + rng.uniform(-0.3, 1) * t / n_known)
        * np.exp(season + rng.normal(0, 0.03, len(t)))
    )
    dates = pd.date_range("1900", periods=len(t), freq=step)
    return pd.DataFrame({"day": dates, "y": y - rng.choice([0, 120])}), n_known


def spoilt(table, n_known, rng):
    """Spoil one of the known rows, which is often the last."""
    table, row = table.copy(), rng.choice([n_known - 1, rng.integers(n_known)])
    if rng.random() < 0.7:
        table.loc[row, "y"] = rng.choice([0, -1, 0.3, 10, 1e4]) * table.y[row]
    else:
        dates = table.day.iloc[-1], pd.Timestamp("2200"), pd.Timestamp("1700"), table.day[3]
        table.loc[row, "day"] = dates[rng.integers(4)]
    return table


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 16))]
)
def test_spoiling_any_one_row_moves_a_forecast_little(seed):
    table, n_known = random_series(rng := np.random.default_rng(seed))
    clean = forecast(table, n_known)
    for _ in range(2):
        moved = forecast(spoilt(table, n_known, rng), n_known) - clean
        assert abs(moved).mean() < 6  # Twice the noise.


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_unfinished_last_day_and_a_mistyped_date_are_left_out_by_row(is_streamed, tmp_path):
    table = growing()
    table.loc[399, "y"] *= 0.4
    table.loc[50, "day"] = pd.Timestamp("1970")
    X = pl.from_pandas(table[:400]).lazy() if is_streamed else table[:400]
    checkpoint = tmp_path / "checkpoint" if is_streamed else None
    with pytest.warns(dk.DensekitWarning, match="leaves out 2 rows .* row 50, 399"):
        model = regressor().fit(X, "y", time="day", checkpoint=checkpoint)
    assert abs(model.predict(table[400:]) / table.y[400:] - 1).mean() < 0.04


@pytest.mark.slow
def test_a_rare_event_that_a_column_marks_is_learnt_and_not_left_out():
    table = growing().assign(sale=lambda frame: frame.index.isin([40, 130, 200, 290, 370, 410]))
    table["y"] *= 1 + 2 * table.sale
    with warnings.catch_warnings():
        warnings.simplefilter("error", dk.DensekitWarning)
        predicted = forecast(table, 400)
    assert predicted[10] > 2 * predicted[9]


@pytest.mark.slow
def test_the_newest_rows_after_a_gap_set_the_level():
    table = days(
        np.where(np.arange(430) < 394, 100, 300) + np.random.default_rng(0).normal(size=430)
    )
    table.loc[394:, "day"] += pd.Timedelta(days=1000)
    assert forecast(table, 400).mean() == pytest.approx(300, rel=0.1)


@pytest.mark.slow
def test_a_growing_shop_sells_nothing_on_the_day_that_it_is_shut():
    table = growing()
    is_shut = (table.day.dt.day_of_week == 6).to_numpy()
    table.loc[is_shut, "y"] = 0
    assert abs(forecast(table, 400) - table.y[400:]).max() < 0.08 * table.y.max()


@pytest.mark.slow
def test_counts_that_begin_with_zeros_go_on_at_their_new_rate():
    sold = np.random.default_rng(0).poisson(np.where(np.arange(230) < 150, 0, 50))
    assert forecast(days(sold), 200, loss="poisson").mean() == pytest.approx(50, rel=0.3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")
def test_one_refund_does_not_spoil_a_small_shop_beside_a_large_one():
    shops = [growing(130).assign(shop=f"s{n}", y=lambda f, n=n: f.y * n) for n in (0.01, 1, 50)]
    table = pd.concat(shops).sort_values("day", kind="stable", ignore_index=True)
    table.loc[3, "y"] = -1.0
    assert abs(forecast(table, 360) / table.y[360:] - 1).max() < 0.1


@pytest.mark.slow
def test_a_month_end_peak_falls_on_the_last_day_of_a_short_month():
    day = pd.date_range("2021-01-01", "2024-03-01")
    y = 100 + 60 * day.is_month_end + np.random.default_rng(0).normal(0, 2, len(day))
    predicted = forecast(pd.DataFrame({"day": day, "y": y}), 1095)
    assert abs(predicted[-3:] - [100, 160, 100]).max() < 15


def panel(values, step="MS"):
    """Return a table of (series, steps), in order of time."""
    dates = pd.date_range("2015", periods=values.shape[1], freq=step)
    keys = [f"item {number}" for number in range(len(values))]
    index = pd.MultiIndex.from_product([dates, keys], names=["day", "item"])
    return pd.DataFrame({"y": 1.0 * values.T.ravel()}, index).reset_index()


def panel_forecast(values, n_ahead, step="MS"):
    """Return (series, steps) of the forecast, its lower bound and its upper bound."""
    table, n_later = panel(values, step), len(values) * n_ahead
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        model = regressor().fit(table[:-n_later], "y", time="day")
        found = model.predict(table[-n_later:]), *model.predict_interval(table[-n_later:], 0.9).T
    return [each.reshape(n_ahead, -1).T for each in found]


@pytest.mark.slow
def test_slow_sellers_keep_their_total_and_have_bounds_of_their_own_size():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(-2, 1.5, (60, 1)))
    values = rng.poisson(rates, (60, 114))
    predicted, lower, upper = panel_forecast(values, 14, "D")
    assert predicted.mean() == pytest.approx(rates.mean(), rel=0.15)
    assert np.mean((lower <= values[:, -14:]) & (values[:, -14:] <= upper)) > 0.85
    assert upper.max() < 3 * values.max()


@pytest.mark.slow
def test_items_that_never_sold_have_stopped_or_are_new_spoil_no_forecast():
    values = np.random.default_rng(0).normal(200, 20, (10, 60))
    values[0], values[1, 30:], values[2, :36] = 0, 0, 0
    predicted, lower, upper = panel_forecast(values, 12)
    assert not lower[:2].any() and upper[:2].max() < 30
    assert predicted[2:].mean(axis=1) == pytest.approx(200, rel=0.15)


@pytest.mark.slow
def test_a_lockdown_does_not_come_back_each_year():
    rng, wave = np.random.default_rng(0), 1 + 0.2 * np.sin(np.arange(96) * np.pi / 6)
    mean = rng.uniform(200, 2000, (12, 1)) * wave
    values = mean * rng.normal(1, 0.05, mean.shape)
    values[:, 50:53] = 0
    ratios = panel_forecast(values, 12)[0] / mean[:, -12:]
    assert abs(ratios.mean(axis=0) - 1).max() < 0.1


@pytest.mark.slow
def test_a_series_that_has_just_jumped_gets_a_wider_interval_than_its_panel():
    values = np.random.default_rng(0).normal(200, 20, (10, 54))
    values[0, 46:] *= 3
    _, lower, upper = panel_forecast(values, 6)
    assert (upper - lower)[0].min() > 3 * (upper - lower)[1:].max()


@pytest.mark.slow
def test_a_key_that_tells_the_targets_size_is_not_called_a_leak():
    noise = np.random.default_rng(0).normal(1, 0.01, (60, 12))
    model = regressor().fit(panel(1.2 ** np.arange(60)[:, None] * noise), "y", time="day")
    assert not [notice for notice in model.notices_ if "gives the target away" in notice]


@pytest.mark.parametrize(("form", "step"), [("%m.%Y", "MS"), ("%Y.%m", "MS"), ("%G-%V", "7D")])
def test_a_time_that_could_be_misread_is_refused_with_the_way_to_write_it(form, step):
    table = panel(np.arange(60.0)[None], step)
    with pytest.raises(ValueError, match="months as 2010-01 and weeks as 2010-W05"):
        regressor().fit(table.assign(day=table.day.dt.strftime(form)), "y", time="day")


@pytest.mark.slow
def test_a_time_of_a_categorical_type_is_read_as_dates():
    table = panel(100 + np.arange(60.0)[None])
    table["day"] = pd.Categorical(table.day.dt.strftime("%b %Y"))
    assert forecast(table, 54) == pytest.approx(table.y[54:], rel=0.01)
