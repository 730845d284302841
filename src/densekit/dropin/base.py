"""All that the classifier and the regressor share."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from densekit.dropin import _sklearn_compat as compat
from densekit.dropin import state
from densekit.dropin._sklearn_compat import Interval, StrOptions
from densekit.dropin.inputs import read_examples, read_rows, read_weights
from densekit.dropin.problem import History, SolverOptions, TrainingProblem
from densekit.dropin.solvers import STOCHASTIC, Solution, solve_stochastic, solve_whole_batch
from densekit.dropin.state import FITTED, LINKS, SAVED, IdentityCache
from densekit.engine.cpu.inference.runner import Runners
from densekit.engine.samples import Samples
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.fork_safe import cached_property
from densekit.formulas.activations import ACTIVATIONS, Activation, ActivationLike, as_activation
from densekit.formulas.losses import Loss
from densekit.messages import warn
from densekit.network import MLP
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.details import DropInDetails
from densekit.spec.record import Classes, Quantities, Record
from densekit.training.driver import Ending
from densekit.training.initialisers import glorot_network
from densekit.training.loop import TrainResult
from densekit.training.reuse import LiveOptimizer
from densekit.validation import PRECISIONS, check_some_weight, count, has_validation_rows

_SKLEARN_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")
_COUNTERS = [field.name for field in fields(History)]


def has_stochastic_solver(model: "BaseMLP") -> bool:
    if model.solver not in STOCHASTIC:
        raise AttributeError(f"partial_fit needs a solver in {STOCHASTIC}, not {model.solver!r}.")
    return True


class BaseMLP(state.FittedAttributes, BaseEstimator, ABC):  # type: ignore[misc]
    """A multilayer perceptron with scikit-learn's interface.

    The public attributes are the truth: each call reads them as they are then.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **compat.MLP_CONSTRAINTS,
        "activation": [StrOptions(set(ACTIVATIONS)), callable, Activation],
        "solver": [StrOptions({*STOCHASTIC, "lbfgs"})],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "precision": [StrOptions(set(PRECISIONS)), None],
        "n_jobs": [Integral, None],
        "device": [str],
    }

    _kind: ClassVar[str]  # The class's name in scikit-learn and in a model file.

    activation: ActivationLike
    random_state: Any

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
        """Return the `score` of the network's predictions, for targets from `_encode`."""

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
        validation = None
        if has_validation_rows(X_val, y_val):
            validation = X_val, y_val, sample_weight_val
        elif sample_weight_val is not None:
            raise InputError("sample_weight_val needs both X_val and y_val.")
        with self._all_or_nothing():
            if not self.warm_start:
                for name in FITTED:
                    self.__dict__.pop(name, None)
            result = self._train((X, y, sample_weight), validation, incremental=False)
        if result.ending is Ending.INTERRUPTED:
            warn("Training interrupted by user.")
        if result.message:
            warnings.warn(result.message, ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **declared: Array) -> None:
        """Train for one pass. `declared` holds fitted attributes that a few rows cannot show."""
        if self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True. Switch it off.")
        with self._all_or_nothing():
            self.__dict__.update(declared)
            result = self._train((X, y, sample_weight), None, incremental=True)
        if result.ending is Ending.INTERRUPTED:
            raise KeyboardInterrupt  # It is meant for the caller's loop.

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo a failed call, whose checks have already set the fitted columns and classes."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _train(self, given: tuple[Any, ...], validation: Any, incremental: bool) -> TrainResult:
        problem = self._training_problem(given, validation, incremental)
        if self.solver in STOCHASTIC:
            own = vars(self)
            history = History(**{name: own[name] for name in _COUNTERS if name in own})
            solution = solve_stochastic(problem, history, own.get("_optimizer"))
        else:
            solution = solve_whole_batch(problem)
        self._adopt(problem, solution)
        return solution.result

    def _adopt(self, problem: TrainingProblem, solution: Solution) -> None:
        own: dict[str, Any] = self.__dict__
        own.setdefault("t_", 0)
        own.update(solution.attributes, n_layers_=len(problem.network.architecture.layers) + 1)
        for name, curve in solution.curves.items():
            if own.get(name) is None:
                own[name] = curve
            elif curve:
                own[name] += curve
        network = solution.result.network
        old = problem.network.parameters
        if problem.incremental and all(values.flags.writeable for values in old.values()):
            # In place, so that a prediction between two calls has nothing to prepare again.
            for name, values in old.items():
                values[...] = network.parameters[name]
            network = problem.network
        self.coefs_, self.intercepts_ = state.coefs_and_intercepts(network)
        self._runners()  # scikit-learn asks that predicting add no attribute.

    def _options(self) -> SolverOptions:
        """Check the parameters, unless they are the very ones that were checked last."""
        values = tuple(map(vars(self).get, self._parameter_constraints))
        options: SolverOptions | None = self._checked.get(values)
        if options is None:
            compat.validate_parameters(self)
            check_n_jobs(self.n_jobs)
            options = SolverOptions(**{k: getattr(self, k) for k in self._parameter_constraints})
            self._checked.put(values, options)
        return options

    def _training_problem(
        self, given: tuple[Any, ...], validation: Any, incremental: bool
    ) -> TrainingProblem:
        options = self._options()
        X, y = read_examples(self, *given[:2], reset=not hasattr(self, "n_features_in_"))
        weights = read_weights(given[2], X)
        loss, self.n_outputs_ = self._learn_target(y, incremental)
        self._sparse_labels = is_sparse(given[1])
        targets, rng = self._encode(y), cache(lambda: check_random_state(self.random_state))
        network = self._starting_network(X, self.n_outputs_, rng)
        per_class = self._class_weights(targets, weights, incremental)

        def samples_of(X: Any, targets: Array, weights: Array | None) -> Samples:
            if per_class is not None:
                weights = per_class[targets] * (1 if weights is None else weights)
            return Samples.of(X, targets, weights, network.dtype)

        samples, held, mean_weight = samples_of(X, targets, weights), None, None
        if not incremental:
            check_some_weight(samples.weights)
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
        return TrainingProblem(
            options=options,
            network=network,
            loss=loss,
            link=LINKS[self.out_activation_],
            samples=samples,
            validation=held,
            score=self._score_outputs,
            stratified=options.early_stopping and self.n_outputs_ == 1 and is_classifier(self),
            rng=rng,
            incremental=incremental,
            mean_weight=mean_weight,
        )

    def _starting_network(self, X: Any, n_outputs: int, rng: Callable[[], Any]) -> Network:
        if not hasattr(self, "coefs_"):
            given = self.hidden_layer_sizes
            hidden = given if isinstance(given, Iterable) else [given]
            sizes = [X.shape[1], *(count(size, "hidden_layer_sizes") for size in hidden), n_outputs]
            dtype = PRECISIONS.get(self.precision, X.dtype)
            architecture = Architecture.chain(sizes, as_activation(self.activation))
            gain = 2 if self.activation == "logistic" else 6
            return glorot_network(architecture, gain, rng(), dtype)
        network = self._runners().member.network
        ends = network.architecture.n_inputs, network.architecture.n_outputs
        if ends != (X.shape[1], n_outputs):
            raise InputError(
                f"coefs_ has {ends[0]} inputs and {ends[1]} outputs, but X and y need "
                f"{X.shape[1]} and {n_outputs}. Fit afresh, with warm_start=False."
            )
        return network

    @cached_property
    def _checked(self) -> IdentityCache:
        return IdentityCache()

    @cached_property
    def _prepared(self) -> IdentityCache:
        return IdentityCache()

    def _runners(self) -> Runners:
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
        runners: Runners | None = self._prepared.get(sources)
        if runners is None:
            runners, shared = state.runners_of(self)
            if shared:
                self._prepared.put(sources, runners)
        return runners

    def _outputs(self, X: Any) -> Array:
        """Return (rows, n_outputs_), after the output activation."""
        runners = self._runners()
        # One row is a matter of microseconds, so a plain array goes straight to a known runner.
        if type(X) is np.ndarray and "feature_names_in_" not in self.__dict__:
            runner = runners.get(X.dtype)
            if runner and X.size and X.shape[1:] == (runner.n_inputs,):
                return runner(X, self.n_jobs)
        X = read_rows(self, X)
        return runners[X.dtype](X, self.n_jobs)

    @property
    def network_(self) -> MLP:
        """The network before the output activation. It shares the arrays of `coefs_`."""
        return MLP._from_network(self._runners().member.network)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Copy a fitted scikit-learn model of the same name, to predict with or train further."""
        if not isinstance(model, getattr(neural_network, cls._kind)):
            raise InputError(
                f"model is a {type(model).__module__}.{type(model).__name__}. Pass a fitted "
                f"sklearn.neural_network.{cls._kind}; from a pipeline, pass its last step."
            )
        check_is_fitted(model)
        source = copy.deepcopy(model)
        names = source.get_params(deep=False).keys() & cls._parameter_constraints
        own = cls(**{name: getattr(source, name) for name in names})
        own.__dict__.update(state.attributes_from_sklearn(source))
        own._runners()
        return own

    def to_sklearn(self) -> Any:
        """Return a copy as scikit-learn's class of the same name, which predicts the same."""
        network = self._runners().member.network
        activation = network.architecture.layers[0].activation.name
        if activation not in _SKLEARN_ACTIVATIONS:
            raise InputError(
                f"scikit-learn has no activation {activation!r}, only "
                f"{', '.join(_SKLEARN_ACTIVATIONS)}. Use densekit.export."
            )
        theirs = getattr(neural_network, self._kind)()
        parameters = {name: getattr(self, name) for name in theirs.get_params()}
        parameters["activation"] = activation if len(self.coefs_) > 1 else "relu"
        parameters["solver"] = {"lm": "lbfgs", "soap": "adam"}.get(self.solver, self.solver)
        if "loss" in parameters and parameters["loss"] != "poisson":
            parameters["loss"] = "squared_error"
        theirs.set_params(**copy.deepcopy(parameters))
        vars(theirs).update(state.attributes_for_sklearn(self, network))
        return theirs

    def _to_record(self) -> Record:
        member = self._runners().member
        parameters = {name: getattr(self, name) for name in self._parameter_constraints}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = self.random_state.get_state()
        if isinstance(self.hidden_layer_sizes, range):
            parameters["hidden_layer_sizes"] = tuple(self.hidden_layer_sizes)
        details = DropInDetails(
            parameters | state.traced_functions(self),
            state.saved_attributes(self),
            self._optimizer.state() if hasattr(self, "_optimizer") else None,
        )
        target = self._target(member.network.architecture.n_outputs)
        return Record(self._kind, (member,), target, details=details)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        [member], details = record.members, record.details
        if not isinstance(details, DropInDetails):
            raise ValueError(f"it lacks the details of an {cls._kind}")
        model = cls(**details.parameters)
        if isinstance(model.random_state, tuple):
            saved, model.random_state = model.random_state, np.random.RandomState()
            model.random_state.set_state(saved)
        model._options()
        model.__dict__.update({k: v for k, v in details.attributes.items() if k in SAVED})
        model.coefs_, model.intercepts_ = copy.deepcopy(state.coefs_and_intercepts(member.network))
        if details.optimizer:
            model._optimizer = LiveOptimizer(details.optimizer)
        own = model._runners().member
        if (own.network.architecture, own.link) != (member.network.architecture, member.link):
            raise InputError("its network does not match its parameters")
        return model

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | state.traced_functions(self, only_unnamed=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
