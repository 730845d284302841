"""TabularClassifier and TabularRegressor: the tabular fit behind scikit-learn's interface."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from time import monotonic
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from densekit.errors import InputError
from densekit.formats.atomic import PathLike
from densekit.messages import warn, warn_of
from densekit.prediction import Predictor
from densekit.prediction.drift import stability_indices
from densekit.prediction.estimator import RecordEstimator
from densekit.prediction.explanation import Explanation, model_importances
from densekit.prediction.inputs import InputReader, joined, output_names
from densekit.prediction.shapley import Explainer
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.tables import read_row
from densekit.tables.io.memory import Limit
from densekit.tables.io.sources import is_source, open_source
from densekit.tables.preparation.roles import Roles, are_names
from densekit.tables.preparation.targets import TaskName, read_target
from densekit.tables.table import Selection
from densekit.tabular.finish.record import FitResult
from densekit.tabular.fit import prepare_source, prepare_table, train
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import TabularOptions
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.training.driver import Ending
from densekit.validation import Seed, amount, has_validation_rows


class BaseTabular(RecordEstimator[Predictor]):
    """Parameters
    ----------
    effort : "fast", "default" or "best"
        How many networks are tried, and for how long.
    time_limit : float, optional
        Seconds after which `fit` keeps what it has. Without one, a seed fixes the model.
    memory_limit : bytes or a text such as "2GB", optional
        Files that would take more are read in chunks. By default, half of the memory.
    categorical, numeric, text, ignore : column names or positions, optional
        Override what is inferred about these columns.
    monotonic_cst : dict, optional
        1 or -1 for each named column that the prediction may only rise with, or only fall with.
        For two classes, that is the positive one's probability. A list has a value for each column.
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
        A forecast adds the seasonal "naive" forecast's score, and both "by_horizon".
    notices_ : list of str
        Sentences on rows and columns that were left out, and on doubts about the table.
    interrupted_ : bool
        Whether Ctrl-C cut the fit short.
    n_features_in_, feature_names_in_
    """

    task: ClassVar[TaskName]
    memory_limit: Limit
    _predictor_class = Predictor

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
        keys: Selection = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from a frame, an array or a sparse matrix. Rows with no target are left out.

        Networks are judged by cross-validation. `groups` keeps each group's rows in one fold,
        `time` scores the model on the latest rows, and `X_val` and `y_val` replace both. `groups`
        and `time` hold one value per row. They, `y` and `sample_weight` may name columns instead.
        `sample_weight_val` weighs the validation rows. If `sample_weight` is a name, so does that.

        With `time`, a regressor is a forecast. `keys` names the columns that tell its series
        apart, such as a store and an item. By default they are found from the rows.

        X may also be a file, a folder, a glob or a LazyFrame, and then they must. It is read in
        chunks if it exceeds `memory_limit` or if there is a `checkpoint`: a file that is written
        as training goes, to `resume` from after a kill.
        """
        started, options = monotonic(), TabularOptions(**self.get_params(deep=False))
        roles = Roles.of(
            y, options.overrides, keys, sample_weight=sample_weight, groups=groups, time=time
        )
        if isinstance(y, str) and X_val is not None and y_val is None:
            y_val = y  # The validation rows have the same column.
        if is_source(X) and (not isinstance(X, pl.LazyFrame) or are_names(y)):
            source, saved = open_source(X, roles.texts), Checkpoint(checkpoint, resume)
            fit = prepare_source(source, roles, self.task, options, saved)
        elif checkpoint is not None or resume:
            raise InputError("Checkpoints need a path or a LazyFrame, and the target's name.")
        else:
            fit = prepare_table(X, roles, self.task, options)
            target = fit.problem.target
            if self.task == "classification" and not target.flat and not target.names:
                text = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
                warnings.warn(text, DataConversionWarning, stacklevel=2)
        if has_validation_rows(X_val, y_val):
            if not isinstance(fit, InMemoryFit):
                raise InputError("A table read in chunks holds out its own rows. Omit X_val.")
            if sample_weight_val is None and isinstance(sample_weight, str):
                sample_weight_val = sample_weight
            elif sample_weight_val is None and np.ptp(fit.data.roles.weights):
                warn(
                    "The validation rows count alike, though the training rows have weights. That "
                    "can bias the score and the probabilities. Give sample_weight_val."
                )
            fit = replace(fit, problem=fit.problem.with_validation(X_val, y_val, sample_weight_val))
        elif sample_weight_val is not None:
            raise InputError("sample_weight_val needs both X_val and y_val.")
        return self.adopt(train(fit, options, roles, started))

    def adopt(self, result: FitResult) -> Self:
        """Become the model that a fit has made, and give its warnings."""
        record = result.record
        assert record.schema is not None
        self._hold(record, record.schema)
        self._held_out = result.held_out
        self.validation_ = asdict(record.tabular.validation)
        self.notices_ = list(record.tabular.notices)
        self.interrupted_ = result.ending is Ending.INTERRUPTED
        if isinstance(record.target, Classes):
            self.classes_ = record.target.labels
        warn_of(result.notices)
        return self

    @property
    def held_out_predictions_(self) -> Array:
        """Each training row's prediction by models that never saw it; NaN if it was not held out.

        A classifier's are probabilities, as from `predict_proba`.
        """
        predictor, held_out = self._ready(), self._held_out
        if held_out is None:
            raise AttributeError(
                "held_out_predictions_ is kept only by a fit in memory, and not by a streamed fit "
                "or a model file."
            )
        is_classes = self.task == "classification"
        convert = predictor.probabilities_from if is_classes else predictor.predictions_from
        predictions = convert(held_out.outputs)[held_out.places]
        predictions[held_out.places < 0] = np.nan
        return predictions

    def predict(self, X: Any) -> Array:
        """Columns are matched by name, or by position if either table has no names.

        X may also be one record, as a dictionary; or a file, a folder, a glob or a LazyFrame,
        which is read in chunks.
        """
        predictor = self._ready()
        return self._results(X, predictor.predict, predictor.predictions_from)

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Return each column's Shapley value for each row of whatever `predict` takes.

        `.values` is (rows, columns[, outputs]). With `.base_values` they add up to the prediction,
        or to the probability of the positive class, or of each class if there are more than two.
        The base value is the mean prediction over the training rows, or over those of `background`,
        which is also whatever `predict` takes.
        """
        predictor = self._ready()
        reader = InputReader(predictor.record, self.memory_limit)
        if background is None:
            explainer = Explainer.of(predictor)
        else:
            explainer = Explainer(predictor, given=reader.read(background))
        found = Explanation.of(explainer, reader.read(X))
        warn_of(reader.notices())
        return found

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the mean absolute Shapley value. It is computed on first use."""
        predictor = self._ready()
        if (schema := predictor.record.schema) and schema.sparse_width:
            raise AttributeError(
                "A model of a wide sparse matrix reads most of its columns as one, so it has no "
                "feature_importances_. Use explain, whose feature_names say what it does read."
            )
        return model_importances(predictor).shares.copy()

    def notices(self, X: Any) -> list[str]:
        """Return sentences on these rows' unseen categories, far values and shifted columns."""
        reader = InputReader(self._ready().record, self.memory_limit)
        for _ in reader.read(X):
            pass
        return [notice.text for notice in reader.notices()]

    def drift(self, X: Any) -> dict[str, float]:
        """Return each column's population stability index between training's rows and these.

        Under 0.1 is usually read as stable, and over 0.25 as a large shift. Gaps and unseen
        categories count. X is whatever `predict` takes.
        """
        record = self._ready().record
        return stability_indices(record, InputReader(record, self.memory_limit).read(X))

    def _results(
        self, X: Any, predict: Callable[[Any], Array], from_outputs: Callable[[Array], Array]
    ) -> Array:
        """One ordinary row takes a short way, which makes no arrays of its columns."""
        assert self.record_.schema is not None
        if (values := read_row(X, self.record_.schema)) is None:
            return self._by_chunks(predict, X)
        return from_outputs(self._predictor.row_outputs(values))

    def _by_chunks(self, predict: Callable[[Any], Array], X: Any) -> Array:
        reader = InputReader(self.record_, self.memory_limit)
        results = [predict(inputs) for inputs in reader.read(X)]
        warn_of(reader.notices())
        return joined(results)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self.task == "regression"
        return tags

    def _to_record(self) -> Record:
        record, options = self._ready().record, TabularOptions(**self.get_params(deep=False))
        return replace(record, details=replace(record.tabular, options=options.saved()))

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        wanted = Classes if cls.task == "classification" else Quantities
        if record.schema is None or not isinstance(record.target, wanted):
            raise ValueError(f"it lacks the columns or the target of a {cls.__name__}")
        options = TabularOptions(**record.tabular.options)
        model = cls(**{name: getattr(options, name) for name in cls().get_params()})
        return model.adopt(FitResult(record, Ending.FINISHED))


