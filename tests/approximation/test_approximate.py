import math

import numpy as np
import pytest
from reference import ACTIVATION_VALUES

import densekit as dk
from densekit.approximation.function import Box, Function, Tolerance
from densekit.approximation.measurement import Request, measure
from densekit.errors import InputError

CLASSIC = (-2 * np.pi, 2 * np.pi)
SQUARE = [(0, 1), (-1, 2)]


def classic(x):
    return np.sin(x) + 0.3 * x


def surface(X):
    return np.sin(X[:, 0]) * np.exp(X[:, 1] / 2)


def approximate(*arguments, **options):
    return dk.approximate(*arguments, **{"n_jobs": 1, "time_limit": None, **options})


def true_error(f, found):
    """By plain NumPy, on a grid with ever closer points towards the ends, zero and 0.3."""
    low, high = np.reshape(found.domain, (-1, 2)).T
    if len(low) == 1:
        near = np.append(0, np.geomspace(1e-40, 1, 1200)) * [[-1], [1]]
        spots = np.add.outer([low[0], high[0], 0, 0.3], near)
        x = np.clip(np.append(np.linspace(low, high, 20_001), spots), low, high)
    else:
        x = np.reshape(np.meshgrid(*np.linspace(low, high, 150).T), (2, -1)).T
    y = x.reshape(len(x), -1)
    for layer in found.network.layers:
        y = y @ layer.weights + layer.bias
        y = ACTIVATION_VALUES[layer.activation](y)
    return abs(y - np.reshape(f(x), y.shape)).max()


def assert_meets(f, found):
    error = true_error(f, found)
    assert found.converged and found.network.dtype == np.float64
    assert error <= found.tol
    assert found.max_error == pytest.approx(error, rel=0.1, abs=found.tol / 100)


@pytest.mark.parametrize(
    ("f", "domain", "tol", "most_units"),
    [
        (classic, CLASSIC, 1e-2, 25),
        (classic, CLASSIC, 1e-3, 77),
        (classic, CLASSIC, 1e-4, 241),
        (np.square, (0, 1), 1e-3, 12),
        (lambda x: abs(x - 0.3), (-1, 1), 1e-9, 2),
        (lambda x: 2 * x + 3, (0, 1), 1e-9, 1),
        (np.zeros_like, (0, 1), 1e-9, 1),
        (np.sqrt, (0, 1), 1e-4, 51),
        (lambda x: x**0.1, (0, 1), 1e-3, 46),
        (lambda x: np.sqrt(1 - x * x), (-1, 1), 1e-3, 41),
        (lambda x: np.sqrt(abs(x - 0.3)), (-1, 1), 1e-5, 320),
        (np.sin, (1e9, 1e9 + 10), 1e-4, 195),
        (lambda x: np.column_stack([np.sin(x), np.cos(x)]), CLASSIC, 1e-3, 100),
        (lambda x: np.column_stack([abs(x), x]), (-1, 1), 1e-3, 2),
    ],
)
def test_relu_networks_meet_the_tolerance_with_few_units(f, domain, tol, most_units):
    found = approximate(f, domain, tol)
    assert_meets(f, found)
    assert found.width <= most_units


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_spike_between_the_first_samples_is_found(activation):
    def spike(x):
        return np.exp(-(((x - 0.3) / 3e-5) ** 2))

    assert_meets(spike, approximate(spike, (0, 1), 1e-2, activation=activation))


@pytest.mark.parametrize(
    ("step", "domain"), [(0, (-1, 1)), (0.3, (0, 1)), (1e6, (1e6 - 1, 1e6 + 2))]
)
def test_a_jump_is_reported_and_the_rest_is_fitted(step, domain):
    found = approximate(lambda x: x > step, domain, 1e-2)
    assert not found.converged and "jumps" in found.message
    assert found.max_error > 0.49
    assert found.worst_point == pytest.approx([step], abs=1e-6)
    assert found.network(step + np.array([-0.2, -1e-4, 1e-4, 0.2])) == pytest.approx(
        [0, 0, 1, 1], abs=1e-2
    )


def test_many_jumps_do_not_spoil_the_steps_between_them():
    found, x = approximate(np.floor, (0, 9.5), 1e-3), np.arange(0.25, 9.5, 0.5)
    assert 0.49 < found.max_error < 1.01
    assert found.network(x) == pytest.approx(np.floor(x), abs=1e-3)


