"""A first fit starts from the data, in any units; every other start is left alone."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import densekit as dk
from densekit.formulas import exp, log1p

pytestmark = pytest.mark.filterwarnings("error::densekit.DensekitWarning")

Z = np.random.default_rng(0).normal(size=(600, 3))
SIGNAL = np.sin(Z[:, 0]) + Z[:, 1] * Z[:, 2]
RAW = Z * [10, 3e3, 2e-6] + [2000, 1e5, 0]  # Years, pascals and metres.
PRICES = 3e5 + 4e4 * SIGNAL
STILL = {"epochs": 1, "learning_rate": 1e-30, "callback": lambda net: True}


def fitted(X=RAW, y=PRICES, sizes=(3, 32, 1), **options):
    return dk.MLP(sizes, random_state=0).fit(X, y, random_state=0, **options)


@pytest.mark.parametrize(("width", "error"), [(24, 0.15), (100, 0.05), (1000, 0.02)])
def test_a_wider_network_follows_a_curve_more_closely(width, error):
    x = np.linspace(-2 * np.pi, 2 * np.pi, 1000)
    y = np.sin(x) + 0.3 * x
    assert abs(fitted(x, y, [1, width, 1])(x) - y).max() < error


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 1e-4},
        {"loss": "mae"},
        {"early_stopping": True},
        {"solver": "sgd"},
        {"solver": "lbfgs", "epochs": 100},
        {"solver": "lm", "epochs": 20},
        {"loss": lambda z, y: log1p(((z - y) / 4e4) ** 2)},
    ],
)
def test_raw_units_are_learnt(options):
    assert r2_score(PRICES, fitted(**options)(RAW)) > 0.95


def test_tiny_targets_and_large_counts_are_learnt():
    for loss in "mse", lambda z, y: (z - y) ** 2:
        assert r2_score(1e-9 * SIGNAL, fitted(y=1e-9 * SIGNAL, loss=loss)(RAW)) > 0.95
    counts = 1e4 * np.exp(Z[:, 0] / 2)
    for loss in "poisson", lambda z, y: exp(z) - y * z:
        net = fitted(y=counts, loss=loss, learning_rate=0.02)
        assert r2_score(counts, np.exp(net(RAW))) > 0.95


def test_outputs_of_very_different_sizes_are_all_learnt():
    y = np.column_stack([PRICES, 1e-3 * abs(Z[:, 0])])
    net = fitted(y=y, sizes=[3, 64, 2], X_val=RAW, y_val=y)
    assert r2_score(y, net(RAW), multioutput="raw_values").min() > 0.95
    loss = ((net(RAW) - y) ** 2).sum(axis=1).mean() / 2
    assert min(net.loss_curve_) == pytest.approx(loss, rel=1e-3)
    assert min(net.validation_loss_curve_) == pytest.approx(loss, rel=1e-3)


def test_a_linear_bottleneck_still_finds_the_principal_components():
    X = np.random.default_rng(1).normal(size=(500, 4)) * [100, 30, 1, 1]
    X[:, 3] = X[:, 2]
    net = dk.MLP([4, 2, 4], "identity", random_state=0).fit(X, X, solver="lbfgs")
    pca = PCA(2).fit(X)
    np.testing.assert_allclose(net(X), pca.inverse_transform(pca.transform(X)), atol=0.3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, lambda e: e**2 / 2),
        ({"loss": "quantile", "quantile": 0.9}, lambda e: np.maximum(-0.9 * e, 0.1 * e)),
        (
            {"loss": "huber", "delta": 500},
            lambda e: np.where(abs(e) < 500, e**2 / 2, 500 * (abs(e) - 250)),
        ),
        ({"loss": lambda z, y: log1p((z - y) ** 2 / 1e9)}, lambda e: np.log1p(e**2 / 1e9)),
    ],
)
def test_the_loss_and_its_curve_are_in_the_users_units(options, expected):
    net = fitted(epochs=100, **options)
    assert net.loss_curve_[-1] == pytest.approx(expected(net(RAW)[:, 0] - PRICES).mean(), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "units"), [("lbfgs", 40), ("lm", 40), ("adam", 4)])
def test_alpha_penalises_the_weights_that_the_user_sees(solver, units):
    X, y = Z * [units, 1, 1 / units] + 7, np.outer(Z.sum(axis=1), [100, 1])
    net = dk.MLP([3, 2], dtype="float64", random_state=0)
    net.fit(X, y, solver=solver, alpha=50, batch_size=600, learning_rate=0.02, random_state=0)
    expected = Ridge(alpha=50).fit(X, y).coef_.T
    np.testing.assert_allclose(net.layers[0].weights, expected, rtol=0.01)


def test_sparse_rows_and_layers_without_a_bias_are_scaled_but_not_centred():
    X = np.where(Z > 0, Z, 0) * [1e4, 10, 1]
    y = X @ [1, 1e3, -1e4]
    assert r2_score(y, fitted(sparse.csr_array(X), y)(X)) > 0.99
    offset = (Z + 1) * [1e4, 10, 1]
    net = dk.MLP([3, 16, 1], bias=False, random_state=0).fit(
        offset, offset @ [1, 1e3, -1e4], random_state=0
    )
    assert r2_score(offset @ [1, 1e3, -1e4], net(offset)) > 0.99
    assert net([0.0, 0, 0]) == 0


def test_rows_of_no_weight_and_constant_columns_do_not_spoil_the_scaling():
    X, y = np.column_stack([RAW, np.full(600, 0.1)]), PRICES.copy()
    X[:50], y[:50] = 1e12, -1e12
    net = fitted(X, y, [4, 32, 1], sample_weight=np.arange(600) >= 50)
    assert r2_score(y[50:], net(X[50:])) > 0.95


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_a_few_wild_values_do_not_set_the_scale(loss):
    X, y = Z.copy(), SIGNAL.copy()
    X[20, 0], y[:12] = 300, 1e7
    assert r2_score(SIGNAL[12:], fitted(X, y, loss=loss)(Z[12:])) > 0.95


def test_a_column_that_float32_cannot_resolve_is_named():
    with pytest.warns(dk.DensekitWarning, match="column 1 varies by only"):
        net = fitted(Z + np.array([0, 1e9, 0]), Z[:, 0])
    assert r2_score(Z[:, 0], net(Z + np.array([0, 1e9, 0]))) > 0.95


def test_a_later_fit_goes_on_in_raw_units_even_after_saving(tmp_path):
    dk.save(fitted(epochs=30), tmp_path / "net")
    net = dk.load(tmp_path / "net")
    before = net(RAW)
    np.testing.assert_allclose(net.fit(RAW, PRICES, **STILL)(RAW), before, rtol=1e-4)
    assert r2_score(PRICES, before) < 0.95 < r2_score(PRICES, net.fit(RAW, PRICES)(RAW))


def loaded(net, folder):
    dk.save(net, folder / "net")
    return dk.load(folder / "net")


@pytest.mark.parametrize("how", ["set", "edited", "edited and loaded", "frozen", "stepped"])
def test_weights_that_are_not_as_drawn_are_the_start(how, tmp_path):
    net = dk.MLP([3, 8, 1], random_state=0)
    if how == "set":
        net.layers[1].weights = net.layers[1].weights.copy()
    elif how == "edited":
        net.layers[0].weights[0, 0] = 1
    elif how == "edited and loaded":
        net.layers[1].bias[0] = 1
        net = loaded(net, tmp_path)
    elif how == "stepped":
        net.partial_fit(Z, SIGNAL)
    before = net(Z)
    net.fit(RAW, SIGNAL, frozen=[0] if how == "frozen" else [], **STILL)
    np.testing.assert_allclose(net(Z), before, atol=1e-12)


def test_a_copy_of_a_new_network_or_one_whose_fit_failed_is_still_new():
    net, expected = dk.MLP([3, 32, 1], random_state=0), fitted(epochs=20)(RAW)
    with pytest.raises(ZeroDivisionError):
        net.fit(RAW, PRICES, callback=lambda net: 1 / 0)
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net:
        np.testing.assert_equal(twin.fit(RAW, PRICES, epochs=20, random_state=0)(RAW), expected)


@pytest.mark.parametrize("options", [{}, {"activation": "sine", "frequency": 5}])
def test_a_new_network_learns_the_same_after_saving(options, tmp_path):
    net = dk.MLP([3, 32, 1], random_state=0, **options)
    twin = loaded(net, tmp_path)
    for _ in range(2):
        np.testing.assert_equal(*(each.fit(RAW, PRICES, epochs=20)(RAW) for each in (net, twin)))
        twin = loaded(twin, tmp_path)


def test_new_layers_are_still_new_after_saving(tmp_path):
    layers = dk.Dense(3, 32, "relu", random_state=0), dk.Dense(32, 1, random_state=1)
    net = dk.MLP.from_layers(loaded(layer, tmp_path) for layer in layers)
    assert r2_score(PRICES, net.fit(RAW, PRICES, random_state=0)(RAW)) > 0.95


def test_the_warning_about_raw_units_names_a_remedy_that_works():
    x = np.random.default_rng(0).uniform(1000, 2000, 500)
    y, net = 500 * np.sin(x / 100), dk.MLP([1, 64, 64, 1], random_state=0)
    net.layers[-1].bias = [1e-6]
    with pytest.warns(dk.DensekitWarning, match="a constant guess.*standardize=True"):
        net.fit(x, y)
    assert r2_score(y, net.fit(x, y, standardize=True)(x)) > 0.95


def test_standardize_keeps_what_given_weights_have_learnt():
    layers = fitted(epochs=30).layers
    net = dk.MLP.from_layers(dk.Dense.from_weights(a.weights, a.bias, a.activation) for a in layers)
    before = net(RAW)
    net.fit(RAW, PRICES, standardize=True, **STILL)
    np.testing.assert_allclose(net(RAW), before, rtol=1e-4)
    assert r2_score(PRICES, before) < 0.95 < r2_score(PRICES, net.fit(RAW, PRICES)(RAW))


def test_without_standardize_the_start_is_the_same_and_steps_are_in_the_users_units():
    X, y = 40 + 10 * Z, 100 * SIGNAL
    start, step = fitted(X, y, **STILL), {"solver": "sgd", "momentum": 0, "learning_rate": 1e-5}
    np.testing.assert_allclose(fitted(X, y, standardize=False, **STILL)(X), start(X), atol=1e-3)
    gradient = start.vjp(X, (start(X) - y[:, None]) / len(X)).weights[1]
    expected = start.layers[1].weights - 1e-5 * gradient
    whole = {"epochs": 1, "batch_size": len(X), "schedule": "constant", "callback": lambda _: True}
    start.fit(X, y, standardize=False, **step, **whole)
    np.testing.assert_allclose(start.layers[1].weights, expected, rtol=1e-4)
    with pytest.raises(dk.DensekitError, match="standardize='auto'"):
        fitted(standardize="auto")


def test_a_chosen_frequency_sets_the_first_sines_and_a_fit_keeps_it():
    net = dk.MLP([1, 999, 1], "sine", frequency=90, random_state=0)
    assert abs(net.layers[0].weights).max() == pytest.approx(90, rel=0.01)
    x = np.linspace(-(3**0.5), 3**0.5, 40)  # A spread of 1, on too few rows for SIREN's 30.
    net.fit(x, x, **STILL)
    assert abs(net.layers[0].weights).max() * x.max() == pytest.approx(90, rel=0.03)
    with pytest.raises(dk.DensekitError, match="frequency is for a first layer of sines"):
        dk.MLP([1, 4, 1], frequency=30)


def test_sines_are_drawn_as_in_siren():
    first, hidden, _ = dk.MLP([2, 256, 256, 1], "sine", random_state=0).layers
    assert abs(first.weights).max() == pytest.approx(30 / 2, rel=0.01)
    assert abs(hidden.weights).max() == pytest.approx(np.sqrt(6 / 256), rel=0.01)


def test_sines_on_a_few_rows_do_not_start_with_waves_that_the_rows_cannot_show():
    net = dk.MLP([3, 32, 32, 1], "sine", random_state=0).fit(Z[:400], SIGNAL[:400], random_state=0)
    assert r2_score(SIGNAL[400:], net(Z[400:])) > 0.9
