"""Every kernel and gradient against the float64 reference, on every instruction set."""

import numpy as np
import pytest
import reference
from scipy import sparse, special

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOGISTIC_LINK, LOSSES, SOFTMAX_LINK
from densekit.spec.architecture import Copy, Cosine, Lookup, Ramps
from densekit.spec.record import Member
from densekit.training.trainer import Objective

TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
SQUARED = LOSSES["squared_error"]
pytestmark = pytest.mark.usefixtures("target")


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    return np.dtype(request.param)


def assert_close(found, expected, dtype):
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=TOLERANCES[dtype.name] * np.abs(expected).max()
    )


def check_network(architecture, dtype, loss=SQUARED, n_rows=23, X=None):
    """Compare the outputs, the objective, and its slope along each parameter."""
    rng = np.random.default_rng(1)
    network = reference.random_network(architecture, dtype)
    given = rng.normal(size=(n_rows, architecture.n_inputs)).astype(dtype) if X is None else X
    X = given.toarray() if sparse.issparse(given) else given
    runner = Runner([Member(network)], dtype)
    expected = reference.forward(architecture, network.parameters, X)
    assert_close(runner(given), expected, dtype)
    assert_close(np.vstack([runner(X[:2]), expected[2:]]), expected, dtype)

    y = reference.targets_for(loss, len(X), architecture.n_outputs, rng)
    weights = rng.integers(1, 9, len(X)) / 4
    value, gradients = Objective(network, loss, Samples.of(given, y, weights, dtype), alpha=0.5)(
        network.parameters
    )

    def objective(parameters):
        return reference.objective(architecture, parameters, loss, X, y, weights, alpha=0.5)

    assert_close(value, objective(network.parameters), dtype)
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = reference.slope_along(objective, network.parameters, name, direction, 1e-7)
        slack = 5 * TOLERANCES[dtype.name] * np.linalg.norm(gradient) + 2e-8 * max(value, 1)
        assert (gradient * direction).sum() == pytest.approx(slope, abs=float(slack)), name


@pytest.mark.slow
def test_any_width_and_batch_size_is_right(dtype):
    shapes = [([1, 1], 1), ([1, 1, 1], 7), ([97, 1], 13), ([3, 67, 2], 1), ([131, 17, 101, 3], 67)]
    shapes += [([5, 129, 139, 113], 131), ([64, 128, 64, 16], 96), ([7, 53, 59, 11], 389)]
    for sizes, n_rows in shapes:
        check_network(reference.architecture_of(sizes), dtype, n_rows=n_rows)


def test_every_edge_of_a_tile_is_right(dtype):
    for n in range(1, 14):
        check_network(
            reference.architecture_of([n, 5 * n + 1, 11 * n + 100, 2 * n]), dtype, n_rows=n + 32
        )


def test_layers_without_bias_are_right(dtype):
    check_network(reference.architecture_of([9, 21, 2], bias=False), dtype)


def test_every_activation_is_right(dtype):
    for name in ACTIVATIONS:
        check_network(reference.architecture_of([5, 83, 3], name, last=name), dtype)


def test_every_loss_is_right(dtype):
    for loss in LOSSES.values():
        for n_outputs in (1 + loss.link.normalised, 3, 67):
            check_network(reference.architecture_of([5, 9, n_outputs]), dtype, loss)


def test_fronts_and_blended_activations_are_right(dtype):
    front = (
        Copy(0, 19),
        Cosine(1, 17, 4, 3),
        Ramps(2, 3, 7, 3),
        Lookup(20, 5, 9),
        Ramps(0, 2, 1, 6),
        Cosine(3, 1, 2, 3),
    )
    sizes = [sum(block.width for block in front), 33, 2]
    X = np.random.default_rng(0).normal(0.5, 0.5, size=(37, 21)).astype(dtype)
    X[:, 20] = np.arange(37) % 8 - 1
    check_network(
        reference.architecture_of(sizes, "silu", "silu", front, 21, blended=True), dtype, X=X
    )


def test_sparse_rows_are_right(dtype):
    X = sparse.random_array((41, 300), density=0.007, rng=0, dtype=dtype).tocsr()
    assert (np.diff(X.indptr) == 0).any()
    for sizes in ([300, 37, 2], [300, 1]):
        check_network(reference.architecture_of(sizes), dtype, X=X)


def test_jacobians_are_right(dtype):
    architecture = reference.architecture_of([19, 23, 3], "tanh", last="tanh")
    network = reference.random_network(architecture, dtype)
    X = np.random.default_rng(0).normal(size=(71, 19)).astype(dtype)
    p = {name: values.astype(float) for name, values in network.parameters.items()}
    hidden = np.tanh(X @ p["layer0.weights"] + p["layer0.bias"])
    out = reference.forward(architecture, p, X)
    expected = np.einsum(
        "ro,ho,rh,ih->roi", 1 - out**2, p["layer1.weights"], 1 - hidden**2, p["layer0.weights"]
    )
    assert_close(Runner([Member(network)], dtype).jacobian(X), expected, dtype)


def test_an_ensemble_is_the_weighted_sum_of_its_linked_members(dtype):
    first, second = (
        reference.random_network(reference.architecture_of([4, n, 11]), dtype) for n in (5, 20)
    )
    X = np.random.default_rng(0).normal(size=(203, 4))
    raw = [
        reference.forward(n.architecture, n.parameters, X.astype(dtype)) for n in (first, second)
    ]
    expected = 0.25 * special.softmax(raw[0], axis=1) + 0.75 * special.expit(raw[1])
    runner = Runner(
        [Member(first, SOFTMAX_LINK, 0.25), Member(second, LOGISTIC_LINK, 0.75)], dtype, frozen=True
    )
    for rows in (slice(None), slice(1), slice(50)):
        assert_close(runner(X[rows]), expected[rows], dtype)


def test_a_row_is_right_at_every_width_of_strip(dtype):
    X = np.random.default_rng(0).normal(size=(1, 37)).astype(dtype)
    for width in (1, 15, 16, 17, 48, 100, 255, 256, 511, 531):
        architecture = reference.architecture_of([37, width, 5])
        network = reference.random_network(architecture, dtype)
        expected = reference.forward(architecture, network.parameters, X)
        assert_close(Runner([Member(network)], dtype)(X), expected, dtype)
