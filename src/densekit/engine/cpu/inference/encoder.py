"""Computes a record's features from a table's columns, for fitting and for prediction alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.inference.bags import Projector
from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels import features as kernels
from densekit.engine.cpu.loops import RowLoop
from densekit.engine.cpu.memory import Matrix
from densekit.formulas.expression import trace
from densekit.spec import features as spec
from densekit.spec.arrays import Array
from densekit.spec.features import Cross, Curve, Feature, Pair, Projected, columns_read
from densekit.spec.schema import level_codes

_STACKED_VALUES = 2**16  # The columns are copied side by side this many values at a time,
_LEAST_STACKED_ROWS = 512  # but in pieces long enough to repay Python's work on each.
_KERNEL_ROWS = 256  # The outputs' cache lines for these rows stay in the first-level cache.
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SAME, _ZERO = trace(lambda x: x), trace(lambda _: 0.0)


class Encoder:
    """Turns the columns that a schema read into a network's inputs. It is safe across threads.

    `columns` always follows the schema.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self._width = len(features)
        self._features = {n: f for n, f in enumerate(features) if not isinstance(f, Projected)}
        self._projectors = [
            (column, Projector(projection), np.array(pairs).T.copy())
            for (column, projection), pairs in spec.projection_groups(features).items()
        ]
        self._places = sorted({p for each in self._features.values() for p in columns_read(each)})
        self._calls: dict[np.dtype[Any], list[KernelCall]] = {}
        self._idle: dict[np.dtype[Any], list[RowLoop]] = {_FLOAT32: [], _FLOAT64: []}

    def __call__(self, columns: Sequence[Any], rows: range, dtype: np.dtype[Any]) -> Array:
        """Return (len(rows), features) for consecutive rows."""
        out = np.empty((len(rows), self._width), dtype)
        self.fill(out, columns, rows.start)
        return out

    def fill(self, out: Array, columns: Sequence[Any], first: int = 0) -> None:
        """Write the inputs of len(out) rows, from row `first` on."""
        if out.shape[1:] != (self._width,) or not out.flags.carray:
            raise ValueError("The array to fill must be contiguous, with a column per feature.")
        size = max(_STACKED_VALUES // max(len(self._places), 1), _LEAST_STACKED_ROWS)
        for start in range(0, len(out), size):
            part = out[start : start + size]
            rows = slice(first + start, first + start + len(part))
            values = [level_codes(columns[place])[rows] for place in self._places]
            self._run(np.array(values, _FLOAT64).reshape(len(values), len(part)), part)
            for place, projector, (positions, components) in self._projectors:
                part[:, positions] = projector(columns[place][rows])[:, components]

    def one_row(self, values: Sequence[Any], dtype: np.dtype[Any]) -> Array:
        """Return (1, features) for a row of numbers, codes and `TextCell`s, one per column."""
        out = np.empty((1, self._width), dtype)
        for place, projector, (positions, components) in self._projectors:
            out[0, positions] = projector.of_texts([values[place].text])[0, components]
        self._run(np.fromiter(map(values.__getitem__, self._places), _FLOAT64), out)
        return out

    def _run(self, stacked: Array, out: Array) -> None:
        idle = self._idle[out.dtype]
        try:
            loop = idle.pop()
        except IndexError:
            simd = Simd(current_target(), _FLOAT64)
            if out.dtype not in self._calls:
                self._calls[out.dtype] = self._plan(simd, out.dtype == _FLOAT32)
            loop = RowLoop(simd, [], self._calls[out.dtype], _KERNEL_ROWS)
        loop.run(stacked, out, 0, len(out))
        idle.append(loop)

    def _plan(self, simd: Simd, single: bool) -> list[KernelCall]:
        """Features of one kind share a call, so the plan is short however wide the table is."""
        slots = {place: slot for slot, place in enumerate(self._places)}
        groups: dict[kernels.FeatureKernel, _Group] = {}
        for position, feature in self._features.items():
            kernel, settings, table = _lowered(feature, single)
            own = [position, *(slots[place] for place in columns_read(feature))]
            groups.setdefault(kernel, _Group()).add(own, settings, table)
        return [group.call(kernel, simd, self._width) for kernel, group in groups.items()]


@dataclass
class _Group:
    """The arguments of one kernel, gathered feature by feature."""

    settings: list[list[float]] = field(default_factory=list)
    tables: list[Array] = field(default_factory=list)
    n_values: int = 0

    def add(self, places: Sequence[int], settings: list[float], table: Array | None) -> None:
        if table is not None:
            settings = [self.n_values, *settings]
            self.tables.append(table)
            self.n_values += len(table)
        self.settings.append([*places, *settings])

    def call(self, kernel: kernels.FeatureKernel, simd: Simd, stride: int) -> KernelCall:
        settings = Matrix.unpadded(simd, np.array(self.settings, _FLOAT64))
        tables = np.concatenate(self.tables, dtype=_FLOAT64) if self.tables else None
        return kernel(settings=settings, tables=tables, stride=stride)


def _lowered(
    feature: spec.Scaled | spec.Missing | Curve | Pair | spec.PerLevel | Cross, single: bool
) -> tuple[kernels.FeatureKernel, list[float], Array | None]:
    """Return a feature's kernel, its settings but for its table's start, and any table."""
    n_columns = len(columns_read(feature))
    match feature:
        case spec.Scaled(formula=formula):
            settings = [feature.centre, feature.scale, feature.fill]
            return kernels.Scale(single, 1, formula), settings, None
        case spec.Missing():
            return kernels.Scale(single, 1, _ZERO), [0, 1, 1], None
        case Curve(knots=knots) | Pair(knots=knots):
            kernel = kernels.Interpolate(single, n_columns, getattr(feature, "formula", _SAME))
            depth, table = kernels.curve_table(feature)
            return kernel, [depth, knots[0], knots[-1], feature.fill], table
        case spec.PerLevel(values=values) | Cross(values=values):
            multipliers = getattr(feature, "multipliers", [1])
            return kernels.Tabulate(single, n_columns), [len(values), *multipliers], values


def cross_cells(cross: Cross, columns: Any) -> Array:
    """Return each row's position in the cross's values."""
    keys = (columns[c] * np.int64(m) for c, m in zip(cross.columns, cross.multipliers, strict=True))
    return np.asarray(sum(keys) % len(cross.values))


def pair_values(pair: Pair, columns: Any) -> Array:
    return Encoder([pair])(columns, range(len(columns[pair.columns[0]])), _FLOAT64)[:, 0]
