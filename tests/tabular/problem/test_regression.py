"""What each loss predicts."""

import numpy as np
import pandas as pd
import pytest
from exported import Compiled, run_onnx
from quick_fits import regressor
from scipy import stats
from sklearn import metrics

import densekit as dk
from densekit.errors import InputError


def amounts(n_rows, seed=0):
    """Log-normal, so that the mean, the median and every quantile are known and differ."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, n_rows), "b": rng.normal(size=n_rows)})
    return X, np.exp(X["a"] + 0.8 * rng.normal(size=n_rows)).rename("cost")


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
def test_predictions_of_rare_large_amounts_add_up_to_the_amounts(streamed, tmp_path):
    X, y = amounts(6000)
    table = X.assign(cost=y**2 * (np.random.default_rng(1).random(6000) < 0.1), w=1 + (X["b"] > 0))
    table.to_parquet(tmp_path / "t.parquet")
    model = regressor(memory_limit="1MB" if streamed else None).fit(
        tmp_path / "t.parquet", "cost", "w"
    )
    assert model.predict(table) @ table["w"] == pytest.approx(table["cost"] @ table["w"], rel=0.02)


def test_absolute_error_predicts_the_median_and_is_scored_so():
    model, (X, y) = regressor(loss="absolute_error").fit(*amounts(3000)), amounts(3000, 1)
    assert np.abs(model.predict(X) / np.exp(X["a"]) - 1).mean() < 0.08
    assert model.validation_["metric"] == "mae"
    assert model.validation_["score"] == pytest.approx(
        metrics.mean_absolute_error(y, model.predict(X)), rel=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
def test_quantiles_come_in_the_order_asked_for_and_never_cross(streamed, tmp_path):
    # A stream holds out a tenth, and the mean loss of these amounts needs thousands of rows.
    levels, (X, y) = [0.9, 0.1, 0.5, 0.501], amounts(30_000 if streamed else 4000)
    X.assign(cost=y).to_parquet(tmp_path / "t.parquet")
    model = regressor(loss="quantile", quantile=levels, memory_limit="1MB" if streamed else None)
    dk.save(model.fit(tmp_path / "t.parquet", "cost"), tmp_path / "m")
    X, y = amounts(4000, 1)
    found = dk.load(tmp_path / "m").predict(X)
    truth = np.exp(X[["a"]].to_numpy() + 0.8 * stats.norm.ppf(levels))
    assert (np.abs(found / truth - 1).mean(axis=0) < 0.15).all()
    losses = [
        metrics.mean_pinball_loss(y, q, alpha=a) for q, a in zip(found.T, levels, strict=True)
    ]
    assert model.validation_["score"] == pytest.approx(np.mean(losses), rel=0.15)
    with pytest.warns(dk.DensekitWarning, match="far outside"):
        wild = model.predict(30 * X)
    assert (np.diff(np.vstack([found, wild])[:, np.argsort(levels)]) >= 0).all()


def prices(n_rows, seed):
    """Return X, y and each row's median, which is 2 in one range and up to 60,000 in others."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"range": rng.integers(0, 5, n_rows) * 1.0, "a": rng.random(n_rows)})
    medians = np.array([2, 300, -900, 5_000, 60_000])[X["range"].astype(int)]
    return X, medians + np.abs(medians) * rng.uniform(-0.5, 0.5, n_rows), medians


@pytest.fixture(scope="module")
def price_quantiles():
    return regressor(loss="quantile", quantile=[0.8, 0.2]).fit(*prices(2000, 0)[:2])


def test_quantiles_are_right_for_the_small_rows_of_a_wide_target(price_quantiles):
    X, _, medians = prices(1000, 1)
    found, sizes = price_quantiles.predict(X), np.abs(medians)[:, None]
    errors = np.abs((found - medians[:, None]) / sizes - [0.3, -0.3])
    assert (pd.DataFrame(errors).groupby(medians).mean() < 0.15).all(axis=None)
    with pytest.warns(dk.DensekitWarning, match="far outside"):
        upper, lower = price_quantiles.predict(1000 * (X - 0.5)).T
    assert (lower <= upper).all()


def test_quantiles_of_a_wide_target_are_saved_and_exported(price_quantiles, tmp_path):
    X = prices(50, 1)[0]
    for name, write in ("m", dk.save), ("m.c", dk.export), ("m.onnx", dk.export):
        write(price_quantiles, tmp_path / name)
    expected, columns = price_quantiles.predict(X), {name: X[name].to_numpy() for name in X}
    np.testing.assert_array_equal(dk.load(tmp_path / "m").predict(X), expected)
    [from_onnx] = run_onnx(tmp_path / "m.onnx", columns).values()
    for found in from_onnx, Compiled(tmp_path / "m.c").predict(columns)[0]:
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=0.05)


