"""A network's layout in the GPU's memory, and a step's jobs on it, before they become tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.memory import round_up
from densekit.engine.cuda.records import COLUMN, THREADS, BlockKind, DeviceMatrix, TaskKind
from densekit.engine.cuda.source import program_for, slope_formula
from densekit.engine.learner import Factors, Setup
from densekit.spec.architecture import Architecture, Copy, Cosine, Lookup, Ramps
from densekit.spec.arrays import Array, Parameters
from densekit.spec.operations import Embed, Pointwise, operations_of, unknown_operation

_LINE = 32  # Values in a cache line, at most.


def _padded(width: int) -> int:
    return round_up(width, _LINE if width > 2 * _LINE else 8 if width > 4 else 4)


class MemoryLayout:
    """Slot 0 holds the parameters, the next slots their state, and buffers follow.

    A layer's parameters are padded matrices. A block's are transposed, so that each column of the
    front has its entries side by side, and a ramp's increments are followed by its heights.
    """

    def __init__(self, architecture: Architecture, n_slots: int) -> None:
        self._shapes = architecture.shapes
        self.size = 0
        self.parameters: dict[str, DeviceMatrix] = {}
        self.heights: dict[str, int] = {}
        for name, shape in self._shapes.items():
            if name.startswith("block"):
                self.parameters[name] = DeviceMatrix(self._reserve(prod(shape)), shape[0])
            else:
                self.parameters[name] = self.add(prod(shape[:-1]), shape[-1])
            if name.endswith(".increments"):
                self.heights[name] = self._reserve(prod(shape))
        self.slot_size = self.size
        self.size *= n_slots

    def _reserve(self, size: int) -> int:
        start = self.size
        self.size += round_up(size, _LINE)
        return start

    def add(self, n_rows: int, width: int, *, flips: bool = False) -> DeviceMatrix:
        """Make room for a matrix, or for two if one is filled while the other is in use."""
        padded = _padded(width)
        stride = 2 * padded if flips else padded
        return DeviceMatrix(self._reserve(n_rows * stride), stride, stride - padded)

    def pack(self, values: Mapping[str, Array], slot: Array) -> None:
        slot.fill(0)
        for name, shape in self._shapes.items():
            self._view(slot, name)[...] = values[name].reshape(shape)
        for name, start in self.heights.items():
            self._view(slot, name, start)[1:] = self._view(slot, name)[:-1].cumsum(axis=0)

    def unpack(self, slot: Array) -> Parameters:
        return {name: self._view(slot, name).copy() for name in self._shapes}

    def _view(self, slot: Array, name: str, start: int | None = None) -> Array:
        shape, matrix = self._shapes[name], self.parameters[name]
        rest = slot[matrix.start if start is None else start :]
        if name.startswith("block"):
            return rest[: prod(shape)].reshape(shape[::-1]).T
        rows = rest[: prod(shape[:-1]) * matrix.stride].reshape(*shape[:-1], matrix.stride)
        return rows[..., : shape[-1]]


NONE = DeviceMatrix()
_LEVELS_AT_ONCE = 256
_WAVES_AT_ONCE = 2
_BLOCK_KINDS = dict(zip((Copy, Cosine, Ramps, Lookup), BlockKind, strict=True))


@dataclass(frozen=True, eq=False)
class GpuJob:
    """The fields of a TASK that all tiles share. Each kind's CUDA function gives their roles."""

    kind: TaskKind
    height: int
    width: int
    depth: int = 0
    left: DeviceMatrix = NONE
    right: DeviceMatrix = NONE
    out: DeviceMatrix = NONE
    slope: DeviceMatrix = NONE
    extra: DeviceMatrix = NONE
    bias: DeviceMatrix = NONE
    parameter: DeviceMatrix = NONE
    factors: Factors = Factors()  # noqa: RUF009 - a tuple
    slot_stride: int = 0
    n_slots: int = 0
    formula: int = 0
    loss: int = 0
    normalised: bool = False
    salt: int = 0
    lanes: int = 0
    # LEARN_FRONT takes the columns from `column`, and `rows` of their entries at a time.
    column: int = 0
    rows: int = 0


