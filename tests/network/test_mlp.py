import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression

import densekit as dk
from densekit.network import fitting
from densekit.training.loop import epochs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def test_a_network_describes_itself():
    net = dk.MLP([4, 64, 64, 3], activation="relu")
    assert (net.depth, net.widths, net.n_parameters) == (3, [64, 64, 3], 320 + 4160 + 195)
    assert [layer.activation for layer in net.layers] == ["relu", "relu", "identity"]
    assert "4,675 parameters" in repr(net)
    assert "Dense(64, 3)" in repr(net)


def test_a_network_is_its_layers_in_turn():
    layers = [dk.Dense(3, 5, "tanh"), dk.Dense(5, 5, "gelu", dtype="float64"), dk.Dense(5, 2)]
    np.testing.assert_allclose(dk.MLP.from_layers(layers)(X), layers[2](layers[1](layers[0](X))))
    with pytest.raises(dk.DensekitError, match="Layer 1 takes 3 inputs but is given 2"):
        dk.MLP.from_layers(layers[::-2])


def test_the_jacobian_matches_differences():
    net = dk.MLP([3, 70, 70, 2], random_state=0)
    expected = np.stack(
        [(net(X + step) - net(X - step)) / 2e-8 for step in 1e-8 * np.eye(3)], axis=2
    )
    np.testing.assert_allclose(net.jacobian(X), expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["adam", "adamw", "sgd", "lbfgs", "lm"])
def test_every_solver_learns_a_curve_with_default_settings(solver):
    net = dk.MLP([3, 24, 1], "tanh", random_state=0).fit(X, Y, solver=solver, random_state=0)
    assert np.mean((net(X)[:, 0] - Y) ** 2) < 0.05 * Y.var()
    assert net.loss_curve_[-1] < net.loss_curve_[0]


def test_no_hidden_layer_is_softmax_regression():
    pixels, digits = load_digits(return_X_y=True)
    pixels = pixels[:300] / 16
    net = dk.MLP([64, 10], dtype="float64").fit(pixels, digits[:300], solver="lbfgs", alpha=1)
    expected = (
        LogisticRegression(tol=1e-10, max_iter=1000).fit(pixels, digits[:300]).predict_proba(pixels)
    )
    odds = np.exp(net(pixels))
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), expected, atol=1e-4)


def test_weights_count_even_in_batches_of_one_row():
    weights = np.where(Y > 0, 5.0, 1.0)
    net = dk.MLP([3, 1]).fit(X, Y, sample_weight=weights, batch_size=1, epochs=40, random_state=0)
    np.testing.assert_allclose(
        net(X)[:, 0], LinearRegression().fit(X, Y, weights).predict(X), atol=0.1
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"loss": "absolute_error"}, np.median),
        ({"loss": "quantile", "quantile": 0.8}, lambda y: np.quantile(y, 0.8)),
        ({"loss": "huber", "delta": 100}, np.mean),
        ({"loss": "poisson"}, lambda y: np.log(y.mean())),
        ({"loss": lambda z, y: (z - 2 * y) ** 2}, lambda y: 2 * y.mean()),
    ],
)
def test_a_constant_input_learns_the_losss_statistic(options, expected):
    y = RNG.exponential(size=400)
    net = dk.MLP([1, 1]).fit(np.zeros(400), y, learning_rate=0.02, random_state=0, **options)
    assert net(0.0) == pytest.approx(expected(y), abs=0.03)


def test_early_stopping_restores_the_best_epoch():
    net = dk.MLP([3, 16, 1], random_state=0)
    net.fit(X, Y, X_val=X, y_val=-Y, early_stopping=True, patience=3, random_state=0)
    curve = net.validation_loss_curve_
    assert len(curve) == np.argmin(curve) + 4
    assert np.mean((net(X)[:, 0] + Y) ** 2) / 2 == pytest.approx(min(curve), rel=1e-5)


def test_a_seed_repeats_a_fit_on_dense_or_sparse_rows():
    def fitted(rows, seed):
        return dk.MLP([3, 16, 1], random_state=0).fit(
            rows, Y, epochs=3, dropout=0.2, random_state=seed
        )(X)

    np.testing.assert_equal(fitted(X, 1), fitted(X, 1))
    np.testing.assert_allclose(fitted(sparse.coo_array(X), 1), fitted(X, 1), atol=1e-5)
    assert not np.allclose(fitted(X, 2), fitted(X, 1), atol=1e-5)


def test_ctrl_c_keeps_what_was_learnt(monkeypatch):
    def interrupted(*arguments):
        yield from epochs(*arguments[:2], 150, arguments[3])
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "epochs", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        net = dk.MLP([3, 24, 1], random_state=0).fit(X, Y, epochs=10**8, schedule="constant")
    assert np.mean((net(X)[:, 0] - Y) ** 2) < 0.3 * Y.var()


def test_a_rare_class_or_a_strong_penalty_is_not_taken_for_divergence():
    brief = {"epochs": 10, "learning_rate": 1e-6}
    rare = dk.MLP([3, 1], random_state=0).fit(np.zeros((9000, 3)), np.arange(9000) == 0, **brief)
    assert rare.loss_curve_[-1] == pytest.approx(np.log(2), abs=0.01)
    assert dk.MLP([3, 64, 1], random_state=0).fit(X, Y, alpha=1e4, **brief).loss_curve_[-1] > 1000


def test_a_time_limit_ends_an_endless_fit():
    net = dk.MLP([3, 1], random_state=0)
    before = net(X)
    assert not np.allclose(
        net.fit(X, Y, epochs=10**12, schedule="constant", time_limit=0.01)(X), before
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "sgd", "learning_rate": 1e3}, "diverged.*learning rate"),
        ({"learning_rate": 1e4, "schedule": "constant"}, "constant guess.*learning rate"),
        ({"X": X + 1e9}, "constant guess.*scale them"),
        ({"X": np.vstack([X[1:], [0, np.inf, 0]])}, "X, row 399, column 1 is infinity"),
        ({"X": X * 1e300}, "too large for float32"),
        ({"X": X[:0], "y": Y[:0]}, "one or more rows"),
        ({"y": Y[1:]}, r"y has shape \(399, 1\)"),
        ({"y": np.append(Y[1:], np.nan)}, "y, row 399"),
        ({"loss": "poisson"}, "poisson needs targets of 0 or more"),
        ({"loss": "cross_entropy"}, "binary_cross_entropy"),
        ({"sample_weight": -np.ones(400)}, "sample_weight"),
        ({"X_val": X}, "both X_val and y_val"),
        ({"X_val": X * np.nan, "y_val": Y}, "X_val, row 0"),
        ({"dropout": 1}, "dropout=1"),
        ({"solver": "lbfgs", "dropout": 0.1}, "cannot use dropout"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"device": "tpu"}, "device='tpu'"),
    ],
)
def test_a_failed_fit_names_the_cause_and_changes_nothing(options, message):
    net = dk.MLP([3, 8, 1], random_state=0)
    before = net(X)
    with pytest.raises(dk.DensekitError, match=message):
        net.fit(**{"X": X, "y": Y, "random_state": 0, **options})
    np.testing.assert_equal(net(X), before)
