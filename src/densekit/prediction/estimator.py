"""The base of the scikit-learn estimators that hold a record.

Nothing else in this package imports it, so `densekit predict` never loads scikit-learn.
"""

from typing import Any, Generic, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from densekit.prediction.predictor import Predictor
from densekit.spec.record import Record
from densekit.spec.schema import Schema

P = TypeVar("P", bound=Predictor)


class RecordEstimator(BaseEstimator, Generic[P]):  # type: ignore[misc]
    """An estimator whose fitted state is `record_`, which a predictor runs."""

    record_: Record
    n_jobs: int | None
    _predictor_class: type[P]

    def _hold(self, record: Record, schema: Schema) -> None:
        """Become this model. `schema` describes the columns that it takes."""
        self._predictor, self.record_ = self._predictor_class(record), record
        self.n_features_in_ = schema.sparse_width or len(schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)

    def _ready(self) -> P:
        if "record_" not in self.__dict__:  # The check takes as long as a prediction.
            check_is_fitted(self, "record_")
        self._predictor.n_jobs = self.n_jobs
        return self._predictor

    def _to_record(self) -> Record:
        return self._ready().record

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_predictor", None)  # It points at machine code.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "record_" in state:
            self._predictor = self._predictor_class(self.record_)
