import warnings

import numpy as np
import pandas as pd
import pytest
from quick_fits import regressor

import densekit as dk
from densekit.errors import InputError


def table(n_rows, seed):
    """Only the noise depends on the line, and it is skewed."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"size": rng.uniform(0, 10, n_rows), "line": rng.choice(["old", "new"], n_rows)}
    )
    return X, 3 * X["size"] + np.where(X["line"] == "old", 2, 0.2) * rng.exponential(size=n_rows)


def covers(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


@pytest.fixture(scope="module")
def model():
    # With few rows, the model's own error would rival the new line's noise.
    return regressor().fit(*table(10_000, 0))


def test_intervals_follow_each_rows_noise_and_its_skew(model):
    X, y = table(6000, 1)
    bounds, middle = model.predict_interval(X, 0.9), model.predict(X)
    by_line = covers(bounds, y).groupby(X["line"]).mean()
    np.testing.assert_allclose(by_line, 0.9, atol=0.05)
    old = (X["line"] == "old") & (X["size"] > 1)
    assert (bounds[:, 1] - middle)[old].mean() > 1.5 * (middle - bounds[:, 0])[old].mean()
    assert bounds.min() >= 0


def test_an_input_that_arrives_empty_is_warned_of_and_widens_the_interval(model):
    X, y = table(2000, 1)
    with pytest.warns(dk.DensekitWarning, match='"size" is empty'):
        bounds = model.predict_interval(X.assign(size=np.nan), 0.9)
    assert covers(bounds, y).mean() > 0.85
    one_gap = X.assign(size=X["size"].mask(X.index == 0))
    np.testing.assert_array_equal(
        model.predict_interval(one_gap)[1:], model.predict_interval(X)[1:]
    )


def uniform(n_rows, seed):
    rng = np.random.default_rng(seed)
    return rng.random((n_rows, 2)), rng


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
def test_intervals_cover_exact_steps_that_the_student_rounds_off(streamed, tmp_path):
    def steps(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(0, 60, (n_rows, 2)), columns=["a", "b"])
        X["c"] = rng.normal(size=n_rows)
        return X.assign(y=50.0 * (X["a"] > 24) * (X["b"] > 12) + 600 * (X["a"] > 57))

    steps(2000, 3).to_parquet(tmp_path / "t.parquet")
    checkpoint = tmp_path / "checkpoint" if streamed else None
    model = regressor().fit(tmp_path / "t.parquet", "y", checkpoint=checkpoint)
    new = steps(4000, 1)
    bounds = model.predict_interval(new)
    assert covers(bounds, new["y"]).mean() > 0.87
    assert np.median(np.ptp(bounds, axis=1)) < 5


@pytest.mark.slow
@pytest.mark.parametrize(("pile", "signs"), [(0, [1]), (0.3, [-1]), (0, [-1, *[1] * 40])])
def test_intervals_hold_the_value_that_most_targets_have(pile, signs):
    X, rng = uniform(3000, 0)
    amounts = rng.choice(signs, 3000) * rng.gamma(4, 2, 3000)
    y = pile + amounts * (rng.random(3000) < 0.02 + 0.4 * X[:, 0])
    model = regressor().fit(X, y, sample_weight=0.5 + X[:, 1])
    bounds = model.predict_interval(uniform(3000, 1)[0])
    assert covers(bounds, pile).mean() > 0.995
    assert np.ptp(bounds, axis=1).mean() < 14


def test_the_small_rows_of_a_wide_target_get_small_intervals():
    def prices(n_rows, seed):
        X, rng = uniform(n_rows, seed)
        X[:, 0] = np.digitize(X[:, 0], [0.1, 0.5])
        return X, np.array([5, 900, 40_000])[X[:, 0].astype(int)] * rng.lognormal(0, 0.3, n_rows)

    X, y = prices(6000, 1)
    cheap = X[:, 0] == 0
    bounds = regressor().fit(*prices(2000, 0)).predict_interval(X[cheap])
    assert covers(bounds, y[cheap]).mean() > 0.8
    assert np.ptp(bounds, axis=1).mean() < 10  # The true 90% range is 5.1 wide.


def test_coverage_that_the_rows_cannot_support_is_refused():
    X, y = table(30, 0)
    model = regressor().fit(X, y)
    assert covers(model.predict_interval(X, 0.95), y).mean() > 0.9
    with pytest.raises(InputError, match=r"needs 99 held-out rows.*0\.9677 or less"):
        model.predict_interval(X, 0.99)


@pytest.mark.slow
def test_intervals_hold_for_an_exact_lookup_of_many_levels():
    rng = np.random.default_rng(0)
    name, size = rng.integers(0, 32, 12_000), rng.integers(0, 3, 12_000)
    X = pd.DataFrame({"name": [f"n{n}x" for n in name], "size": np.array(list("SML"))[size]})
    y = rng.integers(9, 25, (32, 3))[name, size] + 0.5
    bounds = regressor().fit(X[:10_000], y[:10_000]).predict_interval(X[10_000:], 0.9)
    assert covers(bounds, y[10_000:]).mean() > 0.85


def test_intervals_hold_when_the_columns_say_almost_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 3))
    y = 0.08 * X[:, 0] + rng.normal(size=9000)
    with warnings.catch_warnings(action="ignore", category=dk.DensekitWarning):
        model = regressor().fit(X[:4000], y[:4000])
    assert covers(model.predict_interval(X[4000:]), y[4000:]).mean() > 0.88
