import tracemalloc

import numpy as np
import pytest
import reference
from scipy import sparse

from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOSSES
from densekit.training.driver import Ending, complete
from densekit.training.jacobian import ParameterJacobian, flatten, unflatten
from densekit.training.levenberg import minimise
from densekit.training.normal_equations import normal_equations

SQUARED = LOSSES["squared_error"]
FLOAT = np.dtype(float)


def network_of(sizes, activation="tanh", dtype=FLOAT, **options):
    return reference.random_network(reference.architecture_of(sizes, activation, **options), dtype)


def outputs(network, X):
    return reference.forward(network.architecture, network.parameters, X)


def surface(n_rows, dtype=FLOAT):
    X = np.random.default_rng(0).uniform(-1, 1, (n_rows, 2))
    return Samples.of(X, np.sin(2 * X[:, 0]) * np.exp(X[:, 1]), None, dtype)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("bias", [True, False])
def test_products_with_the_jacobian_match_finite_differences(activation, bias):
    network = network_of([3, 4, 5, 2], activation, last="tanh", bias=bias)
    rng = np.random.default_rng(1)
    X, slopes, curvatures = rng.normal(size=(11, 3)), rng.normal(size=(11, 2)), rng.random((11, 2))
    start = flatten(network)

    def moved(move):
        return outputs(unflatten(network.architecture, start + move), X).ravel()

    J = np.column_stack([(moved(step) - moved(-step)) / 2e-7 for step in 1e-7 * np.eye(len(start))])
    jacobian = ParameterJacobian(network, X, block_rows=4, values_kept=100)
    gram = complete(jacobian.gram(curvatures))
    np.testing.assert_allclose(np.tril(gram), np.tril(J.T * curvatures.ravel() @ J), atol=1e-6)
    np.testing.assert_allclose(jacobian.pull_back(slopes), J.T @ slopes.ravel(), atol=1e-6)


# Above 400 rows and parameters, another routine factorises the matrix.
@pytest.mark.parametrize(("n_rows", "width"), [(7, 5), (60, 5), (410, 90), (460, 90)])
def test_both_forms_of_the_normal_equations_match_the_explicit_matrix(n_rows, width):
    network, rng = network_of([3, width, 1]), np.random.default_rng(2)
    X, slopes = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_rows, 1))
    curvatures, (added, pull) = rng.random((n_rows, 1)), rng.random((2, 5 * width + 1))
    J = np.array([ParameterJacobian(network, X).pull_back(row[:, None]) for row in np.eye(n_rows)])
    matrix = J.T @ (curvatures * J) + np.diag(added)

    equations = complete(normal_equations(ParameterJacobian(network, X), curvatures))
    assert equations.factorise(added)
    solution = np.linalg.solve(matrix, J.T @ slopes[:, 0] + pull)
    np.testing.assert_allclose(equations.solve(slopes, pull), solution)
    np.testing.assert_allclose(equations.determined(), 1 - added * np.linalg.inv(matrix).diagonal())
    assert equations.log_determinant() == pytest.approx(np.linalg.slogdet(matrix / added)[1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_linear_model_reaches_the_weighted_ridge_solution(form):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(50, 4)), rng.normal(size=(50, 3)), rng.random(50)
    samples = Samples.of(form(X), y, weights, FLOAT)
    found = minimise(network_of([4, 3]), SQUARED, samples, alpha=2.0)
    A = np.column_stack([X, np.ones(50)])
    exact = np.linalg.solve(A.T * weights @ A + np.diag([2, 2, 2, 2, 0]), A.T * weights @ y)
    assert not found.message
    np.testing.assert_allclose(flatten(found.network), exact.ravel(), atol=1e-7)


def test_a_smooth_surface_is_fitted_to_five_digits():
    samples = surface(500)
    found = minimise(network_of([2, 8, 8, 1]), SQUARED, samples, max_iter=100)
    assert abs(outputs(found.network, samples.inputs) - samples.targets).max() < 3e-5
    assert (np.diff(found.losses) < 0).all()
    assert (len(found.losses), found.message) == (100, "the loss was still falling")


@pytest.mark.parametrize("name", sorted(LOSSES.keys() - {"cross_entropy"}))
def test_every_loss_falls_as_far_as_a_general_optimiser_takes_it(name):
    from scipy.optimize import minimize

    rng, loss, network = np.random.default_rng(0), LOSSES[name], network_of([2, 1])
    X, y = rng.normal(size=(60, 2)), reference.targets_for(loss, 60, 1, rng)

    def objective(vector):
        parameters = unflatten(network.architecture, vector).parameters
        return reference.objective(network.architecture, parameters, loss, X, y, alpha=0.1)

    found = minimise(network, loss, Samples.of(X, y, None, FLOAT), alpha=0.1)
    assert found.losses[-1] == pytest.approx(objective(flatten(found.network)))
    assert found.losses[-1] < minimize(objective, np.zeros(3), method="Powell").fun + 1e-4


def test_a_float32_network_stays_float32_and_is_left_as_it_was():
    network = network_of([2, 4, 1], dtype=np.float32)
    before = flatten(network)
    found = minimise(network, SQUARED, surface(50, network.dtype), tol=0.5)
    assert not found.message and found.network.dtype == np.float32
    assert (flatten(network) == before).all()


def test_ctrl_c_keeps_the_best_so_far():
    seen = []

    def interrupt(network, loss):
        seen.append(flatten(network))
        if len(seen) == 3:
            raise KeyboardInterrupt

    found = minimise(network_of([2, 4, 1]), SQUARED, surface(50), on_step=interrupt)
    assert found.ending is Ending.INTERRUPTED
    assert (flatten(found.network) == seen[-1]).all()


def test_the_time_limit_ends_the_fit():
    found = minimise(network_of([2, 4, 1]), SQUARED, surface(50), time_limit=1e-9)
    assert found.ending is Ending.OUT_OF_TIME


def test_memory_stays_far_below_rows_times_parameters():
    network, samples = network_of([2, 16, 16, 1]), surface(50_000)
    tracemalloc.start()
    minimise(network, SQUARED, samples, max_iter=1, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(samples) * network.architecture.n_parameters / 3


def test_what_the_solver_cannot_do_is_refused():
    with pytest.raises(InputError, match=r"8,000 parameters.*10,501"):
        minimise(network_of([2, 100, 100, 1]), SQUARED, surface(5))
    with pytest.raises(InputError, match="cross_entropy"):
        minimise(network_of([2, 3]), LOSSES["cross_entropy"], surface(5))
