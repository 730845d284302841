"""A raw table in, and a calibrated blend of cross-validated networks out."""

import time as clock
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formats.atomic import PathLike
from densekit.messages import Notice, warn_of
from densekit.prediction import Predictor
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.tables import Table, read_columns
from densekit.tables.io.memory import Budget, Limit
from densekit.tables.io.sources import ahead, is_source, open_source
from densekit.tables.schema.columns import DriftTally, category_names
from densekit.tables.schema.inference import schema_notices
from densekit.tables.schema.roles import Roles, prepare
from densekit.tables.schema.targets import Task
from densekit.tables.table import Selection
from densekit.tabular.assembly import HeldOut
from densekit.tabular.fitting import Fitted, fit_pack
from densekit.tabular.plans import EFFORTS
from densekit.tabular.problem import read_problem, with_validation
from densekit.tabular.progress import progress_bar
from densekit.tabular.race import Limits
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import Job
from densekit.tabular.streaming.lesson import Learnt, left_out
from densekit.tabular.streaming.local import StreamedFit
from densekit.training.driver import Ending
from densekit.validation import Seed, amount, choice, generator

_OVERRIDES = ("categorical", "numeric", "ignore")
_TRAINING_SHARE = 0.95  # Of a time limit; blending takes the rest.


def _are_names(y: Any) -> bool:
    """A list of texts could also be labels, but those repeat."""
    texts = [y] if isinstance(y, str) else y if isinstance(y, list | tuple) else []
    return all(isinstance(text, str) for text in texts) and 0 < len(set(texts)) == len(texts)


