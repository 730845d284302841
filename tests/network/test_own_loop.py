"""`vjp` and `partial_fit`, against float64 references that share no code with them."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import reference
from scipy import sparse, special

import densekit as dk
from densekit.formulas.activations import ACTIVATIONS

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)), RNG.normal(size=(40, 2))


def network(activation="tanh", output="identity", dtype="float64"):
    net = dk.MLP([3, 20, 5, 2], activation, output_activation=output, dtype=dtype, random_state=0)
    for layer in net.layers:
        layer.bias = np.linspace(-0.5, 0.7, layer.n_outputs)
    return net


def arrays_of(net):
    return [values for layer in net.layers for values in (layer.weights, layer.bias)]


def differences(net, X, function):
    """Return the gradients of function(outputs): by X, then by each layer's weights and bias."""
    arrays = [np.array(values, float) for values in (X, *arrays_of(net))]
    functions = reference.ACTIVATION_VALUES | {
        name: partial(getattr(special, name), axis=1) for name in ("softmax", "log_softmax")
    }

    def total():
        x = arrays[0]
        for layer, weights, bias in zip(net.layers, arrays[1::2], arrays[2::2], strict=True):
            x = functions[layer.activation](x @ weights + bias)
        return function(x)

    gradients = [np.empty_like(values) for values in arrays]
    for values, gradient in zip(arrays, gradients, strict=True):
        for place, start in np.ndenumerate(values.copy()):
            values[place] = start + 1e-6
            ahead = total()
            values[place] = start - 1e-6
            gradient[place] = (ahead - total()) / 2e-6
            values[place] = start
    return gradients


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "softmax", "log_softmax"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-5)])
def test_vjp_matches_central_differences(activation, dtype, tolerance):
    net = network("tanh" if "softmax" in activation else activation, activation, dtype)
    rows = X.astype(dtype)
    found = net.vjp(rows, Y)
    pairs = zip(found.weights, found.biases, strict=True)
    expected = differences(net, rows, lambda outputs: (outputs * Y).sum())
    for ours, theirs in zip([found.inputs, *sum(pairs, ())], expected, strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(abs(theirs).max(), 1))
    by_jacobian = np.einsum("ro,roi->ri", Y, net.jacobian(rows))
    np.testing.assert_allclose(by_jacobian, expected[0], atol=10 * tolerance)


def test_vjp_takes_whatever_a_call_takes():
    net, many = network(), np.tile(X, (30, 1))
    whole = net.vjp(X, Y)
    np.testing.assert_allclose(net.vjp(X[0], Y[0]).inputs, whole.inputs[0])
    assert net.vjp(X.reshape(4, 10, 3), Y.reshape(4, 10, 2)).inputs.shape == (4, 10, 3)
    np.testing.assert_allclose(net.vjp(many, np.tile(Y, (30, 1))).weights[1], 30 * whole.weights[1])
    thin = net.vjp(sparse.csr_array(X), Y)
    assert thin.inputs is None
    np.testing.assert_allclose(thin.weights[0], whole.weights[0])
    assert not net.vjp(X[:0], Y[:0]).weights[0].any()
    line = dk.Dense.from_weights([[2.0]]).vjp([1, 2, 3], [1, 1, -1])
    assert (line.inputs.tolist(), line.weights[0], line.biases) == ([2, 2, -2], 0, [None])
    with pytest.raises(dk.DensekitError, match=r"G has shape \(2, 40\)"):
        net.vjp(X, Y.T)


def test_vjp_sees_edits_in_place_and_keeps_its_earlier_results():
    net = network()
    before, kept = net.vjp(X, Y), net.vjp(X, Y).weights[0].copy()
    net.layers[-1].weights *= 2
    after = net.vjp(X[:7], Y[:7]), net.vjp(X[7:], Y[7:])
    np.testing.assert_array_equal(before.weights[0], kept)
    np.testing.assert_allclose(after[0].weights[0] + after[1].weights[0], 2 * kept)
    np.testing.assert_allclose(np.vstack([each.inputs for each in after]), 2 * before.inputs)


@pytest.mark.parametrize("name", ["X", "G"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_vjp_names_a_value_that_is_not_finite(name, value):
    net, given = network(), {"X": X.copy(), "G": Y.copy()}
    expected = net.vjp(X, Y).weights[0]
    given[name][3, 1] = value
    with pytest.raises(dk.DensekitError, match=f"{name}, row 3, column 1 is"):
        net.vjp(**given)
    np.testing.assert_array_equal(net.vjp(X, Y).weights[0], expected)


def test_threads_can_share_vjp():
    net, factors = network(), range(1, 100)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: net.vjp(X, k * Y).biases[0] / k, factors))
    np.testing.assert_allclose(found, [net.vjp(X, Y).biases[0]] * len(factors))


