"""How new rows differ from those of training, by the marginals that a tabular model saves."""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.details import Marginal
from densekit.spec.record import Record
from densekit.spec.schema import FIRST_LEVEL_CODE, Kind, level_codes
from densekit.tables import Columns

_N_BINS = 10
_RARE_LEVEL = 0.02  # Levels with a smaller share of training's rows share one bin.
_LEAST_SHARE = 0.001  # Of a bin, so that an empty one gives a finite index.
_ROUNDING = 1e-9
_TAIL, _UNIT_FACTOR = 0.05, 10  # See `_Bounds`.
# Over the root of the rows: four standard errors of a share. Chance explains no new fraction.
_NOISE = np.array([[2], [2], [2], [0]])
_FEWEST_ROWS = 17  # With fewer, no share exceeds a half by that much.
_FEWEST_TRAINED = 30  # Held-out rows. A smaller table's quantiles are too rough.
_MOST_ROWS = 500  # Of a chunk, which show a gross shift as well as all would.


def stability_indices(record: Record, chunks: Iterable[Columns]) -> dict[str, float]:
    """Return the population stability index of each column that has a marginal."""
    if not (marginals := record.tabular.marginals):
        raise InputError("This model has no saved distribution of any column. Fit it again.")
    counts = [0.0 * _binned(own, own.values) for own in marginals]
    for columns in chunks:
        for own, total in zip(marginals, counts, strict=True):
            total += _binned(own, level_codes(columns.values[own.column]))
    if not counts[0].any():
        raise InputError("X has no rows. Give some to compare with those of training.")
    indices = {}
    for own, total in zip(marginals, counts, strict=True):
        expected = _binned(own, own.values) * (1 - own.missing) / len(own.values)
        expected[0] += own.missing
        old, new = np.maximum([expected, total / total.sum()], _LEAST_SHARE)
        indices[record.columns[own.column].name] = float((new - old) @ np.log(new / old))
    return indices


def _binned(marginal: Marginal, x: Array) -> Array:
    """Count the gaps, and then a number's tenths, or the unseen, common and rare levels."""
    distinct, counts = np.unique(marginal.values, return_counts=True)
    if distinct.dtype.kind == "i":
        own = np.union1d(range(FIRST_LEVEL_CODE), distinct[counts >= _RARE_LEVEL * counts.sum()])
        bins = np.where(np.isin(x, own), own.searchsorted(x), len(own))
        return np.bincount(bins, minlength=len(own) + 1)
    # Each saved value is the middle of a group of rows, so the groups meet half way between them.
    middles = (np.cumsum(counts) - counts / 2) * _N_BINS // counts.sum()
    edges = ((distinct[1:] + distinct[:-1]) / 2)[np.diff(middles) > 0]
    if len(distinct) == 1:  # Any other value is a shift, unless it differs only by rounding.
        edges = distinct + np.array([-1, 1]) * _ROUNDING * max(abs(distinct[0]), 1)
    bins = np.where(np.isnan(x), 0, 1 + edges.searchsorted(x))
    return np.bincount(bins, minlength=len(edges) + 2)


class _Bounds(NamedTuple):
    """For each column of numbers, limits beyond which at most half of training's values lay."""

    places: list[int]
    ends: Array  # The quantiles that cut off each tail.
    sizes: Array  # The median size of the values that are not zero, or NaN.
    extremes: Array
    least: Array  # The least size but zero that training's values could have: 1 if all were whole.


_BOUNDS: WeakKeyDictionary[Record, _Bounds] = WeakKeyDictionary()


def _bounds(record: Record) -> _Bounds:
    if record not in _BOUNDS:
        places, rows = [], []
        for own in record.tabular.marginals:
            column, x = record.columns[own.column], own.values
            if column.kind is Kind.NUMBER and not column.is_time and column.low < column.high:
                size = np.median(abs(x[x != 0])) if x.any() else np.nan
                places.append(own.column)
                ends = np.quantile(x, [_TAIL, 1 - _TAIL])
                rows.append([*ends, size, column.low, column.high, column.whole])
        found = np.reshape(rows, (-1, 6)).T[..., None]
        _BOUNDS[record] = _Bounds(places, found[:2], found[2], found[3:5], found[5])
    return _BOUNDS[record]


class ShiftTally:
    """Finds the columns of numbers in which most of a batch is unlike training, chunk by chunk.

    Most of it may lie in training's tails. Or most of what is not zero may be ten times too large
    or too small, which shows a change of unit in a skewed column too. Or it may be
    fractions, where training had whole numbers.
    """

    def __init__(self, record: Record) -> None:
        self._record, self._counts = record, list[Array]()

    def add(self, columns: Columns) -> None:
        record = self._record
        if len(columns) < _FEWEST_ROWS or record.tabular.validation.rows < _FEWEST_TRAINED:
            return
        bounds, step = _bounds(record), -(-len(columns) // _MOST_ROWS)
        # A sparse matrix's counts and weights have long tails, and are many.
        if not bounds.places or columns.schema.sparse_width:
            return
        x = np.array([np.asarray(columns.values[place])[::step] for place in bounds.places])
        # One ordinary value in every row is a question of the kind "what if", and no shift.
        is_set = (x == x[:, :1].clip(*bounds.extremes)).all(axis=1, keepdims=True)
        ratios, is_known = abs(x) / bounds.sizes, ~np.isnan(x)
        tests = (
            ((x < bounds.ends[0]) | (x > bounds.ends[1]), is_known),
            (ratios > _UNIT_FACTOR, ratios > 0),
            ((ratios > 0) & (ratios < 1 / _UNIT_FACTOR), ratios > 0),
            ((abs(x) < bounds.least) & (x != 0), abs(x) > 0),
        )
        self._counts.append(np.array([(odd & ~is_set, every) for odd, every in tests]).sum(axis=3))

    def notices(self) -> list[Notice]:
        if not self._counts:
            return []
        n_odd, n_all = np.sum(self._counts, axis=0).swapaxes(0, 1)
        is_shifted = (n_odd > n_all / 2 + _NOISE * np.sqrt(n_all)).any(axis=0)
        return [
            Notice(
                f"Column {quoted(self._record.columns[place].name)} has shifted: most of its "
                "values are unlike those of training. Check its unit and its meaning.",
                "drift",
            )
            for place in np.compress(is_shifted, _bounds(self._record).places)
        ]
