"""Losses and links. Outputs are usually few, so here a vector's lanes are rows, not columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from densekit.engine.cpu.kernel import Double, Feed, Frame, Grid, Kernel
from densekit.engine.cpu.target import Machine
from densekit.engine.cpu.values import DOUBLE, Number, Pointer
from densekit.formulas.expression import Formula, trace
from densekit.formulas.functions import exp, log

_EXP, _LOG = trace(exp), trace(log)


class _Outputs:
    """One vector's worth of rows of a panelled matrix, read a column at a time."""

    def __init__(
        self,
        frame: Frame,
        grid: Grid,
        row: Number,
        width: Number,
        normalised: bool,
    ) -> None:
        self._frame, self._grid, self._row, self._normalised = frame, grid, row, normalised
        if not normalised:
            return
        self._columns = frame.workspace.cast(frame.real)
        largest = frame.variable(frame.vector(-math.inf))
        for unit in frame.range(0, width):
            z = self._raw(unit)
            (self._columns + unit * frame.lanes).store(z)
            largest.value = z.at_least(largest.value)
        self._largest = largest.value
        total = frame.variable(frame.vector(0))
        for unit in frame.range(0, width):
            total.value += frame.evaluate(_EXP, self._shifted(unit))[0]
        self._log_total = frame.evaluate(_LOG, total.value)[0]

    def _raw(self, unit: Number) -> Number:
        top = self._grid.at(self._row, unit)
        return Number.joined([top[i * self._frame.panel] for i in range(self._frame.lanes)])

    def _shifted(self, unit: Number) -> Number:
        return (self._columns + unit * self._frame.lanes).load() - self._largest

    def column(self, unit: Number) -> Number:
        return self._shifted(unit) - self._log_total if self._normalised else self._raw(unit)


def _store_column(frame: Frame, top: Pointer, values: Number) -> None:
    for i in range(frame.lanes):
        top[i * frame.panel] = values.lane(i)


@dataclass(frozen=True)
class _OnOutputs(Kernel):
    formula: Formula
    normalised: bool

    def workspace_bytes(self, machine: Machine, arguments: Mapping[str, Any], n_rows: int) -> int:
        return int(arguments["width"]) * machine.target.vector_bytes


@dataclass(frozen=True)
class ApplyLink(_OnOutputs):
    """Replaces raw outputs by predictions."""

    def emit(self, frame: Frame, outputs: Grid, width: Number) -> None:
        for row in frame.rows(frame.lanes):
            raw = _Outputs(frame, outputs, row, width, self.normalised)
            for unit in frame.range(0, width):
                [linked] = frame.evaluate(self.formula, raw.column(unit))
                _store_column(frame, outputs.at(row, unit), linked)


@dataclass(frozen=True)
class Score(_OnOutputs):
    """Stores each row's weighted loss, and the objective's gradient with respect to the outputs."""

    def emit(
        self,
        frame: Frame,
        outputs: Grid,
        deltas: Grid,
        losses: Pointer,
        width: Number,
        setting: Double,
    ) -> None:
        targets, weights = (
            frame.feed.follow(word, frame.real) for word in (Feed.TARGETS, Feed.WEIGHTS)
        )
        target_width = frame.feed[Feed.TARGET_WIDTH]
        for row in frame.rows(frame.lanes):
            sources = [frame.source_row(row + i) for i in range(frame.lanes)]
            weight = frame.variable(frame.vector(1))
            with frame.when(weights.is_set()):
                weight.value = Number.joined([weights[source] for source in sources])
            rows = [targets + source * target_width for source in sources]
            first = Number.joined([target[0] for target in rows])
            scale = weight.value * frame.vector(frame.step("loss_scale"))
            raw = _Outputs(frame, outputs, row, width, self.normalised)
            loss = frame.variable(frame.vector(0))
            for unit in frame.range(0, width):
                y = frame.variable(first.equals(frame.vector(unit)).choose(frame.vector(1), 0))
                with frame.when(target_width.equals(width)):
                    y.value = Number.joined([target[unit] for target in rows])
                z = raw.column(unit)
                value, slope = frame.evaluate(self.formula, z, y.value, frame.vector(setting))
                loss.value += value
                # A row of no weight must count for nothing, even if its loss overflows.
                _store_column(frame, deltas.at(row, unit), scale.equals(0).choose(0, slope * scale))
            (losses + row).store(weight.value.equals(0).choose(0, loss.value * weight.value))


@dataclass(frozen=True)
class SumLosses(Kernel):
    """Adds the batch's share of the objective to a float64 total."""

    def emit(self, frame: Frame, losses: Pointer, total: Pointer) -> None:
        sums = frame.variable(frame.vector(0).to(DOUBLE))
        for row in frame.range(0, frame.n_rows, frame.lanes):
            inside = (frame.n_rows - row).first_lanes(frame.lanes)
            sums.value += inside.choose((losses + row).load(), 0).to(DOUBLE)
        total.cast(DOUBLE)[0] += frame.step("share") * frame.step("loss_scale") * sums.value.total()


@dataclass(frozen=True)
class SeedJacobian(Kernel):
    """Gives every row the gradient of one chosen output."""

    def emit(self, frame: Frame, deltas: Grid, width: Number, chosen: Number) -> None:
        for row in frame.rows():
            for column in frame.range(0, width, frame.lanes):
                hot = (column - chosen).counting(frame.lanes).equals(0)
                deltas.at(row, column).store(hot.choose(frame.vector(1), 0))
