"""The time that solver="soap" takes to reach the error of JAX, and the test loss of our Adam.

smooth: JAX trains two hidden layers of 64 for --seconds, with Adam, Muon and SOAP, each at the best
    of three rates, from densekit's initial weights. Its compiling and shuffling are not counted.
    densekit has its defaults, and is timed over the whole call of `fit`.
relu: two hidden layers of 128, on digits and on the tables in --folder, with default settings. The
    target is 1% above Adam's least test loss in a fit of any length, as a mean over three seeds.

All have batches of 128, a cosine schedule and one core. The time to a loss is that of a fit whose
schedule ends there, interpolated between fits of growing length. A star marks the problems on which
SOAP's settings were chosen; for the tables that was without the test fold.
"""

import math
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import densekit as dk
from benchmarks import table_folder
from benchmarks.approximation.functions import STANDARD, UNSEEN, VARIED
from benchmarks.options import TableNames
from benchmarks.processes import use_cores
from benchmarks.timing import best_seconds

BATCH, N_ROWS, N_TEST_ROWS = 128, 20_000, 5000
RATES = 0.003, 0.01, 0.03
TIMED_STEPS, MOST_STEPS = 2048, 200_000  # Of JAX.
SMOOTH_EPOCHS = 1, 2, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256
RELU_EPOCHS = 2, 3, 5, 7, 10, 14, 20, 28, 40, 56, 80
SEEDS = 0, 1, 2
NEARLY = 1.01  # A least loss is partly luck.


def ridges(X):
    """Six waves, each along another direction."""
    directions = np.random.default_rng(0).normal(size=(X.shape[1], 6)) / np.sqrt(X.shape[1])
    return np.sin(2 * X @ directions + np.arange(6)).sum(axis=1)


FUNCTIONS = STANDARD | VARIED | UNSEEN | {"ridges": (ridges, [(-1, 1)] * 50)}
TUNED = {"franke": "tanh", "robot_arm": "silu", "friedman": "silu", "many_inputs": "tanh"}
SET_ASIDE = {"camel": "silu", "hartmann": "tanh", "spring": "tanh", "ridges": "silu"}
TUNED_TABLES, OTHER_TABLES = ("letter", "pol", "california"), ("cpu_act", "bike_sharing")


def standardised(values):
    return ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)).astype(np.float32)


def timed_fits(sizes, activation, X, y, score, solver, lengths):
    """Yield the least time and the mean score of fits of each length. The first one compiles."""
    for epochs in lengths:
        times, scores = [], []
        for seed in SEEDS:
            net, start = dk.MLP(sizes, activation, random_state=seed), time.perf_counter()
            net.fit(X, y, solver=solver, epochs=epochs, batch_size=BATCH, n_jobs=1)
            times.append(time.perf_counter() - start)
            scores.append(score(net))
        yield min(times), np.mean(scores)


def time_to(target, curve):
    """Interpolate the logarithms of the times and the losses. Infinity means never."""
    for number, (seconds, loss) in enumerate(curve):
        if loss <= target:
            if not number:
                return seconds
            earlier, worse = curve[number - 1]
            share = math.log(worse / target) / math.log(worse / loss)
            return earlier * (seconds / earlier) ** share
    return math.inf


def jax_errors(start, X, y, error, seconds):
    """Return the least error of each of JAX's solvers in this time."""
    from benchmarks.approximation.jax_solvers import SOLVERS, fitter

    errors = {}
    for name in SOLVERS:
        fit, n_steps = fitter(name, start, X, y, BATCH, MOST_STEPS), TIMED_STEPS
        for _ in range(2):  # SOAP's early steps take longer, so a short fit would misjudge it.
            taken = best_seconds({name: partial(fit, n_steps, RATES[0])}, rounds=1)[name]
            n_steps = min(math.ceil(n_steps * seconds / taken), MOST_STEPS)
        errors[name] = np.nanmin([error(fit(n_steps, rate)) for rate in RATES])
    return errors


