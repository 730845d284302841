import numpy as np
import pandas as pd
import pytest

import densekit as dk
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.failures import failed_runs
from densekit.errors import DensekitWarning


def smooth(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] ** 2  # From 0 to 2.


def draw(n_runs, seed=0):
    return np.random.default_rng(seed).random((n_runs, 2))


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("n_runs", [50, 400])
@pytest.mark.parametrize("values", [[20], [0], [-999] * 4, [1e30, 20, -3]])
def test_exactly_the_failed_runs_are_found(values, n_runs, noise):
    X = draw(n_runs)
    y = np.random.default_rng(1).normal(smooth(X), noise)
    rows = np.flatnonzero(y > 1)[-len(values) :]
    y[rows] = values
    assert np.flatnonzero(failed_runs(X, y, Deadline())).tolist() == rows.tolist()


@pytest.mark.parametrize(
    "f",
    [
        lambda X: 0.1 * X[:, 0] + (X.sum(axis=1) > 1.6),
        lambda X: 0.1 * X[:, 0] + np.exp(-60 * ((X - 0.4) ** 2).sum(axis=1)),
        lambda X: np.exp(12 * X.prod(axis=1)),
        lambda X: np.maximum(X.sum(axis=1) - 1.4, 0) ** 2,
        lambda X: smooth(X) + 0.1 * np.random.default_rng(1).standard_t(4, len(X)),
    ],
    ids=["step", "peak", "steep tail", "hinge", "heavy-tailed noise"],
)
def test_real_features_are_kept(f):
    assert not failed_runs(draw(150), f(draw(150)), Deadline()).any()


def test_the_few_runs_that_change_an_input_are_kept():
    X = np.column_stack([draw(50), np.arange(50) < 2])
    assert not failed_runs(X, smooth(X) + 20 * X[:, 2], Deadline()).any()


@pytest.mark.slow
def test_a_failed_run_is_named_by_its_row_and_spoils_no_output():
    X, new = draw(50), draw(500, 1)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": smooth(X), "z": X.sum(axis=1)})
    table.loc[2, "y"], table.loc[7, "y"] = np.nan, 20
    table.loc[50] = table.loc[7]
    with pytest.warns(DensekitWarning, match="2 runs as failed, in rows 7, 50:"):
        model = dk.SurrogateRegressor(n_jobs=1).fit(table, ["z", "y"])
    assert abs(model.predict(new) - np.c_[new.sum(axis=1), smooth(new)]).max() < 0.02
    assert "rows 7, 50" in model.notices_[-1]
