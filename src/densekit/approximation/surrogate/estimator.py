"""`SurrogateRegressor`, the scikit-learn face of a surrogate."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from densekit.approximation.surrogate.fit import SurrogatePredictor, fit_record
from densekit.approximation.surrogate.training_runs import Runs, runs_of_source, runs_of_table
from densekit.errors import InputError
from densekit.messages import warn_of
from densekit.network import MLP
from densekit.prediction.inputs import InputReader
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.record import Record
from densekit.tables import as_frame, read_columns
from densekit.tables.io.sources import is_source, open_source
from densekit.tables.preparation.roles import Roles
from densekit.validation import Seed


class SurrogateRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A network with error bars, from 20 to 5,000 runs of a simulation or an experiment.

    It needs no scaling and no tuning. Small networks are trained by Levenberg-Marquardt with
    MacKay's Bayesian regularisation, and averaged with a radial basis model by their evidence.

    Parameters
    ----------
    time_limit : float or None
        Seconds after which training stops, and the best models so far are used.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads for the solver's larger products; by default every core.

    Attributes
    ----------
    network_ : MLP
        The whole model as one float64 network in the user's units.
    noise_std_ : array (outputs,)
        The standard deviation of the noise that was found, at a typical run.
    feature_importances_ : array (inputs,)
        Each input's share of the mean squared slopes. They sum to 1.
    notices_ : list of str
    n_features_in_, feature_names_in_
    """

    def __init__(
        self, *, time_limit: float | None = None, random_state: Seed = 0, n_jobs: int | None = None
    ) -> None:
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """X is (runs, inputs), and y is (runs,) or (runs, outputs).

        X may be a frame or a file, and y may then name its columns. Rows of those with no target
        are left out, and so are columns that are identifiers.
        """
        runs = _read_runs(X, y)
        self._adopt(fit_record(runs, self.time_limit, self.random_state, self.n_jobs))
        warn_of(runs.notices)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Columns are matched by name, or by position if either table has no names.

        With `return_std`, also return the standard deviation of a new run, noise included.
        """
        check_is_fitted(self)
        self._predictor.n_jobs = self.n_jobs
        inputs = self._read_inputs(X)
        predicted = self._predictor.predict(inputs)
        return (predicted, self._predictor.std(inputs, predicted)) if return_std else predicted

    def _read_inputs(self, X: Any) -> Array:
        if is_source(X) or _is_table(X):
            reader = InputReader(self._predictor.record)
            tables = reader.tables(open_source(X, [])) if is_source(X) else [as_frame(X)]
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
        self._predictor = SurrogatePredictor(record)
        details = self._predictor.details
        # A copy, so that training or editing it cannot part the predictions from their error bars.
        self.network_ = MLP._from_network(copy.deepcopy(record.members[0].network))
        self.noise_std_, self.feature_importances_ = details.noise, details.importances
        self.notices_, self.n_features_in_ = list(details.notices), record.n_inputs
        self.__dict__.pop("feature_names_in_", None)
        if details.inputs.named:
            self.feature_names_in_ = np.array([c.name for c in details.inputs.columns], object)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_predictor" in state:  # It points at machine code.
            state["_record"] = state.pop("_predictor").record
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_record" in self.__dict__:
            self._predictor = SurrogatePredictor(self.__dict__.pop("_record"))

    def _to_record(self) -> Record:
        check_is_fitted(self)
        return self._predictor.record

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


def _read_runs(X: Any, y: Any) -> Runs:
    if not (is_source(X) or _is_table(X)):
        X, y = check_X_y(X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        return runs_of_table(X, Roles.of(y, {"numeric": range(X.shape[1])}))
    roles = Roles.of(y, {})
    return (
        runs_of_source(open_source(X, roles.texts), roles)
        if is_source(X)
        else runs_of_table(X, roles)
    )
