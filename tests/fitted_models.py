"""One small fitted model of each kind.

Run this file with a new folder to save them there, beside their inputs and predictions.
"""

import sys
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from random_records import random_network
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import densekit as dk
from densekit.formulas import tanh
from densekit.storage import KINDS


def inputs(kind, n_rows=48):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    if not kind.startswith("Tabular"):
        return X
    seconds = 1.7e9 + 86_400 * rng.integers(900, size=n_rows)
    return pl.DataFrame(
        {
            "size": 1e9 + X[:, 0],
            "rooms": np.where(X[:, 1] > 1, np.nan, X[:, 1]),
            "town": rng.choice(["Leeds", "York", "Hull"], n_rows),
            "sold": X[:, 2] > 0,
            "day": (1000 * seconds).astype("M8[ms]"),
        }
    )


@cache
def fitted(kind):
    y = inputs("MLP") @ [2, 1, -1]
    if kind == "Dense":
        return dk.Dense(3, 2, lambda z: z * tanh(z), random_state=0)
    if kind == "MLP":
        return dk.MLP([3, 4, 1], "gelu", random_state=0).fit(inputs(kind), y, epochs=3)
    options = {"effort": "fast"} if kind.startswith("Tabular") else {}
    if kind.startswith("MLP"):
        options = {"hidden_layer_sizes": (4,), "max_iter": 5, "learning_rate_init": 0.1}
    if kind.endswith("Classifier"):
        y = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    with warnings.catch_warnings(action="ignore"):
        return getattr(dk, kind)(random_state=0, **options).fit(inputs(kind), y)


def numbers_from(model, X):
    """Return a classifier's probabilities, and any other model's predictions."""
    return getattr(model, "predict_proba", getattr(model, "predict", model))(X)


def narrowed(model):
    """Swap a tabular model's networks for narrow random ones, to keep its file small."""
    record = model._to_record()
    if record.schema is None:
        return model
    widths, members = [record.n_inputs, 2, record.n_outputs], []
    for seed, member in enumerate(record.members):
        front = member.network.architecture.front
        network = random_network(widths, "silu", seed=seed, front=front, blended=True)
        network.parameters["layer1.bias"][:] = 0.5  # Inside the range that a link may clip to.
        members.append(replace(member, network=network))
    return model._from_record(replace(record, members=tuple(members)))


def with_more_parts():
    """Yield names, models and inputs for the parts of the format that `fitted` does not reach."""
    X, rng = inputs("Tabular", 600), np.random.default_rng(1)
    options = {"effort": "fast", "random_state": 0}
    words = rng.choice(["good", "poor", "quiet", "damp", "bright"], (600, 4))
    X = X.with_columns(
        review=pl.Series(list(map(" ".join, words))), shop=rng.choice(list("ABCDEF"), 600)
    )
    crossed = (X["town"] == "York").to_numpy() ^ X["shop"].is_in(list("ACE")).to_numpy()
    y = 2 * crossed + (words == "good").sum(axis=1) + rng.normal(0, 0.5, 600) > 2
    model = dk.TabularClassifier(text="review", threshold="f1", **options).fit(X, y)
    yield "TabularClassifier-text", narrowed(model), X[:6]
    series = pl.DataFrame({"day": np.arange(120).astype("M8[D]")})
    y = np.arange(120) + rng.normal(size=120)
    model = dk.TabularRegressor(**options).fit(series[:114], y[:114], time="day")
    yield "TabularRegressor-forecast", model, series[114:]
    X = inputs("MLP")
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(StandardScaler(), clone(fitted("MLPRegressor"))).fit(X, X[:, 0])
    yield "Pipeline", model, X[:6]


def save_all(folder):
    folder.mkdir(parents=True)
    plain = [(kind, narrowed(fitted(kind)), inputs(kind, 6)) for kind in KINDS]
    for name, model, X in (*plain, *with_more_parts()):
        dk.save(model, folder / f"{name}.safetensors")
        expected = pl.Series("expected", numbers_from(model, X))
        pl.DataFrame(X).with_columns(expected).write_parquet(folder / f"{name}.parquet")


if __name__ == "__main__":
    save_all(Path(sys.argv[1]))
