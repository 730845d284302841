"""Forecasts as users make them, on simulated series whose future is known."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported import Compiled, run_onnx
from quick_fits import classifier, regressor

import densekit as dk


def days(n_days=820):
    """A straight trend with a weekly dip. `mean` is the target without its noise."""
    date = pd.date_range("2021-01-01", periods=n_days)
    mean = 100 + 0.1 * np.arange(n_days) - 5 * (date.day_of_week == 6)
    y = mean + np.random.default_rng(0).normal(size=n_days)
    return pd.DataFrame({"date": date, "y": y}), mean.astype(float)


def shops(names=tuple("abcdefgh")):
    """Eight years of months. Shops differ in size and growth, and the season multiplies."""
    month, shop = (each.ravel() for each in np.indices((96, len(names))))
    logs = 3 + 0.5 * shop + 0.003 * (shop - 2) * month + 0.3 * np.sin(2 * np.pi * month / 12)
    y = np.exp(logs + 0.02 * np.random.default_rng(0).normal(size=len(logs)))
    date = pd.date_range("2015", periods=96, freq="MS")[month]
    frame = pd.DataFrame({"date": date, "shop": np.array(names)[shop], "y": y})
    return frame[month < 84], frame[month >= 84], np.exp(logs[month >= 84])


def walk(n_years=150):
    y = np.random.default_rng(1).normal(size=n_years).cumsum()
    return pd.DataFrame({"year": 1850 + np.arange(n_years), "y": y})


@pytest.fixture(scope="module")
def by_shop():
    return regressor().fit(shops()[0], "y", time="date")


@pytest.fixture(scope="module")
def by_day():
    return regressor().fit(days()[0][:730], "y")


def test_trend_and_season_carry_on_without_time_and_a_date_earns_a_hint(by_day):
    frame, mean = days()
    assert abs(by_day.predict(frame[730:800]) - mean[730:800]).max() < 1.5
    assert by_day.validation_["score"] == pytest.approx(1, abs=0.15)
    [hint] = by_day.notices_
    assert '"date" holds dates' in hint


@pytest.mark.slow
def test_dates_far_past_the_range_warn_only_without_time(by_day):
    frame = days()[0]
    with pytest.warns(dk.DensekitWarning, match="time="):
        without = by_day.predict(frame)
    model = regressor().fit(frame[["date"]][:730], frame.y[:730], time=frame.date[:730])
    assert not model.notices_ and not model.notices(frame)
    np.testing.assert_array_equal(model.predict(frame), without)


def test_each_key_keeps_its_own_level_and_growth_under_a_season_that_multiplies(by_shop):
    _, later, mean = shops()
    assert abs(by_shop.predict(later) / mean - 1).max() < 0.1
    lower, upper = by_shop.predict_interval(later).T
    assert np.mean((lower < later.y) & (later.y < upper)) > 0.85
    assert np.median(upper / lower) < 1.3


def test_a_new_key_gets_a_wide_interval_and_a_missing_date_a_finite_forecast(by_shop):
    rows = shops()[1][:3].assign(shop=["d", "new", "d"])
    rows.iloc[2, 0] = pd.NaT
    lower, upper = by_shop.predict_interval(rows).T
    assert upper[1] / lower[1] > 5 * upper[0] / lower[0]
    assert lower[2] < by_shop.predict(rows)[2] < upper[2]


@pytest.mark.slow
def test_numbered_shops_with_unequal_histories_are_keys_too():
    earlier, later, mean = shops((3, 10, 11))
    earlier = earlier[(earlier.shop == 3) | (earlier.date >= "2019")]
    model = regressor().fit(earlier, "y", time="date")
    assert abs(model.predict(later) / mean - 1).max() < 0.1


@pytest.mark.slow
def test_named_keys_need_not_look_like_keys():
    earlier, later, mean = (
        x.rename(columns={"shop": "user_id"}) if x.ndim > 1 else x for x in shops()
    )
    earlier = pd.concat([earlier, earlier.assign(y=earlier.y * 1.001)])  # Two rows a month each.
    model = regressor().fit(earlier, "y", time="date", keys="user_id")
    assert abs(model.predict(later) / mean - 1).max() < 0.1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"keys": "shop"}, "need time"),
        ({"keys": "store", "time": "date"}, 'no column "store"'),
        ({"keys": "date", "time": "date"}, "another role"),
        ({"keys": "shop", "time": "date", "groups": "shop"}, "Leave one of them out"),
        ({"groups": "shop", "time": "date"}, "leave out --group"),
    ],
)
def test_keys_that_cannot_work_are_refused_with_the_remedy(arguments, words):
    with pytest.raises(dk.DensekitError, match=words):
        regressor().fit(shops()[0], "y", **arguments)


@pytest.mark.slow
def test_a_new_pair_of_known_keys_adds_up_their_levels():
    month, shop, item = (each.ravel() for each in np.indices((30, 4, 3)))
    date = pd.date_range("2015", periods=30, freq="MS")[month]
    frame = pd.DataFrame({"date": date, "shop": shop, "item": item, "y": 10.0 * 2**shop * 3**item})
    is_new = (shop == 2) & (item == 1)
    model = regressor().fit(frame[~is_new], "y", time="date")
    assert model.predict(frame[is_new])[-1] == pytest.approx(120, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("written", ["%Y%m", "%Y%m%d"])
def test_a_time_written_as_a_number_is_a_date(by_shop, written):
    earlier, later = (x.assign(date=x.date.dt.strftime(written).astype(int)) for x in shops()[:2])
    model = regressor().fit(earlier.rename(columns={"date": "t"}), "y", time="t")
    found = model.predict(later.rename(columns={"date": "t"}))
    np.testing.assert_array_equal(found, by_shop.predict(shops()[1]))


def test_the_score_stands_beside_the_seasonal_naive_forecasts_by_horizon(by_shop):
    earlier, scores = shops()[0], by_shop.validation_
    errors = earlier.y - earlier.groupby("shop").y.shift(12)
    errors = errors[~np.isnan(by_shop.held_out_predictions_)]
    assert scores["naive"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores["score"] < scores["naive"] < scores["constant"]
    firsts, lasts, _, _ = zip(*scores["by_horizon"], strict=True)
    assert firsts == (1, *(last + 1 for last in lasts[:-1])) and lasts[-1] == 9


def flat_panel():
    """Weeks of forty flat series, with normal noise of 5. The last twelve are the future."""
    rng, (week, shop) = np.random.default_rng(1), (x.ravel() for x in np.indices((132, 40)))
    frame = pd.DataFrame({"week": pd.date_range("2022", periods=132, freq="W")[week], "shop": shop})
    frame["y"] = rng.uniform(50, 150, 40)[shop] + 5 * rng.normal(size=len(frame))
    return frame[week < 120], frame[week >= 120]


@pytest.mark.slow
def test_intervals_and_quantiles_are_no_wider_than_flat_series_need():
    past, future = flat_panel()
    lower, upper = regressor().fit(past, "y", time="week").predict_interval(future).T
    assert np.mean((lower <= future.y) & (future.y <= upper)) > 0.86
    assert np.mean(upper - lower) < 1.25 * 2 * 1.645 * 5
    model = regressor(loss="quantile", quantile=0.8).fit(past, "y", time="week")
    assert np.mean(future.y <= model.predict(future)) == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
def test_two_years_of_months_are_enough_for_an_interval():
    earlier, later, _ = shops(["a"])
    lower, upper = regressor().fit(earlier[-24:], "y", time="date").predict_interval(later).T
    assert np.mean((lower < later.y) & (later.y < upper)) > 0.7


def test_a_saved_forecast_gives_the_same_numbers(by_shop, tmp_path):
    later = shops()[1]
    dk.save(by_shop, tmp_path / "model")
    loaded = dk.load(tmp_path / "model")
    assert len(loaded.record_.members) == 1
    np.testing.assert_array_equal(loaded.predict_interval(later), by_shop.predict_interval(later))
    one = loaded.predict({"date": "2022-01-01", "shop": "a"})
    np.testing.assert_allclose(one, by_shop.predict(later)[:1], rtol=1e-5)


@pytest.mark.parametrize("suffix", ["onnx", "c"])
def test_exports_forecast_as_the_model_does(by_shop, tmp_path, suffix):
    if suffix == "c" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    later, path = shops()[1], dk.export(by_shop, tmp_path / f"model.{suffix}")[0]
    seconds = later.date.to_numpy().astype("M8[s]").astype(float)
    X = {"date": seconds, "shop": later.shop.to_numpy(object)}
    found = Compiled(path).predict(X)[0] if suffix == "c" else run_onnx(path, X)["prediction"]
    np.testing.assert_allclose(found.ravel(), by_shop.predict(later), rtol=1e-4)


@pytest.mark.slow
def test_a_random_walk_is_scored_on_rolling_origins_and_its_intervals_widen():
    frame = walk()
    model = regressor().fit(frame, "y", time="year")
    assert model.validation_["rows"] == 45 and model.validation_["score"] > 1.5
    held = model.held_out_predictions_
    assert np.isnan(held[:105]).all()
    assert np.sqrt(np.mean((held - frame.y)[105:] ** 2)) == pytest.approx(
        model.validation_["score"]
    )
    widths = np.diff(model.predict_interval(pd.DataFrame({"year": [2000, 2004, 2015]})))[:, 0]
    assert widths[0] < widths[1] < widths[2] and widths[2] > 1.5 * widths[0]


def test_a_trend_does_not_flatter_the_score_by_having_seen_the_row():
    model = regressor().fit(walk(280).assign(year=pd.date_range("2020", periods=280)), "y")
    # The mean of both neighbours misses by the root of a half.
    assert model.validation_["score"] == pytest.approx(0.71, abs=0.1)


@pytest.mark.slow
def test_quantiles_follow_the_trend_and_spread_out_in_order():
    frame = walk().assign(y=lambda frame: frame.y + frame.year)
    model = regressor(loss="quantile", quantile=[0.9, 0.1, 0.5]).fit(frame, "y", time="year")
    high, low, middle = model.predict(pd.DataFrame({"year": [2000, 2020]})).T
    assert (low < middle).all() and (middle < high).all()
    assert middle[1] - middle[0] == pytest.approx(20, abs=6)
    assert (high - low)[1] > 2 * (high - low)[0]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["poisson", "absolute_error", "squared_error"])
def test_counts_with_zeros_go_on_rising_under_every_loss(loss):
    frame = pd.DataFrame({"date": pd.date_range("2021", periods=440)})
    mean = 0.5 + np.arange(440) / 40
    frame["y"] = np.random.default_rng(0).poisson(mean)
    predicted = regressor(loss=loss).fit(frame[:400], "y", time="date").predict(frame[400:])
    assert predicted.mean() == pytest.approx(mean[400:].mean(), rel=0.12)


@pytest.mark.slow
def test_several_targets_and_another_column_far_past_the_targets_range():
    rng, step = np.random.default_rng(0), np.arange(330)
    X = pd.DataFrame({"date": pd.date_range("2021", periods=330), "offer": rng.random(330) < 0.3})
    mean = np.column_stack([step + 20 * X.offer, -50 - 2.0 * step])
    model = regressor().fit(X[:120], mean[:120] + rng.normal(size=(120, 2)), time="date")
    with pytest.warns(dk.DensekitWarning, match="far outside"):
        assert abs(model.predict(X) - mean).max() < 12


@pytest.mark.slow
@pytest.mark.parametrize(("share", "time"), [(0.9, None), (0.4, None), (0.4, "date")])
def test_gaps_in_a_panel_do_not_move_its_trends(share, time):
    rng = np.random.default_rng(0)
    month, shop, item = (each.ravel() for each in np.indices((48, 8, 4)))
    mean = 100 + 20 * rng.normal(size=(8, 4))[shop, item] + 30 * item + 0.2 * month
    frame = pd.DataFrame({"date": pd.date_range("2015", periods=48, freq="MS")[month]})
    frame = frame.assign(shop=np.array(list("abcdefgh"))[shop], item=np.array(list("pqrs"))[item])
    seen = rng.random(len(mean)) < share
    model = regressor().fit(frame[seen], (mean + rng.normal(size=len(mean)))[seen], time=time)
    assert (model.predict(frame[~seen]) - mean[~seen]).std() < 1


def test_a_table_that_merely_has_a_date_gets_no_trend():
    rng = np.random.default_rng(0)
    day = np.datetime64("2020-01-01") + rng.integers(400, size=600)
    frame = pd.DataFrame({"sold": day, "area": rng.random(600)})
    model = regressor().fit(frame, 10 * frame.area + rng.normal(size=600))
    assert model.record_.tabular.intervals.remainder is None
    assert model.validation_["score"] < 1.1


@pytest.mark.slow
def test_a_streamed_forecast_is_as_good(tmp_path):
    earlier, later, mean = shops()
    model = regressor().fit(
        pl.from_pandas(earlier).lazy(), "y", time="date", checkpoint=tmp_path / "checkpoint"
    )
    assert "latest rows" in model.validation_["method"]
    assert abs(model.predict(later) / mean - 1).max() < 0.1


def test_a_classifier_is_scored_on_three_origins_and_learns_the_latest_rows():
    rng, day = np.random.default_rng(0), np.arange(1000.0)
    X = pd.DataFrame({"day": day, "x": rng.normal(size=1000)})
    model = classifier().fit(X, X.x + 0.3 * rng.normal(size=1000) > 0, time="day")
    assert model.validation_["rows"] == 300
    assert np.mean(model.predict(X.assign(day=1100.0)) == (X.x > 0)) > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")
@pytest.mark.parametrize("y", [[1.0, 2.0], [1.0, 2.0, 3.0], [3.0] * 8, [1.0, 2, 3, 4, 5, 6, 7]])
def test_short_constant_and_exact_series_give_a_forecast_near_their_end(y):
    frame = pd.DataFrame({"year": 2010 + np.arange(len(y)), "y": y})
    [predicted] = regressor().fit(frame, "y", time="year").predict({"year": 2010 + len(y)})
    assert predicted == pytest.approx(y[-1], abs=1.6)


def test_a_time_that_counts_the_rows_is_no_identifier():
    frame = walk().assign(period_id=np.arange(150), y=lambda frame: frame.y + frame.year)
    frame["is_odd"] = frame.pop("year") % 2
    [later] = regressor().fit(frame, "y", time="period_id").predict({"period_id": 169, "is_odd": 1})
    assert later - frame.y.iloc[-1] == pytest.approx(20, abs=6)


def test_a_time_that_is_in_no_column_earns_a_hint():
    x = np.random.default_rng(0).normal(size=(100, 2))
    [hint] = regressor().fit(x, x.sum(axis=1), time=np.arange(100)).notices_
    assert "No column in use tells the time" in hint


def test_an_explanation_adds_up_and_credits_the_date_for_the_trend(by_day, by_shop):
    later = shops()[1][:8]
    found = by_shop.explain(later)
    total = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(total, by_shop.predict(later), rtol=1e-4)
    frame, mean = days()
    found = by_day.explain(frame[730:737]).values[:, 0]
    np.testing.assert_allclose(found, mean[730:737] - np.mean(mean[:730]), atol=3)


def test_a_trend_does_not_give_away_groups_that_each_have_their_own_dates():
    rng, groups = np.random.default_rng(6), np.arange(10).repeat(60)
    frame = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=600)})
    frame["mark"] = rng.normal(size=10)[groups]
    frame["y"] = rng.normal(size=10)[groups] + rng.normal(0, 0.1, 600)
    scores = regressor().fit(frame, "y", groups=groups).validation_
    assert scores["score"] > 0.7 * scores["constant"]
