"""A model's scores on known targets, beside those of the best constant guess."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, counted, listed
from densekit.metrics import ClassTally, NumberTally, Result
from densekit.prediction import Predictor
from densekit.prediction.inputs import output_names
from densekit.spec.record import Classes, Record
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, Column, Kind, Schema
from densekit.tables import Table, read_columns
from densekit.tables.parse.conventions import ANY_NUMBER

_MOST_UNSEEN = 10_000


def target_names(record: Record, table: Table) -> list[str]:
    if not (names := output_names(record)):
        raise table.error("the model does not know its target's name. Give --target.")
    return table.select(names, "with the true values (--target names another)")


class Evaluation:
    """A model's scores on a table, which it takes chunk by chunk."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._target = predictor, predictor.record.target
        target, count = self._target, predictor.record.n_outputs
        self._levels: tuple[str, ...] = ()
        self._tallies: list[ClassTally | NumberTally]
        if not isinstance(target, Classes):
            self._tallies = [NumberTally() for _ in range(count)]
        elif target.multilabel:
            self._tallies = [ClassTally(2) for _ in range(count)]
        else:
            self._levels = tuple(target.texts)
            self._tallies = [ClassTally(len(self._levels))]
        self._names: list[str] = []
        self._unseen: set[str] = set()
        self._n_unseen = self.n_rows = 0

    def add(self, X: Any, table: Table, names: list[str]) -> None:
        if len(names) != len(self._tallies):
            wanted = counted(len(self._tallies), "column")
            raise table.error(f"the model predicts {wanted}. Give each a --target.")
        self._names = self._names or names
        if self._levels:
            self._add_labels(X, table, names[0])
            return
        schema = Schema(tuple(replace(ANY_NUMBER, name=name) for name in names))
        truth = np.array(read_columns(table, schema).values, np.float64)
        present = ~np.isnan(truth).any(axis=0)
        is_labels = isinstance(self._target, Classes)
        guess = self._predictor.probabilities if is_labels else self._predictor.predict
        guesses = guess(X).reshape(len(table), -1)[present]
        self.n_rows += len(guesses)
        for tally, y, guessed in zip(self._tallies, truth[:, present], guesses.T, strict=True):
            if is_labels:
                y, guessed = (y > 0).astype(int), np.c_[1 - guessed, guessed]
            tally.add(y, guessed)

    def _add_labels(self, X: Any, table: Table, name: str) -> None:
        columns = read_columns(table, Schema((Column(name, Kind.CATEGORY, levels=self._levels),)))
        codes = np.asarray(columns.values[0])
        present = codes != MISSING_CODE
        y = codes[present] - FIRST_LEVEL_CODE
        self._tallies[0].add(y, self._predictor.probabilities(X)[present])
        self.n_rows += len(y)
        self._n_unseen += int((y < 0).sum())
        if len(self._unseen) < _MOST_UNSEEN:
            self._unseen.update(*columns.unseen.values())

    def by_target(self, source: str) -> dict[str, Result]:
        if self.n_rows == self._n_unseen:
            problem = "no row has a target: every value is missing or NaN."
            if self._levels:
                problem = f"no row has one of the model's classes, {listed(self._levels, 5)}."
            raise Table(pl.DataFrame(), source=source).error(problem, self._names[0])
        return {name: t.result() for name, t in zip(self._names, self._tallies, strict=True)}

    def notices(self) -> list[Notice]:
        if not self._n_unseen:
            return []
        text = (
            f"{counted(self._n_unseen, 'row')} of a class unseen in training "
            f"({listed(sorted(self._unseen))}) count as wrong, and are left out of the log loss."
        )
        return [Notice(text, "unseen classes")]
