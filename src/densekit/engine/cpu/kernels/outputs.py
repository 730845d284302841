"""Losses and links. Outputs are usually few, so here a vector's lanes are rows, not columns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import DOUBLE, INT64, Number, Pointer, transposed
from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.formulas.expression import Formula, trace
from densekit.formulas.functions import exp, log

_EXP, _LOG = trace(exp), trace(log)
_FEW_COLUMNS = 3  # Fewer are moved a value at a time, and more by transposing squares.


class _Columns:
    """One vector's worth of rows, kept in the workspace as a vector for each column."""

    def __init__(self, code: KernelCode, width: Number, number: int = 0) -> None:
        self._code, self._width = code, width
        room = (width + code.lanes) * code.lanes
        self._start = code.workspace.cast(code.real) + room * number

    def __getitem__(self, unit: Number) -> Number:
        return (self._start + unit * self._code.lanes).load()

    def __setitem__(self, unit: Number, values: Number) -> None:
        (self._start + unit * self._code.lanes).store(values)

    def read(self, rows_at: Callable[[Number], list[Pointer]]) -> None:
        """`rows_at` gives each row's address at a column."""
        code, width = self._code, self._width
        for few in code.either(width < _FEW_COLUMNS):
            for unit in code.range(0, width, 1 if few else code.lanes):
                if few:
                    self[unit] = Number.joined([row[0] for row in rows_at(unit)])
                    continue
                inside = (width - unit).first_lanes(code.lanes)
                for i, column in enumerate(transposed([row.load(inside) for row in rows_at(unit)])):
                    self[unit + i] = column

    def write(self, grid: Grid, row: Number) -> None:
        code, width = self._code, self._width
        for few in [False] if grid.is_bfloat16 else code.either(width < _FEW_COLUMNS):
            for unit in code.range(0, width, 1 if few else code.lanes):
                places = _rows_at(grid, row, unit)
                if few:
                    column = self[unit]
                    for i, place in enumerate(places):
                        place[0] = column.lane(i)
                    continue
                inside = (width - unit).first_lanes(code.lanes)
                rows = transposed([self[unit + i] for i in range(code.lanes)])
                for place, values in zip(places, rows, strict=True):
                    place.store(inside.choose(values, 0))

    def subtract_log_sum_exp(self) -> None:
        code = self._code
        largest, total = (code.variable(code.vector(value)) for value in (-math.inf, 0))
        for unit in code.range(0, self._width):
            largest.value = self[unit].at_least(largest.value)
        for unit in code.range(0, self._width):
            total.value += code.evaluate(_EXP, self[unit] - largest.value)[0]
        [log_total] = code.evaluate(_LOG, total.value)
        for unit in code.range(0, self._width):
            self[unit] = self[unit] - largest.value - log_total


def _rows_at(grid: Grid, row: Number, unit: Number) -> list[Pointer]:
    top = grid.at(row, unit)
    return [top + i * grid.panel for i in range(top.lanes)]


def _shifted(rows: list[Pointer], unit: Number) -> list[Pointer]:
    return [row + unit for row in rows]


@dataclass(frozen=True)
class _OnOutputs(Kernel):
    formula: Formula
    normalised: bool

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        return 2 * (int(arguments["outputs"].n_columns) + simd.lanes) * simd.target.vector_bytes

    def read(self, code: KernelCode, outputs: Grid, row: Number) -> _Columns:
        columns = _Columns(code, outputs.width)
        columns.read(partial(_rows_at, outputs, row))
        if self.normalised:
            columns.subtract_log_sum_exp()
        return columns


class ApplyLink(_OnOutputs):
    """Replaces raw outputs by predictions."""

    def emit(self, code: KernelCode, outputs: Grid) -> None:
        for row in code.rows(code.lanes):
            columns = self.read(code, outputs, row)
            for unit in code.range(0, outputs.width):
                [columns[unit]] = code.evaluate(self.formula, columns[unit])
            columns.write(outputs, row)


# Given the caller's rows, it returns a function from a column to a formula's inputs after z.
_Given = Callable[[list[Number]], Callable[[Number], list[Number]]]


