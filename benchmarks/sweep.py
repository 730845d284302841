"""Times every feature through its public interface, small and large, on one thread.

It is for finding the worst gap: each line should be near its neighbours, and a job a thousand
times larger should cost no more per row.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from peers import use_cores
from scipy import sparse
from shapes import best_seconds

import densekit as dk
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOSSES

RNG = np.random.default_rng(0)
SIZES = [50, 120, 90, 7]


def show(label, n_rows, work, rounds=2):
    seconds = best_seconds({label: work}, rounds)[label]
    times = f"{seconds * 1e3:11.3f} ms{seconds / n_rows * 1e6:11.3f} µs a row"
    print(f"{label:44}{n_rows:>10,} rows{times}", flush=True)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def training(folder):
    for n_rows in (100, 50_000):
        X, y = normal(n_rows, SIZES[0]), RNG.dirichlet(np.ones(SIZES[-1]), n_rows)

        def fit(label, net, X=X, y=y, **options):
            show(f"one epoch, {label}", len(y), partial(net.fit, X, y, epochs=1, **options))

        for name in ACTIVATIONS:
            fit(name, dk.MLP(SIZES, name))
        for name in LOSSES:
            fit(name, dk.MLP(SIZES), loss=name)
        for name in ("adamw", "sgd", "lbfgs"):
            fit(name, dk.MLP(SIZES), solver=name)
        fit("lm, 10 units", dk.MLP([SIZES[0], 10, SIZES[-1]]), X[:5000], y[:5000], solver="lm")
        fit("float64", dk.MLP(SIZES, dtype="float64"))
        fit("dropout", dk.MLP(SIZES), dropout=0.1)
        fit("sample weights", dk.MLP(SIZES), sample_weight=np.ones(n_rows))
        fit("early stopping", dk.MLP(SIZES), early_stopping=True)
        fit("no hidden layer", dk.MLP([SIZES[0], SIZES[-1]]), loss="cross_entropy")
        wide = sparse.random_array((n_rows, 2000), density=0.01, format="csr", rng=0)
        fit("sparse, 20 of 2,000 columns", dk.MLP([2000, *SIZES[1:]]), wide)


def networks(folder):
    for n_rows in (1, 16, 100_000):
        X = normal(n_rows, SIZES[0])
        for name in ACTIVATIONS:
            show(f"net(X), {name}", n_rows, partial(dk.MLP(SIZES, name), X), 5)
        net = dk.MLP(SIZES)
        show("net(X), float64", n_rows, partial(net, X.astype(float)), 5)
        show("net(X), Fortran order", n_rows, partial(net, np.asfortranarray(X)), 5)
        show("net(X), sparse", n_rows, partial(net, sparse.csr_array(X * (X > 1))), 5)
        show("net.jacobian(X)", n_rows, partial(net.jacobian, X), 3)


def table(n_rows):
    numbers = normal(n_rows, 10).round(3)
    frame = pl.DataFrame(numbers, [f"x{i}" for i in range(10)]).cast(pl.Float64)
    return frame.with_columns(
        shop=pl.Series([f"shop {i}" for i in range(40)]).gather(RNG.integers(40, size=n_rows)),
        day=pl.Series(RNG.integers(19_000, 20_000, n_rows)).cast(pl.Date),
        y=np.sin(numbers[:, 0]) + numbers[:, 1] * numbers[:, 2],
    )


def run(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, **environment})


def tables(folder):
    small, saved = table(1000), folder / "model.safetensors"
    model = dk.TabularRegressor(random_state=0).fit(small.drop("y"), small["y"])
    show("save", 1, partial(dk.save, model, saved))
    show("load", 1, partial(dk.load, saved))
    show(
        "a process that imports sklearn.neural_network",
        1,
        partial(run, "-c", "import sklearn.neural_network"),
    )
    for n_rows in (1, 1000, 1_000_000):
        frame, rounds = table(n_rows), 1 if n_rows > 1000 else 5
        show("tabular predict, polars", n_rows, partial(model.predict, frame), rounds)
        show("tabular predict, pandas", n_rows, partial(model.predict, frame.to_pandas()), rounds)
        frame.write_csv(folder / "new.csv")
        frame.write_parquet(folder / "new.parquet")
        for name in ("new.csv", "new.parquet"):
            show(f"read_table({name})", n_rows, partial(dk.read_table, folder / name), rounds)
        command = (
            "-m",
            "densekit",
            "predict",
            saved,
            folder / "new.csv",
            "--out",
            folder / "out.csv",
        )
        show("densekit predict, whole process", n_rows, partial(run, *command), rounds)


def compiling(folder):
    table(200).write_csv(folder / "small.csv")
    command = (
        "-m",
        "densekit",
        "fit",
        folder / "small.csv",
        "--target",
        "y",
        "--out",
        folder / "m.safetensors",
    )
    for cache in ("empty", "full"):
        start = time.perf_counter()
        run(*command, DENSEKIT_CACHE_DIR=str(folder / "cache"))
        print(f"densekit fit on 200 rows, {cache} cache: {time.perf_counter() - start:.1f} s")


def main():
    parts = {part.__name__: part for part in (training, networks, tables, compiling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    chosen = parser.parse_args().parts or parts
    use_cores(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
