import copy

import numpy as np
import pytest
from exported import run_onnx
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import densekit as dk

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
@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_a_constant_input_learns_the_losss_statistic(options, expected):
    y = RNG.exponential(size=400)
    net = dk.MLP([1, 1]).fit(np.zeros(400), y, learning_rate=0.02, random_state=0, **options)
    assert net(0.0) == pytest.approx(expected(y), abs=0.03)


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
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


def test_ctrl_c_keeps_what_was_learnt():
    def interrupt(net):
        if len(net.loss_curve_) == 150:
            raise KeyboardInterrupt

    net = dk.MLP([3, 24, 1], random_state=0)
    with pytest.warns(UserWarning, match="interrupted"):
        net.fit(X, Y, epochs=10**8, schedule="constant", callback=interrupt)
    assert np.mean((net(X)[:, 0] - Y) ** 2) < 0.3 * Y.var()


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_a_rare_class_or_a_strong_penalty_is_not_taken_for_divergence():
    brief = {"epochs": 10, "learning_rate": 1e-6}
    with pytest.warns(dk.DensekitWarning, match="worse than a constant guess"):
        rare = dk.MLP([3, 1]).fit(np.zeros((90_000, 3)), np.arange(90_000) == 0, **brief)
    assert rare.loss_curve_[-1] == pytest.approx(np.log(2), abs=0.01)
    net = dk.MLP([3, 64, 1], random_state=0).fit(X, Y, alpha=1e4, random_state=0)
    assert net.loss_curve_[0] > 1000


def test_a_fit_that_ends_worse_than_a_constant_says_so():
    net = dk.MLP.from_layers([dk.Dense.from_weights([[2.0], [0], [0]], [0])])
    with pytest.warns(dk.DensekitWarning, match="times worse than a constant guess"):
        net.fit(X, Y, learning_rate=1e-6)


@pytest.mark.parametrize("epochs", [1, 50])
def test_the_verdict_counts_a_row_that_any_sample_would_miss(epochs):
    x = np.random.default_rng(0).normal(size=20_000)
    y, net = x.copy(), dk.MLP.from_layers([dk.Dense.from_weights([[1.0]], [0])])
    x[7] = 1000
    ratio = np.mean((x - y) ** 2) / y.var()
    with pytest.warns(dk.DensekitWarning, match=f"{ratio:.3g} times worse.*unstable"):
        net.fit(x, y, epochs=epochs, learning_rate=1e-12)


def test_the_constant_guess_knows_the_true_share_of_a_rare_class():
    y, share = np.arange(54_000) < 20, 20 / 54_000
    net = dk.MLP.from_layers([dk.Dense.from_weights([[0.0]], [-6])])
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    ratio = (np.logaddexp(0, -6) + 6 * share) / entropy
    with pytest.warns(dk.DensekitWarning, match=f"{ratio:.3g} times worse.*longer"):
        net.fit(np.zeros(len(y)), y, epochs=1, learning_rate=1e-12)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_fit_that_harms_its_start_says_so_and_validation_keeps_the_start(early_stopping):
    net = dk.MLP([3, 24, 1], random_state=0).fit(X, Y)
    before, words = net(X), "weights stay" if early_stopping else "higher loss than"
    with pytest.warns(dk.DensekitWarning, match=words):
        net.fit(X, Y, epochs=10, dropout=0.5, early_stopping=early_stopping)
    assert np.allclose(net(X), before, atol=1e-5) == early_stopping


@pytest.mark.parametrize("epochs", [3, 100])
@pytest.mark.parametrize("options", [{}, {"loss": "quantile", "quantile": 0.9}, {"loss": "bce"}])
def test_a_fit_that_only_reaches_a_constant_says_so(options, epochs):
    y = np.random.default_rng(0).random(3000)
    with pytest.warns(dk.DensekitWarning, match="no better than a constant guess"):
        net = dk.MLP([3, 1], random_state=0)
        net.fit(np.zeros((3000, 3)), y, epochs=epochs, learning_rate=0.09, **options)


@pytest.mark.filterwarnings("error::densekit.DensekitWarning")
@pytest.mark.parametrize("loss", ["bce", "cross_entropy", lambda z, y: 1000 + (z - y) ** 2])
def test_a_loss_that_cannot_fall_far_is_judged_by_how_far_it_can(loss):
    p = 0.5 + 0.02 * np.tanh(X[:, 0])
    dk.MLP([3, 8, 2], random_state=0).fit(X, np.column_stack([p, 1 - p]), loss=loss)


