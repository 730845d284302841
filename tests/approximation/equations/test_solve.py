import itertools
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import densekit as dk
from densekit.formulas import cos, exp, log, select, sin
from densekit.formulas import derivative as d

LINE, ROD = {"x": (0, 1)}, {"x": (0, 1), "t": (0, 1)}
ENDS = [({"x": 0}, lambda u: u), ({"x": 1}, lambda u: u)]
WARM = {"t": 0}, lambda x, u: u - sin(np.pi * x)
DECAY = lambda x, u: d(u, x) + u, LINE, [({"x": 0}, lambda u: u - 1)]


def solve(*problem, tol=1e-3, **options):
    return dk.solve(*problem, tol=tol, time_limit=None, n_jobs=1, **options)


def solve_briefly(*problem, ticks=600, **options):
    """Each look at the clock takes a second, so the machine's load decides nothing."""
    clock = itertools.count().__next__
    return dk.solve(*problem, **{"tol": 1e-3} | options, time_limit=ticks, n_jobs=1, _clock=clock)


def points_in(domain):
    low, high = np.transpose(list(domain.values()))
    return np.random.default_rng(0).uniform(low, high, (2000, len(low)))


def assert_solves(found, exact, X, tol=1e-3):
    assert found.converged, found.message
    assert (list(found.error_estimates.values()) <= np.asarray(tol)).all()
    assert (abs(found.network(X) - np.atleast_2d(exact(*X.T)).T) <= tol).all()


def heat(x, t, u):
    return d(u, t) - 0.1 * d(u, x, x)


def test_the_heat_equation_gives_an_ordinary_network(tmp_path):
    found, X = solve(heat, ROD, [WARM, *ENDS], tol=1e-4), points_in(ROD)
    assert_solves(found, lambda x, t: np.exp(-0.1 * np.pi**2 * t) * np.sin(np.pi * x), X, 1e-4)
    dk.save(found.network, tmp_path / "heat.dk")
    assert np.array_equal(dk.load(tmp_path / "heat.dk")(X), found.network(X))
    assert pickle.loads(pickle.dumps(found)).message == found.message


def test_residuals_are_in_the_equations_own_units():
    found, X = solve(lambda x, u: 1e6 * (d(u, x) + u), *DECAY[1:]), points_in(LINE)
    expected = 1e6 * (found.network.jacobian(X)[:, 0] + found.network(X))
    np.testing.assert_allclose(found.residuals(X), expected, atol=1e-6)
    assert abs(expected).max() > 1e-2


@pytest.mark.parametrize(("size", "span", "origin"), [(1e-9, 1e-6, 0), (1e8, 1e4, 1e7)])
def test_any_units_will_do(size, span, origin):
    domain, start = {"t": (origin, origin + span)}, lambda t, u: (u - size, d(u, t))
    found = solve(
        lambda t, u: d(u, t, t) + (5 / span) ** 2 * u,
        domain,
        [({"t": origin}, start)],
        tol=1e-3 * size,
    )

    def exact(t):
        return size * np.cos(5 * (t - origin) / span)

    assert_solves(found, exact, points_in(domain), 1e-3 * size)


def test_a_nonlinear_system_meets_a_tolerance_for_each_output():
    def slopes(u, v):
        return u * (1 - v / 1000), v * (u - 1)

    found = solve(
        lambda t, u, v: (d(u, t) - slopes(u, v)[0], d(v, t) - slopes(u, v)[1]),
        {"t": (0, 5)},
        [({"t": 0}, lambda u, v: (u - 2, v - 1000))],
        outputs=["u", "v"],
        tol=[1e-3, 0.1],
    )
    exact = solve_ivp(lambda t, y: slopes(*y), (0, 5), [2, 1000], dense_output=True, rtol=1e-10).sol
    assert_solves(found, exact, points_in({"t": (0, 5)}), [1e-3, 0.1])


def test_periodic_ends_match():
    domain = {"x": (0, 2 * np.pi)}
    found = solve(lambda x, u: d(u, x, x) - u + 5 * cos(2 * x + 1), domain, periodic=["x"])
    assert_solves(found, lambda x: np.cos(2 * x + 1), points_in(domain))


def test_a_disc_takes_a_robin_condition_and_a_mixed_derivative():
    def error(x, y, u):
        return u - exp(x) * sin(y)

    def edge(x, y, u):
        return (e := error(x, y, u)) + x * d(e, x) + y * d(e, y)

    def equation(x, y, u):
        return d(u, x, x) + d(u, y, y) + (d(u, x, y) - exp(x) * cos(y)) / 2

    angles, domain = np.linspace(0, 2 * np.pi, 200), {"x": (-1, 1), "y": (-1, 1)}
    circle, X = np.column_stack([np.cos(angles), np.sin(angles)]), points_in(domain)
    found = solve(equation, domain, [(circle, edge)], inside=lambda x, y: x * x + y * y < 1)
    assert_solves(found, lambda x, y: np.exp(x) * np.sin(y), X[np.hypot(*X.T) < 1])


