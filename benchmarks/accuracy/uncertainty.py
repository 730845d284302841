"""Intervals, quantiles and totals on the regression tables, with one thread each.

`catboost` trains one model for each quantile. `--known` takes the `--out` files of earlier runs:
CatBoost's losses, or another release's intervals to compare with.
Made-up targets follow the real tables, and `--tables` takes their names too.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import mean_pinball_loss

from benchmarks.accuracy.accuracy import prepare
from benchmarks.options import NOWHERE, ResultsFile, TableFolder, TableNames
from benchmarks.table_folder import read, read_index

COVERAGE = 0.9
LEVELS = 0.1, 0.5, 0.9
TRAINING_ROWS, TEST_ROWS = 2_000, 10_000  # Of a made-up table.


def steps(X, rng):
    """Exact, so that trees make no errors and the student's own are all that count."""
    return 30.0 * (X["grade"] > 12) + 200 * ((X["grade"] > 33) & (X["a"] > 0.4))


def mostly_zero(X, rng):
    return (rng.random(len(X)) < 0.02 + 0.2 * X["a"]) * rng.lognormal(5 + X["b"], 0.7)


def six_orders(X, rng):
    return 10 ** (4 * X["a"] + X["grade"] / 20) * rng.lognormal(0, 0.3, len(X))


MADE_UP = {target.__name__: target for target in (steps, mostly_zero, six_orders)}


def made_up(target, seed):
    """Return X, y and which rows train."""
    rng, count = np.random.default_rng(seed), TRAINING_ROWS + TEST_ROWS
    X = pd.DataFrame(rng.random((count, 3)), columns=[*"abc"])
    X["grade"] = rng.integers(0, 40, count)
    return X, np.asarray(target(X, rng)), np.arange(count) < TRAINING_ROWS


def regression_tables(folder, names, seed):
    for table in read_index(folder, names):
        if table["task"] == "regression":
            yield table["name"], read(folder, table)
    for name, target in MADE_UP.items():
        if not names or name in names:
            yield name, made_up(target, seed)


def intervals(X, y, training, effort, seed):
    """The interval score (Gneiting and Raftery, 2007) is the width, plus a charge for a miss."""
    model, X = prepare(effort, X, training, True, seed, {})
    model.fit(X[training], y[training])
    (lower, upper), truth = model.predict_interval(X[~training], COVERAGE).T, y[~training]
    misses = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    yield "coverage", np.mean(misses == 0)
    yield "interval score", np.mean(upper - lower + 2 / (1 - COVERAGE) * misses)
    yield "total", model.predict(X[training]).sum() / y[training].sum()


def quantiles(X, y, training, effort, seed):
    settings = {"loss": "quantile", "quantile": list(LEVELS)}
    model, X = prepare(effort, X, training, True, seed, settings)
    predicted = model.fit(X[training], y[training]).predict(X[~training])
    for level, own in zip(LEVELS, predicted.T, strict=True):
        yield f"pinball {level}", mean_pinball_loss(y[~training], own, alpha=level)


def catboost(X, y, training, effort, seed):
    for level in LEVELS:
        model, table = prepare("catboost", X, training, True, seed, {})
        model.set_params(loss_function=f"Quantile:alpha={level}").fit(table[training], y[training])
        own = model.predict(table[~training])
        yield f"catboost {level}", mean_pinball_loss(y[~training], own, alpha=level)


MODELS = {model.__name__: model for model in (intervals, quantiles, catboost)}


def summarise(results, known):
    """Print every table's figures, and sum up those of the real ones."""
    print(f"\n{results.to_string(float_format='{:.4g}'.format)}\n")
    results = results.drop(index=list(MADE_UP), errors="ignore")
    if results.empty:
        return
    if "coverage" in results:
        covered, worst = results["coverage"], (results["total"] - 1).abs().max()
        print(f"Coverage: {covered.mean():.1%}, from {covered.min():.1%} to {covered.max():.1%}")
        print(f"Predicted totals are within {worst:.2%} of the training totals")
        if "interval score" in known:
            ratios = (results["interval score"] / known["interval score"]).dropna()
            print(f"Interval score over the earlier run's: {gmean(ratios):.3f}")
    results = results.combine_first(known).loc[results.index]
    for level in LEVELS:
        if {f"pinball {level}", f"catboost {level}"} <= set(results):
            ratios = results[f"pinball {level}"] / results[f"catboost {level}"]
            print(
                f"Pinball loss at {level}: {gmean(ratios):.3f} of CatBoost's, lower on "
                f"{(ratios < 1).sum()} of {len(ratios)}"
            )


def main(
    folder: TableFolder,
    *,
    models: Sequence[Literal[*MODELS]] = tuple(MODELS),
    tables: TableNames = (),
    effort: str = "default",
    seed: int = 0,
    known: Sequence[Path] = (),
    out: ResultsFile = NOWHERE,
):
    rows = {}
    for table, data in regression_tables(folder, tables, seed):
        rows[table] = dict(pair for name in models for pair in MODELS[name](*data, effort, seed))
        pd.DataFrame(rows).T.to_csv(out)
    known = [pd.read_csv(path, index_col=0) for path in known]
    summarise(pd.DataFrame(rows).T, pd.concat([pd.DataFrame(), *known], axis=1))
