"""What each loss predicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import densekit as dk
from densekit.errors import InputError

QUICK = {"effort": "fast", "random_state": 0, "n_jobs": 1}


def regressor(**options):
    return dk.TabularRegressor(**QUICK | options)


def amounts(n_rows, seed=0):
    """Log-normal, so that the mean, the median and every quantile are known and differ."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, n_rows), "b": rng.normal(size=n_rows)})
    return X, np.exp(X["a"] + 0.8 * rng.normal(size=n_rows)).rename("cost")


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


@pytest.mark.parametrize("streamed", [False, True])
def test_quantiles_come_in_the_order_asked_for_and_never_cross(streamed, tmp_path):
    levels, (X, y) = [0.9, 0.1, 0.5, 0.501], amounts(4000)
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


def test_poisson_learns_a_rate_with_exposure_as_the_weight():
    rng = np.random.default_rng(0)
    x, exposure = rng.uniform(-1, 1, (5000, 1)), rng.uniform(0.1, 2, 5000)
    rate = 0.3 * np.exp(x[:, 0])
    y = rng.poisson(rate * exposure) / exposure
    model = regressor(loss="poisson").fit(x, y, sample_weight=exposure)
    assert np.abs(model.predict(x) / rate - 1).mean() < 0.1
    best = metrics.mean_poisson_deviance(y, rate, sample_weight=exposure)
    assert model.validation_["score"] == pytest.approx(best, rel=0.05)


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
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        regressor(**options).fit(np.eye(4), [1.0, -2.0, 3.0, 4.0])
