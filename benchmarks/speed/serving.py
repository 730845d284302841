"""Prediction speed and file size on real tables, beside CatBoost at its defaults, on one thread.

Both models train on folds 1-4, and are kept in the folder --models so that a second run fits
nothing. The long frame repeats fold 0's rows in random order. Each library gets a record in the
form that it takes most quickly: a dictionary for densekit and a list for CatBoost.
"""

import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.stats import gmean

import densekit as dk
from benchmarks.accuracy.accuracy import prepare
from benchmarks.options import TableFolder, TableNames
from benchmarks.table_folder import read, read_index
from benchmarks.timing import best_seconds

N_ROWS, N_SINGLE_ROWS = 100_000, 100
CASES = "100,000 rows", "one-row frame", "one record"


def fitted(name, folder, table, models):
    """Return the model as it loads from its file, that file's size, and fold 0 as it needs it."""
    (X, y, training), regression = read(folder, table), table["task"] == "regression"
    model, X = prepare(name, X, training, regression, 0, {})
    is_own = name == "default"
    path = models / f"{table['name']}.{'safetensors' if is_own else 'cbm'}"
    if not path.exists():
        model.fit(X[training], y[training])
        dk.save(model, path) if is_own else model.save_model(str(path))
    model = dk.load(path).set_params(n_jobs=1) if is_own else model.load_model(str(path))
    predict = model.predict if regression else model.predict_proba
    predict = predict if is_own else partial(predict, thread_count=1)
    return predict, path.stat().st_size, X[~training]


def jobs(predict, X, as_record):
    """Return a function for each case."""
    rows = np.random.default_rng(0).integers(len(X), size=N_ROWS)
    long = X.iloc[rows].reset_index(drop=True)
    frames = [long.iloc[[row]] for row in range(N_SINGLE_ROWS)]
    records = list(map(as_record, long.head(N_SINGLE_ROWS).to_dict("records")))
    return (
        lambda: predict(long),
        lambda: list(map(predict, frames)),
        lambda: list(map(predict, records)),
    )


def measure(table, own, peer, rounds):
    """Print densekit's times and size, and return the ratios to CatBoost's."""
    (predict, size, X), (peer_predict, peer_size, peer_X) = own, peer
    pairs = zip(
        jobs(predict, X, dict),
        jobs(peer_predict, peer_X, lambda record: list(record.values())),
        strict=True,
    )
    ratios, line = {}, f"{table['name']:18} {X.shape[1]:5}"
    for case, (job, peer_job) in zip(CASES, pairs, strict=True):
        seconds = best_seconds({"own": job, "peer": peer_job}, rounds)
        ratios[case] = seconds["peer"] / seconds["own"]
        factor, unit = (1e3, "ms") if case == CASES[0] else (1e6 / N_SINGLE_ROWS, "µs")
        line += f" {factor * seconds['own']:8.1f} {unit} {ratios[case]:5.1f}x"
    ratios["file"] = size / peer_size
    print(f"{line} {size / 1e3:7.0f} kB {ratios['file']:6.2f}", flush=True)
    return ratios


def main(
    folder: TableFolder,
    *,
    models: Annotated[Path, "a folder for the fitted models"],
    tables: TableNames = (),
    rounds: int = 3,
    fit_only: bool = False,
):
    models.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", dk.DensekitWarning)
    print(f"{'table':16} columns {CASES[0]:>18} {CASES[1]:>18} {CASES[2]:>18} {'file':>17}")
    results = []
    for table in read_index(folder, tables):
        own, peer = (fitted(name, folder, table, models) for name in ("default", "catboost"))
        if not fit_only:
            results.append(measure(table, own, peer, rounds))
    for case, ratios in pd.DataFrame(results).items():
        print(
            f"{case}: geometric mean {gmean(ratios):.2f}, median {ratios.median():.2f}, "
            f"from {ratios.min():.2f} to {ratios.max():.2f}"
        )