def test_a_derivative_takes_any_expression_and_may_be_singular_on_a_face():
    ends = [({"x": 0}, lambda x, u: d(u, x)), ({"x": 1}, lambda u: u)]
    found = solve(lambda x, u: d(x * d(u, x), x) / x + 4, LINE, ends)
    assert_solves(found, lambda x: 1 - x**2, points_in(LINE))


def test_a_logarithm_of_the_output_is_kept_finite():
    found = solve(lambda x, u: d(u, x) + u * log(u), LINE, [({"x": 0}, lambda u: u - 0.1)])
    assert_solves(found, lambda x: 0.1 ** np.exp(-x), points_in(LINE))


def test_an_eigenvalue_needs_no_data():
    conditions = [*ENDS, ({"x": 0}, lambda x, u: d(u, x) - np.pi)]
    found = solve(lambda x, u, k: d(u, x, x) + k * u, LINE, conditions, constants={"k": 7})
    assert_solves(found, lambda x: np.sin(np.pi * x), points_in(LINE))
    assert found.constants["k"] == pytest.approx(np.pi**2, abs=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("tol", [1e-4, 0.05])
def test_growth_from_a_small_seed_is_not_mistaken_for_the_equilibrium(tol):
    """At the loose tolerance, u = 0 has small residuals and all networks agree on it."""
    start = {"x": 0}, lambda u: u - 0.002
    found = solve(lambda x, u: d(u, x) - 12 * u * (1 - u), LINE, [start], tol=tol)
    assert_solves(found, lambda x: 1 / (1 + 499 * np.exp(-12 * x)), points_in(LINE), tol)


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        pytest.param((lambda x, u: d(u, x) - 1, LINE), id="no condition"),
        pytest.param((lambda x, u: d(u, x, x) + np.pi**2 * u, LINE, ENDS), id="any amplitude"),
        pytest.param((heat, ROD, [WARM, ENDS[0]]), id="no right end"),
        pytest.param((lambda x, t, u: d(u, t) + 0.1 * d(u, x), ROD, [WARM]), id="no inflow"),
    ],
)
def test_too_few_conditions_are_suspected(problem):
    found = solve(*problem)
    assert not found.converged and 'too few conditions: "u"' in found.message


@pytest.mark.slow
def test_a_missing_face_is_noticed_in_five_dimensions():
    def laplace(u, **coordinates):
        return sum(d(u, x, x) for name, x in coordinates.items())

    cube = dict.fromkeys("abcef", (0, 1))
    faces = [({name: end}, lambda a, b, u: u - a * b) for name in cube for end in (0, 1)]
    assert "too few conditions" in solve(laplace, cube, faces[1:], tol=1e-2).message
    assert_solves(
        solve(laplace, cube, faces, tol=1e-2), lambda a, b, *_: a * b, points_in(cube), 1e-2
    )


@pytest.mark.slow
def test_a_relaxation_oscillator_is_followed_through_its_jumps():
    def force(u, v):
        return 3 * (1 - u * u) * v - u

    times, start = {"t": (0, 10)}, lambda t, u: (u - 2, d(u, t))
    found = solve(lambda t, u: d(u, t, t) - force(u, d(u, t)), times, [({"t": 0}, start)], tol=1e-2)
    exact = solve_ivp(lambda t, y: (y[1], force(*y)), (0, 10), [2, 0], dense_output=True, rtol=1e-9)
    assert_solves(found, lambda t: exact.sol(t)[0], points_in(times), 1e-2)


@pytest.mark.slow
def test_an_epidemic_grows_from_one_case_that_is_far_below_the_tolerance():
    def slopes(s, i):
        return -s * i / 2e4, s * i / 2e4 - i / 5

    found = solve(
        lambda t, s, i: (d(s, t) - slopes(s, i)[0], d(i, t) - slopes(s, i)[1]),
        days := {"t": (0, 100)},
        [({"t": 0}, lambda s, i: (s - 9999, i - 1))],
        outputs=["s", "i"],
        tol=10,
    )
    exact = solve_ivp(lambda t, y: slopes(*y), (0, 100), [9999, 1], dense_output=True, rtol=1e-9)
    assert_solves(found, exact.sol, points_in(days), 10)


@pytest.mark.slow
def test_only_the_free_output_is_named():
    found = solve(lambda x, u, p: (d(u, x) + u, d(p, x) - u), *DECAY[1:], outputs=["u", "p"])
    assert not found.converged and 'too few conditions: "p" can' in found.message


