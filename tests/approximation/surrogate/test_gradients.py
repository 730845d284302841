import numpy as np
import pandas as pd
import pytest

import densekit as dk
from densekit.errors import InputError

UNITS = np.array([1e-4, 1, 1e5])


def simulate(X):
    """Return a wave and a power law, (runs, 2), and their gradients by the complex step."""

    def f(X):
        a, b, c = (X / UNITS).T
        return np.column_stack([1e9 * (np.sin(3 * a * b) + c**2), a**3 / np.sqrt(b + c)])

    slopes = [f(X + 1e-20j * step).imag / 1e-20 for step in np.eye(3)]
    return f(X), np.stack(slopes, axis=2)


def draw(n_runs, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, (n_runs, 3)) * UNITS


def fitted(X, y, gradients=None, **options):
    return dk.SurrogateRegressor(n_jobs=1, **options).fit(X, y, gradients=gradients)


def errors(model, output=slice(None)):
    expected = simulate(new := draw(300, 1))[0][:, output]
    return np.sqrt(np.mean((model.predict(new) - expected) ** 2, axis=0)) / expected.std(axis=0)


@pytest.mark.slow
def test_gradients_make_few_runs_far_more_accurate_in_any_units():
    Y, G = simulate(X := draw(15))
    model, new = fitted(X, Y, G), draw(300, 1)
    assert (errors(model) < 0.1 * errors(fitted(X, Y))).all()
    mean, std = model.predict(new, return_std=True)
    assert np.mean(abs(mean - simulate(new)[0]) < 1.96 * std) > 0.85
    assert (abs(model.network_.jacobian(X) - G) < 0.01 * G.std(axis=0)).all()


@pytest.mark.slow
def test_values_and_slopes_are_weighed_by_their_own_noise():
    (Y, G), rng = simulate(X := draw(30)), np.random.default_rng(2)
    y, G = Y[:, 0], G[:, 0]
    noisy_values = fitted(X, rng.normal(y, 0.1 * y.std()), G)
    assert errors(noisy_values, 0) < 0.05
    assert noisy_values.noise_std_ == pytest.approx([0.1 * y.std()], rel=0.35)
    noisy_slopes = fitted(X, y, rng.normal(G, G.std(axis=0)))
    assert errors(noisy_slopes, 0) < 2 * errors(fitted(X, y), 0)


def test_gradients_that_are_all_unknown_change_nothing():
    y = simulate(X := draw(12))[0][:, 0]
    assert errors(fitted(X, y, np.full((12, 3), np.nan)), 0) == errors(fitted(X, y), 0)


@pytest.mark.slow
def test_a_tables_gradients_follow_its_names_and_its_rows():
    rng = np.random.default_rng(0)
    x, z, kind = *rng.random((2, 13)), np.array(["a", "b"] * 7)[:13]
    table = pd.DataFrame({"x": x, "kind": kind, "z": z, "y": np.sin(5 * x) + z**2 + (kind == "a")})
    table.loc[3, "y"] = np.nan
    gradients = pd.DataFrame({"z": 2 * z, "x": 5 * np.cos(5 * x), "kind": 99.0})
    gradients.loc[5, "z"] = np.nan
    predicted = fitted(table, "y", gradients).predict([[0.5, "a", 0.5], [0.3, "b", 0.6]])
    assert predicted == pytest.approx([np.sin(2.5) + 1.25, np.sin(1.5) + 0.36], abs=0.01)


@pytest.mark.slow
def test_a_field_learns_from_its_gradients():
    def relative_error(gradients):
        predicted = fitted(X, Y @ mixing, gradients).predict(new := draw(100, 1))
        return (predicted - simulate(new)[0] @ mixing).std()

    Y, G = simulate(X := draw(15))
    mixing = np.random.default_rng(0).normal(size=(2, 150)) / Y.std(axis=0)[:, None]
    assert relative_error(mixing.T @ G) < 0.2 * relative_error(None)


@pytest.mark.parametrize(
    ("gradients", "words"),
    [
        (np.zeros((3, 10)), r"shape \(3, 10\). Give .* \(10, 1, 3\)"),
        (np.full((10, 3), np.inf), r"gradients\[0, 0\] is infinite"),
        (np.full((10, 3), "steep"), "gradients holds"),
    ],
)
def test_bad_gradients_are_named(gradients, words):
    with pytest.raises(InputError, match=words):
        fitted(draw(10), np.arange(10.0), gradients)


@pytest.mark.slow
def test_gradients_that_the_values_rule_out_are_left_out_with_a_warning():
    X = draw(25)
    Y, G = (each[:, 1] for each in simulate(X))
    plain, wild = errors(fitted(X, Y), 1), G.copy()
    wild[3] = -999 / UNITS
    with pytest.warns(dk.DensekitWarning, match="gradients in row 3: they disagree"):
        assert errors(fitted(X, Y, wild), 1) < plain
    with pytest.warns(dk.DensekitWarning, match="gradients in rows 0, 1, 2"):
        assert errors(fitted(X, Y, G * [1, -1, 1]), 1) < 2 * plain
