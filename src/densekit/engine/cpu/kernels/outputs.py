"""Losses and links. Outputs are usually few, so here a vector's lanes are rows, not columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from densekit.engine.cpu.kernel import Double, Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.target import Simd
from densekit.engine.cpu.values import DOUBLE, Number, Pointer
from densekit.formulas.expression import Formula, trace
from densekit.formulas.functions import exp, log

_EXP, _LOG = trace(exp), trace(log)


class _Outputs:
    """One vector's worth of rows of a panelled matrix, read a column at a time."""

    def __init__(
        self,
        code: KernelCode,
        grid: Grid,
        row: Number,
        width: Number,
        normalised: bool,
    ) -> None:
        self._code, self._grid, self._row, self._normalised = code, grid, row, normalised
        if not normalised:
            return
        self._columns = code.workspace.cast(code.real)
        largest = code.variable(code.vector(-math.inf))
        for unit in code.range(0, width):
            z = self._raw(unit)
            (self._columns + unit * code.lanes).store(z)
            largest.value = z.at_least(largest.value)
        self._largest = largest.value
        total = code.variable(code.vector(0))
        for unit in code.range(0, width):
            total.value += code.evaluate(_EXP, self._shifted(unit))[0]
        self._log_total = code.evaluate(_LOG, total.value)[0]

    def _raw(self, unit: Number) -> Number:
        top = self._grid.at(self._row, unit)
        return Number.joined([top[i * self._code.panel] for i in range(self._code.lanes)])

    def _shifted(self, unit: Number) -> Number:
        return (self._columns + unit * self._code.lanes).load() - self._largest

    def column(self, unit: Number) -> Number:
        return self._shifted(unit) - self._log_total if self._normalised else self._raw(unit)


def _store_column(code: KernelCode, top: Pointer, values: Number) -> None:
    for i in range(code.lanes):
        top[i * code.panel] = values.lane(i)


@dataclass(frozen=True)
class _OnOutputs(Kernel):
    formula: Formula
    normalised: bool

    def workspace_bytes(self, simd: Simd, arguments: Mapping[str, Any], n_rows: int) -> int:
        return int(arguments["width"]) * simd.target.vector_bytes


@dataclass(frozen=True)
class ApplyLink(_OnOutputs):
    """Replaces raw outputs by predictions."""

    def emit(self, code: KernelCode, outputs: Grid, width: Number) -> None:
        for row in code.rows(code.lanes):
            raw = _Outputs(code, outputs, row, width, self.normalised)
            for unit in code.range(0, width):
                [linked] = code.evaluate(self.formula, raw.column(unit))
                _store_column(code, outputs.at(row, unit), linked)


@dataclass(frozen=True)
class Score(_OnOutputs):
    """Stores each row's weighted loss, and the objective's gradient with respect to the outputs."""

    def emit(
        self,
        code: KernelCode,
        outputs: Grid,
        deltas: Grid,
        losses: Pointer,
        width: Number,
        setting: Double,
    ) -> None:
        targets, weights = (
            code.binding.follow(word, code.real) for word in (IoBinding.TARGETS, IoBinding.WEIGHTS)
        )
        target_width = code.binding[IoBinding.TARGET_WIDTH]
        for row in code.rows(code.lanes):
            sources = [code.source_row(row + i) for i in range(code.lanes)]
            weight = code.variable(code.vector(1))
            with code.when(weights.is_set()):
                weight.value = Number.joined([weights[source] for source in sources])
            rows = [targets + source * target_width for source in sources]
            first = Number.joined([target[0] for target in rows])
            scale = weight.value * code.vector(code.step("loss_scale"))
            raw = _Outputs(code, outputs, row, width, self.normalised)
            loss = code.variable(code.vector(0))
            for unit in code.range(0, width):
                y = code.variable(first.equals(code.vector(unit)).choose(code.vector(1), 0))
                with code.when(target_width.equals(width)):
                    y.value = Number.joined([target[unit] for target in rows])
                z = raw.column(unit)
                value, slope = code.evaluate(self.formula, z, y.value, code.vector(setting))
                loss.value += value
                # A row of no weight must count for nothing, even if its loss overflows.
                _store_column(code, deltas.at(row, unit), scale.equals(0).choose(0, slope * scale))
            (losses + row).store(weight.value.equals(0).choose(0, loss.value * weight.value))


@dataclass(frozen=True)
class SumLosses(Kernel):
    """Adds the batch's share of the objective to a float64 total."""

    def emit(self, code: KernelCode, losses: Pointer, total: Pointer) -> None:
        sums = code.variable(code.vector(0).to(DOUBLE))
        for row in code.range(0, code.n_rows, code.lanes):
            inside = (code.n_rows - row).first_lanes(code.lanes)
            sums.value += inside.choose((losses + row).load(), 0).to(DOUBLE)
        total.cast(DOUBLE)[0] += code.step("share") * code.step("loss_scale") * sums.value.total()


@dataclass(frozen=True)
class SeedJacobian(Kernel):
    """Gives every row the gradient of one chosen output."""

    def emit(self, code: KernelCode, deltas: Grid, width: Number, chosen: Number) -> None:
        for row in code.rows():
            for column in code.range(0, width, code.lanes):
                hot = (column - chosen).counting(code.lanes).equals(0)
                deltas.at(row, column).store(hot.choose(code.vector(1), 0))
