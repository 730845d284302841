"""Times every feature through its public interface, small and large, on one thread.

It is for finding the worst gap: each line should be near its neighbours, and a job a thousand
times larger should cost no more per row.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from timeit import timeit
from typing import Annotated

import numpy as np
import polars as pl
from matplotlib import pyplot
from scipy import sparse

import densekit as dk
from benchmarks.processes import use_cores
from benchmarks.timing import best_seconds
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOSSES

RNG = np.random.default_rng(0)
SIZES, WIDE_SIZES = [50, 120, 90, 7], [784, 512, 512, 10]
DTYPES = "float32", "int8"
MOST_ROWS = 1_000_000
TOLERANCES = 1e-2, 1e-4, 1e-6
PLOTTED_WIDTHS = 10, 1000
Y, DAY = pl.col("y"), pl.col("day").cast(pl.Int32)


def show(label, n_rows, work, rounds=2):
    """With no rounds, the first call is timed: for long work whose kernels are already loaded."""
    seconds = best_seconds({label: work}, rounds)[label] if rounds else timeit(work, number=1)
    times = f"{seconds * 1e3:11.3f} ms{seconds / n_rows * 1e6:11.3f} µs a row"
    print(f"{label:48}{n_rows:>10,} rows{times}", flush=True)


def row_counts(*counts):
    return sorted({min(count, MOST_ROWS) for count in counts})


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def training(folder):
    for n_rows in row_counts(100, 50_000):
        X, y = normal(n_rows, SIZES[0]), RNG.dirichlet(np.ones(SIZES[-1]), n_rows)

        def fit(label, net, X=X, y=y, **options):
            show(f"one epoch, {label}", len(y), partial(net.fit, X, y, epochs=1, **options))

        for name in ACTIVATIONS:
            fit(name, dk.MLP(SIZES, name))
        for name in LOSSES:
            fit(name, dk.MLP(SIZES), loss=name)
        for name in ("adamw", "sgd", "soap", "lbfgs"):
            fit(name, dk.MLP(SIZES), solver=name)
        fit("lm, 10 units", dk.MLP([SIZES[0], 10, SIZES[-1]]), X[:5000], y[:5000], solver="lm")
        fit("clip_norm", dk.MLP(SIZES), clip_norm=1)
        slopes = normal(n_rows, SIZES[-1], SIZES[0])
        for name in ("adam", "soap", "lbfgs"):
            fit(f"tanh, gradients, {name}", dk.MLP(SIZES, "tanh"), gradients=slopes, solver=name)
        small, some = dk.MLP([SIZES[0], 10, SIZES[-1]], "tanh"), (X[:100], y[:100])
        fit("gradients, lm, 10 units", small, *some, gradients=slopes[:100], solver="lm")
        fit("float64", dk.MLP(SIZES, dtype="float64"))
        fit("dropout", dk.MLP(SIZES), dropout=0.1)
        fit("sample weights", dk.MLP(SIZES), sample_weight=np.ones(n_rows))
        fit("early stopping", dk.MLP(SIZES), early_stopping=True)
        fit("no hidden layer", dk.MLP([SIZES[0], SIZES[-1]]), loss="cross_entropy")
        wide = sparse.random_array((n_rows, 2000), density=0.01, format="csr", rng=0)
        fit("sparse, 20 of 2,000 columns", dk.MLP([2000, *SIZES[1:]]), wide)


def networks(folder):
    for n_rows in row_counts(1, 16, 100_000):
        X = normal(n_rows, SIZES[0])
        for name in ACTIVATIONS:
            show(f"net(X), {name}", n_rows, partial(dk.MLP(SIZES, name), X), 5)
        net = dk.MLP(SIZES)
        show("net(X), float64", n_rows, partial(net, X.astype(float)), 5)
        show("net(X), Fortran order", n_rows, partial(net, np.asfortranarray(X)), 5)
        show("net(X), sparse", n_rows, partial(net, sparse.csr_array(X * (X > 1))), 5)
        show("net.jacobian(X)", n_rows, partial(net.jacobian, X), 3)
        show(
            "net.hessian(X), tanh", len(X[:1000]), partial(dk.MLP(SIZES, "tanh").hessian, X[:1000])
        )
        y = normal(n_rows, SIZES[-1])
        show("net.vjp(X, G)", n_rows, partial(net.vjp, X, y), 5)
        show("net.partial_fit(X, y)", n_rows, partial(net.partial_fit, X, y), 5)
        for options in {"solver": "soap"}, {"clip_norm": 1}:
            step = partial(dk.MLP(SIZES).partial_fit, X, y, **options)
            show(f"net.partial_fit(X, y, {options})", n_rows, step, 5)
        step = partial(net.partial_fit, X, output_gradient=y)
        show("net.partial_fit(X, output_gradient=G)", n_rows, step, 5)


def drop_ins(folder):
    for n_rows in row_counts(100, 50_000):
        X = normal(n_rows, SIZES[0])
        for kind, y in ((dk.MLPRegressor, X[:, 0]), (dk.MLPClassifier, X[:, :7].argmax(axis=1))):
            name, model = kind.__name__, kind(hidden_layer_sizes=SIZES[1:-1], max_iter=5)
            show(f"{name}.fit, 5 epochs", n_rows, partial(model.fit, X, y))
            show(f"{name}.partial_fit", n_rows, partial(model.partial_fit, X, y))
            with_soap = kind(hidden_layer_sizes=SIZES[1:-1], max_iter=5, solver="soap")
            show(f"{name}.fit, 5 epochs, soap", n_rows, partial(with_soap.fit, X, y))
            for rows in (X[:1], X):
                show(f"{name}.predict", len(rows), partial(model.predict, rows), 5)


def table(n_rows):
    numbers = normal(n_rows, 10).round(3)
    frame = pl.DataFrame(numbers, [f"x{i}" for i in range(10)]).cast(pl.Float64)
    return frame.with_columns(
        shop=pl.Series([f"shop {i}" for i in range(40)]).gather(RNG.integers(40, size=n_rows)),
        day=pl.Series(RNG.integers(19_000, 20_000, n_rows)).cast(pl.Date),
        y=np.sin(numbers[:, 0]) + numbers[:, 1] * numbers[:, 2] + 0.1 * normal(n_rows),
    )


def reviews(n_rows):
    """Each has twelve words out of 2,000, of which one in five is praise."""
    words = np.array(["".join(letters) for letters in product("bcdfglmprt", "aeiou", repeat=2)])
    chosen = RNG.integers(2000, size=(n_rows, 12))
    text = [" ".join(row) for row in words[chosen].tolist()]
    return pl.DataFrame({"review": text, "y": (chosen < 400).sum(axis=1) > 2})


def fitting(folder):
    regressor = partial(dk.TabularRegressor, effort="fast", random_state=0)
    classifier = partial(dk.TabularClassifier, effort="fast", random_state=0)
    for n_rows in row_counts(500, 5000, 50_000):
        frame = table(n_rows)
        frame.write_parquet(folder / "table.parquet")
        jobs = {
            "a quantity": (regressor(), frame, {}),
            "counts": (regressor(loss="poisson"), frame.with_columns(pl.col("y").abs().ceil()), {}),
            "two quantiles": (regressor(loss="quantile", quantile=[0.1, 0.9]), frame, {}),
            "two classes, by F1": (classifier(threshold="f1"), frame.with_columns(y=Y > 1), {}),
            "five classes": (classifier(), frame.with_columns(y=Y.clip(-2, 2).round()), {}),
            "groups": (regressor(), frame, {"groups": "shop"}),
            "a forecast": (regressor(), frame.with_columns(y=Y + DAY / 100), {"time": "day"}),
            "text": (classifier(), reviews(n_rows), {}),
            "streamed": (regressor(), folder / "table.parquet", {"checkpoint": folder / "state"}),
        }
        for label, (model, source, options) in jobs.items():
            work = partial(model.fit, source, "y", **options)
            show(f"tabular fit at fast, {label}", n_rows, work, int(n_rows == 500))


def serving(folder):
    model = dk.TabularRegressor(random_state=0).fit(table(1000), "y")
    reader = dk.TabularClassifier(effort="fast", random_state=0).fit(reviews(1000), "y")
    for name, fitted, make in (("tabular", model, table), ("text", reader, reviews)):
        show(f"{name} predict, a record", 1, partial(fitted.predict, make(1).row(0, named=True)), 5)
    for n_rows in row_counts(1, 1000, 1_000_000):
        frame, rounds = table(n_rows), 1 if n_rows > 1000 else 5
        show("tabular predict, polars", n_rows, partial(model.predict, frame), rounds)
        show("tabular predict, pandas", n_rows, partial(model.predict, frame.to_pandas()), rounds)
        show("predict_interval", n_rows, partial(model.predict_interval, frame, 0.9), rounds)
        text, some = reviews(min(n_rows, 100_000)), frame[:10_000]
        show("text predict", len(text), partial(reader.predict_proba, text), rounds)
        show("explain", len(some), partial(model.explain, some), rounds)
        records = some.to_dicts()
        show("tabular predict, a list of records", len(some), partial(model.predict, records))


def files(folder):
    model = dk.TabularRegressor(effort="fast", random_state=0).fit(table(1000), "y")
    for name, saved in (("a tabular model", model), ("a million weights", dk.MLP([1000] * 2))):
        show(f"save, {name}", 1, partial(dk.save, saved, folder / "model.safetensors"))
        show(f"load, {name}", 1, partial(dk.load, folder / "model.safetensors"))
        for suffix in ("onnx", "c"):
            path = folder / f"m.{suffix}"
            show(f"export to {suffix}, {name}", 1, partial(dk.export, saved, path))
    formats = {"csv": "csv", "parquet": "parquet", "jsonl": "ndjson", "xlsx": "excel"}
    for suffix, name in formats.items():
        for n_rows in row_counts(1, 1000, 20_000 if suffix == "xlsx" else 1_000_000):
            getattr(table(n_rows), f"write_{name}")(path := folder / f"table.{suffix}")
            show(f"read_table, {suffix}", n_rows, partial(dk.read_table, path))
            show(f"  polars.read_{name}", n_rows, partial(getattr(pl, f"read_{name}"), path))


def conversions(folder):
    for sizes in SIZES, WIDE_SIZES:
        net, name = dk.MLP(sizes), "-".join(map(str, sizes))
        show(f"to_torch, {name}", 1, net.to_torch)
        show(f"from_torch, {name}", 1, partial(dk.MLP.from_torch, net.to_torch()))
        for n_rows, suffix, dtype in product(row_counts(100, 50_000), ("c", "onnx"), DTYPES):
            options = {"dtype": dtype, "calibration": normal(n_rows, sizes[0])}
            work = partial(dk.export, net, folder / f"m.{suffix}", **options)
            show(f"export to {suffix}, {dtype}, {name}", n_rows, work, 1)


def approximation(folder):
    def curve(x):
        return np.sin(x) + 0.3 * x

    def surface(X):
        return np.sin(3 * X[:, 0]) * np.exp(X[:, 1]) + (X[:, 2:] ** 2).sum(axis=1)

    for n_rows in row_counts(10, 1000, 100_000):
        x = RNG.uniform(-6, 6, n_rows)
        show("interpolate", n_rows, partial(dk.interpolate, x, curve(x)))
    for tol in TOLERANCES:
        for name in ("relu", "tanh"):
            work = partial(dk.approximate, curve, (-6, 6), tol, activation=name)
            show(f"approximate a curve to {tol:g}, {name}", 1, work, 1)
        work = partial(dk.approximate, surface, [(0, 1)] * 2, tol)
        show(f"approximate a surface to {tol:g}", 1, work, 1)
    for n_rows in row_counts(30, 300, 3000):
        X, model = RNG.random((n_rows, 4)), dk.SurrogateRegressor(random_state=0)
        show("surrogate fit", n_rows, partial(model.fit, X, surface(X)), int(n_rows == 30))
        for new in (X[:1], RNG.random((10_000, 4))):
            show("surrogate predict", len(new), partial(model.predict, new))
            show("surrogate predict, with spread", len(new), partial(model.predict, new, True))


def plots(folder):
    def draw(plot, *arguments):
        plot(*arguments).savefig(folder / "plot.png")
        pyplot.close("all")

    model = dk.TabularRegressor(effort="fast", random_state=0).fit(table(1000), "y")
    for n_rows in row_counts(10, 2000):
        found = model.explain(table(n_rows))
        show("plots.explanation", n_rows, partial(draw, dk.plots.explanation, found))
        show("plots.importances", n_rows, partial(draw, dk.plots.importances, found))
        show("plots.effect", n_rows, partial(draw, dk.plots.effect, found, "x0"))
    for width in PLOTTED_WIDTHS:
        x = RNG.uniform(-6, 6, 500)
        net = dk.MLP([1, width, 1]).fit(x, np.sin(x))
        for plot in (dk.plots.diagram, dk.plots.ramps, dk.plots.loss_curves):
            show(f"plots.{plot.__name__}, {width} units", 1, partial(draw, plot, net))


def python(*arguments, folder, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    subprocess.run(command, check=True, capture_output=True, cwd=folder, env=environment)


def commands(folder):
    def command(line, n_rows=1, rounds=1, label="", **environment):
        work = partial(python, "-m", "densekit", *line.split(), folder=folder, **environment)
        show(label or f"densekit {line.split()[0]}", n_rows, work, rounds)

    work = partial(python, "-c", "import sklearn.neural_network", folder=folder)
    show("a process that imports sklearn.neural_network", 1, work)
    table(200).write_csv(folder / "small.csv")
    fit = "fit small.csv --target y --out model.safetensors"
    for cache in ("empty", "full"):
        label = f"densekit fit, {cache} kernel cache"
        command(fit, 200, 0, label, DENSEKIT_CACHE_DIR=str(folder / "cache"))
    command(f"{fit} --report report.html", 200, label="densekit fit --report")
    for line in ("--help", "inspect model.safetensors", "export model.safetensors --out m.onnx"):
        command(line)
    command("approximate sin(x)+0.3x --domain 0:6 --out curve.c")
    for n_rows in row_counts(1, 1000, 1_000_000):
        table(n_rows).write_csv(folder / "new.csv")
        command("predict model.safetensors new.csv --out out.csv", n_rows)
        command("evaluate model.safetensors new.csv", n_rows)
        if n_rows <= 1000:
            command("explain model.safetensors new.csv --out out.csv", n_rows)


EVERY = training, networks, drop_ins, fitting, serving, files, conversions
EVERY += approximation, plots, commands
PARTS = {part.__name__: part for part in EVERY}


def main(parts: Annotated[Sequence[str], f"any of {', '.join(PARTS)}"] = tuple(PARTS)):
    use_cores(1)
    warnings.filterwarnings("ignore", "Training ended|Stochastic Optimizer")  # The fits are short.
    with tempfile.TemporaryDirectory() as folder:
        for name in parts:
            PARTS[name](Path(folder))
