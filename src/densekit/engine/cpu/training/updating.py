"""The second phase of a step: each parameter's gradient and update, cut into independent pieces.

The cuts depend on the shapes alone, so the thread count changes no sum.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels import front
from densekit.engine.cpu.kernels.products import GradientProduct, Method
from densekit.engine.cpu.kernels.skipping import strip_width
from densekit.engine.cpu.kernels.sparse import SparseGradient
from densekit.engine.cpu.kernels.updates import ClipFactor, Clipping, ColumnSums, Update
from densekit.engine.cpu.memory import Matrix, aligned_zeros, round_up
from densekit.engine.cpu.passes import NetworkPass, Stage
from densekit.engine.learner import Setup
from densekit.formulas.optimizers import Soap
from densekit.spec.architecture import Cosine, Lookup, Ramps
from densekit.spec.arrays import Array
from densekit.spec.operations import Embed, Product, unknown_operation

_UPDATE_COST = 24  # Multiply-adds that take as long as one weight's update.
_SKIPPING_ROWS = 128  # Enough to repay loading a strip into the first-level cache.

_TASKS = 16
_LEAST_COST = 100_000
_TOTALS_PER_PAGE = 64


class Piece(NamedTuple):
    cost: float  # In multiply-adds.
    calls: list[KernelCall]


def _even_size(total: int, most: int, multiple: int) -> int:
    """Return the size of the fewest equal parts of about `most` or less."""
    n_parts = -(-total // max(most, multiple))
    return round_up(-(-total // n_parts), multiple)


def cuts(total: int, size: int) -> list[tuple[int, int]]:
    """Return each part's start and size. A sliver at the end joins the part before it."""
    starts = range(0, max(total - size // 3, 1), size)
    return [(start, stop - start) for start, stop in pairwise([*starts, total])]


class LossSums:
    """float64 sums, each on its own cache line so that threads do not fight over them."""

    def __init__(self) -> None:
        self._pages: list[Array] = []
        self._count = 0

    def new(self) -> Array:
        place = self._count % _TOTALS_PER_PAGE
        if not place:
            self._pages.append(np.zeros((_TOTALS_PER_PAGE, 8)))
        self._count += 1
        return self._pages[-1][place : place + 1]

    def take(self) -> float:
        """Return the sum of all, and start them again."""
        total = 0.0
        for page in self._pages:
            total += float(page.sum())
            page.fill(0)
        return total


def update_phases(
    forward: NetworkPass, setup: Setup, totals: LossSums
) -> list[list[list[KernelCall]]]:
    """Return the calls of each task of each phase. Clipping first finds the gradient's norm."""
    if setup.clip_norm is None:
        return [_UpdatePhase(forward, setup, lambda name: totals.new()).tasks()]
    clip, parts = np.array([1, setup.clip_norm], float), []

    def new_part(name: str) -> Array:
        part, address = aligned_zeros(1, clip.dtype)
        if setup.factors_of(name).rate:  # What is frozen does not count.
            parts.append(address)
        return part

    measure = _UpdatePhase(forward, setup, new_part, Clipping.MEASURE).tasks()
    factor = ClipFactor()(parts=np.array(parts, np.int64), n_parts=len(parts), clip=clip)
    update = _UpdatePhase(forward, setup, lambda name: totals.new(), Clipping.APPLY, clip).tasks()
    return [measure, [[factor]], update]


class _UpdatePhase:
    """`new_total(name)` gives the float64 that a piece of that parameter reports to."""

    def __init__(
        self,
        forward: NetworkPass,
        setup: Setup,
        new_total: Callable[[str], Array],
        clipping: Clipping = Clipping.NONE,
        clip: Array | None = None,
    ) -> None:
        self._pass, self._setup, self._new_total = forward, setup, new_total
        self._clipping, self._clip = clipping, clip
        self._packed, self._simd = forward.packed, forward.packed.simd
        products = [product for product, _ in forward.operations.layers]
        n_weights = sum(product.n_inputs * product.n_outputs for product in products)
        self._depth = setup.batch_size * forward.buffers.n_planes  # Of a gradient's product.
        self._task_cost = max(n_weights * (self._depth + _UPDATE_COST) / _TASKS, _LEAST_COST)

    def tasks(self) -> list[list[KernelCall]]:
        """Return groups of calls of about equal cost."""
        tasks: list[list[KernelCall]] = []
        cost = self._task_cost
        for piece in self._pieces():
            if cost + piece.cost / 2 > self._task_cost:
                tasks.append([])
                cost = 0
            tasks[-1] += piece.calls
            cost += piece.cost
        return tasks

    def _pieces(self) -> Iterator[Piece]:
        operations, stages = self._pass.operations, self._pass.stages
        for embed in operations.front:
            if any(self._setup.factors_of(name).rate for name in embed.parameters.values()):
                yield self._block(embed, stages[0].deltas.block(0, embed.offset))
        for stage in stages:
            if stage.operation and stage.operation.parameter and stage.extra:
                yield self._summed(stage.operation.parameter, stage.extra)
        for number, (product, _) in enumerate(operations.layers):
            deltas = stages[number + 1].deltas
            if self._pass.sparse and number == 0:
                yield from self._sparse_weights(product, deltas)
            else:
                yield from self._weights(product.weights, stages[number], stages[number + 1])
            if product.bias:
                yield self._summed(product.bias, deltas)

    def _update_arguments(self, name: str, weights: Matrix) -> dict[str, Any]:
        settings = np.array([*self._setup.factors_of(name), weights.slot_stride], float)
        total = self._new_total(name)
        return {"weights": weights, "settings": settings, "clip": self._clip, "total": total}

    def _gradient(self, name: str) -> Matrix:
        """Return a buffer laid out like the parameter, with a spare row before it."""
        weights = self._packed.masters[name]
        return Matrix.row_major(self._simd, weights.n_rows + 1, weights.n_columns).block(1, 0)

    def _update(self, name: str, gradient: Matrix, row: int = 0, height: int = 0) -> KernelCall:
        arguments = self._update_arguments(name, self._packed.masters[name].block(row, 0, height))
        kernel = Update(self._setup.optimizer_of(name).formula(), self._clipping)
        return kernel(gradient=gradient.block(row, 0), **arguments)

    def _summed(self, name: str, rows: Matrix) -> Piece:
        gradient = self._gradient(name)
        calls = [ColumnSums()(source=rows, out=gradient), self._update(name, gradient)]
        return Piece(2 * self._setup.batch_size * gradient.row_stride, calls)

    def _block(self, embed: Embed, deltas: Matrix) -> Piece:
        block, names = embed.block, embed.parameters
        gradients = {own: self._gradient(name) for own, name in names.items()}
        arguments = {"deltas": deltas, **self._pass.block_arguments(embed)}
        cost = 60.0 * block.count
        if isinstance(block, Cosine):
            named = {f"{name}_gradient": gradient for name, gradient in gradients.items()}
            calls = [front.CosineGradient(block.size)(**arguments, **named)]
            cost *= block.waves
        elif isinstance(block, Ramps | Lookup):
            kernel = front.RampsGradient() if isinstance(block, Ramps) else front.LookupGradient()
            [gradient] = gradients.values()
            calls = [kernel(gradient=gradient, **arguments)]
        else:
            raise unknown_operation(block, "The processor engine")
        calls += [self._update(names[own], gradient) for own, gradient in gradients.items()]
        if isinstance(block, Ramps):
            calls.append(self._packed.heights_call(names["increments"]))
        size = sum(gradient.slot_stride for gradient in gradients.values())
        return Piece(cost * self._setup.batch_size + _UPDATE_COST * size, calls)

    def _sparse_weights(self, product: Product, deltas: Matrix) -> Iterator[Piece]:
        name, gradient = product.weights, self._gradient(product.weights)
        size = _even_size(product.n_inputs, product.n_inputs // 4, 1)
        for start in range(0, product.n_inputs, size):
            stop = min(start + size, product.n_inputs)
            add = SparseGradient()(deltas=deltas, gradient=gradient, start=start, stop=stop)
            yield Piece(self._task_cost, [add, self._update(name, gradient, start, stop - start)])

    def _piece_size(self, weights: Matrix, left: Matrix, method: Method) -> tuple[int, int]:
        """A piece's left operand stays in the second-level cache, and so do its weights."""
        simd, batch = self._simd, self._depth
        room = simd.target.operand_bytes
        most = min(room // simd.dtype.itemsize, int(self._task_cost / (batch + _UPDATE_COST)))
        if method is not Method.DENSE:
            strip, most_rows = strip_width(simd, left.is_bfloat16), _SKIPPING_ROWS
        else:
            strip, most_rows = simd.panel, room // (batch * left.slots.itemsize)
            most_rows = min(most_rows, most // min(strip, weights.n_columns))
        n_rows = _even_size(weights.n_rows, most_rows, simd.panel)
        return n_rows, _even_size(weights.n_columns, most // min(n_rows, weights.n_rows), strip)

    def _weights(self, name: str, below: Stage, above: Stage) -> Iterator[Piece]:
        weights, batch, buffers = self._packed.masters[name], self._depth, self._pass.buffers
        stage, left, right = below, below.result, above.deltas
        if name in self._packed.transposed:
            stage, left, right = above, right, left
        optimizer = self._setup.optimizer_of(name)
        changes = self._clipping is not Clipping.MEASURE and not isinstance(optimizer, Soap)
        copies = [copy for copy in self._pass.copies if copy.name == name and changes]
        rounded = next((copy.matrix for copy in copies if not copy.flipped), weights)
        method = self._pass.method(stage, batch, weights.n_columns, left.is_bfloat16)
        if stacked := buffers.n_planes > 1:
            method = Method.DENSE
        kernel = GradientProduct(method, optimizer.formula(), self._clipping, stacked)
        n_rows, n_columns = self._piece_size(weights, left, method)
        for row, height in cuts(weights.n_rows, n_rows):
            for column, width in cuts(weights.n_columns, n_columns):
                block = weights.block(row, column, height, width)
                learn = kernel(
                    left=left.block(0, row),
                    right=right.block(0, column),
                    plane_rows=buffers.n_rows,
                    rounded=rounded.block(row, column),
                    **self._update_arguments(name, block),
                )
                flips = [copy.refresh(block, row, column) for copy in copies if copy.flipped]
                yield Piece(height * width * (batch + _UPDATE_COST), [learn, *flips])
