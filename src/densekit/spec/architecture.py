"""What a network computes, and the parameters that it needs.

A network is an optional front, then dense layers. Each block of the front turns some input
columns into new ones; their results are joined side by side and multiplied by the learned "scale".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, ClassVar

import numpy as np

from densekit.errors import InputError
from densekit.fork_safe import cached_property
from densekit.formulas import Value, cos
from densekit.formulas.activations import ACTIVATIONS, Activation
from densekit.spec.arrays import Array, Shapes
from densekit.spec.limits import MAX_PARAMETERS

_IDENTITY = ACTIVATIONS["identity"]


def layer_prefix(number: int) -> str:
    """Return what the names of a layer's parameters start with."""
    return f"layer{number}."


@dataclass(frozen=True)
class Layer:
    """φ(z) with z = XW + b. If `blended`, z + a(φ(z) − z), with a learned a per unit."""

    n_inputs: int
    n_outputs: int
    activation: Activation
    bias: bool = True
    blended: bool = False

    def shapes(self) -> Shapes:
        optional = {"bias": self.bias, "blend": self.blended}
        per_unit = {name: (self.n_outputs,) for name, present in optional.items() if present}
        return {"weights": (self.n_inputs, self.n_outputs), **per_unit}

    def blend(self, z: Value, amount: Value) -> Value:
        return z + amount * (self.activation.value(z) - z)


@dataclass(frozen=True)
class Copy:
    """`count` input columns from `start`, as they are."""

    start: int
    count: int

    @property
    def width(self) -> int:
        return self.count

    def shapes(self) -> Shapes:
        return {}


@dataclass(frozen=True)
class Cosine:
    """Column k·count + j is Σ_w mix[w, k, j] · wave(x_j, frequency[w, j], phase[w, j])."""

    start: int
    count: int
    waves: int
    size: int

    @property
    def width(self) -> int:
        return self.size * self.count

    def shapes(self) -> Shapes:
        each = (self.waves, self.count)
        return {"frequency": each, "phase": each, "mix": (self.waves, self.size, self.count)}

    @staticmethod
    def wave(x: Value, frequency: Value, phase: Value) -> Value:
        return cos(2 * np.pi * x * frequency + phase)


@dataclass(frozen=True)
class Ramps:
    """Piecewise-linear functions of inputs in [0, 1], with even knots; constant outside.

    Column j·size + k is zero at x_j = 0 and rises by increments[p, j·size + k] over piece p.
    """

    start: int
    count: int
    pieces: int
    size: int

    @property
    def width(self) -> int:
        return self.count * self.size

    def shapes(self) -> Shapes:
        return {"increments": (self.pieces, self.width)}


@dataclass(frozen=True)
class Lookup:
    """Row x of a table, where input column `start` holds a whole number, clipped to the table."""

    start: int
    levels: int
    size: int
    count: ClassVar[int] = 1

    @property
    def width(self) -> int:
        return self.size

    def shapes(self) -> Shapes:
        return {"table": (self.levels, self.size)}


Block = Copy | Cosine | Ramps | Lookup


@dataclass(frozen=True)
class Architecture:
    """With a front, `n_inputs` may include columns that no block reads."""

    n_inputs: int
    layers: tuple[Layer, ...]
    front: tuple[Block, ...] = ()

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError("A network needs at least one layer.")
        for block in self.front:
            if not 0 <= block.start < block.start + block.count <= self.n_inputs:
                raise InputError(f"{block} reads outside the network's {self.n_inputs} inputs.")
        width = sum(block.width for block in self.front) if self.front else self.n_inputs
        for number, layer in enumerate(self.layers):
            if layer.n_inputs != width:
                raise InputError(
                    f"Layer {number} takes {layer.n_inputs} inputs but is given {width}. "
                    "Make each layer's inputs equal the outputs before it."
                )
            width = layer.n_outputs
        for name, shape in self.shapes.items():
            if min(shape) < 1:
                raise InputError(f"{name} has shape {shape}. Every size must be 1 or more.")
        if self.n_parameters > MAX_PARAMETERS:
            raise InputError(
                f"The network has {self.n_parameters:,} parameters and the limit is "
                f"{MAX_PARAMETERS:,}. Use narrower layers or fewer inputs."
            )

    @classmethod
    def chain(
        cls, sizes: Sequence[int], hidden: Activation, output: Activation = _IDENTITY
    ) -> "Architecture":
        """Plain layers with biases. `sizes` gives the inputs, then each layer's width."""
        *inner, last = pairwise(sizes)
        return cls(sizes[0], (*(Layer(*ends, hidden) for ends in inner), Layer(*last, output)))

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].n_outputs

    @cached_property
    def shapes(self) -> Shapes:
        """Every parameter, named like "block0.table", "scale" and "layer1.weights"."""
        shapes: Shapes = {}
        for number, block in enumerate(self.front):
            shapes |= {f"block{number}.{name}": shape for name, shape in block.shapes().items()}
        if self.front:
            shapes["scale"] = (self.layers[0].n_inputs,)
        for number, layer in enumerate(self.layers):
            shapes |= {layer_prefix(number) + name: shape for name, shape in layer.shapes().items()}
        return shapes

    @property
    def n_parameters(self) -> int:
        return sum(map(prod, self.shapes.values()))


@dataclass(frozen=True, eq=False)
class Network:
    """An architecture with its parameters, which are all float32 or all float64."""

    architecture: Architecture
    parameters: Mapping[str, Array]

    def __post_init__(self) -> None:
        expected = self.architecture.shapes
        found = {name: values.shape for name, values in self.parameters.items()}
        for name in sorted(expected.keys() | found.keys()):
            if expected.get(name) != found.get(name):
                raise InputError(
                    f"{name} has shape {found.get(name)}; the network needs {expected.get(name)}."
                )
        dtypes = {values.dtype for values in self.parameters.values()}
        if dtypes not in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
            raise InputError("A network's parameters must be all float32 or all float64.")

    @classmethod
    def of(
        cls, architecture: Architecture, parameters: Mapping[str, Array], dtype: np.dtype[Any]
    ) -> "Network":
        """Make the parameters contiguous arrays of this type, copying only those that are not."""
        return cls(architecture, {k: np.ascontiguousarray(v, dtype) for k, v in parameters.items()})

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parameters["layer0.weights"].dtype