@pytest.mark.filterwarnings("ignore:.*constant guess")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_clipping_and_adams_settings_follow_the_textbook(method):
    net, expected, norms = network(), network(), []
    options = {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.01, "clip_norm": 1.5, "alpha": 2}
    options |= {"learning_rate": 0.03, "frozen": [1]}
    if method == "fit":
        net.fit(X, Y, epochs=8, schedule="constant", **options)
    for _ in range(8 if method == "partial_fit" else 0):
        net.partial_fit(X, Y, **options)
    moving, means, squares = (0, 1, 4, 5), [0] * 6, [0] * 6
    for step in range(1, 9):
        _, *slopes = differences(expected, X, lambda z: ((z - Y) ** 2).sum() / 2 / len(Y))
        arrays = arrays_of(expected)
        slopes = [g + (w.ndim == 2) * 2 * w / len(Y) for g, w in zip(slopes, arrays, strict=True)]
        norms.append(np.sqrt(sum((slopes[i] ** 2).sum() for i in moving)))
        for i in moving:
            g = slopes[i] * min(1, 1.5 / norms[-1])
            means[i], squares[i] = 0.5 * means[i] + 0.5 * g, 0.8 * squares[i] + 0.2 * g * g
            correction = np.sqrt(1 - 0.8**step) / (1 - 0.5**step)
            arrays[i] -= 0.03 * correction * means[i] / (np.sqrt(squares[i]) + 0.01)
    assert min(norms) < 1.5 < max(norms)
    np.testing.assert_allclose(net(X), expected(X), atol=1e-7)


def test_a_gradient_whose_square_overflows_is_clipped_like_any_other():
    net = network(dtype="float32")
    before = np.concatenate(arrays_of(net), axis=None)
    options = {"solver": "sgd", "momentum": 0, "learning_rate": 1, "clip_norm": 2}
    net.partial_fit(X, output_gradient=1e25 * Y, **options)
    assert np.linalg.norm(np.concatenate(arrays_of(net), axis=None) - before) == pytest.approx(2)


def test_steps_follow_adam_whatever_the_batch_the_rate_and_the_way_in():
    net, expected = network(), network()
    means, squares = ([0 * values for values in arrays_of(net)] for _ in range(2))
    for step, (n_rows, rate) in enumerate([(5, 0.01), (40, 0.02), (1, 0.01), (17, 1e-3)] * 2, 1):
        x, y = X[:n_rows], Y[:n_rows]
        if step % 3:
            net.partial_fit(x, y, learning_rate=rate)
        else:
            net.partial_fit(x, output_gradient=(net(x) - y) / n_rows, learning_rate=rate)
        _, *slopes = differences(expected, x, lambda z, y=y: ((z - y) ** 2).sum() / 2 / len(y))
        for values, g, m, v in zip(arrays_of(expected), slopes, means, squares, strict=True):
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            values -= rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * m / (np.sqrt(v) + 1e-8)
    np.testing.assert_allclose(net(X), expected(X), atol=1e-5)


@pytest.mark.parametrize("output", ["identity", "logistic", "softmax", "log_softmax"])
def test_an_output_gradient_is_summed_over_the_rows(output):
    net = network(output=output)
    _, *slopes = differences(net, X, lambda outputs: (outputs * Y).sum())
    expected = [values - 0.1 * slope for values, slope in zip(arrays_of(net), slopes, strict=True)]
    net.partial_fit(X, output_gradient=Y, solver="sgd", momentum=0, learning_rate=0.1)
    for ours, theirs in zip(arrays_of(net), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize(
    ("output", "y", "options"),
    [
        ("identity", Y, {"solver": "adamw", "weight_decay": 0.5, "alpha": 2, "frozen": [1]}),
        (
            "identity",
            Y,
            {"solver": "sgd", "loss": "huber", "delta": 0.3, "sample_weight": X[:, 0] ** 2},
        ),
        ("logistic", Y > 0, {}),
        ("softmax", Y.argmax(axis=1), {}),
    ],
)
@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array])
def test_many_steps_equal_a_fit_on_whole_batches(output, y, options, form):
    net, expected = network(output=output), network(output=output)
    expected.fit(X, y, epochs=300, schedule="constant", **options)
    for _ in range(300):
        net.partial_fit(form(X), y, **options)
    np.testing.assert_allclose(net(X), expected(X), atol=1e-8)
    np.testing.assert_allclose(net.loss_curve_, expected.loss_curve_, rtol=1e-7)


