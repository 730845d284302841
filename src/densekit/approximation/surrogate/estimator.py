"""`SurrogateRegressor`, the scikit-learn face of a surrogate."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_X_y

from densekit.approximation.surrogate.fit import SurrogatePredictor, fit_record
from densekit.approximation.surrogate.training_runs import Runs, runs_of_source, runs_of_table
from densekit.errors import InputError
from densekit.messages import warn_of
from densekit.network import MLP
from densekit.prediction.estimator import RecordEstimator
from densekit.prediction.inputs import InputReader
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.details import SurrogateDetails
from densekit.spec.record import Record
from densekit.tables import as_frame, read_columns
from densekit.tables.io.sources import is_source, open_source
from densekit.tables.preparation.roles import Roles
from densekit.tables.table import Selection, as_names
from densekit.validation import Seed


class SurrogateRegressor(RegressorMixin, RecordEstimator[SurrogatePredictor]):  # type: ignore[misc]
    """A network with error bars, from 20 to 5,000 runs of a simulation or an experiment.

    It needs no scaling and no tuning. Small networks are trained by Levenberg-Marquardt with
    MacKay's Bayesian regularisation, and averaged by their evidence. Failed runs are left out with
    a warning, and the many outputs of a field share their principal components.

    Parameters
    ----------
    categorical : list of str or int, or None
        Columns to treat as categories, by name or position. Text in a frame or a
        file is a category anyway.
    time_limit : float or None
        Seconds after which training stops, and the best models so far are used.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads for the solver's larger products; by default every core.

    Attributes
    ----------
    network_ : MLP
        The whole model as one float64 network in the user's units. It reads a category as one
        input for each level, in the column's place.
    categories_ : dict
        For each categorical column, its levels in the order of the network's inputs.
    noise_std_ : array (outputs,)
        The standard deviation of the noise that was found, at a typical run.
    feature_importances_ : array (inputs,)
        Each input's share of the mean squared slopes. They sum to 1.
    notices_ : list of str
    n_features_in_, feature_names_in_
    """

    _predictor_class = SurrogatePredictor

    def __init__(
        self,
        *,
        categorical: Selection = None,
        time_limit: float | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.categorical = categorical
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, gradients: Any = None) -> Self:
        """X is (runs, inputs), and y is (runs,) or (runs, outputs).

        X may be a frame or a file, and y may then name its columns. Rows of those with no target
        are left out, and so are columns that are identifiers.

        `gradients` holds the slopes of y, as (runs, outputs, inputs), or (runs, inputs) for one
        output. NaN means unknown, and the entries for a category are ignored.
        """
        runs = _read_runs(X, y, gradients, self.categorical)
        record, notices = fit_record(runs, self.time_limit, self.random_state, self.n_jobs)
        self._adopt(record)
        warn_of([*runs.notices, *notices])
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Columns are matched by name, or by position if either table has no names.

        With `return_std`, also return the standard deviation of a new run, noise included.
        """
        predictor, inputs = self._ready(), self._read_inputs(X)
        predicted = predictor.predict(inputs)
        return (predicted, predictor.std(inputs, predicted)) if return_std else predicted

    def _read_inputs(self, X: Any) -> Array:
        if is_source(X) or _is_table(X) or self.categories_:
            reader = InputReader(self._predictor.record)
            tables = reader.tables(open_source(X, reader.texts)) if is_source(X) else [as_frame(X)]
            matrix = np.vstack([np.asarray(reader.inputs(table)) for table in tables])
            warn_of(reader.notices())
            return matrix
        # An optimiser asks for one point at a time, and check_array takes longer than the network.
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size
        if not (is_plain and np.isfinite(X).all()):
            X = check_array(X, dtype=np.float64, estimator=self, input_name="X")
        matrix = np.asarray(X)
        if matrix.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {matrix.shape[1]} features, but SurrogateRegressor is expecting "
                f"{self.n_features_in_} features as input. Give the inputs of training, in order."
            )
        warn_of(read_columns(matrix, self._predictor.details.inputs).notices())
        return matrix

    def _adopt(self, record: Record) -> Self:
        if not isinstance(details := record.details, SurrogateDetails):
            raise ValueError("it lacks the details of a SurrogateRegressor")
        self._hold(record, details.inputs)
        # A copy, so that training or editing it cannot part the predictions from their error bars.
        self.network_ = MLP._from_network(copy.deepcopy(record.members[0].network))
        self.noise_std_, self.feature_importances_ = details.noise, details.importances
        self.categories_ = {
            column.name if details.inputs.named else place: list(column.levels)
            for place, column in enumerate(details.inputs.columns)
            if column.has_codes
        }
        self.notices_ = list(details.notices)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = cls()._adopt(record)
        model._predictor.check()
        model.set_params(**model._predictor.details.options)
        return model


def _is_table(X: Any) -> bool:
    records = isinstance(X, list) and X and isinstance(X[0], Mapping)
    named = hasattr(X, "columns") or (isinstance(X, Mapping) and not is_sparse(X))
    return bool(records or named)


def _read_runs(X: Any, y: Any, gradients: Any, categorical: Selection) -> Runs:
    if not (is_source(X) or _is_table(X) or as_names(categorical)):
        X, y = check_X_y(X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        return runs_of_table(X, Roles.of(y, {"numeric": range(X.shape[1])}), gradients)
    roles = Roles.of(y, {"categorical": categorical})
    if is_source(X):
        return runs_of_source(open_source(X, roles.texts), roles, gradients)
    return runs_of_table(X, roles, gradients)
