"""Building an ONNX graph with arithmetic, and formulas as ONNX nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from densekit.formulas import fallbacks, sin
from densekit.formulas.activations import ACTIVATIONS, LeakyRelu
from densekit.formulas.expression import Formula, trace
from densekit.spec.arrays import Array

OPSETS = {"": 17, "ai.onnx.ml": 2}
IR_VERSION = 8  # The oldest that has these operator sets, so that old runtimes read the file.

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Numbers and arrays that it meets become constants of its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def then(
        self, operator: str, *others: Operand, gives: DTypeLike | None = None, **attributes: Any
    ) -> Tensor:
        """Apply an operator to this tensor and `others`. It `gives` this dtype unless told."""
        graph, names = self.graph, [self.like(operand).name for operand in (self, *others)]
        key = (operator, *names, repr(attributes))
        if key not in graph.made:
            result = graph.new(key, self.dtype if gives is None else np.dtype(gives)).name
            graph.model.graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return graph.made[key]

    def like(self, other: Operand) -> Tensor:
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    def __add__(self, other: Operand) -> Tensor:
        return self.then("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.then("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.then("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.then("Div", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.then("Less", other, gives=bool)

    def cast(self, dtype: DTypeLike) -> Tensor:
        if np.dtype(dtype) == self.dtype:
            return self
        return self.then("Cast", gives=dtype, to=_code(dtype))

    def pick(self, positions: Tensor | Sequence[int] | Array | int, axis: int = 0) -> Tensor:
        if not isinstance(positions, Tensor):
            positions = self.graph.constant(positions, np.int64)
        return self.then("Gather", positions, axis=axis)

    def expand(self, axis: int) -> Tensor:
        return self.then("Unsqueeze", self.graph.constant([axis], np.int64))

    def where(self, condition: Tensor, replacement: Operand) -> Tensor:
        return condition.then("Where", self.like(replacement), self, gives=self.dtype)

    def through(self, formula: Formula, *others: Operand) -> Tensor:
        """Apply a formula element by element."""
        if shortcut := _shortcuts(self.dtype).get(formula):
            return shortcut(self)
        nodes = _Nodes(self)
        result = formula.evaluate(nodes.constant, nodes.apply, self, *map(self.like, others))[0]
        is_constant = not any(step.operation == "input" for step in formula.steps)
        return self * 0 + result if is_constant else result  # It still needs the rows' shape.


Operand = Tensor | Array | Sequence[float] | float


class Graph:
    """Collects nodes. Equal nodes and equal constants are made once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.reserved = set(reserved)
        self.made: dict[object, Tensor] = {}
        self.model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="densekit")
        self.model.graph.name = "densekit"

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Tensor:
        self.model.graph.input.append(helper.make_tensor_value_info(name, _code(dtype), shape))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, tensor: Tensor, shape: Shape) -> None:
        graph = self.model.graph
        graph.node.append(helper.make_node("Identity", [tensor.name], [name]))
        graph.output.append(helper.make_tensor_value_info(name, _code(tensor.dtype), shape))

    def constant(self, values: Any, dtype: DTypeLike) -> Tensor:
        array = np.asarray(values, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.made:
            name = self.new(key, array.dtype).name
            self.model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return self.made[key]

    def serialised(self) -> bytes:
        for domain in sorted({node.domain for node in self.model.graph.node}):
            self.model.opset_import.add(domain=domain, version=OPSETS[domain])
        return bytes(self.model.SerializeToString())

    def new(self, key: object, dtype: np.dtype[Any]) -> Tensor:
        name = f"t{len(self.made)}"
        while name in self.reserved:
            name += "_"
        self.made[key] = Tensor(self, name, dtype)
        return self.made[key]


def join(parts: Sequence[Tensor]) -> Tensor:
    """Put matrices side by side."""
    return parts[0].then("Concat", *parts[1:], axis=1) if parts[1:] else parts[0]


def _code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@cache
def _shortcuts(dtype: np.dtype[Any]) -> dict[Formula, Callable[[Tensor], Tensor]]:
    """Whole formulas that have operators of their own, which runtimes fuse with the product."""
    by_name: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": lambda z: z.then("Relu"),
        "logistic": lambda z: z.then("Sigmoid"),
    }
    if dtype == np.float32:  # ONNX Runtime has these, or what it fuses them into, in float alone.
        by_name |= {
            "leaky_relu": lambda z: z.then("LeakyRelu", alpha=LeakyRelu.leak),
            "silu": lambda z: z * z.then("Sigmoid"),
            "elu": lambda z: z.then("Elu"),
            "softplus": lambda z: z.then("Softplus"),
        }
    return {trace(ACTIVATIONS[name].value): build for name, build in by_name.items()}


# ONNX keeps the first three letters of these primitives' names, and all of the others'.
_SHORTENED = ("negate", "subtract", "multiply", "divide", "minimum", "maximum")


class _Nodes(NamedTuple):
    """Evaluates formulas as nodes, in the dtype of an example."""

    example: Tensor

    def constant(self, number: float) -> Tensor:
        return self.example.like(number)

    def apply(self, operation: str, *operands: Tensor) -> Tensor:
        first, *others = operands
        if spelled := _spelled_out(self.example.dtype).get(operation):
            return spelled.evaluate(self.constant, self.apply, first)[0]
        if operation == "less":
            return first < others[0]
        if operation == "select":
            return others[1].where(first, others[0])
        return first.then(
            (operation[:3] if operation in _SHORTENED else operation).title(), *others
        )


@cache
def _spelled_out(dtype: np.dtype[Any]) -> dict[str, Formula]:
    """Primitives that ONNX lacks, or that releases of ONNX Runtime lack in double."""
    formulas = {"log1p": trace(fallbacks.log1p)}
    if dtype == np.float64:
        formulas |= {"cos": trace(lambda x: sin(x + math.pi / 2)), "erf": trace(fallbacks.erf)}
    return formulas
