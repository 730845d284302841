"""Times MLPClassifier and MLPRegressor beside scikit-learn's, on one thread.

Both sides get the same arguments and data, and every timing is of the whole public call.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import gmean
from sklearn import neural_network
from sklearn.datasets import load_digits, load_iris

import densekit
from benchmarks.options import RandomShapes
from benchmarks.shapes import SHAPES, chosen_shapes
from benchmarks.timing import seconds_per_call

EPOCH_FLOPS = 8e9
MOST_STEPS = 300  # In an epoch.
MANY_ROWS, SPARSE_COLUMNS = 1_000_000, 50_000
PARTS = "float32", "float64", "row", "others"


def pair(name, **options):
    """Return scikit-learn's model and densekit's. Neither stops early."""
    options = {"random_state": 0, "n_iter_no_change": np.inf, **options}
    return getattr(neural_network, name)(**options), getattr(densekit, name)(**options, n_jobs=1)


def compare(label, models, work, calls=1, rounds=3):
    """Print both sides' time for `work(model)`, and return the ratio."""
    contenders = {side: partial(work, model) for side, model in enumerate(models)}
    theirs, ours = seconds_per_call(contenders, calls, rounds).values()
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
    print(f"{f'fit {dtype}, geometric mean':72}{gmean(ratios):9.1f}x\n")


def other_fits():
    X, y = load_digits(return_X_y=True)
    models = pair("MLPClassifier", solver="lbfgs", max_iter=40)
    compare_fits("lbfgs, 1,797 x 64", models, X / 16, y)
    iris = load_iris(return_X_y=True)
    compare_fits("lbfgs, 150 rows", pair("MLPClassifier", solver="lbfgs", max_iter=100), *iris)
    compare_fits("adam, 150 rows", pair("MLPClassifier"), *iris)
    models = pair("MLPRegressor", early_stopping=True)
    compare_fits("adam, 150 rows, early stopping", models, *iris)
    wide = sparse.random_array((1000, SPARSE_COLUMNS), density=0.01, format="csr", rng=0)
    models = pair("MLPClassifier", max_iter=2)
    compare_fits(f"sparse, 1,000 x {SPARSE_COLUMNS:,}, 1% dense", models, wide, y[:1000])


def predictions():
    shape = SHAPES[1]
    X, scores = shape.data(MANY_ROWS, np.float64)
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
    compare(f"predict, {MANY_ROWS:,} rows", models, lambda model: model.predict(X), rounds=2)


def one_row(shapes, dtype):
    ratios = []
    for shape in shapes:
        n_classes = max(shape.sizes[-1], 2)
        X, y = shape.data(n_classes, dtype)[0], np.arange(n_classes)
        models = pair("MLPClassifier", hidden_layer_sizes=shape.sizes[1:-1], max_iter=1)
        models = [model.fit(X, y) for model in models]
        label, row = f"predict_proba, 1 row, {dtype}, {shape.name}", X[:1]
        ratios.append(compare(label, models, lambda m, row=row: m.predict_proba(row), 200, 10))
    print(f"{f'predict_proba, 1 row, {dtype}, geometric mean':72}{gmean(ratios):9.1f}x\n")


def main(
    parts: Annotated[Sequence[str], f"any of {', '.join(PARTS)}"] = PARTS,
    *,
    random: RandomShapes = 0,
    epochs: Annotated[int, "in each fit of a shape"] = 20,
):
    shapes = chosen_shapes(random, seed=0)
    work = {
        "float32": lambda: fit_shapes(shapes, "float32", epochs),
        "float64": lambda: fit_shapes(shapes, "float64", epochs),
        "row": lambda: [one_row(shapes, dtype) for dtype in ("float32", "float64")],
        "others": lambda: (other_fits(), predictions()),
    }
    warnings.simplefilter("ignore")
    print(f"{'milliseconds':44}{'scikit-learn':>14}{'densekit':>14}{'ratio':>10}")
    for name in parts:
        work[name]()
