"""`hessian`, and `fit` with gradients, against closed forms and differences."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import densekit as dk
from densekit.formulas import softplus, tanh

SOLVERS = {"adam": None, "adamw": None, "sgd": None, "soap": 1000, "lbfgs": None, "lm": 30}
RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-1, 1, (30, 4)), RNG.uniform(-0.9, 0.9, (500, 4))
WAVES = np.array([[1.5, -1, 0.5, 0], [0.5, 1, 1, -1]])


def values(X):
    return np.sin(X @ WAVES.T)


def slopes(X):
    return np.cos(X @ WAVES.T)[:, :, None] * WAVES


def mish(z):
    return z * tanh(softplus(z))


def fitted(X=X, y=None, *, solver="lbfgs", activation="tanh", **options):
    net = dk.MLP([4, 12, 2], activation, random_state=0)
    options = {"epochs": SOLVERS[solver], "n_jobs": 1} | options
    return net.fit(X, values(X) if y is None else y, solver=solver, **options)


def error(net):
    return np.sqrt(np.mean((net(X_TEST) - values(X_TEST)) ** 2))


@pytest.mark.parametrize("output", ["identity", "logistic", "softmax", "log_softmax"])
@pytest.mark.parametrize("activation", ["gelu", "logistic", "softplus", mish])
def test_hessian_matches_second_differences_of_the_outputs(activation, output):
    net = dk.MLP(
        [4, 9, 7, 3], activation, output_activation=output, dtype="float64", random_state=0
    )
    rows, steps = np.vstack([X, np.zeros(4)]), 1e-4 * np.eye(4)  # Formulas branch at zero.
    expected = [
        [
            net(rows + a + b) - net(rows + a - b) - net(rows - a + b) + net(rows - a - b)
            for a in steps
        ]
        for b in steps
    ]
    expected = np.transpose(expected, (2, 3, 0, 1)) / 4e-8
    np.testing.assert_allclose(net.hessian(rows), expected, atol=1e-4 * abs(expected).max())


def test_hessian_passes_through_layers_with_no_curvature():
    net = dk.MLP([4, 70, 90, 9, 2], ["tanh", "relu", "silu"], dtype="float64", random_state=0)
    expected = [net.jacobian(X + step) - net.jacobian(X - step) for step in 1e-7 * np.eye(4)]
    np.testing.assert_allclose(net.hessian(X), np.stack(expected, 3) / 2e-7, atol=1e-7)
    assert not dk.MLP([4, 9, 2]).hessian(X).any()


def test_hessian_takes_whatever_jacobian_takes():
    layer = dk.Dense.from_weights([[2.0]], activation="sine")
    np.testing.assert_allclose(layer.hessian([1, 2]), -4 * np.sin([2, 4]).reshape(2, 1, 1, 1))
    net = dk.MLP([4, 64, 64, 2], "tanh", random_state=0)
    assert net.hessian(X[0]).shape == (2, 4, 4)
    assert net.hessian(X[:0]).shape == (0, 2, 4, 4)
    assert net.hessian(X.reshape(5, 6, 4).astype("float32")).dtype == "float32"
    many = np.tile(X_TEST, (4, 1))
    np.testing.assert_array_equal(net.hessian(many, n_jobs=1), net.hessian(many, n_jobs=3))
    with pytest.raises(dk.DensekitError, match="hessian takes dense rows"):
        net.hessian(sparse.csr_array(X))
    with pytest.raises(dk.DensekitError, match="X, row 0, column 1 is NaN"):
        net.hessian([[0, np.nan, 0, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_gradients_lower_the_error_on_new_rows(solver):
    assert error(fitted(gradients=slopes(X), solver=solver)) < 0.6 * error(fitted(solver=solver))


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_units_change_nothing(solver):
    x_units, y_unit = 2.0 ** np.array([-20, 3, 12, 0]), 2.0**30
    plain = fitted(gradients=slopes(X), solver=solver, epochs=20)
    G = slopes(X) * y_unit / x_units
    other = fitted(X * x_units, values(X) * y_unit, gradients=G, solver=solver, epochs=20)
    np.testing.assert_allclose(other(X * x_units) / y_unit, plain(X), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["soap", "lbfgs", "lm"])
def test_outputs_of_unlike_sizes_are_both_learnt_and_the_curve_counts_slopes(solver):
    sizes = np.array([1e4, 1e-3])
    net = fitted(y=values(X) * sizes, gradients=slopes(X) * sizes[:, None], solver=solver)
    assert abs(net.jacobian(X) / sizes[:, None] - slopes(X)).mean() < 0.05  # They are about 0.6.
    of_values = ((net(X) - values(X) * sizes) ** 2).sum(axis=1).mean() / 2
    assert net.loss_curve_[-1] > 1.2 * of_values


@pytest.mark.filterwarnings("ignore:.*constant guess")
@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_the_loss_is_as_documented_with_unknown_slopes_and_weights(solver):
    rng, y = np.random.default_rng(1), values(X)
    G = np.where(rng.random((30, 2, 4)) < 0.3, np.nan, 2 * slopes(X))
    weights, steps = rng.uniform(0.5, 2, 30), {"learning_rate": 1e-12} if solver == "adam" else {}
    net = fitted(gradients=G, solver=solver, epochs=5, sample_weight=weights, **steps, callback=id)
    of_slopes = np.nansum((G * X.std(axis=0)) ** 2) / len(X)
    lengths = X.std(axis=0) * min(1, np.sqrt(y.var(axis=0).sum() / of_slopes))
    rows = ((net(X) - y) ** 2).sum(axis=1) + np.nansum(
        ((net.jacobian(X) - G) * lengths) ** 2, (1, 2)
    )
    assert net.loss_curve_[-1] == pytest.approx(np.average(rows, weights=weights) / 2, rel=1e-3)


@pytest.mark.parametrize("solver", ["soap", "lbfgs", "lm"])
def test_one_outputs_slopes_count_where_anothers_are_unknown(solver):
    G = slopes(X) * [[1], [np.nan]]
    errors = abs(fitted(gradients=G, solver=solver).jacobian(X) - slopes(X)).mean(axis=(0, 2))
    assert errors[0] < 0.01 < errors[1]


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_rows_of_no_weight_count_for_nothing(solver):
    G, weights = slopes(X), np.arange(30) >= 5
    wild = np.where(weights[:, None, None], G, 1e6)
    first, second = (
        fitted(gradients=each, sample_weight=weights, solver=solver, epochs=10)
        for each in (G, wild)
    )
    np.testing.assert_allclose(first(X), second(X), atol=1e-5)


@pytest.mark.parametrize("radius", [1e-3, 1e3])
def test_a_surface_is_learnt_from_its_normals_though_every_value_is_zero(radius):
    angles = np.linspace(0, 2 * np.pi, 50)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    net = dk.MLP([2, 32, 1], "tanh", random_state=0)
    net.fit(radius * normals, np.zeros(50), gradients=normals, solver="soap")
    np.testing.assert_allclose(net(radius * normals), 0, atol=0.01 * radius)
    np.testing.assert_allclose(net.jacobian(radius * normals)[:, 0], normals, atol=0.05)


def test_one_huge_slope_does_not_drown_the_values():
    x = np.linspace(1e-10, 1, 60)
    net = dk.MLP([1, 32, 32, 1], random_state=0).fit(x, x**0.5, gradients=0.5 / x**0.5)
    np.testing.assert_allclose(net(x[2:]), x[2:] ** 0.5, atol=0.02)


def test_a_curve_takes_flat_arrays():
    x = np.linspace(-3, 3, 6)
    net = dk.MLP([1, 8, 1], "tanh", random_state=0)
    net.fit(x, np.sin(x), gradients=np.cos(x), solver="lm")
    np.testing.assert_allclose(net.jacobian(x).ravel(), np.cos(x), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": mish},
        {"standardize": False},
        {"precision": "float64"},
        {"loss": "huber", "delta": 0.1},
        {"loss": "absolute_error", "solver": "soap"},
        {"loss": "huber", "solver": "lm"},
        {"solver": "soap", "clip_norm": 0.1, "batch_size": 8, "epochs": 300},
    ],
)
def test_other_options_work_with_gradients(options):
    assert error(fitted(gradients=slopes(X), **options)) < 0.03


def test_a_clipped_step_has_the_direction_of_the_whole_gradient_and_spares_frozen_layers():
    start = dk.MLP([4, 12, 9, 2], "tanh", dtype="float64", random_state=0)
    step = {"solver": "sgd", "momentum": 0, "learning_rate": 0.01, "schedule": "constant"}

    def move(**options):
        net = copy.deepcopy(start)
        with pytest.warns(dk.DensekitWarning, match="constant guess"):
            net.fit(X, values(X), epochs=1, frozen=[1], **step, **options)
        np.testing.assert_array_equal(net.layers[1].weights, start.layers[1].weights)
        pairs = zip(net.layers, start.layers, strict=True)
        return np.hstack([(a.augmented() - b.augmented()).ravel() for a, b in pairs])

    whole, clipped = move(gradients=slopes(X)), move(gradients=slopes(X), clip_norm=0.1)
    np.testing.assert_allclose(clipped, 1e-3 * whole / np.linalg.norm(whole), atol=1e-12)
    np.testing.assert_allclose(move(gradients=np.nan * slopes(X)), move(), atol=1e-15)
    assert not np.allclose(whole, move(), atol=1e-4)


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_validation_rows_are_judged_by_their_values(solver):
    given = {"gradients": slopes(X), "solver": solver, "epochs": 50}
    net = fitted(**given, X_val=X_TEST, y_val=values(X_TEST))
    assert min(net.validation_loss_curve_) == pytest.approx(error(net) ** 2, rel=1e-2)
    noisy = values(X) + np.random.default_rng(0).normal(0, 0.2, (30, 2))
    net = fitted(y=noisy, **given | {"epochs": 5000}, early_stopping=True, validation_fraction=0.3)
    assert len(net.loss_curve_) == np.argmin(net.validation_loss_curve_) + 11


def test_a_later_fit_may_give_up_some_of_the_values_for_the_slopes():
    noisy = values(X) + np.random.default_rng(0).normal(0, 0.1, (30, 2))
    net = fitted(y=noisy)
    before = error(net)
    assert error(net.fit(X, noisy, gradients=slopes(X), solver="lbfgs")) < before / 3


@pytest.mark.filterwarnings("ignore:.*constant guess")
@pytest.mark.parametrize("solver", ["adam", "soap", "lbfgs"])
def test_any_number_of_threads_gives_the_same_bits(solver):
    options = {"gradients": slopes(X_TEST), "solver": solver, "epochs": 3, "batch_size": 203}
    start = dk.MLP([4, 130, 70, 2], ["relu", "tanh"], random_state=0)
    nets = [
        copy.deepcopy(start).fit(X_TEST, values(X_TEST), **options, n_jobs=n) for n in (1, 2, 3)
    ]
    for net in nets[1:]:
        assert net.loss_curve_ == nets[0].loss_curve_
        np.testing.assert_array_equal(net(X), nets[0](X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "gradients cannot be used with device='cuda'"),
        ({"dropout": 0.1}, "gradients cannot be used with dropout"),
        ({"precision": "bfloat16"}, "gradients cannot be used with precision='bfloat16'"),
        ({"X": sparse.csr_array(X)}, "gradients cannot be used with a sparse X"),
        ({"y": np.arange(30) % 2}, "gradients cannot be used with loss='cross_entropy'"),
        ({"loss": "quantile"}, "gradients cannot be used with loss='quantile'"),
        ({"loss": lambda z, y: (z - y) ** 2}, "gradients cannot be used with loss='custom'"),
        ({"gradients": np.ones((30, 4, 2))}, r"shape \(30, 4, 2\).*here \(30, 2, 4\)"),
        ({"gradients": np.full((30, 2, 4), 1e39)}, r"gradients\[0, 0, 0\] is infinite in float32"),
        ({"gradients": "steep"}, "gradients holds"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises(dk.DensekitError, match=message):
        fitted(**{"y": values(X), "gradients": slopes(X), "solver": "adam"} | options)


def test_a_frame_of_gradients_is_matched_to_the_inputs_by_name():
    frame, G = (pd.DataFrame(each, columns=[*"abcd"]) for each in (X, slopes(X)[:, 0]))
    first, second = (
        dk.MLP([4, 8, 1], "tanh", random_state=0).fit(frame, values(X)[:, 0], gradients=each)
        for each in (G, G[[*"dcab"]])
    )
    np.testing.assert_array_equal(first(X), second(X))
