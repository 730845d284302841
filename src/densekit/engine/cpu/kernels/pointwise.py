"""Element-wise passes: activations that are not fused into a product, scales and dropout."""

from collections.abc import Callable
from dataclasses import dataclass

from densekit.engine.cpu.compiler.values import INT32, Number, Pointer
from densekit.engine.cpu.kernel import Grid, Kernel, KernelCode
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
        salt: Number,
    ) -> None:
        # Whole panels go first. Their vectors are worked on abreast, which hides their latency.
        zero, width, whole = code.integer(0), out.width, out.width - out.width % code.panel
        for start, stop, lanes in (zero, whole, code.panel), (whole, width, code.lanes):
            offsets = range(0, lanes, code.lanes)
            for column in code.range(start, stop, lanes):
                inside = (width - column).first_lanes(lanes)
                learned = (parameter + column).cast(code.real, lanes).load()
                keep_at = _dropout(code, column, lanes, salt) if self.dropout else None
                for row in code.rows():
                    z = source.at(row, column).cast(code.real, lanes).load()
                    keep = keep_at(row) if keep_at else z.like(1)
                    results = code.evaluate(self.formula, z, learned, keep)
                    for grid, result in zip((out, slope, extra), results, strict=False):
                        kept = result if lanes == code.panel else inside.choose(result, 0)
                        for j, vector in zip(offsets, kept.split(code.lanes), strict=True):
                            (grid.at(row, column) + j).store(vector)


def _dropout(
    code: KernelCode, column: Number, lanes: int, salt: Number
) -> Callable[[Number], Number]:
    """Return code that gives a row's factors from `column`: 0 or 1 / (1 − rate)."""
    rate = code.step("dropout")
    threshold, kept = (rate * 2**24).to(INT32), (1 / (1 - rate)).to(code.real)
    seed = _scrambled((code.step("seed") + salt * 0x3C6EF372).to(INT32))
    units = _scrambled(column.counting(lanes) + seed)

    def factors(row: Number) -> Number:
        chance = _scrambled(units + row.to(INT32) * 0x61C88647) >> 8
        return (chance < threshold).choose(0, kept)

    return factors
