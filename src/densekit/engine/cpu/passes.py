"""Turns the table of operations into kernel calls over a block of rows: forward, then backward."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from densekit.engine.cpu.choices import (
    InputKind,
    bfloat16_pays,
    makes_zeros,
    prefers_dots,
    skipping_pays,
)
from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels import front
from densekit.engine.cpu.kernels.copies import Gather
from densekit.engine.cpu.kernels.pointwise import Map, Multiply
from densekit.engine.cpu.kernels.products import (
    BackwardProduct,
    ForwardProduct,
    Method,
    NarrowForward,
)
from densekit.engine.cpu.kernels.sparse import DirectForward
from densekit.engine.cpu.memory import Matrix, round_up
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.weights import PackedParameters
from densekit.formulas.activations import Activation
from densekit.formulas.expression import Formula, trace
from densekit.spec.architecture import Copy, Cosine, Lookup, Ramps
from densekit.spec.operations import Embed, Operations, Pointwise, Product

_FIRST = trace(lambda z, _: z, 2)
_SAME = trace(lambda saved: saved)


@cache
def _slope_of(activation: Activation) -> Formula:
    return trace(activation.slope)


class Buffers:
    """Matrices of `n_rows` rows. Networks that run one after another may share them."""

    def __init__(self, simd: Simd, n_rows: int) -> None:
        self.simd = simd
        self.n_rows = round_up(n_rows, 16)  # Some kernels work on whole vectors of rows.
        self._made: dict[Any, Matrix] = {}

    def get(self, name: str, width: int, *, row_major: bool = False) -> Matrix:
        key = name, width, row_major
        if key not in self._made:
            if row_major:
                self._made[key] = Matrix.row_major(self.simd, self.n_rows, width + self.simd.lanes)
            else:
                self._made[key] = Matrix.panelled(self.simd, self.n_rows, width)
        return self._made[key]


@dataclass
class Stage:
    """The result of a pointwise operation, and what the backward pass needs of it.

    That pass multiplies the result's gradient by slope(saved) to give `deltas`, and by `extra`, in
    place, to give each row's gradient of the operation's parameter.
    """

    operation: Pointwise | None
    result: Matrix
    deltas: Matrix
    saved: Matrix
    slope: Formula = _SAME
    extra: Matrix | None = None


@dataclass
class Pass:
    """The calls that take a block of rows through one network, and the matrices that they fill.

    `direct` holds plain weights to use unpacked, by name, each with its row stride.
    """

    operations: Operations
    packed: PackedParameters
    buffers: Buffers
    training: bool = False
    input_kind: InputKind = InputKind.DENSE
    direct: dict[str, tuple[Any, int, int]] = field(default_factory=dict)
    bfloat16: bool = False
    repeated: bool = False  # The backward pass will run several times for each forward one.

    def __post_init__(self) -> None:
        operations = self.operations
        self.calls: list[KernelCall] = []
        self.sparse = self.input_kind is InputKind.SPARSE
        width = 1 if self.sparse else operations.n_inputs
        self.inputs = self.buffers.get("inputs", width, row_major=bool(operations.front))
        if not self.sparse:
            self.calls.append(Gather()(out=self.inputs, width=width))
        # stages[i] feeds layer i, and the last holds the network's outputs.
        self.stages = [Stage(None, self.inputs, self.inputs, self.inputs)]
        if operations.scale:
            joined = self.buffers.get("joined", operations.scale.width, row_major=True)
            self.calls += [self._embed(embed, joined) for embed in operations.front]
            result = self.buffers.get("scaled", operations.scale.width)
            self.stages = [self._map(operations.scale, joined, result, "scale", row_major=True)]
        for number, (product, activation) in enumerate(operations.layers):
            self.stages.append(self._layer(number, product, activation))

    @property
    def outputs(self) -> Matrix:
        return self.stages[-1].result

    def method(self, left: Stage, n_rows: int, depth: int, width: int) -> Method:
        """Choose for a product whose left operand is a stage's result or deltas."""
        simd = self.packed.simd
        if self.bfloat16 and bfloat16_pays(n_rows, depth, width, simd):
            return Method.BFLOAT16
        zeros = (
            makes_zeros(left.operation)
            if left.operation
            else self.input_kind is InputKind.MANY_ZEROS
        )
        return Method.SKIPPING if zeros and skipping_pays(depth, width, simd) else Method.DENSE

    def _embed(self, embed: Embed, joined: Matrix) -> KernelCall:
        block = embed.block
        arguments = {"out": joined.from_corner(0, embed.offset), **self.block_arguments(embed)}
        if isinstance(block, Copy):
            return front.CopyColumns()(**arguments)
        if isinstance(block, Cosine):
            return front.CosineForward(block.size)(**arguments)
        if isinstance(block, Ramps):
            heights = self.packed.heights[embed.prefix + "increments"]
            return front.RampsForward()(heights=heights, **arguments)
        if isinstance(block, Lookup):
            return front.LookupForward()(**arguments)
        raise NotImplementedError(f"The processor engine has no kernel for {block!r}.")

    def block_arguments(self, embed: Embed) -> dict[str, Any]:
        """Kernels name their arguments after the block's fields and parameters."""
        block = embed.block
        parameters = {
            name: self.packed.untransposed[embed.prefix + name] for name in block.shapes()
        }
        return {"inputs": self.inputs.from_corner(0, block.start), **vars(block), **parameters}

    def _layer(self, number: int, product: Product, activation: Pointwise) -> Stage:
        name, width = f"layer{number}", product.n_outputs
        out = self.buffers.get(name, width)
        last = number == len(self.operations.layers) - 1
        # Training needs no stored slope if the layer after this can work it out from the result.
        rectifier = (
            activation.rectifier if activation.is_identity or not (last and self.training) else None
        )
        fused = self._multiply(number, product, out, activation.value if rectifier else _FIRST)
        if not rectifier:
            return self._map(activation, out, out, name, spare_slope=last or self.repeated)
        if not (fused or activation.is_identity):
            self.calls.append(self._map_call(Map(activation.value), activation, out, out, out, out))
        deltas = self.buffers.get(name + " deltas", width) if self.training else out
        return Stage(activation, out, deltas, out, _slope_of(rectifier))

    def _multiply(self, number: int, product: Product, out: Matrix, formula: Formula) -> bool:
        """Add the call for z = XW + b, and return whether it applies the formula too."""
        packed, name = self.packed, product.weights
        arguments = {
            "inputs": self.stages[-1].result,
            "bias": packed.vector(product.bias),
            "out": out,
            "depth": product.n_inputs,
            "width": product.n_outputs,
        }
        if name in self.direct:
            weights, stride, n_bytes = self.direct[name]
            fed = self.sparse and number == 0
            call = DirectForward(n_bytes, fed)(weights=weights, stride=stride, **arguments)
        elif prefers_dots(product, packed.simd):
            call = NarrowForward()(transposed=packed.transposed[name], **arguments)
        else:
            method = self.method(
                self.stages[-1], self.buffers.n_rows, product.n_inputs, product.n_outputs
            )
            ahead = self.buffers.n_rows if self.stages[-1].operation is None else 0
            call = ForwardProduct(method, formula)(
                weights=packed.untransposed[name], ahead=ahead, **arguments
            )
        self.calls.append(call)
        return isinstance(call.kernel, ForwardProduct)

    def _map(
        self,
        operation: Pointwise,
        source: Matrix,
        out: Matrix,
        name: str,
        *,
        row_major: bool = False,
        spare_slope: bool = False,
    ) -> Stage:
        """The deltas overwrite the slope, which saves cache, unless it is to be spared."""
        if not self.training:
            self.calls.append(
                self._map_call(Map(operation.value), operation, source, out, out, out)
            )
            return Stage(operation, out, out, out)
        deltas = self.buffers.get(name + " deltas", operation.width, row_major=row_major)
        slope = self.buffers.get(name + " slope", operation.width) if spare_slope else deltas
        extra = self.buffers.get(name + " extra", operation.width) if operation.parameter else None
        kernel = Map(operation.training, operation.dropout)
        self.calls.append(self._map_call(kernel, operation, source, out, slope, extra or out))
        return Stage(operation, out, deltas, slope, extra=extra)

    def _map_call(self, kernel: Map, operation: Pointwise, *grids: Matrix) -> KernelCall:
        return kernel(
            **dict(zip(("source", "out", "slope", "extra"), grids, strict=True)),
            parameter=self.packed.vector(operation.parameter),
            width=operation.width,
            salt=len(self.stages),
        )

    def backward(self, input_gradient: Matrix | None = None) -> list[KernelCall]:
        """Return the calls that carry back the outputs' gradient, from the last stage's `deltas`.

        They fill each stage's `deltas` and `extra`, and `input_gradient` if it is given.
        """
        last, calls = self.stages[-1], []
        width = last.result.n_columns
        if last.extra:
            calls.append(Multiply()(factor=last.deltas, out=last.extra, width=width))
        if last.saved is not last.result:
            calls.append(Multiply()(factor=last.saved, out=last.deltas, width=width))
        for number, (product, _) in reversed(list(enumerate(self.operations.layers))):
            below = self.stages[number]
            if below.operation is None:
                if input_gradient is None:
                    break
                below = Stage(
                    None, below.result, input_gradient, input_gradient, trace(lambda _: 1)
                )
            sizes = self.buffers.n_rows, product.n_outputs, product.n_inputs
            method = self.method(self.stages[number + 1], *sizes)
            calls.append(
                BackwardProduct(method, below.slope, below.extra is not None)(
                    deltas=self.stages[number + 1].deltas,
                    transposed=self.packed.transposed[product.weights],
                    saved=below.saved,
                    out=below.deltas,
                    extra=below.extra or below.deltas,
                    depth=product.n_outputs,
                    width=product.n_inputs,
                )
            )
        return calls
