"""Runs a surrogate's record on new rows, with error bars. It loads no scikit-learn."""

from statistics import NormalDist
from typing import Any

import numpy as np

from densekit.approximation.surrogate.ensemble import Surrogate
from densekit.prediction import Predictor
from densekit.prediction.predictor import column_names
from densekit.spec.arrays import Array
from densekit.spec.details import SurrogateDetails
from densekit.spec.record import Record
from densekit.validation import amount


class SurrogatePredictor(Predictor):
    """A predictor with error bars. X is a matrix of finite numbers."""

    def __init__(self, record: Record, n_jobs: int | None = None) -> None:
        if not isinstance(record.details, SurrogateDetails) or len(record.members) != 1:
            raise ValueError("it lacks the details of a SurrogateRegressor")
        super().__init__(record, n_jobs)
        self.details = record.details
        self._surrogate = Surrogate.from_details(record.n_inputs, record.details.posterior)
        sizes = len(self.details.inputs.columns), len(self._surrogate.outputs)
        if sizes != (record.n_inputs, record.n_outputs):
            raise ValueError("its posterior does not fit its network")

    def check(self) -> None:
        """Raise if the arrays of the posterior do not fit together, as in a damaged file."""
        X = np.array([[column.low for column in self.details.inputs.columns]])
        self.std(X, self.predict(X))

    def std(self, X: Array, predicted: Array) -> Array:
        """Return the standard deviation of a new run, in the shape of the predictions."""
        outputs = predicted.reshape(len(X), self.record.n_outputs)
        return self._surrogate.std(X, outputs).reshape(predicted.shape)

    def columns(self, X: Any, coverage: float | None = None) -> dict[str, Array]:
        columns = super().columns(X)
        if coverage is not None:
            factor = NormalDist().inv_cdf(0.5 + amount(coverage, "coverage", 1, zero=False) / 2)
            middle = np.column_stack(list(columns.values()))
            reach = factor * self.std(X, middle)
            for stem, bounds in ("lower", middle - reach), ("upper", middle + reach):
                columns |= zip(column_names(self.record, stem), bounds.T, strict=True)
        return columns
