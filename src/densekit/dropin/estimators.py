"""Replacements for scikit-learn's MLPClassifier and MLPRegressor."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from densekit.dropin._sklearn_compat import Interval, StrOptions, teach_labels
from densekit.dropin.base import BaseMLP, has_stochastic_solver
from densekit.dropin.inputs import classes_in, encode_labels
from densekit.errors import InputError
from densekit.formulas import Value
from densekit.formulas.activations import ActivationLike
from densekit.formulas.losses import LOSSES, Loss, LossLike, SquaredError, as_loss
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.validation import class_weights, numbers


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, with its parameters, attributes and results, and these more.

    activation: also "leaky_relu", "silu", "gelu", "elu", "softplus", "sine", or a function of one
        value written with `densekit.formulas`.
    solver: also "soap", which usually ends at a lower loss than "adam".
    dropout: the share of hidden units left out of each training step.
    class_weight: "balanced", or a dictionary from label to weight.
    precision: "float32", "float64" or "bfloat16". None follows the input.
    n_jobs: the most threads. None is all the cores that the process may use.
    device: where to train, "cpu" or "cuda".

    After a fit it also has `network_` and `validation_loss_curve_`.
    """

    _kind = "MLPClassifier"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }
    loss = "log_loss"

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: ActivationLike = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        class_weight: Any = None,
        precision: str | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one pass over these rows. The first call must name all the `classes`."""
        known = getattr(self, "classes_", None)
        if known is None:
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            known = classes_in(classes)
        elif classes is not None and not np.array_equal(known, np.unique(classes)):
            raise InputError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {known!r}. Pass the same classes, or none."
            )
        self._partial_fit(X, y, sample_weight, classes_=known)
        return self

    def predict(self, X: Any) -> Any:
        """Return the likeliest label of each row; if multilabel, a 0 or 1 for each label."""
        outputs = self._outputs(X)
        if self._is_multilabel():
            present = (outputs > 0.5).astype(np.int64)
            return csr_matrix(present) if self._sparse_labels else present
        return self.classes_.take(self._codes(outputs))

    def predict_proba(self, X: Any) -> Array:
        """Return (rows, classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        if outputs.shape[1] == 1 and len(self.classes_) == 2:
            return np.concatenate((1 - outputs, outputs), 1)
        return outputs

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def to_sklearn(self) -> Any:
        """Return a copy as scikit-learn's MLPClassifier, which predicts the same."""
        theirs, example = super().to_sklearn(), self.classes_
        if self._is_multilabel():
            example = np.eye(len(self.classes_), dtype=int)
        teach_labels(theirs, csr_matrix(example) if self._sparse_labels else example)
        return theirs

    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _codes(self, outputs: Array) -> Array:
        binary = outputs.shape[1] < len(self.classes_)
        codes: Array = (outputs[:, 0] > 0.5).astype(np.intp) if binary else outputs.argmax(1)
        return codes

    def _learn_target(self, y: Array, incremental: bool) -> tuple[Loss, int]:
        if not incremental:
            classes = classes_in(y)
            if not np.array_equal(classes, getattr(self, "classes_", classes)):
                raise InputError(
                    "warm_start can only be used where `y` has the same classes as in the "
                    f"previous call to fit. Previously got {self.classes_}, `y` has {classes}. "
                    "Use partial_fit for rows that lack some classes."
                )
            self.classes_ = classes
        n_classes, multilabel = len(self.classes_), y.ndim == 2
        if hasattr(self, "n_outputs_") and multilabel != self._is_multilabel():
            raise InputError(f"y has shape {y.shape}, unlike the y that the model was fitted on.")
        # The softmax of a single output is 1, which is the probability of an only class.
        self.out_activation_ = "logistic" if multilabel or n_classes == 2 else "softmax"
        if multilabel or n_classes <= 2:
            return LOSSES["binary_cross_entropy"], n_classes if multilabel else 1
        return LOSSES["cross_entropy"], n_classes

    def _encode(self, y: Array) -> Array:
        return encode_labels(y, self.classes_, self._is_multilabel())

    def _class_weights(
        self, targets: Array, weights: Array | None, incremental: bool
    ) -> Array | None:
        if self.class_weight is None:
            return None
        if incremental and self.class_weight == "balanced":
            raise InputError(
                "partial_fit sees too few rows for class_weight='balanced'. Pass a dictionary, "
                "which sklearn.utils.compute_class_weight can work out from a large sample."
            )
        if targets.ndim > 1:
            raise InputError(
                "class_weight needs one label per row. Use sample_weight for multilabel y."
            )
        totals = np.bincount(targets, weights, len(self.classes_))
        return class_weights(self.class_weight, self.classes_, totals)

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        guesses = outputs > 0.5 if targets.shape[1] > 1 else self._codes(outputs)[:, None]
        return float(np.average((guesses == targets).all(1), weights=weights))

    def _target(self, n_outputs: int) -> Classes:
        return Classes(np.asarray(self.classes_), self._is_multilabel())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _ReportedPerOutput(SquaredError):
    """scikit-learn follows the slope of the sum over outputs, but reports their mean."""

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return setting * super().value(z, y, setting)


class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, with its parameters, attributes and results, and these more.

    loss: also "absolute_error", "huber", "quantile", or a function of (prediction, target) written
        with `densekit.formulas`.
    solver: also "soap", as in `MLPClassifier`, and "lm", Levenberg-Marquardt, the most accurate
        for small networks and smooth targets.
    quantile: the level that loss="quantile" estimates.
    delta: the error at which loss="huber" turns from squared to linear.
    activation, dropout, precision, n_jobs, device: as in `MLPClassifier`.

    After a fit it also has `network_` and `validation_loss_curve_`.
    """

    _kind = "MLPRegressor"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "loss": [
            StrOptions({"squared_error", "poisson", "absolute_error", "huber", "quantile"}),
            callable,
        ],
        "solver": [StrOptions({"adam", "soap", "sgd", "lbfgs", "lm"})],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "delta": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        loss: LossLike = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: ActivationLike = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        quantile: float = 0.5,
        delta: float = 1.0,
        precision: str | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over these rows."""
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """Return (rows,) for one target, and (rows, targets) for several."""
        outputs = self._outputs(X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    def _learn_target(self, y: Array, incremental: bool) -> tuple[Loss, int]:
        n_outputs = y.size // len(y)
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        if self.loss == "squared_error" and n_outputs > 1 and self.solver != "lm":
            return _ReportedPerOutput(1 / n_outputs), n_outputs
        return as_loss(self.loss, quantile=self.quantile, delta=self.delta), n_outputs

    def _encode(self, y: Array) -> Array:
        y = numbers(y, "y")
        if self.loss == "poisson" and y.min() < 0:
            row = np.argwhere(y < 0)[0, 0]
            raise InputError(f"y, row {row} is negative, but loss='poisson' needs 0 or more.")
        return y

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        # r2_score's checks would take longer than an epoch of a small table.
        y = targets.astype(float)
        with np.errstate(all="ignore"):
            error = np.average((y - outputs) ** 2, 0, weights)
            spread = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
            return float(np.where(spread != 0, 1 - error / spread, error == 0).mean())

    def _target(self, n_outputs: int) -> Quantities:
        return Quantities(np.zeros(n_outputs), np.ones(n_outputs), flat=n_outputs == 1)