class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    __doc__ = f"""Predicts a label, with calibrated probabilities, from a table as it is.

    `class_weight` is "balanced" or a weight for each label; the labels are in `classes_`.
    Of two labels, `pos_label` is predicted if its probability is above `threshold`. That may be
    "f1" or "balanced_accuracy", to choose it on held-out rows; it is kept in `threshold_`.

    If y has several columns of 0 and 1, each is a label that may apply to a row. `predict` and
    `predict_proba` then have a column for each, and each label has its own threshold.

    {BaseTabular.__doc__}"""

    task = "classification"

    def __init__(
        self,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        memory_limit: Limit = None,
        categorical: Selection = None,
        numeric: Selection = None,
        text: Selection = None,
        ignore: Selection = None,
        monotonic_cst: Mapping[str, int] | Sequence[int] | None = None,
        class_weight: Any = None,
        threshold: float | str = 0.5,
        pos_label: Any = None,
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
        self.text = text
        self.ignore = ignore
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.threshold = threshold
        self.pos_label = pos_label
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @property
    def threshold_(self) -> float | Array:
        """The probability above which the positive class is predicted. It may be assigned.

        A multilabel model has one for each label.
        """
        target = self._deciding()
        if not target.multilabel:
            return target.threshold
        thresholds = target.label_thresholds
        thresholds.flags.writeable = False  # It is a copy, so a change to it would be lost.
        return thresholds

    @threshold_.setter
    def threshold_(self, value: Any) -> None:
        target = self._deciding()
        count = len(target.labels) if target.multilabel else 1
        if hasattr(value, "items") and target.multilabel:  # A dictionary or a pandas Series.
            value = [dict(value.items()).get(label) for label in target.labels.tolist()]
        given = list(value) if np.ndim(value) and target.multilabel else [value] * count
        if len(given) != count:
            raise InputError(f"threshold_ has {len(given)} values. Give one, or {count}.")
        own = tuple(amount(each, "threshold_", 1, zero=False) for each in given)
        changed: Any = {"thresholds": own} if target.multilabel else {"threshold": own[0]}
        self.record_ = replace(self.record_, target=replace(target, **changed))
        self._predictor = Predictor(self.record_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _deciding(self) -> Classes:
        target = self._ready().record.target
        if not isinstance(target, Classes) or not (target.is_binary or target.multilabel):
            raise AttributeError("threshold_ is for a model of two classes, or of several labels.")
        return target

    def predict_proba(self, X: Any) -> Array:
        """Return (rows, classes), in the order of `classes_`."""
        predictor = self._ready()
        return self._results(X, predictor.probabilities, predictor.probabilities_from)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, also for labels that scikit-learn refuses, such as intervals.

        With several labels, a row is right if all its known labels are.
        """
        check_is_fitted(self, "record_")
        if (predicted := self.predict(X)).ndim == 2:
            flags = read_target(y, "classification").in_order(output_names(self.record_))
            if flags.values.shape != predicted.shape:
                raise InputError(f"y has shape {flags.values.shape}. Give {predicted.shape}.")
            is_right = ((flags.values == predicted) | np.isnan(flags.values)).all(axis=1)
            weights = flags.present * (1 if sample_weight is None else np.asarray(sample_weight))
            return float(np.average(is_right, weights=weights))
        truth, predicted = (
            read_target(labels, "classification").recoded(self.classes_)[0].values
            for labels in (y, predicted)
        )
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))


class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    __doc__ = f"""Predicts one number or several, with intervals, from a table as it is.

    `loss` decides what is predicted: the mean under "squared_error", the median under
    "absolute_error", or under "quantile" that `quantile`. A list of them gives a column for each.
    "poisson" gives the mean of a count, "gamma" that of a positive amount, and "tweedie" that of an
    amount that is often zero. Its `power` is from 1, which is Poisson, to 2, which is gamma.

    {BaseTabular.__doc__}"""

    task = "regression"

    def __init__(
        self,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        memory_limit: Limit = None,
        categorical: Selection = None,
        numeric: Selection = None,
        text: Selection = None,
        ignore: Selection = None,
        monotonic_cst: Mapping[str, int] | Sequence[int] | None = None,
        loss: str = "squared_error",
        quantile: float | Sequence[float] = 0.5,
        power: float = 1.5,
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
        self.text = text
        self.ignore = ignore
        self.monotonic_cst = monotonic_cst
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the lower and upper bounds: (rows, 2), or (rows, targets, 2) if y was 2-D."""
        return self._by_chunks(partial(self._ready().interval, coverage=coverage), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R². For several targets, it is the mean of each one's on the rows that have it."""
        if len(names := output_names(self._ready().record)) < 2 and np.shape(y)[1:] in ((), (1,)):
            return float(super().score(X, y, sample_weight))
        truth, predicted = read_target(y, "regression").in_order(names).values, self.predict(X)
        if truth.shape != predicted.shape:
            raise InputError(f"y has shape {truth.shape}. Give {predicted.shape}.")
        weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight)
        parts = zip(truth.T, predicted.T, ~np.isnan(truth).T, strict=True)
        return fmean(r2_score(y[k], own[k], sample_weight=weights[k]) for y, own, k in parts)
