"""Applying an optimiser's formula, and the sums over a batch that feed it."""

from dataclasses import dataclass
from enum import Enum, auto

from densekit.engine.cpu.compiler.code import Variable
from densekit.engine.cpu.compiler.values import DOUBLE, INT64, Number, Pointer
from densekit.engine.cpu.kernel import Grid, Kernel, KernelCode
from densekit.formulas.expression import Formula
from densekit.formulas.optimizers import N_COEFFICIENTS


class Clipping(Enum):
    """A clipped step goes over the parameters twice, so that no gradient has to be stored."""

    NONE = auto()
    MEASURE = auto()  # Changes nothing, and reports the sum of the gradient's squares.
    APPLY = auto()  # Updates by the gradient times a factor.


class Updater:
    """Emits the update of one vector of weights. Their state lies whole slots further on.

    `settings` holds the parameter's `Factors` and then its slot stride, in float64. `clip` holds
    the factor of `Clipping.APPLY`.
    """

    def __init__(
        self,
        code: KernelCode,
        update: Formula,
        clipping: Clipping,
        settings: Pointer,
        clip: Pointer,
    ) -> None:
        rate, decay, l2, slot_stride = (settings.cast(DOUBLE)[i] for i in range(4))
        self._code, self._update = code, update
        self.slots = [slot_stride.to(INT64) * slot for slot in range(len(update.outputs))]
        self._l2 = code.step("l2") * l2
        scalars = [code.step("rate") * rate, code.step("decay") * decay, self._l2]
        scalars += [code.step("coefficients", i) for i in range(N_COEFFICIENTS)]
        self._scalars = [code.vector(scalar) for scalar in scalars]
        self._measures = clipping is Clipping.MEASURE
        self._factor = code.vector(clip.cast(DOUBLE)[0]) if clipping is Clipping.APPLY else None
        if self._factor:  # The penalty's gradient is clipped with the rest.
            self._scalars[2] *= self._factor
        # The square of a gradient that needs clipping may overflow float32.
        self._squares = code.variable(code.vector(0).to(DOUBLE if self._measures else code.real))

    def apply(self, place: Pointer, gradient: Number) -> Number:
        """Store the new weights and state, and return the weights."""
        weight, *state = ((place + slot).load() for slot in self.slots)
        if self._measures:
            whole = (gradient + self._scalars[2] * weight).to(DOUBLE)
            self._squares.value = whole.multiply_add(whole, self._squares.value)
            return weight
        if self._factor:
            gradient *= self._factor
        self._squares.value = weight.multiply_add(weight, self._squares.value)
        results = self._code.evaluate(self._update, weight, gradient, *self._scalars, *state)
        for slot, result in zip(self.slots, results, strict=True):
            (place + slot).store(result)
        return results[0]

    def report(self, total: Pointer) -> None:
        """Add the L2 penalty of the weights, as they were, to a float64 total, or store squares."""
        if self._measures:
            total.cast(DOUBLE)[0] = self._squares.value.total()
            return
        with self._code.when(self._l2 > 0):
            penalty = 0.5 * self._l2 * self._squares.value.to(DOUBLE).total()
            total.cast(DOUBLE)[0] += self._code.step("share") * penalty


@dataclass(frozen=True)
class Update(Kernel):
    """Updates row-major weights from a gradient buffer, and clears the buffer."""

    update: Formula
    clipping: Clipping

    def emit(
        self,
        code: KernelCode,
        weights: Grid,
        gradient: Pointer,
        settings: Pointer,
        clip: Pointer,
        total: Pointer,
    ) -> None:
        updater = Updater(code, self.update, self.clipping, settings, clip)
        for i in code.range(0, weights.height * weights.row_stride, code.lanes):
            updater.apply(weights.start + i, (gradient + i).load())
            (gradient + i).store(code.vector(0))
        updater.report(total)


class ClipFactor(Kernel):
    """clip[0] = min(1, clip[1] / the gradient's norm), from the addresses of its parts' squares."""

    def emit(self, code: KernelCode, parts: Pointer, n_parts: Number, clip: Pointer) -> None:
        squares, clip = code.variable(code.integer(0).to(DOUBLE)), clip.cast(DOUBLE)
        for part in code.range(0, n_parts):
            squares.value += parts.follow(part, DOUBLE)[0]
        clip[0] = (clip[1] / squares.value.intrinsic("sqrt")).at_most(1)


class ColumnSums(Kernel):
    """out = the sum of the batch's rows."""

    def emit(self, code: KernelCode, source: Grid, out: Pointer) -> None:
        columns = range(0, code.panel, code.lanes)
        for left_edge in code.range(0, source.width, code.panel):
            top = source.at(0, left_edge)
            # Even and odd rows have their own sums, which hides the adder's latency.
            sums = [[code.variable(code.vector(0)) for _ in columns] for _ in range(2)]

            def add(row: Number, totals: list[Variable], top: Pointer = top) -> None:
                for j, total in zip(columns, totals, strict=True):
                    total.value += (top + source.row_stride * row + j).load()

            for row in code.range(1, code.n_rows, 2):
                add(row - 1, sums[0])
                add(row, sums[1])
            with code.when((code.n_rows % 2).equals(1)):
                add(code.n_rows - 1, sums[0])
            for j, even, odd in zip(columns, *sums, strict=True):
                with code.when(left_edge + j < source.width):
                    (out + left_edge + j).store(even.value + odd.value)
