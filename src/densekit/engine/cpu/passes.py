"""Turns the table of operations into kernel calls over a block of rows: forward, then backward."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from densekit.engine.cpu import choices
from densekit.engine.cpu.choices import InputKind
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels import front, products
from densekit.engine.cpu.kernels.copies import ClearOddRow, Gather
from densekit.engine.cpu.kernels.pointwise import Map
from densekit.engine.cpu.kernels.products import Extra, Method
from densekit.engine.cpu.kernels.sparse import DirectForward
from densekit.engine.cpu.memory import Matrix, round_up
from densekit.engine.cpu.weights import PackedParameters, WeightCopy
from densekit.formulas.activations import Activation
from densekit.formulas.expression import Formula, trace
from densekit.spec.architecture import Copy, Cosine, Lookup, Ramps
from densekit.spec.operations import Embed, Operations, Pointwise, Product, unknown_operation

_FIRST = trace(lambda z, _: z, 2)
_SAME = trace(lambda saved: saved)
_ONE = trace(lambda _: 1)


@cache
def _slope_of(activation: Activation) -> Formula:
    return trace(activation.slope)


class Buffers:
    """Matrices of `n_rows` rows. Networks that run one after another may share them.

    Each may stack several planes of that many rows: the values, and below them their tangents.
    """

    def __init__(self, simd: Simd, n_rows: int, n_planes: int = 1) -> None:
        self.simd, self.n_planes = simd, n_planes
        self.n_rows = round_up(n_rows, 16)  # Some kernels work on whole vectors of rows.
        self._made: dict[Any, Matrix] = {}

    def get(
        self, name: str, width: int, *, row_major: bool = False, bfloat16: bool = False
    ) -> Matrix:
        key, height = (name, width, row_major, bfloat16), self.n_rows * self.n_planes
        if key not in self._made:
            if row_major:
                spacious = Matrix.row_major(self.simd, height, width + self.simd.lanes)
                self._made[key] = spacious.block(0, 0, width=width)
            else:
                self._made[key] = Matrix.panelled(self.simd, height, width, bfloat16=bfloat16)
        return self._made[key]

    def plane(self, matrix: Matrix, number: int) -> Matrix:
        return matrix.block(number * self.n_rows, 0)


@dataclass
class Stage:
    """The result of a pointwise operation, and what the backward pass needs of it.

    That pass multiplies the result's gradient by slope(saved) to give `deltas`, and by `extra`, in
    place, to give each row's gradient of the operation's parameter. Passes of tangents give `extra`
    other uses, with a `factor` of its own.
    """

    operation: Pointwise | None
    result: Matrix
    deltas: Matrix
    saved: Matrix
    slope: Formula = _SAME
    extra: Matrix | None = None
    factor: Matrix | None = None
    use: Extra = Extra.STORE

    def chain(self, method: Method, source: Matrix, weights: Matrix, out: Matrix) -> KernelCall:
        """Return the call that takes source·weights through this stage's slope, into `out`."""
        kernel = products.BackwardProduct(
            method, self.slope, self.use if self.extra else Extra.NONE
        )
        extras = {"factor": self.factor or self.extra or out, "extra": self.extra or out}
        return kernel(source=source, weights=weights, saved=self.saved, out=out, **extras)


