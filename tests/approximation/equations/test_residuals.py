import numpy as np
import pytest

from densekit.approximation.equations.problem import Problem
from densekit.approximation.equations.residuals import (
    Candidate,
    Collocation,
    weighted_jacobian,
    weighted_residuals,
)
from densekit.approximation.equations.units import data_rows, equation_rows
from densekit.approximation.smooth.widening import initial
from densekit.formulas import derivative as d
from densekit.formulas import sin
from densekit.formulas.activations import Sine, Tanh
from densekit.spec.architecture import Architecture

X = np.random.default_rng(0).uniform([0, 5], [3, 6], (7, 2))


def equation(x, y, u, v, k):
    return d(u * v, x, y) + k * k * sin(u), d(v, y, y) - x * d(u, x)


@pytest.fixture(params=[Sine(), Tanh()], ids=["sine", "tanh"])
def candidate(request):
    conditions, domain = [({"y": 5}, lambda y, u, k: d(u, y) - k)], {"x": (0, 3), "y": (5, 6)}
    problem = Problem(equation, domain, conditions, ["u", "v"], {"k": 2}, (X, X), ["x"], None)
    network = initial(Architecture.chain([2, 4, 3, 2], request.param), np.random.default_rng(1), 2)
    return Candidate(problem, network, problem.guesses, np.array([1, -2]), np.array([3, 0.5]))


def test_residuals_match_differences_of_the_returned_network(candidate):
    def by(f, axis, step=1e-4):
        move = step * np.eye(2)[axis]
        return lambda X: (f(X + move) - f(X - move)) / (2 * step)

    net = candidate.mlp()
    u, v, product = lambda X: net(X)[:, 0], lambda X: net(X)[:, 1], lambda X: net(X).prod(axis=1)
    first = by(by(product, 0), 1)(X) + 4 * np.sin(u(X))
    second = by(by(v, 1), 1)(X) - X[:, 0] * by(u, 0)(X)
    found = candidate.residuals(candidate.problem.terms[0], X)
    np.testing.assert_allclose(found, [first, second], atol=1e-4)


def test_the_jacobian_matches_differences_of_the_residuals(candidate):
    rng, units = np.random.default_rng(2), np.array([0.7])
    points = [term.region.draw(600, rng) for term in candidate.problem.terms]
    rows = equation_rows(candidate, points) + data_rows(candidate)
    solver = Collocation(candidate, rows, units, 0, 1)
    move = 1e-6 * rng.normal(size=len(solver.point.parameters))
    after, before = (
        weighted_residuals(solver.candidate(solver.point.parameters + each), rows)[:, 0]
        for each in (move, -move)
    )
    found = weighted_jacobian(candidate, rows, units) @ move
    np.testing.assert_allclose(found, (after - before) / 2, rtol=1e-5, atol=1e-13)
