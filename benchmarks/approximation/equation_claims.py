"""Is `converged` true for equations? Runs `solve` on random problems and tests each claim.

Runs go through the families in turn. Each draws its coefficients, and a tolerance between 0.001%
and 10% of the solution's range. Several families amplify a small residual into a large error. The
true error is the largest on 50,000 points, which include corners, edges and faces.
"""

import time
from collections.abc import Sequence
from math import pi

import numpy as np

import densekit as dk
from benchmarks.approximation.equation_problems import ROD, SQUARE, STRIP, integrated, on_faces
from densekit import formulas
from densekit.approximation.measurement import scattered
from densekit.formulas import derivative as d

# A family takes `draw(low, high)`. It returns the exact solution, which takes NumPy or
# `densekit.formulas` before the coordinates, and then the arguments of `solve`.


def growth(draw):
    rate, first = draw(1, 9), draw(1e-4, 1e4)
    start = {"t": 0}, lambda u: u - first

    def equation(t, u):
        return d(u, t) - rate * u

    return lambda m, t: first * m.exp(rate * t), equation, {"t": (0, 1)}, [start]


def logistic(draw):
    first, span = draw(1e-3, 0.3), draw(1e-3, 1e3)

    def equation(t, u):
        return d(u, t) - 12 / span * u * (1 - u)

    def exact(m, t):
        return 1 / (1 + (1 / first - 1) * m.exp(-12 * t / span))

    return exact, equation, {"t": (0, span)}, [({"t": 0}, lambda u: u - first)]


def stiff(draw):
    rate = draw(10, 1000)

    def equation(t, u):
        return d(u, t) + rate * (u - formulas.sin(t)) - formulas.cos(t)

    def exact(m, t):
        return m.sin(t) + m.exp(-rate * t)

    return exact, equation, {"t": (0, 2)}, [({"t": 0}, lambda u: u - 1)]


def layer(draw):
    width = draw(0.005, 0.3)

    def exact(m, x):
        return (1 - m.exp(-x / width)) / (1 - np.exp(-1 / width))

    ends = on_faces({"x": (0, 1)}, lambda x, u: u - x)
    return exact, lambda x, u: width * d(u, x, x) + d(u, x), {"x": (0, 1)}, ends


def resonance(draw):
    k, domain = pi / 2 * (3 - draw(0.003, 0.5)), {"x": (-1, 1)}

    def exact(m, x):
        return (1 - m.cos(k * x) / np.cos(k)) / k**2

    return exact, lambda x, u: d(u, x, x) + k**2 * u - 1, domain, on_faces(domain, lambda u: u)


def pendulum(draw):
    angle, end = draw(0.5, 3), draw(3, 15)
    motion = integrated(lambda u, v: (v, -np.sin(u)), (angle, 0), end)
    start = {"t": 0}, lambda t, u: (u - angle, d(u, t))

    def equation(t, u):
        return d(u, t, t) + formulas.sin(u)

    return lambda m, t: motion(t)[0], equation, {"t": (0, end)}, [start]


def predators(draw):
    prey, ratio = draw(1.2, 4), draw(1e-3, 1e3)

    def slopes(u, v):
        return (u * (1 - v / ratio), v * (u - 1))

    motion = integrated(slopes, (prey, ratio), 7)

    def equation(t, u, v):
        return (d(u, t) - slopes(u, v)[0], d(v, t) - slopes(u, v)[1])

    start = {"t": 0}, lambda u, v: (u - prey, v - ratio)
    return lambda m, t: motion(t), equation, {"t": (0, 7)}, [start], {"outputs": ["u", "v"]}


def advection(draw):
    speed = draw(0.3, 4)

    def exact(m, x, t):
        return m.exp(m.sin(pi * (x - speed * t)))

    start = {"t": 0}, lambda x, t, u: u - exact(formulas, x, t)
    return exact, lambda x, t, u: d(u, t) + speed * d(u, x), STRIP, [start], {"periodic": ["x"]}


