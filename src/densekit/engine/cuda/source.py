"""The kernel's source: the files in kernels/, after declarations made from formulas and records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from densekit.engine.cuda import records
from densekit.engine.learner import STEP
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.expression import Formula, trace
from densekit.formulas.losses import LOSSES, Loss
from densekit.formulas.optimizers import Accumulate, Adam, Optimizer, Sgd
from densekit.formulas.source import statements
from densekit.spec.architecture import Architecture, Copy, Layer
from densekit.spec.arrays import Array
from densekit.spec.operations import WAVE_AND_SLOPES, Pointwise, loss_formula, operations_of

_FILES = ("hardware", "memory", "product", "cursor", "update", "layers", "front", "batch", "run")
_STRUCTS = {
    records.MATRIX: "Matrix",
    records.FACTORS: "Factors",
    records.TASK: "Task",
    records.COLUMN: "Column",
    records.MEMBER: "Member",
    STEP: "Step",
}
_NUMBERS = {"i4": "int", "i8": "long long", "u8": "unsigned long long", "f8": "double"}
_SAME = trace(lambda saved: saved)
_OPTIMIZERS = Adam(), Sgd(), Sgd(nesterov=False), Accumulate()


@cache
def slope_formula(operation: Pointwise) -> Formula:
    """Return ∂value/∂z from what the forward pass saves: a rectifier's result, or the slope."""
    return trace(operation.rectifier.slope) if operation.rectifier else _SAME


@dataclass(frozen=True, eq=False)
class Program:
    """The formulas in one compiled kernel. Tasks name them by position.

    Every program holds all the built-in formulas, so only a user's own make a second one.
    """

    dtype: np.dtype[Any]
    maps: tuple[Formula, ...]
    slopes: tuple[Formula, ...]
    losses: tuple[Formula, ...]
    updates: tuple[Formula, ...]
    shapes: tuple[str, ...] = ()  # Declarations, if the kernel is fixed to one schedule.
    blocks_per_processor: int = records.MOST_BLOCKS_PER_PROCESSOR

    def position_of(self, loss: Loss) -> int:
        return self.losses.index(loss_formula(loss))

    def fixed_to(self, tasks: Array, blocks_per_processor: int) -> "Program":
        """Return a program that runs only these TASKs, with all their sizes as constants."""
        _, firsts = np.unique(tasks["shape"], return_index=True)
        shapes = tuple(map(_shape_struct, tasks[firsts]))
        return replace(self, shapes=shapes, blocks_per_processor=blocks_per_processor)

    def source(self) -> str:
        folder = files(__package__) / "kernels"
        kernels = [(folder / f"{name}.cuh").read_text("utf-8") for name in _FILES]
        return "\n".join([*self._declarations(), *kernels])

    def _declarations(self) -> Iterator[str]:
        real = "float" if self.dtype == np.float32 else "double"
        yield f"typedef {real} real;"
        n_slots = max(len(update.outputs) for update in self.updates)
        yield f"constexpr int SLOTS = {n_slots};"
        for name in ("THREADS", "SHARED_BYTES", "COUNTER_STRIDE"):
            yield f"constexpr int {name} = {getattr(records, name)};"
        for kinds in (records.TaskKind, records.BlockKind):
            yield f"enum {{ {', '.join(kind.name for kind in kinds)} }};"
        tiles = enumerate(records.tiles_for(self.dtype))
        listed = " ".join(f"DO({number}, {', '.join(map(str, tile))})" for number, tile in tiles)
        yield f"#define FOR_EACH_TILE(DO) {listed}"
        yield from map(_struct, _STRUCTS)
        yield f"constexpr int BLOCKS_PER_PROCESSOR = {self.blocks_per_processor};"
        yield f"#define FIXED {int(bool(self.shapes))}"
        yield f"#define FOR_EACH_SHAPE(DO) {' '.join(f'DO({n})' for n in range(len(self.shapes)))}"
        yield from self.shapes
        yield _function("map_formula", self.maps, real)
        yield _function("slope_formula", self.slopes, real)
        yield _function("loss_formula", self.losses, real)
        yield _function("update_formula", self.updates, real)
        yield _function("wave_formula", [WAVE_AND_SLOPES], real)


@lru_cache(maxsize=64)
def program_for(
    architecture: Architecture, loss: Loss, optimizer: Optimizer, dtype: np.dtype[Any]
) -> Program:
    steps = _built_in_pointwise() + _pointwise(architecture)
    groups = (
        [step.training for step in steps],
        [_SAME, *map(slope_formula, steps)],
        [loss_formula(each) for each in (*LOSSES.values(), loss)],
        [each.formula() for each in (*_OPTIMIZERS, optimizer)],
    )
    return _shared_program(dtype, *(tuple(dict.fromkeys(group)) for group in groups))


_shared_program = cache(Program)  # Networks share a launch if their program is the same object.


def _pointwise(architecture: Architecture) -> list[Pointwise]:
    operations = operations_of(architecture)
    return [step for step in (operations.scale, *(step for _, step in operations.layers)) if step]


@cache
def _built_in_pointwise() -> list[Pointwise]:
    layers = [Layer(1, 1, each, blended=b) for each in ACTIVATIONS.values() for b in (False, True)]
    return _pointwise(Architecture(1, tuple(layers), (Copy(0, 1),)))


def _struct(record: np.dtype[Any]) -> str:
    fields = []
    for name in record.names or ():
        kind, shape = record[name].base, record[name].shape
        spelled = _STRUCTS.get(kind) or _NUMBERS[kind.str[1:]]
        fields.append(f"{spelled} {name}{''.join(f'[{size}]' for size in shape)};")
    name = _STRUCTS[record]
    check = f'static_assert(sizeof({name}) == {record.itemsize}, "NumPy lays it out otherwise");'
    return f"struct {name} {{ {' '.join(fields)} }};\n{check}"


def _shape_struct(task: np.void) -> str:
    """Return a type with a Task's fields, in which the sizes are constants."""
    fields = ["const Task& given;"]
    for name in records.SIZES:
        kind = _NUMBERS[records.TASK[name].str[1:]]
        fields.append(f"static constexpr {kind} {name} = {task[name]};")
    for name in records.MATRICES:
        _, stride, flip = task[name]
        fields.append(f"Matrix {name} = {{given.{name}.start, {stride}, {flip}}};")
    fields.append("Factors factors = given.factors; int row = given.row, column = given.column;")
    return f"struct Shape{task['shape']} {{ {' '.join(fields)} }};"


def _function(name: str, formulas: Sequence[Formula], real: str) -> str:
    """Return a function that applies formula number `which` to each of N rows of inputs."""
    lines = [
        f"template <int N, int IN, int OUT> __device__ __forceinline__ void {name}(",
        "    int which, const real (&in)[N][IN], real (&out)[N][OUT]) {",
        "  switch (which) {",
    ]
    for number, formula in enumerate(formulas):
        body, outputs = statements(formula, real, *(f"in[i][{j}]" for j in range(formula.n_inputs)))
        body += [f"out[i][{j}] = {output};" for j, output in enumerate(outputs)]
        label = f"case {number}:" if number else "default:"
        lines += [f"  {label}", "    #pragma unroll", "    for (int i = 0; i < N; i++) {"]
        lines += [*(f"      {line}" for line in body), "    }", "    break;"]
    return "\n".join([*lines, "  }", "}"])
