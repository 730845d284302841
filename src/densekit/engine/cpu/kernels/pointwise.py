"""Element-wise passes: activations that are not fused into a product, scales and dropout."""

from dataclasses import dataclass

from densekit.engine.cpu.kernel import Grid, Kernel, KernelCode
from densekit.engine.cpu.values import INT32, Number, Pointer
from densekit.formulas.expression import Formula


def _scrambled(x: Number) -> Number:
    """Hash 32-bit integers; the high bits are the good ones."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    return (x ^ (x >> 15)) * 0x735A2D97


@dataclass(frozen=True)
class Map(Kernel):
    """Stores the outputs of formula(source, parameter, keep) in out, slope and extra.

    Whether a unit drops out is a hash of the step's seed, `salt`, its row and its column.
    """

    formula: Formula
    dropout: bool = False

    def emit(
        self,
        code: KernelCode,
        source: Grid,
        parameter: Pointer,
        out: Grid,
        slope: Grid,
        extra: Grid,
        width: Number,
        salt: Number,
    ) -> None:
        keep = code.vector(1)
        for column in code.range(0, width, code.lanes):
            inside = (width - column).first_lanes(code.lanes)
            learned = (parameter + column).load()
            if self.dropout:
                rate = code.step("dropout")
                threshold, kept = (rate * 2**24).to(INT32), code.vector(1 / (1 - rate))
                seed = _scrambled((code.step("seed") + salt * 0x3C6EF372).to(INT32))
                units = _scrambled(column.counting(code.lanes) + seed)
            for row in code.rows():
                if self.dropout:
                    chance = _scrambled(units + row.to(INT32) * 0x61C88647) >> 8
                    keep = (chance < threshold).choose(0, kept)
                results = code.evaluate(self.formula, source.at(row, column).load(), learned, keep)
                for grid, result in zip((out, slope, extra), results, strict=False):
                    grid.at(row, column).store(inside.choose(result, 0))


@dataclass(frozen=True)
class Multiply(Kernel):
    """out = out · factor: the chain rule through an activation on the last layer."""

    def emit(self, code: KernelCode, factor: Grid, out: Grid, width: Number) -> None:
        for column in code.range(0, width, code.lanes):
            for row in code.rows():
                place = out.at(row, column)
                place.store(place.load() * factor.at(row, column).load())