class StepJobs(NamedTuple):
    chain: list[GpuJob]  # Each needs the same rows of the one before.
    closing: list[GpuJob]  # These need the whole chain, and not one another.


class _Buffers(NamedTuple):
    """A pointwise operation's result, and the buffers that training adds.

    Going back, `deltas` becomes the gradient of its input, and `extra` each row's gradient of its
    parameter. Until then they hold slopes, unless the result tells those.
    """

    operation: Pointwise
    result: DeviceMatrix
    deltas: DeviceMatrix
    extra: DeviceMatrix


def _lanes(n_shares: int, most: int) -> int:
    return min(1 << (n_shares - 1).bit_length(), most)


class JobBuilder:
    """Lays out a network and a batch's buffers, and lists the jobs that train or score on them."""

    def __init__(self, architecture: Architecture, setup: Setup, dtype: np.dtype[Any]) -> None:
        self.program = program_for(architecture, setup.loss, setup.optimizer, dtype)
        self.layout = layout = MemoryLayout(architecture, 1 + setup.optimizer.n_states)
        self._operations = operations = operations_of(architecture, setup.dropout)
        self._setup, self._batch = setup, setup.batch_size
        self._inputs, self._targets, self._weights = (
            layout.add(self._batch, width, flips=True)
            for width in (operations.n_inputs, operations.layers[-1][1].width, 1)
        )
        self._front = self._stage(operations.scale) if operations.scale else None
        self._stages = [self._stage(activation) for _, activation in operations.layers]
        # Each layer's product, with the stage below it and its own.
        products = [product for product, _ in operations.layers]
        self._layers = list(zip(products, [self._front, *self._stages], self._stages, strict=False))

    def _stage(self, operation: Pointwise) -> _Buffers:
        def buffer() -> DeviceMatrix:
            return self.layout.add(self._batch, operation.width)

        return _Buffers(operation, buffer(), buffer(), buffer() if operation.parameter else NONE)

    def step(self, training: bool) -> StepJobs:
        last = self._stages[-1]
        width = last.operation.width
        score = GpuJob(TaskKind.SCORE, self._batch, width, left=last.result, right=self._targets)
        score = replace(
            score,
            bias=self._weights,
            lanes=_lanes(-(-width // 4), 32),
            loss=self.program.position_of(self._setup.loss),
            normalised=self._setup.loss.link.normalised,
        )
        if not training:
            return StepJobs([*self._forward(False), score], [self._gather()])
        updates = map(self._updating, [*self._learning(), *self._front_learning()])
        return StepJobs(
            [*self._forward(True), self._carried_back(score, last), *self._backward()],
            [*updates, self._gather()],
        )

    def _gather(self) -> GpuJob:
        depth, width = self._operations.n_inputs, self._stages[-1].operation.width
        lanes = _lanes(-(-max(depth, width) // 16), THREADS)
        job = GpuJob(TaskKind.GATHER, self._batch, width, depth, lanes=lanes)
        return replace(job, out=self._inputs, extra=self._targets, bias=self._weights)

    def _named(self, name: str | None) -> DeviceMatrix:
        return self.layout.parameters[name] if name else NONE

    def _forward(self, training: bool) -> Iterator[GpuJob]:
        if self._front:
            width = self._front.operation.width
            blocks = (embed.block for embed in self._operations.front)
            waves = (block.waves * block.width for block in blocks if isinstance(block, Cosine))
            depth = -(-sum(waves) // width)  # Only to estimate its time.
            job = GpuJob(TaskKind.EMBED, self._batch, width, depth, left=self._inputs)
            yield self._activated(job, self._front, training)
        for number, (product, below, stage) in enumerate(self._layers):
            job = GpuJob(
                TaskKind.FORWARD,
                self._batch,
                product.n_outputs,
                product.n_inputs,
                left=below.result if below else self._inputs,
                right=self._named(product.weights),
                bias=self._named(product.bias),
                salt=number + 1 if training and stage.operation.dropout else 0,
            )
            yield self._activated(job, stage, training)

    def _activated(self, job: GpuJob, stage: _Buffers, training: bool) -> GpuJob:
        operation = stage.operation
        formula = self.program.maps.index(operation.training)
        job = replace(job, formula=formula, out=stage.result)
        if training and not operation.rectifier:
            job = replace(job, slope=stage.deltas, extra=stage.extra)
        return replace(job, parameter=self._named(operation.parameter))

    def _backward(self) -> Iterator[GpuJob]:
        for product, below, stage in reversed(self._layers):
            if below:
                job = GpuJob(TaskKind.BACKWARD, self._batch, product.n_inputs, product.n_outputs)
                job = replace(job, left=stage.deltas, right=self._named(product.weights))
                yield self._carried_back(job, below)

    def _carried_back(self, job: GpuJob, stage: _Buffers) -> GpuJob:
        formula = self.program.slopes.index(slope_formula(stage.operation))
        saved = stage.result if stage.operation.rectifier else stage.deltas
        return replace(job, formula=formula, slope=saved, out=stage.deltas, extra=stage.extra)

    def _updating(self, job: GpuJob) -> GpuJob:
        update = self._setup.optimizer.formula()
        formula, n_slots = self.program.updates.index(update), len(update.outputs)
        return replace(job, formula=formula, n_slots=n_slots, slot_stride=self.layout.slot_size)

    def _learning(self) -> Iterator[GpuJob]:
        def learn(
            name: str, height: int, width: int, left: DeviceMatrix, right: DeviceMatrix
        ) -> GpuJob:
            job = GpuJob(TaskKind.LEARN, height, width, self._batch, left, right, self._named(name))
            return replace(job, factors=self._setup.factors_of(name))

        for product, below, stage in self._layers:
            inputs = below.result if below else self._inputs
            yield learn(product.weights, product.n_inputs, product.n_outputs, inputs, stage.deltas)
            if product.bias:
                yield learn(product.bias, 1, product.n_outputs, NONE, stage.deltas)
        for each in (self._front, *self._stages):
            if each and each.operation.parameter:
                yield learn(each.operation.parameter, 1, each.operation.width, NONE, each.extra)

    def _front_learning(self) -> Iterator[GpuJob]:
        for embed in self._operations.front:
            block, names = embed.block, list(embed.parameters.values())
            if not self._front or not any(self._setup.factors_of(name).rate for name in names):
                continue
            entries = self._named(names[0]).stride
            at_once = {Cosine: _WAVES_AT_ONCE, Lookup: _LEVELS_AT_ONCE}.get(type(block), entries)
            # A wave's first column stands for all that it feeds.
            end = embed.offset + (block.count if isinstance(block, Cosine) else block.width)
            job = GpuJob(
                TaskKind.LEARN_FRONT, entries, end, self._batch, self._inputs, self._front.deltas
            )
            yield replace(job, column=embed.offset, rows=min(at_once, entries))

    def columns(self) -> Array:
        """Return a COLUMN for each column of the front's result."""
        described = [self._columns_of(embed) for embed in self._operations.front]
        return np.concatenate([np.zeros(0, COLUMN), *described], dtype=COLUMN)

    def _columns_of(self, embed: Embed) -> Array:
        block, names = embed.block, list(embed.parameters.values())
        if type(block) not in _BLOCK_KINDS:
            raise unknown_operation(block, "The GPU engine")
        columns = np.zeros(block.width, COLUMN)
        columns["kind"] = _BLOCK_KINDS[type(block)]
        number = np.arange(block.width)
        if isinstance(block, Copy):
            columns["source"] = block.start + number
            return columns
        entries = self._named(names[0]).stride
        starts = [self._named(name).start for name in names]
        source, rows = number // block.size, [number, number]
        if isinstance(block, Cosine):
            source = number % block.count
            rows = [source, source, source * block.size + number // block.count]
        elif isinstance(block, Ramps):
            starts.append(self.layout.heights[names[0]])
        for place, start in enumerate(starts):
            columns["parameters"][:, place] = start + rows[place] * entries
        for place, name in enumerate(names):
            columns["factors"][:, place] = tuple(self._setup.factors_of(name))
        columns["source"], columns["entries"] = block.start + source, entries
        columns["size"], columns["count"] = block.size, block.count
        return columns