def test_a_width_limit_gives_the_best_network_of_that_width():
    found = approximate(np.square, (0, 1), 1e-9, max_width=10)
    assert (found.width, found.converged) == (10, False) and "max_width" in found.message
    assert found.max_error == pytest.approx(1 / (8 * 10**2), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "domain", "tol", "activation"),
    [
        (classic, CLASSIC, 1e-9, "tanh"),
        (np.sqrt, (0, 1), 1e-3, "silu"),
        (classic, CLASSIC, 1e-6, "sine"),
        (np.sin, (1e9, 1e9 + 3), 1e-7, "tanh"),
        (surface, SQUARE, 1e-4, None),
        (lambda X: np.column_stack([X.prod(axis=1), 1e10 + X[:, 0]]), SQUARE, 1e-4, "gelu"),
        (lambda X: 0 * X[:, 0] + 7, SQUARE, 1e-9, None),
    ],
)
def test_smooth_networks_meet_the_tolerance(f, domain, tol, activation):
    assert_meets(f, approximate(f, domain, tol, activation=activation))


def test_a_smooth_network_is_small_differentiates_saves_and_repeats(tmp_path):
    found, again = (approximate(classic, CLASSIC, 1e-3, activation="tanh") for _ in range(2))
    x = np.linspace(-6, 6, 50)
    dk.save(found.network, tmp_path / "model")
    assert found.width <= 8
    np.testing.assert_allclose(found.network.jacobian(x)[:, 0, 0], np.cos(x) + 0.3, atol=1e-2)
    assert (dk.load(tmp_path / "model")(x) == again.network(x)).all()


@pytest.mark.parametrize("limit", [64, 300])
@pytest.mark.parametrize(
    ("domain", "activation"), [((0, 9), "relu"), ((0, 9), "tanh"), (SQUARE, "tanh")]
)
@pytest.mark.slow
def test_the_limit_on_evaluations_is_never_passed(domain, activation, limit):
    seen = []

    def f(x):
        seen.append(len(x))
        return abs(np.sin(3 * x.reshape(len(x), -1).sum(axis=1)))

    found = approximate(f, domain, 1e-9, activation=activation, max_evaluations=limit)
    assert found.n_evaluations == sum(seen) <= limit
    assert not found.converged and "max_evaluations" in found.message


@pytest.mark.parametrize(
    ("options", "word"), [({"time_limit": 1e-6}, "time_limit"), ({"max_width": 2}, "max_width")]
)
def test_a_spent_budget_still_gives_a_measured_network(options, word):
    found = approximate(surface, SQUARE, 1e-9, activation="tanh", **options)
    assert not found.converged and word in found.message and found.n_checked >= 16
    X = np.random.default_rng(0).uniform(*np.transpose(SQUARE), (20_000, 2))
    error = abs(found.network(X)[:, 0] - surface(X)).max()
    assert found.max_error == pytest.approx(error, rel=0.3)


def test_ctrl_c_keeps_the_best_network_so_far():
    calls = iter(range(1000))

    def f(X):
        if next(calls) == 200:
            raise KeyboardInterrupt
        return surface(X)

    found = approximate(f, SQUARE, 1e-12)
    assert "interrupted" in found.message
    assert true_error(surface, found) <= found.max_error * 1.01 < 0.1


@pytest.mark.parametrize("peak", [np.ones(8), np.array([1, -1, 1, 0.3, -1, 1, 1, -0.6])])
def test_the_search_finds_a_peak_on_a_corner_or_an_edge(peak):
    function = Function(lambda X: np.exp(-4 * abs(X - peak).sum(axis=1)), Box([(-1, 1)] * 8))
    tolerance, rng = Tolerance(np.ones(1), np.zeros(1)), np.random.default_rng(0)
    request = Request(function, tolerance, np.dtype(float), 1, rng, 1, print)
    assert measure(request, lambda X: 0 * X[:, :1], 200_000).error > 0.99