class _Scoring(_OnOutputs):
    def score(
        self, code: KernelCode, outputs: Grid, deltas: Grid, losses: Pointer, given: _Given
    ) -> None:
        weights, width = code.binding.follow(IoBinding.WEIGHTS, code.real), outputs.width
        for row in code.rows(code.lanes):
            sources = [code.source_row(row + i) for i in range(code.lanes)]
            weight = code.variable(code.vector(1))
            with code.when(weights.is_set()):
                weight.value = Number.joined([weights[source] for source in sources])
            scale = weight.value * code.vector(code.step("loss_scale"))
            given_at, columns = given(sources), self.read(code, outputs, row)
            loss = code.variable(code.vector(0))
            for unit in code.range(0, width):
                value, slope = code.evaluate(self.formula, columns[unit], *given_at(unit))
                loss.value += value
                # A row of no weight must count for nothing, even if its loss overflows.
                columns[unit] = scale.equals(0).choose(0, slope * scale)
            columns.write(deltas, row)
            (losses + row).store(weight.value.equals(0).choose(0, loss.value * weight.value))


class Score(_Scoring):
    """Stores each row's weighted loss, and the objective's gradient with respect to the outputs."""

    def emit(
        self, code: KernelCode, outputs: Grid, deltas: Grid, losses: Pointer, settings: Pointer
    ) -> None:
        def given(sources: list[Number]) -> Callable[[Number], list[Number]]:
            y = _targets(code, sources, outputs.width)
            return lambda unit: [y[unit], code.vector(settings[unit])]

        self.score(code, outputs, deltas, losses, given)


class ScoreSlopes(_Scoring):
    """A Score for one row or column of the Jacobian, whose `size` targets a row has bound.

    `places` holds each column's position among those, as int64. `settings` holds the loss's
    setting, and then each column's length.
    """

    def emit(
        self,
        code: KernelCode,
        outputs: Grid,
        deltas: Grid,
        losses: Pointer,
        settings: Pointer,
        places: Pointer,
        size: Number,
    ) -> None:
        gradients = code.binding.follow(IoBinding.GRADIENTS, code.real)

        def given(sources: list[Number], unit: Number) -> list[Number]:
            first = gradients + places.cast(INT64)[unit]
            y = Number.joined([first[source * size] for source in sources])
            return [y, code.vector(settings[0]), code.vector(settings[unit + 1])]

        self.score(code, outputs, deltas, losses, lambda sources: partial(given, sources))


def _targets(code: KernelCode, sources: list[Number], width: Number) -> _Columns:
    """Read these rows of the targets. Class numbers become one-hot columns."""
    targets, y = code.binding.follow(IoBinding.TARGETS, code.real), _Columns(code, width, 1)
    for whole in code.either(code.binding[IoBinding.TARGET_WIDTH].equals(width)):
        if whole:
            y.read(partial(_shifted, [targets + source * width for source in sources]))
            continue
        classes = Number.joined([targets[source] for source in sources])
        for unit in code.range(0, width):
            y[unit] = classes.equals(code.vector(unit)).choose(code.vector(1), 0)
    return y


class SumLosses(Kernel):
    """Adds the batch's share of the objective to a float64 total."""

    def emit(self, code: KernelCode, losses: Pointer, total: Pointer) -> None:
        sums = code.variable(code.vector(0).to(DOUBLE))
        for row in code.range(0, code.n_rows, code.lanes):
            inside = (code.n_rows - row).first_lanes(code.lanes)
            sums.value += inside.choose((losses + row).load(), 0).to(DOUBLE)
        total.cast(DOUBLE)[0] += code.step("share") * code.step("loss_scale") * sums.value.total()


class SeedJacobian(Kernel):
    """Gives every row a one in the chosen column, and zeros elsewhere."""

    def emit(self, code: KernelCode, deltas: Grid, chosen: Number) -> None:
        for row in code.rows():
            for column in code.range(0, deltas.width, code.lanes):
                hot = (column - chosen).counting(code.lanes).equals(0)
                deltas.at(row, column).store(hot.choose(code.vector(1), 0))
