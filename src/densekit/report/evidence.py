"""The figures behind a report: predictions beside the truth, and some rows' explanations."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.prediction import Predictor
from densekit.prediction.explanation import Explanation
from densekit.prediction.shapley import Explainer, background_size, used_columns
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Record
from densekit.tables import Columns
from densekit.tables.io.sources import is_source
from densekit.tables.preparation.training_set import read_more
from densekit.tabular.finish.record import HeldOut
from densekit.tabular.problem.problem import digest

_EXPLAINING_WORK = 2e11  # Multiply-adds in a few seconds.
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 50, 600
_MOST_BACKGROUND = 64  # Enough for a dot in a picture.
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
    explanation: Explanation  # Of a random sample of the rows.
    focus: int
    columns: Columns  # All the rows that were given,
    targets: Array  # and their targets.


def gather(
    predictor: Predictor, held_out: HeldOut | None, X: Any, y: Any, basis: Basis
) -> Evidence:
    """`basis` says what the rows are, if they are not those of `held_out`."""
    record, target = predictor.record, predictor.record.target
    assert record.schema is not None and target is not None
    if is_source(X):
        raise InputError("A report needs a frame or an array. Read a file with dk.read_table.")
    labels = target.labels if isinstance(target, Classes) else None
    n_targets = record.n_outputs // max(len(getattr(target, "quantiles", ())), 1)
    columns, truth = read_more(X, y, record.schema, labels, n_targets, "y")
    if held_out is not None and held_out.digest == digest(columns, truth.values):
        basis, rows, outputs = Basis.OUT_OF_FOLD, held_out.rows, held_out.outputs
        # Class weights would hide how rare a class is, and so overstate its precision.
        is_reweighted = record.tabular.options.get("class_weight") is not None
        weights = np.ones(len(rows)) if is_reweighted else held_out.weights[rows]
    else:
        rows = np.arange(len(columns))
        outputs, weights = predictor.outputs(columns), np.ones(len(rows))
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
    scored = predicted, truth.values[rows], weights
    return Evidence(record, basis, *scored, explanation, focus, columns, truth.values)


def _focus(record: Record, target: Classes, codes: Array) -> int:
    """Return the class that the user chose, by name or by a threshold, or else the rare one."""
    is_named = record.tabular.options.get("pos_label") is not None
    if len(target.labels) == 2 and (is_named or target.threshold != 0.5):
        return target.positive
    counts = np.bincount(codes, minlength=len(target.labels))
    enough = 1 if len(counts) == 2 else min(_FEWEST_RARE, counts.max())
    return int(min(np.flatnonzero(counts >= enough)[::-1], key=counts.__getitem__))
