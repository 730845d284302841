"""The figures behind a report: predictions beside the truth, and some rows' explanations."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.messages import Notice
from densekit.metrics import Result
from densekit.prediction import Predictor
from densekit.prediction.evaluation import read_weights, weighing, weight_name
from densekit.prediction.explanation import Explanation
from densekit.prediction.inputs import output_names
from densekit.prediction.shapley import Explainer, background_size, used_columns
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Record
from densekit.tables import Columns, as_frame
from densekit.tables.io.sources import is_source
from densekit.tables.preparation.training_set import read_more
from densekit.tabular.finish.record import HeldOut
from densekit.tabular.problem.problem import digest
from densekit.validation import check_sample_weight

_EXPLAINING_WORK = 2e11  # Multiply-adds in a few seconds.
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 50, 600
_MOST_BACKGROUND = 64  # Enough for a dot in a picture.
_TRAINING_WEIGHTS = Notice("Scores weigh the rows as training did.")
_FEWEST_RARE = 10  # Rows of a class, for its curves to say anything.


class Basis(Enum):
    """Where a report's predictions come from."""

    OUT_OF_FOLD = auto()  # The teacher's, on the rows that it was validated on.
    SET_ASIDE = auto()  # The model's, on the rows that a streamed fit held out.
    GIVEN = auto()  # The model's, on rows that it may have been trained on.


@dataclass(frozen=True, eq=False)
class Evidence:
    """`predicted` has a column for each label or output; `truth` has codes, or a column a target.

    Of two classes, the positive one in `record` is the `focus`: that which the page is about.
    """

    record: Record
    basis: Basis
    predicted: Array
    truth: Array
    weights: Array
    weighing: str  # Says where they came from, if there is anything to say.
    explanation: Explanation  # Of a random sample of the rows.
    focus: int
    columns: Columns  # All the rows that were given,
    targets: Array  # and their targets.

    @property
    def is_reweighted(self) -> bool:
        """Class weights would hide how rare a class is, so the page's scores leave them out."""
        return self.record.tabular.options.get("class_weight") is not None

    def with_own_constant(self, result: Result) -> Result:
        """On held-out rows, the constant guess is held out too, as in the score that `fit` gave."""
        own, is_same = self.record.tabular.validation, self.basis is Basis.OUT_OF_FOLD
        if is_same and math.isclose(result["model"].get(own.metric, -1), own.score, rel_tol=1e-4):
            return result | {"constant": result["constant"] | {own.metric: own.constant}}
        return result


def check_reportable(is_multilabel: bool) -> None:
    if is_multilabel:
        raise InputError(
            "A report is for one class in each row. For several labels, use densekit evaluate."
        )


def gather(
    predictor: Predictor, held_out: HeldOut | None, X: Any, y: Any, weight: Any, basis: Basis
) -> Evidence:
    """`basis` says what the rows are, if they are not those of `held_out`."""
    record, target = predictor.record, predictor.record.target
    assert record.schema is not None and target is not None
    check_reportable(isinstance(target, Classes) and target.multilabel)
    if is_source(X):
        raise InputError("A report needs a frame or an array. Read a file with dk.read_table.")
    labels = target.labels if isinstance(target, Classes) else None
    n_targets = record.n_outputs // max(len(getattr(target, "quantiles", ())), 1)
    columns, truth, present = read_more(X, y, record.schema, labels, n_targets, "y")
    truth = truth.in_order(output_names(record))
    weights, notices = _weights(record, X, weight, present)
    if held_out is not None and held_out.digest == digest(columns, truth.values):
        basis, rows, outputs = Basis.OUT_OF_FOLD, held_out.rows, held_out.outputs
        if weight is None:
            weights, name = held_out.weights, record.tabular.weight_column
            notices = [_TRAINING_WEIGHTS] if name == "" else weighing(record, name, "")
    else:
        rows, outputs = np.arange(len(columns)), predictor.outputs(columns)
    focus = 0
    if isinstance(target, Classes):
        predicted = predictor.probabilities_from(outputs)
        focus = _focus(record, target, truth.values[rows])
        if len(target.labels) == 2:
            record = replace(record, target=replace(target, positive=focus))
    else:
        predicted = predictor.predictions_from(outputs).reshape(outputs.shape)
    size = min(background_size(record), _MOST_BACKGROUND)
    explainer = Explainer(Predictor(record, predictor.n_jobs), size)
    work = 2 * size * len(used_columns(record)) * record.n_parameters  # For each row.
    n_explained = int(np.clip(_EXPLAINING_WORK / work, _FEWEST_EXPLAINED, _MOST_EXPLAINED))
    sample = np.random.default_rng(0).permutation(len(columns))[:n_explained]
    explanation = Explanation.of(explainer, [columns.take(sample)])
    scored = predicted, truth.values[rows], weights[rows], " ".join(n.text for n in notices)
    return Evidence(record, basis, *scored, explanation, focus, columns, truth.values)


def _weights(record: Record, X: Any, given: Any, present: Array) -> tuple[Array, list[Notice]]:
    """`given` is a column's name, a value for each row, or None for training's column."""
    if not isinstance(given, str | None):
        notice = Notice("Scores weigh the rows by the weights that were given.")
        return check_sample_weight(given, len(present))[present], [notice]
    if isinstance(X, Columns) or not (given or record.tabular.weight_column):
        return np.ones(present.sum()), weighing(record, None, "sample_weight")
    name = weight_name(record, table := as_frame(X), given)
    return read_weights(table, name, present), weighing(record, name, "sample_weight")


def _focus(record: Record, target: Classes, codes: Array) -> int:
    """Return the class that the user chose, by name or by a threshold, or else the rare one."""
    is_named = record.tabular.options.get("pos_label") is not None
    if len(target.labels) == 2 and (is_named or target.threshold != 0.5):
        return target.positive
    counts = np.bincount(codes, minlength=len(target.labels))
    enough = 1 if len(counts) == 2 else min(_FEWEST_RARE, counts.max())
    return int(min(np.flatnonzero(counts >= enough)[::-1], key=counts.__getitem__))
