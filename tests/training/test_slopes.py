import numpy as np
import pytest
import reference

from densekit.engine.samples import Samples
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import SquaredError
from densekit.training.driver import complete
from densekit.training.jacobian import flatten, unflatten
from densekit.training.levenberg import minimise
from densekit.training.slopes import SlopeJacobian, SlopeSamples

FLOAT = np.dtype(float)


def observed(network, X, terms, step=1e-4):
    """Return a·f + v·∇f, by central differences of the reference."""

    def f(X):
        return reference.forward(network.architecture, network.parameters, X)

    moves = step * terms[:, 1:]
    return terms[:, :1] * f(X) + (f(X + moves) - f(X - moves)) / (2 * step)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_jacobian_of_values_and_slopes_matches_differences(activation, bias):
    rng = np.random.default_rng(0)
    architecture = reference.architecture_of([3, 4, 3, 2], activation, "tanh", bias=bias)
    network = reference.random_network(architecture, FLOAT)
    X, terms, pulls = rng.normal(size=(7, 3)), rng.normal(size=(7, 4)), rng.random((7, 2))
    jacobian = SlopeJacobian(network, SlopeSamples(X, pulls, None, terms))

    def at(move):
        return observed(unflatten(architecture, flatten(network) + move), X, terms).ravel()

    J = np.array([at(move) - at(-move) for move in 1e-4 * np.eye(jacobian.n_parameters)]).T / 2e-4
    np.testing.assert_allclose(jacobian.outputs(), observed(network, X, terms), atol=1e-5)
    np.testing.assert_allclose(jacobian.pull_back(pulls), pulls.ravel() @ J, atol=1e-4)
    gram = complete(jacobian.gram(pulls))
    np.testing.assert_allclose(np.tril(gram), np.tril(J.T * pulls.ravel() @ J), 1e-4, 1e-4)


def test_one_value_and_many_slopes_give_the_integral():
    X = np.linspace(0, 3, 30)[:, None]
    terms = np.eye(2)[[0] + [1] * 29]
    samples = SlopeSamples(X, np.where(terms[:, :1], 2.0, np.cos(X)), None, terms)
    start = reference.random_network(reference.architecture_of([1, 8, 1], "tanh"), FLOAT)
    found = minimise(start, SquaredError(), samples, max_iter=100, n_jobs=1).network
    values = reference.forward(found.architecture, found.parameters, X)
    np.testing.assert_allclose(values, 2 + np.sin(X), atol=1e-4)


def test_unknown_slopes_get_no_rows():
    values = Samples.of(np.array([[1.0, 2], [3, 4]]), np.array([5.0, 6]), np.array([1.0, 2]), FLOAT)
    samples = SlopeSamples.of_gradients(values, np.array([[[7, np.nan]], [[np.nan, 8]]]))
    assert samples.targets[:, 0].tolist() == [5, 6, 7, 8]
    assert samples.inputs[:, 0].tolist() == [1, 3, 1, 3]
    assert samples.terms.argmax(axis=1).tolist() == [0, 0, 1, 2]
    assert samples.weighing_slopes(10).weights.tolist() == [1, 2, 10, 20]
