"""Function approximation on one core: units and time in one dimension, and error in several.

float32 exports the classic curve as C, compiles it with gcc and measures the compiled code.

Errors in several dimensions are the largest on 100,000 random points, in standard deviations of f.
The peer is scikit-learn's network of two layers of 24 tanh units, fitted by L-BFGS to 4,096 Sobol
points until it stops by itself. densekit is given a tolerance out of reach, and stops at the limit.
"""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from scipy.stats import gmean, qmc
from sklearn.neural_network import MLPRegressor

import densekit as dk
from benchmarks.approximation.functions import STANDARD, VARIED, classic

TWO_TURNS = (-2 * np.pi, 2 * np.pi)
CURVES = [
    *(("sin(x) + 0.3x", classic, TWO_TURNS, tol, "relu") for tol in (1e-2, 1e-3, 1e-4)),
    ("x²", np.square, (0, 1), 1e-3, "relu"),
    ("|x|", np.abs, (-1, 1), 1e-4, "relu"),
    ("√x", np.sqrt, (0, 1), 1e-4, "relu"),
    ("sin(x) + 0.3x", classic, TWO_TURNS, 1e-9, "tanh"),
]
PEER_ITERATIONS = 10_000
SURFACES = {
    name: (STANDARD | VARIED)[name] for name in ("franke", "ishigami", "borehole", "robot_arm")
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


def compiled(network, x, flags):
    """Return the outputs of the network's C export at the float32 points x."""
    with tempfile.TemporaryDirectory() as name:
        source, driver, library = (Path(name, each) for each in ("curve.c", "run.c", "curve.so"))
        dk.export(network, source)
        driver.write_text(
            '#include "curve.h"\n'
            "void run(int n, float *x, float *y) { while (n--) curve_predict(x++, y++); }\n"
        )
        command = ["gcc", *flags.split(), "-shared", "-fPIC", source, driver, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        y = np.empty_like(x)
        ctypes.CDLL(str(library)).run(len(x), x.ctypes, y.ctypes)
    return y


def float32():
    x, builds = np.linspace(*TWO_TURNS, 1_000_001), ("-O1", "-O3 -march=native")
    print(f"{'kind':5} converged units largest weight  reported  error in C with {builds}")
    for activation in ("relu", "tanh"):
        found, _ = timed(classic, TWO_TURNS, 1e-5, activation=activation, dtype="float32")
        weight = max(abs(layer.weights).max() for layer in found.network.layers)
        outputs = [compiled(found.network, x.astype(np.float32), flags) for flags in builds]
        errors = " ".join(f"{abs(y - classic(x)).max():9.2e}" for y in outputs)
        print(
            f"{activation:5} {found.converged!s:9} {found.width:5} {weight:14.1f} "
            f"{found.max_error:9.2e} {errors}"
        )


def peer(f, low, high, X):
    units = qmc.Sobol(len(low), seed=0).random(4096)
    y = f(low + units * (high - low))
    model = MLPRegressor(
        hidden_layer_sizes=(24, 24),
        activation="tanh",
        solver="lbfgs",
        alpha=0,
        tol=0,
        max_iter=PEER_ITERATIONS,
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


PARTS = "curves", "float32", *SURFACES


def main(
    parts: Annotated[Sequence[str], f"any of {', '.join(PARTS)}"] = PARTS,
    *,
    seconds: Annotated[float, "the limit for each surface"] = 60,
):
    if "curves" in parts:
        curves()
    if "float32" in parts:
        float32()
    if names := [part for part in parts if part in SURFACES]:
        surfaces(names, seconds)
