import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import densekit as dk

RNG = np.random.default_rng(0)
W, B, X = RNG.normal(size=(3, 2)), RNG.normal(size=2), RNG.normal(size=(50, 3))


def test_a_layer_applies_its_activation_to_the_affine_map():
    layer = dk.Dense.from_weights(W, B, activation="relu")
    np.testing.assert_allclose(layer(X), np.maximum(X @ W + B, 0), atol=1e-15)
    assert repr(layer) == "Dense(3, 2, activation='relu', dtype='float64')"


def test_a_layer_without_bias_is_linear():
    layer = dk.Dense(3, 2, bias=False, random_state=0)
    assert layer.bias is None
    assert layer.n_parameters == 6
    np.testing.assert_allclose(layer(X), X @ layer.weights, atol=1e-15)


@pytest.mark.parametrize("bias", [B, None])
def test_the_augmented_matrix_acts_on_x_and_one(bias):
    layer = dk.Dense.from_weights(W, bias)
    np.testing.assert_allclose(layer.augmented() @ np.append(X[0], 1), layer(X[0]))


def test_one_zero_weight_breaks_full_connection():
    layer = dk.Dense(30, 20)
    assert layer.is_fully_connected
    layer.weights[3, 4] = 0
    assert not layer.is_fully_connected


@pytest.mark.parametrize("rows", [X, X[:1]])
def test_weights_edited_assigned_or_copied_are_the_ones_used(rows):
    layer = dk.Dense.from_weights(W, B)
    net = dk.MLP.from_layers([layer])
    net(rows)
    layer.weights *= 2
    np.testing.assert_allclose(net(rows), rows @ (2 * W) + B)
    layer.weights, layer.bias = np.asfortranarray(-W), [1, 2]
    np.testing.assert_allclose(net(rows), rows @ -W + [1, 2])
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        twin.layers[0].weights[:] = 0
        np.testing.assert_allclose(twin(rows), [[1, 2]] * len(rows))
    np.testing.assert_allclose(net(rows), rows @ -W + [1, 2])


def test_every_kind_of_array_gives_the_same_result():
    layer, whole = dk.Dense.from_weights(W, B), np.round(10 * X)
    frozen = whole.copy()
    frozen.flags.writeable = False
    kinds = [
        whole.tolist(),
        whole.astype("i1"),
        whole.astype(">f8"),
        whole.astype("f2"),
        whole.astype(object),
    ]
    kinds += [
        np.asfortranarray(whole),
        np.repeat(whole, 2, axis=0)[::2],
        frozen,
        sparse.csc_array(whole),
    ]
    for given in kinds:
        for n in (2, 50):
            np.testing.assert_allclose(layer(given[:n]), whole[:n] @ W + B)
    assert layer(whole.reshape(5, 10, 3)).shape == (5, 10, 2)
    assert layer(whole[:0]).shape == (0, 2)


def test_weights_that_were_unpickled_at_an_odd_address_are_used():
    layer, buffers = dk.Dense.from_weights(W, B), []
    pickled = pickle.dumps(layer, protocol=5, buffer_callback=buffers.append)
    moved = pickle.loads(pickled, buffers=[memoryview(b"." + bytes(part))[1:] for part in buffers])
    assert not moved.weights.flags.aligned
    for rows in (X, X[:1]):
        np.testing.assert_equal(moved(rows), layer(rows))


def test_the_result_has_the_wider_of_the_two_types():
    layer = dk.Dense(3, 2)
    assert layer(X.astype("float32")).dtype == np.float32
    np.testing.assert_allclose(layer(X + 1e9), (X + 1e9) @ layer.weights, rtol=1e-14)


def test_points_of_a_function_of_one_variable_come_back_flat():
    line = dk.Dense.from_weights([[2]], [1])
    assert line([0, 1, 2]).tolist() == [1, 3, 5]
    assert line(3.0) == 7
    assert line([[0], [1]]).shape == (2, 1)


def test_threads_can_share_a_network():
    net = dk.MLP([3, 200, 200, 2], random_state=0)
    many = RNG.normal(size=(3000, 3))
    parts = [many[i : i + size] for i in range(60) for size in (1, 2000)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(net, parts)), [net(part, n_jobs=1) for part in parts])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dk.Dense(0, 2), "n_inputs=0"),
        (lambda: dk.Dense(3, 2.5), "n_outputs=2.5"),
        (lambda: dk.Dense(3, 2, "ReLu6"), "one of identity, relu"),
        (lambda: dk.Dense(3, 2, dtype="int8"), "dtype="),
        (lambda: dk.Dense(10**6, 10**6), "limit"),
        (lambda: dk.Dense.from_weights(W, [1, 2, 3]), r"bias has shape \(3,\)"),
        (lambda: dk.Dense.from_weights([[np.nan]]), "weights, row 0, column 0 is NaN"),
        (lambda: setattr(dk.Dense(3, 2), "weights", W * np.nan), "weights, row 0, column 0 is NaN"),
        (lambda: exec("layer.bias += np.inf", {"layer": dk.Dense(3, 2), "np": np}), "bias, row 0"),
        (lambda: dk.Dense(3, 2)(X[:, :2]), r"shape \(50, 2\).*3 inputs"),
        (lambda: dk.Dense(3, 2)([["a", "b", "c"]]), "Encode"),
        (lambda: dk.Dense(3, 2)([[1, 2, 3], [1, 2]]), "rectangular"),
        (lambda: dk.Dense(3, 2)(np.array([[1, np.inf, 3]])), "row 0, column 1 is infinity"),
        (lambda: dk.Dense(3, 2)(np.vstack([X, [1, 2, np.nan]])), "row 50, column 2 is NaN"),
        (lambda: dk.Dense(3, 2)(np.ma.masked_equal([[1.0, 2, 3]], 2)), "column 1 is NaN"),
        (lambda: dk.Dense(3, 2)(sparse.csr_array([[0, 0, 0], [0, np.nan, 0]])), "row 1, column 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dk.DensekitError, match=message):
        call()
