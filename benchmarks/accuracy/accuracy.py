"""Test loss and fit time on real tables, beside CatBoost and RealMLP, with one thread each.

Models train on folds 1-4 and are tested on fold 0. A peer that is not run takes its loss from
peers.csv. Times are CPU seconds, and are compared only between models of the same run.
"""

import csv
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import as_completed
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.metrics import f1_score, log_loss, root_mean_squared_error

import densekit as dk
from benchmarks.options import NOWHERE, ResultsFile, TableFolder, TableNames
from benchmarks.processes import process_pool
from benchmarks.table_folder import read, read_index

EFFORTS = ("fast", "default", "best")
PEERS = ("catboost", "realmlp")
PACE = {"fast": 1, "default": 3, "catboost": 7, "best": 25, "realmlp": 30}  # To order the work.
FIELDS = "table", "model", "loss", "seconds", "claimed", "networks", "covered", "f1", "claimed_f1"


def prepare(name, X, training, regression, seed, settings):
    """Return the estimator, and the table as it needs it."""
    text = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    if name in EFFORTS:
        kind = dk.TabularRegressor if regression else dk.TabularClassifier
        return kind(effort=name, random_state=seed, n_jobs=1).set_params(**settings), X
    dates = list(X.select_dtypes("datetime"))
    X, text = X.astype(dict.fromkeys(dates, "int64")), [c for c in text if c not in dates]
    X = X.fillna(dict.fromkeys(text, "missing"))
    if name == "catboost":
        import catboost

        kind = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
        quiet = {"verbose": False, "allow_writing_files": False}
        return kind(cat_features=text, random_seed=seed, thread_count=1, **quiet), X
    import pytabkit

    X = X.fillna(X[training].median(numeric_only=True)).astype(dict.fromkeys(text, "category"))
    options = {"random_state": seed, "n_threads": 1, "device": "cpu", "verbosity": 0}
    if regression:
        return pytabkit.RealMLP_TD_Regressor(**options), X
    fair = {"val_metric_name": "cross_entropy", "use_ls": False}
    return pytabkit.RealMLP_TD_Classifier(**options, **fair), X


def measure(folder, table, name, seed, tuning=False, **settings):
    """`settings` are for densekit's estimators."""
    frame, y, training = read(folder, table, tuning)
    regression = table["task"] == "regression"
    if name in EFFORTS and table["task"] == "binary":
        settings["threshold"] = "f1"  # It leaves the probabilities as they are.
    model, X = prepare(name, frame, training, regression, seed, settings)
    if name in EFFORTS:  # Loading the machine code is no more part of a fit than an import is.
        some = np.flatnonzero(training)[:: max(training.sum() // 250, 1)]
        with warnings.catch_warnings(action="ignore"):
            clone(model).set_params(effort="fast").fit(X.iloc[some], y[some])
    clock = time.perf_counter if "device" in settings else time.process_time
    started = clock()
    model.fit(X[training], y[training])
    result = {"table": table["name"], "model": name, "seconds": clock() - started}
    if regression:
        result["loss"] = root_mean_squared_error(y[~training], model.predict(X[~training]))
    else:
        chances = model.predict_proba(X[~training])
        result["loss"] = log_loss(y[~training], chances, labels=model.classes_)
    if name in EFFORTS:
        result |= promises(model, table["task"], X[~training], y[~training], y[training])
    return result


def promises(model, task, X, y, training_y):
    """What the teacher's held-out rows promised, beside what the model does on the test rows."""
    found = {"claimed": model.validation_["score"], "networks": len(model.record_.members)}
    if task == "regression":
        lower, upper = model.predict_interval(X, 0.9).T
        found["covered"] = np.mean((lower <= y) & (y <= upper))
    if task == "binary":
        place = model.record_.target.positive
        positive, chances = model.classes_[place], model.held_out_predictions_[:, place]
        held = ~np.isnan(chances)
        called = chances[held] > model.threshold_
        found["claimed_f1"] = f1_score(training_y[held] == positive, called)
        found["f1"] = f1_score(y == positive, model.predict(X) == positive)
    return found


def run(folder, tables, models, workers, seed, tuning):
    """Yield each result as it ends."""
    jobs = [(table, name) for table in tables for name in models]
    jobs.sort(key=lambda job: -PACE[job[1]] * job[0]["rows"])
    with process_pool(workers) as pool:
        futures = [pool.submit(measure, folder, *job, seed, tuning) for job in jobs]
        for future in as_completed(futures):
            yield future.result()


def summarise(results, known):
    losses = results.pivot(index="table", columns="model", values="loss").combine_first(known)
    losses = losses.loc[sorted(set(results["table"]))]
    seconds = results.pivot(index="table", columns="model", values="seconds")
    efforts = [effort for effort in EFFORTS if effort in seconds]
    peers = [peer for peer in PEERS if peer in losses]
    shown = losses[efforts + peers]
    for effort in efforts if peers else ():
        shown[f"{effort}/{peers[0]}"] = (losses[effort] / losses[peers[0]]).round(3)
    print(f"\n{shown.to_string(float_format='{:.5g}'.format)}\n\n{seconds.sum().round(1)}")
    for effort in efforts:
        own = results[results["model"] == effort]
        print(f"\n{effort}:")
        for peer in peers:
            print(f"  loss over {peer}'s: {compared(losses[effort], losses[peer])}")
            if peer in seconds:
                ratio = gmean(seconds[effort] / seconds[peer])
                print(f"  time over {peer}'s: {ratio:.3f}")
        print(f"  one network on {(own['networks'] == 1).sum()} of {len(own)}")
        print(f"  own score over test loss: median {(own['claimed'] / own['loss']).median():.3f}")
        print(f"  90% intervals cover {own['covered'].mean():.1%}")
        print(f"  F1: {own['claimed_f1'].mean():.3f} held out, {own['f1'].mean():.3f} in the test")


def compared(losses, others):
    ratios = (losses / others).dropna()
    return (
        f"median {ratios.median():.3f}, lower on {(ratios < 1).sum()} of {len(ratios)}, at worst "
        f"{ratios.max():.3f}, geometric mean {gmean(ratios):.3f}"
    )


def main(
    folder: TableFolder,
    *,
    models: Sequence[Literal[*PACE]] = ("default",),
    tables: TableNames = (),
    workers: Annotated[int, "fits that run at once"] = 1,
    tuning: Annotated[bool, "train on folds 2-4, test on fold 1"] = False,
    seed: int = 0,
    out: ResultsFile = NOWHERE,
):
    results = []
    with out.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, FIELDS)
        writer.writeheader()
        for result in run(folder, read_index(folder, tables), models, workers, seed, tuning):
            results.append(result)
            writer.writerow(result)
            print("{table:14} {model:9} {loss:11.5g} {seconds:8.1f} s".format(**result), flush=True)
    known = pd.read_csv(folder / "peers.csv")
    known = known.pivot(index="table", columns="model", values="value")
    summarise(pd.DataFrame(results, columns=FIELDS), known.iloc[:0, :0] if tuning else known)
