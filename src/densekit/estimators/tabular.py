"""A raw table in, and a calibrated blend of cross-validated networks out."""

import time as clock
import warnings
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from densekit.engine.threads import check_n_jobs
from densekit.estimators.pack.assembly import HeldOut
from densekit.estimators.pack.fitting import fit_pack
from densekit.estimators.pack.plans import EFFORTS
from densekit.estimators.pack.problem import read_problem, with_validation
from densekit.estimators.pack.progress import progress_bar
from densekit.estimators.pack.race import Limits
from densekit.network.arguments import Seed, amount, choice, generator
from densekit.prediction import Predictor
from densekit.spec.architecture import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.tables import read_columns
from densekit.tables.table import Selection
from densekit.tables.targets import Task
from densekit.training.driver import Ending

_OVERRIDES = ("categorical", "numeric", "ignore")
_TRAINING_SHARE = 0.95  # Of a time limit; blending takes the rest.


class _Tabular(BaseEstimator):  # type: ignore[misc]
    """Parameters
    ----------
    effort : "fast", "default" or "best"
        How many networks are tried, and for how long.
    time_limit : float, optional
        Seconds after which `fit` keeps what it has. Without one, a seed fixes the model.
    categorical, numeric, ignore : column names or positions, optional
        Override what is inferred about these columns.
    random_state : int, optional
    n_jobs : int, optional
        Threads; by default all the cores that the process may use. The model does not depend on it.
    device : "cpu" or "cuda"
    verbose : bool
        Show progress on standard error, if that is a terminal.

    Attributes
    ----------
    validation_ : dict
        The held-out "score" by "metric", that of a "constant" guess, and the "method".
    notices_ : list of str
        Sentences on rows that were left out and on columns that give the target away.
    interrupted_ : bool
        Whether Ctrl-C cut the fit short.
    n_features_in_, feature_names_in_
    """

    _task: ClassVar[Task]
    record_: Record

    def __init__(
        self,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        categorical: Selection = None,
        numeric: Selection = None,
        ignore: Selection = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.time_limit = time_limit
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Learn from a frame or array. Rows with no target or a weight of zero are left out.

        Networks are judged by cross-validation. `groups` keeps each group's rows in one fold,
        `time` holds out the latest rows instead, and `X_val` and `y_val` replace both. `groups`
        and `time` hold one value per row.
        """
        deadline = self._deadline()
        effort, rng = choice(self.effort, "effort", EFFORTS), generator(self.random_state)
        check_n_jobs(self.n_jobs)
        class_weight = getattr(self, "class_weight", None)
        problem = read_problem(
            X,
            y,
            self._task,
            overrides={name: getattr(self, name) for name in _OVERRIDES},
            sample_weight=sample_weight,
            class_weight=class_weight,
            groups=groups,
            time=time,
        )
        if X_val is not None or y_val is not None:
            problem = with_validation(problem, X_val, y_val, class_weight)
        if self._task == "classification" and not problem.target.flat and not problem.target.names:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        with progress_bar(self.verbose) as on_progress:
            limits = Limits(self.device, self.n_jobs, deadline, on_progress)
            fitted = fit_pack(problem, self._kind(), effort, limits, rng)
        self._adopt(fitted.record, fitted.held_out)
        self.interrupted_ = fitted.ending is Ending.INTERRUPTED
        if self.interrupted_:
            warnings.warn("Training was interrupted; the best model so far is kept.", stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """Columns are matched by name, or by position if either table has no names."""
        return self._ready().predict(X)

    def notices(self, X: Any) -> list[str]:
        """Return sentences on these rows' unseen categories and values far outside the training."""
        schema = self._ready().record.schema
        assert schema is not None
        return read_columns(X, schema).notices()

    def _deadline(self) -> float:
        if self.time_limit is None:
            return np.inf
        seconds = amount(self.time_limit, "time_limit", zero=False)
        return clock.monotonic() + _TRAINING_SHARE * seconds

    @classmethod
    def _kind(cls) -> str:
        return "TabularClassifier" if cls._task == "classification" else "TabularRegressor"

    def _adopt(self, record: Record, held_out: HeldOut | None = None) -> None:
        assert record.schema is not None
        for stale in ("_predictor", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        self.record_, self._held_out = record, held_out
        self.validation_ = record.details["validation"]
        self.notices_ = record.details.get("notices", [])
        self.interrupted_ = False
        self.n_features_in_ = len(record.schema.columns)
        if record.schema.named:
            self.feature_names_in_ = np.array([c.name for c in record.schema.columns], object)
        if isinstance(record.target, Classes):
            self.classes_ = record.target.labels

    @cached_property
    def _predictor(self) -> Predictor:
        check_is_fitted(self, "record_")
        return Predictor(self.record_)

    def _ready(self) -> Predictor:
        self._predictor.n_jobs = self.n_jobs
        return self._predictor

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_predictor", None)  # It points at machine code.
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = self._task == "regression"
        return tags

    def _to_record(self) -> Record:
        check_is_fitted(self, "record_")
        options = self.get_params()
        if not isinstance(options["random_state"], Integral):
            options["random_state"] = None
        for name in _OVERRIDES:
            if not isinstance(options[name], str | Integral | None):
                options[name] = list(options[name])
        return replace(self.record_, details={**self.record_.details, "options": options})

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        wanted = Classes if cls._task == "classification" else Quantities
        if record.schema is None or not isinstance(record.target, wanted):
            raise ValueError(f"it lacks the columns or the target of a {cls._kind()}")
        model = cls(**record.details.get("options", {}))
        model._adopt(record)
        return model


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    __doc__ = f"""Predicts a label, with calibrated probabilities, from a table as it is.

    `class_weight` is "balanced" or a weight for each label; the labels are in `classes_`.

    {_Tabular.__doc__}"""

    _task = "classification"

    def __init__(
        self,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        categorical: Selection = None,
        numeric: Selection = None,
        ignore: Selection = None,
        class_weight: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        super().__init__(
            effort=effort,
            time_limit=time_limit,
            categorical=categorical,
            numeric=numeric,
            ignore=ignore,
            random_state=random_state,
            n_jobs=n_jobs,
            device=device,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: Any) -> Array:
        """Return (rows, classes), in the order of `classes_`."""
        return self._ready().probabilities(X)


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    __doc__ = f"""Predicts one number or several, with intervals, from a table as it is.

    {_Tabular.__doc__}"""

    _task = "regression"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the lower and upper bounds: (rows, 2), or (rows, targets, 2) if y was 2-D."""
        return self._ready().interval(X, coverage)
