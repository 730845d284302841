"""A drop-in's fitted attributes, to and from the engine's networks and scikit-learn's models."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from operator import is_
from typing import Any

import numpy as np

from densekit.dropin._sklearn_compat import optimizer_of
from densekit.engine.cpu.inference.runner import Runners
from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, as_activation
from densekit.formulas.expression import Formula, trace, trace_users
from densekit.formulas.losses import EXP_LINK, IDENTITY_LINK, LOGISTIC_LINK, SOFTMAX_LINK, Link
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.details import OptimizerState
from densekit.spec.editing import by_layer, by_name
from densekit.spec.record import Member
from densekit.training.reuse import LiveOptimizer
from densekit.validation import PRECISIONS, numbers, working_type


class FittedAttributes:
    """All that a fit sets, under scikit-learn's names where it has them."""

    coefs_: list[Array]
    intercepts_: list[Array]
    _optimizer: LiveOptimizer
    classes_: Array
    n_features_in_: int
    feature_names_in_: Array
    n_layers_: int
    n_outputs_: int
    out_activation_: str
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    validation_loss_curve_: list[float] | None
    best_validation_score_: float | None
    _no_improvement_count: int
    _sparse_labels: bool = False  # A multilabel y came as a sparse matrix, and so do predictions.


FITTED = tuple(FittedAttributes.__annotations__)
# Those that a model file holds as they are.
SAVED = tuple(name for name in FITTED if name not in ("coefs_", "intercepts_", "_optimizer"))
_FUNCTIONS = {"activation": 1, "loss": 2}  # With their numbers of inputs.
LINKS = {
    "identity": IDENTITY_LINK,
    "exp": EXP_LINK,
    "logistic": LOGISTIC_LINK,
    "softmax": SOFTMAX_LINK,
}


def runners_of(model: Any) -> tuple[Runners, bool]:
    """Return the runners of a model's network, and whether they share all of its arrays.

    If an array had to be converted, they would miss later edits to it.
    """
    dtype, output = PRECISIONS.get(model.precision), model.out_activation_
    network = _checked_network(model.coefs_, model.intercepts_, model.activation, dtype)
    link = LINKS.get(output) or Link(trace(as_activation(output).value))
    given = named(model.coefs_, model.intercepts_)
    shared = all(np.may_share_memory(given[k], v) for k, v in network.parameters.items())
    return Runners(Member(network, link), own_type=dtype is not None), shared


def _checked_network(
    coefs: Sequence[Any], intercepts: Sequence[Any], activation: ActivationLike, dtype: Any
) -> Network:
    """Return a network that shares each array that is contiguous and of the right type."""
    weights = [numbers(values, "coefs_") for values in coefs]
    biases = [numbers(values, "intercepts_") for values in intercepts]
    sizes = [values.shape[0] for values in weights[:1] if values.ndim]
    sizes += [values.size for values in biases]
    needed = [*pairwise(sizes), *((size,) for size in sizes[1:])]
    if not weights or [values.shape for values in weights + biases] != needed:
        raise InputError(
            f"coefs_ has shapes {[values.shape for values in weights]} and intercepts_ "
            f"{[values.shape for values in biases]}. Each layer needs an (inputs, outputs) matrix "
            "and an (outputs,) vector, and takes the outputs of the layer before it."
        )
    dtype = dtype or working_type(*(values.dtype for values in weights + biases))
    for attribute, arrays in ("coefs_", weights), ("intercepts_", biases):
        for number, values in enumerate(arrays):  # A product that skips zeros would hide a NaN.
            require_finite(values, f"{attribute}[{number}]", dtype)
    parameters = {k: np.require(v, dtype, ["C", "A"]) for k, v in named(weights, biases).items()}
    return Network(Architecture.chain(sizes, as_activation(activation)), parameters)


def named(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Parameters:
    """Return scikit-learn's two lists as a network's parameters."""
    return by_name({"weights": w, "bias": b} for w, b in zip(coefs, intercepts, strict=True))


def coefs_and_intercepts(network: Network) -> tuple[list[Array], list[Array]]:
    layers = by_layer(network.architecture, network.parameters)
    return [each["weights"] for each in layers], [each["bias"] for each in layers]


class IdentityCache:
    """One value, kept while the objects that it was made from are the very same ones.

    It comes out of a pickle or a deep copy empty.
    """

    _entry: tuple[tuple[Any, ...], Any] = ((), None)  # Replaced whole, for the sake of threads.

    def get(self, sources: tuple[Any, ...]) -> Any:
        known, value = self._entry
        return value if len(known) == len(sources) and all(map(is_, known, sources)) else None

    def put(self, sources: tuple[Any, ...], value: Any) -> None:
        self._entry = sources, value

    def __reduce__(self) -> tuple[Any, ...]:
        return IdentityCache, ()


def traced_functions(model: Any, *, only_unnamed: bool = False) -> dict[str, Formula]:
    """Return the user's functions as formulas: all, or those that pickle cannot find by name."""
    return {
        name: trace_users(function, n_inputs, name)
        for name, n_inputs in _FUNCTIONS.items()
        if callable(function := getattr(model, name))
        and (not only_unnamed or "<" in getattr(function, "__qualname__", ""))
    }


def saved_attributes(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in SAVED if hasattr(model, name)}


def attributes_for_sklearn(model: Any, network: Network) -> dict[str, Any]:
    """Return copies of the fitted attributes that scikit-learn has too."""
    attributes = saved_attributes(model)
    attributes["coefs_"], attributes["intercepts_"] = coefs_and_intercepts(network)
    for name in "validation_loss_curve_", "_sparse_labels":
        attributes.pop(name, None)
    return copy.deepcopy(attributes)


def attributes_from_sklearn(source: Any) -> dict[str, Any]:
    """Return a drop-in's fitted attributes. They share the scikit-learn model's arrays."""
    attributes = saved_attributes(source)
    attributes |= {"coefs_": source.coefs_, "intercepts_": source.intercepts_}
    if len(getattr(source, "classes_", ())) == 1:
        attributes["out_activation_"] = "softmax"
    if theirs := optimizer_of(source):
        adam, depth = hasattr(theirs, "ms"), len(source.coefs_)
        moments = (theirs.ms, theirs.vs) if adam else (theirs.velocities,)
        state = OptimizerState(
            "adam" if adam else "sgd",
            float(theirs.learning_rate_init),
            float(theirs.learning_rate),
            step=getattr(theirs, "t", 0),
            moments=tuple(named(arrays[:depth], arrays[depth:]) for arrays in moments),
        )
        attributes["_optimizer"] = LiveOptimizer(state)
    return attributes
