"""The blocks of a network's front, and their gradients. All matrices here are row-major.

A block may store up to a vector past its own columns: the blocks run from left to right, so the
next one overwrites that, and each row ends in a spare vector.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from densekit.engine.cpu.compiler.values import INT64, Number, Pointer
from densekit.engine.cpu.kernel import Grid, Kernel, KernelCode
from densekit.formulas.expression import Formula
from densekit.spec.operations import WAVE, WAVE_AND_SLOPES

_SHORT = 4  # Lanes for an embedding's few values.


def _at(grid: Grid, row: Number | int, column: Number | int, lanes: int = 0) -> Pointer:
    return (grid.start + grid.row_stride * row + column).cast(grid.start.element, lanes)


def _clipped(x: Number, highest: Number) -> Number:
    """Clip to [0, highest]. NaN gives 0, so that an index made from it is safe."""
    return (x > 0).choose(x, 0).at_most(highest.to(x.element))


def _short_vectors(code: KernelCode, size: Number) -> Iterator[tuple[Number, Number]]:
    for k in code.range(0, size, _SHORT):
        yield k, (size - k).first_lanes(_SHORT)


class CopyColumns(Kernel):
    def emit(self, code: KernelCode, inputs: Grid, out: Grid) -> None:
        for row in code.rows():
            for j in code.range(0, inputs.width, code.lanes):
                _at(out, row, j).store(_at(inputs, row, j).load())


@dataclass(frozen=True)
class CosineForward(Kernel):
    size: int
    wave: Formula = WAVE

    def emit(
        self, code: KernelCode, inputs: Grid, out: Grid, frequency: Grid, phase: Grid, mix: Grid
    ) -> None:
        waves, count = frequency.height, frequency.width
        # The last vector goes first, since what it stores past column `count` is another output's.
        last = (count - 1) // code.lanes * code.lanes
        for back in code.range(0, count, code.lanes):
            j = last - back
            for row in code.rows():
                x = _at(inputs, row, j).load()
                sums = [code.variable(code.vector(0)) for _ in range(self.size)]
                for w in code.range(0, waves):
                    [wave] = code.evaluate(
                        self.wave, x, _at(frequency, w, j).load(), _at(phase, w, j).load()
                    )
                    for k, total in enumerate(sums):
                        total.value += wave * _at(mix, w * self.size + k, j).load()
                for k, total in enumerate(sums):
                    _at(out, row, count * k + j).store(total.value)


@dataclass(frozen=True)
class CosineGradient(Kernel):
    size: int
    wave_and_slopes: Formula = WAVE_AND_SLOPES

    def emit(
        self,
        code: KernelCode,
        inputs: Grid,
        deltas: Grid,
        frequency: Grid,
        phase: Grid,
        mix: Grid,
        frequency_gradient: Grid,
        phase_gradient: Grid,
        mix_gradient: Grid,
    ) -> None:
        waves, count = frequency.height, frequency.width
        for j in code.range(0, count, code.lanes):
            inside = (count - j).first_lanes(code.lanes)
            for w in code.range(0, waves):
                settings = _at(frequency, w, j).load(), _at(phase, w, j).load()
                places = [_at(frequency_gradient, w, j), _at(phase_gradient, w, j)]
                places += [_at(mix_gradient, w * self.size + k, j) for k in range(self.size)]
                sums = [code.variable(code.vector(0)) for _ in places]
                for row in code.rows():
                    wave, *slopes = code.evaluate(
                        self.wave_and_slopes, _at(inputs, row, j).load(), *settings
                    )
                    upstream = code.vector(0)
                    for k, total in enumerate(sums[2:]):
                        delta = _at(deltas, row, count * k + j).load()
                        total.value += delta * wave
                        upstream += delta * _at(mix, w * self.size + k, j).load()
                    for total, slope in zip(sums, slopes, strict=False):
                        total.value += upstream * slope
                for place, total in zip(places, sums, strict=True):
                    place.store(inside.choose(total.value, 0))


def _piece(x: Number, pieces: Number) -> tuple[Number, Number]:
    """Return the piece that x is in, and how far along it."""
    position = _clipped(x * pieces.to(x.element), pieces)
    piece = position.to(INT64).at_most(pieces - 1)
    return piece, position - piece.to(x.element)


class RampHeights(Kernel):
    """heights[p] = the sum of the increments before piece p."""

    def emit(self, code: KernelCode, increments: Grid, heights: Grid) -> None:
        for p in code.range(1, heights.height):
            for j in code.range(0, heights.width, code.lanes):
                base, rise = (_at(grid, p - 1, j).load() for grid in (heights, increments))
                _at(heights, p, j).store(base + rise)


class RampsForward(Kernel):
    def emit(
        self, code: KernelCode, inputs: Grid, out: Grid, increments: Grid, heights: Grid
    ) -> None:
        count, pieces, size = inputs.width, increments.height, increments.width // inputs.width
        for j in code.range(0, count):
            for k, _ in _short_vectors(code, size):
                column = j * size + k
                for row in code.rows():
                    piece, along = _piece(_at(inputs, row, j)[0], pieces)
                    rise = _at(increments, piece, column, _SHORT).load()
                    base = _at(heights, piece, column, _SHORT).load()
                    _at(out, row, column).store(rise * along + base)


class RampsGradient(Kernel):
    """Finds the gradient of each knot's height, then sums those from the top down.

    Row p of `gradient` is the knot that ends piece p, so there must be a spare row before it.
    """

    def emit(self, code: KernelCode, inputs: Grid, deltas: Grid, gradient: Grid) -> None:
        count, pieces, size = inputs.width, gradient.height, gradient.width // inputs.width
        for j in code.range(0, count):
            for k, inside in _short_vectors(code, size):
                column = j * size + k
                for row in code.rows():
                    piece, along = _piece(_at(inputs, row, j)[0], pieces)
                    delta = inside.choose(_at(deltas, row, column, _SHORT).load(), 0)
                    _at(gradient, piece, column, _SHORT).add(delta * along)
                    _at(gradient, piece - 1, column, _SHORT).add(delta * (1 - along))
        for back in code.range(1, pieces):
            for j in code.range(0, count * size, code.lanes):
                _at(gradient, pieces - 1 - back, j).add(_at(gradient, pieces - back, j).load())


def _level(inputs: Grid, row: Number, levels: Number) -> Number:
    return _clipped(_at(inputs, row, 0)[0], levels).to(INT64).at_most(levels - 1)


class LookupForward(Kernel):
    def emit(self, code: KernelCode, inputs: Grid, out: Grid, table: Grid) -> None:
        for row in code.rows():
            level = _level(inputs, row, table.height)
            for k in code.range(0, table.width, code.lanes):
                _at(out, row, k).store(_at(table, level, k).load())


class LookupGradient(Kernel):
    def emit(self, code: KernelCode, inputs: Grid, deltas: Grid, gradient: Grid) -> None:
        for k in code.range(0, gradient.width, code.lanes):
            inside = (gradient.width - k).first_lanes(code.lanes)
            for row in code.rows():
                delta = inside.choose(_at(deltas, row, k).load(), 0)
                _at(gradient, _level(inputs, row, gradient.height), k).add(delta)