@pytest.mark.parametrize("seed", [lambda: 7, lambda: np.random.default_rng(7)])
def test_the_networks_seed_repeats_its_fits_and_each_fit_has_another_order(seed):
    def curves(make=seed, **options):
        net = dk.MLP([3, 8, 1], random_state=make())
        net.partial_fit(X, Y, dropout=0.5, **options)
        settings = {"epochs": 2, "learning_rate": 1e-30, "dropout": 0.5, "callback": lambda _: True}
        return [net.loss_curve_] + [net.fit(X, Y, **settings, **options).loss_curve_ for _ in "12"]

    first = curves()
    assert first == curves() and first[1] != first[2]
    assert curves(random_state=1)[1] == curves(random_state=1)[2] != first[1]
    net = dk.MLP([3, 8, 1])
    assert copy.deepcopy(net).fit(X, Y).loss_curve_ != net.fit(X, Y).loss_curve_


@pytest.mark.filterwarnings("error::densekit.DensekitWarning")
def test_one_class_among_the_weighted_rows_leaves_nothing_to_judge_a_fit_by():
    dk.MLP([3, 1], random_state=0).fit(X, Y > 0, sample_weight=Y > 0)


@pytest.mark.slow
def test_a_log_softmax_output_trains_saves_and_exports_as_the_softmaxs_logarithm(tmp_path):
    plain, log = (
        dk.MLP([3, 8, 3], output_activation=name, random_state=0).fit(X, X.argmax(1), epochs=20)
        for name in ("softmax", "log_softmax")
    )
    dk.save(log, tmp_path / "net")
    np.testing.assert_allclose(np.exp(dk.load(tmp_path / "net")(X)), plain(X), atol=1e-12)
    pytest.importorskip("onnxruntime")
    dk.export(log, tmp_path / "net.onnx")
    [outputs] = run_onnx(tmp_path / "net.onnx", X.astype("f")).values()
    np.testing.assert_allclose(outputs, log(X), atol=1e-5)


def test_a_list_of_quantiles_gives_each_output_its_own():
    y, levels = np.random.default_rng(0).random(len(X)) + X[:, 0], np.array([0.1, 0.5, 0.9])
    net = dk.MLP([3, 3], random_state=0).fit(X, y, loss="quantile", quantile=levels)
    np.testing.assert_allclose((y[:, None] < net(X)).mean(axis=0), levels, atol=0.03)
    for _ in range(2):
        errors = y[:, None] - net(X)
        net.partial_fit(X, y, loss="quantile", quantile=levels)
        pinball = np.maximum(levels * errors, (levels - 1) * errors).sum(axis=1).mean()
        assert net.loss_curve_[-1] == pytest.approx(pinball, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": lambda z, y: (z[0] - y) ** 2}, "output_gradient"),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, "2 level.* for 1 output"),
        ({"loss": "quantile", "quantile": ["a"]}, "between 0 and 1"),
        ({"quantile": [0.1]}, "needs loss='quantile'"),
        ({"loss": "huber", "delta": [1, 2]}, "delta"),
        ({"clip_norm": 0}, "clip_norm=0"),
        ({"clip_norm": 1, "device": "cuda"}, "clip_norm cannot be used with device"),
        ({"clip_norm": 1, "solver": "lbfgs"}, "cannot use clip_norm|not known"),
        ({"beta_1": 0, "solver": "sgd"}, "cannot use beta_1"),
        ({"epsilon": 1e-3, "solver": "lm"}, "cannot use epsilon|not known"),
        ({"beta_2": 1}, "beta_2=1"),
        ({"epsilon": 0}, "epsilon=0"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_option_that_cannot_work_is_named(method, options, words):
    with pytest.raises(dk.DensekitError, match=words):
        getattr(dk.MLP([3, 1]), method)(X, Y, **options)


def test_each_layer_can_have_its_own_activation_and_the_usual_aliases_are_known():
    net = dk.MLP([3, 4, 4, 4, 1], ["sigmoid", "elu", "swish"], output_activation="linear")
    assert [layer.activation for layer in net.layers] == ["logistic", "elu", "silu", "identity"]
    for alias, name in ("mse", "squared_error"), ("mae", "absolute_error"):
        curves = [
            dk.MLP([3, 1], random_state=0).fit(X, Y, loss=loss, epochs=9, shuffle=False).loss_curve_
            for loss in (alias, name)
        ]
        assert curves[0] == curves[1]
    with pytest.raises(dk.DensekitError, match="lists 2 for 1 hidden"):
        dk.MLP([3, 4, 1], ["relu", "tanh"])


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_a_logistic_output_gives_the_probabilities_of_logistic_regression(solver):
    y = np.random.default_rng(1).random(400) < 1 / (1 + np.exp(1 - 2 * X[:, 0]))
    net = dk.MLP([3, 1], output_activation="sigmoid", random_state=0)
    net.fit(X, y.astype(float), solver=solver, learning_rate=0.02, random_state=0)
    expected = LogisticRegression(C=np.inf, tol=1e-9).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(net(X)[:, 0], expected[:, 1], atol=0.03)
    assert net.loss_curve_[-1] == pytest.approx(log_loss(y, expected), abs=0.02)


@pytest.mark.parametrize("output", ["softmax", "logistic"])
def test_class_numbers_train_an_output_of_probabilities(output):
    classes = X.argmax(axis=1)
    net = dk.MLP([3, 16, 3], output_activation=output, random_state=0)
    probabilities = net.fit(X, classes, random_state=0)(X)
    assert probabilities[np.arange(400), classes].mean() > 0.9
    assert probabilities.sum(axis=1).mean() == pytest.approx(1, abs=0.02)
    assert f"activation={output!r}" in repr(net)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dk.MLP([3, 4, 2], "softmax"), "softmax can only end"),
        (lambda: dk.MLP.from_layers([dk.Dense(3, 3, "softmax")] * 2), "softmax can only end"),
        (
            lambda: dk.MLP([3, 3], output_activation="softmax").fit(X, X, loss="mse"),
            "fitted by cross_entropy",
        ),
        (
            lambda: dk.MLP([3, 2], output_activation="logistic").fit(
                X, Y > 0, loss="cross_entropy"
            ),
            "squash a logistic output twice",
        ),
    ],
)
def test_an_output_and_a_loss_that_do_not_match_are_refused(call, message):
    with pytest.raises(dk.DensekitError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"solver": "adamw", "alpha": 1}, {"solver": "lbfgs"}])
