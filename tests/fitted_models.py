"""One small fitted model of each kind.

Run this file with a new folder to save them there, beside their inputs and predictions.
"""

import json
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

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
    options = {"effort": "fast"}
    if kind.startswith("MLP"):
        options = {"hidden_layer_sizes": (4,), "max_iter": 5, "learning_rate_init": 0.1}
    if kind.endswith("Classifier"):
        y = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    with warnings.catch_warnings(action="ignore"):
        return getattr(dk, kind)(random_state=0, **options).fit(inputs(kind), y)


def numbers_from(model, X):
    """Return a classifier's probabilities, and any other model's predictions."""
    return getattr(model, "predict_proba", getattr(model, "predict", model))(X)


def save_all(folder):
    folder.mkdir(parents=True)
    for kind in KINDS:
        dk.save(fitted(kind), folder / f"{kind}.safetensors")
        pl.DataFrame(inputs(kind, 6)).write_parquet(folder / f"{kind}.parquet")
    expected = {kind: numbers_from(fitted(kind), inputs(kind, 6)).tolist() for kind in KINDS}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    save_all(Path(sys.argv[1]))