def test_a_loop_builds_one_trainer_for_each_loss():
    net, built = network(), set()
    for step in range(20):
        net.partial_fit(X[step:], Y[step:], loss=lambda z, y: abs(z - y), learning_rate=0.1**step)
        built.add(net._online._trainer)
        net.partial_fit(X, output_gradient=Y)
        built.add(net._online._trainer)
        net.layers[0].bias = np.zeros(20)
    assert len(built) == 2


def test_a_single_row_needs_no_extra_axis():
    expected = network().partial_fit(X[:1], Y[:1])(X)
    np.testing.assert_equal(network().partial_fit(X[0], Y[0])(X), expected)
    line = dk.MLP.from_layers([dk.Dense.from_weights([[0.0]])])
    assert line.partial_fit(2, 3, solver="sgd", momentum=0, learning_rate=0.25)(2) == 3


def test_edits_between_steps_are_seen():
    net = network().partial_fit(X, Y)
    net.layers[0].weights[:] = 0.25
    net.partial_fit(X, Y, learning_rate=1e-9)
    net.layers[1].bias = np.ones(5)
    net.partial_fit(X, Y, learning_rate=1e-9)
    np.testing.assert_allclose(net.layers[0].weights, 0.25, atol=1e-8)
    np.testing.assert_allclose(net.layers[1].bias, 1, atol=1e-8)


def test_the_optimiser_survives_copying_and_saving(tmp_path):
    net, classes = network(output="softmax"), Y.argmax(axis=1)
    for _ in range(5):
        net.partial_fit(X, classes, dropout=0.2)
    dk.save(net, tmp_path / "net")
    twins = [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), dk.load(tmp_path / "net")]
    expected = net.partial_fit(X, classes, dropout=0.2)(X)
    for twin in twins:
        np.testing.assert_equal(twin.partial_fit(X, classes, dropout=0.2)(X), expected)


def test_stepping_a_network_that_was_fitted_in_raw_units_warns():
    net = dk.MLP([3, 8, 2], random_state=0).fit(1e4 * X, Y, random_state=0)
    with pytest.warns(dk.DensekitWarning, match="partial_fit scales nothing"):
        net.partial_fit(1e4 * X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": None}, "either y or output_gradient"),
        ({"output_gradient": Y}, "either y or output_gradient"),
        ({"y": None, "output_gradient": Y, "loss": "mae"}, "cannot be used with loss"),
        ({"y": None, "output_gradient": Y[1:]}, r"output_gradient has shape \(39, 2\)"),
        ({"y": None, "output_gradient": Y * np.nan}, "output_gradient, row 0, column 0 is NaN"),
        ({"X": np.vstack([X[1:], [0, np.inf, 0]])}, "X, row 39, column 1 is infinity"),
        ({"X": X[:0], "y": Y[:0]}, "one or more rows"),
        ({"y": Y * np.nan}, "y, row 0, column 0 is NaN"),
        ({"y": Y[1:]}, r"y has shape \(39, 2\)"),
        ({"loss": "bce"}, "targets from 0 to 1"),
        ({"solver": "lm"}, "solver='lm'"),
        ({"learning_rate": -1}, "learning_rate=-1"),
        ({"frozen": [3]}, "frozen holds 3"),
    ],
)
def test_a_refused_step_names_the_cause_and_loses_nothing(options, message):
    net = network().partial_fit(X, output_gradient=Y).partial_fit(X, Y)
    expected = copy.deepcopy(net).partial_fit(X, Y)(X)
    with pytest.raises(dk.DensekitError, match=message):
        net.partial_fit(**{"X": X, "y": Y, **options})
    np.testing.assert_equal(net.partial_fit(X, Y)(X), expected)


def test_a_step_that_overflows_leaves_the_weights():
    net = network("identity", dtype="float32")
    before = net(X)
    with pytest.raises(dk.DensekitError, match="no step was taken"):
        net.partial_fit(1e30 * X, Y)
    with pytest.raises(dk.DensekitError, match="no step was taken"):
        net.partial_fit(1e25 * X, output_gradient=1e-10 * Y, solver="sgd", learning_rate=1e30)
    np.testing.assert_equal(net(X), before)
