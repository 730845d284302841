"""Claims of convergence when evaluations are scarce."""

import itertools

import numpy as np
import pytest

import densekit as dk

LOW, HIGH = np.array([1, 0.1, 200, 0]), np.array([3, 0.5, 400, 2])
DOMAIN = list(zip(LOW, HIGH, strict=True))


def flow(X):
    head, bore, temperature, angle = X.T
    return 100 * np.sqrt(head) * bore**2 * np.exp(-200 / temperature) + np.sin(angle * head)


def approximate(*arguments, **options):
    return dk.approximate(*arguments, **{"n_jobs": 1, "time_limit": None, **options})


def true_error(found):
    corners = list(itertools.product(*DOMAIN))
    X = np.vstack([corners, np.random.default_rng(0).uniform(LOW, HIGH, (20_000, 4))])
    return abs(found.network(X)[:, 0] - flow(X)).max()


@pytest.mark.parametrize(
    ("domain", "activation"), [((0, 3), "relu"), ((0, 3), "tanh"), (DOMAIN, None)]
)
@pytest.mark.slow
def test_the_last_check_is_on_points_that_the_network_never_saw(domain, activation):
    seen = []

    def f(x):
        seen.extend(map(tuple, x.reshape(len(x), -1)))
        return np.sin(x.reshape(len(x), -1)[:, 0] ** 2)

    found = approximate(f, domain, 1e-13, activation=activation, max_evaluations=100)
    assert len(set(seen[3:]) - set(map(tuple, found.points))) >= found.n_checked >= 16
    assert f"on {found.n_checked} fresh points" in found.message


@pytest.mark.slow
def test_a_small_check_that_barely_passes_confirms_nothing():
    error = approximate(flow, DOMAIN, 1e-3, max_evaluations=64).max_error
    found = approximate(flow, DOMAIN, 1.5 * error, max_evaluations=64)
    assert found.max_error < found.tol
    assert not found.converged and "not confirmed" in found.message


def test_a_costly_function_is_left_alone_once_the_tolerance_is_confirmed():
    found = approximate(flow, DOMAIN, 0.3, max_evaluations=1000)
    assert found.converged and true_error(found) < 0.3
    assert found.n_evaluations < 600


@pytest.mark.slow
def test_a_slow_function_keeps_time_for_its_check():
    spent = [0.0]

    def slow(X):
        spent[0] += 0.5 * len(X)
        return flow(X)

    found = approximate(slow, DOMAIN, 1e-6, time_limit=60, _clock=lambda: spent[0])
    assert not found.converged and "time_limit" in found.message
    assert 50 < spent[0] <= 60 and found.n_checked >= 20
    assert true_error(found) < 3 * found.max_error


@pytest.mark.parametrize(
    ("domain", "time_limit", "least_paused"),
    [((0, 3), None, 0), ([(0, 3), (0, 1)], None, 0), ([(0, 3), (0, 1)], 10**6, 1)],
)
def test_a_busy_machine_does_not_change_the_network(domain, time_limit, least_paused):
    def found_with(pause):
        spent, sizes = [0.0], []

        def f(x):
            # Under a time limit, one large call must go through to show that f is quick.
            spent[0] += pause * (sum(size > 1000 for size in sizes) >= least_paused)
            sizes.append(len(x))
            return np.sin(x.reshape(len(x), -1).sum(axis=1))

        return approximate(f, domain, 0.05, time_limit=time_limit, _clock=lambda: spent[0])

    idle, busy = found_with(0), found_with(0.5)
    assert busy.converged and busy.n_checked >= 200_000
    assert (busy.n_evaluations, busy.max_error) == (idle.n_evaluations, idle.max_error)
    np.testing.assert_equal(busy.network(idle.points), idle.network(idle.points))


@pytest.mark.slow
@pytest.mark.parametrize("activation", [None, "tanh"])
def test_few_evaluations_keep_to_the_width_and_the_dtype(activation):
    options = {"max_evaluations": 100, "max_width": 9, "dtype": "float32"}
    found = approximate(flow, DOMAIN, 1e-6, activation=activation, **options)
    assert max(found.network.widths) <= 9 and found.network.dtype == np.float32
    assert found.activation == (activation or "silu") and true_error(found) < 1


def test_ctrl_c_among_few_evaluations_costs_no_more_of_them():
    calls = []

    def f(X):
        calls.append(len(X))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return flow(X)

    found = approximate(f, DOMAIN, 1e-9, max_evaluations=300)
    assert "interrupted" in found.message and len(calls) == 4 and found.n_checked == calls[2]
