"""Differential equations with exact or reference solutions.

A problem's formulas take `m`, a namespace with `d` (the derivative), `sin`, `cos` and `exp`, so
that densekit and the peer read the same text. Settings were chosen on `TUNING` alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import pi

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import RectBivariateSpline
from scipy.sparse import diags_array

from densekit import formulas
from densekit.fork_safe import cached_property


class Formulas:
    d, sin, cos, exp = formulas.derivative, formulas.sin, formulas.cos, formulas.exp


@dataclass(frozen=True)
class Problem:
    """`statement(m)` gives the equation and the conditions, and `exact` takes each coordinate."""

    statement: Callable
    domain: dict
    exact: Callable
    options: dict = field(default_factory=dict)  # For `solve`.
    truth: dict = field(default_factory=dict)  # The constants of an inverse problem,
    n_measured: int = 0  # its number of points,
    noise: float = 0.0  # and the standard deviation of their noise.

    def points(self, count, rng):
        low, high = np.transpose(list(self.domain.values()))
        X = rng.uniform(low, high, (count, len(low)))
        return X[self.options["inside"](*X.T)] if "inside" in self.options else X

    def values(self, X):
        return np.atleast_2d(self.exact(*X.T)).T

    @cached_property
    def test_set(self):
        X = self.points(10_000, np.random.default_rng(0))
        return X, self.values(X)

    def error(self, predict):
        """Return the relative L2 error of a function of points."""
        X, Y = self.test_set
        return float(np.linalg.norm(predict(X) - Y) / np.linalg.norm(Y))

    def data(self, seed):
        X = self.points(self.n_measured, rng := np.random.default_rng([seed, 1]))
        return X, rng.normal(self.values(X), self.noise)

    def arguments(self, seed=0):
        """Return the arguments of `solve`, but for `tol`."""
        equation, conditions = self.statement(Formulas)
        given = {"equation": equation, "domain": self.domain, "conditions": conditions}
        return given | self.options | ({"data": self.data(seed)} if self.n_measured else {})


def on_faces(domain, formula, names=None):
    return [({name: end}, formula) for name in names or domain for end in domain[name]]


def integrated(slopes, start, end):
    """Return the solution of an initial value problem as a function of time."""
    options = {"method": "DOP853", "rtol": 1e-13, "atol": 1e-13, "dense_output": True}
    return solve_ivp(lambda t, y: slopes(*y), (0, end), start, **options).sol


SQUARE, UNIT_SQUARE = {"x": (-1, 1), "y": (-1, 1)}, {"x": (0, 1), "y": (0, 1)}
STRIP, ROD = {"x": (-1, 1), "t": (0, 1)}, {"x": (0, 1), "t": (0, 1)}
CUBE = dict.fromkeys("abcde", (0, 1))
CHANNEL = {"x": (-0.5, 1), "y": (-0.5, 1.5)}
ANGLES = np.linspace(0, 2 * pi, 400, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
VISCOSITY, DECAY = 0.01 / pi, 10 - np.hypot(10, 2 * pi)  # Of Burgers and of Kovasznay's flow.


def poisson(m):
    def equation(x, y, u):
        return m.d(u, x, x) + m.d(u, y, y) + 2 * pi**2 * m.sin(pi * x) * m.sin(pi * y)

    return equation, on_faces(SQUARE, lambda u: u)


def disc(m):
    def equation(x, y, u):
        return m.d(u, x, x) + m.d(u, y, y) + 8 * m.exp(x) * m.sin(3 * y)

    return equation, [(CIRCLE, lambda x, y, u: u - m.exp(x) * m.sin(3 * y))]


def five_dimensions(m):
    def exact(*xs):
        return sum(m.sin(pi / 2 * x) for x in xs)

    def equation(a, b, c, d, e, u):
        return sum(m.d(u, x, x) for x in (a, b, c, d, e)) + pi**2 / 4 * exact(a, b, c, d, e)

    return equation, on_faces(CUBE, lambda a, b, c, d, e, u: u - exact(a, b, c, d, e))


def heat(m):
    start = {"t": 0}, lambda x, u: u - m.sin(pi * x)
    return lambda x, t, u: m.d(u, t) - 0.4 * m.d(u, x, x), [start, *on_faces(ROD, lambda u: u, "x")]


def wave(m):
    start = {"t": 0}, lambda x, t, u: (u - m.sin(pi * x) - m.sin(2 * pi * x) / 2, m.d(u, t))
    ends = on_faces(ROD, lambda u: u, "x")
    return lambda x, t, u: m.d(u, t, t) - 4 * m.d(u, x, x), [start, *ends]


def exact_wave(x, t):
    return sum(np.sin(n * pi * x) * np.cos(2 * n * pi * t) / n for n in (1, 2))


def helmholtz(m):
    def equation(x, y, u, k=4 * pi):
        return m.d(u, x, x) + m.d(u, y, y) + k**2 * (u + m.sin(k * x) * m.sin(k * y))

    return equation, on_faces(UNIT_SQUARE, lambda u: u)


def burgers(m):
    def equation(x, t, u):
        return m.d(u, t) + u * m.d(u, x) - VISCOSITY * m.d(u, x, x)

    return equation, [
        ({"t": 0}, lambda x, u: u + m.sin(pi * x)),
        *on_faces(STRIP, lambda u: u, "x"),
    ]


def exact_burgers(x, t):
    """The Cole-Hopf integral, by the trapezoidal rule."""
    top = bottom = 0
    for z in np.linspace(-12, 12, 481):
        y = pi * (x - np.sqrt(4 * VISCOSITY * t) * z)
        weight = np.exp(-np.cos(y) / (2 * pi * VISCOSITY) - z * z)
        top, bottom = top - np.sin(y) * weight, bottom + weight
    return top / bottom


def allen_cahn(m):
    def equation(x, t, u):
        return m.d(u, t) - 0.001 * m.d(u, x, x) - 5 * (u - u**3)

    start = {"t": 0}, lambda x, u: u - x**2 * m.cos(pi * x)
    return equation, [start, *on_faces(STRIP, lambda u: u + 1, "x")]


@cache
def allen_cahn_reference():
    """Central differences on 2,000 and 4,000 intervals, with Richardson's extrapolation."""
    t, found = np.linspace(0, 1, 201) ** 2, []
    for n in 2000, 4000:
        x = np.linspace(-1, 1, n + 1)

        def slopes(t, u, n=n):
            return np.pad(0.001 * n * n / 4 * np.diff(u, 2) + 5 * (u - u**3)[1:-1], 1)

        band = diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(n + 1, n + 1))
        options = {"rtol": 1e-10, "atol": 1e-11, "jac_sparsity": band}
        found.append(solve_ivp(slopes, (0, 1), x**2 * np.cos(pi * x), "BDF", t, **options).y)
    return RectBivariateSpline(x[::2], t, (4 * found[1][::2] - found[0]) / 3, kx=5, ky=5).ev