@pytest.mark.slow
def test_a_wide_target_leaves_a_narrow_one_beside_it_its_detail():
    X, y, medians = prices(1500, 0)
    found = regressor(loss="absolute_error").fit(X, np.column_stack([y, 1e9 + X["a"]])).predict(X)
    assert np.median(found[medians == 2, 0]) == pytest.approx(2, rel=0.25)
    assert np.abs(found[:, 1] - 1e9 - X["a"]).mean() < 0.03


@pytest.mark.slow
def test_a_forecast_of_quantiles_is_right_for_the_small_rows_of_a_wide_target():
    rng, days = np.random.default_rng(0), np.arange(1600) // 8
    X = pd.DataFrame(
        {"day": pd.Timestamp("2022") + pd.to_timedelta(days, "D"), "a": rng.random(1600)}
    )
    medians = 10 ** (4 * X["a"] + days / 1000)
    y, earlier = medians * rng.lognormal(0, 0.2, 1600), days < 180
    model = regressor(loss="quantile", quantile=[0.5, 0.9]).fit(X[earlier], y[earlier], time="day")
    small = ~earlier & (X["a"] < 0.25)
    assert np.abs(np.log(model.predict(X[small])[:, 0] / medians[small])).mean() < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "constant", "time"),
    [
        ("poisson", 0, None),
        ("poisson", 0, "day"),
        ("poisson", 4.5, None),
        ("squared_error", -4.5, "day"),
        ("absolute_error", 0, None),
    ],
)
def test_a_constant_target_is_predicted_exactly_beside_another(loss, constant, time, tmp_path):
    X, counts = amounts(200)
    X["day"] = pd.date_range("2022", periods=200)
    y = np.column_stack([np.full(200, constant), 10 + counts])
    dk.save(regressor(loss=loss).fit(X, y, time=time), tmp_path / "m")
    model = dk.load(tmp_path / "m")
    np.testing.assert_allclose(model.predict(X)[:, 0], constant, atol=1e-9)
    np.testing.assert_allclose(model.predict_interval(X)[:, 0], constant, atol=1e-9)
    assert model.predict(X)[:, 1].mean() == pytest.approx(y[:, 1].mean(), rel=0.1)


def test_poisson_learns_a_rate_with_exposure_as_the_weight():
    rng = np.random.default_rng(0)
    x, exposure = rng.uniform(-1, 1, (5000, 1)), rng.uniform(0.1, 2, 5000)
    rate = 0.3 * np.exp(x[:, 0])
    y = rng.poisson(rate * exposure) / exposure
    model = regressor(loss="poisson").fit(x, y, sample_weight=exposure)
    assert np.abs(model.predict(x) / rate - 1).mean() < 0.1
    best = metrics.mean_poisson_deviance(y, rate, sample_weight=exposure)
    assert model.validation_["score"] == pytest.approx(best, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", 1.5), ("tweedie", 1.2)])
def test_a_deviance_learns_the_mean_of_large_and_small_amounts(loss, power, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 1))
    mean = 1000 * np.exp(3 * x[:, 0])
    y = mean * rng.gamma(2, 0.5, 4000) * (1 if loss == "gamma" else 2 * (rng.random(4000) < 0.5))
    options = {"power": power} if loss == "tweedie" else {}
    dk.save(regressor(loss=loss, **options).fit(x, y), tmp_path / "m")
    model = dk.load(tmp_path / "m")
    assert np.abs(model.predict(x) / mean - 1).mean() < 0.12
    assert model.validation_["metric"] == f"{loss}_deviance"
    best = metrics.mean_tweedie_deviance(y, mean, power=power)
    assert model.validation_["score"] == pytest.approx(best, rel=0.05)


def test_a_stream_refuses_a_target_out_of_range_beyond_its_sample(tmp_path):
    X, y = amounts(200_000)
    y[123_456] = 0
    X.assign(cost=y).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r'row 12345\d, column "cost".*more than 0.*tweedie'):
        regressor(loss="gamma", memory_limit="1MB").fit(tmp_path / "t.parquet", "cost")


def test_a_placeholder_is_refused_but_a_large_true_target_is_not():
    X, y = amounts(100)
    y[7] = -999_999
    with pytest.raises(InputError, match=r'Row 7, column "cost".*all nines'):
        regressor().fit(X, y)
    y[7] = 999
    assert regressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber"}, "loss='huber'"),
        ({"quantile": 0.9}, "needs loss='quantile'"),
        ({"loss": "quantile", "quantile": [0.1, 1]}, "quantile=1"),
        ({"loss": "quantile", "quantile": [0.1, 0.1]}, "each level once"),
        ({"loss": "poisson"}, "Row 1.*0 or more"),
        ({"loss": "gamma"}, "Row 1.*more than 0"),
        ({"loss": "tweedie", "power": 3}, "power=3 must be from 1"),
        ({"power": 1.2}, "needs loss='tweedie'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        regressor(**options).fit(np.eye(4), [1.0, -2.0, 3.0, 4.0])
