"""Starting values for a network's parameters."""

import math
from typing import Any

import numpy as np

from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array

# The variance of a weight times the layer's inputs. Activations that pass about half of their
# input need 2 to keep a signal's size from layer to layer.
_GAINS = {"relu": 2.0, "leaky_relu": 2.0, "silu": 2.0, "gelu": 2.0, "softplus": 2.0}


def initial_weights(layer: Layer, rng: np.random.Generator, dtype: np.dtype[Any]) -> Array:
    """Draw uniform weights, with He's or LeCun's variance as the activation needs."""
    bound = math.sqrt(3 * _GAINS.get(layer.activation.name, 1.0) / layer.n_inputs)
    return rng.uniform(-bound, bound, (layer.n_inputs, layer.n_outputs)).astype(dtype)


def glorot_network(
    architecture: Architecture, gain: float, rng: np.random.RandomState, dtype: Any
) -> Network:
    """Draw Glorot's uniform weights and biases, as scikit-learn does and in its order."""
    parameters = {}
    for number, layer in enumerate(architecture.layers):
        bound = math.sqrt(gain / (layer.n_inputs + layer.n_outputs))
        for name, shape in layer.shapes().items():
            drawn = rng.uniform(-bound, bound, shape)
            parameters[f"layer{number}.{name}"] = drawn.astype(dtype, copy=False)
    return Network(architecture, parameters)