def kovasznay_flow(m, x, y):
    fading = m.exp(DECAY * x)
    u, v = 1 - fading * m.cos(2 * pi * y), DECAY / (2 * pi) * fading * m.sin(2 * pi * y)
    return u, v, (1 - fading**2) / 2


def kovasznay(m):
    def equation(x, y, u, v, p):
        momentum = [
            u * m.d(w, x) + v * m.d(w, y) + m.d(p, z) - (m.d(w, x, x) + m.d(w, y, y)) / 20
            for w, z in ((u, x), (v, y))
        ]
        return *momentum, m.d(u, x) + m.d(v, y)

    def velocity(x, y, u, v):
        return u - kovasznay_flow(m, x, y)[0], v - kovasznay_flow(m, x, y)[1]

    outflow = {"x": 1}, lambda x, y, p: p - kovasznay_flow(m, x, y)[2]
    return equation, [*on_faces(CHANNEL, velocity), outflow]


def oscillator(m):
    """About six periods, lightly damped."""
    start = {"t": 0}, lambda t, u: (u - 1, m.d(u, t))
    return lambda t, u: m.d(u, t, t) + 2 * m.d(u, t) + 1601 * u, [start]


def diffusivity(m):
    def equation(x, t, u, C):
        return m.d(u, t) - C * m.d(u, x, x) + (1 - pi**2) * m.exp(-t) * m.sin(pi * x)

    return equation, [
        ({"t": 0}, lambda x, u: u - m.sin(pi * x)),
        *on_faces(STRIP, lambda u: u, "x"),
    ]


def lorenz_slopes(x, y, z, sigma=10, rho=15, beta=8 / 3):
    return sigma * (y - x), x * (rho - z) - y, x * y - beta * z


def lorenz(m):
    def equation(t, x, y, z, sigma, rho, beta):
        slopes = lorenz_slopes(x, y, z, sigma, rho, beta)
        return [m.d(each, t) - slope for each, slope in zip((x, y, z), slopes, strict=True)]

    return equation, [({"t": 0}, lambda x, y, z: (x + 8, y - 7, z - 27))]


TUNING = {
    "poisson": Problem(poisson, SQUARE, lambda x, y: np.sin(pi * x) * np.sin(pi * y)),
    "five_dimensions": Problem(five_dimensions, CUBE, lambda *x: sum(np.sin(pi / 2 * np.array(x)))),
    "wave": Problem(wave, ROD, exact_wave),
    "burgers": Problem(burgers, STRIP, exact_burgers),
    "oscillator": Problem(
        oscillator, {"t": (0, 1)}, lambda t: np.exp(-t) * (np.cos(40 * t) + np.sin(40 * t) / 40)
    ),
    "diffusivity": Problem(
        diffusivity,
        STRIP,
        lambda x, t: np.exp(-t) * np.sin(pi * x),
        {"constants": {"C": 2.0}},
        {"C": 1.0},
        n_measured=50,
        noise=0.01,
    ),
}
SET_ASIDE = {
    "disc": Problem(
        disc,
        SQUARE,
        lambda x, y: np.exp(x) * np.sin(3 * y),
        {"inside": lambda x, y: x**2 + y**2 < 1},
    ),
    "heat": Problem(heat, ROD, lambda x, t: np.exp(-0.4 * pi**2 * t) * np.sin(pi * x)),
    "helmholtz": Problem(
        helmholtz, UNIT_SQUARE, lambda x, y: np.sin(4 * pi * x) * np.sin(4 * pi * y)
    ),
    "allen_cahn": Problem(allen_cahn, STRIP, lambda x, t: allen_cahn_reference()(x, t)),
    "kovasznay": Problem(
        kovasznay, CHANNEL, lambda x, y: kovasznay_flow(np, x, y), {"outputs": ["u", "v", "p"]}
    ),
    "lorenz": Problem(
        lorenz,
        {"t": (0, 3)},
        lambda t: integrated(lorenz_slopes, (-8, 7, 27), 3)(t),
        {"outputs": ["x", "y", "z"], "constants": dict.fromkeys(["sigma", "rho", "beta"], 1.0)},
        {"sigma": 10, "rho": 15, "beta": 8 / 3},
        n_measured=100,
        noise=0.1,
    ),
}
PROBLEMS = TUNING | SET_ASIDE
