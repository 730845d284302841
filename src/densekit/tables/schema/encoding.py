"""Computes a record's features from a table's columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from densekit.formulas.arrays import compute
from densekit.formulas.expression import Formula
from densekit.spec.arrays import Array
from densekit.spec.features import Cross, Feature, Missing, Pair, PerLevel, Scaled, columns_read

Interpolate = Callable[[Array, Array, Array], Array]

_BLOCK_VALUES = 2**17  # Temporaries of this size stay in the cache.
_LEAST_BLOCK_ROWS = 512


class Encoder:
    """Turns the columns that a schema read into a network's inputs."""

    def __init__(self, features: Sequence[Feature], interpolate: Interpolate = np.interp) -> None:
        self._interpolate = interpolate
        self._n_features = len(features)
        # Features that share a formula are computed together, which matters for a single row.
        groups: dict[Formula, list[tuple[int, Scaled]]] = {}
        self._others: list[tuple[int, Feature]] = []
        for position, feature in enumerate(features):
            if isinstance(feature, Scaled):
                groups.setdefault(feature.formula, []).append((position, feature))
            else:
                self._others.append((position, feature))
        self._groups = [_ScaledGroup(formula, members) for formula, members in groups.items()]

    def __call__(self, columns: Sequence[Any], rows: range, dtype: np.dtype[Any]) -> Array:
        """Return (len(rows), features) for consecutive rows; `columns` follows the schema."""
        out = np.empty((len(rows), self._n_features), dtype)
        self.fill(out, columns, rows.start)
        return out

    def fill(self, out: Array, columns: Sequence[Any], first: int = 0) -> None:
        """Write the inputs of len(out) rows, from row `first` on."""
        rows, dtype = range(first, first + len(out)), out.dtype
        size = max(_BLOCK_VALUES // self._n_features, _LEAST_BLOCK_ROWS)
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            chosen = slice(part.start, part.stop)
            block = np.empty((self._n_features, len(part)), dtype)
            for group in self._groups:
                block[group.positions] = group.values(columns, chosen)
            for position, feature in self._others:
                own = {place: columns[place][chosen] for place in columns_read(feature)}
                block[position] = _values(feature, own, self._interpolate)
            out[start : start + size] = block.T


class _ScaledGroup:
    def __init__(self, formula: Formula, members: list[tuple[int, Scaled]]) -> None:
        self.positions = np.array([position for position, _ in members])
        self._formula = formula
        self._columns = [feature.column for _, feature in members]
        settings = np.array([(f.centre, f.scale, f.fill) for _, f in members])
        self._centres, self._scales, self._fills = settings.T[:, :, None]

    def values(self, columns: Sequence[Any], rows: slice) -> Array:
        x = np.array([columns[column][rows] for column in self._columns], np.float64)
        # Centre in float64: near 1e9, float32 steps are 64 apart.
        [result] = compute(self._formula, (x - self._centres) / self._scales)
        np.copyto(result, self._fills, where=np.isnan(x))
        return result


def cross_cells(cross: Cross, columns: Any) -> Array:
    keys = (columns[c] * np.int64(m) for c, m in zip(cross.columns, cross.multipliers, strict=True))
    return np.asarray(sum(keys) % len(cross.values))


def pair_values(pair: Pair, columns: Any) -> Array:
    with np.errstate(all="ignore"):
        [x] = compute(pair.formula, *(columns[place] for place in pair.columns))
    return np.where(np.isfinite(x), np.interp(x, pair.knots, pair.values), pair.fill)


def _values(feature: Any, columns: dict[int, Array], interpolate: Interpolate) -> Array:
    if isinstance(feature, Cross):
        return feature.values[cross_cells(feature, columns)]
    if isinstance(feature, Pair):
        return pair_values(feature, columns)
    x = columns[feature.column]
    if isinstance(feature, PerLevel):
        return feature.values[x]
    missing: Array = np.isnan(x)
    if isinstance(feature, Missing):
        return missing
    result = interpolate(x, feature.knots, feature.values)
    result[missing] = feature.fill
    return result
