import numpy as np
import pandas as pd
import pytest

import densekit as dk
from densekit.errors import InputError

QUICK = {"effort": "fast", "random_state": 0, "n_jobs": 1}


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
    return dk.TabularRegressor(**QUICK).fit(*table(2500, 0))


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


def test_coverage_that_the_rows_cannot_support_is_refused():
    X, y = table(30, 0)
    model = dk.TabularRegressor(**QUICK).fit(X, y)
    assert covers(model.predict_interval(X, 0.95), y).mean() > 0.9
    with pytest.raises(InputError, match=r"needs 99 held-out rows.*0\.9677 or less"):
        model.predict_interval(X, 0.99)