class _Tabular(BaseEstimator):  # type: ignore[misc]
    """Parameters
    ----------
    effort : "fast", "default" or "best"
        How many networks are tried, and for how long.
    time_limit : float, optional
        Seconds after which `fit` keeps what it has. Without one, a seed fixes the model.
    memory_limit : bytes or a text such as "2GB", optional
        Files that would take more are read in pieces. By default, half of the memory.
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
        memory_limit: Limit = None,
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
        self.memory_limit = memory_limit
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
        checkpoint: PathLike | None = None,
        resume: bool = False,
    ) -> Self:
        """Learn from a frame or array. Rows with no target or a weight of zero are left out.

        Networks are judged by cross-validation. `groups` keeps each group's rows in one fold,
        `time` holds out the latest rows instead, and `X_val` and `y_val` replace both. `groups`
        and `time` hold one value per row.

        X may also be a file, a folder, a glob or a LazyFrame. Then `y`, `sample_weight`, `groups`
        and `time` name its columns. It is read in pieces if it exceeds `memory_limit` or if there
        is a `checkpoint`: a file that is written as training goes, to `resume` from after a kill.
        """
        deadline = self._deadline()
        effort, rng = choice(self.effort, "effort", EFFORTS), generator(self.random_state)
        check_n_jobs(self.n_jobs)
        overrides = {name: getattr(self, name) for name in _OVERRIDES}
        arguments = {"sample_weight": sample_weight, "groups": groups, "time": time}
        n_left_out = 0
        if is_source(X) and (not isinstance(X, pl.LazyFrame) or _are_names(y)):
            roles = self._roles(y, sample_weight, groups, time)
            source, saved = open_source(X, roles.texts), Checkpoint(checkpoint, resume)
            table = None if checkpoint else source.whole(Budget.of(self.memory_limit))
            if table is None:
                if X_val is not None or y_val is not None:
                    raise InputError("A table read in pieces holds out its own rows. Omit X_val.")
                job = Job.of(source.name, roles, self._task, self.get_params(), saved.seed)
                return self._learn(StreamedFit(source, job, saved).run, deadline)
            data = prepare(table, roles, self._task)
            X, y, overrides, arguments = data.features, data.y, data.overrides, data.fit_arguments
            n_left_out = len(table) - len(X)
        elif checkpoint is not None or resume:
            raise InputError("Checkpoints need a path or a LazyFrame, and the target's name.")
        class_weight = getattr(self, "class_weight", None)
        problem = read_problem(
            X, y, self._task, overrides=overrides, class_weight=class_weight, **arguments
        )
        problem.notices.extend(left_out(n_left_out))
        notices = [*getattr(X, "notes", ()), *problem.target.notices]
        notices += schema_notices(problem.columns.schema)
        problem.notices.extend(notice.text for notice in notices)
        warn_of(notices)
        if X_val is not None or y_val is not None:
            problem = with_validation(problem, X_val, y_val, class_weight)
        if self._task == "classification" and not problem.target.flat and not problem.target.names:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        return self._learn(
            lambda limits: fit_pack(problem, self._kind(), effort, limits, rng), deadline
        )

    def _learn(self, train: Callable[[Limits], Fitted | Learnt], deadline: float) -> Self:
        with progress_bar(self.verbose) as on_progress:
            fitted = train(Limits(self.device, self.n_jobs, deadline, on_progress))
        self._adopt(fitted.record, fitted.held_out if isinstance(fitted, Fitted) else None)
        self.interrupted_ = fitted.ending is Ending.INTERRUPTED
        if self.interrupted_:
            warnings.warn("Training was interrupted; the best model so far is kept.", stacklevel=3)
        return self

    def _roles(self, target: Any, weight: Any, group: Any, time: Any) -> Roles:
        others = weight, group, time
        if not (_are_names(target) and all(isinstance(name, str | None) for name in others)):
            raise InputError(
                "With this kind of table, the target, sample_weight, groups and time are names of "
                'its columns, as in fit("sales.csv", "price").'
            )
        selections = target, self.categorical, self.numeric, self.ignore
        names = [[] if s is None else [s] if isinstance(s, str | int) else s for s in selections]
        own, categorical, numeric, ignore = map(tuple, names)
        return Roles(own, categorical, numeric, ignore, group, time, weight)

    def predict(self, X: Any) -> Array:
        """Columns are matched by name, or by position if either table has no names.

        X may also be a file, a folder, a glob or a LazyFrame, which is read in pieces.
        """
        return self._by_pieces(self._ready().predict, X)

    def _by_pieces(self, predict: Callable[[Any], Array], X: Any) -> Array:
        schema, pieces = self.record_.schema, [X]
        assert schema is not None
        if is_source(X):
            source = open_source(X, category_names(schema))
            pieces = ahead(source.pieces(Budget.of(self.memory_limit).piece))  # type: ignore[assignment]
        drift, notes, results = DriftTally(), list[Notice](), []
        for piece in pieces:
            notes += piece.notes if isinstance(piece, Table) else ()
            drift.add(columns := read_columns(piece, schema))
            results.append(predict(columns))
        warn_of([*notes, *drift.notices()])
        return np.concatenate(results)

    def notices(self, X: Any) -> list[str]:
        """Return sentences on these rows' unseen categories and values far outside the training."""
        schema = self._ready().record.schema
        assert schema is not None
        return [notice.text for notice in read_columns(X, schema).notices()]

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
        self.__dict__.pop("feature_names_in_", None)
        self._predictor = Predictor(record)
        self.record_, self._held_out = record, held_out
        self.validation_ = asdict(record.tabular.validation)
        self.notices_ = list(record.tabular.notices)
        self.interrupted_ = False
        self.n_features_in_ = len(record.schema.columns)
        if record.schema.named:
            self.feature_names_in_ = np.array([c.name for c in record.schema.columns], object)
        if isinstance(record.target, Classes):
            self.classes_ = record.target.labels

    def _ready(self) -> Predictor:
        check_is_fitted(self, "record_")
        self._predictor.n_jobs = self.n_jobs
        return self._predictor

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_predictor", None)  # It points at machine code.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "record_" in state:
            self._predictor = Predictor(self.record_)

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
        return replace(self.record_, details=replace(self.record_.tabular, options=options))

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        wanted = Classes if cls._task == "classification" else Quantities
        if record.schema is None or not isinstance(record.target, wanted):
            raise ValueError(f"it lacks the columns or the target of a {cls._kind()}")
        model = cls(**record.tabular.options)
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
        memory_limit: Limit = None,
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
            memory_limit=memory_limit,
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
        return self._by_pieces(self._ready().probabilities, X)


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    __doc__ = f"""Predicts one number or several, with intervals, from a table as it is.

    {_Tabular.__doc__}"""

    _task = "regression"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the lower and upper bounds: (rows, 2), or (rows, targets, 2) if y was 2-D."""
        return self._by_pieces(partial(self._ready().interval, coverage=coverage), X)
