"""Test functions for surrogates, each with its domain. They map (n, inputs) to (n,)."""

import numpy as np
from scipy.special import ndtr

PI = np.pi


def classic(x):
    return np.sin(x) + 0.3 * x


def borehole(X):
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    spread = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (spread * radius**2 * conductivity) + upper / lower
    return 2 * PI * upper * (upper_head - lower_head) / (spread * resistance)


def wing_weight(X):
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loading = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loading + area * paint


def piston(X):
    mass, area, volume, spring, pressure, ambient, gas = X.T
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * PI * np.sqrt(mass / (spring + area**2 * energy / swept**2))


def otl_circuit(X):
    base1, base2, feedback, collector1, collector2, gain = X.T
    bias, load = 12 * base2 / (base1 + base2), gain * (collector2 + 9)
    total = (bias + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector1
    return total / (load + feedback)


def ishigami(X):
    x, y, z = X.T
    return np.sin(x) + 7 * np.sin(y) ** 2 + 0.1 * z**4 * np.sin(x)


def friedman(X):
    a, b, c, d, e = X.T[:5]
    return 10 * np.sin(PI * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def franke(X):
    x, y = 9 * X.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def branin(X):
    x, y = X.T
    valley = y - 5.1 * x**2 / (4 * PI**2) + 5 * x / PI - 6
    return valley**2 + 10 * (1 - 1 / (8 * PI)) * np.cos(x) + 10


def robot_arm(X):
    angles, lengths = X[:, :4].cumsum(axis=1), X[:, 4:]
    return abs((lengths * np.exp(1j * angles)).sum(axis=1))


def rosenbrock(X):
    return (100 * (X[:, 1:] - X[:, :-1] ** 2) ** 2 + (1 - X[:, :-1]) ** 2).sum(axis=1)


def sobol_g(X):
    importance = np.array([0, 1, 4.5, 9, 99])
    return ((abs(4 * X - 2) + importance) / (1 + importance)).prod(axis=1)


def bumps(X):
    """Four Gaussian peaks of different shapes."""
    rng = np.random.default_rng(0)
    centres, sharpness = rng.random((4, X.shape[1])), rng.uniform(0.5, 12, (4, X.shape[1]))
    return np.exp(-(sharpness * (X[:, None] - centres) ** 2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


def resonance(X):
    """The gain of a damped oscillator."""
    mass, spring, damping, frequency = X.T
    return 1 / np.hypot(spring - mass * frequency**2, damping * frequency)


def cantilever(X):
    width, depth, modulus, sideways, downwards = X.T
    return 4e6 / (modulus * width * depth) * np.hypot(downwards / depth**2, sideways / width**2)


def reactor(X):
    """The yield of B in A → B → C, with Arrhenius rates."""
    temperature, duration, feed = X.T
    first, second = 4e6 * np.exp(-5500 / temperature), 3e8 * np.exp(-7800 / temperature)
    left = np.exp(-first * duration) - np.exp(-second * duration)
    return feed * first / (second - first) * left


def front(X):
    """A curved shock."""
    x, y, z = X.T
    return np.tanh(8 * (x - 0.5 * y**2 + 0.2 * z)) + 0.5 * y * z


def many_inputs(X):
    """Twenty inputs whose effects fall off geometrically."""
    weights = 0.7 ** np.arange(X.shape[1])
    return X**2 @ weights + np.exp(X @ weights[::-1] / 2) + X[:, 0] * X[:, 3]


def random_field(X):
    """Close to a draw from a Gaussian process, which is then the best possible model."""
    rng = np.random.default_rng(0)
    frequencies = rng.normal(size=(X.shape[1], 300))
    return np.cos(X @ frequencies + rng.uniform(0, 2 * PI, 300)) @ rng.normal(size=300)


def hartmann(X):
    """Hartmann's function of three inputs."""
    sharpness = np.array([[3, 10, 30], [0.1, 10, 35]] * 2)
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    distances = (sharpness * (X[:, None] - np.multiply(centres, 1e-4)) ** 2).sum(axis=2)
    return -np.exp(-distances) @ [1, 1.2, 3, 3.2]


def camel(X):
    x, y = X.T
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + 4 * (y**2 - 1) * y**2


def curved(X):
    """Dette and Pepelyshev's function of eight inputs."""
    a, b, c = X.T[:3]
    tail = np.log1p(X[:, 2:].cumsum(axis=1))[:, 1:] @ np.arange(4, 9)
    bowls = 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2
    return bowls + 16 * np.sqrt(c + 1) * (2 * c - 1) ** 2 + tail


def ackley(X):
    ripples = np.exp(np.cos(2 * PI * X).mean(axis=1))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((X**2).mean(axis=1))) - ripples


def call_option(X):
    """The price by Black and Scholes, for a strike of 100."""
    spot, volatility, years, rate = X.T
    spread = volatility * np.sqrt(years)
    upper = (np.log(spot / 100) + rate * years) / spread + spread / 2
    return spot * ndtr(upper) - 100 * np.exp(-rate * years) * ndtr(upper - spread)


def spring(X):
    """Where a damped mass is, some time after its release."""
    mass, stiffness, damping, time, start = X.T
    decay = damping / (2 * mass)
    return start * np.exp(-decay * time) * np.cos(np.sqrt(stiffness / mass - decay**2) * time)


def styblinski_tang(X):
    return (X**4 - 16 * X**2 + 5 * X).sum(axis=1) / 2


def oscillatory(X):
    """Genz's wave, with a second one across it."""
    frequencies = np.linspace(0.3, 2, X.shape[1])
    return np.cos(X @ frequencies) + np.sin(X @ frequencies[::-1]) / 2


def product_peak(X):
    """Genz's peak."""
    sharpness = np.linspace(1, 3, X.shape[1])
    return (1 / (1 + (sharpness * (X - 0.4)) ** 2)).prod(axis=1)


def box(low, high):
    return list(zip(low, high, strict=True))


# Six functions that the literature on computer experiments commonly uses.
STANDARD = {
    "borehole": (
        borehole,
        box(
            [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
            [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
        ),
    ),
    "wing_weight": (
        wing_weight,
        box(
            [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
            [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
        ),
    ),
    "piston": (
        piston,
        box([30, 0.005, 0.002, 1000, 90_000, 290, 340], [60, 0.02, 0.01, 5000, 110_000, 296, 360]),
    ),
    "otl_circuit": (otl_circuit, box([50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300])),
    "ishigami": (ishigami, [(-PI, PI)] * 3),
    "friedman": (friedman, [(0, 1)] * 10),
}
# Peaks, kinks, shocks, valleys and many inputs.
VARIED = {
    "franke": (franke, [(0, 1)] * 2),
    "branin": (branin, [(-5, 10), (0, 15)]),
    "robot_arm": (robot_arm, [(0, 2 * PI)] * 4 + [(0, 1)] * 4),
    "rosenbrock": (rosenbrock, [(-2, 2)] * 4),
    "sobol_g": (sobol_g, [(0, 1)] * 5),
    "bumps": (bumps, [(0, 1)] * 5),
    "resonance": (resonance, [(0.8, 1.2), (0.8, 1.2), (0.2, 0.6), (0.2, 2)]),
    "cantilever": (cantilever, [(1, 4), (1, 4), (2.5e7, 3.3e7), (300, 700), (700, 1300)]),
    "reactor": (reactor, [(320, 420), (0.1, 10), (0.5, 2)]),
    "front": (front, [(-1, 1)] * 3),
    "many_inputs": (many_inputs, [(-1, 1)] * 20),
    "random_field": (random_field, [(-1, 1)] * 4),
}
# These took no part in choosing the surrogate's settings.
UNSEEN = {
    "hartmann": (hartmann, [(0, 1)] * 3),
    "camel": (camel, [(-2, 2), (-1, 1)]),
    "curved": (curved, [(0, 1)] * 8),
    "ackley": (ackley, [(-1.5, 1.5)] * 4),
    "call_option": (call_option, [(60, 140), (0.1, 0.6), (0.05, 2), (0, 0.08)]),
    "spring": (spring, [(1, 2), (2, 6), (0.1, 0.8), (0, 5), (-1, 1)]),
}
