"""Relative tolerances, tolerances for each output, and float32, through the exports too."""

import shutil

import numpy as np
import pytest
from exported import Compiled, run_onnx

import densekit as dk

CLASSIC = (-2 * np.pi, 2 * np.pi)
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


def classic(x):
    return np.sin(x) + 0.3 * x


def properties(x):
    """Of sizes 1e3, 1e-3 to 1e-7, and either sign."""
    return np.column_stack([1000 - x**2, 1e-3 * np.exp(-x) + 1e-7, np.sin(x)])


def power_law(X):
    return np.column_stack([-(X[:, 0] ** 3) / (X[:, 1] + 1e-3), np.sin(X[:, 0] / 4)])


def approximate(*arguments, **options):
    return dk.approximate(*arguments, n_jobs=1, time_limit=None, **options)


def points_in(domain, count=5000):
    """Spread evenly, and crowded towards the lower ends."""
    low, high = np.reshape(domain, (-1, 2)).T
    shares = np.random.default_rng(0).random((count, len(low)))
    return low + (high - low) * np.vstack([shares, shares**6])


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", pytest.param("tanh", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("tol", "rtol"), [([0, 0, 1e-4], 1e-3), ([0.1, 1e-8, 1e-3], 0), (1e-6, [1e-5, 0, 1e-2])]
)
def test_each_output_keeps_to_its_own_tolerance(activation, tol, rtol):
    found = approximate(properties, (0, 10), tol, rtol=rtol, activation=activation)
    x = points_in((0, 10))
    errors = abs(found.network(x) - properties(x))
    assert found.converged
    assert (errors <= np.add(tol, np.multiply(rtol, abs(properties(x))))).all()
    np.testing.assert_allclose(found.max_errors, errors.max(axis=0), rtol=0.3)
    relative = (errors / abs(properties(x)))[:, :2].max(axis=0)
    np.testing.assert_allclose(found.max_relative_errors[:2], relative, rtol=0.3)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_twenty_decades_keep_a_relative_tolerance(activation):
    found = approximate(np.exp, (-20, 26), rtol=1e-3, activation=activation)
    x = points_in((-20, 26))
    assert found.converged and abs(found.network(x) / np.exp(x) - 1).max() <= 1e-3


def test_the_message_names_the_output_that_missed():
    found = approximate(properties, (0, 10), [1, 1, 1e-6], max_width=10)
    assert not found.converged and "in output 2" in found.message


@pytest.mark.slow
@needs_gcc
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_stay_inside_the_network_and_its_exports(dtype, tmp_path):
    domain, tol, rtol = [(0.01, 10)] * 2, np.array([0, 0.01]), np.array([0.01, 0])
    found, X = approximate(power_law, domain, tol, rtol=rtol, dtype=dtype), points_in(domain, 500)
    dk.export(found.network, tmp_path / "law.c")
    dk.export(found.network, tmp_path / "law.onnx")
    [from_onnx] = run_onnx(str(tmp_path / "law.onnx"), X.astype(dtype)).values()
    assert found.converged
    for outputs in Compiled(tmp_path / "law.c").predict(X)[0], from_onnx:
        assert (abs(outputs - power_law(X)) <= tol + rtol * abs(power_law(X))).all()


@pytest.mark.slow
@needs_gcc
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_float32_keeps_its_promise_in_c(activation, tmp_path):
    found = approximate(classic, CLASSIC, 1e-5, activation=activation, dtype="float32")
    dk.save(found.network, tmp_path / "curve")
    dk.export(dk.load(tmp_path / "curve"), tmp_path / "curve.c")
    code, x = Compiled(tmp_path / "curve.c"), np.linspace(*CLASSIC, 10_000)[:, None]
    assert found.converged and code.input_dtype == np.float32
    assert abs(code.predict(x)[0] - classic(x)).max() <= found.max_error <= 1e-5
    assert f"{CLASSIC[0]} <= x[0] <= {CLASSIC[1]}" in code.header
    assert f"y[0]: {found.max_error:.3g}" in code.header


def test_the_header_drops_the_error_once_the_weights_change(tmp_path):
    network = approximate(np.square, (0, 1), 1e-3).network
    network.layers[0].weights[0, 0] += 1
    dk.export(network, tmp_path / "curve.c")
    assert "measured" not in (tmp_path / "curve.h").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("domain", "tol"), [((0, 3), 1e-8), ((1e6, 1e6 + 3), 1e-3)])
def test_what_float32_cannot_reach_is_not_claimed(activation, domain, tol):
    found = approximate(np.sin, domain, tol, activation=activation, dtype="float32")
    x = points_in(domain, 500)
    assert not found.converged and "float32" in found.message
    assert abs(found.network(x.astype(np.float32)) - np.sin(x)).max() <= found.max_error


@pytest.mark.slow
def test_a_smooth_network_has_moderate_weights_and_survives_a_cast():
    layers = approximate(classic, CLASSIC, 2e-6, activation="tanh").network.layers
    cast = dk.MLP.from_layers(
        dk.Dense.from_weights(each.weights.astype(np.float32), each.bias, each.activation)
        for each in layers
    )
    x = np.linspace(*CLASSIC, 1000, dtype=np.float32)
    assert abs(layers[-1].weights).max() < 100 and abs(cast(x) - classic(x)).max() < 3e-5


@pytest.mark.parametrize(("activation", "error"), [("relu", 0.02), ("tanh", 1e-5)])
def test_a_width_alone_needs_no_tolerance(activation, error):
    found = approximate(classic, CLASSIC, max_width=20, activation=activation)
    x = points_in(CLASSIC)
    assert found.converged and found.width <= 20
    assert abs(found.network(x) - classic(x)).max() < error
