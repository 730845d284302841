"""The dense layer."""

from __future__ import annotations

import zlib
from typing import Any, Self

import numpy as np

from densekit.engine.cpu.memory import plain_copy
from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, Activation, ActivationLike, as_activation
from densekit.formulas.losses import IDENTITY_LINK, SOFTMAXES, Link
from densekit.network.chain import Chain, note_new_arrays
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array
from densekit.spec.details import NetworkDetails, Scaling
from densekit.spec.editing import LayerArrays, by_layer
from densekit.spec.record import Member, Record
from densekit.training.initialisers import initial_weights
from densekit.validation import Seed, count, float_type, generator, numbers, working_type


class Dense(Chain):
    """φ(XW + b) for a batch X of shape (rows, n_inputs).

    `weights` is (n_inputs, n_outputs). `bias` is (n_outputs,), or None with `bias=False`, which
    leaves the purely linear map. Both can be assigned, or changed in place.
    """

    _spec: Layer
    _arrays: dict[str, Array]  # The dictionary changes only through `_replace`.
    _link = IDENTITY_LINK  # Or the softmax, which is no element-wise activation.
    _drawn: int | None = None  # The checksum of the random arrays, until they are replaced.
    _frequency: float | None = None  # Of its drawn sines, if the user chose it.
    _input_scaling: Scaling | None = None  # In which its last fit trained it.

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        activation: ActivationLike = "identity",
        *,
        bias: bool = True,
        dtype: Any = "float32",
        random_state: Seed = None,
    ) -> None:
        sizes = count(n_inputs, "n_inputs"), count(n_outputs, "n_outputs")
        function, self._link = output_function(activation)
        self._spec = Layer(*sizes, function, bool(bias))
        Architecture(sizes[0], (self._spec,))  # Refuses a layer past the limit, before it is drawn.
        self._draw(generator(random_state), float_type(dtype))

    def _draw(
        self, rng: np.random.Generator, dtype: np.dtype[Any], frequency: float | None = None
    ) -> Self:
        weights = initial_weights(self._spec, rng, dtype, frequency)
        self._arrays = {"weights": plain_copy(weights)}
        if self._spec.bias:
            self._arrays["bias"] = np.zeros(self._spec.n_outputs, dtype)
        self._drawn = self._checksum()
        return self

    def _checksum(self) -> int:
        return sum(zlib.crc32(values.data) for values in self._arrays.values())

    @property
    def _is_as_drawn(self) -> bool:
        return self._drawn is not None and self._drawn == self._checksum()

    @classmethod
    def from_weights(
        cls, weights: Any, bias: Any = None, activation: ActivationLike = "identity"
    ) -> Self:
        """Copy a (n_inputs, n_outputs) matrix and a bias. float32 stays; all else is float64."""
        weights = numbers(weights, "weights")
        if weights.ndim != 2 or not weights.size:
            raise InputError(
                f"weights has shape {weights.shape}. Give a (n_inputs, n_outputs) matrix."
            )
        dtype = working_type(weights.dtype if weights.dtype.kind == "f" else np.dtype(float))
        function, link = output_function(activation)
        spec = Layer(len(weights), weights.shape[1], function, bias is not None)
        given = {"weights": weights, "bias": bias}
        arrays = {name: _copied(given[name], name, spec, dtype) for name in spec.shapes()}
        return cls._holding(spec, arrays, link)

    @classmethod
    def _of(cls, layer: LayerArrays, dtype: np.dtype[Any]) -> Self:
        """Copy an edited layer, with its bias."""
        return cls.from_weights(layer.weights.astype(dtype), layer.bias, layer.activation)

    @classmethod
    def _holding(cls, spec: Layer, arrays: dict[str, Array], link: Link = IDENTITY_LINK) -> Self:
        layer = cls.__new__(cls)
        layer._spec, layer._arrays, layer._link = spec, arrays, link
        return layer

    @classmethod
    def _layers_of(cls, network: Network, link: Link = IDENTITY_LINK) -> list[Self]:
        """Return layers that share the arrays of a network with no front and no blending."""
        architecture = network.architecture
        plain = not architecture.front and not any(spec.blended for spec in architecture.layers)
        if not plain or link not in (IDENTITY_LINK, *SOFTMAXES.values()):
            raise InputError("Only a network of plain dense layers can be an MLP.")
        parameters = {k: np.require(v, None, ["C", "W"]) for k, v in network.parameters.items()}
        layers = list(map(cls._holding, architecture.layers, by_layer(architecture, parameters)))
        layers[-1]._link = link
        return layers

    @property
    def layers(self) -> tuple[Dense, ...]:
        return (self,)

    @property
    def weights(self) -> Array:
        return self._arrays["weights"]

    @weights.setter
    def weights(self, values: Any) -> None:
        self._assign("weights", values)

    @property
    def bias(self) -> Array | None:
        return self._arrays.get("bias")

    @bias.setter
    def bias(self, values: Any) -> None:
        if not self._spec.bias:
            raise InputError("This layer has no bias. Make one that has with Dense.from_weights.")
        self._assign("bias", values)

    def _replace(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        note_new_arrays()

    def _assign(self, name: str, values: Any) -> None:
        if values is self._arrays[name]:  # `layer.weights *= 2` assigns the same array.
            require_finite(values, name, self.dtype)
        else:
            self._replace({**self._arrays, name: _copied(values, name, self._spec, self.dtype)})
            if name == "weights":
                self._input_scaling = None
        self._drawn = None

    @property
    def activation(self) -> str | Activation:
        """The name of a built-in activation, or the traced form of your own."""
        activation = self._spec.activation
        return self._activation_name if activation in ACTIVATIONS.values() else activation

    @property
    def _activation_name(self) -> str:
        names = (name for name, link in SOFTMAXES.items() if link == self._link)
        return next(names, self._spec.activation.name)

    @property
    def is_fully_connected(self) -> bool:
        """True when no weight is zero, so that every input reaches every output."""
        return bool(self.weights.all())

    def augmented(self) -> Array:
        """Return [Wᵀ | b], of shape (n_outputs, n_inputs + 1), which acts on [x; 1]."""
        bias = np.zeros(self.n_outputs, self.dtype) if self.bias is None else self.bias
        return np.column_stack([self.weights.T, bias])

    def __repr__(self) -> str:
        parts = [str(self.n_inputs), str(self.n_outputs)]
        if self.activation != "identity":
            parts.append(f"activation={self._activation_name!r}")
        if self.bias is None:
            parts.append("bias=False")
        if self.dtype != np.float32:
            parts.append(f"dtype={self.dtype.name!r}")
        return f"Dense({', '.join(parts)})"

    def _to_record(self) -> Record:
        details = NetworkDetails(as_drawn=True) if self._is_as_drawn else None
        return Record("Dense", (Member(self._network(), self._link),), details=details)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        [member] = record.members
        [layer] = cls._layers_of(member.network, member.link)
        if isinstance(record.details, NetworkDetails) and record.details.as_drawn:
            layer._drawn = layer._checksum()
        return layer


def output_function(activation: ActivationLike) -> tuple[Activation, Link]:
    """Split a last layer's activation into an element-wise part, and a softmax if it is one."""
    if isinstance(activation, str) and activation in SOFTMAXES:
        return ACTIVATIONS["identity"], SOFTMAXES[activation]
    return as_activation(activation), IDENTITY_LINK


def _copied(values: Any, name: str, spec: Layer, dtype: np.dtype[Any]) -> Array:
    array, shape = numbers(values, name), spec.shapes()[name]
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but this layer needs {shape}.")
    require_finite(array, name, dtype)
    return plain_copy(array, dtype)
