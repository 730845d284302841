"""How exact and how fast `explain` is, beside shap's permutation explainer and CatBoost.

Each model learns a table's first ten columns. The error is the root mean square of the differences
from exact enumeration, over that of the exact values. Times are processor time, on one thread.

shap gets the same model and background, as numbers that need no parsing. It is timed with the most
permutations that still leave its error above that of `explain`, so the ratio is a lower bound.
"""

import time
from collections.abc import Sequence
from math import comb
from typing import Annotated

import numpy as np
import pandas as pd

import densekit as dk
from benchmarks.options import TableFolder
from benchmarks.table_folder import read_index
from densekit.prediction import Predictor
from densekit.prediction.shapley import Explainer
from densekit.tables import Columns, read_columns

TABLES = ("bank_churn", "king_county", "adult")
N_COLUMNS, N_CHECKED, N_TIMED = 10, 12, 300
PERMUTATIONS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)


def timed(function, *arguments, **options):
    started = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - started


def as_matrix(columns):
    return np.array([np.zeros(len(columns)) if x is None else x for x in columns.values], float).T


def matrix_function(predictor, like):
    """Return what `explain` explains, as a function of rows that `as_matrix` gave."""

    def function(matrix):
        pairs = zip(matrix.T, like.values, strict=True)
        values = [None if own is None else x.astype(own.dtype) for x, own in pairs]
        columns = Columns(values, len(matrix), like.schema)
        if predictor.record.kind == "TabularRegressor":
            return predictor.predict(columns)
        return predictor.probabilities(columns)[:, 1]

    return function


def enumerated(function, row, background):
    """Return exact Shapley values, from the mean prediction for every subset of the columns."""
    n = len(row)
    subsets = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)
    mixed = np.where(subsets[:, None], row, background).reshape(-1, n)
    worths, sizes = function(mixed).reshape(2**n, -1).mean(axis=1), subsets.sum(axis=1)
    weights = np.array([1 / (n * comb(n - 1, size)) for size in range(n)])
    without = [np.flatnonzero(~subsets[:, j]) for j in range(n)]
    return [weights[sizes[s]] @ (worths[s + 2**j] - worths[s]) for j, s in enumerate(without)]


def catboost_seconds(X, y, rows, is_regression):
    """Return the time per row of TreeSHAP on CatBoost's default model."""
    import catboost

    texts = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    X, rows = (
        frame.assign(**{name: frame[name].map(str) for name in texts}) for frame in (X, rows)
    )
    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    model = kind(thread_count=1, verbose=0, allow_writing_files=False).fit(X, y, cat_features=texts)
    pool = catboost.Pool(rows, cat_features=texts)
    _, seconds = timed(model.get_feature_importance, pool, type="ShapValues", thread_count=1)
    return seconds / len(rows)


def compare(frame, entry, n_rows, no_catboost):
    import shap

    frame = frame.sample(frac=1, random_state=0)
    X, y = frame.drop(columns=[entry["target"], "fold"]).iloc[:, :N_COLUMNS], frame[entry["target"]]
    new, X, y = X[:N_TIMED], X[N_TIMED:][:n_rows], y[N_TIMED:][:n_rows]
    is_regression = entry["task"] == "regression"
    kind = dk.TabularRegressor if is_regression else dk.TabularClassifier
    model = kind(random_state=0, n_jobs=1).fit(X, y)
    model.explain(new[:1])
    _, seconds = timed(model.explain, new)

    predictor = Predictor(model.record_, 1)
    checked = read_columns(new[:N_CHECKED], model.record_.schema)
    function, rows = matrix_function(predictor, checked), as_matrix(checked)
    # shap weighs all rows alike, so both are given the made-up rows without their weights.
    made = Explainer(predictor).background
    background, found = as_matrix(made), Explainer(predictor, given=[made])(checked)[..., 0]
    exact = np.array([enumerated(function, row, background) for row in rows])

    def error(values):
        return np.linalg.norm(values - exact) / np.linalg.norm(exact)

    own_error = error(found)
    masker = shap.maskers.Independent(background, max_samples=len(background))
    peer = shap.explainers.Permutation(function, masker, seed=0)
    peer(rows[:1], max_evals=2 * N_COLUMNS + 1, silent=True)  # It compiles on its first call.
    trials = []
    for count in PERMUTATIONS:
        result, spent = timed(peer, rows, max_evals=count * (2 * N_COLUMNS + 1), silent=True)
        if trials and error(result.values) <= own_error:
            break
        trials.append((count, error(result.values), spent / len(rows)))
    count, peer_error, peer_seconds = trials[-1]
    trees = np.nan if no_catboost else catboost_seconds(X, y, new, is_regression)
    print(
        f"{entry['name']:14} {own_error:6.2%} {1e3 * seconds / len(new):7.2f} {count:13} "
        f"{peer_error:6.2%} {1e3 * peer_seconds:7.1f} {peer_seconds * len(new) / seconds:6.1f} "
        f"{1e3 * trees:16.2f}",
        flush=True,
    )


def main(
    folder: TableFolder,
    names: Annotated[Sequence[str], "binary or regression tables"] = TABLES,
    *,
    rows: Annotated[int, "to train on"] = 4_000,
    no_catboost: bool = False,
):
    index = {entry["name"]: entry for entry in read_index(folder)}
    print(f"{'':15}{'explain':>14}{'shap':>29}")
    print("table           error  ms/row  permutations  error  ms/row  ratio  CatBoost ms/row")
    for name in names:
        compare(pd.read_parquet(folder / f"{name}.parquet"), index[name], rows, no_catboost)
