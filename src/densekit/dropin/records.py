"""An estimator's whole state: to and from a record, and from a scikit-learn model."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from sklearn import neural_network
from sklearn.utils.validation import check_is_fitted

from densekit.dropin.optimizer import OptimizerState
from densekit.dropin.weights import by_layer, by_name
from densekit.errors import InputError
from densekit.formulas.expression import Formula, trace_users
from densekit.spec.record import Record

if TYPE_CHECKING:
    from densekit.dropin.base import Perceptron

Model = TypeVar("Model", bound="Perceptron")

_WEIGHTS = ("coefs_", "intercepts_")
_HISTORY = (
    "classes_",
    "n_features_in_",
    "feature_names_in_",
    "n_layers_",
    "n_outputs_",
    "out_activation_",
    "n_iter_",
    "t_",
    "loss_",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "validation_loss_curve_",
    "best_validation_score_",
    "_no_improvement_count",
    "_sparse_labels",
)
FITTED = (*_WEIGHTS, *_HISTORY, "_optimizer")
_FUNCTIONS = {"activation": 1, "loss": 2}  # With their numbers of inputs.


def traced_functions(model: Perceptron, *, only_unnamed: bool = False) -> dict[str, Formula]:
    """Return the user's functions as formulas: all, or those that pickle cannot find by name."""
    return {
        name: trace_users(function, n_inputs, name)
        for name, n_inputs in _FUNCTIONS.items()
        if callable(function := getattr(model, name))
        and (not only_unnamed or "<" in getattr(function, "__qualname__", ""))
    }


def details_of(model: Perceptron) -> dict[str, Any]:
    parameters = {name: getattr(model, name) for name in model._parameter_constraints}
    if isinstance(model.random_state, np.random.RandomState):
        parameters["random_state"] = model.random_state.get_state()
    if isinstance(model.hidden_layer_sizes, range):
        parameters["hidden_layer_sizes"] = tuple(model.hidden_layer_sizes)
    details = _history(model) | {"parameters": parameters | traced_functions(model)}
    if hasattr(model, "_optimizer"):
        details["optimizer"] = model._optimizer.__getstate__()
    return details


def restore(model: Model, record: Record) -> Model:
    [member], details = record.members, record.details
    model.set_params(**details["parameters"])
    if isinstance(model.random_state, tuple):
        state, model.random_state = model.random_state, np.random.RandomState()
        model.random_state.set_state(state)
    model._check_parameters()
    model.__dict__.update({name: details[name] for name in _HISTORY if name in details})
    arrays = {name: np.array(values) for name, values in member.network.parameters.items()}
    model.coefs_, model.intercepts_ = by_layer(arrays)
    if "optimizer" in details:
        model._optimizer = OptimizerState(**details["optimizer"])
    own = model._forward().member
    if (own.network.architecture, own.link) != (member.network.architecture, member.link):
        raise InputError("its network does not match its parameters")
    return model


def take_over(model: Model, source: Any) -> Model:
    if not isinstance(source, getattr(neural_network, model._kind)):
        raise InputError(
            f"model is a {type(source).__module__}.{type(source).__name__}. Pass a fitted "
            f"sklearn.neural_network.{model._kind}; from a pipeline, pass its last step."
        )
    check_is_fitted(source)
    source = copy.deepcopy(source)
    names = source.get_params(deep=False).keys() & model._parameter_constraints
    model.set_params(**{name: getattr(source, name) for name in names})
    model.__dict__.update(_history(source), coefs_=source.coefs_, intercepts_=source.intercepts_)
    if len(getattr(source, "classes_", ())) == 1:
        model.out_activation_ = "softmax"
    if theirs := getattr(source, "_optimizer", None):
        adam, depth = hasattr(theirs, "ms"), len(source.coefs_)
        moments = (theirs.ms, theirs.vs) if adam else (theirs.velocities,)
        model._optimizer = OptimizerState(
            "adam" if adam else "sgd",
            float(theirs.learning_rate_init),
            float(theirs.learning_rate),
            step=getattr(theirs, "t", 0),
            moments=[by_name(arrays[:depth], arrays[depth:]) for arrays in moments],
        )
    model._forward()
    return model


def _history(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _HISTORY if hasattr(model, name)}
