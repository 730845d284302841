import numpy as np
import pytest
from numpy.testing import assert_allclose

from densekit import MLP
from densekit.engine.samples import Samples
from densekit.errors import DivergenceError
from densekit.formulas.losses import LOSSES
from densekit.training.driver import Ending
from densekit.training.lbfgs import minimise

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((500, 5)), rng.standard_normal((500, 2))
WEIGHTS = rng.uniform(0, 2, 500)


def solve(sizes, rows=X, **options):
    network = MLP(sizes, "tanh", dtype="float64", random_state=0)._network()
    samples = Samples.of(rows, Y, WEIGHTS, network.dtype)
    return minimise(network, LOSSES["squared_error"], samples, **options)


def loss_of(network):
    errors = MLP._from_network(network)(X) - Y
    return np.average(0.5 * (errors**2).sum(axis=1), weights=WEIGHTS)


def test_a_linear_network_reaches_the_weighted_ridge_solution():
    found = solve([5, 2], alpha=30, tol=1e-9, least_gain=0)
    design = np.column_stack([X, np.ones(500)])
    penalty = np.diag([30] * 5 + [0])
    expected = np.linalg.solve(design.T * WEIGHTS @ design + penalty, design.T * WEIGHTS @ Y)
    assert_allclose(np.vstack(list(found.network.parameters.values())), expected, atol=1e-7)


def test_running_out_of_iterations_is_reported():
    found = solve([5, 20, 2], max_iter=7)
    assert len(found.losses) == 8
    assert "LIMIT" in found.message
    assert found.losses[-1] == pytest.approx(loss_of(found.network))


def test_ctrl_c_keeps_the_best_so_far():
    calls = iter(range(8))

    def interrupt(network, loss):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    found = solve([5, 20, 2], on_step=interrupt)
    assert found.ending is Ending.INTERRUPTED
    assert found.losses[0] > found.losses[-1] == pytest.approx(loss_of(found.network))


def test_a_spent_time_limit_returns_the_start():
    found = solve([5, 20, 2], time_limit=0)
    assert found.ending is Ending.OUT_OF_TIME
    assert found.losses == [pytest.approx(loss_of(found.network))]


def test_a_start_that_overflows_is_an_error():
    with pytest.raises(DivergenceError, match="scale them"):
        solve([5, 2], X * 1e300)