@pytest.mark.slow
@pytest.mark.parametrize("end", [1.0, np.exp(-1) + 0.01])
def test_contradictory_conditions_are_suspected(end):
    found = solve_briefly(*DECAY[:2], [*DECAY[2], ({"x": 1}, lambda u: u - end)])
    assert not found.converged and "may contradict" in found.message


def test_the_time_limit_returns_the_best_so_far():
    found, X = solve_briefly(*DECAY, tol=1e-12, ticks=40), points_in(LINE)
    assert not found.converged and "time ran out" in found.message
    assert abs(found.network(X) - np.exp(-X)).max() < 1e-2


def test_the_shortest_time_still_gives_a_network():
    found = dk.solve(*DECAY, tol=1e-6, time_limit=1e-9)
    assert not found.converged and found.error_estimate == np.inf
    assert found.network([[0.5]]).shape == (1, 1)


def test_ctrl_c_returns_the_best_so_far():
    rounds, X = [], points_in(LINE)

    def interrupt(best):
        rounds.append(best)
        if len(rounds) == 2:
            raise KeyboardInterrupt

    found = solve(*DECAY, tol=1e-12, _on_round=interrupt)
    assert not found.converged and "interrupted" in found.message
    assert abs(found.network(X) - np.exp(-X)).max() < 1e-3


def test_a_seed_gives_the_same_network():
    first, same, other = (solve(*DECAY, random_state=s).network([[0.3]]) for s in (1, 1, 2))
    assert first == same != other


def test_progress_goes_to_standard_error_on_request(capsys):
    solve(*DECAY)
    assert "network" not in "".join(capsys.readouterr())
    solve(*DECAY, verbose=True)
    assert "network 2, width" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"equation": lambda x, u: d(u, x, x, x)}, "equation: .*third derivative of u"),
        ({"equation": lambda x, u: d(x * d(u, x, x), x)}, "third derivative"),
        ({"equation": lambda x, u: d(select(x < 0.5, 1, 10) * d(u, x), x)}, "miss a jump"),
        (
            {"equation": lambda x, u, T: d(u, x) - select(x < T, 1, 0), "constants": {"T": 0.5}},
            '"T", which no formula uses outside a comparison',
        ),
        ({"equation": lambda x, w: d(w, x)}, 'unknown name "w"'),
        ({"equation": lambda u: d(u, x)}, 'unknown name "x".*parameters'),  # noqa: F821
        ({"equation": lambda x, u: u - np.sin(x)}, "equation .*not NumPy's"),
        ({"equation": lambda x, u: d(u, x) == 1}, "should be zero"),
        ({"equation": lambda x, u: d(u, x, 2)}, "2 is not a variable"),
        ({"equation": lambda x, u: u - log(x - 0.5)}, "equation is not finite at x = "),
        ({"conditions": [({"x": 2}, lambda u: u)]}, r"conditions\[0\] is outside.* x = 2"),
        ({"conditions": [([[-1.0]], lambda u: u)]}, r"conditions\[0\] is outside.* x = -1"),
        ({"conditions": [({"y": 0}, lambda u: u)]}, '"y", which is not a coordinate'),
        ({"conditions": [({"x": (0, 1)}, lambda u: u)]}, "one finite number"),
        ({"conditions": [({"x": 0}, 1.0)]}, "1.0 is not a function"),
        ({"conditions": {"x": 0}}, "list of pairs"),
        ({"inside": lambda x: x > 0.5}, r"conditions\[0\] is outside"),
        ({"inside": lambda x: x > 2}, "inside is false"),
        ({"inside": lambda x: x}, "inside: .*comparison"),
        ({"domain": (0, 1)}, "Name each range"),
        ({"domain": {"x": (1, 0)}}, "low < high"),
        ({"outputs": ["u", "x"]}, "each name once"),
        ({"periodic": ["t"]}, 'periodic .*"t"'),
        ({"constants": ["k"]}, "Give guesses"),
        ({"constants": {"k": np.nan}}, "finite number"),
        ({"constants": {"k": 1.0}}, 'constants has "k", which no formula uses'),
        ({"data": ([0.5, 0.6], [1.0])}, "data's Y has shape"),
        ({"data": ([1.5], [1.0])}, "data's X is outside"),
        ({"tol": 0}, "tol=0"),
        ({"tol": [1e-3, 1e-3]}, "one for each"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = dict(zip(["equation", "domain", "conditions"], DECAY, strict=True), tol=1e-3)
    with pytest.raises(dk.DensekitError, match=message):
        dk.solve(**arguments | change)
