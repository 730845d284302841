"""All that the classifier and the regressor share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from densekit.dropin import records
from densekit.dropin.forward import Cache, Forward
from densekit.dropin.inputs import read_examples, read_rows, read_weights
from densekit.dropin.optimizer import OptimizerState
from densekit.dropin.problem import Outcome, Problem, Stream
from densekit.dropin.stochastic import fit_stochastic
from densekit.dropin.weights import by_layer, initial_network
from densekit.dropin.whole_batch import fit_whole_batch
from densekit.engine.samples import Samples
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, Activation, ActivationLike
from densekit.formulas.losses import Loss
from densekit.network import MLP
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.validation import PRECISIONS, count

_STOCHASTIC = ("adam", "sgd")


def has_stochastic_solver(model: "Perceptron") -> bool:
    if model.solver not in _STOCHASTIC:
        raise AttributeError(f"partial_fit needs solver='adam' or 'sgd', not {model.solver!r}.")
    return True


class Perceptron(BaseEstimator, ABC):  # type: ignore[misc]
    """The public attributes are the truth: each call reads them as they are then."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **neural_network.MLPClassifier._parameter_constraints,
        "activation": [StrOptions(set(ACTIVATIONS)), callable, Activation],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "precision": [StrOptions(set(PRECISIONS)), None],
        "n_jobs": [Integral, None],
        "device": [str],
    }

    _kind: ClassVar[str]  # The class's name in scikit-learn and in a model file.

    activation: ActivationLike
    random_state: Any
    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: str
    n_outputs_: int
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    validation_loss_curve_: list[float] | None
    best_validation_score_: float | None
    _no_improvement_count: int
    _sparse_labels = False  # A multilabel y came as a sparse matrix, and so do predictions.
    _optimizer: OptimizerState

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in arguments if name != "self"})

    @abstractmethod
    def _learn_target(self, y: Array, incremental: bool) -> tuple[Loss, int]:
        """Set `out_activation_`, and return the loss and the number of outputs."""

    @abstractmethod
    def _encode(self, y: Array) -> Array:
        """Return y as the engine's targets."""

    @abstractmethod
    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        """As `score`, given the network's predictions and the result of `_encode`."""

    @abstractmethod
    def _target(self, n_outputs: int) -> Classes | Quantities:
        """Return what the outputs mean, for the record."""

    def _class_weights(
        self, targets: Array, weights: Array | None, incremental: bool
    ) -> Array | None:
        """Return one weight per class, if there are any."""
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on dense or sparse X. An error leaves the fitted attributes as they were.

        With `X_val` and `y_val`, no training row is held out, and the epoch that scores best on
        them is kept; `early_stopping` then decides only whether they also end the fit.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise InputError("Pass both X_val and y_val, or no validation argument at all.")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        with self._all_or_nothing():
            if not self.warm_start:
                for name in records.FITTED:
                    self.__dict__.pop(name, None)
            outcome = self._train((X, y, sample_weight), validation, incremental=False)
        if outcome.interrupted:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        if outcome.shortfall:
            warnings.warn(outcome.shortfall, ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **declared: Array) -> None:
        """`declared` holds the fitted attributes that a few rows cannot show."""
        if self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True. Switch it off.")
        with self._all_or_nothing():
            self.__dict__.update(declared)
            outcome = self._train((X, y, sample_weight), None, incremental=True)
        if outcome.interrupted:
            raise KeyboardInterrupt  # It is meant for the caller's loop.

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _train(self, given: tuple[Any, ...], validation: Any, incremental: bool) -> Outcome:
        self._check_parameters()
        problem = self._pose(given, validation, incremental)
        self.n_layers_ = len(problem.network.architecture.layers) + 1
        self.n_iter_, self.t_ = 0, getattr(self, "t_", 0)
        solve = fit_stochastic if self.solver in _STOCHASTIC else fit_whole_batch
        outcome = solve(self, problem)
        old, new = problem.network.parameters, outcome.network.parameters
        if incremental and all(values.flags.writeable for values in old.values()):
            # In place, so that a prediction between two calls has nothing to prepare again.
            for name, values in old.items():
                values[...] = new[name]
            new = old
        self.coefs_, self.intercepts_ = by_layer(new)
        self._forward()  # scikit-learn asks that predicting add no attribute.
        return outcome

    def _check_parameters(self) -> None:
        values = tuple(map(vars(self).get, self._parameter_constraints))
        if not self._checked.get(values):
            self._validate_params()
            check_n_jobs(self.n_jobs)
            self._checked.put(values, True)

    def _pose(self, given: tuple[Any, ...], validation: Any, incremental: bool) -> Problem:
        X, y = read_examples(self, *given[:2], reset=not hasattr(self, "n_features_in_"))
        weights = read_weights(given[2], X, allow_all_zero=incremental)
        loss, self.n_outputs_ = self._learn_target(y, incremental)
        self._sparse_labels = hasattr(given[1], "toarray")
        targets, stream = self._encode(y), Stream(self.random_state)
        network = self._starting_network(X, self.n_outputs_, stream)
        per_class = self._class_weights(targets, weights, incremental)

        def samples_of(X: Any, targets: Array, weights: Array | None) -> Samples:
            if per_class is not None:
                weights = per_class[targets] * (1 if weights is None else weights)
            return Samples.of(X, targets, weights, network.dtype)

        samples, held, mean_weight = samples_of(X, targets, weights), None, None
        if not incremental and samples.weights is not None and not samples.weights.sum():
            raise InputError("The rows' weights sum to zero. Give some rows more weight.")
        if per_class is not None:
            # The few rows of a partial_fit would cancel their own classes' weights.
            usual = per_class.mean() if incremental else per_class[targets]
            mean_weight = float(np.mean(usual * (1 if weights is None else weights)))
        if validation:
            try:
                X, y = read_examples(self, *validation[:2], reset=False)
                held = samples_of(X, self._encode(y), read_weights(validation[2], X))
            except ValueError as error:
                raise InputError(f"The validation rows (X_val, y_val): {error}") from error
        return Problem(network, loss, samples, held, stream, incremental, mean_weight)

    def _starting_network(self, X: Any, n_outputs: int, stream: Stream) -> Network:
        if not hasattr(self, "coefs_"):
            given = self.hidden_layer_sizes
            hidden = given if isinstance(given, Iterable) else [given]
            sizes = [X.shape[1], *(count(size, "hidden_layer_sizes") for size in hidden), n_outputs]
            dtype = PRECISIONS.get(self.precision, X.dtype)
            return initial_network(sizes, self.activation, dtype, stream.state)
        network = self._forward().network
        ends = network.architecture.n_inputs, network.architecture.n_outputs
        if ends != (X.shape[1], n_outputs):
            raise InputError(
                f"coefs_ has {ends[0]} inputs and {ends[1]} outputs, but X and y need "
                f"{X.shape[1]} and {n_outputs}. Fit afresh, with warm_start=False."
            )
        return network

    @cached_property
    def _checked(self) -> Cache:
        return Cache()

    @cached_property
    def _prepared(self) -> Cache:
        return Cache()

    def _forward(self) -> Forward:
        try:
            sources = (
                self.activation,
                self.out_activation_,
                self.precision,
                *self.coefs_,
                *self.intercepts_,
            )
        except AttributeError:
            check_is_fitted(self, ["coefs_", "intercepts_", "out_activation_"])
            raise
        forward: Forward | None = self._prepared.get(sources)
        if forward is None:
            forward = Forward(self)
            if forward.is_shared:
                self._prepared.put(sources, forward)
        return forward

    def _outputs(self, X: Any) -> Array:
        """Return (rows, n_outputs_), after the output activation."""
        forward = self._forward()
        # One row is a matter of microseconds, so a plain array goes straight to a known runner.
        if type(X) is np.ndarray and "feature_names_in_" not in self.__dict__:
            runner = forward.runners.get(X.dtype)
            if runner and X.size and X.shape[1:] == (runner.n_inputs,):
                return runner(X, self.n_jobs)
        X = read_rows(self, X)
        return forward.runner(X.dtype)(X, self.n_jobs)

    @property
    def network_(self) -> MLP:
        """The network before the output activation. It shares the arrays of `coefs_`."""
        return MLP._from_network(self._forward().network)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Copy a fitted scikit-learn model of the same name, to predict with or train further."""
        return records.take_over(cls(), model)

    def _to_record(self) -> Record:
        member = self._forward().member
        target = self._target(member.network.architecture.n_outputs)
        return Record(self._kind, (member,), target, details=records.details_of(self))

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return records.restore(cls(), record)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | records.traced_functions(self, only_unnamed=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
