"""Learning from text: test loss beside skrub's default pipeline, speed, and growth with length.

The folder's peers.csv has skrub's losses. All on one thread.
"""

import time
import tracemalloc
from collections.abc import Sequence
from timeit import repeat
from typing import Literal

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import densekit as dk
from benchmarks.accuracy.accuracy import EFFORTS, measure
from benchmarks.options import TableFolder
from benchmarks.table_folder import read_index

PARTS = "accuracy", "speed", "scaling", "sparse"


def compare_losses(folder, tables, effort):
    peers = pd.read_csv(folder / "peers.csv").set_index(["model", "table"])["value"]["skrub"]
    ratios = []
    for table in tables:
        result = measure(folder, table, effort, seed=0)
        ratios.append(result["loss"] / peers[table["name"]])
        line = "{table:18} loss {loss:9.4g}, claimed {claimed:9.4g}, {seconds:5.1f} s"
        print(f"{line.format(**result)}, {ratios[-1]:.3f} of skrub's loss", flush=True)
    print(f"Geometric mean {gmean(ratios):.3f}, at worst {max(ratios):.3f}")


def longest_text(folder, tables):
    """Return the texts, labels and training mask of the classification with the most text."""
    candidates = []
    for table in tables:
        if table["task"] != "regression":
            frame = pd.read_parquet(folder / f"{table['name']}.parquet")
            candidates.append(
                (frame[table["text_columns"][0]], frame[table["target"]], frame.fold > 0)
            )
    return max(candidates, key=lambda each: each[0].str.len().sum())


def classifier(effort):
    return dk.TabularClassifier(effort=effort, random_state=0, n_jobs=1)


def compare_speed(texts, y, training):
    """The peer only hashes words and their pairs, with no runs of characters and no model."""
    model = classifier("fast").fit(texts[training].to_frame(), y[training])
    peer, frame = HashingVectorizer(ngram_range=(1, 2)), texts.to_frame()
    cells, record = texts.tolist(), {texts.name: texts.iloc[len(texts) // 2]}
    for name, number, n_rows, own, other in (
        ("one record", 200, 1, lambda: model.predict_proba(record), list(record.values())),
        ("in bulk", 1, len(cells), lambda: model.predict_proba(frame), cells),
    ):
        ours, theirs = (
            1e6 * min(repeat(call, number=number, repeat=3)) / number / n_rows
            for call in (own, lambda other=other: peer.transform(other))
        )
        print(f"{name}: {ours:.1f} µs a row, and HashingVectorizer {theirs:.1f} µs")


def grow_texts(texts, y):
    """Each text is followed by others of its class, up to 100 times the length."""
    texts, y = texts[:2000], y[:2000]
    classifier("fast").fit(texts[:300].to_frame(), y[:300])
    for copies in 1, 10, 100:
        others = [texts.groupby(y).transform(lambda t, n=n: np.roll(t, n)) for n in range(copies)]
        frame = pd.DataFrame({"text": [" ".join(row) for row in zip(*others, strict=True)]})
        tracemalloc.start()
        started = time.process_time()
        classifier("fast").fit(frame, y)
        seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = frame.text.str.len().sum()
        print(f"{size / 1e6:5.1f} million characters: {seconds:.1f} s, {peak / 1e6:.0f} MB")


def compare_sparse(texts, y, training, effort):
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    X, new = vectoriser.fit_transform(texts[training]), vectoriser.transform(texts[~training])
    peer = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, scoring="neg_log_loss", max_iter=300)
    for model in classifier(effort), peer:
        started = time.process_time()
        model.fit(X, y[training])
        seconds = time.process_time() - started
        loss = log_loss(y[~training], model.predict_proba(new))
        print(f"{type(model).__name__} on {X.shape}: log loss {loss:.4f} in {seconds:.1f} s")


def main(
    folder: TableFolder,
    *,
    parts: Sequence[Literal[*PARTS]] = PARTS,
    effort: Literal[*EFFORTS] = "default",
):
    tables = read_index(folder)
    texts, y, training = longest_text(folder, tables)
    if "accuracy" in parts:
        compare_losses(folder, tables, effort)
    if "speed" in parts:
        compare_speed(texts, y, training)
    if "scaling" in parts:
        grow_texts(texts, y)
    if "sparse" in parts:
        compare_sparse(texts, y, training, effort)
