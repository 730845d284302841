"""Starting values for a network's parameters."""

import math
from typing import Any

import numpy as np

from densekit.spec.architecture import Layer
from densekit.spec.arrays import Array

# The variance of a weight times the layer's inputs. Activations that pass about half of their
# input need 2 to keep a signal's size from layer to layer.
_GAINS = {"relu": 2.0, "leaky_relu": 2.0, "silu": 2.0, "gelu": 2.0, "softplus": 2.0}


def initial_weights(layer: Layer, rng: np.random.Generator, dtype: np.dtype[Any]) -> Array:
    """Draw uniform weights, none of which is zero."""
    bound = math.sqrt(3 * _GAINS.get(layer.activation.name, 1.0) / layer.n_inputs)
    return rng.uniform(-bound, bound, (layer.n_inputs, layer.n_outputs)).astype(dtype)
