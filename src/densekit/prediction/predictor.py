"""Runs a fitted record on new rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.threads import share_blocks, thread_count
from densekit.errors import InputError
from densekit.prediction.intervals import IntervalPredictor
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.record import Classes, Quantities, Record

# A table is encoded and run in blocks of rows that stay in the cache. Those of a wide table are
# larger, to repay Python's work on each column.
_BLOCK_VALUES, _MOST_BLOCK_VALUES = 2**17, 2**22
_BLOCK_ROWS = 768  # A multiple of the engine's own blocks.
_VALUES_PER_OUTPUT = 6  # An output is held in several forms, most of them float64.


class Predictor:
    """X is a frame or an array, or the result of `tables.read_columns`.

    The record's arrays must not change while this is in use.
    """

    def __init__(self, record: Record, n_jobs: int | None = None) -> None:
        self.record = record
        self.n_jobs = n_jobs
        self.runner = Runner(record.members, record.dtype, frozen=True)
        self._intervals: IntervalPredictor | None = None
        self._encoder = Encoder(record.features)
        width = record.n_inputs + _VALUES_PER_OUTPUT * record.n_outputs
        n_rows = -(-_BLOCK_VALUES // (width * _BLOCK_ROWS)) * _BLOCK_ROWS
        self._block_rows = max(min(n_rows, _MOST_BLOCK_VALUES // width), 1)

    def inputs(self, columns: Any) -> Array:
        """Return the networks' inputs for the result of `tables.read_columns`."""
        return self._encoder(columns.values, range(len(columns)), self.runner.dtype)

    def outputs(self, X: Any) -> Array:
        """Return the members' weighted sum, (rows, outputs), before the target is applied."""
        return self._by_blocks(X, np.asarray)

    def row_outputs(self, values: Sequence[Any]) -> Array:
        """Return (1, outputs) for the result of `tables.read_row`."""
        return self.runner(self._encoder.one_row(values, self.runner.dtype))

    def predict(self, X: Any) -> Array:
        return self._by_blocks(X, self.predictions_from)

    def probabilities(self, X: Any) -> Array:
        """Return (rows, labels), in the order of the record's labels."""
        return self._by_blocks(X, self.probabilities_from)

    def interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the predictions' lower and upper bounds, along a new last axis."""
        self._intervals = intervals = self._intervals or IntervalPredictor(self.record)
        intervals.check(coverage)
        from densekit.tables import read_columns

        assert self.record.schema is not None
        columns, parts = read_columns(X, self.record.schema), []
        for start in range(0, max(len(columns), 1), size := self._block_rows):
            some = columns.take(slice(start, start + size))
            outputs = self.runner(inputs := self.inputs(some), self.n_jobs)
            parts.append(intervals.bounds(inputs, outputs, some.values, coverage))
        return np.concatenate(parts)

    def columns(self, X: Any, coverage: float | None = None) -> dict[str, Array]:
        """Return the predictions, any probabilities and any bounds, as `column_names` has them."""
        outputs = self.outputs(X)
        results = {"prediction": self.predictions_from(outputs)}
        if isinstance(self.record.target, Classes):
            results["probability"] = self.probabilities_from(outputs)
        if coverage is not None:
            results["lower"], results["upper"] = np.moveaxis(self.interval(X, coverage), -1, 0)
        columns: dict[str, Array] = {}
        for stem, values in results.items():
            names = column_names(self.record, stem)
            columns |= zip(names, values.reshape(len(outputs), len(names)).T, strict=True)
        return columns

    def _by_blocks(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """Only the results are held for all the rows, and not the inputs or the outputs."""
        record, runner = self.record, self.runner
        if record.schema is None:
            return finish(runner(X if is_sparse(X) else np.asarray(X), self.n_jobs))
        from densekit.tables import read_columns  # Array models need no polars.

        columns = read_columns(X, record.schema)
        n_rows, size = len(columns), self._block_rows

        def block(start: int, n_jobs: int | None) -> Array:
            rows = range(start, min(start + size, n_rows))
            return finish(runner(self._encoder(columns.values, rows, runner.dtype), n_jobs))

        first = block(0, self.n_jobs)
        if n_rows <= size:
            return first
        out = np.empty((n_rows, *first.shape[1:]), first.dtype)
        out[:size], starts = first, range(size, n_rows, size)
        n_threads = thread_count(self.n_jobs)
        # Threads take whole blocks if there are enough, and otherwise share the network's work.
        n_takers, n_jobs = (n_threads, 1) if len(starts) >= n_threads else (1, n_threads)

        def work(claimed: Iterator[int]) -> None:
            for start in claimed:
                out[start : start + size] = block(start, n_jobs)

        share_blocks(starts, work, n_takers)
        return out

    def predictions_from(self, outputs: Array) -> Array:
        target = self.record.target
        if isinstance(target, Quantities):
            values: Array = target.centre + target.scale * outputs.astype(np.float64)
            return values[:, 0] if target.flat else values
        if isinstance(target, Classes):
            if target.multilabel:
                return (outputs > target.label_thresholds).astype(np.int64)
            labels: Array = target.labels[decide(target, self.probabilities_from(outputs))]
            return labels
        return outputs

    def probabilities_from(self, outputs: Array) -> Array:
        target = self.record.target
        if not isinstance(target, Classes):
            raise InputError("This model predicts numbers, so it has no probabilities.")
        values = np.minimum(np.maximum(outputs, 0.0), 1.0, dtype=np.float64)
        if target.multilabel:
            return values
        if len(target.labels) > values.shape[1]:
            return np.concatenate([1 - values, values], axis=1)
        shares: Array = values / values.sum(axis=1, keepdims=True)
        return shares


def decide(target: Classes, probabilities: Array) -> Array:
    """Return the position of each row's predicted label."""
    if len(target.labels) != 2:
        return np.asarray(probabilities.argmax(axis=1))
    is_positive = probabilities[:, target.positive] > target.threshold
    return np.where(is_positive, target.positive, 1 - target.positive)


def column_names(record: Record, stem: str) -> list[str]:
    """Return the names of the "prediction", "probability", "lower" or "upper" columns."""
    target = record.target
    if isinstance(target, Classes):
        if stem == "prediction" and not target.multilabel:
            return [stem]
        return [f"{stem}_{label}" for label in target.texts]
    names: Sequence[object] = (target and target.names) or range(record.n_outputs)
    if target and len(target.quantiles) > 1:
        names = target.quantiles
    return [f"{stem}_{name}" for name in names] if record.n_outputs > 1 else [stem]
