"""A model's scores on known targets, beside those of the best constant guess."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed, quoted
from densekit.metrics import ClassTally, NumberTally, Result
from densekit.prediction import Predictor
from densekit.prediction.inputs import output_names
from densekit.prediction.predictor import decide
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.tables import Table, read_target
from densekit.tables.parse.conventions import finite, read_values
from densekit.tables.parse.text import as_text, strip, without_missing
from densekit.tables.preparation.roles import RoleReader, Roles, column_names

_MOST_UNSEEN = 10_000


def target_names(record: Record, table: Table, given: list[str] | None) -> list[str]:
    names = output_names(record)
    if given:
        found, trained = column_names(table, given, "--target"), list(map(table.find, names))
        return sorted(found, key=trained.index) if {*found} == {*trained} else found
    if not names:
        raise table.error("the model does not know its target's name. Give --target.")
    return table.select(names, "with the true values (--target names another)")


def weight_name(record: Record, table: Table, given: str | None) -> str | None:
    """Return the column that weighs the scores: that which is given, or else that of training."""
    if given:
        return table.require(given, "for the weights")
    trained = record.tabular.weight_column if record.schema else None
    return table.find(trained) if trained else None


def read_weights(table: Table, name: str | None, present: Array) -> Array:
    """Return the weight of each row in a mask."""
    if name is None or not present.any():
        return np.ones(np.count_nonzero(present))
    roles = Roles.of(None, {}, sample_weight=name)
    return RoleReader.of(roles, table, present).read(table, present).weights


def weighing(record: Record, name: str | None, option: str) -> list[Notice]:
    """Say how scores were weighed, if they or training were."""
    if name:
        return [Notice(f"Scores weigh each row by {quoted(name)}.")]
    if not record.schema or (trained := record.tabular.weight_column) is None:
        return []
    by = f" by {quoted(trained)}, which this table lacks" if trained else ""
    text = f"Scores count every row once, but training weighed them{by}. Give {option}."
    return [Notice(text, "no weights")]


def number_tallies(record: Record) -> list[NumberTally]:
    """Return a tally for each target of a model of numbers, by the loss that it was trained on."""
    target = record.target
    levels, power = (target.quantiles, target.power) if isinstance(target, Quantities) else ((), 1)
    metric = record.tabular.validation.metric if record.schema else "rmse"
    # R² would credit a forecast of several series with knowing that their levels differ.
    with_r2 = not (record.schema and record.tabular.series and record.tabular.series.keys)
    count = record.n_outputs // max(len(levels), 1)
    return [NumberTally(metric, levels, power, with_r2) for _ in range(count)]


class Evaluation:
    """A model's scores on a table, which it takes chunk by chunk."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, target = predictor, predictor.record.target
        self._classes = target if isinstance(target, Classes) and not target.multilabel else None
        self._tallies: list[Any]  # All of classes, or all of numbers.
        if self._classes:
            count = len(self._classes.labels)
            self._tallies = [ClassTally(count, self._classes.positive if count == 2 else None)]
        elif isinstance(target, Classes):
            self._tallies = [ClassTally(2, positive=1) for _ in target.labels]
        else:
            self._tallies = number_tallies(predictor.record)
        self._names: list[str] = []
        self._scored = [bool(self._classes)] * len(self._tallies)  # A target may have only gaps.
        self._unseen: set[str] = set()
        self._n_unseen = self.n_rows = 0
        self._total = 0.0  # The weight of the rows that can be scored.

    def add(self, X: Any, table: Table, names: list[str], weight: str | None = None) -> None:
        if len(names) != len(self._tallies):
            wanted = counted(len(self._tallies), "column")
            raise table.error(f"the model predicts {wanted}. Give each a --target.")
        self._names = self._names or names
        if self._classes:
            self._add_labels(X, table, names, weight, self._classes)
            return
        # As in training, where the whole column shows what "270 K" and "58:10" mean.
        is_quantity = not isinstance(target := self._predictor.record.target, Classes)
        columns = (read_values(table, table.frame[name], is_quantity) for name in names)
        truth = np.array([column.series.to_numpy() for column in columns])
        for name, values in zip(names, truth, strict=True):
            finite(table, name, values)
        present = ~np.isnan(truth).all(axis=0)
        self.n_rows += int(present.sum())
        if not (weights := read_weights(table, weight, present)).any():
            return
        guess = self._predictor.predict if is_quantity else self._predictor.probabilities
        guesses = guess(X).reshape(len(table), len(names), -1)[present]
        self._total += weights.sum()
        for number, (tally, y) in enumerate(zip(self._tallies, truth[:, present], strict=True)):
            known = ~np.isnan(y) & (weights > 0)
            y, own = y[known], guesses[known, number]
            self._scored[number] |= bool(len(y))
            if isinstance(target, Classes):
                decided = (own[:, 0] > target.label_thresholds[number]).astype(int)
                tally.add((y > 0).astype(int), np.c_[1 - own, own], decided, weights[known])
            else:
                tally.add(y, own, weights[known])

    def _add_labels(
        self, X: Any, table: Table, names: list[str], weight: str | None, classes: Classes
    ) -> None:
        labels = replace(table, frame=table.frame[names])
        texts = strip(as_text(labels.frame.to_series()))
        if texts.null_count() == len(texts):
            return
        target, _ = read_target(labels, "classification").recoded(classes.labels)
        # A word such as "n/a" is a missing label, unless it is one of the model's classes.
        is_unseen = target.present & (target.values < 0)
        is_unseen &= without_missing(texts).is_not_null().to_numpy()
        present = is_unseen | (target.values >= 0)
        chances = self._predictor.probabilities(X)[present]
        weights = read_weights(table, weight, present)
        self._tallies[0].add(target.values[present], chances, decide(classes, chances), weights)
        self._total += weights @ ~is_unseen[present]
        self.n_rows += len(chances)
        self._n_unseen += int(is_unseen.sum())
        if len(self._unseen) < _MOST_UNSEEN:
            self._unseen.update(texts.filter(is_unseen).unique())

    def by_target(self, source: str) -> dict[str, Result]:
        if self.n_rows == self._n_unseen:
            problem = "no row has a target: every value is missing or NaN."
            if classes := self._classes:
                problem = f"no row has one of the model's classes, {listed(classes.texts, 5)}."
            raise Table(pl.DataFrame(), source=source).error(problem, self._names[0])
        if not self._total:
            raise Table(pl.DataFrame(), source=source).error("every weight is 0. Give others.")
        every = zip(self._names, self._tallies, self._scored, strict=True)
        return {name: tally.result() for name, tally, is_scored in every if is_scored}

    def notices(self) -> list[Notice]:
        if not self._n_unseen:
            return []
        text = (
            f"{counted(self._n_unseen, 'row')} of a class unseen in training "
            f"({listed(sorted(self._unseen))}) count as wrong, and are left out of the log loss."
        )
        return [Notice(text, "unseen classes")]
