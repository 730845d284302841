"""Runs a fitted record on new rows. It loads no scikit-learn."""

import math
from numbers import Real
from typing import Any

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.details import TabularDetails
from densekit.spec.record import Classes, Quantities, Record

_BLOCK_VALUES = 2**22  # A table is encoded this many values at a time.


class Predictor:
    """X is a frame or an array, or the result of `tables.read_columns`.

    The record's arrays must not change while this is in use.
    """

    def __init__(self, record: Record, n_jobs: int | None = None) -> None:
        self.record = record
        self.n_jobs = n_jobs
        self._runner = Runner(record.members, record.members[0].network.dtype, frozen=True)
        if record.schema:
            from densekit.tables.schema.encoding import Encoder  # Array models need no polars.

            self._encoder = Encoder(record.features)

    def outputs(self, X: Any) -> Array:
        """Return the members' weighted sum, (rows, outputs), before the target is applied."""
        record, runner = self.record, self._runner
        if record.schema is None:
            return runner(X if hasattr(X, "tocsr") else np.asarray(X), self.n_jobs)
        from densekit.tables import read_columns

        columns = read_columns(X, record.schema)
        out = np.empty((columns.n_rows, record.n_outputs), runner.dtype)
        size = max(1, _BLOCK_VALUES // record.n_inputs)
        for start in range(0, columns.n_rows, size):
            rows = range(start, min(start + size, columns.n_rows))
            out[start : start + size] = runner(
                self._encoder(columns.values, rows, runner.dtype), self.n_jobs
            )
        return out

    def predict(self, X: Any) -> Array:
        return self.predictions_from(self.outputs(X))

    def probabilities(self, X: Any) -> Array:
        """Return (rows, labels), in the order of the record's labels."""
        return self.probabilities_from(self.outputs(X))

    def interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the predictions' lower and upper bounds, along a new last axis."""
        return self.interval_from(self.outputs(X), coverage)

    def interval_from(self, outputs: Array, coverage: float = 0.9) -> Array:
        target, details = self.record.target, self.record.details
        described = details.errors if isinstance(details, TabularDetails) else ()
        if not isinstance(target, Quantities) or not described:
            raise InputError("Only a tabular model that predicts numbers has intervals.")
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise InputError(f"coverage={coverage!r} must lie between 0 and 1, such as 0.9.")
        values = self.predictions_from(outputs).reshape(outputs.shape)
        bounds = np.empty((*values.shape, 2))
        for number, (middle, errors) in enumerate(zip(values.T, described, strict=True)):
            quantiles = errors.quantiles
            factor = quantiles[math.ceil(coverage * (len(quantiles) - 1))]
            reach = factor * np.interp(middle, errors.predictions, errors.errors)
            bounds[:, number] = np.column_stack([middle - reach, middle + reach])
        return bounds[:, 0] if target.flat else bounds

    def predictions_from(self, outputs: Array) -> Array:
        target = self.record.target
        if isinstance(target, Quantities):
            values: Array = target.centre + target.scale * outputs.astype(np.float64)
            return values[:, 0] if target.flat else values
        if isinstance(target, Classes):
            if target.multilabel:
                return (outputs > 0.5).astype(np.int64)
            labels: Array = target.labels[self.probabilities_from(outputs).argmax(axis=1)]
            return labels
        return outputs

    def probabilities_from(self, outputs: Array) -> Array:
        target = self.record.target
        if not isinstance(target, Classes):
            raise InputError("This model predicts numbers, so it has no probabilities.")
        values = outputs.astype(np.float64).clip(0, 1)
        if target.multilabel:
            return values
        if len(target.labels) > values.shape[1]:
            return np.hstack([1 - values, values])
        shares: Array = values / values.sum(axis=1, keepdims=True)
        return shares
