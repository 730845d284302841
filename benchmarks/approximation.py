"""Function approximation on one core: units and time in one dimension, and error in several.

Usage: python benchmarks/approximation.py [curves] [franke] [ishigami] [borehole] [--seconds 60]

Errors in several dimensions are the largest on 100,000 random points, in standard deviations of f.
The peer is scikit-learn's network of two layers of 24 tanh units, fitted by L-BFGS to 4,096 Sobol
points until it stops by itself. densekit is given a tolerance out of reach, and stops at the limit.
"""

import argparse
import time

import numpy as np
from scipy.stats import gmean, qmc
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

import densekit as dk


def classic(x):
    return np.sin(x) + 0.3 * x


def franke(X):
    x, y = 9 * X.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def ishigami(X):
    x, y, z = X.T
    return np.sin(x) + 7 * np.sin(y) ** 2 + 0.1 * z**4 * np.sin(x)


def borehole(X):
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    spread = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (spread * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (spread * resistance)


TWO_TURNS = (-2 * np.pi, 2 * np.pi)
CURVES = [
    *(("sin(x) + 0.3x", classic, TWO_TURNS, tol, "relu") for tol in (1e-2, 1e-3, 1e-4)),
    ("x²", np.square, (0, 1), 1e-3, "relu"),
    ("|x|", np.abs, (-1, 1), 1e-4, "relu"),
    ("√x", np.sqrt, (0, 1), 1e-4, "relu"),
    ("sin(x) + 0.3x", classic, TWO_TURNS, 1e-9, "tanh"),
]
BOREHOLE_LOW = [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855]
BOREHOLE_HIGH = [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045]
SURFACES = {
    "franke": (franke, [(0, 1)] * 2),
    "ishigami": (ishigami, [(-np.pi, np.pi)] * 3),
    "borehole": (borehole, list(zip(BOREHOLE_LOW, BOREHOLE_HIGH, strict=True))),
}


def timed(*arguments, **options):
    start = time.perf_counter()
    found = dk.approximate(*arguments, n_jobs=1, **options)
    return found, time.perf_counter() - start


def curves():
    print(f"{'function':14} {'tol':>6} {'kind':>5} {'units':>5} {'error':>9} {'seconds':>7}")
    for name, f, domain, tol, activation in CURVES:
        found, seconds = timed(f, domain, tol, activation=activation)
        x = np.linspace(*domain, 1_000_001)
        error = abs(found.network(x) - f(x)).max()
        print(f"{name:14} {tol:6.0e} {activation:>5} {found.width:5} {error:9.3e} {seconds:7.2f}")


def peer(f, low, high, X):
    units = qmc.Sobol(len(low), seed=0).random(4096)
    y = f(low + units * (high - low))
    model = MLPRegressor(
        hidden_layer_sizes=(24, 24),
        activation="tanh",
        solver="lbfgs",
        alpha=0,
        tol=0,
        max_iter=10_000,
        random_state=0,
    ).fit(2 * units - 1, (y - y.mean()) / y.std())
    return model.predict(2 * (X - low) / (high - low) - 1) * y.std() + y.mean()


def surfaces(names, limit):
    print(
        f"{'function':9} {'sklearn':>8} {'densekit':>8} {'ratio':>7} {'reported':>8} width seconds"
    )
    ratios = []
    for name in names:
        f, domain = SURFACES[name]
        low, high = np.transpose(domain)
        X = np.random.default_rng(1).uniform(low, high, (100_000, len(domain)))
        y = f(X)
        found, seconds = timed(f, domain, 1e-12 * y.std(), time_limit=limit)
        ours, theirs = (
            abs(predicted - y).max() / y.std()
            for predicted in (found.network(X)[:, 0], peer(f, low, high, X))
        )
        ratios.append(theirs / ours)
        print(
            f"{name:9} {theirs:8.1e} {ours:8.1e} {ratios[-1]:7,.0f} "
            f"{found.max_error / y.std():8.1e} {found.width:5} {seconds:7.1f}",
            flush=True,
        )
    print(f"geometric mean of the ratios: {gmean(ratios):,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"curves, or any of {', '.join(SURFACES)}")
    parser.add_argument("--seconds", type=float, default=60, help="the limit for each surface")
    options = parser.parse_args()
    parts = options.parts or ["curves", *SURFACES]
    with threadpool_limits(1):
        if "curves" in parts:
            curves()
        if names := [part for part in parts if part != "curves"]:
            surfaces(names, options.seconds)
