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


def test_a_rare_event_that_a_column_marks_is_learnt_and_not_left_out():
    table = growing().assign(sale=lambda frame: frame.index.isin([40, 130, 200, 290, 370, 410]))
    table["y"] *= 1 + 2 * table.sale
    with warnings.catch_warnings():
        warnings.simplefilter("error", dk.DensekitWarning)
        predicted = forecast(table, 400)
    assert predicted[10] > 2 * predicted[9]


def test_the_newest_rows_after_a_gap_set_the_level():
    table = days(
        np.where(np.arange(430) < 394, 100, 300) + np.random.default_rng(0).normal(size=430)
    )
    table.loc[394:, "day"] += pd.Timedelta(days=1000)
    assert forecast(table, 400).mean() == pytest.approx(300, rel=0.1)


def test_a_growing_shop_sells_nothing_on_the_day_that_it_is_shut():
    table = growing()
    is_shut = (table.day.dt.day_of_week == 6).to_numpy()
    table.loc[is_shut, "y"] = 0
    assert abs(forecast(table, 400) - table.y[400:]).max() < 0.08 * table.y.max()


def test_counts_that_begin_with_zeros_go_on_at_their_new_rate():
    sold = np.random.default_rng(0).poisson(np.where(np.arange(230) < 150, 0, 50))
    assert forecast(days(sold), 200, loss="poisson").mean() == pytest.approx(50, rel=0.3)


@pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")
def test_one_refund_does_not_spoil_a_small_shop_beside_a_large_one():
    shops = [growing(130).assign(shop=f"s{n}", y=lambda f, n=n: f.y * n) for n in (0.01, 1, 50)]
    table = pd.concat(shops).sort_values("day", kind="stable", ignore_index=True)
    table.loc[3, "y"] = -1.0
    assert abs(forecast(table, 360) / table.y[360:] - 1).max() < 0.1


def test_a_month_end_peak_falls_on_the_last_day_of_a_short_month():
    day = pd.date_range("2021-01-01", "2024-03-01")
    y = 100 + 60 * day.is_month_end + np.random.default_rng(0).normal(0, 2, len(day))
    predicted = forecast(pd.DataFrame({"day": day, "y": y}), 1095)
    assert abs(predicted[-3:] - [100, 160, 100]).max() < 15