def insulated(draw):
    rate, mean = draw(0.01, 1), draw(1, 1000)

    def exact(m, x, t):
        return mean + m.exp(-4 * pi**2 * rate * t) * m.cos(2 * pi * x)

    start = {"t": 0}, lambda x, t, u: u - exact(formulas, x, t)
    ends = on_faces(ROD, lambda x, u: d(u, x), "x")
    return exact, lambda x, t, u: d(u, t) - rate * d(u, x, x), ROD, [start, *ends]


def front(draw):
    viscosity = draw(0.03, 0.3)

    def exact(m, x, t):
        return 0.5 - m.tanh((x - t / 2) / 2 / viscosity)

    def known(x, t, u):
        return u - exact(formulas, x, t)

    def equation(x, t, u):
        return d(u, t) + u * d(u, x) - viscosity * d(u, x, x)

    return exact, equation, STRIP, [({"t": 0}, known), *on_faces(STRIP, known, "x")]


def source(draw):
    radius, centre = draw(0.1, 1), draw(0.1, 0.8)

    def exact(m, x, y):
        return m.exp(-((x - centre) ** 2 + y**2) / radius**2)

    def error(x, y, u):
        return u - exact(formulas, x, y)

    def equation(x, y, u):
        return d(error(x, y, u), x, x) + d(error(x, y, u), y, y)

    return exact, equation, SQUARE, on_faces(SQUARE, error)


def torsion(draw):
    """The second derivatives jump at the corners."""
    load, k = draw(1e-3, 1e3), pi * (np.arange(200)[:, None] + 0.5)

    def exact(m, x, y):
        decay = (np.exp(k * (y - 1)) + np.exp(-k * (y + 1))) / (1 + np.exp(-2 * k))
        return load * ((1 - x**2) / 2 - (2 * np.sin(k) / k**3 * np.cos(k * x) * decay).sum(axis=0))

    def equation(x, y, u):
        return d(u, x, x) + d(u, y, y) + load

    return exact, equation, SQUARE, on_faces(SQUARE, lambda u: u)


FAMILIES = {
    family.__name__: family
    for family in (
        *(growth, logistic, stiff, layer, resonance, pendulum, predators),
        *(advection, insulated, front, source, torsion),
    )
}


def trial(name, seconds, rng):
    """Return whether the run claimed convergence, and its true error over the tolerance."""

    def draw(low, high):
        return low * (high / low) ** rng.random()

    exact, equation, domain, conditions, *options = FAMILIES[name](draw)
    low, high = np.transpose(list(domain.values()))
    X = low + (high - low) * (1 + scattered(50_000, len(low), rng)) / 2
    Y, share = np.atleast_2d(exact(np, *X.T)).T, draw(1e-5, 0.1)
    tol, began = share * np.ptp(Y, axis=0), time.process_time()
    limits = {"time_limit": seconds, "random_state": rng, "n_jobs": 1, "_clock": time.process_time}
    found = dk.solve(equation, domain, conditions, tol=tol, **limits, **dict(*options))
    error = (abs(found.network(X) - Y) / tol).max()
    estimate = max(list(found.error_estimates.values()) / tol)
    print(
        f"{name:10} {share:9.1e} {time.process_time() - began:7.1f} {found.converged!s:>9} "
        f"{estimate:9.3g} {error:9.3g} {'' if found.converged else found.message}",
        flush=True,
    )
    return found.converged, error


def main(*, runs: int = 144, seconds: float = 5.0, seed: int = 0, only: Sequence[str] = ()):
    print("family     tol/range seconds converged  estimate      true (/ tol)")
    names = np.resize(only or list(FAMILIES), runs)
    results = [trial(n, seconds, np.random.default_rng([seed, i])) for i, n in enumerate(names)]
    claims = np.array([ratio for converged, ratio in results if converged])
    print(
        f"{len(claims)} of {runs} runs claimed convergence. Of those, {(claims > 1).sum()} exceed "
        f"tol and {(claims > 2).sum()} twice tol; the worst is {claims.max(initial=0):.2f} tol.\n"
        f"{sum(not converged and ratio <= 1 for converged, ratio in results)} met tol without "
        "claiming it."
    )
