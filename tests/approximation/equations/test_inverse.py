"""Constants from data, against least squares on the exact solution."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import densekit as dk
from densekit.formulas import derivative as d
from densekit.formulas import sin

TIMES, START = {"t": (0, 2)}, [({"t": 0}, lambda u: u - 3)]


def solve(*problem, tol=1e-4, **options):
    return dk.solve(*problem, tol=tol, time_limit=None, n_jobs=1, **options)


def measured(exact, noise, count=60):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2, count)
    return t, rng.normal(exact(t), noise)


def assert_least_squares(found, names, model, X, y, guess):
    best, covariance = curve_fit(model, X, y, guess)
    assert found.converged, found.message
    for name, value, error in zip(names, best, np.sqrt(covariance.diagonal()), strict=False):
        assert found.constants[name] == pytest.approx(value, abs=0.2 * error)
        assert 0.9 * error < found.standard_errors[name] < 1.5 * error


@pytest.mark.slow
@pytest.mark.parametrize("guess", [0.0, 20.0])
def test_a_rate_matches_least_squares(guess):
    t, y = measured(lambda t: 3 * np.exp(-1.5 * t), 0.05)
    found = solve(
        lambda t, u, k: d(u, t) + k * u, TIMES, START, constants={"k": guess}, data=(t, y)
    )
    assert_least_squares(found, "k", lambda t, k: 3 * np.exp(-k * t), t, y, [1])
    assert abs(found.network(t[:, None])[:, 0] - 3 * np.exp(-found.constants["k"] * t)).max() < 1e-4
    assert found.noise["u"] == pytest.approx(0.05, rel=0.25)


@pytest.mark.slow
def test_data_stand_in_for_an_unknown_start():
    def model(t, w, a, b):
        return a * np.cos(w * t) + b * np.sin(w * t)

    t, y = measured(lambda t: model(t, 6, 1, 0.5), 0.1)
    found = solve(lambda t, u, w: d(u, t, t) + w * w * u, TIMES, constants={"w": 2}, data=(t, y))
    assert_least_squares(found, "w", model, t, y, [6, 1, 1])


@pytest.mark.slow
def test_a_diffusivity_in_small_units_matches_least_squares():
    def model(X, D):
        return np.exp(-D * np.pi**2 * X[:, 1]) * np.sin(np.pi * X[:, 0])

    rng = np.random.default_rng(0)
    X = rng.random((80, 2)) * [1, 1e6]
    y = rng.normal(model(X, 2e-7), 0.02)
    found = solve(
        lambda x, t, u, D: d(u, t) - D * d(u, x, x),
        {"x": (0, 1), "t": (0, 1e6)},
        [({"t": 0}, lambda x, u: u - sin(np.pi * x)), *[({"x": x}, lambda u: u) for x in (0, 1)]],
        constants={"D": 1e-6},
        data=(X, y),
    )
    assert_least_squares(found, "D", model, X, y, [1e-7])


@pytest.mark.slow
def test_an_output_need_not_be_measured():
    t, y = measured(lambda t: np.cos(3 * t), 0.02)
    found = solve(
        lambda t, u, v, k: (d(u, t) - v, d(v, t) + k * u),
        TIMES,
        [({"t": 0}, lambda u, v: (u - 1, v))],
        outputs=["v", "u"],
        constants={"k": 1},
        data=(t, np.column_stack([np.nan * y, y])),
    )
    assert_least_squares(found, "k", lambda t, k: np.cos(np.sqrt(k) * t), t, y, [9])
    assert list(found.noise) == ["u"]


@pytest.mark.slow
def test_an_epidemics_rates_are_found_from_the_infected_alone():
    def slopes(s, i, b, g):
        return -b * s * i / 763, b * s * i / 763 - g * i

    def infected(t, *rates):
        return solve_ivp(
            lambda _, y: slopes(*y, *rates), (0, 14), [762, 1], t_eval=t, rtol=1e-10
        ).y[1]

    def equation(t, s, i, b, g):
        return d(s, t) - slopes(s, i, b, g)[0], d(i, t) - slopes(s, i, b, g)[1]

    t = np.linspace(0, 14, 50)
    y = np.random.default_rng(0).normal(infected(t, 1.7, 0.45), 8)
    found = solve(
        equation,
        {"t": (0, 14)},
        [({"t": 0}, lambda s, i: (s - 762, i - 1))],
        outputs=["s", "i"],
        constants={"b": 1, "g": 1},
        data=(t, np.column_stack([np.nan * y, y])),
        tol=0.1,
    )
    assert_least_squares(found, "bg", infected, t, y, [1.7, 0.45])


@pytest.mark.slow
def test_exact_data_give_the_constant_within_its_standard_error():
    data = measured(lambda t: 3 * np.exp(-1.5 * t), 0, count=10)
    found = solve(lambda t, u, k: d(u, t) + k * u, TIMES, START, constants={"k": 1}, data=data)
    assert found.converged
    assert abs(found.constants["k"] - 1.5) < found.standard_errors["k"] < 1e-3


@pytest.mark.slow
def test_constants_that_the_data_cannot_tell_apart_are_named():
    found = solve(
        lambda t, u, a, b, c: d(u, t) + a * b * u - c,
        TIMES,
        START,
        constants={"a": 1, "b": 1, "c": 1},
        data=measured(lambda t: 3 * np.exp(-1.5 * t), 0.05),
    )
    assert not found.converged and '"a", "b" can change' in found.message
    assert found.standard_errors["a"] == np.inf and found.standard_errors["c"] < 0.2


@pytest.mark.slow
def test_a_constant_that_runs_away_is_sought_from_other_guesses():
    t, y = np.array([1.0, 2, 3, 4, 5, 7]), np.array([8, 10.5, 19, 16, 15.5, 20])
    found = solve(
        lambda t, u, r, K: d(u, t) - r * (K - u),
        {"t": (0, 7)},
        [({"t": 0}, lambda u: u)],
        constants={"r": 1, "K": 1},
        data=(t, y),
        tol=1e-3,
    )
    best, _ = curve_fit(lambda t, r, K: K * (1 - np.exp(-r * t)), t, y, [1, 1])
    assert list(found.constants.values()) == pytest.approx(best, rel=1e-3)


@pytest.mark.slow
def test_a_loose_tolerance_leaves_the_standard_error_alone():
    t, y = measured(lambda t: 3 * np.exp(-1.5 * t), 0.05)
    given = {"constants": {"k": 1}, "data": (t, y), "tol": 0.1}
    found = solve(lambda t, u, k: d(u, t) + k * u, TIMES, START, **given)
    assert_least_squares(found, "k", lambda t, k: 3 * np.exp(-k * t), t, y, [1])


@pytest.mark.slow
def test_frames_are_matched_by_name():
    t = np.linspace(0, 2, 30)
    found = solve(
        lambda t, u, v, k: (d(u, t) - v, d(v, t) + k * u),
        TIMES,
        outputs=["u", "v"],
        constants={"k": 2},
        data=(t, pd.DataFrame({"v": -3 * np.sin(3 * t), "u": np.cos(3 * t)})),
    )
    assert found.constants["k"] == pytest.approx(9, abs=0.01)