@dataclass
class NetworkPass:
    """The calls that take a block of rows through one network, and the matrices that they fill.

    `direct` holds row-major weights to use unpacked, by name. The layers numbered in `bfloat16`
    have their inputs, weights and deltas stored in it. Whoever runs the calls must keep `copies`
    up to date.
    """

    operations: Operations
    packed: PackedParameters
    buffers: Buffers
    training: bool = False
    input_kind: InputKind = InputKind.DENSE
    direct: dict[str, Matrix] = field(default_factory=dict)
    bfloat16: frozenset[int] = frozenset()
    repeated: bool = False  # The backward pass will run several times for each forward one.

    def __post_init__(self) -> None:
        operations, self.simd = self.operations, self.packed.simd
        self.calls: list[KernelCall] = []
        self.copies: list[WeightCopy] = []
        self.sparse = self.input_kind is InputKind.SPARSE
        embeds = bool(operations.front)
        self._in_place = self.input_kind is InputKind.IN_PLACE and not embeds
        is_copied = not (self.sparse or self._in_place)
        width = operations.n_inputs if is_copied else 1
        self.inputs = self.buffers.get(
            "inputs", width, row_major=embeds, bfloat16=0 in self.bfloat16 and not embeds
        )
        if is_copied:
            self.calls.append(Gather()(out=self.inputs))
        # stages[i] feeds layer i, and the last holds the network's outputs.
        self.stages = [Stage(None, self.inputs, self.inputs, self.inputs)]
        if operations.scale:
            joined = self.buffers.get("joined", operations.scale.width, row_major=True)
            self.calls += [self._embed(embed, joined) for embed in operations.front]
            self.stages = [self._scale(operations.scale, joined)]
        for number, (product, activation) in enumerate(operations.layers):
            self.stages.append(self._layer(number, product, activation))

    def method(self, left: Stage, depth: int, width: int, bfloat16: bool) -> Method:
        """Choose for a product whose left operand is a stage's result or deltas."""
        many_zeros = self.input_kind is InputKind.MANY_ZEROS
        zeros = choices.makes_zeros(left.operation) if left.operation else many_zeros
        if not (zeros and choices.skipping_pays(depth, width, self.simd, bfloat16)):
            return Method.DENSE
        learns = self.training and not self.repeated
        in_pairs = learns and choices.pairs_fit(self.simd, bfloat16)
        return Method.SKIPPING_IN_PAIRS if in_pairs else Method.SKIPPING

    def weights(self, number: int, *, transposed: bool) -> Matrix:
        name, bfloat16 = self.operations.layers[number][0].weights, number in self.bfloat16
        copy = self.packed.copy_of(name, transposed=transposed, bfloat16=bfloat16)
        if copy is None:
            return self.packed.masters[name]
        if copy not in self.copies:
            self.copies.append(copy)
        return copy.matrix

    def _embed(self, embed: Embed, joined: Matrix) -> KernelCall:
        block = embed.block
        arguments = {"out": joined.block(0, embed.offset), **self.block_arguments(embed)}
        if isinstance(block, Copy):
            return front.CopyColumns()(**arguments)
        if isinstance(block, Cosine):
            return front.CosineForward(block.size)(**arguments)
        if isinstance(block, Ramps):
            heights = self.packed.heights[embed.prefix + "increments"]
            return front.RampsForward()(heights=heights, **arguments)
        if isinstance(block, Lookup):
            return front.LookupForward()(**arguments)
        raise unknown_operation(block, "The processor engine")

    def block_arguments(self, embed: Embed) -> dict[str, Any]:
        """Kernels name their arguments after the block's parameters."""
        parameters = {own: self.packed.masters[name] for own, name in embed.parameters.items()}
        inputs = self.inputs.block(0, embed.block.start, width=embed.block.count)
        return {"inputs": inputs, **parameters}

    def _scale(self, scale: Pointwise, joined: Matrix) -> Stage:
        out = deltas = self.buffers.get("scaled", scale.width, bfloat16=0 in self.bfloat16)
        if self.training:
            deltas = self.buffers.get("scale deltas", scale.width, row_major=True)
        return self._map(scale, "scale", joined, out, deltas, deltas)

    def _layer(self, number: int, product: Product, activation: Pointwise) -> Stage:
        name, width, get = f"layer{number}", product.n_outputs, self.buffers.get
        out = deltas = get(name, width, bfloat16=number + 1 in self.bfloat16)
        if self.training:
            deltas = get(name + " deltas", width, bfloat16=number in self.bfloat16)
        last = number == len(self.operations.layers) - 1
        # Training needs no stored slope if the layer after this can work it out from the result.
        stores_slope = last and self.training and not activation.is_identity
        rectifier = None if stores_slope else activation.rectifier
        fused = product.weights in self.direct or not choices.prefers_dots(product, self.simd)
        if rectifier and fused:
            self._multiply(number, product, out, activation.value)
            return Stage(activation, out, deltas, out, _slope_of(rectifier))
        # To save cache, z is overwritten by the result and the slope by the deltas, if they can be.
        z = get(name + " slope", width) if out.is_bfloat16 else out
        self._multiply(number, product, z, _FIRST)
        if rectifier:
            if z is not out or not activation.is_identity:
                self._add_map(Map(activation.value), activation, z, out, out, out)
            return Stage(activation, out, deltas, out, _slope_of(rectifier))
        apart = last or self.repeated or out.is_bfloat16 or deltas.is_bfloat16
        slope = get(name + " slope", width) if self.training and apart else deltas
        return self._map(activation, name, z, out, slope, deltas)

    def _multiply(self, number: int, product: Product, out: Matrix, formula: Formula) -> None:
        """Add the call for z = XW + b. All but dot products apply the formula too."""
        below, depth, width = self.stages[-1], product.n_inputs, product.n_outputs
        arguments = {"inputs": below.result, "bias": self.packed.vector(product.bias), "out": out}
        in_place = self._in_place and number == 0
        if weights := self.direct.get(product.weights):
            kernel = DirectForward(weights.slots.itemsize, self.sparse and number == 0, formula)
            call = kernel(weights=weights, **arguments)
        elif choices.prefers_dots(product, self.simd):
            transposed = self.weights(number, transposed=True)
            call = products.NarrowForward(in_place)(transposed=transposed, **arguments)
        else:
            method = self.method(below, depth, width, number in self.bfloat16)
            ahead = self.buffers.n_rows if self.training and below.operation is None else 0
            call = products.ForwardProduct(method, formula, in_place)(
                weights=self.weights(number, transposed=False), ahead=ahead, **arguments
            )
        self.calls.append(call)

    def _map(
        self, operation: Pointwise, name: str, z: Matrix, out: Matrix, slope: Matrix, deltas: Matrix
    ) -> Stage:
        if not self.training:
            self._add_map(Map(operation.value), operation, z, out, out, out)
            return Stage(operation, out, out, out)
        extra = self.buffers.get(name + " extra", operation.width) if operation.has_extra else None
        kernel = Map(operation.training, operation.dropout)
        self._add_map(kernel, operation, z, out, slope, extra or slope)
        return Stage(operation, out, deltas, slope, extra=extra)

    def _add_map(self, kernel: Map, operation: Pointwise, *grids: Matrix) -> None:
        named = dict(zip(("source", "out", "slope", "extra"), grids, strict=True))
        parameter = self.packed.vector(operation.parameter)
        self.calls.append(kernel(**named, parameter=parameter, salt=len(self.stages)))

    def backward(
        self, input_gradient: Matrix | None = None, stages: list[Stage] | None = None
    ) -> list[KernelCall]:
        """Return the calls that carry back the outputs' gradient, from the last stage's `deltas`.

        They fill each stage's `deltas` and `extra`, and `input_gradient` if it is given. Other
        `stages` may stand in for the pass's own.
        """
        stages, calls = stages or self.stages, []
        if not self.operations.layers[-1][1].is_identity:
            top = stages[-1].deltas
            calls.append(stages[-1].chain(Method.IDENTITY, top, top, top))
        for number in reversed(range(len(self.operations.layers))):
            below, above = stages[number : number + 2]
            if below.operation is None:
                if input_gradient is None:
                    break
                below = Stage(None, below.result, input_gradient, input_gradient, _ONE)
            weights = self.weights(number, transposed=True)
            method = self.method(above, weights.n_rows, weights.n_columns, number in self.bfloat16)
            calls.append(below.chain(method, above.deltas, weights, below.deltas))
        rounded = (stage.deltas for stage in self.stages[1:] if stage.deltas.is_bfloat16)
        return calls + [ClearOddRow()(out=deltas) for deltas in rounded]
