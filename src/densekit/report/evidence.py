"""The figures behind a report: predictions beside the truth, and what each column is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from densekit import metrics
from densekit.engine.cpu.encoder import Encoder
from densekit.engine.cpu.runner import Runner
from densekit.prediction import Predictor
from densekit.spec.arrays import Array
from densekit.spec.features import columns_read
from densekit.spec.record import Classes, Record
from densekit.tables import Columns
from densekit.tabular.problem import digest, read_more
from densekit.tabular.result import HeldOut

_IMPORTANCE_WORK = 1e11  # Multiply-adds in a few seconds.
_FEWEST_ROWS, _MOST_ROWS = 50, 10_000


@dataclass(frozen=True, eq=False)
class Evidence:
    """`predicted` has a column for each label or target; `truth` has codes, or the same shape."""

    record: Record
    held_out: bool
    predicted: Array
    truth: Array
    weights: Array
    importance: dict[str, float]  # The rise in the metric when the column is shuffled.

    @property
    def score(self) -> float:
        return metrics.score(
            self.record.tabular.validation.metric, self.predicted, self.truth, self.weights
        )

    @property
    def constant(self) -> float:
        """The score of always giving the same answer."""
        if self.held_out:
            return float(self.record.tabular.validation.constant)
        n_classes = self.predicted.shape[1] if self.truth.ndim == 1 else 0
        guess = metrics.constant_guess(self.truth, self.weights, n_classes)
        guesses = np.broadcast_to(guess, self.predicted.shape)
        return metrics.score(
            self.record.tabular.validation.metric, guesses, self.truth, self.weights
        )


def gather(predictor: Predictor, held_out: HeldOut | None, X: Any, y: Any) -> Evidence:
    record = predictor.record
    assert record.schema is not None
    labels = record.target.labels if isinstance(record.target, Classes) else None
    columns, target = read_more(X, y, record.schema, labels, record.n_outputs, "y")
    fair = held_out is not None and held_out.digest == digest(columns, target.values)
    if held_out is None or not fair:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(target.present))
        held_out = HeldOut(
            rows, predictor.outputs(columns)[rows], target.present.astype(np.float64), "", rows
        )
    rows = held_out.rows
    return Evidence(
        record,
        fair,
        _predicted(predictor, held_out.outputs),
        target.values[rows],
        held_out.weights[rows],
        _importance(predictor, [(rows, record.members)], columns, target.values, held_out.weights),
    )


def _predicted(predictor: Predictor, outputs: Array) -> Array:
    if isinstance(predictor.record.target, Classes):
        return predictor.probabilities_from(outputs)
    return predictor.predictions_from(outputs).reshape(outputs.shape)


def _importance(
    predictor: Predictor,
    panels: Sequence[Any],
    columns: Columns,
    truth: Array,
    weights: Array,
) -> dict[str, float]:
    record, dtype = predictor.record, np.dtype(np.float32)
    sources = np.array([columns_read(feature)[0] for feature in record.features])
    used = np.unique(sources)
    work = len(used) * sum(m.network.architecture.n_parameters for p in panels for m in p[1])
    size = int(np.clip(_IMPORTANCE_WORK / work, _FEWEST_ROWS, _MOST_ROWS // len(panels)))
    rng, encoder = np.random.default_rng(0), Encoder(record.features)
    parts = []
    for rows, members in panels:
        some = columns.take(rows[:size])
        inputs = encoder(some.values, range(len(some)), dtype)
        parts.append((Runner(members, dtype, frozen=True), inputs, rng.permutation(inputs)))
    chosen = np.concatenate([rows[:size] for rows, _ in panels])

    def score(shuffled: Array) -> float:
        outputs = [
            runner(np.where(shuffled, others, inputs), predictor.n_jobs)
            for runner, inputs, others in parts
        ]
        predicted = _predicted(predictor, np.concatenate(outputs))
        return metrics.score(
            record.tabular.validation.metric, predicted, truth[chosen], weights[chosen]
        )

    plain = score(sources < 0)
    names = [column.name for column in columns.schema.columns]
    return {names[column]: score(sources == column) - plain for column in used}
