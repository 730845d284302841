"""Test loss and fit time on real tables, beside CatBoost and RealMLP, with one thread each.

    python benchmarks/accuracy.py FOLDER [--models default fast catboost realmlp] [--workers 2]

FOLDER holds index.json, a Parquet file per table with a `fold` column, and peers.csv. Models train
on folds 1-4 and are tested on fold 0. A peer that is not run takes its loss from peers.csv; times
are compared only between models of the same run.
"""

import argparse
import csv
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")

import numpy as np
import pandas as pd
from shapes import geometric_mean
from sklearn.metrics import log_loss, root_mean_squared_error

import densekit as dk

EFFORTS = ("fast", "default", "best")
PEERS = ("catboost", "realmlp")
PACE = {"fast": 1, "default": 6, "catboost": 7, "best": 25, "realmlp": 30}  # To order the work.
FIELDS = "table", "model", "loss", "seconds", "cpu_seconds", "claimed", "covered", "rows"


def prepare(name, X, training, regression, seed, settings):
    """Return the estimator, and the table as it needs it."""
    text = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    if name in EFFORTS:
        kind = dk.TabularRegressor if regression else dk.TabularClassifier
        return kind(effort=name, random_state=seed, n_jobs=1).set_params(**settings), X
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


def measure(folder, table, name, seed, **settings):
    """`settings` are for densekit's estimators."""
    frame = pd.read_parquet(folder / f"{table['name']}.parquet")
    training, y = frame.pop("fold") > 0, frame.pop(table["target"])
    regression = table["task"] == "regression"
    y = y.to_numpy(float) if regression else y.to_numpy()
    model, X = prepare(name, frame, training, regression, seed, settings)
    started, spent = time.perf_counter(), time.process_time()
    model.fit(X[training], y[training])
    result = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - spent}
    X, y = X[~training], y[~training]
    if regression:
        loss = root_mean_squared_error(y, model.predict(X))
    else:
        loss = log_loss(y, model.predict_proba(X), labels=model.classes_)
    if name in EFFORTS:
        result["claimed"] = model.validation_["score"]
        if regression:
            lower, upper = model.predict_interval(X, 0.9).T
            result["covered"] = int(((lower <= y) & (y <= upper)).sum())
    return {"table": table["name"], "model": name, "loss": loss, "rows": len(y), **result}


def run(options, tables):
    """Yield each result as it ends."""
    jobs = [(table, name) for table in tables for name in options.models]
    jobs.sort(key=lambda job: -PACE[job[1]] * job[0]["rows"])
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(measure, options.folder, *job, options.seed) for job in jobs]
        for future in as_completed(futures):
            yield future.result()


def summarise(results, known):
    losses = results.pivot(index="table", columns="model", values="loss").combine_first(known)
    losses = losses.loc[sorted(set(results["table"]))]
    totals = results.groupby("model")[["seconds", "cpu_seconds"]].sum()
    efforts = [effort for effort in EFFORTS if effort in totals.index]
    peers = [peer for peer in PEERS if peer in losses and losses[peer].notna().all()]
    shown = losses[efforts + peers]
    for effort in efforts if peers else ():
        shown[f"{effort}/{peers[0]}"] = (losses[effort] / losses[peers[0]]).round(3)
    print(f"\n{shown.to_string(float_format='{:.5g}'.format)}\n\n{totals.round(1)}")
    for effort in efforts:
        own = results[results["model"] == effort]
        print(f"\n{effort}:")
        for peer in peers:
            ratios = losses[effort] / losses[peer]
            line = (
                f"  {geometric_mean(ratios):.3f} of {peer}'s loss, lower on {(ratios < 1).sum()} "
                f"of {len(ratios)}, at worst {ratios.max():.3f}"
            )
            if peer in totals.index:
                line += f", in {totals.seconds[effort] / totals.seconds[peer]:.3f} of its time"
            print(line)
        print(f"  own score / test loss: {geometric_mean(own['claimed'] / own['loss']):.3f}")
        if len(bounded := own.dropna(subset="covered")):
            print(f"  90% intervals cover {bounded['covered'].sum() / bounded['rows'].sum():.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=PACE, default=["default"])
    parser.add_argument("--tables", nargs="+", help="names; all by default")
    parser.add_argument("--workers", type=int, default=1, help="fits that run at once")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=os.devnull, help="a CSV file for the results")
    options = parser.parse_args()
    tables = json.loads((options.folder / "index.json").read_text())
    tables = [table for table in tables if table["name"] in (options.tables or [table["name"]])]
    results = []
    with options.out.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, FIELDS)
        writer.writeheader()
        for result in run(options, tables):
            results.append(result)
            writer.writerow(result)
            print("{table:14} {model:9} {loss:11.5g} {seconds:8.1f} s".format(**result), flush=True)
    known = pd.read_csv(options.folder / "peers.csv")
    known = known.pivot(index="table", columns="model", values="value")
    summarise(pd.DataFrame(results, columns=FIELDS).astype({"covered": np.float64}), known)


if __name__ == "__main__":
    main()
