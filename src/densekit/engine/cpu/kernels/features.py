"""The kernels that compute features, in float64.

Their inputs are a (columns, rows) array, in which a category's codes are floats too. One call
computes several features of one kind. Each has a row of settings: its position in the outputs'
rows, which are `stride` long; the inputs' row for each column that it reads; then what its kind
needs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.compiler.values import DOUBLE, FLOAT, INT64, Number, Pointer
from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.formulas.expression import Formula
from densekit.spec.arrays import Array
from densekit.spec.features import Curve, Pair, slopes_of

_ABREAST = 8  # Searches run in turns, so that each goes on while the others wait for memory.
_NODE = 8  # The knots that a search compares at once.
_LARGEST_CODE = 2**31


class _Feature:
    """One feature's settings, and its columns and outputs in the block of rows."""

    def __init__(
        self, code: KernelCode, kernel: "FeatureKernel", settings: Pointer, stride: Number
    ) -> None:
        self._code, self._stride = code, stride
        first, n_rows = code.step("start"), code.binding[IoBinding.N_POSITIONS]
        inputs = code.binding.follow(IoBinding.INPUTS, DOUBLE) + first
        outputs = code.binding.follow(IoBinding.OUTPUTS, FLOAT if kernel.single else DOUBLE)
        position, *slots = (settings[i].to(INT64) for i in range(1 + kernel.n_columns))
        self.columns = [inputs + slot * n_rows for slot in slots]
        self.settings = settings + (1 + len(slots))
        self._outputs = outputs + (first * stride + position)

    def write(self, row: Number, value: Number) -> None:
        self._outputs[row * self._stride] = value.to(self._outputs.element)

    def vectors(self) -> Iterator[tuple[Number, list[Number]]]:
        """Yield a row, and each column's next values from there. Those past the end are zero."""
        for row in self._code.rows(_ABREAST):
            inside = (self._code.n_rows - row).first_lanes(_ABREAST)
            yield row, [(x + row).cast(DOUBLE, _ABREAST).load(inside) for x in self.columns]

    def write_vector(self, row: Number, values: Number) -> None:
        code, values = self._code, values.to(self._outputs.element)
        for is_last in code.either(code.n_rows - row < _ABREAST):
            # Lanes past the end go to the last row, and its own lane then overwrites them.
            for lane in reversed(range(_ABREAST)):
                own = (row + lane).at_most(code.n_rows - 1) if is_last else row + lane
                self.write(own, values.lane(lane))


@dataclass(frozen=True)
class FeatureKernel(Kernel):
    single: bool  # Whether the outputs are float32.
    n_columns: int

    def compute(self, code: KernelCode, feature: _Feature, tables: Pointer) -> None:
        raise NotImplementedError

    def emit(self, code: KernelCode, settings: Grid, tables: Pointer, stride: Number) -> None:
        for number in code.range(0, settings.height):
            own = settings.start + number * settings.row_stride
            self.compute(code, _Feature(code, self, own, stride), tables)


@dataclass(frozen=True)
class Scale(FeatureKernel):
    """The settings are the centre, the scale and the fill."""

    formula: Formula

    def compute(self, code: KernelCode, feature: _Feature, tables: Pointer) -> None:
        centre, scale, fill = (feature.settings[i] for i in range(3))
        for row, [x] in feature.vectors():
            [y] = code.evaluate(self.formula, (x - centre) / scale)
            feature.write_vector(row, x.equals(x).choose(y, fill))


def curve_table(curve: Curve | Pair) -> tuple[int, Array]:
    """Return the depth of a search tree of the knots, and the table that `Interpolate` reads.

    The table holds the tree's levels from the root down, each after its length; then every knot
    with its value and the slope after it. A level has every eighth knot of the level below.
    """
    depth = 1
    while _NODE**depth < len(curve.knots):
        depth += 1
    parts = []
    for level in reversed(range(depth)):
        knots = curve.knots[:: _NODE**level]
        padding = [np.nan] * (-len(knots) % _NODE)
        parts += [[len(knots) + len(padding)], knots, padding]
    pieces = np.array([curve.knots, curve.values, slopes_of(curve)]).T.ravel()
    return depth, np.concatenate([*parts, pieces])


@dataclass(frozen=True)
class Interpolate(FeatureKernel):
    """numpy.interp of a formula of the columns. A bisection's branches could not be predicted.

    The settings are where its `curve_table` starts, that tree's depth, the first and the last knot,
    and the fill.
    """

    formula: Formula

    def compute(self, code: KernelCode, feature: _Feature, tables: Pointer) -> None:
        start, depth = (feature.settings[i].to(INT64) for i in range(2))
        low, high, fill = (feature.settings[i] for i in range(2, 5))
        for row, operands in feature.vectors():
            [x] = code.evaluate(self.formula, *operands)
            inside = (x > low).choose(x, low).at_most(high)  # NaN too must find a knot.
            found, offset = [code.variable(0) for _ in range(_ABREAST)], code.variable(start)
            for _ in code.range(0, depth):
                level = tables.cast(DOUBLE, _NODE) + (offset.value + 1)
                for lane, place in enumerate(found):
                    first = place.value * _NODE
                    passed = (level + first).load() <= inside.lane(lane)
                    place.value = first + passed.packed().intrinsic("ctpop") - 1
                offset.value += 1 + level[-1].to(INT64)
            pieces = [tables + (offset.value + 3 * place.value) for place in found]
            knot, value, slope = (Number.joined([piece[i] for piece in pieces]) for i in range(3))
            y = value + slope * (inside - knot)
            feature.write_vector(row, (x - x).equals(0).choose(y, fill))


class Tabulate(FeatureKernel):
    """table[(Σ multiplier · code) mod length], which no code can take outside the table.

    The settings are where the table starts, its length and a multiplier for each column.
    """

    def compute(self, code: KernelCode, feature: _Feature, tables: Pointer) -> None:
        start, length, *multipliers = (
            feature.settings[i].to(INT64) for i in range(2 + self.n_columns)
        )
        for row in code.rows():
            cell = code.variable(0)
            for column, multiplier in zip(feature.columns, multipliers, strict=True):
                x = column[row]
                cell.value += (x > 0).choose(x, 0).at_most(_LARGEST_CODE).to(INT64) * multiplier
            with code.when((cell.value < 0) | (cell.value > length - 1)):
                cell.value %= length
            feature.write(row, tables[start + cell.value])
