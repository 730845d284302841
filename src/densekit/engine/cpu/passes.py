"""Turns the table of operations into kernel calls over a block of rows: forward, then backward."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from densekit.engine.cpu.choices import (
    Form,
    bfloat16_pays,
    makes_zeros,
    prefers_dots,
    skipping_pays,
)
from densekit.engine.cpu.kernel import Call
from densekit.engine.cpu.kernels import front
from densekit.engine.cpu.kernels.copies import Gather
from densekit.engine.cpu.kernels.pointwise import Map, Multiply
from densekit.engine.cpu.kernels.products import Backward, Forward, Method, NarrowForward
from densekit.engine.cpu.kernels.sparse import DirectForward
from densekit.engine.cpu.memory import Matrix, round_up
from densekit.engine.cpu.target import Machine
from densekit.engine.cpu.weights import Store
from densekit.formulas.activations import Activation
from densekit.formulas.expression import Formula, trace
from densekit.spec.architecture import Copy, Cosine, Ramps
from densekit.spec.operations import Embed, Operations, Pointwise, Product

_FIRST = trace(lambda z, _: z, 2)
_SAME = trace(lambda saved: saved)


@cache
def _slope_of(activation: Activation) -> Formula:
    return trace(activation.slope)


class Buffers:
    """Matrices of `n_rows` rows. Networks that run one after another may share them."""

    def __init__(self, machine: Machine, n_rows: int) -> None:
        self.machine = machine
        self.n_rows = round_up(n_rows, 16)  # Some kernels work on whole vectors of rows.
        self._made: dict[Any, Matrix] = {}

    def get(self, name: str, width: int, *, row_major: bool = False) -> Matrix:
        key = name, width, row_major
        if key not in self._made:
            if row_major:
                self._made[key] = Matrix.row_major(
                    self.machine, self.n_rows, width + self.machine.lanes
                )
            else:
                self._made[key] = Matrix.panelled(self.machine, self.n_rows, width)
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
    store: Store
    buffers: Buffers
    training: bool = False
    form: Form = Form.DENSE
    direct: dict[str, tuple[Any, int, int]] = field(default_factory=dict)
    bfloat16: bool = False
    repeated: bool = False  # The backward pass will run several times for each forward one.

    def __post_init__(self) -> None:
        operations = self.operations
        self.calls: list[Call] = []
        self.sparse = self.form is Form.SPARSE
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
        machine = self.store.machine
        if self.bfloat16 and bfloat16_pays(n_rows, depth, width, machine):
            return Method.BFLOAT16
        zeros = makes_zeros(left.operation) if left.operation else self.form is Form.MANY_ZEROS
        return Method.SKIPPING if zeros and skipping_pays(depth, width, machine) else Method.DENSE

    def _embed(self, embed: Embed, joined: Matrix) -> Call:
        block = embed.block
        arguments = {"out": joined.from_corner(0, embed.offset), **self.block_arguments(embed)}
        if isinstance(block, Copy):
            return front.CopyColumns()(**arguments)
        if isinstance(block, Cosine):
            return front.CosineForward(block.size)(**arguments)
        if isinstance(block, Ramps):
            heights = self.store.heights[embed.prefix + "increments"]
            return front.RampsForward()(heights=heights, **arguments)
        return front.LookupForward()(**arguments)

    def block_arguments(self, embed: Embed) -> dict[str, Any]:
        """Kernels name their arguments after the block's fields and parameters."""
        block = embed.block
        parameters = {name: self.store.upright[embed.prefix + name] for name in block.shapes()}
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
        store, name = self.store, product.weights
        arguments = {
            "inputs": self.stages[-1].result,
            "bias": store.vector(product.bias),
            "out": out,
            "depth": product.n_inputs,
            "width": product.n_outputs,
        }
        if name in self.direct:
            weights, stride, n_bytes = self.direct[name]
            fed = self.sparse and number == 0
            call = DirectForward(n_bytes, fed)(weights=weights, stride=stride, **arguments)
        elif prefers_dots(product, store.machine):
            call = NarrowForward()(transposed=store.transposed[name], **arguments)
        else:
            method = self.method(
                self.stages[-1], self.buffers.n_rows, product.n_inputs, product.n_outputs
            )
            ahead = self.buffers.n_rows if self.stages[-1].operation is None else 0
            call = Forward(method, formula)(weights=store.upright[name], ahead=ahead, **arguments)
        self.calls.append(call)
        return isinstance(call.kernel, Forward)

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

    def _map_call(self, kernel: Map, operation: Pointwise, *grids: Matrix) -> Call:
        return kernel(
            **dict(zip(("source", "out", "slope", "extra"), grids, strict=True)),
            parameter=self.store.vector(operation.parameter),
            width=operation.width,
            salt=len(self.stages),
        )

    def backward(self, input_gradient: Matrix | None = None) -> list[Call]:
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
                Backward(method, below.slope, below.extra is not None)(
                    deltas=self.stages[number + 1].deltas,
                    transposed=self.store.transposed[product.weights],
                    saved=below.saved,
                    out=below.deltas,
                    extra=below.extra or below.deltas,
                    depth=product.n_outputs,
                    width=product.n_inputs,
                )
            )
        return calls