@pytest.mark.parametrize(
    ("f", "domain", "expected"),
    [
        (math.sin, (0, 1), lambda X: np.sin(X)),
        (lambda x: x if x > 0.5 else 0.5, (0, 1), lambda X: np.maximum(X, 0.5)),
        (lambda x: 3, (0, 1), lambda X: 0 * X + 3),
        (lambda x: (x, 2 * x, 3 * x), (0, 1), lambda X: X * [1, 2, 3]),
        (lambda x: [math.exp(x), 1], (0, 1), lambda X: np.exp(X * [1, 0])),
        (lambda x: np.add(x, 1, out=x), (0, 1), lambda X: X + 1),
        (lambda X: X[:, 0], [(0, 1)], lambda X: X),
        (lambda p: p[0] - p[1], SQUARE, lambda X: X[:, :1] - X[:, 1:]),
        (lambda p: p[0] - p[2], [(0, 1)] * 3, lambda X: X[:, :1] - X[:, 2:]),
        (lambda x, y: x - y, SQUARE, lambda X: X[:, :1] - X[:, 1:]),
        (math.hypot, SQUARE, lambda X: np.hypot(X[:, :1], X[:, 1:])),
    ],
)
def test_functions_of_arrays_and_of_floats_are_all_understood(f, domain, expected):
    function = Function(f, Box(domain))
    for n_points in (1, 2, 3, 9):
        X = np.random.default_rng(0).random((n_points, function.box.dimensions))
        np.testing.assert_allclose(function(X), expected(X), strict=True)


@pytest.mark.parametrize(
    ("f", "domain", "options", "words"),
    [
        (np.log, (0, 1), {}, "infinity at x = 0.0"),
        (math.log, (0, 1), {}, "ValueError.* at x = 0.0"),
        (math.sqrt, (-1, 0), {}, "ValueError.* at x = -0.85"),
        (lambda x: np.sin(x) / x, (-1, 1), {}, "NaN at x = 0.0"),
        (lambda X: np.log(X[:, 0]), SQUARE, {}, r"infinity at \(0.0, -1.0\)"),
        (lambda x: 1j * x, (0, 1), {}, "real numbers"),
        (lambda x, y: x, (0, 1), {}, "could not be called"),
        ("sin", (0, 1), {}, "Give a function"),
        (np.sin, (1, 0), {}, "low < high"),
        (np.sin, (0, np.inf), {}, "finite"),
        (np.sin, (0, 1, 2), {}, "domain has shape"),
        (np.sin, [(0, 1)] * 201, {}, "limit is 200"),
        (np.sin, (0, 1), {"tol": 0}, "tol=0"),
        (np.sin, (0, 1), {"tol": None}, "sets no goal"),
        (np.sin, (0, 1), {"tol": [1, 2]}, "tol has 2 value.*1 output"),
        (np.sin, (0, 1), {"rtol": [-1]}, r"rtol\[0\]=-1"),
        (lambda x: (x, x), (0, 1), {"tol": [1, 0]}, "both 0 for output 1"),
        (np.cos, (0, 3), {"tol": 0, "rtol": 0.1}, "reaches zero near x = 1.5"),
        (np.sin, (0, 1), {"dtype": "float16"}, "dtype='float16'"),
        (np.sin, (0, 1), {"tol": np.nan}, "tol=nan"),
        (np.sin, (0, 1), {"activation": "identity"}, "straight lines"),
        (np.sin, (0, 1), {"max_evaluations": 5}, "at least 64"),
    ],
)
def test_bad_arguments_and_undefined_points_are_named(f, domain, options, words):
    with pytest.raises(InputError, match=words):
        approximate(f, domain, **{"tol": 1e-3, **options})


def test_progress_is_shown_only_when_wanted(capsys):
    approximate(np.square, (0, 1), 1e-3)
    assert "width" not in capsys.readouterr().err
    approximate(np.square, (0, 1), 1e-3, verbose=True)
    assert "width 12" in capsys.readouterr().err


def ripples(X):
    return np.sin(24 * X[:, 0]) * np.cos(18 * X[:, 1] + 8 * X[:, 0] ** 2)


@pytest.mark.slow
def test_fine_detail_is_met_by_a_deeper_network_and_a_seed_repeats_it():
    first, second = (approximate(ripples, [(-1, 1)] * 2, 0.25) for _ in range(2))
    assert first.converged and true_error(ripples, first) <= 0.25
    assert first.network.widths == [first.width] * 3 + [1]
    assert (first.network(first.points) == second.network(first.points)).all()


@pytest.mark.slow
def test_a_deeper_network_is_not_tried_where_max_width_leaves_no_room():
    found = approximate(ripples, [(-1, 1)] * 2, 0.01, max_width=27)
    assert found.network.widths == [found.width] * 2 + [1] and max(found.history) == 27
