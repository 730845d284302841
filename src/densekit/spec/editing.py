"""Editing networks: take one apart into layers, fold scales in, join layers, and rebuild it.

Edits work in the widest type that they are given, and round once, when the network is rebuilt.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from densekit.formulas.activations import Activation, Identity
from densekit.spec.architecture import Architecture, Copy, Layer, Network, layer_prefix
from densekit.spec.arrays import Array, Parameters


class LayerArrays(NamedTuple):
    """A dense layer with its parameters. Without `has_bias`, `bias` is zero and is not kept."""

    weights: Array
    bias: Array
    activation: Activation = Identity()
    blend: Array | None = None
    has_bias: bool = True

    @classmethod
    def linear(cls, weights: Array) -> "LayerArrays":
        """Return the layer x → x · weights, whose bias is zero."""
        return cls(weights, np.zeros(weights.shape[1]))

    def after(self, linear: "LayerArrays") -> "LayerArrays":
        """Fold in a linear layer that comes before this one."""
        return self._replace(
            weights=linear.weights @ self.weights, bias=linear.bias @ self.weights + self.bias
        )

    def after_scaling(self, centre: Array, scale: Array) -> "LayerArrays":
        """Fold in (x − centre) / scale, for each input x."""
        weights = self.weights / scale[:, None] if (scale != 1).any() else self.weights
        shift = np.einsum("i,io->o", centre, weights) if centre.any() else 0
        return self._replace(weights=weights, bias=self.bias - shift)

    def rescaled(self, gain: Array | float, shift: Array | float = 0.0) -> "LayerArrays":
        """Fold in gain · z + shift, for each unit's weighted sum z."""
        return self._replace(weights=self.weights * gain, bias=self.bias * gain + shift)


def side_by_side(layers: Sequence[LayerArrays], *, same_inputs: bool = False) -> LayerArrays:
    """Join layers of one activation into one, with the inputs and the outputs of each in turn."""
    from scipy.linalg import block_diag  # SciPy is slow to import.

    blocks = [layer.weights for layer in layers]
    weights = np.hstack(blocks) if same_inputs else block_diag(*blocks)
    return LayerArrays(weights, np.hstack([layer.bias for layer in layers]), layers[0].activation)


def by_layer(architecture: Architecture, parameters: Mapping[str, Array]) -> list[Parameters]:
    """Group parameters by layer, under "weights", "bias" and "blend"."""
    return [
        {part: parameters[layer_prefix(number) + part] for part in layer.shapes()}
        for number, layer in enumerate(architecture.layers)
    ]


def by_name(layers: Iterable[Mapping[str, Array]]) -> Parameters:
    """Give each layer's parameters their names in a network: the reverse of `by_layer`."""
    return {
        layer_prefix(number) + part: values
        for number, parts in enumerate(layers)
        for part, values in parts.items()
    }


def layers_of(network: Network) -> list[LayerArrays]:
    """Return the dense layers, which share the network's arrays."""
    architecture, layers = network.architecture, []
    for spec, parts in zip(
        architecture.layers, by_layer(architecture, network.parameters), strict=True
    ):
        bias = parts["bias"] if spec.bias else np.zeros(spec.n_outputs, network.dtype)
        layers.append(
            LayerArrays(parts["weights"], bias, spec.activation, parts.get("blend"), spec.bias)
        )
    return layers


def network_of(layers: Sequence[LayerArrays], dtype: np.dtype[Any]) -> Network:
    """Chain layers into a network. It shares the arrays that are contiguous and of its type."""
    specs, parameters = _taken_apart(layers)
    return Network.of(Architecture(specs[0].n_inputs, specs), parameters, dtype)


def with_layers(network: Network, layers: Sequence[LayerArrays], n_added: int = 0) -> Network:
    """Replace the dense layers. The front stays, and passes `n_added` new inputs on unchanged."""
    old, (specs, parameters) = network.architecture, _taken_apart(layers)
    front, parameters = old.front, {**network.parameters, **parameters}
    if n_added:
        front = (*front, Copy(old.n_inputs, n_added))
        parameters["scale"] = np.append(parameters["scale"], np.ones(n_added))
    return Network.of(Architecture(old.n_inputs + n_added, specs, front), parameters, network.dtype)


def rescaled(network: Network, gain: Array | float, shift: Array | float = 0.0) -> Network:
    """Fold gain · outputs + shift into the last layer."""
    *hidden, last = layers_of(network)
    return with_layers(network, [*hidden, last.rescaled(gain, shift)])


def drawn(
    architecture: Architecture, draw: Callable[[Layer, tuple[int, ...]], Array], dtype: Any
) -> Network:
    """Return a network of `draw(layer, shape)`, called for each layer's weights and then bias."""
    layers = (
        {part: draw(layer, shape) for part, shape in layer.shapes().items()}
        for layer in architecture.layers
    )
    return Network.of(architecture, by_name(layers), dtype)


def _taken_apart(layers: Sequence[LayerArrays]) -> tuple[tuple[Layer, ...], Parameters]:
    specs, parts = [], []
    for layer in layers:
        n_inputs, n_outputs = layer.weights.shape
        spec = Layer(n_inputs, n_outputs, layer.activation, layer.has_bias, layer.blend is not None)
        specs.append(spec)
        parts.append({part: getattr(layer, part) for part in spec.shapes()})
    return tuple(specs), by_name(parts)