def smooth_problem(name, activation, seconds):
    """Print a line, and return how many times sooner than JAX's best and its Adam we are."""
    function, domain = FUNCTIONS[name]
    points = np.random.default_rng(0).uniform(
        *np.transpose(domain), (N_ROWS + N_TEST_ROWS, len(domain))
    )
    (X, X_test), (y, y_test) = (
        np.split(standardised(values), [N_ROWS]) for values in (points, function(points))
    )

    def error(predict):
        return np.sqrt(np.mean((predict(X_test).ravel() - y_test) ** 2))

    sizes = [len(domain), 64, 64, 1]
    start = dk.MLP(sizes, activation, random_state=0).fit(X, y, epochs=1, learning_rate=1e-12)
    errors, curve = jax_errors(start, X, y, error, seconds), []
    best = min(errors.values())
    for point in timed_fits(sizes, activation, X, y, error, "soap", SMOOTH_EPOCHS):
        curve.append(point)
        if point[1] <= best:
            break
    gains = [seconds / time_to(target, curve) for target in (best, errors["adam"])]
    print(
        f"{name + '*' * (name in TUNED):14}{len(domain):7}",
        *(f"{each:9.2e}" for each in errors.values()),
        *(f"{gain:8.1f}x" for gain in gains),
        flush=True,
    )
    return gains


def smooth(only, seconds):
    columns = "Adam", "Muon", "SOAP", "best", "Adam"
    print(f"{'':22}{f'RMSE of JAX in {seconds:g} s':>29}{'Sooner than its':>20}")
    print(f"{'':14}{'Inputs':>7}", *(f"{column:>9}" for column in columns))
    for label, problems in ("Tuned on", TUNED), ("Set aside", SET_ASIDE):
        chosen = [each for each in problems.items() if not only or each[0] in only]
        if gains := [smooth_problem(*each, seconds) for each in chosen]:
            best, adam = (geometric_mean(each) if all(each) else 0 for each in np.transpose(gains))
            print(f"{label}: {best:.1f}x sooner than JAX's best, {adam:.1f}x than its Adam")


def tables(folder, only):
    """Yield each table's name, inputs, targets and which rows train."""
    if not only or "digits" in only:
        X, y = load_digits(return_X_y=True)
        yield "digits", (X / 16).astype(np.float32), y, np.arange(len(X)) % 5 > 0
    for table in (
        table_folder.read_index(folder, only or TUNED_TABLES + OTHER_TABLES) if folder else ()
    ):
        frame, y, training = table_folder.read(folder, table)
        columns = pd.get_dummies(frame).astype(float)
        X = standardised(columns.fillna(columns.median()).to_numpy()).clip(-5, 5)
        numeric = table["task"] == "regression"
        y = standardised(y) if numeric else np.unique(y, return_inverse=True)[1]
        yield table["name"], X, y, training.to_numpy()


def held_out_loss(X, y, net):
    outputs = net(X).astype(float)
    if y.dtype.kind == "f":
        return np.sqrt(np.mean((outputs[:, 0] - y) ** 2))
    return np.mean(np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(y)), y])


def relu(folder, only):
    columns = "Adam", "SOAP", "Adam", "SOAP", "Sooner"
    print(f"{'':14}{'Least test loss':>20}{'Seconds to Adam’s':>20}")
    print(f"{'':14}", *(f"{column:>9}" for column in columns))
    for name, X, y, training in tables(folder, only):
        sizes = [X.shape[1], 128, 128, 1 if y.dtype.kind == "f" else y.max() + 1]
        job = sizes, "relu", X[training], y[training]
        score = partial(held_out_loss, X[~training], y[~training])
        curves = [list(timed_fits(*job, score, each, RELU_EPOCHS)) for each in ("adam", "soap")]
        least = [min(loss for _, loss in curve) for curve in curves]
        adam, soap = (time_to(NEARLY * least[0], curve) for curve in curves)
        figures = (f"{each:9.4f}" for each in (*least, adam, soap))
        label = name + "*" * (name in TUNED_TABLES)
        print(f"{label:14}", *figures, f"{adam / soap:8.2f}x", flush=True)


def main(
    *,
    parts: Sequence[Literal["smooth", "relu"]] = ("smooth", "relu"),
    folder: Path | None = None,
    only: TableNames = (),
    seconds: float = 1.0,
):
    use_cores(1)
    warnings.simplefilter("ignore", dk.DensekitWarning)  # Some of the fits are meant to be poor.
    if "smooth" in parts:
        smooth(only, seconds)
    if "relu" in parts:
        relu(folder, only)
