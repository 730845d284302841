"""How a tabular fit's time and peak memory grow with the rows. Each fit has its own process."""

import resource
import sys
import time
from collections.abc import Sequence

import numpy as np

import densekit as dk
from benchmarks.processes import apart

NOISE = 0.5


def table(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] > 0.5) + rng.normal(0, NOISE, n_rows)
    return X, y


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(n_rows, n_columns, effort, threads):
    # Imports and machine code are the constant, and the table itself is the user's.
    dk.TabularRegressor(effort="fast", n_jobs=1).fit(*table(50, n_columns, 0))
    X, y = table(n_rows, n_columns, 0)
    model = dk.TabularRegressor(effort=effort, n_jobs=threads, random_state=0)
    before, started = peak_megabytes(), time.process_time()
    model.fit(X, y)
    seconds, grown = time.process_time() - started, peak_megabytes() - before
    X, y = table(20_000, n_columns, 1)
    error = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    return seconds, grown, n_rows * model.record_.n_inputs * 4 / 1e6, error / NOISE


def main(
    *,
    rows: Sequence[int] = (10_000, 100_000, 1_000_000),
    columns: int = 30,
    effort: str = "default",
    threads: int = 1,
):
    print("      rows  CPU seconds  x previous  added MB  encoded MB  error / noise")
    previous = np.nan
    for n_rows in rows:
        seconds, grown, encoded, error = apart(measure, n_rows, columns, effort, threads)
        sizes = f"{grown:9.0f} {encoded:11.0f} {error:14.3f}"
        print(f"{n_rows:10,} {seconds:12.1f} {seconds / previous:11.1f} {sizes}", flush=True)
        previous = seconds
