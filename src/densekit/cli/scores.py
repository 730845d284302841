"""A model's scores on known targets, beside those of the best constant guess."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import metrics

from densekit.cli.inputs import output_names
from densekit.prediction import Predictor
from densekit.spec.architecture import Array
from densekit.spec.record import Classes, Record
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, Column, Kind, Schema
from densekit.tables import Table, read_columns, read_target
from densekit.tables.table import counted, listed
from densekit.tables.targets import target_columns

Result = dict[str, dict[str, float]]  # "model" and "constant", each with its metrics.


@dataclass(frozen=True)
class Scores:
    n_rows: int
    by_target: dict[str, Result]
    notices: list[str] = field(default_factory=list)


def target_names(record: Record, table: Table) -> list[str]:
    if not (names := output_names(record)):
        raise table.error("the model does not know its target's name. Give --target.")
    return table.select(names, "with the true values (--target names another)")


def score(predictor: Predictor, X: Any, table: Table, names: list[str]) -> Scores:
    target = predictor.record.target
    single = isinstance(target, Classes) and not target.multilabel
    if len(names) != (wanted := 1 if single else predictor.record.n_outputs):
        raise table.error(f"the model predicts {counted(wanted, 'column')}. Give each a --target.")
    if isinstance(target, Classes) and single:
        return _score_labels(predictor.probabilities(X), target, table, names[0])
    truth = read_target(target_columns(table, names, "regression"), "regression")
    guess = predictor.probabilities if isinstance(target, Classes) else predictor.predict
    guesses = guess(X).reshape(len(table), -1)[truth.present]
    results = {}
    for name, y, guessed in zip(names, truth.values[truth.present].T, guesses.T, strict=True):
        if isinstance(target, Classes):
            results[name] = _for_classes((y > 0).astype(int), np.c_[1 - guessed, guessed])
        else:
            results[name] = _for_numbers(y, guessed)
    return Scores(len(guesses), results)


def _score_labels(probabilities: Array, target: Classes, table: Table, name: str) -> Scores:
    levels = tuple(str(label) for label in target.labels.tolist())
    columns = read_columns(table, Schema((Column(name, Kind.CATEGORY, levels=levels),)))
    codes = np.asarray(columns.values[0])
    present = codes != MISSING_CODE
    y = codes[present] - FIRST_LEVEL_CODE
    if not (y >= 0).any():
        raise table.error(f"no row has one of the model's classes, {listed(levels, 5)}.", name)
    notices = [
        f"{counted(int((y < 0).sum()), 'row')} of a class unseen in training ({listed(new)}) "
        "count as wrong, and are left out of the log loss."
        for new in columns.unseen.values()
    ]
    return Scores(len(y), {name: _for_classes(y, probabilities[present])}, notices)


def _for_classes(y: Array, probabilities: Array) -> Result:
    """A negative y is a class that the model does not know."""
    known, labels = y >= 0, np.arange(probabilities.shape[1])
    shares = np.bincount(y[known], minlength=len(labels)) / known.sum()

    def scores(guess: Array) -> dict[str, float]:
        chosen = guess.argmax(axis=1)
        found = {
            "accuracy": metrics.accuracy_score(y, chosen),
            "balanced_accuracy": metrics.recall_score(
                y, chosen, labels=np.unique(y), average="macro"
            ),
        }
        if len(labels) > 1:
            found["log_loss"] = metrics.log_loss(y[known], guess[known], labels=labels)
        if len(labels) == 2 and shares.all():
            found["roc_auc"] = metrics.roc_auc_score(y[known], guess[known, 1])
        return found

    constant = np.broadcast_to(shares, probabilities.shape)
    return {"model": scores(probabilities), "constant": scores(constant)}


def _for_numbers(y: Array, predictions: Array) -> Result:
    def scores(guess: Array) -> dict[str, float]:
        found = {
            "rmse": metrics.root_mean_squared_error(y, guess),
            "mae": metrics.mean_absolute_error(y, guess),
        }
        return found | (
            {"r2": round(metrics.r2_score(y, guess), 12) + 0.0} if np.ptp(y) > 0 else {}
        )

    return {"model": scores(predictions), "constant": scores(np.full(len(y), y.mean()))}
