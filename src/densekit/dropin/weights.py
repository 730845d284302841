"""Between `coefs_` and `intercepts_`, which users may assign or edit, and the engine's networks."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, ActivationLike, as_activation
from densekit.formulas.expression import trace
from densekit.formulas.losses import EXP_LINK, IDENTITY_LINK, LOGISTIC_LINK, SOFTMAX_LINK, Link
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array, Parameters
from densekit.validation import numbers, working_type

LINKS = {
    "identity": IDENTITY_LINK,
    "exp": EXP_LINK,
    "logistic": LOGISTIC_LINK,
    "softmax": SOFTMAX_LINK,
}


def link_named(out_activation: str) -> Link:
    return LINKS.get(out_activation) or Link(trace(as_activation(out_activation).value))


def architecture_of(sizes: Sequence[int], activation: ActivationLike) -> Architecture:
    """The last layer gives raw outputs."""
    *hidden, last = pairwise(sizes)
    inner = as_activation(activation)
    layers = [Layer(*shape, inner) for shape in hidden] + [Layer(*last, ACTIVATIONS["identity"])]
    return Architecture(sizes[0], tuple(layers))


def initial_network(
    sizes: Sequence[int], activation: ActivationLike, dtype: Any, stream: np.random.RandomState
) -> Network:
    """Glorot's uniform weights, drawn in scikit-learn's order."""
    architecture = architecture_of(sizes, activation)
    gain = 2 if activation == "logistic" else 6
    parameters = {}
    for number, layer in enumerate(architecture.layers):
        bound = math.sqrt(gain / (layer.n_inputs + layer.n_outputs))
        for name, shape in layer.shapes().items():
            drawn = stream.uniform(-bound, bound, shape)
            parameters[f"layer{number}.{name}"] = drawn.astype(dtype, copy=False)
    return Network(architecture, parameters)


def network_of(
    coefs: Sequence[Any], intercepts: Sequence[Any], activation: ActivationLike, dtype: Any = None
) -> Network:
    """The result shares each array that is already contiguous and of the right type."""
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
    parameters = {
        name: np.require(values, dtype, ["C", "A"])
        for name, values in by_name(weights, biases).items()
    }
    return Network(architecture_of(sizes, activation), parameters)


def by_name(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Parameters:
    return {
        f"layer{number}.{name}": values
        for number, pair in enumerate(zip(coefs, intercepts, strict=True))
        for name, values in zip(("weights", "bias"), pair, strict=True)
    }


def by_layer(parameters: Mapping[str, Array]) -> tuple[list[Array], list[Array]]:
    """The reverse of `by_name`."""
    layers = range(len(parameters) // 2)
    return (
        [parameters[f"layer{number}.weights"] for number in layers],
        [parameters[f"layer{number}.bias"] for number in layers],
    )
