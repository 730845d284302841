"""Dense layers as plain arrays, from which networks are put together."""

from typing import Any, NamedTuple

import numpy as np

from densekit.formulas.activations import Activation, Identity
from densekit.network import MLP, Dense
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array


class LayerArrays(NamedTuple):
    """A dense layer in float64."""

    weights: Array
    bias: Array
    activation: Activation = Identity()

    def after(self, linear: "LayerArrays") -> "LayerArrays":
        """Return this layer with a linear one before it folded in."""
        weights, bias = linear.weights @ self.weights, linear.bias @ self.weights + self.bias
        return LayerArrays(weights, bias, self.activation)


def layers_of(network: Network) -> list[LayerArrays]:
    arrays = network.parameters
    return [
        LayerArrays(arrays[f"layer{i}.weights"], arrays[f"layer{i}.bias"], layer.activation)
        for i, layer in enumerate(network.architecture.layers)
    ]


def mlp_of(layers: list[LayerArrays], dtype: np.dtype[Any]) -> MLP:
    return MLP.from_layers(
        Dense.from_weights(weights.astype(dtype), bias, activation)
        for weights, bias, activation in layers
    )