@pytest.mark.parametrize("trained", [False, True])
def test_frozen_layers_keep_every_bit_while_the_others_learn(options, trained):
    net, rows = dk.MLP([3, 32, 32, 1], random_state=0), X + 50 * trained
    if trained:
        net.fit(rows, -Y, epochs=20, random_state=0)
    before = [layer.augmented() for layer in net.layers]
    net.fit(rows, Y, frozen=[0, -1], epochs=200, random_state=0, **options)
    same = [np.array_equal(a.augmented(), b) for a, b in zip(net.layers, before, strict=True)]
    assert same == [True, False, True]
    assert np.mean((net(rows)[:, 0] - Y) ** 2) < 0.3 * Y.var()


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_a_callback_sees_each_epoch_in_the_users_units_and_can_stop(solver):
    rows, y, seen = 100 * X + 2000, 1e3 * Y, []

    def watch(net):
        seen.append(np.mean((net(rows)[:, 0] - y) ** 2) / 2)
        return len(net.loss_curve_) == 5

    net = dk.MLP([3, 8, 1], random_state=0)
    net.fit(rows, y, solver=solver, X_val=rows, y_val=y, callback=watch)
    assert len(seen) == len(net.loss_curve_) == 5
    np.testing.assert_allclose(net.validation_loss_curve_, seen, rtol=1e-3)
    assert net.layers[0].weights.flags.writeable


@pytest.mark.parametrize(
    ("callback", "error"),
    [
        (lambda net: 1 / 0, ZeroDivisionError),
        (lambda net: net.layers[0].weights.fill(0), ValueError),
        (lambda net: setattr(net.layers[0], "bias", np.ones(8)), dk.DensekitError),
        (lambda net: net.partial_fit(X, Y), dk.DensekitError),
    ],
)
def test_a_callback_that_fails_or_edits_changes_no_weight(callback, error):
    net = dk.MLP([3, 8, 1], random_state=0)
    before = net(X)
    with pytest.raises(error):
        net.fit(X, Y, callback=callback)
    np.testing.assert_equal(net(X), before)
    assert net.loss_curve_ == []


def test_verbose_prints_the_first_and_the_last_epoch(capsys):
    net = dk.MLP([3, 8, 1], random_state=0).fit(X, Y, epochs=30, verbose=True, X_val=X, y_val=Y)
    lines = capsys.readouterr().out.splitlines()
    losses = net.loss_curve_[-1], net.validation_loss_curve_[-1]
    assert lines[0].startswith("Epoch 1 of 30: loss ")
    assert lines[-1] == "Epoch 30 of 30: loss {:.6g}, validation {:.6g}".format(*losses)


@pytest.mark.parametrize("solver", ["lbfgs", "lm"])
def test_early_stopping_keeps_a_whole_batch_solver_from_fitting_noise(solver):
    noisy = X[:, 0] + np.random.default_rng(1).normal(size=400)
    errors = {}
    for stopping in True, False:
        net = dk.MLP([3, 24, 1], "tanh", random_state=0)
        net.fit(X, noisy, solver=solver, epochs=100, early_stopping=stopping, random_state=0)
        errors[stopping] = np.mean((net(X)[:, 0] - X[:, 0]) ** 2)
        curve = net.validation_loss_curve_
        assert len(curve) == (np.argmin(curve) + 11 if stopping else 0)
    assert errors[True] < errors[False] / 2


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
        ({"solver": "lm", "frozen": [0]}, "cannot use frozen"),
        ({"frozen": [2]}, "frozen holds 2.*from 0 to 1"),
        ({"frozen": [0, 1]}, "every layer"),
        ({"callback": 3}, "callback=3"),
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
