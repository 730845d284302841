from itertools import count

import numpy as np
import pytest

import densekit as dk
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.outputs import Observations, fit_runs
from densekit.approximation.surrogate.selection import SurrogateOptions
from densekit.errors import DensekitWarning


def draw(n_runs, seed=0):
    return np.random.default_rng(seed).random((n_runs, 3))


def field(X, n_places):
    """A damped wave, whose first place is constant, and whose second half is in other units."""
    x = np.linspace(0, 2, n_places)
    return np.exp(-X[:, :1] * x) * np.sin((1 + X[:, 1:2]) * x) * np.where(x > 1, 1e8, 1)


@pytest.mark.slow
def test_a_field_of_ten_thousand_outputs_is_accurate_and_small(tmp_path):
    X, new = draw(50), draw(100, 1)
    dk.save(dk.SurrogateRegressor(n_jobs=1).fit(X, field(X, 10_000)), tmp_path / "model")
    model, expected = dk.load(tmp_path / "model"), field(new, 10_000)
    mean, std = model.predict(new, return_std=True)
    assert ((mean - expected).std(axis=0) <= 0.02 * expected.std(axis=0)).all()
    assert np.mean(abs(mean - expected) <= 1.96 * std) > 0.9
    assert np.median(std[:, 1:] / expected[:, 1:].std(axis=0)) < 0.02
    assert model.feature_importances_[2] < 1e-3 < 0.1 < model.feature_importances_[:2].min()
    assert (tmp_path / "model").stat().st_size < 8e6


@pytest.mark.slow
def test_a_noisy_field_with_a_failed_run_has_honest_error_bars():
    rng, X = np.random.default_rng(2), draw(260)
    exact = field(X, 400)[:, :200]
    Y = rng.normal(exact, 0.01)
    Y[4] = -1
    with pytest.warns(DensekitWarning, match="in row 4:"):
        model = dk.SurrogateRegressor(n_jobs=1).fit(X[:60], Y[:60])
    mean, std = model.predict(X[60:], return_std=True)
    assert (mean - exact[60:]).std() < 0.005
    assert 0.92 < np.mean(abs(mean - Y[60:]) < 1.96 * std) < 0.99
    assert np.median(model.noise_std_) == pytest.approx(0.01, rel=0.25)


@pytest.mark.parametrize("n_outputs", [1, 12, 300])
def test_a_fit_keeps_to_its_deadline_and_its_error_bars_stay_honest(n_outputs):
    """Each look at the clock follows a small piece of work, and here takes a millisecond."""
    X, ticks = draw(700), count()
    Y = np.sin(X @ np.random.default_rng(1).normal(0, 2, (3, n_outputs)))
    deadline = Deadline(0.02, lambda: next(ticks) / 1000)
    rng = np.random.default_rng(0)
    surrogate, *_ = fit_runs(Observations.of(X[:400], Y[:400]), SurrogateOptions(), rng, deadline)
    assert next(ticks) < 20 + 20 * len(surrogate.outputs)
    mean = surrogate.network(np.dtype(float))(X[400:])
    assert np.mean(abs(mean - Y[400:]) < 1.96 * surrogate.std(X[400:], mean)) > 0.88
