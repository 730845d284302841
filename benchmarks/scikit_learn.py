"""Times MLPClassifier and MLPRegressor beside scikit-learn's, on one thread.

    python benchmarks/scikit_learn.py [float32] [float64] [row] [others] [--random N] [--epochs N]

Both sides get the same arguments and data, and every timing is of the whole public call.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from shapes import SHAPES, best_seconds, geometric_mean, random_shapes
from sklearn import neural_network
from sklearn.datasets import load_digits, load_iris
from threadpoolctl import threadpool_limits

import densekit

EPOCH_FLOPS = 8e9
MOST_STEPS = 300  # In an epoch.


def pair(name, **options):
    """Return scikit-learn's model and densekit's. Neither stops early."""
    options = {"random_state": 0, "n_iter_no_change": np.inf, **options}
    return getattr(neural_network, name)(**options), getattr(densekit, name)(**options, n_jobs=1)


def compare(label, models, work, calls=1, rounds=3):
    """Print both sides' time for `work(model)`, and return the ratio."""

    def repeat(model):
        for _ in range(calls):
            work(model)

    contenders = {side: partial(repeat, model) for side, model in enumerate(models)}
    theirs, ours = (seconds / calls for seconds in best_seconds(contenders, rounds).values())
    print(f"{label:44}{theirs * 1e3:14.4f}{ours * 1e3:14.4f}{theirs / ours:9.1f}x", flush=True)
    return theirs / ours


def compare_fits(label, models, X, y):
    return compare(label, models, lambda model: model.fit(X, y))


def fit_shapes(shapes, dtype, epochs):
    ratios = []
    for shape in shapes:
        steps = np.clip(EPOCH_FLOPS / shape.step_flops, 2, MOST_STEPS)
        X, y = shape.data(int(steps) * shape.batch, dtype)
        models = pair(
            "MLPRegressor",
            hidden_layer_sizes=shape.sizes[1:-1],
            batch_size=shape.batch,
            max_iter=epochs,
        )
        ratios.append(compare_fits(f"fit {dtype}, {shape.name}", models, X, y.squeeze()))
    print(f"{f'fit {dtype}, geometric mean':72}{geometric_mean(ratios):9.1f}x\n")


def other_fits():
    X, y = load_digits(return_X_y=True)
    models = pair("MLPClassifier", solver="lbfgs", max_iter=40)
    compare_fits("lbfgs, 1,797 x 64", models, X / 16, y)
    iris = load_iris(return_X_y=True)
    compare_fits("lbfgs, 150 rows", pair("MLPClassifier", solver="lbfgs", max_iter=100), *iris)
    compare_fits("adam, 150 rows", pair("MLPClassifier"), *iris)
    models = pair("MLPRegressor", early_stopping=True)
    compare_fits("adam, 150 rows, early stopping", models, *iris)
    wide = sparse.random_array((1000, 50_000), density=0.01, format="csr", rng=0)
    models = pair("MLPClassifier", max_iter=2)
    compare_fits("sparse, 1,000 x 50,000, 1% dense", models, wide, y[:1000])


def predictions():
    shape = SHAPES[1]
    X, scores = shape.data(1_000_000, np.float64)
    y, row = scores.argmax(axis=1), X[:1]

    def fitted(X, y):
        return [model.fit(X[:500], y[:500]) for model in pair("MLPClassifier", max_iter=1)]

    quick = partial(compare, calls=200, rounds=10)
    models = fitted(X, y)
    quick("partial_fit, 1 row", models, lambda model: model.partial_fit(row, y[:1]), calls=50)
    quick("predict, 1 row", models, lambda model: model.predict(row))
    quick("predict_proba, 1 row, two classes", fitted(X, y % 2), lambda m: m.predict_proba(row))
    frame = pd.DataFrame(X[:500]).add_prefix("x")
    first = frame[:1]
    quick("predict_proba, 1 row of a frame", fitted(frame, y), lambda m: m.predict_proba(first))
    compare("predict, 1,000,000 rows", models, lambda model: model.predict(X), rounds=2)


def one_row(shapes, dtype):
    ratios = []
    for shape in shapes:
        n_classes = max(shape.sizes[-1], 2)
        X, y = shape.data(n_classes, dtype)[0], np.arange(n_classes)
        models = pair("MLPClassifier", hidden_layer_sizes=shape.sizes[1:-1], max_iter=1)
        models = [model.fit(X, y) for model in models]
        label, row = f"predict_proba, 1 row, {dtype}, {shape.name}", X[:1]
        ratios.append(compare(label, models, lambda m, row=row: m.predict_proba(row), 200, 10))
    print(f"{f'predict_proba, 1 row, {dtype}, geometric mean':72}{geometric_mean(ratios):9.1f}x\n")


def main():
    parts = {
        "float32": lambda shapes: fit_shapes(shapes, "float32", arguments.epochs),
        "float64": lambda shapes: fit_shapes(shapes, "float64", arguments.epochs),
        "row": lambda shapes: [one_row(shapes, dtype) for dtype in ("float32", "float64")],
        "others": lambda shapes: (other_fits(), predictions()),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument("--random", type=int, metavar="N", help="draw N awkward shapes instead")
    parser.add_argument("--epochs", type=int, default=20, help="in each fit of a shape")
    arguments = parser.parse_args()
    shapes = list(random_shapes(arguments.random, seed=0)) if arguments.random else SHAPES
    warnings.simplefilter("ignore")
    print(f"{'milliseconds':44}{'scikit-learn':>14}{'densekit':>14}{'ratio':>10}")
    with threadpool_limits(1):
        for name in arguments.parts or parts:
            parts[name](shapes)


if __name__ == "__main__":
    main()
