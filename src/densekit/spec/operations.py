"""The table of operations that an architecture stands for. Every back end reads this table.

The engines run it and the exporters write it out. Each raises `unknown_operation` on an operation
or a block that it does not know, so that none is ever passed over.
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

from densekit.formulas.activations import Activation, Identity, Relu
from densekit.formulas.expression import Formula, Value, as_value, trace
from densekit.formulas.functions import derivative
from densekit.formulas.losses import Loss
from densekit.spec.architecture import Architecture, Block, Cosine, Layer, layer_prefix


@dataclass(frozen=True)
class Embed:
    """Writes a front block's result from column `offset`. Its parameters start with `prefix`."""

    block: Block
    prefix: str
    offset: int

    @property
    def parameters(self) -> dict[str, str]:
        """The network's name for each of the block's parameters."""
        return {name: self.prefix + name for name in self.block.shapes()}


@dataclass(frozen=True)
class Product:
    """z = XW + b, with the named parameters."""

    n_inputs: int
    n_outputs: int
    weights: str
    bias: str | None


@dataclass(frozen=True)
class Pointwise:
    """An element-wise map of z, which may have one learned number p per column.

    `value` is a formula of (z, p). `training` is one of (z, p, keep), where keep is the dropout
    factor: 0 or 1 / (1 − rate). It gives the value, ∂value/∂z and, if there is a p, ∂value/∂p.
    For tangents, which need a map with no p, the third result is ∂²value/∂z².
    """

    width: int
    value: Formula
    training: Formula
    parameter: str | None = None
    dropout: bool = False
    rectifier: Activation | None = None  # Set if the map is no more than such an activation.
    makes_zeros: bool = False  # The value and the slope are often exactly zero, as with ReLU.

    @property
    def is_identity(self) -> bool:
        return isinstance(self.rectifier, Identity)

    @property
    def has_extra(self) -> bool:
        return len(self.training.outputs) > 2

    @property
    def formula(self) -> Formula:
        """The value as a formula of z, and of p only if there is one."""
        return self.value if self.parameter else trace(lambda z: self.value(z, z))

    @property
    def slope(self) -> Formula:
        """∂value/∂z as a formula of z, where there is no p."""
        slope = replace(self.training, outputs=self.training.outputs[1:2])
        return trace(lambda z: slope(z, z, as_value(1)))


@dataclass(frozen=True)
class Operations:
    """In order: the front's blocks, its scale, then each layer's product and activation."""

    n_inputs: int
    front: tuple[Embed, ...]
    scale: Pointwise | None
    layers: tuple[tuple[Product, Pointwise], ...]

    @property
    def steps(self) -> tuple[Product | Pointwise, ...]:
        """All that follows the front. Each step reads the result of the one before it."""
        scale = (self.scale,) if self.scale else ()
        return (*scale, *(step for layer in self.layers for step in layer))


def unknown_operation(operation: object, back_end: str) -> NotImplementedError:
    return NotImplementedError(f"{back_end} has no code for {type(operation).__name__}.")


@lru_cache(maxsize=64)
def operations_of(
    architecture: Architecture, dropout: bool = False, tangents: bool = False
) -> Operations:
    """Dropout, if any, follows each hidden layer. `tangents` is for plain dense layers only."""
    front, offset = [], 0
    for number, block in enumerate(architecture.front):
        front.append(Embed(block, f"block{number}.", offset))
        offset += block.width
    scale = Pointwise(offset, *_SCALE, parameter="scale") if front else None
    layers = []
    for number, layer in enumerate(architecture.layers):
        prefix = layer_prefix(number)
        bias = prefix + "bias" if layer.bias else None
        dropped = dropout and number < len(architecture.layers) - 1
        plain = layer.activation.rectifier and not (layer.blended or dropped)
        activation = Pointwise(
            layer.n_outputs,
            *_activation_formulas(Layer(1, 1, layer.activation, blended=layer.blended), tangents),
            parameter=prefix + "blend" if layer.blended else None,
            dropout=dropped,
            rectifier=layer.activation if plain else None,
            makes_zeros=isinstance(layer.activation, Relu) and not layer.blended,
        )
        product = Product(layer.n_inputs, layer.n_outputs, prefix + "weights", bias)
        layers.append((product, activation))
    return Operations(architecture.n_inputs, tuple(front), scale, tuple(layers))


@dataclass(frozen=True, kw_only=True)
class SobolevLoss(Loss):
    """A loss of the values, plus the same loss of each slope times its input's length.

    That product is in the output's units.
    """

    name = "sobolev"
    inner: Loss
    lengths: tuple[float, ...]
    masked: bool = True

    def value(self, z: Value, y: Value, setting: Value) -> Value:
        return self.inner.value(z, y, setting)

    def slope(self, z: Value, y: Value, setting: Value) -> Value:
        return self.inner.slope(z, y, setting)

    def of_slopes(self) -> Formula:
        """Return (slope, its target, setting, length) → (loss, ∂loss/∂slope)."""

        def terms(z: Value, y: Value, setting: Value, length: Value) -> list[Value]:
            value, slope = self.terms(z * length, y * length, setting)
            return [value, length * slope]

        return trace(terms, 4)


@cache
def loss_formula(loss: Loss) -> Formula:
    """Return (z, y, setting) → (value, slope)."""
    return trace(loss.terms, 3)


@cache
def _activation_formulas(layer: Layer, tangents: bool) -> tuple[Formula, Formula]:
    value, slope = layer.activation.value, layer.activation.slope

    def plain(z: Value, _: Value, keep: Value) -> list[Value]:
        curvature = [derivative(slope(z), z)] if tangents else []
        return [keep * result for result in (value(z), slope(z), *curvature)]

    def blended(z: Value, amount: Value, keep: Value) -> list[Value]:
        results = layer.blend(z, amount), 1 + amount * (slope(z) - 1), value(z) - z
        return [keep * result for result in results]

    if layer.blended:
        return trace(layer.blend, 2), trace(blended, 3)
    return trace(lambda z, _: value(z), 2), trace(plain, 3)


def _wave_and_slopes(x: Value, frequency: Value, phase: Value) -> tuple[Value, ...]:
    wave = Cosine.wave(x, frequency, phase)
    return wave, derivative(wave, frequency), derivative(wave, phase)


_SCALE = trace(lambda z, p: z * p, 2), trace(lambda z, p, _: (z * p, p, z), 3)
WAVE = trace(Cosine.wave, 3)
WAVE_AND_SLOPES = trace(_wave_and_slopes, 3)  # The wave, ∂/∂frequency and ∂/∂phase.
